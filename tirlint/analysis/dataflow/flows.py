"""Values through memory, as relations between instances. Call all of it inside `sets.attempt`.

`Polyhedra.flow` is exact or silent. Here a store whose guard or index depends on data may write
anywhere that the rest allows, so each answer errs on one known side.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from functools import cache, reduce

from tirlint import ir
from tirlint.analysis.dataflow.storages import Storages
from tirlint.analysis.dataflow.uses import Mixing, Use, Uses
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Access
from tirlint.analysis.structure import memoized
from tirlint.arith import Facts, sets
from tirlint.ir import Expr, Op, build, trees
from tirlint.ir.expressions import all_within, divides, divisions, lane_of, within
from tirlint.ir.intrinsics import width
from tirlint.ir.loops import is_sequential, rising, runs_once
from tirlint.ir.threads import is_gpu_thread
from tirlint.records import record

MAX_VISITS = 3
"""How often a value is followed through one load, as it goes round a loop."""

MAX_DIVISIONS = 3
"""With more in an index, isl has been seen to take a minute over the cells that it leaves out."""


@record
class Arrival:
    """Instances of a load whose values end in a result."""

    instances: sets.Set
    result: Access  # The store that puts them there.
    certain: bool  # If not, data decides whether some statement on the way runs.


class Flows:
    """Get it by `kernel.shared(Flows)`."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel, self._polyhedra = kernel, kernel.polyhedra
        self._storages, self._uses = kernel.shared(Storages), kernel.shared(Uses)
        self.may_follow, self.sees = cache(self._may_follow), cache(self._sees)

    # Cells

    def is_placed(self, access: Access) -> bool:
        return self._polyhedra.affine_access(access).is_placed

    def is_exact(self, access: Access) -> bool:
        return self._polyhedra.affine_access(access).exact

    @memoized
    def instances(self, access: Access) -> sets.Set:
        return self._polyhedra.instances(access)

    @memoized
    def cells(self, access: Access) -> sets.Map:
        """Instance -> the copy, then the cell in it."""
        cell = self._polyhedra.affine_access(access).cell
        return self._polyhedra.at(access, [*self._storages.copy_of(access), *cell], "cell")

    @memoized
    def _rough_cells(self, access: Access) -> sets.Map:
        """As `cells`, but a swizzle may take any of its values, which is far easier for isl."""
        affine = self._polyhedra.affine_access(access)
        free = {
            swizzle: ir.Var("swizzle", swizzle.dtype)
            for swizzle in divisions(*filter(None, affine.cell))
            if _is_swizzle(swizzle)
        }
        if not free:
            return self.cells(access)
        dims, name = affine.domain.dims, f"A{access.number}"
        ranges = (test for swizzle, var in free.items() for test in within(var, swizzle.right))
        cell = [index and trees.substitute(index, free) for index in affine.cell]
        image = [*self._storages.copy_of(access), *cell]
        conditions = [*affine.domain.conditions, *ranges]
        wide = sets.relation([*dims, *free.values()], conditions, image, name, "cell")
        return wide.project_out(sets.Dim.in_, len(dims), len(free)).set_tuple_name(
            sets.Dim.in_, name
        )

    def unguarded_cells(self, access: Access, keep: str = "") -> sets.Map:
        """As `cells`, over all iterations of its loops. One kind of guard may be kept."""
        polyhedra, site = self._polyhedra, access.site
        guards = [guard.condition for guard in site.guards if guard.kind == keep]
        affine = polyhedra.under(access, guards)
        image = [*self._storages.copy_of(access), *affine.cell]
        dims, conditions = affine.domain.dims, affine.domain.conditions
        return sets.relation(dims, conditions, image, f"A{access.number}", "cell")

    def where(self, access: Access, conditions: Iterable[Expr]) -> sets.Set | None:
        """The instances at which the conditions hold, or None if one is not affine."""
        dims, site = self._polyhedra.dims(access), access.site
        lane = dims[len(site.distinct_loops)] if access.lanes > 1 else build.const(0)
        scalars = (lane_of(self._kernel.expand(test), lane) for test in conditions)
        nothing = Facts(self._kernel.function.division)
        tests = [self._polyhedra.affine(test, site, nothing) for test in scalars]
        if None in tests:
            return None
        chosen = sets.points(dims, filter(None, tests), f"A{access.number}")
        return chosen.intersect(self.instances(access))

    def in_bounds(self, access: Access) -> sets.Set:
        """The instances, less those that are known to leave the storage."""
        storage, cell = access.storage, [*filter(None, self._polyhedra.affine_access(access).cell)]
        tests: list[Expr] = []
        if self.is_placed(access) and not self._is_tangled(access) and storage.shape is not None:
            if self._polyhedra.uses_subscripts(storage):
                tests = all_within(cell, access.buffer.shape) if access.buffer.shape else []
            elif storage.is_compact:
                size = build.product(build.cast(size, ir.INT64) for size in storage.shape)
                bits = build.mul(size, width(storage.dtype))
                tests = within(cell[0], build.floordiv(bits, self._polyhedra.cell_bits(storage)))
        inside = self.where(access, tests)
        return self.instances(access) if inside is None else inside

    # Order

    def order(self, first: Access, second: Access, *, surely: bool) -> sets.Map:
        """Instance of the first -> the instances of the second that may, or must, come later."""
        common = [x for x in first.site.distinct_loops if x in second.site.loops]
        common = [x for x in common if not (is_gpu_thread(x) or runs_once(x))]

        def at(access: Access, image: Iterable[Expr]) -> sets.Map:
            return sets.relation(self._polyhedra.dims(access), (), [*image], f"A{access.number}")

        time = [*map(rising, common)]
        earlier, later = (at(x, [*time, build.const(x.number)]) for x in (first, second))
        found = earlier.lex_lt_map(later)
        if not self._storages.in_text_order(first, second):
            return (sets.Map.empty if surely else sets.Map.universe)(found.get_space())
        if surely and (side_by_side := [x.var for x in common if not is_sequential(x)]):
            same = at(first, side_by_side).apply_range(at(second, side_by_side).reverse())
            return found.intersect(same)
        return found

    def _may_follow(self, first: Access, second: Access) -> sets.Map:
        """Instance of the first -> the instances of the second that may touch its cell later."""
        same = self._rough_cells(first).apply_range(self._rough_cells(second).reverse())
        if same.plain_is_empty():
            return same
        return same.intersect(self.order(first, second, surely=False))

    def must_follow(self, first: Access, second: Access) -> sets.Map:
        """For exact accesses."""
        same = self.cells(first).apply_range(self.cells(second).reverse())
        return same.intersect(self.order(first, second, surely=True))

    def overwriters(self, access: Access) -> list[Access]:
        """The stores that may replace what its cells hold, rather than build on it."""
        stores = self._kernel.stores(access.storage)
        fresh = (store for store in stores if self._uses.carried(store) is None)
        return [store for store in fresh if self._polyhedra.may_meet(access, store)]

    def without(
        self, pairs: sets.Map, first: Access, between: Iterable[Access], last: Access
    ) -> sets.Map:
        """The pairs of instances whose cell none of these accesses may touch in the meantime."""
        for other in between:
            if pairs.is_empty():
                break
            onward = self.may_follow(first, other).intersect_domain(pairs.domain())
            pairs = pairs.subtract(onward.apply_range(self.may_follow(other, last)))
        return pairs

    # What a load sees

    def unwritten(self, load: Access, stores: list[Access]) -> sets.Set:
        """Instances before which none of these stores can have written the cell.

        Where indexes are tangled, there are none unless the first or the last is one.
        """
        every = self.in_bounds(load)
        if any(map(self._is_tangled, (load, *stores))):
            ends = (every.lexmin(), every.lexmax()) if every.is_bounded() else ()
            if all(self._unwritten(load, stores, end).is_empty() for end in ends):
                return sets.Set.empty(every.get_space())
        return self._unwritten(load, stores, every)

    def _unwritten(self, load: Access, stores: list[Access], left: sets.Set) -> sets.Set:
        for store in stores:
            if not left.is_empty():
                left = left.subtract(self.may_follow(store, load).intersect_range(left).range())
        return left

    @memoized
    def _is_tangled(self, access: Access) -> bool:
        cell = filter(None, self._polyhedra.affine_access(access).cell)
        return len(set(map(trees.key, divisions(*cell)))) > MAX_DIVISIONS

    def _sees(self, store: Access, load: Access) -> sets.Map:
        """Store instance -> the loads that surely find its value, or a sum built on that."""
        return self.without(self.must_follow(store, load), store, self.overwriters(load), load)

    def may_see(self, store: Access, load: Access) -> sets.Map:
        """Store instance -> the loads that may find its value, or a sum built on that."""
        pairs = self.may_follow(store, load)
        for other in filter(self.is_exact, self.overwriters(store) if self.is_placed(load) else ()):
            onward = self.must_follow(store, other).apply_range(self.must_follow(other, load))
            pairs = pairs.subtract(onward)
        return pairs

    @memoized
    def feeds(self, use: Use) -> sets.Map:
        """Load instance -> the store instances that its value may go into."""
        load, store = use.load, use.store
        together = use.mixing is Mixing.THREADS
        loops = [x.var for x in load.site.distinct_loops if not (together and is_gpu_thread(x))]
        lanes = [self._polyhedra.dims(x)[len(x.site.distinct_loops) :] for x in (load, store)]
        alike = load.lanes == store.lanes and load.buffer.dtype.lanes == store.buffer.dtype.lanes
        count = int(alike and load.lanes > 1 and use.mixing is Mixing.NONE)
        source = self._polyhedra.at(load, [*loops, *lanes[0][:count]])
        return source.apply_range(self._polyhedra.at(store, [*loops, *lanes[1][:count]]).reverse())

    # What reaches a result

    def arrival(self, load: Access, instances: sets.Set) -> Arrival | None:
        """Some of the instances whose values a result depends on, if any is found."""
        return self._from_load(load, instances, Counter())

    def arrival_from(self, store: Access, instances: sets.Set) -> Arrival | None:
        """Likewise for instances of a store."""
        return self._from_store(store, instances, Counter())

    def _from_load(self, load: Access, held: sets.Set, visits: Counter[Access]) -> Arrival | None:
        visits[load] += 1
        if visits[load] > MAX_VISITS or held.is_empty():
            return None
        others = self.instances(load).subtract(held)
        doubtful = None
        for use in sets.with_fresh_budget(self._uses.of(load)):
            chosen = self.where(use.store, use.conditions)
            sure = chosen is not None and self._runs_with(use)
            if not sure and not others.is_empty():
                continue  # Data may pick just the instances that are sound.
            feeds = self.feeds(use)
            made = held.apply(feeds).subtract(others.apply(feeds))
            made = made if chosen is None else made.intersect(chosen)
            if found := self._from_store(use.store, made.coalesce(), visits):
                sources = found.instances.apply(feeds.reverse()).intersect(held)
                doubtful = Arrival(sources, found.result, found.certain and sure)
                if doubtful.certain:
                    break
        return doubtful

    def _runs_with(self, use: Use) -> bool:
        """Whether no other data than the load's own decides if the two run."""
        load, store = use.load, use.store
        if not self._polyhedra.affine_access(load).domain.exact:
            return False
        tested = store.site.parent is load.site and isinstance(load.site.stmt, ir.If)
        return tested or self._polyhedra.affine_access(store).domain.exact

    def _from_store(self, store: Access, made: sets.Set, visits: Counter[Access]) -> Arrival | None:
        storage = store.storage
        if made.is_empty() or not self._storages.is_seen(storage):
            return None
        placed = self.is_placed(store)
        wholly = self.instances(store).is_subset(made)
        if not (placed or wholly):
            return None  # The rest may go to a cell that nobody reads.
        if self._storages.is_result(storage):
            others = (x for x in self.overwriters(store) if not (wholly and x is store))
            later = (self.may_follow(store, other).domain() for other in others)
            if not (final := reduce(sets.Set.subtract, later, made)).is_empty():
                return Arrival(final, store, certain=True)
        doubtful = None
        for load in sets.with_fresh_budget(self._readers(store) if placed else ()):
            sees = self.sees(store, load).intersect_domain(made)
            if found := self._from_load(load, sees.range().coalesce(), visits):
                sources = found.instances.apply(sees.reverse())
                doubtful = Arrival(sources, found.result, found.certain)
                if found.certain:
                    break
        return doubtful

    def _readers(self, store: Access) -> list[Access]:
        """Those that take a value out of the storage. The last is the nearest to a result."""
        kernel, polyhedra = self._kernel, self._polyhedra
        return [
            load
            for load in reversed(kernel.loads(store.storage))
            if any(use.load is not self._uses.carried(use.store) for use in self._uses.of(load))
            and self.is_placed(load) and polyhedra.may_meet(store, load)
        ]  # fmt: skip


def _is_swizzle(division: ir.Binary) -> bool:
    """Such as `(row // 2 + column // 8) % 2`, which is how TileLang prints an exclusive or."""
    total = division.left
    is_sum = type(total) is ir.Binary and total.op is Op.ADD
    return (
        division.op is Op.FLOORMOD
        and build.int_value(division.right) == 2
        and is_sum
        and divides(total)
    )

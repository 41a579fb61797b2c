"""The kernel as integer sets: when each access runs, which cells it touches, and in what order.

Call these inside `sets.attempt`. An *instance* of an access is one value of `dims(access)`.

The threads of a block advance in step, statement by statement. For a program without races that
is as good as any other order, and it needs no barriers, so it serves block form too. Nested
loops that bind one thread are one dimension. Every other loop counts as serial: a rewrite that
cares whether a loop is parallel must look at its kind.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, cached_property
from math import gcd

from tirlint import ir
from tirlint.analysis.effects import Effects
from tirlint.analysis.sites import Access, Site, same_threads
from tirlint.analysis.structure import Structure, memoized
from tirlint.analysis.survey import size_symbols
from tirlint.arith import Facts, sets
from tirlint.arith.intervals import interval
from tirlint.arith.progressions import Progression
from tirlint.ir import Expr, build, trees
from tirlint.ir.expressions import divides, lane_of, within
from tirlint.ir.intrinsics import width
from tirlint.ir.loops import loop_conditions, rising, runs_once
from tirlint.ir.threads import is_gpu_thread, is_local, is_shared_by
from tirlint.records import record

_NEAREST = (1, 4)
"""How many of the stores before a load are tried, in turn, before all are."""


@record
class IterationDomain:
    """Where something runs. If it is not `exact`, conditions were dropped and it is too large."""

    dims: tuple[ir.Var, ...]
    conditions: tuple[Expr, ...]
    exact: bool


@record
class AffineAccess:
    """An access in affine terms. A coordinate that is None could be anything."""

    domain: IterationDomain
    allocation: tuple[Expr | None, ...]  # One per enclosing iteration, or per thread.
    cell: tuple[Expr | None, ...]  # Where in it. All accesses to a storage use one system.

    @property
    def is_placed(self) -> bool:
        """Whether each instance touches one known cell."""
        return None not in self.cell

    @property
    def exact(self) -> bool:
        return self.domain.exact and self.is_placed


@record
class Flow:
    """Where a load's values come from."""

    sources: list[tuple[Access, sets.Map]]  # Each store, and load instance -> store instance.
    unwritten: sets.Set  # The instances that see what the storage held at the start.


class Polyhedra:
    def __init__(self, kernel: Structure, effects: Effects) -> None:
        self._kernel, self._effects = kernel, effects
        # Each statement of a nest asks these of the same bounds and guards.
        self._bounds, self._same_threads = cache(loop_conditions), cache(same_threads)
        self._is_affine, self._uses_data = cache(sets.is_affine), cache(kernel.uses_data)

    # In terms of expressions

    def affine(self, expr: Expr, site: Site, facts: Facts | None = None) -> Expr | None:
        """A scalar index or condition over dimensions and symbols, if isl can take it."""
        expr = self._kernel.expand(expr)
        if not self._is_affine(expr):
            if any(isinstance(node, ir.Load | ir.Call) for node in trees.walk(expr)):
                return None
            expr = self._kernel.expand((facts or site.facts).simplify(expr))
            if not self._is_affine(expr):
                return None
        if self._uses_data(expr):
            return None
        return trees.substitute(expr, self._same_threads(site))

    @memoized
    def domain(self, site: Site) -> IterationDomain:
        return self.written_domain(site)

    @memoized
    def written_domain(self, site: Site) -> IterationDomain:
        return self._domain(site, [guard.condition for guard in site.guards])

    @cached_property
    def size_conditions(self) -> tuple[Expr, ...]:
        return tuple(build.le(0, size) for size in size_symbols(self._kernel.function))

    def _domain(self, site: Site, guards: list[Expr]) -> IterationDomain:
        bounds = [self._bounds(loop) for loop in site.loops]
        conditions = [condition for loop in bounds for condition in loop or ()]
        conditions += guards
        known = None not in bounds and self._effects.runs_as_written(site)
        dims = tuple(loop.var for loop in site.distinct_loops)
        return self._narrowed(IterationDomain(dims, self.size_conditions, known), conditions, site)

    def _narrowed(
        self, domain: IterationDomain, conditions: list[Expr], site: Site
    ) -> IterationDomain:
        # A condition must not be simplified by facts that it is itself the source of.
        nothing = Facts(self._kernel.function.division)
        parts = [part for condition in conditions for part in build.conjuncts(condition)]
        affine = [self.affine(part, site, nothing) for part in parts]
        kept = (*domain.conditions, *filter(None, affine))
        return IterationDomain(domain.dims, kept, domain.exact and None not in affine)

    @memoized
    def affine_access(self, access: Access) -> AffineAccess:
        own = [guard.condition for guard in access.guards]
        return self._affine_access(access, self.domain(access.site), own, access.facts)

    def under(self, access: Access, guards: list[Expr]) -> AffineAccess:
        """The access as it would be with these guards in place of its own."""
        nothing = Facts(self._kernel.function.division)
        return self._affine_access(access, self._domain(access.site, guards), [], nothing)

    def _affine_access(
        self, access: Access, outer: IterationDomain, own: list[Expr], facts: Facts
    ) -> AffineAccess:
        site, expand = access.site, self._kernel.expand
        dims, bounds = list(outer.dims), list(outer.conditions)

        def counter(name: str, extent: int) -> Expr:
            if extent == 1:
                return build.const(0)
            dims.append(var := ir.Var(name, ir.INT32))
            bounds.extend(within(var, extent))
            return var

        lane = counter("lane", access.lanes)
        indices = [lane_of(expand(index), lane) for index in access.node.indices]
        cell: list[Expr | None] = [*indices]
        if not self.uses_subscripts(access.storage):
            flat, parts = build.flat_index(access.buffer, indices), self._parts(access)
            cell = [flat and build.add(build.mul(flat, parts), counter("part", parts))]
        guards = [lane_of(expand(guard), lane) for guard in own]
        return AffineAccess(
            self._narrowed(IterationDomain(tuple(dims), tuple(bounds), outer.exact), guards, site),
            self._allocation(access),
            tuple(index and self.affine(index, site, facts) for index in cell),
        )

    def _parts(self, access: Access) -> int:
        """How many cells one of its elements takes."""
        if self.uses_subscripts(access.storage):
            return 1
        return width(access.buffer.dtype) // self.cell_bits(access.storage)

    @memoized
    def cell_bits(self, storage: ir.Buffer) -> int:
        """The size of a flat cell: the largest that divides the element of every view."""
        return gcd(*{width(access.buffer.dtype) for access in self._kernel.storages[storage]})

    @memoized
    def uses_subscripts(self, storage: ir.Buffer) -> bool:
        """Whether cells are one buffer's subscripts. Otherwise they are flat offsets."""
        accesses = self._kernel.storages[storage]
        buffer, rank = accesses[0].buffer, len(accesses[0].node.indices)
        return (
            rank > 1
            and all(a.buffer is buffer and len(a.node.indices) == rank for a in accesses)
            and (buffer.shape is None or all(map(_subscripts_are_in_range, accesses)))
        )

    @cached_property
    def _thread_tags(self) -> list[str]:
        return sorted({loop.thread for loop in self._kernel.loops if is_gpu_thread(loop)})

    def threads(self, site: Site) -> list[Expr | None]:
        """The variable for each thread tag, or None where no loop around it binds that."""
        bound = {loop.thread: loop.var for loop in site.distinct_loops}
        return [bound.get(tag) for tag in self._thread_tags]

    def _allocation(self, access: Access) -> tuple[Expr | None, ...]:
        storage = access.storage
        declared = self._kernel.declarations.get(storage)
        if storage.origin is not ir.Origin.ALLOCATED or declared is None:
            return ()
        around = [loop for loop in declared.distinct_loops if not is_shared_by(storage, loop)]
        if not is_local(storage):
            return tuple(loop.var for loop in around)
        return (*(x.var for x in around if not is_gpu_thread(x)), *self.threads(access.site))

    def dims(self, access: Access) -> tuple[ir.Var, ...]:
        """The distinct loops' variables; then the lane, and the part of a wide element, if any."""
        return self.affine_access(access).domain.dims

    # In terms of sets

    def iterations(self, site: Site) -> sets.Set:
        domain = self.domain(site)
        return sets.points(domain.dims, domain.conditions)

    def at_site(self, site: Site, image: Sequence[Expr | None]) -> sets.Map:
        """Iteration of a statement -> the values of affine expressions there."""
        return sets.relation(self.domain(site).dims, self.domain(site).conditions, image)

    def at(self, access: Access, image: list[Expr | None], image_name: str = "") -> sets.Map:
        """Instance -> the values of affine expressions there."""
        domain = self.affine_access(access).domain
        return sets.relation(domain.dims, domain.conditions, image, f"A{access.number}", image_name)

    def instances(self, access: Access) -> sets.Set:
        return self.at(access, []).domain()

    def iteration_of(self, access: Access) -> sets.Map:
        """Instance -> iteration of its statement: the lanes are forgotten."""
        return self.at(access, [*self.domain(access.site).dims])

    def cells(self, access: Access, *, copies: bool = True) -> sets.Map:
        """Instance -> cell, with the copy's coordinates first unless they are left out."""
        if copies:
            return self._cells_of_copies(access)
        return self.at(access, [*self.affine_access(access).cell], "cell")

    @memoized
    def _cells_of_copies(self, access: Access) -> sets.Map:
        affine = self.affine_access(access)
        return self.at(access, [*affine.allocation, *affine.cell], "cell")

    @cached_property
    def _depth(self) -> int:
        return max(len(_in_time(site)) for site in self._kernel.sites)

    def timestamp(self, site: Site) -> list[Expr]:
        """When a thread reaches the statement. Any two timestamps compare lexicographically."""
        time: list[Expr] = []
        for loop in _in_time(site):
            time += [build.const(self._kernel.site(loop).number), rising(loop)]
        time.append(build.const(site.number))
        return time + [build.const(0)] * (2 * self._depth + 1 - len(time))

    def _time(self, site: Site) -> list[Expr | None]:
        return [*self.timestamp(site), *(x or build.const(0) for x in self.threads(site))]

    def statement_schedule(self, site: Site) -> sets.Map:
        """Iteration of a statement -> time: the timestamp, then the thread."""
        return self.at_site(site, self._time(site))

    @memoized
    def schedule(self, access: Access) -> sets.Map:
        """Instance -> time: the timestamp, the thread, loads before the store, then the lane."""
        time = self._time(access.site)
        lanes = self.dims(access)[len(self.domain(access.site).dims) :]
        time += [build.const(int(access.is_store)), *lanes, *[build.const(0)] * (2 - len(lanes))]
        return self.at(access, time)

    @memoized
    def _coordinates(self, access: Access) -> list[Progression]:
        """The values that each may take. There are none if the access is not placed."""
        if not (affine := self.affine_access(access)).is_placed:
            return []
        cell = [index for index in affine.cell if index is not None]
        box = {var: self._kernel.rough_bounds(var) for var in trees.variables(*cell)}
        counts = (n for n in (access.lanes, self._parts(access)) if n > 1)
        counters = affine.domain.dims[len(self.domain(access.site).dims) :]
        box |= {var: (0, count - 1) for var, count in zip(counters, counts, strict=True)}
        ends = [interval(x, box) if affine.exact else ir.INT64.limits for x in cell]
        forms = map(access.facts.linear, cell)
        return [Progression(*x, y.gcd, y.constant) for x, y in zip(ends, forms, strict=True)]

    def may_meet(self, first: Access, second: Access) -> bool:
        """Unrolled accesses mostly differ by a constant, and then need no sets to tell apart."""
        return all(map(Progression.may_meet, self._coordinates(first), self._coordinates(second)))

    @memoized
    def _known_stores(self, storage: ir.Buffer) -> list[Access] | None:
        """None unless they are exact, and nothing else may change the storage."""
        kernel, stores = self._kernel, self._kernel.stores(storage)
        hidden = storage in kernel.survey.escaped or self._effects.may_touch_unseen(storage)
        others = (x for x in kernel.storages if x is not storage)
        aliased = any(self._effects.may_alias(x, storage) and kernel.stores(x) for x in others)
        if hidden or aliased or not all(self.affine_access(store).exact for store in stores):
            return None
        return stores

    @memoized
    def flow(self, load: Access) -> Flow | None:
        """The last store that each instance of the load sees, or None if that cannot be known.

        If the load's domain is not exact, the answer covers instances that never run, too. For a
        store, it is the store that each instance overwrites.
        """
        if not (self._effects.runs_as_written(load.site) and self.affine_access(load).is_placed):
            return None
        if (stores := self._known_stores(load.storage)) is None:
            return None
        if len(stores) > 1:
            stores = [store for store in stores if self.may_meet(load, store)]
        quick = self._just_stored(load, stores) or self._filled_before(load, stores)
        return quick or self._stored_nearby(load, stores) or self.last_among(load, stores)

    def _just_stored(self, load: Access, stores: Sequence[Access]) -> Flow | None:
        """In an unrolled reduction most loads see the store before them, which needs no search."""
        store = next((x for x in reversed(stores) if x.site.number < load.site.number), None)
        if (
            store is None
            or load.guards
            or store.guards
            or store.site.parent is not load.site.parent
        ):
            return None
        ours, theirs = self.affine_access(load), self.affine_access(store)
        is_own = is_local(load.storage) or not any(map(is_gpu_thread, load.site.loops))
        if load.site.guards != store.site.guards or None in ours.allocation or not is_own:
            return None
        if load.buffer is not store.buffer or load.lanes != store.lanes or not ours.exact:
            return None
        cells = [self.cells(x).reset_tuple_id(sets.Dim.in_) for x in (load, store)]
        lanes_differ = (
            store.lanes == 1
            or self.at(store, [*self.domain(store.site).dims, *theirs.cell]).is_injective()
        )
        if not (cells[0].is_equal(cells[1]) and lanes_differ):
            return None
        instances = self.instances(load)
        same = instances.identity().set_tuple_name(sets.Dim.out, f"A{store.number}")
        return Flow([(store, same)], sets.Set.empty(instances.get_space()))

    def _filled_before(self, load: Access, stores: Sequence[Access]) -> Flow | None:
        """A tile's one store writes each cell once a turn, so there is no last one to search for.

        Where the indexes divide, that search can take isl half a minute.
        """
        if len(stores) != 1 or (store := stores[0]).site.number >= load.site.number:
            return None
        ours, theirs = self.affine_access(load), self.affine_access(store)
        if not any(map(divides, filter(None, (*ours.cell, *theirs.cell)))):
            return None
        shared = (x for x in load.site.distinct_loops if x in store.site.loops)
        turn = [x.var for x in shared if not is_gpu_thread(x) and x.var not in ours.allocation]
        read, written = (
            self.at(access, [*turn, *affine.allocation, *affine.cell])
            for access, affine in ((load, ours), (store, theirs))
        )
        if None in ours.allocation + theirs.allocation or not written.is_injective():
            return None
        unwritten = read.subtract_range(written.range()).domain()
        if turn and not unwritten.apply(self.cells(load)).is_disjoint(self.cells(store).range()):
            return None  # An earlier turn may have written them.
        seen = read.apply_range(written.reverse())
        return Flow([] if seen.is_empty() else [(store, seen)], unwritten)

    def _stored_nearby(self, load: Access, stores: Sequence[Access]) -> Flow | None:
        """Of many stores, the few before the load mostly write all that it reads.

        If they do, in the same turn of the loops that hold both them and the load, then no store
        can come in between but those that stand between them or share another loop with either.
        """
        before = [store for store in stores if store.site.number < load.site.number]
        for count in (n for n in _NEAREST if n <= len(before) and 2 * n < len(stores)):
            earlier = before[-count].site
            first, last = self._apart(earlier, load.site), self._apart(load.site, earlier)
            near = [x for x in stores if first.number <= x.site.number <= last.last]
            if 2 * len(near) >= len(stores) or (flow := self.last_among(load, near)) is None:
                return None
            shared = set(_in_time(earlier)).intersection(load.site.loops)
            turn = [at for at, loop in enumerate(earlier.distinct_loops) if loop in shared]
            if flow.unwritten.is_empty() and all(
                seen.is_subset(seen.equate(sets.Dim.in_, at, sets.Dim.out, at))
                for _, seen in flow.sources
                for at in turn
            ):
                return flow
        return None

    def _apart(self, site: Site, other: Site) -> Site:
        """The outermost loop in time that holds the first alone, or else that statement."""
        loops = map(self._kernel.site, _in_time(site))
        return next((loop for loop in loops if not loop.contains(other)), site)

    def last_among(self, load: Access, stores: Sequence[Access]) -> Flow | None:
        """The flow if these were the only stores. They must be exact."""
        if not stores:
            return Flow([], self.instances(load))
        (cells, now), written = self._brief(load), [self._brief(store) for store in stores]
        writes = sets.last_writes(
            cells.set_tuple_name(sets.Dim.in_, "read"),
            [cells for cells, _ in written],
            [now.set_tuple_name(sets.Dim.in_, "read"), *(time for _, time in written)],
        )
        if writes is None:
            return None
        reading = self._briefly(load).set_tuple_name(sets.Dim.out, "read")
        seen = [
            (store, reading.apply_range(at).apply_range(self._briefly(store).reverse()))
            for store, at in zip(stores, writes[0], strict=True)
            if not at.is_empty()
        ]
        return Flow(seen, reading.intersect_range(writes[1]).domain())

    @memoized
    def _briefly(self, access: Access) -> sets.Map:
        """Instance -> itself, less the loops that run once: they slow isl's search."""
        fixed = {loop.var: loop for loop in access.site.distinct_loops if runs_once(loop)}
        bounds = [test for loop in fixed.values() for test in self._bounds(loop) or ()]
        dims, name = self.dims(access), f"A{access.number}"
        return sets.relation(dims, bounds, [x for x in dims if x not in fixed], name, name)

    @memoized
    def _brief(self, access: Access) -> tuple[sets.Map, sets.Map]:
        """Its cells and its schedule."""
        brief = self._briefly(access)
        return self.cells(access).apply_domain(brief), self.schedule(access).apply_domain(brief)


def _in_time(site: Site) -> list[ir.For]:
    """The loops whose iterations follow each other."""
    return [x for x in site.distinct_loops if not (is_gpu_thread(x) or runs_once(x))]


def _subscripts_are_in_range(access: Access) -> bool:
    """Whether different subscripts are sure to be different cells."""
    buffer = access.buffer
    if buffer.offset is not None or buffer.shape is None:
        return False
    strides = zip(buffer.strides or (), build.row_major(buffer.shape), strict=False)
    if not all(trees.same(given, build.cast(x, given.dtype)) for given, x in strides):
        return False
    pairs = list(zip(access.node.indices, buffer.shape, strict=True))[1:]
    inside = (build.all_of(within(index, size)) for index, size in pairs)
    can_tell = access.lanes == 1 or trees.has_symbolic_rows(buffer)
    return can_tell and all(access.facts.prove(test).proved for test in inside)

"""Which store each element of a load sees. `Polyhedra` knows cells, which may be whole vectors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Access, Site
from tirlint.analysis.structure import memoized
from tirlint.arith import sets
from tirlint.arith.sets import Dim, Map, Set
from tirlint.ir import Expr, Op, build, trees
from tirlint.ir.expressions import reads_memory, within
from tirlint.ir.intrinsics import width
from tirlint.proof.equivalence.terms import ASSOCIATIVE
from tirlint.transform.declined import Declined, require

ELEMENT = ir.Var("element", ir.INT32)
"""The last coordinate of an instance, where the statement's value is a vector."""

Stores = list[tuple[Access, Map]]
"""Each store, with the relation to the instances of its statement."""


@dataclass(frozen=True, eq=False)
class Place:
    """Some instances of one statement."""

    site: Site
    dims: tuple[ir.Var, ...]
    conditions: tuple[Expr, ...]

    @cached_property
    def points(self) -> Set:
        return sets.coalesced(sets.points(self.dims, self.conditions))

    def where(self, condition: Expr) -> Place:
        return Place(self.site, self.dims, (*self.conditions, condition))

    def to(self, image: Sequence[Expr | None]) -> Map:
        return sets.relation(self.dims, self.conditions, image)


class Accumulation(NamedTuple):
    """A store such as `acc = acc + x + y`."""

    op: Op
    accumulator: Access


def accumulation(kernel: Kernel, store: Access) -> Accumulation | None:
    def is_own(part: Expr) -> bool:
        if type(part) is not ir.Load or part.buffer is not store.buffer or part.mask is not None:
            return False
        own, other = ([trees.key(kernel.expand(i)) for i in x.indices] for x in (store.node, part))
        return own == other

    value = store.value
    if type(value) is ir.Binary and value.op in ASSOCIATIVE and store.node.mask is None:
        own = next(filter(is_own, trees.joined_by(value, value.op)), None)
        if isinstance(own, ir.Load):
            return Accumulation(value.op, kernel.access(own))
    return None


class Memory:
    """An *address* is the number of an element or, where strides are symbolic, its subscripts."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel, self._polyhedra = kernel, kernel.polyhedra

    def place(self, site: Site, lanes: int) -> Place:
        domain = self._polyhedra.domain(site)
        require(domain.exact, "a loop's bounds or a guard are not affine")
        if lanes == 1:
            return Place(site, domain.dims, domain.conditions)
        return Place(site, (*domain.dims, ELEMENT), (*domain.conditions, *within(ELEMENT, lanes)))

    @memoized
    def accumulation(self, store: Access) -> Accumulation | None:
        return accumulation(self._kernel, store)

    def is_affine(self, access: Access) -> bool:
        return self._polyhedra.affine_access(access).is_placed

    def seen_by(self, load: Access, place: Place, lane: Expr) -> tuple[Stores, Map]:
        """The last stores, and the addresses of the instances that see none."""
        self._require_one_copy(load)
        if (flow := self._polyhedra.flow(load)) is None:
            raise Declined(self._why_not(load.storage))
        reading = self._reading(load, place, lane)
        stores = [(store, self._linked(load, reading, store, at)) for store, at in flow.sources]
        return _live(stores), self._untouched(load, reading, flow.unwritten)

    def reduced_in(
        self, load: Access, place: Place, lane: Expr, op: Op
    ) -> tuple[Stores, Stores, Map]:
        """Of an accumulator: each update since it was last set, and what set it, as `seen_by`."""
        polyhedra = self._polyhedra
        self.seen_by(load, place, lane)
        stores = [x for x in self._kernel.stores(load.storage) if polyhedra.may_meet(load, x)]
        updates = [x for x in stores if (found := self.accumulation(x)) and found.op is op]
        if (flow := polyhedra.last_among(load, [x for x in stores if x not in updates])) is None:
            raise Declined(self._why_not(load.storage))
        now, reading = polyhedra.schedule(load), self._reading(load, place, lane)
        starts = [at.apply_range(polyhedra.schedule(store)) for store, at in flow.sources]
        made: Stores = []
        for update in updates:
            time = polyhedra.schedule(update)
            before = polyhedra.cells(load).apply_range(polyhedra.cells(update).reverse())
            before = before.intersect(now.lex_gt_map(time))
            since = (before.intersect(start.lex_lt_map(time)) for start in starts)
            at = reduce(Map.union, since, before.intersect_domain(flow.unwritten))
            made.append((update, self._linked(load, reading, update, sets.coalesced(at))))
        set_by = [(store, self._linked(load, reading, store, at)) for store, at in flow.sources]
        return _live(made), _live(set_by), self._untouched(load, reading, flow.unwritten)

    def require_exact(self, store: Access) -> None:
        if not self._polyhedra.affine_access(store).exact:
            raise Declined(self._why_not(store.storage))

    def written(self, store: Access, cells: Map) -> Map:
        """Instance of the statement -> cell, given the cell at each address."""
        self.require_exact(store)
        addresses = self._writing(store).apply_range(self.addresses(store))
        return sets.coalesced(addresses.apply_range(cells).detect_equalities())

    def last_stores(self, storage: ir.Buffer, cells: Map) -> Stores:
        """Cell -> the instance that writes it last."""
        stores = self._kernel.stores(storage)
        overwritten: dict[Access, list[Set]] = {store: [] for store in stores}
        for store in sets.with_fresh_budget(stores):
            same_type = store.buffer.dtype.element == storage.dtype.element
            require(same_type, f"`{storage.name}` is written as another type")
            own = self.accumulation(store)
            if (flow := self._polyhedra.flow(own.accumulator if own else store)) is None:
                raise Declined(self._why_not(storage))
            for earlier, seen in flow.sources:
                overwritten[earlier].append(seen.range())
        found = []
        for store, lost in sets.with_fresh_budget(overwritten.items()):
            last = sets.coalesced(reduce(Set.subtract, lost, self._polyhedra.instances(store)))
            elements = last.reset_tuple_id().add_dims(Dim.set, 1)
            instances = self._writing(store).intersect_range(elements).domain()
            if not instances.is_empty():
                writes = self.written(store, cells).intersect_domain(instances)
                found.append((store, sets.coalesced(writes.detect_equalities()).reverse()))
        return found

    # An *element* of an access is its instance, and then the place within its cell.

    def _elements_in_cell(self, access: Access) -> int:
        """0 if an element takes several cells."""
        if self._polyhedra.uses_subscripts(access.storage):
            return access.buffer.dtype.lanes
        return self._polyhedra.cell_bits(access.storage) // width(access.buffer.dtype.element)

    def _reading(self, access: Access, place: Place, lane: Expr) -> Map:
        """Instance of the statement -> element of the access."""
        dtype, image = access.buffer.dtype, list[Expr](self._polyhedra.domain(access.site).dims)
        if access.lanes > 1:
            image.append(build.floordiv(lane, dtype.lanes))
        if len(self._polyhedra.dims(access)) > len(image):
            bits = build.mul(build.floormod(lane, dtype.lanes), width(dtype.element))
            image.append(build.floordiv(bits, self._polyhedra.cell_bits(access.storage)))
        return place.to([*image, build.floormod(lane, self._elements_in_cell(access) or 1)])

    @memoized
    def _writing(self, store: Access) -> Map:
        lanes = store.value.dtype.lanes
        lane = ELEMENT if lanes > 1 else build.const(0)
        return self._reading(store, self.place(store.site, lanes), lane)

    def _linked(self, load: Access, reading: Map, store: Access, seen: Map) -> Map:
        same_type = load.buffer.dtype.element == store.buffer.dtype.element
        require(same_type, f"`{load.storage.name}` is read as another type than it was written")
        elements = seen.reset_tuple_id(Dim.in_).reset_tuple_id(Dim.out).flat_product(sets.SAME)
        return sets.coalesced(
            reading.apply_range(elements).apply_range(self._writing(store).reverse())
        )

    def _untouched(self, load: Access, reading: Map, unwritten: Set) -> Map:
        storage = load.storage
        elements = unwritten.reset_tuple_id().add_dims(Dim.set, 1)
        found = reading.intersect_range(elements).apply_range(self.addresses(load))
        same_type = load.buffer.dtype.element == storage.dtype.element
        require(same_type or found.is_empty(), f"`{storage.name}` is read as another type")
        return sets.coalesced(found)

    @memoized
    def rows(self, storage: ir.Buffer) -> tuple[Expr | None, ...]:
        """The extents of all subscripts but the first, if an address has several."""
        if storage not in self._kernel.storages or not self._polyhedra.uses_subscripts(storage):
            return ()
        access = self._kernel.storages[storage][0]
        if (shape := access.buffer.shape) is None:
            return (None,) * (len(access.node.indices) - 1)
        if not trees.has_symbolic_rows(access.buffer):
            return ()
        return *shape[1:-1], build.mul(shape[-1], access.buffer.dtype.lanes)

    @memoized
    def addresses(self, access: Access) -> Map:
        """Element of the access -> address."""
        affine, inner = self._polyhedra.affine_access(access), ir.Var("inner", ir.INT32)
        cell = [index for index in affine.cell if index is not None]
        count = self._elements_in_cell(access)
        if len(cell) > 1 and not self.rows(access.storage):
            flat = build.flat_index(access.buffer, [build.cast(x, ir.INT64) for x in cell])
            assert flat is not None
            cell = [flat]
        if not count:
            parts = width(access.buffer.dtype.element) // self._polyhedra.cell_bits(access.storage)
            cell[-1] = build.floordiv(cell[-1], parts)
        elif count > 1:
            cell[-1] = build.add(build.mul(cell[-1], count), inner)
        conditions = (*affine.domain.conditions, *within(inner, count or 1))
        return sets.relation((*affine.domain.dims, inner), conditions, cell)

    def _require_one_copy(self, load: Access) -> None:
        """A load that all threads make must not see each thread's own value."""
        own = self._polyhedra.affine_access(load).allocation
        for store in self._kernel.stores(load.storage) if None in own else ():
            pairs = zip(own, self._polyhedra.affine_access(store).allocation, strict=True)
            alike = all(theirs is None for ours, theirs in pairs if ours is None)
            require(alike, f"it is not clear which thread's `{load.buffer.name}` is read")

    def _why_not(self, storage: ir.Buffer) -> str:
        stores = map(self._polyhedra.affine_access, self._kernel.stores(storage))
        if all(store.exact for store in stores):
            return f"the flow of values through `{storage.name}` cannot be followed"
        return f"an index, a bound or a guard of a store to `{storage.name}` is not affine"


def _live(stores: Stores) -> Stores:
    return [(store, at) for store, at in stores if not at.is_empty()]


def depends_on_data(kernel: Kernel, *expanded: Expr) -> bool:
    """Unlike `Kernel.is_static`, it takes no loaded value for a symbol, which both sides share."""
    lets = (var for var in trees.variables(*expanded) if kernel.value_of(var) is not None)
    return any(map(reads_memory, expanded)) or any(lets)

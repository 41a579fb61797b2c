"""Whether two stores to one cell store one value. Use these in `sets.attempt`."""

from __future__ import annotations

from tirlint import ir
from tirlint.analysis.conflicts.forks import Axis, Sharing, Worker, axis_of, sharing
from tirlint.analysis.conflicts.pairs import Pairs
from tirlint.analysis.sites import Access, Site
from tirlint.analysis.structure import memoized
from tirlint.arith import sets
from tirlint.ir import Expr, build, calls, trees
from tirlint.ir.expressions import bare, is_arithmetic, label_of, lane_of, literal, operands
from tirlint.ir.threads import is_shared

MAX_HOPS = 5
"""A value is followed back through so many buffers."""

Constants = tuple[int | None, ...]


class Overwrites:
    def __init__(self, pairs: Pairs) -> None:
        self._pairs, self._kernel = pairs, pairs.kernel

    def equal(self, first: Access, second: Access) -> sets.Map | None:
        """The pairs that apply one formula to the same numbers and cells. None if it is not one."""
        pairs = self._pairs
        match = _Match(pairs, first, second)
        if first.buffer.dtype != second.buffer.dtype or not match.alike(first.value, second.value):
            return None
        here, there = pairs.at(first, [*match.here]), pairs.at(second, [*match.there])
        if match.reads_changing_cells:
            here = here.flat_range_product(pairs.when(first))
            there = there.flat_range_product(pairs.when(second))
        return here.apply_range(there.reverse())

    def may_differ(self, first: Access, second: Access) -> bool:
        """Whether `differing` can find anything that is seen afterwards."""
        if first.storage.origin is ir.Origin.ALLOCATED and not self._kernel.loads(first.storage):
            return False
        if first is second:
            return not first.is_update and bool(self._varying_axes(first))
        return self._have_other_sources(first, second)

    def differing(self, first: Access, second: Access) -> sets.Map:
        """Of their meetings, those in which the values differ for ordinary inputs."""
        pairs = self._pairs
        meeting = pairs.meeting(first, second)
        if first is not second:
            return meeting if self._have_other_sources(first, second) else meeting.subtract(meeting)
        if (equal := self.equal(first, first)) is not None:
            return meeting.subtract(equal)
        # Tiles that overlap compute the same values, by ways that are not followed here.
        axes = self._varying_axes(first) - self._axes_in(first.site, *first.node.indices)
        at_once = pairs.when(first).apply_range(pairs.when(first).reverse())
        return pairs.by_two_workers(first, first, meeting & at_once, [*axes])

    def _have_other_sources(self, first: Access, second: Access) -> bool:
        """Whether they store two literals, a literal and data, or cells of two inputs."""
        match bare(first.value), bare(second.value):
            case ir.Const(one), ir.Const(other):
                return one != other
            case ir.Const(), value:
                sources = {buffer.storage for buffer in trees.buffers(value)}
                padded = any(trees.find(ir.Select, value))
                return bool(sources) and first.storage not in sources and not padded
            case ir.Load(one), ir.Load(other) if one.storage is not other.storage:
                return all(self._pairs.is_unchanged(x.storage) for x in (one, other))
        return False

    def _varying_axes(self, store: Access) -> set[Axis]:
        return self._sources(store.site, store.value, frozenset({store.storage})) or set()

    def _sources(self, site: Site, value: Expr, through: frozenset[ir.Buffer]) -> set[Axis] | None:
        """The axes that the value is sure to vary on. None if threads may have pooled it."""
        kernel, found = self._kernel, set[Axis]()
        if any(call.name != calls.VALUE for call in calls.acting(value)):
            return None
        match value:
            case ir.Load(buffer, indices) if self._pairs.is_unchanged(buffer.storage):
                return self._axes_in(site, *indices)
            case ir.Load(buffer, indices) if buffer.storage not in through:
                if sharing(kernel, self._pairs.fork, buffer.storage) is Sharing.COMMON:
                    given = buffer.storage.origin is not ir.Origin.ALLOCATED
                    return self._axes_in(site, *indices) if given else set()
                return self._held_in((buffer, _constants(indices), through | {buffer.storage}))
            case ir.Load():
                return set()
            case ir.Var() if (named := kernel.value_of(value)) and kernel.is_data(value):
                return self._sources(kernel.survey.binders[value][0], named, through)
            case ir.Select(_, then, otherwise):
                parts = [arm for arm in (then, otherwise) if not literal(arm)]
            case _ if is_arithmetic(value) and not kernel.uses_data(value):
                return self._axes_in(site, value) if value.dtype.is_index else set()
            case _:
                parts = operands(value)
        for part in parts:
            if (axes := self._sources(site, part, through)) is None:
                return None
            found |= axes
        return found

    @memoized
    def _held_in(
        self, place: tuple[ir.Buffer, Constants, frozenset[ir.Buffer]]
    ) -> set[Axis] | None:
        """The same, of whatever a worker's own storage holds. It may be used for several things."""
        buffer, cell, through = place
        storage = buffer.storage
        if len(through) > MAX_HOPS or self._kernel.effects.may_touch_unseen(storage):
            return None
        filled, updated = [], set[Axis]()
        for store in self._kernel.stores(storage):
            subscripts = zip(cell, _constants(store.node.indices), strict=False)
            if store.buffer is buffer and any(None not in x and x[0] != x[1] for x in subscripts):
                continue
            if (axes := self._sources(store.site, store.value, through)) is None:
                return None
            if store.is_update:
                updated |= axes
            elif not literal(bare(store.value)):
                filled.append(axes)
        return set.intersection(*filled) if filled else updated

    def _axes_in(self, site: Site, *indices: Expr) -> set[Axis]:
        scalars = (lane_of(self._kernel.expand(index), build.const(0)) for index in indices)
        used = {var for index in scalars for var in site.facts.linear(index).variables}
        return {axis_of(x) for x in site.loops if x.var in used} & set(self._pairs.fork.axes)


def _constants(indices: tuple[Expr, ...]) -> Constants:
    return tuple(map(build.int_value, indices))


class _Match:
    """Walks two values together, and lists the numbers that must be equal."""

    def __init__(self, pairs: Pairs, first: Access, second: Access) -> None:
        self._pairs, self._stores = pairs, (first, second)
        self.here: list[Expr] = []
        self.there: list[Expr] = []
        self.reads_changing_cells = False
        self._seen: set[tuple[Expr, Expr]] = set()

    def alike(self, one: Expr, other: Expr, in_let: bool = False) -> bool:
        kernel = self._pairs.kernel
        if one.dtype.is_integer and other.dtype.is_integer and self._are_numbers(one, other):
            return True
        if isinstance(one, ir.Var) and isinstance(other, ir.Var):
            if (one, other) in self._seen or (one is other and self._pairs.is_invariant(one)):
                return True
            self._seen.add((one, other))
            mine, theirs = kernel.value_of(one), kernel.value_of(other)
            return bool(mine and theirs and self.alike(mine, theirs, in_let=True))
        if isinstance(one, ir.Load) and isinstance(other, ir.Load):
            if one.buffer is not other.buffer or not self._holds_still(one.buffer.storage, in_let):
                return False
        elif label_of(one) != label_of(other) or not _is_lanewise(one):
            return False
        elif isinstance(one, ir.Const):
            return repr(one.value) == repr(getattr(other, "value", None))  # Zero has two signs.
        parts = operands(one), operands(other)
        return len(parts[0]) == len(parts[1]) and all(
            self.alike(mine, theirs, in_let) for mine, theirs in zip(*parts, strict=True)
        )

    def _are_numbers(self, *exprs: Expr) -> bool:
        pairs, numbers = self._pairs, []
        for store, expr in zip(self._stores, exprs, strict=True):
            if expr.dtype.lanes not in (1, store.lanes):
                return False
            lanes = pairs.dims(store)[len(pairs.domain(store.site).dims) :]
            lane = lanes[0] if store.lanes > 1 else build.const(0)
            number = pairs.affine(lane_of(pairs.kernel.expand(expr), lane), store.site)
            if number is None:
                return False
            numbers.append(number)
        self.here.append(numbers[0])
        self.there.append(numbers[1])
        return True

    def _holds_still(self, storage: ir.Buffer, in_let: bool) -> bool:
        """Threads in step see one value in a cell of shared memory, whatever it held before."""
        if self._pairs.is_unchanged(storage):
            return True
        self.reads_changing_cells = True
        in_step = self._pairs.fork.worker is Worker.THREAD and is_shared(storage)
        return in_step and not in_let and storage is not self._stores[0].storage


def _is_lanewise(expr: Expr) -> bool:
    """Whether each lane's value is a function of that lane of the operands."""
    if isinstance(expr, ir.Call):
        return expr.name in (calls.PURE if expr.dtype.lanes == 1 else calls.MATH)
    if isinstance(expr, ir.Broadcast):
        return expr.value.dtype.lanes == 1
    return isinstance(expr, ir.Const | ir.Binary | ir.Not | ir.Cast | ir.Select)

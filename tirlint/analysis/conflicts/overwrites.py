"""Whether two stores to one cell store one value. Use these in `sets.attempt`."""

from __future__ import annotations

from tirlint import ir
from tirlint.analysis.conflicts.forks import Worker
from tirlint.analysis.conflicts.pairs import Pairs
from tirlint.analysis.sites import Access
from tirlint.arith import sets
from tirlint.ir import Expr, build, calls
from tirlint.ir.expressions import label_of, lane_of, operands
from tirlint.ir.threads import is_shared


def of_one_value(pairs: Pairs, first: Access, second: Access, meeting: sets.Map) -> sets.Map:
    """Those of the meetings in which both apply one formula to the same numbers and cells."""
    match = _Match(pairs, first, second)
    if first.buffer.dtype != second.buffer.dtype or not match.alike(first.value, second.value):
        return meeting.subtract(meeting)
    here, there = pairs.at(first, [*match.here]), pairs.at(second, [*match.there])
    if match.reads_changing_cells:
        here = here.flat_range_product(pairs.when(first))
        there = there.flat_range_product(pairs.when(second))
    return meeting.intersect(here.apply_range(there.reverse()))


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

"""Whether two scalar expressions do the same to the same data, all over a region."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property

from tirlint import ir
from tirlint.arith import Facts, Linear, sets
from tirlint.ir import Expr, build, trees
from tirlint.ir.expressions import between, label_of, operands
from tirlint.optimizer.computation import Axis
from tirlint.optimizer.indexes import is_index, linear
from tirlint.transform.declined import Declined

Ranges = Mapping[ir.Var, range]


def unproved(claim: str) -> Declined:
    return Declined(f"it could not be proved that {claim}")


def require(holds: bool, claim: str) -> None:
    if not holds:
        raise unproved(claim)


def ranges_of(axes: Iterable[Axis]) -> dict[ir.Var, range]:
    return {axis.var: range(axis.extent) for axis in axes}


class GuardedBox:
    """The points of a box at which some conditions hold."""

    def __init__(self, ranges: Ranges, narrows: tuple[GuardedBox, Expr] | None = None) -> None:
        self.ranges, self._narrows = ranges, narrows

    @cached_property
    def _points(self) -> sets.Set:
        dims = list(self.ranges)
        if self._narrows:
            wider, condition = self._narrows
            return wider._points.intersect(sets.points(dims, [condition]))
        ends = (between(var, values.start, values.stop) for var, values in self.ranges.items())
        return sets.points(dims, [test for pair in ends for test in pair])

    def where(self, condition: Expr) -> GuardedBox:
        return GuardedBox(self.ranges, (self, condition))

    def is_empty(self) -> bool:
        return bool(self._points.is_empty())

    def implies(self, condition: Expr) -> bool:
        return is_index(condition) and self.where(build.negate(condition)).is_empty()

    def equal(self, a: Expr, b: Expr) -> bool:
        if a.dtype != b.dtype:
            return False
        if a is b:
            return True
        if is_index(a) and is_index(b):
            return self._equal_indexes(a, b)
        for one, other in ((a, b), (b, a)):
            if isinstance(one, ir.Select) and is_index(one.condition):
                tests = one.condition, build.negate(one.condition)
                arms = zip(map(self.where, tests), (one.then, one.otherwise), strict=True)
                return all(part.is_empty() or part.equal(arm, other) for part, arm in arms)
        if is_index(a) != is_index(b) and not any(trees.find(ir.Call, a, b)):
            return self._facts().equal(a, b).proved  # A product of indexes has become linear.
        below = operands(a), operands(b)
        if not below[0]:
            return trees.same(a, b)
        alike = label_of(a) == label_of(b) and len(below[0]) == len(below[1])
        return alike and all(map(self.equal, *below))

    def _equal_indexes(self, a: Expr, b: Expr) -> bool:
        if a.dtype == ir.BOOL:
            return self.where(a).implies(b) and self.where(b).implies(a)
        return linear(build.sub(a, b)) == Linear() or self.implies(build.eq(a, b))

    def _facts(self) -> Facts:
        facts = Facts()
        for var, values in self.ranges.items():
            facts = facts.with_range(var, values.start, values.stop)
        return facts

"""Counts the points of a box at which conditions hold, without visiting them.

Variables that no condition links are counted apart and multiplied. A variable in which the
conditions repeat is counted over one period. What is left is halved until interval arithmetic
decides each piece, so the work follows the conditions' boundaries and not the box's volume.
Where the boundaries are many, a small box is counted by elimination, and the pieces of a large one
are evaluated as arrays.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from functools import partial
from itertools import chain
from math import lcm, prod
from typing import Any, Literal

from tirlint import ir
from tirlint.arith.elimination import eliminated
from tirlint.arith.intervals import Box, Interval, interval
from tirlint.ir import Expr, Op, Var, build, trees
from tirlint.ir.expressions import operands

FEW_PIECES, MAX_PIECES = 40, 600
MAX_ARRAY_POINTS = 1 << 23
MAX_ARRAYS = 40

_UNDECIDED = (0, 1)

_Method = Literal["halves", "elimination", "arrays"]
_ATTEMPTS: tuple[tuple[int, _Method], ...] = (
    (FEW_PIECES, "halves"),
    (FEW_PIECES, "elimination"),
    (MAX_PIECES, "halves"),
    (MAX_PIECES, "arrays"),  # Last, since importing NumPy takes as long as all the others.
)


_Drift = tuple[int, Fraction | int] | None
"""A period and a slope such that `expr(var + period) == expr(var) + period * slope`, if known."""

_STILL: _Drift = 1, 0


def _drifts(expr: Expr, box: Box, steepest: dict[Var, float]) -> dict[Var, _Drift]:
    """For each of its variables. It notes their steepest slopes in what is divided or compared."""
    if type(expr) is Var:
        return {expr: (1, 1)}
    below = [_drifts(child, box, steepest) for child in operands(expr)]
    if type(expr) is ir.Binary and (expr.op in ir.DIVMODS or expr.op in ir.COMPARISONS):
        for var, drift in chain(*map(dict.items, below)):
            steepest[var] = max(steepest.get(var, 0), abs(float(drift[1])) if drift else 0)
    adds = type(expr) is ir.Binary and expr.op is Op.ADD and expr.dtype in ir.INDEXES
    if adds and below[0].keys().isdisjoint(below[1]):
        return below[0] | below[1]
    return {var: _drift(expr, [x.get(var, _STILL) for x in below], box) for var in chain(*below)}


def _drift(expr: Expr, parts: Sequence[_Drift], box: Box) -> _Drift:
    """From those of its operands."""
    if None in parts:
        return None
    period = lcm(*[part[0] for part in parts if part])
    slopes = [part[1] for part in parts if part]
    if not any(slopes):
        return period, 0
    if isinstance(expr, ir.Cast) and expr.dtype.is_index:
        return period, slopes[0]
    if not isinstance(expr, ir.Binary) or not expr.left.dtype.is_index:
        return None
    if expr.op in (Op.ADD, Op.SUB):
        return period, slopes[0] + slopes[1] * (1 if expr.op is Op.ADD else -1)
    if expr.op in ir.COMPARISONS:
        return (period, 0) if slopes[0] == slopes[1] else None
    moving, fixed = (1, expr.left) if expr.op is Op.MUL and slopes[1] else (0, expr.right)
    low, high = interval(fixed, box)
    if low != high or slopes[1 - moving]:
        return None
    if expr.op is Op.MUL:
        return period, slopes[moving] * low
    truncates = expr.op in (Op.TRUNCDIV, Op.TRUNCMOD) and interval(expr.left, box)[0] < 0
    if expr.op not in ir.DIVMODS or low <= 0 or truncates:
        return None
    slope = Fraction(slopes[0], low)
    return period * (slope * period).denominator, slope * (expr.op in ir.QUOTIENTS)


class _TooManyPieces(Exception):
    pass


def count(box: Box, conditions: Sequence[Expr]) -> tuple[int, bool]:
    """The number of points, and whether that is exact rather than the whole box.

    Every variable of the conditions must be in the box.
    """
    if not conditions:
        return prod([max(high - low + 1, 0) for low, high in box.values()]), True
    # A variable with one value, such as that of a loop of one step, only makes the work longer.
    fixed = {var: build.const(low, var.dtype) for var, (low, high) in box.items() if low == high}
    conditions = [trees.transform(test, partial(_folded, fixed)) for test in conditions]
    for pieces, method in _ATTEMPTS:
        with suppress(_TooManyPieces):
            return _Counter(box, pieces, method).count(box, conditions), True
    return _volume(box), False


def _folded(values: Mapping[Var, Expr], node: ir.Node) -> ir.Node:
    if type(node) is ir.Binary and node.dtype in ir.INDEXES and node.op in (Op.ADD, Op.MUL):
        return build.binary(node.op, node.left, node.right)
    return values.get(node, node) if type(node) is Var and node.dtype in ir.INDEXES else node


class _Counter:
    def __init__(self, whole: Box, pieces: int, method: _Method) -> None:
        self._whole, self._budget, self._method = whole, pieces, method
        self._effects: dict[Expr, dict[Var, tuple[int | None, float]]] = {}

    def _effect(self, condition: Expr) -> dict[Var, tuple[int | None, float]]:
        """For each variable: the period in which the condition repeats, and its steepest slope."""
        if condition not in self._effects:
            steepest: dict[Var, float] = {}
            self._effects[condition] = {
                var: (drift[0] if drift else None, steepest.get(var) or 1)
                for var, drift in _drifts(condition, self._whole, steepest).items()
            }
        return self._effects[condition]

    def count(self, box: Box, conditions: Sequence[Expr]) -> int:
        if any(low > high for low, high in box.values()):
            return 0
        verdicts = [interval(condition, box) for condition in conditions]
        if (0, 0) in verdicts:
            return 0
        groups: list[tuple[dict[Var, Interval], list[Expr]]] = []
        for condition, verdict in zip(conditions, verdicts, strict=True):
            if verdict == _UNDECIDED:
                part, tests = {var: box[var] for var in self._effect(condition)}, [condition]
                for group in [g for g in groups if any(_varies(g[0].get(var)) for var in part)]:
                    groups.remove(group)
                    part, tests = group[0] | part, group[1] + tests
                groups.append((part, tests))
        free = {var: box[var] for var in box if not any(var in part for part, _ in groups)}
        return _volume(free) * prod([self._linked(part, tests) for part, tests in groups])

    def _linked(self, box: dict[Var, Interval], conditions: list[Expr]) -> int:
        self._budget -= 1
        effects = {
            var: [effect[var] for effect in map(self._effect, conditions) if var in effect]
            for var in box
            if _varies(box[var])
        }
        if not effects or self._budget < 0:
            raise _TooManyPieces

        def over(var: Var, low: int, high: int) -> int:
            return self.count(box | {var: (low, high)}, conditions)

        for var, own in effects.items():
            low, high = box[var]
            period = lcm(*[period or 0 for period, _ in own])
            if period and (turns := (high - low + 1) // period) > 1:
                rest = over(var, low + turns * period, high)
                return turns * over(var, low, low + period - 1) + rest
        if self._method == "elimination":
            if (number := eliminated(box, conditions)) is None:
                raise _TooManyPieces
            return number
        if self._method == "arrays" and _volume(box) <= MAX_ARRAY_POINTS:
            self._budget -= MAX_PIECES // MAX_ARRAYS
            return _enumerated(box, conditions)
        var = max(effects, key=lambda v: max(e[1] for e in effects[v]) * (box[v][1] - box[v][0]))
        low, high = box[var]
        return over(var, low, (low + high) // 2) + over(var, (low + high) // 2 + 1, high)


def _enumerated(box: Box, conditions: list[Expr]) -> int:
    import numpy as np

    grid = dict(zip(box, np.ix_(*[np.arange(lo, hi + 1) for lo, hi in box.values()]), strict=True))

    def array(expr: Expr) -> Any:
        match expr := build.unhinted(expr):
            case Var():
                return grid[expr]
            case ir.Const(value):
                return value
            case ir.Not(value):
                return np.logical_not(array(value))
            case ir.Cast(value, ir.INT64):
                return array(value)
            case ir.Binary(op, left, right) if left.dtype.is_index or left.dtype == ir.BOOL:
                if op in ir.DIVMODS:
                    from_zero = op in (Op.FLOORDIV, Op.FLOORMOD) or interval(left, box)[0] >= 0
                    if interval(right, box)[0] <= 0 or not from_zero:
                        raise _TooManyPieces
                    op = Op.FLOORDIV if op in ir.QUOTIENTS else Op.FLOORMOD
                elementwise: dict[Op, Any] = {Op.MIN: np.minimum, Op.MAX: np.maximum}
                return elementwise.get(op, build.INTEGER_OPS[op])(array(left), array(right))
        raise _TooManyPieces

    return int(np.count_nonzero(array(build.all_of(conditions))))


def _varies(ends: Interval | None) -> bool:
    return ends is not None and ends[0] != ends[1]


def _volume(box: Box) -> int:
    return prod([high - low + 1 for low, high in box.values()])

"""Counts the points of a box at which conditions hold, without visiting them.

Variables that no condition links are counted apart and multiplied. A variable in which the
conditions repeat is counted over one period. What is left is halved until interval arithmetic
decides each piece, so the work follows the conditions' boundaries and not the box's volume.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from fractions import Fraction
from math import lcm, prod

from tirlint import ir
from tirlint.ir import Expr, Op, Var, build, trees

Range = tuple[int, int]
"""Least and greatest, both included. A condition's is (0, 0), (1, 1), or (0, 1) if undecided."""

Box = Mapping[Var, Range]

MAX_PIECES = 20_000

_CORNERS = frozenset({Op.MUL, Op.MIN, Op.MAX, Op.AND, Op.OR, Op.LT, Op.LE, Op.GT, Op.GE})
_UNDECIDED = (0, 1)


def interval(expr: Expr, box: Box) -> Range:
    """Bounds on a scalar integer or condition. They are tight on a single point."""
    match expr:
        case Var():
            return box.get(expr) or expr.dtype.limits
        case ir.Const(value):
            return int(value), int(value)
        case ir.Binary(op, left, right) if not left.dtype.is_float:
            result = _combine(op, interval(left, box), interval(right, box))
            return _wrapped(result, expr.dtype) if result else expr.dtype.limits
        case ir.Cast(value) if not value.dtype.is_float:
            return _wrapped(interval(value, box), expr.dtype)
        case ir.Not(value):
            low, high = interval(value, box)
            return 1 - high, 1 - low
        case ir.Select(condition, then, otherwise):
            sure, possible = interval(condition, box)
            arms = [
                interval(a, box) for a, live in ((then, possible), (otherwise, not sure)) if live
            ]
            return min(arm[0] for arm in arms), max(arm[1] for arm in arms)
        case ir.Call("likely", (value,)):
            return interval(value, box)
    return expr.dtype.limits


def _wrapped(values: Range, dtype: ir.DType) -> Range:
    if dtype.is_index:
        return values
    low, high = dtype.limits
    turns = [(value - low) // (high - low + 1) * (high - low + 1) for value in values]
    return (values[0] - turns[0], values[1] - turns[0]) if turns[0] == turns[1] else (low, high)


def _combine(op: Op, a: Range, b: Range) -> Range | None:
    if op is Op.ADD:
        return a[0] + b[0], a[1] + b[1]
    if op is Op.SUB:
        return a[0] - b[1], a[1] - b[0]
    if op in (Op.EQ, Op.NE):
        apart, equal = a[1] < b[0] or b[1] < a[0], a[0] == a[1] == b[0] == b[1]
        return (int(equal == (op is Op.EQ)),) * 2 if apart or equal else _UNDECIDED
    apply = build.INTEGER_OPS[op]
    if (op in ir.DIVMODS and b[0] <= 0 <= b[1]) or (op in (Op.SHL, Op.SHR) and not 0 <= b[0] < 64):
        return None
    if op in _CORNERS or op in ir.QUOTIENTS:
        corners = [int(apply(x, y)) for x in a for y in b]
        return min(corners), max(corners)
    if a[0] == a[1] and b[0] == b[1]:
        return (apply(a[0], b[0]),) * 2
    if op in ir.REMAINDERS and b[0] > 0 and (a[0] >= 0 or op is not Op.TRUNCMOD):
        one_turn = b[0] == b[1] and a[0] // b[0] == a[1] // b[0]
        return (a[0] % b[0], a[1] % b[0]) if one_turn else (0, b[1] - 1)
    return None


def _drift(expr: Expr, var: Var, box: Box) -> tuple[int, Fraction] | None:
    """A period and a slope such that `expr(var + period) == expr(var) + period * slope`."""
    if expr is var or isinstance(expr, Var | ir.Const):
        return 1, Fraction(expr is var)
    parts = [_drift(child, var, box) for child in trees.children(expr)]  # type: ignore[arg-type]
    if None in parts:
        return None
    period = lcm(*[part[0] for part in parts if part])
    slopes = [part[1] for part in parts if part]
    if not any(slopes):
        return period, Fraction(0)
    if isinstance(expr, ir.Cast) and expr.dtype.is_index:
        return period, slopes[0]
    if not isinstance(expr, ir.Binary) or not expr.left.dtype.is_index:
        return None
    if expr.op in (Op.ADD, Op.SUB):
        return period, slopes[0] + slopes[1] * (1 if expr.op is Op.ADD else -1)
    if expr.op in ir.COMPARISONS:
        return (period, Fraction(0)) if slopes[0] == slopes[1] else None
    moving, fixed = (1, expr.left) if expr.op is Op.MUL and slopes[1] else (0, expr.right)
    low, high = interval(fixed, box)
    if low != high or slopes[1 - moving]:
        return None
    if expr.op is Op.MUL:
        return period, slopes[moving] * low
    truncates = expr.op in (Op.TRUNCDIV, Op.TRUNCMOD) and interval(expr.left, box)[0] < 0
    if expr.op not in ir.DIVMODS or low <= 0 or truncates:
        return None
    slope = slopes[0] / low
    return period * (slope * period).denominator, slope * (expr.op in ir.QUOTIENTS)


class Counter:
    """`exact` turns false if the pieces ran out, and some were judged by their middle point."""

    def __init__(self) -> None:
        self.exact = True
        self._pieces = 0
        self._uses: dict[Expr, list[Var]] = {}

    def count(self, box: Box, conditions: Sequence[Expr]) -> int:
        """Every variable of the conditions must be in the box."""
        if any(low > high for low, high in box.values()):
            return 0
        verdicts = [interval(condition, box) for condition in conditions]
        if (0, 0) in verdicts:
            return 0
        groups: list[tuple[dict[Var, Range], list[Expr]]] = []
        for condition, verdict in zip(conditions, verdicts, strict=True):
            if verdict == _UNDECIDED:
                if condition not in self._uses:
                    self._uses[condition] = list(trees.variables(condition))
                part, tests = {var: box[var] for var in self._uses[condition]}, [condition]
                for group in [g for g in groups if any(_varies(g[0].get(var)) for var in part)]:
                    groups.remove(group)
                    part, tests = group[0] | part, group[1] + tests
                groups.append((part, tests))
        free = {var: box[var] for var in box if not any(var in part for part, _ in groups)}
        return _volume(free) * prod([self._linked(part, tests) for part, tests in groups])

    def _linked(self, box: dict[Var, Range], conditions: list[Expr]) -> int:
        self._pieces += 1
        moving = [var for var in box if _varies(box[var])]
        if not moving or self._pieces > MAX_PIECES:
            self.exact = False
            middle = {var: ((low + high) // 2,) * 2 for var, (low, high) in box.items()}
            return _volume(box) * all(interval(test, middle)[1] for test in conditions)

        def over(var: Var, low: int, high: int) -> int:
            return self.count(box | {var: (low, high)}, conditions)

        for var in moving:
            drifts = [_drift(condition, var, box) for condition in conditions]
            low, high = box[var]
            if None not in drifts:
                period = lcm(*[drift[0] for drift in drifts if drift])
                turns, rest = divmod(high - low + 1, period)
                if turns > 1:
                    return turns * over(var, low, low + period - 1) + over(var, low, low + rest - 1)
        var = max(moving, key=lambda var: _influence(var, box, conditions))
        low, high = box[var]
        return over(var, low, (low + high) // 2) + over(var, (low + high) // 2 + 1, high)


def _influence(var: Var, box: Box, conditions: list[Expr]) -> Fraction:
    """How far the variable can move the sums that it stands in."""
    sums = [
        operand
        for node in trees.find(ir.Binary, *conditions)
        if node.op in ir.DIVMODS or node.op in ir.COMPARISONS
        for operand in (node.left, node.right)
    ]
    slopes = [abs(drift[1]) for operand in sums if (drift := _drift(operand, var, box))]
    return (max(slopes, default=0) or Fraction(1)) * (box[var][1] - box[var][0])


def _varies(values: Range | None) -> bool:
    return values is not None and values[0] != values[1]


def _volume(box: Box) -> int:
    return prod([high - low + 1 for low, high in box.values()])

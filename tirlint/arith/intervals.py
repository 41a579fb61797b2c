"""Interval arithmetic: bounds on an operation from those of its operands, and so on a tree."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from tirlint import ir
from tirlint.ir import DType, Expr, Op, Var, build

Interval = tuple[int, int]
"""Inclusive at both ends. A condition's is (0, 0), (1, 1), or (0, 1) if undecided."""

Box = Mapping[Var, Interval]

QUOTIENT_OF = {op: kind.value[0] for kind in ir.Division for op in kind.value}
_FLOORS = frozenset(ir.Division.FLOOR.value)
_MONOTONIC = {Op.MIN, Op.MAX, Op.AND, Op.OR, Op.LT, Op.LE, Op.GT, Op.GE, Op.SHL, Op.SHR}
"""In each operand while the other stands still, so the extremes are at the corners."""


def interval(expr: Expr, box: Box) -> Interval:
    """Bounds over all lanes, as `ir.evaluate` means it. They are tight on a single point."""
    if type(expr) is Var:
        return box.get(expr) or expr.dtype.limits
    if type(expr) is ir.Const and expr.dtype in ir.INDEXES:
        number = int(expr.value)
        return number, number
    if type(expr) is ir.Binary and expr.dtype in ir.INDEXES and (plain := _PLAIN.get(expr.op)):
        return plain(interval(expr.left, box), interval(expr.right, box))
    if type(expr) is ir.Binary and "float" not in expr.left.dtype.kind:
        left_ends, right_ends = interval(expr.left, box), interval(expr.right, box)
        if (
            expr.op in _FLOORS
            and 0 < (by := right_ends[0]) == right_ends[1]
            and expr.dtype.is_index
        ):
            (first, least), (last, most) = divmod(left_ends[0], by), divmod(left_ends[1], by)
            if expr.op is Op.FLOORDIV:
                return first, last
            return (least, most) if first == last else (0, by - 1)
        return of_node(expr, (left_ends, right_ends))
    match expr:
        case ir.Const(constant, dtype) if not dtype.is_float:
            return int(constant), int(constant)
        case ir.Ramp(left, right) if not left.dtype.is_float:
            return of_node(expr, (interval(left, box), interval(right, box)))
        case ir.Cast(value) if not value.dtype.is_float:
            return of_node(expr, (interval(value, box),))
        case ir.Broadcast(value) | ir.Call("likely", (value,)):
            return interval(value, box)
        case ir.Not(value):
            low, high = interval(value, box)
            return 1 - high, 1 - low
        case ir.Select(condition, then, otherwise):
            sure, possible = interval(condition, box)
            arms = ((then, possible), (otherwise, not sure))
            return hull([interval(arm, box) for arm, live in arms if live])
    return expr.dtype.limits


def of_node(expr: Expr, operands: Sequence[Interval]) -> Interval:
    """Any node but an operator, a ramp or a cast is taken to pick among its operands."""
    dtype = expr.dtype
    if type(expr) is ir.Binary:
        if expr.op in (Op.SHL, Op.SHR) and not all(0 <= end < dtype.bits for end in operands[1]):
            return dtype.limits
        found = of_operator(expr.op, *operands) or dtype.limits
        return found if dtype.is_index and expr.op is not Op.SHL else _wrapped(found, dtype)
    if type(expr) is ir.Ramp:
        reach = product_of(operands[1], (0, dtype.lanes // expr.base.dtype.lanes - 1))
        found = operands[0][0] + reach[0], operands[0][1] + reach[1]
        return found if dtype.is_index else _wrapped(found, dtype)
    if type(expr) is ir.Cast and dtype.kind == "bool":
        return _unequal(operands[0], (0, 0))
    return _wrapped(operands[0], dtype) if type(expr) is ir.Cast else hull(operands)


def of_operator(op: Op, a: Interval, b: Interval) -> Interval | None:
    """Over unbounded integers. A division by zero counts as 0, which is Halide's meaning."""
    if plain := _PLAIN.get(op):
        return plain(a, b)
    apply = build.INTEGER_OPS[op]
    if op in _MONOTONIC:
        corners = [apply(x, y) for x in a for y in b]
        return int(min(corners)), int(max(corners))
    if op in ir.DIVMODS:
        return _quotient(op, a, b) if op in ir.QUOTIENTS else _remainder(QUOTIENT_OF[op], a, b)
    if op in (Op.EQ, Op.NE):
        low, high = _unequal(a, b)
        return (low, high) if op is Op.NE else (1 - high, 1 - low)
    if a[0] == a[1] and b[0] == b[1]:
        return (apply(a[0], b[0]),) * 2
    if op is Op.BITAND and max(a[0], b[0]) >= 0:
        return 0, min(high for low, high in (a, b) if low >= 0)
    if op in (Op.BITOR, Op.BITXOR) and min(a[0], b[0]) >= 0:
        return 0, (1 << max(a[1], b[1]).bit_length()) - 1
    return None


def _unequal(a: Interval, b: Interval) -> Interval:
    return int(a[1] < b[0] or b[1] < a[0]), int(not a[0] == a[1] == b[0] == b[1])


def _quotient(op: Op, dividend: Interval, divisor: Interval) -> Interval:
    low, high = divisor
    ends = [d for d in (low, high, -1, 1) if d and low <= d <= high]
    values = [build.INTEGER_OPS[op](n, d) for n in dividend for d in ends]
    if low <= 0 <= high or not values:
        values.append(0)
    return min(values), max(values)


def _remainder(quotient: Op, dividend: Interval, divisor: Interval) -> Interval:
    if divisor[0] == divisor[1] != 0:
        first, last = (build.INTEGER_OPS[quotient](n, divisor[0]) for n in dividend)
        if first == last:
            return dividend[0] - first * divisor[0], dividend[1] - first * divisor[0]
    most = max(-divisor[0], divisor[1], 1) - 1
    if quotient is Op.TRUNCDIV:
        return max(-most, min(dividend[0], 0)), min(most, max(dividend[1], 0))
    if quotient is Op.FLOORDIV and divisor[0] < 0:
        return divisor[0] + 1, max(divisor[1] - 1, 0)
    return 0, min(most, dividend[1]) if dividend[0] >= 0 else most


def _wrapped(ends: Interval, dtype: DType) -> Interval:
    low, high = dtype.wrap(ends[0]), dtype.wrap(ends[1])
    return (low, high) if high - low == ends[1] - ends[0] else dtype.limits


def satisfying(ends: Interval, op: Op, number: int) -> Interval:
    """The part where `x op number` holds, for one of `ir.MIRRORED`. If none, its ends cross."""
    low, high = ends
    least = low if op in (Op.LT, Op.LE) else max(low, number + (op is Op.GT))
    most = high if op in (Op.GT, Op.GE) else min(high, number - (op is Op.LT))
    return least, most


def hull(parts: Sequence[Interval]) -> Interval:
    return min([low for low, _ in parts]), max([high for _, high in parts])


def product_of(first: Interval, second: Interval) -> Interval:
    (a, b), (c, d) = first, second
    if a >= 0 and c >= 0 and b >= a and d >= c:
        return a * c, b * d
    corners = a * c, a * d, b * c, b * d
    return min(corners), max(corners)


_PLAIN: dict[Op, Callable[[Interval, Interval], Interval]] = {
    Op.ADD: lambda a, b: (a[0] + b[0], a[1] + b[1]),
    Op.SUB: lambda a, b: (a[0] - b[1], a[1] - b[0]),
    Op.MUL: product_of,
}
"""Most of an index is these, so they take a short way."""

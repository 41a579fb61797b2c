"""TVM's typing rules, and other arithmetic that reading needs."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from tirlint import ir
from tirlint.ir import build, trees
from tirlint.syntax.parsing.nodes import NotUnderstood


def promoted(first: ir.DType, second: ir.DType) -> ir.DType:
    """The type in which TVM applies an operator to these two."""
    lanes = max(first.lanes, second.lanes)
    if min(first.lanes, second.lanes) not in (1, lanes):
        raise NotUnderstood(f"it combines {first} with {second}")
    wide = max(first, second, key=lambda t: (t.is_float, t.bits, t.kind in ("uint", "float")))
    return wide.with_lanes(lanes)


def converted(value: ir.Expr, dtype: ir.DType) -> ir.Expr:
    """`value` as a `dtype`, by nodes that have no text. A literal that fits is only retyped."""
    if value.dtype == dtype:
        return value
    if value.dtype.lanes not in (1, dtype.lanes):
        raise NotUnderstood(f"it needs {dtype} but has {value.dtype}")
    target = dtype.with_lanes(value.dtype.lanes)
    if value.dtype != target:
        value = _retyped(value, target) or ir.Cast(value, target)
    return build.broadcast(value, dtype.lanes)


def _retyped(value: ir.Expr, dtype: ir.DType) -> ir.Const | None:
    if type(value) is not ir.Const:
        return None
    if dtype.is_float:
        # TVM keeps all its digits.
        return ir.Const(float(value.value), dtype, value.exact, span=value.span)
    if value.dtype.is_float or not (dtype.is_integer or dtype == ir.BOOL):
        return None
    low, high = dtype.limits
    number = bool(value.value) if dtype == ir.BOOL else int(value.value)
    fits = low <= value.value <= high
    return ir.Const(number, dtype, value.exact, span=value.span) if fits else None


def matched(first: ir.Expr, second: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
    dtype = promoted(first.dtype, second.dtype)
    return converted(first, dtype), converted(second, dtype)


def textless(expr: ir.Expr) -> ir.Expr:
    """A copy that has no spans, for a second use of what the text says once."""
    if type(expr) is ir.Const:
        return ir.Const(expr.value, expr.dtype, expr.exact)
    return trees.transform(expr, lambda n: n if type(n) is ir.Var else replace(n, span=None))


def stop_after(start: ir.Expr, extent: ir.Expr) -> ir.Expr:
    """Where a range ends, given its start and extent in one type."""
    first, count = build.int_value(start), build.int_value(extent)
    if first == 0:
        return extent
    if first is not None and count is not None:
        return ir.Const(first + count, extent.dtype)
    if type(extent) is ir.Binary and extent.op is ir.Op.SUB and trees.same(extent.right, start):
        return extent.left
    return ir.Binary(ir.Op.ADD, textless(start), extent, extent.dtype)


def distance(start: ir.Expr, stop: ir.Expr) -> int | None:
    """`stop - start`, if collecting like terms leaves a constant."""
    constant, terms = 0, Counter[tuple[object, ...]]()
    stack = [(stop, 1), (start, -1)]
    while stack:
        expr, scale = stack.pop()
        match expr:
            case ir.Const(int(value)):
                constant += scale * value
            case ir.Binary(ir.Op.ADD | ir.Op.SUB as op, left, right):
                stack += [(left, scale), (right, scale if op is ir.Op.ADD else -scale)]
            case ir.Binary(ir.Op.MUL, other, ir.Const(int(factor))):
                stack.append((other, scale * factor))
            case ir.Binary(ir.Op.MUL, ir.Const(int(factor)), other):
                stack.append((other, scale * factor))
            case _:
                terms[trees.key(expr)] += scale
    return None if any(terms.values()) else constant


def extent_of(start: ir.Expr, stop: ir.Expr) -> ir.Expr:
    known = distance(start, stop)
    return textless(build.sub(stop, start)) if known is None else ir.Const(known, stop.dtype)

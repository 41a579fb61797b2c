"""Recognising the expressions for which NEON has one instruction."""

from __future__ import annotations

from typing import NamedTuple

from tirlint import ir
from tirlint.backends.neon.registers import fits
from tirlint.ir import build


class LaneGroup(NamedTuple):
    """The `at`th group of `size` bytes in a vector."""

    vector: ir.Expr
    at: int
    size: int


def _bits_of(expr: ir.Expr) -> ir.Expr:
    while isinstance(expr, ir.Call) and expr.name == "reinterpret":
        expr = expr.args[0]
    return expr


def _group(shuffle: ir.Expr, size: int) -> LaneGroup | None:
    """The one aligned group of `size` bytes that a shuffle gives, once or repeatedly."""
    match shuffle:
        case ir.Shuffle((vector,), chosen) if vector.dtype.lanes > 1 and fits(vector.dtype):
            count, spare = divmod(size, vector.dtype.element.bytes)
            if spare or len(chosen) % count or chosen[0] % count:
                return None
            if all(lane == chosen[0] + n % count for n, lane in enumerate(chosen)):
                return LaneGroup(vector, chosen[0] // count, size)
    return None


def repeated_lane(expr: ir.Expr, size: int) -> LaneGroup | None:
    """The part of another vector that each `size` bytes of `expr` are a copy of."""
    expr = _bits_of(expr)
    return _group(_bits_of(expr.value) if isinstance(expr, ir.Broadcast) else expr, size)


def before_widening(expr: ir.Expr, half: ir.DType) -> ir.Expr | None:
    """`expr` in the type `half`, if it was widened from values that fit."""
    low, high = half.limits
    match expr:
        case ir.Cast(value) if value.dtype.is_integer and value.dtype.bits <= half.bits:
            if low <= value.dtype.limits[0] and value.dtype.limits[1] <= high:
                return build.cast(value, half.with_lanes(expr.dtype.lanes))
        case ir.Broadcast(value) if value.dtype.lanes == 1:
            scalar = before_widening(value, half)
            return scalar and build.broadcast(scalar, expr.dtype.lanes)
        case ir.Const(number) if low <= number <= high:
            return build.const(number, half.element)
    return None


def widening_product(expr: ir.Binary) -> tuple[ir.Expr, ir.Expr] | None:
    """The factors at half the width, if that holds them."""
    if expr.dtype.is_integer and expr.dtype.bits > 8:
        for kind in ("int", "uint"):
            half = ir.DType(kind, expr.dtype.bits // 2)
            left, right = before_widening(expr.left, half), before_widening(expr.right, half)
            if left and right:
                return left, right
    return None


def uniform(expr: ir.Expr) -> int | None:
    """The integer that is in every lane."""
    return build.int_value(expr.value) if isinstance(expr, ir.Broadcast) else None

"""Recognising the expressions for which NEON has one instruction."""

from __future__ import annotations

from typing import NamedTuple

from tirlint import ir
from tirlint.backends.neon.registers import fits
from tirlint.ir import build
from tirlint.ir.expressions import unbroadcast


class LaneGroup(NamedTuple):
    """The `at`th group of some number of bytes in a vector."""

    vector: ir.Expr
    at: int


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
                return LaneGroup(vector, chosen[0] // count)
    return None


def repeated_lane(expr: ir.Expr, size: int) -> LaneGroup | None:
    """The part of another vector that each `size` bytes of `expr` are a copy of."""
    return _group(_bits_of(unbroadcast(_bits_of(expr))), size)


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


def narrow_factors(expr: ir.Expr, bits: int) -> tuple[ir.Expr, ir.Expr] | None:
    """The factors of an integer product in so many bits, if that holds them."""
    if isinstance(expr, ir.Binary) and expr.op is ir.Op.MUL and expr.dtype.is_integer and bits >= 8:
        for half in (ir.DType("int", bits), ir.DType("uint", bits)):
            left, right = before_widening(expr.left, half), before_widening(expr.right, half)
            if left and right:
                return left, right
    return None


def uniform(expr: ir.Expr) -> int | None:
    """The integer that is in every lane."""
    return build.int_value(expr.value) if isinstance(expr, ir.Broadcast) else None

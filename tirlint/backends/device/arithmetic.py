"""The device's own names for arithmetic."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce

from tirlint import ir
from tirlint.backends.device.primitives import FMAX, FMIN
from tirlint.backends.device.sites import (
    CallSite,
    are_numbers,
    assign,
    bits_at,
    elements,
    primitive,
    viewed,
)
from tirlint.ir import Op, build, calls, collectives, intrinsics

Operation = Callable[..., ir.Expr]

_LONGEST = 64  # Of a chain of operators that one call becomes.


def _math(name: str, *operands: ir.Expr) -> ir.Expr:
    return primitive(name, *operands, dtype=operands[0].dtype)


def _extreme(op: Op, a: ir.Expr, b: ir.Expr) -> ir.Expr:
    if not a.dtype.is_float:
        return build.binary(op, a, b)
    return _math(FMAX if op is Op.MAX else FMIN, a, b)


def _extreme_or_nan(op: Op, a: ir.Expr, b: ir.Expr) -> ir.Expr:
    """Only 16-bit floats have an instruction that keeps NaN."""
    if not a.dtype.is_float or a.dtype.bits != 16:
        return _extreme(op, a, b)
    x, y = ir.Var("x", a.dtype), ir.Var("y", b.dtype)
    either = build.any_of(
        primitive("isnan", z, dtype=ir.BOOL.with_lanes(a.dtype.lanes)) for z in (x, y)
    )
    chosen = ir.Select(either, build.const(math.nan, a.dtype), _extreme(op, x, y), a.dtype, False)
    return ir.LetIn(x, a, ir.LetIn(y, b, chosen, a.dtype), a.dtype)


def _reciprocal(x: ir.Expr) -> ir.Expr:
    return build.binary(Op.DIV, build.const(1, x.dtype), x)


def _operator(name: str, op: Op) -> Operation:
    if op not in (Op.MAX, Op.MIN):
        return partial(build.binary, op)
    return partial(_extreme_or_nan if name.endswith("nan") else _extreme, op)


COMBINERS = {name: _operator(name, op) for name, op in collectives.OPERATORS.items()}
"""Of reductions, scans and atomics."""

_OPERATIONS: dict[tuple[str, int], Operation] = {
    ("ieee_frcp", 1): _reciprocal,
    **{(name, 2): _operator(name, op) for name, op in intrinsics.OPERATORS.items()},
    **{(name, calls.MATH_ARITY[f]): partial(_math, f) for name, f in intrinsics.FUNCTIONS.items()},
}
"""By name and number of operands."""


def operation(site: CallSite) -> ir.Expr | None:
    call = site.call
    operands = [arg for arg in call.args if intrinsics.text_of(arg) != "rn"]  # To nearest.
    if known := _OPERATIONS.get((call.name, len(operands))):
        fits = call.dtype.is_float and all(x.dtype == call.dtype for x in operands)
        return known(*operands) if fits else None
    match calls.callee(call), site.operands:
        case "pow_of_int", [base, ir.Const(int(power))] if 0 < power <= _LONGEST:
            x = ir.Var("base", base.dtype)
            return ir.LetIn(x, base, reduce(build.mul, list[ir.Expr]([x] * power)), base.dtype)
        case "__popc" | "__popcll", [bits] if bits.dtype.is_integer:
            return _math("popcount", bits)
        case "any_of" | "all_of" as name, [start, ir.Const(int(count))] if count <= _LONGEST:
            if at := intrinsics.address(start):
                tests = (build.cast(elements(at.moved(n)), ir.BOOL) for n in range(count))
                return build.any_of(tests) if name == "any_of" else build.all_of(tests)
        case "dp4a" | "__dp4a", [a, b, start] if a.dtype.bytes == b.dtype.bytes == 4:
            are_bytes = a.dtype.is_integer and b.dtype.is_integer
            return _dot(a, b, start) if are_bytes and are_numbers(start) else None
        case "DP4A", [_, _, _] as pointers:
            left, right, sums = map(intrinsics.address, pointers)
            if left and right and sums and sums.dtype == ir.INT32:
                a, b = (viewed(bits_at(at, 32), ir.DType("int", 8)) for at in (left, right))
                return site.emit(assign(elements(sums), _dot(a, b, elements(sums))))
    return None


def _dot(a: ir.Expr, b: ir.Expr, start: ir.Expr) -> ir.Expr:
    wide = ir.INT32.with_lanes(4)
    x, y = (build.cast(viewed(z, ir.DType(z.dtype.kind, 8)), wide) for z in (a, b))
    products = primitive("vector_reduce_add", build.mul(x, y), dtype=ir.INT32)
    return build.add(build.cast(start, ir.INT32), products)

"""bfloat16 is widened here as TVM would widen it, since TVM gets vectors and lets wrong.

It leaves the value of a let as it is, so that the bits are converted as an integer. TVM 0.25 also
fails on a vector that it has widened, unless that is stored as bfloat16.
"""

from __future__ import annotations

from tirlint import ir
from tirlint.ir import Body, Op, build, trees
from tirlint.transform.bfloat16 import with_bfloat16_widened


def without_bfloat16_arithmetic(body: Body) -> Body:
    """What is left are loads and stores of parameters."""
    return trees.transform(with_bfloat16_widened(ir.Function("nests", (), body)).body, _by_bits)


def _by_bits(node: ir.Node) -> ir.Node:
    match node:
        case ir.Cast(value, dtype) if value.dtype.kind == "bfloat":
            half, word = (ir.DType("uint", bits, dtype.lanes) for bits in (16, 32))
            bits = build.cast(build.reinterpret(value, half), word)
            upper = build.binary(
                Op.SHL, bits, build.broadcast(build.const(16, word.element), word.lanes)
            )
            wide = build.reinterpret(upper, ir.FLOAT32.with_lanes(dtype.lanes))
            return build.cast(wide, dtype)
    return node

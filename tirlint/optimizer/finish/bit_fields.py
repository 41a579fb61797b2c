"""A field of a word as a float32, in the fewest instructions. Each rewrite is exact.

The float whose exponent gives bit `n` of its fraction the weight 1 is `2 ** (23 - n)`. So a field
that starts at that bit needs no shift and no conversion: it is masked, given that exponent, and the
power of two is taken off along with the zero point.
"""

from __future__ import annotations

from tirlint import ir
from tirlint.ir import Expr, Op, build

_FRACTION_BITS, _BIAS, _HALF = 23, 127, 16


def converted(expr: Expr) -> Expr | None:
    match expr:
        case ir.Binary(
            Op.SUB,
            ir.Cast(ir.Binary(Op.BITAND, ir.Binary(Op.SHR, word, shift), ir.Const(mask))),
            ir.Const(zero),
            ir.FLOAT32,
        ) if word.dtype.bits == 32 and 0 <= mask < 256 and zero in range(256):
            return _in_place(word, shift, int(mask), zero)
        case ir.Cast(ir.Binary(Op.BITAND, _, ir.Const(mask)) as field, dtype) if (
            dtype.is_float and field.dtype.kind == "uint" and ir.INT32.holds(mask)
        ):  # Most x86 processors convert only signed vectors.
            return ir.Cast(ir.Cast(field, ir.INT32), dtype)
    return None


def _in_place(word: Expr, shift: Expr, mask: int, zero: float) -> Expr:
    """The upper half of the word is moved down first, since a fraction has only 23 bits."""
    low = build.binary(Op.BITAND, shift, _HALF - 1)
    half = build.binary(Op.SHR, word, build.binary(Op.BITAND, shift, _HALF))
    field = build.binary(Op.BITAND, half, build.binary(Op.SHL, mask, low))
    power = build.binary(Op.SHL, build.sub(_BIAS + _FRACTION_BITS, low), _FRACTION_BITS)
    offset = build.add(_as_float(power), build.const(zero, ir.FLOAT32))
    return build.sub(_as_float(build.binary(Op.BITOR, field, power)), offset)


def _as_float(bits: Expr) -> Expr:
    return build.reinterpret(bits, ir.FLOAT32)

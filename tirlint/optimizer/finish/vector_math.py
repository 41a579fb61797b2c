"""float32 math without calls or branches, so that it runs on vectors.

Each function is within 4 ulp on all of float32, whether or not multiply-adds are contracted. NaN
gives NaN, and infinities, zeros and overflow give what libm gives. The coefficients are minimax
fits of the result's relative error, rounded to float32 one at a time, and stand lowest power first.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence
from functools import reduce

from tirlint import ir
from tirlint.ir import Expr, Op, build

# e**r for |r| <= ln 2, and 2**r for |r| <= 1.
_EXP = (1, 1, 0.50000036, 0.16666618, 0.041661233, 0.008335938, 0.0014104681, 0.0001962904)
_EXP2 = (
    1, 0.69314724, 0.24022669, 0.055503663, 0.009616841, 0.0013341652, 0.00015645688, 1.4919908e-05,
)  # fmt: skip
# (e**(2 * r) - 1) / r for |r| <= ln 2 / 4.
_EXPM1 = (2, 1.9999999, 1.3333237, 0.6666791, 0.2677201, 0.088767655)
# (log(1 + f) - f) / f**2 for 1 + f from sqrt(1/2) to sqrt(2).
_LOG = (
    -0.4999999, 0.33333948, -0.25001785, 0.19962156, -0.16570048, 0.1491682, -0.14309664,
    0.087400086,
)  # fmt: skip
# The ratio of these is erf(a) / erfc(a) / a, up to where erf rounds to 1.
_ERF = (
    1, -0.25116327, 0.15063491, 0.03940614, 0.010651824, 0.0056632366, 0.00010328481, 0.0012599821,
)  # fmt: skip
_ERFC = (0.88622695, -1.2225927, 0.6801675, -0.19061263, 0.02688862, -0.0015262561)
_ERF_IS_ONE = 3.84

_LN2 = math.log(2)
_LN2_HIGH = 0.693145751953125  # Short enough for its product with any exponent to be exact.
_FRACTION_BITS = 23
_ROUNDER = 1.5 * 2**_FRACTION_BITS + 127
"""Adding it leaves the nearest integer in the low bits, biased as an exponent is."""


def approximated(call: ir.Call) -> Expr | None:
    """The call as arithmetic, if it is a small power or one of `FUNCTIONS` on float32."""
    match call:
        case ir.Call("pow", (base, ir.Const(power) | ir.Broadcast(ir.Const(power))), dtype):
            if power in (2, 3, 4) and dtype.bits >= 32:
                steps = _Steps(dtype)
                x: Expr = steps.let("x", base)
                return steps.around(reduce(build.mul, [x] * int(power)))
    formula = _FORMULAS.get(call.name)
    if not formula or call.dtype.element != ir.FLOAT32:
        return None
    if [argument.dtype for argument in call.args] != [call.dtype]:
        return None
    steps = _Steps(call.dtype)
    return steps.around(formula(steps, call.args[0]))


class _Steps:
    """Builds expressions of one type, and collects the values that are used more than once."""

    def __init__(self, dtype: ir.DType) -> None:
        self.floats, self.integers = dtype, ir.INT32.with_lanes(dtype.lanes)
        self._lets: list[tuple[ir.Var, Expr]] = []

    def let(self, name: str, value: Expr) -> ir.Var:
        self._lets.append((ir.Var(name, value.dtype), value))
        return self._lets[-1][0]

    def around(self, result: Expr) -> Expr:
        for var, value in reversed(self._lets):
            result = ir.LetIn(var, value, result, result.dtype)
        return result

    def number(self, value: float) -> Expr:
        return build.const(struct.unpack("f", struct.pack("f", value))[0], self.floats)

    def bits(self, value: Expr) -> Expr:
        return build.reinterpret(value, self.integers._replace(kind="uint"))

    def from_bits(self, bits: Expr) -> Expr:
        return build.reinterpret(bits, self.floats)

    def clamped(self, x: Expr, low: float, high: float) -> ir.Var:
        """`min` and `max` give their second operand where either is NaN."""
        return self.let("x", build.minimum(self.number(high), build.maximum(self.number(low), x)))

    def polynomial(self, coefficients: Sequence[float], x: ir.Var) -> Expr:
        first, *rest = coefficients
        if not rest:
            return self.number(first)
        return build.add(build.mul(self.polynomial(rest, x), x), self.number(first))

    def rounded(self, x: Expr) -> tuple[Expr, Expr]:
        """The nearest integer, n, and the bits of 2**n.

        TVM would fold `(x + c) - c` to `x`, but it does not see through a `reinterpret`.
        """
        biased = self.let("biased", self.bits(build.add(x, self.number(_ROUNDER))))
        whole = build.sub(self.from_bits(biased), self.number(_ROUNDER))
        return whole, build.binary(Op.SHL, biased, _FRACTION_BITS)

    def less_multiple(self, x: Expr, n: Expr, unit: float) -> Expr:
        return build.add(build.mul(n, self.number(-unit)), x)


def _exp_factors(steps: _Steps, x: ir.Var, sign: int) -> tuple[Expr, Expr]:
    """p, and the bits of s, where e**(sign * x) = p * s * s.

    One power of two could not reach the denormals, or the last octave.
    """
    whole, scale = steps.rounded(build.mul(x, steps.number(sign / (2 * _LN2))))
    n = steps.let("n", whole)
    nearly = steps.less_multiple(x, n, sign * 2 * _LN2_HIGH)
    r = steps.let("r", steps.less_multiple(nearly, n, sign * 2 * (_LN2 - _LN2_HIGH)))
    return steps.polynomial([c * sign**power for power, c in enumerate(_EXP)], r), scale


def _scaled_twice(steps: _Steps, value: Expr, scale_bits: Expr) -> Expr:
    scale = steps.let("scale", steps.from_bits(scale_bits))
    return build.mul(build.mul(value, scale), scale)


def _exp(steps: _Steps, x: Expr) -> Expr:
    """At the lower clamp the scale is 0, so a masked score costs no slow underflow."""
    return _scaled_twice(steps, *_exp_factors(steps, steps.clamped(x, -176, 128), 1))


def _exp2(steps: _Steps, x: Expr) -> Expr:
    x = steps.clamped(x, -254, 192)
    whole, scale = steps.rounded(build.mul(x, steps.number(0.5)))
    r = steps.let("r", steps.less_multiple(x, whole, 2))
    return _scaled_twice(steps, steps.polynomial(_EXP2, r), scale)


def _sigmoid(steps: _Steps, x: Expr) -> Expr:
    """1 / (1 + p * s * s) = (1 / s) / (1 / s + p * s), in which nothing overflows."""
    p, scale_bits = _exp_factors(steps, steps.clamped(x, -128, 32), -1)
    bits = steps.let("scale", scale_bits)
    inverse = steps.let("inverse", steps.from_bits(build.sub(254 << _FRACTION_BITS, bits)))
    return build.binary(Op.DIV, inverse, build.add(build.mul(p, steps.from_bits(bits)), inverse))


def _tanh(steps: _Steps, x: Expr) -> Expr:
    """m / (m + 2), where m = e**(2 * x) - 1 = s * (e**(2 * r) - 1) - (1 - s)."""
    x = steps.clamped(x, -10, 10)
    whole, scale_bits = steps.rounded(build.mul(x, steps.number(2 / _LN2)))
    r = steps.let("r", steps.less_multiple(x, whole, _LN2 / 2))
    scale = steps.let("scale", steps.from_bits(scale_bits))
    scaled = build.mul(build.mul(steps.polynomial(_EXPM1, r), r), scale)
    m = steps.let("m", build.sub(scaled, build.sub(steps.number(1), scale)))
    return build.binary(Op.DIV, m, build.add(m, steps.number(2)))


def _erf(steps: _Steps, x: Expr) -> Expr:
    """erf / (erf + erfc), from their ratio: the nearer it is to 1, the less an error counts."""
    x = steps.clamped(x, -_ERF_IS_ONE, _ERF_IS_ONE)
    a = steps.let("a", ir.Call("abs", (x,), x.dtype))
    part = steps.let("part", build.mul(steps.polynomial(_ERF, a), x))
    total = build.add(ir.Call("abs", (part,), x.dtype), steps.polynomial(_ERFC, a))
    return build.binary(Op.DIV, part, total)


def _log(steps: _Steps, x: Expr) -> Expr:
    """n * ln 2 + log(1 + f), where x = 2**n * (1 + f)."""
    number, root_half = steps.number, 0x3F3504F3

    def where(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
        return ir.Select(condition, then, otherwise, then.dtype, lazy=False)

    def is_denormal() -> Expr:
        return build.lt(x, number(2**-126))

    x = steps.let("x", x)
    normal = where(is_denormal(), build.mul(x, number(2**_FRACTION_BITS)), x)
    bits = steps.let("bits", build.sub(steps.bits(normal), root_half))
    octaves = build.binary(Op.SHR, build.reinterpret(bits, steps.integers), _FRACTION_BITS)
    scaled = steps.let("scaled", build.cast(octaves, steps.floats))
    n = where(is_denormal(), build.sub(scaled, number(_FRACTION_BITS)), scaled)
    fraction = build.add(build.binary(Op.BITAND, bits, 2**_FRACTION_BITS - 1), root_half)
    f = steps.let("f", build.sub(steps.from_bits(fraction), number(1)))
    near_one = build.add(build.mul(steps.polynomial(_LOG, f), build.mul(f, f)), f)
    value = build.add(build.mul(n, number(_LN2)), near_one)
    positive = where(build.lt(x, number(math.inf)), value, x)
    other = where(build.eq(x, number(0)), number(-math.inf), number(math.nan))
    return where(build.lt(number(0), x), positive, other)


_FORMULAS: dict[str, Callable[[_Steps, Expr], Expr]] = {
    "erf": _erf, "exp": _exp, "exp2": _exp2, "log": _log, "sigmoid": _sigmoid, "tanh": _tanh,
}  # fmt: skip
FUNCTIONS = frozenset(_FORMULAS)

"""One lane of each type at run time: a Python int, or a float that is rounded after every step."""

from __future__ import annotations

import math
import struct
from array import array
from collections.abc import Callable
from fractions import Fraction
from functools import cache, partial
from typing import Any

import numpy as np

from tirlint import ir
from tirlint.backends.device import primitives
from tirlint.backends.interpreter.faults import Undefined
from tirlint.errors import TirlintError
from tirlint.ir import calls

Operation = Callable[..., Any]


def propagating(operation: Operation) -> Operation:
    """`operation`, with an undefined result if any operand is undefined."""

    def apply(*operands: Any) -> Any:
        for operand in operands:
            if type(operand) is Undefined:
                return operand
        return operation(*operands)

    return apply


def _float32_rounding() -> Operation:
    cell = array("f", [0.0])

    def rounded(value: Any) -> Any:
        if type(value) is Undefined:
            return value
        cell[0] = value
        return cell[0]

    return rounded


def _to_float16(value: float) -> float:
    if abs(value) >= 65520:  # Halfway from the largest float16 to the next power of two.
        return math.copysign(math.inf, value)
    return float(struct.unpack("e", struct.pack("e", value))[0])


def _to_bfloat16(value: float) -> float:
    if not math.isfinite(value):
        return value
    step = 2.0 ** (max(math.frexp(value)[1], -125) - 8)
    rounded = abs(round(value / step)) * step
    return math.copysign(rounded if rounded < 2.0**128 else math.inf, value)


def _to_tf32(value: float) -> float:
    """As CUTLASS converts: a tie goes away from zero."""
    if not math.isfinite(value):
        return value
    step = 2.0 ** (max(math.frexp(value)[1], -125) - 11)
    rounded = math.floor(abs(value) / step + 0.5) * step
    return math.copysign(rounded if rounded < 2.0**128 else math.inf, value)


def rounding(dtype: ir.DType) -> Operation:
    """A double has over twice the digits of each narrower type, so `+ - * /` round correctly."""
    match dtype.kind, dtype.bits:
        case "float", 64:
            return propagating(float)
        case "float", 32:
            return _float32_rounding()
        case "float", 16:
            return propagating(_to_float16)
        case "bfloat", 16:
            return propagating(_to_bfloat16)
        case ir.TF32.kind, _:
            return propagating(_to_tf32)
    raise TirlintError(f"cannot run a kernel that holds {dtype.element} values")


def sticky(value: int) -> int:
    """An integer of at most 53 digits that rounds to a narrow float as `value` does."""
    drop = max(0, value.bit_length() - 52)
    return (value >> drop | bool(value & (1 << drop) - 1)) << drop


def truncate(value: float) -> int:
    return int(value) if math.isfinite(value) else 0


def divide(a: float, b: float) -> float:
    return a / b if b else a * math.copysign(math.inf, b)


def _fma(a: float, b: float, c: float) -> float:
    if not math.isfinite(a * b + c):
        return a * b + c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    return float(exact) if exact else a * b + c  # A fraction has no -0.0.


def _pow(base: float, exponent: float) -> float:
    """NumPy takes a power of 0.5 for a square root, which differs at -0.0 and minus infinity."""
    try:
        return math.pow(base, exponent)
    except (ValueError, OverflowError):
        return float(np.power(float(base), float(exponent)))


def _next_after(dtype: ir.DType, value: float, goal: float) -> float:
    held = np.dtype(str(dtype.element) if dtype.kind == "float" else "float64").type
    return float(np.nextafter(held(value), held(goal)))


def _q_multiply_shift(x: int, y: int, q: int, shift: int) -> int:
    right = (max(-shift, 0) + q) % 64
    return ((x << max(shift, 0) % 64) * y + (1 << right >> 1)) >> right


def _through_numpy(function: Operation) -> Operation:
    """Unlike `math`, NumPy gives NaN and infinity where C does."""
    return lambda *operands: float(function(*map(float, operands)))


_SAME_IN_NUMPY = (
    "ceil copysign cos cosh exp exp2 fabs floor fmod hypot log log10 log1p log2 sin sinh"
    " sqrt tan tanh trunc"
)
_NUMPY: dict[str, Operation] = {
    **{name: getattr(np, name) for name in _SAME_IN_NUMPY.split()},
    "acos": np.arccos, "acosh": np.arccosh, "asin": np.arcsin, "asinh": np.arcsinh,
    "atan": np.arctan, "atan2": np.arctan2, "atanh": np.arctanh,
    "nearbyint": np.rint, "round": np.rint,
    "round_away": lambda x: np.trunc(x + np.copysign(np.nextafter(0.5, 0), x)),
    "exp10": lambda x: np.power(10.0, x),
    "ldexp": lambda x, n: x * np.exp2(n),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    primitives.FMAX: np.fmax, primitives.FMIN: np.fmin,
}  # fmt: skip
_NUMPY |= {name: _NUMPY[name.removeprefix("__")] for name in primitives.APPROXIMATE}

FUNCTIONS: dict[str, Operation] = {
    **{name: _through_numpy(function) for name, function in _NUMPY.items()},
    "abs": abs, "pow": _pow, "erf": math.erf, "fma": _fma,
    "isfinite": math.isfinite, "isinf": math.isinf, "isnan": math.isnan,
    "bitwise_not": lambda x: ~int(x),
    "q_multiply_shift": _q_multiply_shift,
}  # fmt: skip
"""Calls that work lane by lane. Their results have yet to be rounded or wrapped."""

ARITY = {**calls.MATH_ARITY, "bitwise_not": 1, "q_multiply_shift": 4}
ARITY |= {**dict.fromkeys(primitives.APPROXIMATE, 1), primitives.FMAX: 2, primitives.FMIN: 2}


def function_for(name: str, dtype: ir.DType) -> Operation:
    """The call with a result of this type."""
    function = partial(_next_after, dtype) if name == "nextafter" else FUNCTIONS[name]
    if dtype.is_float or name not in calls.MATH or name == "abs":
        return function
    return lambda *operands: truncate(function(*operands))


_FORMATS = {
    "int8": "b", "int16": "h", "int32": "i", "int64": "q", "bool": "?",
    "uint8": "B", "uint16": "H", "uint32": "I", "uint64": "Q",
    "float16": "e", "float32": "f", "float64": "d", "bfloat16": "H", str(ir.TF32): "f",
}  # fmt: skip


def _layout(dtype: ir.DType) -> struct.Struct:
    if str(dtype.element) not in _FORMATS:
        raise TirlintError(f"cannot run a kernel that reinterprets {dtype.element} values")
    return struct.Struct(f"<{dtype.lanes}{_FORMATS[str(dtype.element)]}")


@cache
def reinterpreting(source: ir.DType, target: ir.DType) -> Operation:
    """From the lanes of one type to a tuple of the lanes of another with the same bytes."""
    pack, unpack = _layout(source).pack, _layout(target).unpack

    def reinterpret(*lanes: Any) -> tuple[Any, ...]:
        for lane in lanes:
            if type(lane) is Undefined:
                return (lane,) * target.lanes
        if source.kind == "bfloat":
            lanes = tuple(struct.unpack("<2H", struct.pack("<f", x))[1] for x in lanes)
        result = unpack(pack(*lanes))
        if target.kind == "bfloat":
            return tuple(struct.unpack("<f", struct.pack("<2H", 0, x))[0] for x in result)
        return result

    return reinterpret

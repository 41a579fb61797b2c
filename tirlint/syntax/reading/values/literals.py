"""Numbers, as each dialect writes them."""

from __future__ import annotations

import re

from tirlint import ir
from tirlint.source import Span
from tirlint.syntax.dialects import Dialect, Family
from tirlint.syntax.parsing.nodes import NotUnderstood

_SUFFIXED = re.compile(r"(inf|nan|[\d.]+(?:e[-+]?\d+)?)(b?f|h|i|u|)(\d*)")
_KINDS = {"f": "float", "bf": "bfloat", "h": "float", "i": "int", "u": "uint"}
_LONGEST = 400  # A float64 written out in full has 309 digits before the point.
_GREATEST = {
    "float16": 65504.0,
    "bfloat16": 3.3895313892515355e38,
    "float32": 3.4028234663852886e38,
    "float64": 1.7976931348623157e308,
}

NON_FINITE = re.compile(r"(?:inf|nan)(?:f|h|f16|f32|f64)?")


def value_of(text: str) -> int | float:
    """Of a number in Python's syntax."""
    if len(text) <= _LONGEST:
        for kind in (int, float, lambda text: int(text, 16)):
            try:
                return kind(text)
            except ValueError:
                continue
    raise NotUnderstood(f"`{text[:40]}` is no number")


def typed(value: int | float, dtype: ir.DType, span: Span | None) -> ir.Const:
    if dtype.is_float and (isinstance(value, float) or abs(value) < 2**1023):
        return ir.Const(float(value), dtype, span=span)
    low, high = dtype.limits
    if not low <= value <= high:
        raise NotUnderstood(f"{str(value)[:40]} does not fit {dtype}")
    return ir.Const(bool(value) if dtype == ir.BOOL else int(value), dtype, span=span)


def bare(value: int | float, span: Span) -> ir.Const:
    """One of Python's numbers, with the type that TVM gives it."""
    if isinstance(value, bool | float):
        return typed(value, ir.BOOL if isinstance(value, bool) else ir.FLOAT32, span)
    return typed(value, ir.INT32 if -(2**31) <= value < 2**31 else ir.INT64, span)


def number(text: str, dialect: Dialect, span: Span, sign: int = 1) -> ir.Const:
    script = dialect.family is Family.SCRIPT
    parts = None if script else _SUFFIXED.fullmatch(text)
    digits, suffix, bits = parts.groups() if parts else (text, "", "")
    value = value_of(digits)
    if suffix:
        dtype = ir.dtype_named(_KINDS[suffix] + (bits or ("16" if suffix == "h" else "32")))
    elif isinstance(value, float):
        dtype = ir.FLOAT32 if script else ir.DType("float", 64)
    else:
        dtype = ir.INT32 if -(2**31) <= sign * value < 2**31 else ir.INT64
    if dtype is None:
        raise NotUnderstood(f"`{text[:40]}` is no number")
    if dtype.is_float and value == 0:
        # Six decimals print 1e-9 as zero too.
        exact = dialect is not Dialect.CLIKE_05 or digits != "0.000000"
        return ir.Const(sign * 0.0, dtype, exact, span=span)
    return typed(sign * value, dtype, span)


def extreme(dtype: ir.DType, span: Span, *, greatest: bool) -> ir.Const:
    """`max_value` or `min_value`."""
    if not dtype.is_float:
        return typed(dtype.limits[greatest], dtype, span)
    if str(dtype) not in _GREATEST:
        raise NotUnderstood(f"the range of {dtype} is not known")
    return typed(_GREATEST[str(dtype)] * (1 if greatest else -1), dtype, span)

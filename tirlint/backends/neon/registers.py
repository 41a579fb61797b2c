"""How `arm_neon.h` spells types and intrinsics, and conversions between its types.

A vector of up to 8 bytes lies in the low lanes of a D register; one of up to 16, in a Q register.
"""

from __future__ import annotations

from tirlint import ir
from tirlint.backends.emitter.arithmetic import signed
from tirlint.backends.emitter.code import Code, called

Q_BYTES = 16
_ELEMENTS = frozenset(
    [ir.DType(kind, bits) for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
    + [ir.DType("float", bits) for bits in (16, 32, 64)]
)


def fits(dtype: ir.DType) -> bool:
    return dtype.element in _ELEMENTS and dtype.bytes <= Q_BYTES


def is_quad(dtype: ir.DType) -> bool:
    return dtype.bytes > Q_BYTES // 2


def q(dtype: ir.DType) -> str:
    return "q" * is_quad(dtype)


def filled(dtype: ir.DType) -> ir.DType:
    """With as many lanes as its register has."""
    return dtype.with_lanes((Q_BYTES if is_quad(dtype) else Q_BYTES // 2) // dtype.element.bytes)


def ending(dtype: ir.DType) -> str:
    return f"{'s' if dtype.kind == 'int' else dtype.kind[0]}{dtype.bits}"


def type_name(dtype: ir.DType) -> str:
    return f"{dtype.element}x{filled(dtype).lanes}_t"


def intrinsic(stem: str, dtype: ir.DType, *arguments: object, form: str = "") -> Code:
    """Such as `vmlaq_laneq_s16(...)`, for the stem `mla` and the form `_laneq`."""
    return called(f"v{stem}{q(dtype)}{form}_{ending(dtype)}", *arguments)


def viewed(value: Code, source: ir.DType, target: ir.DType) -> Code:
    """The same register, with other lanes."""
    if source.element == target.element:
        return value
    return called(f"vreinterpret{q(source)}_{ending(target)}_{ending(source)}", value)


def from_quad(value: Code, dtype: ir.DType) -> Code:
    """A widening instruction fills a Q register, however few lanes are wanted."""
    return value if is_quad(dtype) else called(f"vget_low_{ending(dtype)}", value)


def to_quad(value: Code, dtype: ir.DType) -> Code:
    if is_quad(dtype):
        return value
    return called(f"vcombine_{ending(dtype)}", value, intrinsic("dup", dtype, 0, form="_n"))


def cast(value: Code, source: ir.DType, target: ir.DType) -> Code | None:
    """An instruction for each doubling, halving or change of kind; None if two would round."""
    if source == target:
        return value
    step = _next_type(source, target)
    if step is None:
        return None
    if step.bits > source.bits:
        name = f"vcvt_{ending(step)}" if source.is_float else "vmovl"
        value = from_quad(called(f"{name}_{ending(source)}", value), step)
    elif step.bits < source.bits:
        name = f"vcvt_{ending(step)}" if source.is_float else "vmovn"
        value = called(f"{name}_{ending(source)}", to_quad(value, source))
    elif source.is_float or step.is_float:
        value = called(f"vcvt{q(source)}_{ending(step)}_{ending(source)}", value)
    else:
        value = viewed(value, source, step)
    return cast(value, step, target)


def _next_type(source: ir.DType, target: ir.DType) -> ir.DType | None:
    wider, narrower = (source._replace(bits=bits) for bits in (2 * source.bits, source.bits // 2))
    if source.is_float != target.is_float and source.bits < max(target.bits, 32):
        step = wider  # Integers and floats meet at 32 bits or more.
    elif source.is_float and target.is_integer:
        step = target if target.bits == source.bits else signed(source)
    elif target.is_float and source.bits == 64 and target.bits < (32 if source.is_float else 64):
        return None
    elif target.is_float and source.is_integer:
        step = source._replace(kind="float")
    elif source.bits == target.bits:
        step = target
    else:
        step = wider if source.bits < target.bits else narrower
    return step if fits(step) else None

"""Calls that stand for ordinary TIR: DMA, the C library's, and per-axis requantizing."""

from __future__ import annotations

from dataclasses import replace

from tirlint import ir
from tirlint.analysis.memory.transfers import spelled_out
from tirlint.backends.device.primitives import APPROXIMATE
from tirlint.ir import build, calls, trees

EXTERN_CALLS = frozenset({"call_extern", "call_pure_extern"})

_PER_AXIS = "q_multiply_shift_per_axis"
_BYTE = ir.DType("uint", 8)


def text_of(call: ir.Call) -> str:
    """The string that comes first in a call, such as the name of an extern function."""
    return call.args[0].value if call.args and isinstance(call.args[0], ir.Text) else ""


def with_calls_spelled_out(function: ir.Function) -> ir.Function:
    """The function with those calls as ordinary TIR; itself if it has none."""
    if (EXTERN_CALLS | {_PER_AXIS}).isdisjoint(c.name for c in trees.find(ir.Call, function)):
        return function
    return trees.transform(spelled_out(function), _ordinary)


def _ordinary(node: ir.Node) -> trees.Replacement:
    match node:
        case ir.Evaluate(ir.Call("call_extern", (ir.Text(name), target, source, count))):
            if name in ("memcpy", "memmove", "memset"):
                return _bytewise(name, target, source, count, node) or node
        case ir.Call(name, (_, *operands), dtype) if name in EXTERN_CALLS and dtype.is_float:
            for stem in _stems(text_of(node)):
                if stem in calls.MATH | APPROXIMATE:
                    return replace(node, name=stem, args=tuple(operands))
        case ir.Call(name, (x, y, left, right, q, shifts_left, _)) if name == _PER_AXIS:
            # The plain call shifts right by `q`, and left by a positive `shift`.
            shift = build.mul(left, build.cast(shifts_left, left.dtype))
            return replace(node, name="q_multiply_shift", args=(x, y, build.add(q, right), shift))
    return node


def _stems(name: str) -> tuple[str, ...]:
    """C adds an `f` for floats, and CUDA an `h` for halves."""
    return name, name.removesuffix("f"), "fabs" if name == "__habs" else name.removeprefix("h")


def _bytewise(
    name: str, target: ir.Expr, source: ir.Expr, count: ir.Expr, call: ir.Evaluate
) -> ir.Body:
    """Loops over bytes; none if a pointer is not plainly into a buffer."""
    size, at = ir.Var("bytes", ir.INT64), ir.Var("byte", ir.INT64)
    written, read = _bytes_at(target, at), _bytes_at(source, at)
    value = ir.Cast(source, _BYTE) if name == "memset" else read
    if written is None or value is None:
        return ()

    def copy(cell: ir.Load, value: ir.Expr) -> ir.For:
        spanned = replace(value, span=call.span)
        store = ir.Store(cell.buffer, cell.indices, spanned, span=call.span)
        return trees.clone(ir.For(at, build.const(0, ir.INT64), size, (store,), span=call.span))

    sized = ir.Let(size, build.cast(count, ir.INT64))
    if read is None or read.buffer.storage is not written.buffer.storage:
        return sized, copy(written, value)
    spare = build.load(build.scratch("moved", _BYTE, size), [at])
    return sized, ir.Declare(spare.buffer), copy(spare, value), copy(written, spare)


def _bytes_at(pointer: ir.Expr, at: ir.Var) -> ir.Load | None:
    """The byte that lies `at` bytes past the pointer."""
    first: ir.Expr | None
    match pointer:
        case ir.Pointer(buffer):
            first, dtype = build.const(0), buffer.dtype
        case ir.Call("address_of", (ir.Load(buffer, indices),)):
            first, dtype = build.flat_index(buffer, indices), buffer.dtype
        case ir.Call("tvm_access_ptr", (kind, ir.Pointer(buffer), first, *_)):
            dtype = kind.dtype
        case _:
            return None
    if first is None or first.dtype.lanes > 1:
        return None
    view = ir.Buffer(buffer.name, _BYTE, None, ir.Origin.VIEW, buffer.scope, buffer.storage)
    return build.load(view, [build.add(build.mul(build.cast(first, ir.INT64), dtype.bytes), at)])

"""Calls that stand for ordinary TIR: DMA, C's mathematical functions, per-axis requantizing."""

from __future__ import annotations

from dataclasses import replace

from tirlint import ir
from tirlint.analysis.memory.transfers import spelled_out
from tirlint.ir import build, calls, trees

EXTERN_CALLS = frozenset({"call_extern", "call_pure_extern"})

_PER_AXIS = "q_multiply_shift_per_axis"


def text_of(call: ir.Call) -> str:
    """The string that comes first in a call, such as the name of an extern function."""
    return call.args[0].value if call.args and isinstance(call.args[0], ir.Text) else ""


def prepared(function: ir.Function) -> ir.Function:
    """The function with those calls as ordinary TIR; itself if it has none."""
    if (EXTERN_CALLS | {_PER_AXIS}).isdisjoint(c.name for c in trees.find(ir.Call, function)):
        return function
    return trees.transform(spelled_out(function), _ordinary)


def _ordinary(node: ir.Node) -> ir.Node:
    match node:
        case ir.Call(name, (_, *operands), dtype) if name in EXTERN_CALLS and dtype.is_float:
            for stem in (text_of(node), text_of(node).removesuffix("f")):
                if stem in calls.MATH:
                    return replace(node, name=stem, args=tuple(operands))
        case ir.Call(name, (x, y, left, right, q, shifts_left, _)) if name == _PER_AXIS:
            # The plain call shifts right by `q`, and left by a positive `shift`.
            shift = build.mul(left, build.cast(shifts_left, left.dtype))
            return replace(node, name="q_multiply_shift", args=(x, y, build.add(q, right), shift))
    return node

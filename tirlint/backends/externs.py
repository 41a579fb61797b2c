"""The extern functions whose meaning is known: DMA calls, and C's mathematical functions."""

from __future__ import annotations

from dataclasses import replace

from tirlint import ir
from tirlint.analysis.transfers import spelled_out
from tirlint.ir import calls, trees

EXTERN_CALLS = frozenset({"call_extern", "call_pure_extern"})


def text_of(call: ir.Call) -> str:
    """The string that comes first in a call, such as the name of an extern function."""
    return call.args[0].value if call.args and isinstance(call.args[0], ir.Text) else ""


def prepared(function: ir.Function) -> ir.Function:
    """The function with those calls as ordinary TIR; itself if it has none."""

    def known(node: ir.Node) -> ir.Node:
        if isinstance(node, ir.Call) and node.name in EXTERN_CALLS and node.dtype.is_float:
            for name in (text_of(node), text_of(node).removesuffix("f")):
                if name in calls.MATH:
                    return replace(node, name=name, args=node.args[1:])
        return node

    if not any(call.name in EXTERN_CALLS for call in trees.find(ir.Call, function)):
        return function
    return trees.transform(spelled_out(function), known)

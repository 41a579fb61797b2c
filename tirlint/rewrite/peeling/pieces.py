"""The pieces of a cut loop, written as a person would write them."""

from __future__ import annotations

from dataclasses import replace

from tirlint import ir
from tirlint.ir import Expr, LoopKind, build, trees
from tirlint.proof.same_trace import Form
from tirlint.syntax.quirks import offset_bounds
from tirlint.transform.substitute import substitute_and_fold


def form_of(loop: ir.For, start: Expr, stop: Expr) -> Form:
    """TVM wants vector and parallel loops to count from zero."""
    first, end = build.int_value(start), build.int_value(stop)
    if first is None or _sizes_a_buffer(loop):
        return Form.LOOP
    allocates = any(isinstance(stmt, ir.Declare) and not stmt.buffer.base for stmt in loop.body)
    if end == first + 1 and not (loop.annotations or allocates):  # An allocation keeps its scope.
        return Form.INLINED
    from_zero = loop.kind in (LoopKind.VECTORIZED, LoopKind.PARALLEL)
    return Form.SHIFTED if first and from_zero else Form.LOOP


def settled_form(loop: ir.For, form: Form, start: Expr, body: ir.Body) -> Form:
    """A piece counts from zero if TVM would otherwise miscompile the loops in its body."""
    misread = build.int_value(start) != 0 and loop.var in offset_bounds(*body)
    return Form.SHIFTED if misread and not _sizes_a_buffer(loop) else form


def _sizes_a_buffer(loop: ir.For) -> bool:
    layouts = (trees.layout(declare.buffer) for declare in trees.find(ir.Declare, loop))
    return any(loop.var in trees.variables(*layout) for layout in layouts)


def shortened(loop: ir.For, form: Form, start: Expr, stop: Expr, body: ir.Body) -> ir.For:
    """A copy of the loop that runs `body` from `start` up to `stop`."""
    if form is Form.SHIFTED:
        body = substitute_and_fold(body, loop.var, build.add(loop.var, start))
        start, stop = build.const(0, loop.var.dtype), build.sub(stop, start)
    first, end = build.int_value(start), build.int_value(stop)
    possible = {
        LoopKind.VECTORIZED: first == 0 and end is not None and end > 1,
        LoopKind.UNROLLED: first is not None and end is not None,
        LoopKind.PARALLEL: first == 0,
    }
    kind = loop.kind if possible.get(loop.kind) else LoopKind.SERIAL
    return trees.clone(replace(loop, start=start, stop=stop, body=body, kind=kind))

"""The pieces of a cut loop, written as a person would write them."""

from __future__ import annotations

from dataclasses import replace

from tirlint import ir
from tirlint.analysis.sites import reads_memory
from tirlint.ir import Expr, LoopKind, Op, build, trees
from tirlint.rewrite.peel_proof import Form
from tirlint.rewrite.plan import offset_bounds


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


def inlined(loop: ir.For, value: Expr, body: ir.Body) -> ir.Body:
    return copied(_with_value(body, loop.var, value))


def shortened(loop: ir.For, form: Form, start: Expr, stop: Expr, body: ir.Body) -> ir.For:
    """A copy of the loop that runs `body` from `start` up to `stop`."""
    if form is Form.SHIFTED:
        body = _with_value(body, loop.var, build.add(loop.var, start))
        start, stop = build.const(0, loop.var.dtype), build.sub(stop, start)
    first, end = build.int_value(start), build.int_value(stop)
    possible = {
        LoopKind.VECTORIZED: first == 0 and end is not None and end > 1,
        LoopKind.UNROLLED: first is not None and end is not None,
        LoopKind.PARALLEL: first == 0,
    }
    kind = loop.kind if possible.get(loop.kind) else LoopKind.SERIAL
    return trees.clone(replace(loop, start=start, stop=stop, body=body, kind=kind))


def copied(body: ir.Body) -> ir.Body:
    return trees.clone(ir.Scope("", "", body)).body


def _with_value(body: ir.Body, var: ir.Var, value: Expr) -> ir.Body:
    """Put the value in and fold it, through the lets that it makes constant."""
    values: dict[ir.Node, Expr] = {var: value}
    changed: set[ir.Node] = set()

    def fold(node: ir.Node) -> ir.Node:
        result = node
        if node in values:
            result = replace(values[node], span=None)
        elif isinstance(node, ir.Let) and node.value in changed:
            if isinstance(node.value, ir.Const):
                values[node.var] = node.value
            return node
        elif isinstance(node, ir.Cast) and node.value in changed:
            result = build.cast(node.value, node.dtype)
        elif isinstance(node, ir.Binary) and changed.intersection((node.left, node.right)):
            result = _folded(node) if node.dtype.is_index and not reads_memory(node) else node
        else:
            return node
        changed.add(result)
        return result

    return trees.transform(ir.Scope("", "", body), fold).body


def _folded(node: ir.Binary) -> Expr:
    """Constants gather on the right of a sum."""
    left, right = node.left, node.right
    if node.op is Op.ADD and isinstance(left, ir.Const):
        left, right = right, left
    match left, right:
        case ir.Binary(Op.ADD, rest, ir.Const() as first), ir.Const() if node.op in (
            Op.ADD,
            Op.SUB,
        ):
            if isinstance(both := build.binary(node.op, first, right), ir.Const):
                return build.add(rest, both)
    return build.binary(node.op, left, right)

"""Small wrong changes to a finished tree, such as a faulty rewrite might make."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tirlint import ir
from tirlint.ir import Op, build, trees

OTHER_OPERATOR = {
    Op.ADD: Op.SUB, Op.SUB: Op.ADD, Op.MUL: Op.ADD, Op.MIN: Op.MAX, Op.MAX: Op.MIN,
    Op.LT: Op.LE, Op.LE: Op.LT, Op.GT: Op.GE, Op.GE: Op.GT, Op.EQ: Op.NE, Op.NE: Op.EQ,
    Op.AND: Op.OR, Op.OR: Op.AND, Op.FLOORDIV: Op.FLOORMOD, Op.FLOORMOD: Op.FLOORDIV,
}  # fmt: skip


def corruptions(function: ir.Function) -> Iterator[tuple[str, ir.Function]]:
    """Each has one store, bound, guard or binding changed. Some change no result."""
    statements = [node for node in trees.walk(function) if isinstance(node, ir.Stmt | ir.Function)]
    for number, stmt in enumerate(statements):
        for what, changed in (*_of_statement(stmt), *_of_order(stmt)):
            place = f"{type(stmt).__name__} {number}"
            yield f"{place}: {what}", trees.substitute(function, {stmt: changed})


def _plus(expr: ir.Expr, step: int) -> ir.Expr:
    return ir.Binary(Op.ADD, expr, build.const(step, expr.dtype), expr.dtype)


def _is_number(expr: ir.Expr) -> bool:
    return expr.dtype.is_float or expr.dtype.is_integer


def _of_expression(root: ir.Expr) -> Iterator[tuple[str, ir.Expr]]:
    for number, node in enumerate(trees.walk(root)):
        changes = []
        if isinstance(node, ir.Binary) and node.op in OTHER_OPERATOR:
            changes.append(("another operator", replace(node, op=OTHER_OPERATOR[node.op])))
            if node.right.dtype == node.dtype:
                changes.append(("no left operand", node.right))
        elif isinstance(node, ir.Const) and _is_number(node):
            changes.append(("another constant", replace(node, value=node.value + 1)))
        elif isinstance(node, ir.Load) and _is_number(node):
            changes.append(("one for a load", build.const(1, node.dtype)))
            changes += [(what, replace(node, indices=to)) for what, to in _moved(node.indices)]
        elif isinstance(node, ir.Select):
            changes.append(("no select", node.then))
        for what, new in changes:
            yield f"{what} at node {number}", trees.substitute(root, {node: new})


def _moved(indices: tuple[ir.Expr, ...]) -> Iterator[tuple[str, tuple[ir.Expr, ...]]]:
    for at, index in enumerate(indices):
        for what, new in (("one more", _plus(index, 1)), ("zero", build.const(0, index.dtype))):
            yield f"subscript {at} is {what}", (*indices[:at], new, *indices[at + 1 :])


def _of_condition(condition: ir.Expr) -> Iterator[tuple[str, ir.Expr]]:
    yield "guard negated", build.negate(condition)
    yield from _of_expression(condition)


def _of_statement(stmt: ir.Node) -> Iterator[tuple[str, trees.Replacement]]:
    match stmt:
        case ir.Store(_, indices, value):
            yield "removed", ()
            yield "repeated", (stmt, trees.clone(stmt))
            if _is_number(value):
                yield "value is one more", replace(stmt, value=_plus(value, 1))
            yield from ((what, replace(stmt, indices=to)) for what, to in _moved(indices))
            yield from ((what, replace(stmt, value=to)) for what, to in _of_expression(value))
        case ir.For(_, start, stop):
            yield "one short", replace(stmt, stop=_plus(stop, -1))
            yield "one long", replace(stmt, stop=_plus(stop, 1))
            yield "starts late", replace(stmt, start=_plus(start, 1))
            if stmt.kind is ir.LoopKind.SERIAL:
                yield "parallel", replace(stmt, kind=ir.LoopKind.PARALLEL)
                yield "vectorized", replace(stmt, kind=ir.LoopKind.VECTORIZED)
        case ir.If(condition, then):
            yield "guard dropped", then
            yield from ((what, replace(stmt, condition=c)) for what, c in _of_condition(condition))
        case ir.Let(_, value) if _is_number(value):
            yield "value is one more", replace(stmt, value=_plus(value, 1))
            yield from ((what, replace(stmt, value=to)) for what, to in _of_expression(value))
        case ir.Block():
            yield from _of_block(stmt)
        case ir.Evaluate(value):
            yield "removed", ()
            yield from ((what, replace(stmt, value=to)) for what, to in _of_expression(value))


def _of_block(block: ir.Block) -> Iterator[tuple[str, ir.Block]]:
    for axis in block.axes:
        moved = replace(axis, value=_plus(axis.value, 1))
        yield f"axis {axis.var.name} is one more", trees.substitute(block, {axis: moved})
        if axis.kind is ir.AxisKind.REDUCE:
            late = replace(axis, start=_plus(axis.start, 1))
            yield f"axis {axis.var.name} starts late", trees.substitute(block, {axis: late})
    if block.where is not None:
        yield "guard dropped", replace(block, where=None)
        yield from ((what, replace(block, where=to)) for what, to in _of_condition(block.where))
    if block.init is not None:
        yield "init runs each time", replace(block, init=None, body=(*block.init, *block.body))


def _of_order(stmt: ir.Node) -> Iterator[tuple[str, ir.Node]]:
    """Neighbours change places, unless the first binds a name."""
    field = "then" if isinstance(stmt, ir.If) else "body"
    body = getattr(stmt, field, ())
    for at in range(len(body) - 1):
        if not isinstance(body[at], ir.Let | ir.Declare):
            swapped = (*body[:at], body[at + 1], body[at], *body[at + 2 :])
            yield f"statements {at} and {at + 1} swapped", replace(stmt, **{field: swapped})

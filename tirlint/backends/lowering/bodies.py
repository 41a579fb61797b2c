"""Small questions about statement lists, and small changes to them, that several passes share."""

from __future__ import annotations

from collections.abc import Callable, Container
from dataclasses import replace

from tirlint import ir
from tirlint.ir import build, calls, trees


def with_bodies(stmt: ir.Stmt, change: Callable[[ir.Body], ir.Body]) -> ir.Stmt:
    match stmt:
        case ir.For() | ir.While() | ir.Scope():
            return replace(stmt, body=change(stmt.body))
        case ir.If():
            return replace(stmt, then=change(stmt.then), otherwise=change(stmt.otherwise))
        case ir.Block():
            return replace(stmt, init=stmt.init and change(stmt.init), body=change(stmt.body))
    return stmt


def transformed(body: ir.Body, change: Callable[[ir.Node], trees.Replacement]) -> ir.Body:
    """`trees.transform` for a list of statements, any of which may become several."""
    holder = ir.Function("", (), body)
    return trees.transform(holder, change).body


def guarded(condition: ir.Expr, body: ir.Body) -> ir.Body:
    if not body or build.int_value(condition) == 0:
        return ()
    return body if build.int_value(condition) else (ir.If(condition, body),)


def mentions(expr: ir.Node, variables: Container[ir.Var]) -> bool:
    return any(var in variables for var in trees.find(ir.Var, expr))


def accesses(*roots: ir.Node) -> list[ir.Load | ir.Store]:
    return [node for node in trees.walk(*roots) if isinstance(node, ir.Load | ir.Store)]


def storages_outside(body: ir.Body, is_skipped: Callable[[ir.Node], bool]) -> set[ir.Buffer]:
    """Those that are read or written outside every skipped statement."""
    found, stack = set(), list[ir.Node](body)
    while stack:
        node = stack.pop()
        if isinstance(node, ir.Load | ir.Store):
            found.add(node.buffer.storage)
        if not is_skipped(node):
            stack += trees.children(node)
    return found


def extent(loop: ir.For) -> ir.Expr:
    """The number of iterations of a loop with a positive step."""
    span = build.sub(loop.stop, loop.start)
    if loop.step is None:
        return span
    return build.floordiv(build.add(span, build.sub(loop.step, 1)), loop.step)


def refolded(expr: ir.Expr) -> ir.Expr:
    """The index with `x + 0`, `x * 1` and the like, which substitution leaves, folded away."""

    def fold(node: ir.Node) -> ir.Node:
        if type(node) is ir.Binary and node.dtype.is_index and node.dtype.lanes == 1:
            return build.binary(node.op, node.left, node.right)
        if type(node) is ir.Cast:
            return build.cast(node.value, node.dtype)
        return node

    return trees.transform(expr, fold)


def scratch(name: str, dtype: ir.DType, size: ir.Expr | int = 1, scope: str = "local") -> ir.Buffer:
    shape = (build.const(size) if isinstance(size, int) else size,)
    return ir.Buffer(name, dtype, shape, ir.Origin.ALLOCATED, scope)


def length(buffer: ir.Buffer) -> ir.Expr:
    """The number of elements of a flat buffer whose size is known."""
    assert buffer.shape is not None
    return buffer.shape[0]


def fixed_bytes(buffer: ir.Buffer) -> int | None:
    count = build.int_value(length(buffer)) if buffer.shape else None
    return None if count is None else count * buffer.dtype.bytes


def load(buffer: ir.Buffer, index: ir.Expr | int = 0) -> ir.Load:
    return build.load(buffer, [build.const(index) if isinstance(index, int) else index])


def store(buffer: ir.Buffer, value: ir.Expr, index: ir.Expr | int = 0) -> ir.Store:
    return ir.Store(buffer, load(buffer, index).indices, value)


def barrier(scope: str = "shared") -> ir.Stmt:
    return ir.Evaluate(ir.Call("tvm_storage_sync", (ir.Text(scope),), ir.VOID))


def synchronizes(*roots: ir.Node) -> bool:
    """Whether threads must wait for each other somewhere inside."""
    waits = calls.BARRIERS | calls.WARP - {"tvm_warp_activemask"}
    return any(call.name in waits for call in trees.find(ir.Call, *roots))

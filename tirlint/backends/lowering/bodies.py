"""Small questions about statement lists, and small changes to them, that several passes share."""

from __future__ import annotations

from collections.abc import Callable

from tirlint import ir
from tirlint.ir import build, calls, trees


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

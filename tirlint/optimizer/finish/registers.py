"""Accumulators become arrays that TVM puts on the stack, from where LLVM takes them into registers.

It does so for one of the default scope that is under a kilobyte. For any other it calls an
allocator, and the tile's sums pass through memory.
"""

from __future__ import annotations

from dataclasses import replace

from tirlint import ir
from tirlint.arith import Facts
from tirlint.ir import Body, LoopKind, build, trees
from tirlint.optimizer.cpu.sweeps import MAX_STACK_BYTES
from tirlint.optimizer.finish.loops import unrolled
from tirlint.optimizer.stages import elements
from tirlint.transform.cleanup import without_unused

MERGE_RANGE = 16
"""TVM merges two allocations of one scope that are used in turn, up to this ratio of sizes."""


def on_the_stack(body: Body) -> Body:
    """Each row of a local buffer of two dimensions gets an array of its own."""
    local = [buffer for buffer in trees.declared(*body) if buffer.scope == "local"]

    def picks_row(loop: ir.For) -> bool:
        rows = (x.indices[0] for x in trees.accesses(loop) if x.buffer in local and x.indices[1:])
        return loop.kind is LoopKind.UNROLLED and loop.var in trees.variables(*rows)

    def unroll(node: ir.Node) -> trees.Replacement:
        return unrolled(node, Facts()) if type(node) is ir.For and picks_row(node) else node

    arrays = {buffer: _arrays(buffer) for buffer in local}

    def move(node: ir.Node) -> trees.Replacement:
        if type(node) is ir.Declare and node.buffer in arrays:
            return tuple(map(ir.Declare, arrays[node.buffer]))
        if not isinstance(node, ir.Load | ir.Store) or node.buffer not in arrays:
            return node
        row = build.int_value(build.total(node.indices[:-1]))
        assert row is not None
        return replace(node, buffer=arrays[node.buffer][row], indices=node.indices[-1:])

    moved = trees.transform(trees.transform(body, unroll), move)
    largest = max((elements(x) * x.dtype.bytes for x, *_ in arrays.values()), default=0)
    apart = _kept_apart(moved, MERGE_RANGE * largest)
    moved = tuple(trees.rebind(stmt, apart) for stmt in moved)
    return without_unused(moved, lambda stmt: type(stmt) is ir.Declare)


def _kept_apart(body: Body, most: int) -> dict[ir.Buffer, ir.Buffer]:
    """Another scope for the allocator's buffers in loops that TVM would merge with an array."""
    inside = trees.declared(*(x for x in trees.walk(*body) if type(x) is ir.For))
    static = (x for x in inside if not trees.variables(*x.shape or ()))
    near = (x for x in static if MAX_STACK_BYTES < elements(x) * x.dtype.bytes <= most)
    return {x: replace(x, scope="local") for x in near}


def _arrays(buffer: ir.Buffer) -> list[ir.Buffer]:
    *rows, length = buffer.shape or ()
    count = build.int_value(build.product(rows))
    assert count is not None
    return [replace(buffer, shape=(length,), scope="global") for _ in range(count)]

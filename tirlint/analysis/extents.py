"""Sizes for the buffers whose text prints none, taken from how far their accesses reach."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence

from tirlint import ir
from tirlint.analysis.survey import loop_facts
from tirlint.arith import Facts
from tirlint.ir import build, trees


def inferred_shapes(
    function: ir.Function, buffers: Iterable[ir.Buffer], sizes: Mapping[ir.Var, int]
) -> dict[ir.Buffer, tuple[int, ...]]:
    """The least shape of each storage that holds every access, once symbols have these `sizes`.

    It may be too large where a guard is beyond the prover, and is vast where an index is data.
    """
    shapes: dict[ir.Buffer, tuple[int, ...]] = dict.fromkeys(buffers, ())
    facts = Facts(function.division)
    for var, size in sizes.items():
        facts = facts.with_let(var, build.const(size, var.dtype))

    def reach(access: ir.Load | ir.Store, facts: Facts) -> None:
        buffer, storage = access.buffer, access.buffer.storage
        flat = build.flat_index(buffer, access.indices)
        ends = [_end(index, facts) for index in (access.indices if flat is None else [flat])]
        ends[-1] = -(-ends[-1] * buffer.dtype.bytes // storage.dtype.bytes)
        old = shapes[storage] if len(shapes[storage]) == len(ends) else [0] * len(ends)
        shapes[storage] = tuple(map(max, old, ends))

    def visit_if(condition: ir.Expr, nodes: Sequence[ir.Node], facts: Facts) -> None:
        matters = any(load.buffer.storage in shapes for load in _accesses(nodes))
        if matters and not facts.prove(build.negate(condition)).proved:
            visit(nodes, facts.assuming(condition))

    def visit(nodes: Iterable[ir.Node], facts: Facts) -> None:
        for node in nodes:
            match node:
                case ir.For(_, start, stop, body):
                    visit((start, stop), facts)
                    if node.step is not None or not facts.prove(build.le(stop, start)).proved:
                        visit(body, loop_facts(node, facts))
                case ir.Let(var, value) | ir.Axis(var=var, value=value):
                    visit([value], facts)
                    facts = facts.with_let(var, value)
                case ir.LetIn(var, value, result):
                    visit([value], facts)
                    visit([result], facts.with_let(var, value))
                case ir.If(condition, then, otherwise):
                    visit([condition], facts)
                    visit_if(condition, then, facts)
                    visit_if(build.negate(condition), otherwise, facts)
                case ir.Select(condition, first, second) if condition.dtype.lanes == 1:
                    visit([condition], facts)
                    visit_if(condition, [first], facts)
                    visit_if(build.negate(condition), [second], facts)
                case ir.Block(axes=axes, where=where, init=init, body=body):
                    visit_if(where or build.TRUE, [*axes, *(init or ()), *body], facts)
                case ir.Load(buffer) | ir.Store(buffer) if buffer.storage in shapes:
                    reach(node, facts)
                    visit(trees.children(node), facts)
                case _:
                    visit(trees.children(node), facts)

    visit(function.body, facts)
    return {buffer: shape or (1,) for buffer, shape in shapes.items()}


def _accesses(nodes: Sequence[ir.Node]) -> Iterator[ir.Load | ir.Store]:
    return (node for node in trees.walk(*nodes) if isinstance(node, ir.Load | ir.Store))


def _end(index: ir.Expr, facts: Facts) -> int:
    """One past the greatest value. Bounds alone overshoot where a guard ties variables."""
    low, high = facts.bounds(index)

    def holds(end: int) -> bool:
        return facts.prove(build.lt(index, end)).proved

    if index.dtype.lanes > 1 or not -(2**31) < low < high < 2**31 or not holds(high):
        return max(high + 1, 0)
    return max(low + bisect_left(range(low, high), True, key=holds), 0)

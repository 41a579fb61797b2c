"""Sizes for the buffers whose text prints none, taken from how far their accesses reach."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from tirlint import ir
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
        ends = [facts.bounds(i)[1] + 1 for i in (access.indices if flat is None else [flat])]
        ends[-1] = -(-ends[-1] * buffer.dtype.bytes // storage.dtype.bytes)
        old = shapes[storage] if len(shapes[storage]) == len(ends) else [0] * len(ends)
        shapes[storage] = tuple(map(max, old, ends))

    def visit(nodes: Iterable[ir.Node], facts: Facts) -> None:
        for node in nodes:
            match node:
                case ir.For(var, start, stop, body):
                    visit((start, stop), facts)
                    visit(body, facts.with_range(var, start, stop))
                case ir.Let(var, value) | ir.Axis(var=var, value=value):
                    visit([value], facts)
                    facts = facts.with_let(var, value)
                case ir.LetIn(var, value, result):
                    visit([value], facts)
                    visit([result], facts.with_let(var, value))
                case ir.If(condition, then, otherwise):
                    visit([condition], facts)
                    visit(then, facts.assuming(condition))
                    visit(otherwise, facts.assuming(build.negate(condition)))
                case ir.Select(condition, first, second) if condition.dtype.lanes == 1:
                    visit([condition], facts)
                    visit([first], facts.assuming(condition))
                    visit([second], facts.assuming(build.negate(condition)))
                case ir.Block(axes=axes, where=where, init=init, body=body):
                    inside = facts if where is None else facts.assuming(where)
                    visit([*axes, *(init or ()), *body], inside)
                case ir.Load(buffer) | ir.Store(buffer) if buffer.storage in shapes:
                    reach(node, facts)
                    visit(trees.children(node), facts)
                case _:
                    visit(trees.children(node), facts)

    visit(function.body, facts)
    return {buffer: shape or (1,) for buffer, shape in shapes.items()}

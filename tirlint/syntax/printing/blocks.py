"""A block's clauses, and where they stand among its statements."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from tirlint import ir
from tirlint.ir import trees
from tirlint.source import Span
from tirlint.syntax.printing.statements import Clause, Part


def block_parts(
    block: ir.Block, old: Sequence[Part], loops: Mapping[ir.Var, ir.For], binds: bool
) -> list[Part]:
    """Clauses keep the place that they had in `old`, and new ones go where TVM prints them."""
    written = [part for part in old if type(part) is Clause]
    named = {_label(clause): clause.span for clause in written}
    remaps = {clause.span for clause in written if clause.name == "remap"}
    axes = [Clause("bind", (a,)) for a in block.axes] if binds else _axes(block, remaps, loops)
    clauses = [
        clause
        if clause.name in ("axis", "remap")
        else replace(clause, span=named.get(_label(clause)))
        for clause in (*axes, *_declarations(block))
    ]
    starts = {part.span: index for index, part in enumerate(old)}
    place, places = -1, {}
    for clause in clauses:
        places[clause] = place = starts.get(clause.span, place)
    waiting = sorted(clauses, key=places.__getitem__)

    def precedes(statement: ir.Stmt, clause: Clause) -> bool:
        if clause.span in starts and statement.span in starts:
            return starts[statement.span] < starts[clause.span]
        return clause.name == "init" and type(statement) is ir.Declare

    parts: list[Part] = []
    for statement in block.body:
        while waiting and not precedes(statement, waiting[0]):
            parts.append(waiting.pop(0))
        parts.append(statement)
    return [*parts, *waiting]


def _label(clause: Clause) -> tuple[str, ...]:
    return clause.name, *(axis.var.name for axis in clause.axes)


def _axes(
    block: ir.Block, remaps: set[Span | None], loops: Mapping[ir.Var, ir.For]
) -> Iterator[Clause]:
    def can_remap(axis: ir.Axis) -> bool:
        """A remapped axis takes its range from its loop."""
        loop = loops.get(axis.value) if type(axis.value) is ir.Var else None
        return (
            loop is not None
            and (axis.span is None or axis.span in remaps or not remaps)
            and axis.kind in (ir.AxisKind.SPATIAL, ir.AxisKind.REDUCE)
            and trees.same(axis.start, loop.start)
            and trees.same(axis.stop, loop.stop)
        )

    for (span, remapped), run in groupby(block.axes, lambda axis: (axis.span, can_remap(axis))):
        axes = tuple(run)
        if remapped and (len(axes) > 1 or (span is not None and span in remaps)):
            yield Clause("remap", axes, span=span)
        else:
            yield from (Clause("axis", (axis,), span=span) for axis in axes)


def _declarations(block: ir.Block) -> Iterator[Clause]:
    if block.where is not None:
        yield Clause("where", condition=block.where)
    if block.reads is not None:
        yield Clause("reads", regions=block.reads)
    if block.writes is not None:
        yield Clause("writes", regions=block.writes)
    if block.attributes:
        yield Clause("attributes", text=block.attributes)
    if block.init is not None:
        yield Clause("init", body=block.init)

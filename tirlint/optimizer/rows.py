"""Stages that can run a row at a time, such as those of a softmax or a norm."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from tirlint import ir
from tirlint.ir import Expr, build, trees
from tirlint.optimizer.graph import is_product
from tirlint.optimizer.stages import Axes, Axis, Stage

_Dimension = tuple[ir.Buffer, int]


@dataclass(frozen=True, slots=True)
class Rows:
    """Each stage has these axes, and reads only its own row of what the others write."""

    axes: Axes
    stages: tuple[Stage, ...]


def in_rows(stages: Sequence[Stage]) -> Iterator[Rows]:
    """The stages in order. One that joins no other has no axes in common."""
    rows: Rows | None = None
    for stage in stages:
        if rows and (joined := _joined(rows, stage)):
            rows = joined
            continue
        if rows:
            yield rows
        rows = Rows(stage.in_output_order(), (stage,))
    if rows:
        yield rows


def _joined(rows: Rows, stage: Stage) -> Rows | None:
    written = {other.output for other in rows.stages}
    read = {load.buffer for other in rows.stages for load in other.loads}
    if any(map(is_product, (*rows.stages, stage))) or stage.output in written | read:
        return None
    pairs = {axis: own for axis in rows.axes if (own := _counterpart(axis, rows, stage))}
    if len(set(pairs.values())) < len(pairs) or not pairs:
        return None
    for axis, own in pairs.items():
        stage = stage.over([own], (axis,), {own.var: axis.var})
    return Rows(tuple(pairs), (*rows.stages, stage))


def _counterpart(axis: Axis, rows: Rows, stage: Stage) -> Axis | None:
    """The stage's own axis that stands where this one does, in all that the stages share."""
    cells = [other.cell for other in rows.stages]
    known = {
        dim for x in (*cells, *(y for s in rows.stages for y in s.loads)) for dim in _along(x, axis)
    }
    found = [
        load.indices[at] for load in stage.loads for buffer, at in known if buffer is load.buffer
    ]
    if not found or any(index is not found[0] for index in found):
        return None
    own = next(
        (x for x in stage.spatial if x.var is found[0] and trees.same(x.stop, axis.stop)), None
    )
    return own if own and all(_along(x, axis) for x in cells) and _along(stage.cell, own) else None


def _along(cell: ir.Load, axis: Axis) -> list[_Dimension]:
    return [(cell.buffer, at) for at, index in enumerate(cell.indices) if index is axis.var]


def contracted(
    stages: Sequence[Stage], buffers: Collection[ir.Buffer], outer: Axes, inner: Axis
) -> tuple[list[Stage], list[ir.Buffer]]:
    """With these outputs replaced by scratch that holds one iteration of `outer`.

    Along the one dimension that is cut into blocks, that is a block of `inner`.
    """
    around, made = {axis.var for axis in outer}, []
    for writer in list(stages):
        old = writer.output
        if old not in buffers:
            continue
        places = [trees.variables(index).keys() for index in writer.cell.indices]
        local: list[Expr | None] = [
            inner.var if inner.var in used else build.const(0) if used & around else None
            for used in places
        ]
        extents = zip(local, old.shape or (), strict=True)
        shape = tuple(
            x if at is None else inner.stop if at is inner.var else build.const(1)
            for at, x in extents
        )
        made.append(new := ir.Buffer(old.name, old.dtype, shape, ir.Origin.ALLOCATED))
        stages = [_moved(stage, old, new, local) for stage in stages]
    return list(stages), made


def _moved(stage: Stage, old: ir.Buffer, new: ir.Buffer, local: Sequence[Expr | None]) -> Stage:
    def move(node: ir.Node) -> ir.Node:
        if type(node) is not ir.Load or node.buffer is not old:
            return node
        subscripts = (own or index for own, index in zip(local, node.indices, strict=True))
        return replace(node, buffer=new, indices=tuple(subscripts))

    return stage.mapped(lambda expr: trees.transform(expr, move))

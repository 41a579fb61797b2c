"""The direct recipe, for pools, stencils, depthwise sums, copies and all that is no product.

for each tile of outputs:                   in parallel
    for each reduced point:                 in order
        for a few vectors side by side:     unrolled, so that their sums hide each other's latency
            acc[vector] = step
    output = result(acc)
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tirlint import ir
from tirlint.ir import LoopKind, trees
from tirlint.ir.expressions import operands, within
from tirlint.optimizer import indexes, staging
from tirlint.optimizer.cpu.cycles import Context
from tirlint.optimizer.cpu.words import fields_in
from tirlint.optimizer.lift.axes import merged
from tirlint.optimizer.schedule import Group, Loop, Loops, Nest, Plan, Schedule, loops
from tirlint.optimizer.stages import Axes, Axis, Stage, elements, facts_of, stride, used_by, volume

MAX_STACK_BYTES = 1023
"""For a larger array, TVM calls an allocator."""

MAX_UNROLLED_TAPS = 7
MAX_SHORT_STEP = 8
MIN_REUSE_TO_REPACK = 8
TRANSPOSED_ROWS = 16
"""How many vectors take their lanes from the same cache lines, one after another."""


def sweeps(stage: Stage, context: Context, *, outermost: bool) -> Iterator[Plan]:
    """One along each axis that could hold vectors, and one with none."""
    for axis in (*reversed(stage.spatial), None):
        if axis is None or lanes_along(stage, axis, context) > 1:
            yield _sweep(stage, axis, context, outermost)
    if stage.is_pointwise and outermost and len(stage.loads) > 1:
        *others, last = stage.in_output_order() or (None,)
        for axis in others:
            if last and axis and any(stride(load, axis) == 1 for load in stage.loads):
                yield _transposing(stage, axis, last, context)
    if staging.may_reorder(stage, fast_math=context.fast_math):
        for axis in stage.reduced:
            if lanes_along(stage, axis, context) > 1:
                yield _across(stage, axis, context, outermost)


def swept(stage: Stage, context: Context) -> Schedule:
    """The best sweep for a stage that serves another."""
    return context.cheapest(sweeps(merged(stage), context, outermost=False)).schedule


def lanes_along(stage: Stage, axis: Axis, context: Context) -> int:
    """As many as the widest value that differs by lane allows."""
    if any(load.dtype == ir.BOOL for load in (stage.cell, *stage.loads)):
        return 1
    widest, stack = max(stage.cell.dtype.bytes, stage.total.dtype.bytes), list(stage.values)
    while stack:
        expr = stack.pop()
        if axis.var in trees.variables(expr) and not indexes.is_index(expr):
            widest = max(widest, expr.dtype.bytes)
            stack += () if type(expr) is ir.Load else operands(expr)
    return min(context.target.vector_bytes // widest, staging.floor_power_of_two(axis.size))


def _sweep(stage: Stage, axis: Axis | None, context: Context, outermost: bool) -> Plan:
    copies: tuple[Stage, ...] = ()
    lane: Axes = ()
    order, summary = list(stage.in_output_order()), "a scalar sweep"
    if axis:
        lanes = lanes_along(stage, axis, context)
        summary = f"a sweep along `{axis.var.name}` in {stage.total.dtype.with_lanes(lanes)}"
        if outermost:
            stage, copies = _repacked(stage, axis, context)
        stage, vectors, inner = staging.split(stage, axis, lanes)
        order, lane = [*(x for x in order if x is not axis), vectors], (inner,)
    if stage.is_pointwise:
        schedule: Schedule = _pointwise(stage, order, lane)
    else:
        stage, outer, side = _side_by_side(stage, order, lane, context)
        tile = (*loops(side, LoopKind.UNROLLED), *loops(lane, LoopKind.VECTORIZED))
        schedule = in_registers(stage, loops(outer), tile)
    return Plan(after(copies, schedule, context), summary)


def _pointwise(stage: Stage, order: list[Axis], lane: Axes) -> Nest:
    """Lanes that are gathered from far apart are used up while their cache lines are near."""
    strided = [x for x in stage.loads for axis in lane if abs(stride(x, axis) or 0) > 2]
    along = (axis for load in strided for axis in order if stride(load, axis) == 1)
    if axis := next(along, None):
        stage, outer, inner = staging.split(stage, axis, staging.even_factor(axis, TRANSPOSED_ROWS))
        order = [*(outer if x is axis else x for x in order), inner]
    fields = fields_in(stage.value, tuple(order))  # So that each word is loaded once.
    outside = loops(axis for axis in order if axis not in fields)
    inside = (*loops(fields, LoopKind.UNROLLED), *loops(lane, LoopKind.VECTORIZED))
    return Nest(stage, outside + inside)


def _transposing(stage: Stage, read: Axis, written: Axis, context: Context) -> Plan:
    """A block is computed along the axis of the inputs, and then copied along the output's."""
    outer = [axis for axis in stage.in_output_order() if axis not in (read, written)]
    inner: list[Axis] = []
    for axis in (written, read):
        stage, block, within_block = staging.split(stage, axis, staging.even_factor(axis, 64))
        outer, inner = [*outer, block], [*inner, within_block]
    stage = stage.inside(outer)
    cell = staging.scratch("block", stage.cell.dtype, inner)
    copy, rest = staging.packed(stage, stage.start, cell, tuple(inner))
    group = Group(loops(outer), (swept(copy, context), swept(rest, context)), (cell.buffer,))
    return Plan(group, f"a sweep along `{read.var.name}`, transposed in blocks")


def _side_by_side(
    stage: Stage, order: list[Axis], lane: Axes, context: Context
) -> tuple[Stage, Axes, Axes]:
    """Split off the axis whose sums run together: one that shares loads, or else the innermost."""
    target = context.target
    vectors = [load for load in trees.find(ir.Load, stage.step) if used_by(load, lane)]
    wanted = min(target.latency * target.pipes, target.registers // 2)

    def merit(axis: Axis) -> tuple[int, bool]:
        return min(axis.size, 4), any(not used_by(load, [axis]) for load in vectors)

    if not order:
        return stage, (), ()
    side = max(reversed(order), key=merit)
    stage, outer, inner = staging.split(stage, side, staging.even_factor(side, wanted))
    return stage, tuple(outer if axis is side else axis for axis in order), (inner,)


def in_registers(stage: Stage, outer: Loops, tile: Loops) -> Group:
    """In each iteration of `outer`, the tile is reduced in registers and then finished."""
    spatial = tuple(loop for loop in tile if loop.axis in stage.spatial)
    axes = [loop.axis for loop in spatial]
    stage = stage.inside([loop.axis for loop in outer])
    registers = _registers(stage.total.dtype, axes)
    sums, finish = staging.buffered(stage, registers)
    taps = loops(axis for axis in stage.reduced if all(x.axis is not axis for x in tile))
    if len(taps) > 1 and _is_worth_unrolling(taps[-1].axis, stage, tile):
        taps = (*taps[:-1], replace(taps[-1], kind=LoopKind.UNROLLED))
    parts = Nest(sums, taps + tile), Nest(finish, spatial)
    return Group(outer, parts, (registers.buffer,), staging.at_first(stage.domain, axes))


def _registers(dtype: ir.DType, axes: list[Axis]) -> ir.Load:
    """Too many for one array on the stack come in rows, as few as can be."""
    enough = (x for x in axes[:-1] if volume(axes) // x.size * dtype.bytes <= MAX_STACK_BYTES)
    row = min(enough, key=lambda axis: axis.size, default=None)
    if row is None or volume(axes) * dtype.bytes <= MAX_STACK_BYTES:
        return staging.scratch("acc", dtype, axes, "local")
    cell = staging.scratch("acc", dtype, [axis for axis in axes if axis is not row], "local")
    rows = replace(cell.buffer, shape=(row.stop, *(cell.buffer.shape or ())))
    return ir.Load(rows, (row.var, *cell.indices), dtype)


def _is_worth_unrolling(taps: Axis, stage: Stage, tile: Loops) -> bool:
    """It is if a step is short, or if that decides where the tile meets the padding."""
    axes = [loop.axis for loop in tile]
    tests = indexes.comparisons_in(stage.step)
    is_short = volume(x.axis for x in tile if x.kind is LoopKind.UNROLLED) <= MAX_SHORT_STEP
    decides = any(used_by(test, [taps]) and used_by(test, axes) for test in tests)
    return taps.is_static and taps.size <= MAX_UNROLLED_TAPS and (is_short or decides)


def _across(stage: Stage, axis: Axis, context: Context, outermost: bool) -> Plan:
    """Each lane sums a share of the reduced axis, and the lanes are added up at the end."""
    lanes, order = lanes_along(stage, axis, context), list(stage.in_output_order())
    summary = f"partial sums along `{axis.var.name}` in {stage.total.dtype.with_lanes(lanes)}"
    copies: tuple[Stage, ...] = ()
    if outermost:
        stage, copies = _repacked(stage, axis, context)
    ways = max(1, min(4 // volume(order), axis.size // lanes // 4))
    stage, _, share = staging.split(stage, axis, lanes * ways)
    stage, outer, side = _side_by_side(stage, order, (share,), context)
    stage = stage.inside(outer)
    cell = staging.scratch("partial", stage.total.dtype, (*side, share))
    partial, rest = staging.factored(stage, (share,), cell)
    partial, way, lane = staging.split(partial, share, lanes)
    tile = (*loops((*side, way), LoopKind.UNROLLED), Loop(lane, LoopKind.VECTORIZED))
    parts = in_registers(partial, (), tile), in_registers(rest, (), loops(side, LoopKind.UNROLLED))
    guards = staging.at_first(stage.domain, side)
    return Plan(
        after(copies, Group(loops(outer), parts, (cell.buffer,), guards), context),
        summary,
        stage.total.dtype.is_float,
    )


def _repacked(stage: Stage, axis: Axis, context: Context) -> tuple[Stage, tuple[Stage, ...]]:
    """With the axis innermost in each constant, and in each small operand that is used often."""
    copies = []
    for load in list(trees.find(ir.Load, stage.step)):
        axes = used_by(load, stage.axes)
        is_reused = volume(axes) * MIN_REUSE_TO_REPACK <= volume(stage.axes)
        is_strided = stride(load, axis) not in (0, 1)
        if is_strided and (is_reused or context.is_constant(load)) and can_repack(load, axes):
            layout = (*(other for other in axes if other is not axis), axis)
            cell = staging.scratch(f"{load.buffer.storage.name}_packed", load.dtype, layout)
            copy, stage = staging.packed(stage, load, cell, layout)
            copies.append(copy)
    return stage, tuple(copies)


def can_repack(load: ir.Load, axes: Axes) -> bool:
    """Whether its copy along these axes is no larger than its buffer, and needs no guard."""
    if not all(axis.is_static for axis in axes) or not all(map(indexes.is_index, load.indices)):
        return False
    tests = (
        x for i, n in zip(load.indices, load.buffer.shape or (), strict=True) for x in within(i, n)
    )
    return volume(axes) <= elements(load.buffer) and not indexes.undecided(tests, facts_of(axes))


def after(copies: Sequence[Stage], schedule: Schedule, context: Context) -> Group:
    """The schedule, once the copies that it reads are made."""
    parts = (*(swept(copy, context) for copy in copies), schedule)
    buffers = tuple(dict.fromkeys(copy.output for copy in copies))
    return Group((), parts, buffers)

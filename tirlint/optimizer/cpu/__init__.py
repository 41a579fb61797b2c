"""The recipes for a CPU."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from itertools import chain

from tirlint import ir
from tirlint.ir import trees
from tirlint.optimizer import staging
from tirlint.optimizer.cpu.cycles import Context
from tirlint.optimizer.cpu.floats import in_float32
from tirlint.optimizer.cpu.integers import in_best_lanes
from tirlint.optimizer.cpu.products import products
from tirlint.optimizer.cpu.sweeps import sweeps
from tirlint.optimizer.cpu.tasks import in_parallel
from tirlint.optimizer.cpu.unpacking import quantized_product
from tirlint.optimizer.cpu.words import weights_of
from tirlint.optimizer.graph import is_product
from tirlint.optimizer.layouts import FlatBuffers
from tirlint.optimizer.lift.axes import merged, simplified
from tirlint.optimizer.rows import Rows, contracted
from tirlint.optimizer.schedule import Group, Plan, loops
from tirlint.optimizer.stages import Stage, stride, volume

__all__ = ["Context", "in_float32", "planned", "restated"]

MIN_BLOCK_POINTS = 1024
"""A block of short rows has more of them, so that its loops are worth entering."""


def restated(stage: Stage, context: Context) -> Stage:
    """The same values, by the arithmetic that suits the processor, or else the stage itself."""
    new = in_best_lanes(_in_memory_order(stage, context), context.target)
    return stage if new is stage else simplified(new)


def _in_memory_order(stage: Stage, context: Context) -> Stage:
    """A product with constants, which are packed in any order, walks its other factor as it lies.

    Taps that stand innermost would keep so many cache lines in use that they evict each other.
    """
    loads = list(trees.find(ir.Load, stage.step))
    varying = [load for load in loads if not context.is_constant(load)]
    if not (
        is_product(stage)
        and len(varying) == 1
        and staging.may_reorder(stage, fast_math=context.fast_math)
    ):
        return stage
    strides = {axis: abs(stride(varying[0], axis) or 0) for axis in stage.reduced}
    order = tuple(sorted(strides, key=strides.__getitem__, reverse=True))
    return (
        replace(stage, reduced=order) if all(strides.values()) and order != stage.reduced else stage
    )


def planned(rows: Rows, local: Collection[ir.Buffer], flat: FlatBuffers, context: Context) -> Plan:
    """`local` has the outputs that nothing but these stages reads."""
    if len(rows.stages) > 1:
        plan = _row_by_row(rows, local, flat, context)
    else:
        plan = _alone(merged(flat.flattened(rows.stages[0])), context)
    return replace(plan, schedule=in_parallel(plan.schedule, context))


def _alone(stage: Stage, context: Context) -> Plan:
    if weights := weights_of(stage):
        return quantized_product(stage, weights, context)
    return context.cheapest(chain(products(stage, context), sweeps(stage, context, outermost=True)))


def _row_by_row(
    rows: Rows, local: Collection[ir.Buffer], flat: FlatBuffers, context: Context
) -> Plan:
    """All the stages run on one block of rows before the next, while it is in the cache."""
    *others, last = rows.axes
    target = context.target
    most = target.latency * target.pipes
    longest = max(volume(stage.axes) for stage in rows.stages) // volume(rows.axes)
    widest = max(rows.stages, key=lambda stage: volume(stage.axes))
    if any(stride(x, last) == 1 for x in (widest.cell, *widest.loads)) and longest > 1:
        is_across = all(stride(x, last) in (0, 1) for x in widest.loads)
        most = max(most, target.vector_bytes * is_across)
    factor = staging.even_factor(last, max(most, MIN_BLOCK_POINTS // longest), most)
    factor = min(factor, last.size) if last.is_static else factor
    _, block, row = staging.split(rows.stages[0], last, factor)
    outer = (*others, block)
    stages = [staging.split_into(x, last, block, row).inside(outer) for x in rows.stages]
    stages, buffers = contracted(stages, local, outer, row)
    scratch = tuple(map(flat.allocated, buffers))
    plans = [
        context.cheapest(sweeps(merged(flat.flattened(stage)), context, outermost=False))
        for stage in stages
    ]
    summary = f"{len(stages)} stages, on {factor} rows at a time"
    return Plan(
        Group(loops(outer), tuple(plan.schedule for plan in plans), scratch),
        summary,
        any(x.reorders for x in plans),
    )

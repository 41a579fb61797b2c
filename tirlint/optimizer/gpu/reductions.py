"""Recipes in which several threads share one output's reduction.

They suit terms that lie side by side in memory, and outputs too few to keep the chip busy.
"""

from __future__ import annotations

from dataclasses import replace

from tirlint import ir
from tirlint.ir import Expr, LoopKind, build, trees
from tirlint.ir.intrinsics import WARP_SIZE
from tirlint.ir.shuffles import FULL_MASK
from tirlint.optimizer import indexes, staging
from tirlint.optimizer.gpu import registers
from tirlint.optimizer.gpu.launches import (
    Context,
    dealt,
    digits,
    fusable,
    fuse,
    launch,
    on_grid,
    shared,
)
from tirlint.optimizer.schedule import Barrier, Group, Nest, Plan, Schedule, loops
from tirlint.optimizer.stages import Axes, Axis, Stage, stride, used_by, volume

THREADS = 256
WARPS = 4
MIN_ROW = 16
MIN_COLUMN = 128
TILE = 1024
"""The terms that a block keeps in shared memory."""


def shared_reduction(stage: Stage, context: Context) -> Plan | None:
    if not (stage.reduced and stage.term() and (loads := list(trees.find(ir.Load, stage.step)))):
        return None
    largest = max(loads, key=lambda load: volume(used_by(load, stage.axes)))
    outputs, terms = stage.in_output_order()[-1:], stage.reduced[-1]
    is_across = any(stride(largest, axis) == 1 for axis in outputs)
    if not is_across and stride(largest, terms) in (1, None) and terms.size >= MIN_ROW:
        shuffles = stage.total.dtype.bits >= 32
        if shuffles and staging.may_reorder(stage, fast_math=context.fast_math):
            return _by_shuffles(stage)
        return _in_order(stage, context, is_across=False)
    is_few = volume(stage.spatial) < context.multiprocessors * 2 * WARP_SIZE
    if is_across and is_few and terms.size >= MIN_COLUMN:
        return _in_order(stage, context, is_across=True)
    return None


def _in_blocks(stage: Stage, count: int) -> tuple[Stage, Axes, Axis]:
    """What one block does, the grid, and the axis of the block's outputs."""
    others, inside = fusable(stage.in_output_order())
    stage, row = fuse(stage, inside, "row")
    stage, block, row = staging.split(stage, row, min(count, row.size) if row.is_static else count)
    return *on_grid(stage, (*others, block)), row


def _power_of_two(most: int, low: int, high: int) -> int:
    return staging.floor_power_of_two(min(max(most, low), high))


def _by_shuffles(stage: Stage) -> Plan:
    """Each thread takes every so many terms, and each warp adds up its threads' totals.

    It does so one after another: a tree of shuffles takes minutes to prove.
    """
    terms, dtype = stage.reduced[-1], stage.total.dtype
    stage, grid, row = _in_blocks(stage, WARPS)
    lanes = registers.lanes_along(terms, terms.size // WARP_SIZE, [stage.step])
    stage, vectors, lane = staging.split(stage, terms, lanes)
    stage, _, seat = staging.split(stage, vectors, WARP_SIZE)
    thread = Axis.named("thread", row.size * seat.size)
    place = digits((row, seat), thread.var)
    acc, other, total = (
        staging.scratch(name, dtype, (), "local") for name in ("acc", "other", "total")
    )
    partial, rest = staging.factored(stage, (seat,), acc)
    partial = partial.over((row, seat), (), place)
    start = Nest(Stage.pointwise((), acc, partial.start), ())
    outer = tuple(axis for axis in partial.reduced if axis is not lane)
    guards = staging.at_first(partial.domain + partial.when, [lane])
    partial = replace(partial.inside(outer), domain=(), when=())
    partial, copies = registers.loaded(partial, [partial.step], lane)
    sums = registers.after(copies, registers.unrolled(replace(partial, start=partial.cell)))
    parts: list[Schedule] = [start, replace(sums, loops=loops(outer), guards=guards)]
    width = build.const(WARP_SIZE)
    shuffle = ir.Call("tvm_warp_shuffle", (FULL_MASK, acc, seat.var, width, width), dtype)
    rest = rest.substituted({acc: other}).over([row], (), place)
    first = build.select(build.all_of(rest.domain), rest.start, partial.start)
    _, finish = staging.buffered(rest, total)
    steps = (
        Stage.pointwise((), other, shuffle),
        Stage.pointwise((), total, rest.given(rest.step, total)),
    )
    parts += (
        Nest(Stage.pointwise((), total, rest.start if type(rest.start) is ir.Const else first), ()),
        Group(loops([seat], LoopKind.UNROLLED), tuple(Nest(step, ()) for step in steps)),
        Group((), (Nest(finish, ()),), (), (build.eq(place[seat.var], 0),)),
    )
    summary = f"partial sums along `{terms.var.name}` in a warp, joined by shuffles"
    scratch = [cell.buffer for cell in (acc, other, total)]
    return Plan(launch(grid, thread, parts, scratch), summary, dtype.is_float)


def _in_order(stage: Stage, context: Context, *, is_across: bool) -> Plan:
    """All threads compute a tile of terms, and then one thread for each output takes them in."""
    terms, dtype = stage.reduced[-1], stage.total.dtype
    count = _power_of_two(volume(stage.spatial) // context.multiprocessors, 4, WARP_SIZE)
    stage, grid, row = _in_blocks(stage, WARP_SIZE if is_across else count)
    width = _power_of_two(min(TILE // row.size, 2 * terms.size - 1), WARP_SIZE, TILE)
    stage, _, step = staging.split(stage, terms, width)
    outer = stage.reduced[:-1]
    thread = Axis.named("thread", min(THREADS, row.size * width))
    axes = (step, row) if is_across else (row, step)
    cell = shared("terms", dtype, [(axis,) for axis in axes], spare=int(not is_across))
    _, term = stage.required_term()
    copy, turn = dealt(Stage.pointwise(axes, cell, term, stage.domain + stage.when), axes, thread)
    stage = replace(stage, step=trees.substitute(stage.step, {term: cell}))
    own: dict[ir.Var, Expr] = {row.var: thread.var}
    guards = [indexes.substituted(x, own) for x in (build.lt(row.var, row.size), *stage.domain)]
    acc = staging.scratch("acc", dtype, (), "local")
    sums, finish = staging.buffered(replace(stage, domain=()).over([row], (), own), acc)
    start = Nest(Stage.pointwise((), acc, sums.start), ())
    steps = Nest(replace(sums, reduced=(step,), start=sums.cell), loops([step]))

    def by_owners(part: Schedule) -> Group:
        return Group((), (part,), (), tuple(guards))

    tile = Nest(copy, loops([turn], LoopKind.UNROLLED)), Barrier(), by_owners(steps), Barrier()
    parts = by_owners(start), Group(loops(outer), tile), by_owners(Nest(finish, ()))
    summary = (
        f"a reduction along `{terms.var.name}` in order, through tiles of {row.size} x {width}"
    )
    return Plan(launch(grid, thread, parts, [acc.buffer, cell.buffer]), summary)

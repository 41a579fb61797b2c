"""The direct recipe, for pools, stencils, depthwise sums, copies and all that suits no other.

    for each vector of outputs, and a few of its neighbours:      a thread
        for each row of taps:                                     in order
            window = what the neighbours read in that row         once, in wide loads
            acc[neighbour, lane] = step, tap by tap
        output = result(acc)

Adjacent threads have adjacent outputs.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from tirlint.ir import Expr, build, trees
from tirlint.ir.build import round_up
from tirlint.ir.intrinsics import WARP_SIZE
from tirlint.optimizer import indexes, staging
from tirlint.optimizer.gpu import registers
from tirlint.optimizer.gpu.launches import Context, fusable, fuse, launch, on_grid
from tirlint.optimizer.schedule import Group, Nest, Plan, Schedule, loops
from tirlint.optimizer.stages import Axes, Axis, Stage, used_by, volume

MAX_THREADS = 256
BUSY_THREADS = 256
"""A thread takes several outputs only while each multiprocessor keeps so many threads."""

MAX_NEIGHBOURS = 4
MAX_UNROLLED_TAPS = 9


class _Slide(NamedTuple):
    """One step along `axis` moves the fetch as `step` taps do."""

    fetch: Expr
    axis: Axis
    tap: Axis
    step: int


def sweep(stage: Stage, context: Context) -> Plan:
    room = volume(stage.spatial) // (context.multiprocessors * BUSY_THREADS)
    if not stage.spatial:
        stage, _ = fuse(stage, (), "i")
    *order, last = stage.in_output_order()
    lanes = registers.lanes_along(last, room, (stage.cell, *stage.values))
    stage, vectors, lane = staging.split(stage, last, lanes)
    own: Axes = (lane,)
    if slide := _slide(stage, order):
        most = min(MAX_NEIGHBOURS, room // lane.size)
        count = max((x for x in range(2, most + 1) if slide.axis.size % x == 0), default=1)
        stage, outer, inner = staging.split(stage, slide.axis, count)
        order, own = [outer if x is slide.axis else x for x in order], (inner, lane)
    others, inside = fusable((*order, vectors))
    stage, point = fuse(stage, inside, "point")
    share = volume(others + inside) // context.multiprocessors
    threads = min(MAX_THREADS, staging.floor_power_of_two(max(share, 2 * WARP_SIZE)))
    threads = min(threads, round_up(point.size, WARP_SIZE))
    stage, block, thread = staging.split(stage, point, threads)
    stage, grid = on_grid(stage, (*others, block))
    stage = stage.inside([thread])
    guards = staging.at_first(stage.domain, own)
    stage = replace(stage, spatial=own, domain=())
    work = registers.stored(stage, lane) if stage.is_pointwise else _reduced(stage, own)
    summary = f"a sweep along `{last.var.name}`: {' x '.join(str(x.size) for x in own)} a thread"
    return Plan(launch(grid, thread, [Group((), (work,), (), guards)]), summary)


def _slide(stage: Stage, axes: list[Axis] | Axes) -> _Slide | None:
    """The innermost static axis along which windows overlap."""
    taps = _unrolled_taps(stage)
    for axis in reversed([x for x in axes if x.is_static]):
        for fetch in registers.fetches(stage.step):
            for tap in reversed(used_by(fetch, taps)):
                for step in range(1, tap.size):
                    moved = build.add(build.mul(axis.var, step), tap.var)
                    slid = indexes.substituted(fetch, {axis.var: build.const(0), tap.var: moved})
                    if _is_same(fetch, slid):
                        return _Slide(fetch, axis, tap, step)
    return None


def _is_same(first: Expr, second: Expr) -> bool:
    """Whether they differ only in the order of their indexes' terms."""
    ones, others = (list(indexes.numbers_in(indexes.simplified(x))) for x in (first, second))
    return len(ones) == len(others) and all(
        not (gap := indexes.linear(build.sub(one, other))).terms and not gap.constant
        for one, other in zip(ones, others, strict=True)
    )


def _unrolled_taps(stage: Stage) -> Axes:
    taps = stage.reduced
    while taps and not (all(x.is_static for x in taps) and volume(taps) <= MAX_UNROLLED_TAPS):
        taps = taps[1:]
    return taps


def _reduced(stage: Stage, own: Axes) -> Schedule:
    *neighbours, lane = own
    acc = staging.scratch("acc", stage.total.dtype, own, "local")
    sums, finish = staging.buffered(stage, acc)
    start = registers.unrolled(Stage.pointwise(own, acc, sums.start))
    rows = tuple(axis for axis in sums.reduced if axis not in _unrolled_taps(sums))
    sums, windows = sums.inside(rows), list[Nest]()
    if volume(neighbours) > 1 and (slide := _slide(sums, neighbours)):
        sums, window = _with_window(sums, slide)
        windows.append(registers.copied(window, lane))
    fetches = [x for x in registers.fetches(sums.step) if not _is_register(x)]
    sums, copies = registers.loaded(sums, fetches, lane)
    steps = registers.after(windows + copies, registers.unrolled(replace(sums, start=sums.cell)))
    parts = start, replace(steps, loops=loops(rows)), registers.stored(finish, lane)
    return Group((), parts, (acc.buffer,))


def _is_register(fetch: Expr) -> bool:
    return all(buffer.scope == "local" for buffer in trees.buffers(fetch))


def _with_window(stage: Stage, slide: _Slide) -> tuple[Stage, Stage]:
    """The stage reading a window that its neighbours share, and the copy that fills it."""
    fetch, axis, tap, step = slide
    place = Axis.named("place", (axis.size - 1) * step + tap.size)
    others = (x for x in stage.reduced + stage.spatial if x not in (axis, tap))
    axes = (place, *used_by(fetch, others))
    cell = registers.register_for(fetch, axes)
    value = indexes.substituted(fetch, {axis.var: build.const(0), tap.var: place.var})
    read = indexes.substituted(cell, {place.var: build.add(build.mul(axis.var, step), tap.var)})
    return registers.replaced(stage, fetch, read), Stage.pointwise(axes, cell, value)

"""The moves that give a stage's points to blocks and threads."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tirlint import ir
from tirlint.ir import Expr, LoopKind, build
from tirlint.ir.build import ceil_div
from tirlint.ir.threads import AXES, is_shared
from tirlint.optimizer import indexes
from tirlint.optimizer.schedule import Group, Loop, Schedule
from tirlint.optimizer.stages import Axes, Axis, Stage, position, volume
from tirlint.transform.declined import require

MAX_GRID_ROWS = 65_535
"""Along `blockIdx.y` and `blockIdx.z`."""


@dataclass(frozen=True, slots=True)
class Context:
    multiprocessors: int
    fast_math: bool


def digits(axes: Sequence[Axis], number: Expr) -> dict[ir.Var, Expr]:
    """The point that has this number in row-major order. Only the first axis may be symbolic."""
    quotients = [build.floordiv(number, volume(axes[at + 1 :])) for at in range(len(axes))]
    return {
        axis.var: build.floormod(quotient, axis.size) if at else quotient
        for at, (axis, quotient) in enumerate(zip(axes, quotients, strict=True))
    }


def fuse(stage: Stage, axes: Axes, name: str) -> tuple[Stage, Axis]:
    """The stage over one axis in place of these, and that axis. For none, it is a spatial one."""
    fused = Axis.named(name, build.product(axis.stop for axis in axes))
    if not axes:
        return replace(stage, spatial=(*stage.spatial, fused)), fused
    return stage.over(axes, (fused,), digits(axes, fused.var)), fused


def fusable(axes: Axes) -> tuple[Axes, Axes]:
    """The axes before the last symbolic one, and the rest, which `fuse` can take."""
    cut = max((at for at, axis in enumerate(axes) if not axis.is_static), default=0)
    return axes[:cut], axes[cut:]


def on_grid(stage: Stage, axes: Axes) -> tuple[Stage, Axes]:
    """What one block does, and the axes of a grid that stands for these: `blockIdx.x` is last."""
    units = [axis for axis in axes if axis.is_static and axis.size == 1]
    stage = stage.over(units, (), {x.var: build.const(0) for x in units}) if units else stage
    axes = tuple(axis for axis in axes if axis not in units)
    if not 0 < len(axes) <= len(AXES) or any(
        x.least != x.size or x.size > MAX_GRID_ROWS for x in axes[:-1]
    ):
        symbolic = sorted((x for x in axes if not x.is_static), key=lambda axis: axis.size)
        require(len(symbolic) <= len(AXES), "it has more symbolic sizes than a grid has axes")
        stage, last = fuse(stage, (*symbolic[-1:], *(x for x in axes if x.is_static)), "block")
        axes = (*symbolic[:-1], last)
    return stage.inside(axes), axes


def dealt(stage: Stage, axes: Axes, thread: Axis) -> tuple[Stage, Axis]:
    """One thread's share of these static axes, whose points go to the threads in turn.

    A turn takes whole runs of the last axis, so that a thread keeps its place in them.
    """
    run = axes[-1].size
    busy = thread.size // run * run or thread.size
    turn = Axis.named("turn", ceil_div(volume(axes), busy))
    number = build.add(build.mul(turn.var, busy), thread.var)
    tests = [build.lt(thread.var, busy)] * (busy < thread.size)
    tests += [build.lt(number, volume(axes))] * bool(volume(axes) % busy)
    stage = replace(stage, domain=(*stage.domain, *tests))
    return stage.over(axes, (turn,), digits(axes, number)), turn


def shared(name: str, dtype: ir.DType, layout: Sequence[Axes], spare: int = 0) -> ir.Load:
    """The cell at the axes' point, in a block's new buffer. Its rows end in `spare` cells.

    It has a dimension for each group of axes, since flat subscripts that divide are slow to prove.
    """
    *rows, last = map(volume, layout)
    shape = tuple(map(build.const, (*rows, last + spare)))
    buffer = ir.Buffer(name, dtype, shape, ir.Origin.ALLOCATED, "shared")
    return build.load(buffer, [position(axes) for axes in layout])


def launch(
    grid: Axes, thread: Axis, parts: Sequence[Schedule], scratch: Sequence[ir.Buffer] = ()
) -> Group:
    """Each thread runs the parts. A grid that would be empty is not launched."""
    tags = (f"blockIdx.{name}" for name in reversed(AXES[: len(grid)]))
    blocks = tuple(Loop(axis, LoopKind.THREAD, tag) for axis, tag in zip(grid, tags, strict=True))
    own = tuple(buffer for buffer in scratch if not is_shared(buffer))
    threads = Group((Loop(thread, LoopKind.THREAD, "threadIdx.x"),), tuple(parts), own)
    kernel = Group(blocks, (threads,), tuple(filter(is_shared, scratch)))
    return Group((), (kernel,), (), indexes.undecided(build.le(1, axis.stop) for axis in grid))

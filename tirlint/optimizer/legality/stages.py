"""Statements that fill one buffer store the right value in each cell, and miss none."""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import prod

from tirlint import ir
from tirlint.arith import Linear
from tirlint.ir import Body, Expr, build, trees
from tirlint.ir.expressions import between
from tirlint.optimizer.computation import Axes, Axis, Computation, box, position, volume
from tirlint.optimizer.indexes import is_index, linear
from tirlint.optimizer.legality.cells import StridedLayout, cells_of
from tirlint.optimizer.legality.values import GuardedBox, ranges_of, require
from tirlint.optimizer.legality.writes import Chain, LoopContext, Write, writes_of
from tirlint.optimizer.nests import digits, elements
from tirlint.optimizer.padding import idle

_EACH_CELL = "the new nest stores to each cell once"
_EACH_TERM = "the new loops take each term once, in order"
_VALUE = "each stored value is the same"


@dataclass(frozen=True, slots=True)
class Stored:
    writes: list[Write]
    cells: int
    spare: int  # Those of `cells` that hold no point.


def prove_stage(
    computation: Computation, body: Body, context: LoopContext, *, scratch: bool = False
) -> Stored:
    """The statements compute the outputs. Only in `scratch` may they store to other cells too."""
    layout, output = StridedLayout(computation.cell, computation.spatial), computation.output
    require(not scratch or linear(layout.first) == Linear(), "scratch starts at its first cell")
    size = elements(output) if scratch else layout.size
    writes = writes_of(body, context)
    cells = count = 0
    for write in writes:
        require(write.buffer is output, "each stage stores to its own buffer")
        offset = build.sub(write.cell, layout.first)
        cells |= cells_of(offset, write.ranges, size)
        count += prod(map(len, write.ranges.values()))
        here = computation.substituted(layout.point(offset, write.ranges))
        _prove_value(here, write, GuardedBox({**context.ranges, **write.ranges}))
    offset = build.sub(computation.cell, layout.first)
    wanted = cells_of(offset, ranges_of(computation.spatial), size)
    # A copy may store one value twice, but an update may not, and nor may two threads.
    updates = any(load.buffer is output for load in trees.find(ir.Load, *computation.expressions))
    once = count == cells.bit_count() or not (updates or any(w.parallel for w in writes))
    require(once and (cells & wanted if scratch else cells) == wanted, _EACH_CELL)
    return Stored(writes, cells, cells ^ wanted)


def _prove_value(computation: Computation, write: Write, region: GuardedBox) -> None:
    if write.chain is None:
        require(computation.is_pointwise or volume(computation.reduced) == 1, _EACH_TERM)
        only = {axis.var: build.const(0) for axis in computation.reduced}
        total = computation.given(trees.substitute(computation.step, only), computation.start)
    else:
        total = write.chain.total
        require(region.equal(computation.start, write.chain.start), "each sum starts the same")
        _prove_steps(computation, write.chain, region)
    require(region.equal(computation.given(computation.result, total), write.value), _VALUE)


def _prove_steps(computation: Computation, chain: Chain, region: GuardedBox) -> None:
    axes, point = _counters(computation.reduced, chain)
    here = computation.substituted(point)
    region = GuardedBox({**region.ranges, **ranges_of(axes)})
    ends = [(build.int_value(loop.start), build.int_value(loop.stop)) for loop in chain.loops]
    if chain.guards or ends != [(0, axis.extent) for axis in axes]:
        limits = (test for loop in chain.loops for test in between(loop.var, loop.start, loop.stop))
        taken = build.all_of([*limits, *chain.guards])
        require(is_index(taken), _EACH_TERM)
        anywhere = GuardedBox(
            {var: r for var, r in region.ranges.items() if var not in ranges_of(axes)}
        )
        require(anywhere.where(taken).implies(build.all_of(box(axes))), _EACH_TERM)
        require(region.where(build.negate(taken)).implies(idle(here)), _EACH_TERM)
        region = region.where(taken)
        if region.is_empty():
            return
    require(region.equal(here.given(here.step, chain.total), chain.step), "each step is the same")


def _counters(reduced: Axes, chain: Chain) -> tuple[Axes, dict[ir.Var, Expr]]:
    """The range of each loop if no term is left out, and the term that the loops are at."""
    if len(chain.loops) == len(reduced):
        axes = tuple(replace(a, var=loop.var) for a, loop in zip(reduced, chain.loops, strict=True))
        return axes, {old.var: new.var for old, new in zip(reduced, axes, strict=True)}
    stops = [build.int_value(loop.stop) for loop in chain.loops]
    axes = tuple(
        Axis(loop.var, n) for loop, n in zip(chain.loops, stops, strict=True) if n and n > 0
    )
    require(len(axes) == len(stops) and volume(axes) == volume(reduced), _EACH_TERM)
    return axes, digits(position(axes), reduced)

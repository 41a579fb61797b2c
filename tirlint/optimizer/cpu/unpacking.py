"""The recipe for a few rows times quantized weights, which are unpacked in registers.

    for each tile of outputs:                     in parallel
        for each group of weights:                those that share a scale
            for each vector of words in it:
                for each field of a word:         unrolled, so that its shift is a constant
                    group[tile] += x * unpacked
            acc[tile] += group[tile] * scale      under fast math; else each weight is scaled
        output = result(acc)

Vectors run along the words as they lie. Where that is the reduced axis, each lane sums a share.
"""

from __future__ import annotations

from dataclasses import replace
from functools import reduce
from math import prod

from tirlint import ir
from tirlint.ir import Expr, LoopKind, Op, build, trees
from tirlint.optimizer import staging
from tirlint.optimizer.cpu.cycles import Context
from tirlint.optimizer.cpu.products import products
from tirlint.optimizer.cpu.sweeps import after, can_repack, in_registers
from tirlint.optimizer.cpu.words import fields_in, word_in
from tirlint.optimizer.lift.axes import simplified
from tirlint.optimizer.schedule import Group, Loop, Loops, Nest, Plan, Schedule, loops
from tirlint.optimizer.stages import Axes, Axis, Stage, stride, used_by, volume

MAX_ROWS = 8
"""With more, it pays to unpack the weights into a panel."""

TILE_ROWS, TILE_VECTORS = 4, 4


def _rows_of(stage: Stage, weights: Expr) -> Axes:
    return tuple(axis for axis in stage.in_output_order() if not used_by(weights, [axis]))


def quantized_product(stage: Stage, weights: Expr, context: Context) -> Plan:
    """This recipe for a few rows, and the packed one for more. A symbolic count gets both."""
    rows = _rows_of(stage, weights)
    least, symbolic = prod(axis.least for axis in rows), [x for x in rows if not x.is_static]
    if least > MAX_ROWS or len(symbolic) > 1:  # No proof follows a test on a product of sizes.
        return context.cheapest(products(stage, context))
    if not symbolic:
        return _Unpacking(stage, weights, context).plan()
    as_given = replace(context, constants=frozenset())  # Two layouts would double the weights.
    few = _Unpacking(stage, weights, as_given).plan()
    many = as_given.cheapest(products(stage, as_given))
    is_few = build.le(symbolic[0].stop, MAX_ROWS // least)
    versions = (
        Group((), (plan.schedule,), guards=(test,))
        for plan, test in ((few, is_few), (many, build.negate(is_few)))
    )
    summary = f"{many.summary}; up to {MAX_ROWS} rows, {few.summary}"
    return Plan(Group((), tuple(versions)), summary, few.reorders or many.reorders)


class _Unpacking:
    """`stage` changes as the recipe goes on."""

    def __init__(self, stage: Stage, weights: Expr, context: Context) -> None:
        self.stage, self.context = stage, context
        self.rows, self.fields = _rows_of(stage, weights), fields_in(weights, stage.axes)
        self.copies: list[Stage] = []
        self.lanes = context.target.vector_bytes // max(stage.total.dtype.bytes, 4)

    @property
    def term(self) -> Expr:
        return self.stage.required_term()[1]

    @property
    def word(self) -> ir.Load:
        word = word_in(self.term, self.stage.axes)
        assert word is not None
        return word

    def plan(self) -> Plan:
        axis = self._long_run(self._vector_axis())
        lanes = min(self.lanes, staging.floor_power_of_two(axis.size))
        self.stage, _, lane = staging.split(self.stage, axis, lanes)
        self.stage = simplified(self.stage)
        outer, side = self._tile(lane)
        self._repack(lane, outer, side)
        stage, vector = self.stage.inside(outer), self.stage.total.dtype.with_lanes(lanes)
        tile = loops(side, LoopKind.UNROLLED)
        lanewise = (*tile, Loop(lane, LoopKind.VECTORIZED))
        if lane in stage.spatial:
            schedule = replace(self._summed(stage, lanewise), loops=loops(outer))
        else:
            cell = staging.scratch("partial", stage.total.dtype, (*side, lane))
            partial, rest = staging.factored(stage, (lane,), cell)
            parts = self._summed(partial, lanewise), in_registers(rest, (), tile)
            schedule = Group(loops(outer), parts, (cell.buffer,))
        schedule = replace(schedule, guards=staging.at_first(stage.domain, (*side, lane)))
        summary = f"a quantized product, unpacked along `{axis.var.name}` in {vector}"
        return Plan(after(self.copies, schedule, self.context), summary, self.context.fast_math)

    def _vector_axis(self) -> Axis:
        """The words are read as they lie, unless they can be laid out at no cost."""
        word, stage = self.word, self.stage
        *_, column = used_by(word, stage.in_output_order())
        may_sum = self.context.fast_math and not self._is_free_to_repack(word)
        dense = (x for x in stage.axes if stride(word, x) == 1 and (may_sum or x in stage.spatial))
        return next(dense, column)

    def _is_free_to_repack(self, load: ir.Load) -> bool:
        return self.context.is_constant(load) and can_repack(load, used_by(load, self.stage.axes))

    def _long_run(self, axis: Axis) -> Axis:
        """Joined with the axes that go on where it ends in the words, to fill whole vectors."""
        while axis.is_static and axis.size % self.lanes and (step := stride(self.word, axis)):
            kin = self.stage.spatial if axis in self.stage.spatial else self.stage.reduced
            outer = next((x for x in kin if stride(self.word, x) == step * axis.size), None)
            if outer is None or (kin is self.stage.reduced and not self.context.fast_math):
                break
            stage, axis = staging.joined(self.stage, outer, axis)
            self.stage = simplified(stage)
        return axis

    def _tile(self, lane: Axis) -> tuple[Axes, Axes]:
        """The axes that number the tiles, with the rows innermost, and those within a tile."""
        order = [x for x in self.stage.in_output_order() if x is not lane]
        side = [x for x in order if x in self.fields]
        columns = [x for x in order if x not in (*side, *self.rows)]
        rows = list(self.rows)
        for axes, most in ((rows, TILE_ROWS), (columns, 2 * TILE_VECTORS)):
            most = min(TILE_VECTORS, most // volume(side))
            if axes and axes[-1].is_static and most > 1:
                factor = staging.even_factor(axes[-1], most)
                self.stage, axes[-1], inner = staging.split(self.stage, axes[-1], factor)
                side.append(inner)
        return (*columns, *rows), tuple(side)

    def _repack(self, lane: Axis, outer: Axes, side: Axes) -> None:
        """Constants, each in its own type, and the factor that all columns share."""
        columns = set(used_by(self.word, self.stage.spatial))
        factors = trees.joined_by(self.term, Op.MUL)
        shared = [x for x in factors if columns.isdisjoint(used_by(x, self.stage.axes))]
        ready = [x for x in shared if type(x) is ir.Load and stride(x, lane) in (0, 1)]
        operands = [x for x in shared if x not in ready and used_by(x, self.stage.reduced)]
        if lane in self.stage.spatial:
            loads = (x for x in trees.find(ir.Load, self.term) if stride(x, lane))
            operands += (x for x in loads if self.context.is_constant(x))
        for operand in operands:
            layout = used_by(operand, (*outer, *self._steps(self.stage, lane), *side, lane))
            cell = staging.scratch("packed", operand.dtype, layout)
            copy, self.stage = staging.packed(self.stage, operand, cell, layout)
            self.copies.append(copy)

    def _steps(self, stage: Stage, lane: Axis) -> Axes:
        """The reduced axes in the order that they run in."""
        steps = (axis for axis in stage.reduced if axis is not lane)
        return tuple(sorted(steps, key=lambda x: self.context.fast_math and x in self.fields))

    def _summed(self, stage: Stage, tile: Loops) -> Group:
        axes = [loop.axis for loop in tile]
        steps = tuple(
            Loop(axis, LoopKind.UNROLLED if axis in self.fields else LoopKind.SERIAL)
            for axis in self._steps(stage, axes[-1])
        )
        total = staging.scratch("acc", stage.total.dtype, axes, "local")
        sums, finish = staging.buffered(stage, total)
        grouped = self._in_groups(sums, steps, tile) if self.context.fast_math else None
        parts = *(grouped or [Nest(sums, steps + tile)]), Nest(finish, tile)
        return Group((), parts, (total.buffer,))

    def _in_groups(self, sums: Stage, steps: Loops, tile: Loops) -> list[Schedule] | None:
        """With the factors that the last steps leave as they are taken out of those steps' sum."""
        axes = tuple(loop.axis for loop in steps)
        parts = list(trees.joined_by(sums.required_term()[1], Op.MUL))
        scales = [x for x in parts if not used_by(x, axes[-1:])]
        if not 0 < len(scales) < len(parts):
            return None
        scale, term = (
            reduce(build.mul, x) for x in (scales, [x for x in parts if x not in scales])
        )
        cut = max((axes.index(axis) + 1 for axis in used_by(scale, axes)), default=0)
        cell = staging.scratch("group", scale.dtype, [loop.axis for loop in tile], "local")
        zero, step = build.const(0, scale.dtype), build.add(sums.total, term)
        group = replace(sums, reduced=axes[cut:], cell=cell, start=zero, step=step)
        update = build.add(sums.cell, build.mul(cell, scale))
        exists = sums.domain + staging.at_first(sums.when, axes[cut:])
        start = Stage.pointwise(sums.spatial, sums.cell, sums.start, sums.domain)
        scaled = Stage.pointwise(sums.spatial, sums.cell, update, exists)
        both = Nest(group, steps[cut:] + tile), Nest(scaled, tile)
        return [Nest(start, tile), Group(steps[:cut], both, (cell.buffer,))]

"""The panel schedule, for sums of products in which both factors are reused.

    for each block of outputs:                    in parallel
        for each block of the reduction:          in order
            panel[step, column] = right factor    padding, strides and casts end here
            for each register tile:
                sums[tile] += left[row, step] * panel[step, column], step by step
        output = result(sums)

Vectors are always whole: the spare columns hold zeros, and never leave `sums`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tirlint import ir
from tirlint.ir import Body, Expr, build, trees
from tirlint.optimizer.blocking import Blocks, Packing, Panels, matrix, round_up
from tirlint.optimizer.computation import Axes, Axis, Computation, volume
from tirlint.optimizer.nests import elements, nested, scoped, stage
from tirlint.optimizer.sweep import build_sweep, plan_sweep
from tirlint.optimizer.tiles import Operands, Tiles
from tirlint.targets import Target

_NOTHING = stage(), stage()


def build_panels(plan: Panels, target: Target) -> Body:
    return _Builder(plan, target).nest()


class _Builder:
    """Scratch is made ready by two stages: zeros for its spare cells, and then its values."""

    def __init__(self, plan: Panels, target: Target) -> None:
        self.plan, self.target, self.product = plan, target, plan.product
        self.rows, self.columns, self.depth = plan.rows, plan.columns, plan.depth
        self.outer = self.product.batch + self.columns.outer + self.rows.outer
        self.values = {**self.rows.values, **self.columns.values, **self.depth.values}
        self.computation = self.product.computation.substituted(self.values)
        self.packed, self.panel, self.sums = plan.scratch
        # An integer sum starts from zero and takes in its start at the end.
        element = self.sums.dtype
        self.start = self.computation.start if element.is_float else build.const(0, element)

    def nest(self) -> Body:
        plan, panel, sums = self.plan, self.panel.buffer, self.sums.buffer
        left = trees.substitute(self.packed or self.product.left, self.values)
        assert isinstance(left, ir.Load)
        in_registers = isinstance(self.start, ir.Const) and volume(self.depth.outer) == 1
        start = self.start if in_registers else None
        tiles = Tiles(plan, Operands(left, panel, sums, plan.pitch, start))
        by_block, alone = plan.left is Packing.BY_BLOCK, volume(self.outer) == 1
        steps = (
            *(self._pack_left() if by_block else _NOTHING),
            *self._pack_right(),
            stage(tiles.statements(parallel=alone)),
        )
        block = (
            *map(ir.Declare, [panel, sums, *[left.buffer] * by_block]),
            *(_NOTHING if in_registers else self._initialize()),
            stage(nested(self.depth.outer, steps)),
            stage(self._finish()),
        )
        body = nested(self.outer, block, parallel=True)
        if plan.left is Packing.AT_ONCE:
            return scoped((ir.Declare(left.buffer), *self._pack_left(), *body))
        return scoped(body) if alone else body

    def _pack_left(self) -> Body:
        assert self.packed is not None
        product, packed, (cell,) = self.product, self.packed.buffer, self.packed.indices
        spare_rows = any(size % product.row_multiple for size in self.rows.sizes)
        zeros = self._filled(packed, build.const(0, packed.dtype)) if spare_rows else ()
        if self.plan.left is Packing.AT_ONCE:
            copy = self._copy((), packed, cell, product.left, product.rows + product.depth)
        else:
            value = trees.substitute(product.left, self.values)
            copy = self._copy([self.rows, self.depth], packed, cell, value)
        return stage(zeros), stage(copy)

    def _pack_right(self) -> Body:
        panel, (cell,), width = self.panel.buffer, self.panel.indices, self.plan.tile_columns
        value = trees.substitute(self.product.right, self.values)
        copy = stage(self._copy([self.depth, self.columns], panel, cell, value))
        if not any(size % width for size in self.columns.sizes):
            return stage(), copy
        step, spare = Axis.named("step", self.depth.size), Axis.named("spare", width)
        last_tile = self.columns.by_block(*(round_up(n, width) - width for n in self.columns.sizes))
        cell = build.add(matrix((step,), self.plan.pitch, (spare,)), last_tile)
        return stage(self._copy((), panel, cell, build.const(0, panel.dtype), (step, spare))), copy

    def _initialize(self) -> Body:
        sums, (cell,) = self.sums.buffer, self.sums.indices
        if isinstance(self.start, ir.Const):
            return stage(), stage(self._filled(sums, self.start))
        starts = self._copy([self.rows, self.columns], sums, cell, self.start)
        return stage(self._filled(sums, build.const(0, sums.dtype))), stage(starts)

    def _finish(self) -> Body:
        computation = self.computation
        total = build.cast(self.sums, computation.total.dtype)
        if total.dtype.is_integer:
            total = build.add(computation.start, total)
        value = computation.given(computation.result, total)
        return self._copy([self.rows, self.columns], computation.output, computation.cell, value)

    def _filled(self, buffer: ir.Buffer, value: Expr) -> Body:
        cells = Axis.named("cell", elements(buffer))
        return self._copy((), buffer, cells.var, value, (cells,))

    def _copy(
        self, blocks: Sequence[Blocks], to: ir.Buffer, cell: Expr, value: Expr, axes: Axes = ()
    ) -> Body:
        """Store the value at each point of `axes` and of the current blocks."""
        if not blocks:
            around = self.outer + self.depth.outer
            single = {axis.var: build.const(0) for axis in around if axis.extent == 1}
            copy = Computation.pointwise(axes, to, cell, value).substituted(single)
            overlap = to is not self.computation.output
            return build_sweep(plan_sweep(copy, self.target, around, overlap=overlap))
        first, *rest = blocks
        full = self._copy(rest, to, cell, value, axes + first.inner)
        if first.last_chunk == first.chunk:
            return full
        last = build.const(first.number.extent - 1)
        cell, value = (trees.substitute(expr, {first.number.var: last}) for expr in (cell, value))
        short = (replace(first.inner[0], extent=first.last_chunk), *first.inner[1:])
        tail = self._copy(rest, to, cell, value, axes + short)
        return (ir.If(build.lt(first.number.var, last), full, tail),)

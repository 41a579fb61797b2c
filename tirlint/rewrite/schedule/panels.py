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
from tirlint.rewrite.schedule.blocking import Blocks, Packing, Panels, round_up, spaced
from tirlint.rewrite.schedule.computation import Axes, Axis, Computation, position, volume
from tirlint.rewrite.schedule.nests import Nest, elements, nested, scoped, scratch
from tirlint.rewrite.schedule.sweep import build_sweep, plan_sweep
from tirlint.rewrite.schedule.tiles import Operands, Tiles
from tirlint.targets import Target


def build_panels(plan: Panels, target: Target) -> Nest:
    return _Builder(plan, target).nest()


def _matrix(rows: Axes, pitch: int, columns: Axes) -> Expr:
    return build.add(build.mul(position(rows), pitch), position(columns))


class _Builder:
    def __init__(self, plan: Panels, target: Target) -> None:
        self.plan, self.target, self.product = plan, target, plan.product
        self.rows, self.columns, self.depth = plan.rows, plan.columns, plan.depth
        self.outer = self.product.batch + self.columns.outer + self.rows.outer
        self.values = {**self.rows.values, **self.columns.values, **self.depth.values}
        self.computation = self.product.computation.substituted(self.values)
        element = self.product.sums.element
        height = round_up(self.rows.size, self.product.row_multiple)
        self.pitch = spaced(round_up(self.columns.size, plan.tile_columns), element)
        self.panel = scratch("panel", self.product.right.dtype, self.depth.size * self.pitch)
        self.sums = scratch("sums", element, height * self.pitch)
        self.sum_cell = _matrix(self.rows.inner, self.pitch, self.columns.inner)
        # An integer sum starts from zero and takes in its start at the end.
        self.start = self.computation.start if element.is_float else build.const(0, element)

    def nest(self) -> Nest:
        left, packing = self._left()
        in_registers = isinstance(self.start, ir.Const) and volume(self.depth.outer) == 1
        start = self.start if in_registers else None
        tiles = Tiles(self.plan, Operands(left, self.panel, self.sums, self.pitch, start))
        by_block, alone = self.plan.left is Packing.BY_BLOCK, volume(self.outer) == 1
        steps = (*packing * by_block, *self._pack_right(), *tiles.statements(parallel=alone))
        block = (
            *map(ir.Declare, [self.panel, self.sums, *[left.buffer] * by_block]),
            *(() if in_registers else self._initialize()),
            *nested(self.depth.outer, steps),
            *self._finish(),
        )
        body = nested(self.outer, block, parallel=True)
        if self.plan.left is Packing.AT_ONCE:
            body = scoped((ir.Declare(left.buffer), *packing, *body))
        elif alone:
            body = scoped(body)
        return Nest(body, (tiles.walk(),))

    def _left(self) -> tuple[ir.Load, Body]:
        """How a tile reads the left factor, and what packs it first."""
        product, plan = self.product, self.plan
        here = trees.substitute(product.left, self.values)
        if plan.left is Packing.NONE:
            assert isinstance(here, ir.Load)
            return here, ()
        at_once = plan.left is Packing.AT_ONCE
        rows = product.rows if at_once else self.rows.inner
        depth = product.depth if at_once else self.depth.inner
        if product.rows_side_by_side:
            pitch = spaced(volume(rows) + product.row_multiple - 1, here.dtype)
            cell, size = _matrix(depth, pitch, rows), volume(depth) * pitch
        else:
            pitch = spaced(volume(depth), here.dtype) if volume(depth) >= 256 else volume(depth)
            cell, size = _matrix(rows, pitch, depth), volume(rows) * pitch
        packed = scratch("packed", here.dtype, size)
        spare_rows = any(size % product.row_multiple for size in self.rows.sizes)
        packing = self._filled(packed, build.const(0, here.dtype)) if spare_rows else ()
        if at_once:
            packing += self._copy((), packed, cell, product.left, rows + depth)
        else:
            packing += self._copy([self.rows, self.depth], packed, cell, here)
        return build.load(packed, [trees.substitute(cell, self.values)]), packing

    def _pack_right(self) -> Body:
        cell = _matrix(self.depth.inner, self.pitch, self.columns.inner)
        value = trees.substitute(self.product.right, self.values)
        packing = self._copy([self.depth, self.columns], self.panel, cell, value)
        width = self.plan.tile_columns
        if not any(size % width for size in self.columns.sizes):
            return packing
        step, spare = Axis.named("step", self.depth.size), Axis.named("spare", width)
        last_tile = self.columns.by_block(*(round_up(n, width) - width for n in self.columns.sizes))
        cell = build.add(_matrix((step,), self.pitch, (spare,)), last_tile)
        zero = build.const(0, self.panel.dtype)
        return self._copy((), self.panel, cell, zero, (step, spare)) + packing

    def _initialize(self) -> Body:
        if isinstance(self.start, ir.Const):
            return self._filled(self.sums, self.start)
        starts = self._copy([self.rows, self.columns], self.sums, self.sum_cell, self.start)
        return self._filled(self.sums, build.const(0, self.sums.dtype)) + starts

    def _finish(self) -> Body:
        computation = self.computation
        total = build.cast(build.load(self.sums, [self.sum_cell]), computation.total.dtype)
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
            return build_sweep(plan_sweep(copy, self.target, around, overlap=overlap)).body
        first, *rest = blocks
        full = self._copy(rest, to, cell, value, axes + first.inner)
        if first.last_chunk == first.chunk:
            return full
        last = build.const(first.number.extent - 1)
        cell, value = (trees.substitute(expr, {first.number.var: last}) for expr in (cell, value))
        short = (replace(first.inner[0], extent=first.last_chunk), *first.inner[1:])
        tail = self._copy(rest, to, cell, value, axes + short)
        return (ir.If(build.lt(first.number.var, last), full, tail),)

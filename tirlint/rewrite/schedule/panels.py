"""The panel schedule, for sums of products in which both factors are reused.

    for each block of outputs:                    in parallel
        for each block of the reduction:          in order
            panel[step, column] = right factor    padding, strides and casts end here
            for each register tile:
                sums[tile] += left[row, step] * panel[step, column], step by step
        output = result(sums)

Tiles are always whole: spare columns are zeros, and spare rows repeat the last.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tirlint import ir
from tirlint.ir import Body, Expr, build, trees
from tirlint.rewrite.schedule import indexes, nests
from tirlint.rewrite.schedule.blocking import Blocks, Panels, ceil_div, round_up, spaced
from tirlint.rewrite.schedule.computation import Axes, Axis, Computation, position, volume
from tirlint.rewrite.schedule.nests import Loop, Nest, Walk, nested, scratch
from tirlint.rewrite.schedule.products import QUAD
from tirlint.rewrite.schedule.sweep import build_sweep, plan_sweep
from tirlint.targets import Target


def build_panels(plan: Panels, target: Target) -> Nest:
    return _Builder(plan, target).nest()


class _Builder:
    def __init__(self, plan: Panels, target: Target) -> None:
        self.plan, self.target, self.product = plan, target, plan.product
        self.rows, self.columns, self.depth = plan.rows, plan.columns, plan.depth
        self.outer = self.product.batch + self.columns.outer + self.rows.outer
        self.values = {**self.rows.values, **self.columns.values, **self.depth.values}
        self.computation = self.product.computation.substituted(self.values)
        element = self.product.sums.element
        self.width = round_up(self.columns.size, plan.tile_columns)
        self.height = round_up(self.rows.size, plan.tile_rows)
        self.pitch = spaced(self.width, element)
        self.panel = scratch("panel", self.product.right.dtype, self.depth.size * self.pitch)
        self.sums = scratch("sums", element, self.height * self.pitch)
        self.sum_cell = self._matrix(self.rows.inner, self.pitch, self.columns.inner)
        # An integer sum starts from zero and takes in its start at the end.
        self.start = self.computation.start if element.is_float else build.const(0, element)

    @staticmethod
    def _matrix(rows: Axes, pitch: int, columns: Axes) -> Expr:
        return build.add(build.mul(position(rows), pitch), position(columns))

    def nest(self) -> Nest:
        plan = self.plan
        packed, packing, left = self._left()
        at_once = plan.left == "at once"
        steps = self._steps(left)
        per_depth = (*(() if at_once else packing), *self._pack_right(), *self._tiles(left, steps))
        buffers = [self.panel, self.sums, *([] if at_once else packed)]
        block = (
            *map(ir.Declare, buffers),
            *self._initialize(),
            *nested(self.depth.outer, per_depth),
            *self._finish(),
        )
        body = nested(self.outer, block, parallel=True)
        if at_once:
            body = (*map(ir.Declare, packed), *packing, *body)
        return Nest(nests.scoped(body) if at_once or volume(self.outer) == 1 else body, (steps[0],))

    # Copies

    def _copy(self, blocks: Sequence[Blocks], to: ir.Buffer, cell: Expr, value: Expr) -> Body:
        """Store the value at each point of the current blocks, of which the last may be short."""

        def variant(
            pending: Sequence[Blocks], axes: Axes, around: Axes, known: dict[ir.Var, Expr]
        ) -> Body:
            if not pending:
                copy = Computation.pointwise(axes, to, cell, value).substituted(known)
                return build_sweep(plan_sweep(copy, self.target, around)).body
            first, *rest = pending
            if first.last_chunk == first.chunk:
                return variant(rest, axes + first.inner, around, known)
            number, short = first.number, replace(first.inner[0], extent=first.last_chunk)
            last = {**known, number.var: build.const(number.extent - 1)}
            full = variant(rest, axes + first.inner, around, known)
            tail = variant(rest, (*axes, short, *first.inner[1:]), around, last)
            return (ir.If(build.lt(number.var, number.extent - 1), full, tail),)

        around = self.outer + self.depth.outer
        single = {axis.var: build.const(0) for axis in around if axis.extent == 1}
        return variant(blocks, (), around, single)

    def _zeros(self, buffer: ir.Buffer) -> Body:
        cells = Axis.named("cell", build.int_value((buffer.shape or ())[0]) or 0)
        return self._sweep((cells,), buffer, cells.var, build.const(0, buffer.dtype))

    def _sweep(self, axes: Axes, to: ir.Buffer, cell: Expr, value: Expr) -> Body:
        copy = Computation.pointwise(axes, to, cell, value)
        return build_sweep(plan_sweep(copy, self.target, self.outer)).body

    def _left(self) -> tuple[list[ir.Buffer], Body, Expr]:
        """The left factor's buffer if it has one, what fills it, and how a tile reads it."""
        product, plan = self.product, self.plan
        if plan.left == "in place":
            return [], (), trees.substitute(product.left, self.values)
        at_once = plan.left == "at once"
        rows = product.rows if at_once else self.rows.inner
        depth = product.depth if at_once else self.depth.inner
        dtype = product.left.dtype
        if product.is_dot:  # Rows lie side by side, so that one load brings four.
            pitch = spaced(volume(rows) + plan.tile_rows, dtype)
            cell, size = self._matrix(depth, pitch, rows), volume(depth) * pitch
        else:
            pitch = spaced(volume(depth), dtype) if volume(depth) >= 256 else volume(depth)
            cell, size = self._matrix(rows, pitch, depth), volume(rows) * pitch
        packed = scratch("packed", dtype, size)
        filling = self._zeros(packed) if product.is_dot else ()
        if at_once:
            filling += self._sweep(rows + depth, packed, cell, product.left)
        else:
            value = trees.substitute(product.left, self.values)
            filling += self._copy([self.rows, self.depth], packed, cell, value)
        return [packed], filling, build.load(packed, [trees.substitute(cell, self.values)])

    def _pack_right(self) -> Body:
        cell = self._matrix(self.depth.inner, self.pitch, self.columns.inner)
        value = trees.substitute(self.product.right, self.values)
        packing = self._copy([self.depth, self.columns], self.panel, cell, value)
        width = self.plan.tile_columns
        if not any(size % width for size in self.columns.sizes):
            return packing
        step, spare = Axis.named("step", self.depth.size), Axis.named("spare", width)
        last_tile = self.columns.by_block(*(round_up(n, width) - width for n in self.columns.sizes))
        cell = build.add(self._matrix((step,), self.pitch, (spare,)), last_tile)
        return (
            self._sweep((step, spare), self.panel, cell, build.const(0, self.panel.dtype)) + packing
        )

    def _initialize(self) -> Body:
        if isinstance(self.start, ir.Const):
            return ()
        blocks = [self.rows, self.columns]
        return self._zeros(self.sums) + self._copy(blocks, self.sums, self.sum_cell, self.start)

    def _finish(self) -> Body:
        computation = self.computation
        total = build.cast(build.load(self.sums, [self.sum_cell]), computation.total.dtype)
        if total.dtype.is_integer:
            total = build.add(computation.start, total)
        value = computation.given(computation.result, total)
        return self._copy([self.rows, self.columns], computation.output, computation.cell, value)

    # The register tile

    def _steps(self, left: Expr) -> tuple[Walk, tuple[Loop, ...], dict[ir.Var, Expr]]:
        """The loops over a block's steps: as few as the left factor's strides allow."""
        assert isinstance(left, ir.Load)
        depth = self.depth
        runs: list[list[Axis]] = []
        previous = None
        for axis in depth.inner:
            step = indexes.stride(left.indices[0], axis.var) or 0
            if previous == step * axis.extent:
                runs[-1].append(axis)
            else:
                runs.append([axis])
            previous = step
        loops, point, linear = [], {}, {}
        for run in runs:
            counter = Axis.named("k" if len(run) > 1 else run[0].var.name, volume(run))
            last = counter.extent // depth.chunk * depth.last_chunk
            stop = depth.by_block(counter.extent, last if run is runs[0] else counter.extent)
            loops.append(replace(Loop.over(counter), stop=stop))
            point.update(nests.digits(counter.var, tuple(run)))
            linear.update({axis.var: build.const(0) for axis in run} | {run[-1].var: counter.var})
        walked = tuple(
            trees.substitute(depth.values.get(axis.var, axis.var), point) for axis in depth.axes
        )
        return self._walk((*map(Loop.over, depth.outer), *loops), walked), tuple(loops), linear

    def _walk(self, loops: tuple[Loop, ...], point: tuple[Expr, ...]) -> Walk:
        computation = self.product.computation
        if self.product.grouped is None:
            return Walk(computation, loops, point)
        axis, byte = self.product.grouped[0], Axis.named("byte", QUAD)
        at = computation.reduced.index(axis)
        step = build.add(build.mul(point[at], QUAD), byte.var)
        point = (*point[:at], step, *point[at + 1 :])
        inside = build.lt(step, axis.extent)
        return Walk(computation, (*loops, Loop.over(byte)), point, guards=(inside,))

    def _tiles(self, left: Expr, steps: tuple[Walk, tuple[Loop, ...], dict[ir.Var, Expr]]) -> Body:
        plan, (_, loops, linear) = self.plan, steps
        across, down = ir.Var("column_tile", ir.INT32), ir.Var("row_tile", ir.INT32)
        first_row, first_column = (
            build.mul(down, plan.tile_rows),
            build.mul(across, plan.tile_columns),
        )
        offsets, loading, lefts = self._left_values(trees.substitute(left, linear), first_row)
        step = trees.substitute(position(self.depth.inner), linear)
        right_cell = build.add(build.mul(step, self.pitch), first_column)
        sum_cell = build.add(build.mul(first_row, self.pitch), first_column)
        tile = self._tile(loops, loading, lefts, right_cell, sum_cell)

        def over(var: ir.Var, blocks: Blocks, width: int) -> Loop:
            counts = (ceil_div(size, width) for size in blocks.sizes)
            return Loop(var, build.const(0), blocks.by_block(*counts))

        row = (*offsets, *nested([over(across, self.columns, plan.tile_columns)], tile))
        alone = volume(self.outer) == 1
        return nested([over(down, self.rows, plan.tile_rows)], row, parallel=alone)

    def _left_values(self, left: Expr, first_row: Expr) -> tuple[Body, Body, list[Expr]]:
        """Statements for each row of tiles and for each step, and then each row's vector."""
        assert isinstance(left, ir.Load)
        rows, count, sums = self.rows, self.plan.tile_rows, self.product.sums
        origin = {axis.var: build.const(0) for axis in rows.inner}
        base = trees.substitute(left.indices[0], origin)
        if self.product.is_dot:
            quads = [ir.Var("quad", left.dtype.with_lanes(sums.lanes)) for _ in range(count // 4)]
            cells = (build.add(build.add(base, first_row), 4 * at) for at in range(len(quads)))
            loads = (build.load(left.buffer, [nests.run(cell, sums.lanes)]) for cell in cells)
            picks = [ir.Shuffle((q,), (lane,) * 4, q.dtype) for q in quads for lane in range(4)]
            return (), tuple(map(ir.Let, quads, loads)), [*picks]
        strides = [indexes.stride(left.indices[0], axis.var) or 0 for axis in rows.inner]
        even = all(s == strides[-1] * volume(rows.inner[at + 1 :]) for at, s in enumerate(strides))
        whole = not any(size % count for size in rows.sizes)
        offsets, values = [], []
        for at in range(count):
            row = build.add(first_row, at)
            if at and not whole:
                row = build.minimum(row, rows.by_block(*(size - 1 for size in rows.sizes)))
            point = nests.digits(row, rows.inner)
            offset = build.total(
                build.mul(point[a.var], s) for a, s in zip(rows.inner, strides, strict=True)
            )
            offset = build.mul(row, strides[-1]) if even else offset
            if not (even and whole):
                offsets.append(ir.Let(ir.Var(f"row_{at}", ir.INT32), offset))
                offset = offsets[-1].var
            values.append(self.product.spread(build.load(left.buffer, [build.add(offset, base)])))
        return tuple(offsets), (), values

    def _tile(
        self,
        loops: Sequence[Loop],
        loading: Body,
        lefts: list[Expr],
        right_cell: Expr,
        sum_cell: Expr,
    ) -> Body:
        product, lanes, vectors = self.product, self.product.sums.lanes, self.plan.tile_vectors
        registers = scratch("acc", product.sums, len(lefts) * vectors, "local")
        rights = [
            ir.Var(f"right_{at}", self.panel.dtype.with_lanes(lanes)) for at in range(vectors)
        ]
        step: list[ir.Stmt] = [*loading]
        for at, right in enumerate(rights):
            cell = nests.run(build.add(right_cell, at * lanes), lanes)
            step.append(ir.Let(right, build.load(self.panel, [cell])))
        fresh, resumed, saved = [], [], []
        for row, value in enumerate(lefts):
            step.append(ir.Let(left := ir.Var(f"left_{row}", value.dtype), value))
            for at, right in enumerate(rights):
                slot = (build.const(row * vectors + at),)
                cell = nests.run(build.add(sum_cell, row * self.pitch + at * lanes), lanes)
                total = build.load(registers, slot)
                fresh.append(ir.Store(registers, slot, build.broadcast(self.start, lanes)))
                resumed.append(ir.Store(registers, slot, build.load(self.sums, [cell])))
                step.append(ir.Store(registers, slot, product.multiply_add(total, left, right)))
                saved.append(ir.Store(self.sums, (cell,), total))
        begin: Sequence[ir.Stmt] = resumed
        if isinstance(self.start, ir.Const):
            first = build.eq(position(self.depth.outer), 0)
            once = volume(self.depth.outer) == 1
            begin = fresh if once else [ir.If(first, tuple(fresh), tuple(resumed))]
        return (ir.Declare(registers), *begin, *nested(loops, step), *saved)

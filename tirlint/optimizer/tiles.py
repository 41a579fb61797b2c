"""The register tile: a few rows by a few vectors of sums, carried through a panel's steps."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tirlint import ir
from tirlint.ir import Body, Expr, build, trees
from tirlint.optimizer import indexes, nests
from tirlint.optimizer.blocking import Panels, ceil_div, heights
from tirlint.optimizer.computation import Axis, position, volume
from tirlint.optimizer.nests import Loop, nested, reduction


@dataclass(frozen=True, slots=True)
class Operands:
    """Where a block's tiles find their data. Rows of `panel` and of `sums` are `pitch` apart."""

    left: ir.Load  # At a point of the block's rows and steps.
    panel: ir.Buffer
    sums: ir.Buffer
    pitch: int
    start: Expr | None  # What the accumulators start from, if not from `sums`.


class Tiles:
    def __init__(self, plan: Panels, operands: Operands) -> None:
        self.plan, self.product, self.operands = plan, plan.product, operands
        self.loops: list[Loop] = []
        counters: dict[ir.Var, Expr] = {}
        depth = plan.depth
        for run in self._runs():
            counter = Axis.named("k" if len(run) > 1 else run[0].var.name, volume(run))
            last = counter.extent
            if not self.loops:
                last = counter.extent // depth.chunk * depth.last_chunk
            self.loops.append(
                replace(Loop.over(counter), stop=depth.by_block(counter.extent, last))
            )
            counters |= {axis.var: build.const(0) for axis in run} | {run[-1].var: counter.var}
        self.step = trees.substitute(position(depth.inner), counters)
        index = trees.substitute(operands.left.indices[0], counters)
        self.row_strides = [indexes.known_stride(index, axis.var) for axis in plan.rows.inner]
        self.left_cell = trees.substitute(index, {a.var: build.const(0) for a in plan.rows.inner})

    def _runs(self) -> list[list[Axis]]:
        """The steps' axes in groups that the left factor holds evenly spaced: one loop each."""
        runs: list[list[Axis]] = []
        previous = None
        for axis in self.plan.depth.inner:
            stride = indexes.known_stride(self.operands.left.indices[0], axis.var)
            if previous != stride * axis.extent:
                runs.append([])
            runs[-1].append(axis)
            previous = stride
        return runs

    def statements(self, *, parallel: bool) -> Iterator[ir.Stmt]:
        """Every tile of the block, those of each height in a loop of their own."""
        plan, rows = self.plan, self.plan.rows
        full, last = (heights(self.product, size, plan.tile_rows) for size in rows.sizes)
        counts = (ceil_div(size, plan.tile_columns) for size in plan.columns.sizes)
        across = Loop(ir.Var("j", ir.INT32), build.const(0), plan.columns.by_block(*counts))
        for height in sorted(full | last, reverse=True):
            count = rows.by_block(full[height], last[height])
            down = Loop(ir.Var("i", ir.INT32), build.const(0), count)
            above = rows.by_block(_taller(full, height), _taller(last, height))
            first = ir.Let(ir.Var("row", ir.INT32), build.add(build.mul(down.var, height), above))
            offsets, loading, lefts = self._lefts(first.var, height)
            column = build.mul(across.var, plan.tile_columns)
            tile = nested([across], self._tile(first.var, column, loading, lefts))
            yield from nested([down], (first, *offsets, *tile), parallel=parallel)

    def _lefts(self, first: Expr, height: int) -> tuple[Body, Body, list[Expr]]:
        """Statements for each row of tiles and for each step, and then each row's vector."""
        buffer, rows, strides = self.operands.left.buffer, self.plan.rows.inner, self.row_strides
        if self.product.is_dot:
            lanes, cell = self.product.sums.lanes, build.add(self.left_cell, first)
            runs = (nests.run(build.add(cell, at), lanes) for at in range(0, height, lanes))
            loads = [build.load(buffer, [run]) for run in runs]
            lets = tuple(ir.Let(ir.Var("lefts", load.dtype), load) for load in loads)
            picks = [(let.var, (lane,) * lanes) for let in lets for lane in range(lanes)]
            return (), lets, [ir.Shuffle((var,), pick, var.dtype) for var, pick in picks]
        lets = ()
        offsets = [build.mul(build.add(first, at), strides[-1]) for at in range(height)]
        if any(s != strides[-1] * volume(rows[at + 1 :]) for at, s in enumerate(strides)):
            anywhere = build.total(map(build.mul, (axis.var for axis in rows), strides))
            points = (nests.digits(build.add(first, at), rows) for at in range(height))
            cells = (trees.substitute(anywhere, point) for point in points)
            lets = tuple(ir.Let(ir.Var("offset", ir.INT32), cell) for cell in cells)
            offsets = [let.var for let in lets]
        loads = [build.load(buffer, [build.add(offset, self.left_cell)]) for offset in offsets]
        return lets, (), [self.product.spread(load) for load in loads]

    def _tile(self, first_row: Expr, first_column: Expr, loading: Body, lefts: list[Expr]) -> Body:
        product, operands = self.product, self.operands
        lanes, vectors = product.sums.lanes, self.plan.tile_vectors

        def cells(row: Expr, vector: int) -> Expr:
            first = build.total([build.mul(row, operands.pitch), first_column, vector * lanes])
            return nests.run(first, lanes)

        registers = build.scratch("acc", product.sums, len(lefts) * vectors)
        loads = [build.load(operands.panel, [cells(self.step, at)]) for at in range(vectors)]
        rights = [ir.Let(ir.Var("right", load.dtype), load) for load in loads]
        step: list[ir.Stmt] = [*loading, *rights]
        begin, end = [], []
        for row, value in enumerate(lefts):
            step.append(left := ir.Let(ir.Var("left", value.dtype), value))
            for at, right in enumerate(rights):
                slot, cell = build.const(row * vectors + at), cells(build.add(first_row, row), at)
                total, start = build.load(registers, [slot]), operands.start
                start = (
                    build.broadcast(start, lanes) if start else build.load(operands.sums, [cell])
                )
                begin.append(ir.Store(registers, (slot,), start))
                more = product.multiply_add(total, left.var, right.var)
                step.append(ir.Store(registers, (slot,), more))
                end.append(ir.Store(operands.sums, (cell,), total))
        return (ir.Declare(registers), *begin, *reduction(self.loops, step), *end)


def _taller(tiles: Counter[int], height: int) -> int:
    """The rows that are in tiles of more than this height."""
    return sum(rows * count for rows, count in tiles.items() if rows > height)

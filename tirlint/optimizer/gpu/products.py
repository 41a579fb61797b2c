"""The tiled recipe, for sums of products in which both factors are reused.

    for each tile of outputs:                       a block
        shared[0] = the first slice of each factor    padding, strides and casts end here
        for each slice but the last:                in order
            next = the following slice              in flight while the sums run
            acc[row, column] += left[step, row] * right[step, column], step by step
            shared[the other half] = next
        the last slice's steps
        output = result(acc)

Each sum keeps its order. Spare rows and columns hold zeros, and never reach the output.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from tirlint import ir
from tirlint.analysis.gpu.warps import SECTOR_BYTES, WIDEST_ACCESS_BYTES
from tirlint.ir import Expr, LoopKind, Op, build, trees
from tirlint.ir.expressions import operands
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
from tirlint.optimizer.gpu.tiles import Tile, best_tile
from tirlint.optimizer.schedule import Barrier, Group, Nest, Plan, Schedule, loops, shown_sizes
from tirlint.optimizer.stages import Axes, Axis, Stage, position, stride, used_by, volume

MIN_EXTENT = 8
"""With fewer rows, columns or steps, there is too little to share."""

MAX_WINDOW = 16


def product(stage: Stage, context: Context) -> Plan | None:
    match stage.term():
        case Op.ADD, ir.Binary(Op.MUL, first, second) if stage.spatial:
            order = stage.in_output_order()
            owns = [[x for x in order if not used_by(other, [x])] for other in (second, first)]
            if all(owns) and not set(owns[0]) & set(owns[1]):
                owns.sort(key=lambda axes: order.index(axes[-1]))
                rows, columns = (fusable(tuple(axes))[1] for axes in owns)
                is_large = min(map(volume, (rows, columns, stage.reduced))) >= MIN_EXTENT
                if is_large and not fusable(stage.reduced)[0]:
                    return _Product(stage, rows, columns, context).plan()
    return None


class _Factor(NamedTuple):
    """Its copies for one slice. They mention the slice's number."""

    fetch: Nest  # From global memory to registers,
    put: Nest  # from there to shared memory,
    fragment: Nest  # and for one step, to the registers of the threads that multiply.


class _Product:
    def __init__(self, stage: Stage, rows: Axes, columns: Axes, context: Context) -> None:
        batch = tuple(x for x in stage.in_output_order() if x not in rows + columns)
        self.sizes = shown_sizes(rows, columns, stage.reduced)
        self.dtype = stage.total.dtype
        self.is_transposed = {
            "left": _lies_across(stage, rows),
            "right": _lies_across(stage, columns),
        }
        self.tile = tile = best_tile(
            volume(batch), volume(rows), volume(columns), self.dtype.bytes, context.multiprocessors
        )
        stage, row = fuse(stage, rows, "row")
        stage, column = fuse(stage, columns, "column")
        stage, row_block, self.row = staging.split(stage, row, tile.rows)
        stage, column_block, self.column = staging.split(stage, column, tile.columns)
        stage, self.grid = on_grid(stage, (*batch, row_block, column_block))
        self.stage, self.slice, self.steps = _sliced(stage, tile)
        # At symbolic sizes TVM can neither size two halves nor place the barriers that it wants.
        is_static = all(axis.is_static for axis in (*self.grid, self.slice))
        self.halves = min(2, self.slice.size) if is_static else 1
        self.thread = Axis.named("thread", tile.threads)

    def plan(self) -> Plan:
        tile, stage = self.tile, self.stage
        down, across = self._shares(self.row, tile.height), self._shares(self.column, tile.width)
        seat = digits((down[1], across[1]), self.thread.var)
        _, term = stage.required_term()
        factors = {}
        for value in operands(term):
            is_left = bool(used_by(value, [self.row]))
            side = ("left", self.row, down) if is_left else ("right", self.column, across)
            factors[value] = self._factor(value, *side, seat)
        stage = stage.substituted({x: factor.fragment.stage.cell for x, factor in factors.items()})
        for axis, share in ((self.row, down), (self.column, across)):
            place = indexes.substituted(position(share), seat)
            stage = stage.over([axis], share[::2], {axis.var: place})
        own = down[::2] + across[::2]
        acc = staging.scratch("acc", self.dtype, own, "local")
        sums, finish = staging.buffered(replace(stage, spatial=own), acc)
        start = sums.start
        if type(start) is not ir.Const:
            start = build.select(build.all_of(sums.domain), start, build.const(0, self.dtype))
        parts = (
            registers.unrolled(Stage.pointwise(own, acc, start)),
            *self._pipeline(replace(sums, start=acc, domain=()), list(factors.values())),
            registers.stored(finish, own[-1]),
        )
        buffers = [nest.stage.output for x in factors.values() for nest in x]
        summary = (
            f"a {self.sizes} matrix product: blocks of {tile.rows} x "
            f"{tile.columns} x {volume(self.steps)}, and {tile.height} x {tile.width} a thread"
        )
        return Plan(launch(self.grid, self.thread, parts, [*buffers, acc.buffer]), summary)

    def _lanes(self, dtype: ir.DType) -> int:
        return min(4, WIDEST_ACCESS_BYTES // dtype.bytes)

    def _shares(self, axis: Axis, own: int) -> Axes:
        """A thread's vectors, the threads, and the lanes: neighbours read adjacent vectors."""
        lanes = min(own, self._lanes(self.dtype))
        sizes = {"_vector": own // lanes, "_thread": axis.size // own, "_lane": lanes}
        name = axis.var.name.removesuffix("_1")
        return tuple(Axis.named(name + suffix, size) for suffix, size in sizes.items())

    def _pipeline(self, sums: Stage, factors: list[_Factor]) -> list[Schedule]:
        """The last slice stands apart, so that the loop tests neither for it nor for a tail."""
        number, last = self.slice.var, build.sub(self.slice.stop, 1)
        turn = self.slice.resized(last) if build.int_value(last) != 0 else None
        update = Stage.pointwise(sums.spatial, sums.cell, sums.value)

        def at(nest: Nest, place: Expr) -> Nest:
            return replace(nest, stage=nest.stage.substituted({number: place}))

        def steps(place: Expr, guards: tuple[Expr, ...]) -> Group:
            parts = *(at(factor.fragment, place) for factor in factors), registers.unrolled(update)
            guards = tuple(indexes.substituted(test, {number: place}) for test in guards)
            return Group(loops(self.steps, LoopKind.UNROLLED), parts, (), guards)

        def copies(place: Expr, *between: Schedule) -> tuple[Schedule, ...]:
            fetches = (at(factor.fetch, place) for factor in factors)
            return *fetches, *between, *(at(factor.put, place) for factor in factors), Barrier()

        parts = list(copies(build.const(0)))
        if turn:
            spare = [Barrier()] * (self.halves == 1)
            work = copies(build.add(turn.var, 1), steps(turn.var, ()), *spare)
            parts.append(Group(loops([turn]), work))
        return [*parts, steps(last, sums.when)]

    def _factor(
        self, value: Expr, name: str, axis: Axis, share: Axes, seat: dict[ir.Var, Expr]
    ) -> _Factor:
        tails = [x for x in self.stage.domain if used_by(x, [axis])] + list(self.stage.when)
        is_transposed = self.is_transposed[name]
        half = Axis.named("half", self.halves)
        spare = is_transposed * self._lanes(self.dtype)  # So that a column is in many banks.
        cell = shared(name, self.dtype, [(half,), self.steps, (axis,)], spare)
        cell = trees.substitute(cell, {half.var: build.floormod(self.slice.var, half.size)})
        value = build.select(build.all_of(tails), value, build.const(0, self.dtype))
        whole = Stage.pointwise((*self.steps, axis), cell, value)
        has_window = len(self.steps) > 1 and not is_transposed
        for lanes in (1,) if has_window else (self._lanes(self.dtype), 1):
            copy = self._dealt(whole, lanes, is_transposed=is_transposed)
            held = staging.scratch(f"{name}_next", self.dtype, copy.spatial, "local")
            if registers.in_vectors(fetch := replace(copy, cell=held), lane := copy.spatial[-1]):
                break
        put = Stage.pointwise(copy.spatial, copy.cell, held, copy.domain)
        source = indexes.substituted(cell, {axis.var: indexes.substituted(position(share), seat)})
        fragment = staging.scratch(f"{name}_local", self.dtype, share[::2], "local")
        return _Factor(
            registers.copied(fetch, lane),
            registers.copied(put, lane),
            registers.copied(Stage.pointwise(share[::2], fragment, source), share[-1]),
        )

    def _dealt(self, copy: Stage, lanes: int, *, is_transposed: bool) -> Stage:
        """Threads run along the source, and each takes whole windows.

        Across a slice, they take one sector of each row.
        """
        outer, window, inner = self.steps[:1], self.steps[1:], copy.spatial[-1]
        if is_transposed:
            copy, step = fuse(copy, self.steps, "step")
            run, axis = SECTOR_BYTES // self.dtype.bytes, inner
            copy, sector, inner = staging.split(copy, step, step.size if step.size % run else run)
            outer, window = (axis,), (sector,)
        copy, vector, lane = staging.split(copy, inner, 1 if inner.size % lanes else lanes)
        copy, turn = dealt(copy, (*outer, vector), self.thread)
        return replace(copy, spatial=(turn, *window, lane))


def _lies_across(stage: Stage, own: Axes) -> bool:
    """Whether the steps of the factor with these axes lie closer in memory than its rows do."""
    loads = [load for load in trees.find(ir.Load, stage.step) if used_by(load, own)]
    gaps = ((stride(load, stage.reduced[-1]), stride(load, own[-1])) for load in loads)
    return any(row and step != 0 and abs(step or 1) < abs(row) for step, row in gaps)


def _sliced(stage: Stage, tile: Tile) -> tuple[Stage, Axis, Axes]:
    """A slice holds whole windows, so that a copy's addresses and padding tests hardly change.

    Only the last slice may be short.
    """
    axes, cut = stage.reduced, len(stage.reduced) - 1
    while cut and volume(axes[cut:]) <= MAX_WINDOW:
        cut -= 1
    window, axis = axes[cut + 1 :], axes[cut]
    factor = staging.floor_power_of_two(max(tile.depth * 5 // 4 // volume(window), 1))
    if axis.is_static:
        factor = axis.size if 2 * axis.size <= 3 * factor else factor
        factor = max(x for x in range(1, factor + 1) if not (cut and axis.size % x))
    stage, outer, inner = staging.split(stage, axis, factor)
    stage, number = fuse(stage, (*axes[:cut], outer), "slice")
    return stage, number, (inner, *window)

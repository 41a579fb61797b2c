"""The packed recipe, for sums of products in which both factors are reused.

An axis that only the left factor uses numbers rows, one that only the right factor uses numbers
columns, and one that both use is a batch. Vectors run along the columns.

    for each block of outputs:                    in parallel
        for each block of the reduction:          in order
            panel[step, column] = right factor    padding, strides and casts end here
            for each register tile:
                acc[row, column] += left[row, step] * panel[step, column], step by step
        output = result(sums)

Vectors are always whole: the spare columns hold zeros, and never reach the output.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace

from tirlint import ir
from tirlint.analysis.cost.operations import data_operations
from tirlint.ir import Expr, LoopKind, Op, build, trees
from tirlint.optimizer import staging
from tirlint.optimizer.cpu.blocking import Product, blocked, factors_of
from tirlint.optimizer.cpu.cycles import Context
from tirlint.optimizer.cpu.integers import QUAD, suits_dot_products
from tirlint.optimizer.cpu.packing import Packing, filled
from tirlint.optimizer.cpu.sweeps import after, can_repack, in_registers, swept
from tirlint.optimizer.cpu.words import word_in
from tirlint.optimizer.schedule import Group, Loop, Nest, Plan, Schedule, loops, shown_sizes
from tirlint.optimizer.stages import Axes, Axis, Stage, stride, used_by, volume

MAX_FUSED_OPERATIONS = 8
"""A longer epilogue is a loop of its own, not a copy for each accumulator."""


def products(stage: Stage, context: Context) -> Iterator[Plan]:
    """None, or one with each factor on the right."""
    match stage.term():
        case Op.ADD, ir.Binary(Op.MUL, first, second) if stage.reduced:
            for left, right in ((first, second), (second, first)):
                ordered, product = _as_product(stage, left, right, context)
                repackable = _repackable(ordered, product, context)
                if product.columns and (product.rows or repackable):
                    yield _Recipe(ordered, product, context).plan(repackable)


def _as_product(stage: Stage, left: Expr, right: Expr, context: Context) -> tuple[Stage, Product]:
    term = ir.Binary(Op.MUL, left, right, left.dtype)
    stage = replace(stage, step=ir.Binary(Op.ADD, stage.total, term, term.dtype))
    quad: Axes = ()
    if suits_dot_products(stage, context.target):
        stage, _, inner = staging.split(stage, stage.reduced[-1], QUAD)
        quad = (inner,)
    order = stage.in_output_order()
    in_left, in_right = (used_by(factor, order) for factor in factors_of(stage, quad))
    return stage, Product(
        rows=tuple(axis for axis in order if axis not in in_right),
        columns=tuple(axis for axis in in_right if axis not in in_left),
        batch=tuple(axis for axis in in_right if axis in in_left),
        quad=quad,
    )


def _repackable(stage: Stage, product: Product, context: Context) -> set[ir.Buffer]:
    """The constants of the right factor that a build can lay out anew."""
    _, right = factors_of(stage, product.quad)
    constants = (load for load in trees.find(ir.Load, right) if context.is_constant(load))
    return {load.buffer for load in constants if can_repack(load, used_by(load, stage.axes))}


class _Recipe:
    def __init__(self, stage: Stage, product: Product, context: Context) -> None:
        self.product, self.context = product, context
        self.is_quantized = word_in(stage.step, stage.axes) is not None
        self.stage, self.blocking = blocked(stage, product, context.target)

    def plan(self, repackable: Collection[ir.Buffer]) -> Plan:
        packing = Packing(self.stage, self.product, self.blocking)
        packing.pack_at_start(repackable)
        blocks, copies = packing.pack_in_blocks(is_quantized=self.is_quantized)
        tasks = self._tasks(packing.stage, blocks, copies)
        return Plan(after(packing.at_start, tasks, self.context), self._summary())

    def _summary(self) -> str:
        product, tile = self.product, self.blocking.tile
        sizes = shown_sizes(product.rows, product.columns, self.stage.reduced)
        vector = self.stage.total.dtype.with_lanes(tile.lanes)
        accumulators = f"{tile.height} x {tile.vectors} accumulators of {vector}"
        how = ", by dot products" if product.quad else ""
        return f"a {sizes} matrix product: {accumulators}{how}"

    def _tasks(self, stage: Stage, blocks: Axes, copies: list[Stage]) -> Group:
        """The packing, the tiles and the epilogue, each in the loops that it belongs to."""
        context, rows, columns = self.context, self.blocking.rows, self.blocking.columns
        first, second = (rows, columns) if rows.come_first else (columns, rows)
        outer = self.product.batch + first.blocks + second.blocks
        stage = stage.inside(outer)
        guards = staging.at_first(stage.domain, stage.spatial)
        is_one_block = all(axis.is_static and axis.size == 1 for axis in blocks)
        if is_one_block and self._can_finish_in_registers(stage):
            task = after(copies, self._tiles(stage, exact=True), context)
            return replace(task, loops=loops(outer + blocks), guards=guards)
        cell = columns.matrix("sums", stage.total.dtype, rows.in_block)
        sums, finish = staging.buffered(stage, cell)
        starts: list[Stage] = []
        if not isinstance(sums.start, ir.Const):
            starts = filled(stage, cell, sums.start, rows.in_block, columns)
            sums = replace(sums, start=cell)
        tiles = self._tiles(staging.carried(sums, blocks), exact=False)
        reduction = replace(after(copies, tiles, context), loops=loops(blocks))
        parts = *(swept(x, context) for x in starts), reduction, swept(finish, context)
        return Group(loops(outer), parts, (cell.buffer,), guards)

    def _can_finish_in_registers(self, stage: Stage) -> bool:
        loads, arithmetic, calls = data_operations(stage.result)
        column, *others = self.product.columns
        is_plain = not others and column.is_static and type(stage.start) is ir.Const
        is_short = loads + arithmetic <= MAX_FUSED_OPERATIONS and not calls
        cells = (stage.cell, *trees.find(ir.Load, stage.result))
        along = self.blocking.columns.in_block[0]
        return is_plain and is_short and all(stride(x, along) in (0, 1) for x in cells)

    def _tiles(self, stage: Stage, *, exact: bool) -> Schedule:
        """Only an `exact` tile keeps its spare columns out of what it stores."""
        tile, rows = self.blocking.tile, self.blocking.rows
        stage, column = self._along_one_column(stage)
        stage, vectors, lane = staging.split(stage, column, tile.lanes)
        whole = staging.at_first(stage.domain, [lane])
        stage = replace(stage, domain=whole + (stage.domain if exact else whole))
        stage, across, vector = staging.split(stage, vectors, min(tile.vectors, vectors.size))
        inner = (
            *loops((*rows.in_tile, vector), LoopKind.UNROLLED),
            Loop(lane, LoopKind.VECTORIZED),
            *loops(self.product.quad, LoopKind.UNROLLED),
        )
        group = in_registers(stage, loops((across, *rows.tiles)), inner)
        sums, finish = group.parts
        assert isinstance(sums, Nest)
        unguarded = replace(
            sums.stage, domain=tuple(x for x in stage.domain if not used_by(x, [lane]))
        )
        return replace(group, parts=(replace(sums, stage=unguarded), finish))

    def _along_one_column(self, stage: Stage) -> tuple[Stage, Axis]:
        """The stage over one axis for all of a block's columns, with the spare ones."""
        in_block = self.blocking.columns.in_block
        column = Axis.named(in_block[-1].var.name, self.blocking.columns.width)
        stage = replace(stage, domain=tuple(x for x in stage.domain if not used_by(x, in_block)))
        values = {axis.var: build.const(0) for axis in in_block} | {in_block[-1].var: column.var}
        stage = stage.over(in_block, (column,), values)
        return replace(stage, domain=stage.domain + self._column_limit(column)), column

    def _column_limit(self, column: Axis) -> tuple[Expr, ...]:
        """That the column is no spare one, unless that is known only at run time."""
        blocks, in_block = self.blocking.columns.blocks, self.blocking.columns.in_block
        tests = [build.lt(column.var, volume(in_block))]
        cut = self.product.columns[-len(in_block)]
        if cut.is_static and cut.size % in_block[0].size:
            place = build.add(build.mul(blocks[-1].var, volume(in_block)), column.var)
            tests.append(build.lt(place, cut.size * volume(in_block[1:])))
        return tuple(tests)

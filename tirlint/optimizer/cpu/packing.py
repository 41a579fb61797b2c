"""The copies that lay a product's factors out as its tiles read them."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial

from tirlint import ir
from tirlint.ir import Expr, build, trees
from tirlint.optimizer import indexes, staging
from tirlint.optimizer.cpu.blocking import Blocking, ColumnBlocks, Product, factors_of
from tirlint.optimizer.cpu.words import word_in
from tirlint.optimizer.lift.padding import bare
from tirlint.optimizer.stages import Axes, Axis, Stage, facts_of, stride, used_by, volume


class Packing:
    """`stage` changes as it goes on, and reads each copy in place of what was copied."""

    def __init__(self, stage: Stage, product: Product, blocking: Blocking) -> None:
        self.stage, self.product = stage, product
        self.rows, self.columns, self.room = blocking.rows, blocking.columns, blocking.room
        self.at_start: list[Stage] = []

    def pack_at_start(self, repackable: Collection[ir.Buffer]) -> None:
        """Constants, each in its own type, and small factors that several tasks need."""
        product, rows, columns = self.product, self.rows, self.columns
        panels = product.batch + columns.blocks
        depth = product.depth(self.stage)
        for load in list(trees.find(ir.Load, self._right)):
            if load.buffer in repackable and used_by(load, columns.in_block) and not product.quad:
                self.at_start += self._panel(load, used_by(load, panels), used_by(load, depth))
        is_shared = volume(columns.blocks) > 1 and self._may_copy_whole(self._left, 4 * self.room)
        if is_shared and not self._is_left_ready:
            self.at_start.append(self._left_copy(product.batch + rows.blocks + rows.tiles, depth))
        is_shared = volume(rows.blocks) > 1 and self._may_copy_whole(self._right, 8 * self.room)
        if (is_shared or (product.quad and repackable)) and not self._is_right_ready:
            self.at_start += self._panel(self._right, panels, depth)

    def pack_in_blocks(self, *, is_quantized: bool) -> tuple[Axes, list[Stage]]:
        """The axes that cut the reduction into blocks, and the copies that each block makes."""
        left_rows = 0 if self._is_left_ready else volume(self.rows.in_block)
        most = self.room // max(self.columns.pitch, left_rows)
        stage, blocks, steps = staging.blocked(self.stage, self.product.depth(self.stage), most)
        self.stage = stage.inside(blocks)
        copies = [] if self._is_left_ready else [self._left_copy(self.rows.tiles, steps)]
        if not self._is_right_ready:
            copies += self._words_transposed(steps)
            copies += self._panel(self._right, (), steps)
        if is_quantized:
            self.stage = _with_steps_joined(self.stage, steps)
        return blocks, copies

    @property
    def _left(self) -> Expr:
        return factors_of(self.stage, self.product.quad)[0]

    @property
    def _right(self) -> Expr:
        return factors_of(self.stage, self.product.quad)[1]

    @property
    def _is_left_ready(self) -> bool:
        """Whether the tiles can read it as it now is."""
        load = bare(self._left)
        if type(load) is not ir.Load or any(stride(load, x) is None for x in self.stage.axes):
            return False
        return not self.product.quad or any(load.buffer is copy.output for copy in self.at_start)

    @property
    def _is_right_ready(self) -> bool:
        """What is left to compute of it is computed in the tile, unless several tiles need it."""
        right, packed = self._right, {copy.output for copy in self.at_start}
        loads = [x for x in trees.find(ir.Load, right) if used_by(x, self.columns.in_block)]
        is_used_once = volume(self.rows.tiles) == 1 and not self.product.quad
        is_plain = type(right) is ir.Load or is_used_once
        return bool(loads) and is_plain and all(load.buffer in packed for load in loads)

    def _may_copy_whole(self, factor: Expr, most: int) -> bool:
        """Quantized weights stay small."""
        axes = used_by(factor, self.stage.axes)
        fits = all(axis.is_static for axis in axes) and volume(axes) <= most
        return fits and not word_in(factor, self.stage.axes)

    def _words_transposed(self, steps: Axes) -> list[Stage]:
        """A word or a scale that serves several steps is gathered once, not in each of them."""
        loads = {trees.key(x): x for x in trees.find(ir.Load, self._right)}.values()
        gathered = [x for x in loads if (stride(x, self.columns.in_block[-1]) or 0) > 1]
        shared = [x for x in gathered if used_by(x, steps) != steps]
        return [copy for x in shared for copy in self._panel(x, (), used_by(x, steps))]

    def _panel(self, operand: Expr, outer: Axes, steps: Axes) -> list[Stage]:
        quad = self.product.quad
        cell = self.columns.matrix("panel", operand.dtype, outer + steps, quad)
        stages = filled(self.stage, cell, operand, outer + steps + quad, self.columns)
        self.stage = self.stage.substituted({operand: cell})
        return stages

    def _left_copy(self, tiles: Axes, steps: Axes) -> Stage:
        """Packed as its source lies, which makes the copy quick, or as a dot product needs it."""
        left, quad = self._left, self.product.quad
        loads = list(trees.find(ir.Load, left))

        def distance(axis: Axis) -> int:
            return max((abs(stride(load, axis) or 0) for load in loads), default=0)

        axes = used_by(left, tiles + steps + self.rows.in_tile) + quad
        axes = axes if quad else tuple(sorted(axes, key=distance, reverse=True))
        cell = staging.scratch("left", left.dtype, axes)
        copy, self.stage = staging.packed(self.stage, left, cell, axes)
        return copy


def filled(
    stage: Stage, cell: ir.Load, value: Expr, rows: Axes, columns: ColumnBlocks
) -> list[Stage]:
    """The stages that fill a matrix: with the values, and with zeros in its spare columns."""
    in_block = columns.in_block
    copy, _ = staging.packed(stage, value, cell, rows + in_block, in_block)
    if (used := volume(in_block)) == columns.width:
        return [copy]
    spare = Axis.named("spare", columns.width - used)
    values = {axis.var: build.const(0) for axis in in_block}
    values[in_block[-1].var] = build.add(spare.var, used)
    zeros = Stage.pointwise(rows + in_block, cell, build.const(0, cell.dtype))
    return [copy, zeros.over(in_block, (spare,), values)]


def _with_steps_joined(stage: Stage, steps: Axes) -> Stage:
    """LLVM would unroll the short loops over words and fields, and run out of registers."""
    *outer, inner = steps
    for axis in reversed(outer):
        strides = [(stride(x, axis), stride(x, inner)) for x in trees.find(ir.Load, stage.step)]
        if not all(short and long == short * inner.size for long, short in strides):
            break
        stage, inner = staging.joined(stage, axis, inner)
        stage = stage.mapped(partial(indexes.simplified, facts=facts_of(stage.axes)))
    return stage

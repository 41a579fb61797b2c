"""How a product's outputs are cut: into blocks that stay in the cache, and those into tiles."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import tee
from math import prod
from typing import NamedTuple

from tirlint import ir
from tirlint.ir import Expr, trees
from tirlint.ir.build import ceil_div, round_up
from tirlint.ir.expressions import operands
from tirlint.optimizer import staging
from tirlint.optimizer.cpu.tasks import busy_share, is_balanced
from tirlint.optimizer.cpu.tiles import register_tile
from tirlint.optimizer.stages import Axes, Axis, Stage, position, volume
from tirlint.targets import LINE_BYTES, Target

MAX_BLOCK_COLUMNS = 320
MAX_BLOCK_ROWS = 512
MIN_BLOCK_TILES = 4
SYMBOLIC_TILE_ROWS = 6
"""A low and wide tile wastes little on the last rows, and suits a single row too."""


@dataclass(frozen=True, slots=True)
class Product:
    """The axes of a stage whose step is `total + left * right`, before they are cut."""

    rows: Axes
    columns: Axes
    batch: Axes
    quad: Axes  # The last reduced axis, if one instruction takes it whole.

    def depth(self, stage: Stage) -> Axes:
        return tuple(axis for axis in stage.reduced if axis not in self.quad)


def factors_of(stage: Stage, quad: Axes) -> tuple[Expr, Expr]:
    """The left and the right one. A dot product widens its bytes itself."""
    left, right = operands(operands(stage.step)[1])
    return (operands(left)[0], operands(right)[0]) if quad else (left, right)


class RegisterTile(NamedTuple):
    height: int
    vectors: int
    lanes: int


class ColumnBlocks(NamedTuple):
    blocks: Axes
    in_block: Axes
    width: int  # Of a block, in whole vectors.
    pitch: int  # Of a matrix that holds a block's columns.

    def matrix(self, name: str, dtype: ir.DType, rows: Axes, last: Axes = ()) -> ir.Load:
        """The current cell of a new matrix that is one block wide."""
        column = Axis.named("column", self.pitch)
        cell = staging.scratch(name, dtype, (*rows, column, *last))
        return trees.substitute(cell, {column.var: position(self.in_block)})


class RowBlocks(NamedTuple):
    blocks: Axes
    tiles: Axes  # Of a block.
    in_tile: Axes
    come_first: bool  # Whether their blocks' loops stand outside those of the columns.

    @property
    def in_block(self) -> Axes:
        return self.tiles + self.in_tile


@dataclass(frozen=True, slots=True)
class Blocking:
    tile: RegisterTile
    columns: ColumnBlocks
    rows: RowBlocks
    room: int  # The elements that each of a task's buffers may have.


def blocked(stage: Stage, product: Product, target: Target) -> tuple[Stage, Blocking]:
    """The stage over the axes of the blocks and tiles, and those axes."""
    element_bytes = stage.total.dtype.bytes
    room = target.l2_bytes // 4 // element_bytes
    tile = _tile(product, target.vector_bytes // element_bytes, target)
    stage, columns = _cut_columns(stage, product.columns, tile)
    stage, rows = _cut_rows(stage, product, columns, tile.height, room=room, cores=target.cores)
    return stage, Blocking(tile, columns, rows, room)


def _tile(product: Product, lanes: int, target: Target) -> RegisterTile:
    rows = 1
    if product.rows:
        rows = product.rows[-1].size if product.rows[-1].is_static else SYMBOLIC_TILE_ROWS
    vectors = ceil_div(volume(product.columns), lanes)
    return RegisterTile(*register_tile(rows, vectors, target, volume(product.quad)), lanes)


def _cut_columns(stage: Stage, axes: Axes, tile: RegisterTile) -> tuple[Stage, ColumnBlocks]:
    """A block is one tile wide, or holds whole runs of the inner axes, which pack well."""
    narrowest = tile.vectors * tile.lanes
    widest = narrowest if len(axes) == 1 else max(MAX_BLOCK_COLUMNS, narrowest)

    def waste(cut: tuple[Stage, Axes, Axes]) -> float:
        _, blocks, in_block = cut
        vectors = ceil_div(volume(in_block), tile.lanes)
        return volume(blocks) * (vectors + round_up(vectors, tile.vectors) / 4)

    widths = range(narrowest, widest + 1, tile.lanes)
    cuts = (staging.blocked(stage, axes, most, narrowest) for most in widths)
    stage, blocks, in_block = min(cuts, key=waste)
    pitch = width = round_up(volume(in_block), tile.lanes)
    if width > narrowest:  # An odd number of cache lines, so that a column uses every set.
        line = LINE_BYTES // stage.total.dtype.bytes
        pitch = (ceil_div(width, line) | 1) * line
    return stage, ColumnBlocks(blocks, in_block, width, pitch)


def _cut_rows(
    stage: Stage, product: Product, columns: ColumnBlocks, height: int, *, room: int, cores: int
) -> tuple[Stage, RowBlocks]:
    """Blocks that stay in the cache while the columns pass, and that keep each core busy."""
    tiles: Axes = ()
    in_tile: Axes = ()
    if product.rows:
        stage, outer, inner = staging.split(stage, product.rows[-1], height)
        tiles, in_tile = (*product.rows[:-1], outer), (inner,)
    depth, is_static = volume(product.depth(stage)), all(axis.is_static for axis in tiles)
    come_first = is_static and depth * volume(product.columns) <= 2 * room
    most = max(min(MAX_BLOCK_ROWS, room // columns.pitch) // height, 1)
    if come_first:
        row = depth + volume(product.columns)
        most = min(most, max(room // 2 // (row * height), MIN_BLOCK_TILES))
    most = min(most, volume(tiles)) if is_static else most

    def tasks(cut: tuple[Stage, Axes, Axes]) -> int:
        return prod(axis.least for axis in product.batch + columns.blocks + cut[1])

    counts = range(most, most // 16, -1) if is_static else [most]
    cuts, again = tee(staging.blocked(stage, tiles, count) for count in counts)
    balanced = next((cut for cut in cuts if is_balanced(tasks(cut), cores)), None)
    stage, blocks, tiles = balanced or max(again, key=lambda cut: busy_share(tasks(cut), cores))
    return stage, RowBlocks(blocks, tiles, in_tile, come_first)

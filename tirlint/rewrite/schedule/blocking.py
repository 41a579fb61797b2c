"""Choose a matrix product's register tile and cache blocks, by counting cycles on paper."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from tirlint import ir
from tirlint.ir import Expr, build, trees
from tirlint.rewrite.schedule import indexes
from tirlint.rewrite.schedule.computation import Axes, Axis, Computation, position, volume
from tirlint.rewrite.schedule.nests import scratch
from tirlint.rewrite.schedule.products import Product
from tirlint.rewrite.schedule.sweep import plan_sweep
from tirlint.targets import Target

CACHE_LINE = 64
MAX_COLUMNS = 512
MAX_BLOCK_BYTES = 256 * 1024
"""For each of the three buffers of a block, so that together they stay under a megabyte."""


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, b: int) -> int:
    return ceil_div(a, b) * b


def spaced(elements: int, dtype: ir.DType) -> int:
    """A row length of an odd number of cache lines, so that a column uses every cache set."""
    line = CACHE_LINE // dtype.bytes
    return (ceil_div(elements, line) | 1) * line


@dataclass(frozen=True)
class Blocks:
    """Axes cut into blocks, each a run in row-major order: `chunk` values of `axes[cut]`."""

    axes: Axes
    cut: int
    chunk: int

    @staticmethod
    def of_about(axes: Axes, size: int, multiple: int = 1) -> Blocks:
        """Blocks of at most `size` points that are as even as can be."""
        cut = next(at for at in range(len(axes)) if volume(axes[at + 1 :]) <= max(size, 1))
        extent, rest = axes[cut].extent, volume(axes[cut + 1 :])
        chunk = ceil_div(extent, ceil_div(extent, max(size // rest, 1)))
        chunk = next((n for n in range(chunk, chunk * 3 // 4, -1) if extent % n == 0), chunk)
        return Blocks(axes, cut, min(extent, round_up(chunk, multiple if rest == 1 else 1)))

    @cached_property
    def size(self) -> int:
        return self.chunk * volume(self.axes[self.cut + 1 :])

    @cached_property
    def number(self) -> Axis:
        whole = self.axes[self.cut]
        return whole.resized(ceil_div(whole.extent, self.chunk), "_block")

    @cached_property
    def outer(self) -> Axes:
        return (*self.axes[: self.cut], self.number)

    @cached_property
    def inner(self) -> Axes:
        return (self.axes[self.cut].resized(self.chunk), *self.axes[self.cut + 1 :])

    @property
    def last_chunk(self) -> int:
        return self.axes[self.cut].extent - (self.number.extent - 1) * self.chunk

    @property
    def values(self) -> dict[ir.Var, Expr]:
        """The axis that is cut, in terms of `outer` and `inner`."""
        first = build.mul(self.number.var, self.chunk)
        return {self.axes[self.cut].var: build.add(first, self.inner[0].var)}

    def by_block(self, full: int, last: int) -> Expr:
        """A number that differs in the last block."""
        is_full = build.lt(self.number.var, self.number.extent - 1)
        return (
            build.select(is_full, build.const(full), build.const(last))
            if full != last
            else build.const(full)
        )

    @property
    def sizes(self) -> tuple[int, int]:
        """The points in a full block, and in the last."""
        return self.size, self.size // self.chunk * self.last_chunk

    def tiles(self, width: int) -> int:
        """How many tiles of this width cover all the blocks."""
        full, last = (ceil_div(size, width) for size in self.sizes)
        return volume(self.axes[: self.cut]) * (full * (self.number.extent - 1) + last)


@dataclass(frozen=True, slots=True)
class Panels:
    """A plan. Each block of the right factor is packed once, and a register tile runs over it."""

    product: Product
    rows: Blocks
    columns: Blocks
    depth: Blocks
    tile_rows: int
    tile_vectors: int
    left: Literal["in place", "by block", "at once"]  # Whether and when it is packed.
    cycles: float

    @property
    def tile_columns(self) -> int:
        return self.tile_vectors * self.product.sums.lanes


def plan_panels(product: Product, target: Target) -> Panels:
    return min(_Model(product, target).plans(), key=lambda plan: plan.cycles)


class _Model:
    def __init__(self, product: Product, target: Target) -> None:
        self.product, self.target = product, target
        computation, element = product.computation, product.sums.element
        rows, columns, depth = product.rows, product.columns, product.depth
        self.pack_left = self._copying(product.left, rows + depth)
        self.pack_right = self._copying(product.right, depth + columns)
        sums = build.load(scratch("sums", element, 1), [position(rows + columns)])
        value = computation.given(computation.result, build.cast(sums, computation.total.dtype))
        finish = Computation.pointwise(rows + columns, computation.output, computation.cell, value)
        self.finish = plan_sweep(finish, target, product.batch).cycles
        self.in_place = _is_plain_load(product.left) and not product.is_dot
        loads = trees.find(ir.Load, product.left)
        self.left_bytes = max((_bytes(load.buffer) for load in loads), default=0)

    def _copying(self, factor: Expr, axes: Axes) -> float:
        """The cycles that it takes to pack all of a factor."""
        copy = Computation.pointwise(
            axes, scratch("packed", factor.dtype, 1), position(axes), factor
        )
        return plan_sweep(copy, self.target, self.product.batch).cycles

    def tiles(self) -> Iterator[tuple[int, int]]:
        """Rows and vectors whose accumulators fit in registers, beside the operands."""
        product, registers = self.product, self.target.registers
        fused = product.sums.is_float or self.target.is_arm
        for vectors in range(1, 7):
            for rows in range(1, 9):
                left = rows // 4 if product.is_dot else 1 + (not fused) + self.target.is_arm
                if rows * vectors + vectors + left <= registers and not (
                    product.is_dot and rows % 4
                ):
                    yield rows, vectors

    def step_cycles(self, rows: int, vectors: int) -> float:
        """One step of one tile: bound by arithmetic, by loads or by latency."""
        target = self.target
        loads = vectors + (rows / 4 if self.product.is_dot else rows)
        bound = max(rows * vectors / target.pipes, loads / 2, 1.2 * target.latency)
        return bound + 0.3 + 0.03 * loads + 0.05 * vectors

    def column_blocks(self, width: int) -> set[tuple[int, int]]:
        axes, found = self.product.columns, set()
        for tiles in range(1, MAX_COLUMNS // width + 1):
            size = tiles * width
            cut = next(at for at in range(len(axes)) if volume(axes[at + 1 :]) <= size)
            found.add((cut, min(axes[cut].extent, size // volume(axes[cut + 1 :]))))
        return found

    def plans(self) -> Iterator[Panels]:
        lanes = self.product.sums.lanes
        tiles = sorted(self.tiles(), key=lambda tile: -tile[0] * tile[1])
        for vectors in sorted({vectors for _, vectors in tiles}):
            rows = min(
                (r for r, v in tiles if v == vectors), key=lambda r: self._per_row(r, vectors)
            )
            for cut, chunk in sorted(self.column_blocks(vectors * lanes)):
                yield self._plan(rows, vectors, Blocks(self.product.columns, cut, chunk))

    def _per_row(self, rows: int, vectors: int) -> float:
        return ceil_div(volume(self.product.rows), rows) * self.step_cycles(rows, vectors)

    def _plan(self, tile_rows: int, vectors: int, columns: Blocks) -> Panels:
        product, target = self.product, self.target
        element, width = product.sums.element, vectors * product.sums.lanes
        budget = min(target.l2_bytes // 4, MAX_BLOCK_BYTES)
        fit = budget // (spaced(round_up(columns.size, width), element) * element.bytes)
        depth = Blocks.of_about(product.depth, fit)
        packed = volume(product.rows + product.depth) * product.left.dtype.bytes
        passes = volume(columns.outer)
        left: Literal["in place", "by block", "at once"] = "in place"
        if not self.in_place:
            affordable = packed <= budget * 2 + self.left_bytes // volume(product.batch)
            left = "at once" if passes > 1 and affordable and not product.batch else "by block"
        if left == "by block":
            fit = min(fit, budget // (depth.size * product.left.dtype.bytes))
        rows = Blocks.of_about(product.rows, max(fit, tile_rows), tile_rows)
        tiles = rows.tiles(tile_rows) * columns.tiles(width)
        steps, visits = volume(product.depth), volume(depth.outer)
        cycles = tiles * steps * self.step_cycles(tile_rows, vectors)
        cycles += tiles * visits * (10 + tile_rows * vectors)
        cycles += volume(rows.outer) * (self.pack_right + passes * steps * (2 + vectors))
        cycles += {"in place": 0, "by block": passes, "at once": 1}[left] * self.pack_left
        # Each pass reads the left factor again, from further away if the cache cannot hold it.
        cycles += passes * packed / (8 if packed > target.l2_bytes // 2 else 64)
        cycles = (cycles + self.finish) * volume(product.batch)
        return Panels(product, rows, columns, depth, tile_rows, vectors, left, cycles)


def _is_plain_load(factor: Expr) -> bool:
    return isinstance(factor, ir.Load) and indexes.is_linear(factor)


def _bytes(buffer: ir.Buffer) -> int:
    return (build.int_value(build.product(buffer.shape or ())) or 0) * buffer.dtype.bytes

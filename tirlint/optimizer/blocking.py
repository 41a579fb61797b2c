"""Choose a matrix product's register tile and cache blocks, by counting cycles on paper."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from tirlint import ir
from tirlint.analysis.strides import LINE_BYTES
from tirlint.ir import Expr, build, trees
from tirlint.optimizer import indexes
from tirlint.optimizer.computation import Axes, Axis, Computation, position, volume
from tirlint.optimizer.nests import elements
from tirlint.optimizer.products import Product
from tirlint.optimizer.sweep import plan_sweep
from tirlint.targets import Target

MAX_TILE_ROWS, MAX_TILE_VECTORS = 8, 6
MAX_PANEL_ROW_BYTES = 512
"""A tile walks down a panel, and prefetchers follow short strides best."""

MAX_PANEL_BYTES = 160 * 1024
"""The sums may take twice this and the left factor as much again, all under a megabyte."""


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, b: int) -> int:
    return ceil_div(a, b) * b


def spaced(length: int, dtype: ir.DType) -> int:
    """A row length of an odd number of cache lines, so that a column uses every cache set."""
    line = LINE_BYTES // dtype.bytes
    return (ceil_div(length, line) | 1) * line


def matrix(rows: Axes, pitch: int, columns: Axes) -> Expr:
    return build.add(build.mul(position(rows), pitch), position(columns))


def heights(product: Product, rows: int, tallest: int) -> Counter[int]:
    """How many tiles of each height cover the rows, as evenly as can be."""
    multiple = product.row_multiple
    groups = ceil_div(rows, multiple)
    tiles = ceil_div(groups, tallest // multiple)
    height, taller = divmod(groups, tiles)
    return +Counter({(height + 1) * multiple: taller, height * multiple: tiles - taller})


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
        if full == last:
            return build.const(full)
        is_full = build.lt(self.number.var, self.number.extent - 1)
        # TVM 0.27 cannot compile some loops whose bound is an `if_then_else`.
        return ir.Select(is_full, build.const(full), build.const(last), ir.INT32, lazy=False)

    @property
    def sizes(self) -> tuple[int, int]:
        """The points in a full block, and in the last."""
        return self.size, self.size // self.chunk * self.last_chunk

    @property
    def counts(self) -> list[tuple[int, int]]:
        """Each size of block, and how many have it."""
        outer, (full, last) = volume(self.axes[: self.cut]), self.sizes
        return [(full, outer * (self.number.extent - 1)), (last, outer)]


class Packing(Enum):
    NONE = auto()
    BY_BLOCK = auto()
    AT_ONCE = auto()


class Scratch(NamedTuple):
    """Where a block keeps each value."""

    left: ir.Load | None  # None if the left factor is read where it is.
    panel: ir.Load
    sums: ir.Load


@dataclass(frozen=True)
class Panels:
    """A plan. Each block of the right factor is packed once, and a register tile runs over it."""

    product: Product
    rows: Blocks
    columns: Blocks
    depth: Blocks
    tile_rows: int
    tile_vectors: int
    left: Packing
    cycles: float

    @property
    def tile_columns(self) -> int:
        return self.tile_vectors * self.product.sums.lanes

    @property
    def pitch(self) -> int:
        """How far apart the rows of the panel, and of the sums, are."""
        return spaced(round_up(self.columns.size, self.tile_columns), self.product.sums.element)

    @cached_property
    def scratch(self) -> Scratch:
        product, pitch, columns = self.product, self.pitch, self.columns.inner
        height = round_up(self.rows.size, product.row_multiple)
        panel = build.scratch("panel", product.right.dtype, self.depth.size * pitch, "global")
        sums = build.scratch("sums", product.sums.element, height * pitch, "global")
        return Scratch(
            None if self.left is Packing.NONE else self._packed_left(),
            build.load(panel, [matrix(self.depth.inner, pitch, columns)]),
            build.load(sums, [matrix(self.rows.inner, pitch, columns)]),
        )

    def _packed_left(self) -> ir.Load:
        product, dtype = self.product, self.product.left.dtype
        at_once = self.left is Packing.AT_ONCE
        rows = product.rows if at_once else self.rows.inner
        depth = product.depth if at_once else self.depth.inner
        if product.rows_side_by_side:
            pitch = spaced(volume(rows) + product.row_multiple - 1, dtype)
            cell, size = matrix(depth, pitch, rows), volume(depth) * pitch
        else:
            pitch = spaced(volume(depth), dtype) if volume(depth) >= 256 else volume(depth)
            cell, size = matrix(rows, pitch, depth), volume(rows) * pitch
        return build.load(build.scratch("packed", dtype, size, "global"), [cell])


def plan_panels(product: Product, target: Target) -> Panels:
    return min(_Model(product, target).plans(), key=lambda plan: plan.cycles)


class _Model:
    def __init__(self, product: Product, target: Target) -> None:
        self.product, self.target = product, target
        self.budget = min(target.l2_bytes // 4, MAX_PANEL_BYTES)
        self.left_bytes = volume(product.rows + product.depth) * product.left.dtype.bytes
        self.pack_left = self._copying(product.left, product.rows + product.depth)
        self.pack_right = self._copying(product.right, product.depth + product.columns)
        computation, outputs = product.computation, product.rows + product.columns
        sums = build.load(
            build.scratch("sums", product.sums.element, 1, "global"), [position(outputs)]
        )
        value = computation.given(computation.result, build.cast(sums, computation.total.dtype))
        finish = Computation.pointwise(outputs, computation.output, computation.cell, value)
        self.finish = plan_sweep(finish, target, product.batch).cycles

    def _copying(self, factor: Expr, axes: Axes) -> float:
        """The cycles that it takes to pack all of a factor."""
        packed = build.scratch("packed", factor.dtype, 1, "global")
        copy = Computation.pointwise(axes, packed, position(axes), factor)
        return plan_sweep(copy, self.target, self.product.batch, overlap=True).cycles

    def plans(self) -> Iterator[Panels]:
        product, multiple = self.product, self.product.row_multiple
        for vectors in range(1, MAX_TILE_VECTORS + 1):
            options = range(multiple, MAX_TILE_ROWS + 1, multiple)
            if rows := max((rows for rows in options if self._fits(rows, vectors)), default=0):
                for columns in self._column_blocks(vectors * product.sums.lanes):
                    yield self._plan(rows, vectors, columns)

    def _fits(self, rows: int, vectors: int) -> bool:
        """On Arm, compilers load all of a step's factors first. On x86 they need one to spare."""
        lefts = rows // self.product.row_multiple + 1 if self.target.is_arm else 2
        return rows * vectors + vectors + lefts <= self.target.registers

    def _column_blocks(self, width: int) -> list[Blocks]:
        axes, found = self.product.columns, set()
        tiles = 16 if self.product.is_dot else 4
        most = max(MAX_PANEL_ROW_BYTES // self.product.sums.element.bytes, tiles * width)
        for size in range(width, most + 1, width):
            cut = next(at for at in range(len(axes)) if volume(axes[at + 1 :]) <= size)
            found.add((cut, min(axes[cut].extent, size // volume(axes[cut + 1 :]))))
        return [Blocks(axes, cut, chunk) for cut, chunk in sorted(found)]

    @cached_property
    def _left_stride(self) -> int | None:
        """The most bytes between steps of the left factor, if a tile can read it where it is."""
        left = self.product.left
        if not (isinstance(left, ir.Load) and indexes.linear(left.indices[0]).is_affine):
            return None
        strides = (indexes.known_stride(left.indices[0], axis.var) for axis in self.product.depth)
        return max(map(abs, strides)) * left.dtype.bytes

    def _packing(self, columns: Blocks) -> Packing:
        # Steps a multiple of a kilobyte apart share a few cache sets, and evict each other.
        stride, reused = self._left_stride, volume(columns.axes) >= 64
        if stride is not None and not (stride and stride % 1024 == 0 and reused):
            return Packing.NONE
        sources = trees.find(ir.Load, self.product.left)
        own = max((elements(load.buffer) * load.dtype.bytes for load in sources), default=0)
        again = volume(columns.outer) > 1 and not self.product.batch
        padded = (
            self.left_bytes
            + 2 * LINE_BYTES * volume(self.product.depth) * self.product.rows_side_by_side
        )
        affordable = padded <= 3 * MAX_PANEL_BYTES + own // 2
        return Packing.AT_ONCE if again and affordable else Packing.BY_BLOCK

    def _plan(self, tile_rows: int, vectors: int, columns: Blocks) -> Panels:
        product, left = self.product, self._packing(columns)
        element, width = product.sums.element, vectors * product.sums.lanes
        row_bytes = spaced(round_up(columns.size, width), element) * element.bytes
        depth = Blocks.of_about(product.depth, self.budget // row_bytes)
        if left is Packing.BY_BLOCK:
            row_bytes = max(row_bytes, depth.size * product.left.dtype.bytes)
        rows = Blocks.of_about(
            product.rows, max(2 * self.budget // row_bytes, tile_rows), tile_rows
        )
        plan = Panels(product, rows, columns, depth, tile_rows, vectors, left, 0)
        return replace(plan, cycles=self._cycles(plan))

    def _cycles(self, plan: Panels) -> float:
        product, vectors = self.product, plan.tile_vectors
        steps, visits, passes = map(volume, (product.depth, plan.depth.outer, plan.columns.outer))
        down = sum(
            blocks * count * (steps * self._step(rows, vectors) + visits * (10 + rows * vectors))
            for size, blocks in plan.rows.counts
            for rows, count in heights(product, size, plan.tile_rows).items()
        )
        across = sum(n * ceil_div(size, plan.tile_columns) for size, n in plan.columns.counts)
        right = volume(plan.rows.outer) * (self.pack_right + passes * steps * (2 + vectors))
        packs = {Packing.NONE: 0, Packing.BY_BLOCK: passes, Packing.AT_ONCE: 1}[plan.left]
        # Each pass reads the left factor again, from further away if the cache cannot hold it.
        bytes_a_cycle = 8 if self.left_bytes > self.target.l2_bytes // 2 else 64
        left = packs * self.pack_left + passes * self.left_bytes / bytes_a_cycle
        return (down * across + left + right + self.finish) * volume(product.batch)

    def _step(self, rows: int, vectors: int) -> float:
        """One step of one tile: bound by arithmetic, by loads or by latency."""
        target = self.target
        loads = vectors + rows / self.product.row_multiple
        bound = max(rows * vectors / target.pipes, loads / 2, 1.2 * target.latency)
        return bound + 0.3 + 0.03 * loads + 0.05 * vectors

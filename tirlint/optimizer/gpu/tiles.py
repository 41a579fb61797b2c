"""The shape of a product's tiles."""

from __future__ import annotations

from typing import NamedTuple

from tirlint.ir.build import ceil_div
from tirlint.ir.intrinsics import WARP_SIZE

SCHEDULERS = 4
"""Of a multiprocessor. Each issues one warp's instruction a cycle."""

MAX_ACCUMULATOR_BYTES = 256
COPY_INSTRUCTIONS = 6


class Tile(NamedTuple):
    """The outputs of a block, and those of each of its threads."""

    rows: int
    columns: int
    height: int
    width: int

    @property
    def threads(self) -> int:
        return self.rows * self.columns // (self.height * self.width)

    @property
    def depth(self) -> int:
        """The steps between two barriers. A smaller tile needs more to cover a load's latency."""
        return 8 if self.height * self.width >= 64 else 16


_TILES = (
    Tile(128, 128, 8, 8), Tile(128, 64, 8, 8), Tile(64, 128, 8, 8), Tile(64, 64, 8, 4),
    Tile(32, 64, 4, 4), Tile(64, 32, 4, 4), Tile(32, 32, 2, 4), Tile(16, 32, 2, 2),
    Tile(32, 16, 2, 2), Tile(16, 16, 1, 2),
)  # fmt: skip


def best_tile(batch: int, rows: int, columns: int, element_bytes: int, processors: int) -> Tile:
    """The one with which the busiest multiprocessor should be done first."""

    def cycles(tile: Tile) -> float:
        blocks = batch * ceil_div(rows, tile.rows) * ceil_div(columns, tile.columns)
        warps = ceil_div(blocks, processors) * tile.threads // WARP_SIZE
        copies = COPY_INSTRUCTIONS * (tile.rows + tile.columns) / tile.threads
        step = tile.height * tile.width + 2 * (tile.height + tile.width) + copies
        return step * (ceil_div(warps, SCHEDULERS) + 0.5)  # The half is latency that nothing hides.

    fitting = (x for x in _TILES if x.height * x.width * element_bytes <= MAX_ACCUMULATOR_BYTES)
    return min(fitting, key=cycles)

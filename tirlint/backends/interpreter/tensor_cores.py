"""What the lanes of a warp give each other in `ldmatrix`, `mma.sync` and wmma."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from tirlint import ir
from tirlint.backends.execution import Array
from tirlint.backends.interpreter.faults import Undefined
from tirlint.ir.intrinsics import WARP_SIZE, Shape

Shares = Sequence[Sequence[Any]]
"""By lane: the values that it holds."""


def dealt_rows(transposed: bool, count: int, rows: Shares) -> Shares:
    """Lane `8m + r` brings row `r` of matrix `m`. Each takes 4 bytes a matrix: `count` values."""
    each = len(rows[0]) // 4
    starts = range(0, 8 * count // each, 8)
    if transposed:
        return [
            [rows[start + 2 * part + n][group] for start in starts for n in (0, 1)]
            for group in range(8)
            for part in range(4)
        ]
    return [
        [x for start in starts for x in rows[start + group][part : part + each]]
        for group in range(8)
        for part in range(0, 4 * each, each)
    ]


class Product(NamedTuple):
    """`a @ b + c`. PTX leaves the order and the rounding of a sum open: here it is rounded once."""

    shape: Shape
    factor: ir.DType
    result: ir.DType
    saturate: bool
    fragments: bool  # The lanes hold wmma fragments, row after row.

    def sums(self, offers: Sequence[Sequence[Shares]]) -> Shares:
        places = _places(self.shape, self.factor.bits, self.fragments)
        values = [list(chain.from_iterable(shares)) for shares in zip(*offers, strict=True)]
        if all(Undefined not in set(map(type, held)) for held in values):
            return self._dealt(self._computed(values, places), places[2])
        known = [[0 if type(x) is Undefined else x for x in held] for held in values]
        sums = self._computed(known, places).astype(object)
        for operand, (held, place) in enumerate(zip(values, places, strict=True)):
            for (row, column), at in np.ndenumerate(place):
                if type(held[at]) is Undefined:  # It spoils its row, its column, or itself.
                    sums[(row, (slice(None), column), (row, column))[operand]] = held[at]
        return self._dealt(sums, places[2])

    def _computed(self, values: Sequence[Sequence[Any]], places: Sequence[Array]) -> Array:
        a, b, c = (np.array(held, float)[at] for held, at in zip(values, places, strict=True))
        if self.factor in (ir.FLOAT32, ir.TF32):  # As tf32, which ignores the last 13 bits.
            a, b = (
                (x.astype("float32").view("int32") & -(1 << 13)).view("float32") for x in (a, b)
            )
        sums: Array = np.einsum("ik,kj->ij", a, b, dtype=float) + c
        if not self.result.is_float:
            sums = (sums.clip(*self.result.limits) if self.saturate else sums).astype("int64")
        return sums.astype(str(self.result))

    @staticmethod
    def _dealt(sums: Array, place: Array) -> Shares:
        held = np.empty(sums.size, sums.dtype)
        held[place] = sums
        shares: Shares = held.reshape(WARP_SIZE, -1).tolist()
        return shares


@cache
def _places(shape: Shape, bits: int, fragments: bool) -> tuple[Array, ...]:
    """For `a`, `b` and `c`: where each element is, in the lanes' shares laid end to end."""
    m, n, k = shape
    if fragments:
        return tuple(np.arange(x * y).reshape(x, y) for x, y in ((m, k), (k, n), (m, n)))

    def tiled(rows: int, columns: int, run: int) -> Array:
        """Four lanes take `run` elements each of a row, and eight rows fill a register."""
        row, column = np.indices((rows, columns))
        lane = row % 8 * 4 + column // run % 4
        register = row // 8 + column // (4 * run) * (rows // 8)
        place: Array = lane * (rows * columns // WARP_SIZE) + register * run + column % run
        return place

    packed = max(32 // bits, 1)
    return tiled(m, k, packed), tiled(n, k, packed).T, tiled(m, n, 2)

"""Sets of a buffer's cells, and the way back from a cell to the point that it holds.

A set is an integer with one bit for each cell. isl takes minutes over the same strided sets.
"""

from __future__ import annotations

from tirlint import ir
from tirlint.ir import Expr, build, trees
from tirlint.optimize.computation import Axes
from tirlint.optimize.indexes import known_stride, terms_of
from tirlint.optimize.legality.values import Ranges, require

_Terms = dict[Expr, int]


def cells_of(index: Expr, ranges: Ranges, size: int) -> int:
    """What the index reaches over a box, all of which must be among the first `size` cells."""
    terms, constant = terms_of(index)
    require(all(atom in ranges for atom, _ in terms), "each subscript has constant strides")
    spans: dict[Expr, range] = dict(ranges.items())
    low, high = _bounds(dict(terms), constant, spans)
    require(low >= 0 and high < size, "each subscript is in bounds")
    cells = 1
    for step, count in sorted((abs(step), len(spans[atom])) for atom, step in terms):
        done = 1
        while more := min(done, count - done):
            cells |= cells << more * step
            done += more
    return cells << low


def _bounds(terms: _Terms, constant: int, spans: dict[Expr, range]) -> tuple[int, int]:
    ends = [sorted((spans[x][0] * step, spans[x][-1] * step)) for x, step in terms.items()]
    return constant + sum(low for low, _ in ends), constant + sum(high for _, high in ends)


def _sum(terms: _Terms, constant: int) -> Expr:
    return build.total([*(build.mul(atom, step) for atom, step in terms.items()), constant])


class StridedLayout:
    """A cell for each point of a box. Each stride passes all that the smaller ones span."""

    def __init__(self, cell: Expr, axes: Axes) -> None:
        strides = {axis: known_stride(cell, axis.var) for axis in axes}
        self._strides = dict(sorted(strides.items(), key=lambda s: (-abs(s[1]), -s[0].extent)))
        self.size = 1
        for axis, stride in reversed(self._strides.items()):
            idle = stride == 0 and axis.extent == 1
            require(idle or abs(stride) >= self.size, "each point has a cell of its own")
            self.size += abs(stride) * (axis.extent - 1)
        corner = {a.var: build.const((a.extent - 1) * (step < 0)) for a, step in strides.items()}
        self.first = trees.substitute(cell, corner)

    def point(self, offset: Expr, ranges: Ranges) -> dict[ir.Var, Expr]:
        """The digits of an offset from `first`, for which `cells_of` has an answer."""
        found, constant = terms_of(offset)
        terms = dict(found)
        spans: dict[Expr, range] = dict(ranges.items())
        units = [*(abs(stride) for stride in self._strides.values() if stride), 1]
        point = {axis.var: build.const(0) for axis in self._strides}
        for axis, stride in self._strides.items():
            # Divide exactly by the largest unit that allows it, so that few quotients remain.
            for unit in (unit for unit in units if stride and stride % unit == 0):
                rest = {atom: step for atom, step in terms.items() if step % unit}
                low, high = _bounds(rest, constant, spans)
                if low // unit == high // unit:
                    whole = {atom: step // unit for atom, step in terms.items() if atom not in rest}
                    count, radix = _sum(whole, low // unit), abs(stride) // unit
                    terms, constant = rest, constant - low // unit * unit
                    if radix > 1:
                        remainder = build.floormod(count, radix)
                        terms[remainder], spans[remainder] = unit, range(radix)
                    digit = build.floordiv(count, radix)
                    point[axis.var] = digit if stride > 0 else build.sub(axis.extent - 1, digit)
                    break
        return point

"""Sets of a buffer's cells, and the way back from a cell to the point that it holds.

A set is an integer with one bit for each cell. isl takes minutes over the same strided sets.
"""

from __future__ import annotations

from tirlint import ir
from tirlint.arith import Linear
from tirlint.ir import Expr, build, trees
from tirlint.optimizer.computation import Axes
from tirlint.optimizer.indexes import known_stride, linear
from tirlint.optimizer.legality.values import Ranges, require


def cells_of(index: Expr, ranges: Ranges, size: int) -> int:
    """What the index reaches over a box, all of which must be among the first `size` cells."""
    form, spans = linear(index), _spans(ranges)
    require(all(atom in ranges for atom, _ in form.terms), "each subscript has constant strides")
    low, high = form.bounds(spans.__getitem__)
    require(low >= 0 and high < size, "each subscript is in bounds")
    cells = 1
    for step, count in sorted((abs(step), spans[x][1] - spans[x][0] + 1) for x, step in form.terms):
        done = 1
        while more := min(done, count - done):
            cells |= cells << more * step
            done += more
    return cells << low


def _spans(ranges: Ranges) -> dict[Expr, tuple[int, int]]:
    return {var: (values.start, values.stop - 1) for var, values in ranges.items()}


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
        form, spans = linear(offset), _spans(ranges)
        units = [*(abs(stride) for stride in self._strides.values() if stride), 1]
        point = {axis.var: build.const(0) for axis in self._strides}
        for axis, stride in self._strides.items():
            # Divide exactly by the largest unit that allows it, so that few quotients remain.
            for unit in (unit for unit in units if stride and stride % unit == 0):
                rest = tuple(term for term in form.terms if term[1] % unit)
                low, high = Linear(rest, form.constant).bounds(spans.__getitem__)
                if low // unit == high // unit:
                    whole = tuple((x, step // unit) for x, step in form.terms if not step % unit)
                    count, radix = Linear(whole, low // unit).expr(), abs(stride) // unit
                    if radix > 1:
                        remainder = build.floormod(count, radix)
                        rest, spans[remainder] = (*rest, (remainder, unit)), (0, radix - 1)
                    form = Linear(rest, form.constant - low // unit * unit)
                    digit = build.floordiv(count, radix)
                    point[axis.var] = digit if stride > 0 else build.sub(axis.extent - 1, digit)
                    break
        return point

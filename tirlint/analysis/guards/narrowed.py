"""Rough bounds on an index, where guards hold parts of it below, at or above a number."""

from __future__ import annotations

from tirlint import ir
from tirlint.analysis.indexes import Numbering
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Access, Guard
from tirlint.analysis.structure import memoized
from tirlint.arith.intervals import Interval, of_node, satisfying
from tirlint.ir import Expr, build
from tirlint.ir.expressions import reads_memory


class GuardedBounds:
    """They clear most padded and tail accesses far sooner than `Facts`. Use `kernel.shared`."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel, self._numbers = kernel, Numbering()

    def at(self, access: Access, index: Expr) -> Interval:
        kernel, number = self._kernel, self._numbers.number
        limits = [x for guard in access.site.guards + access.guards for x in self._limits(guard)]

        def bounds(part: Expr) -> Interval:
            if type(part) is ir.Binary and part.dtype in ir.INDEXES:
                low, high = of_node(part, (bounds(part.left), bounds(part.right)))
            else:
                low, high = kernel.rough_bounds(part)
            for limited, (least, most) in limits:
                if limited == number(part) and least <= high and low <= most:
                    low, high = max(low, least), min(high, most)
            return low, high

        return bounds(kernel.expand(index)) if limits else kernel.rough_bounds(index)

    @memoized
    def _limits(self, guard: Guard) -> list[tuple[int, Interval]]:
        """The number of each expression that it compares with a literal, and the range left."""
        found = []
        for test in build.conjuncts(self._kernel.expand(guard.condition)):
            if type(test) is not ir.Binary or test.op not in ir.MIRRORED:
                continue
            op, part, bound = test.op, test.left, build.int_value(test.right)
            if bound is None:
                op, part, bound = ir.MIRRORED[op], test.right, build.int_value(test.left)
            if bound is not None and part.dtype in ir.INDEXES and not reads_memory(part):
                left = satisfying(self._kernel.rough_bounds(part), op, bound)
                found.append((self._numbers.number(part), left))
        return [(part, (low, high)) for part, (low, high) in found if low <= high]

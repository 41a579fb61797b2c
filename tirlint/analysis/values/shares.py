"""What part of a kernel's estimated cost some of its statements have."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Site
from tirlint.ir import trees


class Costs:
    """Get it by `kernel.shared(Costs)`, and only for a suspect: it counts every statement."""

    def __init__(self, kernel: Kernel) -> None:
        from tirlint.analysis.cost.charges import LAUNCH
        from tirlint.analysis.cost.estimate import charges

        self._costs = defaultdict[Site, float](float)
        self._operations = defaultdict[ir.Node | None, float](float)
        for charge in charges(kernel):
            if charge.part != LAUNCH:
                self._costs[charge.site] += charge.cycles
                self._operations[charge.node] += charge.cycles
        self._total = sum(self._costs.values())

    def of(self, sites: Iterable[Site]) -> float:
        """Of the statements themselves, and not of what they hold."""
        return sum(self._costs[site] for site in set(sites))

    def of_value(self, expr: ir.Expr) -> float:
        """Of the operations in an expression, in all its runs."""
        return sum(self._operations[node] for node in trees.walk(expr))

    def share(self, cost: float) -> float:
        return min(cost / self._total, 1) if self._total else 0

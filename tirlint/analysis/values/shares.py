"""What part of a kernel's estimated cost some of its statements have."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from tirlint.analysis.cost.estimate import charges
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Site


class Costs:
    """Get it by `kernel.shared(Costs)`, and only for a suspect: it counts every statement."""

    def __init__(self, kernel: Kernel) -> None:
        self._costs = defaultdict[Site, float](float)
        for charge in charges(kernel):
            self._costs[charge.site] += charge.cost
        self._total = sum(self._costs.values())

    def of(self, sites: Iterable[Site]) -> float:
        """Of the statements themselves, and not of what they hold."""
        return sum(self._costs[site] for site in set(sites))

    def share(self, cost: float) -> float:
        return min(cost / self._total, 1) if self._total else 0

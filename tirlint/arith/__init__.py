"""Integer reasoning. `Facts` answers every question; `docs/simplifier.md` tells how."""

from tirlint.arith.costs import Cost, cost, too_large
from tirlint.arith.facts import Facts, Linear
from tirlint.arith.verdict import Verdict

__all__ = ["Cost", "Facts", "Linear", "Verdict", "cost", "too_large"]

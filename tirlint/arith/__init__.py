"""Integer reasoning. `Facts` answers every question; `docs/simplifier.md` tells how."""

from tirlint.arith.costs import Cost, cost, too_large
from tirlint.arith.facts import Facts, linear_as_written
from tirlint.arith.linear import Linear
from tirlint.arith.verdict import Verdict

__all__ = ["Cost", "Facts", "Linear", "Verdict", "cost", "linear_as_written", "too_large"]

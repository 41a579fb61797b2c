"""A kernel that another calls counts once, so more calls of it cannot be judged."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from tirlint.jobs.gate.functions import Pair
from tirlint.jobs.gate.measures import Measure


def _calls(measure: Measure) -> Counter[str]:
    """By the callee's own name: `helper` of `Module.helper`."""
    found = Counter[str]()
    for callee, runs in measure.unchecked_runs.items():
        found[callee.rpartition(".")[2]] += runs
    return found


def with_subroutines(pair: Pair, functions: Iterable[Measure]) -> Pair:
    """The `functions` are the new side's."""
    before, after = _calls(pair.old), _calls(pair.new)
    more = {name for name, runs in after.items() if runs > max(before[name], 1)}
    if pair.regressions or not more or pair.old.digest in ("", pair.new.digest):
        return pair
    reasons = (
        f"it calls the kernel `{x.name}` {after[x.name]:,} times, but that counts only once"
        for x in functions
        if x.path == pair.new.path and x.name in more
    )
    return replace(pair, unjudged=(*pair.unjudged, *reasons))

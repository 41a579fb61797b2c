"""Which of many indexes can be equal, without trying each pair. Unrolled code has thousands."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from math import gcd
from typing import NamedTuple


class Progression(NamedTuple):
    """The numbers from `low` to `high` that are `constant` plus a multiple of `step`."""

    low: int
    high: int
    step: int
    constant: int

    def may_meet(self, other: Progression) -> bool:
        if other.high < self.low or self.high < other.low:
            return False
        step, distance = gcd(self.step, other.step), self.constant - other.constant
        in_phase = (distance % step if step else distance) == 0
        return in_phase and self._enters(other) and other._enters(self)

    def _enters(self, other: Progression) -> bool:
        """Whether it may have a number between the other's ends."""
        low, high = max(self.low, other.low), min(self.high, other.high)
        return not self.step or low + (self.constant - low) % self.step <= high


def meeting(progressions: Sequence[Progression]) -> list[list[int]]:
    """For each, the positions of those that it may share a number with, in order. Itself too."""
    step = gcd(*(each.step for each in progressions))
    found = [[at] for at in range(len(progressions))]
    unended: dict[int, list[int]] = defaultdict(list)
    for at in sorted(range(len(progressions)), key=lambda at: progressions[at].low):
        low, _, _, constant = progressions[at]
        alike = unended[constant % step if step else constant]
        alike[:] = [other for other in alike if progressions[other].high >= low]
        found[at] += alike
        for other in alike:
            found[other].append(at)
        alike.append(at)
    return [sorted(others) for others in found]


def connected(progressions: Sequence[Progression]) -> list[list[int]]:
    """Their positions, in groups. No two of different groups share a number."""
    near, left, groups = meeting(progressions), set(range(len(progressions))), []
    while left:
        group = [left.pop()]
        for at in group:
            reached = left.intersection(near[at])
            left -= reached
            group += reached
        groups.append(sorted(group))
    return sorted(groups)

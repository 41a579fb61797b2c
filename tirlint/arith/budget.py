"""Limits on the work of an analysis, and whether one was reached.

Work is counted in steps and never timed, so an answer is the same on every machine.
"""

from __future__ import annotations

from dataclasses import dataclass

MAX_STEPS = 2_500
"""Steps of algebra for one question, about a tenth of a second. Intervals do the rest."""

_exhaustions = 0


def note_exhaustion() -> None:
    """An analysis gave up at a limit, so a report must not call the kernel clean."""
    global _exhaustions
    _exhaustions += 1


class Completeness:
    """Tells whether any analysis has given up since this was made."""

    def __init__(self) -> None:
        self._before = _exhaustions

    @property
    def complete(self) -> bool:
        return _exhaustions == self._before


@dataclass(slots=True)
class Budget:
    """The steps of algebra that one question has left."""

    left: int = MAX_STEPS

    @property
    def exhausted(self) -> bool:
        return self.left <= 0

    def spend(self, steps: int = 1) -> bool:
        """Whether there were any steps left."""
        self.left -= steps
        return self.left + steps > 0

    def renew(self) -> None:
        self.left = MAX_STEPS

"""Where the time goes: each entry point's kernels, weighted by their calls and ranked."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from tirlint.analysis.cost.estimate import Estimate, Limit
from tirlint.analysis.relax import EntryPoint, Times
from tirlint.jobs.batch import Done, outcomes
from tirlint.jobs.call_sizes import at_call_sizes
from tirlint.jobs.stats import STATS, FunctionStats
from tirlint.workspace.cache import Cache
from tirlint.workspace.documents import chosen_entries


@dataclass(frozen=True, slots=True)
class Share:
    """One kernel's calls at one set of sizes."""

    path: str
    start: int  # Of the kernel in its file.
    stats: FunctionStats  # Of one call.
    calls: Times
    sizes: dict[str, int]  # Those that the calls give.

    @property
    def estimate(self) -> Estimate:
        return self.stats.estimate

    @property
    def seconds(self) -> float:
        return self.calls.counted * self.estimate.seconds

    @property
    def operations(self) -> float:
        return self.calls.counted * self.estimate.operations

    @property
    def bytes_moved(self) -> float:
        return self.calls.counted * self.estimate.bytes_moved


@dataclass(frozen=True)
class Profile:
    shares: tuple[Share, ...]  # The slowest first.
    entry: EntryPoint | None = None  # None for the kernels that none calls, each counted once.
    path: str = ""  # The entry point's.

    @cached_property
    def seconds(self) -> float:
        return sum(share.seconds for share in self.shares)

    @property
    def operations(self) -> float:
        return sum(share.operations for share in self.shares)

    @property
    def bytes_moved(self) -> float:
        return sum(share.bytes_moved for share in self.shares)

    @property
    def calls(self) -> Times:
        return sum((share.calls for share in self.shares), Times(0, 0))

    @property
    def limits(self) -> list[tuple[Limit, float]]:
        """The part of the time that is spent in kernels with each limit, the largest first."""
        seconds: dict[Limit, float] = dict.fromkeys(Limit, 0.0)
        for share in self.shares:
            seconds[share.estimate.limit] += share.seconds
        total = self.seconds
        ranked = sorted(seconds.items(), key=lambda pair: -pair[1])
        return [(limit, spent / total) for limit, spent in ranked if spent]

    @property
    def machines(self) -> list[str]:
        """That of the slowest kernel first."""
        return list(dict.fromkeys(share.estimate.machine.name for share in self.shares))

    @property
    def assumed_sizes(self) -> dict[str, int]:
        own = {k: size for share in self.shares for k, size in share.stats.assumed_sizes.items()}
        return own | (self.entry.assumed if self.entry else {})

    @property
    def abandoned(self) -> list[str]:
        """The kernels that the entry point calls, and that ran past their deadline."""
        counted = {share.start for share in self.shares}
        calls = self.entry.calls if self.entry else ()
        return [each.unit.name for each in calls if each.unit.start not in counted]

    @property
    def exact(self) -> bool:
        """Whether all its work was seen and counted. The time is an estimate all the same."""
        unseen = self.entry and (self.entry.doubts or self.entry.outside or self.abandoned)
        return not unseen and all(share.stats.exact for share in self.shares)

    def total(self, count: str) -> int | None:
        """Of one of the `FunctionStats`' counts, unless that is a formula in some kernel."""
        figures = [(getattr(share.stats, count), share.calls.counted) for share in self.shares]
        if any(isinstance(figure, str) for figure, _ in figures):
            return None
        return sum(figure * calls for figure, calls in figures)

    def label(self, share: Share) -> str:
        """With the sizes, where one kernel is called at several."""
        if not share.sizes or sum(each.start == share.start for each in self.shares) == 1:
            return share.stats.name
        return f"{share.stats.name} ({', '.join(f'{k}={v}' for k, v in share.sizes.items())})"


def profiles(
    files: Sequence[tuple[Done[Any], Sequence[FunctionStats | None]]], cache: Cache | None
) -> list[Profile]:
    """Each file comes with the stats of its chosen units, or None where counting was given up.

    The kernels that no entry point calls come last.
    """
    found, rest = [], []
    for done, stats in files:
        path = done.source.path
        known = {unit.start: each for unit, each in zip(done.units, stats, strict=True) if each}
        with done.source.errors():
            entries = chosen_entries(done.document, done.settings)
            for entry in entries:
                calls = [each for each in entry.calls if each.unit.start in known]
                sized = at_call_sizes(STATS, done, calls, known, partial(outcomes, cache=cache))
                shares = (
                    Share(path, x.unit.start, counted, x.times, x.sizes)
                    for x, counted in zip(calls, sized, strict=True)
                )
                found.append(Profile(_ranked(shares), entry, path))
        called = {calls.unit.start for entry in entries for calls in entry.calls}
        rest += [Share(path, at, known[at], Times(1, 1), {}) for at in known if at not in called]
    return found + [Profile(_ranked(rest))] * bool(rest)


def _ranked(shares: Iterable[Share]) -> tuple[Share, ...]:
    return tuple(sorted(shares, key=lambda share: -share.seconds))

"""Pairs the old functions with the new, and judges each pair."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from tirlint.errors import TirlintError
from tirlint.jobs.gate.measures import Measure
from tirlint.settings import Thresholds

PART_NAMES = {
    "arithmetic": "arithmetic",
    "divmods": "index div/mods",
    "guards": "guards",
    "global": "global memory traffic",
    "shared": "shared memory traffic",
    "local": "local memory traffic",
}


@dataclass(frozen=True, slots=True)
class Pair:
    old: Measure
    new: Measure
    regressions: tuple[str, ...]  # Each as a sentence. None means that it passes.

    @property
    def changed(self) -> bool:
        old, new = ((m.costs, m.on_chip_bytes, m.unread, m.errors) for m in (self.old, self.new))
        return old != new


@dataclass(frozen=True, slots=True)
class Comparison:
    pairs: tuple[Pair, ...]  # Regressions first.
    added: tuple[Measure, ...]
    removed: tuple[Measure, ...]

    @property
    def faulty_additions(self) -> list[Measure]:
        return [measure for measure in self.added if measure.errors]

    @property
    def regressed(self) -> bool:
        return any(pair.regressions for pair in self.pairs) or bool(self.faulty_additions)


def growth(old: int, new: int) -> str:
    if old == new or not old:
        return "" if old == new else "new"
    return f"{new / old:,.1f}x" if new >= 3 * old else f"{(new - old) / old:+.1%}"


def _regressions(old: Measure, new: Measure, limits: Thresholds) -> Iterator[str]:
    if not limits.allows_cost(old.cost, new.cost):
        part = max(new.costs, key=lambda part: new.costs[part] - old.costs[part])
        rules = [rule for rule, count in new.warnings.items() if count > old.warnings.get(rule, 0)]
        yield (
            f"the cost grew ({growth(old.cost, new.cost)}; the limit is {limits.cost:g}%), "
            f"most of all in {PART_NAMES[part]}: {old.counts[part]:,} to {new.counts[part]:,}"
            + (f"; `tirlint check` newly finds {', '.join(sorted(rules))}" if rules else "")
        )
    if not limits.allows_on_chip(old.on_chip_bytes, new.on_chip_bytes):
        yield (
            f"on-chip memory grew from {old.on_chip_bytes:,} to {new.on_chip_bytes:,} bytes "
            f"(the limit is {limits.on_chip:g}%)"
        )
    if new.unread > old.unread:
        yield f"statements that could not be read grew from {old.unread} to {new.unread}"
    for rule, count in sorted(new.errors.items()):
        if count > old.errors.get(rule, 0):
            yield f"there is a new error: {rule}"


def _judged(old: Measure, new: Measure, limits: Thresholds) -> Pair:
    for name in old.sizes.keys() & new.sizes.keys():
        if old.sizes[name] != new.sizes[name]:
            raise TirlintError(
                f"`{old.name}` was counted at {name}={old.sizes[name]} and now at "
                f"{new.sizes[name]}: pass --size {name}={old.sizes[name]}, or make a new baseline"
            )
    return Pair(old, new, tuple(_regressions(old, new, limits)))


_PAIRING: tuple[Callable[[Measure], object], ...] = (
    lambda m: (m.path, m.name, m.signature),
    lambda m: (m.path, m.name),
    lambda m: (m.name, m.signature),
    lambda m: m.signature and (m.path, m.signature),
    lambda m: m.signature,
)
"""The keys by which functions pair, surest first."""


def compare(old: Sequence[Measure], new: Sequence[Measure], limits: Thresholds) -> Comparison:
    left, right = dict(enumerate(old)), dict(enumerate(new))
    alone = ((lambda _: True),) if len(old) == len(new) == 1 else ()
    pairs = []
    for key in (*_PAIRING, *alone):
        waiting: dict[object, list[int]] = defaultdict(list)
        for position, measure in left.items():
            waiting[key(measure)].append(position)
        for position, measure in list(right.items()):
            if key(measure) and (partners := waiting[key(measure)]):
                pairs.append(_judged(left.pop(partners.pop(0)), right.pop(position), limits))
    pairs.sort(key=lambda p: (not p.regressions, p.old.cost - p.new.cost, p.new.path, p.new.name))
    return Comparison(tuple(pairs), tuple(right.values()), tuple(left.values()))

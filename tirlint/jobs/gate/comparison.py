"""Pairs the old functions with the new, and judges each pair."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import partial

from tirlint.analysis.cost.counts import DEFAULT_SIZE
from tirlint.errors import TirlintError
from tirlint.jobs.gate.measures import Measure
from tirlint.rules.registry import all_rules
from tirlint.settings import Thresholds

PART_NAMES = {
    "arithmetic": "arithmetic",
    "divmods": "index div/mods",
    "guards": "guards",
    "global": "global memory traffic",
    "shared": "shared memory traffic",
    "local": "local memory traffic",
}


Recount = Callable[[Mapping[str, int]], Measure]
"""Measures one function again, at these sizes."""


@dataclass(frozen=True, slots=True)
class Pair:
    old: Measure
    new: Measure
    regressions: tuple[str, ...]  # Each as a sentence. None means that it passes.
    remark: str = ""  # How the two were made comparable, or why they could not be.

    @property
    def changed(self) -> bool:
        old, new = ((m.costs, m.on_chip_bytes, m.unread, m.errors) for m in (self.old, self.new))
        return old != new


@dataclass(frozen=True, slots=True)
class Comparison:
    pairs: tuple[Pair, ...]  # Regressions first.
    added: tuple[Measure, ...]
    removed: tuple[Measure, ...]
    version_1: bool = False  # One side is such a baseline, so the other is measured as written.
    unjudged_rules: tuple[str, ...] = ()  # They found something, but a baseline lacks them.

    @property
    def faulty_additions(self) -> list[Measure]:
        return [m for m in self.added if m.errors and not (self.version_1 and m.elaborated)]

    @property
    def regressed(self) -> bool:
        return any(pair.regressions for pair in self.pairs) or bool(self.faulty_additions)


def growth(old: int, new: int) -> str:
    if old == new or not old:
        return "" if old == new else "new"
    return f"{new / old:,.1f}x" if new >= 3 * old else f"{(new - old) / old:+.1%}"


def _growths(old: Measure, new: Measure, limits: Thresholds) -> Iterator[str]:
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


def _faults(old: Measure, new: Measure) -> Iterator[str]:
    if new.unread > old.unread:
        yield f"statements that could not be read grew from {old.unread} to {new.unread}"
    for rule, count in sorted(new.errors.items()):
        if count > old.errors.get(rule, 0):
            yield f"there is a new error: {rule}"


def _spelled(sizes: Mapping[str, int]) -> str:
    return ", ".join(f"{name}={size}" for name, size in sorted(sizes.items()))


def _moved_sizes(old: Measure, new: Measure) -> dict[str, int]:
    """The old values of the sizes that differ because a default came, went or changed."""
    before, after = old.defaults | old.sizes, new.defaults | new.sizes
    moved = {name: size for name, size in before.items() if after.get(name, size) != size}
    for name, size in moved.items():
        if name in new.sizes and (name in old.sizes or new.sizes[name] != DEFAULT_SIZE):
            raise TirlintError(
                f"`{old.name}` was counted at {name}={size} and now at "
                f"{new.sizes[name]}: pass --size {name}={size}, or make a new baseline"
            )
    return moved


def _judged(old: Measure, new: Measure, limits: Thresholds, recount: Recount | None) -> Pair:
    """A default that shapes a parameter sets the problem, and a larger problem is no regression.

    Any other, such as a tile's size, is part of the kernel and is judged with it.
    """
    moved = _moved_sizes(old, new)
    tunable = moved.keys() & old.defaults.keys() & new.defaults.keys()
    for name in tunable:
        other = recount({name: moved[name]}) if recount else old
        if other.signature == new.signature:
            del moved[name]
    if not moved:
        return Pair(old, new, (*_growths(old, new, limits), *_faults(old, new)))
    if recount is None:
        remark = f"its cost is not compared, since only the old one is counted at {_spelled(moved)}"
        return Pair(old, new, tuple(_faults(old, new)), remark)
    again = recount(moved)
    errors = dict(Counter(new.errors) | Counter(again.errors))
    new = replace(again, path=new.path, errors=errors)
    remark = f"both are counted at the old {_spelled(moved)}"
    return Pair(old, new, (*_growths(old, new, limits), *_faults(old, new)), remark)


def _judged_by_version_1(old: Measure, new: Measure, limits: Thresholds) -> Pair:
    if old.elaborated != new.elaborated or new.unread < old.unread:
        return Pair(old, new, (), "not judged, since the baseline could not see all of it")
    return _judged(old, new, limits, None)


_PAIRING: tuple[Callable[[Measure], object], ...] = (
    lambda m: (m.path, m.name, m.signature),
    lambda m: (m.path, m.name),
    lambda m: (m.name, m.signature),
    lambda m: m.signature and (m.path, m.signature),
    lambda m: m.signature,
)
"""The keys by which functions pair, surest first."""


def _recount_without(recount: Recount, rules: Set[str], sizes: Mapping[str, int]) -> Measure:
    return recount(sizes).without(rules)


def compare(
    old: Sequence[Measure],
    new: Sequence[Measure],
    limits: Thresholds,
    recounts: Sequence[Recount] = (),
    *,
    version_1: bool = False,
    rules: Sequence[Set[str]] = (),
) -> Comparison:
    """`recounts` has one for each new function, unless those come from a baseline.

    `rules` has those of each side that is a baseline. Only a rule that both sides know is judged.
    """
    fired = {rule for measure in (*old, *new) for rule in (*measure.errors, *measure.warnings)}
    every = fired.union(rule.name for rule in all_rules())
    unknown = every - every.intersection(*rules)
    left, right = (dict(enumerate(m.without(unknown) for m in side)) for side in (old, new))
    recounts = [partial(_recount_without, recount, unknown) for recount in recounts]
    alone = ((lambda _: True),) if len(old) == len(new) == 1 else ()
    pairs = []
    for key in (*_PAIRING, *alone):
        waiting: dict[object, list[int]] = defaultdict(list)
        for position, measure in left.items():
            waiting[key(measure)].append(position)
        for position, measure in list(right.items()):
            if key(measure) and (partners := waiting[key(measure)]):
                sides = left.pop(partners.pop(0)), right.pop(position)
                if version_1:
                    pairs.append(_judged_by_version_1(*sides, limits))
                else:
                    pairs.append(_judged(*sides, limits, recounts[position] if recounts else None))
    pairs.sort(key=lambda p: (not p.regressions, p.old.cost - p.new.cost, p.new.path, p.new.name))
    added, removed = tuple(right.values()), tuple(left.values())
    return Comparison(tuple(pairs), added, removed, version_1, tuple(sorted(fired & unknown)))

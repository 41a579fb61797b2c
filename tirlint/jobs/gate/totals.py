"""The verdict on kernels that count together: an entry point's, or those that replace others."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tirlint.jobs.gate.functions import Pair, growth
from tirlint.jobs.gate.measures import Measure
from tirlint.jobs.gate.sides import Called, Entry
from tirlint.jobs.gate.sizes import other_machine, other_size
from tirlint.rules.wording import counted
from tirlint.settings import Thresholds

_NEVER = Called(0, 0, 0)
_CAUSES_NAMED = 3


class Change(NamedTuple):
    """One kernel's part in a total."""

    name: str  # The new one, if there is one.
    old: Called
    new: Called


@dataclass(frozen=True, slots=True)
class Total:
    old: Entry  # One with no name stands for kernels that were removed, each called once.
    new: Entry
    changes: tuple[Change, ...]  # The largest first.
    regressions: tuple[str, ...]
    remarks: tuple[str, ...]
    unjudged: tuple[str, ...]


def _as_entry(path: str, measures: Sequence[Measure]) -> Entry:
    kernels = {m.name: Called(1, m.cost, m.certain) for m in measures}
    return Entry(path, "", "", {}, kernels, {}, (), {})


def _require_the_same_sizes(old: Entry, new: Entry) -> None:
    for name in old.sizes.keys() & new.sizes.keys():
        if old.sizes[name] != new.sizes[name]:
            raise other_size(old.name, name, old.sizes[name], new.sizes[name])


def _remarks(old: Entry, new: Entry) -> Iterator[str]:
    if old.digest != new.digest or old.kernels != new.kernels:
        yield from new.doubts
    for name in sorted(old.outside.keys() | new.outside.keys()):
        before, after = (entry.outside.get(name, 0) for entry in (old, new))
        if before != after:
            yield f"the work of `{name}` is not counted: {before:,} calls, and now {after:,}"


def _cause(changes: Sequence[Change]) -> str:
    """Kernels that came and went are taken together, since none has an old cost of its own."""
    kept = [x for x in changes if x.old.calls and x.new.cost > x.old.cost]
    came, went = [x for x in changes if not x.old.calls], [x for x in changes if not x.new.calls]
    exchanged = sum(x.new.cost - x.old.cost for x in came + went)
    in_kept = sum(x.new.cost - x.old.cost for x in kept) >= exchanged
    names = ", ".join(f"`{x.name}`" for x in (kept if in_kept else came)[:_CAUSES_NAMED])
    if in_kept or not went:
        return f"most of all in {names}"
    now, before = sum(x.new.calls for x in came), sum(x.old.calls for x in went)
    return f"with {counted(now, 'call')} of new kernels in place of {before:,}, such as {names}"


def judged_total(old: Entry, new: Entry, pairs: Sequence[Pair], limits: Thresholds) -> Total:
    """A repair counts at its old cost, and so does a kernel whose old trip counts were assumed."""
    _require_the_same_sizes(old, new)
    own = {p.new.name: p for p in pairs if (p.old.path, p.new.path) == (old.path, new.path)}
    renamed = {pair.old.name: name for name, pair in own.items()}
    sides: dict[tuple[str, bool], list[Called]] = defaultdict(lambda: [_NEVER, _NEVER])
    for name, called in old.kernels.items():
        sides[renamed.get(name, name), name not in renamed][0] = called
    for name, called in new.kernels.items():
        sides[name, False][1] = called
    changes = [Change(name, *both) for (name, _), both in sides.items()]
    assumes = any(before.certain < before.cost * 0.999 for _, before, _ in changes)
    cost = 0.0
    for name, before, after in changes:
        pair = own.get(name)
        is_excused = pair and (
            pair.repaired or len(pair.old.assumptions) > len(pair.new.assumptions)
        )
        if is_excused and before.calls:
            cost += min(after.cost, before.cost / before.calls * after.calls)
        else:
            is_alike = len(pair.old.assumptions) == len(pair.new.assumptions) if pair else assumes
            cost += after.cost if is_alike else after.certain
    changes = [x for x in changes if x.old != x.new]
    changes.sort(key=lambda x: -abs(x.new.cost - x.old.cost))
    regressions = []
    is_comparable = not any(other_machine(pair.old, pair.new) for pair in own.values())
    if is_comparable and not limits.allows_cost(old.cost, cost):
        change = growth(old.cost, cost)
        regressions.append(
            f"the total cost grew ({change}; the limit is {limits.cost:g}%), {_cause(changes)}"
        )
    unjudged = () if regressions else (*unread_in(old, new), *_more_unread(changes, own))
    return Total(old, new, tuple(changes), tuple(regressions), tuple(_remarks(old, new)), unjudged)


def judged_replacement(
    path: str,
    old: Sequence[Measure],
    new: Sequence[Measure],
    pairs: Sequence[Pair],
    limits: Thresholds,
) -> Total:
    """Of several removed kernels, one with no buffer of a new one's size may just be gone."""
    total = judged_total(_as_entry(path, old), _as_entry(path, new), pairs, limits)
    sizes = {size for measure in new for size in measure.elements}
    unlike = [x for x in old if x.elements and sizes.isdisjoint(x.elements)]
    surely = total.old.cost - sum(x.cost for x in unlike)
    if (
        total.regressions
        or len(old) == 1
        or not unlike
        or limits.allows_cost(surely, total.new.cost)
    ):
        return total
    name = max(unlike, key=lambda measure: measure.cost).name
    reason = f"they cost no more only if they also do the work of `{name}`, whose buffers differ"
    return replace(total, unjudged=(*total.unjudged, reason))


def _more_unread(changes: Sequence[Change], pairs: Mapping[str, Pair]) -> Iterator[str]:
    for name, before, after in changes:
        if after.calls > before.calls and name in pairs and pairs[name].new.unread:
            yield f"`{name}` is called more often, and some of it could not be read"


def unread_in(old: Entry | None, new: Entry) -> Iterator[str]:
    for name, digest in new.unread.items():
        if old is None or old.digest != new.digest or digest not in old.unread.values():
            yield f"the Relax function `{name}` could not be read"

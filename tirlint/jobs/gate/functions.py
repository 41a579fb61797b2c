"""The verdict on one function that is on both sides."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tirlint.analysis.cost.charges import LAUNCH
from tirlint.jobs.gate.measures import Cost, Measure
from tirlint.jobs.gate.sizes import Recount, on_the_old_problem, other_machine
from tirlint.rules.wording import counted
from tirlint.settings import Thresholds

PART_NAMES = {
    "arithmetic": "arithmetic",
    "divmods": "index div/mods",
    "guards": "guards",
    "global": "global memory traffic",
    "shared": "shared memory traffic",
    "local": "local memory traffic",
}

CALL_NANOSECONDS = 20

_REPAIR_RESIZES = 2
"""A repair may pad a buffer. One that grows or shrinks by more than this is another kernel's."""

_FAR_ABOVE = 10
"""Up to this many times an estimate is put down to the trip counts that it assumed."""


@dataclass(frozen=True, slots=True)
class Pair:
    """The last three are sentences."""

    old: Measure
    new: Measure
    regressions: tuple[str, ...] = ()  # None means that it passes.
    remarks: tuple[str, ...] = ()  # What the verdict rests on, and what it leaves out.
    unjudged: tuple[str, ...] = ()  # What has changed, and could not be read or analysed.

    @property
    def changed(self) -> bool:
        return self.measures_differ or may_differ(self.old, self.new)

    @property
    def measures_differ(self) -> bool:
        old, new = ((m.counts, m.on_chip_bytes, m.unread, m.errors) for m in (self.old, self.new))
        return old != new or (are_timed(self.old, self.new) and self.old.costs != self.new.costs)

    @property
    def repaired(self) -> list[str]:
        """The rules for wrong code that looked and find less, if none finds more or gave up."""
        old, new = self.old, self.new
        if new.incomplete or not _is_one_kernel(old, new) or any(new_wrong_code(old, new)):
            return []
        hidden = {*new.indirect} - {*old.indirect}
        fewer = (old.wrong_code - new.wrong_code).keys() - set(new.ignored)
        return sorted(rule for rule in fewer if hidden.isdisjoint(old.places.get(rule, ())))

    @property
    def remark(self) -> str:
        return "; ".join(self.remarks)


def _is_one_kernel(old: Measure, new: Measure) -> bool:
    sizes = ((a, b) for a, b in zip(old.elements, new.elements, strict=False) if a and b)
    return old.stem == new.stem and all(max(x) <= _REPAIR_RESIZES * min(x) for x in sizes)


def are_timed(old: Cost, new: Cost) -> bool:
    """A version-1 baseline names no target, and its costs are no times."""
    return bool(old.target and new.target)


def may_differ(old: Measure, new: Measure) -> bool:
    """Of a version-1 baseline, only the counts can tell."""
    if old.digest and new.digest:
        return old.digest != new.digest
    return (old.signature, old.counts, old.unread) != (new.signature, new.counts, new.unread)


def growth(old: float, new: float) -> str:
    if old == new or not old:
        return "" if old == new else "new"
    return f"{new / old:,.1f}x" if new >= 3 * old else f"{(new - old) / old:+.1%}"


def costs_more(old: Cost, new: Cost, limits: Thresholds) -> bool:
    """A loop with an assumed trip count is judged beside another, or else as if it ran once."""
    if len(old.assumptions) != len(new.assumptions):
        gained = len(new.assumptions) > len(old.assumptions)
        return gained and not limits.allows_cost(old.cost, new.certain)
    more_work = new.cost > old.cost and not limits.allows_cost(old.work, new.work)
    return (more_work or not limits.allows_cost(old.cost, new.cost)) and not _is_leaner(old, new)


def _is_leaner(old: Cost, new: Cost) -> bool:
    """Whether it does less, and is estimated to lose less time than calling it takes."""
    no_more = all(count <= old.counts.get(part, 0) for part, count in new.counts.items())
    return no_more and new.counts != old.counts and new.cost - old.cost < CALL_NANOSECONDS


def holds_more(old: Cost, new: Cost, held: tuple[int, int], limits: Thresholds) -> bool:
    """On-chip memory may grow where that makes the kernel faster."""
    return not limits.allows_on_chip(*held) and limits.allows_cost(new.work, old.work)


def _new_waste(old: Measure, new: Measure) -> str:
    return ", ".join(sorted(Counter(new.warnings) - Counter(old.warnings) - new.wrong_code))


def _cause(old: Measure, new: Measure) -> str:
    found = f"; `tirlint check` newly finds {rules}" if (rules := _new_waste(old, new)) else ""
    part = max(new.costs, key=lambda part: new.costs[part] - old.costs[part])
    if part == LAUNCH:
        return f"most of all in starting threads{found}"
    where = f"most of all in {PART_NAMES[part]}"
    if new.counts[part] > old.counts[part]:
        return f"{where}: {old.counts[part]:,} to {new.counts[part]:,}{found}"
    return f"{where}, where no more is done but it takes longer{found}"


def _growths(old: Measure, new: Measure, limits: Thresholds, *, in_total: bool) -> Iterator[str]:
    held = old.on_chip_bytes, new.on_chip_bytes
    what = "the cost" if are_timed(old, new) else "the count of operations"
    if not are_timed(old, new):
        old, new = (replace(m, costs={**m.counts}, assumptions=()) for m in (old, new))
    change = growth(old.work, new.work) if new.work > old.work else growth(old.cost, new.cost)
    if not in_total and costs_more(old, new, limits):
        yield f"{what} grew ({change}; the limit is {limits.cost:g}%), {_cause(old, new)}"
    elif len(old.assumptions) > len(new.assumptions) and (rules := _new_waste(old, new)):
        yield f"a loop that data ended now runs to a fixed end, and there is new waste: {rules}"
    if holds_more(old, new, held, limits):
        yield (
            f"on-chip memory grew from {held[0]:,} to {held[1]:,} bytes "
            f"(the limit is {limits.on_chip:g}%)"
        )


def _has_moved(rule: str, old: Measure, new: Measure) -> bool:
    """Parameters go by position, so with other ones only reads and writes can be told apart."""
    before, after = (
        {x if old.signature == new.signature else x.split()[0] for x in m.places.get(rule, ())}
        for m in (old, new)
    )
    return bool(before and after - before)


def new_wrong_code(old: Measure | None, new: Measure) -> Iterator[str]:
    known = old.wrong_code if old else Counter()
    for rule, count in sorted(new.wrong_code.items()):
        if old is None or count > known[rule] or _has_moved(rule, old, new):
            kind = "error" if rule in new.errors else "sign of wrong code"
            yield f"there is a new {kind}: {rule}"


def as_strangers(pair: Pair) -> Pair:
    """For two that may share only a signature, so that the new one inherits no wrong code."""
    if pair.old.stem == pair.new.stem or not may_differ(pair.old, pair.new):
        return pair
    reasons = tuple(dict.fromkeys((*new_wrong_code(None, pair.new), *pair.regressions)))
    return replace(pair, regressions=reasons, unjudged=() if reasons else pair.unjudged)


def _beyond_assumptions(old: Measure, new: Measure) -> Iterator[str]:
    if len(old.assumptions) > len(new.assumptions) and new.certain > _FAR_ABOVE * old.cost:
        yield (
            f"its cost is far above the old estimate ({growth(old.cost, new.certain)}), "
            "but that rests on an assumed trip count"
        )


def unseen(old: Measure | None, new: Measure) -> Iterator[str]:
    """Why a function that has changed, or is new, may be worse than it looks."""
    if old and not old.digest:  # Version 1 kept no trace of the text.
        changed = new.unread > old.unread
    else:
        known = old.unread_runs if old else {}
        changed = any(runs > known.get(text, -1) for text, runs in new.unread_runs.items())
    if changed:
        yield f"{counted(new.unread, 'statement')} could not be read: `tirlint check` says why"
    if new.incomplete and (old is None or may_differ(old, new)):
        yield f"the analysis for {', '.join(new.incomplete)} ran out of budget"


def _left_out(old: Measure, new: Measure) -> Iterator[str]:
    yield from dict.fromkeys(new.assumptions or (f"in the old one, {x}" for x in old.assumptions))
    if len(old.assumptions) > len(new.assumptions):
        yield "its cost is not judged, since more of the old one's trip counts are assumed"
    if calls := sorted({*old.unchecked, *new.unchecked}):
        yield f"the work inside calls of {', '.join(calls)} is not counted"
    if new.unread:
        yield f"{counted(new.unread, 'statement')} that could not be read, not counted"


def judged(
    old: Measure, new: Measure, limits: Thresholds, recount: Recount | None, *, in_total: bool
) -> Pair:
    """The cost of a function that is `in_total` is judged with its entry point's."""
    comparable, remark = on_the_old_problem(old, new, recount)
    pair, remarks = Pair(old, comparable or new), [remark] * bool(remark)
    new, unjudged = pair.new, [*unseen(old, new)]
    unjudged += [remark] * (comparable is None and may_differ(old, new))
    if may_differ(old, new):
        remarks += _left_out(old, new)
    if mismatch := other_machine(old, new):
        comparable, unjudged = None, [*unjudged, mismatch]
    regressions = [*_growths(old, new, limits, in_total=in_total)] if comparable else []
    if mended := ", ".join(pair.repaired):
        excuse = ", so it may cost more" * bool(regressions or in_total)
        remarks += [f"it repairs {mended}{excuse}"] * may_differ(old, new)
        regressions = []
    elif comparable:
        unjudged += _beyond_assumptions(old, new)
    regressions[:0] = new_wrong_code(old, new)
    unjudged = [] if regressions else unjudged
    return Pair(old, new, tuple(regressions), tuple(remarks), tuple(unjudged))


def judged_by_version_1(old: Measure, new: Measure, limits: Thresholds, *, is_dump: bool) -> Pair:
    """More is read of Python today. In a dump that it could count, the text has likely changed."""
    if old.elaborated != new.elaborated or new.unread < old.unread:
        reason = "the baseline could not see all of it"
        is_worse = judged(old, new, limits, None, in_total=False).regressions
        if is_worse and is_dump and any(old.counts.values()):
            return Pair(old, new, unjudged=(f"it looks worse, but {reason}: make a new one",))
        return Pair(old, new, (), (f"not judged, since {reason}",))
    found = {} if may_differ(old, new) else Counter(new.errors) - Counter(old.errors)
    doubtful = Counter({rule: count for rule, count in found.items() if rule in new.doubtful})
    new = replace(new, errors=dict(Counter(new.errors) - doubtful))
    pair = judged(old, new, limits, None, in_total=False)
    remarks = (
        f"{x} is not judged, since the baseline's release may have missed it" for x in doubtful
    )
    return replace(pair, remarks=(*pair.remarks, *remarks))

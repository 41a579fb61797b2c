"""The verdict on one function that is on both sides."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from tirlint.analysis.cost.charges import LAUNCH
from tirlint.analysis.cost.counts import DEFAULT_SIZE
from tirlint.errors import TirlintError
from tirlint.jobs.gate.measures import Cost, Measure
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

Recount = Callable[[Mapping[str, int]], Measure]
"""Measures one function again, at these sizes."""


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
        old, new = ((m.counts, m.on_chip_bytes, m.unread, m.errors) for m in (self.old, self.new))
        return old != new or (are_timed(self.old, self.new) and self.old.costs != self.new.costs)

    @property
    def is_repair(self) -> bool:
        old, new = self.old.wrong_code, self.new.wrong_code
        return bool(old - new) and not (new - old or self.new.incomplete)

    @property
    def remark(self) -> str:
        return "; ".join(self.remarks)


def are_timed(old: Cost, new: Cost) -> bool:
    """A version-1 baseline names no target, and its costs are no times."""
    return bool(old.target and new.target)


def growth(old: float, new: float) -> str:
    if old == new or not old:
        return "" if old == new else "new"
    return f"{new / old:,.1f}x" if new >= 3 * old else f"{(new - old) / old:+.1%}"


def spelled(sizes: Mapping[str, int]) -> str:
    return ", ".join(f"{name}={size}" for name, size in sorted(sizes.items()))


def costs_more(old: Cost, new: Cost, limits: Thresholds) -> bool:
    """A loop with an assumed trip count is judged only beside another, so it alone never fails."""
    if len(old.assumptions) != len(new.assumptions):
        gained = len(new.assumptions) > len(old.assumptions)
        return gained and not limits.allows_cost(old.cost, new.certain)
    more_work = new.cost > old.cost and not limits.allows_cost(old.work, new.work)
    return more_work or not limits.allows_cost(old.cost, new.cost)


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
    if not are_timed(old, new):
        old, new = (replace(m, costs={**m.counts}, assumptions=()) for m in (old, new))
        what, change = "the count of operations", growth(old.cost, new.cost)
    else:
        what, change = (
            "the cost",
            growth(*((old.work, new.work) if new.work > old.work else (old.cost, new.cost))),
        )
    if not in_total and costs_more(old, new, limits):
        yield f"{what} grew ({change}; the limit is {limits.cost:g}%), {_cause(old, new)}"
    elif len(old.assumptions) > len(new.assumptions) and (rules := _new_waste(old, new)):
        yield f"a loop that data ended now runs to a fixed end, and there is new waste: {rules}"
    if holds_more(old, new, held, limits):
        yield (
            f"on-chip memory grew from {held[0]:,} to {held[1]:,} bytes "
            f"(the limit is {limits.on_chip:g}%)"
        )


def new_wrong_code(old: Counter[str], new: Measure) -> Iterator[str]:
    for rule in sorted(new.wrong_code - old):
        yield f"there is a new {'error' if rule in new.errors else 'sign of wrong code'}: {rule}"


def unseen(old: Measure | None, new: Measure) -> Iterator[str]:
    """Why a function that has changed, or is new, may be worse than it looks."""
    if old and not old.digest:  # Version 1 kept no trace of the text.
        changed = new.unread > old.unread
    else:
        known = old.unread_runs if old else {}
        changed = any(runs > known.get(text, -1) for text, runs in new.unread_runs.items())
    if changed:
        yield f"{counted(new.unread, 'statement')} could not be read: `tirlint check` says why"
    is_same = old and (old.digest == new.digest if old.digest else old.counts == new.counts)
    if new.incomplete and not is_same:
        yield f"the analysis for {', '.join(new.incomplete)} ran out of budget"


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


def _on_the_old_problem(
    old: Measure, new: Measure, recount: Recount | None
) -> tuple[Measure | None, str]:
    """The new one at the old sizes, if it can be had, and a remark.

    A default that shapes a parameter sets the problem, and a larger problem is no regression.
    Any other, such as a tile's size, is part of the kernel and is judged with it.
    """
    moved = _moved_sizes(old, new)
    for name in moved.keys() & old.defaults.keys() & new.defaults.keys():
        other = recount({name: moved[name]}) if recount else old
        if other.signature == new.signature:
            del moved[name]
    if moved and recount is None:
        return (
            None,
            f"its cost is not compared, since only the old one is counted at {spelled(moved)}",
        )
    if moved and recount:
        again = recount(moved)
        errors = dict(Counter(new.errors) | Counter(again.errors))
        return replace(
            again, path=new.path, errors=errors
        ), f"both are counted at the old {spelled(moved)}"
    if assumed := _assumed_alone(old, new) or _assumed_alone(new, old):
        return (
            None,
            f"its cost is not compared, since one side has no size for {assumed}: give --size",
        )
    return new, ""


def _assumed_alone(one: Measure, other: Measure) -> str:
    """The symbols that are at their default, if the other's parameters have numbers instead."""
    is_fixed = other.signature and not ("?" in other.signature or other.sizes or other.defaults)
    names = (name for name, size in one.sizes.items() if size == DEFAULT_SIZE)
    return ", ".join(names) if is_fixed and "?" in one.signature else ""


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
    comparable, remark = _on_the_old_problem(old, new, recount)
    pair, remarks = Pair(old, comparable or new), [remark] * bool(remark)
    new, unjudged = pair.new, [*unseen(old, new)]
    if old.digest != new.digest:
        remarks += _left_out(old, new)
    if are_timed(old, new) and old.target != new.target and is_gpu(old) == is_gpu(new):
        unjudged.append(
            f"it was counted for {old.target} and now for {new.target}: "
            "name one target and one number of threads, or make a new baseline"
        )
        comparable = None
    regressions = [*_growths(old, new, limits, in_total=in_total)] if comparable else []
    if pair.is_repair:
        mended = ", ".join(sorted(old.wrong_code - new.wrong_code))
        remarks.append(
            f"it repairs {mended}" + ", so it may cost more" * bool(regressions or in_total)
        )
        regressions = []
    regressions[:0] = new_wrong_code(old.wrong_code, new)
    return Pair(
        old, new, tuple(regressions), tuple(remarks), () if regressions else tuple(unjudged)
    )


def is_gpu(cost: Cost) -> bool:
    return cost.target.startswith("sm_")


def judged_by_version_1(old: Measure, new: Measure, limits: Thresholds) -> Pair:
    if old.elaborated != new.elaborated or new.unread < old.unread:
        return Pair(old, new, (), ("not judged, since the baseline could not see all of it",))
    looks_the_same = (old.signature, old.counts) == (new.signature, new.counts)
    found = Counter(new.errors) - Counter(old.errors) if looks_the_same else {}
    doubtful = Counter({rule: count for rule, count in found.items() if rule in new.doubtful})
    new = replace(new, errors=dict(Counter(new.errors) - doubtful))
    pair = judged(old, new, limits, None, in_total=False)
    remarks = (
        f"{x} is not judged, since the baseline's release may have missed it" for x in doubtful
    )
    return replace(pair, remarks=(*pair.remarks, *remarks))

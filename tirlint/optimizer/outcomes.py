"""What the user is told of each nest."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Site
from tirlint.optimizer.lift.padding import useful
from tirlint.optimizer.schedule import Plan
from tirlint.optimizer.stages import Stage


@dataclass(frozen=True, slots=True)
class NestOutcome:
    """What became of some nests. `summary` says what they now are, or why they are as they were."""

    outputs: tuple[str, ...]
    rescheduled: bool
    summary: str
    schedule: str = ""


def left_alone(kernel: Kernel, nest: Site, reason: str) -> NestOutcome:
    seen = {a.storage for a in kernel.accesses if not (a.is_store or nest.contains(a.site))}
    stored = {a.storage: None for a in kernel.accesses_in(nest) if a.is_store}
    names = (x.name for x in stored if x in seen or not kernel.effects.is_private(x))
    return NestOutcome(tuple(names), False, reason)


def outcomes_of(
    plans: Mapping[tuple[Stage, ...], Plan], *, skips_padding: bool
) -> Iterator[NestOutcome]:
    """The phases of one output are told as one."""
    by_outputs: dict[tuple[str, ...], list[Plan]] = {}
    for stages, plan in plans.items():
        names = tuple(dict.fromkeys(stage.output.storage.name for stage in stages))
        if skips_padding and any(map(useful, stages)):
            plan = replace(plan, summary=f"{plan.summary}, without the padding")
        by_outputs.setdefault(names, []).append(plan)
    for names, (first, *others) in by_outputs.items():
        parts = f"{len(others) + 1} parts, the first " if others else ""
        yield NestOutcome(names, True, parts + first.summary, str(first.schedule))

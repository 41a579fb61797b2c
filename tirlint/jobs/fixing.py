"""`fix`: propose, prove, print, read back, and repeat until nothing changes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from tirlint import ir, syntax
from tirlint.analysis.cost.estimate import on_chip_bytes
from tirlint.analysis.kernel import Kernel
from tirlint.arith import sets
from tirlint.arith.budget import Completeness
from tirlint.errors import InputError
from tirlint.ir import trees
from tirlint.jobs import selection
from tirlint.jobs.gate.functions import costs_more, holds_more
from tirlint.jobs.gate.measures import cost_of
from tirlint.jobs.job import Job, nothing_read, require_some_read
from tirlint.proof import driver
from tirlint.proof.driver import Rewrite
from tirlint.proof.policy import policy_violation
from tirlint.rules.registry import Rule, Severity
from tirlint.settings import Settings, Thresholds
from tirlint.source import Span
from tirlint.transform.declined import Declined

MAX_STEPS = 500
"""Every rewrite removes some waste, so fixing ends. This bounds the time that it may take."""

DISTINCT = "the buffers that come from outside do not overlap: the text does not say"

Proposal = Callable[[], Rewrite]
Wanted = Callable[[Kernel, Span], bool]
"""Whether a finding at this place is to be fixed."""


@dataclass(frozen=True, slots=True)
class Change:
    """A fix that was applied or, with its reason as the summary, one that was not."""

    rule: str
    function: str
    summary: str


@dataclass(frozen=True, slots=True)
class Fixed:
    text: str
    applied: tuple[Change, ...]
    declined: tuple[Change, ...]
    assumptions: tuple[str, ...]
    complete: bool  # False if an analysis ran out of budget.
    unreadable: InputError | None = None  # Of one function. A whole file's is raised.


class _Fixer:
    """Fixes one function. `kernel` is always what its current text reads as."""

    def __init__(
        self,
        unit: syntax.Unit,
        kernel: Kernel,
        only: Wanted | None = None,
        growth: Thresholds | None = None,
    ) -> None:
        self.unit, self.kernel, self.settings = unit, kernel, kernel.settings
        self.applied: list[Change] = []
        self.declined: dict[str, list[Change]] = {}
        self.assumptions: list[str] = []
        self.seen = {unit.text}
        self.only = only
        self.growth = growth  # What one step may add to the costs, if that is limited.

    def run(self) -> None:
        function = self.kernel.function
        rules = selection.chosen_rules(function, self.settings)
        passes: dict[str, Callable[[], Iterator[Proposal | Declined]]]
        passes = {rule.name: partial(self.proposals, rule) for rule in rules}
        if self.settings.dma and not function.ambiguities:
            passes["dma"] = self.dma_proposals
        settled: set[str] = set()
        while len(settled) < len(passes) and len(self.seen) <= MAX_STEPS:
            for name, proposals in passes.items():
                while name not in settled and len(self.seen) <= MAX_STEPS:
                    settled = set() if self.step(name, proposals()) else {*settled, name}

    def proposals(self, rule: Rule) -> Iterator[Proposal | Declined]:
        for finding in selection.findings(rule, self.kernel):
            if self.only and not self.only(self.kernel, selection.span_of(finding, self.kernel)):
                continue
            wanted = finding.severity is not Severity.NOTE or self.settings.select
            if wanted and finding.fix is not None:
                yield finding.fix

    def dma_proposals(self) -> Iterator[Proposal | Declined]:
        from tirlint.rewrite.copying.dma import dma_rewrites

        return iter(dma_rewrites(self.kernel))

    def step(self, name: str, proposals: Iterator[Proposal | Declined]) -> bool:
        """Apply the first fix that holds, or all the local ones that do not overlap."""
        self.declined[name] = []
        batch: list[Rewrite] = []
        taken: set[ir.Node] = set()
        for proposal in proposals:
            if (rewrite := self.worked_out(name, proposal)) is None:
                continue
            if not rewrite.local:
                if self.commit(name, [rewrite]):
                    return True
            elif taken.isdisjoint(covered := _covered(rewrite)):
                taken |= covered
                batch.append(rewrite)
        return bool(batch) and self.commit(name, batch)

    def worked_out(self, name: str, proposal: Proposal | Declined) -> Rewrite | None:
        try:
            if isinstance(proposal, Declined):
                self.decline(name, proposal)
            elif rewrite := sets.attempt(proposal):
                return rewrite
            else:
                self.decline(name, Declined("working it out ran out of budget"))
        except Declined as declined:
            self.decline(name, declined)
        return None

    def commit(self, name: str, rewrites: Sequence[Rewrite]) -> bool:
        old = self.kernel
        new = old.rewritten(driver.applied(old, rewrites))
        failures = driver.unproved(rewrites, old, new)
        if any(failures):
            for failure in filter(None, failures):
                self.decline(name, failure)
            proved = [r for r, failure in zip(rewrites, failures, strict=True) if not failure]
            return bool(proved) and self.commit(name, proved)
        try:
            unit = self.printed(driver.cleaned_up(old, new))
        except Declined as declined:
            if (half := len(rewrites) // 2) > 0:
                return self.commit(name, rewrites[:half]) or self.commit(name, rewrites[half:])
            self.decline(name, declined)
            return False
        if unit.text in self.seen:
            self.decline(name, Declined("it would undo an earlier fix"))
            return False
        self.seen.add(unit.text)
        self.unit, self.kernel = unit, Kernel(syntax.read(unit), unit, self.settings)
        self.applied += [Change(name, unit.name, rewrite.summary) for rewrite in rewrites]
        if not rewrites[0].local and old.effects.takes_parameters_as_distinct:
            self.assumptions.append(DISTINCT)
        self.assumptions += [text for rewrite in rewrites for text in rewrite.assumptions]
        return True

    def printed(self, new: Kernel) -> syntax.Unit:
        old = self.kernel
        if self.growth and _regresses(old, new, self.growth):
            raise Declined("by the estimate of `diff`, it would cost more than it saves")
        if violation := policy_violation(old, new):
            raise violation
        try:
            return syntax.splice(self.unit, old.function, new.function)
        except syntax.Unprintable as error:
            raise Declined(f"it cannot be written here: {error}") from error

    def decline(self, name: str, declined: Declined) -> None:
        self.declined[name].append(Change(name, self.unit.name, str(declined)))


def _regresses(old: Kernel, new: Kernel, limits: Thresholds) -> bool:
    before, after = cost_of(old), cost_of(new)
    held = on_chip_bytes(old), on_chip_bytes(new)
    return costs_more(before, after, limits) or holds_more(before, after, held, limits)


def _covered(rewrite: Rewrite) -> set[ir.Node]:
    return {node for node in trees.walk(*rewrite.replacements) if not isinstance(node, ir.Var)}


def preview(kernel: Kernel, proposal: Proposal) -> str | None:
    """The function's text after this one fix, if it holds."""
    assert kernel.unit is not None
    fixer = _Fixer(kernel.unit, kernel)
    return fixer.unit.text if fixer.step("", iter([proposal])) else None


def fix_unit(unit: syntax.Unit, settings: Settings, only: Wanted | None = None) -> Fixed:
    analysis = Completeness()
    saved, unit = unit.text, unit.for_editing()
    kernel = Kernel(syntax.read(unit), unit, settings)
    fixer = _Fixer(unit, kernel, only)
    fixer.run()
    # A step may cost more until the next has simplified it, but a default `fix` must pass `diff`.
    by_default = fixer.applied and not (settings.select or settings.dma)
    if by_default and _regresses(kernel, fixer.kernel, settings.thresholds):
        fixer = _Fixer(unit, kernel, only, Thresholds(cost=0, on_chip=0))
        fixer.run()
    relied_on = fixer.kernel.function.assumptions if fixer.applied else ()
    return Fixed(
        fixer.unit.text if fixer.applied else saved,
        tuple(fixer.applied),
        tuple(dict.fromkeys(change for changes in fixer.declined.values() for change in changes)),
        tuple(dict.fromkeys([*relied_on, *fixer.assumptions])),
        complete=analysis.complete and len(fixer.seen) <= MAX_STEPS,
        unreadable=None if fixer.applied or unit.python else nothing_read(fixer.kernel.function),
    )


def _abandoned(unit: syntax.Unit) -> Fixed:
    return Fixed(unit.text, (), (), (), complete=False)


def _combined(
    document: syntax.Document, units: Sequence[syntax.Unit], results: Sequence[Fixed]
) -> Fixed:
    require_some_read(units, [result.unreadable for result in results])
    applied = tuple(change for result in results for change in result.applied)
    assumptions = [text for result in results for text in result.assumptions]
    return Fixed(
        document.with_texts(zip(units, (result.text for result in results), strict=True)),
        applied,
        tuple(change for result in results for change in result.declined),
        tuple(dict.fromkeys([*(document.assumptions if applied else ()), *assumptions])),
        complete=all(result.complete for result in results),
    )


FIX = Job("fix", fix_unit, _abandoned, _combined)


def fix_text(text: str, settings: Settings | None = None) -> Fixed:
    return FIX.on_text(text, settings or Settings())

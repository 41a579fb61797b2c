"""`fix`: propose, prove, print, read back, and repeat until nothing changes."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

from tirlint import ir, progress, syntax, workers
from tirlint.analysis.cost.estimate import on_chip_bytes
from tirlint.analysis.kernel import Kernel
from tirlint.arith import sets
from tirlint.arith.budget import Completeness
from tirlint.elaboration import analysable
from tirlint.errors import InputError
from tirlint.ir import trees
from tirlint.jobs import selection
from tirlint.jobs.gate.functions import costs_more, holds_more
from tirlint.jobs.gate.measures import cost_of
from tirlint.jobs.job import Job, nothing_read, require_some_read
from tirlint.proof import driver
from tirlint.proof.driver import Rewrite
from tirlint.proof.policy import policy_violation
from tirlint.proof.sections import Section, sections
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
Offer = tuple[Span | None, Proposal | Declined]
"""A fix, with the place of its finding."""
Pass = Callable[[Kernel], Iterable[Offer]]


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
    unfinished: tuple[str, ...] = ()  # The functions whose fixing a limit cut short.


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

    def run(self, after_step: Callable[[_Fixer], None]) -> None:
        function = self.kernel.function
        rules = selection.chosen_rules(function, self.settings)
        passes: dict[str, Pass]
        passes = {rule.name: partial(self.proposals, rule) for rule in rules}
        if self.settings.dma and not function.ambiguities:
            passes["dma"] = self.dma_proposals
        settled: set[str] = set()
        while len(settled) < len(passes) and len(self.seen) <= MAX_STEPS:
            for name, proposals in passes.items():
                while name not in settled and len(self.seen) <= MAX_STEPS:
                    if self.step(name, proposals):
                        settled.clear()
                        after_step(self)
                    else:
                        settled.add(name)

    def result(self, *, complete: bool, finished: bool) -> Fixed:
        relied_on = self.kernel.function.assumptions if self.applied else ()
        return Fixed(
            self.unit.text,
            tuple(self.applied),
            tuple(dict.fromkeys(chain.from_iterable(self.declined.values()))),
            tuple(dict.fromkeys([*relied_on, *self.assumptions])),
            complete=complete and finished,
            unfinished=() if finished else (self.unit.name,),
        )

    def proposals(self, rule: Rule, kernel: Kernel) -> Iterator[Offer]:
        for finding in selection.findings(rule, kernel):
            if self.only and not self.only(self.kernel, selection.span_of(finding, self.kernel)):
                continue
            wanted = finding.severity is not Severity.NOTE or self.settings.select
            if wanted and finding.fix is not None:
                yield finding.span, finding.fix

    def dma_proposals(self, kernel: Kernel) -> Iterator[Offer]:
        from tirlint.rewrite.copying.dma import dma_rewrites

        return ((None, proposal) for proposal in dma_rewrites(kernel))

    def step(self, name: str, find: Pass) -> bool:
        """Apply the first fix that holds, with the later ones that can go in beside it."""
        self.declined[name] = []
        waiting = deque(offers := list(find(self.kernel)))
        while waiting:
            batch = self.batch(name, waiting)
            if batch and waiting and offers and not batch[0].composes:
                separate, offers = _by_section(self.kernel, offers, find), []
                if separate:
                    self.declined[name], waiting = [], deque(separate)
                    continue
            if batch and self.commit(name, batch):
                return True
        return False

    def batch(self, name: str, waiting: deque[Offer]) -> list[Rewrite]:
        """Take out the first fix and, if it composes, those that overlap none before them."""
        batch: list[Rewrite] = []
        taken: set[ir.Node] = set()
        statements: list[Span] = []
        later: list[Offer] = []
        while waiting:
            span, proposal = offer = waiting.popleft()
            if span and any(x.start <= span.start < x.end for x in statements):
                later.append(offer)  # Its fix is most likely the one that is there already.
                continue
            progress.doing(self.unit.name, f"{name}, fix {len(self.applied) + len(batch) + 1}")
            if (rewrite := self.worked_out(name, proposal)) is None:
                continue
            if not rewrite.composes:
                if not batch:
                    return [rewrite]
                later.append(offer)
                break
            if not taken.isdisjoint(covered := _covered(rewrite)):
                later.append(offer)
                continue
            taken |= covered
            batch.append(rewrite)
            statements += [x.span for x in rewrite.replacements if x.span and not rewrite.local]
        waiting.extendleft(reversed(later))
        return batch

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
        if not all(x.local for x in rewrites) and old.effects.takes_parameters_as_distinct:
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


def _by_section(kernel: Kernel, offers: Sequence[Offer], find: Pass) -> list[Offer]:
    """The fixes as they are found in each section alone, where they compose. Empty for one."""
    parts = [(x.span, part) for part in sections(kernel) for x in part.own if x.span]
    parts.sort(key=lambda pair: pair[0])
    starts = [span.start for span, _ in parts]
    places = (bisect_right(starts, span.start) if span else 0 for span, _ in offers)
    homes = [parts[at - 1][1] if at else None for at in places]
    if len(set(filter(None, homes))) < 2:
        return []
    alone: dict[tuple[Section | None, Span | None], list[Proposal | Declined]] = defaultdict(list)
    for section in filter(None, dict.fromkeys(homes)):
        for span, proposal in find(section.kernel):
            alone[section, span].append(proposal)

    def in_place(section: Section, own: Proposal, whole: Proposal) -> Rewrite:
        return section.in_place(own()) or whole()

    found: list[Offer] = []
    for home, (span, whole) in zip(homes, offers, strict=True):
        own = alone[home, span].pop(0) if alone[home, span] else None
        if home and callable(own) and callable(whole):
            found.append((home.body[0].span, partial(in_place, home, own, whole)))
        else:
            found.append((span, whole))
    return found


def _regresses(old: Kernel, new: Kernel, limits: Thresholds) -> bool:
    before, after = old.shared(cost_of), new.shared(cost_of)
    held = on_chip_bytes(old), on_chip_bytes(new)
    return costs_more(before, after, limits) or holds_more(before, after, held, limits)


def _covered(rewrite: Rewrite) -> set[ir.Node]:
    return {node for node in trees.walk(*rewrite.replacements) if not isinstance(node, ir.Var)}


def preview(kernel: Kernel, proposal: Proposal) -> str | None:
    """The function's text after this one fix, if it holds."""
    assert kernel.unit is not None
    fixer = _Fixer(kernel.unit, kernel)
    return fixer.unit.text if fixer.step("", lambda _: [(None, proposal)]) else None


def fix_finding(
    rule: Rule, span: Span, message: str, unit: syntax.Unit, settings: Settings
) -> Fixed:
    """Apply the fix of the one finding that `check` reported there, and nothing else."""
    analysis, kernel = Completeness(), analysable(unit, settings)
    found = [f for f in selection.with_fixes(rule, kernel) if selection.span_of(f, kernel) == span]
    offers = [(f.span, f.fix) for f in found if f.message == message and f.fix is not None]
    fixer = _Fixer(unit, kernel.as_written)
    fixer.step(rule.name, lambda _: offers[:1])
    return fixer.result(complete=analysis.complete, finished=True)


def fix_unit(
    unit: syntax.Unit, settings: Settings, only: Wanted | None = None, *, checkpoints: bool = False
) -> Fixed:
    """With `checkpoints`, a worker that reaches its deadline keeps what was proved until then."""
    analysis = Completeness()
    saved, unit = unit.text, unit.for_editing()
    kernel = Kernel(syntax.read(unit), unit, settings)

    def fails_diff(fixer: _Fixer) -> bool:
        """A step may cost more until the next has simplified it, but a default `fix` must not."""
        by_default = bool(fixer.applied) and not (settings.select or settings.dma)
        return by_default and _regresses(kernel, fixer.kernel, settings.thresholds)

    def so_far(fixer: _Fixer) -> Fixed | None:
        return None if fails_diff(fixer) else fixer.result(complete=False, finished=False)

    def after_step(fixer: _Fixer) -> None:
        if checkpoints:
            workers.checkpoint(partial(so_far, fixer))

    fixer = _Fixer(unit, kernel, only)
    fixer.run(after_step)
    if fails_diff(fixer):
        fixer = _Fixer(unit, kernel, only, Thresholds(cost=0, on_chip=0))
        fixer.run(after_step)
    fixed = fixer.result(complete=analysis.complete, finished=len(fixer.seen) <= MAX_STEPS)
    if fixed.applied:
        return fixed
    unreadable = None if unit.python else nothing_read(kernel.function)
    return replace(fixed, text=saved, unreadable=unreadable)


def _abandoned(unit: syntax.Unit) -> Fixed:
    return Fixed(unit.text, (), (), (), complete=False, unfinished=(unit.name,))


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
        unfinished=tuple(name for result in results for name in result.unfinished),
    )


FIX = Job("fix", partial(fix_unit, checkpoints=True), _abandoned, _combined)


def fix_text(text: str, settings: Settings | None = None) -> Fixed:
    return FIX.on_text(text, settings or Settings())

"""`check`: from text to findings, worst first."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from tirlint import ir, syntax, workers
from tirlint.analysis.kernel import Kernel
from tirlint.arith.budget import Completeness
from tirlint.elaboration import analysable
from tirlint.errors import InputError
from tirlint.jobs import selection
from tirlint.jobs.fingerprints import fingerprint, signature
from tirlint.jobs.job import Job, nothing_read, require_some_read
from tirlint.optimizer.prospects import Improvable, improvable
from tirlint.records import record
from tirlint.rules.registry import Finding, Rule, Severity
from tirlint.rules.wording import counted
from tirlint.settings import Settings
from tirlint.source import Lines, Span

NO_FIX = "no automatic fix is known for this finding"


@dataclass(frozen=True, slots=True)
class Diagnostic:
    """A finding in its place. Lines and columns count from 1, and the end is exclusive."""

    rule: str
    code: str
    severity: Severity
    function: str
    message: str
    help: str
    fixable: bool
    replacement: str  # What the fix does or, if there is none, why not.
    waste: float
    span: Span
    fingerprint: str  # Of its content. In a file, `:2` ends that of the second with that content.
    signature: str  # Its function's.
    line: int = 0
    column: int = 0
    end_line: int = 0
    end_column: int = 0

    @property
    def notes(self) -> list[tuple[str, str]]:
        """What follows the message, each with its label."""
        notes = ("fix" if self.fixable else "no fix", self.replacement), ("help", self.help)
        return [(label, text) for label, text in notes if text not in ("", NO_FIX)]


@dataclass(frozen=True, slots=True)
class Skipped:
    """A statement that was elided or not understood."""

    reason: str
    span: Span
    line: int = 0


@record
class Beside:
    """How a file's findings stand beside a baseline's."""

    baseline: str
    known: int  # Those that it holds, which are not reported.
    gone: int  # Those that it holds, and the file no longer has.
    unjudged: tuple[str, ...]  # The rule of each finding that its release could not have made.
    by_content: bool


@dataclass(frozen=True, slots=True)
class Report:
    dialect: str
    functions: int
    findings: tuple[Diagnostic, ...]
    unread: tuple[Skipped, ...]
    complete: bool  # False if an analysis ran out of budget.
    assumptions: tuple[str, ...]
    unreadable: InputError | None = None  # Of one function. A whole file's is raised.
    unchecked: tuple[str, ...] = ()  # The names of the calls whose effect is not modelled.
    improvable: tuple[Improvable, ...] = ()  # The functions that `optimize` is likely to speed up.
    beside: Beside | None = None  # With a baseline, `findings` are only the new ones.

    @property
    def clean(self) -> bool:
        return all(finding.severity is Severity.NOTE for finding in self.findings)


def diagnostic(rule: Rule, finding: Finding, kernel: Kernel) -> Diagnostic:
    fix, span = finding.fix, selection.span_of(finding, kernel)
    marked = (
        unit.with_text(unit.text[span.start : span.end]).cleaned if (unit := kernel.unit) else ""
    )
    return Diagnostic(
        rule.name,
        rule.code,
        finding.severity,
        kernel.function.name,
        finding.message,
        rule.help_for(finding, kernel),
        fixable=callable(fix),
        replacement=finding.replacement if callable(fix) else str(fix or NO_FIX),
        waste=finding.waste,
        span=span,
        fingerprint=fingerprint(rule.code, marked, kernel.function),
        signature=signature(kernel.function),
    )


def check_unit(unit: syntax.Unit, settings: Settings) -> Report:
    """Spans are relative to the unit, and lines are not filled in, so equal units share one."""
    analysis = Completeness()
    kernel = analysable(unit, settings)
    found: list[Diagnostic] = []
    for rule in selection.chosen_rules(kernel.function, settings):
        if new := selection.with_fixes(rule, kernel):
            found.extend(diagnostic(rule, finding, kernel) for finding in new)
            workers.checkpoint(lambda: replace(_abandoned(unit), findings=tuple(found)))
    complete = analysis.complete
    unread = [site.stmt for site in kernel.sites if isinstance(site.stmt, ir.Unread)]
    return Report(
        dialect="",
        functions=1,
        findings=tuple(found),
        unread=tuple(Skipped(stmt.reason, stmt.span or Span(0, 0)) for stmt in unread),
        complete=complete,
        assumptions=kernel.function.assumptions,
        unreadable=None if found or unit.python else nothing_read(kernel.function),
        unchecked=kernel.effects.unchecked,
        improvable=() if _has_errors(found) else tuple(filter(None, [improvable(kernel)])),
    )


def _has_errors(findings: Iterable[Diagnostic]) -> bool:
    return any(finding.severity is Severity.ERROR for finding in findings)


def rank(finding: Diagnostic) -> tuple[int, float, Span]:
    return list(Severity).index(finding.severity), -finding.waste, finding.span


def tally(findings: Iterable[Diagnostic]) -> str:
    """Such as "1 error, 3 warnings"."""
    counts = Counter(finding.severity for finding in findings)
    return ", ".join(counted(counts[level], level) for level in Severity if counts[level])


@record
class RuleCount:
    code: str
    rule: str
    severity: Severity
    count: int
    fixable: int


def by_rule(findings: Sequence[Diagnostic]) -> list[RuleCount]:
    """The worst severity first, and in it the most frequent."""
    counts = Counter((f.code, f.rule, f.severity) for f in findings)
    fixable = Counter((f.code, f.rule, f.severity) for f in findings if f.fixable)
    rows = [RuleCount(*key, count, fixable[key]) for key, count in counts.items()]
    return sorted(rows, key=lambda row: (list(Severity).index(row.severity), -row.count, row.code))


def _abandoned(unit: syntax.Unit) -> Report:
    return Report("", 1, (), (), complete=False, assumptions=())


def _combined(
    document: syntax.Document, units: Sequence[syntax.Unit], reports: Sequence[Report]
) -> Report:
    require_some_read(units, [report.unreadable for report in reports])
    lines = Lines(document.text)
    findings, unread, seen = [], [], Counter[str]()
    for unit, report in zip(units, reports, strict=True):
        for finding in sorted(report.findings, key=lambda finding: finding.span):
            span = finding.span.shifted(unit.start)
            (line, column), (end_line, end_column) = map(lines.locate, span)
            seen[finding.fingerprint] += 1
            numbered = f"{finding.fingerprint}:{seen[finding.fingerprint]}"
            placed = replace(finding, span=span, line=line, column=column, fingerprint=numbered)
            findings.append(replace(placed, end_line=end_line, end_column=end_column))
        for skipped in report.unread:
            span = skipped.span.shifted(unit.start)
            unread.append(Skipped(skipped.reason, span, lines.locate(span.start)[0]))
    assumptions = [*document.assumptions, *(a for report in reports for a in report.assumptions)]
    return Report(
        dialect=document.dialect,
        functions=len(units),
        findings=tuple(sorted(findings, key=rank)),
        unread=tuple(unread),
        complete=all(report.complete for report in reports),
        assumptions=tuple(dict.fromkeys(assumptions)),
        unchecked=tuple(sorted({name for report in reports for name in report.unchecked})),
        improvable=tuple(each for report in reports for each in report.improvable),
    )


CHECK = Job("check", check_unit, _abandoned, _combined)

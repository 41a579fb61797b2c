"""All that a report shows of one function: where its work is, and its findings with their fixes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tirlint import syntax
from tirlint.analysis.cost import estimate
from tirlint.arith import sets
from tirlint.arith.budget import Completeness
from tirlint.elaboration import analysable
from tirlint.jobs import selection
from tirlint.jobs.checking import Diagnostic, diagnostic, rank
from tirlint.jobs.fixing import preview
from tirlint.jobs.job import Job
from tirlint.jobs.stats import FunctionStats, function_stats
from tirlint.rules.registry import Picture
from tirlint.settings import Settings
from tirlint.source import Lines

PREVIEWS = 3
"""Fixes worked out for each function, worst first."""


@dataclass(frozen=True, slots=True)
class Illustrated:
    finding: Diagnostic  # Its span indexes the function's text.
    picture: Picture | None
    fixed: str | None  # The function's text after this one fix.


@dataclass(frozen=True, slots=True)
class FunctionReport:
    name: str
    text: str
    costs: dict[int, float]  # By the line of `text`, from 1.
    findings: tuple[Illustrated, ...]
    unread: int
    complete: bool
    unchecked: tuple[str, ...] = ()
    stats: FunctionStats | None = None  # None if it ran past its deadline.
    first_line: int = 1  # In the file.

    @property
    def cost(self) -> float:
        return sum(self.costs.values())


def _report_unit(unit: syntax.Unit, settings: Settings) -> list[FunctionReport]:
    analysis = Completeness()
    kernel, lines = analysable(unit, settings), Lines(unit.text)
    costs: dict[int, float] = defaultdict(float)
    for charge in estimate.charges(kernel):
        span = charge.site.stmt.span
        costs[lines.locate(span.start)[0] if span else 1] += charge.cycles
    found = [
        (diagnostic(rule, each, kernel), each) for rule, each in selection.all_findings(kernel)
    ]
    written = kernel.as_written
    illustrated = [
        Illustrated(
            shown,
            sets.attempt(finding.picture, optional=True) if finding.picture else None,
            preview(written, finding.fix) if callable(finding.fix) and place < PREVIEWS else None,
        )
        for place, (shown, finding) in enumerate(sorted(found, key=lambda pair: rank(pair[0])))
    ]
    complete = analysis.complete
    gaps = len(kernel.effects.unread), complete, kernel.effects.unchecked
    stats = function_stats(kernel)
    return [FunctionReport(unit.name, unit.text, dict(costs), tuple(illustrated), *gaps, stats)]


def _abandoned(unit: syntax.Unit) -> list[FunctionReport]:
    return [FunctionReport(unit.name, unit.text, {}, (), 0, complete=False)]


def _placed(
    document: syntax.Document, units: Sequence[syntax.Unit], results: Sequence[list[FunctionReport]]
) -> list[FunctionReport]:
    lines = Lines(document.text)
    pairs = zip(units, results, strict=True)
    return [replace(found[0], first_line=lines.locate(unit.start)[0]) for unit, found in pairs]


REPORT = Job("report", _report_unit, _abandoned, _placed)

"""Checking and fixing the text in an editor, with the settings of the file that it stands for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from functools import partial

from tirlint import syntax
from tirlint.errors import FileError, InputError, TirlintError
from tirlint.jobs.batch import Batch, Done, Request, is_excluded, outcomes
from tirlint.jobs.checking import CHECK, Diagnostic, Report
from tirlint.jobs.fixing import FIX, Fixed, fix_finding
from tirlint.jobs.job import Job, Result
from tirlint.jobs.new_findings import beyond_baselines
from tirlint.rules.registry import rules_named
from tirlint.settings import Settings
from tirlint.source import Edit, Lines, Span
from tirlint.workspace.config import Choices
from tirlint.workspace.documents import matching_units
from tirlint.workspace.files import SourceFile


@dataclass(frozen=True, slots=True)
class Checked:
    report: Report
    errors: tuple[FileError, ...]  # Of the functions that could not be checked.
    results: Mapping[str, object]  # By function, for the next check of this text.


@dataclass(frozen=True, slots=True)
class Proposal:
    edits: tuple[Edit, ...]
    fixed: Fixed
    errors: tuple[FileError, ...]


class _Recent:
    """The results of the last check, of which only those that are asked for again are kept."""

    def __init__(self, last: Mapping[str, object]) -> None:
        self._last = last
        self.kept: dict[str, object] = {}

    def get(self, key: str) -> object:
        if key in self._last:
            self.kept[key] = self._last[key]
        return self.kept.get(key)

    def put(self, key: str, value: object) -> None:
        self.kept[key] = value


def check(source: SourceFile, choices: Choices, last: Mapping[str, object]) -> Checked:
    recent = _Recent(last)
    done, errors = _run(CHECK, source, *_opened(source, choices), recent)
    if done.result.findings:
        (done,) = beyond_baselines(Batch([done], []), None, choices).done
    return Checked(done.result, errors, recent.kept)


def fix_all(source: SourceFile, choices: Choices) -> Proposal:
    return _proposal(*_run(FIX, source, *_opened(source, choices)))


def fix_one(source: SourceFile, choices: Choices, finding: Diagnostic) -> Proposal:
    settings, document, units = _opened(source, choices)
    units = [unit for unit in units if unit.start <= finding.span.start][-1:]
    (rule,), start = rules_named([finding.rule]), units[0].start if units else 0
    only = partial(fix_finding, rule, finding.span.shifted(-start), finding.message)
    return _proposal(*_run(replace(FIX, on_unit=only), source, settings, document, units))


def _opened(
    source: SourceFile, choices: Choices
) -> tuple[Settings, syntax.Document, list[syntax.Unit]]:
    settings = choices.settings_if_needed(source)
    if is_excluded(source.path, choices):
        return settings, syntax.Document(source.text, "", ()), []
    document = source.outline(settings)
    with source.errors():
        return settings, document, matching_units(document, settings)


def _run(
    job: Job[Result],
    source: SourceFile,
    settings: Settings,
    document: syntax.Document,
    units: list[syntax.Unit],
    recent: _Recent | None = None,
) -> tuple[Done[Result], tuple[FileError, ...]]:
    """A function that is half typed takes nothing away from the others."""
    answers = outcomes([Request(job, unit, settings) for unit in units], cache=recent)
    good, results, errors = [], [], []
    for unit, answer in zip(units, answers, strict=True):
        if isinstance(answer, TirlintError):
            offset = unit.start + (answer.offset if isinstance(answer, InputError) else 0)
            errors.append(FileError(source.path, str(answer), *source.lines.locate(offset)))
        else:
            good.append(unit)
            results.append(answer)
    with source.errors():
        result = job.combined(document, good, results)
    return Done(source, settings, result, document, good), tuple(errors)


def _proposal(done: Done[Fixed], errors: tuple[FileError, ...]) -> Proposal:
    return Proposal(line_edits(done.source.text, done.result.text), done.result, errors)


def line_edits(old: str, new: str) -> tuple[Edit, ...]:
    """Only the lines that differ, so that the cursor and the marks on the others stay."""
    before, after = Lines(old), Lines(new)
    matcher = SequenceMatcher(None, before.whole(), after.whole())
    return tuple(
        Edit(
            Span(before.start(i + 1), before.start(j + 1)),
            new[after.start(k + 1) : after.start(m + 1)],
        )
        for kind, i, j, k, m in matcher.get_opcodes()
        if kind != "equal"
    )

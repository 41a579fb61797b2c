"""The checker's own process: which rules judge each stage, and how their findings are logged."""

from __future__ import annotations

import json
import logging
import os
import pickle
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tirlint.errors import TirlintError
from tirlint.jobs import batch
from tirlint.jobs.checking import CHECK, Diagnostic, Report
from tirlint.report.terminal import excerpt
from tirlint.report.wording import not_checked, printable
from tirlint.rules.registry import Severity, all_rules, rules_named
from tirlint.settings import Settings
from tirlint.tilelang.dumps import Dump, Origin
from tirlint.workspace import files
from tirlint.workspace.cache import Cache
from tirlint.workspace.config import Choices
from tirlint.workspace.files import SourceFile

_LEVELS = {
    Severity.ERROR: logging.ERROR,
    Severity.WARNING: logging.WARNING,
    Severity.NOTE: logging.INFO,
}
_ON_DEVICE_CODE = ("TIR6", "TIR9")
"""What layouts and barriers decide. Any other waste in device code is TileLang's own doing."""

_ONLY_IF_SELECTED = ("redundant-index", "redundant-guard")
"""In a traced function these mostly come from one call's sizes or from TileLang's macros."""

_WIDTH = 100


class Record(NamedTuple):
    level: int
    text: str  # Records with the same first line are logged once.


def main(folder: str) -> None:
    """Each record is a whole file as soon as it is known, since this may be killed at any time."""
    dumps, settings = pickle.loads(Path(folder, "request").read_bytes())
    for number, record in enumerate(_records(dumps, settings)):
        files.write(f"{folder}/{number:09}.json", json.dumps(record), durable=False)


def _records(dumps: Sequence[Dump], settings: Settings | None) -> Iterator[Record]:
    """What was warned of in a traced statement is not said again of its device code."""
    warned: set[tuple[str, str, Origin | None]] = set()
    for dump in dumps:
        source = SourceFile(_stage(dump), dump.text)
        try:
            report = _report(dump, source, settings)
        except TirlintError as error:
            text = printable(f"tirlint did not finish checking `{dump.kernel}`: {error}")
            yield Record(logging.WARNING, text)
            continue
        if report is None:
            continue
        for finding in report.findings:
            cause = dump.kernel, finding.rule, dump.origins.get(finding.line)
            if not dump.lowered and finding.severity is not Severity.NOTE:
                warned.add(cause)
            if not (dump.lowered and cause in warned):
                yield _finding(dump, source, finding)
        yield from _caveats(dump, report)


def _report(dump: Dump, source: SourceFile, settings: Settings | None) -> Report | None:
    """None if the settings leave the kernel out."""
    if settings is None:
        choices, path = Choices({}), dump.defined.path if dump.defined else os.curdir
        if choices.excludes(path):
            return None
        settings = choices.settings(path)
    if not settings.chooses(dump.kernel):
        return None
    return batch.run_on(CHECK, source, _for_stage(settings, dump), cache=Cache())


def _for_stage(settings: Settings, dump: Dump) -> Settings:
    ignored: Sequence[str] = () if settings.select else _ONLY_IF_SELECTED
    if dump.lowered:
        wanted = rules_named(_ON_DEVICE_CODE)
        ignored = [rule.name for rule in all_rules() if rule not in wanted]
    return replace(settings, ignore=(*settings.ignore, *ignored), dialect=None)


def _stage(dump: Dump) -> str:
    return "device code" if dump.lowered else "as traced"


def _heading(dump: Dump, line: int = 0) -> str:
    origin = dump.origins.get(line, dump.defined)
    return f"{f'{origin}: ' if origin else ''}{dump.kernel}"


def _finding(dump: Dump, source: SourceFile, finding: Diagnostic) -> Record:
    title = f"{finding.severity} {finding.code} {finding.rule}"
    first = f"{_heading(dump, finding.line)}: {title}: {finding.message}"
    label = f"  {_stage(dump)}: "
    code, start, end = excerpt(source, finding, _WIDTH - len(label))
    lines = [first, label + code, " " * (len(label) + start) + "^" * (end - start)]
    lines += [f"  help: {finding.help}"] if finding.help else []
    return Record(_LEVELS[finding.severity], "\n".join(map(printable, lines)))


def _caveats(dump: Dump, report: Report) -> Iterator[Record]:
    said = [(skipped.line, f"not read: {skipped.reason}") for skipped in report.unread]
    if report.unchecked:
        said.append((0, not_checked(report.unchecked)))
    if not report.complete:
        said.append((0, "incomplete: an analysis ran out of budget"))
    for line, caveat in said:
        text = printable(f"{_heading(dump, line)} ({_stage(dump)}): {caveat}")
        yield Record(logging.INFO, text)

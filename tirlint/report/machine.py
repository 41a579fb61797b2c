"""Findings for programs: JSON, SARIF 2.1.0 and GitHub's workflow commands."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any
from urllib.parse import quote

from tirlint.jobs.batch import Batch, Done
from tirlint.jobs.checking import Diagnostic, Report, by_rule
from tirlint.report.wording import not_checked, not_judged
from tirlint.rules.registry import Severity, all_rules

_FIELDS = (
    "rule", "code", "severity", "function", "line", "column", "end_line", "end_column", "message",
    "help", "fixable", "replacement", "fingerprint",
)  # fmt: skip


def as_json(batch: Batch[Report]) -> str:
    files = [
        {
            "path": done.source.path,
            "dialect": done.result.dialect,
            "unread": len(done.result.unread),
            "unchecked": done.result.unchecked,
            "complete": done.result.complete,
            "assumptions": done.result.assumptions,
            "improvable": [each.function for each in done.result.improvable],
            "findings": [{key: getattr(f, key) for key in _FIELDS} for f in done.result.findings],
            **({"baseline": asdict(done.result.beside)} if done.result.beside else {}),
        }
        for done in batch.done
    ]
    return json.dumps({"version": 1, "files": files, "errors": batch.errors}, indent=2)


def statistics_as_json(batch: Batch[Report]) -> str:
    counts = by_rule([finding for done in batch.done for finding in done.result.findings])
    rows = [asdict(count) for count in counts]
    return json.dumps({"version": 1, "statistics": rows, "errors": batch.errors}, indent=2)


def _explained(finding: Diagnostic) -> str:
    return "\n".join([finding.message, *map(": ".join, finding.notes)])


def _gaps(done: Done[Report]) -> Iterator[tuple[int, str]]:
    """What was not looked at, by line."""
    for skipped in done.result.unread:
        yield skipped.line, f"not read: {skipped.reason}"
    if done.result.unchecked:
        yield 1, not_checked(done.result.unchecked)
    if not done.result.complete:
        yield 1, "incomplete: an analysis ran out of budget"
    if (beside := done.result.beside) and beside.unjudged:
        yield 1, not_judged(beside.unjudged)


def _location(path: str, **region: int) -> list[dict[str, Any]]:
    uri = Path(path).as_uri() if os.path.isabs(path) else quote(os.fsencode(path))
    return [{"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}]


def as_sarif(batch: Batch[Report]) -> str:
    from importlib.metadata import version  # Slow to import.

    rules = [
        {
            "id": rule.code,
            "name": rule.name,
            "shortDescription": {"text": rule.summary},
            "help": {"text": rule.page, "markdown": rule.page},
        }
        for rule in all_rules()
    ]
    results = [
        {
            "ruleId": f.code,
            "level": f.severity,
            "message": {"text": _explained(f)},
            "partialFingerprints": {"tirlint/v1": f.fingerprint},
            **({"baselineState": "new"} if done.result.beside else {}),
            "locations": _location(
                done.source.path,
                startLine=f.line,
                startColumn=f.column,
                endLine=f.end_line,
                endColumn=f.end_column,
            ),
        }
        for done in batch.done
        for f in done.result.findings
    ]
    notices: list[dict[str, Any]] = [
        {"level": "error", "message": {"text": error}} for error in batch.errors
    ]
    for done in batch.done:
        for line, text in _gaps(done):
            place = _location(done.source.path, startLine=line)
            notices.append({"level": "warning", "message": {"text": text}, "locations": place})
    invocation = {"executionSuccessful": not batch.errors, "toolExecutionNotifications": notices}
    run = {
        "tool": {"driver": {"name": "tirlint", "version": version("tirlint"), "rules": rules}},
        "invocations": [invocation],
        "columnKind": "unicodeCodePoints",
        "results": results,
    }
    schema = "https://json.schemastore.org/sarif-2.1.0.json"
    return json.dumps({"$schema": schema, "version": "2.1.0", "runs": [run]}, indent=2)


def annotation(level: str, message: str, **properties: object) -> str:
    """One workflow command. Escaping keeps the input's text from starting another."""

    def escaped(text: object, also: str = "") -> str:
        return "".join(f"%{ord(c):02X}" if c in "%\r\n" + also else c for c in str(text))

    pairs = ",".join(f"{key}={escaped(v, ':,')}" for key, v in properties.items())
    return f"::{level} {pairs}::{escaped(message)}"


def as_github(batch: Batch[Report]) -> str:
    lines = []
    for done in batch.done:
        path = done.source.path
        for f in done.result.findings:
            level = "notice" if f.severity is Severity.NOTE else f.severity
            columns = {"col": f.column, "endColumn": f.end_column} if f.line == f.end_line else {}
            place = {"file": path, "line": f.line, "endLine": f.end_line, **columns}
            lines.append(annotation(level, _explained(f), title=f"{f.code} {f.rule}", **place))
        lines += [annotation("notice", text, file=path, line=line) for line, text in _gaps(done)]
    return "\n".join(lines)

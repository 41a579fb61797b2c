"""Findings for programs: JSON, SARIF 2.1.0 and GitHub's workflow commands."""

from __future__ import annotations

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any
from urllib.parse import quote

from tirlint.errors import FileError, TirlintError
from tirlint.jobs.batch import Batch
from tirlint.jobs.checking import Report, by_rule
from tirlint.report.findings import explained, gaps
from tirlint.rules.registry import Severity, all_rules

_FIELDS = (
    "rule", "code", "severity", "function", "line", "column", "end_line", "end_column", "message",
    "help", "fixable", "replacement", "fingerprint",
)  # fmt: skip


def _errors(batch: Batch[Report]) -> list[str]:
    return [str(error) for error in batch.errors]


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
    return json.dumps({"version": 1, "files": files, "errors": _errors(batch)}, indent=2)


def statistics_as_json(batch: Batch[Report]) -> str:
    counts = by_rule([finding for done in batch.done for finding in done.result.findings])
    rows = [asdict(count) for count in counts]
    return json.dumps({"version": 1, "statistics": rows, "errors": _errors(batch)}, indent=2)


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
            "message": {"text": explained(f)},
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
        {"level": "error", "message": {"text": error}} for error in _errors(batch)
    ]
    for done in batch.done:
        for line, text in gaps(done.result):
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


def not_read(error: TirlintError) -> str:
    if not isinstance(error, FileError):
        return annotation("error", str(error), title="not read")
    place = {key: at for key, at in (("line", error.line), ("col", error.column)) if at}
    path = os.path.relpath(error.path or ".")  # That of a settings file is absolute.
    return annotation("error", error.message, title="not read", file=path, **place)


def as_github(batch: Batch[Report]) -> str:
    lines = [not_read(error) for error in batch.errors]
    for done in batch.done:
        path = done.source.path
        for f in done.result.findings:
            level = "notice" if f.severity is Severity.NOTE else f.severity
            columns = {"col": f.column, "endColumn": f.end_column} if f.line == f.end_line else {}
            place = {"file": path, "line": f.line, "endLine": f.end_line, **columns}
            lines.append(annotation(level, explained(f), title=f"{f.code} {f.rule}", **place))
        lines += [
            annotation("notice", text, file=path, line=line) for line, text in gaps(done.result)
        ]
    return "\n".join(lines)

"""Findings for a person: the source with its span marked, worst first."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from tirlint.jobs.batch import Done
from tirlint.jobs.checking import Diagnostic, Report, by_rule, rank, tally
from tirlint.report.wording import INCOMPLETE, not_checked, not_judged, printable
from tirlint.rules.registry import Severity
from tirlint.rules.wording import counted
from tirlint.workspace.files import SourceFile

Line = list[tuple[str, str]]
"""Pieces of text, each with its style, such as `bold red`."""

_STYLES = {Severity.ERROR: "bold red", Severity.WARNING: "bold yellow", Severity.NOTE: "bold cyan"}
_MARGIN = "bold blue"
_LEAST_WIDTH = 100
_UNREAD_SHOWN = 5


def _line(*pieces: str | tuple[str, str]) -> Line:
    return [(piece, "") if isinstance(piece, str) else piece for piece in pieces]


def trimmed(line: str, start: int, end: int, width: int) -> tuple[str, int, int]:
    """At most `width` characters of the line around the span, and the span's place in them."""
    indent = min(len(line) - len(line.lstrip()), start)
    line, start, end = line[indent:], start - indent, end - indent
    if len(line) > width:
        spare = max(width - (end - start), 24)
        first = max(0, min(start - spare // 2, len(line) - width))
        cut = first + width < len(line)
        line = line[first : first + width]
        line = ("…" if first else line[0]) + line[1:-1] + ("…" if cut else line[-1])
        start, end = start - first, end - first
    return line, start, max(min(end, len(line)), start + 1)


def excerpt(source: SourceFile, finding: Diagnostic, width: int) -> tuple[str, int, int]:
    """The finding's first line, `trimmed`."""
    line = printable(source.lines.text(finding.line)).rstrip()
    end = finding.end_column - 1 if finding.end_line == finding.line else len(line)
    return trimmed(line, finding.column - 1, end, width)


def _full(source: SourceFile, finding: Diagnostic, width: int) -> Iterator[Line]:
    style, pad = _STYLES[finding.severity], " " * len(str(finding.line))
    title = f"{finding.severity}[{finding.code} {finding.rule}]"
    yield _line((title, style), (f": {printable(finding.message)}", "bold"))
    place = f"{source.path}:{finding.line}:{finding.column}, in {finding.function}"
    yield _line((f"{pad}--> ", _MARGIN), printable(place))
    line, start, end = excerpt(source, finding, width - len(pad) - 3)
    yield _line((f"{pad} |", _MARGIN))
    yield _line((f"{finding.line} | ", _MARGIN), line)
    yield _line((f"{pad} | ", _MARGIN), " " * start, ("^" * (end - start), style))
    for label, text in finding.notes:
        yield _line((f"{pad} = ", _MARGIN), (f"{label}: ", "bold"), printable(text))
    yield []


def _concise(source: SourceFile, finding: Diagnostic) -> Line:
    return _line(
        (printable(f"{source.path}:{finding.line}:{finding.column}: "), "bold"),
        (f"{finding.severity} {finding.code}", _STYLES[finding.severity]),
        f" {finding.rule}{' [*]' if finding.fixable else ''}",
        printable(f": {finding.message} (in `{finding.function}`)"),
    )


def _caveats(done: Done[Report]) -> Iterator[str]:
    path, report = done.source.path, done.result
    for assumption in report.assumptions:
        yield f"{path}: assumed: {assumption}"
    for skipped in report.unread[:_UNREAD_SHOWN]:
        yield f"{path}:{skipped.line}: not read: {skipped.reason}"
    if report.unread:
        statements = counted(len(report.unread), "statement")
        yield f"{path}: {statements} not read, and taken as able to do anything"
    if report.unchecked:
        yield f"{path}: {not_checked(report.unchecked)}"
    if not report.complete:
        yield f"{path}: {INCOMPLETE}"
    if report.beside and report.beside.unjudged:
        yield f"{path}: {not_judged(report.beside.unjudged)}"


def _baselines(checked: Sequence[Done[Report]]) -> Iterator[str]:
    sides = [done.result.beside for done in checked if done.result.beside]
    for path in dict.fromkeys(beside.baseline for beside in sides):
        own = [beside for beside in sides if beside.baseline == path]
        known, gone = sum(beside.known for beside in own), sum(beside.gone for beside in own)
        renewal = f"`tirlint baseline PATH... -o {path}`"
        if known:
            yield f"{path}: {counted(known, 'known finding')} not shown."
        if not own[0].by_content:
            yield f"{path}: it is older, and only counts its findings: {renewal} renews it."
        elif gone:
            yield f"{path}: {counted(gone, 'known finding')} no longer found: {renewal} renews it."


def _prospects(checked: Sequence[Done[Report]]) -> Iterator[str]:
    found = [(each, done.source.path) for done in checked for each in done.result.improvable]
    if found:
        largest, path = max(found, key=lambda pair: pair[0].products)
        others = f", and {counted(len(found) - 1, 'other function')} too" * (len(found) > 1)
        yield (
            f"`{largest.function}` in {path} adds {largest.products:,} products one after another: "
            f"`tirlint optimize` would probably make it much faster{others}."
        )


def _summary(checked: Sequence[Done[Report]], findings: list[Diagnostic]) -> Iterator[Line]:
    functions = counted(sum(done.result.functions for done in checked), "function")
    where = f"{functions} in {counted(len(checked), 'file')}"
    new = "new " * all(done.result.beside is not None for done in checked)
    if not findings:
        reports = [done.result for done in checked]
        whole = all(r.complete and not r.unread and not r.unchecked for r in reports)
        verdict = f"No {new}findings" + " in what was analysed" * (not whole)
        yield _line((f"{verdict} ({where}).", "green" if whole else "yellow"))
        return
    yield [(f"Found {tally(findings)}{' beyond the baseline' * bool(new)} ({where}).", "bold")]
    fixable = [finding for finding in findings if finding.fixable]
    if warnings := [finding for finding in fixable if finding.severity is not Severity.NOTE]:
        yield _line(f"{len(warnings):,} can be fixed with `tirlint fix`.")
    if notes := sorted({f.rule for f in fixable if f.severity is Severity.NOTE}):
        yield _line(f"To fix notes too: `tirlint fix --select {','.join(notes)}`.")


def finding_lines(
    checked: Sequence[Done[Report]], *, concise: bool, limit: int, columns: int
) -> list[Line]:
    """A `limit` of 0 shows them all."""
    ranked = sorted(
        ((done.source, finding) for done in checked for finding in done.result.findings),
        key=lambda pair: rank(pair[1])[:2],
    )
    shown = ranked[: limit or None]
    lines: list[Line] = []
    for source, finding in shown:
        width = max(columns, _LEAST_WIDTH)
        lines += [_concise(source, finding)] if concise else _full(source, finding, width)
    if rest := Counter(finding.rule for _, finding in ranked[len(shown) :]):
        rules = ", ".join(f"{count:,} {rule}" for rule, count in rest.most_common())
        lines.append(_line(f"{rest.total():,} more, shown by `--limit 0`: {rules}."))
    return _closed(lines, checked)


def statistics_lines(checked: Sequence[Done[Report]]) -> list[Line]:
    rows = by_rule([finding for done in checked for finding in done.result.findings])
    width = max((len(f"{row.count:,}") for row in rows), default=0)
    lines = [
        _line(
            (f"{row.count:>{width},}  ", "bold"),
            (f"{row.code} {row.severity:<7}", _STYLES[row.severity]),
            f" {row.rule}",
            f" [*] {row.fixable:,} fixable" * bool(row.fixable),
        )
        for row in rows
    ]
    return _closed(lines, checked)


def _closed(lines: list[Line], checked: Sequence[Done[Report]]) -> list[Line]:
    """The lines, then what was not looked at, and the summary."""
    remarks = [*(text for done in checked for text in _caveats(done)), *_baselines(checked)]
    summary = _summary(checked, [finding for done in checked for finding in done.result.findings])
    closing = [*(_line((printable(text), "dim")) for text in remarks), *summary]
    closing += [_line(printable(text)) for text in _prospects(checked)]
    return [*lines, *closing]

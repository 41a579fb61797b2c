"""Findings and edits in the protocol's terms."""

from __future__ import annotations

from collections.abc import Iterator

from lsprotocol import types as lsp
from pygls.workspace import PositionCodec

from tirlint.errors import FileError, TirlintError
from tirlint.jobs import checking
from tirlint.report.findings import explained
from tirlint.report.wording import INCOMPLETE
from tirlint.rules.registry import Severity
from tirlint.server.work import Checked
from tirlint.source import Edit
from tirlint.workspace.files import SourceFile

NAME = "tirlint"
_LEVELS = {
    Severity.ERROR: lsp.DiagnosticSeverity.Error,
    Severity.WARNING: lsp.DiagnosticSeverity.Warning,
    Severity.NOTE: lsp.DiagnosticSeverity.Information,
}


class Page:
    """One version of a text. Its lines are ours: pygls also breaks them at a form feed."""

    def __init__(self, source: SourceFile, codec: PositionCodec) -> None:
        self.source, self._codec = source, codec

    def _position(self, line: int, column: int | None) -> lsp.Position:
        """No column is the line's end."""
        before = self.source.lines.text(line)[: None if column is None else column - 1]
        return lsp.Position(line - 1, self._codec.client_num_units(before))

    def _rest_of_line(self, line: int, column: int) -> lsp.Range:
        return lsp.Range(self._position(line, column), self._position(line, None))

    def place(self, finding: checking.Diagnostic) -> lsp.Range:
        """Its first line alone, or a finding about a loop would underline all of the loop."""
        end = finding.end_column if finding.end_line == finding.line else None
        return lsp.Range(
            self._position(finding.line, finding.column), self._position(finding.line, end)
        )

    def edit(self, edit: Edit) -> lsp.TextEdit:
        start, end = (self._position(*self.source.lines.locate(at)) for at in edit.span)
        return lsp.TextEdit(lsp.Range(start, end), edit.text)

    def finding(self, finding: checking.Diagnostic) -> lsp.Diagnostic:
        level = _LEVELS[finding.severity]
        return lsp.Diagnostic(
            self.place(finding), explained(finding), level, code=finding.rule, source=NAME
        )

    def error(self, error: TirlintError) -> lsp.Diagnostic:
        """One that lies elsewhere, as in a settings file, is shown on the first line."""
        place, message = self._rest_of_line(1, 1), str(error)
        if isinstance(error, FileError) and error.path == self.source.path:
            place, message = self._rest_of_line(error.line or 1, error.column or 1), error.message
        return lsp.Diagnostic(
            place, f"not checked: {message}", lsp.DiagnosticSeverity.Error, source=NAME
        )

    def diagnostics(self, checked: Checked) -> Iterator[lsp.Diagnostic]:
        """The findings, and what was not looked at."""
        report, hint = checked.report, lsp.DiagnosticSeverity.Hint
        yield from map(self.finding, report.findings)
        yield from map(self.error, checked.errors)
        for skipped in report.unread:
            place = self._rest_of_line(*self.source.lines.locate(skipped.span.start))
            yield lsp.Diagnostic(place, f"not read: {skipped.reason}", hint, source=NAME)
        if not report.complete:
            yield lsp.Diagnostic(self._rest_of_line(1, 1), INCOMPLETE, hint, source=NAME)

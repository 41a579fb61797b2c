"""Quick fixes and fix-all. An edit is worked out and proved only once it is asked for."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from lsprotocol import types as lsp
from pygls.exceptions import JsonRpcException
from pygls.lsp.server import LanguageServer

from tirlint.errors import TirlintError
from tirlint.jobs.checking import Diagnostic
from tirlint.report.wording import printable
from tirlint.rules.registry import Severity
from tirlint.server import work
from tirlint.server.background import Background
from tirlint.server.diagnostics import NAME
from tirlint.server.documents import Documents, Revision
from tirlint.workspace.config import Choices

QUICK_FIX, FIX_ALL = lsp.CodeActionKind.QuickFix.value, f"source.fixAll.{NAME}"
_TITLE_WIDTH = 80


class Actions:
    def __init__(
        self, server: LanguageServer, documents: Documents, choices: Choices, background: Background
    ) -> None:
        self._server, self._documents = server, documents
        self._choices, self._background = choices, background

    async def offered(self, params: lsp.CodeActionParams) -> list[lsp.CodeAction]:
        revision, only = self._documents.latest.get(params.text_document.uri), params.context.only
        if revision is None or not revision.page.source.may_hold_tir:
            return []

        def wants(kind: str) -> bool:
            return not only or any(f"{kind}.".startswith(f"{start}.") for start in map(_text, only))

        findings = await revision.settled() if wants(QUICK_FIX) else ()
        actions = [
            _quick_fix(revision, finding)
            for finding in findings
            if finding.fixable
            and params.range.start.line < finding.line <= params.range.end.line + 1
        ]
        worthwhile = any(f.fixable and f.severity is not Severity.NOTE for f in findings)
        if wants(FIX_ALL) and (only or worthwhile):  # On saving, it is asked for by name.
            title = f"{NAME}: apply all proved fixes"
            actions.append(lsp.CodeAction(title, FIX_ALL, data=_data(revision, None)))
        if self._client_resolves():
            return actions
        whole = [await self.resolved(action, tell=False) for action in actions]
        return [action for action in whole if action.edit]

    async def resolved(self, action: lsp.CodeAction, *, tell: bool = True) -> lsp.CodeAction:
        """With its edit. With `tell`, the user hears what it assumes, or why there is none."""
        assert action.data is not None
        revision = self._current(action.data["uri"], action.data["version"])
        source, fingerprint = revision.page.source, action.data["finding"]
        task = partial(work.fix_all, source, self._choices)
        if fingerprint:
            found = [f for f in await revision.settled() if f.fingerprint == fingerprint]
            if not found:
                raise _modified()
            task = partial(work.fix_one, source, self._choices, found[0])
        try:
            proposal = await self._background.run(task)
        except TirlintError as error:
            remarks = [f"not fixed: {error}"]
        else:
            self._current(revision.uri, revision.version)
            action.edit = self._edit(revision, proposal) if proposal.edits else None
            remarks = list(_remarks(proposal, explain=bool(fingerprint)))
        if remarks and tell:
            text = "\n".join(f"{NAME}: {printable(remark)}" for remark in remarks)
            self._server.window_show_message(lsp.ShowMessageParams(lsp.MessageType.Info, text))
        elif remarks and action.edit:
            action.title += f" ({printable('; '.join(remarks))})"
        return action

    def _current(self, uri: str, version: int | None) -> Revision:
        """An edit fits only the text that it was proved for."""
        revision = self._documents.latest.get(uri)
        if revision is None or revision.version != version:
            raise _modified()
        return revision

    def _client_resolves(self) -> bool:
        features = self._server.client_capabilities.text_document
        support = features and features.code_action and features.code_action.resolve_support
        return bool(support and "edit" in support.properties)

    def _edit(self, revision: Revision, proposal: work.Proposal) -> lsp.WorkspaceEdit:
        edits = [revision.page.edit(edit) for edit in proposal.edits]
        features = self._server.client_capabilities.workspace
        if not (features and features.workspace_edit and features.workspace_edit.document_changes):
            return lsp.WorkspaceEdit(changes={revision.uri: edits})
        versioned = lsp.OptionalVersionedTextDocumentIdentifier(revision.uri, revision.version)
        return lsp.WorkspaceEdit(document_changes=[lsp.TextDocumentEdit(versioned, edits)])


def _text(kind: lsp.CodeActionKind | str) -> str:
    return kind.value if isinstance(kind, lsp.CodeActionKind) else kind


def _data(revision: Revision, finding: Diagnostic | None) -> dict[str, object]:
    fingerprint = finding.fingerprint if finding else ""
    return {"uri": revision.uri, "version": revision.version, "finding": fingerprint}


def _quick_fix(revision: Revision, finding: Diagnostic) -> lsp.CodeAction:
    title = printable(": ".join(filter(None, [f"Fix {finding.rule}", finding.replacement])))
    title = title if len(title) <= _TITLE_WIDTH else f"{title[: _TITLE_WIDTH - 1]}…"
    shown = [revision.page.finding(finding)]
    return lsp.CodeAction(title, QUICK_FIX, shown, is_preferred=True, data=_data(revision, finding))


def _remarks(proposal: work.Proposal, *, explain: bool) -> Iterator[str]:
    fixed = proposal.fixed
    yield from (f"assumed: {assumption}" for assumption in fixed.assumptions)
    yield from (f"not fixed: {error}" for error in proposal.errors)
    yield from (f"incomplete: fixing `{name}` was stopped at a limit" for name in fixed.unfinished)
    if explain:
        yield from (f"not fixed: {declined.summary}" for declined in fixed.declined)


def _modified() -> JsonRpcException:
    return JsonRpcException("the text has changed", lsp.LSPErrorCodes.ContentModified.value)

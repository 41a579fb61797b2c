"""Sees to it that no comment is lost, whatever becomes of the statement beside it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from tirlint import ir
from tirlint.ir import trees
from tirlint.source import Span
from tirlint.syntax.printing.original import Original, span_of
from tirlint.syntax.printing.statements import Clause, Part


class Shift(NamedTuple):
    """A change of indentation, for lines that start with `margin` characters of prefix."""

    before: str = ""
    after: str = ""
    margin: int = 0

    def of_indent(self, indent: str) -> str:
        return self.after + indent[len(self.before) :] if indent.startswith(self.before) else indent

    def of(self, text: str) -> str:
        """The first line is left alone, as it continues one that has begun."""
        if self.before == self.after:
            return text
        line_start = rf"((?:\n|\r(?!\n))[^\r\n]{{{self.margin}}}){self.before}(?![\r\n])"
        return re.sub(line_start, rf"\g<1>{self.after}", text)


def _statements_in(*roots: ir.Node) -> list[ir.Stmt]:
    return [node for node in trees.walk(*roots) if isinstance(node, ir.Stmt)]


class Comments:
    """A statement that survives takes its comments with it. Others leave theirs behind."""

    def __init__(self, original: Original, new: ir.Body) -> None:
        self._original = original
        self._new = new
        self._placed: set[Span] = set()

    @cached_property
    def _survivors(self) -> set[Span | None]:
        return {statement.span for statement in _statements_in(*self._new)}

    def copy(self, start: int, end: int, shift: Shift) -> str:
        self._placed.update(self._original.comments(start, end))
        return shift.of(self._original.slice(start, end))

    def above(self, old: Part) -> list[str]:
        return self._take(self._original.comments(self._original.lead(old), span_of(old).start))

    def inside(self, old: Part, rewritten: bool = False) -> tuple[list[str], str]:
        """The comments in `old` that no survivor takes, and the text that trails it."""
        original = self._original
        extent = original.extent(old)
        found = original.comments(*extent)
        if not found or (not rewritten and old.span in self._survivors):
            return [], ""
        kept = [
            Span(original.lead(statement), original.extent(statement).end)
            for statement in _statements_in(*(old.body if type(old) is Clause else [old]))
            if statement.span != old.span and statement.span in self._survivors
        ]
        lost = [comment for comment in found if not any(span.contains(comment) for span in kept)]
        return self._take(lost), original.slice(span_of(old).end, extent.end)

    def left_by(self, old: Part, lead: int, siblings: Sequence[Part]) -> list[str]:
        """The lines that stay where a statement was taken away."""
        declarations = self._original.code_lines(lead, span_of(old).start)
        above = self._original.comments(lead, span_of(old).start)
        if above and any(part.span == old.span for part in siblings):
            above = []
        return [*declarations, *self._take(above), *self.inside(old)[0]]

    def _take(self, comments: list[Span]) -> list[str]:
        waiting = [comment for comment in comments if comment not in self._placed]
        self._placed.update(waiting)
        return [self._original.slice(*comment) for comment in waiting]

"""The untyped syntax that lies between tokens and the tree."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tirlint.source import Span


class NotUnderstood(Exception):
    """The statement being read becomes `Unread`, with this reason."""


@dataclass(slots=True, eq=False)
class Term:
    """A token, whose `type` is a terminal of the grammar, or what a rule of that name built."""

    type: str
    text: str  # Of a token; a rule's operator, keyword or callee.
    parts: tuple[Term, ...]
    start: int
    end: int

    @property
    def span(self) -> Span:
        return tuple.__new__(Span, (self.start, self.end))  # Half the time of `Span(...)`.

    @property
    def bare(self) -> Term:
        """Without the brackets that only group it."""
        term = self
        while term.type == "group":
            term = term.parts[0]
        return term

    @property
    def items(self) -> tuple[Term, ...]:
        """The members of a list or tuple. Anything else stands for a list of one."""
        term = self.bare
        return term.parts if term.type in ("list", "tuple") else (term,)

    def walk(self) -> Iterator[Term]:
        stack = [self]
        while stack:
            term = stack.pop()
            yield term
            stack += term.parts[::-1]


@dataclass(slots=True, eq=False)
class Line:
    """A simple statement, or a header and its body."""

    term: Term  # Of type `unread` if it did not parse: then `text` says why, over the tokens.
    body: list[Line] | None = None
    end: int = 0  # Past the body, and any closing brace or semicolon.
    indent: int = 0
    semicolon: bool = False

    @property
    def span(self) -> Span:
        return Span(self.term.start, self.end)

    @property
    def head(self) -> Term:
        """Without the clauses that trail it, such as `in Stack` or `"unroll"`."""
        return self.term.parts[0] if self.term.type == "extended" else self.term

    @property
    def clauses(self) -> tuple[Term, ...]:
        return self.term.parts[1:] if self.term.type == "extended" else ()


class Arguments:
    """A call's arguments, by position or by keyword."""

    def __init__(self, call: Term) -> None:
        self.name = call.text
        self.positional = [part for part in call.parts[1:] if part.type != "keyword"]
        self.keywords = {p.text: p.parts[0] for p in call.parts[1:] if p.type == "keyword"}

    def get(self, keyword: str, position: int | None = None) -> Term | None:
        given = self.keywords.get(keyword)
        if position is not None and position < len(self.positional):
            given = self.positional[position]
        return None if given is None or (given.type, given.text) == ("NAME", "None") else given

    def need(self, keyword: str, position: int) -> Term:
        if (given := self.get(keyword, position)) is None:
            raise NotUnderstood(f"`{self.name}` has no `{keyword}` argument")
        return given

    def exactly(self, count: int) -> list[Term]:
        if len(self.positional) != count:
            raise NotUnderstood(
                f"`{self.name}` has {len(self.positional)} arguments, and {count} were expected"
            )
        return self.positional


def name_of(term: Term) -> str:
    term = term.bare
    if term.type not in ("NAME", "declaration"):
        raise NotUnderstood("a name was expected")
    return term.text


def without_suffix(name: Term, suffix: str) -> Term:
    """`P`, for the one token `P.data` or `P.vload`."""
    return replace(name, text=name.text.removesuffix(suffix))


def string_of(term: Term) -> str:
    if term.type != "STRING":
        raise NotUnderstood("a string was expected")
    return term.text

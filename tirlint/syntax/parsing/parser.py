"""Runs the grammar over one logical line's tokens."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

from tirlint.errors import InputError
from tirlint.limits import MAX_EXPRESSION_DEPTH
from tirlint.syntax.parsing.nodes import Term
from tirlint.syntax.parsing.tables import tables

ELIDED = "part of the text was left out"
TOO_DEEP = f"an expression nests more than {MAX_EXPRESSION_DEPTH:,} deep, which is the limit"

_LEVELS = ("or ||", "and &&", "not", "< <= > >= == !=", "|", "^", "&", "<< >>", "+ -", "* / // %")
_PRECEDENCE = {op: level for level, ops in enumerate(_LEVELS) for op in ops.split()}
_TIGHTEST = len(_LEVELS)  # `**`, and the `if` of a masked load.
_END = Term("$END", "", (), 0, 0)
_OMITTED = Term("NAME", "None", (), 0, 0)
_PUNCTUATION = frozenset({"EQUALS", "COLON", "COMMA", "IN", "AS", "ARROW", "IF", "ELSE"})


def _made(kind: str, text: str, children: list[Term]) -> Term:
    parts = tuple([child for child in children if child.type not in _PUNCTUATION])
    return Term(kind, text, parts, children[0].start, children[-1].end)


def _led(kind: str, children: list[Term]) -> Term:
    """A term named by its first token."""
    term = _made(kind, children[0].text, children)
    term.parts = tuple([part for part in term.parts if part is not children[0]])
    return term


def _enclosed(kind: str, children: list[Any]) -> Term:
    items = children[1] if len(children) == 3 else ()
    return Term(kind, "", tuple(filter(None, items)), children[0].start, children[-1].end)


def _applied(kind: str, children: list[Any]) -> Term:
    head = children[0]
    items = filter(None, children[2]) if len(children) == 4 else ()
    name = head.text if head.type == "NAME" else ""
    return Term(kind, name, (head, *items), head.start, children[-1].end)


class TermBuilder:
    """Each reduction calls the method of its rule's name, so no parse tree is built."""

    def binary(self, children: list[Term]) -> Term:
        left, operator, right = children
        level = _PRECEDENCE.get(operator.text, _TIGHTEST)
        parent, operand = None, left
        while (
            operand.type == "binary" or (operand.type == "unary" and operand.text == "not")
        ) and _PRECEDENCE.get(operand.text, _TIGHTEST) < level:
            operand.end = right.end
            parent, operand = operand, operand.parts[-1]
        joined = Term("binary", operator.text, (operand, right), operand.start, right.end)
        if parent is None:
            return joined
        parent.parts = (*parent.parts[:-1], joined)
        return left

    def unary(self, children: list[Term]) -> Term:
        kind = {"STATED": "stated", "LAMBDA": "lambda"}.get(children[0].type, "unary")
        return _led(kind, children)

    def attribute(self, children: list[Term]) -> Term:
        owner, name = children
        return Term("attribute", name.text[1:], (owner,), owner.start, name.end)

    def wide(self, children: list[Term]) -> Term:
        """The call that its four tokens would have made."""
        text, start, end = children[0].text, children[0].start, children[0].end
        name = Term("NAME", "T.int64", (), start, start + 7)
        number = Term("NUMBER", text[8:-1], (), start + 8, end - 1)
        return Term("call", "T.int64", (name, number), start, end)

    def group(self, children: list[Any]) -> Term:
        single = len(children) == 3 and len(children[1]) == 1
        return _enclosed("group" if single else "tuple", children)

    def first_item(self, children: list[Term]) -> list[Term]:
        return children

    def next_item(self, children: list[Any]) -> list[Term | None]:
        items: list[Term | None] = children[0]
        items.append(children[2] if len(children) == 3 else None)
        return items

    def next_statement(self, children: list[Any]) -> list[Term]:
        statements: list[Term] = children[0]
        statements.append(children[1])
        return statements

    def brace_line(self, children: list[list[Term]]) -> Term:
        return _made("line", "", children[0])

    def slice(self, children: list[Term]) -> Term:
        parts = [_OMITTED]
        for child in children:
            if child.type == "COLON":
                parts.append(_OMITTED)
            else:
                parts[-1] = child
        return Term("slice", "", tuple(parts), children[0].start, children[-1].end)

    def aligned(self, children: list[Term]) -> Term:
        return children[0]

    def declaration(self, children: list[Any]) -> Term:
        name, kind = children[:2]
        if len(children) > 2:
            kind = _applied("call", children[1:])
        return Term("declaration", name.text, (kind,), name.start, kind.end)

    def assign(self, children: list[Term]) -> Term:
        target, operator, value = children
        return Term("assign", operator.text[:-1], (target, value), target.start, value.end)

    def worded(self, children: list[Term]) -> Term:
        return _led("attr" if children[0].type == "ATTR" else "worded", children)

    def extended(self, children: list[Term]) -> Term:
        head, clause = children
        parts = head.parts if head.type == "extended" else (head,)
        return Term("extended", "", (*parts, clause), head.start, clause.end)

    # From here on, names hide the built-in types that the annotations above use.

    def tuple(self, children: list[Term]) -> Term:
        term = _made("tuple", ",", children)
        if (first := term.parts[0]).type == "tuple" and first.text:
            term.parts = first.parts + term.parts[1:]
        return term

    call = staticmethod(partial(_applied, "call"))
    index = staticmethod(partial(_applied, "index"))
    keyword = staticmethod(partial(_led, "keyword"))
    let = staticmethod(partial(_led, "let"))
    clause = staticmethod(partial(_led, "clause"))
    conditional = staticmethod(partial(_made, "conditional", ""))
    annotated = staticmethod(partial(_made, "annotated", ""))
    dict = staticmethod(partial(_enclosed, "dict"))
    list = staticmethod(partial(_enclosed, "list"))


class _Reduction(NamedTuple):
    length: int
    symbol: str
    build: Callable[[list[Any]], Any] | None  # None where the one part stands for the whole.


class _Automaton(NamedTuple):
    actions: list[dict[str, int | _Reduction]]  # A number is the state to shift to.
    first: dict[str, int]  # For each start symbol.
    last: dict[str, int]


@cache
def _automaton() -> _Automaton:
    """Lark's own loop over its tables takes twice as long as `parse_tokens`."""
    found, builder = tables(), TermBuilder()
    rules = [
        _Reduction(size, made, getattr(builder, name, None)) for size, made, name in found.rules
    ]
    actions = [
        shifts | {symbol: rules[at] for symbol, at in reductions.items()}
        for shifts, reductions in zip(found.shifts, found.reductions, strict=True)
    ]
    return _Automaton(actions, found.first, found.last)


def unread(tokens: list[Term], reason: str) -> Term:
    return Term("unread", reason, tuple(tokens), tokens[0].start, tokens[-1].end)


def parse_tokens(tokens: list[Term], start: str) -> Term:
    """The line's term, which has the type `unread` if the grammar does not allow it."""
    automaton = _automaton()
    actions, last = automaton.actions, automaton.last[start]
    states, values = [automaton.first[start]], list[Any]()
    for token in (*tokens, _END):
        while type(action := actions[states[-1]].get(token.type)) is _Reduction:
            length, symbol, build = action
            if build:
                values[-length:] = [build(values[-length:])]
            states[-length:] = [actions[states[-length - 1]][symbol]]  # type: ignore[list-item]
        if type(action) is int:
            states.append(action)
            values.append(token)
        elif token is not _END or states[-1] != last:
            return _unparsed(tokens, token)
    term: Term = values[0]
    if len(tokens) > MAX_EXPRESSION_DEPTH:
        _check_depth(term)
    return term


def _unparsed(tokens: list[Term], found: Term) -> Term:
    if any(token.type == "ELISION" for token in tokens):
        return unread(tokens, ELIDED)
    return unread(tokens, "it ends early" if found is _END else f"unexpected `{found.text[:40]}`")


def _check_depth(root: Term) -> None:
    level = [root]
    for _ in range(MAX_EXPRESSION_DEPTH + 3):  # A line and a statement lie above the expression.
        level = [part.bare for term in level for part in term.parts]
    if level:
        raise InputError(TOO_DEEP, root.start)

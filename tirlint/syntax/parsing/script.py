"""Cuts TVMScript into parsed lines, nested by their indentation."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import takewhile

from tirlint.errors import InputError
from tirlint.limits import MAX_STATEMENT_DEPTH
from tirlint.syntax.parsing import tokens as t
from tirlint.syntax.parsing.nodes import Line, Term
from tirlint.syntax.parsing.parser import ELIDED, parse_tokens, unread
from tirlint.syntax.paste import Stripped

_TOKEN = re.compile(
    rf"""[ \t]*+(?:
        (?P<LAMBDA>lambda\b[\w ,*]*:)
      | (?P<WIDE>T\.int64\([0-9]++\))
      | (?P<NAME>[^\W\d]\w*+(?:\.[^\W\d]\w*+)*+)
      | (?P<NUMBER>0[xX][\da-fA-F_]+|(?:\d[\d_]*+\.?\d*+|\.\d+)(?:[eE][-+]?\d+)?)
      | (?P<UPDATE>(?:[-+*/%&|^]|//|<<|>>)=)
      | (?P<OPERATOR>\*\*|//|<<|>>|[<>=!]=|[+*/%<>&|^])
      | (?P<ELISION>{t.ELISION}) | (?P<DOTS>{t.DOTS_IN_A_COMMENT})
      | {t.PUNCTUATION} | {t.NEWLINE}
      | (?P<DOCSTRING>{t.DOCSTRING}) | (?P<STRING>{t.STRING})
      | (?P<ATTRIBUTE>\.[^\W\d][\w.]*) | (?P<PREFIX>~)
      | \#.* | \\[ \t]*\n | (?P<OTHER>\S) | \Z
    )""",
    re.VERBOSE | re.MULTILINE,
)
_HEADERS = frozenset({
    "def", "for", "if", "elif", "else", "while", "with", "class", "try", "except", "finally",
})  # fmt: skip
_FIRST_WORDS = _HEADERS | {"assert", "return", "pass", "break", "continue"}
_KEYWORDS = {
    "and": "OPERATOR", "or": "OPERATOR", "not": "PREFIX",
    "if": "IF", "else": "ELSE", "in": "IN", "as": "AS",
}  # fmt: skip
_RESERVED = _FIRST_WORDS | _KEYWORDS.keys()
_PLAIN = frozenset({"WIDE", "NUMBER", "OPERATOR", "COMMA", "MINUS"})


def scan_script(source: Stripped, *, python: bool) -> list[Line]:
    """The function's own decorators come first. Any others are dropped."""
    lines = list(_lines(source, python))
    decorators = takewhile(is_decorator, lines)
    return [*decorators, *_nested([line for line in lines if not is_decorator(line)])]


def is_decorator(line: Line) -> bool:
    return line.term.type == "decorator"


def scan_expression(text: str, offset: int = 0) -> Term:
    line = t.LogicalLine()
    for token in t.tokenize(_TOKEN, Stripped(text)):
        token.start, token.end = token.start + offset, token.end + offset
        if token.type == "NAME":
            token.type = _KEYWORDS.get(token.text, "NAME")
        if token.type != "NEWLINE":
            line.add(token)
    if not line.tokens:
        raise InputError("the expression is empty", offset)
    return parse_tokens(line.take(), "expr")


def _lines(source: Stripped, python: bool) -> Iterator[Line]:
    text = source.text
    tab = 8 if "\t    " in text else 4  # Four spaces after a tab would have been another tab.
    indent = t.indent_of(text[: len(text) - len(text.lstrip())], tab)
    line, newline = t.LogicalLine(), None
    in_function = text.lstrip().startswith(("@", "def "))
    for token in t.tokenize(_TOKEN, source):
        kind = token.type
        if kind == "NEWLINE":
            newline = token
            continue
        if kind == "NAME":
            if token.text in _RESERVED:
                token.type = _KEYWORDS.get(token.text, "NAME")
        elif kind == "DOCSTRING":
            token.type = "STRING"
        elif kind == "DOTS":
            if python or (line.tokens and (line.brackets or not newline)):
                continue
            token.type = "ELISION"
        if newline:
            wrapped = in_function and indent > 0 and _is_the_rest(line, newline, token)
            if line.tokens and line.mends(newline, token, wrapped=wrapped):
                newline = None
                continue
            if not line.tokens or not (wrapped or line.continues(token)):
                yield from _finished(line, indent)
                indent = t.indent_of(newline.text, tab)
            newline = None
        if line.brackets or kind in _PLAIN:
            line.add(token)
        elif kind == "SEMICOLON":
            yield from _finished(line, indent)
        elif kind == "COLON" and line.tokens and line.tokens[0].text in _HEADERS:
            yield from _finished(line, indent, colon=token)
            indent += 1  # For a body on the same line.
        else:
            if token.text == "def":  # After a decorator, where the line ends were lost.
                yield from _finished(line, indent)
            line.add(token)
    yield from _finished(line, indent)


def _is_the_rest(line: t.LogicalLine, newline: Term, token: Term) -> bool:
    """Nothing in an indented function starts at the margin but the rest of a long line."""
    if newline.text != "\n" or token.type == "ELISION" or line.elided:
        return False
    return bool(line.tokens) and line.tokens[0].text != "@"


def _finished(line: t.LogicalLine, indent: int, colon: Term | None = None) -> Iterator[Line]:
    tokens = line.take()
    if not tokens:
        return
    if tokens[0].text == "@" and tokens[0].type != "STRING":
        applied = (parse_tokens(tokens[1:], "expr"),) if tokens[1:] else ()
        yield Line(Term("decorator", "", applied, tokens[0].start, tokens[-1].end))
        return
    if tokens[0].text in _FIRST_WORDS and tokens[0].type != "STRING":
        tokens[0].type = "WORD"
    term = parse_tokens(tokens, "script_line")
    yield Line(term, [] if colon else None, (colon or term).end, indent)


def _nested(lines: list[Line]) -> list[Line]:
    """Put each line in the body of the nearest header that is indented less."""
    top: list[Line] = []
    headers: list[Line] = []
    for number, line in enumerate(lines):
        opening = bool(headers) and not headers[-1].body
        if line.term.type == "unread" and line.term.text == ELIDED and line.body is None:
            # People put `...` at any indentation, so it closes nothing that the next line is in.
            following = lines[min(number + 1, len(lines) - 1)].indent
            least = headers[-1 if opening else 0].indent + 1 if headers else 0
            line.indent = max(line.indent, following, least)
        elif opening and line.indent <= headers[-1].indent:
            _lose_the_rest(headers, lines[number:])
            return top
        while headers and line.indent <= headers[-1].indent:
            headers.pop()
        body = headers[-1].body if headers else top
        assert body is not None
        body.append(line)
        for header in headers:
            header.end = line.end
        if line.body is not None:
            headers.append(line)
            if len(headers) > MAX_STATEMENT_DEPTH:
                raise InputError(t.NESTED_TOO_DEEP, line.term.start)
    if headers and not headers[-1].body:
        headers[-1].term, headers[-1].body = unread([headers[-1].term], "it has no body"), None
    return top


def _lose_the_rest(headers: list[Line], rest: list[Line]) -> None:
    """The last header has no body. Without indentation, nothing says where any body ends."""
    lost = unread([line.term for line in rest], "its indentation was lost")
    headers[-1].body = [Line(lost, None, rest[-1].end)]
    for header in headers:
        header.end = rest[-1].end

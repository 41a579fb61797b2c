"""What the two scanners share: making tokens, matching brackets and mending wrapped lines."""

from __future__ import annotations

import re
from collections.abc import Iterator

from tirlint.errors import InputError
from tirlint.limits import MAX_EXPRESSION_DEPTH, MAX_STATEMENT_DEPTH, MAX_STATEMENT_TOKENS
from tirlint.syntax.parsing.nodes import Term
from tirlint.syntax.parsing.parser import TOO_DEEP
from tirlint.syntax.paste import Stripped

NESTED_TOO_DEEP = f"statements nest more than {MAX_STATEMENT_DEPTH} deep, which is the limit"

REALIZES = ("realize", "producer_realize", "buffer_realize")

CLOSER_OF = {"LPAR": "RPAR", "LSQB": "RSQB", "LBRACE": "RBRACE"}
CLOSERS = frozenset(CLOSER_OF.values())
OPERAND_ENDS = CLOSERS | {
    "NAME", "NUMBER", "WIDE", "STRING", "OPAQUE", "ATTRIBUTE", "TYPE", "ELISION",
}  # fmt: skip
INFIXES = frozenset({"OPERATOR", "MINUS", "EQUALS", "COMMA", "ARROW"})

PUNCTUATION = r"""
    (?P<LPAR>\() | (?P<RPAR>\)) | (?P<LSQB>\[) | (?P<RSQB>\]) | (?P<LBRACE>\{) | (?P<RBRACE>\})
  | (?P<COMMA>,) | (?P<COLON>:) | (?P<SEMICOLON>;) | (?P<ARROW>->) | (?P<MINUS>-) | (?P<EQUALS>=)
"""
ELISION = r"(?:\(\.\.\.[^()\n]*\)|\[\.\.\.\](?=[ \t]*$)|(?:\.{3,}|…)[\w \t.,…]*)"
DOTS_IN_A_COMMENT = r"(?:\#|//)[ \t]*(?:\.{3,}|…)[ \t]*$"
NEWLINE = r"(?P<NEWLINE>(?:\n[ \t]*(?:\^+[ \t^]*(?=\n|\Z))?)++)"  # With any lines of `^`.
DOCSTRING = r'"""(?s:\\.|.)*?"""' + r"|'''(?s:\\.|.)*?'''"
STRING = r'"(?:[^"\\\n]|\\.)*+(?:\n(?:[^"\\\n]|\\.)*+)?"' + r"|'(?:[^'\\\n]|\\.)*+'"
_ESCAPE = re.compile(
    r"""\\(?:[\\"'abfnrtv]|[0-3][0-7]{0,2}|x[\da-fA-F]{2}|u(?![dD][89a-fA-F])[\da-fA-F]{4}
      |U000[1-9a-fA-F][\da-fA-F]{4})""",
    re.VERBOSE | re.ASCII,
)


def _unescaped(escape: re.Match[str]) -> str:
    return escape[0].encode().decode("unicode_escape")


def tokenize(pattern: re.Pattern[str], source: Stripped) -> Iterator[Term]:
    """A token for each match of a named group, placed in the original text."""
    shifted = source.shifted
    for match in pattern.finditer(source.text):
        if kind := match.lastgroup:
            start, end = match.span(kind)
            if shifted:
                start, end = source.after_cuts(start), source.before_cuts(end)
            yield Term(kind, match[kind], (), start, end)


def indent_of(space: str, tab: int = 4) -> int:
    return len(space.rpartition("\n")[2].expandtabs(tab))


class LogicalLine:
    """The tokens of one statement so far, and its open brackets."""

    def __init__(self) -> None:
        self.tokens: list[Term] = []
        self.brackets: list[Term] = []
        self.elided = False
        self._wrapped_string: Term | None = None

    def add(self, token: Term) -> None:
        kind = token.type
        if kind in CLOSER_OF:
            self.brackets.append(token)
            if len(self.brackets) > 2 * MAX_EXPRESSION_DEPTH:
                raise InputError(TOO_DEEP, token.start)
        elif kind in CLOSERS:
            self._close(token)
        elif kind == "STRING":
            self._unquote(token)
        elif kind == "ELISION":
            self.elided = True
        elif kind == "OTHER" and token.text == '"':
            raise InputError("this string is never closed", (self._wrapped_string or token).start)
        self.tokens.append(token)
        if len(self.tokens) > MAX_STATEMENT_TOKENS:
            message = f"a statement has more than {MAX_STATEMENT_TOKENS:,} tokens, the limit"
            raise InputError(message, self.tokens[0].start)

    def _unquote(self, token: Term) -> None:
        if "\n" in token.text and not token.text.startswith(('"""', "'''")):
            self._wrapped_string = self._wrapped_string or token
            token.text = re.sub(r"\s*\n\s*", "", token.text)
        token.text = _ESCAPE.sub(_unescaped, token.text[1:-1])

    def _close(self, token: Term) -> None:
        if self.brackets and CLOSER_OF[self.brackets[-1].type] == token.type:
            self.brackets.pop()
        elif self.elided:
            self.brackets.clear()
        elif self.brackets:
            raise self.unclosed()
        else:
            raise InputError(f"this `{token.text}` closes nothing", token.start)

    def unclosed(self) -> InputError:
        if self._wrapped_string:
            return InputError("this string is never closed", self._wrapped_string.start)
        bracket = self.brackets[-1]
        return InputError(f"this `{bracket.text}` is never closed", bracket.start)

    def continues(self, token: Term) -> bool:
        """Whether `token`, the first of its line, belongs to this statement."""
        last = self.tokens[-1].type
        if self.elided and last in OPERAND_ENDS:  # Its closing brackets may have been left out.
            expected = CLOSER_OF[self.brackets[-1].type] if self.brackets else None
            return token.type == expected or (bool(expected) and token.type in INFIXES)
        if self.brackets or last in INFIXES or last == "IN":
            return True
        return token.type in INFIXES and last in OPERAND_ENDS

    def mends(self, newline: Term, token: Term, *, wrapped: bool) -> bool:
        """Join a word that was cut in two. `wrapped` says that the statement is known to go on."""
        last, halves = self.tokens[-1], ("NAME", "NUMBER", "ATTRIBUTE")
        if not (self.brackets or wrapped) or last.type not in halves or token.type not in halves:
            return False
        if newline.text != "\n":
            return False
        last.text, last.end = last.text + token.text, token.end
        return True

    def take(self) -> list[Term]:
        """End the statement."""
        if self.brackets and not self.elided:
            raise self.unclosed()
        tokens, self.tokens, self.brackets, self._wrapped_string = self.tokens, [], [], None
        self.elided = False
        return tokens

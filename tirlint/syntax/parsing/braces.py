"""Cuts C-like text, primfn and Halide into parsed lines, nested by their braces."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, pairwise

from tirlint.errors import InputError
from tirlint.limits import MAX_STATEMENT_DEPTH
from tirlint.syntax.dialects import Family
from tirlint.syntax.parsing import tokens as t
from tirlint.syntax.parsing.nodes import Line, Term
from tirlint.syntax.parsing.parser import parse_tokens
from tirlint.syntax.paste import Stripped


def _balanced(left: str, right: str, depth: int) -> str:
    """Brackets that nest up to `depth` deep."""
    inner = f"|{_balanced(left, right, depth - 1)}" if depth > 1 else ""
    return rf"\{left}(?:[^\{left}\{right}]++{inner})*+\{right}"


_DTYPE = r"(?:(?:u?int|b?float)\d+(?:_e\dm\d\w*?)?|bool|handle\d*)(?:x\d+)?\b"
_C_TYPE = r"(?:struct|void|const|char|\w+_t)\b[\w :]*\*+|halide_\w+_t"
_TOKEN = re.compile(
    rf"""[ \t]*+(?:
        (?P<ATTR>(?://?[ ]?|\b)attr[ ]{_balanced("[", "]", 4)})
      | (?P<ELISION>{t.ELISION}|{t.DOTS_IN_A_COMMENT}|/\*[ ]*\.{{3,}}[ ]*\*/)
      | //.* | /\*(?s:.)*?\*/ | \#.*
      | (?P<FUNC>(?:(?:external\w*|internal)[ ])?func(?=[ ][\w$]+[ ]?\())
      | (?P<ALIGNED>aligned\(-?\d+,\s+-?\d+\))
      | (?P<NUMBER>0x[\da-f]+|\d+(?:\.\d*)?(?:e[-+]?\d+)?(?:b?f\d*|h|[iu]\d+)?(?![\w$.]))
      | (?P<NAME>
            (?:reinterpret|gpu_[a-z]+|for|parallel|vectorized|unrolled|extern)<[\w ()*:]+>
          | (?:@|::)?[\w.$]+ | \? | \{{[\w.]+\|[\w.]+>=0\}})
      | (?P<STATED>\((?:{_DTYPE}\*?|{_C_TYPE})\)(?=[\w.(@:"-]))
      | (?P<TYPE>:\s+(?:{_DTYPE}|Pointer\([\w .]*\))) | (?P<BUFFER>:\s+Buffer(?=\())
      | (?P<OPERATOR>&&|\|\||<<|>>|[<>=!]=|[+*/%<>&|^]) | (?P<PREFIX>[!~])
      | {t.PUNCTUATION} | {t.NEWLINE} | (?P<STRING>{t.STRING}) | (?P<OTHER>\S) | \Z
    )""",
    re.VERBOSE | re.MULTILINE,
)
_BEFORE_A_NAME = frozenset({
    "allocate", "block", "buffer_realize", "constant", "consume", "decl_buffer", "free", "prefetch",
    "produce", "producer_realize", "realize", "reuse", "update", "with",
})  # fmt: skip
_NEVER_LAST = frozenset({"produce", "consume", "allocate", "let", "for", "if"})
_TABLES = ("buffers", "buffer_map", "preflattened_buffer_map")
_EOF = Term("EOF", "", (), 0, 0)


@dataclass(slots=True)
class _Open:
    """A body that is being filled."""

    header: Line
    indent: int
    by_indent: bool = False  # primfn never closes a `block(...) {`.
    in_call: bool = False  # primfn's `realize(.., { })` has its body inside the brackets.


class BraceScanner:
    def __init__(self, source: Stripped, family: Family) -> None:
        self.lines: list[Line] = []
        self.missing_braces = 0
        self._family = family
        self._line = t.LogicalLine()
        self._open: list[_Open] = []
        self._misplaced: Line | None = None  # The first header closed by a brace left of it.
        self._indent = t.indent_of(source.text[: len(source.text) - len(source.text.lstrip())])
        self._stray_bracket = False  # A `)` that closes nothing is due next.
        self._selects: list[int] | None = [] if _leaves_select_open(source.text, family) else None
        self._commas: dict[Term, int] = {}
        self._scan(self._folded(t.tokenize(_TOKEN, source)))

    def _folded(self, tokens: Iterator[Term]) -> Iterator[Term]:
        """Make one token of each dictionary of attributes, whose values follow no grammar."""
        before = last = _EOF
        for token in tokens:
            if token.type == "LBRACE" and self._family is not Family.HALIDE:
                inside = self._line.brackets and not self._in_realize()
                if (last.type == "EQUALS" or inside) and before.text not in _TABLES:
                    token = _dictionary(token, tokens)
            if token.type != "NEWLINE":
                before, last = last, token
            yield token

    def _in_realize(self) -> bool:
        line = self._line
        return len(line.brackets) == 1 and any(
            word.text in t.REALIZES and bracket is line.brackets[0]
            for word, bracket in pairwise(line.tokens)
        )

    def _scan(self, tokens: Iterator[Term]) -> None:
        line, newline = self._line, None
        for token in tokens:
            if token.type == "NEWLINE":
                newline = token
                continue
            if self._selects:
                self._close_selects(token, ended=newline is not None)
            if newline and line.tokens and self._mends(newline, token):
                newline = None
                continue
            if newline and not (line.tokens and self._continues(token)):
                self._finish()
                self._indent = t.indent_of(newline.text)
                self._close_blocks(token)
            newline = None
            self._take(token)
        self._close_selects(_EOF, ended=True)
        self._finish()
        self._close_all()

    def _mends(self, newline: Term, token: Term) -> bool:
        """An indented statement's last number goes on at the margin only if it was cut."""
        if {token.text, self._line.tokens[-1].text} & {"if", "in", "let"}:
            return False
        digits = token.type == self._line.tokens[-1].type == "NUMBER"
        return self._line.mends(newline, token, wrapped=digits and self._indent > 0)

    def _continues(self, token: Term) -> bool:
        if token.type == "LBRACE":  # A header's brace may have been wrapped. A bare one is a group.
            first = self._line.tokens[0]
            return first.type == "NAME" and first.text in ("for", "if", "else", "produce", "while")
        last = self._line.tokens[-1]
        if last.text in _NEVER_LAST:
            return last.type != "STRING"
        return last.type == "ATTR" or self._line.continues(token)

    def _take(self, token: Term) -> None:
        line, kind = self._line, token.type
        last = line.tokens[-1] if line.tokens else _EOF
        stray, self._stray_bracket = self._stray_bracket, False
        if kind == "RPAR" and not line.brackets and (stray or last.type == "OPAQUE"):
            if stray:
                self._body()[-1].end = token.end
        elif kind == "LBRACE" and self._in_realize():
            line.add(Term("RPAR", ")", (), last.end, last.end))
            self._open_body(token, in_call=True)
        elif kind == "LBRACE" and not line.brackets and last.type != "EQUALS":
            self._open_body(token)
        elif kind == "RBRACE" and not line.brackets:
            self._close_body(token)
        elif kind == "SEMICOLON" and not line.brackets:
            if self._finish():
                self._body()[-1].end, self._body()[-1].semicolon = token.end, True
        elif kind == "COMMA" and last.type == "LPAR":
            pass  # `@f(, dtype=int32)`
        else:
            self._add(token, last)

    def _add(self, token: Term, last: Term) -> None:
        line = self._line
        if token.type == "NAME":
            if token.text[0] == "{":
                token.text = token.text[1:].partition("|")[0]
            elif token.text in ("in", "as") and last.type in t.OPERAND_ENDS:
                keyword = last.text in _NEVER_LAST or (
                    last.text in _BEFORE_A_NAME and len(line.tokens) == 1
                )
                token.type = "NAME" if keyword and last.type == "NAME" else token.text.upper()
            elif token.text == ".value" and last.type in t.CLOSERS:
                token.type = "ATTRIBUTE"
        elif self._selects is not None:
            if token.type == "LPAR" and last.text == "select":
                self._selects.append(len(line.brackets) + 1)
            elif token.type == "COMMA" and line.brackets:
                self._commas[line.brackets[-1]] = self._commas.get(line.brackets[-1], 0) + 1
        line.add(token)

    def _close_selects(self, token: Term, *, ended: bool) -> None:
        """TVM 0.7 leaves `select(` open. It ends with its third operand."""
        line = self._line
        while self._selects and self._selects[-1] == len(line.brackets):
            last = line.tokens[-1]
            follows = ended or token.type in t.CLOSERS | t.INFIXES | {"LBRACE", "SEMICOLON"}
            third = self._commas.get(line.brackets[-1]) == 2 and last.type in t.OPERAND_ENDS
            if not (third and follows):
                return
            self._selects.pop()
            line.add(Term("RPAR", ")", (), last.end, last.end))

    def _body(self) -> list[Line]:
        body = self._open[-1].header.body if self._open else self.lines
        assert body is not None
        return body

    def _finish(self, *, header: bool = False) -> bool:
        """Parse the tokens so far, if there are any."""
        tokens = self._line.take()
        if not tokens:
            return False
        _mark_keywords(tokens, header)
        term = parse_tokens(tokens, "brace_line")
        statements = term.parts if term.type == "line" else (term,)
        if len(statements) > 1 and any(s.type == "NAME" and s.text != "break" for s in statements):
            statements = (Term("unread", "it is no known statement", (term,), *term.span),)
        self._body().extend(Line(statement, None, statement.end) for statement in statements)
        return True

    def _open_body(self, brace: Term, *, in_call: bool = False) -> None:
        if not self._finish(header=True) or not _takes_a_body(self._body()[-1].term):
            self._body().append(Line(Term("braces", "", (), brace.start, brace.end)))
        header = self._body()[-1]
        header.body, header.end = [], brace.end
        by_indent = (header.head.type, header.head.text) == ("call", "block")
        self._open.append(_Open(header, self._indent, by_indent, in_call))
        if len(self._open) > MAX_STATEMENT_DEPTH:
            raise InputError(t.NESTED_TOO_DEEP, brace.start)

    def _close_body(self, brace: Term) -> None:
        self._finish()
        if not self._open:
            raise InputError("this `}` closes nothing", brace.start)
        closed = self._open.pop()
        closed.header.end = brace.end
        self._stray_bracket = closed.in_call
        if self._indent < closed.indent:
            self._misplaced = self._misplaced or closed.header

    def _close_unmarked(self) -> None:
        header = self._open.pop().header
        header.end = header.body[-1].end if header.body else header.end

    def _close_blocks(self, token: Term) -> None:
        indent = self._indent + (token.type == "RBRACE")
        while self._open and self._open[-1].by_indent and indent <= self._open[-1].indent:
            self._close_unmarked()

    def _close_all(self) -> None:
        while self._open:
            self.missing_braces += not self._open[-1].by_indent
            self._close_unmarked()
        if self.missing_braces and self._misplaced:
            raise InputError("this statement's `{` is never closed", self._misplaced.term.start)


def _leaves_select_open(text: str, family: Family) -> bool:
    if family is not Family.PRIMFN:
        return False
    selects = len(re.findall(r"\bselect\(", text))
    return 0 < selects <= text.count("(") - text.count(")")


def _dictionary(brace: Term, tokens: Iterator[Term]) -> Term:
    """One token, whose parts are the entries that have a string for a key."""
    depth, inside, keys = 1, list[Term](), list[int]()
    for token in tokens:
        depth += (token.type == "LBRACE") - (token.type == "RBRACE")
        if depth == 0:
            ends = [*(at - 1 for at in keys[1:]), len(inside)]
            runs = (inside[at:end] for at, end in zip(keys, ends, strict=False))
            entries = tuple(_entry(run[0], run[2:]) for run in runs if run[2:])
            return Term("OPAQUE", "", entries, brace.start, token.end)
        if depth == 1 and token.type == "COLON" and inside and inside[-1].type == "STRING":
            keys.append(len(inside) - 1)
        if token.type != "NEWLINE":
            inside.append(token)
    raise InputError("this `{` is never closed", brace.start)


def _entry(key: Term, tokens: list[Term]) -> Term:
    key.text = key.text[1:-1]
    first, last = tokens[0], tokens[-1]
    simple = len(tokens) == 1 + (first.type == "STATED")
    value = last if simple else Term("OPAQUE", "", (), first.start, last.end)
    return Term("slice", "", (key, value), key.start, last.end)


def _takes_a_body(term: Term) -> bool:
    """On a collapsed line, a brace after a `let` or a store opens a plain group."""
    is_store = term.type == "assign" and term.parts[0].type != "NAME"
    return not is_store and (term.type, term.text) != ("worded", "let")


def _mark_keywords(tokens: list[Term], header: bool) -> None:
    """No word is reserved: a buffer may be called `in` or `update`. So go by the neighbours."""
    depth, word, last_if = 0, "", None
    for before, token, after in zip(
        chain([_EOF], tokens), tokens, chain(tokens[1:], [_EOF]), strict=False
    ):
        kind, text = token.type, token.text
        depth += (kind in t.CLOSER_OF) - (kind in t.CLOSERS)
        starts = not depth and (before.type in t.OPERAND_ENDS or before.type in ("EOF", "ELSE"))
        if kind == "FUNC":
            token.type, token.text = "WORD", "func"
        elif kind == "STRING" and header and after is _EOF and before.type == "RPAR":
            token.type = "LOOP_KIND"
        elif kind != "NAME":
            continue
        elif text == "if":
            allocates = not depth and word.endswith(("allocate", "realize"))
            token.type = "PROVIDED" if allocates else "OPERATOR"
            if before.type in ("EOF", "ELSE"):
                token.type = "WORD"
            last_if = token if starts and not word.endswith("realize") else last_if
        elif text == "else":
            token.type = "ELSE"
        elif text == "let" and after.type == "NAME":
            token.type = "BIND" if starts else "LET"
        elif starts:
            word = text
            if text in _BEFORE_A_NAME and after.type == "NAME" and after.text != "if":
                token.type = "WORD"
    if header and last_if and not (word == "allocate" and tokens[1].type == "LPAR"):
        last_if.type = "WORD"  # On a collapsed line, it is no mask of the statement before.

"""Where a function or fragment ends, found from its lines without parsing them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from tirlint.errors import InputError
from tirlint.limits import MAX_LINE_CHARACTERS, MAX_STATEMENT_DEPTH
from tirlint.syntax.parsing.tokens import DOCSTRING, NESTED_TOO_DEEP, STRING, indent_of
from tirlint.syntax.paste import TERMINAL_WIDTHS, prefix_pattern

FENCE = re.compile(r"```|~~~")
BRACE_HEADER = r"""(?:@(?P<primfn>[\w.]+)[ ]=[ ])?primfn\( | PrimFunc\(\[
    | (?:(?:external\w*|internal)[ ])?func[ ](?P<func>[\w$]+)[ ]?\([^()\n]*\)[ ]\{"""
BRACE_STATEMENT = r"""
    (?:for|parallel|vectorized|unrolled|launch_thread|extern|gpu_[a-z]+)(?:<\w+>)?[ ]?
        \([\w.$]+(?::[ ]\w+)?,
  | (?:produce|consume)[ ][\w.$]+[ ]\{ | (?://?[ ]?)?attr[ ]\[
  | allocate(?:[ ][\w.$]+\[\w|\([\w.$]+(?::[ ]Pointer|,[ ]\w+,[ ]\[))
  | (?:producer_|buffer_)?realize(?:[ ][\w.$]+\(\[|\([\w.$]+[,:])
"""
SCRIPT_STATEMENT = r"""
    for[ ][\w, ]{1,2000}[ ]in[ ](?:T|tirx?)\.\w+\( | with[ ](?:T|tirx?)\.\w+\(
  | \w[\w, ]{0,2000}(?::[ ]T\.[^=\n]{1,200})?[ ]=[ ](?:T|tirx?)\.[\w.]+\( | (?:T|tirx?)\.\w+\(
"""
STORE = r"[\w.$]+(?:\[[^\n]*(?:\][ ]?[-+*]?=(?!=)|[-+*,(][ ]*$))"
SCRIPT_LINE = re.compile(
    rf"""{SCRIPT_STATEMENT} | {STORE}
      | (?:for[ ].*[ ]in[ ].*|(?:if|elif|while)[ ].*|else):[ ]*(?:\#.*)?$
      | \w+:[ ]T\.[^=]*= | \w+[ ]=[ ]\w+(?:\.view\(|\[) | assert[ ]""",
    re.VERBOSE,
)
BRACE_LINE = re.compile(
    rf"""{BRACE_STATEMENT} | {STORE} | (?:let|constant)[ ][\w.$]+(?:[ ]=|:|\[) | if[ ]?[(@!].*\{{
      | (?:assert|while|predicate|prefetch)[ ]?\( | (?:free|prefetch|reuse)[ ][\w.$]+(?:$|[,(])
      | custom_(?:new|delete) | @?[\w.$]+\(.*\)(?:$|[ ]=) | (?:0|break;?)$
      | \([\w *]+\)[\w.$]+\(""",
    re.VERBOSE,
)
_SENTENCE = re.compile(
    r"(?:[)\]\d]|prim_func),? (?!(?:if|else|and|or|as|in|def) )[a-z']+ [a-z']+\b(?![(\[])"
)
_HEADER_LINE = re.compile(r"(?:attrs?|buffers|(?:preflattened_)?buffer_map) ?=|\{")
_NEW_FUNCTION = re.compile(rf"{BRACE_HEADER} | \#\[(?:version|metadata) | def[ ]@", re.VERBOSE)
_NEW_DEFINITION = re.compile(r"@[\w.]+(?:\(|\s*$)|def \w|class \w|```")
_ELISION = re.compile(r"[(\[]?(?:\.{3}|…)")
_INTRODUCES = re.compile(r"(?:produce|allocate) [\w.$]+|// attr \[[\w.$]+\] storage_scope")
_WRAPPED = re.compile(r"(?:[-+*/%<>=&|]+|and|or) ")
SCRIPT_NOISE = re.compile(rf"{DOCSTRING}|{STRING}|#.*")
_BRACE_NOISE = re.compile(r'"(?:[^"\\]|\\.)*+"|//(?! ?attr \[).*|/\*.*?(?:\*/|$)|#.*')


class Row(NamedTuple):
    """A line of the document."""

    start: int
    end: int  # Before the line end.
    indent: int
    code: str  # Without prefix, indentation and trailing space.
    prefixed: bool


def rows(text: str, start: int, prefix: str = "") -> Iterator[Row]:
    """The lines from `start` on that are not blank."""
    pattern = prefix_pattern(prefix) if prefix else None
    while start < len(text):
        end = text.find("\n", start)
        end = len(text) if end < 0 else end
        found = pattern.match(text, start, end) if pattern else None
        line = text[found.end() if found else start : end]
        if code := line.strip():
            indent = indent_of(line[: line.index(code[0])], 8)
            yield Row(start, end, indent, code, found is not None)
        start = end + 1


def _within_the_limit(row: Row) -> Row:
    if len(row.code) > MAX_LINE_CHARACTERS:
        message = f"a line has more than {MAX_LINE_CHARACTERS:,} characters, which is the limit"
        raise InputError(message, row.start)
    return row


def is_prose(code: str) -> bool:
    """Whether a line that starts like code goes on as a sentence."""
    plain = _BRACE_NOISE.sub("", code[:1000])
    return "{" not in plain and not _ELISION.search(plain) and bool(_SENTENCE.search(plain))


class Extent(NamedTuple):
    end: int
    cut: bool = False  # What follows shows that the start is missing.


def _surplus(code: str, pairs: tuple[str, ...] = ("()", "[]", "{}")) -> int:
    return sum(code.count(pair[0]) - code.count(pair[1]) for pair in pairs)


class _OpenBrackets:
    """Says whether a line of Python continues a bracket or a string. It scans only when asked."""

    def __init__(self, text: str, start: int) -> None:
        self._text, self._done, self._depth = text, start, 0
        self._noise = SCRIPT_NOISE.finditer(text, start)
        self._next = next(self._noise, None)

    def open_at(self, offset: int) -> tuple[bool, bool]:
        """Whether a bracket is open there, and whether a string is."""
        while self._next and self._next.start() < offset:
            self._depth += _surplus(self._text[self._done : self._next.start()])
            self._done, self._next = self._next.end(), next(self._noise, None)
        if self._done > offset:
            return False, True
        self._depth = max(self._depth + _surplus(self._text[self._done : offset]), 0)
        self._done = offset
        return self._depth > 0, False


def script_end(
    text: str, start: int, prefix: str, *, header: bool, python: bool = False, nests: bool = False
) -> int:
    """The end of the `def` at `start` or, without a `header`, of the statements from there.

    Only in Python, or if it `nests`, can a function hold another.
    """
    lines = rows(text, start, prefix)
    first = last = _within_the_limit(next(lines))
    brackets, widths = _OpenBrackets(text, start), Counter[int]()
    flat = not header  # Lines as far left as the first belong if they look like TVMScript.
    for row in lines:
        outside = row.indent <= first.indent or (bool(prefix) and not row.prefixed)
        widths[last.end - last.start] += 1
        if outside or row.code[0] in "`@d":
            in_brackets, in_string = brackets.open_at(row.start)
            if (
                not in_string
                and _NEW_DEFINITION.match(row.code)
                and (outside or not (python or nests))
            ):
                break
            if outside and not in_string and not in_brackets:
                if row.code[0] == "#":
                    continue
                flat |= last is first and not python
                statement = flat and SCRIPT_LINE.match(row.code) and not is_prose(row.code)
                pasted = not python and (
                    _ELISION.match(row.code)
                    or (row.start == last.end + 1 and _WRAPPED.match(row.code))
                    or (header and _was_cut_off(text, row, last, prefix, widths))
                )
                if not (statement or pasted or last.code[-1] in "+-*/%=,\\"):
                    break
        last = _within_the_limit(row)
    return last.end


def _was_cut_off(text: str, row: Row, last: Row, prefix: str, widths: Counter[int]) -> bool:
    """Whether a line at the margin is the rest of the one before it, wrapped by a terminal."""
    if row.start != last.end + 1 or row.code.startswith("class "):
        return False
    width = last.end - last.start
    if width in TERMINAL_WIDTHS and width == max(widths) and widths[width] > 1:
        return True
    following = next(rows(text, row.end + 1, prefix), row)
    resumes = following.start == row.end + 1 and following.indent > row.indent + 1
    introduces = row.code.endswith((":", "{")) or _NEW_DEFINITION.match(following.code)
    return resumes and not introduces


class _Dumps:
    """Tells where one C-like dump ends and the next begins: it has no header to go by."""

    def __init__(self) -> None:
        self._first = ""
        self._earlier: set[str] = set()  # What was introduced before the last blank line.
        self._since: set[str] = set()
        self._gap = 0
        self._spaced = True  # Every line so far has had a blank one before it.

    def boundary(self, row: Row, last: str, end: int) -> int:
        """Given each top-level line, the end of a dump whose names are introduced again, or 0."""
        if self._first and row.start == end + 1:
            self._spaced = False
        elif last.endswith("}"):
            self._earlier, self._gap = self._earlier | self._since, end
        introduced = _INTRODUCES.match(row.code)
        restarts, self._first = row.code == self._first, self._first or row.code
        if introduced is None:
            return 0
        self._since.add(introduced[0])
        if introduced[0] in self._earlier and not self._spaced:
            return self._gap
        return end if restarts else 0


def brace_end(text: str, start: int, prefix: str, *, header: bool) -> Extent:
    """The end of the function at `start` or, without a `header`, of the statements from there."""
    lines = rows(text, start, prefix)
    braces = brackets = 0
    opened, end, first, last = False, start, None, ""
    dumps = _Dumps()
    for row in lines:
        first = first or row
        if FENCE.match(row.code) or (row is not first and _NEW_FUNCTION.match(row.code)):
            break
        in_string = '"' in last  # Whole strings are gone from it.
        code = _BRACE_NOISE.sub(_placeholder, '"' * in_string + _within_the_limit(row).code).strip()
        unfinished = in_string or brackets > 0 or last.endswith((*"+-*/%=,", " in"))
        wrapped = unfinished or (not last.endswith("}") and _WRAPPED.match(code))
        known = row is first or wrapped or _is_brace_code(code, header)
        if not code or (not known and braces > 0 and code[0] != "}"):
            continue  # It belongs only if more code follows.
        if braces <= 0 and (code[0] == "}" or not known):
            return Extent(end, cut=code[0] == "}")
        if braces <= 0 and not header and (boundary := dumps.boundary(row, last, end)):
            return Extent(boundary)
        opens = code.count("{") - (code.startswith("block(") and code.endswith("{"))
        braces += opens - code.count("}")
        if braces > MAX_STATEMENT_DEPTH:
            raise InputError(NESTED_TOO_DEEP, row.start)
        brackets = max(brackets + _surplus(code, ("()", "[]")), 0)
        if code.endswith(("{", "}", ";")) or _ELISION.search(code) or "select(" in code:
            brackets = 0
        opened |= code.endswith("{") or ("{ " in code and braces <= 0)
        end, last = row.end, code
        if header and opened and braces <= 0:
            _refuse_a_remainder(next(lines, None), first)
            break
    return Extent(end)


def _placeholder(noise: re.Match[str]) -> str:
    return "text" if noise[0].startswith('"') else ""


def _is_brace_code(code: str, header: bool) -> bool:
    if code.endswith(("{", "}")) or (header and _HEADER_LINE.match(code)):
        return True
    return bool(BRACE_LINE.match(code) or _ELISION.match(code)) and not is_prose(code)


def _refuse_a_remainder(row: Row | None, header: Row) -> None:
    """Statements indented under a function that has been closed mean a `}` too many."""
    if row is None or _NEW_FUNCTION.match(row.code):
        return
    if row.indent > header.indent + 1 and (BRACE_LINE.match(row.code) or row.code == "}"):
        raise InputError("a `}` above this line closes the function too early", row.start)

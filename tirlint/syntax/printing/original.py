"""The text that a tree was read from: where its nodes, comments and indentation lie."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterator
from typing import TypeVar, cast

from tirlint import ir
from tirlint.ir import trees
from tirlint.source import Span
from tirlint.syntax.printing.statements import Clause, Part
from tirlint.syntax.printing.style import Style, Unprintable
from tirlint.syntax.vocabulary import CALLS

N = TypeVar("N", bound=ir.Node)

_SCRIPT_PROSE = re.compile(
    r"""(?s:""\".*?""\"|'''.*?''')|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|(#[^\r\n]*)"""
)
_BRACE_PROSE = re.compile(r'"(?:\\.|[^"\\\n])*"|(//(?! ?attr \[)[^\r\n]*|(?s:/\*.*?\*/))')
_MARKS = re.compile(r"[][(){}:;\r\n]")
_LINE_END = re.compile(r"[ \t]*(?=[\r\n]|\Z)")
_CLAUSE = re.compile(
    r"(?:with +)?(?:\w+\.)*\b(bind|where|reads|writes|init|s?block_attr|attrs|annotations)\("
)
_BODY_MARKER = re.compile(r'# (body|with [\w.]+\("root"\):?)\s*')


def span_of(node: ir.Node) -> Span:
    if node.span is None:
        raise Unprintable("a statement beside the change has no text of its own")
    return node.span


def head_of(scope: ir.Scope) -> ir.Body:
    """The declaration that a `with` makes, unless it only restates a parameter."""
    starts = [part.span and part.span.start for part in scope.body[:1]]
    return scope.body[:1] if scope.span and starts == [scope.span.start] else ()


def _is_guessed(node: ir.Node) -> bool:
    """Whether Python, or a call that is not known, gives it a type that the reader had to guess."""
    match node:
        case ir.Load(buffer) | ir.Store(buffer):
            return not buffer.typed
        case ir.Call(name):
            return name not in CALLS
        case ir.Var(_, dtype):
            return dtype.is_float and dtype != ir.FLOAT32  # A captured float is a float32.
    return False


class Original:
    """With no text and no tree, every node is new."""

    def __init__(self, style: Style, text: str = "", cleaned: str = "", *roots: ir.Node) -> None:
        self.style = style
        self.text = text
        self._comments: list[Span] = []
        self.code = (_SCRIPT_PROSE if style.script else _BRACE_PROSE).sub(self._mask, cleaned)
        """The text with comments and the insides of strings blanked."""
        self._nodes: dict[tuple[type, Span | None], ir.Node] = {}
        self._grids: dict[Span, list[ir.For]] = {}
        self._heads: set[ir.Node] = set()
        self.has_guessed_types = style.captures and any(map(_is_guessed, trees.walk(*roots)))
        for node in trees.walk(*roots):
            if node.span is not None:
                self._nodes.setdefault((type(node), node.span), node)
                if type(node) is ir.For:
                    self._grids.setdefault(node.span, []).append(node)
                elif type(node) is ir.Scope and node.kind == "with":
                    self._heads.update(head_of(node))

    def _mask(self, match: re.Match[str]) -> str:
        if match[1] is None:
            return f'"{" " * (len(match[0]) - 2)}"'
        self._comments.append(Span(*match.span()))
        return re.sub(r"[^\r\n]", " ", match[0])

    def of(self, node: N) -> N | None:
        """The node that `node` is, or was made from. For a loop of a grid, the outermost."""
        return cast(N | None, self._nodes.get((type(node), node.span)))

    def is_head(self, node: ir.Node) -> bool:
        """Whether its text is the head of a `with`, and so cannot stand alone."""
        return node in self._heads

    def grid(self, loop: ir.For) -> list[ir.For]:
        """The old loops that were written as one statement with `loop`."""
        return self._grids.get(loop.span, []) if loop.span else []

    def slice(self, start: int, end: int) -> str:
        """-1 stands for a line break before the text."""
        return self.text[start:end] if start >= 0 else self.style.newline + self.text[:end]

    def comments(self, start: int, end: int) -> list[Span]:
        found = self._comments
        return found[bisect_left(found, (start,)) : bisect_left(found, (end,))]

    def line_start(self, offset: int) -> int:
        return self.text.rfind(self.style.newline[-1], 0, offset) + 1

    def starts_line(self, offset: int) -> bool:
        return not self.code[self.line_start(offset) : offset].strip()

    def indent(self, offset: int) -> str:
        """That of the line which holds `offset`."""
        start = self.line_start(offset)
        line = self.code[start:offset]
        margin = self.text[start : offset - len(line.lstrip())]
        return margin[max(len(self.style.prefix), len(margin.rstrip())) :]

    def line_end(self, offset: int) -> int:
        """Past any comment that ends the line, if nothing else follows `offset` on it."""
        rest = _LINE_END.match(self.code, offset)
        return rest.end() if rest else offset

    def extent(self, part: ir.Node) -> Span:
        """A statement with its trailing comment."""
        start, end = span_of(part)
        return Span(start, self.line_end(end))

    def lead(self, part: ir.Node) -> int:
        """Where the line breaks and comments before a statement start."""
        start = offset = span_of(part).start
        while offset and self.code[offset - 1].isspace():
            offset -= 1
        if offset == 0:
            return -1
        for comment in self.comments(offset, start):
            if _BODY_MARKER.fullmatch(self.text, *comment):
                offset = comment.end
        return self.line_end(offset)

    def outermost(self, offset: int, end: int) -> Iterator[tuple[str, int]]:
        """The punctuation outside all brackets, those brackets included, with where each ends."""
        depth = 0
        for mark in _MARKS.finditer(self.code, offset, end):
            depth -= mark[0] in ")]}"
            if depth <= 0:
                yield mark[0], mark.end()
            depth += mark[0] in "([{"

    def closing(self, offset: int) -> int:
        """Just past the bracket that closes the first one from `offset` on."""
        marks = self.outermost(offset, len(self.code))
        return next((end for mark, end in marks if mark in ")]}"), len(self.code))

    def head_end(self, part: ir.Node) -> int:
        """Just past the `:`, `{` or `;` that opens the body, or the line that covers it."""
        start, end = span_of(part)
        if self.style.script and not re.compile(r"(for|while|if|elif|with)\b").match(
            self.code, start
        ):
            return self.closing(start)
        if type(part) is ir.Scope and part.kind == "with" and not self.style.script:
            start = max([start, *(span_of(head).end for head in head_of(part))])
        flat = self.code.startswith("/", start)
        openers = ":" if self.style.script else "\r\n" if flat else "{;"
        offset = next(
            (at for mark, at in self.outermost(start, end) if mark in openers), end + flat
        )
        return start + len(self.code[start : offset - flat].rstrip())

    def code_lines(self, start: int, end: int) -> list[str]:
        """The lines between two statements that are not comments, such as `n = T.int32()`."""
        start, found = max(start, 0), []
        for line in re.compile(r"\S[^\r\n]*").finditer(self.code, start, end):
            if (code := line[0].rstrip()) not in ("pass", ";"):
                found.append(self.text[line.start() : line.start() + len(code)])
        return found

    def parts(self, block: ir.Block) -> list[Part]:
        """A block's clauses and statements, in the order that they were written."""
        clauses: list[Clause] = []
        if not self.style.binds:
            for span in dict.fromkeys(span_of(axis) for axis in block.axes):
                axes = tuple(axis for axis in block.axes if axis.span == span)
                name = "remap" if "remap(" in self.code[span.start : span.end] else "axis"
                clauses.append(Clause(name, axes, span=span))
        taken = sorted(span_of(part) for part in (*block.body, *(block.init or ()), *clauses))
        starts = [self.head_end(block), *(span.end for span in taken)]
        ends = [*(span.start for span in taken), span_of(block).end]
        for start, end in zip(starts, ends, strict=True):
            clauses += [
                self._clause(block, found) for found in _CLAUSE.finditer(self.code, start, end)
            ]
        self._nodes.update(((Clause, clause.span), clause) for clause in clauses)
        return sorted([*clauses, *block.body], key=span_of)

    def _clause(self, block: ir.Block, found: re.Match[str]) -> Clause:
        name, span = found[1], Span(found.start(), self.closing(found.start()))
        match name:
            case "bind":
                bound = self.code[found.end() : span.end].partition(",")[0].strip()
                axes = tuple(axis for axis in block.axes if axis.var.name == bound)
                return Clause(name, axes, span=span)
            case "where":
                return Clause(name, condition=block.where, span=span)
            case "reads" | "writes":
                return Clause(name, regions=getattr(block, name) or (), span=span)
            case "init":
                body = block.init or ()
                end = (
                    span_of(body[-1]).end if self.style.script and body else self.closing(span.end)
                )
                return Clause(name, body=body, span=Span(span.start, end))
        return Clause("attributes", text=block.attributes, span=span)

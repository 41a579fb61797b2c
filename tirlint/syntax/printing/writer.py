"""Lays statements out, keeping the text of all that is unchanged.

The text of a statement starts at its first character. The text of a body starts at the end of its
head's line, so each statement in it comes after its own line break, comments and indentation.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import pairwise
from typing import NamedTuple

from tirlint import ir
from tirlint.ir import build, trees
from tirlint.ir.expressions import is_literal_zero
from tirlint.source import Span
from tirlint.syntax.dialects import Bound, Family
from tirlint.syntax.printing.blocks import block_parts
from tirlint.syntax.printing.comments import Comments, Shift
from tirlint.syntax.printing.original import Original, head_of, span_of
from tirlint.syntax.printing.patching import Patcher
from tirlint.syntax.printing.statements import Clause, Part, ScriptStatements, states_a_reducer
from tirlint.syntax.printing.style import Unprintable


class Place(NamedTuple):
    indent: str
    last: bool = True  # Nothing follows in its body, so it may cover the rest.
    in_block: bool = False


class Writer:
    def __init__(self, original: Original, new: ir.Body) -> None:
        self.original = original
        self.style = original.style
        self.patcher = Patcher(original)
        self.spelling = self.patcher.spelling
        self.comments = Comments(original, new)
        self._loops: dict[ir.Var, ir.For] = {}
        # TVM moves and shrinks a block's own allocations, so those may have no views.
        self._viewed = {d.buffer.base for d in trees.find(ir.Declare, *new) if not original.of(d)}

    def line(self, indent: str) -> str:
        return self.style.newline + self.style.prefix + indent

    def body(self, new: Sequence[Part], old: Sequence[Part], place: Place, shift: Shift) -> str:
        """What replaces the text from the lead of `old`'s first statement to its last's end."""
        parts = _one_a_line(list(self._standing(new))) or [ir.Evaluate(build.const(0))]
        old = _one_a_line(old)
        extents = [self.original.extent(part) for part in old]
        leads = [self.original.lead(part) for part in old[:1]] + [span.end for span in extents]
        runs = _runs(old, parts)
        aligned = len(old) == len(parts) and all(len(a) == len(b) for a, b in runs)
        pieces: list[str] = []
        for olds, news in runs:
            for at in olds[:-1] if news else olds:
                notes = self.comments.left_by(old[at], leads[at], parts)
                pieces += [self.line(place.indent) + note for note in notes]
            for at in news:
                part, here = parts[at], place._replace(last=at == len(parts) - 1)
                if olds and at == news[0]:
                    lead = Span(leads[olds[-1]], extents[olds[-1]].start)
                    pieces.append(
                        self._in_place_of(part, old[olds[-1]], lead, here, shift, aligned)
                    )
                else:
                    pieces.append(self.line(place.indent) + self._moved(part, here))
        return "".join(pieces)

    def _standing(self, parts: Sequence[Part]) -> Iterator[Part]:
        """The parts, with the statements of any scope that cannot be written in its place."""
        for part in parts:
            if type(part) is ir.Scope and not self._can_write(part):
                yield from self._standing(part.body)
            else:
                yield part

    def _can_write(self, scope: ir.Scope) -> bool:
        if scope.kind == "with":
            return self._with_head(scope) is not None
        labelled = scope.kind in ("produce", "consume") and not self.style.script
        labelled |= self.style.script and states_a_reducer(scope)
        return labelled or self.original.of(scope) is not None

    def _in_place_of(
        self, new: Part, old: Part, lead: Span, place: Place, shift: Shift, aligned: bool
    ) -> str:
        same = _identity(new) == _identity(old)
        if self.original.starts_line(lead.end):
            place = place._replace(indent=shift.of_indent(self.original.indent(lead.end)))
            before = self.comments.copy(*lead, shift)
        elif aligned and (same or not self.style.script):
            before = self.comments.copy(*lead, shift)
        else:
            before = self.line(place.indent)
        if same:
            return before + self.statement(new, place)
        return before + self._noted(self._moved(new, place), old, place.indent)

    def _moved(self, part: Part, place: Place) -> str:
        old = self.original.of(part)
        notes = self.comments.above(old) if old else []
        return "".join(note + self.line(place.indent) for note in notes) + self.statement(
            part, place
        )

    def _noted(self, text: str, old: Part, indent: str, rewritten: bool = False) -> str:
        """`text` with those comments in `old` that have no other place."""
        notes, trailing = self.comments.inside(old, rewritten)
        notes = [note for note in notes if note not in text]
        if trailing and not re.search("[\r\n]", text) and notes and trailing.endswith(notes[-1]):
            text, notes = text + trailing, notes[:-1]
        return "".join(note + self.line(indent) for note in notes) + text

    def statement(self, new: Part, place: Place) -> str:
        old = self.original.of(new)
        if old is None or self.original.is_head(old):
            return self._rewritten(new, None, place)
        start, end = self.original.extent(old)
        if new is old and self._stands_as_written(old, place):
            return self._shift(old, place).of(self.original.slice(start, end))
        return self._noted(self._rewritten(new, old, place), old, place.indent, rewritten=True)

    def _stands_as_written(self, old: Part, place: Place) -> bool:
        start, end = span_of(old)
        if self._loops and self.original.code.find("remap(", start, end) >= 0:
            return False  # Its axes take their ranges from loops that may have changed.
        if isinstance(old, ir.For | ir.Scope) and not place.last:
            return not self._is_flat(self._old_head(old))
        return not self.original.code.startswith("elif", start)

    def _shift(self, old: Part, place: Place) -> Shift:
        return Shift(self.original.indent(span_of(old).start), place.indent, len(self.style.prefix))

    def _rewritten(self, new: Part, old: Part | None, place: Place) -> str:
        match new:
            case ir.For():
                return self._loop(new, place)
            case ir.If():
                return self._branch(new, old if type(old) is ir.If else None, place)
            case ir.Block():
                parts = self.original.parts(old) if type(old) is ir.Block else []
                body = block_parts(new, parts, self._loops, self.style.binds)
                return self._compound(self._head(new, old, place), old, body, parts, place)
            case ir.Scope("with") if type(old) is ir.Scope and (head := self._with_head(new)):
                skipped = len(head_of(old))
                return self._compound(head, old, new.body[skipped:], old.body[skipped:], place)
            case ir.While() | ir.Scope() | Clause("init"):
                head = self._head(new, old, place)
                return self._compound(head, old, new.body, getattr(old, "body", ()), place)
        return self._simple(new, old, place)

    def _simple(self, new: Part, old: Part | None, place: Place) -> str:
        text = None
        if type(old) is Clause:
            if self.spelling.lines(new, False) == self.spelling.lines(old, False):
                text = self.original.slice(*span_of(old))
        elif old is not None:
            text = self.patcher.patched(new, old)
        if text is None and type(old) is ir.Let and self.style.captures:
            raise Unprintable(f"`{old.var.name}` is bound in Python, and cannot be written anew")
        if text is None or old is None:
            viewed = type(new) is ir.Declare and new.buffer in self._viewed
            lines = self.spelling.lines(new, place.in_block and not viewed)
            text = self.line(place.indent).join(lines)
        else:
            text = self._shift(old, place).of(text)
        if old is None:
            return text
        return text + self.original.slice(span_of(old).end, self.original.extent(old).end)

    # Heads

    def _old_head(self, old: Part) -> str:
        return self.original.slice(span_of(old).start, self.original.head_end(old))

    def _is_flat(self, head: str) -> bool:
        return not head.endswith(":" if self.style.script else "{")

    def _head(self, new: Part, old: Part | None, place: Place) -> str:
        head = self.spelling.head(new)
        if old is None or head != self.spelling.head(old):
            return head
        return self._shift(old, place).of(self._old_head(old))

    def _with_head(self, new: ir.Scope) -> str | None:
        old = self.original.of(new)
        if old is not None and not head_of(old):
            return self._old_head(old)
        if old is None or not new.body or self.original.of(new.body[0]) is not old.body[0]:
            return None
        first, header = new.body[0], old.body[0]
        start, end = span_of(header)
        written = self.original.slice(start, end)
        text = written if first is header else self.patcher.patched(first, header)
        if text is None:
            return None
        before = self.original.slice(span_of(old).start, start)
        return before + text + self.original.slice(end, max(end, self.original.head_end(old)))

    def _loop(self, loop: ir.For, place: Place) -> str:
        kept = self._kept_nest(loop)
        nest = kept or self._nest(loop)
        olds = next(filter(None, map(self.original.grid, nest)), [])
        if kept and any(part.span == loop.span for part in olds[-1].body[:1]):
            # The oldest blocks imply their loops, which then have no head.
            return self.body(nest[-1].body, (), place, Shift()).removeprefix(
                self.line(place.indent)
            )
        if kept:
            head = self._shift(olds[0], place).of(self._old_head(olds[0]))
        elif len(nest) > 1 and isinstance(self.spelling, ScriptStatements):
            head = self.spelling.grid(nest)
        else:
            patched = len(olds) == 1 and self._with_new_stop(loop, olds[0])
            head = patched or self.spelling.head(loop)
        body, outer = nest[-1].body, self._loops
        split = olds and any(part.span == olds[0].span for part in body)
        self._loops = {**outer, **{each.var: each for each in nest}}
        if olds and not split:
            text = self._compound(head, olds[0], body, olds[-1].body, place)
        else:
            text = self._compound(head, None, body, (), place)
        self._loops = outer
        return text

    def _kept_nest(self, loop: ir.For) -> list[ir.For]:
        """The loops from `loop` inwards that the old head still states, or none."""
        nest: list[ir.For] = []
        body: ir.Body = (loop,)
        for old in self.original.grid(loop):
            new = body[0] if len(body) == 1 else None
            if type(new) is not ir.For or self.spelling.head(new) != self.spelling.head(old):
                return []
            nest.append(new)
            body = new.body
        return nest

    def _nest(self, loop: ir.For) -> list[ir.For]:
        """The loops from `loop` inwards that make one grid: new ones, and those of one old grid."""
        nest, spans = [loop], {loop.span}
        while self.style.script and self._fits_grid(nest[-1]) and len(nest[-1].body) == 1:
            (inner,) = nest[-1].body
            if type(inner) is not ir.For or not self._fits_grid(inner):
                break
            spans |= {inner.span if self.original.grid(inner) else None}
            used = trees.variables(inner.stop)
            if len({span for span in spans if span}) > 1 or any(
                outer.var in used for outer in nest
            ):
                break
            nest.append(inner)
        return nest

    def _fits_grid(self, loop: ir.For) -> bool:
        plain = loop.kind is ir.LoopKind.SERIAL and loop.step is None and not loop.annotations
        return plain and is_literal_zero(loop.start) and len(self.original.grid(loop)) != 1

    def _with_new_stop(self, new: ir.For, old: ir.For) -> str | None:
        launched_from_zero = old.launched and is_literal_zero(old.start)
        written = self.style.dialect.bound is Bound.STOP or launched_from_zero
        spelled = self.spelling.head
        if not written or spelled(replace(new, stop=old.stop)) != spelled(old):
            return None
        head = Span(span_of(old).start, self.original.head_end(old))
        return self.patcher.with_operands(head, new, old, [new.stop], [old.stop])

    # Bodies

    def _compound(
        self, head: str, old: Part | None, body: Sequence[Part], olds: Sequence[Part], place: Place
    ) -> str:
        was_flat = old is not None and self._is_flat(self._old_head(old))
        if self._is_flat(head) and not self._covers_exactly(head, body, place):
            if isinstance(self.spelling, ScriptStatements):
                head = self.spelling.enclosed(head)
            elif head.endswith(";"):
                head = f"{head[:-1]} {{"
            else:
                inner = Place(place.indent + self.style.step)
                text = self._compound(head, old, body, olds, inner)
                return f"{{{self.line(inner.indent)}{text}{self.line(place.indent)}}}"
        flat = self._is_flat(head)
        in_block = re.match(r"with [\w.]*block\(", head) is not None
        if old is not None and olds and flat == was_flat:
            shift = self._shift(old, place)
            text = self._suite(self.original.head_end(old), body, olds, shift, in_block)
            tail = self.original.extent(olds[-1]).end, self.original.extent(old).end
            return head + text + self.comments.copy(*tail, shift)
        inner = Place(place.indent + ("" if flat else self.style.step), in_block=in_block)
        shift = self._shift(olds[0], inner) if olds else Shift()
        between = ""
        if old is not None and olds:
            between = self.comments.copy(
                self.original.head_end(old), self.original.lead(olds[0]), shift
            )
        text = head + between + self.body(body, olds, inner, shift)
        unclosed = self.style.family is Family.PRIMFN and head.startswith("block(")
        return text if flat or unclosed else text + self._closer(place)

    def _closer(self, place: Place) -> str:
        return self.spelling.closer and self.line(place.indent) + self.spelling.closer

    def _covers_exactly(self, head: str, body: Sequence[Part], place: Place) -> bool:
        if not head.endswith(";"):
            return place.last
        # A `;` covers one statement, which an allocation or a let carries on to the next.
        leading = (ir.Declare, ir.Let) if place.last else ir.Declare
        return (
            bool(body)
            and all(isinstance(part, leading) for part in body[:-1])
            and not isinstance(body[-1], ir.Declare | ir.Let)
        )

    def _suite(
        self,
        start: int,
        new: Sequence[Part],
        old: Sequence[Part],
        shift: Shift,
        in_block: bool = False,
    ) -> str:
        """An old body, changed to `new`, with whatever lay between it and `start`."""
        indent = self._indent_of(old[0], shift)
        between = self.comments.copy(start, self.original.lead(old[0]), shift)
        return between + self.body(new, old, Place(indent, in_block=in_block), shift)

    def _indent_of(self, first: Part, shift: Shift) -> str:
        """Of an old body. One that shares the line of its head goes a step further in."""
        start = span_of(first).start
        step = "" if self.original.starts_line(start) else self.style.step
        return shift.of_indent(self.original.indent(start)) + step

    def _branch(self, new: ir.If, old: ir.If | None, place: Place) -> str:
        head = re.sub(r"^elif", "if", self._head(new, old, place))
        if old is None or not old.then:
            return self._compound(head, None, new.then, (), place) + self._new_else(new, place)
        shift, extent = self._shift(old, place), self.original.extent
        text = head + self._suite(self.original.head_end(old), new.then, old.then, shift)
        middle, end = extent(old.then[-1]).end, extent(old).end
        if not old.otherwise and not new.otherwise:
            return text + self.comments.copy(middle, end, shift)
        if old.otherwise and new.otherwise and not self._is_chained(old.otherwise[0]):
            text += self._suite(middle, new.otherwise, old.otherwise, shift)
            return text + self.comments.copy(extent(old.otherwise[-1]).end, end, shift)
        if old.otherwise and [*map(_identity, new.otherwise)] == [_identity(old.otherwise[0])]:
            text += self.comments.copy(middle, span_of(old.otherwise[0]).start, shift)
            return (
                text + ("el" if self.style.script else "") + self.statement(new.otherwise[0], place)
            )
        return text + self._closer(place) + self._new_else(new, place)

    def _is_chained(self, part: Part) -> bool:
        start, code = span_of(part).start, self.original.code
        follows_else = code[max(start - 8, 0) : start].rstrip().endswith("else")
        return type(part) is ir.If and (follows_else or code.startswith("elif", start))

    def _new_else(self, new: ir.If, place: Place) -> str:
        if not new.otherwise:
            return ""
        if not self.style.script:
            return self._compound(" else {", None, new.otherwise, (), place)
        return self.line(place.indent) + self._compound("else:", None, new.otherwise, (), place)

    def function(self, new: ir.Body, old: ir.Body) -> str:
        """The whole text, with `new` in place of the function's body."""
        start, end = self.original.lead(old[0]), self.original.extent(old[-1]).end
        in_block = any(trees.find(ir.Block, *new))
        indent = self._indent_of(old[0], Shift())
        text = self.body(new, old, Place(indent, in_block=in_block), Shift())
        if start < 0:
            return text.removeprefix(self.style.newline) + self.original.text[end:]
        return self.original.text[:start] + text + self.original.text[end:]


def _one_a_line(parts: Sequence[Part]) -> Sequence[Part]:
    """One line may have been read as several statements, of which one stands for it.

    `x: T.int32 = e` declares and stores, and a `remap` outside a block is a let for each name.
    """
    dropped = set()
    for at, (first, second) in enumerate(pairwise(parts)):
        if first.span is not None and first.span == second.span:
            if type(first) is ir.Declare and type(second) is ir.Store:
                dropped.add(at)
            elif type(first) is type(second) is ir.Let and first.var.name != second.var.name:
                dropped.add(at + 1)
    return [part for at, part in enumerate(parts) if at not in dropped]


def _identity(part: Part) -> object:
    return (type(part), part.span) if part.span else part


def _runs(old: Sequence[Part], new: Sequence[Part]) -> list[tuple[range, range]]:
    """Which new parts take the place of which old ones: one for one wherever that fits."""
    before, after = [*map(_identity, old)], [*map(_identity, new)]
    runs = []
    for _, *bounds in SequenceMatcher(None, before, after, autojunk=False).get_opcodes():
        olds, news = range(*bounds[:2]), range(*bounds[2:])
        if len(olds) == len(news):
            runs += [(olds[at : at + 1], news[at : at + 1]) for at in range(len(olds))]
        else:
            runs.append((olds, news))
    return runs

"""The old text of an expression or a one-line statement, with only its changed parts replaced."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from tirlint import ir
from tirlint.ir import trees
from tirlint.source import Edit, Span, apply_edits
from tirlint.syntax.dialects import Family
from tirlint.syntax.printing.expressions import (
    ATOM,
    LOOSEST,
    NOT,
    PRECEDENCE,
    Printed,
    operand_precedences,
)
from tirlint.syntax.printing.original import Original, span_of
from tirlint.syntax.printing.statements import BraceStatements, ScriptStatements, Statements
from tirlint.syntax.printing.style import Unprintable

_CALLED = re.compile(r"[\w.@]+\(")
_BARE_NUMBER = re.compile(r"[-+\d.e]+")
_TYPED_NUMBER = re.compile(r"[\w.]+\.\w+\([^()]*\)")


class Patcher:
    def __init__(self, original: Original) -> None:
        self.original = original
        self.style = original.style
        spelling = ScriptStatements if self.style.script else BraceStatements
        self.spelling: Statements = spelling(self.style, self._expression)

    def _expression(self, new: ir.Expr) -> Printed | None:
        if self.original.has_guessed_types and type(new) is ir.Cast and new.span is None:
            # A conversion that TVM makes by itself is left to it.
            indexes = new.dtype.is_index and new.value.dtype.is_index
            return None if indexes else self.spelling.printed(new.value)
        if new.span is None or (old := self.original.of(new)) is None:
            return None
        source = self.original.slice(*new.span)
        if type(old) is ir.Const:
            return self._literal(old, source) if trees.same(old, new) else None
        if type(old) is ir.Ramp and not self._is_called(old):
            return None
        if self._is_update(old):
            return None
        text = source if new is old else self.patched(new, old)
        if text is None and type(old) is ir.Call and self.style.captures:
            raise Unprintable(f"`{old.name}` is called from Python, and cannot be written anew")
        return None if text is None else Printed(text, self._precedence(old))

    def _literal(self, old: ir.Const, source: str) -> Printed | None:
        """A bare literal had its type from where it stood, but a float's digits are its own."""
        plain = _BARE_NUMBER.fullmatch(source)
        typed = _TYPED_NUMBER.fullmatch(source) if self.style.script else not plain
        if old.dtype.is_float and (typed or self.original.has_guessed_types):
            return Printed(source, ATOM if typed or plain else LOOSEST)
        return None

    def _is_update(self, old: ir.Node) -> bool:
        """Whether it is the sum in `A[i] += e`."""
        if type(old) is not ir.Binary or type(old.left) is not ir.Load or old.left.span is None:
            return False
        return bool(re.compile(r" *[-+*/%&|^]+=").match(self.original.code, old.left.span.end))

    def _is_called(self, old: ir.Expr) -> bool:
        start = span_of(old).start
        first = next(
            (node.span for node in trees.walk(*trees.children(old)[:1]) if node.span), None
        )
        return bool(_CALLED.match(self.original.code, start)) and not (
            first and first.start == start
        )

    def _is_conditional(self, old: ir.Node) -> bool:
        """Whether it is written `a if test else b`."""
        if type(old) is not ir.Select or not self.style.script:
            return False
        start, end = span_of(old)
        return not (
            _CALLED.match(self.original.code, start) and self.original.closing(start) == end
        )

    def _precedence(self, old: ir.Expr) -> int:
        match old:
            case _ if self._is_conditional(old):
                return LOOSEST
            case ir.Binary(op) if not self._is_called(old):
                return PRECEDENCE.get(op, LOOSEST)
            case ir.Not() if self.original.code.startswith("not", span_of(old).start):
                return NOT
            case ir.Select() | ir.LetIn() if not self._is_called(old):
                return LOOSEST
            case ir.Load(mask=mask) if mask is not None and not self.style.script:
                return LOOSEST
        return ATOM

    def patched(self, new: ir.Node, old: ir.Node) -> str | None:
        """None if more than operands changed, or if a changed one has no text of its own."""
        if type(new) is ir.Declare and type(old) is ir.Declare:
            return self._declaration(new, old)
        if type(new) is ir.Store and type(old) is ir.Store and self._is_update(old.value):
            return self._update(new, old)
        if _outline(new) != _outline(old):
            return None
        if type(new) is ir.Binary and type(new.left) is type(new.right) is ir.Const:
            return self.original.slice(*span_of(old)) if trees.same(new, old) else None
        text = self.with_operands(span_of(old), new, old, trees.children(new), trees.children(old))
        if text and "aligned(" in text and isinstance(old, ir.Load | ir.Store):
            # The claim is about the old index.
            indices = getattr(new, "indices", ())
            return (
                text if self.spelling.listed(indices) == self.spelling.listed(old.indices) else None
            )
        return text

    def with_operands(
        self,
        within: Span,
        new: ir.Node,
        old: ir.Node,
        new_operands: Sequence[ir.Node],
        old_operands: Sequence[ir.Node],
    ) -> str | None:
        places: list[tuple[int, ir.Node, ir.Node, Span]] = []
        offset = within.start
        operands = list(enumerate(zip(new_operands, old_operands, strict=True)))
        if self._is_conditional(old):
            operands[:2] = operands[1], operands[0]
        for position, (after, before) in operands:
            after, before = _inside_conversions(after, before)
            span = self._locate(before, old, offset, within.end)
            if after is not before:
                if span is None or span.start < offset or not within.contains(span):
                    if _alike(after, before):
                        continue
                    return None
                places.append((position, after, before, span))
            offset = max(offset, span.end) if span else offset
        edits = []
        for position, after, before, span in places:
            text = self._operand(after, position, new, old)
            if text != self._operand(before, position, old, old):
                edits.append(Edit(self._with_brackets(span, within).shifted(-within.start), text))
        return apply_edits(self.original.slice(*within), edits)

    def _locate(self, operand: ir.Node, parent: ir.Node, offset: int, end: int) -> Span | None:
        while operand.span is None and isinstance(operand, ir.Cast | ir.Broadcast):
            operand = operand.value
        if type(operand) is not ir.Var:
            return operand.span
        declared = r"(: \w+)?" if self.style.family is Family.PRIMFN else ""
        name = rf"(?<![\w.$]){re.escape(operand.name)}(?![\w.$(\[]|=[^=]){declared}"
        if isinstance(parent, ir.Let | ir.LetIn):
            offset = max(offset, self.original.code.find("=", span_of(parent).start, end))
        found = re.compile(name).search(self.original.code, offset, end)
        return Span(*found.span()) if found else None

    def _with_brackets(self, span: Span, within: Span) -> Span:
        """`span` with the brackets that only group it."""
        code = self.original.code
        while True:
            start, end = span.start - 1, span.end
            while start > within.start and code[start].isspace():
                start -= 1
            while end < within.end - 1 and code[end].isspace():
                end += 1
            wider = Span(start, end + 1)
            if not within.contains(wider) or code[start] + code[end] != "()":
                return span
            if start > within.start and re.match(r"[\w>$]", code[start - 1]):
                return span
            span = wider

    def _operand(self, operand: ir.Node, position: int, parent: ir.Node, old: ir.Node) -> str:
        assert isinstance(operand, ir.Expr)
        spelling = self.spelling
        match parent:
            case ir.Binary(op, left, right) if type(old) is ir.Binary:
                beside = left if position else right
                if self._is_called(old):
                    return spelling.text(operand)
                return spelling.operand(operand, beside, operand_precedences(op)[position])
            case ir.Select() if position < 2 and self._is_conditional(old):
                return spelling.text(operand, PRECEDENCE[ir.Op.OR])
            case ir.Not():
                return spelling.text(operand, NOT if self.style.script else ATOM)
            case ir.Load() | ir.Store() if position < len(parent.indices) and parent.mask is None:
                return spelling.index(operand)
            case ir.Store() | ir.Let() | ir.Assert() | ir.Jump():
                return spelling.value(operand)
        return spelling.text(operand)

    def _update(self, new: ir.Store, old: ir.Store) -> str | None:
        assert type(old.value) is ir.Binary
        target = self.spelling.access(new.buffer, new.indices)
        match new.value:
            case ir.Binary(old.value.op, ir.Load(buffer, indices), right):
                if self.spelling.access(buffer, indices) == target:
                    after = self.original.code[span_of(old.value.left).end : span_of(old).end]
                    return (
                        f"{target} {after.partition('=')[0].strip()}= {self.spelling.value(right)}"
                    )
        return None

    def _declaration(self, new: ir.Declare, old: ir.Declare) -> str | None:
        """The old declaration, with the new shape if that is all that changed."""
        spelling, (start, end) = self.spelling, span_of(old)

        def described(declare: ir.Declare) -> tuple[object, ...]:
            buffer = declare.buffer
            layout = (*trees.layout(replace(buffer, shape=None)), *trees.children(declare))
            exprs = [spelling.text(expr) for expr in layout if isinstance(expr, ir.Expr)]
            kind = buffer.name, buffer.dtype, buffer.scope, buffer.storage.name
            return kind, declare.contents, exprs

        if described(new) != described(old):
            return None
        if spelling.listed(new.buffer.shape or ()) == spelling.listed(old.buffer.shape or ()):
            return self.original.slice(start, end)
        found = _SHAPES[self.style.family].search(self.original.code, start, end)
        if found is None:
            return None
        opening = found.end() - 1
        closing = self.original.closing(opening)
        brackets = self.original.code[opening] + self.original.code[closing - 1]
        shape = spelling.shape(new.buffer, brackets)
        if found[0].endswith(".view("):
            shape = shape.replace(",)", ")")
        return self.original.slice(start, opening) + shape + self.original.slice(closing, end)


_ALLOCATE = re.compile(r"\ballocate [^\s\[]+\[")
_SHAPES = {
    Family.SCRIPT: re.compile(
        r"\.view\(|(alloc\w*|Buffer|decl_buffer|buffer_decl)\(\s*(shape=)?[(\[]"
    ),
    Family.PRIMFN: re.compile(r"\b(allocate|decl_buffer|alloc_buffer)\([^\[]*\["),
    Family.CLIKE: _ALLOCATE,
    Family.HALIDE: _ALLOCATE,
}
"""Each ends at the bracket that opens a declaration's shape."""


def _outline(node: ir.Node) -> list[object]:
    """All that shows in a node's text, but for its operands."""
    fields = [getattr(node, name) for name in trees.PLAIN_FIELDS[type(node)]]
    outline = [(f.name, f.dtype) if isinstance(f, ir.Var | ir.Buffer) else f for f in fields]
    return [*outline, len(trees.children(node)), getattr(node, "mask", None) is None]


def _alike(new: ir.Node, old: ir.Node) -> bool:
    pairs = zip(trees.walk(new), trees.walk(old), strict=False)
    return all(type(a) is type(b) and _outline(a) == _outline(b) for a, b in pairs)


def _inside_conversions(new: ir.Node, old: ir.Node) -> tuple[ir.Node, ir.Node]:
    """Skip conversions that were implicit, and that would be made again."""
    while (
        old.span is None
        and isinstance(old, ir.Cast | ir.Broadcast)
        and isinstance(new, ir.Cast | ir.Broadcast)
        and (type(new), new.dtype, new.value.dtype) == (type(old), old.dtype, old.value.dtype)
        and type(new.value) is not ir.Const
    ):
        new, old = new.value, old.value
    return new, old

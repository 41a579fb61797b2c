"""Reads loads and stores, and the names of the buffers that they reach."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from tirlint import ir
from tirlint.ir import build
from tirlint.ir.build import ceil_div
from tirlint.source import Span
from tirlint.syntax.dialects import Family
from tirlint.syntax.parsing.nodes import Arguments, NotUnderstood, Term
from tirlint.syntax.reading import conversions
from tirlint.syntax.reading.context import Context
from tirlint.syntax.reading.conversions import converted, matched, textless
from tirlint.syntax.reading.memory import MemoryViews


class OperandReader(Protocol):
    """Reads what an access holds: its indexes, its mask and its type."""

    def read(self, term: Term) -> ir.Expr: ...
    def integer(self, term: Term) -> ir.Expr: ...
    def integers(self, terms: Sequence[Term]) -> tuple[ir.Expr, ...]: ...
    def condition(self, term: Term) -> ir.Expr: ...
    def dtype(self, term: Term) -> ir.DType | None: ...
    def opaque(self, term: Term) -> ir.Expr: ...


class AccessReader:
    def __init__(self, context: Context, memory: MemoryViews, values: OperandReader) -> None:
        self._context, self._memory, self._values = context, memory, values
        self._inference = context.inference
        self._flat: dict[ir.Buffer, ir.Buffer] = {}

    def buffer(self, term: Term, dtype: ir.DType | None = None) -> ir.Buffer:
        """The buffer that `term` names. `dtype` is for one that nothing has declared."""
        context = self._context
        if is_metadata(term):
            return context.external(context.source(term), dtype)
        if term.type == "declaration":
            if term.parts[0].type == "call":
                view = self.described(term.text, term.parts[0])
                return context.outer_buffers.setdefault(term.text, view)
            dtype = pointed_type(term.parts[0])[1]
        elif (flat := self._data_of(term)) is not None:
            return flat
        elif term.type != "NAME" or context.operation(term) or self._context.owner(term):
            raise NotUnderstood(f"`{context.source(term)[:40]}` is no buffer")
        meaning = context.lookup(term, indexed=True)
        if isinstance(meaning, ir.Buffer):
            return meaning
        if meaning is not None and meaning.dtype == ir.HANDLE:
            return self._memory.at(meaning, dtype)
        if meaning is not None and self._context.family is Family.SCRIPT:
            raise NotUnderstood(f"`{term.text}` is indexed but is no buffer")
        return context.external(term.text, dtype)

    def _data_of(self, term: Term) -> ir.Buffer | None:
        """The flat view that the first TVMScript printer indexes as `A.data`."""
        owner = self._context.owner(term) if term.type == "NAME" else None
        if not (isinstance(owner, ir.Buffer) and term.text.partition(".")[2] == "data"):
            return None
        if owner not in self._flat:
            self._flat[owner] = self._memory.view(term.text, owner.storage, owner.dtype, None)
        return self._flat[owner]

    def layout(self, call: Term) -> tuple[tuple[ir.Expr, ...], tuple[ir.Expr, ...] | None]:
        """The shape and strides of primfn's `Buffer(data, dtype, shape, strides)`."""
        arguments = Arguments(call)
        shape = self._values.integers(arguments.need("shape", 2).items)
        strides = arguments.get("strides", 3)
        return shape, self._values.integers(strides.items if strides else ()) or None

    def described(self, name: str, call: Term) -> ir.Buffer:
        """The view that primfn's `name: Buffer(..)` describes."""
        arguments = Arguments(call)
        dtype = self._values.dtype(arguments.need("dtype", 1))
        shape, strides = self.layout(call)
        source, given = self.buffer(arguments.need("data", 0), dtype), arguments.get("elem_offset")
        offset = self._values.integer(given) if given else None
        return self._memory.view(name, source, dtype, shape, strides, offset)

    def indices(self, buffer: ir.Buffer, terms: Sequence[Term]) -> tuple[ir.Expr, ...]:
        if len(terms) == 1 and terms[0].type == "tuple":
            terms = terms[0].parts
        rank = len(terms) if buffer.shape is None else len(buffer.shape)
        flat = len(terms) == 1 and not (self._context.unit.python and rank)
        if len(terms) != rank and not flat:
            raise NotUnderstood(f"`{buffer.name}` has {rank} dimensions but {len(terms)} indexes")
        return tuple(
            [self._ramp(t) if t.type == "slice" else self._values.integer(t) for t in terms]
        )

    def _ramp(self, term: Term) -> ir.Expr:
        first, last, *rest = term.parts
        start = self._values.integer(first) if first.end else ir.Const(0, ir.INT32)
        step = self._values.integer(rest[0]) if rest and rest[0].end else ir.Const(1, start.dtype)
        text = self._context.source
        adds_a_number = last.text == "+" and last.parts[1].type == "NUMBER"
        if adds_a_number and text(last.parts[0]) == text(first):
            length = build.int_value(self._values.read(last.parts[1]))
        else:
            length = conversions.distance(start, self._values.integer(last))
        stride = build.int_value(step)
        if length is None or not stride or not 0 < ceil_div(length, stride) < 2**16:
            raise NotUnderstood("a slice has no constant number of lanes")
        if (lanes := ceil_div(length, stride)) == 1:
            return start
        start, step = matched(start, step)
        return ir.Ramp(start, step, start.dtype.with_lanes(lanes), span=term.span)

    def load(self, buffer: ir.Buffer, indices: tuple[ir.Expr, ...], span: Span) -> ir.Load:
        load = ir.Load(buffer, indices, accessed_type(buffer, indices), span=span)
        if buffer in self._context.untyped:
            self._inference.note(load, self._context.untyped[buffer])
        return load

    def element(self, named: Term, at: Sequence[Term], span: Span) -> ir.Load:
        buffer = self.buffer(named)
        return self.load(buffer, self.indices(buffer, at), span)

    def raw_load(self, pointer: Term, at: Sequence[Term], dtype: ir.DType, span: Span) -> ir.Load:
        """A load through a pointer, which counts in elements of the type that it loads."""
        buffer = self.buffer(pointer, dtype.element)
        indices = self._values.integers(at)
        return self.load(self._memory.as_type(buffer, dtype, indices), indices, span)

    def index(self, term: Term) -> ir.Expr:
        head, at = subscripts(term)
        if is_metadata(term):
            source = self._context.source(term)
            is_variable = "Var" in source
            return self._context.symbol(source) if is_variable else self._values.opaque(term)
        if "." in head.text and not self._data_of(head) and (owner := self._context.owner(head)):
            return self._dimension(owner, term)
        buffer = self.buffer(head)
        indices = self.indices(buffer, at)
        if self._context.family is Family.CLIKE:
            buffer = self._memory.as_printed(buffer, indices)
        return self.load(buffer, indices, term.span)

    def _dimension(self, owner: ir.Var | ir.Buffer, term: Term) -> ir.Expr:
        """`A.shape[0]` or `A.strides[1]`."""
        axis = build.int_value(self._values.read(term.parts[-1])) if len(term.parts) == 2 else None
        if isinstance(owner, ir.Buffer) and axis is not None:
            sizes = {"shape": owner.shape, "strides": owner.strides}.get(term.text.split(".")[-1])
            if sizes and -len(sizes) <= axis < len(sizes):
                size = textless(sizes[axis])
                return size if type(size) is ir.Var else replace(size, span=term.span)
        raise NotUnderstood(f"`{self._context.source(term)[:40]}` has no known value")

    def masked(self, term: Term) -> ir.Expr:
        if term.text != "if":
            raise NotUnderstood(f"`{term.text}` is not an operator of tensor IR")
        load = self._values.read(term.parts[0])
        if type(load) is not ir.Load:
            raise NotUnderstood("only a load or a store can have a mask")
        return self.with_mask(load, term.parts[1], term.span)

    def with_mask(self, load: ir.Load, term: Term | None, span: Span) -> ir.Expr:
        mask = self.mask(term, load.dtype)
        return self._inference.inherit(replace(load, mask=mask, span=span), load)

    def mask(self, term: Term | None, accessed: ir.DType) -> ir.Expr | None:
        if term is None:
            return None
        match mask := self._values.condition(term):
            case ir.Const(True) | ir.Broadcast(ir.Const(True)):
                return None
        return converted(mask, ir.BOOL.with_lanes(accessed.lanes))

    def store(
        self,
        buffer: ir.Buffer,
        indices: tuple[ir.Expr, ...],
        value: ir.Expr,
        span: Span,
        mask: Term | None = None,
    ) -> ir.Store:
        dtype = accessed_type(buffer, indices)
        if buffer in self._context.untyped:
            self._inference.equate(self._context.untyped[buffer], value)
        else:
            self._inference.expect(value, dtype)
        return ir.Store(buffer, indices, converted(value, dtype), self.mask(mask, dtype), span=span)


def subscripts(term: Term) -> tuple[Term, Sequence[Term]]:
    """The buffer and indexes in `P[i]`, `P(i, j)` or `P(i).value[1]`."""
    if term.type not in ("index", "call"):
        raise NotUnderstood("a buffer and its indexes were expected")
    head = term.parts[0]
    if (head.type, head.text) == ("attribute", "value") and head.parts[0].type == "call":
        name, *at = head.parts[0].parts
        return replace(name, text=f"{name.text}.v{term.parts[-1].text}"), at
    return head, term.parts[1:]


def accessed_type(buffer: ir.Buffer, indices: Sequence[ir.Expr]) -> ir.DType:
    lanes = max([index.dtype.lanes for index in indices], default=1)
    return buffer.dtype.with_lanes(lanes * buffer.dtype.lanes)


def pointed_type(annotation: Term) -> tuple[str, ir.DType | None]:
    """The scope and element type in primfn's `: Pointer(shared int8)`."""
    match = re.search(r"Pointer\((?:(\S+) )?(\w*)\)", annotation.text)
    return (match[1] or "", ir.dtype_named(match[2])) if match else ("", None)


def is_metadata(term: Term) -> bool:
    """Whether it is `metadata["kind"][0]` or `meta[Kind][0]`."""
    if term.type != "index":
        return False
    table = term.parts[0] if term.parts[0].type == "index" else term
    if table.text not in ("metadata", "meta", "tir.meta", "T.meta"):
        return False
    return table is not term or table.parts[-1].type == "STRING" or "." in table.parts[-1].text

"""How C-like text, primfn and Halide declare buffers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tirlint import ir
from tirlint.source import Span
from tirlint.syntax.parsing.nodes import Arguments, Line, NotUnderstood, Term, name_of
from tirlint.syntax.reading.statements import Cursor, StatementReader
from tirlint.syntax.reading.values.accesses import pointed_type, subscripts

ALLOCATIONS = ("allocate", "constant")

_HALIDE_SCOPES = {"GPUShared": "shared", "Register": "local", "Stack": "local"}


class BraceBuffers:
    def __init__(self, reader: StatementReader) -> None:
        self.scopes: dict[str, str] = {}  # As attributes have stated them, by buffer name.
        self._reader = reader
        self._context, self._values, self._memory = reader.context, reader.values, reader.memory

    def allocates(self, line: Line, name: str) -> bool:
        head = line.head
        if head.text != "allocate" or head.type not in ("worded", "call"):
            return False
        return any(part.text == name for part in head.parts[:2])

    def allocate(self, line: Line, rest: Cursor, start: int | None = None) -> Sequence[ir.Stmt]:
        """`start` is that of the attribute before it that gives its scope."""
        target, element, extents = self._allocation(line.head)
        name = target.text
        if (dtype := self._values.dtype(element)) is None:
            raise NotUnderstood(f"`{self._context.source(element)[:40]}` is no known type")
        stated = pointed_type(target.parts[0])[0] if target.type == "declaration" else ""
        scope = self.scopes.pop(name, stated)
        for clause in line.clauses:
            if clause.text == "in":
                scope = _HALIDE_SCOPES.get(clause.parts[0].text, scope)
            elif clause.parts and clause.parts[0].text == "storage_scope":
                scope = _before_a_condition(clause.parts[-1]).text
        shape = self._values.integers(extents)
        buffer = ir.Buffer(name, dtype, shape, ir.Origin.ALLOCATED, scope or "global")
        self._memory.pointers.add(buffer)
        condition = self._reader.provided(_condition(line))
        end = line.end if line.body is None else line.term.end
        while rest.next and rest.next.head.text in ("custom_new", "custom_delete"):
            self._context.keep(rest.next)
            end = rest.take()[0].end
        span = Span(line.term.start if start is None else start, end)

        def declare(_: Span) -> Sequence[ir.Stmt]:
            self._context.bind(name, buffer, span)
            contents = () if line.head.text == "constant" else None
            return [ir.Declare(buffer, contents=contents, condition=condition, span=span)]

        statements = self._reader.headed(line, declare)
        if line.body is None:
            return statements
        return [replace(statements[0], span=Span(span.start, line.end))]

    def _allocation(self, head: Term) -> tuple[Term, Term, Sequence[Term]]:
        """The name, type and extents of `allocate(P, t, [a, b])` or `allocate P[t * a * b]`."""
        if head.type == "call":
            target, element, extents = Arguments(head).exactly(3)
            name_of(target)
            return target, element, extents.items
        if head.type != "worded" or head.parts[0].type != "index" or len(head.parts[0].parts) != 2:
            raise NotUnderstood("the allocation has no type and size")
        target, product = head.parts[0].parts
        factors: list[Term] = []
        while (product.type, product.text) == ("binary", "*"):
            product, factor = product.parts
            factors.append(factor)
        return target, product, factors[::-1]

    def realize(self, line: Line) -> Sequence[ir.Stmt]:
        head, reader = line.head, self._reader
        provided = Arguments(head).get("condition", 2) if head.type == "call" else _condition(line)
        condition = reader.provided(provided)
        if head.type == "call":
            target, bounds = Arguments(head).need("buffer", 0), Arguments(head).need("bounds", 1)
            if not all(item.type == "slice" for item in bounds.items):
                raise NotUnderstood("the bounds are not ranges")
            ranges = [reader.bounds(item.parts[0], item.parts[1]) for item in bounds.items]
        elif head.type == "worded":
            target, pairs = subscripts(head.parts[0])
            if not all(len(pair.items) == 2 for pair in pairs):
                raise NotUnderstood("the bounds are not ranges")
            ranges = [reader.from_extent(*pair.items) for pair in pairs]
        else:
            raise NotUnderstood("nothing is realized")
        name = name_of(target)
        described = target.type == "declaration"
        known = self._values.access.buffer(target) if described else self._context.lookup(target)
        dtype = known.dtype if isinstance(known, ir.Buffer) and known.typed else None
        if isinstance(known, ir.Var) and known in self._context.unclaimed:
            return reader.headed(line, lambda _: ())
        if isinstance(known, ir.Buffer) and known.storage.origin is ir.Origin.PARAMETER:
            return reader.headed(line, lambda _: ())
        scope = self.scopes.pop(name, None) or self.scopes.get(name.rpartition(".v")[0], "global")
        return reader.headed(
            line, lambda span: [self._memory.realized(name, dtype, ranges, scope, span, condition)]
        )

    def declare(self, name: str, call: Term, span: Span) -> ir.Stmt:
        """`X = alloc_buffer(int8[4])`, `X = match_buffer(P[0:4])` or `X = decl_buffer(..)`."""
        values, kind = self._values, call.text if call.type == "call" else ""
        if kind not in ("alloc_buffer", "match_buffer", "decl_buffer"):
            raise NotUnderstood("it is no known statement")
        arguments = Arguments(call)
        first = arguments.need("buffer", 0)
        if kind == "match_buffer":
            region = self._reader.region(first)
            if all(interval.stop for interval in region.intervals):
                buffer = self._memory.window(name, region, region.buffer.dtype, None)
            else:  # Its shape is not printed, so it may or may not keep the single indexes.
                buffer = self._memory.somewhere_in(name, region.buffer, region.buffer.dtype, None)
        elif kind == "decl_buffer":
            buffer = values.access.described(name, call)
        elif first.type == "index":
            shape, dtype = values.integers(first.parts[1:]), values.dtype(first.parts[0])
            buffer = self._context.new_buffer(name, dtype, shape, ir.Origin.ALLOCATED)
        else:
            raise NotUnderstood("the buffer has no type and shape")
        return self._context.declare(buffer, span)


def _condition(line: Line) -> Term | None:
    """What follows the `if` that ends an allocation."""
    if not line.clauses or not line.clauses[-1].parts:
        return None
    last = line.clauses[-1].parts[-1]
    if line.clauses[-1].text == "if":
        return last
    return last.parts[1] if (last.type, last.text) == ("binary", "if") else None


def _before_a_condition(term: Term) -> Term:
    return term.parts[0] if (term.type, term.text) == ("binary", "if") else term

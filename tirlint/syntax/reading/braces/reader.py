"""Reads the statements of C-like text, primfn and Halide."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from tirlint import ir
from tirlint.ir import LoopKind, build, trees
from tirlint.source import Span
from tirlint.syntax.dialects import Bound, Family
from tirlint.syntax.parsing.nodes import Arguments, Line, NotUnderstood, Term, name_of
from tirlint.syntax.parsing.tokens import REALIZES
from tirlint.syntax.reading.braces.buffers import ALLOCATIONS, BraceBuffers
from tirlint.syntax.reading.braces.headers import read_header
from tirlint.syntax.reading.context import Context
from tirlint.syntax.reading.conversions import textless
from tirlint.syntax.reading.statements import BlockParts, Cursor, Range, StatementReader
from tirlint.syntax.reading.values.accesses import accessed_type, pointed_type, subscripts

_LOOPS = {
    "for": LoopKind.SERIAL, "extern": LoopKind.SERIAL, "parallel": LoopKind.PARALLEL,
    "vectorized": LoopKind.VECTORIZED, "unrolled": LoopKind.UNROLLED, "unroll": LoopKind.UNROLLED,
    "launch_thread": LoopKind.THREAD, "thread_binding": LoopKind.THREAD,
    "gpu_block": LoopKind.THREAD, "gpu_thread": LoopKind.THREAD, "gpu_lane": LoopKind.THREAD,
    "serial": LoopKind.SERIAL,
}  # fmt: skip
_LABELS = frozenset({"produce", "consume", "update", "atomic", "hoisted_storage"})
_HALIDE_THREAD = re.compile(r"(block|thread)_id_([xyz])$")
_THREAD = re.compile(r"""(?:iter_var|IterVar)\(([\w.$]+).*?([\w.]*)"?\)\]$""", re.DOTALL)
_ATTR_NAME = re.compile(r"\[(?:\w+\()?([\w.$]+)")
_HALIDE_FIELD = re.compile(r"_halide_buffer_get_(?:host|min|extent|stride)")


class BraceReader(StatementReader):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._buffers = BraceBuffers(self)

    def function(self, lines: list[Line]) -> ir.Function:
        context = self.context
        span = Span(lines[0].term.start, lines[-1].end) if lines else None
        header = read_header(self, lines)
        if header is None:
            fragment = context.family is not Family.CLIKE
            return ir.Function(
                context.unit.name, (), self.body(lines), fragment=fragment, span=span
            )
        body = (*header.unread, *self.body(header.body))
        return ir.Function(
            context.unit.name, context.parameters(header.parameters), body,
            fragment=bool(header.unread), noalias=header.noalias, target=header.target,
            attributes=header.attributes, span=span,
        )  # fmt: skip

    def give_up(self, line: Line, rest: Cursor) -> None:
        while line.body is not None and rest.next and _word(rest.next) == "else":
            rest.take(1 if rest.next.body is not None else 2)
        words = [term for term in line.term.walk() if term.type in ("NAME", "declaration")]
        if words and self.context.source(line).startswith("let "):
            self.context.bind_unknown(words[0].text, line.span)

    def statement(self, line: Line, rest: Cursor) -> Sequence[ir.Stmt]:
        head, word = line.head, _word(line)
        if head.type == "attr":
            return self._attr(line, rest)
        if word in ALLOCATIONS:
            return self._buffers.allocate(line, rest)
        if word in REALIZES:
            return self._buffers.realize(line)
        if line.body is not None:
            return [self._compound(word, line, rest)]
        if word in ("free", "prefetch", "reuse", "decl_buffer"):
            return [self.hint("hint" if word == "decl_buffer" else word, line)]
        if word == "let" and [clause.text for clause in line.clauses] == ["in"]:
            (target, value), body = head.parts, line.clauses[0].parts[0]
            return [ir.Evaluate(self.values.let_in(target, value, body, line.span), span=line.span)]
        if line.clauses:
            raise NotUnderstood(f"unexpected `{line.clauses[0].text}`")
        match head.type, word:
            case "assign", _:
                return [self._assign(line, line.span)]
            case "worded", "let":
                return self._let(line)
            case "NAME", "break":
                return [ir.Jump(word, span=line.span)]
            case "call", "assert":
                arguments = Arguments(head)
                condition = self.values.condition(arguments.need("condition", 0))
                message = self.context.source(arguments.get("message", 1))
                return [ir.Assert(condition, message, span=line.span)]
            case "call", "predicate" if rest.next and rest.next.term.type == "assign":
                (store,) = rest.take()
                span = self.span_over(line, [store])
                return [self._assign(store, span, Arguments(head).exactly(1)[0])]
            case "call" | "stated" | "NUMBER", _ if word not in _LOOPS and word != "predicate":
                return [self.evaluate(head, line.span)]
        raise NotUnderstood("it is no known statement")

    def _compound(self, word: str, line: Line, rest: Cursor) -> ir.Stmt:
        head, span = line.head, line.span
        match head.type, word:
            case "call", _ if word in _LOOPS:
                return self._loop(word, line)
            case "worded", "if":
                return self._if(line, rest)
            case "call", "while":
                condition = self.values.condition(Arguments(head).exactly(1)[0])
                return ir.While(condition, self.body(line.body), span=span)
            case "call" | "worded", "block":
                return self._block(line)
            case "call" | "worded", _ if word in _LABELS:
                label = head.parts[-1].text if head.parts[-1].text != word else ""
                return ir.Scope(word, label, self.body(line.body), span=span)
            case "braces", _:
                return ir.Scope("braces", "", self.body(line.body), span=span)
            case ("NAME", "fork") | ("call", "acquire"):
                # Other code runs at the same time, and may do anything.
                wait = ir.Call(word, (self.values.opaque(head),), ir.INT32, span=head.span)
                body = (ir.Evaluate(wait, span=head.span), *self.body(line.body))
                return ir.Scope(word, "", body, span=span)
        raise NotUnderstood("it is no known statement")

    def _loop(self, word: str, line: Line) -> ir.For:
        target, first, second = Arguments(line.head).exactly(3)
        name, bound = name_of(target), self.context.dialect.bound
        for clause in line.clauses:
            if (word := clause.text) not in _LOOPS:
                raise NotUnderstood(f"`{word[:40]}` is no known kind of loop")
        bounds = (self.from_extent if bound is Bound.EXTENT else self.bounds)(first, second)
        if bound is Bound.LAST:
            bounds = bounds[0], _one_past(bounds[1])
        if word in ("extern", "gpu_lane") or line.head.text.partition("<")[2] not in ("", "CUDA>"):
            self.context.keep(line.term)
        thread = ""
        if word.startswith("gpu_") and (tag := _HALIDE_THREAD.search(name)):
            thread = f"{tag[1]}Idx.{tag[2]}"
        loop = self.loop(
            name, target.span, bounds, lambda: self.body(line.body), line.span, _LOOPS[word], thread
        )
        return replace(loop, launched=True) if word.startswith("gpu_") else loop

    def _if(self, line: Line, rest: Cursor) -> ir.If:
        if line.term.type == "unread" or line.body is None or _word(line) != "if":
            raise NotUnderstood("`else` is followed by neither a body nor an `if`")
        condition, then = self.values.condition(line.head.parts[0]), self.body(line.body)
        otherwise: ir.Body = ()
        if rest.next and _word(rest.next) == "else":
            (branch,) = rest.take()
            if branch.term.type == "unread":
                raise NotUnderstood(branch.term.text)
            if branch.body is not None:
                otherwise = self.body(branch.body)
            else:
                with self.context.scope(branch.term.start):
                    otherwise = (self._if((rest.take() or [branch])[0], rest),)
        return ir.If(condition, then, otherwise, span=rest.span_from(line))

    def _let(self, line: Line) -> Sequence[ir.Stmt]:
        target, source = line.head.parts
        name, context = name_of(target), self.context
        call = source.parts[0] if source.type == "stated" else source
        if context.family is Family.HALIDE and _HALIDE_FIELD.fullmatch(call.text):
            return ()  # It only declares a buffer, or a symbol such as `f.extent.0`.
        value, pointed = self.values.read(source), None
        if target.type == "declaration":
            value = self.values.stored(value, self.values.dtype(target.parts[0]) or value.dtype)
            pointed = pointed_type(target.parts[0])[1]
        elif name in context.subscripted:
            context.inference.expect(value, ir.HANDLE)
        return [self.let(name, value, line.span, pointed)]

    def _assign(self, line: Line, span: Span, mask: Term | None = None) -> ir.Stmt:
        target, source = line.head.parts
        values, family = self.values, self.context.family
        if target.type == "NAME":
            return self._buffers.declare(target.text, source, span)
        head, at = subscripts(target)
        masked = (source.type, source.text) == ("binary", "if") and family is not Family.HALIDE
        if masked:
            source, mask = source.parts
        value = values.opaque(source, "tuple") if source.type == "dict" else values.read(source)
        stated = value.dtype.element if family is Family.PRIMFN else None
        buffer = values.access.buffer(head, stated)
        indices = values.access.indices(buffer, at)
        if family is Family.PRIMFN and buffer in self.memory.pointers:
            bare = source.type == "NUMBER" and source.text.isdecimal()
            dtype = buffer.dtype.element if bare else value.dtype
            buffer = self.memory.as_type(buffer, dtype, indices)
        elif family is Family.CLIKE:
            buffer = self.memory.as_printed(buffer, indices)
            self._check_width(buffer, value)
        if masked and type(value) is ir.Load:
            self.context.assume("In `P[i] = Q[j] if m`, both the load and the store are masked.")
            shared = values.access.mask(mask, accessed_type(buffer, indices))
            load = replace(value, mask=shared and textless(shared))
            value = self.context.inference.inherit(load, value)
        return values.access.store(buffer, indices, value, span, mask)

    def _check_width(self, buffer: ir.Buffer, value: ir.Expr) -> None:
        """Memory that is reused for another type has loads whose type the text has lost."""
        bits = buffer.dtype.bits
        known = buffer.origin is ir.Origin.ALLOCATED and value not in self.context.inference.loose
        if known and buffer.typed and type(value) is ir.Cast and value.dtype.bits != bits:
            raise NotUnderstood(f"`{buffer.name}` holds both {buffer.dtype} and {value.dtype}")

    def _attr(self, line: Line, rest: Cursor) -> Sequence[ir.Stmt]:
        node, (key, value) = line.head.text, line.head.parts
        named = _ATTR_NAME.search(node)
        if key.text in ("storage_scope", "realize_scope") and named and value.type == "STRING":
            self._buffers.scopes[named[1]] = value.text or "global"
        if key.text in ("thread_extent", "virtual_thread"):
            if (thread := _THREAD.search(node)) is None:
                raise NotUnderstood("the attribute names no thread")
            covered = self._covered(line, rest)
            return [self.launch(thread[1], thread[2] or thread[1], value, line, covered)]
        introduces = key.text == "storage_scope" and line.body is None
        if introduces and named and rest.next and self._buffers.allocates(rest.next, named[1]):
            return self._buffers.allocate(rest.take()[0], rest, start=line.term.start)
        names_memory = key.text in ("buffer_bind_scope", "volatile_scope")
        names = re.findall(r"[\w.$]+", node) if names_memory else []
        mentions = [Term("NAME", name, (), 0, 0) for name in names]
        operands = [self.values.opaque(term) for term in (*mentions, value)]
        covered = self._covered(line, rest)
        return [self.attribute(key.text, tuple(operands), covered, self.span_over(line, covered))]

    def _covered(self, line: Line, rest: Cursor) -> Sequence[Line]:
        """The statements that an attribute holds for."""
        if line.body is not None:
            return line.body
        leading = True  # Each line so far has held the next.
        for count, inner in enumerate(rest.lines[rest.position :]):
            if line.semicolon and not leading and not _joins(inner, rest, count):
                return rest.take(count)
            if not leading and inner.head.type == "attr" and "(blockIdx" in inner.head.text:
                return rest.take(count)  # The next kernel begins.
            leading &= _holds_the_next(inner)
        return rest.take(None)

    def _block(self, line: Line) -> ir.Block:
        head = line.head
        if head.type == "call":
            arguments, names = Arguments(head), [clause.parts[0] for clause in line.clauses]
            unbound = self.listed_axes(arguments.need("axes", 0), names[0] if names else None)
            parts = BlockParts(arguments.need("name", 1).text, unbound)
        else:
            unbound = dict(map(self._iter_var, head.parts[0].parts[1:]))
            parts = BlockParts(head.parts[0].text, unbound)

        def claim(inner: Line) -> bool:
            term = inner.term
            if term.type == "worded" and term.text == "with" and term.parts[0].text == "init":
                parts.init = self.body(inner.body)
                return True
            name = term.text.removeprefix("tir.")
            return term.type == "call" and self.block_line(name, inner, parts)

        body = self.block_body(line, parts, claim)
        if head.type != "call" and parts.init is not None:
            parts.axes = _with_reductions(parts)
            self.context.assume("A block's axes that its writes do not use are its reduction axes.")
        return parts.block(body, line.span)

    def _iter_var(self, term: Term) -> tuple[str, tuple[ir.AxisKind, Range]]:
        """`iter_var(v, range(min=0, ext=8))`, which does not print the axis's kind."""
        arguments = Arguments(term)
        domain = Arguments(arguments.need("dom", 1))
        extent = domain.get("extent") or domain.need("ext", 1)
        bounds = self.from_extent(domain.need("min", 0), extent)
        return name_of(arguments.need("var", 0)), (ir.AxisKind.SPATIAL, bounds)


def _with_reductions(parts: BlockParts) -> list[ir.Axis]:
    if "writes" not in parts.regions:
        raise NotUnderstood("the block's reduction axes are not known")
    written = trees.variables(*parts.regions["writes"])
    return [a if a.var in written else replace(a, kind=ir.AxisKind.REDUCE) for a in parts.axes]


def _word(line: Line) -> str:
    """The keyword that a line starts with."""
    head = line.head
    if head.type == "unread":
        return "else" if head.parts[0].text == "else" else ""
    return head.text.partition("<")[0] if head.type in ("worded", "call", "NAME") else ""


def _holds_the_next(line: Line) -> bool:
    """Whether the statement after it is its body, as far as TVM is concerned."""
    if line.body is not None:
        return False
    declares = line.head.type == "assign" and line.head.parts[0].type == "NAME"
    return declares or line.head.type == "attr" or _word(line) in ("let", "assert", *ALLOCATIONS)


def _joins(line: Line, rest: Cursor, count: int) -> bool:
    """Whether it continues an `if`."""
    before = rest.lines[rest.position + count - 1]
    return _word(line) == "else" or (_word(before) == "else" and before.body is None)


def _one_past(last: ir.Expr) -> ir.Expr:
    match last:
        case ir.Binary(ir.Op.ADD, stop, ir.Const(-1)) | ir.Binary(ir.Op.SUB, stop, ir.Const(1)):
            return stop
    return build.add(last, 1)

"""Reads TVMScript, of every generation."""

from __future__ import annotations

from collections.abc import Sequence

from tirlint import ir
from tirlint.ir import build
from tirlint.source import Span
from tirlint.syntax.outlining.shadowing import BUILTINS
from tirlint.syntax.parsing.nodes import (
    Arguments,
    Line,
    NotUnderstood,
    Term,
    name_of,
    string_of,
    without_suffix,
)
from tirlint.syntax.parsing.script import is_decorator
from tirlint.syntax.reading.attributes import Attributes, keywords_of, portable
from tirlint.syntax.reading.context import UNDECIDED, Context
from tirlint.syntax.reading.conversions import textless
from tirlint.syntax.reading.script import buffers
from tirlint.syntax.reading.script.fidelity import keep_what_is_lost
from tirlint.syntax.reading.script.loops import ScriptLoops
from tirlint.syntax.reading.script.scalars import assigned_names, assigned_under, reassigned
from tirlint.syntax.reading.statements import AXIS_KINDS, Cursor, StatementReader

_SYMBOLS = frozenset({"var", "Var", "size_var", "SizeVar", "buffer_var"})
_THREAD_KEYS = ("thread_extent", "virtual_thread")
_METHODS = frozenset({"access_ptr", "astype", "vload", "vstore", *buffers.VIEW_METHODS})
_BLOCK_ONLY = frozenset({"where", "init", "bind"})
_DESCRIPTIONS = frozenset({"reads", "writes", "block_attr", "sblock_attr", "prefetch", "hint"})


class ScriptReader(StatementReader):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._buffers = buffers.ScriptBuffers(self)
        self._loops = ScriptLoops(self)
        self._mutable: set[Line] = set()
        self._unread_scalars: set[Span] = set()  # The lines that declare them.
        self._attributes: list[Term] = []
        self._returns: Term | None = None

    def function(self, lines: list[Line]) -> ir.Function:
        context, name = self.context, self.context.unit.name
        decorators = [part for line in lines if is_decorator(line) for part in line.term.parts]
        lines = [line for line in lines if not is_decorator(line)]
        by_reference = context.unit.python or "address_of" in context.text
        self._mutable = reassigned(lines, self._may_change if by_reference else None)
        span = Span(lines[0].term.start, lines[-1].end) if lines else None
        if not lines or (lines[0].term.type, lines[0].term.text) != ("worded", "def"):
            return ir.Function(name, (), self.body(lines), fragment=True, span=span)
        body = [*(lines[0].body or ()), *lines[1:]]
        for line in body:  # The signature uses symbols that only the body declares.
            self._symbols(line.term)
        try:
            declared = self._parameters(lines[0].term)
        except NotUnderstood as reason:
            unread = ir.Unread(context.source(lines[0].term), str(reason), span=lines[0].term.span)
            return ir.Function(name, (), (unread, *self.body(body)), fragment=True, span=span)
        statements = self.body(body)
        stated = Attributes(context, self._attributes)
        returned = self._returns or next(iter(lines[0].term.parts[1:]), None)
        return ir.Function(
            name, context.parameters(declared), statements, span=span,
            noalias=stated.noalias, target=stated.target, attributes=stated.others,
            options=keywords_of(context, decorators[0]) if decorators else (),
            returns=portable(context, returned) if returned and returned.text != "None" else "",
        )  # fmt: skip

    def _may_change(self, call: Term) -> bool:
        """TVM hands a macro its scalars themselves. In TileLang only a `T.alloc_var` can change."""
        unit = self.context.unit
        builtin = call.text in BUILTINS and call.text not in unit.shadowed
        builtin |= call.text.rpartition(".")[2] in _METHODS
        macro = unit.python and not (unit.tilelang or builtin or self.context.operation(call))
        return macro or "address_of" in call.text

    def _parameters(self, header: Term) -> list[ir.Var | ir.Buffer]:
        context = self.context
        if not header.parts or header.parts[0].type != "call":
            raise NotUnderstood("the function has no parameter list")
        head, *parameters = header.parts[0].parts
        for symbol in head.parts[1:] if head.type == "index" else ():  # def main[n](..)
            bound = self.values.dtype(symbol.parts[1]) if symbol.type == "slice" else None
            context.symbol(name_of(symbol.parts[0] if symbol.parts else symbol), bound or ir.INT64)
        if not all(parameter.type == "slice" for parameter in parameters):
            raise NotUnderstood("a parameter has no type")
        typed = [(name_of(p.parts[0]), p.parts[1]) for p in parameters]
        scalars = {
            name: context.symbol(name, dtype)
            for name, annotation in typed
            if (dtype := self._scalar_type(annotation))
        }
        context.symbol_type = None if context.unit.python else ir.INT64
        try:
            return [self._parameter(name, kind, scalars.get(name)) for name, kind in typed]
        finally:
            context.symbol_type = None

    def _scalar_type(self, annotation: Term) -> ir.DType | None:
        empty_call = annotation.type == "call" and len(annotation.parts) == 1
        return self.values.dtype(annotation.parts[0] if empty_call else annotation)

    def _parameter(self, name: str, annotation: Term, var: ir.Var | None) -> ir.Var | ir.Buffer:
        context = self.context
        if var is None and context.operation(annotation) in buffers.TYPES:
            buffer = self._buffers.parameter(name, annotation)
            context.bind(name, buffer, annotation.span)
            return buffer
        if var is None:  # Its type is captured.
            is_buffer = name in context.subscripted
            var = context.symbol(name, ir.HANDLE if is_buffer else None)
        context.bind(name, var, annotation.span)
        if var.dtype == ir.HANDLE:
            context.unclaimed.add(var)
            if pointed := self._pointed(annotation):
                self.memory.handle_types[var] = pointed
        return var

    def _pointed(self, annotation: Term) -> ir.DType | None:
        """The element type in `T.handle("int8")` or `T.Ptr[T.int8]`."""
        if self.context.operation(annotation) == "let" and annotation.parts:
            annotation = annotation.parts[-1]
        typed = self.context.operation(annotation) in ("handle", "Ptr") and annotation.parts[1:]
        return self.values.dtype(annotation.parts[1]) if typed else None

    def _symbols(self, term: Term) -> list[ir.Var]:
        """Declare the symbols of `n = T.int32()` or `m, n = T.var("int32"), T.var("int32")`."""
        if term.type != "assign" or term.text or term.parts[0].type == "index":
            return []
        targets, values = term.parts[0].items, term.parts[1].items
        types = [dtype for value in values if (dtype := self._symbol_type(value))]
        if not len(targets) == len(values) == len(types):
            return []
        return [self.context.symbol(t.text, dtype) for t, dtype in zip(targets, types, strict=True)]

    def _symbol_type(self, value: Term) -> ir.DType | None:
        if value.type != "call":
            return None
        operation, arguments = self.context.operation(value), Arguments(value)
        if operation in ("handle", "buffer_var"):
            return ir.HANDLE
        if operation in _SYMBOLS:
            named = arguments.get("dtype", 0 if operation == "var" else 1)
            return self.values.dtype(named) if named else ir.INT32
        return None if arguments.positional else ir.dtype_named(operation)

    def give_up(self, line: Line, rest: Cursor) -> None:
        branches = [line]
        while line.body is not None and _continues(rest.next):
            branches += rest.take()
        context = self.context
        words = (term.text.partition(".")[0] for term in line.term.walk() if term.type == "NAME")
        bindings = {word: context.binding(word) for word in words}
        meanings = (b.meaning if b else context.outer_buffers.get(w) for w, b in bindings.items())
        sources = [meaning for meaning in meanings if isinstance(meaning, ir.Buffer)]
        ambiguous = len({source.storage for source in sources}) > 1
        inherited = any(binding and binding.undecided for binding in bindings.values())
        # What `meta_var` is given is evaluated at each use, so a load in it has no one value.
        lazy = any(context.operation(part) == "meta_var" for part in line.term.parts)
        declares_a_scalar = any(term.text.endswith("alloc_var") for term in line.term.walk())
        may_change = context.unit.python and (line in self._mutable or declares_a_scalar)
        for name in assigned_under(branches) if context.unit.python else ():
            if not (self._mutable_scalar(name) or self._is_unread_scalar(name)):
                context.bind_undecided(name, line.span)
        for name in assigned_names(line.term):
            if self._mutable_scalar(name) or self._is_unread_scalar(name):
                continue
            if may_change:
                self._unread_scalars.add(line.span)
                context.bind_undecided(name, line.span)
                continue
            indexed = name in context.subscripted
            if (ambiguous or inherited) if indexed else lazy and (sources or inherited):
                context.bind_undecided(name, line.span)
            elif not indexed:
                context.bind_unknown(name, line.span)
            elif sources:
                view = self.memory.somewhere_in(name, sources[0], None, None)
                context.bind(name, view, line.span)
            else:
                buffer = context.new_buffer(name, None, None, ir.Origin.EXTERNAL)
                context.bind(name, buffer, line.span)

    def _is_unread_scalar(self, name: str) -> bool:
        """Whether it may be a mutable scalar whose declaration was not understood."""
        known = self.context.binding(name)
        return known is not None and known.span in self._unread_scalars

    def _mutable_scalar(self, name: str) -> ir.Buffer | None:
        known = self.context.binding(name)
        meaning = known and known.meaning
        return meaning if isinstance(meaning, ir.Buffer) and meaning.scalar else None

    def statement(self, line: Line, rest: Cursor) -> Sequence[ir.Stmt]:
        term = line.term
        keep_what_is_lost(self.context, line)
        match term.type:
            case "assign":
                return self._assign(line, rest)
            case "annotated":
                return self._annotated(line)
            case "worded":
                return self._worded(line, rest)
            case "call":
                return self._call(term, None, line, rest)
            case "STRING":
                return ()
            case "NUMBER":
                return [self.evaluate(term, line.span)]
        raise NotUnderstood("it is no known statement")

    def _worded(self, line: Line, rest: Cursor) -> Sequence[ir.Stmt]:
        word, parts, span = line.term.text, line.term.parts, line.span
        match word, len(parts), line.body is not None:
            case "for", 2, True:
                if rest.next and rest.next.term.text == "else" and rest.next.indent == line.indent:
                    raise NotUnderstood("a loop has an `else`")
                return [self._loops.read_for(line)]
            case "if", 1, True:
                return [self._if(line, rest)]
            case "while", 1, True:
                return [ir.While(self.values.condition(parts[0]), self.body(line.body), span=span)]
            case "with", 1 | 2, True if parts[0].type == "call":
                return self._call(parts[0], parts[1] if parts[1:] else None, line, rest)
            case "assert", 1, False:
                condition, *message = parts[0].parts if parts[0].text == "," else parts
                text = self.context.source(message[0]) if message else ""
                return [ir.Assert(self.values.condition(condition), text, span=span)]
            case "return" | "break" | "continue", 0 | 1, False:
                return [ir.Jump(word, self.values.read(parts[0]) if parts else None, span=span)]
            case "pass", 0, False:
                return ()
        raise NotUnderstood(f"this `{word}` is not one of TVMScript's")

    def _if(self, line: Line, rest: Cursor) -> ir.If:
        if len(line.term.parts) != 1:
            raise NotUnderstood("an `if` has no condition")
        context, python, test = self.context, self.values.python, line.term.parts[0]
        if python.decides(test):
            context.keep(line.term)
        condition, then = self.values.condition(test), self.body(line.body)
        bound = context.just_ended
        otherwise: ir.Body = ()
        if _continues(rest.next):
            (branch,) = rest.take()
            if branch.term.type == "unread":
                raise NotUnderstood(branch.term.text)
            if branch.term.text == "else":
                otherwise = self.body(branch.body)
            else:
                with self.context.scope(branch.term.start):
                    otherwise = (self._if(branch, rest),)
            bound = bound + context.just_ended
        span = rest.span_from(line)
        if context.unit.python or python.supplies(test):  # Python's own `if` is no scope.
            for name in bound:
                context.bind_undecided(name, span)
        return ir.If(condition, then, otherwise, span=span)

    def _assign(self, line: Line, rest: Cursor) -> Sequence[ir.Stmt]:
        target, value = line.term.parts[0], line.term.parts[1].bare
        context, operation = self.context, self.context.operation(value)
        if target.type == "index":
            buffer = self.values.access.buffer(target.parts[0])
            return [self._store(line, buffer, self.values.access.indices(buffer, target.parts[1:]))]
        if lost := next(filter(self._is_unread_scalar, assigned_names(line.term)), None):
            raise NotUnderstood(f"{UNDECIDED} `{lost}` stands for")
        if value.type == "call" and (operation in AXIS_KINDS or operation == "axis.remap"):
            axes = self._loops.axes(line)  # A fragment that was cut from inside a block.
            return [ir.Let(axis.var, axis.value, span=line.span) for axis in axes]
        if symbols := self._symbols(line.term):
            for symbol in symbols:
                if context.binding(symbol.name):
                    context.bind(symbol.name, symbol, line.span)
            return ()
        if target.type == "tuple" and value.bare.type == "tuple" and not line.term.text:
            return self._several(line, [name_of(name) for name in target.items], value.items)
        if target.type == "NAME" and (scalar := self._mutable_scalar(target.text)):
            return [self._store(line, scalar, ())]
        if line.term.text or "." in target.text:
            raise NotUnderstood(f"`{context.source(target)[:40]}` is not a mutable scalar")
        if value.type == "call":
            return self._call(value, target, line, rest)
        sliced = value.type == "index" and any(part.type == "slice" for part in value.parts)
        if sliced and (target.text in context.subscripted or not context.unit.python):
            region = self.region(value)
            view = self.memory.window(name_of(target), region, region.buffer.dtype, None)
            return [context.declare(view, line.span)]
        return self._bind(line, name_of(target), self.values.read(value))

    def _several(self, line: Line, names: list[str], terms: Sequence[Term]) -> list[ir.Stmt]:
        """`a, b = x, y`, where all the names are new and none changes later."""
        if len(names) != len(terms) or line in self._mutable:
            raise NotUnderstood("several names are assigned, and not each just once")
        values = [self.values.read(term) for term in terms]
        if any(value.dtype == ir.HANDLE for value in values):
            raise NotUnderstood("several names are assigned, and not all are numbers")
        return [self.let(name, value, line.span) for name, value in zip(names, values, strict=True)]

    def _store(self, line: Line, buffer: ir.Buffer, indices: tuple[ir.Expr, ...]) -> ir.Store:
        target, source = line.term.parts
        value = self.values.read(source)
        if line.term.text:
            old = self.values.access.load(buffer, tuple(map(textless, indices)), target.span)
            value = self.values.apply(line.term.text, (target, source), old, value, line.span)
        return self.values.access.store(buffer, indices, value, line.span)

    def _annotated(self, line: Line) -> Sequence[ir.Stmt]:
        target, annotation, *source = line.term.parts
        if not source:
            buffer = self._buffers.uninitialized(name_of(target), annotation)
            return [self.context.declare(buffer, line.span)]
        value = self.values.read(source[0])
        if (dtype := self.values.dtype(annotation)) is not None:
            value = self.values.stored(value, dtype)
        elif self.context.operation(annotation) != "let" or annotation.type != "NAME":
            raise NotUnderstood(f"the type `{self.context.source(annotation)[:40]}` is not known")
        statements = self._bind(line, name_of(target), value, self._pointed(annotation))
        if dtype is not None and self.context.unit.python and type(statements[0]) is ir.Let:
            self.context.inference.forget(statements[0].var)
        return statements

    def _bind(
        self, line: Line, name: str, value: ir.Expr, pointed: ir.DType | None = None
    ) -> Sequence[ir.Stmt]:
        if type(value) is ir.Text:
            raise NotUnderstood(f"`{name}` is given something that is no value")
        if line not in self._mutable or value.dtype == ir.HANDLE:
            return [self.let(name, value, line.span, pointed)]
        if line.term.type == "assign":
            self.context.assume(f"`{name}` is assigned twice, and was read as one mutable scalar.")
        if self.context.unit.python:
            self.context.inference.depends_on(value)
        buffer = ir.Buffer(name, value.dtype, (), ir.Origin.ALLOCATED, "local", scalar=True)
        return [
            self.context.declare(buffer, line.span),
            ir.Store(buffer, (), value, span=line.span),
        ]

    def _call(self, call: Term, target: Term | None, line: Line, rest: Cursor) -> Sequence[ir.Stmt]:
        """`call`, `target = call`, `with call:` or `with call as target:`."""
        operation, arguments = self.context.operation(call), Arguments(call)
        method = "" if operation else call.text.rpartition(".")[2]
        match operation:
            case "block" | "sblock" if line.body is not None:
                return [self._loops.read_block(call, target, line)]
            case "Kernel" if line.body is not None:
                return [self._loops.read_kernel(call, target, line)]
            case "launch_thread":
                return [self._launch(arguments, target, line, _covered(line, rest))]
            case "attr" | "hint" if operation == "attr" or line.body is not None:
                return [self._attr(call, line, _covered(line, rest))]
            case "env_thread" if target is not None:
                tag = string_of(arguments.need("thread_tag", 0))
                self.context.bind(name_of(target), ir.Var(target.text, ir.INT32), line.span, tag)
                return ()
            case "realize":
                return self.headed(line, lambda span: self._realize(arguments, span))
            case "bind" if len(arguments.positional) == 1:
                return [self._let(arguments, target, line.span)]
            case "LetStmt" | "let" | "Bind" if len(arguments.positional) < 3:
                return self.headed(line, lambda span: [self._let(arguments, target, span)])
            case "Assert":
                condition = self.values.condition(arguments.need("condition", 0))
                message = self.context.source(arguments.get("message", 1))
                return self.headed(line, lambda span: [ir.Assert(condition, message, span=span)])
            case _ if target is not None and operation in buffers.DECLARERS:
                name = name_of(target)
                return self.headed(line, lambda span: self._buffers.declare(name, call, span))
            case _ if line.body is not None or operation in _BLOCK_ONLY:
                raise NotUnderstood(f"`{call.text[:40]}` is not known here")
            case _ if target is None:
                return self._effect(operation or f".{method}", line)
        assert target is not None
        name = name_of(target)
        if method in buffers.VIEW_METHODS:
            return [self.context.declare(self._buffers.view(name, call), line.span)]
        if operation == "meta_var":
            raise NotUnderstood(f"`{call.text}` gives a name a meaning that is not known")
        value = self.values.read(call)
        if target.text in self.context.subscripted and value.dtype != ir.HANDLE:
            raise NotUnderstood(f"`{call.text[:40]}` makes a buffer in a way that is not known")
        return self._bind(line, name, value)

    def _effect(self, operation: str, line: Line) -> Sequence[ir.Stmt]:
        values, arguments = self.values, Arguments(line.term)
        match operation:
            case "func_attr":
                self._attributes.append(arguments.need("attrs", 0))
                return ()
            case "func_ret":
                self._returns = arguments.need("ret_type", 0)
                return ()
            case "func_name" | "preflattened_buffer":
                return ()
            case "evaluate":
                return [self.evaluate(arguments.exactly(1)[0], line.span)]
            case "store":
                value = values.read(arguments.need("value", 2))
                named = without_suffix(arguments.need("var", 0), ".data")
                pointer = values.access.buffer(named, value.dtype.element)
                indices = (values.integer(arguments.need("index", 1)),)
                bare = arguments.need("value", 2).type == "NUMBER" and self.context.unit.python
                dtype = pointer.dtype if bare else value.dtype
                buffer = self.memory.as_type(pointer, dtype, indices)
                mask = arguments.get("predicate", 3)
                return [values.access.store(buffer, indices, value, line.span, mask)]
            case "masked_store" if len(arguments.positional) > 3:
                named, source, *where, predicate = arguments.positional
                buffer = values.access.buffer(named)
                at = values.access.indices(buffer, where)
                return [values.access.store(buffer, at, values.read(source), line.span, predicate)]
            case ".vstore":
                buffer = values.access.buffer(without_suffix(line.term.parts[0], ".vstore"))
                at = values.access.indices(buffer, arguments.need("begin", 0).items)
                value, mask = values.read(arguments.need("value", 1)), arguments.get("predicate", 2)
                return [values.access.store(buffer, at, value, line.span, mask)]
            case _ if operation in _DESCRIPTIONS:
                return [self.hint("prefetch" if operation == "prefetch" else "hint", line)]
        return [self.evaluate(line.term, line.span)]

    def _let(self, arguments: Arguments, target: Term | None, span: Span) -> ir.Stmt:
        if arguments.name.endswith("let") and len(arguments.positional) == 2:
            target, source = arguments.positional
        else:
            target, source = target or arguments.need("var", 2), arguments.need("value", 0)
        value = self.values.read(source)
        if declared := self.context.symbols.get(name_of(target)):
            value = self.values.stored(value, declared.dtype)
        return self.let(name_of(target), value, span)

    def _realize(self, arguments: Arguments, span: Span) -> Sequence[ir.Stmt]:
        region, scope = self.region(arguments.need("region", 0)), arguments.get("storage_scope", 1)
        buffer = region.buffer
        if buffer.origin is not ir.Origin.EXTERNAL:
            return ()
        ranges = [(i.start, i.stop or build.add(textless(i.start), 1)) for i in region.intervals]
        dtype = buffer.dtype if buffer.typed else None
        where = (string_of(scope) if scope else "") or buffer.scope
        condition = self.provided(arguments.get("condition", 2))
        return [self.memory.realized(buffer.name, dtype, ranges, where, span, condition)]

    def _launch(
        self, arguments: Arguments, target: Term | None, line: Line, covered: Sequence[Line]
    ) -> ir.For:
        thread, extent = arguments.need("thread", 0), arguments.need("extent", 1)
        if thread.type == "STRING":
            name = name_of(target) if target else thread.text.replace(".", "_")
            return self.launch(name, thread.text, extent, line, covered)
        declared = self.context.binding(name_of(thread))
        if declared is None and self.context.unit.python:
            raise NotUnderstood("the thread's tag is captured")
        return self.launch(thread.text, declared.thread if declared else "", extent, line, covered)

    def _attr(self, call: Term, line: Line, covered: Sequence[Line]) -> ir.Stmt:
        arguments = Arguments(call).positional
        key = arguments[1].text if len(arguments) == 3 else ""
        if key in _THREAD_KEYS:
            if self.context.operation(arguments[0]) != "iter_var":
                raise NotUnderstood("the attribute names no thread")
            thread = Arguments(arguments[0])
            name, tag = name_of(thread.need("var", 0)), string_of(thread.need("thread_tag", 3))
            return self.launch(name, tag, arguments[2], line, covered)
        operands = tuple(self.values.opaque(term) for term in arguments[::2])
        span = self.span_over(line, covered)
        return self.attribute(key or self.context.source(call), operands, covered, span)


def _covered(line: Line, rest: Cursor) -> Sequence[Line]:
    return rest.take(None) if line.body is None else line.body


def _continues(line: Line | None) -> bool:
    """Whether it is the `elif` or `else` of the statement before it."""
    if line is None or line.body is None:
        return False
    first = line.term.parts[0] if line.term.type == "unread" else line.term
    return first.text in ("elif", "else")

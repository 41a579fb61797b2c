"""What the readers of all dialects do alike with statements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from tirlint import ir
from tirlint.ir import build, trees
from tirlint.source import Span
from tirlint.syntax.parsing.nodes import Arguments, Line, NotUnderstood, Term, name_of
from tirlint.syntax.reading.context import Context
from tirlint.syntax.reading.conversions import converted, matched, stop_after, textless
from tirlint.syntax.reading.values.expressions import ExpressionReader
from tirlint.syntax.reading.values.intrinsics import read_call

AXIS_KINDS = {
    "range": ir.AxisKind.SPATIAL, "spatial_axis": ir.AxisKind.SPATIAL,
    "reduce_axis": ir.AxisKind.REDUCE, "scan_axis": ir.AxisKind.SCAN,
    "opaque_axis": ir.AxisKind.OPAQUE,
    "axis.spatial": ir.AxisKind.SPATIAL, "axis.S": ir.AxisKind.SPATIAL,
    "axis.reduce": ir.AxisKind.REDUCE, "axis.R": ir.AxisKind.REDUCE,
    "axis.scan": ir.AxisKind.SCAN, "axis.opaque": ir.AxisKind.OPAQUE,
}  # fmt: skip
_JUMPS = {
    "break_loop": "break", "continue_loop": "continue", "thread_return": "return",
    "loop_break": "break",  # TileLang's.
}  # fmt: skip

Range = tuple[ir.Expr, ir.Expr]
AxisDomains = dict[str, tuple[ir.AxisKind, Range]]


class Cursor:
    """The lines of one body that are still to be read."""

    def __init__(self, lines: Sequence[Line]) -> None:
        self.lines, self.position = lines, 0

    @property
    def next(self) -> Line | None:
        return self.lines[self.position] if self.position < len(self.lines) else None

    def take(self, count: int | None = 1) -> Sequence[Line]:
        """So many lines, or all that are left."""
        taken = self.lines[self.position : None if count is None else self.position + count]
        self.position += len(taken)
        return taken

    def span_from(self, line: Line) -> Span:
        """Up to the end of the last line taken."""
        return Span(line.term.start, self.lines[self.position - 1].end)


class BlockParts:
    """What the lines of a block declare, as they are met."""

    def __init__(self, name: str, unbound: AxisDomains) -> None:
        self.name = name
        self.unbound = unbound  # The axes that its head names, until each is given a value.
        self.axes: list[ir.Axis] = []
        self.where: ir.Expr | None = None
        self.init: ir.Body | None = None
        self.regions: dict[str, tuple[ir.Region, ...]] = {}
        self.attributes = ""

    def block(self, body: ir.Body, span: Span) -> ir.Block:
        # Axes, `where` and `init` come before the body, wherever their lines stand.
        bound = {statement.var for statement in body if type(statement) is ir.Let}
        early = (*self.axes, *(self.init or ()), *([self.where] if self.where else ()))
        if bound and bound & trees.variables(*early).keys():
            raise NotUnderstood("the block's head uses a name that its body binds")
        reads, writes = self.regions.get("reads"), self.regions.get("writes")
        return ir.Block(
            self.name, tuple(self.axes), body, self.where, self.init, reads, writes,
            self.attributes, span=span,
        )  # fmt: skip


class StatementReader:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.values = ExpressionReader(context, read_call)
        self.memory = self.values.memory
        self.loops: list[tuple[ir.Var, Range]] = []  # Those open since the last block began.

    def function(self, lines: list[Line]) -> ir.Function:
        raise NotImplementedError

    def statement(self, line: Line, rest: Cursor) -> Sequence[ir.Stmt]:
        """Read `line`, and take from `rest` any lines that belong to it."""
        raise NotImplementedError

    def give_up(self, line: Line, rest: Cursor) -> None:
        """Account for what a line that was not understood may have bound, or may continue as."""
        raise NotImplementedError

    def body(
        self, lines: Sequence[Line] | None, claim: Callable[[Line], bool] | None = None
    ) -> ir.Body:
        """`claim` may take lines that are part of the enclosing statement."""
        statements: list[ir.Stmt] = []
        rest = Cursor(lines or ())
        with self.context.scope(lines[0].term.start if lines else 0):
            while (line := rest.next) is not None:
                position = rest.position = rest.position + 1
                try:
                    if claim is not None and claim(line):
                        continue
                    if line.term.type == "unread":
                        raise NotUnderstood(line.term.text)
                    statements += self.statement(line, rest)
                except NotUnderstood as reason:
                    rest.position = position
                    self.give_up(line, rest)
                    span = rest.span_from(line)
                    text = self.context.text[span.start : span.end]
                    self.context.keep(*rest.lines[position - 1 : rest.position])
                    statements.append(ir.Unread(text, str(reason), span=span))
        return tuple(statements)

    def headed(self, line: Line, head: Callable[[Span], Sequence[ir.Stmt]]) -> Sequence[ir.Stmt]:
        """A declaration that holds for the line's body if it has one, else for what follows."""
        if line.body is None:
            return head(line.span)
        with self.context.scope(line.term.start, counted=False):
            body = (*head(line.term.span), *self.body(line.body))
        return [ir.Scope("with", "", body, span=line.span)]

    def provided(self, term: Term | None) -> ir.Expr | None:
        """An allocation's condition, unless it is plainly true."""
        condition = self.values.condition(term) if term else None
        return None if type(condition) is ir.Const and condition.value else condition

    def span_over(self, line: Line, covered: Sequence[Line]) -> Span:
        return Span(line.term.start, covered[-1].end if covered and not line.body else line.end)

    def bounds(self, start: Term | None, stop: Term) -> Range:
        first = self.values.integer(start) if start else ir.Const(0, ir.INT32)
        last = self.values.integer(stop)
        self.context.inference.meet(first, last)
        if first.dtype.lanes > 1 or last.dtype.lanes > 1:
            raise NotUnderstood("a bound is a vector")
        return matched(first, last)

    def from_extent(self, start: Term, extent: Term) -> Range:
        first, count = self.bounds(start, extent)
        return first, stop_after(first, count)

    def loop(
        self,
        name: str,
        at: Span,
        bounds: Range,
        read_body: Callable[[], ir.Body],
        span: Span,
        kind: ir.LoopKind = ir.LoopKind.SERIAL,
        thread: str = "",
    ) -> ir.For:
        """A loop over the variable `name`, which the text binds `at` there."""
        var = ir.Var(name, bounds[0].dtype)
        with self.context.scope(at.start, counted=False):
            self.context.bind(name, var, at, thread)
            self.loops.append((var, bounds))
            try:
                return ir.For(var, *bounds, read_body(), kind, thread, span=span)
            finally:
                self.loops.pop()

    def launch(
        self, name: str, tag: str, extent: Term, line: Line, covered: Sequence[Line]
    ) -> ir.For:
        loop = self.loop(
            name, line.term.span, self.bounds(None, extent), lambda: self.body(covered),
            self.span_over(line, covered), ir.LoopKind.THREAD, tag,
        )  # fmt: skip
        return replace(loop, launched=True)

    def let(
        self, name: str, value: ir.Expr, span: Span, pointed: ir.DType | None = None
    ) -> ir.Stmt:
        """Bind a value. A pointer into known memory becomes a view, and new memory a buffer."""
        if value.dtype == ir.HANDLE:
            if type(value) is ir.Call and value.name == "TVMBackendAllocWorkspace":
                return self._workspace(name, value, pointed, span)
            if view := self.memory.over(name, value, pointed, None):
                self.memory.pointers.add(view)
                return self.context.declare(view, span)
        var = ir.Var(name, value.dtype)
        self.context.inference.inherit(var, value)
        self.context.bind(name, var, span)
        if pointed is not None:
            self.memory.handle_types[var] = pointed
        return ir.Let(var, value, span=span)

    def _workspace(self, name: str, call: ir.Call, dtype: ir.DType | None, span: Span) -> ir.Stmt:
        if len(call.args) != 5:
            raise NotUnderstood(f"`{call.name}` has {len(call.args)} arguments, not 5")
        size, code, bits = call.args[2], *map(build.int_value, call.args[3:])
        kind = None if code is None else {0: "int", 1: "uint", 2: "float"}.get(code)
        dtype = dtype or ir.dtype_named(f"{kind}{bits}") or ir.DType("uint", 8)
        known = build.int_value(size)
        size = build.cast(size, ir.INT64) if known is None or known >= 2**31 else build.const(known)
        shape = (textless(build.floordiv(size, dtype.bytes)),)
        buffer = self.context.new_buffer(name, dtype, shape, ir.Origin.ALLOCATED)
        self.memory.pointers.add(buffer)
        return self.context.declare(buffer, span)

    def evaluate(self, term: Term, span: Span) -> ir.Stmt:
        value = self.values.read(term)
        if type(value) is ir.Call and value.name == "ret" and len(value.args) == 1:
            return ir.Jump("return", value.args[0], span=span)
        if type(value) is ir.Call and value.name in _JUMPS:
            return ir.Jump(_JUMPS[value.name], span=span)
        return ir.Evaluate(value, span=span)

    def attribute(
        self, key: str, operands: tuple[ir.Expr, ...], covered: Sequence[Line], span: Span
    ) -> ir.Scope:
        mentions: tuple[ir.Expr, ...] = tuple(
            node for node in trees.walk(*operands) if isinstance(node, ir.Var | ir.Pointer)
        )
        if key == "reduce_scope":  # Its node is the reducer that `tvm_thread_allreduce` applies.
            mentions = (*trees.find(ir.Text, *operands[:1]), *mentions)
        elif key == "async_wait_inflight_count":
            mentions = (*trees.find(ir.Text, *operands[1:]), *mentions)
        body = self.body(covered)
        if key == "buffer_bind_scope":  # It gives a tensor's memory a second name, for opaque code.
            body = (ir.Evaluate(ir.Call(key, mentions, ir.INT32)), *body)
            mentions = ()
        return ir.Scope("attr", key, body, mentions, span=span)

    def hint(self, name: str, line: Line) -> ir.Stmt:
        """A statement that changes no result, kept as its text."""
        text = ir.Text(" ".join(self.context.source(line.term).split()), True)
        return ir.Evaluate(ir.Call(name, (text,), ir.INT32, span=line.term.span), span=line.span)

    def region(self, term: Term) -> ir.Region:
        term = term.bare
        buffer = self.values.access.buffer(term.parts[0] if term.type == "index" else term)
        items = term.parts[1:] if term.type == "index" else ()
        if len(items) == 1 and items[0].type == "tuple":
            items = items[0].parts
        shape = buffer.shape or ()
        intervals = [self._interval(item, shape[axis:]) for axis, item in enumerate(items)]
        for size in shape[len(items) :]:
            intervals.append(ir.Interval(ir.Const(0, size.dtype), textless(size)))
        return ir.Region(buffer, tuple(intervals), span=term.span)

    def _interval(self, term: Term, sizes: Sequence[ir.Expr]) -> ir.Interval:
        if term.type != "slice":
            return ir.Interval(self.values.integer(term), span=term.span)
        first, last, *step = term.parts
        if step or not (last.end or sizes):
            raise NotUnderstood("a region has a step, or no known end")
        start = self.values.integer(first) if first.end else ir.Const(0, ir.INT32)
        stop = self.values.integer(last) if last.end else textless(sizes[0])
        return ir.Interval(*matched(start, stop), span=term.span)

    def regions(self, call: Term) -> tuple[ir.Region, ...]:
        return tuple(self.region(item) for part in call.parts[1:] for item in part.items)

    def axis(
        self, name: str, kind: ir.AxisKind, bounds: Range, value: ir.Expr, span: Span
    ) -> ir.Axis:
        dtype = max(bounds[0].dtype, value.dtype, key=lambda dtype: dtype.bits)
        var = ir.Var(name, dtype)
        start, stop, value = (converted(expr, dtype) for expr in (*bounds, value))
        self.context.bind(name, var, span)
        return ir.Axis(var, kind, start, stop, value, span=span)

    def listed_axes(self, domains: Term, names: Term | None) -> AxisDomains:
        """The axes of the old `block([8, tir.reduce_axis(0, 4)], "b") as [v, r]`."""
        targets = names.items if names else ()
        if len(targets) != len(domains.items):
            raise NotUnderstood(f"{len(targets)} names are given to {len(domains.items)} axes")
        axes = {}
        for target, domain in zip(targets, domains.items, strict=True):
            kind = AXIS_KINDS.get(self.context.operation(domain)) if domain.type == "call" else None
            start, stop = Arguments(domain).exactly(2) if kind else (None, domain)
            axes[name_of(target)] = kind or ir.AxisKind.SPATIAL, self.bounds(start, stop or domain)
        return axes

    def block_line(self, name: str, line: Line, parts: BlockParts) -> bool:
        """Read a call that describes the enclosing block. Returns False for any other call."""
        arguments = Arguments(line.term)
        match name:
            case "bind":
                target, value = arguments.exactly(2)
                if (axis := name_of(target)) not in parts.unbound:
                    raise NotUnderstood(f"`{axis}` is not an axis of this block")
                index = self.values.integer(value)
                parts.axes.append(self.axis(axis, *parts.unbound.pop(axis), index, line.span))
            case "where":
                condition = self.values.condition(arguments.exactly(1)[0])
                parts.where = build.all_of([parts.where, condition]) if parts.where else condition
            case "reads" | "writes":
                parts.regions[name] = parts.regions.get(name, ()) + self.regions(line.term)
            case "block_attr" | "sblock_attr" | "attrs" | "annotations":
                if parts.attributes:  # The tree holds one table.
                    self.context.verbatim.append(parts.attributes)
                parts.attributes = self.context.source(arguments.need("attrs", 0))
            case _:
                return False
        return True

    def block_body(self, line: Line, parts: BlockParts, claim: Callable[[Line], bool]) -> ir.Body:
        """A block is understood only if all of its head is, so such a failure is passed on."""
        failures: list[NotUnderstood] = []

        def recording(inner: Line) -> bool:
            try:
                return claim(inner)
            except NotUnderstood as failure:
                failures.append(failure)
                return True

        outer, self.loops = self.loops, []
        try:
            body = self.body(line.body, recording)
        finally:
            self.loops = outer
        if failures:
            raise failures[0]
        if parts.unbound:
            raise NotUnderstood(f"the axis `{next(iter(parts.unbound))}` is never bound")
        return body

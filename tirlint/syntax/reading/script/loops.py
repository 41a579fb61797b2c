"""TVMScript's loops and blocks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from tirlint import ir
from tirlint.ir import LoopKind
from tirlint.syntax.parsing.nodes import Arguments, Line, NotUnderstood, Term, name_of, string_of
from tirlint.syntax.reading.conversions import converted, textless
from tirlint.syntax.reading.script.fidelity import keep_what_is_lost
from tirlint.syntax.reading.statements import (
    AXIS_KINDS,
    AxisDomains,
    BlockParts,
    Range,
    StatementReader,
)

_LOOPS = {
    "serial": LoopKind.SERIAL, "range": LoopKind.SERIAL, "parallel": LoopKind.PARALLEL,
    "vectorized": LoopKind.VECTORIZED, "unroll": LoopKind.UNROLLED,
    "thread_binding": LoopKind.THREAD, "Pipelined": LoopKind.SERIAL, "Serial": LoopKind.SERIAL,
}  # fmt: skip
_STEPPED = ("range", "serial", "Serial", "unroll")
_GRIDS = {"grid": LoopKind.SERIAL, "Parallel": LoopKind.PARALLEL}
_REMAPPED = {"S": ir.AxisKind.SPATIAL, "R": ir.AxisKind.REDUCE}
_BOUND_KEYWORDS = frozenset({"start", "stop", "step", "thread", "dtype"})


class ScriptLoops:
    def __init__(self, reader: StatementReader) -> None:
        self._reader, self._context, self._values = reader, reader.context, reader.values
        self._ranges: dict[ir.Var, Range] = {}

    def read_for(self, line: Line) -> ir.Stmt:
        targets, call = line.term.parts
        builtin = call.text == "range" and "range" not in self._context.unit.shadowed
        operation = "range" if builtin else self._context.operation(call)
        if call.type != "call" or operation not in _LOOPS | _GRIDS:
            raise NotUnderstood(f"`{self._context.source(call)[:40]}` is no known loop")
        arguments, names = Arguments(call), [name_of(target) for target in targets.items]
        if operation in _GRIDS:
            ranges = [self._domain(term) for term in arguments.exactly(len(names))]
            return self._nest(line, names, ranges, _GRIDS[operation])
        if len(names) != 1:
            raise NotUnderstood(f"one loop is given {len(names)} names")
        thread = ""
        if operation == "thread_binding":
            given = arguments.keywords.get("thread") or (arguments.positional or [call]).pop()
            thread = string_of(given)
            if arguments.get("step"):
                raise NotUnderstood("a loop over threads has no step")
        if len(arguments.positional) > (3 if operation in _STEPPED else 2):
            raise NotUnderstood(f"`{call.text}` has too many arguments")
        start, stop = arguments.need("start", 0), arguments.get("stop", 1)
        bounds = self._reader.bounds(start if stop else None, stop or start)
        if (named := arguments.get("dtype")) and (dtype := self._values.dtype(named)):
            bounds = converted(bounds[0], dtype), converted(bounds[1], dtype)
        step = arguments.get("step", 2)
        stride = converted(self._values.integer(step), bounds[0].dtype) if step else None
        if type(stride) is ir.Const and stride.value <= 0:
            raise NotUnderstood("the loop does not count upwards")
        loop = self._nest(line, names, [bounds], _LOOPS[operation], [thread])
        assert isinstance(loop, ir.For)
        notes = arguments.keywords.get("annotations")
        others = [p for p in call.parts if p.type == "keyword" and p.text not in _BOUND_KEYWORDS]
        annotations = self._context.source(notes) or self._as_annotations(others)
        if type(stride) is ir.Const and stride.value == 1:
            stride = None
        return replace(loop, step=stride, annotations=annotations) if stride or others else loop

    def _as_annotations(self, keywords: list[Term]) -> str:
        entries = (f'"{k.text}": {self._context.source(k.parts[0])}' for k in keywords)
        return f"{{{', '.join(entries)}}}" if keywords else ""

    def read_kernel(self, call: Term, targets: Term | None, line: Line) -> ir.Stmt:
        """TileLang's `with T.Kernel(4, 4, threads=128) as (bx, by):`."""
        arguments = Arguments(call)
        unnamed = [f"blockIdx_{axis}" for axis in "xyz"[: len(arguments.positional)]]
        names = [name_of(target) for target in targets.items] if targets else unnamed
        if not 0 < len(names) <= 3:
            raise NotUnderstood("`Kernel` needs one to three extents")
        ranges = [self._reader.bounds(None, term) for term in arguments.exactly(len(names))]
        return self._nest(line, names, ranges, LoopKind.THREAD, [f"blockIdx.{x}" for x in "xyz"])

    def _domain(self, term: Term) -> Range:
        """An extent, or a start and a stop."""
        if term.type == "call" and self._context.operation(term) == "Range":
            return self._reader.bounds(*Arguments(term).exactly(2))
        if len(term.items) == 2:
            return self._reader.bounds(*term.items)
        return self._reader.bounds(None, term)

    def _nest(
        self,
        line: Line,
        names: Sequence[str],
        ranges: Sequence[Range],
        kind: LoopKind,
        threads: Sequence[str] = (),
        innermost: Callable[[], ir.Body] | None = None,
    ) -> ir.Stmt:
        reader = self._reader

        def inside(depth: int) -> ir.Body:
            if depth:
                self._ranges.update(reader.loops[-1:])
            if depth == len(names):
                return innermost() if innermost else reader.body(line.body)
            thread = threads[depth] if threads else ""
            with self._context.scope(line.term.start, counted=depth > 0):
                loop = reader.loop(
                    names[depth], line.term.span, ranges[depth], lambda: inside(depth + 1),
                    line.span, kind, thread,
                )  # fmt: skip
            return (loop,)

        return inside(0)[0]

    def axes(self, line: Line) -> list[ir.Axis]:
        """`v = T.axis.spatial(8, e)` or `v, r = T.axis.remap("SR", [i, k])`."""
        targets, call = line.term.parts
        reader, operation = self._reader, self._context.operation(call)
        arguments = Arguments(call)
        if operation in AXIS_KINDS:
            bounds = self._domain(arguments.need("dom", 0))
            value = self._values.integer(arguments.need("binding", 1))
            return [reader.axis(name_of(targets), AXIS_KINDS[operation], bounds, value, line.span)]
        kinds = string_of(arguments.need("kinds", 0))
        loops = [self._values.integer(term) for term in arguments.need("bindings", 1).items]
        if not len(kinds) == len(loops) == len(targets.items) or set(kinds) - _REMAPPED.keys():
            raise NotUnderstood("`remap` needs an S or R, a loop and a name for each axis")
        return [
            reader.axis(name_of(target), _REMAPPED[kind], self._range_of(loop), loop, line.span)
            for target, kind, loop in zip(targets.items, kinds, loops, strict=True)
        ]

    def _range_of(self, loop: ir.Expr) -> Range:
        if type(loop) is not ir.Var:
            raise NotUnderstood("`remap` is given something that is no loop variable")
        if loop not in self._ranges:  # In a fragment, the loop may lie outside the text.
            if self._context.symbols.get(loop.name) is not loop:
                raise NotUnderstood(f"`{loop.name}` is no loop variable")
            return ir.Const(0, loop.dtype), self._context.symbol(f"{loop.name}_extent", loop.dtype)
        start, stop = self._ranges[loop]
        return textless(start), textless(stop)

    def read_block(self, call: Term, targets: Term | None, line: Line) -> ir.Stmt:
        arguments, reader = Arguments(call), self._reader
        listed = arguments.positional[0] if arguments.positional else None
        if listed is None or listed.type not in ("list", "tuple"):
            return self._block(line, arguments.get("name", 0), {})
        name, unbound = arguments.get("name", 1), reader.listed_axes(listed, targets)
        binds = any(self._context.operation(inner.term) == "bind" for inner in line.body or ())
        if binds or not unbound:
            return self._block(line, name, unbound)
        # With no `bind`, the axes take the enclosing loops. With no loops either, each gets one.
        if not reader.loops:
            ranges = [(textless(start), textless(stop)) for _, (start, stop) in unbound.values()]
            names = [f"{axis}_loop" for axis in unbound]
            return self._nest(
                line, names, ranges, LoopKind.SERIAL,
                innermost=lambda: (self._block(line, name, unbound, by_position=True),),
            )  # fmt: skip
        if len(reader.loops) != len(unbound):
            raise NotUnderstood(f"{len(unbound)} axes cannot take {len(reader.loops)} loops")
        return self._block(line, name, unbound, by_position=True)

    def _block(
        self, line: Line, name: Term | None, unbound: AxisDomains, *, by_position: bool = False
    ) -> ir.Block:
        reader, context = self._reader, self._context
        label = name.text if name and name.type == "STRING" else context.source(name)
        parts = BlockParts(label, unbound)

        def claim(inner: Line) -> bool:
            term = inner.term
            if context.operation(term.parts[-1] if term.type == "assign" else term) in _HEAD:
                keep_what_is_lost(context, inner)
            if term.type == "call":
                return reader.block_line(context.operation(term), inner, parts)
            if term.type == "assign" and context.operation(term.parts[1]).startswith("axis."):
                parts.axes += self.axes(inner)
                return True
            if term.text == "with" and [context.operation(part) for part in term.parts] == ["init"]:
                parts.init = reader.body(inner.body)
                return True
            if term.type == "unread" and any(context.operation(t) in _HEAD for t in term.parts):
                raise NotUnderstood(term.text)
            return False

        with context.scope(line.term.start, counted=False):
            for axis, (var, _) in zip(list(unbound), reader.loops * by_position, strict=False):
                parts.axes.append(reader.axis(axis, *unbound.pop(axis), var, line.term.span))
            return parts.block(reader.block_body(line, parts, claim), line.span)


_HEAD = frozenset({*AXIS_KINDS, "axis.remap", "where", "bind"})

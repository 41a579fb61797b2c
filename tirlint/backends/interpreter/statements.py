"""The statements that one thread of control runs."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, reduce
from itertools import count
from time import monotonic

from tirlint import ir
from tirlint.backends.execution import FaultKind
from tirlint.backends.interpreter.code import Lane, listed, literal
from tirlint.backends.interpreter.expressions import ExpressionCompiler, Lanes
from tirlint.backends.interpreter.faults import Returned
from tirlint.backends.interpreter.intrinsics import pure_call
from tirlint.backends.interpreter.memory import Location, Storage, cell_types, unwritten
from tirlint.backends.interpreter.races import AccessHistory
from tirlint.errors import InputError, TirlintError
from tirlint.ir import Op, build, trees

_LONG_LOOP = 10_000


class Statements(ExpressionCompiler):
    def __init__(self, function: ir.Function, seconds: float) -> None:
        super().__init__(function)
        self.cell_types = cell_types(function)
        self.given: set[ir.Buffer] = set()  # The storages that the caller passes.
        self.iterations: list[str] = []  # For each enclosing loop: a number for it, and its count.
        self.sites = count()
        self.scopes: list[ir.Scope] = []
        self._seconds = seconds
        self._deadline = monotonic() + seconds

    def call(self, call: ir.Call, indexing: bool) -> Lanes:
        return pure_call(self, call, indexing)

    def body(self, body: ir.Body) -> None:
        for statement in body:
            self.statement(statement)

    def statement(self, statement: ir.Stmt) -> None:
        try:
            self._statement(statement)
        except TirlintError as error:
            if isinstance(error, InputError) or statement.span is None:
                raise
            raise InputError(str(error), statement.span.start) from error

    def _statement(self, statement: ir.Stmt) -> None:
        code = self.code
        match statement:
            case ir.For() | ir.While() | ir.If() if code.crowded and not _jumps_out(statement):
                code.line(code.outlined(partial(self.statement, statement)))
            case ir.For():
                self.loop(statement)
            case ir.While():
                self._while(statement)
            case ir.If(condition, then, otherwise):
                with code.suite(f"if {self.index(condition).code}"):
                    self.body(then)
                if otherwise:
                    with code.suite("else"):
                        self.body(otherwise)
            case ir.Store():
                self.store(statement)
            case ir.Let(var, value):
                self.bind(var, value)
            case ir.Declare():
                self._declare(statement)
            case ir.Block():
                self.block(statement)
            case ir.Scope():
                self.scope(statement)
            case ir.Evaluate(value):
                if not isinstance(value, ir.Text | ir.Pointer):
                    self.value(value)
            case ir.Assert(condition, message):
                text = f"this assertion fails: {message}".replace("{", "{{").replace("}", "}}")
                test = self.index(condition).code
                self.operators.require(test, FaultKind.ASSERTION, text.rstrip(": "), statement)
            case ir.Jump("return"):
                code.line(f"raise {code.refer(Returned)}")
            case ir.Jump(kind):
                if not self.iterations:
                    raise TirlintError(f"cannot run a `{kind}` outside a loop")
                code.line("break" if kind == "break" else "continue")
            case ir.Unread(text, reason):
                first_line = text.strip().partition("\n")[0][:60]
                raise TirlintError(f"cannot run `{first_line}`: {reason}")

    def scope(self, scope: ir.Scope) -> None:
        self.scopes.append(scope)
        self.body(scope.body)
        self.scopes.pop()

    # Loops

    def loop(self, loop: ir.For) -> None:
        start, stop, step = (
            self.code.named(self.index(expr))
            for expr in (loop.start, loop.stop, loop.step or build.const(1))
        )
        if step.high <= 0:
            raise TirlintError("cannot run a loop whose step is not positive, which TVM rejects")
        if step.low <= 0:
            message = "this loop's step is {}, and must be positive"
            self.operators.require(f"{step.code} > 0", FaultKind.ASSERTION, message, loop, step)
        counter = Lane(self.code.fresh(), start.low, max(start.low, stop.high - 1))
        self.variables[loop.var] = [counter]
        values = f"range({listed([start, stop, step])})"
        unordered = self.is_unordered(loop)
        if unordered:
            values = self.unordered(values, "another iteration of a parallel loop")
        with self.watching(loop, unordered), self._iterating(counter.code, values):
            if counter.high - counter.low > _LONG_LOOP or _has_loop(loop.body):
                self.check_time(loop)
            self.body(loop.body)

    def is_unordered(self, loop: ir.For) -> bool:
        return loop.kind in (ir.LoopKind.PARALLEL, ir.LoopKind.THREAD)

    def unordered(self, values: str, other: str) -> str:
        return self.code.call(self.clock.unordered, values, self.code.refer(other))

    @contextmanager
    def watching(self, loop: ir.For, unordered: bool = True) -> Iterator[None]:
        """Check for races on what `loop` writes to memory from outside it."""
        before = dict(self.memories)
        for storage in trees.stored(loop) if unordered else ():
            if storage in before and before[storage].history is None:
                history = self.code.assign(self.code.call(AccessHistory))
                self.memories[storage] = replace(before[storage], history=history)
        yield
        self.memories = before

    @contextmanager
    def _iterating(self, counter: str, values: str) -> Iterator[None]:
        self.iterations.append(f"{next(self.sites)}, {counter}, ")
        with self.code.suite(f"for {counter} in {values}"):
            yield
        self.iterations.pop()

    def _while(self, loop: ir.While) -> None:
        with self._iterating(self.code.fresh(), self.code.call(count)):
            self.check_time(loop)
            self.code.line(f"if not {self.index(loop.condition).code}: break")
            self.body(loop.body)

    def check_time(self, loop: ir.Stmt) -> None:
        in_time = f"{self.code.call(monotonic)} < {self.code.refer(self._deadline)}"
        message = f"still running after {self._seconds:g} seconds"
        self.operators.require(in_time, FaultKind.TIMEOUT, message, loop)

    # Blocks

    def block(self, block: ir.Block) -> None:
        if block.where is None:
            self._block_instance(block)
            return
        if set(trees.variables(block.where)) & {axis.var for axis in block.axes}:
            for axis in block.axes:
                self.bind(axis.var, axis.value)
        with self.code.suite(f"if {self.index(block.where).code}"):
            self._block_instance(block)

    def _block_instance(self, block: ir.Block) -> None:
        for axis in block.axes:
            self.bind(axis.var, axis.value)
        # The buffers that a block matches or allocates are there for its `init` too.
        declared = [s for s in block.body if type(s) is ir.Declare] if block.init else []
        used = set(trees.buffers(*block.init or ()))
        early = [s for s in declared if s.buffer in used | {view.storage for view in used}]
        self.body(tuple(early))
        if block.init is not None:
            reducing = [axis for axis in block.axes if axis.kind is ir.AxisKind.REDUCE]
            at_start = build.all_of(build.eq(axis.var, axis.start) for axis in reducing)
            with self.code.suite(f"if {self.index(at_start).code}"):
                self.body(block.init)
        self.body(tuple(s for s in block.body if s not in early))

    # Memory

    def store(self, store: ir.Store) -> None:
        indexing = store.buffer.scalar and store.buffer in self.control_inputs
        self.write(store, self.value(store.value, indexing))

    def write(self, store: ir.Store, lanes: Lanes) -> None:
        width = store.buffer.dtype.lanes

        def put(lane: int, at: Location) -> None:
            self.accesses.write(at, [lanes[(lane * width + n) % len(lanes)] for n in range(width)])

        self.each_element(store, put)

    def _declare(self, declare: ir.Declare) -> None:
        buffer = declare.buffer
        if buffer in self.given or declare.pointer is not None:
            return
        self.layouts.pop(buffer, None)
        self.layouts[buffer] = self.layout(buffer)
        if declare.contents == ():
            raise TirlintError(f"cannot run this kernel: `{buffer.name}`'s values are not printed")
        if declare.contents is not None:
            values = [self.operators.number(c.value, buffer.dtype) for c in declare.contents]
            cell = self.cell_type(buffer)
            values = self.accesses.reinterpret(values, buffer.dtype.element, cell)
            cells = self.code.assign(f"[{listed(values)}]")
            self.memories[buffer] = Storage(cells, literal(len(values)), cell)
        elif buffer.origin is ir.Origin.ALLOCATED:
            self.allocate(buffer, self._size(buffer))

    def cell_type(self, storage: ir.Buffer) -> ir.DType:
        return self.cell_types.get(storage, storage.dtype.element)

    def _size(self, storage: ir.Buffer) -> Lane:
        exact, layout = self.operators.exact, self.layouts[storage]
        if layout.shape is None:
            raise TirlintError(f"cannot run this kernel: the size of `{storage.name}` is unknown")
        size = reduce(partial(exact, Op.MUL), layout.shape, literal(1))
        if storage.strides:
            spans = [
                exact(Op.MUL, *pair) for pair in zip(layout.shape, layout.strides, strict=True)
            ]
            size = reduce(partial(exact, Op.MAX), spans)
        return self.code.named(self.accesses.rescaled(size, storage.dtype, self.cell_type(storage)))

    def allocate(self, storage: ir.Buffer, size: Lane) -> None:
        cells = self.code.assign(self.code.call(unwritten, size.code))
        self.memories[storage] = Storage(cells, size, self.cell_type(storage))


def _has_loop(body: ir.Body) -> bool:
    return any(isinstance(node, ir.For | ir.While) for node in trees.walk(*body))


def _jumps_out(statement: ir.Stmt) -> bool:
    jumps = (jump.kind != "return" for jump in trees.find(ir.Jump, statement))
    return type(statement) is ir.If and any(jumps)

"""Expressions, as one `Lane` for each of their lanes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial

from tirlint import ir
from tirlint.backends.control_inputs import indexes_and_guards, sources
from tirlint.backends.interpreter.code import Lane, PythonSource, listed, literal
from tirlint.backends.interpreter.memory import Access, AccessCompiler, Layout, Location, Storage
from tirlint.backends.interpreter.operators import Operators
from tirlint.backends.interpreter.races import Clock
from tirlint.errors import TirlintError
from tirlint.ir import Op, build

Lanes = list[Lane]


class ExpressionCompiler(ABC):
    def __init__(self, function: ir.Function) -> None:
        self.function = function
        self.code = PythonSource()
        self.clock = Clock()
        self.operators = Operators(self.code)
        self.accesses = AccessCompiler(self.operators, self.clock)
        self.control_inputs = sources(function, indexes_and_guards(function), arrays=False)
        self.variables: dict[ir.Var, Lanes] = {}
        self.memories: dict[ir.Buffer, Storage] = {}
        self.layouts: dict[ir.Buffer, Layout] = {}

    @property
    @abstractmethod
    def on_gpu(self) -> bool: ...

    @abstractmethod
    def call(self, call: ir.Call, indexing: bool) -> Lanes: ...

    @abstractmethod
    def begin_access(self, at: Location) -> None:
        """Check what holds for all lanes of an access, given the first."""

    def index(self, expr: ir.Expr) -> Lane:
        return self.value(expr, indexing=True)[0]

    def value(self, expr: ir.Expr, indexing: bool = False) -> Lanes:
        """Write what evaluates `expr`. When `indexing`, it is part of an index or a guard."""
        operators = self.operators
        match expr:
            case ir.Var():
                if expr not in self.variables:
                    raise TirlintError(f"cannot run this kernel: `{expr.name}` has no value")
                return self.variables[expr]
            case ir.Const(number, dtype):
                return [operators.number(number, dtype)] * dtype.lanes
            case ir.Binary(Op.AND | Op.OR, dtype=ir.BOOL):
                return self._logical(expr, indexing)
            case ir.Binary(_, left, right):
                pairs = zip(self.value(left, indexing), self.value(right, indexing), strict=True)
                return [operators.binary(expr, a, b, indexing) for a, b in pairs]
            case ir.Not(inner):
                return [operators.exact(Op.EQ, x, literal(0)) for x in self.value(inner, indexing)]
            case ir.Cast(inner, dtype):
                return [operators.cast(x, inner.dtype, dtype) for x in self.value(inner, indexing)]
            case ir.Select():
                return self._select(expr, indexing)
            case ir.Load():
                return self._load(expr)
            case ir.Ramp():
                return self._ramp(expr, indexing)
            case ir.Broadcast(inner, dtype):
                return self.named(inner, indexing) * (dtype.lanes // inner.dtype.lanes)
            case ir.Shuffle(vectors, chosen):
                lanes = [lane for vector in vectors for lane in self.named(vector, indexing)]
                if not all(0 <= lane < len(lanes) for lane in chosen):
                    raise TirlintError(f"a shuffle of {len(lanes)} lanes chooses {list(chosen)}")
                return [lanes[lane] for lane in chosen]
            case ir.LetIn(var, bound, body):
                self.bind(var, bound)
                return self.value(body, indexing)
            case ir.Call():
                return self.call(expr, indexing)
        raise TirlintError("cannot run a kernel that computes with pointers or strings")

    def named(self, expr: ir.Expr, indexing: bool = False) -> Lanes:
        return [self.code.named(lane) for lane in self.value(expr, indexing)]

    def bind(self, var: ir.Var, value: ir.Expr) -> None:
        self.variables[var] = self.named(value, var in self.control_inputs)

    def _ramp(self, ramp: ir.Ramp, indexing: bool) -> Lanes:
        operators, dtype = self.operators, ramp.dtype
        pairs = list(zip(self.named(ramp.base, indexing), self.named(ramp.stride), strict=True))
        lanes = [
            operators.exact(Op.ADD, base, operators.exact(Op.MUL, stride, literal(step)))
            for step in range(dtype.lanes // len(pairs))
            for base, stride in pairs
        ]
        if indexing and dtype.is_index:
            return [operators.indexable(lane, ramp) for lane in lanes]
        return [operators.fitted(lane, dtype) for lane in lanes]

    # Choices

    def _select(self, select: ir.Select, indexing: bool) -> Lanes:
        tests = self.named(select.condition, indexing or select.lazy)
        then = partial(self.value, select.then, indexing)
        otherwise = partial(self.value, select.otherwise, indexing)
        if select.lazy and len(tests) == 1:
            return self._branch(tests[0], then, otherwise, select.dtype)
        tests = tests * (select.dtype.lanes // len(tests))
        return [self.choose(*lanes) for lanes in zip(tests, then(), otherwise(), strict=True)]

    def choose(self, test: Lane, then: Lane, otherwise: Lane) -> Lane:
        text = f"{then.code} if {test.code} else {otherwise.code}"
        if test.doubtful:
            text = f"{test.code} if {self.operators.is_undefined(test)} else {text}"
        return self.code.shortened(_either(f"({text})", test, then, otherwise))

    def _logical(self, expr: ir.Binary, indexing: bool) -> Lanes:
        """TVM's LLVM code evaluates both sides. Its CUDA has C's `&&` and `||`."""
        [test] = self.named(expr.left, indexing)
        right = partial(self.value, expr.right, indexing)
        if not self.on_gpu:
            [other] = self.named(expr.right, indexing)
            arms = (other, literal(0)) if expr.op is Op.AND else (literal(1), other)
            return [self.choose(test, *arms)]
        if expr.op is Op.AND:
            return self._branch(test, right, lambda: [literal(0)], ir.BOOL)
        return self._branch(test, lambda: [literal(1)], right, ir.BOOL)

    def _branch(
        self, test: Lane, then: Callable[[], Lanes], otherwise: Callable[[], Lanes], dtype: ir.DType
    ) -> Lanes:
        code, arms = self.code, list[Lanes]()
        names = [Lane(code.fresh()) for _ in range(dtype.lanes)]

        def returning(arm: Callable[[], Lanes]) -> None:
            arms.append(arm())
            code.line(f"return {listed(arms[-1])}")

        if test.doubtful:
            undefined = self.operators.is_undefined(test)
            code.line(f"if {undefined}: {listed(names)}= {listed([test] * len(names))}")
        first = f"{'elif' if test.doubtful else 'if'} {test.code}"
        for header, arm in ((first, then), ("else", otherwise)):
            with code.suite(header):
                if code.crowded:
                    code.line(f"{listed(names)}= {code.outlined(partial(returning, arm))}")
                    continue
                arms.append(arm())
                for name, lane in zip(names, arms[-1], strict=True):
                    code.line(f"{name.code} = {lane.code}")
        return [_either(name.code, test, a, b) for name, a, b in zip(names, *arms, strict=True)]

    # Memory

    def layout(self, buffer: ir.Buffer) -> Layout:
        """A view that no statement declares is evaluated where it is used."""
        if buffer in self.layouts:
            return self.layouts[buffer]

        def evaluated(exprs: Sequence[ir.Expr]) -> tuple[Lane, ...]:
            return tuple(self.named(expr, indexing=True)[0] for expr in exprs)

        shape = None if buffer.shape is None else evaluated(buffer.shape)
        strides = evaluated(buffer.strides) if buffer.strides else self.row_major(shape or ())
        return Layout(shape, strides, evaluated([buffer.offset or build.const(0)])[0])

    def row_major(self, shape: Sequence[Lane]) -> tuple[Lane, ...]:
        strides = [literal(1)]
        for extent in reversed(shape):
            strides.append(self.code.named(self.operators.exact(Op.MUL, extent, strides[-1])))
        return tuple(reversed(strides[:-1]))

    def each_element(self, access: Access, use: Callable[[int, Location], None]) -> None:
        """Call `use` where each lane of the index, if its mask is set, has been checked."""
        buffer = access.buffer
        if buffer.storage not in self.memories:
            raise TirlintError(f"cannot run this kernel: the memory of `{buffer.name}` is unknown")
        layout = self.layout(buffer)
        indices = [self.value(index, indexing=True) for index in access.indices]
        mask = self.named(access.mask, indexing=True) if access.mask else None
        for lane in range(max(map(len, indices), default=1)):
            subscripts = [index[lane % len(index)] for index in indices]
            with self.code.suite(f"if {mask[lane % len(mask)].code}") if mask else nullcontext():
                memory = self.memories[buffer.storage]
                at = self.accesses.locate(access, memory, layout, subscripts)
                if lane == 0:
                    self.begin_access(at)
                use(lane, at)

    def _load(self, load: ir.Load) -> Lanes:
        lanes: Lanes = []
        if load.mask is None:
            self.each_element(load, lambda _, at: lanes.extend(self.accesses.read(at)))
            return lanes
        zero, width = self.operators.number(0, load.dtype).code, load.buffer.dtype.lanes
        for _ in range(load.dtype.lanes):
            lanes.append(self.operators.any_value(self.code.assign(zero), load.dtype, True))

        def fill(lane: int, at: Location) -> None:
            targets = lanes[lane * width : (lane + 1) * width]
            self.code.line(f"{listed(targets)}= {listed(self.accesses.read(at))}")

        self.each_element(load, fill)
        return lanes


def _either(text: str, test: Lane, a: Lane, b: Lane) -> Lane:
    doubtful = test.doubtful or a.doubtful or b.doubtful
    return Lane(text, min(a.low, b.low), max(a.high, b.high), doubtful)

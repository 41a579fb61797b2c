"""What finished statements store, lane by lane, with lets and registers seen through.

Any statement or vector operation that is not understood here is refused.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile

from tirlint import ir
from tirlint.ir import Body, Expr, Op, build, trees
from tirlint.ir.expressions import LANE, operands
from tirlint.optimizer import folding
from tirlint.optimizer.indexes import linear
from tirlint.optimizer.legality.values import Ranges, require, unproved
from tirlint.optimizer.nests import Loop, elements

FORM = "the new nest has the planned form"
_DOTS = {"llvm.aarch64.neon.sdot": ir.INT32, "llvm.aarch64.neon.udot": ir.DType("uint", 32)}


@dataclass(frozen=True, slots=True)
class LoopContext:
    """The loops around some statements, and what the statements' variables stand for."""

    ranges: Ranges = field(default_factory=dict)
    values: Mapping[ir.Var, Expr] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Chain:
    """`total = start`, and then `total = step` in the loops, where the guards hold."""

    total: Expr
    start: Expr
    loops: tuple[Loop, ...]
    guards: tuple[Expr, ...]
    step: Expr


@dataclass(frozen=True, slots=True)
class Write:
    """One store, at each point of `ranges`. Its value may mention the end of one chain."""

    buffer: ir.Buffer
    cell: Expr
    value: Expr
    ranges: Ranges
    chain: Chain | None
    parallel: bool


def half_of(word: Expr, dtype: ir.DType) -> Expr:
    """Either half of a word."""
    return ir.Call("half", (word,), dtype)


def dot_of(first: Expr, second: Expr, dtype: ir.DType) -> Expr:
    """The sum of the products of two words' bytes, which are signed if `dtype` is."""
    return ir.Call("dot", (first, second), dtype)


def declared(body: Body) -> tuple[list[ir.Buffer], Body]:
    """The scratch that the statements first allocate, and the statements after that."""
    head = takewhile(lambda stmt: isinstance(stmt, ir.Declare), body)
    buffers = [declare.buffer for declare in trees.find(ir.Declare, *head)]
    allocated = all(buffer.origin is ir.Origin.ALLOCATED for buffer in buffers)
    require(allocated and len(buffers) < len(body), FORM)
    return buffers, body[len(buffers) :]


def stages_in(body: Sequence[ir.Stmt], count: int) -> list[Body]:
    stages = [stmt.body for stmt in body if isinstance(stmt, ir.Scope)]
    require(len(stages) == len(body) == count, FORM)
    return stages


def writes_of(body: Body, context: LoopContext) -> list[Write]:
    return list(_Reader(context).read(body, {}, parallel=False))


class _Reader:
    def __init__(self, context: LoopContext) -> None:
        self.around, self.values = context.ranges, dict(context.values)
        self.registers: dict[ir.Buffer, dict[int, Expr]] = {}
        self.chains: dict[Expr, Chain] = {}

    def read(self, body: Body, ranges: Ranges, *, parallel: bool) -> Iterator[Write]:
        known, live = set(self.values), set(self.registers)
        for stmt in body:
            match stmt:
                case ir.Declare(buffer) if buffer.origin is ir.Origin.ALLOCATED:
                    self.registers[buffer] = {}
                case ir.Store(buffer) if buffer not in self.registers:
                    yield self._write(stmt, ranges, parallel)
                case ir.Let() | ir.Store():
                    self._assign(stmt)
                case _ if any(s.buffer in self.registers for s in trees.find(ir.Store, stmt)):
                    self._reduce(stmt)
                case ir.For(var, start, stop, inside, kind, step=None):
                    forks = kind is ir.LoopKind.PARALLEL
                    require(forks or kind is ir.LoopKind.SERIAL, FORM)
                    if values := range(self._constant(start), self._constant(stop)):
                        self.values[var] = own = replace(var)
                        inner = {**ranges, own: values}
                        yield from self.read(inside, inner, parallel=parallel or forks)
                        del self.values[var]
                case ir.If(condition, then, otherwise):
                    taken = then if self._constant(condition) else otherwise
                    yield from self.read(taken, ranges, parallel=parallel)
                case _:
                    raise unproved(FORM)
        self.values = {var: self.values[var] for var in known}
        self.registers = {buffer: self.registers[buffer] for buffer in live}

    def _write(self, store: ir.Store, ranges: Ranges, parallel: bool) -> Write:
        (index,), lanes = store.indices, store.value.dtype.lanes
        fits = build.load(store.buffer, [index]).dtype == store.value.dtype
        require(fits and store.mask is None, FORM)
        cell, value = self._lane(index), self._lane(store.value)
        chains = [self.chains[call] for call in trees.find(ir.Call, value) if call in self.chains]
        ranges = {**ranges, LANE: range(lanes)}
        return Write(store.buffer, cell, value, ranges, next(iter(chains), None), parallel)

    def _assign(self, stmt: ir.Stmt) -> None:
        match stmt:
            case ir.Let(var, value) if var.dtype == value.dtype:
                self.values[var] = self._lane(value)
            case ir.Store(buffer, (index,), value, None) if buffer in self.registers:
                slot = self._constant(index)
                require(0 <= slot < elements(buffer) and value.dtype == buffer.dtype, FORM)
                self.registers[buffer][slot] = self._lane(value)
            case _:
                raise unproved(FORM)

    def _reduce(self, stmt: ir.Stmt) -> None:
        """Run the innermost body once, with a name for what each register holds."""
        body: Body = (stmt,)
        loops, guards, before = list[Loop](), list[Expr](), dict(self.values)
        while len(body) == 1 and not isinstance(body[0], ir.Store):
            match body[0]:
                case ir.For(var, start, stop, body, ir.LoopKind.SERIAL, step=None):
                    loops.append(Loop(replace(var), self._lane(start), self._lane(stop)))
                    self.values[var] = loops[-1].var
                case ir.If(condition, body, ()):
                    guards.append(self._lane(condition))
                case _:
                    raise unproved(FORM)
        starts: dict[tuple[ir.Buffer, int], tuple[Expr, Expr]] = {}
        for buffer, held in self.registers.items():
            for slot, start in held.items():
                number = build.const(len(self.chains) + len(starts))
                total: Expr = ir.Call("total", (number,), start.dtype)
                held[slot] = total
                starts[buffer, slot] = total, start
        for inner in body:
            self._assign(inner)
        require(len(starts) == sum(map(len, self.registers.values())), FORM)
        for (buffer, slot), (total, start) in starts.items():
            step, self.registers[buffer][slot] = self.registers[buffer][slot], total
            self.chains[total] = Chain(total, start, tuple(loops), tuple(guards), step)
        self.values = before

    def _constant(self, expr: Expr) -> int:
        if isinstance(value := self._lane(expr), ir.Const):
            return int(value.value)
        form = linear(value)
        require(not form.terms, FORM)
        return form.constant

    def _lane(self, expr: Expr) -> Expr:
        """The lane numbered `LANE`."""
        element = expr.dtype.element
        match expr:
            case ir.Const() | ir.Text():
                return expr
            case ir.Var():
                require(expr in self.values or expr.dtype.is_float, "each variable is bound")
                return self.values.get(expr, expr)
            case ir.Load(buffer, (index,), mask=None) if buffer in self.registers:
                held, slot = self.registers[buffer], self._constant(index)
                require(slot in held, "each accumulator is started")
                return held[slot]
            case ir.Ramp(base, stride):
                return build.add(self._lane(base), build.mul(LANE, self._lane(stride)))
            case ir.Broadcast(value) if value.dtype.lanes == 1:
                return self._lane(value)
            case ir.Shuffle((vector,), lanes) if len(set(lanes)) == 1:
                require(lanes[0] < vector.dtype.lanes, FORM)
                return trees.substitute(self._lane(vector), {LANE: build.const(lanes[0])})
            case ir.Call():
                return self._call(expr)
            case ir.Select(condition, then, otherwise, lazy=lazy):
                if isinstance(test := self._lane(condition), ir.Const):
                    return self._lane(then if test.value else otherwise)
                return ir.Select(test, self._lane(then), self._lane(otherwise), element, lazy)
            case ir.Binary(op, left, right):
                require(folding.shielded(expr) is expr, "TVM folds no infinity or NaN away")
                return self._binary(op, self._lane(left), self._lane(right), element)
            case ir.Load() | ir.Cast() | ir.Not():
                return replace(self._below(expr), dtype=element)
        raise unproved(FORM)

    def _call(self, call: ir.Call) -> Expr:
        element, is_vector = call.dtype.element, call.dtype.lanes > 1
        if (value := folding.unshielded(call)) is not None:
            return self._lane(value)
        match call.name, call.args:
            case "reinterpret", (ir.Broadcast(word),) if word.dtype.bits == 2 * element.bits:
                return half_of(self._lane(word), element)
            case "call_llvm_pure_intrin", (ir.Text(name), total, first, second) if is_vector:
                require(_DOTS.get(name) == element, FORM)
                first, second = self._word(first, call.dtype), self._word(second, call.dtype)
                more = dot_of(first, second, element)
                return ir.Binary(Op.ADD, self._lane(total), more, element)
        require(not is_vector, FORM)
        return self._below(call)

    def _below(self, expr: Expr) -> Expr:
        return trees.with_children(expr, map(self._lane, operands(expr)))

    def _binary(self, op: Op, left: Expr, right: Expr, dtype: ir.DType) -> Expr:
        """A test for the last block is decided by the block's range."""
        if op is Op.LT and isinstance(right, ir.Const) and left.dtype == ir.INT32:
            if isinstance(left, ir.Const):
                return build.lt(left, right)
            numbers = self.around.get(left) if isinstance(left, ir.Var) else None
            if numbers and numbers.stop <= right.value:
                return build.TRUE
        return ir.Binary(op, left, right, dtype)

    def _word(self, octets: Expr, sums: ir.DType) -> Expr:
        words, bytes_ = ir.DType("uint", 32, sums.lanes), ir.DType(sums.kind, 8, sums.bytes)
        match octets:
            case ir.Call("reinterpret", (value,), dtype) if (value.dtype, dtype) == (words, bytes_):
                return self._lane(value)
        raise unproved(FORM)

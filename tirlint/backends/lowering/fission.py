"""Run a GPU kernel on one processor: cut the thread loops at each barrier.

    for t:                      for t: a(t)
        a(t); barrier    ->     for t: b(t)
        b(t)

Whatever a thread keeps across a cut gets one copy for each thread.
"""

from __future__ import annotations

from dataclasses import replace

from tirlint import ir
from tirlint.backends.externs import text_of
from tirlint.backends.lowering import bodies
from tirlint.backends.lowering.bodies import length, load, store
from tirlint.backends.lowering.launch import Launch, nested
from tirlint.elaboration.refusals import cannot_run
from tirlint.ir import Op, build, calls, trees
from tirlint.ir.expressions import own_expressions, reads_memory
from tirlint.ir.intrinsics import WARP_SIZE
from tirlint.ir.threads import is_hardware_thread

# The messages of the assertions that checked source gains.
DIVERGENCE = "only some of the block's threads reach this barrier"
OUTSIDE_MASK = "a lane calls a shuffle whose mask leaves it out"

_Context = tuple[ir.Let | ir.Expr, ...]
"""The lets that a thread works out again after each cut, and the conditions it is under."""


def serialized(body: ir.Body, checked: bool) -> ir.Body:
    done: list[ir.Stmt] = []
    for stmt in body:
        if is_hardware_thread(stmt):
            done += _Cutter(Launch.of(stmt), checked).loops()
        else:
            done.append(trees.with_bodies(stmt, lambda inner: serialized(inner, checked)))
    return tuple(done)


def _serial(loops: tuple[ir.For, ...]) -> tuple[ir.For, ...]:
    return tuple(replace(loop, kind=ir.LoopKind.SERIAL, thread="") for loop in loops)


class _Cutter:
    def __init__(self, launch: Launch, checked: bool) -> None:
        self.launch, self.checked = launch, checked
        self.varying = {loop.var for loop in launch.threads}
        self.copies: dict[ir.Buffer, ir.Buffer] = {}

    def loops(self) -> ir.Body:
        launch = self.launch
        for jump in trees.find(ir.Jump, *launch.body):
            if jump.kind == "return":
                raise cannot_run("`return` inside a thread loop as C", jump)
        run = self._cut if bodies.synchronizes(*launch.body) else self._each
        block = trees.transform(run(launch.body, ()), self._own_copy)
        return nested(_serial(launch.blocks), (*launch.shared, *block))

    def _each(self, body: ir.Body, context: _Context) -> ir.Body:
        """A loop in which every thread runs `body`."""
        if not body:
            return ()
        for entry in reversed(context):
            body = (entry, *body) if isinstance(entry, ir.Let) else build.guarded(entry, body)
        return nested(_serial(self.launch.threads), body)

    def _is_uniform(self, *exprs: ir.Expr) -> bool:
        return not any(reads_memory(e) or trees.mentions(e, self.varying) for e in exprs)

    def _cut(self, body: ir.Body, context: _Context) -> ir.Body:
        done: list[ir.Stmt] = []
        phase: list[ir.Stmt] = []
        entered = context
        todo = list(reversed(body))
        while todo:
            stmt = todo.pop()
            if simpler := self._simplified(stmt):
                todo += reversed(simpler)
            elif isinstance(stmt, ir.Declare):
                done.append(self._for_each_thread(stmt))
            elif isinstance(stmt, ir.Let) and self._is_uniform(stmt.value):
                done.append(stmt)
            elif isinstance(stmt, ir.Let):
                self.varying.add(stmt.var)
                phase.append(stmt)
                context = (*context, stmt)
            elif bodies.synchronizes(stmt):
                done += [*self._each(tuple(phase), entered), *self._meet(stmt, context)]
                phase, entered = [], context
            elif any(trees.find(ir.Jump, stmt)) and not isinstance(stmt, ir.For | ir.While):
                raise cannot_run("a jump out of a loop that holds a barrier as C", stmt)
            else:
                phase.append(stmt)
        return (*done, *self._each(tuple(phase), entered))

    def _simplified(self, stmt: ir.Stmt) -> ir.Body:
        """The statement in terms of simpler ones, or nothing if it is simple enough."""
        own, waits = own_expressions(stmt), bodies.synchronizes(stmt)
        for call in trees.find(ir.Call, *own):
            if call.name.startswith("tvm_warp_shuffle"):
                return self._shuffle(stmt, call)
        match stmt:
            case ir.Let(var, value) if reads_memory(value) and not self._is_saved(value):
                saving, saved = _saved(var.name, value)
                return (*saving, replace(stmt, value=saved))
            case ir.If(condition) if waits and reads_memory(condition):
                taken = ir.Var("taken", ir.BOOL)
                return ir.Let(taken, condition), replace(stmt, condition=taken)
            case ir.For(var, start, stop) if waits and not self._is_uniform(*own):
                counter, end = build.scratch(var.name, var.dtype), ir.Var("end", stop.dtype)
                advance = store(counter, build.add(var, stmt.step or 1))
                steps = (ir.Let(var, load(counter)), *stmt.body, advance)
                loop = ir.While(build.lt(load(counter), end), steps)
                return ir.Declare(counter), store(counter, start), ir.Let(end, stop), loop
        return ()

    def _is_saved(self, value: ir.Expr) -> bool:
        return isinstance(value, ir.Load) and value.buffer.scope == "saved"

    def _shuffle(self, stmt: ir.Stmt, call: ir.Call) -> ir.Body:
        mask, value, amount, width, *_ = call.args
        rank = self.launch.rank
        amount, width = build.cast(amount, rank.dtype), build.cast(width, rank.dtype)
        own = build.floormod(rank, width)
        source = {
            "tvm_warp_shuffle": build.floormod(amount, width),
            "tvm_warp_shuffle_down": build.add(own, amount),
            "tvm_warp_shuffle_up": build.sub(own, amount),
            "tvm_warp_shuffle_xor": build.binary(Op.BITXOR, own, amount),
        }[call.name]
        other = build.add(build.sub(rank, own), source)
        inside = [build.le(0, source), build.lt(source, width), build.lt(other, self.launch.size)]
        other = build.select(build.all_of(inside), other, rank)
        offered = build.scratch("offered", value.dtype, self.launch.size, "block")
        received = ir.Var("received", value.dtype)
        own_bit = build.binary(
            Op.SHR, mask, build.cast(build.floormod(rank, WARP_SIZE), mask.dtype)
        )
        is_named = build.ne(build.binary(Op.BITAND, own_bit, 1), 0)
        return (
            *([ir.Assert(is_named, OUTSIDE_MASK, span=call.span)] if self.checked else []),
            ir.Declare(offered),
            store(offered, value, rank),
            bodies.barrier("warp"),
            ir.Let(received, load(offered, other)),
            trees.substitute(stmt, {call: received}),
        )

    def _meet(self, stmt: ir.Stmt, context: _Context) -> ir.Body:
        """A barrier, or a statement with one inside."""
        match stmt:
            case ir.If(condition, then, otherwise) if not self._is_uniform(condition):
                taken = self._cut(then, (*context, condition))
                return taken + self._cut(otherwise, (*context, build.negate(condition)))
            case ir.While(condition, body):
                going, anyone = (build.scratch(x, ir.BOOL) for x in ("going", "anyone_going"))
                test = (store(going, condition), ir.If(load(going), (store(anyone, build.TRUE),)))
                poll = (store(anyone, build.FALSE), *self._each(test, context))
                steps = (*self._cut(body, (*context, load(going))), *poll)
                declared = self._for_each_thread(ir.Declare(going)), ir.Declare(anyone)
                return (*declared, *poll, ir.While(load(anyone), steps))
            case ir.Evaluate(ir.Call() as call) if calls.is_barrier(call):
                conditional = any(not isinstance(entry, ir.Let) for entry in context)
                if not (self.checked and conditional and text_of(call) != "warp"):
                    return ()
                arrived = build.scratch("arrived", ir.INT32)
                count = self._each((store(arrived, build.add(load(arrived), 1)),), context)
                agree = build.eq(build.floormod(load(arrived), self.launch.size), 0)
                check = ir.Assert(agree, DIVERGENCE, span=stmt.span)
                return ir.Declare(arrived), store(arrived, build.const(0)), *count, check
        return (trees.with_bodies(stmt, lambda inner: self._cut(inner, context)),)

    def _for_each_thread(self, declare: ir.Declare) -> ir.Declare:
        buffer = declare.buffer
        if buffer.scope == "block" or declare.contents or declare.pointer:
            return declare
        if not self._is_uniform(length(buffer)):
            raise cannot_run(f"`{buffer.name}` as C: its size differs by thread", declare)
        self.copies[buffer] = replace(buffer, shape=(build.mul(length(buffer), self.launch.size),))
        return replace(declare, buffer=self.copies[buffer])

    def _own_copy(self, node: ir.Node) -> ir.Node:
        if not isinstance(node, ir.Load | ir.Store) or node.buffer.storage not in self.copies:
            return node
        buffer, (index,) = node.buffer, node.indices
        wide = self.copies[buffer.storage]
        if buffer.base is not None:
            size = build.mul(length(buffer), self.launch.size)
            wide = self.copies.setdefault(buffer, replace(buffer, shape=(size,), base=wide))
        start = build.mul(self.launch.rank, length(buffer))
        if isinstance(index, ir.Ramp) and index.base.dtype.lanes == 1:
            index = build.ramp(build.add(start, index.base), index.stride, index.dtype.lanes)
        else:
            index = build.add(start, index)
        return replace(node, buffer=wide, indices=(index,))


def _saved(name: str, value: ir.Expr) -> tuple[ir.Body, ir.Load]:
    """Statements that keep a value in memory, and the load that gets it back."""
    lanes = value.dtype.lanes
    cell = build.scratch(f"{name}_saved", value.dtype.element, lanes, "saved")
    index = build.const(0) if lanes == 1 else build.ramp(build.const(0), 1, lanes)
    return (ir.Declare(cell), store(cell, value, index)), load(cell, index)

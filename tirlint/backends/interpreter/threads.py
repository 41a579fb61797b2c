"""Thread loops. Every thread of a launch runs its whole body, as on a GPU.

Block form prints no barriers, so there each store to memory that threads share gets one on either
side, and the threads of a cross-thread reduction take turns.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial, reduce
from itertools import product

from tirlint import ir
from tirlint.backends.interpreter.code import Lane, listed, literal
from tirlint.backends.interpreter.expressions import Lanes
from tirlint.backends.interpreter.faults import Returned
from tirlint.backends.interpreter.launches import (
    LaunchGrid,
    Tags,
    expanded,
    is_thread_loop,
    is_virtual,
    plan_launch,
)
from tirlint.backends.interpreter.memory import Storage, shared_cells
from tirlint.backends.interpreter.races import OTHER_THREAD
from tirlint.backends.interpreter.scheduler import Meeting, ThreadBlock
from tirlint.backends.interpreter.statements import Statements
from tirlint.backends.lowering.bodies import storages_outside
from tirlint.elaboration.reducers import reducer_in
from tirlint.errors import TirlintError
from tirlint.ir import Op, build, calls, trees


class Threads(Statements):
    def __init__(self, function: ir.Function, seconds: float, infer_barriers: bool | None) -> None:
        super().__init__(function, seconds)
        self._on_host = storages_outside(function.body, is_thread_loop)
        self._infer_barriers = infer_barriers
        self._volatile = _volatile_storages(function)
        self.launch: LaunchGrid | None = None
        self._ids: dict[str, Lane] = {}
        self._extents: dict[str, Lane] = {}
        self._bound: Tags = ()  # The tags of the enclosing loops.
        self._block_memory = ""
        self._waits = 0  # How many inferred barriers have been written.
        self.taking_turns = False

    @property
    def on_gpu(self) -> bool:
        return self.launch is not None

    def loop(self, loop: ir.For) -> None:
        if not is_thread_loop(loop):
            super().loop(loop)
        elif self.launch is None:
            self._start(loop, plan_launch(loop, self._on_host, self._infer_barriers))
        else:
            self._bind_thread(loop)

    def is_unordered(self, loop: ir.For) -> bool:
        return self.launch is None and super().is_unordered(loop)

    # Launching

    def _start(self, root: ir.For, launch: LaunchGrid) -> None:
        code = self.code
        self._extents = {tag: self._extent(loops, launch) for tag, loops in launch.loops.items()}
        self._ids = {
            tag: Lane(code.fresh(), 0, max(extent.high - 1, 0))
            for tag, extent in self._extents.items()
        }
        around, self.iterations, self.launch = self.iterations, [], launch
        with self.watching(root), self._for_each(launch.blocks, "a thread of another block"):
            self.check_time(root)
            self._block_memory = code.assign("{}")
            ids = [self._ids[tag].code for tag in launch.threads]
            thread, waits = code.function(partial(self.thread, root, launch), *ids)
            if waits:
                extents = [self._extents[tag] for tag in launch.threads]
                real = [self._extents[t].code for t in launch.threads if not is_virtual(t)]
                shape = f"({listed(extents)})", " * ".join(["1", *real])
                code.line(f"{code.call(ThreadBlock, code.refer(self.clock), *shape)}.run({thread})")
            else:
                start = code.assign(thread)
                with self._for_each(launch.threads, OTHER_THREAD):
                    code.line(f"try: {start}({', '.join(ids)})")
                    code.line(f"except {code.refer(Returned)}: pass")
        self.iterations, self.launch = around, None

    def _extent(self, loops: list[ir.For], launch: LaunchGrid) -> Lane:
        extents = [expanded(build.sub(loop.stop, loop.start), launch.lets) for loop in loops]
        inside = {loop.var for loop in trees.find(ir.For, *next(iter(launch.loops.values())))}
        if inside.intersection(trees.variables(*extents)):
            raise TirlintError(f"cannot run this kernel: the extent of {loops[0].thread} varies")
        lanes = [self.index(extent) for extent in extents]
        return self.code.named(reduce(partial(self.operators.exact, Op.MAX), lanes, literal(0)))

    @contextmanager
    def _for_each(self, tags: Tags, other: str) -> Iterator[None]:
        points = self.code.call(product, *(f"range({self._extents[tag].code})" for tag in tags))
        ids = listed([self._ids[tag] for tag in tags])
        with self.code.suite(f"for ({ids}) in {self.unordered(points, other)}"):
            yield

    def thread(self, root: ir.For, launch: LaunchGrid) -> None:
        for storage in launch.copies:
            if storage in self.memories:
                self.allocate(storage, self.memories[storage].size)
        self._bind_thread(root)

    def _bind_thread(self, loop: ir.For) -> None:
        exact, number = self.operators.exact, self._ids[loop.thread]
        start = self.index(loop.start)
        extent = exact(Op.SUB, self.index(loop.stop), start)
        around, self._bound = self._bound, (*self._bound, loop.thread)
        with ExitStack() as guard:
            if number.high >= extent.low:
                guard.enter_context(self.code.suite(f"if {number.code} < {extent.code}"))
            self.variables[loop.var] = [self.code.named(exact(Op.ADD, number, start))]
            self.body(loop.body)
        self._bound = around

    def allocate(self, storage: ir.Buffer, size: Lane) -> None:
        if self.launch is None or self.launch.is_private(storage):
            super().allocate(storage, size)
            return
        code = self.code
        key = str(next(self.sites)), listed([self._ids[t] for t in self.launch.copies[storage]])
        cells, history = code.fresh(), code.fresh()
        code.line(f"{cells}, {history} = {code.call(shared_cells, self._block_memory, *key)}")
        self.memories[storage] = Storage(cells, size, self.cell_type(storage), history)

    # Waiting

    def meet(self, meeting: Meeting, node: ir.Node | None = None, offer: str = "None") -> str:
        """An expression that waits for the other threads, and gives the meeting's reply."""
        place = f"({''.join(self.iterations)}{next(self.sites)},)"
        return f"(yield {place}, {self.code.refer(meeting)}, {self.code.refer(node)}, {offer})"

    def catch_up(self) -> None:
        self._waits += 1
        self.code.line(self.meet(ThreadBlock.catch_up))

    def body(self, body: ir.Body) -> None:
        """A thread that skips a barrier inside a statement must still wait at its end."""
        for statement in body:
            waits = self._waits
            self.statement(statement)
            only_nests = isinstance(statement, ir.Scope) or _always_runs(statement)
            if self.launch and self._waits > waits and not only_nests:
                self.catch_up()

    def store(self, store: ir.Store) -> None:
        launch, storage = self.launch, store.buffer.storage
        if launch is None or launch.is_private(storage):
            super().store(store)
        elif (
            storage in self._volatile and not self.taking_turns
        ):  # Old reductions count on a warp's moving in step.
            lanes = self.named(store.value)
            self.code.line(self.meet(ThreadBlock.warp_barrier))
            self.write(store, lanes)
            self.code.line(self.meet(ThreadBlock.warp_barrier))
        else:
            # Block form means a statement once, however many threads it leaves idle.
            busy = (*self._bound, *launch.copies.get(storage, ()))
            idle = [self._ids[tag] for tag in launch.threads if tag not in busy]
            idle = [lane for lane in idle if launch.block_form and lane.high > 0]
            shared = storage in launch.copies and launch.infers_barriers
            if (shared or idle) and not self.taking_turns:
                self.catch_up()
            with ExitStack() as guard:
                if idle:
                    guard.enter_context(self.code.suite(f"if not any(({listed(idle)}))"))
                super().store(store)

    def block(self, block: ir.Block) -> None:
        if self.launch is None or block not in self.launch.reductions or self.taking_turns:
            super().block(block)
            return
        self.catch_up()
        watched = {s: self.memories[s] for s in trees.stored(block) if s in self.memories}
        self.memories.update({s: replace(memory, history=None) for s, memory in watched.items()})
        self.taking_turns = True
        super().block(block)
        self.taking_turns = False
        self.memories.update(watched)

    def call(self, call: ir.Call, indexing: bool) -> Lanes:
        code = self.code
        match call.name, call.args:
            case "tvm_storage_sync", _ if self.launch is None:
                pass
            case "tvm_storage_sync", [ir.Text("warp"), *_]:
                code.line(self.meet(ThreadBlock.warp_barrier))
            case "tvm_storage_sync", [ir.Text("global" | "cluster"), *_]:
                raise TirlintError("cannot run a barrier across blocks")
            case "tvm_storage_sync", _:
                code.line(self.meet(ThreadBlock.barrier, call))
            case "tvm_warp_activemask", _ if self.launch:
                return [Lane(code.assign(self.meet(ThreadBlock.active_mask)), 0, 2**32 - 1)]
            case name, [mask, value, operand, width, *_] if name in calls.WARP and self.launch:
                operands = listed([self.index(x) for x in (mask, operand, width)])
                offer = f"(({listed(self.value(value))}), {operands})"
                return self.receive(self.meet(ThreadBlock.shuffle, call, offer), value.dtype)
            case "tvm_thread_allreduce", [ir.Const(int(count)), *_] if self.launch:
                self._all_reduce(call, count, self.launch)
            case _:
                return super().call(call, indexing)
        return [literal(0)]

    def _all_reduce(self, call: ir.Call, count: int, launch: LaunchGrid) -> None:
        """After the count come that many values, a condition, the destinations and the threads."""
        values, (condition, *rest) = call.args[1 : count + 1], call.args[count + 1 :]
        combine, identities = reducer_in(self.scopes[::-1], [v.dtype for v in values], call)
        operands = [ir.Var("operand", value.dtype) for value in values * 2]
        names = [self.code.fresh() for _ in operands]
        for var, name in zip(operands, names, strict=True):
            self.variables[var] = [self.operators.any_value(name, var.dtype, doubtful=True)]

        def combiner() -> None:
            results = [self.value(x)[0] for x in combine(operands[:count], operands[count:])]
            self.code.line(f"return {listed(results)}")

        across = trees.variables(*(expanded(thread, launch.lets) for thread in rest[count:]))
        apart = [t for t in launch.threads if all(x.var not in across for x in launch.loops[t])]
        pairs = zip(values, identities, strict=True)
        shares = [self.value(build.select(condition, *pair))[0] for pair in pairs]
        group = listed([self._ids[tag] for tag in apart])
        offer = f"(({group}), ({listed(shares)}), {self.code.function(combiner, *names)[0]})"
        totals = self.code.assign(self.meet(ThreadBlock.all_reduce, call, offer))
        for n, cell in enumerate(next(trees.find(ir.Load, x)) for x in rest[:count]):
            total = self.operators.any_value(f"{totals}[{n}]", cell.dtype, doubtful=True)
            self.write(ir.Store(cell.buffer, cell.indices, cell, span=cell.span), [total])

    def receive(self, reply: str, dtype: ir.DType) -> Lanes:
        names = [self.code.fresh() for _ in range(dtype.lanes)]
        lanes = [self.operators.any_value(name, dtype, doubtful=True) for name in names]
        self.code.line(f"{listed(lanes)}= {reply}")
        return lanes


def _always_runs(statement: ir.Stmt) -> bool:
    """Whether it is a loop that all threads go round together, so that none skips a barrier."""
    return (
        type(statement) is ir.For
        and type(statement.stop) is type(statement.start) is ir.Const
        and not is_thread_loop(statement)
    )


def _volatile_storages(function: ir.Function) -> set[ir.Buffer]:
    scopes = [s for s in trees.find(ir.Scope, function) if "volatile_scope" in s.label]
    return {p.buffer.storage for s in scopes for p in trees.find(ir.Pointer, *s.operands)}

"""Bring thread-bound loops, in block form or lowered, to the normal form of `launch`."""

from __future__ import annotations

from dataclasses import replace

from tirlint import ir
from tirlint.arith import Facts
from tirlint.backends.lowering.barriers import with_barriers
from tirlint.backends.lowering.blocks import without_blocks
from tirlint.backends.lowering.bodies import storages_outside
from tirlint.backends.lowering.launch import Launch, binds_threads, thread_axis
from tirlint.backends.lowering.reductions import with_reductions
from tirlint.elaboration.refusals import cannot_run
from tirlint.ir import build, calls, trees
from tirlint.ir.loops import extent_of
from tirlint.ir.threads import (
    Memory,
    has_default_scope,
    is_block_index,
    is_gpu_thread,
    is_hardware_thread,
    is_shared,
    memory_of,
)
from tirlint.ir.tiles import has_root_block


def with_launches(body: ir.Body, fragment: bool) -> ir.Body:
    """Afterwards no block is left, and each outermost thread loop is a `Launch.nest`.

    Block form, and a fragment, are printed before TVM adds barriers; here they get them.
    """
    if not binds_threads(*body):
        return without_blocks(body)
    # On-chip buffers that only kernels use are declared anew in each of them.
    on_host = storages_outside(body, is_hardware_thread)
    on_chip = [
        declare
        for declare in trees.find(ir.Declare, *body)
        if not has_default_scope(declare.buffer) and declare.buffer not in on_host
    ]

    def host(body: ir.Body) -> ir.Body:
        done: list[ir.Stmt] = []
        for stmt in body:
            if is_hardware_thread(stmt):
                used = {access.buffer.storage for access in trees.accesses(stmt)}
                used -= trees.declared(stmt)
                inherited = [declare for declare in on_chip if declare.buffer in used]
                done += _Hoister(stmt, inherited, fragment).launch().nest()
            elif stmt not in on_chip:
                done.append(trees.with_bodies(stmt, host))
        return tuple(done)

    return without_blocks(host(body))


class _Hoister:
    """Replaces the thread loops of one kernel by one loop for each tag around all of it."""

    def __init__(self, kernel: ir.For, inherited: list[ir.Declare], fragment: bool) -> None:
        self.kernel, self.inherited = kernel, inherited
        self.loops = [loop for loop in trees.find(ir.For, kernel) if is_hardware_thread(loop)]
        tags = sorted({"blockIdx.x", "threadIdx.x", *(loop.thread for loop in self.loops)})
        self.axes = {tag: self._axis(tag) for tag in reversed(tags)}
        self.shared: list[ir.Declare] = []
        self.private: set[ir.Buffer] = set()
        early = fragment or not all(loop.launched for loop in self.loops)
        self.needs_barriers = early and not any(map(calls.is_barrier, trees.walk(kernel)))
        self.needs_barriers |= has_root_block(kernel)
        self.independent: dict[ir.Node, ir.For] = {}

    def _axis(self, tag: str) -> ir.For:
        inner = {node.var for node in trees.walk(self.kernel) if isinstance(node, trees.BINDERS)}
        sizes: dict[object, ir.Expr] = {}
        for loop in (loop for loop in self.loops if loop.thread == tag):
            size = extent_of(loop)
            if (known := Facts().constant(size)) is not None:
                size = build.const(known, loop.var.dtype)
            elif not inner.isdisjoint(trees.variables(size)) or trees.accesses(size):
                raise cannot_run(f"`{tag}` with an extent that is not known at launch", loop)
            sizes[trees.key(size)] = size
        most, *others = sizes.values() or [build.const(1)]
        for size in others:
            most = build.maximum(most, size)
        return thread_axis(tag, most)

    def launch(self) -> Launch:
        self._note_independent((self.kernel,))
        body = self._body((*self.inherited, self.kernel), frozenset())
        blocks = tuple(filter(is_block_index, self.axes.values()))
        threads = tuple(filter(is_gpu_thread, self.axes.values()))
        launch = with_reductions(Launch(blocks, tuple(self.shared), threads, body))
        launch = replace(launch, body=without_blocks(launch.body))
        if self.needs_barriers and build.int_value(launch.size) != 1:
            return with_barriers(launch, self.independent)
        return launch

    def _note_independent(self, body: ir.Body) -> None:
        """The iterations of one thread loop do not exchange values through global memory."""
        for stmt in body:
            if isinstance(stmt, ir.For) and is_gpu_thread(stmt):
                self.independent.update(dict.fromkeys(trees.accesses(stmt), stmt))
            elif isinstance(stmt, ir.Block | ir.Scope) or (
                isinstance(stmt, ir.For) and stmt.thread
            ):
                self._note_independent(stmt.body)

    def _body(self, body: ir.Body, bound: frozenset[str]) -> ir.Body:
        done: list[ir.Stmt] = []
        for stmt in body:
            match stmt:
                case ir.For() if is_hardware_thread(stmt):
                    done += self._bound(stmt, self._body(stmt.body, bound | {stmt.thread}))
                case ir.Declare(buffer) if self._is_shared(stmt, bound):
                    self.shared.append(stmt)
                case ir.Declare(buffer):
                    self.private.add(buffer)
                    done.append(stmt)
                case ir.Store(buffer) if buffer.storage not in self.private:
                    done += self._once(stmt, bound)
                case _:
                    done.append(trees.with_bodies(stmt, lambda inner: self._body(inner, bound)))
        return tuple(done)

    def _is_shared(self, declare: ir.Declare, bound: frozenset[str]) -> bool:
        buffer = declare.buffer
        if memory_of(buffer) is Memory.WARP:
            raise cannot_run(f"`{buffer.name}`, which is in warp memory", declare)
        above_threads = not any(is_gpu_thread(self.axes[tag]) for tag in bound)
        in_memory = has_default_scope(buffer) and not buffer.scalar and not declare.contents
        return is_shared(buffer) or (in_memory and above_threads)

    def _bound(self, loop: ir.For, body: ir.Body) -> ir.Body:
        axis = self.axes[loop.thread]
        own = build.const(0) if build.int_value(axis.stop) == 1 else axis.var
        value = build.add(build.cast(own, loop.var.dtype), loop.start)
        body = (ir.Let(loop.var, build.cast(value, loop.var.dtype)), *body)
        if Facts().constant(build.sub(extent_of(loop), axis.stop)) == 0:
            return body
        return build.guarded(build.lt(axis.var, extent_of(loop)), body)

    def _once(self, store: ir.Store, bound: frozenset[str]) -> ir.Body:
        """A store outside a thread loop runs once, not once for each of its threads."""
        idle = [
            axis
            for tag, axis in self.axes.items()
            if is_gpu_thread(axis) and tag not in bound and build.int_value(axis.stop) != 1
        ]
        self.needs_barriers |= bool(idle)
        return build.guarded(build.all_of(build.eq(axis.var, 0) for axis in idle), (store,))

"""Which of a block's threads run each statement of a TileLang kernel.

Every thread runs the kernel's body, but a tile operation or a `T.Parallel` loop happens once,
shared among them by a layout that TileLang infers. So a kernel that never tells its threads apart
needs no thread loops. In any other, one thread stands for all in the shared work.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from math import prod

from tirlint import ir
from tirlint.analysis.annotations import shared_by
from tirlint.analysis.sites import Site
from tirlint.analysis.structure import Structure
from tirlint.ir import Expr, build, calls, trees
from tirlint.ir.expressions import own_expressions
from tirlint.ir.threads import AXES, is_gpu_thread, is_local
from tirlint.ir.tiles import (
    DEFAULT_THREADS,
    FRAGMENT,
    REDUCER,
    ROOT_BLOCK,
    TILE_OPERATIONS,
    is_tile_operation,
    launch_threads,
)

BY_LAYOUT = "thread_layout"
"""Whether this thread has this iteration: a call of unknown value, for where that matters."""

_ALIKE = {
    *calls.PURE, *calls.HINTS, *calls.BARRIERS, *calls.OPERANDS, *calls.OF_A_CAPTURED_TYPE,
    *TILE_OPERATIONS, "block_rank_in_cluster", "safe_value",
}  # fmt: skip
"""The calls that do the same whichever threads make them, and however many."""


def with_thread_loops(function: ir.Function) -> ir.Function:
    """A traced dump binds its threads' indexes with lets, and gives their number in the block."""

    def bound(body: ir.Body) -> ir.Body:
        root = body[-1] if body else None
        if not isinstance(root, ir.Block) or root.name != ROOT_BLOCK:
            return body
        counts = launch_threads(root) or (DEFAULT_THREADS, 1, 1)
        for place in reversed(range(len(body))):
            match body[place]:
                case ir.Let(var, ir.Call("launch_thread_idx", (ir.Const(0 | 1 | 2 as axis),))):
                    loop = ir.For(
                        var, build.const(0), build.const(counts[int(axis)]),
                        body[place + 1 :], ir.LoopKind.THREAD, f"threadIdx.{AXES[int(axis)]}",
                        span=body[place].span,
                    )  # fmt: skip
                    body = (*body[:place], loop)
        return body

    def change(node: ir.Node) -> ir.Node:
        if isinstance(node, ir.For | ir.Function | ir.Scope | ir.Block):
            return trees.with_fields(node, body=bound(node.body))
        return node

    return trees.transform(function, change)


def with_work_shared(function: ir.Function) -> ir.Function:
    kernel = Structure(function)
    new: dict[ir.Node, trees.Replacement] = {}
    for site in kernel.sites:
        if isinstance(site.stmt, ir.Block) and site.stmt.name == ROOT_BLOCK:
            new.update(_Launch(kernel, site).changes())
    return trees.substitute(function, new)


def _is_private(storage: ir.Buffer) -> bool:
    """Whether each thread has its own."""
    return is_local(storage) and storage.scope not in (FRAGMENT, REDUCER)


class _Launch:
    def __init__(self, kernel: Structure, root: Site) -> None:
        self.kernel, self.root, self.sites = kernel, root, kernel.sites_in(root)
        self.threads = [loop for loop in root.loops if is_gpu_thread(loop)]
        self.shared = list(self._outermost_shared_work())
        self.apart = [s for s in self.sites if not any(work.contains(s) for work in self.shared)]
        inner = [site.stmt for site in self.sites if isinstance(site.stmt, ir.For)]
        loops = (loop for loop in (*self.threads, *inner) if is_gpu_thread(loop))
        self.varying: set[ir.Var | ir.Buffer] = {
            x.var for x in loops if build.int_value(x.stop) != 1
        }
        self._spread_differences()

    def _outermost_shared_work(self) -> Iterator[Site]:
        done = -1
        for site in self.sites:
            statement = site.stmt
            parallel = isinstance(statement, ir.For) and statement.kind is ir.LoopKind.PARALLEL
            if site.number > done and (parallel or is_tile_operation(statement)):
                done = site.last
                storages = (buffer.storage for buffer in trees.buffers(statement))
                if parallel or not any(x.scope == "local" for x in storages):
                    yield site

    def _differs(self, *nodes: ir.Node) -> bool:
        storages = (buffer.storage for buffer in trees.buffers(*nodes))
        return not self.varying.isdisjoint([*trees.variables(*nodes), *storages])

    def _tests(self, site: Site) -> list[Expr]:
        """What decides whether it runs, within the kernel."""
        around = (outer for outer in site.ancestors() if self.root.contains(outer))
        return [test for outer in around for test in own_expressions(outer.stmt)]

    def _spread_differences(self) -> None:
        """Find all that may differ between threads. A test around shared work picks a group."""
        of_groups = {test for site in self.shared for test in self._tests(site)}
        count = 0
        while count < len(self.varying):
            count = len(self.varying)
            for site in self.apart:
                own, statement = own_expressions(site.stmt), site.stmt
                if isinstance(statement, ir.Let | ir.For) and (self._differs(*own) or _acts(site)):
                    self.varying.add(statement.var)
                elif isinstance(statement, ir.Store) and _is_private(statement.buffer.storage):
                    tests = (test for test in self._tests(site) if test not in of_groups)
                    if self._differs(*own, *tests) or _acts(site):
                        self.varying.add(statement.buffer.storage)

    @cached_property
    def _by_each(self) -> bool:
        """Whether it matters that there are several threads."""
        if any(self._differs(*own_expressions(site.stmt)) for site in self.sites):
            return True
        return any(map(_acts, self.apart)) or any(map(self._keeps_state, self.shared))

    def _keeps_state(self, work: Site) -> bool:
        """Whether an iteration leaves a value in a register for its thread's next, or for later."""
        for storage in filter(_is_private, self._carried(work)) if self.varying else ():
            first = next(store for store in self.kernel.stores_in(work) if store.storage is storage)
            for load in self.kernel.loads(storage):
                if load.site in self.apart or (
                    work.contains(load.site) and load.number < first.number
                ):
                    return True
        return False

    def changes(self) -> Iterator[tuple[ir.Node, trees.Replacement]]:
        new: dict[ir.Node, trees.Replacement] = {}
        for site in self.shared:
            work = self._counted(self._in_order(site))
            new[site.stmt] = build.guarded(self._does_it(site), (work,)) if self._by_each else work
        if self._by_each:
            for site in self.apart:
                if self._stores_for_all(site):
                    new[site.stmt] = build.guarded(self._does_it(site), (site.stmt,))
            yield from new.items()
        elif self.threads:
            zeros = {loop.var: build.const(0, loop.var.dtype) for loop in self.threads}
            unwrapped = trees.transform(
                trees.substitute(self.threads[0], new),
                lambda node: node.body if isinstance(node, ir.For) and node.var in zeros else node,
            )
            yield self.threads[0], trees.substitute(unwrapped, zeros)
        else:
            yield from new.items()

    def _carried(self, site: Site) -> set[ir.Buffer]:
        """The registers that the iterations write, and that outlive them."""
        written = (x for x in self.kernel.written_in(site) if is_local(x) and x.scope != FRAGMENT)
        return set(written) - trees.declared(site.stmt)

    def _in_order(self, site: Site) -> ir.Stmt:
        """One thread's iterations follow each other, so they may share its registers."""

        def serial(node: ir.Node) -> ir.Node:
            parallel = isinstance(node, ir.For) and node.kind is ir.LoopKind.PARALLEL
            return trees.with_fields(node, kind=ir.LoopKind.SERIAL) if parallel else node

        return trees.transform(site.stmt, serial) if self._carried(site) else site.stmt

    def _counted(self, work: ir.Stmt) -> ir.Stmt:
        """Whether all reach a barrier in the work depends on how many threads share it."""
        counts = [build.int_value(loop.stop) for loop in self.threads]
        if not isinstance(work, ir.For) or None in counts or not counts:
            return work
        waits = any(map(calls.is_barrier, trees.walk(work)))
        return replace(work, annotations=shared_by(prod(filter(None, counts)))) if waits else work

    def _stores_for_all(self, site: Site) -> bool:
        """Whether it stores to a fragment, or all threads store one value to the same place."""
        if not isinstance(site.stmt, ir.Store) or _is_private(storage := site.stmt.buffer.storage):
            return False
        return is_local(storage) or not (
            _acts(site) or self._differs(site.stmt, *self._tests(site))
        )

    def _does_it(self, site: Site) -> Expr:
        """The test for the first of the threads that reach it."""
        threads = [loop.var for loop in site.loops if is_gpu_thread(loop)]
        firsts = {var: build.const(site.facts.bounds(var)[0], var.dtype) for var in threads}
        tests = (part for guard in site.guards for part in build.conjuncts(guard.condition))
        reached = all(
            self.root.facts.prove(trees.substitute(self.kernel.expand(test), firsts)).proved
            for test in tests
            if self._differs(test)
        )
        loops = (loop for loop in site.loops if not is_gpu_thread(loop))
        differs = self._differs(site.stmt, *(loop.var for loop in loops))
        if isinstance(site.stmt, ir.Store):  # A fragment may have a copy for each thread.
            differs |= _acts(site) or self._differs(*self._tests(site))
        if not reached or differs or (site in self.shared and self._keeps_state(site)):
            return ir.Call(BY_LAYOUT, tuple(firsts), ir.BOOL, span=site.stmt.span)
        return build.all_of(build.eq(x, first) for x, first in firsts.items() if x in self.varying)


def _acts(site: Site) -> bool:
    """Whether it counts for each thread that runs it: a call, or an update of memory they share."""
    if isinstance(store := site.stmt, ir.Store) and not is_local(store.buffer):
        cell = build.load(store.buffer, store.indices)
        if any(trees.same(load.node, cell) for load in site.loads):
            return True
    return any(call.name not in _ALIKE for call in trees.find(ir.Call, *own_expressions(site.stmt)))

"""What kind of memory each storage is: who has a copy, and what else may touch it."""

from __future__ import annotations

from functools import cached_property

from tirlint import ir
from tirlint.analysis.conflicts.forks import reduced_over
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.signature import results
from tirlint.analysis.sites import Access, Site
from tirlint.analysis.structure import memoized
from tirlint.ir import calls, trees
from tirlint.ir.expressions import own_expressions
from tirlint.ir.threads import (
    Level,
    Memory,
    has_default_scope,
    is_block_index,
    is_gpu_thread,
    is_local,
    memory_of,
    tag_of,
)
from tirlint.ir.tiles import FRAGMENT

_PLAIN_SCOPES = frozenset({
    "", "global", "shared", "shared.dyn", "local", FRAGMENT, "warp",
    "wmma.matrix_a", "wmma.matrix_b", "wmma.accumulator",
})  # fmt: skip
"""Memory that starts undefined. TileLang zeroes `local.var`, and hardware fills other scopes."""


class Storages:
    """Get it by `kernel.shared(Storages)`."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel

    @cached_property
    def _handed_over(self) -> set[ir.Buffer]:
        """Those whose address goes to more than a hint."""
        kernel, found = self._kernel, set[ir.Buffer]()
        for _, call in kernel.survey.unknown_calls:
            # A scalar that only calls assign to reads as a let of itself.
            named = [x for x in map(kernel.value_of, trees.variables(call)) if type(x) is ir.Load]
            scalars = (load for load in named if load.buffer.scalar)
            found.update(buffer.storage for buffer in trees.buffers(call, *scalars))
        for site in kernel.sites if kernel.survey.escaped else ():
            match site.stmt:
                case ir.Evaluate(ir.Call(name)) if name in calls.HINTS:
                    continue
            pointers = trees.find(ir.Pointer, *own_expressions(site.stmt))
            found |= {pointer.buffer.storage for pointer in pointers} & kernel.survey.escaped
        return found

    @memoized
    def is_seen(self, storage: ir.Buffer) -> bool:
        """Whether the listed accesses are all that the function does to it."""
        declared = self._kernel.declarations.get(storage)
        unread = self._kernel.effects.unread
        if storage.origin is ir.Origin.ALLOCATED and declared:
            unread = [site for site in unread if declared.reaches(site)]
        return not unread and storage not in self._handed_over

    def starts_undefined(self, storage: ir.Buffer) -> bool:
        declared = self._kernel.declarations.get(storage)
        if storage.origin is not ir.Origin.ALLOCATED or declared is None:
            return False
        assert isinstance(declared.stmt, ir.Declare)
        return storage.scope in _PLAIN_SCOPES and declared.stmt.contents is None

    @staticmethod
    def is_argument(storage: ir.Buffer) -> bool:
        return storage.origin is not ir.Origin.ALLOCATED and has_default_scope(storage)

    def is_result(self, storage: ir.Buffer) -> bool:
        """Whether what it holds at the end is seen outside. A fragment may allocate its own."""
        return self.is_argument(storage) or storage in self._allocated_results

    @cached_property
    def _allocated_results(self) -> frozenset[ir.Buffer]:
        function = self._kernel.function
        return results(function) if function.fragment else frozenset()

    @cached_property
    def shuffles(self) -> set[Site]:
        return set(self._kernel.effects.calling(calls.WARP | {calls.EXCHANGE}))

    # Copies

    @memoized
    def _owners(self, storage: ir.Buffer) -> list[ir.For | str]:
        """The loops, and the tags of threads, each iteration of which has its own copy."""
        declared = self._kernel.declarations.get(storage)
        if storage.origin is not ir.Origin.ALLOCATED or declared is None:
            return []
        around = [x for x in declared.loops if x.kind is not ir.LoopKind.THREAD]
        if memory_of(storage) is Memory.GLOBAL:
            return [*around, *(x.thread for x in declared.loops if is_block_index(x))]
        bound = [x for x in self._kernel.loops if is_block_index(x)]
        if is_local(storage) and storage.scope != FRAGMENT and not self._is_reduced_into(storage):
            bound += filter(is_gpu_thread, self._kernel.loops)
        return [*around, *dict.fromkeys(loop.thread for loop in bound)]

    def _is_reduced_into(self, storage: ir.Buffer) -> bool:
        """Whether block form sums into it across threads, which lowering gives all the total."""
        kernel = self._kernel
        for store in kernel.stores(storage) if kernel.is_block_form else ():
            blocks = (x.stmt for x in store.site.ancestors() if isinstance(x.stmt, ir.Block))
            reduced = {var for block in blocks for var in reduced_over(kernel, block)}
            if any(is_gpu_thread(loop) and loop.var in reduced for loop in store.site.loops):
                return True
        return False

    def copy_of(self, access: Access) -> list[ir.Var | None]:
        """The variables that pick its copy. One is None where no loop binds that thread."""
        bound = {loop.thread or loop: loop.var for loop in reversed(access.site.loops)}
        return [bound.get(owner) for owner in self._owners(access.storage)]

    def picks_copy(self, loop: ir.For, storage: ir.Buffer) -> bool:
        return (loop.thread or loop) in self._owners(storage)

    # Order

    def in_text_order(self, first: Access, second: Access) -> bool:
        """Whether the loops and the text decide which of two accesses to a storage comes first."""
        if not self._repeats(first.site).isdisjoint(self._repeats(second.site)):
            return False
        if is_local(first.storage) or self.is_argument(first.storage):
            return True
        common = [loop for loop in first.site.loops if loop in second.site.loops]
        apart = (x for x in common if not self.picks_copy(x, first.storage))
        if any(map(self._interleaves, apart)):
            return False
        return self._roles(first.site) == self._roles(second.site)

    def _interleaves(self, loop: ir.For) -> bool:
        """Virtual threads advance together, and so do blocks that wait for each other."""
        if loop.kind is not ir.LoopKind.THREAD or is_gpu_thread(loop):
            return False
        waits = self._kernel.effects.may_synchronize(self._kernel.site(loop))
        return waits or tag_of(loop).level is not Level.BLOCK

    @memoized
    def _repeats(self, site: Site) -> set[Site]:
        return {outer for outer in site.ancestors() if isinstance(outer.stmt, ir.While)}

    @memoized
    def _roles(self, site: Site) -> list[object]:
        """The tests that give some warps a program of their own, with its own waits."""
        kernel = self._kernel
        threads = {loop.var for loop in site.loops if is_gpu_thread(loop)}
        return [
            guard
            for guard in (site.guards if threads else ())
            if isinstance(guard.owner, ir.If)
            and kernel.effects.may_synchronize(kernel.site(guard.owner))
            and (trees.mentions(test := kernel.expand(guard.condition), threads)
                 or not kernel.is_static(test))
        ]  # fmt: skip

"""Whether a function is free of races, for all inputs and all values of its symbols."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from operator import eq

from tirlint import ir
from tirlint.analysis.conflicts.divergence import divergent_barriers, is_reached_by_all
from tirlint.analysis.conflicts.forks import (
    Fork,
    Sharing,
    Worker,
    axis_of,
    forks,
    launch_forks,
    reducing_threads,
    sharing,
)
from tirlint.analysis.conflicts.lanes import lane_dependences, reordered
from tirlint.analysis.conflicts.ordering import barriers_are_placed
from tirlint.analysis.conflicts.overwrites import Overwrites
from tirlint.analysis.conflicts.pairs import Epochs, Pairs
from tirlint.analysis.conflicts.races import data_races, missing_barriers
from tirlint.analysis.conflicts.screening import Screen
from tirlint.analysis.dependence import carrying_no_value
from tirlint.analysis.footprints import touched_cells
from tirlint.analysis.gpu.fences import is_block_barrier
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.loops import common_loops
from tirlint.analysis.sites import Access, Site
from tirlint.arith import sets
from tirlint.arith.verdict import PROVED, Verdict, refuted, unknown
from tirlint.ir import build, calls, trees
from tirlint.ir.threads import Level, has_default_scope, is_gpu_thread, is_shared, tag_of


def race_free(kernel: Kernel, *, infer_barriers: bool = False) -> Verdict:
    """Proved only if every execution gives what `Polyhedra` models, with no access out of bounds.

    In block form TVM has yet to place the barriers, so shared memory is ordered between
    statements; and the threads of a cross-thread reduction take turns. `infer_barriers` takes
    lowered text that has none in the same way.
    """
    reason = next(_unmodelled(kernel), None)
    for fork in () if reason else kernel.shared(forks):
        if reason := next(_Proof(kernel, fork, infer_barriers).obstacles(), None):
            break
    return next(_refutations(kernel), unknown(reason)) if reason else PROVED


def _refutations(kernel: Kernel) -> Iterator[Verdict]:
    searches = [data_races, missing_barriers] if barriers_are_placed(kernel) else [data_races]
    if not kernel.function.tilelang:
        searches.append(lane_dependences)
    for conflict in (found for search in searches for found in search(kernel)):
        reason = f"two {conflict.fork.worker}s use {conflict.element(kernel)} at once"
        yield refuted(reason, conflict.store_at)
    for divergence in divergent_barriers(kernel):
        if not divergence.needs_data:
            yield refuted("some threads miss a barrier", divergence.missing)


def _unmodelled(kernel: Kernel) -> Iterator[str]:
    if kernel.effects.unread:
        yield "some of the text was not read"
    for _, call in kernel.survey.unknown_calls:
        if call.name != "attribute":
            yield f"the effect of `{calls.callee(call)}` is not known"
    if kernel.effects.calling({calls.ORDERING}):
        yield "its threads signal each other"
    dealt = kernel.is_tilelang and any(x.kind is ir.LoopKind.PARALLEL for x in kernel.loops)
    if (dealt or kernel.function.tilelang) and kernel.binds_threads:
        yield "TileLang has yet to share the work among the threads"
    if kernel.is_device_function and not _is_one_launch(kernel):
        yield "its threads also run what lies outside the loops that bind them"
    virtual: dict[tuple[ir.For | None, str], ir.For] = {}
    for site in kernel.sites:
        match stmt := site.stmt:
            case ir.Scope(label=label) if "async" in label or label.startswith("tma_"):
                yield "it makes asynchronous copies"
            case ir.Declare(buffer, pointer=pointer) if pointer and kernel.shared(forks):
                yield f"`{buffer.name}` may lie anywhere"
            case ir.For(kind=ir.LoopKind.THREAD):
                level = tag_of(stmt).level
                if level is None or build.int_value(stmt.start) != 0:
                    yield f"the threads of `{stmt.var.name}` are not known"
                launch = next((loop for loop in site.loops if loop.thread), None)
                if level is Level.VIRTUAL and launch:
                    first = virtual.setdefault((launch, stmt.thread), stmt)
                    if not kernel.site(first).contains(site):
                        yield f"TVM merges the loops that bind `{stmt.thread}`"
            case ir.Store(indices=(*_, index)) if index.dtype.lanes > 1:
                stride = getattr(kernel.expand(index), "stride", None)
                if not build.int_value(stride) and not _lanes_differ(kernel, site.store):
                    yield f"two lanes may store to one cell of `{stmt.buffer.name}`"


def _is_one_launch(kernel: Kernel) -> bool:
    """Elsewhere each outermost loop over threads is a launch, which ends before the next starts."""
    roots = [fork.region for fork in launch_forks(kernel)]
    stores = (access.site for access in kernel.accesses if access.is_store)
    return len(roots) == 1 and not roots[0].loops and all(map(roots[0].contains, stores))


def _lanes_differ(kernel: Kernel, store: Access) -> bool:
    polyhedra = kernel.polyhedra
    step = [*polyhedra.domain(store.site).dims, *polyhedra.affine_access(store).cell]
    return bool(sets.attempt(lambda: polyhedra.at(store, step).is_injective()))


class _Proof:
    def __init__(self, kernel: Kernel, fork: Fork, infer_barriers: bool = False) -> None:
        self.unplaced = kernel.will_be_compacted or infer_barriers
        self.kernel, self.fork, self.pairs = kernel, fork, Pairs(kernel, fork)
        self.screen = kernel.shared(Screen)
        self.sites = kernel.sites_in(fork.region)
        self.barriers: list[Site] = []
        if fork.worker is Worker.THREAD:
            self.barriers = list(filter(is_block_barrier, self.sites))
        self.epochs = Epochs(self.pairs, self.barriers)

    def obstacles(self) -> Iterator[str]:
        kernel, fork = self.kernel, self.fork
        if kernel.effects.may_jump(fork.region):
            yield f"a {fork.worker} may leave early"
        in_step = fork.worker in (Worker.THREAD, Worker.LANE)
        if in_step and any(isinstance(site.stmt, ir.While) for site in self.sites):
            yield f"{fork.worker}s may go round a `while` loop at different times"
        if fork.worker is Worker.THREAD:
            for site in self.sites:
                if calls.is_barrier(site.stmt) and not is_reached_by_all(self.pairs, site):
                    yield "some threads may miss a barrier"
        storages: dict[ir.Buffer, list[Access]] = defaultdict(list)
        for access in kernel.accesses_in(fork.region):
            storages[access.storage].append(access)
        written = kernel.written_in(fork.region)
        for storage, accesses in storages.items():
            if storage in written:
                for other in storages:
                    if other is not storage and kernel.effects.may_alias(storage, other):
                        yield f"`{storage.name}` and `{other.name}` may overlap"
                yield from self._of_storage(storage, accesses)

    def _of_storage(self, storage: ir.Buffer, accesses: list[Access]) -> Iterator[str]:
        kernel, fork = self.kernel, self.fork
        name, shares = storage.name, sharing(kernel, fork, storage)
        on_chip = fork.worker in (Worker.BLOCK, Worker.THREAD) and not has_default_scope(storage)
        outlives = len(accesses) < len(kernel.storages[storage])
        if on_chip and (outlives or storage.origin is not ir.Origin.ALLOCATED):
            yield f"`{name}` is used outside its launch"
        if fork.worker is Worker.LANE and shares is not Sharing.COMMON:
            yield f"TVM does not always give each lane its own `{name}`"
        if shares is Sharing.UNCLEAR:
            yield f"it depends on the target who shares `{name}`"
        if shares is not Sharing.COMMON and self._totals(accesses):
            yield f"threads reduce into `{name}`, of which each has its own"
        if shares is Sharing.OWN_ONCE_LOWERED and not self._carries_nothing(storage, accesses):
            yield f"one {fork.worker} may read what another left in `{name}`"
        if shares is Sharing.COMMON and not all(self._are_ordered(storage, accesses)):
            yield f"two {fork.worker}s may use one cell of `{name}` at once"

    def _totals(self, accesses: Sequence[Access]) -> list[Access]:
        """The stores of cross-thread reductions, which any of the threads may end up making."""
        stores = (a for a in accesses if a.is_store and self.fork.worker is Worker.THREAD)
        return [store for store in stores if reducing_threads(self.kernel, store.site)]

    def _carries_nothing(self, storage: ir.Buffer, accesses: list[Access]) -> bool:
        """Whether it is all one if each worker has its own, and a new one in each run."""
        fork = self.fork
        loops = [x for x in common_loops(accesses) if axis_of(x) in (*fork.held, *fork.axes)]
        if not set(fork.axes) <= set(map(axis_of, loops)):
            return False
        if sets.attempt(partial(self._is_filled_first, accesses), optional=True):
            return True
        kept = sets.attempt(partial(carrying_no_value, self.kernel, storage, loops))
        return kept is not None and len(kept) == len(loops)

    def _is_filled_first(self, accesses: list[Access]) -> bool:
        """Whether whole nests store all that is loaded, before any load: quicker than its flow."""
        kernel, common = self.kernel, common_loops(accesses)
        if not (loads := [access for access in accesses if not access.is_store]):
            return True
        filling = [
            store
            for store in accesses[: accesses.index(loads[0])]
            if kernel.polyhedra.affine_access(store).exact
            and all(x in common or x not in loads[0].site.loops for x in store.site.distinct_loops)
        ]
        threads = {x for a in accesses for x in a.site.distinct_loops if is_gpu_thread(x)}
        if is_shared(loads[0].storage):
            common = [loop for loop in common if loop not in threads]
        elif not threads.issubset(common):
            return False
        if not filling:
            return False
        filled = touched_cells(kernel, filling, common)
        return all(
            touched_cells(kernel, [load], common).is_subset(filled)
            for load in sets.with_fresh_budget(loads)
        )

    def _are_ordered(self, storage: ir.Buffer, accesses: Sequence[Access]) -> Iterator[bool]:
        kernel, fork = self.kernel, self.fork
        in_step = self.unplaced and is_shared(storage) and not self.barriers
        if fork.worker is Worker.THREAD and in_step:
            for site in dict.fromkeys(access.site for access in accesses if access.is_store):
                step = _Proof(kernel, fork.within(site))
                yield from step._are_apart([a for a in site.accesses if a.storage is storage])
        else:
            yield from self._are_apart(accesses)

    def _are_apart(self, accesses: Sequence[Access]) -> Iterator[bool]:
        suspects = self.screen.suspects(self.fork, accesses)
        for total, other in product(self._totals(accesses), accesses):
            suspects += [(total, other), (other, total)] if other.is_store else [(total, other)]
        for store, other in suspects:
            fenced = self.epochs.are_parted(store.site, other.site)
            if not fenced and not (other.is_store and other.number < store.number):
                yield bool(sets.attempt(partial(self._is_harmless, store, other)))

    def _is_harmless(self, store: Access, other: Access) -> bool:
        pairs, fork = self.pairs, self.fork
        meeting, axes = pairs.meeting(store, other), list(fork.axes)
        reducing = [reducing_threads(self.kernel, x.site) for x in (store, other)]
        if fork.worker is Worker.THREAD and any(reducing):
            subscripts = ([*map(trees.key, x.node.indices)] for x in (store, other))
            if store.site.block is other.site.block and eq(*subscripts):
                axes = [axis for axis in axes if axis not in reducing[0]]
                meeting = pairs.by_two_workers(store, other, meeting, axes)
        else:
            meeting = pairs.by_two_workers(store, other, meeting, axes)
        if fork.worker is Worker.LANE:
            meeting = reordered(pairs, store, other, meeting)
        meeting = self.epochs.unparted(store, other, meeting)
        if meeting.is_empty():
            return True
        equal = Overwrites(pairs).equal(store, other) if other.is_store else None
        return equal is not None and meeting.is_subset(equal)

"""Accesses by two workers to one cell that nothing orders, and whose order is sure to matter."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property, partial

from tirlint import ir
from tirlint.analysis.conflicts.certainty import Conflict, first_conflict, is_exact, updates
from tirlint.analysis.conflicts.forks import (
    Fork,
    Sharing,
    Worker,
    forks,
    reducing_threads,
    sharing,
    variables_at,
)
from tirlint.analysis.conflicts.ordering import Ordering, barriers_are_placed, is_atomic
from tirlint.analysis.conflicts.overwrites import Overwrites
from tirlint.analysis.conflicts.pairs import Pairs
from tirlint.analysis.conflicts.screening import Screen
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Access, Site
from tirlint.arith import sets
from tirlint.ir import Op, build
from tirlint.ir.threads import Level, is_local, is_shared, tag_of


def contested(kernel: Kernel, fork: Fork) -> dict[ir.Buffer, list[Access]]:
    """The accesses to each storage that the workers write and have in common."""
    found: dict[ir.Buffer, list[Access]] = {
        storage: []
        for storage in dict.fromkeys(store.storage for store in kernel.stores_in(fork.region))
        if sharing(kernel, fork, storage) is Sharing.COMMON
    }
    for access in kernel.accesses_in(fork.region) if found else ():
        if access.storage in found:
            found[access.storage].append(access)
    return found


def data_race_searches(kernel: Kernel) -> list[tuple[Fork, list[Access]]]:
    """Where a race would not be the fault of a missing barrier, and the screen leaves a doubt."""
    searches = []
    for fork in kernel.shared(forks):
        # Virtual threads are unrolled, and so is a parallel loop in a kernel of TVM's.
        ordered = fork.region.on_gpu and not kernel.is_tilelang
        if fork.worker in (Worker.LANE, Worker.VIRTUAL_THREAD) or fork.region.operation:
            continue
        if fork.worker is Worker.ITERATION and ordered:
            continue
        for storage, accesses in contested(kernel, fork).items():
            if fork.worker is not Worker.THREAD or not is_shared(storage):
                searches += [] if kernel.is_tilelang and is_local(storage) else [(fork, accesses)]
            elif not barriers_are_placed(kernel):
                for site in (store.site for store in accesses if store.is_store):
                    own = [access for access in site.accesses if access.storage is storage]
                    searches.append((fork.within(site), own))
    screen = kernel.shared(Screen)
    return [search for search in searches if screen.suspects(*search, in_range=True)]


def data_races(kernel: Kernel) -> Iterator[Conflict]:
    """One for each storage."""
    racy: set[ir.Buffer] = set()
    for fork, accesses in kernel.shared(data_race_searches):
        if accesses[0].storage not in racy and (race := Races(kernel, fork).first(accesses)):
            racy.add(race.store.storage)
            yield race


def missing_barriers(kernel: Kernel) -> Iterator[Conflict]:
    """One for each storage in shared memory, in each launch."""
    for fork in kernel.shared(forks):
        if fork.worker is Worker.THREAD:
            races = Races(kernel, fork)
            storages = contested(kernel, fork).items()
            yield from filter(
                None, (races.first(x) for storage, x in storages if is_shared(storage))
            )


class Races:
    def __init__(self, kernel: Kernel, fork: Fork) -> None:
        self._kernel, self._fork, self._pairs = kernel, fork, Pairs(kernel, fork)
        self._overwrites = Overwrites(self._pairs)

    @cached_property
    def _ordering(self) -> Ordering:
        return Ordering(self._pairs)

    def first(self, accesses: list[Access]) -> Conflict | None:
        """Among the accesses to one storage. An update makes the plainest witness."""
        suspects = self._kernel.shared(Screen).suspects(self._fork, accesses, in_range=True)
        near = (pair for pair in suspects if not self._ordering.may_part(*(x.site for x in pair)))
        for pair in sorted(near, key=lambda x: (not updates(*x), x[1].is_store, x[0].number)):
            if self._can_be_certain(*pair) and (
                race := sets.attempt(partial(self._witness, *pair))
            ):
                return race
            if updates(*pair) and (race := self._at_a_loaded_index(*pair)):
                return race
        return None

    def _at_a_loaded_index(self, store: Access, load: Access) -> Conflict | None:
        """It is still one cell, if it is the same for all in each step."""
        fork = self._fork.in_step_at(store.site)
        if fork.held == self._fork.held or self._pairs.affine_access(store).is_placed:
            return None
        return Races(self._kernel, fork).first([store, load])

    def _can_be_certain(self, store: Access, other: Access) -> bool:
        if is_atomic(store.site) and (is_atomic(other.site) or isinstance(other.site.stmt, ir.If)):
            return False  # A test may spare the atomic, and then an old value does no harm.
        if any(updates(store, load) and load.node is store.value for load in store.site.loads):
            return False
        if other.is_store and not self._overwrites.may_differ(store, other):
            return False
        known = self._has_known_worker(store.site) and self._has_known_worker(other.site)
        return known and is_exact(self._pairs, store, other)

    def _has_known_worker(self, site: Site) -> bool:
        kernel, fork = self._kernel, self._fork
        if None in variables_at(site, (*fork.axes, *fork.held)):
            return False
        if fork.worker is not Worker.THREAD:
            return True
        if kernel.is_tilelang and not barriers_are_placed(kernel) and _is_shared_work(site):
            return False
        return not (kernel.is_block_form and reducing_threads(kernel, site))

    def _witness(self, store: Access, other: Access) -> Conflict | None:
        pairs, fork = self._pairs, self._fork
        epochs = self._ordering.epochs(store.site, other.site)
        if self._ordering.all_barriers and not epochs.may_meet(store, other):
            return None
        meeting = self._ordering.unordered(store, other, pairs.meeting(store, other))
        if fork.worker is Worker.THREAD:
            common = (loop for loop in store.site.distinct_loops if loop in other.site.loops)
            if virtual := [loop.thread for loop in common if tag_of(loop).level is Level.VIRTUAL]:
                meeting &= pairs.agreeing(store, other, virtual)
        if (races := pairs.by_two_workers(store, other, meeting, fork.axes)).is_empty():
            return None
        if (
            fork.worker is Worker.THREAD
            and (warp := self._ordering.in_one_warp(store, other)) is not None
        ):
            if updates(store, other):  # In step they all load the cell, and then all store it.
                warp = warp.subtract(pairs.when(store).apply_range(pairs.when(other).reverse()))
            races = races.subtract(warp)
        if other.is_store:
            races &= self._overwrites.differing(store, other)
        elif not any(updates(store, load) for load in store.site.loads):
            races = races.subtract(self._repeated(store, other, meeting))
        return first_conflict(pairs, store, other, races)

    def _repeated(self, store: Access, load: Access, meeting: sets.Map) -> sets.Map:
        """The pairs in which the reader has made that store itself, perhaps of the same value."""
        pairs = self._pairs
        earlier = meeting & pairs.when(store).lex_lt_map(pairs.when(load))
        own = earlier & pairs.agreeing(store, load, self._fork.axes)
        if own.is_empty():
            return own
        differing = self._overwrites.differing(store, store).apply_range(own)
        return meeting.intersect_range(own.range()).subtract(differing)


def _is_shared_work(site: Site) -> bool:
    """Whether TileLang's layouts will pick its threads. Until then the first stands for them."""
    if site.operation and not is_atomic(site):
        return True
    if any(loop.kind is ir.LoopKind.PARALLEL for loop in site.loops):
        return True
    threads = {loop.var for loop in site.loops if loop.thread}
    made = (guard.condition for guard in site.guards if guard.owner.span is None)
    return any(
        isinstance(test, ir.Binary) and test.op is Op.EQ and test.left in threads
        for guard in made
        for test in build.conjuncts(guard)
    )

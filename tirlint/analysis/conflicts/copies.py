"""Reads of a cell that an asynchronous copy may not have reached yet.

A copy lands at any time up to the first wait that leaves fewer groups in flight than have been
committed since. Another thread can count on it only after the next barrier.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property, partial
from itertools import product

from tirlint import ir
from tirlint.analysis.annotations import multiplies_buffers
from tirlint.analysis.conflicts.certainty import Conflict, first_conflict, is_exact
from tirlint.analysis.conflicts.divergence import is_reached_by_all
from tirlint.analysis.conflicts.forks import launch_forks
from tirlint.analysis.conflicts.ordering import Ordering, barriers_are_placed, unknown_effects
from tirlint.analysis.conflicts.pairs import Pairs
from tirlint.analysis.conflicts.screening import Screen
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Access, Site
from tirlint.analysis.structure import memoized
from tirlint.arith import sets
from tirlint.ir import calls
from tirlint.ir.threads import is_shared

MAX_IN_FLIGHT = 16
"""More groups than any pipeline has stages."""

_COUNT = re.compile(r"""async_wait_inflight_count["']?\s*[,:=]\s*(\d+)\s*[)};\n]""")


def is_asynchronous(site: Site) -> bool:
    scopes = (outer.stmt for outer in site.ancestors() if isinstance(outer.stmt, ir.Scope))
    return any(
        x.label in ("ptx_cp_async", "async_copy") or "async_scope" in x.label for x in scopes
    )


def early_reads(kernel: Kernel) -> Iterator[Conflict]:
    """One for each storage, in each launch."""
    if not any(isinstance(s.stmt, ir.Scope) and "async" in s.stmt.label for s in kernel.sites):
        return
    for fork in launch_forks(kernel):
        copies = defaultdict(list)
        for store in kernel.stores_in(fork.region):
            if is_shared(store.storage) and is_asynchronous(store.site):
                copies[store.storage].append(store)
        queue = _Queue(Pairs(kernel, fork))
        for storage, stores in copies.items() if copies and queue.is_known else ():
            loads = [load for load in kernel.loads(storage) if fork.region.contains(load.site)]
            found = (sets.attempt(partial(queue.early_read, *x)) for x in product(stores, loads))
            if conflict := next(filter(None, found), None):
                yield conflict


class _Queue:
    """The commits and waits of one launch."""

    def __init__(self, pairs: Pairs) -> None:
        self._pairs, kernel = pairs, pairs.kernel
        self._commits: list[Site] = []
        self._waits: dict[int | None, list[Site]] = defaultdict(list)
        signalled = False
        for site in kernel.sites_in(pairs.fork.region):
            match site.stmt:
                case ir.Evaluate(ir.Call("hint", (ir.Text("ptx_commit_group"), *_))):
                    self._commits.append(site)
                case ir.Evaluate(ir.Call("hint", (ir.Text("ptx_wait_group"), count, *_))):
                    self._waits[site.facts.constant(count)].append(site)
                case ir.Evaluate(ir.Call(calls.ORDERING)):
                    signalled = True
                case ir.Scope(label=label) if "async_commit_q" in label or label == "async_copy":
                    self._commits.append(site)
                case ir.Scope(label=label, span=span) if "async_wait_inflight_count" in label:
                    stated = span and kernel.unit and _COUNT.search(kernel.unit.cleaned, *span)
                    self._waits[int(stated[1]) if stated else None].append(site)
        events = [*self._commits, *(site for sites in self._waits.values() for site in sites)]
        self.is_known = (
            (bool(self._commits) or barriers_are_placed(kernel))
            and not signalled
            and not any(map(pairs.fork.region.contains, kernel.shared(unknown_effects)))
            and not (
                kernel.is_tilelang and not barriers_are_placed(kernel) and _is_pipelined(pairs)
            )
            and all(count is not None and count <= MAX_IN_FLIGHT for count in self._waits)
            and all(_is_certain(pairs, site) for site in events)
        )

    @cached_property
    def _next_commit(self) -> sets.Map:
        return self._pairs.later.intersect_range(self._pairs.times_of(self._commits, ending=True))

    def _waiting(self, count: int) -> sets.Set:
        return self._pairs.times_of(self._waits.get(count, []))

    @memoized
    def _landed(self, copy: Access) -> sets.Map:
        """Its time -> that of the wait that covers it, if there is one."""
        pairs = self._pairs
        start = pairs.times_of([copy.site]).identity()
        # TileLang's wait for no groups takes in the copies that were never committed.
        covering = start.apply_range(pairs.later).intersect_range(self._waiting(0))
        group = start.apply_range(self._next_commit).lexmin()
        for count in range(1, max(filter(None, self._waits), default=0) + 1):
            group = group.apply_range(self._next_commit).lexmin()
            covering |= group.apply_range(pairs.later).intersect_range(self._waiting(count))
        return covering.lexmin().coalesce()

    @memoized
    def _in_flight(self, copy: Access) -> tuple[sets.Map, sets.Map]:
        """Its time -> the later times until its wait; and those until the barrier after that."""
        after = self._pairs.later.intersect_domain(self._pairs.times_of([copy.site]))
        landed = self._landed(copy)
        own = after.subtract(landed.apply_range(self._pairs.later))
        if not barriers_are_placed(self._pairs.kernel):
            return own, own
        barriers = self._pairs.times_of(self._ordering.all_barriers)
        seen = landed.apply_range(self._pairs.later).intersect_range(barriers).lexmin()
        return own, after.subtract(seen.apply_range(self._pairs.later))

    @cached_property
    def _ordering(self) -> Ordering:
        return Ordering(self._pairs)

    def early_read(self, copy: Access, load: Access) -> Conflict | None:
        pairs = self._pairs
        if not pairs.kernel.shared(Screen).may_overlap(copy, load):
            return None
        if (times := pairs.times_to_meet(copy, load)).is_empty():
            return None
        if times.is_disjoint(self._in_flight(copy)[1]) or not is_exact(pairs, copy, load):
            return None
        meeting = pairs.meeting(copy, load)
        own, others = (
            meeting
            & pairs.when(copy).apply_range(times & open_).apply_range(pairs.when(load).reverse())
            for open_ in self._in_flight(copy)
        )
        if not others.is_empty():
            others = pairs.by_two_workers(copy, load, others, pairs.fork.axes)
            if (warp := self._ordering.in_one_warp(copy, load)) is not None:
                others = others.subtract(warp)
        return first_conflict(pairs, copy, load, own | others)


def _is_certain(pairs: Pairs, site: Site) -> bool:
    """Whether every thread runs it, at known times. In TileLang's source one stands for all."""
    return is_reached_by_all(pairs, site) or (
        pairs.kernel.function.tilelang and pairs.domain(site).exact
    )


def _is_pipelined(pairs: Pairs) -> bool:
    """Whether TileLang has yet to move the copies, and add waits of its own."""
    sites = pairs.kernel.sites_in(pairs.fork.region)
    return any(multiplies_buffers(site.stmt) for site in sites)

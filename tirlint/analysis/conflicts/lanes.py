"""Lanes that would see each other's stores if they ran in turn, and do not as a vector."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from tirlint import ir
from tirlint.analysis.conflicts.certainty import Conflict, first_conflict, is_exact, updates
from tirlint.analysis.conflicts.forks import Fork, Worker, axis_of, forks
from tirlint.analysis.conflicts.ordering import is_atomic
from tirlint.analysis.conflicts.pairs import Pairs
from tirlint.analysis.conflicts.races import contested
from tirlint.analysis.conflicts.screening import Screen
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Access, Site
from tirlint.arith import sets
from tirlint.ir import build, calls, trees
from tirlint.ir.expressions import own_expressions
from tirlint.ir.loops import literal_extent


def lane_searches(kernel: Kernel) -> list[tuple[Fork, list[tuple[Access, Access]]]]:
    """The stores and loads that the screen leaves in doubt, in loops and in vector statements."""
    searches, screen = [], kernel.shared(Screen)
    for fork in kernel.shared(forks):
        for accesses in contested(kernel, fork).values() if fork.worker is Worker.LANE else ():
            if not all(access.is_store for access in accesses):
                suspects = screen.suspects(fork, accesses, in_range=True)
                searches.append((fork, [pair for pair in suspects if not pair[1].is_store]))
    for store in kernel.accesses:
        if store.is_store and store.lanes > 1 and store.is_update and not store.site.operation:
            loads = [
                load for load in store.site.loads if _may_see_another_lane(kernel, store, load)
            ]
            held = tuple(map(axis_of, store.site.distinct_loops))
            searches.append((Fork(Worker.LANE, store.site, (), held), [(store, x) for x in loads]))
    return [search for search in searches if search[1]]


def _may_see_another_lane(kernel: Kernel, store: Access, load: Access) -> bool:
    alike = load.storage is store.storage and load.buffer.dtype == store.buffer.dtype
    if not alike or load.lanes not in (1, store.lanes):
        return False
    index = kernel.expand(store.node.indices[-1])
    if not (isinstance(index, ir.Ramp) and build.int_value(index.stride)):
        return True
    return not updates(store, load) and not trees.same(kernel.expand(load.node.indices[-1]), index)


def lane_dependences(kernel: Kernel) -> Iterator[Conflict]:
    """One for each loop or vector statement and storage."""
    for fork, suspects in kernel.shared(lane_searches):
        if is_atomic(fork.region) or not _is_widened(kernel, fork):
            continue
        pairs = Pairs(kernel, fork)
        certain = (
            x for x in sorted(suspects, key=lambda x: not updates(*x)) if is_exact(pairs, *x)
        )
        found = (sets.attempt(partial(_witness, pairs, *pair)) for pair in certain)
        if conflict := next(filter(None, found), None):
            yield conflict


def _is_widened(kernel: Kernel, fork: Fork) -> bool:
    """TVM runs the lanes in turn where they decide a branch, or are passed to most calls."""
    loop = fork.region.stmt
    if not isinstance(loop, ir.For):  # A shuffle or a call gives its lanes other meanings.
        calling = (call.name not in calls.MATH for call in trees.find(ir.Call, loop))
        return not any(calling) and not any(trees.find(ir.Shuffle, loop))
    if kernel.function.tilelang:  # It is worth a warning either way.
        return not any(map(is_atomic, kernel.sites_in(fork.region)))
    if literal_extent(loop) is None or kernel.effects.may_synchronize(fork.region):
        return False
    if any(access.lanes > 1 for access in kernel.accesses_in(fork.region)):
        return False
    varying = {loop.var}
    for site in kernel.sites_in(fork.region):
        for name in site.stmt.axes if isinstance(site.stmt, ir.Block) else [site.stmt]:
            if isinstance(name, ir.Let | ir.Axis) and trees.mentions(name.value, varying):
                varying.add(name.var)
        if is_atomic(site) or any(trees.mentions(x, varying) for x in _scalar_parts(site)):
            return False
    return True


def _scalar_parts(site: Site) -> Iterator[ir.Expr]:
    yield from (guard.condition for guard in site.guards if guard.kind != "init")
    own = own_expressions(site.stmt)
    if isinstance(site.stmt, ir.For | ir.While):
        yield from own
    yield from (select.condition for select in trees.find(ir.Select, *own) if select.lazy)
    yield from (call for call in trees.find(ir.Call, *own) if call.name not in calls.VECTORIZABLE)


def _witness(pairs: Pairs, store: Access, load: Access) -> Conflict | None:
    meeting = pairs.meeting(store, load)
    if pairs.fork.axes:
        meeting = pairs.by_two_workers(store, load, meeting, pairs.fork.axes)
        return first_conflict(pairs, store, load, reordered(pairs, store, load, meeting))
    count = len(pairs.domain(store.site).dims)
    last = build.const(store.lanes - 1)  # Every lane sees a scalar.
    reader = pairs.at(load, [pairs.dims(load)[count] if load.lanes > 1 else last])
    earlier = pairs.at(store, [pairs.dims(store)[count]]).lex_lt_map(reader)
    return first_conflict(pairs, store, load, meeting & earlier)


def reordered(pairs: Pairs, store: Access, other: Access, meeting: sets.Map) -> sets.Map:
    """Those of the meetings whose order differs between running the lanes in turn and in step."""
    before = pairs.on(store, pairs.fork.axes).lex_lt_map(pairs.on(other, pairs.fork.axes))
    here, there = pairs.when(store), pairs.when(other)
    if other.is_store:  # A vector store's own lanes have no order.
        return meeting.subtract(before & here.lex_lt_map(there)).subtract(
            here.lex_gt_map(there).subtract(before)
        )
    earlier = here.lex_lt_map(there)
    return meeting & (before.subtract(earlier) | earlier.subtract(before))

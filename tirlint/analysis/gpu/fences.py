"""Which accesses a barrier parts, and so whether any thread can fill shared memory for the rest."""

from __future__ import annotations

from collections.abc import Set

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Site
from tirlint.ir import calls
from tirlint.ir.loops import extent_of
from tirlint.ir.threads import is_local, is_shared

START = -1
"""Stands for the start of a launch, among the numbers of barrier statements."""


def last_barriers(kernel: Kernel, barriers: Set[Site]) -> dict[Site, frozenset[int]]:
    """For each statement, the numbers of the barriers that can be the last before it.

    Two statements that have none in common never run without a barrier between them.
    """
    found: dict[Site, frozenset[int]] = {}

    def run(body: ir.Body, last: frozenset[int]) -> frozenset[int]:
        for stmt in body:
            last = step(kernel.site(stmt), last)
        return last

    def step(site: Site, before: frozenset[int]) -> frozenset[int]:
        found[site] = before  # A later visit only adds to it.
        match stmt := site.stmt:
            case ir.If():
                return run(stmt.then, before) | run(stmt.otherwise, before)
            case ir.Block():
                return run(stmt.body, before | run(stmt.init or (), before))
            case ir.Scope():
                return run(stmt.body, before)
            case ir.For() | ir.While():
                if (after := run(stmt.body, before)) == before:
                    return before
                if isinstance(stmt, ir.While) or not stmt.thread:
                    run(stmt.body, before | after)
                counted = isinstance(stmt, ir.For) and not stmt.step and extent_of(stmt)
                return after if counted and site.facts.bounds(counted)[0] > 0 else before | after
        return frozenset({site.number}) if site in barriers else before

    run(kernel.function.body, frozenset({START}))
    return found


def is_warp_barrier(site: Site) -> bool:
    match site.stmt:
        case ir.Evaluate(ir.Call(name, (ir.Text("warp"),))):
            return name in calls.BARRIERS
    return False


def is_block_barrier(site: Site) -> bool:
    """Whether it waits for the whole block: it is not a warp's, and has no count of threads."""
    match site.stmt:
        case ir.Evaluate(ir.Call(name, args)) if name in calls.BARRIERS:
            return len(args) < 3 and not is_warp_barrier(site)
    return False


def any_thread_can_run(kernel: Kernel, store: Site) -> bool:
    """Whether each thread of the block would see the same values in what the store loads."""
    launch = kernel.site(next(loop for loop in store.loops if loop.kind is ir.LoopKind.THREAD))
    return all(
        not is_local(load.storage)
        and (is_fenced(kernel, load.storage) or not kernel.effects.may_write(load.storage, launch))
        for load in store.loads
    )


def is_fenced(kernel: Kernel, storage: ir.Buffer) -> bool:
    """Whether a barrier parts each store to shared memory from each load, whoever makes them.

    In block form TVM has yet to place the barriers, and it places all that are needed.
    """
    if not is_shared(storage):
        return False
    barriers = [site for site in kernel.sites if calls.is_barrier(site.stmt) and not site.guards]
    if kernel.is_block_form and not barriers:
        return True
    sure = {s for s in barriers if kernel.effects.runs_as_written(s) and not is_warp_barrier(s)}
    last = last_barriers(kernel, sure)
    stored = {number for store in kernel.stores(storage) for number in last[store.site]}
    return all(stored.isdisjoint(last[load.site]) for load in kernel.loads(storage))

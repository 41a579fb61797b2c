from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial

from tirlint import ir
from tirlint.analysis.cost.counts import DEFAULT_SIZE, evaluated
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Access, Site
from tirlint.analysis.values.duplicates import Duplicate, accesses_of, duplicates
from tirlint.analysis.values.invariants import Invariants, Stage
from tirlint.analysis.values.revisits import Revisit, revisits
from tirlint.analysis.values.shares import Costs
from tirlint.ir.expressions import reads_memory
from tirlint.ir.loops import extent_of
from tirlint.ir.threads import Memory, is_local, memory_of
from tirlint.rewrite.repeats import drop, hoist
from tirlint.rules.registry import Finding, Severity, rule
from tirlint.transform.declined import Declined

WORTH_A_WARNING = 0.1
"""The share of the kernel's estimated cost that the repeats have."""

TRADED_FOR_SPACE = 0.5
"""The same, where the repeats keep a buffer small or spare the threads a barrier."""

UNROLLED = 8
"""This many stores in a row count as a loop."""


@rule("TIR505", "repeated-work")
def repeated_work(kernel: Kernel) -> Iterator[Finding]:
    """A store or a nest runs again on the same cells with the same values.

    It stands twice in one body; or it lies under a loop that it does not depend on, or depends on
    only by `i // c` or `i % c`; or all the threads of a block fill a whole tile that they share; or
    a `max`, `min`, `and` or `or` takes each of its operands twice or more. Often it is the trace
    of a worse fault: the copies were meant to differ.

    It is a warning if the repeats are a tenth of the estimated cost, or if a statement that writes
    global memory stands twice, and else a note. Where they keep a buffer small, or spare the
    threads a barrier, they must be half of the cost. The fix drops the second copy, or runs the
    stage once before its loop.

    ## Example

    ```python
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((16, 64), "int32"), B: T.Buffer((32, 16), "int32")):
        T.func_attr({"tirx.noalias": True})
        S = T.alloc_buffer((16,), "int32")
        for i in range(32):
            for j in range(16):
                S[j] = 0
                for k in range(64):
                    S[j] = S[j] + A[j, k]
            for j in range(16):
                B[i, j] = S[j] * i
    ```

    ## In the schedule

    `compute_at` the stage outside the loop that it does not depend on, or leave it at the root.
    Share a tile's copy among the threads with `fuse`, `split` and `bind`.

    ## In TileLang

    Move the statement out of the loop that it does not depend on, or remove its second copy. Fill
    a shared tile with `T.copy` or in a `T.Parallel` loop, not in a serial one.

    ## Limits

    Sums, shifted tails, clamped borders, and code with atomic, volatile or unknown effects are no
    findings. Nor is a tile's copy that is made again for each row of tiles, or a scalar that a
    compiler would hoist. Nothing is moved across a barrier or out of a parallel loop. A `max` that
    revisits its operands in another order has no fix, since with a NaN the order shows.
    """
    for found in duplicates(kernel):
        yield _duplicated(kernel, found)
    revisited = {revisit.store: revisit for revisit in revisits(kernel)}
    told: set[Access] = set()
    for stage in Invariants(kernel).stages():
        counted = stage.grain and revisited.keys() >= set(stage.stores)
        if not counted and told.isdisjoint(stage.stores) and (finding := _invariant(kernel, stage)):
            told.update(stage.stores)
            yield finding
    yield from (_revisited(kernel, x) for store, x in revisited.items() if store not in told)


def _names(stores: Iterable[Access]) -> str:
    names = [f"`{name}`" for name in dict.fromkeys(store.buffer.name for store in stores)]
    return ", ".join(names[:3]) + ", ..." * (len(names) > 3)


def _weighed(kernel: Kernel, sites: Iterable[Site], part: float) -> tuple[float, float]:
    """The cost of that part of the statements' runs, and its share of the whole."""
    costs = kernel.shared(Costs)
    return (waste := costs.of(sites) * part), costs.share(waste)


def _severity(share: float) -> Severity:
    return Severity.WARNING if share >= WORTH_A_WARNING else Severity.NOTE


def _duplicated(kernel: Kernel, found: list[Duplicate]) -> Finding:
    again = [site for duplicate in found for site in duplicate.again]
    stores = [access for access in accesses_of(kernel, again) if access.is_store]
    waste, share = _weighed(kernel, (x for site in again for x in kernel.sites_in(site)), 1)
    in_memory = any(
        memory_of(store.storage) is Memory.GLOBAL and not store.buffer.scalar for store in stores
    )
    in_registers = all(is_local(x.storage) and x.site in again for x in stores)
    copies = "this" if len(found) == 1 else f"this is one of {len(found)} places where the body"
    return Finding(
        again[0].stmt.span,
        f"{copies} stores to {_names(stores)} what an earlier copy has left there already "
        f"({share:.0%} of the cost)",
        "remove the second copy, or give it the operands that it was meant to have",
        Severity.WARNING if in_memory else Severity.NOTE if in_registers else _severity(share),
        waste,
        "without the second copy",
        drop.obstacle(kernel, found) or partial(drop.drop, kernel, found),
    )


def _invariant(kernel: Kernel, stage: Stage) -> Finding | None:
    loop, stores, region = stage.loop, stage.stores, kernel.site(stage.loop)
    nests = [store for store in stores if store.site.loops[-1] is not loop]
    temporary = all(store.storage.origin is ir.Origin.ALLOCATED for store in stores)
    computes = any(store.is_update for store in nests)
    alone = len(stores) == len(kernel.stores_in(region))
    is_scalar = not nests and len(stores) < UNROLLED
    if (stage.interleaved and not computes) or (is_scalar and (loop.thread or temporary)):
        return None
    steps = evaluated(kernel, [extent_of(loop)])
    loaded = reads_memory(extent_of(loop)) or kernel.uses_data(kernel.expand(extent_of(loop)))
    times = min(DEFAULT_SIZE if loaded else steps.estimate, stage.grain or float("inf"))
    if (times := times / (stage.period or 1)) < 2:
        return None
    sites = kernel.sites_in(region) if alone else [store.site for store in stores]
    waste, share = _weighed(kernel, sites, 1 - 1 / times)
    cached = not computes and all(is_local(store.storage) for store in stores)
    if (stage.interleaved or loop.thread or cached) and share < TRADED_FOR_SPACE:
        return None
    name = f"`{loop.thread or loop.var.name}`"
    if stage.period:
        repeat = f"again after every {stage.period:,} steps of {name}"
    elif stage.grain:
        repeat = f"in {stage.grain:,} steps of {name} in a row"
    else:
        count = "" if loaded or loop.step or steps.value is None else f"{steps} "
        repeat = f"in all {count}{'threads' if loop.thread else 'steps'} of {name}"
    advice = f"compute it once, outside {name}: `compute_at` an outer loop, or at the root"
    return Finding(
        stores[-1].node.span,
        f"{_names(stores)} gets the same values {repeat}; the repeats are {share:.0%} of the cost",
        f"give each thread a part: `split` its loops and `bind` one to {name}"
        if loop.thread
        else advice,
        _severity(share),
        waste,
        f"once, before {name}",
        hoist.obstacle(kernel, stage) or partial(hoist.hoist, kernel, stage),
    )


def _revisited(kernel: Kernel, revisit: Revisit) -> Finding:
    store, times = revisit.store, revisit.times
    waste, share = _weighed(kernel, [store.site], 1 - 1 / times)
    if revisit.fold:
        what = f"the `{revisit.fold}` into `{store.buffer.name}` takes each operand"
    else:
        what = f"each cell of `{store.buffer.name}` gets the same value"
    return Finding(
        store.node.span,
        f"{what} {times:,} times; the repeats are {share:.0%} of the cost",
        "loop over the distinct operands, and not over a larger space that maps onto them",
        _severity(share),
        waste,
        fix=Declined("the loops over the distinct operands would take them in another order"),
    )

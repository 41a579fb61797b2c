from __future__ import annotations

from collections.abc import Iterator

from tirlint import ir
from tirlint.analysis.conflicts.certainty import Conflict
from tirlint.analysis.conflicts.forks import Worker
from tirlint.analysis.conflicts.races import data_race_searches, data_races
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.witnesses import caveat, show_point
from tirlint.rules.any_size import at_any_size
from tirlint.rules.registry import Finding, Severity, rule


@rule("TIR905", "data-race")
def data_race(kernel: Kernel) -> Iterator[Finding]:
    """Two iterations of a parallel loop, two threads or two blocks use one cell, in no order.

    One of them updates the cell, reads what the other stores, or stores another value. The usual
    causes are a reduction axis that is parallel or bound to a thread, a scratch buffer that was
    allocated outside the parallel loop, and a stage that reads what other blocks of its own launch
    write. The finding gives the cell and the two iterations.

    ## Example

    ```python
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((8, 64), "float32"), B: T.Buffer((8,), "float32")):
        for i in range(8):
            for k in T.parallel(64):
                B[i] = B[i] + A[i, k]
    ```

    ## In the schedule

    Make only spatial loops parallel. To share out a reduction, `rfactor` it first, or bind it to
    `threadIdx` while it still has its `T.init`. A stage that reads other blocks' results needs a
    launch of its own.

    ## In TileLang

    Combine values with `T.reduce_sum` or `T.atomic_add`, give each iteration its own cell, or make
    the loop `T.serial`.

    ## Limits

    Two atomics do not race, nor do stores of one value, cross-thread reductions in block form,
    fragments, or caches that lowering will allocate inside the loop. Two plain stores are reported
    only if their values come from different inputs. An index that is loaded by each worker, as in
    a scatter, is not judged. Neither are accesses that a `while` loop, an unknown call or a
    grid-wide barrier may order. Once the barriers are placed, a race on shared memory is a
    [missing-barrier](missing-barrier.md).
    """
    if kernel.shared(data_race_searches):
        yield from at_any_size(kernel, _find)


def _find(kernel: Kernel) -> Iterator[Finding]:
    for race in data_races(kernel):
        other = "updated" if race.is_update else "written" if race.other.is_store else "read"
        first = "updated" if race.is_update else "written"
        doubt = caveat(kernel, race.store.site, race.other.site)
        yield Finding(
            race.store.node.span,
            f"{race.element(kernel)} is {first}{show_point(race.store_at, race.store.lanes)} and "
            f"{other}{show_point(race.other_at, race.other.lanes)}, {_why_unordered(race)}{doubt}",
            help=_advice(race),
            severity=Severity.NOTE if doubt else Severity.ERROR,
        )


def _why_unordered(race: Conflict) -> str:
    if race.fork.worker is Worker.BLOCK:
        return "by two blocks"
    if race.fork.worker is Worker.THREAD:
        return "by two threads with no barrier between"
    loop = race.fork.region.stmt
    assert isinstance(loop, ir.For)
    return f"and the loop over `{loop.var.name}` is parallel"


def _advice(race: Conflict) -> str:
    if race.is_update:
        return "keep the reduction's loop serial, or `rfactor` it and combine the parts afterwards"
    if race.other.is_store:
        return f"give each {race.fork.worker} its own cell, or let only one of them store"
    if race.fork.worker is Worker.BLOCK:
        return "read it in a later launch: no barrier orders two blocks"
    if race.fork.worker is Worker.THREAD:
        return "put a barrier between the load and the store, or keep the dependent loop serial"
    return f"keep this loop serial, or allocate `{race.store.storage.name}` inside it"

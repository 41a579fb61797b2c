from __future__ import annotations

from collections.abc import Iterator

from tirlint import ir
from tirlint.analysis.conflicts.certainty import Conflict
from tirlint.analysis.conflicts.copies import early_reads
from tirlint.analysis.conflicts.mbarriers import stale_waits
from tirlint.analysis.conflicts.ordering import barriers_are_placed
from tirlint.analysis.conflicts.races import missing_barriers
from tirlint.analysis.conflicts.rounds import with_rounds_counted
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Access
from tirlint.analysis.witnesses import caveat, show_point
from tirlint.ir import build, calls
from tirlint.ir.threads import is_block_index, is_shared
from tirlint.rules.registry import Finding, Severity, rule


@rule("TIR903", "missing-barrier")
def missing_barrier(kernel: Kernel) -> Iterator[Finding]:
    """One thread writes a cell of shared memory that another reads, with no barrier between.

    The barrier most often lost is the one on a loop's back edge: the next iteration overwrites
    what a slower thread has yet to read. Views of different widths on one allocation are
    compared by their bytes. The finding gives the two threads and the element.

    A barrier with a count orders two accesses only if both threads wait at one. An asynchronous
    copy lands at any time up to the wait that covers its group, so a read needs that wait first,
    and then a barrier if another thread made the copy. A wait on an mbarrier orders nothing
    if it is for the same parity in every phase.

    ## Example

    ```python
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((4, 64), "float32"), B: T.Buffer((4, 64), "float32")):
        row = T.alloc_shared((64,))
        tx = T.launch_thread("threadIdx.x", 64)
        for y in range(4):
            row[tx] = A[y, tx]
            T.tvm_storage_sync("shared")
            B[y, tx] = row[(tx + 1) % 64]
    ```

    ## In the schedule

    Put `T.tvm_storage_sync("shared")` between the two, outside any condition on the thread.

    ## Limits

    TVM places barriers late. So in a kernel with no barrier at all this is a note, unless it is a
    finished device function, and block form gets a note only if it has barriers of its own. Where
    memory is `volatile` or warps shuffle or synchronize, the threads of a warp are taken to keep
    in step. Two writes are reported only if their values come from different inputs. A write that
    races with a read is reported even if it happens to store what the cell already held, unless
    the reader has just made the same store. A `while` loop whose test is the same for all threads
    is taken to go round twice, and a test of the input to pass.

    TileLang's barriers are judged only in its finished device code. An unknown call, an mbarrier,
    a named barrier or an all-reduce across warps counts as a barrier, and two atomics do not race.
    Copies that an mbarrier completes, such as TMA's, count where they are issued.
    """
    if not any(map(is_shared, kernel.storages)):
        return
    placed, racy = barriers_are_placed(kernel), set()
    early = kernel.is_tilelang or (
        kernel.is_block_form and not kernel.effects.calling(calls.BARRIERS)
    )
    counted = with_rounds_counted(kernel) if placed else kernel
    for race in missing_barriers(counted) if placed or not early else ():
        if placed or not race.is_update:  # No barrier mends that: it is a data race.
            racy |= {race.store.storage} if placed else set()
            yield _missing_barrier(counted, race, placed=placed)
    for read in early_reads(kernel):
        if read.store.storage not in racy:
            yield _missing_wait(kernel, read)
    for stale in stale_waits(kernel):
        yield Finding(
            stale.site.stmt.span,
            f"each wait on `{stale.barrier.buffer.name}[{stale.element}]` is for the same parity, "
            "so only the first waits for its phase",
            help="flip the parity each time the barrier is used again, as in `k // stages % 2`",
            severity=Severity.ERROR,
        )


def _where(access: Access, point: dict[ir.Var, int]) -> str:
    loops = {loop.var for loop in access.site.loops if not is_block_index(loop)}
    return show_point({var: value for var, value in point.items() if var in loops})


def _missing_barrier(kernel: Kernel, race: Conflict, *, placed: bool) -> Finding:
    message = (
        f"{race.element(kernel)} is written{_where(race.store, race.store_at)} and "
        f"{'again' if race.other.is_store else 'read'}{_where(race.other, race.other_at)}, "
        "with no barrier between"
    )
    doubt = caveat(kernel, race.store.site, race.other.site)
    if not placed:
        doubt = " (no fault if TVM has yet to place the barriers)"
    other = build.load(race.other.buffer, race.other.node.indices)
    return Finding(
        race.store.node.span,
        message + doubt,
        help=f'put `tvm_storage_sync("{race.store.storage.scope}")` between this store and the '
        f"{'store to' if race.other.is_store else 'read'} `{kernel.show(other)}`",
        severity=Severity.NOTE if doubt else Severity.ERROR,
    )


def _missing_wait(kernel: Kernel, read: Conflict) -> Finding:
    return Finding(
        read.store.node.span,
        f"{read.element(kernel)} is copied to{_where(read.store, read.store_at)} and read"
        f"{_where(read.other, read.other_at)}, while the copy may still be in flight",
        help="before the read, wait until this copy's group has landed, and then for a barrier",
        severity=Severity.ERROR,
    )

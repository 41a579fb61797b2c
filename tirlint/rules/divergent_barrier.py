from __future__ import annotations

from collections.abc import Iterator

from tirlint.analysis.conflicts.divergence import divergent_barriers
from tirlint.analysis.conflicts.mbarriers import byte_mismatches
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.witnesses import caveat, show_point
from tirlint.rules.registry import Finding, Severity, rule


@rule("TIR908", "divergent-barrier")
def divergent_barrier(kernel: Kernel) -> Iterator[Finding]:
    """Some threads of a block wait at a barrier that others do not reach.

    The kernel may hang, or the barrier may pair with a later one and order nothing. The barrier
    stands under a test on the thread, in a loop that some threads go round more often, or after a
    `return`, `break` or `continue` that only some take. The finding gives a thread of each kind.

    An mbarrier hangs in the same way if it expects other than the bytes that its TMA copies bring.

    ## Example

    ```python
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((50,), "float32"), B: T.Buffer((50,), "float32")):
        row = T.alloc_shared((64,))
        tx = T.launch_thread("threadIdx.x", 64)
        if tx < 50:
            row[tx] = A[tx]
            T.tvm_storage_sync("shared")
            B[tx] = row[49 - tx]
    ```

    ## In the schedule

    Guard the accesses and not the barrier. Where a split leaves a tail around a shared stage, pad
    the loop to whole blocks, or compute the stage outside the guard.

    ## In TileLang

    Call `T.sync_threads()` outside `T.Parallel` and outside any test on the thread.

    ## Limits

    Symbolic sizes are taken not to be multiples of the block.

    A barrier with a count of threads is not judged, nor one whose `if` has a barrier in its other
    arm, nor one in a `while` loop. TileLang gives a count to a barrier that whole warps reach, so
    its source may have those. Where threads part only if their inputs differ, this is a warning.
    """
    for found in divergent_barriers(kernel):
        message = (
            f"a thread waits at this barrier{show_point(found.waiting)}, and the one"
            f"{show_point(found.missing)} does not come"
        )
        severity = Severity.ERROR
        if found.needs_data:
            message += f" if `{kernel.show(found.needs_data)}` holds only for the first"
            severity = Severity.WARNING
        doubt = caveat(kernel, found.barrier)
        yield Finding(
            found.barrier.stmt.span,
            message + doubt,
            help="move the barrier to where every thread reaches it, and guard only the accesses",
            severity=Severity.NOTE if doubt else severity,
        )
    for mismatch in byte_mismatches(kernel):
        yield Finding(
            mismatch.site.stmt.span,
            f"a block's mbarriers expect {mismatch.expected:,} bytes, and its copies bring "
            f"{mismatch.copied:,}, so a wait never ends or ends too soon",
            help="announce just the bytes of the tiles that are copied in each phase",
            severity=Severity.ERROR,
        )

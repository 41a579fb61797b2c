from __future__ import annotations

from collections.abc import Iterator

from tirlint.analysis import witnesses
from tirlint.analysis.dataflow.storages import Storages
from tirlint.analysis.dataflow.uninitialized import suspects, uninitialized_reads
from tirlint.analysis.kernel import Kernel
from tirlint.rules.any_size import at_any_size
from tirlint.rules.registry import Finding, Severity, rule


@rule("TIR907", "uninitialized-read")
def uninitialized_read(kernel: Kernel) -> Iterator[Finding]:
    """A result depends on a cell that nothing has written.

    Typical causes are an accumulator that is never cleared, a buffer allocated inside the loop
    that should carry it, a producer that covers less than its consumer reads, and a register or a
    shared tile that another thread or block filled. The finding gives the cell, the first
    iteration that reads it, and the result that it reaches.

    ## Example

    ```python
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((8, 16), "float32"), B: T.Buffer((8,), "float32")):
        for i in range(8):
            total = T.alloc_buffer((1,), "float32", scope="local")
            for k in range(16):
                total[0] = total[0] + A[i, k]
            B[i] = total[0]
    ```

    ## In the schedule

    Give the reduction a `T.init`, place the buffer outside all of its reduction's loops
    (`compute_at`), or let the producer cover all that is read. What one thread writes for
    another must be in `shared` scope.

    ## In TileLang

    Fill the tile first: `T.clear` an accumulator before its loop, and `T.fill` the output of a
    reduction that has `clear=False`.

    ## Limits

    An argument may have been set by the caller, so it gets only a warning, where the function
    starts some of its sums but not all. Memory whose address goes to an unknown call is not
    judged, and padding that is dropped before a result is no fault. A store whose guard or index
    depends on data counts as having written all that it could. Where data decides whether the
    read runs, it is a warning, and is given only if every run of it would be wrong. A quick screen
    looks at each buffer's first and last use, so a fault only between them may be missed.
    """
    if any(suspects(kernel)):
        yield from at_any_size(kernel, _find)


def _find(kernel: Kernel) -> Iterator[Finding]:
    for read in uninitialized_reads(kernel):
        witness, arrival = read.witness, read.arrival
        state = "has only been added to" if read.updated else "nothing has written"
        doubt = "" if arrival.certain else ", if the data lets these statements run"
        if Storages.is_argument(witness.access.storage):
            doubt += ", unless the caller set it, although other cells are set here"
        caveat = witnesses.caveat(kernel, witness.access.site, arrival.result.site)
        yield Finding(
            witness.access.node.span,
            f"reads {witness.element}{witness.place}, which {state}, "
            f"and the value reaches `{arrival.result.buffer.name}`{doubt}{caveat}",
            help="initialize it (`T.init`), or let its producer cover all that is read",
            severity=Severity.NOTE if caveat else Severity.WARNING if doubt else Severity.ERROR,
        )

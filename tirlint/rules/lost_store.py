from __future__ import annotations

from collections.abc import Iterator

from tirlint.analysis.dataflow.lost import lost_stores
from tirlint.analysis.dataflow.overwrites import suspects
from tirlint.analysis.kernel import Kernel
from tirlint.rules.any_size import at_any_size
from tirlint.rules.registry import Finding, rule


@rule("TIR910", "lost-store")
def lost_store(kernel: Kernel) -> Iterator[Finding]:
    """A partial sum or a staged input is overwritten unread, so an input reaches no result.

    Typical causes are a sum that is cleared inside its own loop, `=` where `+=` was meant, and
    two stages of a pipeline, or two tiles of merged memory, that share a slot. The finding gives
    the first store that is lost, and an input cell that is loaded but affects nothing. A sum that
    starts again in its own loop is reported even if its input has another use.

    ## Example

    ```python
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((8, 16), "float32"), B: T.Buffer((8,), "float32")):
        for i, ko in T.grid(8, 4):
            B[i] = T.float32(0.0)
            for ki in range(4):
                B[i] = B[i] + A[i, ko * 4 + ki]
    ```

    ## In the schedule

    Start the sum outside all of its loops (`decompose_reduction` at the outermost), and give
    each stage of a pipeline a slot of its own.

    ## In TileLang

    Clear an accumulator before its loop, not inside it. In a loop, `T.gemm` needs
    `clear_accum=False`, and a reduction into a running total needs `clear=False`.

    ## Limits

    An overwritten constant is no fault, nor is a mask or a border that is written over a result,
    a tile of which only a part is used, or a value that its reader's guard skips. Stores whose
    guard or index depends on data are not judged.
    """
    if any(suspects(kernel)):
        yield from at_any_size(kernel, _find)


def _find(kernel: Kernel) -> Iterator[Finding]:
    for lost in lost_stores(kernel):
        store, effect = lost.store, "the sum keeps only its last part"
        if lost.input:
            effect = f"{lost.input.element} is loaded but reaches no result"
        yield Finding(
            lost.overwriter.node.span,
            f"overwrites, unread, what was stored to {store.element}{store.place}, so {effect}",
            help="start a sum outside all of its loops, and give each stage a slot of its own",
        )

from __future__ import annotations

from collections.abc import Iterator

from tirlint.analysis.dataflow.coverage import suspects, unwritten_outputs
from tirlint.analysis.kernel import Kernel
from tirlint.rules.any_size import at_any_size
from tirlint.rules.registry import Finding, rule


@rule("TIR911", "unwritten-output")
def unwritten_output(kernel: Kernel) -> Iterator[Finding]:
    """An output is declared or tiled over its whole shape, but some cells get no store.

    Typical causes are a count of tiles that was rounded down, grid dimensions in the wrong
    order, and a consumer that covers only a part of each of its producer's tiles.

    ## Example

    ```python
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((100,), "float32"), B: T.Buffer((100,), "float32")):
        for o, i in T.grid(3, 32):
            B[o * 32 + i] = A[o * 32 + i] * T.float32(2.0)
    ```

    ## In the schedule

    Round the number of tiles up and guard the tail, and let the loops of a block cover the
    ranges of its axes.

    ## In TileLang

    Size the grid and the loops with `T.ceildiv`, in the order of the block's indexes.

    ## Limits

    Only an argument that is set, and read by nothing but its own updates, is judged. It counts as
    meant whole if a block's axes span it, if its tiles start at zero and fall short of an input
    by as much, or if a launch spans it and the threads that a bound stops had a value for it.
    So slices, scatters, triangles and masks are not reported.
    """
    if any(suspects(kernel)):
        yield from at_any_size(kernel, _find)


def _find(kernel: Kernel) -> Iterator[Finding]:
    for output in unwritten_outputs(kernel):
        yield Finding(
            output.store.node.span,
            f"nothing stores to `{output.store.buffer.name}{list(output.cell)}`: {output.intent}",
            help="round the number of tiles up, and let the loops cover each tile",
        )

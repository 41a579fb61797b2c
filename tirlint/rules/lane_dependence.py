from __future__ import annotations

from collections.abc import Iterator

from tirlint.analysis.conflicts.lanes import lane_dependences, lane_searches
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.witnesses import caveat, show_point
from tirlint.rules.any_size import at_any_size
from tirlint.rules.registry import Finding, Severity, rule


@rule("TIR906", "lane-dependence")
def lane_dependence(kernel: Kernel) -> Iterator[Finding]:
    """One lane of a vectorized statement needs what another lane stores.

    A vector statement makes all its loads before its store, and ends before the next begins. So
    lanes that add into one cell lose all but one term, and a running sum reads old values. TVM
    vectorizes such a loop without a word. The rule judges both `T.vectorized` loops and the ramps
    and broadcasts that they become.

    ## Example

    ```python
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((8,), "int32"), B: T.Buffer((9,), "int32")):
        for i in T.vectorized(8):
            B[i + 1] = B[i] + A[i]
    ```

    ## In the schedule

    Vectorize a spatial loop instead. For a reduction, `rfactor` the lanes into a buffer of their
    own, and sum that afterwards.

    ## In TileLang

    Make the loop `T.serial`, or give each lane its own cell and combine them afterwards.

    ## Limits

    Lanes may overwrite what earlier lanes have read. A loop that TVM will run lane by lane, since
    a branch or a call depends on the lane, is not judged. On TileLang's source this is a warning,
    since TileLang runs a loop that adds into one cell serially.
    """
    if kernel.shared(lane_searches):
        yield from at_any_size(kernel, _find)


def _find(kernel: Kernel) -> Iterator[Finding]:
    for found in lane_dependences(kernel):
        here = show_point(found.store_at, found.store.lanes)
        there = show_point(found.other_at, found.other.lanes) or " for every lane"
        if found.is_update:
            message = (
                f"{found.element(kernel)} is updated{here} and by other lanes at the same time"
            )
        else:
            message = (
                f"{found.element(kernel)} is written{here} and read{there}, "
                "and as a vector they run in the other order"
            )
        doubt = caveat(kernel, found.store.site, found.other.site)
        severity = Severity.WARNING if kernel.function.tilelang else Severity.ERROR
        yield Finding(
            found.store.node.span,
            message + doubt,
            help="keep this loop serial, and vectorize one whose iterations are independent",
            severity=Severity.NOTE if doubt else severity,
        )

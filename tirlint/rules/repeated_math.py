from __future__ import annotations

from collections.abc import Iterator

from tirlint import ir
from tirlint.analysis.cost.counts import DEFAULT_SIZE, executions
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.values.functions import Recomputation, recomputations
from tirlint.analysis.values.shares import Costs
from tirlint.ir import trees
from tirlint.rules.registry import Finding, Severity, rule

LEAST_SHARE = 0.2
"""Of the kernel's estimated cost, that the repeats must have."""

LEAST_ON_A_GPU = 1 / 3
"""There a call costs about as much as a load from global memory, so dlight inlines `exp`."""


@rule("TIR504", "repeated-math")
def repeated_math(kernel: Kernel) -> Iterator[Finding]:
    """A transcendental function is called twice or more for each distinct argument.

    Inlining does this: two nests take the same `exp`, or a producer lands under a stencil, an
    upsampling, or a loop of its consumer that it does not depend on. It is a warning if the
    repeats are a fifth of the estimated cost. TVM's GPU schedules choose this to save memory
    traffic, so there a fifth is a note, and a third a warning.

    ## Example

    ```python
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((66,), "float32"), B: T.Buffer((64,), "float32")):
        for i in range(64):
            B[i] = T.tanh(A[i]) + T.tanh(A[i + 1]) + T.tanh(A[i + 2])
    ```

    ## In the schedule

    Do not `compute_inline` the stage that makes the call. Keep it, with `compute_at` a loop that
    holds all of its uses.

    ## In TileLang

    Compute the values once into a fragment or a shared tile, and read them from there.

    ## Limits

    What a compiler removes does not count: a call that the innermost loops do not change, or that
    stands twice in one loop. Nor do threads that each take one value once, or calls in two
    launches. The repeats are counted for a few arguments away from the borders, with symbolic sizes
    at 250. There is no fix, since keeping the values takes memory.
    """
    found = list(recomputations(kernel))
    inner = {x for each in found for use in each.uses for x in trees.find(ir.Call, *use.call.args)}
    # Calls that repeat together, as in an inlined activation, have one cause.
    causes: dict[object, list[tuple[float, Recomputation]]] = {}
    for each in found:
        causes.setdefault(each.uses[-1].site.loops, []).append((_waste(kernel, each), each))
    for cause in causes.values():
        waste = sum(waste for waste, _ in cause)
        worst = max(cause, key=lambda pair: (pair[1].uses[0].call not in inner, pair[0]))[1]
        if (share := kernel.shared(Costs).share(waste)) >= LEAST_SHARE:
            yield _finding(kernel, worst, waste, share)


def _waste(kernel: Kernel, found: Recomputation) -> float:
    """The cost of the calls that are too many, with the arithmetic of their arguments."""
    use = found.uses[0]
    runs = executions(kernel, use.site).estimate
    each = kernel.shared(Costs).of_value(use.call) / runs if runs else 0
    return found.calls * (1 - 1 / found.times) * each


def _finding(kernel: Kernel, found: Recomputation, waste: float, share: float) -> Finding:
    last, places = found.uses[-1], len(found.uses)
    where = f", in {places} places" if places > 1 else ""
    counts = (executions(kernel, use.site) for use in found.uses)
    sizes = f" (with sizes at {DEFAULT_SIZE})" * any(x.value is None for x in counts)
    is_cheap = last.site.on_gpu and not kernel.is_tilelang and share < LEAST_ON_A_GPU
    return Finding(
        last.call.span or last.site.stmt.span,
        f"`{last.call.name}` is called {found.times:,} times for each distinct argument{where}; "
        f"the repeats are {share:.0%} of the cost{sizes}",
        "keep its values in a buffer: `compute_at` the stage, in place of `compute_inline`",
        Severity.NOTE if is_cheap else Severity.WARNING,
        waste,
    )

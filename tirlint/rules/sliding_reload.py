from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from tirlint import ir
from tirlint.analysis.counts import executions
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.windows import Window, windows
from tirlint.ir import build
from tirlint.rewrite import fold
from tirlint.rewrite.plan import Declined
from tirlint.rules.registry import Finding, Picture, Severity, rule

LEAST_OVERLAP = 0.25
"""Below this share, the overlap is a tile's halo and not a sliding window."""

LEAST_ROW = 16
"""The elements in a row from which a ring pays on a CPU: its `%` is outside a vector loop."""


@rule("TIR302", "sliding-reload")
def sliding_reload(kernel: Kernel) -> Iterator[Finding]:
    """A window is loaded or computed afresh although the last iteration had much of it.

    `compute_at` fills the whole window at every step. The fix fills most of it once, before the
    loop, and only the new part at each step. Rows and planes become a ring of exactly the
    window's size, with every read rotated. A few scalars become a shift register.

    ## Example

    ```python
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((34, 64), "float32"), B: T.Buffer((32, 64), "float32")):
        T.func_attr({"tirx.noalias": True})
        rows = T.alloc_buffer((3, 64))
        for y in range(32):
            for r, x in T.grid(3, 64):
                rows[r, x] = T.sqrt(A[y + r, x])
            for x in range(64):
                B[y, x] = rows[0, x] - rows[1, x] * rows[2, x]
    ```

    ## In the schedule

    Call `rolling_buffer` on the producer's block.

    ## Limits

    Folding scalars pays where loads are dear. On a CPU it stops vectorization and is slower, so
    there it is a note, applied by `--select sliding-reload`; deleting such a cache gains more.
    A window that threads share is reported but not folded. A producer that is unrolled or fused
    along the sliding axis is not recognised.
    """
    for window in windows(kernel):
        if window.kept >= window.size * LEAST_OVERLAP:
            yield _finding(kernel, window)


def _row_length(kernel: Kernel, window: Window) -> int:
    """The elements between one position and the next."""
    store = kernel.stores(window.cache)[0]
    inner = (
        (store.buffer.shape or ())[window.dimension + 1 :] if len(store.node.indices) > 1 else ()
    )
    size = build.int_value(build.product(inner))
    return LEAST_ROW if size is None else size * window.pitch * window.cache.dtype.lanes


def _finding(kernel: Kernel, window: Window) -> Finding:
    store = kernel.stores(window.cache)[-1]
    assert isinstance(store.node, ir.Store)
    rows = _row_length(kernel, window) >= LEAST_ROW
    verb = "reloads" if isinstance(store.node.value, ir.Load) else "recomputes"
    stores = executions(kernel, store) * store.lanes
    first = executions(kernel, store, [build.eq(window.loop.var, window.loop.start)]) * store.lanes
    waste = (stores.estimate - first.estimate) * window.kept / window.size
    message = (
        f"each step of `{window.loop.var.name}` {verb} {window.kept} of the {window.size} "
        f"{'rows' if rows else 'positions'} of `{window.cache.name}` that the last step had"
    )
    if stores.value is not None:
        message += f": {stores.value:,} stores where {round(stores.value - waste):,} would do"
    fix = fold.obstacle(kernel, window) or partial(fold.fold, kernel, window)
    pays = rows or store.site.on_gpu
    if not pays:
        message += " (folding scalars pays where loads are dear, and is slower on a CPU)"
    kind = "shift register" if fold.is_shifted(kernel, window) else "ring"
    return Finding(
        store.node.span,
        message,
        help=f"call `rolling_buffer` on the block that writes `{window.cache.name}`"
        + ("" if pays else ", or on a CPU drop the cache with `compute_inline`"),
        severity=Severity.WARNING
        if pays and not (store.site.on_gpu and isinstance(fix, Declined))
        else Severity.NOTE,
        waste=waste,
        replacement=f"a {kind} of {window.size}: a prologue, then {abs(window.stride)} a step",
        fix=fix,
        picture=partial(_picture, window),
    )


def _picture(window: Window) -> Picture | None:
    steps, stride = 5, abs(window.stride)
    rows = ["#" * window.size]
    rows += [" " * (step * stride) + "." * window.kept + "#" * stride for step in range(1, steps)]
    width = len(rows[-1])
    drawn = tuple(row.ljust(width)[:: 1 if window.stride > 0 else -1] for row in rows)
    legend = (("#", "new"), (".", "the last step had it"))
    return Picture("The window at each step", drawn, legend) if width <= 96 else None

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from tirlint import ir
from tirlint.analysis.cost.counts import executions, total
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.memory.repeats import Repeat, repeat
from tirlint.analysis.memory.windows import SlidingWindow, caches, windows
from tirlint.ir import build
from tirlint.ir.threads import is_shared
from tirlint.rewrite.storage import fold
from tirlint.rules.registry import Finding, Picture, Severity, rule
from tirlint.transform.declined import Declined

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

    ## In TileLang

    Keep the tile from one step to the next, and `T.copy` only its new part.

    ## Limits

    Folding scalars pays where loads are dear. On a CPU it stops vectorization and is slower, so
    there it is a note, applied by `--select sliding-reload`; deleting such a cache gains more.

    These are reported but not folded: a window that threads share, a flat one whose row length
    is a symbol, and a producer that is unrolled, fused or vectorized along the window. For the
    last, the numbers are those of one step, of up to 16,384 stores. An overlap of less than a
    quarter, or between the steps of a parallel loop, is a note under `--thorough` only.
    """
    thorough = kernel.settings.thorough
    regular = {window.cache: window for window in windows(kernel)}
    for cache in caches(kernel):
        if window := regular.get(cache):
            if thorough or not _is_halo(window):
                yield _finding(kernel, window)
        elif (thorough or not is_shared(cache)) and (found := repeat(kernel, cache)):
            minor = _is_halo(found) or found.loop.kind is ir.LoopKind.PARALLEL
            if not minor or (thorough and not kernel.binds_threads):
                yield _sampled_finding(kernel, found, minor=minor)


def _is_halo(window: SlidingWindow | Repeat) -> bool:
    return window.kept < window.size * LEAST_OVERLAP


def _verb(kernel: Kernel, cache: ir.Buffer) -> str:
    store = kernel.stores(cache)[-1]
    value = store.value.then if isinstance(store.value, ir.Select) else store.value
    return "reloads" if isinstance(value, ir.Load) else "recomputes"


def _sampled_finding(kernel: Kernel, found: Repeat, *, minor: bool) -> Finding:
    stores, name = kernel.stores(found.cache), found.cache.name
    rows = found.size - found.kept >= LEAST_ROW and not stores[0].site.on_gpu
    count = total(executions(kernel, store) * store.lanes for store in stores)
    if found.loop.kind is ir.LoopKind.PARALLEL:
        reason = "the steps run in parallel; split the loop, and slide along its serial part"
    else:
        reason = "no one loop slides it or fills it: fold before you unroll, fuse or vectorize"
    return Finding(
        stores[0].node.span,
        f"at {found.loop.var.name} = {found.step}, the loop {_verb(kernel, found.cache)} "
        f"{found.kept:,} of the {found.size:,} values of `{name}` that the last step had",
        help=f"call `rolling_buffer` on the block that writes `{name}`",
        severity=Severity.WARNING if rows and not minor else Severity.NOTE,
        waste=count.estimate * found.kept / found.size,
        fix=Declined(reason),
    )


def _row_length(kernel: Kernel, window: SlidingWindow) -> int:
    """The elements between one position and the next."""
    store = kernel.stores(window.cache)[0]
    shape = (store.buffer.shape or ()) if len(store.node.indices) > 1 else ()
    size = build.int_value(build.product(shape[window.dimension + 1 :]))
    return LEAST_ROW if size is None else size * window.pitch * window.cache.dtype.lanes


def _when_kept(window: SlidingWindow) -> list[ir.Expr]:
    """The conditions under which the producer stores what the last step had."""
    loop, position = window.loop, build.sub(window.axis.var, window.axis.start)
    forwards = window.stride > 0
    old = build.lt(position, window.kept) if forwards else build.le(-window.stride, position)
    return [build.lt(loop.start, loop.var), old]


def _finding(kernel: Kernel, window: SlidingWindow) -> Finding:
    store = kernel.stores(window.cache)[-1]
    rows = _row_length(kernel, window) >= LEAST_ROW
    verb = _verb(kernel, window.cache)
    stores = executions(kernel, store) * store.lanes
    waste = (executions(kernel, store, _when_kept(window)) * store.lanes).estimate
    message = (
        f"each step of `{window.loop.var.name}` {verb} {window.kept} of the {window.size} "
        f"{'rows' if rows else 'positions'} of `{window.cache.name}` that the last step had"
    )
    if stores.value is not None:
        message += f": {stores.value:,} stores where {round(stores.value - waste):,} would do"
    fix = fold.obstacle(kernel, window) or partial(fold.fold, kernel, window)
    if _is_halo(window):
        fix = Declined("so small an overlap does not pay for a ring")
    shifted, on_gpu = fold.is_shifted(kernel, window), store.site.on_gpu
    # On a GPU, a ring of scalars would trade registers for indexed memory.
    pays = (rows or shifted) and callable(fix) if on_gpu else rows and not _is_halo(window)
    scalars_on_cpu = not (rows or on_gpu)
    if scalars_on_cpu:
        message += " (folding scalars pays where loads are dear, and is slower on a CPU)"
    kind = "shift register" if shifted else "ring"
    return Finding(
        store.node.span,
        message,
        help=f"call `rolling_buffer` on the block that writes `{window.cache.name}`"
        + ", or on a CPU drop the cache with `compute_inline`" * scalars_on_cpu,
        severity=Severity.WARNING if pays else Severity.NOTE,
        waste=waste,
        replacement=f"a {kind} of {window.size}: a prologue, then {abs(window.stride)} a step",
        fix=fix,
        picture=partial(_picture, window),
    )


def _picture(window: SlidingWindow) -> Picture | None:
    steps, stride = 5, abs(window.stride)
    rows = ["#" * window.size]
    rows += [" " * (step * stride) + "." * window.kept + "#" * stride for step in range(1, steps)]
    width = len(rows[-1])
    drawn = tuple(row.ljust(width)[:: 1 if window.stride > 0 else -1] for row in rows)
    legend = (("#", "new"), (".", "the last step had it"))
    return Picture("The window at each step", drawn, legend) if width <= 96 else None

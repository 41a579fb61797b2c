from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from math import prod

from tirlint import ir
from tirlint.analysis.cost.counts import evaluated, executions, total
from tirlint.analysis.footprints import CellCounts, declared_size
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.memory.drawing import MAX_DRAWN, drawn
from tirlint.analysis.memory.occupancy import Occupancy, Window, occupancy
from tirlint.analysis.memory.patterns import image
from tirlint.analysis.memory.temporaries import least_traffic, read_once
from tirlint.arith import sets
from tirlint.ir import build, trees
from tirlint.ir.intrinsics import width
from tirlint.ir.loops import extent_of
from tirlint.ir.threads import has_default_scope
from tirlint.rewrite.storage.compact import compact, obstacle, parallel_loops
from tirlint.rules.any_size import at_any_size
from tirlint.rules.registry import Finding, Picture, Severity, rule
from tirlint.source import Span
from tirlint.transform.declined import Declined

READ_SHARE = 0.7
"""More than this part of what is written is read where only a border or a tail is left over."""

LIVE_SHARE = 0.5
"""Padding for alignment or for banks leaves more than this part of a buffer in use."""

MIN_UNTOUCHED = 256
"""Fewer elements than this past the last one used may be rounding up."""

MOST_TRAFFIC = 0.7
"""A temporary as large as the input that is reduced through it makes two thirds of the traffic."""


@rule("TIR301", "oversized-buffer")
def oversized_buffer(kernel: Kernel) -> Iterator[Finding]:
    """A cache holds cells that are never read, or never live at the same time.

    TVM caches the bounding box of what a tile reads. Under a dilated or strided window most of
    that box is holes, each of which costs a load and on-chip space. The fix packs the cells that
    are read, and shortens the loops that fill them.

    A global temporary that one stage writes in full and another reads once, such as dequantized
    weights before a matrix-vector product, is reported too, with no fix. It is a note, unless it
    makes over 70% of the memory traffic.

    ## Example

    ```python
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((80,), "int32"), W: T.Buffer((3,), "int32"), B: T.Buffer((8,), "int32")):
        T.func_attr({"tirx.noalias": True})
        window = T.alloc_buffer((9,), "int32")
        for x in range(8):
            for a in range(9):
                window[a] = A[x * 9 + a]
            B[x] = 0
            for t in range(3):
                B[x] = B[x] + window[t * 4] * W[t]
    ```

    ## In the schedule

    Cache a stage that gathers just the taps: `reindex_cache_read`, or a `te.compute` indexed by
    tap. For cells that are never live together, `compute_at` the loop that uses them, and split
    the axes before fusing them so that TVM can bound the region. `compute_inline` the producer
    of a temporary that is read once.

    ## In TileLang

    Give its `T.alloc_shared`, `T.alloc_fragment` or `T.alloc_local` the shape that one step uses,
    and copy only that.

    ## Limits

    In block form TVM shrinks each buffer to its tile by itself, so only holes are reported.
    Padding that is never written is left alone, and so is a buffer that is indexed by data.
    Where the number of cells depends on a symbolic size, it is given at a typical one, with no fix.
    """
    found = {storage: _of_storage(kernel, storage) for storage in kernel.storages}
    yield from filter(None, found.values())
    caches = (x for x, finding in found.items() if not finding and _has_symbolic_size(kernel, x))
    if spans := {kernel.declarations[cache].stmt.span for cache in caches}:
        for finding in at_any_size(kernel, partial(_declared_at, spans)):
            yield replace(finding, fix=Declined("its size is symbolic"))
    yield from _read_once(kernel)


def _of_storage(kernel: Kernel, storage: ir.Buffer) -> Finding | None:
    is_candidate = _is_candidate(kernel, storage)
    return sets.attempt(partial(_finding, kernel, storage)) if is_candidate else None


def _has_symbolic_size(kernel: Kernel, storage: ir.Buffer) -> bool:
    is_own = storage.origin is ir.Origin.ALLOCATED and storage in kernel.declarations
    return is_own and bool(trees.variables(*storage.shape or ()))


def _declared_at(spans: set[Span | None], kernel: Kernel) -> Iterator[Finding]:
    for storage, site in kernel.declarations.items():
        is_chosen = site.stmt.span in spans and storage in kernel.storages
        if is_chosen and (finding := _of_storage(kernel, storage)):
            yield finding


def _read_once(kernel: Kernel) -> Iterator[Finding]:
    """One finding for a function: that of its largest such temporary."""
    traffic = partial(least_traffic, kernel)
    if (storage := max(read_once(kernel), key=traffic, default=None)) is None:
        return
    share = traffic(storage) / sum(map(traffic, filter(has_default_scope, kernel.storages)))
    yield Finding(
        kernel.declarations[storage].stmt.span,
        f"`{storage.name}` takes {evaluated(kernel, storage.shape or ())} cells of global memory "
        f"for values that are each read once, which is {share:.0%} of the memory traffic",
        help="`compute_inline` its producer, or `compute_at` the loop that reads it",
        severity=Severity.WARNING if share > MOST_TRAFFIC else Severity.NOTE,
        waste=2 * declared_size(kernel, storage),
    )


def _is_candidate(kernel: Kernel, storage: ir.Buffer) -> bool:
    if storage.origin is not ir.Origin.ALLOCATED or storage not in kernel.declarations:
        return False
    size = declared_size(kernel, storage)
    if size < 2 or not kernel.loads(storage):
        return False
    estimate = CellCounts(kernel, storage)
    limit = max(READ_SHARE * estimate.written(), 0 if kernel.is_block_form else LIVE_SHARE * size)
    return not estimate.reads_more_than(limit)


def _finding(kernel: Kernel, storage: ir.Buffer) -> Finding | None:
    if (used := occupancy(kernel, storage)) is None:
        return None
    verb = "is" if used.read == 1 else "are"
    each = f" in each iteration of `{used.loops[-1].var.name}`" if used.loops else ""
    if used.read <= READ_SHARE * used.written:
        stores = total(executions(kernel, s) * s.lanes for s in kernel.stores(storage))
        waste = stores.estimate * (1 - used.read / used.written)
        message = f"only {used.read:,} of the {used.written:,} cells written to `{storage.name}`"
        message += f"{each} {verb} read"
    elif not kernel.is_block_form and _is_mostly_idle(kernel, used):
        waste = declared_size(kernel, storage) - used.read
        message = f"`{storage.name}` has {evaluated(kernel, storage.shape or ())} cells"
        message += f", but only {used.read:,} {verb} live{each}"
    else:
        return None
    return Finding(
        kernel.declarations[storage].stmt.span,
        message,
        help=_advice(used),
        waste=waste,
        replacement=f"pack it into {used.read:,} cells",
        fix=obstacle(kernel, used) or partial(compact, kernel, storage),
        picture=lambda: sets.attempt(partial(_picture, used), optional=True),
    )


def _is_mostly_idle(kernel: Kernel, used: Occupancy) -> bool:
    size, windows = declared_size(kernel, used.storage), used.windows
    if kernel.polyhedra.cell_bits(used.storage) != width(used.storage.dtype):
        return False  # A pool of bytes, whose size is not in the cells that were counted.
    shape = kernel.storages[used.storage][0].buffer.shape or ()
    sizes = [evaluated(kernel, [n]).estimate for n in shape] if len(windows) > 1 else [size]
    if used.moves:
        extents = [extent_of(loop) for loop in parallel_loops(kernel, used)]
        kept = prod(n for n, window in zip(sizes, windows, strict=True) if window is None)
        return used.read * kept * evaluated(kernel, extents).estimate <= LIVE_SHARE * size
    if (rows := windows[0]) is None:
        return False
    touched = (rows.pattern.span + 1) * prod(sizes[1:])
    return touched <= LIVE_SHARE * size and size - touched >= MIN_UNTOUCHED


def _has_holes(used: Occupancy) -> bool:
    spread = any(w and w.pattern.size <= w.pattern.span for w in used.windows)
    return spread and used.read < used.written


def _advice(used: Occupancy) -> str:
    if _has_holes(used):
        return (
            "cache only what is read: use `reindex_cache_read`, or a stage indexed by tap, "
            "in place of `cache_read` of the whole window"
        )
    if used.read < used.written:
        return (
            "split the consumer's axes before fusing them, so that `compute_at` can bound the "
            "region that one tile needs"
        )
    return "allocate it at the loop that uses it: `compute_at`, or in Halide `store_at`"


def _picture(used: Occupancy) -> Picture | None:
    cell = [ir.Var("cell", ir.INT64) for _ in used.windows]
    wide = [x for x, w in zip(cell, used.windows, strict=True) if w and w.pattern.digits]
    plane = [build.const(0), build.const(0), *wide][-2:]
    written, read = (cells.reset_tuple_id() for cells in used.sample)
    if len(cell) == 1 and (window := used.windows[0]):
        offset = build.sub(cell[0], written.dim_min_val(0).to_python())
        row = _row_length(window)
        plane = [build.floordiv(offset, row), build.floormod(offset, row)]
    rows = drawn({".": image(written, cell, plane), "#": image(read, cell, plane)})
    legend = (("#", "read"), (".", "written, never read"))
    caption = f"the cells of `{used.storage.name}`"
    return Picture(caption, rows, legend) if used.read < used.written and rows else None


def _row_length(window: Window) -> int:
    """A flat buffer's text does not say. The shortest that fits the pattern is a good guess."""
    if len(window.pattern.digits) < 2:
        return MAX_DRAWN
    *_, rows, columns = window.pattern.digits
    least = columns.stride * (columns.count - 1) + 1
    return next((n for n in range(least, least + MAX_DRAWN) if rows.stride % n == 0), rows.stride)

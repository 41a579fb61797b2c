from __future__ import annotations

from collections.abc import Iterator

from tirlint import ir
from tirlint.analysis.cost.counts import executions
from tirlint.analysis.indexes import SHIFT_WEIGHT, Numbering, division_weight
from tirlint.analysis.kernel import Kernel
from tirlint.arith.budget import note_exhaustion
from tirlint.ir import trees
from tirlint.rewrite.indexing.indexes import Cause, IndexSearch
from tirlint.rules.registry import Finding, Severity, rule
from tirlint.rules.wording import counted
from tirlint.transform.declined import Declined

_HELP = (
    "flattening re-adds the digits of a fused loop: split along the buffer's own axes instead of "
    "fusing first, or give the buffer a flat layout with `transform_layout`"
)


@rule("TIR101", "redundant-index", about_text=True)
def redundant_index(kernel: Kernel) -> Iterator[Finding]:
    """An index or guard has div/mods that an equal form avoids.

    Fusing loops and splitting them again turns one index into digits, and flattening adds the
    digits back together. TVM often fails to see that the sum is the fused index, so each access
    pays for a chain of divisions, and a vector access becomes a gather.

    Div/mods are counted once each, however many accesses and lets share them.

    ## Example

    ```python
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((4800,), "float32"), B: T.Buffer((4800,), "float32")):
        for o, i in T.grid(75, 64):
            B[o * 64 + i] = A[o // 15 * 960 + (o % 15 * 8 + i // 8) // 3 * 24 + (o * 16 + i) % 24]
    ```

    ## In the schedule

    Split along the buffer's own axes instead of fusing first, or flatten the buffer with
    `transform_layout`.

    ## In TileLang

    Loop over the axes themselves, as in `for i, j in T.Parallel(m, n)`, instead of dividing a
    fused index.

    ## Limits

    These are notes: anything inside a block, since TVM simplifies again when it lowers, or in a
    dump of TileLang's; shifts in guards; an index whose div/mods the kernel needs anyway; and a
    saving that comes only from sharing one quotient between `//` and `%`. That, and the indexes
    inside the blocks of a GPU schedule, which are many and slow to simplify, are looked at only
    under `--thorough`. An expression past the simplifier's size cap is left alone, and the report
    is incomplete.
    """
    search = IndexSearch(kernel, share=False)
    scheduled_for_gpu = kernel.is_block_form and kernel.binds_threads
    causes = [] if scheduled_for_gpu and not kernel.settings.thorough else search.causes()
    if search.too_large:
        note_exhaustion()
    yield from (_finding(kernel, c, shared=False) for c in causes if not _is_only_shifts(c))
    if slight := [cause for cause in causes if _is_only_shifts(cause)]:
        yield _finding(kernel, sum(slight[1:], slight[0]), shared=False)
    if kernel.settings.thorough and not causes:
        for cause in IndexSearch(kernel, share=True).causes():
            yield _finding(kernel, cause, shared=True)
    if kernel.is_block_form:
        yield from _once_flattened(kernel)


def _is_only_shifts(cause: Cause) -> bool:
    """TVM respells each tail guard so, which is one cause however many guards there are."""
    return (
        cause.saved > 0
        and all(improvement.index.is_guard for improvement in cause.improvements)
        and all(division_weight(node) == SHIFT_WEIGHT for node in cause.removed)
    )


def _finding(kernel: Kernel, cause: Cause, *, shared: bool) -> Finding:
    best, others = cause.improvements[0], len(cause.improvements) - 1
    index, before, after = best.index, len(best.before), len(best.after)
    kind = "guard" if index.is_guard else "index"
    message = f"this {kind} takes {counted(before, 'div/mod')}, and needs {after or 'none'}"
    if others:
        left = cause.before - cause.saved or "none"
        message += f"; it and {others} more take {cause.before} between them, and need {left}"
    in_block = index.site.block is not None or isinstance(index.site.stmt, ir.Block)
    is_dump = kernel.unit is not None and not kernel.unit.python
    caveats = {
        "by sharing a quotient between `//` and `%`": shared,
        "TVM simplifies again when it lowers": in_block,
        "in code that TileLang generated": kernel.is_tilelang and is_dump,
        "the kernel needs them elsewhere": not cause.saved,
        "only shifts are saved": _is_only_shifts(cause),
    }
    caveat = next((text for text, applies in caveats.items() if applies), None)
    return Finding(
        index.expr.span or index.site.stmt.span,
        f"{message} ({caveat})" if caveat else message,
        _HELP,
        Severity.NOTE if caveat else Severity.WARNING,
        waste=executions(kernel, index.site).estimate * cause.saved * index.expr.dtype.lanes,
        replacement=f"`{kernel.show(best.new)}`",
        fix=cause.rewrite,
    )


def _once_flattened(kernel: Kernel) -> Iterator[Finding]:
    """Axes that are the digits of a fused and split loop, and that a subscript puts together."""
    divisions = Numbering()
    reported: set[ir.Block] = set()
    for access in kernel.accesses:
        block, node = access.site.block, access.node
        if block is None or block in reported or access.storage.origin is ir.Origin.ALLOCATED:
            continue
        used = trees.variables(*node.indices)
        digits = [a for a in block.axes if a.var in used and divisions.needed_by(a.value)]
        # TVM rejoins a lone quotient and remainder itself.
        if len(digits) < 3 or (flat := access.flat_index) is None:
            continue
        whole = kernel.expand(flat)
        simpler = access.facts.simplify(whole, share=False)
        before, after = (len(divisions.needed_by(form)) for form in (whole, simpler))
        if after == 0:
            reported.add(block)
            yield Finding(
                node.span,
                f"once flattened, this index takes {before} div/mods and needs none",
                _HELP,
                Severity.NOTE,
                waste=executions(kernel, access.site).estimate * before,
                fix=Declined(f"a block must use its axes; lowered, it is `{kernel.show(simpler)}`"),
            )

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from tirlint import ir
from tirlint.analysis.cost.counts import executions
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Site
from tirlint.analysis.strides import follows_row, is_long, line_jump, typical_stride
from tirlint.ir import trees
from tirlint.rewrite.reordering import interchange
from tirlint.rules.registry import Finding, Severity, rule

LEAST_EXECUTIONS = 4096


@rule("TIR502", "strided-inner-loop")
def strided_inner_loop(kernel: Kernel) -> Iterator[Finding]:
    """The innermost loop jumps a cache line or more at each step, and another order would not.

    Each step then touches a new line, and the loop cannot be vectorized. The fix moves inwards
    the loop along which every access is contiguous. Each float sum keeps its order.

    ## Example

    ```python
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((256, 256), "float32"), S: T.Buffer((256,), "float32")):
        T.func_attr({"tirx.noalias": True})
        for j in range(256):
            S[j] = T.float32(0.0)
            for i in range(256):
                S[j] = S[j] + A[i, j]
    ```

    ## In the schedule

    `reorder` the loops so that the buffers' last axis is innermost.

    ## In TileLang

    Order the loops so that the buffers' last axis is innermost.

    ## Limits

    In block form it is a note, since such a nest is usually still to be scheduled. A transpose,
    where every order strides through one buffer, is no finding.
    """
    for loop in () if kernel.binds_threads else filter(is_long, kernel.loops):
        if not any(trees.find(ir.For, *loop.body)) and (finding := _check(kernel, loop)):
            yield finding


def _candidates(site: Site) -> Iterator[ir.For]:
    """The loops that only other serial loops separate from this one, nearest first."""
    for outer in site.ancestors():
        if isinstance(outer.stmt, ir.For) and outer.stmt.kind is ir.LoopKind.SERIAL:
            if is_long(outer.stmt):
                yield outer.stmt
        elif not isinstance(outer.stmt, ir.Scope):
            return


def _check(kernel: Kernel, inner: ir.For) -> Finding | None:
    site = kernel.site(inner)
    jumps = [(access, line_jump(kernel, access)) for access in kernel.accesses_in(site)]
    access, jump = max(jumps, key=lambda pair: pair[1], default=(None, 0))
    if access is None or not jump:
        return None
    times = executions(kernel, access.site)
    for loop in _candidates(site) if times.estimate >= LEAST_EXECUTIONS else ():
        accesses = kernel.accesses_in(kernel.site(loop))
        if all(follows_row(a, typical_stride(kernel, a, loop)) for a in accesses):
            return Finding(
                access.node.span,
                f"the innermost loop `{inner.var.name}` walks `{access.storage.name}` "
                f"{jump:,} bytes at a step, {times} times; "
                f"along `{loop.var.name}` every access is contiguous",
                f"`reorder` the loops so that `{loop.var.name}` is innermost",
                Severity.NOTE if kernel.is_block_form else Severity.WARNING,
                waste=times.estimate,
                replacement=f"move loop `{loop.var.name}` inside `{inner.var.name}`",
                fix=interchange.obstacle(kernel, loop) or partial(interchange.sink, kernel, loop),
            )
    return None

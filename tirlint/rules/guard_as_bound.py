from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from tirlint import ir
from tirlint.analysis.cost.counts import executions
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.loops import constant_extent
from tirlint.analysis.values.bounds import Bound, bounds_of
from tirlint.arith import linear_as_written
from tirlint.ir import Op, build, trees
from tirlint.ir.threads import is_local
from tirlint.rewrite.repeats.narrow import narrow, obstacle
from tirlint.rules.registry import Finding, rule
from tirlint.rules.wording import how_often
from tirlint.transform.conditions import outcome

SHORT = 8
"""A compiler unrolls a loop with fewer iterations, which a moving bound would prevent."""

TILE = 32
"""A loop this short is taken for a tile, and fewer idle steps after a constant for its tail."""

IDLE_SHARE = 0.25
"""Where the idle iterations can be counted, they must be this share of all."""


@rule("TIR506", "guard-as-bound")
def guard_as_bound(kernel: Kernel) -> Iterator[Finding]:
    """All that a serial loop does lies under a test that could be its bound.

    The test is `i < e`, `e <= i` or `i == e`, where `e` does not change in the loop: a size, an
    outer variable or a loaded count. The loop goes through its idle iterations one by one, with
    their inner loops if the test is inside those. The fix moves the test into the loop's header.

    ## Example

    ```python
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((8, 96), "int32"), N: T.Buffer((8,), "int32"), B: T.Buffer((8,), "int32")):
        T.func_attr({"tirx.noalias": True})
        for row in range(8):
            count: T.let[T.int32] = N[row]
            for i in range(96):
                if i < count:
                    B[row] = B[row] + A[row, i]
    ```

    ## In the schedule

    No primitive does this. Give the loop or the reduction axis its true range in the definition:
    `te.reduce_axis((0, count))`, or `range(count)` in TVMScript.

    ## In TileLang

    Give the loop its true range, as in `T.serial(count)` or `T.Pipelined(T.ceildiv(count, tile))`.

    ## Limits

    A split's tail, or a constant bound that spares under 32 steps, is for
    [`non-divisible-tile`](non-divisible-tile.md). There is no finding for a
    thread, parallel, vector or unrolled loop, a loop of fewer than 8 steps, a test with an `else`,
    a test that is known to pass three times in four, or a GPU loop that indexes registers, which
    must be unrolled.
    """
    if not any(site.guards for site in kernel.sites):
        return
    for loop in kernel.loops:
        if loop.kind is ir.LoopKind.SERIAL and loop.step is None:
            bounds = [x for x in bounds_of(kernel, loop) if _is_worth_it(kernel, loop, x)]
            if bounds and (finding := _finding(kernel, loop, bounds)):
                yield finding


def _is_worth_it(kernel: Kernel, loop: ir.For, bound: Bound) -> bool:
    site, extent = kernel.site(loop), constant_extent(kernel, loop)
    if extent is not None and (extent < SHORT or _indexes_registers(kernel, loop)):
        return False
    if kernel.site(bound.owner).operation or _is_tail(kernel, loop, bound, extent):
        return False
    inside = kernel.sites[site.number + 1].facts
    return outcome(kernel.expand(bound.tests[0]), inside) is None


def _indexes_registers(kernel: Kernel, loop: ir.For) -> bool:
    site = kernel.site(loop)
    local = (x for x in kernel.accesses_in(site) if x.site.on_gpu and is_local(x.storage))
    return any(loop.var in trees.variables(*map(kernel.expand, x.node.indices)) for x in local)


def _is_tail(kernel: Kernel, loop: ir.For, bound: Bound, extent: int | None) -> bool:
    """Whether the variable is one digit of an index, whose others the limit takes away."""
    terms = linear_as_written(kernel.expand(bound.limit.expr(bound.dtype))).terms
    taken = [(atom, -scale) for atom, scale in terms if scale < 0]
    threads = {x.var for x in kernel.site(loop).loops if x.thread}
    if extent is None:  # The tile's length, or its offset, is a symbol.
        loops = {x.var for x in kernel.site(loop).loops}
        sizes = (atom for atom, _ in taken if atom not in loops and kernel.is_static(atom))
        return any(sizes) or (bool(taken) and bound.step > 1)
    strides = any(scale > 1 or atom in threads for atom, scale in taken)
    return strides or (bool(taken) and extent <= TILE)


def _finding(kernel: Kernel, loop: ir.For, bounds: list[Bound]) -> Finding | None:
    site, tests = kernel.site(bounds[0].owner), [bound.tests[0] for bound in bounds]
    reached, passed = executions(kernel, site), executions(kernel, site, tests)
    idle = reached.estimate - passed.estimate
    if _is_countable(kernel, loop, bounds):
        runs = executions(kernel, kernel.site(loop)).estimate
        steps = executions(kernel, kernel.sites[kernel.site(loop).number + 1]).estimate
        share = idle / reached.estimate if reached.estimate else 0
        is_tail = not any(bound.limit.terms for bound in bounds) and share * steps < TILE * runs
        if share < IDLE_SHARE or is_tail:
            return None
    message = (
        f"all the work of loop `{loop.var.name}` lies under `{kernel.show(build.all_of(tests))}`"
    )
    if passed.exact and passed.value is not None:
        message += f", which is tested {how_often(reached)} and passes {passed}"
    else:
        message += ", which could be its bound"
    upper = all(bound.op in (Op.LT, Op.LE) for bound in bounds)
    return Finding(
        tests[0].span,
        message,
        f"{'end' if upper else 'bound'} the loop by the test's limit, and drop the test",
        waste=idle or reached.estimate / 2,
        replacement=f"the test as the bound of `{loop.var.name}`",
        fix=obstacle(kernel, loop, bounds) or partial(narrow, kernel, loop, bounds),
    )


def _is_countable(kernel: Kernel, loop: ir.For, bounds: list[Bound]) -> bool:
    """Not if a limit is data, or a symbol that has nothing to do with the loops' own sizes."""
    loops = (*kernel.site(loop).loops, loop)
    ends = trees.variables(*(kernel.expand(end) for x in loops for end in (x.start, x.stop)))
    known = {*ends, *(x.var for x in loops)}
    own = trees.variables(kernel.expand(loop.stop)).keys()
    for limit in (kernel.expand(bound.limit.expr(bound.dtype)) for bound in bounds):
        used = [x for x in trees.variables(limit) if x.name not in kernel.settings.sizes]
        moves = any(x.var in used for x in loops)
        if not kernel.is_static(limit) or not set(used) <= (known if moves else own):
            return False
    return True

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from tirlint import ir
from tirlint.analysis.cost.counts import executions, total
from tirlint.analysis.guards.choices import Choice, choices, limits, tests
from tirlint.analysis.guards.tails import tails
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.loops import in_innermost_loop
from tirlint.analysis.sites import Site
from tirlint.analysis.strides import exact_stride
from tirlint.ir import Op, build
from tirlint.rewrite.peeling.cuts import Aim, Cutter, Goal
from tirlint.rewrite.peeling.peel import obstacle, peel
from tirlint.rules.registry import Finding, Severity, rule
from tirlint.rules.wording import how_often
from tirlint.transform.conditions import outcome
from tirlint.transform.declined import Declined

HOT_SHARE = 0.1
"""A test is hot when it runs at least this often for each store in the function."""

_ADVICE = {
    Aim.FIRST: "move the first step out with `sch.decompose_reduction(block, loop)`",
    Aim.INTERIOR: "keep the pad stage with `compute_at`, or cut borders off with `loop_partition`",
}


@rule("TIR501", "guard-in-hot-loop")
def guard_in_hot_loop(kernel: Kernel) -> Iterator[Finding]:
    """The innermost loop tests for padding, or for a reduction's first step.

    A padding test fails only at the borders, and `if k == 0` passes once, yet both run beside
    every multiply-add. The fix gives the borders, or the first step, loops of their own.

    It is a warning where that pays on a CPU: a padding test in a row of accumulators, or the first
    step of vector accumulators. Otherwise it is a note. A GPU predicates such tests cheaply, and
    `T.init` is TVM's normal spelling before lowering: neither is reported.

    ## Example

    ```python
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((64,), "int32"), B: T.Buffer((64,), "int32")):
        T.func_attr({"tirx.noalias": True})
        for r, x in T.grid(3, 64):
            B[x] = B[x] + T.if_then_else(1 <= x + r and x + r < 65, A[x + r - 1], 0)
    ```

    ## In the schedule

    For the first step, `sch.decompose_reduction(block, loop)`. For padding, keep the pad stage
    with `compute_at` where it was inlined, or cut the borders off with `sch.loop_partition`.

    ## In TileLang

    Set the sums up before the loop with `T.clear` or `T.fill`, and give the borders a loop of
    their own or let `T.copy` fill them with zeros.

    ## Limits

    A loop is cut only at fixed points, so the borders of a tiled image keep their tests.
    """
    hot = [c for c in choices(kernel) if not c.site.on_gpu and in_innermost_loop(kernel, c.site)]
    tail_tests = {tail.test for tail in tails(kernel)} if hot else set()
    groups: dict[tuple[Aim, Site], list[Goal]] = defaultdict(list)
    for choice in hot:
        aim = Aim.FIRST if _starts_reduction(kernel, choice) else Aim.INTERIOR
        goals = [
            Goal(choice, limit, aim)
            for test in tests(choice.condition)
            if test not in tail_tests and (aim is Aim.FIRST or _is_inequality(test))
            for limit in limits(kernel, test, choice.site)
        ]
        if goals and (aim is Aim.FIRST or _pads(choice, goals)):
            outermost = (kernel.site(goal.limit.loops_at(choice.site)[0]) for goal in goals)
            groups[aim, min(outermost, key=lambda site: site.number)] += goals
    if groups:
        stores = sum(executions(kernel, a).estimate for a in kernel.accesses if a.is_store)
        for (_, root), goals in groups.items():
            yield from _finding(kernel, root, goals, stores)


def _is_inequality(test: ir.Expr) -> bool:
    return isinstance(test, ir.Binary) and test.op in (Op.LT, Op.LE, Op.GT, Op.GE)


def _starts_reduction(kernel: Kernel, choice: Choice) -> bool:
    """`if k == 0: C[i] = ...`, where the loop goes on to update `C`."""
    parts = build.conjuncts(choice.condition)
    equations = (isinstance(part, ir.Binary) and part.op is Op.EQ for part in parts)
    if not (isinstance(choice.owner, ir.If) and all(equations)):
        return False
    started = kernel.written_in(choice.site)
    stores = kernel.stores_in(kernel.site(choice.site.loops[-1]))
    return any(s.site.number > choice.site.last and s.storage in started for s in stores)


def _pads(choice: Choice, goals: list[Goal]) -> bool:
    """A choice between data and a constant, or a window that is clipped, in each iteration."""
    if not any(choice.site.loops[-1].var in goal.limit.index.variables for goal in goals):
        return False
    if isinstance(choice.owner, ir.Select):
        arms = choice.owner.then, choice.owner.otherwise
        return any(isinstance(arm, ir.Const | ir.Broadcast) for arm in arms)
    clips_below = any(all(scale < 0 for _, scale in goal.limit.index.terms) for goal in goals)
    return clips_below and list(tests(choice.condition)) == list(build.conjuncts(choice.condition))


def _finding(kernel: Kernel, root: Site, goals: list[Goal], stores: float) -> Iterator[Finding]:
    group = list(dict.fromkeys(goal.choice for goal in goals))
    first, starts = group[0], goals[0].aim is Aim.FIRST
    count = total(executions(kernel, choice.site) for choice in group)
    if count.estimate < HOT_SHARE * stores or outcome(first.condition, first.facts) is not None:
        return
    passes = total(executions(kernel, choice.site, [choice.condition]) for choice in group)
    declined = obstacle(kernel, root)
    cutter, loops = Cutter(kernel, goals), first.site.loops
    if not declined and not any(cutter.points(k, kernel.site(k).facts) for k in loops):
        declined = Declined("no loop has a long, fixed range that is free of the test")
    what = "the test for a reduction's first step" if starts else "a padding test"
    message = f"{what} runs {how_often(count)} in the innermost loop"
    pays = not declined and _pays(kernel, first, starts)
    yield Finding(
        first.condition.span,
        f"{message}, and passes {passes}" if passes.exact else message,
        help=_ADVICE[goals[0].aim],
        severity=Severity.WARNING if pays else Severity.NOTE,
        waste=count.estimate,
        replacement="" if declined else "a loop with no test, and the other iterations apart",
        fix=declined or partial(peel, kernel, root, goals),
    )


def _pays(kernel: Kernel, choice: Choice, starts: bool) -> bool:
    """Measured under TVM's LLVM: 1.4 to 1.5 times for these, and at most 1.1 for the others."""
    if starts:  # The test keeps vector accumulators out of registers.
        return any(store.lanes > 1 for store in kernel.stores_in(choice.site))
    inner = choice.site.loops[-1]  # The test keeps a row of accumulators scalar.
    return any(exact_stride(kernel, store, inner) == 1 for store in kernel.updates_in(choice.site))

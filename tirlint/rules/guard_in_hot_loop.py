from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from tirlint import ir
from tirlint.analysis import lanes
from tirlint.analysis.choices import Choice, choices, in_innermost_loop, limits, tests
from tirlint.analysis.counts import executions, total
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Site
from tirlint.analysis.tails import tails
from tirlint.ir import Op, build, trees
from tirlint.rewrite.conditions import outcome
from tirlint.rewrite.cuts import Aim, Cutter, Target
from tirlint.rewrite.peel import obstacle, peel
from tirlint.rewrite.plan import Declined
from tirlint.rules.registry import Finding, Severity, rule

HOT_SHARE = 0.1
"""A test is hot when it runs at least this often for each store in the function."""


@rule("TIR501", "guard-in-hot-loop")
def guard_in_hot_loop(kernel: Kernel) -> Iterator[Finding]:
    """The innermost loop tests for padding, or for a reduction's first step.

    A padding test fails only at the borders, and `if k == 0` passes once, yet both run beside
    every multiply-add. The fix gives the borders, or the first step, loops of their own.

    It is a warning where that pays on a CPU, and otherwise a note. A GPU predicates such tests
    cheaply, and `T.init` is TVM's normal spelling before lowering: neither is reported.

    ## Example

    ```python
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((64,), "float32"), W: T.Buffer((3,), "float32"), B: T.Buffer((64,), "float32")):
        T.func_attr({"tirx.noalias": True})
        for r, x in T.grid(3, 64):
            B[x] = B[x] + T.if_then_else(1 <= x + r and x + r < 65, A[x + r - 1], T.float32(0.0)) * W[r]
    ```

    ## In the schedule

    For the first step, `sch.decompose_reduction(block, loop)`. For padding, keep the pad stage
    with `compute_at` where it was inlined, or cut the borders off with `sch.loop_partition`.

    ## Limits

    A loop is cut only at fixed points, so the borders of a tiled image keep their tests.
    """  # noqa: E501
    hot = [c for c in choices(kernel) if not c.site.on_gpu and in_innermost_loop(kernel, c.site)]
    tail_tests = {tail.test for tail in tails(kernel)} if hot else set()
    groups: dict[tuple[Aim, Site], list[Target]] = defaultdict(list)
    for choice in hot:
        aim = Aim.FIRST if _starts_reduction(kernel, choice) else Aim.INTERIOR
        targets = [
            Target(choice, limit, aim)
            for test in tests(choice.condition)
            if test not in tail_tests and (aim is Aim.FIRST or _is_inequality(test))
            for limit in limits(kernel, test, choice.site)
        ]
        if targets and (aim is Aim.FIRST or _pads(choice, targets)):
            used = {var for target in targets for var in target.limit.variables}
            outermost = next(loop for loop in choice.site.loops if loop.var in used)
            groups[aim, kernel.site(outermost)] += targets
    if groups:
        stores = sum(executions(kernel, a).estimate for a in kernel.accesses if a.is_store)
        for (_, root), targets in groups.items():
            yield from _finding(kernel, root, targets, stores)


def _is_inequality(test: ir.Expr) -> bool:
    return isinstance(test, ir.Binary) and test.op in (Op.LT, Op.LE, Op.GT, Op.GE)


def _starts_reduction(kernel: Kernel, choice: Choice) -> bool:
    """`if k == 0: C[i] = ...`, where the loop goes on to update `C`."""
    parts = build.conjuncts(choice.condition)
    if not isinstance(choice.owner, ir.If) or not all(
        isinstance(part, ir.Binary) and part.op is Op.EQ for part in parts
    ):
        return False
    started = {access.storage for access in kernel.accesses_in(choice.site) if access.is_store}
    loop = kernel.site(choice.site.loops[-1])
    later = (a for a in kernel.accesses_in(loop) if a.site.number > choice.site.last)
    return any(access.is_store and access.storage in started for access in later)


def _pads(choice: Choice, targets: list[Target]) -> bool:
    """A choice between data and a constant, or a window that is clipped, in each iteration."""
    if not any(choice.site.loops[-1].var in target.limit.variables for target in targets):
        return False
    if isinstance(choice.owner, ir.Select):
        arms = choice.owner.then, choice.owner.otherwise
        return any(isinstance(arm, ir.Const | ir.Broadcast) for arm in arms)
    return (
        all(isinstance(atom, ir.Var) for t in targets for atom, _ in t.limit.terms)
        and all(len({scale > 0 for _, scale in target.limit.terms}) == 1 for target in targets)
        and any(target.limit.terms[0][1] < 0 for target in targets)
        and not any(node.op is Op.OR for node in trees.find(ir.Binary, choice.condition))
    )


def _finding(kernel: Kernel, root: Site, targets: list[Target], stores: float) -> Iterator[Finding]:
    group = list(dict.fromkeys(target.choice for target in targets))
    first, starts = group[0], targets[0].aim is Aim.FIRST
    count = total(executions(kernel, choice.site) for choice in group)
    if count.estimate < HOT_SHARE * stores or outcome(first.condition, first.facts) is not None:
        return
    passes = total(executions(kernel, choice.site, [choice.condition]) for choice in group)
    declined = obstacle(kernel, root)
    cutter, loops = Cutter(kernel, targets), first.site.loops
    if not declined and not any(cutter.points(k, kernel.site(k).facts) for k in loops):
        declined = Declined("no loop has a long, fixed range that is free of the test")
    what = "the test for a reduction's first step" if starts else "a padding test"
    yield Finding(
        first.condition.span,
        f"{what} runs {count} times in the innermost loop"
        + f", and passes {passes}" * passes.exact,
        help="`sch.decompose_reduction(block, loop)`"
        if starts
        else "keep the pad stage with `compute_at`, or cut the borders off with `loop_partition`",
        severity=Severity.WARNING
        if not declined and _pays(kernel, first, starts)
        else Severity.NOTE,
        waste=count.estimate,
        replacement="" if declined else "the " + ("first step" if starts else "borders") + " apart",
        fix=declined or partial(peel, kernel, root, targets),
    )


def _pays(kernel: Kernel, choice: Choice, starts: bool) -> bool:
    return not starts and not kernel.is_block_form and lanes is not None

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from tirlint import ir
from tirlint.analysis.cost.counts import executions, total
from tirlint.analysis.guards.choices import Choice, choices, tests
from tirlint.analysis.guards.samples import Samples
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.loops import in_innermost_loop
from tirlint.analysis.sites import Site
from tirlint.ir import Expr, trees
from tirlint.ir.expressions import divides
from tirlint.proof.driver import Rewrite
from tirlint.rewrite.peeling.specialize import Specializer
from tirlint.rules.registry import Finding, Severity, rule
from tirlint.rules.wording import how_often
from tirlint.transform.conditions import reduced


@rule("TIR102", "redundant-guard", about_text=True)
def redundant_guard(kernel: Kernel) -> Iterator[Finding]:
    """A condition is always true, always false, or implied by another.

    The test costs little, but in an inner loop it keeps the loop scalar. It is a warning there,
    on a CPU, when it takes reasoning about quotients or symbols to see through it. What ranges
    alone decide is a note: TVM or the compiler after it removes that.

    ## Example

    ```python
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((64,), "float32"), B: T.Buffer((64,), "float32")):
        for i, j in T.grid(8, 8):
            if (i * 8 + j) // 8 <= i:
                B[i * 8 + j] = A[i * 8 + j]
    ```

    ## In the schedule

    Each `split` adds a guard of its own. Split once, with all the factors.

    ## In TileLang

    Remove the test. TileLang adds the guards that global accesses need.

    ## Limits

    Tests of loaded data are left alone. A test with a quotient in it is not compared with its
    neighbours in the same condition.
    """
    alike: dict[object, list[Choice]] = defaultdict(list)
    for choice in choices(kernel):
        if not isinstance(choice.condition, ir.Const) or isinstance(choice.owner, ir.If):
            alike[choice.site.loops, choice.site.guards, trees.key(choice.condition)].append(choice)
    for group in alike.values():
        first = group[0]
        rest = reduced(first.condition, first.facts, _candidates(kernel, first))
        if rest is not first.condition:
            yield _finding(kernel, group, rest)


def _candidates(kernel: Kernel, choice: Choice) -> set[Expr]:
    """The tests worth a proof. One that is judged alone is not, once it has gone both ways."""
    own = set(tests(choice.condition))
    alone = len(own) == 1 or divides(*map(kernel.expand, own))
    return own - kernel.shared(Samples).seen_both_ways(choice) if alone else own


def _finding(kernel: Kernel, group: list[Choice], rest: Expr) -> Finding:
    first = group[0]
    count = total(executions(kernel, choice.site) for choice in group)
    kept = set(tests(rest))
    gone = [test for test in tests(first.condition) if test not in kept]
    if isinstance(rest, ir.Const):
        span, replacement = first.condition.span, "only the branch that is taken"
        what = f"the condition is always {'true' if rest.value else 'false'}"
    else:
        span, replacement = gone[0].span, kernel.show(rest)
        what = f"{len(gone)} of the condition's {len(gone) + len(kept)} tests cannot change it"
    costly = isinstance(rest, ir.Const) and _costs_vectors(kernel, first)
    return Finding(
        span,
        f"{what}, and it is evaluated {how_often(count)}",
        help="each `split` adds a guard of its own: split once, with all the factors",
        severity=Severity.WARNING if costly else Severity.NOTE,
        waste=count.estimate,
        replacement=replacement,
        fix=partial(_without, kernel, group),
    )


def _costs_vectors(kernel: Kernel, choice: Choice) -> bool:
    site = choice.site
    if site.on_gpu or kernel.is_block_form or not in_innermost_loop(kernel, site) or site.guards:
        return False
    condition = kernel.expand(choice.condition)
    used = trees.variables(condition)
    return site.loops[-1].var in used and (
        divides(condition) or any(var in used for var in kernel.symbols)
    )


def _without(kernel: Kernel, group: list[Choice]) -> Rewrite:
    roots: list[Site] = []
    for choice in group:
        if not (roots and roots[-1].contains(choice.site)):
            roots.append(choice.site)
    specializer = Specializer(kernel, group)
    unfolded = [specializer.unfold(root.stmt) for root in roots]
    replacements: dict[ir.Node, trees.Replacement] = {claim.node: body for body, claim in unfolded}
    summary = f"dropped what is known from `{kernel.show(group[0].condition)}`"
    return Rewrite(replacements, [claim for _, claim in unfolded], summary, local=True)

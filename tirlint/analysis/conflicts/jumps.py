"""When a statement runs, in spite of the `return`, `break` and `continue` around it."""

from __future__ import annotations

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Site
from tirlint.ir import Expr, build, trees
from tirlint.ir.loops import loop_conditions


def tests_to_reach(kernel: Kernel, site: Site) -> list[Expr] | None:
    """Its loops and guards, and that no earlier jump was taken. None if there is more to it."""
    if any(isinstance(outer.stmt, ir.While) for outer in site.ancestors()):
        return None
    bounds = [loop_conditions(loop) for loop in site.loops]
    if None in bounds:
        return None
    tests = [test for loop in bounds for test in loop or ()]
    tests += [part for guard in site.guards for part in build.conjuncts(guard.condition)]
    for jump in kernel.effects.jumps:
        assert isinstance(jump.stmt, ir.Jump)
        left = next((x for x in jump.ancestors() if isinstance(x.stmt, ir.For | ir.While)), None)
        if jump.stmt.kind != "return" and not (left and left.contains(site)):
            continue
        repeats = any(not loop.thread and loop in site.loops for loop in jump.loops)
        if jump.number > site.number and (jump.stmt.kind == "continue" or not repeats):
            continue
        if (escape := _escape(kernel, jump, site)) is None:
            return None
        tests += build.conjuncts(build.negate(escape))
    return tests


def _escape(kernel: Kernel, jump: Site, site: Site) -> Expr | None:
    """The test that a thread has taken the jump by the time it would reach the statement."""
    assert isinstance(jump.stmt, ir.Jump)
    if jump.loops != site.loops[: len(jump.loops)] or not all(
        x.contains(site) for x in jump.ancestors() if isinstance(x.stmt, ir.While)
    ):
        return None
    test = kernel.expand(build.all_of(g.condition for g in jump.guards if g not in site.guards))
    lasting = [x for x in jump.loops if not x.thread and trees.mentions(test, {x.var})]
    if jump.stmt.kind == "continue" or (not lasting and jump.number < site.number):
        return test
    loop = jump.loops[-1]
    if loop.thread or loop.step or not set(lasting) <= {loop}:
        return None
    if jump.stmt.kind == "return" and sum(not x.thread for x in jump.loops) > 1:
        return None
    # A test that stays true once it is true holds now if it has held in any round.
    before, after = (trees.substitute(test, {loop.var: build.add(loop.var, n)}) for n in (-1, 1))
    if not kernel.site(loop).facts.assuming(test).prove(after).proved:
        return None
    return (
        test
        if jump.number < site.number
        else build.all_of([build.lt(loop.start, loop.var), before])
    )

"""Whether all the threads of a block reach a barrier equally often."""

from __future__ import annotations

from tirlint import ir
from tirlint.analysis.conflicts.forks import Fork, axis_of
from tirlint.analysis.conflicts.pairs import Pairs
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Site
from tirlint.ir import Expr, trees
from tirlint.ir.expressions import own_expressions
from tirlint.ir.loops import extent_of
from tirlint.ir.threads import is_gpu_thread


def thread_loops(kernel: Kernel, fork: Fork) -> list[ir.For]:
    loops = (site.stmt for site in kernel.sites_in(fork.region))
    return [loop for loop in loops if isinstance(loop, ir.For) and axis_of(loop) in fork.axes]


def is_reached_by_all(pairs: Pairs, site: Site) -> bool:
    """Whether nothing that decides when the statement runs can differ between threads."""
    kernel, fork = pairs.kernel, pairs.fork
    widest = {loop.thread: loop for loop in thread_loops(kernel, fork)}
    tests: list[Expr] = [guard.condition for guard in site.guards]
    for loop in site.loops:
        if not is_gpu_thread(loop):
            tests += own_expressions(loop)
        elif any(
            x.thread == loop.thread and not trees.same(extent_of(x), extent_of(loop))
            for x in thread_loops(kernel, fork)
        ):
            return False
    threads = {loop.var for loop in site.loops if loop.thread in widest}
    affine = [pairs.affine(test, site) for test in tests]
    return kernel.effects.runs_as_written(site) and not any(
        test is None or trees.mentions(test, threads) for test in affine
    )

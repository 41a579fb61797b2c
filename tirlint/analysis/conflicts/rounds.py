"""A kernel in which each `while` loop that all threads go round together is a counted loop."""

from __future__ import annotations

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Site
from tirlint.ir import build, calls, trees
from tirlint.ir.expressions import own_expressions
from tirlint.ir.threads import is_gpu_thread, is_local

ROUNDS = 2
"""A loop is written to go round, and a second round shows what the back edge leaves unordered."""


def with_rounds_counted(kernel: Kernel) -> Kernel:
    """Its statements keep their spans."""
    sites = (site for site in kernel.sites if isinstance(site.stmt, ir.While) and site.on_gpu)
    if not (alike := {site.stmt.span for site in sites if _is_alike_for_all(kernel, site)}):
        return kernel

    def counted(node: ir.Node) -> ir.Node:
        if not isinstance(node, ir.While) or node.span not in alike:
            return node
        ends = build.const(0), build.const(ROUNDS)
        return ir.For(ir.Var("round", ir.INT32), *ends, node.body, span=node.span)

    return kernel.rewritten(trees.transform(kernel.function, counted))


def _is_alike_for_all(kernel: Kernel, loop: Site) -> bool:
    """Whether nothing in the text makes its test differ between threads, or wait for one."""
    written = kernel.written_in(loop)
    pending, seen = own_expressions(loop.stmt), set[ir.Var | ir.Buffer]()
    if not any(map(is_local, written)) and not kernel.effects.may_jump(loop):
        return False
    while pending:
        if calls.may_act(value := pending.pop()):
            return False
        registers = filter(is_local, (buffer.storage for buffer in trees.buffers(value)))
        used: set[ir.Var | ir.Buffer] = {*trees.variables(value), *registers}
        for source in used - seen:
            if isinstance(source, ir.Var):
                pending += filter(None, [kernel.value_of(source)])
                continue
            for store in kernel.stores(source):  # What a register was given, and when.
                around = (store.site, *store.site.ancestors())
                pending += [expr for site in around for expr in own_expressions(site.stmt)]
        seen |= used
    return seen.isdisjoint(other.var for other in kernel.loops if is_gpu_thread(other))

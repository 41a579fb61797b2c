"""Run a stage once, before a loop that it does not depend on.

for i in range(n):                if 0 < n:
    for j in range(8): a(j)   ->      for j in range(8): a(j)
    b(i)                              for i in range(n): b(i)
"""

from __future__ import annotations

from dataclasses import replace

from tirlint import ir
from tirlint.analysis.annotations import multiplies_buffers
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Site
from tirlint.analysis.values.invariants import Stage
from tirlint.ir import build, trees
from tirlint.proof.driver import Rewrite
from tirlint.proof.repeats import Hoists, releases, require_hoistable, require_movable
from tirlint.transform.declined import Declined, require


def obstacle(kernel: Kernel, stage: Stage) -> Declined | None:
    loop, inside = stage.loop, kernel.sites_in(kernel.site(stage.loop))
    try:
        require(not (stage.grain or stage.period), "the loop would have to be split")
        require_movable(kernel, loop)
        pipelined = any(multiplies_buffers(site.stmt) for site in inside)
        require(not (loop.annotations or pipelined), "the loop's annotations would be outdated")
        moved, kept = _parted(kernel, stage)
        whole = all(store in stage.stores for site in moved for store in kernel.stores_in(site))
        require(whole, "it shares an inner loop or a test with other work")
        require_hoistable(kernel, loop, moved, kept)
    except Declined as declined:
        return declined
    return None


def _parted(kernel: Kernel, stage: Stage) -> tuple[list[Site], list[Site]]:
    """The statements of the loop's body that the stage needs, and the others."""
    moved: list[Site] = []
    kept: list[Site] = []
    needed: set[object] = set()
    for stmt in reversed(stage.loop.body):
        site = kernel.site(stmt)
        if isinstance(stmt, ir.Let | ir.Declare):
            goes = (stmt.var if isinstance(stmt, ir.Let) else stmt.buffer) in needed
        else:
            goes = any(site.contains(store.site) for store in stage.stores)
        (moved if goes else kept).insert(0, site)
        if goes:
            buffers = trees.buffers(stmt)
            needed.update(trees.variables(stmt), buffers, (x.storage for x in buffers))
    frees = releases(stage.loop, tuple(site.stmt for site in moved))
    return moved, [site for site in kept if site.stmt not in frees]


def hoist(kernel: Kernel, stage: Stage) -> Rewrite:
    loop, (moved, kept) = stage.loop, _parted(kernel, stage)
    body = trees.substitute(tuple(site.stmt for site in moved), {loop.var: loop.start})
    if kept:
        body += (replace(loop, body=tuple(site.stmt for site in kept)),)
    body += releases(loop, body)
    runs = build.lt(loop.start, loop.stop)
    if not kernel.site(loop).facts.prove(runs).proved:
        body = (ir.If(trees.clone(runs), body),)
    what = "moved a stage out of" if kept else "kept one step of"
    return Rewrite({loop: body}, [Hoists(loop)], f"{what} `{loop.var.name}`")

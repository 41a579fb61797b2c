"""Move a loop inwards, to just around each of the statements that it holds.

for j in range(n):                  for j in range(n): C[j] = 0
    C[j] = 0                  ->    for k in range(m):
    for k in range(m):                  for j in range(n): C[j] += B[k, j]
        C[j] += B[k, j]
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import groupby, product

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.loops import takes_turns
from tirlint.analysis.sites import Access, own_expressions, reads_memory
from tirlint.arith import sets
from tirlint.arith.verdict import PROVED, Verdict, refuted, unknown
from tirlint.ir import trees
from tirlint.rewrite.plan import Declined, Rewrite


@dataclass(frozen=True, slots=True)
class KeepsOrder:
    """The same accesses happen, and any two of one cell, unless both load, keep their order.

    So every float sum keeps its order too.
    """

    loop: ir.For

    def prove(self, old: Kernel, new: Kernel) -> Verdict:
        if declined := obstacle(old, self.loop):
            return unknown(declined.reason)
        moved = old.accesses_in(old.site(self.loop))
        times = {}
        for access in moved:
            twin = new.access(access.node)
            touches = old.polyhedra.touch(access), new.polyhedra.touch(twin)
            loops = len(access.site.distinct_loops)
            if len(twin.site.distinct_loops) != loops or not all(t.domain.exact for t in touches):
                return unknown("a guard or a bound is not affine")
            order = [*touches[1].domain.dims[:loops], *touches[0].domain.dims[loops:]]
            renamed = old.polyhedra.at(access, [*order], f"A{twin.number}")
            if not renamed.range().is_equal(new.polyhedra.instances(twin)):
                return refuted("the iterations would differ")
            times[access] = (
                old.polyhedra.times(access),
                renamed.apply_range(new.polyhedra.times(twin)),
            )
        for first, second in product(moved, moved):
            if (first.is_store or second.is_store) and old.effects.may_alias(
                first.storage, second.storage
            ):
                before = _conflicts(old, first, second) & times[first][0].lex_lt_map(
                    times[second][0]
                )
                if not before.is_subset(times[first][1].lex_lt_map(times[second][1])):
                    return refuted(f"it could reverse a dependence through `{first.storage.name}`")
        return PROVED


def _conflicts(kernel: Kernel, first: Access, second: Access) -> sets.Map:
    polyhedra = kernel.polyhedra
    if first.storage is second.storage:
        return polyhedra.cells(first).apply_range(polyhedra.cells(second).reverse())
    return polyhedra.at(first, []).apply_range(polyhedra.at(second, []).reverse())


def obstacle(kernel: Kernel, loop: ir.For) -> Declined | None:
    site, effects = kernel.site(loop), kernel.effects
    if effects.may_synchronize(site) or effects.may_jump(site):
        return Declined("the loop holds a barrier, a jump or code that was not understood")
    inside = kernel.sites_in(site)[1:]
    bound = {loop.var} | {inner.stmt.var for inner in inside if isinstance(inner.stmt, ir.Let)}
    for inner in inside:
        match inner.stmt:
            case ir.For() if not takes_turns(inner.stmt):
                # Its iterations are independent only within one iteration of the loop outside.
                return Declined("the iterations of an inner loop run at once")
            case ir.For() if bound & trees.variables(*own_expressions(inner.stmt)).keys():
                return Declined("an inner loop's bounds depend on it, or on a let that it holds")
            case ir.Declare(buffer) if buffer.base is None:
                return Declined("it holds an allocation")
            case ir.Let(value=value) if (
                reads_memory(value)
                and inner.scope_end > inner.number
                and any(
                    isinstance(later.stmt, ir.For)
                    for later in kernel.sites[inner.number : inner.scope_end + 1]
                )
            ):
                return Declined("a value is loaded between the loops")
    accesses = kernel.accesses_in(site)
    written, touched = {a.storage for a in accesses if a.is_store}, {a.storage for a in accesses}
    if any(a is not b and effects.may_alias(a, b) for a in written for b in touched):
        return Declined("the parameters may overlap, since the function is not marked `noalias`")
    return None


def sink(kernel: Kernel, loop: ir.For) -> Rewrite:
    def inside(body: ir.Body, names: ir.Body) -> ir.Body:
        """`names` are the lets and views so far, which each copy of the loop binds again."""
        built: list[ir.Stmt] = []
        for is_loop, run in groupby(body, key=_passes_through):
            stmts = tuple(run)
            if is_loop:
                built += [
                    replace(s, body=inside(s.body, names))
                    for s in stmts
                    if isinstance(s, ir.For | ir.Scope)
                ]
                continue
            own = tuple(s for s in stmts if isinstance(s, ir.Let | ir.Declare))
            if len(own) < len(stmts):
                built.append(replace(loop, body=(*map(replace, names), *stmts)))
            names += own
        return tuple(built)

    summary = f"loop `{loop.var.name}` is now innermost"
    return Rewrite({loop: inside(loop.body, ())}, [KeepsOrder(loop)], summary)


def _passes_through(stmt: ir.Stmt) -> bool:
    holds_loops = isinstance(stmt, ir.Scope) and any(trees.find(ir.For, stmt))
    return isinstance(stmt, ir.For) or holds_loops

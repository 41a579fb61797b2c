"""The claim behind any change that only reorders a loop's iterations."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import product

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Access
from tirlint.arith import sets
from tirlint.arith.verdict import PROVED, Verdict, refuted, unknown
from tirlint.ir import Expr


@dataclass(frozen=True, slots=True)
class KeepsOrder:
    """The same accesses happen, and any two of one cell, unless both load, keep their order.

    So every float sum keeps its order too. `values` gives each new loop variable by the old ones.
    """

    loop: ir.For
    values: Mapping[ir.Var, Expr] = field(default_factory=dict)

    def prove(self, old: Kernel, new: Kernel) -> Verdict:
        site = old.site(self.loop)
        if old.effects.may_synchronize(site) or old.effects.may_jump(site):
            return unknown("the loop holds a barrier, a jump or code that was not understood")
        if len(old.accesses) != len(new.accesses):
            return refuted("the accesses would differ")
        before, after, moved = {}, {}, old.accesses_in(site)
        for access in moved:
            twin = new.accesses[access.number]
            if not (
                old.polyhedra.touch(access).domain.exact and new.polyhedra.touch(twin).domain.exact
            ):
                return unknown("a guard or a bound is not affine")
            if (becomes := self._counterparts(old, access, new, twin)) is None:
                return refuted("the iterations would differ")
            before[access] = old.polyhedra.times(access)
            after[access] = becomes.apply_range(new.polyhedra.times(twin))
        for first, second in product(moved, moved):
            if old.effects.may_conflict(first, second):
                ordered = _conflicts(old, first, second) & before[first].lex_lt_map(before[second])
                if not ordered.is_subset(after[first].lex_lt_map(after[second])):
                    return refuted(f"it could reverse a dependence through `{first.storage.name}`")
        return PROVED

    def _counterparts(
        self, old: Kernel, access: Access, new: Kernel, twin: Access
    ) -> sets.Map | None:
        """Old instance -> new instance, if that is one to one and each pair touches one cell."""
        loops = [self.values.get(loop.var, loop.var) for loop in twin.site.distinct_loops]
        lanes = old.polyhedra.dims(access)[len(access.site.distinct_loops) :]
        becomes = old.polyhedra.at(access, [*loops, *lanes], f"A{twin.number}")
        if not (becomes.is_injective() and becomes.range().is_equal(new.polyhedra.instances(twin))):
            return None
        cells = becomes.apply_range(new.polyhedra.cells(twin, copies=False))
        return becomes if cells.is_equal(old.polyhedra.cells(access, copies=False)) else None


def _conflicts(kernel: Kernel, first: Access, second: Access) -> sets.Map:
    polyhedra = kernel.polyhedra
    if first.storage is second.storage:
        return polyhedra.cells(first).apply_range(polyhedra.cells(second).reverse())
    return polyhedra.at(first, []).apply_range(polyhedra.at(second, []).reverse())

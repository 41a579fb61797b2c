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
from tirlint.proof.frame import Cover


@dataclass(frozen=True, slots=True)
class KeepsOrder:
    """The same accesses happen, and any two of one cell, unless both load, keep their order.

    So every float sum keeps its order too. `origin` gives the old loop variables by the new.
    """

    loop: ir.For
    origin: Mapping[ir.Var, Expr] = field(default_factory=dict)

    def cover(self, old: Kernel, new: Kernel) -> Cover:
        inside = old.sites_in(old.site(self.loop))
        return Cover({site: self.origin for site in inside if site.accesses})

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
                old.polyhedra.affine_access(access).domain.exact
                and new.polyhedra.affine_access(twin).domain.exact
            ):
                return unknown("a guard or a bound is not affine")
            if (becomes := self._counterparts(old, access, new, twin)) is None:
                return refuted("the iterations would differ")
            before[access] = old.polyhedra.schedule(access)
            after[access] = becomes.apply_range(new.polyhedra.schedule(twin))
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
        loops = [self.origin.get(loop.var, loop.var) for loop in access.site.distinct_loops]
        lanes = new.polyhedra.dims(twin)[len(twin.site.distinct_loops) :]
        becomes = new.polyhedra.at(twin, [*loops, *lanes], f"A{access.number}").reverse()
        whole = becomes.domain().is_equal(old.polyhedra.instances(access))
        if not (whole and becomes.is_single_valued()):
            return None
        cells = becomes.apply_range(new.polyhedra.cells(twin, copies=False))
        return becomes if cells.is_equal(old.polyhedra.cells(access, copies=False)) else None


def _conflicts(kernel: Kernel, first: Access, second: Access) -> sets.Map:
    polyhedra = kernel.polyhedra
    if first.storage is second.storage:
        return polyhedra.cells(first).apply_range(polyhedra.cells(second).reverse())
    return polyhedra.at(first, []).apply_range(polyhedra.at(second, []).reverse())

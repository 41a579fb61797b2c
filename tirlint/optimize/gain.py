"""Whether a new schedule is worth having. Where that is in doubt, the old one stays."""

from __future__ import annotations

from collections.abc import Sequence

from tirlint import ir
from tirlint.analysis.cost.counts import executions
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Site
from tirlint.ir import Expr
from tirlint.ir.expressions import operands
from tirlint.optimize import indexes
from tirlint.optimize.computation import Computation, volume
from tirlint.optimize.planning import Plan
from tirlint.optimize.sweep import Sweep
from tirlint.transform.declined import Declined

CALL_OPERATIONS = 10


def require_gain(kernel: Kernel, nest: Site, plans: Sequence[Plan]) -> None:
    if not plans:
        raise Declined("it leaves nothing in memory")
    sweeps = [plan.schedule for plan in plans if isinstance(plan.schedule, Sweep)]
    if len(sweeps) < len(plans):
        return
    computations = [sweep.computation for sweep in sweeps]
    if not all(indexes.is_linear(*computation.expressions) for computation in computations):
        raise Declined("an index keeps a division")
    # Even scalar float sums gain from running side by side. A compiler regroups integer ones.
    chains = all(c.reduced and c.total.dtype.is_float for c in computations)
    if not (chains or any(sweep.lanes > 1 for sweep in sweeps) or _divides(kernel, nest)):
        raise Declined("no axis suits vectors")
    if _shares_values(kernel, nest) and sum(map(_work, computations)) > _old_work(kernel, nest):
        raise Declined("its caches save more work than they cost")


def _divides(kernel: Kernel, nest: Site) -> bool:
    subscripts = (index for a in kernel.accesses_in(nest) for index in a.node.indices)
    return bool(indexes.divisions_in(*map(kernel.expand, subscripts)))


def _shares_values(kernel: Kernel, nest: Site) -> bool:
    """Whether it keeps anything but its output, which a lifted nest would compute at each use."""
    statements = [site.stmt for site in kernel.sites_in(nest)]
    lets = any(isinstance(stmt, ir.Let) and kernel.is_data(stmt.var) for stmt in statements)
    return lets or len({s.buffer.storage for s in statements if isinstance(s, ir.Store)}) > 1


def _operations(expr: Expr) -> int:
    """The loads and the arithmetic on data."""
    if isinstance(expr, ir.Load):
        return 1
    below = sum([_operations(operand) for operand in operands(expr)])
    if isinstance(expr, ir.Call) and expr.args:
        return below + CALL_OPERATIONS
    return below + (isinstance(expr, ir.Binary) and below > 0)


def _work(computation: Computation) -> int:
    ends = _operations(computation.start) + _operations(computation.result) + 1
    steps = volume(computation.reduced) * _operations(computation.step)
    return volume(computation.spatial) * (ends + steps)


def _old_work(kernel: Kernel, nest: Site) -> float:
    return sum(
        executions(kernel, site).estimate
        * (_operations(site.stmt.value) + isinstance(site.stmt, ir.Store))
        for site in kernel.sites_in(nest)
        if isinstance(site.stmt, ir.Store | ir.Let)
    )

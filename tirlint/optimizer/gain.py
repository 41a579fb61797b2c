"""Whether a new schedule is worth having. Where that is in doubt, the old one stays."""

from __future__ import annotations

from collections.abc import Sequence

from tirlint import ir
from tirlint.analysis.cost.counts import executions
from tirlint.analysis.cost.operations import data_operations
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Site
from tirlint.ir import Expr
from tirlint.optimizer import indexes
from tirlint.optimizer.computation import Computation, volume
from tirlint.optimizer.planning import Plan
from tirlint.optimizer.sweep import Sweep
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


def _cost(expr: Expr) -> int:
    loads, arithmetic, calls = data_operations(expr)
    return loads + arithmetic + calls * CALL_OPERATIONS


def _work(computation: Computation) -> int:
    ends = _cost(computation.start) + _cost(computation.result) + 1
    steps = volume(computation.reduced) * _cost(computation.step)
    return volume(computation.spatial) * (ends + steps)


def _old_work(kernel: Kernel, nest: Site) -> float:
    return sum(
        executions(kernel, site).estimate
        * (_cost(site.stmt.value) + isinstance(site.stmt, ir.Store))
        for site in kernel.sites_in(nest)
        if isinstance(site.stmt, ir.Store | ir.Let)
    )

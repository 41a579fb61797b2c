"""Whether `optimize` is likely to make a function much faster, judged without trying it."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from math import prod

from tirlint import ir
from tirlint.analysis.cost.counts import executions
from tirlint.analysis.dataflow.uses import Uses
from tirlint.analysis.footprints import declared_size
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Site
from tirlint.ir import trees
from tirlint.ir.expressions import bare
from tirlint.ir.loops import literal_extent
from tirlint.optimizer.obstacles import obstacle, outermost, refuse_obstacles
from tirlint.transform.declined import Declined

LEAST_PRODUCTS = 100_000
"""Fewer take some microseconds however they are scheduled."""

LEAST_TERMS = 64
"""A compiler unrolls a shorter sum, such as a depthwise window's, and vectorizes around it."""

MOST_USE = 0.25
"""Of the roofline. The optimizer's matrix products and convolutions come near to all of it."""


@dataclass(frozen=True, slots=True)
class Improvable:
    function: str
    seconds: float  # Estimated, as it stands.
    use: float  # The part of its roofline that it is estimated to reach.


def improvable(kernel: Kernel) -> Improvable | None:
    """Only float sums of products in scalar loops count: there the optimizer's gain is large."""
    if kernel is not kernel.as_written or kernel.function.fragment or obstacle(kernel):
        return None
    if sum(_scalar_products(kernel, nest) for nest in outermost(kernel)) < LEAST_PRODUCTS:
        return None
    from tirlint.analysis.cost.estimate import estimate  # Few kernels get this far.

    found = estimate(kernel)
    machine = found.machine
    parallel = any(loop.kind is ir.LoopKind.PARALLEL for loop in kernel.loops)
    given = (x for x in kernel.function.params if isinstance(x, ir.Buffer))
    least_bytes = sum(declared_size(kernel, x) * x.dtype.bytes for x in given)
    peak = machine.peak_operations / (1 if parallel else machine.cores)
    use = max(found.operations / peak, least_bytes / machine.bandwidth) / found.seconds
    return Improvable(kernel.function.name, found.seconds, use) if use < MOST_USE else None


def _scalar_products(kernel: Kernel, nest: Site) -> float:
    """The multiply-adds in a nest that the optimizer would take up, outside vectorized loops.

    Sums that stand side by side in one loop are a register tile already.
    """
    sums = [site for site in kernel.sites_in(nest) if site.loops and _sums_products(kernel, site)]
    beside = Counter(site.loops[-1] for site in sums)
    sums = [
        site for site in sums if beside[site.loops[-1]] == 1 and _terms(kernel, site) >= LEAST_TERMS
    ]
    if not sums:
        return 0
    try:
        refuse_obstacles(kernel, nest)
    except Declined:
        return 0
    return sum(executions(kernel, site).estimate for site in sums)


def _terms(kernel: Kernel, site: Site) -> int:
    """Of one sum, in the loops whose extents are numbers."""
    placing = trees.variables(*map(kernel.expand, site.store.node.indices))
    return prod(literal_extent(loop) or 1 for loop in site.loops if loop.var not in placing)


def _sums_products(kernel: Kernel, site: Site) -> bool:
    if not (isinstance(site.stmt, ir.Store) and site.stmt.buffer.dtype.is_float):
        return False
    if any(loop.kind is ir.LoopKind.VECTORIZED for loop in site.loops):
        return False
    terms = [bare(term) for term in trees.joined_by(site.stmt.value, ir.Op.ADD)]
    multiplies = any(isinstance(term, ir.Binary) and term.op is ir.Op.MUL for term in terms)
    return multiplies and len(terms) > 1 and kernel.shared(Uses).carried(site.store) is not None

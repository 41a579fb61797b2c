"""Make a sum iterate over its real taps, and do without the buffer that held the holes.

for k in range(9):
    D[k] = W[k // 4] if k % 4 == 0 else 0        for k in range(3):
for k in range(9):                          ->       B[x] += A[x + k * 4] * W[k]
    B[x] += A[x + k] * D[k]
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from math import copysign, isfinite

from tirlint import ir
from tirlint.analysis.cost.counts import executions, total
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.loops import Sharing, sharing, trip_count
from tirlint.analysis.memory.zeros import (
    SparseProduct,
    ZeroFlow,
    Zeros,
    accumulated,
    can_reach_hole,
    spatial_variables,
)
from tirlint.analysis.sites import Site
from tirlint.arith import sets
from tirlint.ir import Expr, trees
from tirlint.ir.expressions import bare, factors, literal
from tirlint.proof.chains import Steps
from tirlint.proof.driver import Rewrite
from tirlint.proof.recomputation import readers
from tirlint.rewrite.reordering.phases import by_phase
from tirlint.rewrite.restriction.forward import forward
from tirlint.rewrite.restriction.lattices import Restriction, loop_by_loop, regrouped
from tirlint.rewrite.restriction.prune import prune
from tirlint.rewrite.restriction.restrict import (
    Nest,
    best_first,
    can_shorten,
    restrict,
    runs_only_first,
)
from tirlint.rewrite.storage.compact import compacted
from tirlint.transform.declined import Declined

ASSUMPTION = (
    "`x * 0.0` is taken as 0 where the zero is a dilation's hole, as a native dilated convolution "
    "does: an infinity or NaN that meets only holes no longer makes the sum NaN"
)

ROUNDING = "`0.000000f` is taken as zero, although this printer also rounds a tiny number to it"

NO_LOOP = "no loop of the sum can step over the holes, and a test would cost what it saves"

MAX_UNROLLED = 400
"""Each copy of an unrolled statement is proved on its own, which takes some milliseconds."""


def obstacle(
    kernel: Kernel, products: Sequence[SparseProduct], site: Site, zeros: Zeros
) -> Declined | None:
    """What is plainly in the way. The products have the same loops; `zeros` are those of one."""
    if not zeros.real.is_empty():
        if len(products) > 1 and site.on_gpu:
            return Declined(
                "the reduction is fused and unrolled for the GPU, so each statement meets a hole "
                "on some threads or steps and a real tap on others"
            )
        loops = {loop.var for loop in reduction_loops(kernel, [p.site for p in products])}
        if not can_reach_hole(kernel, site, zeros, loops):
            return Declined(NO_LOOP)
    if len(products) > MAX_UNROLLED:
        return Declined(f"the sum is unrolled into more than {MAX_UNROLLED} statements")
    for product in products:
        term = accumulated(product.store)
        if term is None or bare(term) is not product.node:
            return Declined("the statement does more than add the product to a sum")
    if kernel.settings.strict_float and _has_rounded_zero(kernel):
        return Declined("under --strict-float, `0.000000f` may be a tiny number and not zero")
    if kernel.settings.strict_float and not all(is_exact(kernel, p) for p in products):
        return Declined(
            "under --strict-float the other factor must be provably finite, "
            "and the sum must start at +0.0"
        )
    return None


def _has_rounded_zero(kernel: Kernel) -> bool:
    return not all(const.exact for const in trees.find(ir.Const, kernel.function))


def is_exact(kernel: Kernel, product: SparseProduct) -> bool:
    """Whether `acc + x * 0` is `acc` for every input."""
    if not product.store.value.dtype.is_float or not product.node.dtype.is_float:
        return not product.store.value.dtype.is_float or _never_minus_zero(kernel, product)
    parts = factors(product.node)
    others = [part for part in parts if part not in product.suspects]
    finite = len(parts) == 2 and len(others) == 1 and _is_whole_number(others[0])
    return (
        finite and others[0] in trees.children(product.node) and _never_minus_zero(kernel, product)
    )


def _is_whole_number(expr: Expr) -> bool:
    """A small integer is finite, and its product with a float does not underflow to -0.0."""
    if not (isinstance(expr, ir.Cast) and expr.value.dtype.is_integer):
        return False
    return expr.dtype.bits >= 32 or (expr.dtype.bits == 16 and expr.value.dtype.bits <= 8)


def _never_minus_zero(kernel: Kernel, product: SparseProduct) -> bool:
    """A sum is -0.0 only if both operands are, so one that starts otherwise never is."""

    def harmless(store: ir.Load | ir.Store) -> bool:
        if store is product.store or not isinstance(store, ir.Store):
            return True
        if start := literal(store.value):
            return isfinite(start.value) and copysign(1, start.value) > 0
        term = accumulated(store)
        return term is not None and any(map(_is_whole_number, factors(term)))

    storage = product.store.buffer.storage
    loads = [a for a in product.site.loads if a.storage is storage]
    flows = [kernel.polyhedra.flow(load) for load in loads]
    written = all(flow is not None and flow.unwritten.is_empty() for flow in flows)
    return written and all(harmless(store.node) for store in kernel.stores(storage))


def reduction_loops(kernel: Kernel, stores: Sequence[Site]) -> list[ir.For]:
    """The loops that the sums run over and that can be shortened."""
    spatial, own = spatial_variables(kernel, stores), set(stores)
    sums = {site.store.storage for site in stores}

    def follows(store: Site, loop: ir.For) -> bool:
        storage = store.store.storage
        feeds = storage not in sums and kernel.effects.is_private(storage)
        return store in own or feeds or runs_only_first(store, loop)

    return [
        loop
        for loop in stores[0].loops
        if loop.var not in spatial
        and (trip_count(kernel, loop) or 1) > 1
        and can_shorten(kernel, loop)
        and all(follows(store, loop) for store in kernel.store_sites(loop))
    ]


def skip_holes(kernel: Kernel, products: Sequence[SparseProduct]) -> Rewrite:
    """The products have the same loops: they are one product, or its unrolled copies."""
    zeros = _zeros(kernel, [product.site for product in products])
    idle = [site for site, found in zeros.items() if found.real.is_empty()]
    steps = Steps.on(kernel)
    if idle:
        steps = steps.then(prune(kernel, idle, zeros=True), idle)
    steps = _stepped(steps, steps.now(zeros))
    before = total(executions(kernel, site) for site in zeros)
    after = total(executions(steps.kernel, site) for site in steps.now(zeros))
    stages = [stage.site for found in zeros.values() for stage in found.stages]
    steps = _without_stages(steps, list(dict.fromkeys(stages)), list(zeros))
    steps = by_phase(steps, products[0].site)
    exact = all(is_exact(kernel, product) for product in products)
    assumptions = (ASSUMPTION,) * (not exact) + (ROUNDING,) * _has_rounded_zero(kernel)
    return steps.as_one(f"kept {after} of {before} products", assumptions)


def _zeros(kernel: Kernel, sums: Sequence[Site]) -> dict[Site, Zeros]:
    flow = ZeroFlow(kernel)
    products = sets.with_fresh_budget(flow.products())
    return {p.site: flow.of_product(p) for p in products if p.site in sums}


def _stepped(steps: Steps, sums: Sequence[Site]) -> Steps:
    """With the shortest loops that can be proved."""
    zeros = _zeros(steps.kernel, sums)
    if all(found.holes.is_empty() for found in zeros.values()):
        return steps
    nest = Nest(
        {s: found.real for s, found in zeros.items()},
        {s: found.holes for s, found in zeros.items()},
    )
    failure = Declined(NO_LOOP)
    options = _restrictions(steps.kernel, nest, reduction_loops(steps.kernel, sums))
    shorter = (option for option in options if option and option.share(steps.kernel) < 1)
    for restriction in best_first(steps.kernel, nest, shorter):
        try:
            return steps.then(restrict(steps.kernel, [(nest, restriction)], zeros=True))
        except Declined as declined:
            failure = declined
    raise failure


def _restrictions(kernel: Kernel, nest: Nest, loops: list[ir.For]) -> Iterator[Restriction | None]:
    """The plainest first."""
    site, needed = nest.site, nest.all_needed
    for unfuse in (False, True):
        yield loop_by_loop(kernel, site, needed, loops, windows=False, unfuse=unfuse)
    for count in range(2, len(loops) + 1):
        yield regrouped(kernel, site, needed, loops[-count:])


def _without_stages(steps: Steps, stages: list[Site], sums: list[Site]) -> Steps:
    """Each stage that only the sums depend on goes, or else is packed to its real values."""
    served = set(steps.now(sums))
    for stage in reversed(steps.now(stages)):
        loads = readers(steps.kernel, stage)
        if loads is not None and all(load.site in served for load in loads):
            served.add(stage)
    for stage in [stage for stage in stages if steps.stores.get(stage) in served]:
        if stage in steps.stores:  # Packing one stage's buffer may have removed another.
            steps = _without_stage(steps, stage, sums)
    return steps


def _without_stage(steps: Steps, stage: Site, sums: list[Site]) -> Steps:
    """A stage is packed, not inlined, if threads share it or it keeps a test out of the sums."""

    def tests(at: Steps) -> int:
        return len(list(trees.find(ir.Select, *(site.stmt for site in at.now(sums)))))

    kernel, site = steps.kernel, steps.stores[stage]
    storage, inlined = site.store.storage, steps
    if all(sharing(kernel, storage, loop) is not Sharing.THREAD_BLOCK for loop in site.loops):
        with suppress(Declined):
            inlined = steps.then(forward(kernel, site), [site])
            if tests(inlined) <= tests(steps):
                return inlined
    with suppress(Declined):
        return compacted(steps, storage)
    return inlined

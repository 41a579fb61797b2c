from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from math import ceil, prod

from tirlint import ir
from tirlint.analysis.cost.counts import executions
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Access, Site
from tirlint.ir import Op, trees
from tirlint.ir.loops import literal_extent
from tirlint.rules.registry import Finding, Severity, rule
from tirlint.rules.wording import counted
from tirlint.transform.declined import Declined

LEAST_PRODUCTS, LEAST_TERMS = 256, 8
"""Smaller nests, and shorter sums, gain nothing from a register tile."""

_FUSED = ("fma", "call_llvm_pure_intrin")
"""Calls whose last operand, if it is the accumulator, has a product added to it."""


@rule("TIR503", "low-register-reuse")
def low_register_reuse(kernel: Kernel) -> Iterator[Finding]:
    """A multiply-add loop keeps too few accumulators in registers.

    Each multiply-add waits for the last one on its accumulator, and each operand that is loaded
    serves only the accumulators of the tile. The rule wants enough accumulators to cover the
    latency, and at least half of the vector registers, on the processor that `--target` names.

    ## Example

    ```python
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((64, 64)), B: T.Buffer((64, 8)), C: T.Buffer((64, 8))):
        for i, k in T.grid(64, 64):
            for j in T.vectorized(8):
                C[i, j] = C[i, j] + A[i, k] * B[k, j]
    ```

    ## In the schedule

    Tile two output axes inside the reduction, `unroll` one and `vectorize` the other, and keep
    the tile in a local `cache_write`. `tirlint optimize` does this.

    ## In TileLang

    Keep a tile of sums in a `T.alloc_fragment` or `T.alloc_local`, and use `T.gemm` where it
    applies.

    ## Limits

    It is a warning only for a vectorized loop on a processor that was named, by `--target` or by
    an Arm target attribute. Otherwise it is a note; a loop that nobody has vectorized yet is
    looked at only under `--target` or `--thorough`.
    """
    sums: dict[ir.For, list[Site]] = defaultdict(list)
    for site in () if kernel.binds_threads else kernel.sites:
        if _is_multiply_add(kernel, site) and (loop := _reduction_loop(kernel, site)):
            sums[loop].append(site)
    for loop, sites in sums.items():
        if finding := _finding(kernel, loop, sites):
            yield finding


def _behind_lets(kernel: Kernel, expr: ir.Expr) -> ir.Expr:
    """The value behind casts and lets."""
    while isinstance(expr, ir.Cast | ir.Var):
        if (inner := kernel.value_of(expr) if isinstance(expr, ir.Var) else expr.value) is None:
            break
        expr = inner
    return expr


def _is_multiply_add(kernel: Kernel, site: Site) -> bool:
    """Whether it adds a product to the very cell that it stores to, however that is spelled."""
    store = site.stmt
    if not isinstance(store, ir.Store):
        return False
    match _behind_lets(kernel, store.value):
        case ir.Binary(Op.ADD | Op.SUB, left, right):
            terms = [_behind_lets(kernel, term) for term in (left, right)]
            multiplies = any(isinstance(t, ir.Binary) and t.op is Op.MUL for t in terms)
        case ir.Call(name, (*_, left, right, addend)) if name in _FUSED:
            terms = [_behind_lets(kernel, addend)]
            multiplies = left.dtype == right.dtype == addend.dtype
        case _:
            return False
    return multiplies and any(
        isinstance(term, ir.Load)
        and term.buffer.storage is store.buffer.storage
        and [*map(trees.key, term.indices)] == [*map(trees.key, store.indices)]
        for term in terms
    )


def _uses(kernel: Kernel, access: Access) -> dict[ir.Var, None]:
    return trees.variables(*map(kernel.expand, access.node.indices))


def _reduction_loop(kernel: Kernel, site: Site) -> ir.For | None:
    """The innermost rolled loop that keeps adding to the same cells."""
    used = _uses(kernel, site.store)
    rolled = (loop for loop in reversed(site.loops) if loop.kind is ir.LoopKind.SERIAL)
    return next((x for x in rolled if literal_extent(x) != 1 and x.var not in used), None)


def _vectors(kernel: Kernel, access: Access, loop: ir.For) -> int:
    """The registers that hold what the access touches in one iteration of the loop."""
    used, loops = _uses(kernel, access), access.site.loops
    inner = [x for x in loops[loops.index(loop) + 1 :] if x.var in used]
    vector_loops = [x for x in inner if x.kind is ir.LoopKind.VECTORIZED]
    lanes = access.lanes * prod(literal_extent(x) or 1 for x in vector_loops)
    copies = prod(literal_extent(x) or 1 for x in inner if x not in vector_loops)
    return copies * ceil(lanes * access.buffer.dtype.bytes / kernel.target.vector_bytes)


def _finding(kernel: Kernel, loop: ir.For, sites: list[Site]) -> Finding | None:
    target, store = kernel.target, sites[0].store
    lanes, used = store.buffer.dtype.lanes, _uses(kernel, store)
    products = sum(executions(kernel, site).estimate * site.store.lanes * lanes for site in sites)
    terms = prod(literal_extent(x) or LEAST_TERMS for x in store.site.loops if x.var not in used)
    if products < LEAST_PRODUCTS or terms < LEAST_TERMS:
        return None

    def distinct(accesses: list[Access]) -> int:
        by_place = {(a.buffer, *map(trees.key, a.node.indices)): a for a in accesses}
        return sum(_vectors(kernel, access, loop) for access in by_place.values())

    accumulators = distinct([site.store for site in sites])
    operations = sum(_vectors(kernel, site.store, loop) for site in sites)
    loads = distinct([a for site in sites for a in site.accesses if a.storage is not store.storage])
    wanted = max(target.latency * target.pipes, target.registers // 2)
    in_memory = store.storage.origin is not ir.Origin.ALLOCATED or accumulators > target.registers
    if accumulators >= wanted and not in_memory:
        return None
    held = counted(accumulators, "accumulator")
    if accumulators > target.registers:
        problem = f"{held}, more than fit in registers"
    else:
        problem = f"{held} in `{store.storage.name}`, not in registers" if in_memory else held
    kinds = {x.kind for x in store.site.loops}
    vectorized = store.lanes * lanes > 1 or ir.LoopKind.VECTORIZED in kinds
    named = kernel.settings.target == "host" or target.name != "host"
    if not (vectorized or named or kernel.settings.thorough):
        return None
    return Finding(
        store.node.span,
        f"loop `{loop.var.name}` keeps {problem} (operand loads per multiply-add: "
        f"{loads / operations:.2g}); {target.name} is best with {wanted} to {target.registers}",
        "tile two output axes inside the reduction, `unroll` one and `vectorize` the other, "
        "and keep the tile in a local `cache_write`",
        Severity.WARNING if vectorized and named else Severity.NOTE,
        waste=products * (0.5 if in_memory else 1 - accumulators / wanted) / 4,
        fix=Declined("it takes a new schedule: `tirlint optimize` writes one"),
    )

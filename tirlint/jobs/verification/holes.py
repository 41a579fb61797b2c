"""A function in which a product with a dilation's hole is 0, whatever the other factor is."""

from __future__ import annotations

from functools import lru_cache, partial

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.memory.zeros import SparseProduct, ZeroFlow
from tirlint.arith import sets
from tirlint.ir import build, trees


@lru_cache(maxsize=16)
def without_hole_products(function: ir.Function) -> ir.Function:
    """The same object if it has none."""
    kernel = Kernel(function)
    flow = ZeroFlow(kernel)
    guarded: dict[ir.Node, ir.Expr] = {}
    for product in flow.products():
        if not (dtype := product.node.dtype).is_float:
            continue
        # The factor is tested as well, so that a wrong analysis cannot vouch for a wrong fix.
        is_hole = build.any_of(build.eq(trees.clone(factor), 0) for factor in product.suspects)
        if dtype.lanes == 1:
            place = sets.attempt(partial(_place_of_holes, kernel, flow, product), optional=True)
            is_hole = build.all_of([place or build.TRUE, is_hole])
        zero = build.const(0, dtype)
        guarded[product.node] = ir.Select(is_hole, zero, product.node, dtype, lazy=False)
    return trees.substitute(function, guarded)


def _place_of_holes(kernel: Kernel, flow: ZeroFlow, product: SparseProduct) -> ir.Expr | None:
    """Tells a hole from a mask's zero in the same factor. None if dataflow cannot."""
    zeros = flow.of_product(product)
    if zeros.holes.is_empty():
        return None
    everywhere = kernel.polyhedra.iterations(product.site)
    dims = kernel.polyhedra.domain(product.site).dims
    return sets.condition_for(everywhere.subtract(zeros.real), everywhere, dims, kernel.symbols)

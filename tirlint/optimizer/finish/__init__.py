"""The small passes that come after the proof. Each is tested on its own."""

from __future__ import annotations

from tirlint import ir
from tirlint.arith import Facts
from tirlint.ir import Body, trees
from tirlint.optimizer.cpu import Context
from tirlint.optimizer.finish.bfloat16 import without_bfloat16_arithmetic
from tirlint.optimizer.finish.dot_products import with_dot_products
from tirlint.optimizer.finish.loops import collapsed, with_guards_as_bounds
from tirlint.optimizer.finish.registers import on_the_stack
from tirlint.optimizer.finish.temporaries import with_temporaries
from tirlint.optimizer.finish.vector_math import approximated
from tirlint.optimizer.finish.vectors import vectorized
from tirlint.optimizer.finish.versions import versioned
from tirlint.optimizer.folding import with_shields
from tirlint.optimizer.lowering import canonical
from tirlint.transform.lets import hoisted_lets


def finished(rolled: Body, context: Context) -> Body:
    body = canonical(with_guards_as_bounds(versioned(rolled, Facts())), Facts())
    body = on_the_stack(body)
    if context.target.dot_product:
        body = with_dot_products(body)
    body = vectorized(body, Facts(), fast_math=context.fast_math)
    body = without_bfloat16_arithmetic(body)
    body = with_shields(body)
    if context.fast_math:
        body = trees.transform(with_temporaries(body), _with_vector_math)
    return trees.clone(collapsed(body))


def _with_vector_math(node: ir.Node) -> trees.Replacement:
    if isinstance(node, ir.Store | ir.Let):
        return hoisted_lets(node)
    return (type(node) is ir.Call and approximated(node)) or node

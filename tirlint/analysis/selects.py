"""Which eager selects fail to guard a load in their arm, once they are compiled.

TVM makes a scalar `Select` lazy if it sees a load in an arm, but does not look into the arms of
another select there. TileLang prints C's `?:`. Both compute an `if_then_else` in a statement of its
own, before the expression that holds it. Halide evaluates both arms.
"""

from __future__ import annotations

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.loops import stays_vectorized
from tirlint.analysis.sites import Access
from tirlint.ir import Expr, build, calls, trees
from tirlint.ir.expressions import own_expressions
from tirlint.syntax.dialects import Dialect, Family


def unguarding(kernel: Kernel, load: Access) -> set[ir.Select]:
    selects = trees.find(ir.Select, *own_expressions(load.site.stmt))
    eager = (x for x in selects if not x.lazy and _chooses(x, load))
    return {select for select in eager if _evaluates(kernel, select, load)}


def _chooses(select: ir.Select, load: Access) -> bool:
    return any(node is load.node for node in trees.walk(select.then, select.otherwise))


def _evaluates(kernel: Kernel, select: ir.Select, load: Access) -> bool:
    dialect = kernel.unit.dialect if kernel.unit else Dialect.TVMSCRIPT
    if dialect.family is Family.HALIDE or select.condition.dtype.lanes > 1:
        return True
    if _will_be_a_vector(kernel, select, load):
        return True
    if load.site.on_gpu and dialect is not Dialect.TVMSCRIPT:
        return False  # Those releases printed `if_then_else` as `?:` too.
    inner = [x for x in trees.find(ir.Select, select.then, select.otherwise) if _chooses(x, load)]
    if kernel.is_tilelang:
        inner = [x for x in inner if x.lazy]
    elif _shows_a_load(select.then) or _shows_a_load(select.otherwise):
        return False
    if kernel.is_device_function:
        return bool(inner)
    return any(not _may_be_simplified_away(x, select, load) for x in inner)


def _will_be_a_vector(kernel: Kernel, select: ir.Select, load: Access) -> bool:
    loop = load.site.loops[-1] if load.site.loops else None
    if loop is None or loop.kind is not ir.LoopKind.VECTORIZED or kernel.is_tilelang:
        return False
    return loop.var in trees.variables(kernel.expand(select)) and stays_vectorized(kernel, loop)


def _shows_a_load(expr: ir.Node) -> bool:
    if type(expr) is ir.Select:
        return _shows_a_load(expr.condition)
    acts = type(expr) is ir.Call and expr.name not in calls.PURE
    return acts or type(expr) is ir.Load or any(map(_shows_a_load, trees.children(expr)))


def _may_be_simplified_away(inner: ir.Select, outer: ir.Select, load: Access) -> bool:
    taken: Expr = outer.condition
    if not trees.mentions(outer.then, {inner}):
        taken = build.negate(taken)
    facts = load.site.facts.assuming(taken)
    return any(
        facts.prove(test).proved for test in (inner.condition, build.negate(inner.condition))
    )

"""Do without a stage: each load from it becomes the expression that it stored there."""

from __future__ import annotations

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.memory.zeros import by_subscript
from tirlint.analysis.sites import Access, Site, same_threads
from tirlint.arith import sets
from tirlint.ir import Expr, build, trees
from tirlint.proof.chains import counterparts
from tirlint.proof.driver import Rewrite
from tirlint.proof.recomputation import Recomputes, readers, why_not_inlined
from tirlint.rewrite.restriction.prune import without
from tirlint.transform.canonicalize import canonicalize
from tirlint.transform.declined import Declined


def forward(kernel: Kernel, stage: Site) -> Rewrite:
    """Each load must see this store alone, and what the store reads must not have changed."""
    store = stage.store
    if (loads := readers(kernel, stage)) is None:
        raise Declined(f"not every reader of `{store.buffer.name}` is known")
    replacements, origins = {}, {}
    for load in sets.with_fresh_budget(loads):
        if obstacle := why_not_inlined(kernel, store, load):
            raise Declined(obstacle)
        origins[load] = _origin(kernel, store, load)
        value = by_subscript(kernel, store, load)
        if value is None:
            value = trees.substitute(kernel.expand(store.value), origins[load])
        replacements[load.node] = trees.clone(value)
    function = canonicalize(kernel, replacements)
    direct = kernel.rewritten(function)
    function = without(direct, [counterparts(kernel, direct)[stage]], {store.storage})
    return Rewrite({kernel.function: function}, Recomputes(store, origins), "forwarded")


def _origin(kernel: Kernel, store: Access, load: Access) -> dict[ir.Var, Expr]:
    """The store's loop variables, at the iteration that the load sees, in terms of the load's."""
    polyhedra, flow = kernel.polyhedra, kernel.polyhedra.flow(load)
    assert flow is not None
    dims, seen = polyhedra.dims(store), flow.sources[0][1].reset_tuple_id(sets.Dim.out)
    found = _by_digits(kernel, store, load)
    if not (all(map(sets.is_affine, found)) and seen.is_subset(polyhedra.at(load, [*found]))):
        found = sets.expressions_for(seen, polyhedra.dims(load), kernel.symbols)
    values = {var: build.cast(value, var.dtype) for var, value in zip(dims, found, strict=True)}
    return values | {again: values[first] for again, first in same_threads(store.site).items()}


def _by_digits(kernel: Kernel, store: Access, load: Access) -> list[Expr]:
    """A guess that reads better than isl's answer: the store's index has a digit for each loop."""
    polyhedra, shared = kernel.polyhedra, kernel.polyhedra.dims(load)
    values = {var: var if var in shared else build.const(0) for var in polyhedra.dims(store)}
    cells = (polyhedra.affine_access(access).cell for access in (store, load))
    for written, read in zip(*cells, strict=True):
        assert written is not None and read is not None
        first = {var: build.const(0, var.dtype) for var in values if var not in shared}
        rest = build.sub(read, trees.substitute(written, first))
        for var, scale in sorted(store.facts.linear(written).terms, key=lambda term: -term[1]):
            if isinstance(var, ir.Var) and var in values and var not in shared:
                values[var] = load.facts.simplify(build.floordiv(rest, scale))
                rest = build.floormod(rest, scale)
    return list(values.values())

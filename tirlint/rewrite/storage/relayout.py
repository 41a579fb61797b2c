"""Give a private buffer a new shape and every access to it a new index."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Access
from tirlint.ir import Expr, build, trees
from tirlint.ir.expressions import lane_of
from tirlint.proof.driver import Rewrite
from tirlint.proof.relayout import SameSources
from tirlint.transform.canonicalize import canonicalize
from tirlint.transform.declined import Declined
from tirlint.transform.reshape import readdressed, reshaped

Placement = Callable[[Access, Sequence[Expr]], Sequence[Expr]]
"""From the scalar coordinates of an old cell to those of the new."""


def relayout(
    kernel: Kernel, storage: ir.Buffer, shape: Sequence[Expr], place: Placement
) -> Rewrite:
    """Old cells are subscripts if `polyhedra.uses_subscripts`, and otherwise one flat offset."""
    accessed = {access.buffer for access in kernel.storages[storage]}
    names = reshaped(kernel, storage, lambda x: shape if x in accessed else [build.product(shape)])
    if any(old.dtype != storage.dtype or old.opaque_layout for old in names):
        raise Declined(f"`{storage.name}` is also viewed as another type or layout")
    changes = readdressed(kernel, storage, names, lambda access: _placed(kernel, access, place))
    for region in trees.find(ir.Region, kernel.function):
        if region.buffer in names:
            changes[region] = _whole(names[region.buffer])
    function = canonicalize(kernel, changes)
    return Rewrite({kernel.function: function}, SameSources(storage, names[storage]), "relaid")


def _whole(buffer: ir.Buffer) -> ir.Region:
    sizes = buffer.shape or ()
    return ir.Region(buffer, tuple(ir.Interval(build.const(0, n.dtype), n) for n in sizes))


def _placed(kernel: Kernel, access: Access, place: Placement) -> tuple[Expr, ...]:
    def at(lane: int) -> Sequence[Expr]:
        indices = access.node.indices
        if access.lanes > 1:
            indices = tuple(lane_of(kernel.expand(i), build.const(lane)) for i in indices)
        if kernel.polyhedra.uses_subscripts(access.storage):
            return place(access, indices)
        flat = build.flat_index(access.buffer, indices)
        assert flat is not None
        return place(access, [flat])

    *rows, first = at(0)
    if access.lanes == 1:
        return (*rows, first)
    if (stride := access.facts.constant(build.sub(at(1)[-1], first))) is None:
        raise Declined("the lanes of a vector access would not stay evenly spaced")
    return (*rows, build.ramp(first, stride, access.lanes))

"""Lengthen the rows of a shared buffer, so that a column falls into different banks.

    S = T.alloc_shared((1024,))         S = T.alloc_shared((1056,))
    ... S[tx * 32 + c] ...        ->    ... S[tx * 33 + c] ...

TVM compacts a block-form buffer whatever its declared shape, so there the fix is the annotation
that `storage_align` leaves.
"""

from __future__ import annotations

from dataclasses import replace

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Access
from tirlint.arith import cost
from tirlint.ir import Expr, build, trees
from tirlint.ir.expressions import lane_of
from tirlint.proof.driver import Rewrite, SameActions
from tirlint.proof.relayout import Renumbers
from tirlint.transform.declined import Declined
from tirlint.transform.reshape import Renaming, has_plain_views, readdressed, reshaped


def obstacle(kernel: Kernel, storage: ir.Buffer) -> Declined | None:
    if kernel.is_tilelang:
        return Declined("TileLang lays out its tiles from their allocations in the source")
    if not kernel.effects.is_private(storage):
        return Declined(f"`{storage.name}` may be used by code that is not in view")
    if not has_plain_views(kernel, storage):
        return Declined("it is used through a view of another type or layout")
    if kernel.is_block_form:
        blocks = {store.site.block for store in kernel.stores(storage)}
        simple = all(b and not b.attributes and _written_by(b) == [storage] for b in blocks)
        has_rows = len(storage.shape or ()) > 1
        return None if simple and has_rows else Declined("its block cannot take the annotation")
    accesses = kernel.storages[storage]
    ranks = {len(access.node.indices) for access in accesses}
    flat_or_own = ranks == {1} or all(access.buffer is storage for access in accesses)
    return None if len(ranks) == 1 and flat_or_own else Declined("its views differ in shape")


def _written_by(block: ir.Block) -> list[ir.Buffer]:
    """The annotation names a buffer by its place in this list."""
    return [region.buffer for region in block.writes or ()]


def padded_index(access: Access, index: Expr, pitch: int, padding: int) -> Expr | None:
    """The flat index with longer rows, unless that takes more than a shift or splits a vector."""
    first = lane_of(access.facts.expanded(index), build.const(0))
    row = build.floordiv(first, pitch)
    new = access.facts.canonical(build.add(first, build.mul(row, padding)))
    is_shift = pitch & (pitch - 1) == 0
    if new is None or cost(new).divmods > cost(first).divmods + is_shift:
        return None
    if index.dtype.lanes == 1:
        return new
    whole = access.facts.expanded(index)
    in_row = build.le(build.add(build.floormod(first, pitch), index.dtype.lanes), pitch)
    dense = isinstance(whole, ir.Ramp) and build.int_value(whole.stride) == 1
    stays_whole = dense and access.facts.prove(in_row).proved
    return build.ramp(new, 1, index.dtype.lanes) if stays_whole else None


def pad_rows(kernel: Kernel, storage: ir.Buffer, pitch: int, padding: int) -> Rewrite:
    summary = f"the rows of `{storage.name}` grew from {pitch} to {pitch + padding} elements"
    if kernel.is_block_form:
        align = f'{{"buffer_dim_align": [[0, {len(storage.shape or ()) - 2}, {pitch}, {padding}]]}}'
        blocks = filter(None, (store.site.block for store in kernel.stores(storage)))
        return Rewrite({b: replace(b, attributes=align) for b in blocks}, SameActions(), summary)

    def indices(access: Access) -> tuple[Expr, ...]:
        if len(old := access.node.indices) > 1:
            return old
        if (flat := padded_index(access, old[0], pitch, padding)) is None:
            raise Declined("an index would need another div/mod")
        return (flat,)

    buffers = _longer(kernel, storage, pitch, padding)
    whole = trees.substitute(kernel.function, readdressed(kernel, storage, buffers, indices))
    return Rewrite({kernel.function: whole}, Renumbers(storage, buffers[storage]), summary)


def _longer(kernel: Kernel, storage: ir.Buffer, pitch: int, padding: int) -> Renaming:
    shape = storage.shape or ()
    if len(kernel.storages[storage][0].node.indices) > 1:
        shape = (*shape[:-1], build.add(shape[-1], padding))
    else:
        rows = build.floordiv(build.add(build.product(shape), pitch - 1), pitch)
        shape = (build.mul(rows, pitch + padding),)
    return reshaped(kernel, storage, lambda _: shape)

"""Global temporaries that one stage writes out in full, for one other stage to read once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import prod

from tirlint import ir
from tirlint.analysis.cost.counts import executions
from tirlint.analysis.footprints import declared_size
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Access
from tirlint.ir.intrinsics import width
from tirlint.ir.threads import has_default_scope

MIN_CELLS = 4096
"""A smaller one stays in the nearest cache."""


def read_once(kernel: Kernel) -> Iterator[ir.Buffer]:
    """Their producers could be inlined, and would then do no more work."""
    for storage in kernel.storages:
        if storage.origin is not ir.Origin.ALLOCATED or not has_default_scope(storage):
            continue
        stores, loads = kernel.stores(storage), kernel.loads(storage)
        producer, consumer = _nest(stores), _nest(loads)
        if None in (producer, consumer) or producer is consumer:
            continue
        cells = declared_size(kernel, storage)
        if cells < MIN_CELLS or not kernel.effects.is_private(storage):
            continue
        if _is_elementwise(kernel, stores, loads) and all(
            _moved(kernel, accesses) == cells * width(storage.dtype) for accesses in (stores, loads)
        ):
            yield storage


def _nest(accesses: Sequence[Access]) -> ir.For | None:
    """The outermost loop, if they all have the same."""
    nests = {access.site.loops[0] if access.site.loops else None for access in accesses}
    return nests.pop() if len(nests) == 1 else None


def _is_elementwise(kernel: Kernel, stores: Sequence[Access], loads: Sequence[Access]) -> bool:
    """Whether the values come from global memory that still holds the same when they are read."""
    sources = {load.storage for store in stores for load in store.site.loads}
    between = kernel.accesses[kernel.accesses_in(kernel.site(stores[0].site.loops[0]))[0].number :]
    end = kernel.site(loads[0].site.loops[0]).last
    changed = {a.storage for a in between if a.is_store and a.site.number <= end}
    return all(map(has_default_scope, sources)) and sources.isdisjoint(changed)


def _moved(kernel: Kernel, accesses: Sequence[Access]) -> float:
    return sum(executions(kernel, a).estimate * a.lanes * width(a.buffer.dtype) for a in accesses)


def least_traffic(kernel: Kernel, storage: ir.Buffer) -> float:
    """In bytes: what is loaded and what is stored, each cell at most once."""
    bits = declared_size(kernel, storage) * width(storage.dtype)
    directions = [x for x in (kernel.loads(storage), kernel.stores(storage)) if x]
    if storage.shape is None:
        return sum(min(_moved(kernel, x), _spanned(kernel, x)) for x in directions) / 8
    return bits * len(directions) / 8


def _spanned(kernel: Kernel, accesses: Sequence[Access]) -> float:
    """The bits up to the last cell, of a buffer that prints no size."""
    ends = (prod(kernel.rough_bounds(i)[1] + 1 for i in a.node.indices) for a in accesses)
    return max(ends) * width(accesses[0].buffer.dtype)

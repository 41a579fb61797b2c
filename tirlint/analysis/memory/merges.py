"""Pairs of allocations that TVM's StorageRewrite would wrongly make one.

It reuses a buffer in place where one statement is its last use and the first of another of equal
size, and reads it only as `dst[i] = f(src[i])`. That takes each cell to be written once, and `src`
to be finished by then, and TVM checks neither.
"""

from __future__ import annotations

from functools import partial
from itertools import permutations

from tirlint import ir
from tirlint.analysis.dependence import touches_once
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Access, Site
from tirlint.arith import sets
from tirlint.ir import build


def wrong_merges(kernel: Kernel) -> int:
    """How many there may be. What only blocks access, TVM has yet to place and to size."""
    alike: dict[object, list[ir.Buffer]] = {}
    for storage, accesses in kernel.storages.items():
        if all(access.site.block for access in accesses):
            continue
        size = build.int_value(build.product(storage.shape or ()))
        if storage.origin is ir.Origin.ALLOCATED and storage in kernel.declarations and size:
            kind = size * storage.dtype.bytes, storage.dtype.element, storage.scope
            alike.setdefault(kind, []).append(storage)
    pairs = (pair for group in alike.values() for pair in permutations(group, 2))
    return sum(_is_merged_wrongly(kernel, *pair) for pair in pairs)


def _statement(kernel: Kernel, access: Access) -> Site:
    """TVM counts lifetimes in the statements of the body that holds the allocation."""
    declared = kernel.declarations[access.storage]
    holders = (site for site in access.site.ancestors() if not site.contains(declared))
    return [access.site, *(site for site in holders if not isinstance(site.stmt, ir.Scope))][-1]


def _is_merged_wrongly(kernel: Kernel, source: ir.Buffer, target: ir.Buffer) -> bool:
    site = _statement(kernel, kernel.storages[source][-1])
    if site is not _statement(kernel, kernel.storages[target][0]):
        return False
    inside = kernel.accesses_in(site)
    sources, targets = ([a for a in inside if a.storage is x] for x in (source, target))
    stores = {access.site: access for access in targets}
    loads = [access for access in sources if not access.is_store]
    if not all(access.is_store for access in targets):
        return False
    if any(load.site not in stores or _differ(load, stores[load.site]) for load in loads):
        return False
    once = partial(touches_once, kernel, targets[0], site.distinct_loops)
    return len(loads) < len(sources) or len(stores) > 1 or not sets.attempt(once)


def _differ(load: Access, store: Access) -> bool:
    if (here := load.flat_index) is None or (there := store.flat_index) is None:
        return False
    return here.dtype.lanes != there.dtype.lanes or load.facts.equal(here, there).refuted

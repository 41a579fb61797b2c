"""The box that TVM shrinks a block-form cache to when it lowers."""

from __future__ import annotations

from tirlint import ir
from tirlint.analysis.cost.counts import typical_sizes
from tirlint.analysis.kernel import Kernel
from tirlint.arith.intervals import interval
from tirlint.ir.threads import Level, is_private_to, tag_of


def compacted_shape(kernel: Kernel, storage: ir.Buffer) -> tuple[int, ...] | None:
    """An estimate, from the first iteration of the loops that all its accesses share."""
    accesses = kernel.storages.get(storage)
    if not accesses or any(access.buffer is not storage or access.lanes > 1 for access in accesses):
        return None
    common = set.intersection(*(set(access.site.loops) for access in accesses))
    hull: dict[int, tuple[int, int]] = {}
    for access in accesses:
        box = typical_sizes(kernel)
        for loop in access.site.loops:
            first = interval(kernel.expand(loop.start), box)[0]
            last = interval(kernel.expand(loop.stop), box)[1] - 1
            spread = tag_of(loop).level in (Level.THREAD, Level.VIRTUAL)
            pinned = is_private_to(storage, loop) if spread else loop in common
            box[loop.var] = first, first if pinned else max(first, last)
        for axis, index in enumerate(access.node.indices):
            low, high = interval(kernel.expand(index), box)
            least, most = hull.get(axis, (low, high))
            hull[axis] = min(least, low), max(most, high)
    return tuple(high - low + 1 for low, high in hull.values())

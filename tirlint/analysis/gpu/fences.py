"""Whether barriers let any thread of a block fill shared memory for the others."""

from __future__ import annotations

from itertools import product

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Site
from tirlint.ir import calls
from tirlint.ir.threads import is_local, is_shared


def any_thread_can_run(kernel: Kernel, store: Site) -> bool:
    """Whether each thread of the block would see the same values in what the store loads."""
    launch = kernel.site(next(loop for loop in store.loops if loop.kind is ir.LoopKind.THREAD))
    return all(
        not is_local(load.storage)
        and (is_fenced(kernel, load.storage) or not kernel.effects.may_write(load.storage, launch))
        for load in store.loads
    )


def is_fenced(kernel: Kernel, storage: ir.Buffer) -> bool:
    """Whether a barrier parts each store to shared memory from each load, whoever makes them.

    In block form TVM has yet to place the barriers, and it places all that are needed.
    """
    if not is_shared(storage):
        return False
    barriers = [site for site in kernel.sites if calls.is_barrier(site.stmt) and not site.guards]
    if kernel.is_block_form and not barriers:
        return True
    stores, loads = ({a.site for a in side(storage)} for side in (kernel.stores, kernel.loads))
    return all(_parted(kernel, store, load, barriers) for store, load in product(stores, loads))


def _parted(kernel: Kernel, a: Site, b: Site, barriers: list[Site]) -> bool:
    first, second = sorted((a.number, b.number))
    shared = {loop for loop in a.loops if loop in b.loops}
    sure = [s for s in barriers if all(loop in shared or loop.thread for loop in s.loops)]
    repeats = [loop for loop in a.loops if loop in shared and not loop.thread]
    between = any(first < barrier.number < second for barrier in sure)
    if not repeats:
        return between
    inside = filter(kernel.site(repeats[-1]).contains, sure)
    return between and any(not first < barrier.number < second for barrier in inside)

"""Where a function does several things at once, and which memory those share."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from enum import Enum, StrEnum, auto
from typing import TypeAlias

from tirlint import ir
from tirlint.analysis.annotations import LANES_IN_ORDER
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Site
from tirlint.ir import trees
from tirlint.ir.loops import extent_of
from tirlint.ir.threads import (
    Level,
    has_default_scope,
    is_block_index,
    is_gpu_thread,
    is_local,
    is_shared,
    tag_of,
)
from tirlint.records import entity

Axis: TypeAlias = ir.For | str
"""A loop, or the tag of all the loops that bind one thread."""


_CACHE_NAME = re.compile(r"[._](local|shared|warp|wmma|global)|^(red_buf|(normal_)?reduce_temp)")


class Worker(StrEnum):
    ITERATION = "iteration"
    LANE = "lane"
    VIRTUAL_THREAD = "virtual thread"
    BLOCK = "block"
    THREAD = "thread"


@entity
class Fork:
    """Workers that differ on `axes` and agree on `held` run the statement `region` at once."""

    worker: Worker
    region: Site
    axes: tuple[Axis, ...]
    held: tuple[Axis, ...]

    def within(self, site: Site) -> Fork:
        """These threads, as they run one of the statements once."""
        loops = (loop for loop in site.distinct_loops if not is_gpu_thread(loop))
        return replace(
            self, region=site, held=(*dict.fromkeys((*self.held, *map(axis_of, loops))),)
        )

    def in_step_at(self, site: Site) -> Fork:
        """These workers, each in the same iteration of the loops that it runs by itself."""
        axes = (axis for axis in map(axis_of, site.distinct_loops) if axis not in self.axes)
        return replace(self, held=(*dict.fromkeys((*self.held, *axes)),))

    def follows(self, site: Site) -> bool:
        """Whether the statement has run before the fork, and once for all its workers."""
        return site.number < self.region.number and all(axis_of(x) in self.held for x in site.loops)


def axis_of(loop: ir.For) -> Axis:
    return loop.thread or loop


def variables_at(site: Site, axes: tuple[Axis, ...]) -> list[ir.Var | None]:
    """None where no loop around the statement binds the axis, so that all its threads run it."""
    bound = {axis_of(loop): loop.var for loop in site.distinct_loops}
    return [bound.get(axis) for axis in axes]


def is_of_launch(loop: ir.For) -> bool:
    return is_block_index(loop) or is_gpu_thread(loop)


def forks(kernel: Kernel) -> list[Fork]:
    """Outermost first. Get them by `kernel.shared(forks)`."""
    return [fork for loop in kernel.loops for fork in _forks_at(kernel, loop)]


def _forks_at(kernel: Kernel, loop: ir.For) -> Iterator[Fork]:
    site = kernel.site(loop)
    around = site.distinct_loops
    if is_of_launch(loop):
        if not any(map(is_of_launch, around)):
            yield from (fork for fork in _forks_of_launch(kernel, site) if fork.axes)
    elif (worker := _worker_of(loop)) and _repeats(kernel, loop):
        # Threads do not wait for each other at the end of a loop over virtual threads.
        held = [x for x in around if not (loop.thread and is_gpu_thread(x))]
        if axis_of(loop) not in map(axis_of, held):
            yield Fork(worker, site, (axis_of(loop),), tuple(map(axis_of, held)))


def _worker_of(loop: ir.For) -> Worker | None:
    if tag_of(loop).level is Level.VIRTUAL:
        return Worker.VIRTUAL_THREAD
    if loop.kind is ir.LoopKind.VECTORIZED or loop.annotations == LANES_IN_ORDER:
        return Worker.LANE
    return Worker.ITERATION if loop.kind is ir.LoopKind.PARALLEL else None


def _repeats(kernel: Kernel, loop: ir.For) -> bool:
    return loop.step is not None or kernel.rough_bounds(extent_of(loop))[1] > 1


def launch_forks(kernel: Kernel) -> Iterator[Fork]:
    """The threads of each launch, even where there is only one."""
    for site in map(kernel.site, filter(is_of_launch, kernel.loops)):
        if not any(map(is_of_launch, site.loops)):
            yield _forks_of_launch(kernel, site)[1]


def _forks_of_launch(kernel: Kernel, root: Site) -> tuple[Fork, Fork]:
    loops = (site.stmt for site in kernel.sites_in(root) if isinstance(site.stmt, ir.For))
    bound = [loop for loop in loops if is_of_launch(loop) and _repeats(kernel, loop)]
    blocks = tuple(sorted({loop.thread for loop in bound if is_block_index(loop)}))
    threads = tuple(sorted({loop.thread for loop in bound if is_gpu_thread(loop)}))
    held = tuple(map(axis_of, root.distinct_loops))
    return Fork(Worker.BLOCK, root, blocks, held), Fork(Worker.THREAD, root, threads, held + blocks)


class Sharing(Enum):
    """What the workers of a fork have of a storage."""

    COMMON = auto()
    OWN = auto()
    OWN_ONCE_LOWERED = auto()  # The text declares one for all, which is what `Polyhedra` takes.
    UNCLEAR = auto()  # It depends on the target.


def sharing(kernel: Kernel, fork: Fork, storage: ir.Buffer) -> Sharing:
    declared = kernel.declarations.get(storage) if storage.origin is ir.Origin.ALLOCATED else None
    if fork.worker is Worker.THREAD and (is_local(storage) or is_shared(storage)):
        return Sharing.OWN if is_local(storage) else Sharing.COMMON
    inside = declared is not None and fork.region.contains(declared)
    if declared and inside and None not in variables_at(declared, fork.axes):
        return Sharing.OWN
    if _may_be_declared_unseen(kernel, fork, storage):
        return Sharing.UNCLEAR
    if fork.worker in (Worker.BLOCK, Worker.THREAD):
        inside |= declared is not None and kernel.is_device_function
        if is_local(storage) or is_shared(storage):
            return Sharing.OWN_ONCE_LOWERED
        return Sharing.COMMON if has_default_scope(storage) and not inside else Sharing.UNCLEAR
    if declared and kernel.will_be_compacted and _will_move_into(kernel, fork.region, storage):
        return Sharing.OWN_ONCE_LOWERED
    return Sharing.COMMON


def _may_be_declared_unseen(kernel: Kernel, fork: Fork, storage: ir.Buffer) -> bool:
    """Whether unread text may declare it, or a fragment names or uses it like a cache."""
    if storage.origin is not ir.Origin.EXTERNAL:
        return False
    if not kernel.function.fragment:
        return bool(kernel.effects.unread)
    if kernel.will_be_compacted and _will_move_into(kernel, fork.region, storage):
        return any(storage not in kernel.written_in(load.site) for load in kernel.loads(storage))
    return has_default_scope(storage) and bool(_CACHE_NAME.search(storage.name))


def _will_move_into(kernel: Kernel, region: Site, storage: ir.Buffer) -> bool:
    """TVM allocates a cache in the innermost loop that holds all its accesses.

    It stays outside the loops of a reduction into it, and outside a grid if it is global.
    """
    accesses = kernel.storages[storage]
    if not (region.contains(accesses[0].site) and region.contains(accesses[-1].site)):
        return False
    if has_default_scope(storage) and any(any(map(is_block_index, a.site.loops)) for a in accesses):
        return False
    outer = {loop.var for loop in accesses[0].site.loops[: len(region.loops) + 1]}
    blocks = filter(None, (access.site.block for access in accesses if access.is_store))
    return all(outer.isdisjoint(reduced_over(kernel, block)) for block in blocks)


def reduced_over(kernel: Kernel, block: ir.Block) -> dict[ir.Var, None]:
    """The loop variables behind its reduce axes."""
    reduced = (axis.value for axis in block.axes if axis.kind is ir.AxisKind.REDUCE)
    return trees.variables(*map(kernel.expand, reduced))


def reducing_threads(kernel: Kernel, site: Site) -> set[Axis]:
    """The threads over which the statement's block reduces, for TVM to lower to an all-reduce."""
    if (block := site.block) is None or block.init is None:
        return set()
    reduced = reduced_over(kernel, block)
    return {loop.thread for loop in site.loops if is_gpu_thread(loop) and loop.var in reduced}

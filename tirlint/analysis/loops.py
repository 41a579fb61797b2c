"""How long a loop is, where a statement stands in it, and how its iterations share a buffer."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from enum import Enum, auto

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Access, Site
from tirlint.analysis.survey import loop_facts
from tirlint.arith import Facts
from tirlint.ir import trees
from tirlint.ir.loops import extent_of, is_sequential, literal_extent
from tirlint.ir.threads import is_private_to, is_shared


def constant_extent(kernel: Kernel, loop: ir.For) -> int | None:
    """As written, or as the lets, loops and guards around it prove."""
    return literal_extent(loop) or kernel.site(loop).facts.constant(extent_of(loop))


def trip_count(kernel: Kernel, loop: ir.For) -> int | None:
    """The number of iterations, if it is constant and positive and they are consecutive."""
    count = constant_extent(kernel, loop)
    return count if loop.step is None and count and count > 0 else None


def facts_inside(loops: Iterable[ir.For], outside: Facts) -> Facts:
    """What the loops' ranges add. The lets and guards between them are left out."""
    for loop in loops:
        outside = loop_facts(loop, outside)
    return outside


def in_innermost_loop(kernel: Kernel, site: Site) -> bool:
    """Whether the nearest loop around the statement holds no other loop."""
    inside = kernel.sites_in(kernel.site(site.loops[-1]))[1:] if site.loops else None
    return inside is not None and not any(isinstance(s.stmt, ir.For | ir.While) for s in inside)


def guards_all(kernel: Kernel, guard: Site, loop: ir.For) -> bool:
    """Whether the loop does nothing outside this statement."""
    inside = kernel.sites_in(kernel.site(loop))
    work = (site for site in inside if isinstance(site.stmt, ir.Store | ir.Evaluate | ir.Unread))
    return all(map(guard.contains, work))


def stays_vectorized(kernel: Kernel, loop: ir.For) -> bool:
    """TVM makes a vectorized loop serial if a test in it may differ between lanes."""
    inside = list(trees.walk(loop))
    tests = [x.condition for x in inside if type(x) is ir.If or (type(x) is ir.Select and x.lazy)]
    tests += [x.where for x in inside if type(x) is ir.Block and x.where]
    varies = loop.var in trees.variables(*map(kernel.expand, tests)) or kernel.uses_data(*tests)
    return not (varies or kernel.effects.is_opaque(kernel.site(loop)))


class Sharing(Enum):
    """How the iterations of a loop use a storage."""

    SEQUENTIAL = auto()  # One after another, or each its own instance.
    THREAD_BLOCK = auto()  # They are threads that fill it for each other.
    PARALLEL = auto()  # At once, so they need separate cells.


def sharing(kernel: Kernel, storage: ir.Buffer, loop: ir.For) -> Sharing:
    alone = is_sequential(loop) or constant_extent(kernel, loop) in (1, -1)
    if alone or is_private_to(storage, loop):
        return Sharing.SEQUENTIAL
    if loop.kind is ir.LoopKind.THREAD and is_shared(storage):
        return Sharing.THREAD_BLOCK
    return Sharing.SEQUENTIAL if loop in kernel.declarations[storage].loops else Sharing.PARALLEL


def common_loops(accesses: Sequence[Access]) -> list[ir.For]:
    """The distinct loops that hold all the accesses, which are in source order."""
    return [loop for loop in accesses[0].site.distinct_loops if loop in accesses[-1].site.loops]


def loops_around_all(kernel: Kernel, storage: ir.Buffer) -> list[ir.For]:
    """The loops that hold every access to it, less the threads that fill it for each other."""
    common = common_loops(kernel.storages[storage])
    return [loop for loop in common if sharing(kernel, storage, loop) is not Sharing.THREAD_BLOCK]

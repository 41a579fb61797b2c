"""How long a loop is, and where a statement stands in it."""

from __future__ import annotations

from collections.abc import Iterable

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Site
from tirlint.analysis.survey import loop_facts
from tirlint.arith import Facts
from tirlint.ir.loops import extent_of, literal_extent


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

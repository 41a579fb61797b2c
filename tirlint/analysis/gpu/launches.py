"""The kernels that a function launches, each with its numbers of blocks and of threads."""

from __future__ import annotations

from dataclasses import dataclass, field
from math import prod

from tirlint import ir
from tirlint.analysis.cost.counts import evaluated
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Site
from tirlint.ir.loops import extent_of
from tirlint.ir.threads import AXES, Level, ThreadTag, tag_of
from tirlint.ir.tiles import ROOT_BLOCK, launch_threads


@dataclass(slots=True)
class Launch:
    site: Site  # Of its outermost thread loop.
    extents: dict[ThreadTag, tuple[int, ir.Stmt]] = field(default_factory=dict)
    """The widest constant extent of each axis, and where it is given."""
    all_threads_known: bool = True

    @property
    def block(self) -> list[int]:
        """The threads along each axis. It has at least these."""
        return [self.extents.get(ThreadTag(Level.THREAD, axis), (1,))[0] for axis in AXES]

    @property
    def threads(self) -> int:
        return prod(self.block)

    def widen(self, tag: ThreadTag, extent: int | None, where: ir.Stmt) -> None:
        if extent is None or tag.level is None:
            self.all_threads_known &= tag.level in (Level.BLOCK, Level.VIRTUAL)
        elif tag.level is not Level.VIRTUAL and extent > self.extents.get(tag, (0,))[0]:
            self.extents[tag] = extent, where


def launches(kernel: Kernel) -> list[Launch]:
    """Get them by `kernel.shared(launches)`."""
    found: list[Launch] = []
    for site in kernel.sites:
        inside = bool(found) and found[-1].site.contains(site)
        match stmt := site.stmt:
            case ir.For(kind=ir.LoopKind.THREAD):
                found += [] if inside else [Launch(site)]
                found[-1].widen(tag_of(stmt), evaluated(kernel, [extent_of(stmt)]).value, stmt)
            case ir.Block(name) if name == ROOT_BLOCK and inside:
                # Elaboration drops the thread loops of a kernel that never tells threads apart.
                for axis, count in zip(AXES, launch_threads(stmt) or [None] * 3, strict=True):
                    found[-1].widen(ThreadTag(Level.THREAD, axis), count, stmt)
    return [launch for launch in found if launch.extents]

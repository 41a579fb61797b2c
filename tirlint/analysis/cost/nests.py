"""A kernel as a tree of loops, each with its typical trip count and its own instructions."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from math import ceil

from tirlint import ir
from tirlint.analysis.cost.counts import DEFAULT_SIZE, evaluated, executions
from tirlint.analysis.cost.instructions import Instruction, instructions
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Site
from tirlint.ir import build, trees
from tirlint.ir.expressions import divides
from tirlint.ir.loops import extent_of


@dataclass(slots=True, eq=False)
class Loop:
    """The root stands for the whole function, as a loop that runs once."""

    site: Site | None = None
    parent: Loop | None = None
    entries: float = 1  # How often it starts, over all threads.
    iterations: float = 1  # Over all its entries.
    children: list[Loop] = field(default_factory=list)
    instructions: list[Instruction] = field(default_factory=list)

    @property
    def stmt(self) -> ir.For | None:
        return self.site.stmt if self.site and isinstance(self.site.stmt, ir.For) else None

    @property
    def var(self) -> ir.Var | None:
        return self.stmt.var if self.stmt else None

    @property
    def kind(self) -> ir.LoopKind:
        return self.stmt.kind if self.stmt else ir.LoopKind.SERIAL

    @property
    def trips(self) -> int:
        """Of a typical entry. A thread that is bound again has one."""
        return max(ceil(self.iterations / self.entries), 1) if self.entries else 1

    def walk(self) -> Iterator[Loop]:
        """Itself and all the loops inside, outer ones first."""
        stack = [self]
        while stack:
            yield (loop := stack.pop())
            stack += reversed(loop.children)


def nest(kernel: Kernel) -> Loop:
    """Get it by `kernel.shared(nest)`."""
    root, loops = Loop(), dict[ir.For, Loop]()

    def around(site: Site) -> Loop:
        return loops[site.loops[-1]] if site.loops else root

    for site in kernel.sites:
        if isinstance(site.stmt, ir.For):
            outer = around(site)
            first = kernel.sites[site.number + 1] if site.last > site.number else None
            entries = executions(kernel, site).estimate
            iterations = executions(kernel, first).estimate if first else 0
            if entries:  # A guard between the two may have left out the dead iterations already.
                most = min(entries, outer.iterations) / entries
                entries, iterations = entries * most, iterations * most * _live_share(kernel, site)
            loops[site.stmt] = Loop(site, outer, entries, iterations)
            outer.children.append(loops[site.stmt])
    for instruction in kernel.shared(instructions):
        around(instruction.site).instructions.append(instruction)
    return root


def _live_share(kernel: Kernel, site: Site) -> float:
    """A split by more than the extent leaves iterations that a guard always skips. They vanish."""
    loop = site.stmt
    assert isinstance(loop, ir.For)
    trips = build.int_value(loop.stop)
    work = (x for x in kernel.sites_in(site) if isinstance(x.stmt, ir.Store | ir.Evaluate))
    if not trips or trips < 0 or build.int_value(loop.start) != 0 or loop.thread or loop.step:
        return 1
    live = 1
    for each in work:
        bounds = [trips]
        for guard in each.guards[len(site.guards) :]:
            for test in build.conjuncts(kernel.expand(guard.condition)):
                if isinstance(test, ir.Binary) and test.op is ir.Op.LT:
                    bounds.append(_bound(kernel, test, loop.var) or trips)
        if (live := max(live, min(bounds))) == trips:
            break
    return live / trips


def _bound(kernel: Kernel, test: ir.Binary, var: ir.Var) -> int | None:
    """`n`, if the test is `var < n` but for variables that have one value."""
    others = trees.variables(test)
    if var not in others or not test.left.dtype.is_index or not kernel.is_static(test):
        return None
    if any(x is not var and len(set(kernel.rough_bounds(x))) > 1 for x in others):
        return None
    gap = build.sub(test.right, test.left)
    first, second = (
        kernel.rough_bounds(trees.substitute(gap, {var: build.const(i, var.dtype)}))[0]
        for i in (0, 1)
    )
    return -(first // (second - first)) if second < first and not divides(gap) else None


def trip_counts(kernel: Kernel) -> dict[ir.Var, int]:
    """Get them by `kernel.shared(trip_counts)`."""
    return {loop.var: loop.trips for loop in kernel.shared(nest).walk() if loop.var}


def has_constant_trips(kernel: Kernel, loop: Loop) -> bool:
    return loop.stmt is not None and evaluated(kernel, [extent_of(loop.stmt)]).value is not None


def assumed_trips(kernel: Kernel) -> dict[Site, str]:
    """The loops whose trip count neither the text nor a size gives, with what was taken for it."""
    found = {}
    for site in kernel.sites:
        match site.stmt:
            case ir.While():
                found[site] = "a `while` loop is assumed to run once"
            case ir.For(var, start, stop):
                if not all(kernel.is_static(kernel.expand(end)) for end in (start, stop)):
                    found[site] = (
                        f"the loop over `{var.name}` is assumed to run {DEFAULT_SIZE} times"
                    )
    return found

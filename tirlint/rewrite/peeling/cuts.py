"""Where to cut a loop, or what to branch on, so that a test has one outcome in each part."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from enum import Enum, auto

from tirlint import ir
from tirlint.analysis.guards.choices import Choice, Limit
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.loops import facts_inside, guards_all
from tirlint.analysis.sites import Site
from tirlint.analysis.sizing import Sizing
from tirlint.arith import Facts, Linear
from tirlint.ir import Expr, LoopKind, build, trees
from tirlint.ir.expressions import divisions, reads_memory
from tirlint.records import record
from tirlint.transform.conditions import outcome

WIDEST_TILE = 1 << 20
"""An offset that can be larger than this has a symbol for its extent."""

LEAST_INTERIOR = 6
"""A padded loop is cut only if this many iterations are left with no test."""


class Aim(Enum):
    """Which loops are cut for a limit."""

    TAIL = auto()  # All of them, until the test is gone from the last tile too.
    CLAMP = auto()  # The innermost only, which then has a varying extent. No code is copied.
    TILE = auto()  # The coarsest only: on a GPU, the last tile keeps its guard.
    INTERIOR = auto()  # Those that are left with a long, fixed range.
    FIRST = auto()  # Any, at a fixed point.


@record
class Goal:
    """A test to be rid of, by one of its limits."""

    choice: Choice
    limit: Limit
    aim: Aim

    @property
    def last_loop(self) -> ir.For:
        return self.limit.loops_at(self.choice.site)[-1]

    def split(self, fixed: Sequence[ir.For]) -> tuple[Linear, Linear]:
        """The terms that move while the `fixed` loops stand still, and the others."""
        return self.limit.index.split({x.var for x in self.choice.site.loops if x not in fixed})


def holds_cache(kernel: Kernel, site: Site) -> bool:
    """Whether TVM will place an allocation in this statement, as it holds all the accesses.

    With two copies of the statement it would move outwards, and grow to cover them both.
    """
    return kernel.is_block_form and any(
        storage.origin is ir.Origin.ALLOCATED
        and storage in kernel.declarations
        and not site.contains(kernel.declarations[storage])
        and all(site.contains(access.site) for access in kernel.storages[storage])
        for storage in {access.storage for access in kernel.accesses_in(site)}
    )


def can_cut(kernel: Kernel, loop: ir.For, *, copying: bool = True) -> bool:
    plain = loop.step is None and not (reads_memory(loop.start) or reads_memory(loop.stop))
    notes = re.findall(r'"(\w+)"\s*:', loop.annotations)
    harmless = all(note.startswith("pragma_") for note in notes)
    threads = loop.kind is LoopKind.THREAD
    enlarges = copying and holds_cache(kernel, kernel.site(loop))
    return plain and harmless and not threads and not enlarges


class Cutter:
    """Its answers are proposals. A poor one costs speed, since only proved tests are dropped."""

    def __init__(self, kernel: Kernel, goals: Sequence[Goal]) -> None:
        self.kernel, self.goals = kernel, goals

    def points(self, loop: ir.For, facts: Facts) -> list[Expr]:
        """Rising, and within the loop's range."""
        site, found = self.kernel.site(loop), []
        mine = [goal for goal in self._at(loop) if self._cuts(loop, goal)]
        for goal, inside in self._open(mine, len(site.loops), facts):
            found += self._points_for(loop, goal, facts, inside)
        points: list[Expr] = []
        for point in _ordered(found, loop, facts):
            previous = points[-1] if points else loop.start
            if _at_most(point, previous, facts) or _at_most(loop.stop, point, facts):
                continue
            safe = self._safe(point, facts)
            point, is_wide = safe, safe is not point  # Clamps show that it fits the loop's type.
            if is_wide or not _at_most(previous, point, facts):
                point = build.maximum(point, previous)
            if is_wide or not _at_most(point, loop.stop, facts):
                point = build.minimum(point, loop.stop)
            points.append(build.cast(point, loop.var.dtype))
        return points

    def _safe(self, expr: Expr, facts: Facts) -> Expr:
        return _in_int64(expr) if self.kernel.shared(Sizing).may_overflow(expr, facts) else expr

    def full_tiles(self, loop: ir.For, facts: Facts) -> Iterator[Expr]:
        """In the body: that the tile is full, for each tail that the loop was not cut for."""
        if self._places_a_cache_by_division(loop):
            return
        tails = (goal for goal in self._at(loop) if goal.aim is Aim.TAIL)
        # A branch just around the test would save nothing.
        mine = [x for x in tails if x.choice.site.loops[-1] is not loop and not self._cuts(loop, x)]
        fixed = (*self.kernel.site(loop).loops, loop)
        for goal, inside in self._open(mine, len(fixed), facts):
            found = _full(goal.limit, *goal.split(fixed), facts, inside)
            # The test may stand in one arm of this very branch already.
            undecided = (full for full in found if outcome(full, goal.choice.site.facts) is None)
            yield from (self._safe(full, facts) for full in undecided)

    def _places_a_cache_by_division(self, loop: ir.For) -> bool:
        """TVM would size it for both arms of a branch, in terms that it may fail to compile."""
        kernel = self.kernel
        inside = kernel.accesses_in(kernel.site(loop)) if kernel.is_block_form else []
        caches = (a for a in inside if a.is_store and a.storage.origin is ir.Origin.ALLOCATED)
        indices = (kernel.expand(index) for store in caches for index in store.node.indices)
        return any(
            loop.var in trees.variables(node) and not isinstance(node.left, ir.Var)
            for node in divisions(*indices)
        )

    def full_blocks(self, root: Site) -> Iterator[Expr]:
        """Before the statement: that the tile is full for every thread of the block."""
        mine = [goal for goal in self.goals if goal.aim is Aim.TILE]
        for goal, inside in self._open(mine, len(root.loops), root.facts):
            tile, *offset = goal.limit.index.terms
            if tile in goal.split(root.loops)[1].terms:
                parts = Linear(tuple(offset)), Linear((tile,))
                for full in _full(goal.limit, *parts, root.facts, inside):
                    yield self._safe(full, root.facts)

    def _at(self, loop: ir.For) -> list[Goal]:
        return [goal for goal in self.goals if loop.var in goal.limit.index.variables]

    def _open(self, goals: list[Goal], depth: int, facts: Facts) -> Iterator[tuple[Goal, Facts]]:
        """Those that can still go either way, each with the facts at its test."""
        seen = set()
        for goal in goals:
            condition, limit = self.kernel.expand(goal.choice.condition), goal.limit
            if (key := (limit.key, trees.key(condition))) in seen:
                continue
            seen.add(key)
            inside = facts_inside(goal.choice.site.loops[depth:], facts)
            if all(
                reads_memory(test) or outcome(test, inside) is None
                for test in (build.lt(limit.index.expr(), limit.bound), condition)
            ):
                yield goal, inside

    def _cuts(self, loop: ir.For, goal: Goal) -> bool:
        """Two parallel loops would be two launches, so one is only ever cut short."""
        site, last = goal.choice.site, goal.last_loop is loop
        copying = not (last and (site.loops[-1] is loop or guards_all(self.kernel, site, loop)))
        if not goal.limit.index.stride(loop.var) or (loop.kind is LoopKind.PARALLEL and copying):
            return False
        coarsest = goal.limit.index.terms[0][0] is loop.var
        wanted = {Aim.CLAMP: last, Aim.TILE: coarsest}.get(goal.aim, True)
        return wanted and can_cut(self.kernel, loop, copying=copying)

    def _points_for(self, loop: ir.For, goal: Goal, facts: Facts, inside: Facts) -> list[Expr]:
        """Where the test first changes for some values of the inner loops, and then for all."""
        outside = self.kernel.site(loop).loops
        uniform = goal.aim in (Aim.TILE, Aim.INTERIOR)  # One point, whatever the loops outside.
        inner, outer = goal.split(() if uniform else outside)
        own, others = inner.split([loop.var])
        low, high = others.bounds(inside.bounds)
        if high - low > WIDEST_TILE:
            return []
        scale = own.coefficient(loop.var)
        rising, found = scale > 0, []
        for offset in (high, low) if rising else (low, high):
            solved = Linear(own.terms + outer.terms, offset).solve_for(loop.var, goal.limit.bound)
            found.append(solved and _written(solved[1], facts))
        some, every = found
        if some is None or every is None:
            return []
        if goal.aim is Aim.FIRST and any(k.var in trees.variables(some, every) for k in outside):
            return []
        if goal.aim is not Aim.INTERIOR:
            return [some, every]
        extent = build.sub(some, loop.start) if rising else build.sub(loop.stop, every)
        longest = facts.bounds(extent)[1]
        worth_it = longest >= LEAST_INTERIOR and longest * abs(scale) > high - low
        return [some if rising else every] if worth_it else []


def _at_most(small: Expr, large: Expr, facts: Facts) -> bool:
    return facts.prove(build.le(small, large)).proved


def _in_int64(expr: Expr) -> Expr:
    if type(expr) is ir.Binary and expr.left.dtype.is_index and expr.op is not ir.Op.SHL:
        return build.binary(expr.op, _in_int64(expr.left), _in_int64(expr.right))
    return build.cast(expr, ir.INT64)


def _ordered(points: list[Expr], loop: ir.For, facts: Facts) -> list[Expr]:
    """Rising, as far as can be proved. A last iteration is one piece, however its tests go."""
    rising: list[Expr] = []
    for point in {trees.key(point): point for point in points}.values():
        if not _at_most(point, loop.start, facts):
            later = (at for at, other in enumerate(rising) if _at_most(point, other, facts))
            rising.insert(next(later, len(rising)), point)
    in_last = len(rising) > 2 and _at_most(loop.stop, build.add(rising[0], 1), facts)
    return rising[:1] if in_last else rising


def _written(expr: Expr, facts: Facts) -> Expr | None:
    value = facts.constant(expr)
    return facts.canonical(expr) if value is None else build.const(value, expr.dtype)


def _full(
    limit: Limit, offset: Linear, tile: Linear, facts: Facts, inside: Facts
) -> Iterator[Expr]:
    """That the limit holds at the last offset; as a bound on the tile's number if it has one."""
    last = offset.bounds(inside.bounds)[1]
    if not tile.terms or last > WIDEST_TILE:
        return
    left, room = _written(tile.expr(), facts), build.sub(limit.bound, last)
    if len(tile.terms) == 1:
        left, size = tile.terms[0]
        room = build.floordiv(build.add(room, size - 1), size)
    right = _written(room, facts)
    if left and right and outcome(full := build.lt(left, right), facts) is None:
        yield full

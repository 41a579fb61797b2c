"""Shorter loops that still reach every needed iteration of a nest, in the same order.

    for k in range(9), needed where k % 4 == 0          k = 4*k', k' < 3
    for k in range(4), needed where (x + k) % 2 == 0    k = 2*k' + x % 2, k' < 2

Call these inside `sets.attempt`. They only propose: what is built from them is proved.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from math import isqrt, prod

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.loops import trip_count
from tirlint.analysis.memory.patterns import (
    Pattern,
    common_divisor,
    digits_of,
    image,
    pattern_of,
    without_symbols,
)
from tirlint.analysis.sites import Site, innermost_threads, same_threads
from tirlint.arith import sets
from tirlint.ir import Expr, build, trees
from tirlint.ir.build import ceil_div
from tirlint.ir.expressions import divisions, size_of, within
from tirlint.ir.threads import is_gpu_thread
from tirlint.records import record

MAX_RADIXES = 24
"""How many ways to take a fused loop apart are tried."""

Counters = tuple[tuple[ir.Var, int], ...]
"""New loops from zero, outermost first, each with its extent."""


@record
class Restriction:
    loops: Mapping[ir.For, Counters]
    values: Mapping[ir.Var, Expr]  # The old loop variables, in terms of the new.
    tests: tuple[Expr, ...] = ()  # A new iteration stands for an old one only where these hold.

    def share(self, kernel: Kernel) -> float:
        """The part of the iterations that is left."""
        after = prod(count for counters in self.loops.values() for _, count in counters)
        return after / prod(trip_count(kernel, loop) or 1 for loop in self.loops)


@record
class _Run:
    """The values that one variable takes."""

    counters: Counters
    value: Expr
    tests: tuple[Expr, ...] = ()

    @property
    def length(self) -> int:
        return prod(count for _, count in self.counters)


def loop_by_loop(
    kernel: Kernel,
    site: Site,
    needed: sets.Set,
    loops: Sequence[ir.For],
    *,
    windows: bool,
    unfuse: bool,
) -> Restriction:
    """Each of `loops` in turn, given the earlier ones and all the loops that are left alone.

    With `windows`, a loop may also start wherever its first needed iteration is.
    """
    dims, search = kernel.polyhedra.domain(site).dims, _LatticeSearch(kernel, windows)
    context = [var for var in dims if all(var is not loop.var for loop in loops)]
    counters, values, tests = {}, dict[ir.Var, Expr](), list[Expr]()
    for loop in loops:
        extent, start = trip_count(kernel, loop), kernel.polyhedra.affine(loop.start, site)
        if extent is not None and start is not None:
            points = image(needed, dims, [*context, build.sub(loop.var, start)])
            run = (search.unfused if unfuse else search.run)(points, context, loop.var, extent)
            if run.length < extent:
                names = _named(loop, len(run.counters))
                named = dict(zip((var for var, _ in run.counters), names, strict=True))
                counters[loop] = tuple((named[var], count) for var, count in run.counters)
                value = build.cast(build.add(start, run.value), loop.var.dtype)
                tests += [trees.substitute(test, values | named) for test in run.tests]
                values[loop.var] = trees.substitute(value, values | named)
        context.append(loop.var)
    return Restriction(counters, values, tuple(tests))


def _named(loop: ir.For, count: int) -> list[ir.Var]:
    """Variables for the loops that take its place."""
    if count == 1:
        return [loop.var]
    return [ir.Var(f"{loop.var.name}_{at}", loop.var.dtype) for at in range(count)]


class _LatticeSearch:
    """Each method takes a set of points `[*context, var]`, with `0 <= var < extent`."""

    def __init__(self, kernel: Kernel, windows: bool) -> None:
        self.symbols, self.windows = kernel.symbols, windows

    def run(self, points: sets.Set, context: list[ir.Var], var: ir.Var, extent: int) -> _Run:
        pattern = pattern_of(image(points, [*context, var], [var]))
        if pattern is None:
            return _Run(((var, extent),), var)
        counters = tuple((ir.Var(var.name, var.dtype), digit.count) for digit in pattern.digits)
        fixed = _Run(counters, pattern.value([counter for counter, _ in counters]))
        moving = self.moving(points, context, var, extent, fixed.length) if counters else None
        return moving or fixed

    def moving(
        self, points: sets.Set, context: list[ir.Var], var: ir.Var, extent: int, limit: int
    ) -> _Run | None:
        """A run shorter than `limit`, whose start depends on the context."""
        values = _as_function(points)
        distances = without_symbols(values.reverse().apply_range(values).deltas())
        stride = common_divisor(distances)
        count = ceil_div(extent, stride) if stride else 1
        starts = values
        if stride:
            window = int(distances.dim_max_val(0).to_python()) // stride + 1
            if self.windows and window < count:
                starts, count = values.lexmin(), window
            else:
                starts = values.apply_range(sets.relation([var], (), [build.floormod(var, stride)]))
        if count >= limit:
            return None
        start = self.formula(starts, context, extent if starts is values else stride)
        counter = ir.Var(var.name, var.dtype)
        value = build.add(build.mul(counter, stride), start) if count > 1 else start
        counters = ((counter, count),) if count > 1 else ()
        return _Run(counters, value, tuple(within(value, extent)))

    def formula(self, function: sets.Map, context: list[ir.Var], bound: int) -> Expr:
        """Borders cut pieces out of the function, so its hull may have the simpler formula."""
        x = ir.Var("x", ir.INT64)
        hull = sets.library.Map.from_basic_map(function.affine_hull())
        hull = hull.intersect_range(sets.points([x], within(x, bound)))
        whole = [hull] if function.is_subset(hull) and hull.is_single_valued() else []
        forms = [sets.expressions_for(f, context, self.symbols)[0] for f in (*whole, function)]
        return min(forms, key=size_of)

    def unfused(self, points: sets.Set, context: list[ir.Var], var: ir.Var, extent: int) -> _Run:
        """As two loops, if that is shorter, and each of those likewise."""
        high, low = (ir.Var(var.name, var.dtype) for _ in range(2))

        def split(radix: int, again: bool = False) -> _Run:
            search = self.unfused if again else self.run
            digits = [build.floordiv(var, radix), build.floormod(var, radix)]
            both = image(points, [*context, var], [*context, *digits])
            upper = image(both, [*context, high, low], [*context, high])
            outer = search(upper, context, high, extent // radix)
            inner = search(both, [*context, high], low, radix)
            value, *tests = (
                trees.substitute(expr, {high: outer.value}) for expr in (inner.value, *inner.tests)
            )
            value = build.add(build.mul(outer.value, radix), value)
            return _Run(outer.counters + inner.counters, value, (*outer.tests, *tests))

        whole = self.run(points, context, var, extent)
        lengths = {radix: split(radix).length for radix in _divisors(extent)[:MAX_RADIXES]}
        best = min(lengths, key=lengths.__getitem__, default=None)
        return split(best, again=True) if best and lengths[best] < whole.length else whole


def _as_function(points: sets.Set) -> sets.Map:
    """`{ [*context, x] }` as `{ context -> x }`."""
    inputs = points.dim(sets.Dim.set) - 1
    return sets.Map.from_range(points).move_dims(sets.Dim.in_, 0, sets.Dim.out, 0, inputs)


def _divisors(number: int) -> list[int]:
    small = [n for n in range(2, min(isqrt(number), 256) + 1) if number % n == 0]
    return sorted({*small, *(number // n for n in small)})


def _fused(
    kernel: Kernel, site: Site, needed: sets.Set, order: Sequence[ir.For], pitches: Collection[int]
) -> tuple[Expr, Pattern, list[int]] | None:
    """The position in one loop made of `order`, the positions needed, and the loops' extents."""
    extents = [trip_count(kernel, loop) or 0 for loop in order]
    if not all(extents) or any(build.int_value(loop.start) != 0 for loop in order):
        return None
    position: Expr = build.const(0)
    for loop, extent in zip(order, extents, strict=True):
        position = build.add(build.mul(position, extent), loop.var)
    indices = [kernel.expand(index) for access in site.accesses for index in access.node.indices]
    divisors = [build.int_value(node.right) for node in divisions(*indices)]
    positions = image(needed, kernel.polyhedra.domain(site).dims, [position])
    rows = [pitch * row for pitch in (1, *pitches) for row in (1, *divisors) if row]
    pattern = pattern_of(positions, rows)
    return None if pattern is None else (position, pattern, extents)


def _taken_apart(position: Expr, order: Sequence[ir.For], extents: list[int]) -> dict[ir.Var, Expr]:
    pairs = zip(order, digits_of(position, extents), strict=True)
    return {loop.var: build.cast(digit, loop.var.dtype) for loop, digit in pairs}


def regrouped(
    kernel: Kernel,
    site: Site,
    needed: sets.Set,
    loops: Sequence[ir.For],
    pitches: Collection[int] = (),
) -> Restriction | None:
    """Loops that were split from one give way to a loop for each stride of what is needed."""
    if (found := _fused(kernel, site, needed, loops, pitches)) is None:
        return None
    _, pattern, extents = found
    names = _named(loops[0], len(pattern.digits))
    counters = tuple(zip(names, (digit.count for digit in pattern.digits), strict=True))
    values = _taken_apart(pattern.value(names), loops, extents)
    return Restriction(dict.fromkeys(loops, ()) | {loops[0]: counters}, values)


def redistributed(
    kernel: Kernel, site: Site, needed: sets.Set, order: Sequence[ir.For], pitches: Collection[int]
) -> Restriction | None:
    """Give the first positions of a cooperative fetch to the needed iterations.

    A kernel's threads are fixed, so only the other loops of `order` get shorter.
    """
    if (found := _fused(kernel, site, needed, order, pitches)) is None:
        return None
    position, pattern, extents = found
    position = trees.substitute(position, innermost_threads(site))
    values = _taken_apart(pattern.member(position), order, extents)
    values |= {
        again: values[first] for again, first in same_threads(site).items() if first in values
    }
    loops = {}
    for at, loop in enumerate(order):
        count = ceil_div(pattern.size, prod(extents[at + 1 :]))
        if count < extents[at] and not is_gpu_thread(loop):
            loops[loop] = ((loop.var, count),) if count > 1 else ()
    gone = {loop.var: build.const(0, loop.var.dtype) for loop, new in loops.items() if not new}
    position = trees.substitute(position, gone)
    values = {var: trees.substitute(value, gone) for var, value in values.items()}
    return Restriction(loops, values, (build.lt(position, pattern.size),))

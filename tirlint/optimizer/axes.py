"""Undo the old schedule: change variables until the axes fill a box and no index divides.

    i_0 * 16 + i_1 < 250        merged and trimmed: one axis of 250
    f // 20, f % 20             split: two axes
    tap % 4 == 0, or else 0     thinned: every fourth tap
    (y + tap) % 2 == 0          a piece for even y and one for odd y, each thinned

Nothing here is trusted. Each piece records where its points came from, for `legality` to check.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, permutations
from math import gcd

from tirlint import ir
from tirlint.ir import Expr, build, trees
from tirlint.optimizer import indexes
from tirlint.optimizer.computation import Axes, Axis, Computation, facts_of, position
from tirlint.optimizer.lifting import Lifted
from tirlint.optimizer.padding import on_segment, segments, useful
from tirlint.transform.declined import Declined

MAX_PIECES = 16
"""Each is a nest of its own. Past this, some inserted zeros are packed and multiplied."""

MAX_STEPS = 60


@dataclass(frozen=True, slots=True)
class Piece:
    """Some of a lifted computation's outputs, over axes of their own."""

    computation: Computation
    origin: tuple[Expr, ...] = ()  # The value of each lifted axis.
    domain: tuple[Expr, ...] = ()  # What must still hold of the axes. In the end, nothing.

    def changed(self, old: Sequence[Axis], new: Axes, values: Mapping[ir.Var, Expr]) -> Piece:
        """With `new` axes where the first of `old` stood, and `values` for the old variables."""

        def swapped(axes: Axes) -> Axes:
            groups = (new if a is old[0] else () if a in old else (a,) for a in axes)
            return tuple(axis for group in groups for axis in group)

        before = self.computation
        after = replace(before, spatial=swapped(before.spatial), reduced=swapped(before.reduced))
        return Piece(
            after.substituted(values),
            tuple(trees.substitute(index, values) for index in self.origin),
            tuple(trees.substitute(test, values) for test in self.domain),
        )

    def restricted(self, axis: Axis, values: range) -> Piece:
        new = axis.resized(len(values))
        value = build.add(build.mul(new.var, values.step), values.start)
        return self.changed([axis], (new,), {axis.var: value})

    def simplified(self, around: Axes = ()) -> Piece:
        piece = self
        if units := [axis for axis in self.computation.axes if axis.extent == 1]:
            piece = self.changed(units, (), {axis.var: build.const(0) for axis in units})
        facts = facts_of(around + piece.computation.axes)
        domain = indexes.simplified(build.all_of(piece.domain), facts)
        return Piece(
            piece.computation.mapped(lambda expr: indexes.simplified(expr, facts)),
            tuple(indexes.normal(index, facts) for index in piece.origin),
            tuple(test for test in build.conjuncts(domain) if build.int_value(test) != 1),
        )


def pieces_of(lifted: Lifted) -> list[Piece]:
    origin = tuple(axis.var for axis in lifted.computation.axes)
    whole = Piece(lifted.computation, origin, lifted.outputs + lifted.terms)
    pieces = list(_normalized(whole, MAX_PIECES))
    for piece in pieces:
        if piece.domain:
            raise Declined("its iterations do not fill a box")
        if not indexes.linear(piece.computation.cell).is_affine:
            raise Declined("the output's index has no constant strides")
    return pieces


def _normalized(piece: Piece, room: int) -> Iterator[Piece]:
    for _ in range(MAX_STEPS):
        piece = piece.simplified()
        tests = useful(piece.computation).conditions
        if any(build.int_value(test) == 0 for test in tests):
            piece = _without_steps(piece)
        elif better := _trimmed(piece, tests) or _merged(piece) or _thinned(piece, tests):
            piece = better
        elif 0 < len(parts := _phases(piece, tests)) <= room:
            for part in parts:
                yield from _normalized(part, room // len(parts))
            return
        elif better := _split(piece):
            piece = better
        else:
            yield piece
            return
    raise Declined("its loops could not be untangled")


def _without_steps(piece: Piece) -> Piece:
    computation = piece.computation
    idle = replace(piece, computation=replace(computation, step=computation.total))
    first = {axis.var: build.const(0) for axis in computation.reduced}
    return idle.changed(computation.reduced, (), first) if first else idle


def _trimmed(piece: Piece, tests: Sequence[Expr]) -> Piece | None:
    """A condition on one axis alone becomes its range."""
    computation = piece.computation
    for conditions, axes in ((piece.domain, computation.axes), (tests, computation.reduced)):
        for test in conditions:
            for axis in axes:
                if list(trees.variables(test)) == [axis.var] and (kept := _range_of(test, axis)):
                    return piece.restricted(axis, kept)
    return None


def _range_of(test: Expr, axis: Axis) -> range | None:
    match test:
        case ir.Binary(ir.Op.EQ, ir.Var(), ir.Const(value)):
            return range(int(value), int(value) + 1)
    is_lower, limit = indexes.bound_on(test, axis.var) or (True, None)
    if (cut := build.int_value(limit)) is None or not 0 < cut < axis.extent:
        return None
    return range(cut, axis.extent) if is_lower else range(cut)


def _merged(piece: Piece) -> Piece | None:
    """Two axes that only ever appear as `outer * extent + inner` become one."""
    computation = piece.computation
    numbers = list(indexes.numbers_in(*computation.expressions, *piece.domain))
    sums = {number: indexes.linear(number) for number in numbers}
    plain = [form for form in sums.values() if form.is_affine]
    others = [number for number, form in sums.items() if not form.is_affine]
    facts = facts_of(computation.axes)

    def can_merge(outer: Axis, inner: Axis) -> bool:
        if any(s.coefficient(outer.var) != s.coefficient(inner.var) * inner.extent for s in plain):
            return False
        moved = {outer.var: build.const(0), inner.var: position((outer, inner))}
        return all(facts.constant(build.sub(n, trees.substitute(n, moved))) == 0 for n in others)

    for outer, inner in (*permutations(computation.spatial, 2), *pairwise(computation.reduced)):
        if can_merge(outer, inner):
            both = Axis.named(_common_name(outer, inner), outer.extent * inner.extent)
            digits = {
                outer.var: build.floordiv(both.var, inner.extent),
                inner.var: build.floormod(both.var, inner.extent),
            }
            merged = piece.changed(
                (outer, inner), (both,), {outer.var: build.const(0), inner.var: both.var}
            )
            return replace(merged, origin=tuple(trees.substitute(i, digits) for i in piece.origin))
    return None


def _common_name(outer: Axis, inner: Axis) -> str:
    stems = dict.fromkeys(axis.var.name.rstrip("_0123456789") or "i" for axis in (outer, inner))
    return "_".join(stems)[:12]


def merged(computation: Computation, around: Axes) -> Computation:
    """The same computation over as few axes as can be, and so with the longest runs."""
    piece = Piece(computation).simplified(around)
    while longer := _merged(piece):
        piece = longer
    return piece.simplified(around).computation


def _periods(exprs: Sequence[Expr], axes: Axes) -> Iterator[tuple[Axis, int]]:
    """Each axis in a numerator, and how many of its steps add a multiple of the divisor."""
    for numerator, divisor in indexes.divisions_in(*exprs):
        form = indexes.linear(numerator)
        for axis in axes:
            if (period := divisor // gcd(divisor, form.coefficient(axis.var))) > 1:
                yield axis, period


def _thinned(piece: Piece, tests: Sequence[Expr]) -> Piece | None:
    """Keep the one residue of a reduced axis at which the step can do something."""
    for test in tests:
        periods = list(_periods([test], piece.computation.axes))
        if len(periods) == 1 and periods[0][0] in piece.computation.reduced:
            axis, period = periods[0]
            residues = [range(r, axis.extent, period) for r in range(min(period, axis.extent))]
            kept = [residue for residue in residues if _can_hold(test, axis, residue, piece)]
            if len(kept) <= 1:
                return piece.restricted(axis, (kept or residues)[0])
    return None


def _can_hold(test: Expr, axis: Axis, values: range, piece: Piece) -> bool:
    part = replace(piece, domain=(test,)).restricted(axis, values)
    return build.int_value(indexes.normal(part.domain[0], facts_of(part.computation.axes))) != 0


def _phases(piece: Piece, tests: Sequence[Expr]) -> list[Piece]:
    """A piece for each residue of a spatial axis on which a stride test depends."""
    strides = [test for test in tests if isinstance(test, ir.Binary) and test.op is ir.Op.EQ]
    for axis, period in _periods(strides, piece.computation.spatial):
        residues = range(min(period, axis.extent, MAX_PIECES + 1))
        return [piece.restricted(axis, range(r, axis.extent, period)) for r in residues]
    return []


def _split(piece: Piece) -> Piece | None:
    """An axis that was fused from two becomes those two."""
    exprs = (*piece.domain, *piece.computation.expressions)
    for axis, period in sorted(_periods(exprs, piece.computation.axes), key=lambda pair: pair[1]):
        if axis.extent > period and axis.extent % period == 0:
            outer, inner = axis.resized(axis.extent // period), axis.resized(period)
            value = build.add(build.mul(outer.var, period), inner.var)
            split = piece.changed([axis], (outer, inner), {axis.var: value}).simplified()
            again = _merged(split)
            if again is None or _extents(again) != _extents(piece):
                return split
    return None


def _extents(piece: Piece) -> list[int]:
    return [axis.extent for axis in piece.computation.axes]


def borders_apart(piece: Piece, axis: Axis, limit: int) -> list[Piece]:
    """The piece cut along a spatial axis, so that each part has only its taps inside the image."""
    computation = piece.computation
    tests = useful(computation).conditions
    ranges = segments(axis, tests, computation.reduced)
    if ranges is None or not 1 < len(ranges) <= limit:
        return []
    if segments(axis, [computation.step], computation.reduced) != ranges:
        return []
    parts: list[Piece] = []
    for segment in ranges:
        decided = replace(computation, step=on_segment(computation.step, axis, segment))
        part = replace(piece, computation=decided).restricted(axis, segment)
        parts += _normalized(part, 1)
    return parts

"""The proofs, each made on the finished result and without the code that built it.

`lifting` reads a computation off exact dataflow. From there:

- the pieces are that computation: the same outputs, each with the same useful terms in order;
- each new nest stores to each cell of its piece once, and feeds each total in order.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tirlint import ir
from tirlint.analysis.sites import lane_of
from tirlint.analysis.terms import between, label_of
from tirlint.arith import sets
from tirlint.ir import Expr, Op, trees
from tirlint.rewrite.schedule.axes import Piece
from tirlint.rewrite.schedule.computation import Axes, Computation, Unschedulable, box, facts_of
from tirlint.rewrite.schedule.indexes import is_index, terms_of
from tirlint.rewrite.schedule.lifting import Lifted
from tirlint.rewrite.schedule.nests import Nest, Walk
from tirlint.rewrite.schedule.padding import useful

_PRIME = 2**127 - 1
_X = 0x243F6A8885A308D313198A2E03707344  # Digits of pi: any number without a pattern will do.
_STORED_ONCE = "the new nest stores each output once"


def _require(holds: bool, claim: str) -> None:
    if not holds:
        raise Unschedulable(f"it could not be proved that {claim}")


def _vars(axes: Axes) -> list[ir.Var]:
    return [axis.var for axis in axes]


def _tiles(parts: Iterable[sets.Map], whole: sets.Set) -> bool:
    """Whether the relations, between them, reach each point of `whole` once, and no other."""
    for part in parts:
        if not (part.is_injective() and part.range().is_subset(whole)):
            return False
        whole = whole.subtract(part.range()).coalesce()
    return bool(whole.is_empty())


def _keeps_order(relation: sets.Map) -> bool:
    earlier = relation.domain().lex_lt_set(relation.domain())
    return bool(earlier.is_subset(relation.lex_lt_map(relation)))


def prove_pieces(lifted: Lifted, pieces: Sequence[Piece], *, strict_float: bool) -> bool:
    """Prove the pieces equal to the whole. Returns whether that takes `x * 0.0` as 0."""
    whole = lifted.computation
    count = len(whole.spatial)
    outputs = sets.points(_vars(whole.spatial), [*box(whole.spatial), *lifted.outputs])
    places = [_image(piece.computation.spatial, piece.origin[:count]) for piece in pieces]
    _require(_tiles(places, outputs), "the new axes cover each output once")
    dims = _vars(whole.axes)
    terms = sets.points(dims, [*box(whole.axes), *lifted.outputs, *lifted.terms])
    matter = useful(whole, strict_float=strict_float)
    needed = terms.intersect(sets.points(dims, matter.conditions))
    inexact = False
    for piece, place in zip(pieces, places, strict=True):
        part = piece.computation
        there = dict(zip(dims, piece.origin, strict=True))
        old = whole.substituted(there)
        steps = _image(part.reduced, piece.origin[count:])
        own = place.range().flat_product(sets.points(_vars(whole.reduced), ()))
        taken = place.range().flat_product(steps.range())
        if part.is_pointwise and not whole.is_pointwise:
            taken = taken.subtract(taken)
        else:
            _require(_equal(old.step, part.step, part.axes), "each step is the same")
        _require(_keeps_order(steps), "the terms keep their order")
        _require(taken.is_subset(terms), "no term is added")
        _require(needed.intersect(own).is_subset(taken), "only idle steps are left out")
        inexact |= not matter.exact and not terms.intersect(own).is_subset(taken)
        for before, after in zip(_ends(old), _ends(part), strict=True):
            _require(_equal(before, after, part.spatial), "each output is the same")
    return inexact


def _ends(computation: Computation) -> tuple[Expr, ...]:
    return computation.cell, computation.start, computation.result


def _image(axes: Axes, values: Sequence[Expr]) -> sets.Map:
    _require(set(trees.variables(*values)) <= set(_vars(axes)), "outputs and terms stay apart")
    return sets.relation(_vars(axes), box(axes), values)


def _equal(first: Expr, second: Expr, axes: Axes) -> bool:
    """Whether two expressions do the same to the same data, all over the box."""
    dims = _vars(axes)

    def equal(a: ir.Node, b: ir.Node, where: sets.Set) -> bool:
        assert isinstance(a, ir.Expr) and isinstance(b, ir.Expr)
        if where.is_empty():
            return True
        if is_index(a) and is_index(b):
            if a.dtype == ir.BOOL:
                here, there = (where.intersect(sets.points(dims, [test])) for test in (a, b))
                return bool(here.is_equal(there))
            values = (sets.relation(dims, (), [x]).intersect_domain(where) for x in (a, b))
            return bool(next(values).is_equal(next(values)))
        for one, other in ((a, b), (b, a)):
            if isinstance(one, ir.Select) and is_index(one.condition):
                taken = where.intersect(sets.points(dims, [one.condition]))
                skipped = where.subtract(taken)
                return equal(one.then, other, taken) and equal(one.otherwise, other, skipped)
        if is_index(a) != is_index(b) and not any(trees.find(ir.Call, a, b)):
            return facts_of(axes).equal(a, b).proved  # A product of indexes has become linear.
        below = trees.children(a), trees.children(b)
        if label_of(a) != label_of(b) or len(below[0]) != len(below[1]):
            return False
        return all(equal(x, y, where) for x, y in zip(*below, strict=True))

    return equal(first, second, sets.points(dims, box(axes)))


def prove_nest(computation: Computation, nest: Nest, *, strict_float: bool) -> None:
    everywhere = {axis.var: range(axis.extent) for axis in computation.spatial}
    stored = _fingerprint_of_stores(nest.body, computation.output, {})
    _require(stored == _fingerprint(computation.cell, everywhere), _STORED_ONCE)
    _require(computation.is_pointwise or bool(nest.walks), "the new nest reduces")
    for walk in nest.walks:
        _prove_walk(walk, strict_float)


def _fingerprint(cell: Expr, ranges: dict[ir.Var, range]) -> int:
    """The sum of `x ** cell` over a box, modulo a prime.

    Two different multisets of cells give different polynomials of degree under 2 ** 32, which
    agree at fewer than one `x` in 2 ** 95. isl takes minutes over the same strided sets.
    """
    if isinstance(cell, ir.Ramp):
        lane = ir.Var("lane", ir.INT32)
        return _fingerprint(lane_of(cell, lane), {**ranges, lane: range(cell.dtype.lanes)})
    terms, constant = terms_of(cell)
    _require(all(atom in ranges for atom, _ in terms), _STORED_ONCE)
    result = pow(_X, constant, _PRIME)
    for var, values in ranges.items():
        ratio, series = pow(_X, dict(terms).get(var, 0), _PRIME), len(values)
        if ratio != 1:
            series = (pow(ratio, series, _PRIME) - 1) * pow(ratio - 1, -1, _PRIME)
        result = result * pow(ratio, values.start, _PRIME) * series % _PRIME
    return result


def _fingerprint_of_stores(body: ir.Body, output: ir.Buffer, ranges: dict[ir.Var, range]) -> int:
    total = 0
    for stmt in body:
        match stmt:
            case ir.Store(buffer, (cell,)):
                total += _fingerprint(cell, ranges) if buffer is output else 0
            case ir.For(var, ir.Const(start), ir.Const(stop), inside):
                values = range(int(start), int(stop))
                total += _fingerprint_of_stores(inside, output, {**ranges, var: values})
            case ir.If(ir.Binary(Op.LT, ir.Var() as var, ir.Const(cut))) if var in ranges:
                values, at = ranges[var], max(int(cut) - ranges[var].start, 0)
                for branch, part in ((stmt.then, values[:at]), (stmt.otherwise, values[at:])):
                    total += _fingerprint_of_stores(branch, output, {**ranges, var: part})
            case _:
                stores = trees.find(ir.Store, stmt)
                _require(all(store.buffer is not output for store in stores), _STORED_ONCE)
    return total % _PRIME


def _prove_walk(walk: Walk, strict_float: bool) -> None:
    """The spatial axes are parameters here, so this holds for each output."""
    computation, reduced = walk.computation, walk.computation.reduced
    ranges = [test for loop in walk.loops for test in between(loop.var, loop.start, loop.stop)]
    counters = [loop.var for loop in walk.loops]
    visits = sets.relation(counters, [*walk.context, *ranges, *walk.guards], walk.point)
    conditions = useful(computation, strict_float=strict_float).conditions
    terms = sets.points(_vars(reduced), [*walk.context, *box(reduced)])
    visited = visits.range()
    complete = terms.is_subset(visited) or terms.intersect(
        sets.points(_vars(reduced), conditions)
    ).is_subset(visited)
    once = complete and visits.is_injective() and visited.is_subset(terms)
    _require(once, "the new loops visit each term once")
    op, term = computation.term() or (None, computation.step)
    regroups = op is Op.ADD and term.dtype.is_integer
    _require(regroups or _keeps_order(visits), "the new loops keep the terms in order")

"""The pieces, over their own axes, are the lifted computation."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tirlint import ir
from tirlint.arith import sets
from tirlint.ir import Expr, build, trees
from tirlint.optimizer.axes import Piece
from tirlint.optimizer.computation import Axes, Computation, box
from tirlint.optimizer.legality.values import GuardedBox, ranges_of, require
from tirlint.optimizer.lifting import Lifted
from tirlint.optimizer.padding import idle


def prove_pieces(lifted: Lifted, pieces: Sequence[Piece]) -> None:
    whole = lifted.computation
    count = len(whole.spatial)
    outputs = sets.points(_vars(whole.spatial), [*box(whole.spatial), *lifted.outputs])
    places = [_image(piece.computation.spatial, piece.origin[:count]) for piece in pieces]
    require(_tiles(places, outputs), "the new axes cover each output once")
    dims = _vars(whole.axes)
    terms = sets.points(dims, [*box(whole.axes), *lifted.outputs, *lifted.terms])
    needed = terms.intersect(sets.points(dims, [build.negate(idle(whole))]))
    for piece, place in zip(pieces, places, strict=True):
        part = piece.computation
        old = whole.substituted(dict(zip(dims, piece.origin, strict=True)))
        steps = _image(part.reduced, piece.origin[count:])
        own = place.range().flat_product(sets.points(_vars(whole.reduced), ()))
        taken = place.range().flat_product(steps.range())
        region = GuardedBox(ranges_of(part.axes))
        if part.is_pointwise and not whole.is_pointwise:
            taken = taken.subtract(taken)
        else:
            require(region.equal(old.step, part.step), "each step is the same")
        require(_keeps_order(steps), "the terms keep their order")
        require(taken.is_subset(terms), "no term is added")
        require(needed.intersect(own).is_subset(taken), "only idle steps are left out")
        same = part.output is old.output and all(map(region.equal, _ends(old), _ends(part)))
        require(same, "each output is the same")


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


def _ends(computation: Computation) -> tuple[Expr, ...]:
    return computation.cell, computation.start, computation.result


def _image(axes: Axes, values: Sequence[Expr]) -> sets.Map:
    require(set(trees.variables(*values)) <= set(_vars(axes)), "outputs and terms stay apart")
    return sets.relation(_vars(axes), box(axes), values)

"""Steps that change nothing: those that add a skippable zero, or compare with a pool's fill."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

from tirlint import ir
from tirlint.ir import Expr, Op, build, trees
from tirlint.ir.evaluate import evaluate
from tirlint.ir.expressions import tests_for
from tirlint.optimizer.computation import Axis, Computation, volume
from tirlint.optimizer.indexes import bound_on, comparisons_in, is_index, normal
from tirlint.optimizer.zeros import is_skippable

MAX_TAPS = 64


@dataclass(frozen=True, slots=True)
class Useful:
    """Where `conditions` hold a step is `step`; elsewhere it leaves the total as it was."""

    conditions: tuple[Expr, ...]
    step: Expr


def useful(computation: Computation) -> Useful:
    op, term = computation.term() or (None, computation.step)
    conditions, bare = list[Expr](), term
    if op is Op.ADD:
        conditions, bare = _nonzero(term)
    elif op is not None:
        while (arms := _padded(bare)) and _cannot_win(arms[2], op, computation.start):
            conditions, bare = [*conditions, *arms[0]], arms[1]
    return Useful(tuple(conditions), trees.substitute(computation.step, {term: bare}))


def idle(computation: Computation) -> Expr:
    """A condition under which a step leaves the total as it was. The proofs go by this."""
    op, term = computation.term() or (None, computation.step)

    def where(part: Expr) -> Expr:
        match part:
            case ir.Select(condition, then, otherwise) if is_index(condition):
                arms = (condition, where(then)), (build.negate(condition), where(otherwise))
                return build.any_of(map(build.all_of, arms))
            case ir.Cast(value) if op is Op.ADD and _keeps_zero(part):
                return where(value)
            case ir.Binary(Op.MUL, left, right) if op is Op.ADD:
                return build.any_of([where(left), where(right)])
        nothing = is_skippable(part) if op is Op.ADD else _cannot_win(part, op, computation.start)
        return build.TRUE if nothing else build.FALSE

    return where(term)


def _cannot_win(fill: Expr, op: Op | None, start: Expr) -> bool:
    """An integer maximum never falls below where it starts. A float's can, by way of a NaN."""
    value, known = build.int_value(fill), build.int_value(start)
    if op not in (Op.MAX, Op.MIN) or value is None:
        return False
    limit = fill.dtype.limits[op is Op.MIN] if known is None else known
    return build.INTEGER_OPS[op](value, limit) == limit


def _keeps_zero(cast: ir.Cast) -> bool:
    """An integer zero that has become a float was never marked as skippable."""
    return cast.value.dtype.is_float == cast.dtype.is_float


def _padded(expr: Expr) -> tuple[list[Expr], Expr, ir.Const] | None:
    """A select with a constant arm: when the other arm is taken, that arm, and the constant."""
    if isinstance(expr, ir.Select) and is_index(expr.condition):
        if isinstance(expr.otherwise, ir.Const):
            return tests_for(expr, then=True), expr.then, expr.otherwise
        if isinstance(expr.then, ir.Const):
            return list(map(normal, tests_for(expr, then=False))), expr.otherwise, expr.then
    return None


def _nonzero(term: Expr) -> tuple[list[Expr], Expr]:
    """Conditions without which the term is zero, and what it is under them."""
    match term:
        case ir.Cast(value) if _keeps_zero(term):
            conditions, bare = _nonzero(value)
            return conditions, replace(term, value=bare)
        case ir.Binary(Op.MUL, left, right):
            (first, left), (second, right) = _nonzero(left), _nonzero(right)
            return first + second, replace(term, left=left, right=right)
    if (arms := _padded(term)) and is_skippable(arms[2]):
        conditions, bare = _nonzero(arms[1])
        return arms[0] + conditions, bare
    return [build.FALSE] if is_skippable(term) else [], term


def segments(axis: Axis, exprs: Sequence[Expr], others: Sequence[Axis]) -> list[range] | None:
    """Ranges of the axis over which no condition changes, whatever values the other axes have."""
    cuts = {0, axis.extent}
    for test in comparisons_in(exprs, axis.var):
        involved = [other for other in others if other.var in trees.variables(test)]
        unknown = len(trees.variables(test)) > len(involved) + 1
        if unknown or volume(involved) > MAX_TAPS or not (bound := bound_on(test, axis.var)):
            return None
        for point in product(*(range(other.extent) for other in involved)):
            values = {other.var: value for other, value in zip(involved, point, strict=True)}
            if (cut := evaluate(bound[1], values)) is None:
                return None
            cuts.add(min(max(cut, 0), axis.extent))
    ordered = sorted(cuts)
    return list(map(range, ordered, ordered[1:]))


def on_segment(expr: Expr, axis: Axis, segment: range) -> Expr:
    """The expression on one of `segments`, where its conditions no longer involve the axis."""
    fixed = {axis.var: build.const(segment.start)}
    tests = comparisons_in([expr], axis.var)
    return trees.substitute(expr, {test: trees.substitute(test, fixed) for test in tests})

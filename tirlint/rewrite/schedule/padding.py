"""Steps that change nothing: those that add an inserted zero, or compare with a pool's fill."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import copysign

from tirlint import ir
from tirlint.ir import Expr, Op, build, trees
from tirlint.rewrite.schedule.computation import Axis, Computation, facts_of, volume
from tirlint.rewrite.schedule.indexes import bound_on, comparisons_in, is_index, normal

MAX_TAPS = 64


@dataclass(frozen=True, slots=True)
class Useful:
    """Where `conditions` hold a step is `step`; elsewhere it leaves the total as it was."""

    conditions: tuple[Expr, ...]
    step: Expr
    exact: bool = True  # False if that takes `x * 0.0` as 0, or `-0.0 + 0.0` as `-0.0`.


def useful(computation: Computation, *, strict_float: bool) -> Useful:
    always = Useful((), computation.step)
    op, term = computation.term() or (None, computation.step)
    start = computation.start
    if op is Op.ADD:
        conditions, bare = _nonzero(term)
        products = any(b.op is Op.MUL and b.dtype.is_float for b in trees.find(ir.Binary, term))
        never_minus_zero = isinstance(start, ir.Const) and copysign(1, start.value) > 0
        exact = not products and (never_minus_zero or not term.dtype.is_float)
        if strict_float and not exact:
            return always
    elif op in (Op.MAX, Op.MIN) and term.dtype.is_integer:
        # The total never falls below where it starts. A float's can, by way of a NaN.
        known = build.int_value(start)
        limit = term.dtype.limits[op is Op.MIN] if known is None else known
        conditions, bare, exact = [], term, True
        while (arms := _padded(bare)) and build.INTEGER_OPS[op](int(arms[2].value), limit) == limit:
            conditions, bare = [*conditions, *arms[0]], arms[1]
    else:
        return always
    return Useful(tuple(conditions), trees.substitute(computation.step, {term: bare}), exact)


def _padded(expr: Expr) -> tuple[list[Expr], Expr, ir.Const] | None:
    """A select with a constant arm: when the other arm is taken, that arm, and the constant."""
    if isinstance(expr, ir.Select) and is_index(expr.condition):
        if isinstance(expr.otherwise, ir.Const):
            return list(build.conjuncts(expr.condition)), expr.then, expr.otherwise
        if isinstance(expr.then, ir.Const):
            return _none_of(expr.condition), expr.otherwise, expr.then
    return None


def _none_of(condition: Expr) -> list[Expr]:
    if isinstance(condition, ir.Binary) and condition.op is Op.OR:
        return _none_of(condition.left) + _none_of(condition.right)
    return [normal(build.negate(condition), facts_of(()))]


def _is_zero(expr: Expr) -> bool:
    return isinstance(expr, ir.Const) and expr.value == 0 and expr.exact


def _nonzero(term: Expr) -> tuple[list[Expr], Expr]:
    """Conditions without which the term is zero, and what it is under them."""
    match term:
        case ir.Cast(value):
            conditions, bare = _nonzero(value)
            return conditions, replace(term, value=bare)
        case ir.Binary(Op.MUL, left, right):
            (first, left), (second, right) = _nonzero(left), _nonzero(right)
            return first + second, replace(term, left=left, right=right)
    if (arms := _padded(term)) and _is_zero(arms[2]):
        conditions, bare = _nonzero(arms[1])
        return arms[0] + conditions, bare
    return [build.FALSE] if _is_zero(term) else [], term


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
            if (cut := _evaluated(bound[1], values)) is None:
                return None
            cuts.add(min(max(cut, 0), axis.extent))
    ordered = sorted(cuts)
    return list(map(range, ordered, ordered[1:]))


def _evaluated(expr: Expr, values: dict[ir.Var, int]) -> int | None:
    if isinstance(expr, ir.Binary):
        left, right = _evaluated(expr.left, values), _evaluated(expr.right, values)
        return None if left is None or right is None else build.INTEGER_OPS[expr.op](left, right)
    return values.get(expr) if isinstance(expr, ir.Var) else build.int_value(expr)


def on_segment(expr: Expr, axis: Axis, segment: range) -> Expr:
    """The expression on one of `segments`, where its conditions no longer involve the axis."""
    fixed = {axis.var: build.const(segment.start)}
    tests = comparisons_in([expr], axis.var)
    return trees.substitute(expr, {test: trees.substitute(test, fixed) for test in tests})

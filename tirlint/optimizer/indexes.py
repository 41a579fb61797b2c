"""The index arithmetic inside a stage's expressions, kept in one normal form.

A number is a sum of scaled atoms. A comparison is `sum < c`, `c <= sum`, `sum == c` or
`sum != c`, where the sum has no constant and its coefficients no common factor.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tirlint import ir
from tirlint.arith import Facts, Linear, sets
from tirlint.ir import Expr, Op, build, trees
from tirlint.ir.expressions import divisions, operands

_NOTHING = Facts()


def is_index(expr: ir.Node) -> bool:
    """Whether this is a quasi-affine number or condition, as opposed to data."""
    if not isinstance(expr, ir.Var | ir.Const | ir.Binary | ir.Cast | ir.Not | ir.Select):
        return False
    scalar = expr.dtype in (ir.INT32, ir.INT64, ir.BOOL)
    return scalar and sets.is_affine(expr)


def indexes_in(*roots: Expr) -> Iterator[Expr]:
    """The largest subexpressions that are indexes."""
    stack = list(roots)
    while stack:
        node = stack.pop()
        if is_index(node):
            yield node
        else:
            stack += operands(node)


def linear(expr: Expr) -> Linear:
    return _NOTHING.linear(expr)


def numbers_in(*roots: Expr) -> Iterator[Expr]:
    """Each index that is a number, and the two sides of each comparison."""
    stack = list(indexes_in(*roots))
    while stack:
        if (expr := stack.pop()).dtype == ir.BOOL:
            stack += operands(expr)
        elif not isinstance(expr, ir.Const):
            yield expr


def stride(index: Expr, var: ir.Var) -> int | None:
    return linear(index).stride(var) if var in trees.variables(index) else 0


def divisions_in(*roots: Expr) -> list[tuple[Expr, int]]:
    """The numerator and the divisor of each quotient and remainder in an index."""
    return [
        (node.left, abs(divisor))
        for node in divisions(*indexes_in(*roots))
        if (divisor := build.int_value(node.right))
    ]


def narrowed(index: Expr) -> Expr:
    """The same arithmetic in int32, but for what involves a wider variable."""

    def narrow(node: ir.Node) -> ir.Node:
        match node:
            case ir.Cast(value, dtype) if dtype.is_index and value.dtype.is_index:
                return value
            case ir.Const(value, ir.INT64) if ir.INT32.holds(value):
                return build.const(value)
            case ir.Binary(op, left, right) if left.dtype.is_index and right.dtype.is_index:
                return build.binary(op, left, right)
            case ir.Select(condition, then, otherwise, dtype) if dtype.is_index:
                wide = max(then.dtype, otherwise.dtype, key=lambda dtype: dtype.bits)
                return build.select(condition, build.cast(then, wide), build.cast(otherwise, wide))
        return node

    return trees.transform(index, narrow)


def substituted(expr: Expr, values: Mapping[Any, Expr]) -> Expr:
    """Each value takes the type of what it replaces."""
    return trees.substitute(expr, {old: build.cast(new, old.dtype) for old, new in values.items()})


def _coarsest_first(form: Linear) -> Linear:
    return Linear(tuple(sorted(form.terms, key=lambda term: -abs(term[1]))), form.constant)


def _simplest_sum(expr: Expr, facts: Facts) -> Linear:
    if (form := linear(expr)).is_affine:
        return _coarsest_first(form)
    form = linear(facts.simplify(expr))
    lines = (build.mul(_as_line(atom, facts), factor) for atom, factor in form.terms)
    return _coarsest_first(linear(build.total([*lines, form.constant])))


def _as_line(atom: Expr, facts: Facts) -> Expr:
    """Any function of a variable that is 0 or 1 is linear in it."""
    var, *others = trees.variables(atom) or [None]
    if var is None or var is atom or others or facts.bounds(var) != (0, 1):
        return atom
    low, high = (_NOTHING.constant(trees.substitute(atom, {var: build.const(x)})) for x in (0, 1))
    return atom if low is None or high is None else build.add(build.mul(var, high - low), low)


def _comparison(op: Op, difference: Expr, facts: Facts) -> Expr:
    """The normal form of `difference op 0`."""
    form = _simplest_sum(difference, facts)
    low, high = facts.bounds(form.expr())
    holds = build.INTEGER_OPS[op]
    outcomes = {bool(holds(value, 0)) for value in (low, min(max(0, low), high), high)}
    if len(outcomes) == 1:
        return build.TRUE if outcomes.pop() else build.FALSE
    scale = form.gcd
    if form.terms[0][1] < 0:
        scale = -scale
        op = ir.MIRRORED.get(op, op)
    value = Linear(tuple((atom, factor // scale) for atom, factor in form.terms)).expr()
    floor, ceiling = -form.constant // scale, -(form.constant // scale)
    if op in (Op.EQ, Op.NE):
        never = build.FALSE if op is Op.EQ else build.TRUE
        return build.binary(op, value, floor) if floor == ceiling else never
    limit = ceiling if op in (Op.LT, Op.GE) else floor + 1
    return build.lt(value, limit) if op in (Op.LT, Op.LE) else build.le(limit, value)


def _condition(expr: Expr, facts: Facts) -> Expr:
    match build.unhinted(expr):
        case ir.Not(ir.Binary(Op.AND | Op.OR as op, left, right)):
            parts = [_condition(build.negate(part), facts) for part in (left, right)]
            return build.any_of(parts) if op is Op.AND else build.all_of(parts)
        case ir.Not(value):
            return _condition(build.negate(value), facts)
        case ir.Binary(Op.AND | Op.OR as op, left, right):
            return build.binary(op, _condition(left, facts), _condition(right, facts))
        case ir.Binary(Op.LT | Op.LE as op, value, ir.Binary(Op.MIN, first, second)):
            both = (build.binary(op, value, first), build.binary(op, value, second))
            return _condition(build.all_of(both), facts)
        case ir.Binary(op, left, right):
            return _comparison(op, build.sub(left, right), facts)
        case other:
            return other


def normal(index: Expr, facts: Facts = _NOTHING) -> Expr:
    """The normal form of a number or of a condition on such numbers."""
    if index.dtype == ir.BOOL:
        return _condition(narrowed(index), facts)
    return _simplest_sum(narrowed(index), facts).expr()


def simplified(expr: Expr, facts: Facts = _NOTHING) -> Expr:
    """With each index in normal form, and without the arms of selects that this decides."""
    if is_index(expr):
        return expr if type(expr) is ir.Const else build.cast(normal(expr, facts), expr.dtype)
    if type(expr) is ir.Load:
        subscripts = (
            normal(index, facts) if is_index(index) else simplified(index, facts)
            for index in expr.indices
        )
        return build.load(expr.buffer, list(subscripts))
    match rebuilt := trees.with_children(expr, [simplified(x, facts) for x in operands(expr)]):
        case ir.Select(ir.Const(holds), then, otherwise):
            return then if holds else otherwise
        case ir.Cast(value, dtype) if value.dtype == dtype:
            return value
    return rebuilt


def undecided(tests: Iterable[Expr], facts: Facts = _NOTHING) -> tuple[Expr, ...]:
    """The conjuncts in normal form, less those that are sure to hold."""
    parts = (part for test in tests for part in build.conjuncts(normal(test, facts)))
    return tuple({trees.key(x): x for x in parts if build.int_value(x) != 1}.values())


def comparisons_in(*roots: ir.Node) -> list[ir.Binary]:
    """The comparisons between indexes."""
    found = trees.find(ir.Binary, *roots)
    return [node for node in found if node.op in ir.COMPARISONS and is_index(node)]


def shortfall(test: Expr) -> Linear | None:
    """A sum that is negative just where a normal comparison holds, if there is one."""
    if not isinstance(test, ir.Binary) or test.op not in (Op.LT, Op.LE):
        return None
    return _coarsest_first(linear(build.sub(test.left, test.right)) + -int(test.op is Op.LE))


def bound_on(test: Expr, var: ir.Var) -> tuple[bool, Expr] | None:
    """A normal comparison as `limit <= var` (True) or `var < limit` (False), if it is one."""
    difference = shortfall(test)
    return difference.solve_for(var, build.const(0)) if difference else None

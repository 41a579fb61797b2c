"""The index arithmetic inside a computation's expressions, kept in one normal form.

A number is an int32 sum of scaled atoms. A comparison is `sum < c`, `c <= sum`, `sum == c` or
`sum != c`, where the sum has no constant and its coefficients no common factor.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from tirlint import ir
from tirlint.arith import Facts, Linear, sets
from tirlint.ir import Expr, Op, build, trees
from tirlint.ir.expressions import divisions, operands
from tirlint.transform.declined import Declined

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
    return linear(index).stride(var)


def known_stride(index: Expr, var: ir.Var) -> int:
    if (step := stride(index, var)) is None:
        raise Declined(f"an index has no constant stride along `{var.name}`")
    return step


def is_linear(*roots: Expr) -> bool:
    """Whether every subscript and condition is free of quotients, remainders and data."""
    cells = (load.indices[0] for load in trees.find(ir.Load, *roots))
    return all(map(is_index, cells)) and not divisions_in(*roots)


def divisions_in(*roots: Expr) -> list[tuple[Expr, int]]:
    """The numerator and the divisor of each quotient and remainder in an index."""
    return [
        (node.left, abs(divisor))
        for node in divisions(*indexes_in(*roots))
        if (divisor := build.int_value(node.right))
    ]


def narrowed(index: Expr) -> Expr:
    """The same arithmetic in int32."""

    def narrow(node: ir.Node) -> ir.Node:
        if isinstance(node, ir.Cast) and node.dtype.is_index and node.value.dtype.is_index:
            return node.value
        if isinstance(node, ir.Const | ir.Binary | ir.Select) and node.dtype == ir.INT64:
            return replace(node, dtype=ir.INT32)
        return node

    return trees.transform(index, narrow)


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
        op = {Op.LT: Op.GT, Op.LE: Op.GE, Op.GT: Op.LT, Op.GE: Op.LE}.get(op, op)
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
    """The normal form of an int32 number or of a condition on such numbers."""
    if index.dtype == ir.BOOL:
        return _condition(index, facts)
    return _simplest_sum(index, facts).expr()


def with_indexes(expr: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """Change each index, and drop the arms of selects that this decides."""
    if is_index(expr):
        return expr if isinstance(expr, ir.Const) else change(expr)
    below = [with_indexes(operand, change) for operand in operands(expr)]
    match rebuilt := trees.with_children(expr, below):
        case ir.Select(ir.Const(holds), then, otherwise):
            return then if holds else otherwise
    return rebuilt


def simplified(expr: Expr, facts: Facts) -> Expr:
    def simplest(index: Expr) -> Expr:
        return build.cast(normal(narrowed(index), facts), index.dtype)

    return with_indexes(expr, simplest)


def comparisons_in(roots: Iterable[Expr], var: ir.Var) -> list[ir.Binary]:
    """The comparisons between indexes that involve the variable."""
    found = trees.find(ir.Binary, *indexes_in(*roots))
    return [node for node in found if node.op in ir.COMPARISONS and var in trees.variables(node)]


def bound_on(test: Expr, var: ir.Var) -> tuple[bool, Expr] | None:
    """A normal comparison as `limit <= var` (True) or `var < limit` (False), if it is one."""
    if not isinstance(test, ir.Binary) or test.op not in (Op.LT, Op.LE):
        return None
    difference = linear(build.sub(test.left, test.right)) + -int(test.op is Op.LE)
    return _coarsest_first(difference).solve_for(var, build.const(0))

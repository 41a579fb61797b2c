"""From expressions to normal form. Lets have been expanded by now."""

from __future__ import annotations

from collections.abc import Hashable

from tirlint import ir
from tirlint.arith import division
from tirlint.arith.assumptions import Assumptions, Condition
from tirlint.arith.conditions import comparison, comparisons, decided, junction, negated
from tirlint.arith.intervals import QUOTIENT_OF, Interval, of_node
from tirlint.arith.narrowing import assuming
from tirlint.arith.polynomials import Opaque, Poly, number, single
from tirlint.arith.ranges import bounds, is_nonnegative
from tirlint.ir import Expr, Op, build, calls, trees
from tirlint.ir.expressions import label_of

MAX_NESTING = 5
MAX_DEGREE = 6
MAX_TERMS = 256


def is_boolean(expr: Expr) -> bool:
    return expr.dtype.kind == "bool"


def operands(assumed: Assumptions, expr: Expr) -> list[tuple[Assumptions, Expr]]:
    """The children of `expr`, each with the assumptions under which it is evaluated."""
    # An eager select may evaluate both arms everywhere.
    if type(expr) is ir.Select and expr.lazy and expr.condition.dtype.lanes == 1:
        taken = condition_of(assumed, expr.condition)
        then, otherwise = assuming(assumed, taken), assuming(assumed, negated(taken))
        return [(assumed, expr.condition), (then, expr.then), (otherwise, expr.otherwise)]
    return [(assumed, child) for child in trees.children(expr)]  # type: ignore[misc]


def condition_of(assumed: Assumptions, expr: Expr) -> Condition:
    key = ("condition", expr)
    found: Condition | None = assumed.answers.get(key)
    if found is None:
        found = assumed.answers[key] = _condition(assumed, build.unhinted(expr))
    return found


def _condition(assumed: Assumptions, expr: Expr) -> Condition:
    match expr:
        case ir.Const(value):
            return bool(value)
        case ir.Not(value) | ir.Broadcast(value) if value.dtype.lanes in (1, expr.dtype.lanes):
            inner = condition_of(assumed, value)
            return negated(inner) if isinstance(expr, ir.Not) else inner
        case ir.Binary(Op.AND | Op.OR as op, left, right):
            return junction(op, [condition_of(assumed, left), condition_of(assumed, right)])
        case ir.Binary(op, left, right) if op in ir.COMPARISONS and left.dtype.is_integer:
            return comparison(op, value_of(assumed, left) - value_of(assumed, right))
    plain = is_boolean(expr) and not isinstance(expr, ir.Var)
    return comparison(Op.NE, _opaque(assumed, expr) if plain else value_of(assumed, expr))


def value_of(assumed: Assumptions, expr: Expr) -> Poly:
    found = assumed.values.get(expr)
    if found is None:
        found = _algebraic(assumed, expr)
        if found is None or not (expr.dtype.is_index or _fits(assumed, found, expr)):
            found = _opaque(assumed, expr)
        assumed.values[expr] = found
    return found


def _fits(assumed: Assumptions, poly: Poly, expr: Expr) -> bool:
    return type(expr) is ir.Var or expr.dtype.holds(*bounds(assumed, poly))


def _algebraic(assumed: Assumptions, expr: Expr) -> Poly | None:
    """The value over unbounded integers, if the normal form can express it."""
    if type(expr) is ir.Var:
        atom = assumed.variable(expr)
        known = assumed.ranges.get(atom)
        return number(known[0]) if known and known[0] == known[1] else single(atom)
    if not expr.dtype.is_integer:
        known_value = decided(assumed, condition_of(assumed, expr)) if is_boolean(expr) else None
        return number(int(known_value)) if isinstance(known_value, bool) else None
    match expr:
        case ir.Binary(op, left, right, dtype):
            return _binary(assumed, op, value_of(assumed, left), value_of(assumed, right), dtype)
        case ir.Const(value):
            return number(int(value))
        case ir.Cast(value, dtype) if value.dtype.is_integer or is_boolean(value):
            inner = value_of(assumed, value)
            widens = dtype.holds(*value.dtype.limits)
            return inner if widens or dtype.holds(*bounds(assumed, inner)) else None
        case ir.Broadcast(value) if value.dtype.lanes == 1:
            return value_of(assumed, value)
        case ir.Ramp(base, stride, dtype) if base.dtype.lanes == 1:
            lane = single(assumed.lane(dtype.lanes))
            return value_of(assumed, base) + value_of(assumed, stride) * lane
        case ir.Select():
            taken = decided(assumed, condition_of(assumed, expr.condition))
            if isinstance(taken, bool):
                return value_of(assumed, expr.then if taken else expr.otherwise)
            then, otherwise = [value_of(*arm) for arm in operands(assumed, expr)[1:]]
            return then if then == otherwise else None
        case ir.Call() if (inner_expr := build.unhinted(expr)) is not expr:
            return value_of(assumed, inner_expr)
    return None


def _binary(assumed: Assumptions, op: Op, left: Poly, right: Poly, dtype: ir.DType) -> Poly | None:
    if op is Op.ADD:
        return left + right
    if op is Op.SUB:
        return left - right
    if op is Op.MUL and not (left.terms and right.terms):
        return left * right
    if _too_complex(left, right) or not assumed.budget.spend(_weight(left, right)):
        return None
    if op is Op.MUL:
        return left * right
    if op in (Op.MIN, Op.MAX):
        return division.extremum(assumed, op, left, right)
    by = right.value
    if op in ir.DIVMODS:
        # Halide's `x % 0` is 0, which `x - x / 0 * 0` is not.
        if by == 0 or (op is Op.EUCLIDMOD and not by and not is_nonnegative(assumed, right - 1)):
            return None
        rule = division.quotient if op in ir.QUOTIENTS else division.remainder
        return rule(assumed, QUOTIENT_OF[op], left, right)
    if by is None or by < 0:
        return None
    if op is Op.BITAND and by & (by + 1) == 0:
        return division.remainder(assumed, Op.FLOORDIV, left, right + 1)
    if op is Op.SHR and by < dtype.bits:
        return division.floor_quotient(assumed, left, number(1 << by))
    if op is Op.SHL and by < dtype.bits:
        shifted = left * (1 << by)  # Unlike a product, a shift may lose its top bits.
        return shifted if dtype.holds(*bounds(assumed, shifted)) else None
    folds = op in (Op.BITAND, Op.BITOR, Op.BITXOR) and not left.terms
    return number(build.INTEGER_OPS[op](left.constant, by)) if folds else None


def _weight(left: Poly, right: Poly) -> int:
    return 1 + sum([atom.nesting for atom in left.atoms + right.atoms]) ** 2 // 2


def _too_complex(left: Poly, right: Poly) -> bool:
    return (
        (len(left.terms) + 1) * (len(right.terms) + 1) > MAX_TERMS
        or left.degree + right.degree > MAX_DEGREE
        or max([atom.nesting for atom in left.atoms + right.atoms], default=0) >= MAX_NESTING
    )


def _opaque(assumed: Assumptions, expr: Expr) -> Poly:
    """One atom for all expressions that apply one operation to equal operands."""
    volatile = isinstance(expr, ir.Load) or (
        isinstance(expr, ir.Call) and expr.name not in calls.PURE
    )
    parts: list[Hashable] = [trees.key(expr) if type(expr) is ir.Const else label_of(expr)]
    for where, child in operands(assumed, expr):
        if is_boolean(child):
            parts.append(condition := condition_of(where, child))
            volatile |= any(part.poly.volatile for part in comparisons(condition))
        else:
            parts += [value := value_of(where, child), child.dtype]
            volatile |= value.volatile
    key = tuple(parts)
    # A key holds normal forms, so it is valid only where it was made and further in.
    for wider in assumed.enclosing():
        if key in wider.opaque:
            return single(wider.opaque[key])
    atom = assumed.opaque[key] = Opaque(expr, _opaque_bounds(assumed, expr), volatile)
    return single(atom)


def _opaque_bounds(assumed: Assumptions, expr: Expr) -> Interval:
    combines = (ir.Binary, ir.Select, ir.Ramp, ir.Broadcast, ir.Shuffle)
    if expr.dtype.is_integer and isinstance(expr, combines):
        below = operands(assumed, expr)[isinstance(expr, ir.Select) :]
        return of_node(expr, [bounds(d, value_of(d, child)) for d, child in below])
    return expr.dtype.limits


def rough_bounds(assumed: Assumptions, expr: Expr) -> Interval:
    """Bounds by interval arithmetic on the tree: quick, and at times tighter than the algebra's."""
    if type(expr) is ir.Const:
        return int(expr.value), int(expr.value)
    found: Interval | None = assumed.answers.get(expr)
    if found is None:
        if type(expr) is ir.Binary and expr.dtype.is_index:
            below = [rough_bounds(assumed, expr.left), rough_bounds(assumed, expr.right)]
            found = of_node(expr, below)
        if found is None or found == expr.dtype.limits:
            found = bounds(assumed, value_of(assumed, expr))
        assumed.answers[expr] = found
    return found


def bounds_of(assumed: Assumptions, expr: Expr) -> Interval:
    poly = value_of(assumed, expr)
    low, high = bounds(assumed, poly)
    if any(atom.nesting for atom in poly.atoms):
        least, most = rough_bounds(assumed, expr)
        high = min(high, most)
        low = min(max(low, least), high)
    return low, high

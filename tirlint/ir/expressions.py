"""One expression as it is written: its operands, terms, factors, literals and lanes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import lru_cache
from math import gcd

from tirlint import ir
from tirlint.ir import Expr, Op, build, trees
from tirlint.ir.evaluate import MAY_TRAP

Term = tuple[Expr, int]
"""An atom and its scale."""

LANE = ir.Var("lane", ir.INT32)
"""Stands for any one lane, in what `lane_of` gives."""


def operands(expr: ir.Node) -> list[Expr]:
    if type(expr) is ir.Binary:
        return [expr.left, expr.right]
    return [child for child in trees.children(expr) if isinstance(child, Expr)]


def label_of(node: ir.Node) -> tuple[object, ...]:
    """All that tells it from another node with the same children."""
    return type(node), *(getattr(node, name) for name in trees.PLAIN_FIELDS[type(node)])


def size_of(expr: ir.Node) -> int:
    return sum(1 for _ in trees.walk(expr))


def divisions(*roots: ir.Node) -> Iterator[ir.Binary]:
    """The quotients and remainders in them."""
    return (node for node in trees.find(ir.Binary, *roots) if node.op in ir.DIVMODS)


def divides(*roots: ir.Node) -> bool:
    return any(divisions(*roots))


def doubtful_divisions(*roots: ir.Node) -> Iterator[ir.Binary]:
    """Those that trap on a divisor of zero, and whose divisor is not written as another number."""
    trapping = (node for node in divisions(*roots) if node.op in MAY_TRAP)
    return (node for node in trapping if not build.int_value(unbroadcast(node.right)))


def may_fault(*exprs: Expr) -> bool:
    """Whether a test around them may be there to keep them from being evaluated."""
    return bool(trees.accesses(*exprs)) or any(doubtful_divisions(*exprs))


def between(value: Expr, start: Expr | int, stop: Expr | int) -> list[Expr]:
    """The two tests of `start <= value < stop`."""
    return [build.le(start, value), build.lt(value, stop)]


def within(value: Expr, count: Expr | int) -> list[Expr]:
    return between(value, 0, count)


def all_within(values: Iterable[Expr], counts: Iterable[Expr]) -> list[Expr]:
    return [test for pair in zip(values, counts, strict=True) for test in within(*pair)]


def equality(first: Expr, second: Expr) -> Expr:
    """The test that two numbers, or two conditions, agree."""
    if first.dtype != ir.BOOL:
        return build.eq(first, second)
    pairs = (first, second), (second, first)
    return build.all_of(build.any_of([build.negate(a), b]) for a, b in pairs)


def tests_for(select: ir.Select, *, then: bool) -> list[Expr]:
    """The tests that all hold where one arm is chosen."""
    if then:
        return list(build.conjuncts(select.condition))
    failed = trees.joined_by(select.condition, Op.OR, strip=build.unhinted)
    return [test for clause in failed for test in build.conjuncts(build.negate(clause))]


def unbroadcast(expr: Expr) -> Expr:
    return expr.value if type(expr) is ir.Broadcast else expr


def unnegated(expr: Expr) -> Expr:
    while type(expr) is ir.Not:
        expr = expr.value
    return expr


def literal(expr: Expr) -> ir.Const | None:
    """The number that stands in every lane, if it is written as one."""
    value = unbroadcast(expr)
    return value if type(value) is ir.Const else None


def is_literal_zero(expr: Expr) -> bool:
    """`0.000000f` counts, although it may be a tiny number: a fix must say so."""
    value = literal(expr)
    return value is not None and value.value == 0


def bare(expr: Expr) -> Expr:
    """The value inside any casts and broadcasts, which keep a zero."""
    while type(expr) is ir.Cast or type(expr) is ir.Broadcast:
        expr = expr.value
    return expr


def is_zero(expr: Expr) -> bool:
    return is_literal_zero(bare(expr))


def factors(expr: Expr) -> list[Expr]:
    found, stack = [], [expr]
    while stack:
        node = bare(part := stack.pop())
        if type(node) is ir.Binary and node.op is Op.MUL:
            stack += [node.right, node.left]
        else:
            found.append(part)
    return found


def propositions(condition: Expr) -> Iterator[Expr]:
    """The operands of its `and`, `or` and `not`, left to right and without their hints."""

    def positive(part: Expr) -> Expr:
        while type(part := build.unhinted(part)) is ir.Not:
            part = part.value
        return part

    return trees.joined_by(condition, Op.AND, Op.OR, strip=positive)


def addends(expr: Expr) -> Iterator[Term]:
    """The terms of a sum as written, each with its sign."""
    stack = [(expr, 1)]
    while stack:
        term, sign = stack.pop()
        if type(term) is ir.Binary and term.op in (Op.ADD, Op.SUB):
            stack += [(term.right, sign if term.op is Op.ADD else -sign), (term.left, sign)]
        else:
            yield term, sign


def divisor_of(expr: Expr, zero: ir.Var | None = None) -> int:
    """A number that plainly divides the value, given that the variable is zero."""
    match expr:
        case ir.Const(int(value)):
            return value
        case ir.Cast(value):
            return divisor_of(value, zero)
        case ir.Binary(Op.MUL, left, right):
            return divisor_of(left, zero) * divisor_of(right, zero)
        case ir.Binary(Op.ADD | Op.SUB | Op.FLOORMOD | Op.TRUNCMOD, left, right):
            return gcd(divisor_of(left, zero), divisor_of(right, zero))
    return 0 if expr is zero else 1


def own_expressions(stmt: ir.Stmt) -> list[Expr]:
    """What the statement itself evaluates, leaving out its body and mere declarations."""
    found: tuple[Expr | None, ...] = ()
    match stmt:
        case ir.Store():
            found = (*stmt.indices, stmt.value, stmt.mask)
        case ir.Let() | ir.Evaluate() | ir.Jump():
            found = (stmt.value,)
        case ir.For():
            found = (stmt.start, stmt.stop, stmt.step)
        case ir.If() | ir.While() | ir.Assert():
            found = (stmt.condition,)
        case ir.Block():
            found = (stmt.where, *(axis.value for axis in stmt.axes))
        case ir.Declare():
            found = (stmt.pointer,)
    return [expr for expr in found if expr is not None]


@lru_cache(maxsize=trees.REMEMBERED)
def reads_memory(expr: Expr) -> bool:
    """Whether the value can differ between two evaluations with the same variables."""
    return any(
        type(node) is ir.Load or (type(node) is ir.Call and node.name != "likely")
        for node in trees.walk(expr)
    )


def lane_of(expr: Expr, lane: Expr) -> Expr:
    """One lane of a vector index or mask, as far as it is built from ramps and broadcasts."""
    if expr.dtype.lanes == 1:
        return expr
    element = expr.dtype.element
    match expr:
        case ir.Broadcast(value) if value.dtype.lanes == 1:
            return value
        case ir.Ramp(base, stride) if base.dtype.lanes == 1:
            return build.add(base, build.mul(build.cast(lane, element), stride))
        case ir.Binary(op, left, right):
            return ir.Binary(op, lane_of(left, lane), lane_of(right, lane), element)
        case ir.Cast(value):
            return ir.Cast(lane_of(value, lane), element)
        case ir.Not(value):
            return ir.Not(lane_of(value, lane), element)
        case ir.Select(condition, then, otherwise):
            parts = [lane_of(part, lane) for part in (condition, then, otherwise)]
            return ir.Select(parts[0], parts[1], parts[2], element, expr.lazy)
    return ir.Call("lane", (expr, lane), element)


def is_arithmetic(expr: Expr) -> bool:
    """Whether it is a scalar index or condition that depends on variables alone."""
    if expr.dtype.lanes > 1 or not (expr.dtype.is_index or expr.dtype == ir.BOOL):
        return False
    return not reads_memory(expr) and not any(
        isinstance(node, ir.Var | ir.Const) and node.dtype.is_float for node in trees.walk(expr)
    )

"""Keep TVM from folding an infinity, a NaN or the sign of a zero away.

It takes `x * 0.0` and `x - x` as 0, `x + 0.0` and `(x + y) - y` as `x`, `x == x` as true, and
`not x < y` as `x >= y`. Seeing through a copy, or deciding a test for padding, can bring such
operands together where the old text kept them apart.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tirlint import ir
from tirlint.ir import Body, Expr, Op, build, trees
from tirlint.ir.expressions import is_zero, operands, unbroadcast
from tirlint.optimizer.indexes import is_index

_FOLDS_ZERO = (Op.ADD, Op.MUL, Op.DIV)


def is_folded(expr: ir.Binary) -> bool:
    """Whether TVM gives it, as it stands, a meaning other than IEEE's."""
    if expr.dtype.is_float and expr.op in _FOLDS_ZERO:
        return is_zero(expr.left) or is_zero(expr.right)
    return _cancels(expr)


def with_shields(body: Body) -> Body:
    return trees.transform(body, lambda x: shielded(x) if type(x) is ir.Binary else x)


def shielded(expr: ir.Binary) -> Expr:
    """The same value, with the operands that TVM might fold hidden from it."""
    if expr.dtype.is_float and expr.op in _FOLDS_ZERO:
        return trees.with_children(expr, map(_without_zeros, (expr.left, expr.right)))
    return replace(expr, right=_shield(expr.right)) if _cancels(expr) else expr


def _cancels(expr: ir.Binary) -> bool:
    def parts(side: Expr) -> set[object]:
        adds = isinstance(side, ir.Binary) and side.op is Op.ADD
        return {trees.key(unbroadcast(x)) for x in (side, *(operands(side) if adds else ()))}

    compares = expr.left.dtype.is_float and expr.op in (Op.SUB, Op.EQ)
    return compares and bool(parts(expr.left) & parts(expr.right))


def exposes_comparison(old: Expr, new: Expr) -> bool:
    """Whether a `not` or an `or` has gained a comparison of floats, which TVM may turn round."""
    logical = isinstance(old, ir.Not) or (isinstance(old, ir.Binary) and old.op is Op.OR)
    return logical and _float_comparisons(new) > _float_comparisons(old)


def would_be_folded(old: Sequence[Expr], new: Sequence[Expr]) -> bool:
    """Whether inlining has put a comparison of floats under a `not` or an `or`."""

    def exposed(roots: Sequence[Expr]) -> int:
        either = (x for x in trees.find(ir.Binary, *roots) if x.op is Op.OR)
        logic: list[Expr] = [*trees.find(ir.Not, *roots), *either]
        return sum(map(_float_comparisons, logic))

    return exposed(new) > exposed(old)


def _float_comparisons(expr: Expr) -> int:
    match expr:
        case ir.Binary(op, left) if op in ir.COMPARISONS and left.dtype.is_float:
            return 1
    return 0 if isinstance(expr, ir.Load) else sum(map(_float_comparisons, operands(expr)))


def _without_zeros(factor: Expr) -> Expr:
    match factor:
        case ir.Broadcast(value):
            return trees.with_children(factor, [_without_zeros(value)])
        case ir.Select(condition, then, otherwise) if is_index(condition):
            return trees.with_children(factor, [condition, *map(_without_zeros, (then, otherwise))])
    return _shield(factor) if _may_become_zero(factor) else factor


def _may_become_zero(expr: Expr) -> bool:
    """Whether it is zero, or may be once TVM has folded constants and tests on loop variables."""
    match expr:
        case ir.Const(value):
            return value == 0
        case ir.Cast(value) | ir.Broadcast(value):
            return _may_become_zero(value)
        case ir.Select(condition, then, otherwise):
            return is_index(condition) and (_may_become_zero(then) or _may_become_zero(otherwise))
    constant = not any(map(_is_opaque, trees.walk(expr)))
    return constant or (expr.dtype == ir.BOOL and is_index(expr))


def _is_opaque(node: ir.Node) -> bool:
    """TVM evaluates some calls on constants, such as `fabs` and `floor`, but no `reinterpret`."""
    if isinstance(node, ir.Call):
        return node.name == "reinterpret"
    return isinstance(node, ir.Load | ir.Var)


def _shield(value: Expr) -> Expr:
    bits = ir.DType("uint", value.dtype.bits, value.dtype.lanes)
    return build.reinterpret(build.reinterpret(value, bits), value.dtype)

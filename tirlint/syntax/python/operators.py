"""Python's operators, on values that may be known, supplied by Python, or TIR."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from typing import Any

from tirlint.syntax.python.residual import Residual
from tirlint.syntax.python.values import (
    Choice,
    Closure,
    Code,
    Method,
    Reference,
    Supplied,
    Tensor,
    TypeName,
    Undecided,
    Unevaluated,
    Value,
    is_known,
    is_pythons,
    is_region,
)

MAX_ITEMS = 4096
"""Of a list or a string that Python makes, and the bits of a number."""

_MAX_SYMBOLIC_NODES = 60  # Larger arithmetic on symbols becomes one new symbol.

_BINARY: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul,
    ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod,
    ast.Pow: operator.pow, ast.LShift: operator.lshift, ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor,
    ast.MatMult: operator.matmul,
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
    ast.Eq: operator.eq, ast.NotEq: operator.ne,
}  # fmt: skip
_UNARY: dict[type[ast.AST], Callable[[Any], Any]] = {
    ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Invert: operator.invert,
}  # fmt: skip
_OPPOSITES: dict[type[ast.AST], type[ast.cmpop]] = {ast.IsNot: ast.Is, ast.NotIn: ast.In}
_NOT_IN_TIR = (ast.Div, ast.Pow, ast.MatMult)  # Or not with Python's meaning.


def computed(function: Callable[..., Value], *operands: Value, **named: Value) -> Value:
    """One of Python's own pure functions, on plain data."""
    try:
        result = function(*operands, **named)
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise Unevaluated(f"Python would fail: {error}") from None
    size = len(result) if isinstance(result, str | list | tuple) else 0
    if (result.bit_length() if isinstance(result, int) else size) > MAX_ITEMS:
        raise Unevaluated("a value of Python's is too large")
    if isinstance(result, complex):
        raise Unevaluated("a value of Python's is complex")
    return result


def _is_scalar(value: Value) -> bool:
    return isinstance(value, int | float | Code) and not (type(value) is Tensor or is_region(value))


def _is_truth(value: Value) -> bool:
    """Python adds these as numbers, and TIR does not."""
    node = getattr(value, "node", None)
    return isinstance(node, ast.Compare) or isinstance(getattr(node, "op", None), ast.Not)


def _is_formatting(op: ast.operator, left: Value) -> bool:
    return isinstance(op, ast.Mod) and isinstance(left, str)


def _is_huge(op: ast.operator, left: Value, right: Value) -> bool:
    """Whether the result would be too large even to work out."""
    if isinstance(op, ast.Mult) and isinstance(right, str | list | tuple):
        left, right = right, left
    repeats = isinstance(op, ast.Mult) and isinstance(left, str | list | tuple)
    grows = repeats or isinstance(op, ast.Pow | ast.LShift)
    return grows and isinstance(right, int) and right > MAX_ITEMS


class Operators:
    """`at` is the expression being evaluated, which names any new symbol."""

    def __init__(self, out: Residual) -> None:
        self.out = out

    def _lifted(self, at: ast.expr, node: ast.expr, *operands: Value) -> Code:
        if not is_pythons(operands):
            return Code(node)
        small = next(islice(ast.walk(node), _MAX_SYMBOLIC_NODES, None), None) is None
        return Supplied(node) if small else self.out.result_of(at, *operands)

    def function(self, at: ast.expr, name: str, *operands: Value) -> Code:
        """One that TIR and Python both have."""
        return self._lifted(at, self.out.intrinsic(name, *operands).node, *operands)

    def binary(self, at: ast.expr, op: ast.operator, left: Value, right: Value) -> Value:
        if not isinstance(left, Code) and not isinstance(right, Code):
            if _is_formatting(op, left) or _is_huge(op, left, right):
                return self.out.result_of(at, left, right)
            return computed(_BINARY[type(op)], left, right)
        pythons = is_pythons((left, right))
        numeric = all(_is_scalar(x) and not (pythons and _is_truth(x)) for x in (left, right))
        inexact = isinstance(op, _NOT_IN_TIR) or float in (type(left), type(right))
        if isinstance(op, ast.MatMult) or (pythons and (inexact or not numeric)):
            return self.out.result_of(at, left, right)
        node = ast.BinOp(self.out.node(left), op, self.out.node(right))
        return self._lifted(at, node, left, right)

    def unary(self, at: ast.expr, op: ast.unaryop, value: Value) -> Value:
        if isinstance(op, ast.Not):
            return self.negated(at, value)
        if not isinstance(value, Code):
            return computed(_UNARY[type(op)], value)
        plus = isinstance(op, ast.UAdd)
        return value if plus else self._lifted(at, ast.UnaryOp(op, value.node), value)

    def negated(self, at: ast.expr, value: Value) -> Value:
        if not isinstance(value, Code):
            return not value
        return self._lifted(at, ast.UnaryOp(ast.Not(), value.node), value)

    def compare(self, at: ast.expr, op: ast.cmpop, left: Value, right: Value) -> Value:
        if opposite := _OPPOSITES.get(type(op)):
            if isinstance(at, ast.Compare):
                at = ast.Compare(at.left, [opposite()], at.comparators)
            return self.negated(at, self.compare(at, opposite(), left, right))
        if isinstance(op, ast.Is):
            if isinstance(left, Tensor) and left.missing and right is None:
                return left.missing
            if isinstance(left, TypeName) and isinstance(right, TypeName):
                return left == right
            singleton = isinstance(left, bool | None) or isinstance(right, bool | None)
            if singleton and not (isinstance(left, Supplied) or isinstance(right, Supplied)):
                return left is right
            return self.out.result_of(at, left, right)
        if isinstance(op, ast.In) and is_known((left, keys := _keys(right))):
            return computed(operator.contains, keys, left)
        if not isinstance(op, ast.In):
            if is_known((left, right)):
                return computed(_BINARY[type(op)], left, right)
            if _is_scalar(left) and _is_scalar(right):
                node = ast.Compare(self.out.node(left), [op], [self.out.node(right)])
                return self._lifted(at, node, left, right)
        if not is_pythons((left, right)):
            raise Unevaluated(f"`{ast.unparse(at)[:40]}` is no comparison of TIR's")
        return self.out.result_of(at, left, right)

    def merged(self, at: ast.expr, condition: Supplied, then: Value, otherwise: Value) -> Value:
        """What Python picks, by a condition that is not known."""
        kinds = type(then), type(otherwise)
        if then is otherwise or (is_known((then, otherwise)) and repr(then) == repr(otherwise)):
            return then
        if set(kinds) <= {tuple, list} and len(then) == len(otherwise):
            items = (ast.Subscript(at, ast.Constant(place)) for place in range(len(then)))
            triples = zip(items, then, otherwise, strict=True)
            return kinds[0](self.merged(item, condition, a, b) for item, a, b in triples)
        if kinds == (type(None), Tensor):
            return replace(otherwise, missing=condition)
        if kinds == (Tensor, type(None)):
            return replace(then, missing=self.negated(at, condition))
        if {Undecided, Method, Reference}.intersection(kinds):
            return Undecided(ast.unparse(at))
        if Closure in kinds or Choice in kinds:
            return Choice(condition, then, otherwise)
        if is_pythons((then, otherwise)):
            return self.out.result_of(at, condition, then, otherwise)
        if _is_scalar(then) and _is_scalar(otherwise):
            return self.out.intrinsic("if_then_else", condition, then, otherwise)
        return Undecided(ast.unparse(at))

    def items(self, at: ast.expr, value: Value, count: int | None = None) -> list[Value]:
        """Those of an iterable. `count` says how many there must be."""
        if isinstance(value, Supplied) and count is not None:
            places = (ast.Subscript(at, ast.Constant(place)) for place in range(count))
            return [self.out.result_of(place, value) for place in places]
        if not isinstance(value, tuple | list | dict | str):
            raise Unevaluated(f"the items of `{ast.unparse(at)[:40]}` are not known")
        if count not in (None, len(value)):
            raise Unevaluated(f"{len(value)} values are given to {count} names")
        self.out.spend(len(value))
        return list(value)


def _keys(container: Value) -> Value:
    return list(container) if isinstance(container, dict) else container

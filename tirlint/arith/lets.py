"""The lets in scope, and expressions with their values put in."""

from __future__ import annotations

from tirlint import ir
from tirlint.arith.costs import too_large
from tirlint.ir import Expr, Var, calls, trees

MAX_NODES = 1_000
"""Lets that use one another twice double in size at each step, so a large one stays a variable."""


class Lets:
    """A chain of bindings. All uses of a let share one expansion, and so one normal form."""

    __slots__ = ("_expansions", "_outer", "_value", "_var")

    def __init__(self) -> None:
        self._outer: Lets | None = None
        self._var: Var | None = None
        self._value: Expr | None = None
        self._expansions: dict[Expr, Expr] = {}

    def binding(self, var: Var, value: Expr) -> Lets:
        inner = Lets()
        inner._outer, inner._var, inner._value = self, var, value
        return inner

    def binds(self, var: Var) -> bool:
        return self._binder(var) is not None

    def _binder(self, var: Var) -> Lets | None:
        lets: Lets | None = self
        while lets is not None and lets._var is not var:
            lets = lets._outer
        return lets

    def expanded(self, expr: Expr) -> Expr:
        if self._outer is None or type(expr) is ir.Const:
            return expr
        found = self._expansions.get(expr)
        if found is None:
            found = self._expansions[expr] = self._expanded(expr)
        return found

    def _expanded(self, expr: Expr) -> Expr:
        if type(expr) is ir.Binary:
            left, right = self.expanded(expr.left), self.expanded(expr.right)
            same = left is expr.left and right is expr.right
            return expr if same else ir.Binary(expr.op, left, right, expr.dtype)
        if type(expr) is not Var:
            parts = [self.expanded(child) for child in trees.children(expr)]  # type: ignore[arg-type]
            return trees.with_children(expr, parts)
        if expr is not self._var:
            # The next let is usually asked soon after this one, so look there before searching.
            assert self._outer is not None
            if (known := self._outer._expansions.get(expr)) is not None:
                return known
            binder = self._binder(expr)
            return binder.expanded(expr) if binder else expr
        assert self._outer is not None and self._value is not None
        if not (expr.dtype.is_integer or expr.dtype.kind == "bool"):
            return expr
        value = self._outer.expanded(self._value)
        if too_large(value, limit=MAX_NODES):
            return expr
        return expr if any(trees.find(ir.Load, value)) or calls.may_act(value) else value

"""A scalar expression as the vector of its values at successive iterations."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from tirlint import ir
from tirlint.ir import Expr, build, trees
from tirlint.ir.expressions import may_fault, operands
from tirlint.transform.declined import Declined, require


def widened(
    root: Expr, lanes: int, vectors: Mapping[Expr, Expr], subscript: Callable[[Expr], Expr]
) -> Expr:
    """`vectors` has the leaves that differ by lane. `subscript` gives a ramp, or a scalar."""

    def vector(expr: Expr) -> Expr:
        require(expr.dtype.lanes == 1, "it is a vector already")
        if expr in vectors:
            return vectors[expr]
        if not trees.mentions(expr, vectors):
            return build.broadcast(expr, lanes)
        dtype = expr.dtype.with_lanes(lanes)
        match expr:
            case ir.Load(buffer, (index,), mask=None):
                load = build.load(buffer, [subscript(index)])
                return build.broadcast(replace(load, span=expr.span), lanes)
            case ir.Select(condition, then, otherwise) if not trees.mentions(condition, vectors):
                return replace(expr, then=vector(then), otherwise=vector(otherwise), dtype=dtype)
            case ir.Select(_, then, otherwise, lazy=True) if may_fault(then, otherwise):
                raise Declined("a test that differs by lane protects a load or a division")
            case ir.Binary(ir.Op.AND | ir.Op.OR, _, right) if may_fault(right):
                raise Declined("a test that differs by lane protects a load or a division")
            case ir.Binary() | ir.Cast() | ir.Not() | ir.Select():
                return replace(trees.with_children(expr, map(vector, operands(expr))), dtype=dtype)
        raise Declined("an operation has no vector form")

    return vector(root)

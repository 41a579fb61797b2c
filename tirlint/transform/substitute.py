"""Put values in for variables, and fold the constants that this brings together."""

from __future__ import annotations

from dataclasses import replace

from tirlint import ir
from tirlint.ir import Expr, Op, build, trees
from tirlint.ir.expressions import reads_memory


def substitute_and_fold(root: trees.Tree, var: ir.Var, value: Expr) -> trees.Tree:
    """It goes through the lets that the value makes constant. All else keeps its spelling."""
    values: dict[ir.Node, Expr] = {var: value}
    changed: set[ir.Node] = set()

    def fold(node: ir.Node) -> ir.Node:
        result = node
        if node in values:
            new = values[node]
            result = new if isinstance(new, ir.Var) else replace(new, span=None)
        elif isinstance(node, ir.Let) and node.value in changed:
            if isinstance(node.value, ir.Const):
                values[node.var] = node.value
            return node
        elif isinstance(node, ir.Cast) and node.value in changed:
            result = build.cast(node.value, node.dtype)
        elif isinstance(node, ir.Binary) and changed.intersection((node.left, node.right)):
            result = _folded(node) if node.dtype.is_index and not reads_memory(node) else node
        else:
            return node
        changed.add(result)
        return result

    return trees.transform(root, fold)


def _folded(node: ir.Binary) -> Expr:
    """Constants gather on the right of a sum."""
    left, right = node.left, node.right
    if node.op is Op.ADD and isinstance(left, ir.Const):
        left, right = right, left
    is_sum = node.op in (Op.ADD, Op.SUB)
    match left, right:
        case ir.Binary(Op.ADD, rest, ir.Const() as first), ir.Const() if is_sum:
            if isinstance(both := build.binary(node.op, first, right), ir.Const):
                return build.add(rest, both)
    return build.binary(node.op, left, right)

"""Put a value in for a loop variable, and leave indexes that a person would write.

`folded_in` only folds constants, so the rest keeps its spelling. `tidied_in` respells each index
that changes.
"""

from __future__ import annotations

from dataclasses import replace

from tirlint import ir
from tirlint.analysis.survey import loop_facts
from tirlint.arith import Facts
from tirlint.ir import Expr, Op, build, trees
from tirlint.ir.expressions import reads_memory


def cloned(body: ir.Body) -> ir.Body:
    """One copy of all the statements, so that each still sees the lets before it."""
    return trees.clone(ir.Scope("", "", body)).body


def tidied(expr: Expr, facts: Facts) -> Expr:
    """A copy in canonical form, or as it is if it has none."""
    return trees.clone(facts.canonical(expr) or expr)


def folded_in(body: ir.Body, var: ir.Var, value: Expr) -> ir.Body:
    """Put the value in and fold it, through the lets that it makes constant."""
    values: dict[ir.Node, Expr] = {var: value}
    changed: set[ir.Node] = set()

    def fold(node: ir.Node) -> ir.Node:
        result = node
        if node in values:
            result = replace(values[node], span=None)
        elif isinstance(node, ir.Let) and node.value in changed:
            if isinstance(node.value, ir.Const):
                values[node.var] = node.value
            return node
        elif isinstance(node, ir.Cast) and node.value in changed:
            result = build.cast(node.value, node.dtype)
        elif isinstance(node, ir.Binary) and changed.intersection((node.left, node.right)):
            result = _folded(node) if _is_plain_index(node) else node
        else:
            return node
        changed.add(result)
        return result

    return trees.transform(ir.Scope("", "", body), fold).body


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


def tidied_in(node: trees.N, var: ir.Var, value: Expr, facts: Facts) -> trees.N:
    """Put a value in for a variable, and tidy the indexes that this changes or that are new."""
    if isinstance(node, ir.Var | ir.Binary | ir.Cast) and _is_plain_index(node):
        if var not in trees.variables(node) and node.span is not None:
            return node
        new: Expr = trees.substitute(node, {var: build.cast(value, var.dtype)})
        return tidied(new, facts)  # type: ignore[return-value]
    below = trees.children(node)
    if isinstance(node, ir.For):
        header = [tidied_in(child, var, value, facts) for child in below[: -len(node.body)]]
        inside = loop_facts(trees.with_children(node, [*header, *node.body]), facts)
        body = [tidied_in(stmt, var, value, inside) for stmt in node.body]
        return trees.with_children(node, [*header, *body])
    return trees.with_children(node, [tidied_in(child, var, value, facts) for child in below])


def _is_plain_index(expr: Expr) -> bool:
    return expr.dtype.is_index and not reads_memory(expr)

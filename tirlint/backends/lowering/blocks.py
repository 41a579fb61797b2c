"""Turn blocks into lets and guards, and clear away what a reader of the source does not need."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from tirlint import ir
from tirlint.analysis.survey import init_condition
from tirlint.backends.lowering.bodies import extent, guarded, transformed
from tirlint.backends.support import HARMLESS
from tirlint.ir import build, trees
from tirlint.ir.threads import is_hardware_thread


def without_blocks(body: ir.Body) -> ir.Body:
    def lower(node: ir.Node) -> trees.Replacement:
        match node:
            case ir.Block(axes=axes, where=where, init=init):
                lets = [ir.Let(axis.var, build.cast(axis.value, axis.var.dtype)) for axis in axes]
                inside = (*lets, *guarded(init_condition(node), init or ()), *node.body)
                return inside if where is None else guarded(where, inside)
            case ir.Scope():
                return node.body
        return node

    return transformed(body, lower)


def tidied(body: ir.Body) -> ir.Body:
    """Without loops of one iteration, lets that only rename, and whatever is never used."""
    return _without_unused(_inlined(transformed(body, _unwrapped)))


def _unwrapped(node: ir.Node) -> trees.Replacement:
    if type(node) is not ir.For or is_hardware_thread(node) or node.step is not None:
        return node
    if build.int_value(extent(node)) != 1 or any(trees.find(ir.Jump, node)):
        return node
    return (ir.Let(node.var, build.cast(node.start, node.var.dtype)), *node.body)


def _inlined(body: ir.Body) -> ir.Body:
    sizes = [e for declare in trees.find(ir.Declare, *body) for e in trees.layout(declare.buffer)]
    in_sizes = trees.variables(*sizes)
    bindings = Counter(node.var for node in trees.walk(*body) if isinstance(node, ir.For))
    values: dict[ir.Node, ir.Node] = {}

    def inline(node: ir.Node) -> trees.Replacement:
        match node:
            case ir.Var():
                return values.get(node, node)
            case ir.Let(var, ir.Var() | ir.Const()) if var not in in_sizes and var not in bindings:
                values[var] = node.value
                return ()
            case ir.Binary(op, left, right, dtype) if dtype.is_index or dtype == ir.BOOL:
                plain = dtype.lanes == 1 and ir.Const in (type(left), type(right))
                folded = build.binary(op, left, right) if plain else node
                return replace(folded, span=node.span) if type(folded) is ir.Binary else folded
            case ir.If(ir.Const(value)):
                return node.then if value else node.otherwise
        return node

    return transformed(body, inline)


def _without_unused(body: ir.Body) -> ir.Body:
    def prune(body: ir.Body) -> tuple[ir.Body, set[ir.Var | ir.Buffer]]:
        kept: list[ir.Stmt] = []
        used: set[ir.Var | ir.Buffer] = set()
        for stmt in reversed(body):
            own: list[ir.Node] = [c for c in trees.children(stmt) if not isinstance(c, ir.Stmt)]
            match stmt:
                case ir.Let(var, value) if var not in used and not _has_effect(value):
                    continue
                case ir.Let(var):
                    used.discard(var)
                case ir.Declare(buffer) if buffer not in used:
                    continue
                case ir.Declare(buffer):
                    own += trees.layout(buffer)
                case ir.Evaluate(value) if not _has_effect(value):
                    continue
                case ir.For() | ir.While():
                    inner, names = prune(stmt.body)
                    stmt, used = replace(stmt, body=inner), used | names
                case ir.If():
                    (then, names), (otherwise, more) = prune(stmt.then), prune(stmt.otherwise)
                    stmt, used = replace(stmt, then=then, otherwise=otherwise), used | names | more
                case ir.Store(buffer):
                    used.add(buffer.storage)
            used.update(trees.variables(*own))
            used.update(node.buffer.storage for node in trees.find(ir.Load, *own))
            kept.append(stmt)
        return tuple(reversed(kept)), used

    return prune(body)[0]


def _has_effect(expr: ir.Expr) -> bool:
    return any(call.name not in HARMLESS for call in trees.find(ir.Call, expr))

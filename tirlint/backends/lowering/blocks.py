"""Turn blocks into lets and guards, and clear away what a reader of the source does not need."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from tirlint import ir
from tirlint.analysis.survey import init_condition
from tirlint.backends.lowering.bodies import extent
from tirlint.backends.support import HARMLESS
from tirlint.ir import build, trees
from tirlint.ir.threads import is_hardware_thread
from tirlint.transform.cleanup import without_unused


def without_blocks(body: ir.Body) -> ir.Body:
    def lower(node: ir.Node) -> trees.Replacement:
        match node:
            case ir.Block(axes=axes, where=where, init=init):
                lets = [ir.Let(axis.var, build.cast(axis.value, axis.var.dtype)) for axis in axes]
                inside = (*lets, *build.guarded(init_condition(node), init or ()), *node.body)
                return inside if where is None else build.guarded(where, inside)
            case ir.Scope():
                return node.body
        return node

    return trees.transform(body, lower)


def simplified(body: ir.Body) -> ir.Body:
    """Without loops of one iteration, lets that only rename, and whatever is never used."""
    return without_unused(
        _with_copies_propagated(trees.transform(body, _unwrapped)), _has_no_effect
    )


def _unwrapped(node: ir.Node) -> trees.Replacement:
    if type(node) is not ir.For or is_hardware_thread(node) or node.step is not None:
        return node
    if build.int_value(extent(node)) != 1 or any(trees.find(ir.Jump, node)):
        return node
    return (ir.Let(node.var, build.cast(node.start, node.var.dtype)), *node.body)


def _with_copies_propagated(body: ir.Body) -> ir.Body:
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

    return trees.transform(body, inline)


def _has_no_effect(stmt: ir.Stmt) -> bool:
    return all(call.name in HARMLESS for call in trees.find(ir.Call, stmt))

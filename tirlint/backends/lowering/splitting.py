"""Cut each vector statement into statements whose values fit one register."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from tirlint import ir
from tirlint.backends.lowering.bodies import fixed_bytes
from tirlint.backends.lowering.lanes import chosen_lanes, contiguous, joined, lane, piece, pieces
from tirlint.ir import build, trees
from tirlint.ir.expressions import operands

Width = Callable[[ir.DType], int]
"""How many lanes of an element type one register holds; 1 if the type has no vector form."""

MAX_REGISTER_ARRAY_BYTES = 4 * 1024


def split(body: ir.Body, width: Width) -> ir.Body:
    # An array can stay in registers only if all its stores have one width.
    widths: dict[ir.Buffer, int] = {}
    for stmt in trees.find(ir.Store, *body):
        own = _store_width(stmt, width) if stmt.value.dtype.lanes > 1 else 1
        if 1 < own < stmt.value.dtype.lanes and _may_be_registers(stmt.buffer):
            widths[stmt.buffer] = min(own, widths.get(stmt.buffer, own))
    parts: dict[ir.Node, ir.Expr] = {}

    def cut(node: ir.Node) -> trees.Replacement:
        match node:
            case ir.Var():
                return parts.get(node, node)
            case ir.Shuffle(vectors, (only,)):
                return chosen_lanes(vectors, [only])
            case ir.Let(var, value) if var.dtype.lanes > 1:
                lets = _lets(var.name, value, statement_width(value, width))
                parts[var] = joined([let.var for let in lets])
                return lets
            case ir.Store(buffer, value=value) if value.dtype.lanes > 1 or node.mask is not None:
                own = _store_width(node, width)
                return _stores(node, min(own, widths.get(buffer, own)))
        return node

    return trees.transform(body, cut)


def _may_be_registers(buffer: ir.Buffer) -> bool:
    size = fixed_bytes(buffer) if buffer.origin is ir.Origin.ALLOCATED else None
    return size is not None and size <= MAX_REGISTER_ARRAY_BYTES


def statement_width(value: ir.Expr, width: Width) -> int:
    """The most lanes for which every vector that `value` computes fits a register."""
    most, stack = value.dtype.lanes, [value]
    while stack:
        expr = stack.pop()
        if expr.dtype.kind != "bool":
            most = min(
                most, max(1, width(expr.dtype.element) * value.dtype.lanes // expr.dtype.lanes)
            )
        elif expr is value or not isinstance(expr, ir.Binary | ir.Not | ir.Broadcast):
            return 1
        if isinstance(expr, ir.Cast) and expr.value.dtype.kind == "bool":
            return 1
        if not isinstance(expr, ir.Load | ir.Shuffle):
            stack += [operand for operand in operands(expr) if operand.dtype.lanes > 1]
    return most


def _store_width(stmt: ir.Store, width: Width) -> int:
    return 1 if stmt.mask is not None else statement_width(stmt.value, width)


def _lets(name: str, value: ir.Expr, most: int) -> tuple[ir.Let, ...]:
    values = [piece(value, *cut) for cut in pieces(value.dtype.lanes, most)]
    return tuple(ir.Let(ir.Var(name, part.dtype), part) for part in values)


def _stores(stmt: ir.Store, most: int) -> ir.Body:
    (index,), value = stmt.indices, stmt.value
    lets: tuple[ir.Let, ...] = ()
    cuts = list(pieces(value.dtype.lanes, most))
    if contiguous(stmt) is None:
        cuts = list(pieces(value.dtype.lanes, 1))
    rereads = [a for a in trees.accesses(value) if a.buffer.storage is stmt.buffer.storage]
    overlaps = any(not trees.same(a.indices[0], index) for a in rereads) or (
        rereads and contiguous(stmt) is None
    )
    # All lanes are read before any is written, and a scattered vector is computed only once.
    if len(cuts) > 1 and stmt.mask is None and (overlaps or cuts[0][1] == 1 < most):
        lets = _lets("lanes", value, most)
        value = joined([let.var for let in lets])
    stores: list[ir.Stmt] = []
    for cut in cuts:
        part = replace(stmt, indices=(piece(index, *cut),), value=piece(value, *cut), mask=None)
        stores += (part,) if stmt.mask is None else build.guarded(lane(stmt.mask, cut[0]), (part,))
    return (*lets, *stores)

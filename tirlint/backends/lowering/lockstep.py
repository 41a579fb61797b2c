"""A `vectorized` loop as TVM runs it: a statement at a time, with every load before the store."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

from tirlint import ir
from tirlint.backends.device.primitives import is_intrinsic
from tirlint.backends.lowering.blocks import without_blocks
from tirlint.backends.lowering.bodies import extent, load, store
from tirlint.ir import Op, build, calls, trees
from tirlint.ir.expressions import operands


@lru_cache(maxsize=16)
def with_lanes_in_lockstep(function: ir.Function) -> ir.Function:
    return trees.transform(function, lambda n: (type(n) is ir.For and in_lockstep(n)) or n)


def in_lockstep(loop: ir.For) -> ir.Body | None:
    """Serial loops with the loop's meaning, or None if running it in order has that meaning."""
    lanes = build.int_value(extent(loop)) or 0
    if loop.kind is not ir.LoopKind.VECTORIZED or lanes < 2 or loop.step is not None:
        return None
    if any(type(node) is ir.Scope and is_intrinsic(node) for node in trees.walk(loop)):
        return None
    body = without_blocks(loop.body)
    if not all(map(_can_be_widened, trees.walk(*body))):
        return None
    body = _with_indexes_inlined(body)
    return None if _has_own_cells(loop.var, body) else _Lanes(loop, lanes).body(body)


def _can_be_widened(node: ir.Node) -> bool:
    if isinstance(node, ir.Expr):
        return node.dtype.lanes == 1
    if isinstance(node, ir.Declare):
        return node.buffer.base is not None and not trees.variables(node)
    return not isinstance(node, ir.While | ir.Jump) and not (type(node) is ir.For and node.thread)


def _with_indexes_inlined(body: ir.Body) -> ir.Body:
    values: dict[ir.Node, ir.Expr] = {}

    def inline(node: ir.Node) -> trees.Replacement:
        if type(node) is ir.Let and node.var.dtype.is_index and not trees.accesses(node.value):
            values[node.var] = node.value
            return ()
        return values.get(node, node)

    return trees.transform(body, inline)


def _has_own_cells(lane: ir.Var, body: ir.Body) -> bool:
    """Whether the text shows that no lane touches a cell that another writes."""
    inner = {node.var for node in trees.walk(*body) if isinstance(node, trees.BINDERS)}
    first: dict[ir.Buffer, ir.Store] = {}
    for written in trees.find(ir.Store, *body):
        first.setdefault(written.buffer.storage, written)
    for access in trees.accesses(*body):
        if (other := first.get(access.buffer.storage)) is None:
            continue
        alike = access.buffer is other.buffer and len(access.indices) == len(other.indices)
        if not alike or not any(
            _steps_with(a, lane) and not trees.mentions(a, inner) and trees.same(a, b)
            for a, b in zip(access.indices, other.indices, strict=True)
        ):
            return False
    return True


def _steps_with(index: ir.Expr, lane: ir.Var) -> bool:
    """Whether each lane has another value, by a constant step."""
    match index:
        case ir.Cast(value, dtype) if dtype.is_index:
            return _steps_with(value, lane)
        case ir.Binary(Op.ADD | Op.SUB | Op.MUL as op, left, right):
            fixed, moving = (right, left) if trees.mentions(left, [lane]) else (left, right)
            is_shift = (
                op is not Op.MUL and not trees.mentions(fixed, [lane]) and not trees.accesses(fixed)
            )
            return (is_shift or bool(build.int_value(fixed))) and _steps_with(moving, lane)
    return index is lane


class _Lanes:
    def __init__(self, loop: ir.For, lanes: int) -> None:
        self._loop, self._lanes = loop, lanes
        self._held: dict[ir.Node, ir.Expr] = {}  # The lets that differ by lane.

    def body(self, body: ir.Body) -> ir.Body:
        return tuple(
            part for stmt in body for part in self._statement(trees.substitute(stmt, self._held))
        )

    def _statement(self, stmt: ir.Stmt) -> ir.Body:
        own = operands(stmt)
        match stmt, any(map(self._varies, own)):
            case ir.For(body=body), False:
                return (replace(stmt, body=self.body(body)),)
            case ir.If(_, then, otherwise), False:
                return (replace(stmt, then=self.body(then), otherwise=self.body(otherwise)),)
            case _, False:
                return (stmt,)
            case ir.Let(var, value), True:
                saving, self._held[var] = self._saved(value)
                return saving
            case ir.Store(buffer), True if not any(map(self._is_scalar_only, trees.walk(*own))):
                saved = {
                    part: self._saved(part)
                    for part in own
                    if any(read.buffer.storage is buffer.storage for read in trees.accesses(part))
                }
                rest = trees.substitute(stmt, {part: cell for part, (_, cell) in saved.items()})
                return (*(s for saving, _ in saved.values() for s in saving), self._each(rest))
        return (self._each(stmt),)

    def _varies(self, expr: ir.Node) -> bool:
        return trees.mentions(expr, [self._loop.var])

    def _is_scalar_only(self, node: ir.Node) -> bool:
        if type(node) is ir.Select:
            return node.lazy and self._varies(node.condition)
        return type(node) is ir.Call and node.name not in calls.VECTORIZABLE and self._varies(node)

    def _saved(self, value: ir.Expr) -> tuple[ir.Body, ir.Expr]:
        """Statements that keep each lane's value, and the expression that reads it back."""
        cells = build.scratch("lanes", value.dtype, self._lanes)
        lane = build.sub(self._loop.var, self._loop.start)
        return (ir.Declare(cells), self._each(store(cells, value, lane))), load(cells, lane)

    def _each(self, stmt: ir.Stmt) -> ir.For:
        return trees.clone(replace(self._loop, kind=ir.LoopKind.SERIAL, body=(stmt,)))

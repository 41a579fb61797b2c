"""Turn `vectorized` loops into vector statements. One that does not suit becomes serial loops."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from tirlint import ir
from tirlint.analysis.dependence import independent
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.survey import loop_facts
from tirlint.arith import Facts
from tirlint.backends.lowering.bodies import accesses, extent, mentions, refolded, with_bodies
from tirlint.backends.lowering.lanes import Width, statement_width
from tirlint.backends.lowering.lockstep import in_lockstep
from tirlint.ir import build, trees

MAX_PIECES = 16
"""A longer loop is better left to the compiler than spelled out register by register."""


class _StaysScalar(Exception):
    pass


def vectorized(body: ir.Body, facts: Facts, width: Width) -> ir.Body:
    done: list[ir.Stmt] = []
    for stmt in body:
        inside = loop_facts(stmt, facts) if isinstance(stmt, ir.For) else facts
        if isinstance(stmt, ir.For) and stmt.kind is ir.LoopKind.VECTORIZED:
            try:
                done += _Widener(stmt, inside, width).statements()
                continue
            except _StaysScalar:
                if (stepped := in_lockstep(stmt)) is not None:
                    done += stepped
                    continue
        done.append(with_bodies(stmt, partial(vectorized, facts=inside, width=width)))
        if isinstance(stmt, ir.Let) and _is_index(stmt.value):
            facts = facts.with_let(stmt.var, stmt.value)
    return tuple(done)


def _is_index(expr: ir.Expr) -> bool:
    return expr.dtype.is_index and expr.dtype.lanes == 1 and not accesses(expr)


class _Widener:
    def __init__(self, loop: ir.For, facts: Facts, width: Width) -> None:
        self.loop, self.facts, self.width = loop, facts, width
        self.lanes = build.int_value(extent(loop)) or 0
        self.inlined: dict[ir.Var, ir.Expr] = {}  # Index lets that differ by lane.
        self.vectors: dict[ir.Var, ir.Expr] = {
            loop.var: build.ramp(build.cast(loop.start, loop.var.dtype), 1, max(self.lanes, 2))
        }

    def statements(self) -> ir.Body:
        if self.lanes < 2 or self.loop.step is not None:
            raise _StaysScalar
        outside, loop = self.facts, trees.clone(self.loop)
        body = self._body(self.loop.body)
        if not independent(Kernel(ir.Function("", (), (loop,))), loop, outside).proved:
            raise _StaysScalar
        return body

    def _body(self, body: ir.Body) -> ir.Body:
        done: list[ir.Stmt] = []
        for stmt in body:
            done += self._statement(stmt)
        return tuple(done)

    def _statement(self, stmt: ir.Stmt) -> ir.Body:
        def inlined(expr: ir.Expr) -> ir.Expr:
            return trees.substitute(expr, self.inlined)

        match stmt:
            case ir.Let(var, value) if not mentions(inlined(value), self.vectors):
                if _is_index(value):
                    self.facts = self.facts.with_let(var, value)
                return (stmt,)
            case ir.Let(var, value) if _is_index(value):
                self.inlined[var] = inlined(value)
                return ()
            case ir.Let(var, value):
                vector = self._fitting(inlined(value))
                self.vectors[var] = wide = replace(var, dtype=vector.dtype)
                return (ir.Let(wide, vector),)
            case ir.Store(indices=(index,), mask=None):
                lanes = self._index(inlined(index))
                if not isinstance(lanes, ir.Ramp):
                    raise _StaysScalar
                return (replace(stmt, indices=(lanes,), value=self._fitting(inlined(stmt.value))),)
            case ir.If(condition) if not mentions(inlined(condition), self.vectors):
                return (with_bodies(stmt, self._body),)
            case ir.For(start=start, stop=stop, step=None):
                if not mentions(inlined(build.add(start, stop)), self.vectors):
                    self.facts = loop_facts(stmt, self.facts)
                    return (with_bodies(stmt, self._body),)
        raise _StaysScalar

    def _fitting(self, value: ir.Expr) -> ir.Expr:
        vector = self._vector(value)
        most = statement_width(vector, self.width)
        if most == 1 or self.lanes > most * MAX_PIECES:
            raise _StaysScalar
        return vector

    def _vector(self, expr: ir.Expr) -> ir.Expr:
        if expr.dtype.lanes > 1:
            raise _StaysScalar
        if not mentions(expr, self.vectors):
            return build.broadcast(expr, self.lanes)
        dtype = expr.dtype.with_lanes(self.lanes)
        match expr:
            case ir.Var():
                return self.vectors[expr]
            case ir.Load(indices=(index,), mask=None):
                lanes = self._index(index)
                if lanes.dtype.lanes == 1:
                    return build.broadcast(replace(expr, indices=(lanes,)), self.lanes)
                return replace(expr, indices=(lanes,), dtype=dtype)
            case ir.Select(condition, then, otherwise) if not mentions(condition, self.vectors):
                then, otherwise = self._vector(then), self._vector(otherwise)
                return replace(expr, then=then, otherwise=otherwise, dtype=dtype)
            case ir.Select(_, then, otherwise, lazy=True) if accesses(then, otherwise):
                raise _StaysScalar
            case ir.Binary(op=ir.Op.AND | ir.Op.OR, right=right) if accesses(right):
                raise _StaysScalar
            case ir.Binary() | ir.Cast() | ir.Not() | ir.Select():
                operands = [child for child in trees.children(expr) if isinstance(child, ir.Expr)]
                widened = [self._vector(operand) for operand in operands]
                return replace(trees.with_children(expr, widened), dtype=dtype)
        raise _StaysScalar

    def _index(self, index: ir.Expr) -> ir.Expr:
        """A ramp, or a scalar if all lanes agree."""
        var = self.loop.var
        if not _is_index(index) or mentions(index, self.vectors.keys() - {var}):
            raise _StaysScalar
        if (stride := self.facts.linear(index).stride(var)) is None:
            raise _StaysScalar
        first = refolded(trees.substitute(index, {var: build.cast(self.loop.start, var.dtype)}))
        return build.ramp(first, stride, self.lanes) if stride else first

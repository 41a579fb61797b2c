"""Turn `vectorized` loops into vector statements. One that does not suit becomes serial loops."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from tirlint import ir
from tirlint.analysis.dependence import independent
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.survey import loop_facts
from tirlint.arith import Facts
from tirlint.backends.lowering.bodies import extent
from tirlint.backends.lowering.lockstep import in_lockstep
from tirlint.backends.lowering.splitting import Width, statement_width
from tirlint.ir import build, trees
from tirlint.transform.declined import Declined, require
from tirlint.transform.substitute import substitute_and_fold
from tirlint.transform.vectorize import widened

MAX_PIECES = 16
"""A longer loop is better left to the compiler than spelled out register by register."""


def vectorized(body: ir.Body, facts: Facts, width: Width) -> ir.Body:
    done: list[ir.Stmt] = []
    for stmt in body:
        inside = loop_facts(stmt, facts) if isinstance(stmt, ir.For) else facts
        if isinstance(stmt, ir.For) and stmt.kind is ir.LoopKind.VECTORIZED:
            try:
                done += _Widener(stmt, inside, width).statements()
                continue
            except Declined:
                if (stepped := in_lockstep(stmt)) is not None:
                    done += stepped
                    continue
        done.append(trees.with_bodies(stmt, partial(vectorized, facts=inside, width=width)))
        if isinstance(stmt, ir.Let) and _is_index(stmt.value):
            facts = facts.with_let(stmt.var, stmt.value)
    return tuple(done)


def _is_index(expr: ir.Expr) -> bool:
    return expr.dtype.is_index and expr.dtype.lanes == 1 and not trees.accesses(expr)


class _Widener:
    def __init__(self, loop: ir.For, facts: Facts, width: Width) -> None:
        self.loop, self.facts, self.width = loop, facts, width
        self.lanes = build.int_value(extent(loop)) or 0
        self.inlined: dict[ir.Var, ir.Expr] = {}  # Index lets that differ by lane.
        self.vectors: dict[ir.Expr, ir.Expr] = {
            loop.var: build.ramp(build.cast(loop.start, loop.var.dtype), 1, max(self.lanes, 2))
        }

    def statements(self) -> ir.Body:
        require(self.lanes > 1 and self.loop.step is None, "it has no fixed number of lanes")
        outside, loop = self.facts, trees.clone(self.loop)
        body = self._body(self.loop.body)
        verdict = independent(Kernel(ir.Function("", (), (loop,))), loop, outside)
        require(verdict.proved, verdict.reason)
        return body

    def _body(self, body: ir.Body) -> ir.Body:
        return tuple(new for stmt in body for new in self._statement(stmt))

    def _statement(self, stmt: ir.Stmt) -> ir.Body:
        def inlined(expr: ir.Expr) -> ir.Expr:
            return trees.substitute(expr, self.inlined)

        match stmt:
            case ir.Let(var, value) if not trees.mentions(inlined(value), self.vectors):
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
                require(isinstance(lanes, ir.Ramp), "all lanes store to one cell")
                return (replace(stmt, indices=(lanes,), value=self._fitting(inlined(stmt.value))),)
            case ir.If(condition) if not trees.mentions(inlined(condition), self.vectors):
                return (trees.with_bodies(stmt, self._body),)
            case ir.For(start=start, stop=stop, step=None):
                if not trees.mentions(inlined(build.add(start, stop)), self.vectors):
                    self.facts = loop_facts(stmt, self.facts)
                    return (trees.with_bodies(stmt, self._body),)
        raise Declined("a statement has no vector form")

    def _fitting(self, value: ir.Expr) -> ir.Expr:
        vector = widened(value, self.lanes, self.vectors, self._index)
        most = statement_width(vector, self.width)
        require(most > 1 and self.lanes <= most * MAX_PIECES, "it does not suit the registers")
        return vector

    def _index(self, index: ir.Expr) -> ir.Expr:
        """A ramp, or a scalar if all lanes agree."""
        var = self.loop.var
        gathers = not _is_index(index) or trees.mentions(index, self.vectors.keys() - {var})
        if gathers or (stride := self.facts.linear(index).stride(var)) is None:
            raise Declined("an index has no constant stride")
        first = substitute_and_fold(index, var, build.cast(self.loop.start, var.dtype))
        return build.ramp(first, stride, self.lanes) if stride else first

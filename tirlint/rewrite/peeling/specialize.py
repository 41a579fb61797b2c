"""Rebuild a statement for the iterations where some of its tests have a known outcome."""

from __future__ import annotations

from collections.abc import Iterable

from tirlint import ir
from tirlint.analysis.guards.choices import Choice, tests
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.survey import block_facts, init_condition, let_facts, loop_facts
from tirlint.arith import Facts
from tirlint.ir import Expr, build, calls, trees
from tirlint.proof.same_trace import Fate, SameTrace, Step
from tirlint.transform.conditions import outcome, reduced


class Specializer:
    """Drops the tests of `chosen` wherever they are decided, and leaves the loops as they are."""

    def __init__(self, kernel: Kernel, chosen: Iterable[Choice]) -> None:
        self.kernel = kernel
        self.chosen = list(chosen)
        self.wanted = {test for choice in self.chosen for test in tests(choice.condition)}
        self.owners: set[ir.Node] = {choice.owner for choice in self.chosen}
        self.holders = {choice.site.stmt for choice in self.chosen}
        self.steps: list[Step] = []
        self.decided = 0  # How many conditions have lost a test.

    def unfold(self, stmt: ir.Stmt) -> tuple[ir.Body, SameTrace]:
        self.steps = []
        return self.body((stmt,), self.kernel.site(stmt).facts), SameTrace(stmt, self.steps)

    def body(self, body: ir.Body, facts: Facts) -> ir.Body:
        built: list[ir.Stmt] = []
        for stmt in body:
            mark = len(self.steps)
            self.steps.append(Fate.KEPT)
            self.steps[mark], result = self.statement(stmt, facts)
            if not result:
                self.steps[mark:] = [Fate.DROPPED]
            built += result
            if isinstance(stmt, ir.Let):
                facts = let_facts(stmt.var, stmt.value, facts)
        return tuple(built)

    def statement(self, stmt: ir.Stmt, facts: Facts) -> tuple[Step, ir.Body]:
        match stmt:
            case ir.For():
                return self.loop(stmt, facts)
            case ir.If():
                return self.branch(stmt, facts)
            case ir.Block():
                return Fate.KEPT, self.block(stmt, facts)
            case ir.While() | ir.Scope():
                body = self.body(stmt.body, facts)
                idle = isinstance(stmt, ir.Scope) and only_declares(body)
                return Fate.KEPT, () if idle else (trees.with_fields(stmt, body=body),)
            case ir.Store() | ir.Let() if stmt in self.holders:
                values = [self.value(child, facts) for child in trees.children(stmt)]
                return Fate.KEPT, (trees.with_children(stmt, values),)
        return Fate.KEPT, (stmt,)

    def loop(self, loop: ir.For, facts: Facts) -> tuple[Step, ir.Body]:
        body = self.body(loop.body, loop_facts(loop, facts))
        return Fate.KEPT, () if only_declares(body) else (trees.with_fields(loop, body=body),)

    def condition(self, condition: Expr, owner: ir.Node, facts: Facts) -> Expr:
        rest = reduced(condition, facts, self.wanted) if owner in self.owners else condition
        self.decided += rest is not condition
        return rest

    def branch(self, stmt: ir.If, facts: Facts) -> tuple[Step, ir.Body]:
        condition = self.condition(stmt.condition, stmt, facts)
        if isinstance(condition, ir.Const):
            taken = stmt.then if condition.value else stmt.otherwise
            return Fate.THEN if condition.value else Fate.ELSE, self.body(taken, facts)
        then = self.body(stmt.then, facts.assuming(stmt.condition))
        otherwise = self.body(stmt.otherwise, facts.assuming(build.negate(stmt.condition)))
        kept = trees.with_fields(stmt, condition=condition, then=then, otherwise=otherwise)
        return Fate.KEPT, () if only_declares(then + otherwise) else (kept,)

    def block(self, block: ir.Block, facts: Facts) -> ir.Body:
        where = block.where and self.condition(block.where, block, facts)
        if build.int_value(where) == 0:
            return ()
        facts = block_facts(block, facts)
        init, first = None, init_condition(block)
        if block.init is not None and outcome(first, facts) is not False:
            init = self.body(block.init, facts.assuming(first))
        body = self.body(block.body, facts)
        where = None if isinstance(where, ir.Const) else where
        idle = only_declares((*(init or ()), *body))
        return () if idle else (trees.with_fields(block, where=where, init=init, body=body),)

    def value(self, node: ir.Node, facts: Facts) -> ir.Node:
        if not (isinstance(node, ir.Select) and node.lazy and node.condition.dtype == ir.BOOL):
            return trees.with_children(node, [self.value(c, facts) for c in trees.children(node)])
        condition = self.condition(node.condition, node, facts)
        if isinstance(condition, ir.Const):
            return self.value(node.then if condition.value else node.otherwise, facts)
        then = self.value(node.then, facts.assuming(node.condition))
        otherwise = self.value(node.otherwise, facts.assuming(build.negate(node.condition)))
        return trees.with_children(node, [condition, then, otherwise])


def only_declares(body: ir.Body) -> bool:
    return all(isinstance(stmt, ir.Let | ir.Declare) for stmt in body) and not calls.may_act(*body)

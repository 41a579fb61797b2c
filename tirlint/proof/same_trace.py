"""The claim behind peeling: the new statements do what the old one did, in the same order.

The rewrite leaves one step for each statement that it visits. The steps only say which new
statement stands for which old one. Every bound, dropped guard and index is proved here.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto
from itertools import pairwise
from typing import Any, TypeVar

from tirlint import ir
from tirlint.analysis.dependence import independent
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.survey import block_facts, init_condition, let_facts, loop_facts
from tirlint.arith import Facts
from tirlint.arith.verdict import PROVED, Verdict
from tirlint.ir import Expr, build, calls, trees
from tirlint.ir.expressions import between, own_expressions, reads_memory
from tirlint.ir.threads import is_gpu_thread
from tirlint.proof.values import ValueMatcher, holds, require_safe
from tirlint.records import record
from tirlint.transform.declined import Declined, require

S = TypeVar("S", bound=ir.Node)


class Fate(Enum):
    KEPT = auto()
    DROPPED = auto()  # It does nothing here.
    THEN = auto()  # Only this branch of an `if` is left.
    ELSE = auto()
    FORKED = auto()  # It and the rest of its body stand in both branches of a new `if`.


class Form(Enum):
    LOOP = auto()
    SHIFTED = auto()  # A loop that counts from zero.
    INLINED = auto()  # A single iteration.
    EMPTY = auto()


@record
class Cut:
    """A loop became one piece before each point, and one after the last."""

    points: tuple[Expr, ...]
    forms: tuple[Form, ...]


Step = Fate | Cut


@record
class SameTrace:
    node: ir.Stmt
    steps: Sequence[Step]

    def prove(self, old: Kernel, new: Kernel, found: trees.Replacement) -> Verdict:
        assert isinstance(found, tuple)
        replay = _Replay(old, new, deque(self.steps))
        replay.whole((self.node,), found, old.site(self.node).facts)
        return PROVED


def _is_idle(body: ir.Body, facts: Facts) -> bool:
    for stmt in body:
        if calls.may_act(*own_expressions(stmt)):
            return False
        match stmt:
            case ir.Let(var, value):
                idle, facts = True, let_facts(var, value, facts)
            case ir.For():
                idle = _is_idle(stmt.body, loop_facts(stmt, facts))
            case ir.If(condition, then, otherwise):
                arms = (condition, then), (build.negate(condition), otherwise)
                idle = all(
                    not arm or holds(build.negate(c), facts) or _is_idle(arm, facts.assuming(c))
                    for c, arm in arms
                )
            case ir.Block(where=where):
                idle = where is not None and holds(build.negate(where), facts)
                idle = idle or _is_idle((*(stmt.init or ()), *stmt.body), block_facts(stmt, facts))
            case ir.Scope():
                idle = _is_idle(stmt.body, facts)
            case _:
                idle = isinstance(stmt, ir.Declare)
        if not idle:
            return False
    return True


class _Replay:
    """Walks both trees. All reasoning is in the old tree's variables."""

    def __init__(self, old: Kernel, new: Kernel, steps: deque[Step]) -> None:
        self.old, self.new, self.steps = old, new, steps
        self.values: dict[ir.Var, Expr] = {}  # Of the new variables.
        self.buffers: dict[ir.Buffer, ir.Buffer] = {}  # New to old.

    def whole(self, old: ir.Body, new: ir.Body, facts: Facts) -> None:
        rest = deque(new)
        self.body(old, rest, facts)
        require(not rest, "a statement would be added")

    def body(self, old: ir.Body, new: deque[ir.Stmt], facts: Facts) -> None:
        for at, stmt in enumerate(old):
            match step := self.steps.popleft(), stmt:
                case Fate.FORKED, _:
                    self.fork(old[at:], _take(new, ir.If), facts)
                    return
                case Fate.DROPPED, _:
                    require(_is_idle((stmt,), facts), "a dropped statement may do something")
                case Fate.THEN, ir.If(condition, then):
                    require(holds(condition, facts), "a dropped guard may fail")
                    self.body(then, new, facts)
                case Fate.ELSE, ir.If(condition, _, otherwise):
                    require(holds(build.negate(condition), facts), "a dropped branch may run")
                    self.body(otherwise, new, facts)
                case Cut() as cut, ir.For() as loop:
                    self.cut(loop, cut, new, facts)
                case _:
                    require(step is Fate.KEPT, "a step does not fit its statement")
                    self.kept(stmt, _take(new, type(stmt)), facts)
            if isinstance(stmt, ir.Let):
                facts = let_facts(stmt.var, stmt.value, facts)

    def kept(self, old: ir.Stmt, new: Any, facts: Facts) -> None:
        match old:
            case ir.For():
                self.header(old, new)
                self.equal([old.start, old.stop, old.step], [new.start, new.stop, new.step], facts)
                self.values[new.var] = old.var
                self.whole(old.body, new.body, loop_facts(old, facts))
            case ir.If(condition, then, otherwise):
                self.equal([condition], [new.condition], facts)
                self.whole(then, new.then, facts.assuming(condition))
                self.whole(otherwise, new.otherwise, facts.assuming(build.negate(condition)))
            case ir.Block():
                self.block(old, new, facts)
            case ir.While() | ir.Scope():
                self.equal(own_expressions(old), own_expressions(new), facts)
                self.whole(old.body, new.body, facts)
            case _:
                if isinstance(old, ir.Declare):
                    self.declaration(old.buffer, new.buffer, facts)
                require(self.all_same([old], [new], facts), "a statement would change")

    def declaration(self, old: ir.Buffer, new: ir.Buffer, facts: Facts) -> None:
        self.buffers[new] = old
        alike = (old.dtype, old.scope) == (new.dtype, new.scope)
        require(alike and old.storage is self.original(new.storage), "a buffer would change")
        self.equal(trees.layout(old), trees.layout(new), facts)

    def block(self, old: ir.Block, new: ir.Block, facts: Facts) -> None:
        self.equal([old.where or build.TRUE], [new.where or build.TRUE], facts)
        require(self.all_same(old.axes, new.axes, facts), "an axis would change")
        facts, first = block_facts(old, facts), init_condition(old)
        if old.init is not None and new.init is None:
            require(holds(build.negate(first), facts), "a dropped `T.init` may run")
        else:
            self.whole(old.init or (), new.init or (), facts.assuming(first))
        self.whole(old.body, new.body, facts)

    def header(self, old: ir.For, new: ir.For) -> None:
        """Any loop but a thread's may turn serial, and one with independent iterations a vector."""
        require(old.thread == new.thread, "a thread would change")
        if new.kind is ir.LoopKind.VECTORIZED and old.kind is not new.kind:
            verdict = independent(self.new, new)
            require(verdict.proved, verdict.reason)
        elif new.kind is not old.kind:
            serial = new.kind is ir.LoopKind.SERIAL and old.kind is not ir.LoopKind.THREAD
            require(serial, "a loop would change its kind")

    def cut(self, loop: ir.For, cut: Cut, new: deque[ir.Stmt], facts: Facts) -> None:
        """Neighbours share a point, so the pieces cover the loop. Rising points keep its order."""
        site, ends = self.old.site(loop), (loop.start, *cut.points, loop.stop)
        require(loop.kind is not ir.LoopKind.THREAD, "a thread loop cannot be split")
        require(loop.step is None and not any(map(reads_memory, ends)), "its bounds may change")
        require(not self.old.effects.may_jump(site), "the loop can be left early")
        require_safe(self.old, site, facts, *cut.points)
        self.uniform(cut.points, loop)
        rising = all(holds(build.le(a, b), facts) for a, b in pairwise(cut.points))
        require(rising, "the pieces may overlap")
        within = build.all_of(between(loop.var, loop.start, loop.stop))
        for (start, stop), form in zip(pairwise(ends), cut.forms, strict=True):
            inside = facts.with_range(loop.var, start, stop)
            if form is Form.EMPTY:
                idle = holds(build.le(stop, start), facts) or _is_idle(loop.body, inside)
                require(idle, "a dropped iteration may do something")
                continue
            require(holds(within, inside), "a piece may run past the loop")
            if form is Form.INLINED:
                require(facts.constant(build.sub(stop, start)) == 1, "a piece is not one step")
                self.body(loop.body, new, facts.with_let(loop.var, start))
                continue
            piece = _take(new, ir.For)
            self.header(loop, piece)
            shift = start if form is Form.SHIFTED else 0
            bounds = [build.sub(start, shift), build.sub(stop, shift), None]
            self.equal(bounds, [piece.start, piece.stop, piece.step], facts)
            self.values[piece.var] = build.sub(loop.var, shift)
            self.whole(loop.body, piece.body, inside)

    def fork(self, old: ir.Body, fork: ir.If, facts: Facts) -> None:
        condition = trees.substitute(fork.condition, self.values)
        require(not reads_memory(condition), "the new branch reads memory")
        require_safe(self.old, self.old.site(old[0]), facts, condition)
        if self.old.site(old[0]).on_gpu:
            meets = any(self.old.effects.may_synchronize(self.old.site(stmt)) for stmt in old)
            require(not meets, "a barrier would move under a condition")
        self.whole(old, fork.then, facts.assuming(condition))
        self.whole(old, fork.otherwise, facts.assuming(build.negate(condition)))

    def uniform(self, points: Sequence[Expr], loop: ir.For) -> None:
        """The threads of a block must reach the same copy of a barrier."""
        site, used = self.old.site(loop), trees.variables(*map(self.old.expand, points))
        if any(is_gpu_thread(outer) and outer.var in used for outer in site.loops):
            require(not self.old.effects.may_synchronize(site), "threads would part at a barrier")

    def equal(self, old: Sequence[Expr | None], new: Sequence[Expr | None], facts: Facts) -> None:
        require(self.all_same(old, new, facts), "a bound or a condition would change")

    def all_same(self, old: Sequence[Any], new: Sequence[Any], facts: Facts) -> bool:
        def same(was: Any, now: Any) -> bool:
            if was is None or now is None:
                return was is now
            if isinstance(was, ir.Let | ir.Axis):
                self.values[now.var] = was.var
                now = replace(now, var=was.var)
            return ValueMatcher(facts).same(was, trees.transform(now, self.renamed))

        return len(old) == len(new) and all(map(same, old, new))

    def renamed(self, node: ir.Node) -> ir.Node:
        """A node of the new tree, in the old one's variables and buffers."""
        if isinstance(node, trees.BUFFER_USERS):
            return trees.with_fields(node, buffer=self.original(node.buffer))
        return self.values.get(node, node) if isinstance(node, ir.Var) else node

    def original(self, buffer: ir.Buffer) -> ir.Buffer:
        return self.buffers.get(buffer, buffer)


def _take(statements: deque[ir.Stmt], kind: type[S]) -> S:
    stmt = statements.popleft() if statements else None
    if not isinstance(stmt, kind):
        raise Declined("a statement would be lost")
    return stmt

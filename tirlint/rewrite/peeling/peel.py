"""Split loops so that their main parts need no guard.

    for o in range(3):                  for o in range(2):
        for i in range(8):                  for i in range(8): a(o * 8 + i)
            if o * 8 + i < 20:    ->    for i in range(4): a(i + 16)
                a(o * 8 + i)

Each loop is cut where a test starts to pass, and where it starts to fail, at every value of the
loops inside. A tile number that cannot be cut (a thread's, a parallel loop's, a digit of a fused
loop) gets one branch per tile instead.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise

from tirlint import ir
from tirlint.analysis.annotations import lists_stages
from tirlint.analysis.dependence import independent
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Site
from tirlint.analysis.strides import exact_stride, follows_row
from tirlint.analysis.survey import loop_facts
from tirlint.arith import Facts
from tirlint.ir import Expr, LoopKind, build, trees
from tirlint.proof.driver import Rewrite
from tirlint.proof.same_trace import Cut, Fate, Form, SameTrace, Step
from tirlint.rewrite.peeling import pieces
from tirlint.rewrite.peeling.cuts import Aim, Cutter, Goal
from tirlint.rewrite.peeling.specialize import Specializer, only_declares
from tirlint.transform.conditions import reduced
from tirlint.transform.declined import Declined, require
from tirlint.transform.substitute import substitute_and_fold

MAX_GROWTH = 10
"""A nest may grow this many times, which allows for tails on three axes."""

MAX_ADDED = 2_000
"""And by no more statements than this."""

TOO_LARGE = f"the nest would grow more than {MAX_GROWTH} times or {MAX_ADDED:,} statements"

MAX_LANES = 64


def obstacle(kernel: Kernel, root: Site) -> Declined | None:
    """Why nothing in the statement may be copied, if that is so."""
    inside = kernel.sites_in(root)
    if any(isinstance(site.stmt, ir.Unread) for site in inside):
        return Declined("the loop holds text that was not understood")
    if kernel.effects.may_jump(root):
        return Declined("the loop can be left early")
    if not root.on_gpu and any(site.on_gpu for site in inside):
        return Declined("the loop launches threads")
    for site in inside:
        if lists_stages(site.stmt):
            return Declined("the loop is software-pipelined")
        if isinstance(site.stmt, ir.Block) and _reduces_across_threads(kernel, site.stmt, site):
            return Declined("TVM needs a reduction across threads in one block")
    return None


def _reduces_across_threads(kernel: Kernel, block: ir.Block, site: Site) -> bool:
    reduced = [kernel.expand(axis.value) for axis in block.axes if axis.kind is ir.AxisKind.REDUCE]
    used = trees.variables(*reduced)
    return any(loop.kind is LoopKind.THREAD and loop.var in used for loop in site.loops)


def peel(kernel: Kernel, root: Site, goals: Sequence[Goal]) -> Rewrite:
    """Where cutting for every tail would copy too much, the outer axes are clamped instead."""
    depths = {
        goal: len(kernel.site(goal.last_loop).loops) for goal in goals if goal.aim is Aim.TAIL
    }
    for outermost in [-1, *sorted(set(depths.values()))]:
        clamped = {
            goal: replace(goal, aim=Aim.CLAMP) for goal in depths if depths[goal] <= outermost
        }
        peeler = _Peeler(kernel, root, [clamped.get(goal, goal) for goal in goals])
        with suppress(Declined):  # It grew too large.
            body, claim = peeler.unfold(root.stmt)
            break
    else:
        raise Declined(TOO_LARGE)
    require(peeler.decided > 0, "no range of iterations could be proved free of the test")
    return Rewrite({root.stmt: body}, [claim], peeler.summary())


class _Peeler(Specializer):
    def __init__(self, kernel: Kernel, root: Site, goals: Sequence[Goal]) -> None:
        super().__init__(kernel, dict.fromkeys(goal.choice for goal in goals))
        self.cutter = Cutter(kernel, goals)
        self.guarded = {goal.last_loop for goal in goals if goal.aim in (Aim.TAIL, Aim.CLAMP)}
        size = root.last - root.number + 1
        self.allowance = min(size * MAX_GROWTH, size + MAX_ADDED)
        self.actions: dict[str, None] = {}

    def summary(self) -> str:
        return ", ".join(self.actions)

    def unfold(self, stmt: ir.Stmt) -> tuple[ir.Body, SameTrace]:
        site = self.kernel.site(stmt)
        full = list(self.cutter.full_blocks(site))
        condition = reduced(build.all_of(full), site.facts, full)
        if isinstance(condition, ir.Const):
            body = self.body((stmt,), site.facts)
        else:
            body = self.fork(condition, site.facts, lambda facts: self.body((stmt,), facts))
        return body, SameTrace(stmt, self.steps)

    def statement(self, stmt: ir.Stmt, facts: Facts) -> tuple[Step, ir.Body]:
        require(len(self.steps) <= self.allowance, TOO_LARGE)
        return super().statement(stmt, facts)

    def fork(self, condition: Expr, facts: Facts, arm: Callable[[Facts], ir.Body]) -> ir.Body:
        self.actions[f"branched on `{self.kernel.show(condition)}`"] = None
        self.steps.append(Fate.FORKED)
        full, rest = arm(facts.assuming(condition)), arm(facts.assuming(build.negate(condition)))
        return (ir.If(trees.clone(condition), trees.clone(full), trees.clone(rest)),)

    def iteration(self, loop: ir.For, facts: Facts) -> ir.Body:
        full = next(self.cutter.full_tiles(loop, facts), None)
        if full is None:
            return self.body(loop.body, facts)
        return self.fork(full, facts, partial(self.iteration, loop))

    def loop(self, loop: ir.For, facts: Facts) -> tuple[Step, ir.Body]:
        points = self.cutter.points(loop, facts)
        if not points:
            body = self.iteration(loop, loop_facts(loop, facts))
            kept = loop if body == loop.body else self.vectorized(loop, replace(loop, body=body))
            return Fate.KEPT, () if only_declares(body) else (kept,)
        self.actions[f"cut `{loop.var.name}`"] = None
        ranges = pairwise([loop.start, *points, loop.stop])
        forms, parts = zip(*[self.piece(loop, *ends, facts) for ends in ranges], strict=True)
        return Cut(tuple(points), forms), tuple(stmt for part in parts for stmt in part)

    def piece(self, loop: ir.For, start: Expr, stop: Expr, facts: Facts) -> tuple[Form, ir.Body]:
        form, mark = pieces.form_of(loop, start, stop), len(self.steps)
        if form is Form.INLINED:
            body = self.iteration(loop, facts.with_let(loop.var, start))
        else:
            body = self.iteration(loop, facts.with_range(loop.var, start, stop))
        if only_declares(body):
            del self.steps[mark:]
            return Form.EMPTY, ()
        if form is Form.INLINED:
            return form, trees.clone(substitute_and_fold(body, loop.var, start))
        form = pieces.settled_form(loop, form, start, body)
        return form, (self.vectorized(loop, pieces.shortened(loop, form, start, stop, body)),)

    def vectorized(self, old: ir.For, new: ir.For) -> ir.For:
        """TVM leaves a vector loop serial when a guard in it depends on the lane."""
        kernel, extent = self.kernel, build.int_value(new.stop) or 0
        lost = old in self.guarded and new.kind is LoopKind.SERIAL and not kernel.is_block_form
        whole = build.int_value(new.start) == 0 and 2 <= extent <= MAX_LANES
        has_vectors = "c" not in kernel.target_attribute.kinds  # TVM's C has no vector types.
        if not (lost and whole and has_vectors and _is_straight_line(new)):
            return new
        accesses = kernel.accesses_in(kernel.site(old))
        rows = all(follows_row(a, exact_stride(kernel, a, old)) for a in accesses)
        if not (rows and independent(kernel, old).proved):
            return new
        self.actions[f"vectorized `{old.var.name}`"] = None
        return replace(new, kind=LoopKind.VECTORIZED)


def _is_straight_line(loop: ir.For) -> bool:
    """Whether it is scalar, straight-line code."""
    straight = all(isinstance(stmt, ir.Let | ir.Store) for stmt in loop.body)
    special = ir.Select | ir.Ramp | ir.Broadcast | ir.Pointer
    return straight and not (
        loop.step or loop.annotations or any(isinstance(n, special) for n in trees.walk(loop))
    )

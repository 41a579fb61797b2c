"""What holds at one place in a kernel, and every question about integers there."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from tirlint import ir
from tirlint.arith import clauses, narrowing, overflow, proving
from tirlint.arith.assumptions import Assumptions, Condition, Junction
from tirlint.arith.budget import note_exhaustion
from tirlint.arith.conditions import comparison, decided, negated
from tirlint.arith.costs import cost, too_large
from tirlint.arith.lets import Lets
from tirlint.arith.linear import Linear
from tirlint.arith.polynomials import Monomial, Poly, Variable, monomial_order, number
from tirlint.arith.proving import LoopRange, Point
from tirlint.arith.reading import bounds_of, condition_of, value_of
from tirlint.arith.simplifier import Simplifier
from tirlint.arith.verdict import PROVED, Verdict, all_proved, refuted, unknown
from tirlint.arith.writing import SumWriter, is_printable
from tirlint.ir import Division, Expr, Op, Var, build, trees
from tirlint.ir.evaluate import value_at
from tirlint.ir.expressions import divisions

MAX_PASSES = 4
_LEAVES = (ir.Var, ir.Const)


class _Let(NamedTuple):
    var: Var
    value: Expr


def _is_sum(expr: Expr) -> bool:
    return all(
        node.op in (Op.ADD, Op.SUB, Op.MUL) if type(node) is ir.Binary else type(node) in _LEAVES
        for node in trees.walk(expr)
    )


class Facts:
    """Ranges, lets and conditions. Extending is O(1): the work is done at the first question.

    Facts only ever add up, so a second range for one variable narrows the first.
    """

    __slots__ = ("_assumed", "_fact", "_lets", "_parent", "division")

    def __init__(self, division: Division = Division.FLOOR) -> None:
        self.division = division
        self._parent: Facts | None = None
        self._fact: LoopRange | _Let | Expr = build.TRUE
        self._lets = Lets()
        self._assumed: Assumptions | None = None

    def _extended(self, fact: LoopRange | _Let | Expr, lets: Lets) -> Facts:
        inner = Facts.__new__(Facts)
        inner.division, inner._parent, inner._assumed = self.division, self, None
        inner._fact, inner._lets = fact, lets
        return inner

    def with_range(self, var: Var, start: Expr | int, stop: Expr | int) -> Facts:
        """Within a loop of `var` from `start` up to `stop`, which therefore is not empty."""
        start, stop = (ir.Const(x, var.dtype) if isinstance(x, int) else x for x in (start, stop))
        return self._extended(LoopRange(var, start, stop), self._lets)

    def with_let(self, var: Var, value: Expr) -> Facts:
        """A let that reads memory is not expanded: only the bounds of its value are kept."""
        return self._extended(_Let(var, value), self._lets.binding(var, value))

    def assuming(self, condition: Expr) -> Facts:
        """The parts of `condition` that read memory are ignored."""
        return self._extended(condition, self._lets)

    def expanded(self, expr: Expr) -> Expr:
        """`expr` with the values of lets in place of their variables."""
        return self._lets.expanded(expr)

    @property
    def _here(self) -> Assumptions:
        """The assumptions, with a fresh budget for the question that is being asked."""
        if self._assumed is None:
            pending, facts = [], self
            while facts._assumed is None and facts._parent is not None:
                pending.append(facts)
                facts = facts._parent
            assumed = facts._assumed = facts._assumed or Assumptions()
            for facts in reversed(pending):
                assumed.budget.renew()
                assumed = facts._assumed = facts._narrowed(assumed)
        assert self._assumed is not None
        self._assumed.budget.renew()
        return self._assumed

    def _narrowed(self, assumed: Assumptions) -> Assumptions:
        match self._fact:
            case LoopRange(var, start, stop):
                first, end = (value_of(assumed, self.expanded(x)) for x in (start, stop))
                return narrowing.with_range(assumed, var, first, end - 1)
            case _Let(var, value):
                if not var.dtype.is_integer or self.expanded(var) is not var:
                    return assumed
                low, high = bounds_of(assumed, self.expanded(value))
                if not var.dtype.holds(low, high) or (low, high) == var.dtype.limits:
                    return assumed  # Arithmetic on data wraps, so the value may be any.
                return narrowing.with_range(assumed, var, number(low), number(high))
        return narrowing.assuming(assumed, condition_of(assumed, self.expanded(self._fact)))

    # Values

    def bounds(self, expr: Expr) -> tuple[int, int]:
        """Inclusive bounds over all lanes, on the mathematical value, so that overflow shows."""
        return bounds_of(self._here, self.expanded(expr))

    def constant(self, expr: Expr) -> int | None:
        if expr.dtype.is_float:
            return None
        low, high = self.bounds(expr)
        return low if low == high else None

    def linear(self, expr: Expr) -> Linear:
        """A variable is its own atom, whatever its type. A remainder shows as its quotient."""
        poly, terms = value_of(self._here, self.expanded(expr)), []
        for monomial in sorted(poly.terms, key=monomial_order):
            if (atom := self._atom(monomial, expr.dtype)) is None:
                return Linear(((expr, 1),), 0)
            terms.append((atom, poly.terms[monomial]))
        return Linear(tuple(terms), poly.constant)

    def _atom(self, monomial: Monomial, dtype: ir.DType) -> Expr | None:
        if len(monomial) == 1 and isinstance(monomial[0], Variable):
            return monomial[0].var
        # For analysis, not for printing: with floor division, and leaves as given.
        dtype = dtype if dtype.is_index else ir.INT64.with_lanes(dtype.lanes)
        writer = SumWriter(self._here, dtype, Division.FLOOR, True, lambda leaf: leaf)
        return next(iter(writer.candidates(Poly({monomial: 1}))), None)

    # Proofs

    def prove(self, condition: Expr) -> Verdict:
        """Whether `condition` holds at every point, in every lane."""
        goal, lanes = self.expanded(condition), range(condition.dtype.lanes)
        return self._decide(
            self._here,
            condition_of(self._here, goal),
            goal,
            lambda point: not all(value_at(goal, point, lane) for lane in lanes),
        )

    def equal(self, first: Expr, second: Expr) -> Verdict:
        """Whether two indexes, or two conditions, have the same value at every point."""
        assumed, one, other = self._here, self.expanded(first), self.expanded(second)
        lanes = range(max(one.dtype.lanes, other.dtype.lanes))
        if one.dtype.kind == other.dtype.kind == "bool":
            a, b = (decided(assumed, condition_of(assumed, x)) for x in (one, other))
            goal = clauses.equivalence(assumed, a, b)
        else:
            goal = comparison(Op.EQ, value_of(assumed, one) - value_of(assumed, other))

        def differ(point: Point) -> bool:
            return any(value_at(one, point, k) != value_at(other, point, k) for k in lanes)

        return self._decide(assumed, goal, ir.Binary(Op.EQ, one, other, ir.BOOL), differ)

    def _decide(
        self, assumed: Assumptions, goal: Condition, subject: Expr, fails: Callable[[Point], bool]
    ) -> Verdict:
        goal = assumed.empty or decided(assumed, goal)
        if goal is True:
            return PROVED
        if too_large(subject):
            return unknown("the expression is too large")
        key = ("verdict", goal)
        if key in assumed.answers and assumed.answers[key].proved:
            return PROVED
        search = proving.WitnessSearch(self._here, self._stated(), subject, fails, self._lets.binds)
        if (witness := search.witness({})) is None:
            either = isinstance(goal, Junction) and goal.op is Op.OR
            if either and narrowing.assuming(assumed, negated(goal)).empty:
                return PROVED
            if key not in assumed.answers:
                assumed.answers[key] = proving.by_isl(assumed, goal)
            verdict: Verdict = assumed.answers[key]
            if not verdict.refuted:
                return verdict
            if (witness := search.witness(verdict.witness)) is None:
                return unknown("there is neither a proof nor a point where it fails")
        return refuted(witness=witness)

    def _stated(self) -> list[LoopRange | Expr]:
        """The facts as they were given, outermost first, for checking a witness."""
        stated: list[LoopRange | Expr] = []
        facts = self
        while facts._parent is not None:
            match facts._fact:
                case LoopRange(var, start, stop):
                    stated.append(LoopRange(var, self.expanded(start), self.expanded(stop)))
                case _Let():
                    pass
                case condition:
                    stated.append(self.expanded(condition))
            facts = facts._parent
        return stated[::-1]

    def fits(self, expr: Expr) -> Verdict:
        """Whether no subexpression overflows its type or divides by zero."""
        whole = self.expanded(expr)
        verdicts = [self._ruled_out(risk, whole) for risk in overflow.risks(self._here, whole)]
        return next((verdict for verdict in verdicts if verdict.refuted), all_proved(verdicts))

    def no_new_overflow(self, old: Expr, new: Expr) -> Verdict:
        """Whether `new` overflows or divides by zero only where `old` does."""
        assumed, old, new = self._here, self.expanded(old), self.expanded(new)
        for risk in overflow.risks(assumed, new):
            if not overflow.was_taken(risk, assumed, old):
                verdict = self._ruled_out(risk, new, unless=old)
                if not verdict.proved:
                    return verdict
        return PROVED

    def _ruled_out(self, risk: overflow.Risk, whole: Expr, unless: Expr = build.TRUE) -> Verdict:
        def fails(point: Point) -> bool:
            return proving.faults_at(whole, point) and not proving.faults_at(unless, point)

        subject = ir.Binary(Op.AND, whole, unless, ir.BOOL)
        verdict = self._decide(risk.assumed, risk.safety, subject, fails)
        return verdict if verdict.proved else replace(verdict, reason=risk.reason)

    # Rewriting

    def simplify(self, expr: Expr, share: bool = True) -> Expr:
        """The cheapest known equal form, or `expr` itself if none is cheaper than `expanded(expr)`.

        Without `share`, a remainder is never traded for a quotient that is computed anyway.
        """
        old = self.expanded(expr)
        new = self.normalized(old, share)
        return new if new is not old and cost(new) < cost(old) else expr

    def normalized(self, expr: Expr, share: bool = True) -> Expr:
        """Like `simplify`, but a spelling that costs the same is made canonical too."""
        best = self.expanded(expr)
        if too_large(best):
            return expr
        before, assumed = cost(best), self._here
        for _ in range(MAX_PASSES):
            new = Simplifier(self.division, share).rewritten(assumed, best)
            after = cost(new)
            if not after.is_within(before):
                break
            # Cheaper parts may make a cheaper whole, unless the whole is as plain as can be.
            finished = not after < before or (_is_sum(new) and not assumed.zeros)
            best, before = new, after
            if finished:
                break
        if assumed.budget.exhausted and before.divmods:
            note_exhaustion()  # The report must not call this index clean.
        return best

    def canonical(self, expr: Expr) -> Expr | None:
        """A newly built index or condition, normalized and in this dialect's division.

        None if it overflows at the sizes stated, or if the dialect cannot say it safely.
        """
        assumed, expr = self._here, self.expanded(expr)
        if too_large(expr):
            return None
        new = Simplifier(self.division, fresh=True).rewritten(assumed, expr)
        if any(map(overflow.is_concrete, overflow.risks(assumed, new))):
            return None
        return new if is_printable(new, self.division) else None


def linear_as_written(expr: Expr) -> Linear:
    """Quotients and remainders, the digits of a fused loop, are kept whole as atoms."""
    names: dict[object, Var] = {}
    hidden = {
        node: names.setdefault(trees.key(node), Var("digit", node.dtype))
        for node in divisions(expr)
    }
    digits = {name: node for node, name in hidden.items()}
    linear = Facts().linear(trees.substitute(expr, hidden))
    terms = tuple((trees.substitute(atom, digits), scale) for atom, scale in linear.terms)
    return Linear(terms, linear.constant)

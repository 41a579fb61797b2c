"""Choose the cheapest safe spelling of an expression."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial, reduce
from itertools import combinations

from tirlint import ir
from tirlint.arith import overflow
from tirlint.arith.assumptions import Assumptions, Condition, Constraint
from tirlint.arith.clauses import follows, mergers
from tirlint.arith.conditions import decided, negated, restatements
from tirlint.arith.costs import cost
from tirlint.arith.division import modulo_zeros
from tirlint.arith.polynomials import Poly
from tirlint.arith.ranges import bounds
from tirlint.arith.reading import condition_of, is_boolean, operands, value_of
from tirlint.arith.writing import SumWriter, written
from tirlint.ir import Division, Expr, Op, build, calls, trees

STEPS_TO_WRITE = 6
MAX_CLAUSES = 24
MAX_MERGED = 8


@dataclass(slots=True)
class Simplifier:
    """Rewrites one expression.

    For a `fresh` one, which no program has run yet, any safe spelling will do. Otherwise a
    spelling must be no dearer than the old one, and may fault only where that did.
    """

    division: Division
    share: bool = True
    fresh: bool = False
    done: dict[tuple[Assumptions, Expr], Expr] = field(default_factory=dict)
    begun: set[Expr] = field(default_factory=set)  # A fact may spell a test in terms of its select.

    def rewritten(self, assumed: Assumptions, expr: Expr) -> Expr:
        if type(expr) is ir.Const or expr in self.begun:
            return expr
        if (assumed, expr) not in self.done:
            self.begun.add(expr)
            self.done[assumed, expr] = self._rewritten(assumed, expr)
            self.begun.remove(expr)
        return self.done[assumed, expr]

    def _rewritten(self, assumed: Assumptions, expr: Expr) -> Expr:
        if not self.fresh and (assumed.empty or assumed.budget.exhausted):
            return expr
        assumed.budget.spend(STEPS_TO_WRITE + cost(expr).total // 8)
        if calls.may_act(expr):
            return self._by_parts(assumed, expr)
        if is_boolean(expr):
            return self._condition(assumed, expr)
        if not expr.dtype.is_index:
            return self._by_parts(assumed, expr)
        writer = self._writer(assumed, expr.dtype)
        found = writer.candidates(modulo_zeros(assumed, value_of(assumed, expr)))
        return self._chosen(assumed, expr, found)

    def _writer(self, assumed: Assumptions, dtype: ir.DType) -> SumWriter:
        return SumWriter(
            assumed, dtype, self.division, self.share, partial(self._by_parts, assumed)
        )

    def _by_parts(self, assumed: Assumptions, expr: Expr) -> Expr:
        parts = [self.rewritten(where, child) for where, child in operands(assumed, expr)]
        if isinstance(expr, ir.Select) and not calls.may_act(expr):
            taken = decided(assumed, condition_of(assumed, expr.condition))
            if isinstance(taken, bool):
                return parts[1 if taken else 2]
        return trees.with_children(expr, parts)

    def _chosen(self, assumed: Assumptions, old: Expr, candidates: list[Expr]) -> Expr:
        """The cheapest candidate that will do. Failing that, the operands may still improve."""
        before = cost(old)
        for new in candidates:
            after = cost(new)
            gains = new is candidates[0] or after.divmods < before.divmods
            allowed = self.fresh or (gains and after.is_within(before))
            if allowed and self._is_safe(assumed, old, new):
                return build.broadcast(new, old.dtype.lanes)
        if candidates and not self.fresh and not before.divmods and not cost(candidates[0]).divmods:
            return old
        return self._by_parts(assumed, old)

    def _is_safe(self, assumed: Assumptions, old: Expr, new: Expr) -> bool:
        risks = overflow.risks(assumed, new)
        if self.fresh:
            return not any(map(overflow.is_concrete, risks))
        return all(overflow.was_taken(risk, assumed, old) for risk in risks)

    def _condition(self, assumed: Assumptions, expr: Expr) -> Expr:
        condition = decided(assumed, condition_of(assumed, expr))
        if isinstance(condition, bool):
            return build.const(condition, expr.dtype)
        match expr:
            case ir.Binary(Op.AND | Op.OR):
                return self._junction(assumed, expr)
            case ir.Not(ir.Binary(Op.AND | Op.OR as op, left, right, dtype)):
                dual = Op.OR if op is Op.AND else Op.AND
                inward = ir.Binary(dual, build.negate(left), build.negate(right), dtype)
                return min(self.rewritten(assumed, inward), self._by_parts(assumed, expr), key=cost)
            case ir.Not(value) if not isinstance(opposite := build.negate(value), ir.Not):
                return self.rewritten(assumed, opposite)
            case ir.Binary(op, left) if op in ir.COMPARISONS and left.dtype.is_index:
                assert isinstance(condition, Constraint)
                found = written(_comparisons(self._writer(assumed, left.dtype), condition))
                return self._chosen(assumed, expr, found)
        return self._by_parts(assumed, expr)

    def _junction(self, assumed: Assumptions, expr: ir.Binary) -> Expr:
        """Merge clauses about neighbouring digits, simplify each, and drop the redundant.

        C stops at the first clause that decides, so one that may fault keeps those before it.
        """
        op, clauses = expr.op, list(trees.joined_by(expr, expr.op))
        if len(clauses) <= MAX_MERGED and not _may_fault(assumed, expr):
            while fewer := self._merged(assumed, op, clauses):
                clauses = fewer
        clauses = [
            part for old in clauses for part in trees.joined_by(self.rewritten(assumed, old), op)
        ]
        needs, shields = [_need(assumed, op, clause) for clause in clauses], False
        for at in reversed(range(len(clauses) if len(clauses) <= MAX_CLAUSES else 0)):
            known = follows(assumed, needs[:at] + ([] if shields else needs[at + 1 :]), needs[at])
            if known is False:
                return build.const(op is Op.OR, expr.dtype)
            if known is True:
                del clauses[at], needs[at]
            else:
                shields = shields or _may_fault(assumed, clauses[at])
        if not clauses:
            return build.const(op is Op.AND, expr.dtype)
        return reduce(partial(build.binary, op), clauses)

    def _merged(self, assumed: Assumptions, op: Op, clauses: list[Expr]) -> list[Expr] | None:
        """The clauses with one pair of them as a single comparison, if that saves a div/mod."""
        for first, second in combinations(range(len(clauses)), 2):
            if one := self._as_one(assumed, op, clauses[first], clauses[second]):
                return [*clauses[:first], one, *clauses[first + 1 : second], *clauses[second + 1 :]]
        return None

    def _as_one(self, assumed: Assumptions, op: Op, first: Expr, second: Expr) -> Expr | None:
        both = build.binary(op, first, second)
        for merged in mergers(assumed, _need(assumed, op, first), _need(assumed, op, second)):
            whole = merged if op is Op.AND else negated(merged)
            types = [node.dtype for node in trees.find(ir.Binary, both) if node.dtype.is_index]
            if not isinstance(whole, Constraint) or not types:
                continue
            apart = sum([cost(self.rewritten(assumed, part)).divmods for part in (first, second)])
            writer = self._writer(assumed, types[0].with_lanes(both.dtype.lanes))
            for new in written(_comparisons(writer, whole)):
                if cost(new).divmods < apart and self._is_safe(assumed, both, new):
                    return build.broadcast(new, both.dtype.lanes)
        return None


def _may_fault(assumed: Assumptions, expr: Expr) -> bool:
    return any(trees.find(ir.Load, expr)) or any(overflow.risks(assumed, expr))


def _need(assumed: Assumptions, op: Op, clause: Expr) -> Condition:
    """What must hold for the other clauses to matter."""
    condition = condition_of(assumed, clause)
    return condition if op is Op.AND else negated(condition)


def _comparisons(writer: SumWriter, condition: Constraint) -> Iterator[Callable[[], Expr]]:
    """Ways to write a comparison."""
    assumed, op, poly = writer.assumed, condition.op, condition.poly

    def inequalities(nonnegative: Poly) -> list[Callable[[], Expr]]:
        stages = restatements(assumed, nonnegative)[::-1]
        fewest = [stage for stage in stages if len(stage.quotients) == len(stages[0].quotients)]
        chosen = dict.fromkeys([stages[0], fewest[-1], nonnegative])
        return [partial(writer.comparison, Op.GE, f) for s in chosen for f in writer.forms(s)]

    if op is Op.GE:
        yield from inequalities(poly)
        return
    yield from (partial(writer.comparison, op, form) for form in writer.forms(poly))
    if not poly.quotients:
        return
    low, high = bounds(assumed, poly)
    sides = [side for side, reach in ((poly, low), (-poly, high)) if reach]
    ways = [inequalities(side if op is Op.EQ else -side - 1) for side in sides]
    if len(ways) == 1:
        yield from ways[0]
    elif ways:
        first, second = (written(way) for way in ways)
        if first and second:
            yield partial(build.binary, Op.AND if op is Op.EQ else Op.OR, first[0], second[0])

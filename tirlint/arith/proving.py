"""Prove a condition that bounds could not decide, with isl, or find a point where it fails."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from random import Random
from typing import NamedTuple

from tirlint import ir
from tirlint.arith.assumptions import Assumptions, Condition, Constraint, Junction
from tirlint.arith.conditions import comparison, leaves
from tirlint.arith.polynomials import Extremum, Monomial, Poly, Quotient, Variable, single
from tirlint.arith.ranges import atom_interval, bounds
from tirlint.arith.verdict import Verdict
from tirlint.ir import Expr, Op, Var, build, trees
from tirlint.ir.evaluate import MAY_TRAP, UnknownValue, value_at

SAMPLES = 12
SYMBOL_VALUES = (33, 1, 7, 64, 0, 2, 130, 1027)

Point = dict[Var, int]


class LoopRange(NamedTuple):
    var: Var
    start: Expr
    stop: Expr


def faults_at(expr: Expr, point: Point) -> bool:
    """Whether evaluating `expr` here overflows an index type or divides by zero."""
    stack: list[ir.Node] = [expr]
    operations = []
    while stack:
        node = stack.pop()
        if isinstance(node, ir.Select) and node.lazy:
            taken = node.then if value_at(node.condition, point) else node.otherwise
            stack += [node.condition, taken]
        else:
            stack += trees.children(node)
        if isinstance(node, ir.Binary | ir.Ramp) and node.dtype.is_index:
            operations.append(node)
    for node in reversed(operations):
        divisor = node.right if isinstance(node, ir.Binary) and node.op in MAY_TRAP else None
        for lane in {0, node.dtype.lanes - 1}:
            if divisor is not None and value_at(divisor, point, lane) == 0:
                return True
            if not node.dtype.holds(value_at(node, point, lane)):
                return True
    return False


class WitnessSearch:
    """Looks for a real point, one that every fact admits, at which `fails` is true."""

    def __init__(
        self,
        assumed: Assumptions,
        facts: Sequence[LoopRange | Expr],
        subject: Expr,
        fails: Callable[[Point], bool],
        loaded: Callable[[Var], bool],
    ) -> None:
        self.assumed, self.facts, self.fails = assumed, facts, fails
        exprs = [x for fact in facts for x in (fact[1:] if isinstance(fact, LoopRange) else [fact])]
        bound = {fact.var for fact in facts if isinstance(fact, LoopRange)}
        used = trees.variables(subject, *exprs)
        self.symbols = [
            v for v in used if v not in bound and not v.dtype.is_float and not loaded(v)
        ]

    def witness(self, given: Mapping[Var, int]) -> Point | None:
        """The first failing point among a few that extend `given`: two corners, then a mix."""
        random = Random(0)
        for attempt in range(SAMPLES):
            try:
                point = self._point(given, attempt, random)
                if point is not None and self.fails(point) and self._admits(point):
                    return point
            except UnknownValue:
                continue
        return None

    def _point(self, given: Mapping[Var, int], attempt: int, random: Random) -> Point | None:
        point = {}
        for var in self.symbols:
            low, high = atom_interval(self.assumed, self.assumed.variable(var))
            wish = SYMBOL_VALUES[0] if attempt < 2 else random.choice(SYMBOL_VALUES)
            point[var] = min(max(given.get(var, wish), low), high)
        for fact in self.facts:
            if isinstance(fact, LoopRange):
                start, stop = value_at(fact.start, point), value_at(fact.stop, point)
                low, high = atom_interval(self.assumed, self.assumed.variable(fact.var))
                low, high = max(low, start), min(high, stop - 1)
                if low > high:
                    return None
                choices = (high, low, random.randint(low, high), random.randint(low, high))
                wish = choices[attempt] if attempt < 2 else random.choice(choices)
                if not low <= point.setdefault(fact.var, given.get(fact.var, wish)) <= high:
                    return None
        return point

    def _admits(self, point: Point) -> bool:
        return all(value_at(fact, point) for fact in self.facts if not isinstance(fact, LoopRange))


class _Linearised:
    """Normal forms as affine expressions. A product or an opaque atom is a new bounded variable."""

    def __init__(self, assumed: Assumptions) -> None:
        self.assumed = assumed
        self.terms: dict[Monomial, Var] = {}
        self.originals: dict[Var, Var] = {}
        self.ranges: list[Expr] = []

    def condition(self, condition: Condition) -> Expr:
        match condition:
            case Constraint(op, poly):
                return ir.Binary(op, self.sum(poly), _wide(0), ir.BOOL)
            case Junction(op, parts):
                return reduce(partial(build.binary, op), [self.condition(part) for part in parts])
        return ir.Const(condition, ir.BOOL)

    def sum(self, poly: Poly) -> Expr:
        terms = [build.mul(self.term(m), _wide(c)) for m, c in poly.terms.items()]
        return reduce(build.add, terms, _wide(poly.constant))

    def term(self, monomial: Monomial) -> Expr:
        atom = monomial[0] if len(monomial) == 1 else None
        if isinstance(atom, Extremum) or (isinstance(atom, Quotient) and not atom.right.terms):
            return ir.Binary(atom.op, self.sum(atom.left), self.sum(atom.right), ir.INT64)
        if monomial not in self.terms:
            var = self.terms[monomial] = Var("term", ir.INT64)
            if isinstance(atom, Variable):
                self.originals[var] = atom.var
            low, high = bounds(self.assumed, Poly({monomial: 1}))
            self.ranges += [build.le(_wide(low), var), build.le(var, _wide(high))]
        return self.terms[monomial]


def _wide(value: int) -> Expr:
    return ir.Const(value, ir.INT64)


def _known(assumed: Assumptions) -> Iterator[Condition]:
    yield from assumed.conditions
    for atom, (first, last) in assumed.ends.items():
        yield comparison(Op.GE, single(atom) - first)
        yield comparison(Op.GE, last - single(atom))


def by_isl(assumed: Assumptions, goal: Condition) -> Verdict:
    """A refutation here is only a lead: its witness has yet to be checked against all the facts."""
    from tirlint.arith import sets

    waiting = {known: leaves(known) for known in _known(assumed)}
    related, reached = [], leaves(goal)
    while joining := [
        known for known, theirs in waiting.items() if theirs & reached or not reached
    ]:
        for known in joining:
            related.append(known)
            reached |= waiting.pop(known)
    linear = _Linearised(assumed)
    *assumptions, claim = [linear.condition(part) for part in [*related, goal]]
    verdict = sets.holds([*linear.ranges, *assumptions], claim)
    lead = {var: verdict.witness[x] for x, var in linear.originals.items() if x in verdict.witness}
    return replace(verdict, witness=lead)

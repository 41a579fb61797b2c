"""Narrow assumptions by a loop or a condition. What reads memory is ignored: it may go stale."""

from __future__ import annotations

from tirlint.arith.assumptions import Assumptions, Condition, Constraint, Junction, memoized
from tirlint.arith.conditions import comparison, decided, junction, leaves, restatements
from tirlint.arith.intervals import Interval
from tirlint.arith.polynomials import Atom, Extremum, Monomial, Poly, Variable, number, single
from tirlint.arith.ranges import atom_interval, bounds, interval
from tirlint.ir import Op, Var

MAX_SUMS = 48
MAX_TERMS = 16


def with_range(assumed: Assumptions, var: Var, first: Poly, last: Poly) -> Assumptions:
    """What holds within a loop from `first` to `last`, which therefore is not empty."""
    first = number(bounds(assumed, first)[0]) if first.volatile else first
    last = number(bounds(assumed, last)[1]) if last.volatile else last
    inner, atom = Assumptions(assumed), assumed.variable(var)
    mentioned = atom in assumed.ranges or any(atom in leaves(known) for known in assumed.conditions)
    if mentioned or atom in first.leaves | last.leaves:
        _assume(inner, comparison(Op.GE, single(atom) - first))
        _assume(inner, comparison(Op.GE, last - single(atom)))
        return inner
    _assume(inner, comparison(Op.GE, last - first))
    atom = inner.variables[var] = Variable(var, len(inner.variables) + 1, (first, last))
    _narrow(inner, atom, (bounds(inner, first)[0], bounds(inner, last)[1]))
    if first.terms or last.terms:
        inner.ends[atom] = first, last
    return inner


@memoized
def assuming(assumed: Assumptions, condition: Condition) -> Assumptions:
    if condition is True:
        return assumed
    inner = Assumptions(assumed)
    _assume(inner, _lasting(condition))
    return inner


def _lasting(condition: Condition) -> Condition:
    """The weaker condition that says nothing about memory, or about single lanes."""
    match condition:
        case Junction(op, parts):
            return junction(op, [_lasting(part) for part in parts])
        case Constraint(_, poly) if any(atom.volatile or atom.vector for atom in poly.atoms):
            return True
    return condition


def _assume(assumed: Assumptions, condition: Condition) -> None:
    if isinstance(condition, Junction) and condition.op is Op.OR:
        condition = decided(assumed, condition)
    match condition:
        case bool():
            assumed.empty |= not condition
            return
        case Junction(Op.AND, parts):
            for part in parts:
                _assume(assumed, part)
            return
        case Constraint(Op.GE, poly):
            _assume_nonnegative(assumed, poly)
        case Constraint(Op.EQ, poly):
            _assume_nonnegative(assumed, poly)
            _assume_nonnegative(assumed, -poly)
            assumed.zeros += (poly,)
        case Constraint(_, poly):
            low, high = bounds(assumed, poly)
            if 0 in (low, high):
                _assume_nonnegative(assumed, (poly if low == 0 else -poly) - 1)
    assumed.conditions += (condition,)
    assumed.forget()


def _assume_nonnegative(assumed: Assumptions, poly: Poly) -> None:
    if len(poly.terms) > MAX_TERMS:
        return
    for form in restatements(assumed, poly):
        assumed.empty |= interval(assumed, form)[1] < 0
        for monomial in form.terms:
            _propagate(assumed, form, monomial)
        if (len(form.terms) > 1 or form.degree > 1) and len(assumed.sums) < MAX_SUMS:
            terms = Poly(form.terms)
            assumed.sums[terms] = min(form.constant, assumed.sums.get(terms, form.constant))
        assumed.forget()
    extrema = [atom for atom in poly.atoms if isinstance(atom, Extremum)]
    if len(extrema) == 1:
        atom = extrema[0]
        weight = poly.split((atom,))[0].value
        if weight and (weight > 0) == (atom.op is Op.MIN):
            _assume_nonnegative(assumed, poly.replaced(atom, atom.left))
            _assume_nonnegative(assumed, poly.replaced(atom, atom.right))


def _propagate(assumed: Assumptions, poly: Poly, monomial: Monomial) -> None:
    """Bound one term of a non-negative sum by the most that the others can add."""
    coefficient = poly.terms[monomial]
    spare = interval(assumed, poly.plus(Poly({monomial: 1}), -coefficient))[1] // abs(coefficient)
    if len(monomial) == 1:
        low, high = atom_interval(assumed, monomial[0])
        _narrow(assumed, monomial[0], (-spare, high) if coefficient > 0 else (low, spare))
    elif coefficient > 0 > spare:
        # No factor of a positive product is zero, and if all but one are positive, so is that one.
        ranges = {atom: atom_interval(assumed, atom) for atom in monomial}
        signed = [atom for atom in monomial if ranges[atom][0] < 0]
        for atom in monomial:
            if len(signed) <= 1 or atom not in signed:
                _narrow(assumed, atom, (1, ranges[atom][1]))


def _narrow(assumed: Assumptions, atom: Atom, limits: Interval) -> None:
    old = atom_interval(assumed, atom)
    low, high = max(old[0], limits[0]), min(old[1], limits[1])
    if low > high:
        assumed.empty = True
    elif (low, high) != old or isinstance(atom, Variable):
        assumed.ranges[atom] = assumed.intervals[atom] = low, high

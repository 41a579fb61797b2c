"""Conditions in normal form: making them, restating them and deciding them by bounds."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from tirlint.arith.assumptions import Assumptions, Condition, Constraint, Junction, memoized
from tirlint.arith.division import high_part, modulo_zeros, radixes
from tirlint.arith.polynomials import Atom, Poly, monomial_order, number
from tirlint.arith.ranges import interval, is_nonnegative
from tirlint.arith.samples import sampled, varies
from tirlint.ir import Op

MAX_RESTATEMENTS = 12


def comparison(op: Op, difference: Poly) -> Condition:
    """`difference op 0`, for any comparison."""
    if op in (Op.LT, Op.LE):
        difference = -difference
    if op in (Op.LT, Op.GT):
        difference -= 1
    op = op if op in (Op.EQ, Op.NE) else Op.GE
    if not difference.terms:
        value = difference.constant
        return value >= 0 if op is Op.GE else (value == 0) == (op is Op.EQ)
    whole, rest = difference.divided(difference.content)
    if op is Op.GE:
        return Constraint(op, whole)
    if rest.constant:
        return op is Op.NE
    leading = whole.terms[max(whole.terms, key=monomial_order)]
    return Constraint(op, whole if leading > 0 else -whole)


def junction(op: Op, conditions: Iterable[Condition]) -> Condition:
    neutral = op is Op.AND
    parts: dict[Condition, None] = {}
    for part in conditions:
        if isinstance(part, bool):
            if part != neutral:
                return part
        elif isinstance(part, Junction) and part.op is op:
            parts.update(dict.fromkeys(part.parts))
        else:
            parts[part] = None
    return Junction(op, tuple(parts)) if len(parts) > 1 else next(iter(parts), neutral)


def negated(condition: Condition) -> Condition:
    match condition:
        case Constraint(Op.GE, poly):
            return Constraint(Op.GE, -poly - 1)
        case Constraint(op, poly):
            return Constraint(Op.NE if op is Op.EQ else Op.EQ, poly)
        case Junction(op, parts):
            return Junction(Op.OR if op is Op.AND else Op.AND, tuple([negated(p) for p in parts]))
    return not condition


def comparisons(condition: Condition) -> Iterator[Constraint]:
    stack = [condition]
    while stack:
        part = stack.pop()
        if isinstance(part, Junction):
            stack += part.parts
        elif isinstance(part, Constraint):
            yield part


def leaves(condition: Condition) -> set[Atom]:
    return {leaf for part in comparisons(condition) for leaf in part.poly.leaves}


def _restated(assumed: Assumptions, poly: Poly) -> Poly | None:
    # p >= 0 exactly when p // g >= 0, so low digits that cannot carry do not count.
    for radix in radixes(poly):
        high = high_part(assumed, poly, number(radix), thorough=False)
        if high is not None and (len(high.terms) < len(poly.terms) or radix == poly.content):
            return high
    # x // d >= y exactly when x >= y * d: compare the fused index rather than its digit.
    for atom in sorted(poly.quotients, key=lambda q: (-q.nesting, q.right.constant, q.text)):
        weight, rest = poly.split((atom,))
        floor = atom.op is Op.FLOORDIV
        if weight.value in (1, -1) and floor and is_nonnegative(assumed, atom.right - 1):
            if weight.value == 1:
                return atom.left + rest * atom.right
            return (rest + 1) * atom.right - atom.left - 1
    return None


@memoized
def restatements(assumed: Assumptions, poly: Poly) -> list[Poly]:
    """Sums that are non-negative exactly when `poly` is: itself, then ever simpler ones."""
    found = [poly]
    while len(found) < MAX_RESTATEMENTS and found[-1].terms:
        following = _restated(assumed, found[-1])
        if following is None or following in found:
            break
        found.append(following)
    return found


def _sign_is_known(assumed: Assumptions, poly: Poly) -> bool | None:
    low, high = interval(assumed, poly)
    if low >= 0 or high < 0:
        return low >= 0
    if varies(value >= 0 for value in sampled(assumed, poly)):
        return None
    last = restatements(assumed, poly)[-1] if poly.quotients else poly
    for form in dict.fromkeys([last, poly]):
        for known, claim in ((True, form), (False, -form - 1)):
            if is_nonnegative(assumed, claim):
                return known
    return None


def decided(assumed: Assumptions, condition: Condition) -> Condition:
    """`condition` without the parts whose value follows from bounds."""
    match condition:
        case Junction(op, parts):
            return junction(op, [decided(assumed, part) for part in parts])
        case Constraint(Op.GE, poly):
            known = _sign_is_known(assumed, poly)
            return condition if known is None else known
        case Constraint(op, poly):
            if condition in assumed.conditions or negated(condition) in assumed.conditions:
                return condition in assumed.conditions
            poly = modulo_zeros(assumed, poly)
            sides = _sign_is_known(assumed, poly), _sign_is_known(assumed, -poly)
            if False in sides or all(sides):
                return all(sides) == (op is Op.EQ)
    return condition


def simplest(assumed: Assumptions, condition: Condition) -> Condition:
    """An equal condition, which is the same for most ways of spelling it."""
    match condition:
        case Junction(op, parts):
            return junction(op, [simplest(assumed, part) for part in parts])
        case Constraint(Op.GE, poly):
            return comparison(Op.GE, restatements(assumed, poly)[-1])
        case Constraint(op, poly) if poly.quotients:
            sides = [decided(assumed, Constraint(Op.GE, side)) for side in (poly, -poly)]
            equal = simplest(assumed, junction(Op.AND, sides))
            return equal if op is Op.EQ else negated(equal)
    return condition

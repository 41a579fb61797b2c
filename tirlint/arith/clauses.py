"""How the clauses of a condition bear on one another."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tirlint.arith.assumptions import Assumptions, Condition, Constraint, Junction
from tirlint.arith.conditions import (
    comparison,
    comparisons,
    decided,
    junction,
    leaves,
    negated,
    simplest,
)
from tirlint.arith.division import remainder
from tirlint.arith.narrowing import assuming
from tirlint.arith.polynomials import Poly, Quotient, Remainder
from tirlint.arith.ranges import bounds, digits
from tirlint.ir import Op


def follows(assumed: Assumptions, given: Sequence[Condition], claim: Condition) -> Condition:
    """What is left of `claim` wherever all that is given holds."""
    if claim in given:
        return True
    ours = leaves(claim)
    related = [condition for condition in given if not ours.isdisjoint(leaves(condition))]
    return decided(assuming(assumed, junction(Op.AND, related)), claim)


def equivalence(assumed: Assumptions, first: Condition, second: Condition) -> Condition:
    """What is left to prove of `first == second` once their clauses have been matched."""
    first, second = simplest(assumed, first), simplest(assumed, second)
    if first == second:
        return True
    implications = [
        junction(Op.OR, [negated(a), decided(assuming(assumed, a), b)])
        for a, b in ((first, second), (second, first))
    ]
    return junction(Op.AND, implications)


def mergers(assumed: Assumptions, first: Condition, second: Condition) -> Iterator[Condition]:
    """Single comparisons that equal `first and second`."""
    before = _quotients(first) | _quotients(second)
    if not before or leaves(first).isdisjoint(leaves(second)):
        return
    yield from _rotated(assumed, simplest(assumed, first), simplest(assumed, second))
    for high, low in ((first, second), (second, first)):
        if isinstance(high, Constraint):
            yield from (one for one in _fused(assumed, high, low) if _quotients(one) < before)


def _quotients(condition: Condition) -> set[Quotient]:
    return {quotient for part in comparisons(condition) for quotient in part.poly.quotients}


def _rotated(assumed: Assumptions, first: Condition, second: Condition) -> Iterator[Condition]:
    """Both ends of one remainder: `a <= x % m <= b` is `(x - a) % m <= b - a`."""
    match first, second:
        case Constraint(Op.GE, one), Constraint(Op.GE, other) if not (one + other).terms:
            width = one.constant + other.constant
        case _:
            return
    for poly in (one, other):
        digit = digits(assumed, poly)
        if len(digit.terms) == 1 and isinstance(atom := digit.atoms[0], Remainder):
            radix, (least, most) = atom.right.value or 0, bounds(assumed, poly)
            one_turn = -radix < least and 0 <= most < radix
            if digit.terms.get((atom,)) == 1 and one_turn and 0 <= width < least + radix:
                yield comparison(Op.LE, remainder(assumed, Op.FLOORDIV, poly, atom.right) - width)


def _fused(assumed: Assumptions, high: Constraint, low: Condition) -> Iterator[Condition]:
    """Take one clause to be about the next digit of the other's."""
    if isinstance(low, Junction):
        # h >= 0 and (h != 0 or r >= 0) compares two digits in dictionary order.
        rest = [part for part in low.parts if part != comparison(Op.NE, high.poly)]
        match high.op, low.op, len(low.parts), rest:
            case Op.GE, Op.OR, 2, [Constraint(Op.GE, digit)] if radix := _radix(assumed, digit):
                yield comparison(Op.GE, high.poly * radix + digit)
        return
    if not isinstance(low, Constraint) or Op.NE in (high.op, low.op):
        return
    if not (radix := _radix(assumed, low.poly)):
        return
    least, most = bounds(assumed, high.poly)
    if high.op is Op.GE and most != 0:
        return
    # `high` says that its digit is 0, and any other value would outweigh all of the low digit.
    for sign in (1, -1):
        if low.op is Op.EQ or (most if sign > 0 else least) == 0:
            yield comparison(low.op, high.poly * (sign * radix) + low.poly)


def _radix(assumed: Assumptions, digit: Poly) -> int | None:
    """How many values a digit takes, if 0 is among them."""
    least, most = bounds(assumed, digit)
    return most - least + 1 if least <= 0 <= most else None

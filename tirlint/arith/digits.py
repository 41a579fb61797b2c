"""Write a normal form in mixed radix, as remainders under one top quotient.

    x * 7 - x // 7 * 48 + x // 49 * 42   ->   x % 7 * 7 + x // 7 % 7 + x // 49 * 49

Digits vary independently, so intervals over them are tight where those over quotients are not.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

from tirlint.arith.assumptions import Assumptions, memoized
from tirlint.arith.intervals import Interval
from tirlint.arith.polynomials import (
    ZERO,
    Monomial,
    Poly,
    Quotient,
    Remainder,
    monomial_order,
    single,
)
from tirlint.ir import Op

MAX_QUOTIENTS = 16

Measure = Callable[[Assumptions, Poly], Interval]
Ratio = tuple[Poly, Poly]
"""A dividend and a divisor."""


def lowest_term(poly: Poly) -> Monomial:
    """The least significant term of a fused index: that of its innermost variable."""
    return max(poly.terms, key=lambda m: (monomial_order(m)[0][0], -abs(poly.terms[m]), repr(m)))


def _dropped_digits(
    assumed: Assumptions, coarse: Quotient, fine: Quotient, measure: Measure
) -> Iterator[Ratio]:
    """`coarse` with the low digits back that `fine` still has: `a // d == (a*g + b) // (d*g)`."""
    unit = fine.right.value
    low = Poly({m: c for m, c in fine.left.terms.items() if m not in coarse.left.terms})
    if not unit or not low.terms or len(low.terms) == len(fine.left.terms):
        return
    least, most = measure(assumed, low)
    shared = [(c, coarse.left.terms.get(m)) for m, c in fine.left.terms.items()]
    for scale in sorted({most - least + 1, *(c // d for c, d in shared if d and c % d == 0)}):
        offset = (fine.left.constant - coarse.left.constant * scale) % unit
        if least + offset >= 0 and most + offset < scale:
            yield coarse.left * scale + low + offset, coarse.right * scale


def _through(
    assumed: Assumptions, coarse: Quotient, fine: Quotient, measure: Measure
) -> Ratio | None:
    """`coarse` as a quotient of `fine`, since `x // (a * b) == x // a // b` when `b > 0`."""
    if coarse is fine or not (coarse.op is fine.op is Op.FLOORDIV):
        return None
    if coarse.leaves.isdisjoint(fine.leaves):
        return None
    for dividend, divisor in (
        (coarse.left, coarse.right),
        *_dropped_digits(assumed, coarse, fine, measure),
    ):
        radix = divisor.exactly_divided(fine.right)
        if radix is None or radix.value == 1 or measure(assumed, radix)[0] < 1:
            continue
        if (whole := (dividend - fine.left).exactly_divided(fine.right)) is not None:
            return whole + single(fine), radix
    return None


def ratios(
    assumed: Assumptions, poly: Poly, measure: Measure
) -> list[tuple[Quotient, list[Ratio]]]:
    """Each quotient, finest first, with the ways to get it: from the next finer one first."""
    # Halide's `x % 0` is 0, so such a quotient has no remainder that makes it whole again.
    quotients = [
        q for q in poly.quotients if q.op is not Op.EUCLIDDIV or measure(assumed, q.right)[0] > 0
    ]
    if len(quotients) > MAX_QUOTIENTS:
        return []
    finer = {
        coarse: {
            fine: ratio for fine in quotients if (ratio := _through(assumed, coarse, fine, measure))
        }
        for coarse in quotients
    }
    quotients.sort(key=lambda q: (-q.nesting, len(finer[q]), q.right.constant, q.text))
    return [
        (q, [*(finer[q][fine] for fine in quotients[::-1] if fine in finer[q]), (q.left, q.right)])
        for q in quotients
    ]


def remainder_of(assumed: Assumptions, quotient: Quotient, ratio: Ratio) -> tuple[Poly, Poly]:
    """The remainder that goes with `quotient`: as one atom, and in normal form."""
    dividend, divisor = ratio
    atom = assumed.operation(Remainder, quotient.op, dividend, divisor)
    return single(atom), dividend - divisor * single(quotient)


def _weight(poly: Poly, dividend: Poly) -> Poly | None:
    """How many times `poly` holds `dividend`, going by the lowest term."""
    if not dividend.terms or not all(atom in poly.atoms for atom in dividend.atoms):
        return None
    finer = [m for m in dividend.terms if type(m[0]) is Quotient and dividend.terms[m] == 1]
    for monomial in (*sorted(finer, key=monomial_order), lowest_term(dividend)):
        weight = poly.split(monomial)[0].exactly_divided(dividend.terms[monomial])
        if weight is not None and weight != ZERO:
            return weight
    return None


@memoized
def in_digits(assumed: Assumptions, poly: Poly, measure: Measure) -> Poly:
    """An equal sum in which each quotient whose dividend is there too has left a remainder."""
    digits, rest = ZERO, poly
    for quotient, ways in ratios(assumed, poly, measure):
        for ratio in ways:
            if (weight := _weight(rest, ratio[0])) is not None:
                atom, value = remainder_of(assumed, quotient, ratio)
                digits, rest = digits + weight * atom, rest - weight * value
                assumed.answers[atom.atoms[0]] = value
                break
    return digits + rest


def from_digits(assumed: Assumptions, poly: Poly) -> Poly:
    """The normal form of a sum of digits that `in_digits` made."""
    for atom in poly.atoms:
        if type(atom) is Remainder:
            poly = poly.replaced(atom, assumed.answers[atom])
    return poly

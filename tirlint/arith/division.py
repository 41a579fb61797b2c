"""Quotients and extrema in normal form.

A floor quotient is made canonical in four steps, so that the ways in which fusing, splitting and
TVM's own simplifier spell one digit all come to the same atom:

1. low digits that cannot carry are dropped: `(a*g + b) // (d*g) == a // d` when `0 <= b < g`;
2. an inner quotient is merged: `(a + b // e) // d == (a*e + b) // (e*d)` when `d > 0`;
3. multiples of the divisor leave: `(a*d + b) // d == a + b // d`;
4. what is left, with coefficients in `[0, d)`, is the atom.
"""

from __future__ import annotations

from collections.abc import Iterator
from math import gcd

from tirlint.arith import symbolic
from tirlint.arith.assumptions import Assumptions, memoized
from tirlint.arith.digits import Ratio, from_digits, lowest_term
from tirlint.arith.polynomials import ONE, ZERO, Extremum, Poly, Quotient, number, single
from tirlint.arith.ranges import bounds, digits, interval, is_nonnegative
from tirlint.arith.samples import sampled, varies
from tirlint.ir import Op

MAX_RADIXES = 24
MAX_STEPS = 12


def quotient(assumed: Assumptions, op: Op, dividend: Poly, divisor: Poly) -> Poly:
    """`op` is the kind of division, and `divisor` is not the constant 0."""
    if op is Op.FLOORDIV:
        return floor_quotient(assumed, dividend, divisor)
    if is_nonnegative(assumed, -divisor - 1):
        return -_unfloored_quotient(assumed, op, dividend, -divisor)
    return _unfloored_quotient(assumed, op, dividend, divisor)


def _unfloored_quotient(assumed: Assumptions, op: Op, dividend: Poly, divisor: Poly) -> Poly:
    if is_nonnegative(assumed, divisor - 1):
        exact = dividend.exactly_divided(divisor) is not None
        if op is Op.EUCLIDDIV or exact or is_nonnegative(assumed, dividend):
            return floor_quotient(assumed, dividend, divisor)
        if is_nonnegative(assumed, -dividend):
            return -floor_quotient(assumed, -dividend, divisor)
        if all(is_nonnegative(assumed, divisor + side - 1) for side in (dividend, -dividend)):
            return ZERO
    return single(assumed.operation(Quotient, op, dividend, divisor))


def remainder(assumed: Assumptions, op: Op, dividend: Poly, divisor: Poly) -> Poly:
    return modulo_zeros(assumed, dividend - divisor * quotient(assumed, op, dividend, divisor))


def extremum(assumed: Assumptions, op: Op, left: Poly, right: Poly) -> Poly:
    for small, large in ((left, right), (right, left)):
        if is_nonnegative(assumed, large - small):
            return small if op is Op.MIN else large
    for nested, other in ((left, right), (right, left)):
        inner = nested.atoms[0] if nested.terms else None
        if isinstance(inner, Extremum) and inner.op is op and nested == single(inner):
            for first, second in ((inner.left, inner.right), (inner.right, inner.left)):
                if is_nonnegative(assumed, first - other if op is Op.MIN else other - first):
                    return extremum(assumed, op, second, other)
    left, right = sorted((left, right), key=_operand_order)
    return single(assumed.operation(Extremum, op, left, right))


def _operand_order(poly: Poly) -> tuple[bool, int, str]:
    return not poly.terms, min([atom.outer for atom in poly.atoms], default=0), repr(poly)


def modulo_zeros(assumed: Assumptions, poly: Poly) -> Poly:
    """`poly` less whatever is known to be zero, if that leaves it simpler."""
    for zero in assumed.zeros:
        for monomial, coefficient in zero.terms.items():
            if (ours := poly.terms.get(monomial)) and ours % coefficient == 0:
                poly = min(poly, poly.plus(zero, -ours // coefficient), key=_complexity)
    return poly


def _complexity(poly: Poly) -> tuple[int, int]:
    return sum(atom.nesting for atom in poly.atoms), len(poly.terms)


@memoized
def floor_quotient(assumed: Assumptions, dividend: Poly, divisor: Poly) -> Poly:
    if is_nonnegative(assumed, -divisor - 1):
        dividend, divisor = -dividend, -divisor
    elif not is_nonnegative(assumed, divisor - 1):
        exact = dividend.exactly_divided(divisor)
        return exact or single(assumed.operation(Quotient, Op.FLOORDIV, dividend, divisor))
    outside = ZERO
    for _ in range(MAX_STEPS):
        if divisor == ONE:
            return outside + dividend
        if shorter := _without_low_digits(assumed, dividend, divisor):
            dividend, divisor = shorter
        elif merged := _merged(assumed, dividend, divisor):
            whole, dividend, divisor = merged
            outside += whole
        else:
            break
    whole, rest = dividend.divided(divisor)
    if rest == ZERO:
        return outside + whole
    return outside + whole + single(assumed.operation(Quotient, Op.FLOORDIV, rest, divisor))


def _without_low_digits(assumed: Assumptions, dividend: Poly, divisor: Poly) -> Ratio | None:
    for radix, rest in _factorings(assumed, dividend, divisor):
        if (high := high_part(assumed, dividend, radix)) is not None:
            return high, rest
    return None


def radixes(poly: Poly, multiple: int = 0) -> list[int]:
    """The divisors of `multiple` at which `poly` may part into high and low digits, descending."""
    found = {multiple}
    for coefficient in sorted(set(map(abs, poly.terms.values())), reverse=True):
        if len(found) < MAX_RADIXES:
            found |= {gcd(coefficient, other) for other in found}
    return sorted(found - {0, 1}, reverse=True)


def _factorings(assumed: Assumptions, dividend: Poly, divisor: Poly) -> Iterator[tuple[Poly, Poly]]:
    """Ways to write the divisor as a product of two positive factors."""
    yield divisor, ONE
    content = gcd(divisor.content, divisor.constant)
    for radix in radixes(dividend, content):
        if radix != divisor.value:
            yield number(radix), divisor.divided(radix)[0]
    if dividend.leaves.isdisjoint(divisor.leaves):
        return
    for factor in _symbolic_factors(divisor.divided(content)[0]):
        rest = divisor.exactly_divided(factor)
        if rest is not None and rest != ONE and is_nonnegative(assumed, factor - 1):
            yield factor, rest


def _symbolic_factors(poly: Poly) -> Iterator[Poly]:
    for atom in sorted(poly.atoms, key=lambda atom: atom.order):
        while (rest := poly.exactly_divided(single(atom))) is not None:
            poly = rest
            yield single(atom)
    if poly.degree > 1:
        yield from symbolic.factors(poly)
    elif poly.terms:
        yield poly


def high_part(assumed: Assumptions, poly: Poly, radix: Poly, thorough: bool = True) -> Poly | None:
    """`poly // radix`, for a positive radix, if that needs no new quotient."""
    size = radix.value
    for form in _spellings(assumed, poly):
        if size is None:
            high = _symbolic_high_part(assumed, form, radix)
        else:
            high = _constant_high_part(assumed, form, size, thorough)
        if high is not None:
            return high
    if size is not None and poly.quotients and (form := digits(assumed, poly)) != poly:
        for low in _low_parts(form, size):
            least, most = interval(assumed, low)
            if least // size == most // size:
                return from_digits(assumed, (form - low).divided(size)[0]) + least // size
    return None


def _spellings(assumed: Assumptions, poly: Poly) -> Iterator[Poly]:
    """Under `k % 4 == 0`, `k` is also `k // 4 * 4`."""
    yield poly
    for zero in assumed.zeros:
        for monomial, coefficient in zero.terms.items():
            if abs(coefficient) == 1 and monomial in poly.terms:
                yield poly.plus(zero, -poly.terms[monomial] * coefficient)
                break


def _low_parts(poly: Poly, radix: int) -> list[Poly]:
    """Sums that differ from `poly` by a multiple of `radix`, and may well be small."""
    given = {m: c for m, c in poly.terms.items() if c % radix}
    if all(0 < 2 * c <= radix for c in given.values()):
        return [Poly(given, poly.constant)]
    half = radix // 2
    choices = (
        given,
        {m: c % radix for m, c in given.items()},
        {m: (c + half) % radix - half for m, c in given.items()},
    )
    return list(dict.fromkeys([Poly(terms, poly.constant) for terms in choices]))


def _constant_high_part(
    assumed: Assumptions, poly: Poly, radix: int, thorough: bool
) -> Poly | None:
    # Known sums, symbolic ranges and nested quotients can make a sum narrower than its interval.
    subtle = assumed.sums or any(atom.nesting > 1 or atom in assumed.ends for atom in poly.atoms)
    for low in dict.fromkeys([*_low_parts(poly, radix), *[poly] * bool(assumed.sums)]):
        least, most = interval(assumed, low)
        if least // radix != most // radix:
            if not (thorough and subtle) or varies(
                value // radix for value in sampled(assumed, low)
            ):
                continue
            least, most = bounds(assumed, low)
        if least // radix == most // radix:
            return (poly - low).divided(radix)[0] + least // radix
    return None


def _symbolic_high_part(assumed: Assumptions, poly: Poly, radix: Poly) -> Poly | None:
    for high, low in dict.fromkeys([poly.divided(radix), (ZERO, poly)]):
        for carry in (0, -1, 1):
            rest = low - radix * carry
            if is_nonnegative(assumed, rest) and is_nonnegative(assumed, radix - rest - 1):
                return high + carry
    return None


def _merged(assumed: Assumptions, dividend: Poly, divisor: Poly) -> tuple[Poly, Poly, Poly] | None:
    """`(w, x, d)` such that the quotient is `w + x // d`, with an inner one of weight 1 merged."""
    residue = dividend.divided(divisor)[1]
    for inner in sorted(dividend.quotients, key=lambda atom: atom.order, reverse=True):
        weight = dividend.terms.get((inner,), 0)
        if inner.op is not Op.FLOORDIV or not is_nonnegative(assumed, inner.right - 1):
            continue
        if abs(weight) != 1:
            # The weight of `x // 3` in `x % 3 // 2` is 1 by accident: merging would hide the digit.
            part_of_digit = inner.left.terms and lowest_term(inner.left) in residue.terms
            if residue.terms.get((inner,)) != 1 or divisor.terms or part_of_digit:
                continue
        sign = -1 if weight == -1 else 1
        rest = dividend.plus(single(inner), -weight)
        if inner in rest.atoms:
            continue
        top = inner.left if sign > 0 else inner.right - inner.left - 1
        whole = single(inner) * ((weight - sign) // (divisor.value or 1))
        return whole, rest * inner.right + top, inner.right * divisor
    return None

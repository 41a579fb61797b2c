"""The equal sums that one normal form may be written as, the most natural first."""

from __future__ import annotations

from collections import Counter
from functools import partial, reduce

from tirlint.arith.assumptions import Assumptions
from tirlint.arith.digits import MAX_QUOTIENTS, from_digits, lowest_term, ratios, remainder_of
from tirlint.arith.polynomials import BinaryAtom, Extremum, Poly, Quotient, single
from tirlint.arith.ranges import atom_interval, digits, interval
from tirlint.ir import Op


def arrangements(assumed: Assumptions, poly: Poly, share: bool) -> list[Poly]:
    """With `share`, these include sums in which one quotient serves for `//` and `%` alike."""
    if not 0 < len(poly.quotients) <= MAX_QUOTIENTS:
        return [poly]
    poly = _without_mirror_images(assumed, poly)
    in_digits = digits(assumed, poly)
    bases = [in_digits, poly, _with_remainders(assumed, poly)] if share else [in_digits]
    backwards = [atom for atom in _by_constants(poly) if _runs_backwards(poly, atom)]
    if backwards and (share or len(poly.quotients) == 1):
        bases.insert(0, reduce(partial(_mirrored, assumed), backwards, poly))
    forms = []
    for base in dict.fromkeys(bases):
        natural = _with_natural_dividends(assumed, base)
        forms += [_absorbed(assumed, natural), _absorbed(assumed, base), base]
    return list(dict.fromkeys(forms))


def _mirrored(assumed: Assumptions, poly: Poly, atom: Quotient) -> Poly:
    """Respell a floor quotient by `x // d == -((d - 1 - x) // d)`."""
    whole, rest = (atom.right - atom.left - 1).divided(atom.right)
    image = assumed.operation(Quotient, atom.op, rest, atom.right)
    return poly.replaced(atom, -whole - single(image))


def _runs_backwards(poly: Poly, atom: Quotient) -> bool:
    """Whether this is how a rounded-up quotient shows: `x - x // 2` is `(x + 1) // 2`."""
    lowest, weight = lowest_term(atom.left), poly.terms.get((atom,), 0)
    descends = atom.left.terms[lowest] == atom.right.constant - 1
    return descends and weight < 0 and poly.terms.get(lowest) == -weight


def _without_mirror_images(assumed: Assumptions, poly: Poly) -> Poly:
    divisors = Counter(atom.right for atom in poly.quotients)
    for atom in _by_constants(poly):
        if divisors[atom.right] > 1:
            poly = min(poly, _mirrored(assumed, poly, atom), key=lambda form: len(form.quotients))
    return poly


def natural_dividend(assumed: Assumptions, dividend: Poly, divisor: Poly) -> Poly:
    """The dividend as it was likely written, up to multiples of the divisor.

    With `tx` below 1024, `bx * 256 + tx` over 384 comes from `bx * 1024 + tx`; and
    `x + x // 65 * 65` over 130 comes from `x % 65`.
    """
    modulus = divisor.value
    if modulus is None or modulus <= 0 or dividend.degree != 1:
        return dividend
    if dividend.quotients:
        plainer = digits(assumed, dividend).divided(modulus)[1]
        if len(plainer.terms) < len(dividend.terms):
            return from_digits(assumed, plainer)
    terms, span = dict(dividend.terms), 0
    for monomial in sorted(terms, key=lambda monomial: monomial[0].order, reverse=True):
        if monomial[0].nesting:
            continue
        if span and (span - terms[monomial]) % modulus == 0:
            terms[monomial] = span
        low, high = atom_interval(assumed, monomial[0])
        span = terms[monomial] * (high - low + 1)
    return Poly(terms, dividend.constant)


def _with_dividend(assumed: Assumptions, poly: Poly, atom: Quotient, dividend: Poly) -> Poly:
    """Respell a floor quotient with a dividend that differs by a multiple of the divisor."""
    if dividend == atom.left:
        return poly
    moved = (dividend - atom.left).divided(atom.right)[0]
    respelled = assumed.operation(Quotient, atom.op, dividend, atom.right)
    return poly.replaced(atom, single(respelled) - moved)


def _by_constants(poly: Poly) -> list[Quotient]:
    found = [q for q in poly.quotients if q.op is Op.FLOORDIV and q.right.value and q.left.terms]
    return sorted(found, key=lambda q: (-q.nesting, -q.right.constant, q.text))


def _with_natural_dividends(assumed: Assumptions, poly: Poly) -> Poly:
    for atom in _by_constants(poly):
        poly = _with_dividend(assumed, poly, atom, natural_dividend(assumed, atom.left, atom.right))
    return poly


def _absorbed(assumed: Assumptions, poly: Poly) -> Poly:
    """Move terms back under a quotient that has them too: `i + (i + v) // 7`."""
    for atom in _by_constants(poly):
        weight = poly.terms.get((atom,))
        if not weight:
            continue
        movable = {m: c // weight for m, c in poly if c % weight == 0}
        lowest = lowest_term(atom.left)
        reflected = movable.get(lowest) == -1
        if lowest in poly.terms and not reflected:
            continue
        constant = movable.get((), 0)
        if not reflected and (constant != -1 or not atom.left.constant):
            constant = 0
        moved = Poly({m: c for m, c in movable.items() if m in atom.left.terms}, constant)
        poly = _with_dividend(assumed, poly, atom, atom.left + moved * atom.right)
    return poly


def _with_remainders(assumed: Assumptions, poly: Poly) -> Poly:
    """Trade each quotient for its remainder, where that shortens the sum and repeats nothing."""
    for atom, ways in reversed(ratios(assumed, poly, interval)):
        for ratio in ways:
            weight = poly.split((atom,))[0].exactly_divided(-ratio[1])
            if weight is None:
                continue
            digit, value = remainder_of(assumed, atom, ratio)
            traded = poly + weight * (digit - value)
            repeats = any(inner in traded.atoms for inner in ratio[0].quotients)
            if _operations(traded) < _operations(poly) and not repeats:
                poly = traded
                break
    return poly


def _operations(poly: Poly) -> int:
    return sum(len(monomial) + (abs(c) != 1) for monomial, c in poly.terms.items())


def within_clamps(assumed: Assumptions, poly: Poly) -> Poly | None:
    """Move digits inside a clamp, if they recombine there with the digit that is clamped.

    max(x // 8 - 1, 0) * 8 + x % 8   ->   max(x - 8, x % 8)
    """
    clamps = [atom for atom in poly.atoms if isinstance(atom, Extremum)]
    if not clamps or not 0 < len(poly.quotients) <= MAX_QUOTIENTS:
        return None
    start = form = digits(assumed, poly)
    for clamp in sorted(clamps, key=lambda atom: atom.order):
        weight, rest = form.split((clamp,))
        if weight.terms or weight.constant < 0 or clamp in rest.atoms:
            continue
        arms, moved = [clamp.left * weight, clamp.right * weight], False
        for monomial, coefficient in rest.terms.items():
            term = Poly({monomial: coefficient})
            plain = from_digits(assumed, term)
            longer = [arm + plain for arm in arms]
            if sum(map(_divisions, longer)) < sum(map(_divisions, [*arms, plain])):
                arms, rest, moved = longer, rest - term, True
        if moved:
            form = rest + single(assumed.operation(Extremum, clamp.op, *arms))
    return None if form is start else form


def _divisions(poly: Poly) -> int:
    """The fewest div/mods that can spell `poly`."""
    below = [atom for atom in poly.atoms if isinstance(atom, BinaryAtom)]
    return len(poly.quotients) + sum([_divisions(a.left) + _divisions(a.right) for a in below])

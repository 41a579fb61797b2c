"""Bounds on a normal form. Each method gives a valid bound, and the tightest is kept."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from math import gcd

from tirlint.arith.assumptions import Assumptions
from tirlint.arith.digits import in_digits
from tirlint.arith.intervals import Interval, of_operator, product_of
from tirlint.arith.polynomials import (
    Atom,
    BinaryAtom,
    Extremum,
    LaneIndex,
    Opaque,
    Poly,
    Quotient,
    Remainder,
    Variable,
    number,
)
from tirlint.arith.samples import sampled
from tirlint.ir import Op

MAX_ELIMINATED = 10
MAX_STEPS = 48


def _own_interval(assumed: Assumptions, atom: Atom) -> Interval:
    match atom:
        case Variable():
            return atom.var.dtype.limits
        case LaneIndex():
            return 0, atom.lanes - 1
        case Opaque():
            return atom.bounds
        case Remainder(op=Op.FLOORDIV) if (radix := atom.right.value or 0) > 0:
            step = gcd(radix, atom.left.content)
            return atom.left.constant % step, radix - step + atom.left.constant % step
    assert isinstance(atom, BinaryAtom)
    found = of_operator(atom.operator, bounds(assumed, atom.left), bounds(assumed, atom.right))
    assert found is not None
    return found


def atom_interval(assumed: Assumptions, atom: Atom) -> Interval:
    found = assumed.intervals.get(atom)
    if found is None:
        known = assumed.ranges.get(atom)
        if known and type(atom) is Variable:
            found = known
        else:
            # A known sum may lead from the operands back to this atom.
            assumed.intervals[atom] = known or (-(1 << 256), 1 << 256)
            found = _own_interval(assumed, atom)
            if known:
                found = max(found[0], known[0]), min(found[1], known[1])
        assumed.intervals[atom] = found
    return found


def interval(assumed: Assumptions, poly: Poly) -> Interval:
    """Bounds that take the atoms as independent."""
    low = high = poly.constant
    for monomial, coefficient in poly.terms.items():
        least, most = assumed.intervals.get(monomial[0]) or atom_interval(assumed, monomial[0])
        for atom in monomial[1:]:
            least, most = product_of((least, most), atom_interval(assumed, atom))
        if coefficient < 0:
            least, most = most, least
        low += coefficient * least
        high += coefficient * most
    return low, high


def digits(assumed: Assumptions, poly: Poly) -> Poly:
    return in_digits(assumed, poly, interval)


def bounds(assumed: Assumptions, poly: Poly) -> Interval:
    if not _entangled(assumed, poly) and not any(_bears_on(known, poly) for known in assumed.sums):
        return interval(assumed, poly)
    low, high = -_ceiling(assumed, -poly), _ceiling(assumed, poly)
    return (low, high) if low <= high else interval(assumed, poly)  # Else there is no point at all.


def is_nonnegative(assumed: Assumptions, poly: Poly) -> bool:
    low, high = interval(assumed, poly)
    if low >= 0 or high < 0:
        return low >= 0
    return all(value >= 0 for value in sampled(assumed, poly)) and _ceiling(assumed, -poly) <= 0


def _entangled(assumed: Assumptions, poly: Poly) -> list[Atom]:
    """The atoms whose interval hides how they move with the other terms."""
    return [
        atom
        for monomial in poly.terms
        for atom in monomial
        if len(monomial) > 1 or isinstance(atom, BinaryAtom) or atom in assumed.ends
    ]


def _bears_on(known: Poly, poly: Poly) -> bool:
    """Whether `poly` has all the terms of a known sum, but for at most one without a quotient."""
    missing = known.terms.keys() - poly.terms.keys()
    if len(missing) >= min(len(known.terms), 2):
        return False
    return not any(atom.nesting and atom.inner for monomial in missing for atom in monomial)


def _ceiling(assumed: Assumptions, poly: Poly) -> int:
    """An upper bound."""
    return _BoundSearch(assumed).ceiling(poly, use_sums=bool(assumed.sums))


def _elimination_order(atom: Atom) -> tuple[object, ...]:
    return *atom.order[:2], atom.right.constant if isinstance(atom, Quotient) else 0, atom.text


@dataclass(slots=True)
class _BoundSearch:
    """One search for an upper bound. Once its steps are spent, it settles for intervals."""

    assumed: Assumptions
    steps: int = MAX_STEPS

    def ceiling(self, poly: Poly, use_sums: bool) -> int:
        if not poly.terms:
            return poly.constant
        content, known = poly.content, self.assumed.ceilings
        terms = poly.terms if content == 1 else {m: c // content for m, c in poly.terms.items()}
        key = Poly(terms), use_sums
        best = known.get(key)
        if best is None:
            best = interval(self.assumed, key[0])[1]
            if self.steps > 0 and self.assumed.budget.spend():
                self.steps -= 1
                known[key] = best  # For the case that the search comes back here.
                best = known[key] = min([best, *self._ceilings(*key)])
        return best * content + poly.constant

    def _ceilings(self, poly: Poly, use_sums: bool) -> Iterator[int]:
        if use_sums:
            yield from self._by_known_sums(poly)
        atoms = set(_entangled(self.assumed, poly))
        if not atoms or len(atoms) > MAX_ELIMINATED:
            return
        if len(poly.terms) > 1 and poly.quotients:
            yield interval(self.assumed, digits(self.assumed, poly))[1]
        for atom in sorted(atoms, key=_elimination_order, reverse=True):
            if (found := self._without(poly, atom, use_sums)) is not None:
                yield found
                return

    def _by_known_sums(self, poly: Poly) -> Iterator[int]:
        """Add a multiple of something non-negative that cancels a term, if the sum gets shorter."""
        for terms, constant in self.assumed.sums.items():
            if not _bears_on(terms, poly):
                continue
            multiples = set()
            for monomial, theirs in terms.terms.items():
                ours = poly.terms.get(monomial, 0)
                if ours * theirs < 0:
                    common = gcd(ours, theirs)
                    multiples.add((abs(theirs) // common, abs(ours) // common))
            for scale, times in multiples:
                rest = (poly * scale).plus(terms + constant, times)
                if len(rest.terms) < len(poly.terms) + (len(terms.terms) <= 2):
                    yield self.ceiling(rest, use_sums=False) // scale

    def _is_nonnegative(self, poly: Poly) -> bool:
        return interval(self.assumed, poly)[0] >= 0 or self.ceiling(-poly, use_sums=False) <= 0

    def _without(self, poly: Poly, atom: Atom, use_sums: bool) -> int | None:
        """A bound from putting the atom at whichever of its ends makes `poly` greater."""
        weight, rest = poly.split((atom,))
        if atom in weight.atoms:
            return None
        rising = self._is_nonnegative(weight)
        if not rising and not self._is_nonnegative(-weight):
            return None

        def at(value: Poly) -> int:
            return self.ceiling(rest + weight * value, use_sums)

        if isinstance(atom, Extremum):
            pick = min if rising == (atom.op is Op.MIN) else max
            return pick(at(atom.left), at(atom.right))
        if isinstance(atom, Quotient) and atom.op is Op.FLOORDIV:
            # For d > 0, x - d + 1 <= x // d * d <= x.
            if divisor := atom.right.value:
                step = gcd(divisor, atom.left.content)
                end = atom.left - atom.left.constant % step - (0 if rising else divisor - step)
                return self.ceiling(rest * divisor + weight * end, use_sums) // divisor
            times = weight.exactly_divided(atom.right)
            if times is not None and self._is_nonnegative(atom.right - 1):
                end = atom.left if rising else atom.left - atom.right + 1
                return self.ceiling(rest + times * end, use_sums)
        ends = self.assumed.ends.get(atom)
        if ends and ends[rising].terms:
            return at(ends[rising])
        return at(number(atom_interval(self.assumed, atom)[rising]))

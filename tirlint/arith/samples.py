"""A few points that the assumptions admit. One that contradicts a claim saves its proof.

They are a shortcut and no evidence: a wrong point could lose a proof, but never make one.
"""

from __future__ import annotations

from collections.abc import Iterator
from zlib import crc32

from tirlint.arith.assumptions import Assumptions, Condition, Constraint, Junction, memoized
from tirlint.arith.polynomials import Atom, BinaryAtom, LaneIndex, Opaque, Poly, Variable
from tirlint.ir import Op, build

COUNT = 40
USED = 10
SYMBOL_VALUES = (33, 1, 7, 64, 130)


class Sample:
    """Gives each atom a value when first asked. Sample 0 is the last point, and 1 the first."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.values: dict[Atom, int] = {}

    def value(self, poly: Poly) -> int:
        result, values = poly.constant, self.values
        for monomial, term in poly.terms.items():
            for atom in monomial:
                if atom not in values:
                    values[atom] = self._chosen(atom)
                term *= values[atom]
            result += term
        return result

    def satisfies(self, condition: Condition) -> bool:
        match condition:
            case Constraint(op, poly):
                return bool(build.INTEGER_OPS[op](self.value(poly), 0))
            case Junction(op, parts):
                return (all if op is Op.AND else any)([self.satisfies(part) for part in parts])
        return condition

    def _chosen(self, atom: Atom) -> int:
        if isinstance(atom, BinaryAtom):
            op, left, right = atom.operator, self.value(atom.left), self.value(atom.right)
            return build.INTEGER_OPS[op](left, right) if right or op in (Op.MIN, Op.MAX) else 0
        name = "" if isinstance(atom, Opaque) else atom.text
        luck = crc32(name.encode(), self.number * 977 + atom.inner) * 2_654_435_761 >> 24
        match atom:
            case Variable(ends=(first, last)):
                low, high = self.value(first), self.value(last)
            case LaneIndex():
                low, high = 0, atom.lanes - 1
            case Opaque():
                low, high = atom.bounds
            case _:
                assert isinstance(atom, Variable)
                return min(SYMBOL_VALUES[luck % len(SYMBOL_VALUES)], atom.var.dtype.limits[1])
        inside = low + luck // 4 % max(high - low + 1, 1)
        return (high, low, inside, inside)[self.number if self.number < 2 else luck % 4]


@memoized
def _samples(assumed: Assumptions) -> list[Sample]:
    if assumed.empty:
        return []
    if assumed.parent is None:
        return [Sample(number) for number in range(COUNT)]
    added = assumed.conditions[len(assumed.parent.conditions) :]
    return [sample for sample in _samples(assumed.parent) if all(map(sample.satisfies, added))]


def sampled(assumed: Assumptions, poly: Poly) -> Iterator[int]:
    """Some values that `poly` takes."""
    return (sample.value(poly) for sample in _samples(assumed)[:USED])


def varies(values: Iterator[int]) -> bool:
    first = next(values, None)
    return any(value != first for value in values)

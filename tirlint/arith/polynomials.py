"""The normal form: polynomials over variables, quotients, extrema and opaque values.

There is no remainder in it. `x % d` is `x - x // d * d`, so the digits of a fused index recombine
by plain addition. `digits.py` brings remainders back, for bounding and for writing.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count, product
from math import gcd
from operator import attrgetter

from tirlint.arith.intervals import Interval
from tirlint.ir import Division, Expr, Op, Var

INNERMOST = 1 << 20
REMAINDER_OF = dict(kind.value for kind in Division)
_serials = count()
_by_serial = attrgetter("serial")


class Atom:
    """A factor of a term. Atoms are interned, so they compare by identity.

    `outer` and `inner` are the depths of the outermost and innermost loop variable within. With
    `text`, they order atoms in a way that does not depend on which was met first.
    """

    __slots__ = ("inner", "leaves", "nesting", "outer", "serial", "text", "vector", "volatile")

    def __init__(self, text: str, *operands: Poly) -> None:
        below = [atom for operand in operands for atom in operand.atoms]
        self.serial = next(_serials)
        self.text = text
        self.outer: int = min([atom.outer for atom in below], default=INNERMOST + 1)
        self.inner: int = max([atom.inner for atom in below], default=0)
        self.nesting: int = max([atom.nesting + 1 for atom in below], default=0)
        self.vector: bool = any(atom.vector for atom in below)
        self.volatile: bool = any(atom.volatile for atom in below)  # It reads memory.
        self.leaves: frozenset[Atom] = frozenset(
            [leaf for atom in below for leaf in atom.leaves] or [self]
        )

    def __repr__(self) -> str:
        return self.text

    @property
    def order(self) -> tuple[int, int, str]:
        return self.inner, self.nesting, self.text


class Variable(Atom):
    """A symbol or, given its `depth` and its first and last value, a loop variable."""

    __slots__ = ("ends", "var")

    def __init__(self, var: Var, depth: int = 0, ends: tuple[Poly, Poly] | None = None) -> None:
        super().__init__(var.name)
        self.ends = ends
        self.var, self.vector = var, var.dtype.lanes > 1
        if depth:
            self.outer = self.inner = depth


class LaneIndex(Atom):
    """The position within a vector: `Ramp(b, s)` is `b + s * lane`."""

    __slots__ = ("lanes",)

    def __init__(self, lanes: int) -> None:
        super().__init__(f"lane{lanes}")
        self.lanes, self.vector = lanes, True
        self.outer = self.inner = INNERMOST


class Opaque(Atom):
    """A value that algebra cannot look into, such as a load."""

    __slots__ = ("bounds", "expr")

    def __init__(self, expr: Expr, bounds: Interval, volatile: bool) -> None:
        super().__init__("")
        self.text = f"~{self.serial:012}"
        self.expr, self.bounds, self.volatile = expr, bounds, volatile
        self.vector = expr.dtype.lanes > 1


class BinaryAtom(Atom):
    """`left op right`."""

    __slots__ = ("left", "op", "right")

    def __init__(self, op: Op, left: Poly, right: Poly) -> None:
        super().__init__(f"{op}({right}; {left})", left, right)
        self.op, self.left, self.right = op, left, right

    @property
    def operator(self) -> Op:
        """What computes it from its operands."""
        return REMAINDER_OF[self.op] if isinstance(self, Remainder) else self.op


class Quotient(BinaryAtom):
    """Floor division, unless the signs do not show that another kind agrees with it."""

    __slots__ = ()


class Remainder(BinaryAtom):
    """What the quotient with the same `op` and operands leaves."""

    __slots__ = ()


class Extremum(BinaryAtom):
    """A minimum or a maximum."""

    __slots__ = ()


Monomial = tuple[Atom, ...]


def monomial_order(monomial: Monomial) -> list[tuple[int, int, str]]:
    return sorted([atom.order for atom in monomial], reverse=True)


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    rest = list(monomial)
    for factor in factors:
        if factor not in rest:
            return None
        rest.remove(factor)
    return tuple(rest)


class Poly:
    """An immutable sum of terms, none with a zero coefficient, and a constant."""

    __slots__ = ("_atoms", "_hash", "constant", "terms")

    def __init__(self, terms: dict[Monomial, int], constant: int = 0) -> None:
        self.terms, self.constant = terms, constant
        self._hash: int | None = None
        self._atoms: tuple[Atom, ...] | None = None

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash((frozenset(self.terms.items()), self.constant))
        return self._hash

    def __eq__(self, other: object) -> bool:
        return type(other) is Poly and self.constant == other.constant and self.terms == other.terms

    def __repr__(self) -> str:
        terms = ["*".join([*sorted(map(repr, m)), str(c)]) for m, c in self.terms.items()]
        return " + ".join([*sorted(terms), str(self.constant)])

    def __iter__(self) -> Iterator[tuple[Monomial, int]]:
        """The terms, and the constant as the coefficient of the empty monomial."""
        yield from self.terms.items()
        if self.constant:
            yield (), self.constant

    def __add__(self, other: Poly | int) -> Poly:
        if isinstance(other, int):
            return Poly(self.terms, self.constant + other)
        return self.plus(other, 1)

    def __sub__(self, other: Poly | int) -> Poly:
        return self + -other if isinstance(other, int) else self.plus(other, -1)

    def __neg__(self) -> Poly:
        return self * -1

    def __mul__(self, other: Poly | int) -> Poly:
        if isinstance(other, int):
            if other in (0, 1):
                return self if other else ZERO
            return Poly({m: c * other for m, c in self.terms.items()}, self.constant * other)
        if not other.terms:
            return self * other.constant
        if not self.terms:
            return other * self.constant
        sums: dict[Monomial, int] = {}
        for (m, c), (n, d) in product(self, other):
            monomial = tuple(sorted(m + n, key=_by_serial))
            sums[monomial] = sums.get(monomial, 0) + c * d
        constant = sums.pop((), 0)
        return Poly({monomial: value for monomial, value in sums.items() if value}, constant)

    def plus(self, other: Poly, times: int) -> Poly:
        terms = self.terms.copy() if other.terms else self.terms
        for monomial, coefficient in other.terms.items():
            if value := terms.get(monomial, 0) + coefficient * times:
                terms[monomial] = value
            else:
                terms.pop(monomial, None)
        return Poly(terms, self.constant + other.constant * times)

    @property
    def value(self) -> int | None:
        return None if self.terms else self.constant

    @property
    def atoms(self) -> tuple[Atom, ...]:
        if self._atoms is None:
            self._atoms = tuple({atom: None for monomial in self.terms for atom in monomial})
        return self._atoms

    @property
    def leaves(self) -> frozenset[Atom]:
        return frozenset([leaf for atom in self.atoms for leaf in atom.leaves])

    @property
    def quotients(self) -> list[Quotient]:
        return [atom for atom in self.atoms if type(atom) is Quotient]

    @property
    def degree(self) -> int:
        return max(map(len, self.terms), default=0)

    @property
    def content(self) -> int:
        """The greatest common divisor of the coefficients, the constant aside."""
        return gcd(*self.terms.values())

    @property
    def volatile(self) -> bool:
        return any(atom.volatile for atom in self.atoms)

    def split(self, factors: Monomial) -> tuple[Poly, Poly]:
        """`(a, b)` such that this is `a * factors + b`, and no term of `b` has those factors."""
        multiple, rest = {}, {}
        for monomial, coefficient in self.terms.items():
            if factors[0] in monomial and (cofactor := _without(monomial, factors)) is not None:
                multiple[cofactor] = coefficient
            else:
                rest[monomial] = coefficient
        constant = multiple.pop((), 0)
        return Poly(multiple, constant), Poly(rest, self.constant)

    def replaced(self, atom: Atom, value: Poly) -> Poly:
        multiple, rest = self.split((atom,))
        if atom in multiple.atoms:
            multiple = multiple.replaced(atom, value)
        return rest + multiple * value

    def divided(self, divisor: Poly | int) -> tuple[Poly, Poly]:
        """`(q, r)` such that this is `q * divisor + r`, by long division."""
        if isinstance(divisor, Poly) and divisor.terms:
            return self._long_division(divisor)
        by = divisor if isinstance(divisor, int) else divisor.constant
        whole = {m: c // by for m, c in self.terms.items() if c // by}
        rest = {m: c % by for m, c in self.terms.items() if c % by}
        return Poly(whole, self.constant // by), Poly(rest, self.constant % by)

    def _long_division(self, divisor: Poly) -> tuple[Poly, Poly]:
        lead = max(divisor.terms, key=lambda monomial: (len(monomial), monomial_order(monomial)))
        whole, rest = ZERO, self
        while (step := rest.split(lead)[0].divided(divisor.terms[lead])[0]) != ZERO:
            whole, rest = whole + step, rest - step * divisor
        return whole, rest

    def exactly_divided(self, divisor: Poly | int) -> Poly | None:
        whole, rest = self.divided(divisor)
        return whole if rest == ZERO else None


ZERO = Poly({})
ONE = Poly({}, 1)


def number(value: int) -> Poly:
    return Poly({}, value)


def single(atom: Atom) -> Poly:
    return Poly({(atom,): 1})

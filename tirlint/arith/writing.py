"""From normal form to expressions: outermost variable first, constant last."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial, reduce
from math import gcd, lcm
from typing import NamedTuple

from tirlint import ir
from tirlint.arith.arranging import arrangements, natural_dividend, within_clamps
from tirlint.arith.assumptions import Assumptions
from tirlint.arith.costs import cost
from tirlint.arith.polynomials import (
    INNERMOST,
    ONE,
    REMAINDER_OF,
    ZERO,
    Atom,
    BinaryAtom,
    Extremum,
    LaneIndex,
    Monomial,
    Opaque,
    Poly,
    Quotient,
    Remainder,
    Variable,
    monomial_order,
    single,
)
from tirlint.arith.ranges import atom_interval, bounds, is_nonnegative
from tirlint.ir import Division, Expr, Op, build, trees
from tirlint.ir.expressions import divisions


class Unwritable(Exception):
    """This spelling needs a constant, a cast or an operator that is not safe here."""


class _Summand(NamedTuple):
    order: tuple[object, ...]
    factor: Expr
    coefficient: int


def _term_order(monomial: Monomial, coefficient: int) -> tuple[object, ...]:
    """A product stands where its innermost factor would: in `i * n`, `n` is only a stride."""
    lead = max(monomial, key=lambda atom: atom.order)
    correction = coefficient < 0 and lead.nesting > 0
    return correction, lead.outer, not lead.nesting, -abs(coefficient), monomial_order(monomial)


def _subtracts(expr: Expr) -> bool:
    """Whether a variable has a negative coefficient somewhere in `expr`."""
    for node in trees.walk(expr):
        match node:
            case ir.Binary(Op.SUB, _, right) if trees.variables(right):
                return True
            case ir.Binary(Op.MUL, _, ir.Const(by) | ir.Broadcast(ir.Const(by))) if by < 0:
                return True
            case ir.Ramp(_, ir.Const(by)) if by < 0:
                return True
    return False


def written(ways: Iterable[Callable[[], Expr]]) -> list[Expr]:
    """The results of the ways that can be written, cheapest first and otherwise in order."""
    found = []
    for way in ways:
        with suppress(Unwritable):
            found.append(way())
    return sorted(found, key=cost) if len(found) > 1 else found


class SumWriter:
    """Writes sums in one type, with one dialect's division."""

    def __init__(
        self,
        assumed: Assumptions,
        dtype: ir.DType,
        division: Division,
        share: bool,
        opaque: Callable[[Expr], Expr],
    ) -> None:
        self.assumed, self.division, self.share, self.opaque = assumed, division, share, opaque
        self.element, self.lanes = dtype.element, dtype.lanes
        # What has no opaque atom in it is written alike by every writer with these settings.
        key = ("written", dtype, division, share)
        self.shared: dict[Poly, list[Expr]] = assumed.answers.setdefault(key, {})
        self.own: dict[Poly, list[Expr]] = {}
        self.atoms: dict[Atom, Expr] = {}

    def forms(self, poly: Poly) -> list[Poly]:
        forms = arrangements(self.assumed, poly, self.share)
        if self.share and (moved := within_clamps(self.assumed, poly)):
            forms.append(moved)
        return forms

    def candidates(self, poly: Poly) -> list[Expr]:
        found = self.shared.get(poly) or self.own.get(poly)
        if found is None:
            self.own[poly] = []  # A form may hold a remainder of this very sum.
            found = written(partial(self.sum, form) for form in self.forms(poly))
            opaque = any(type(leaf) is Opaque for leaf in poly.leaves)
            (self.own if opaque else self.shared)[poly] = found
        return found

    def best(self, poly: Poly) -> Expr:
        if found := self.candidates(poly):
            return found[0]
        raise Unwritable

    def number(self, value: int) -> Expr:
        if not self.element.holds(value):
            raise Unwritable
        return ir.Const(value, self.element)

    def comparison(self, op: Op, form: Poly) -> Expr:
        """`form op 0`, with what is subtracted on the other side."""
        plus = Poly({m: c for m, c in form.terms.items() if c > 0})
        minus, constant = Poly(plus.terms) - Poly(form.terms), form.constant
        outer = [
            min([a.outer for a in side.atoms], default=INNERMOST + 2) for side in (plus, minus)
        ]
        if op is not Op.GE and outer[0] <= outer[1]:
            left, right = plus, minus - constant
        elif op is not Op.GE:
            left, right = minus, plus + constant
        elif plus.terms and minus.terms and constant in (0, -1):
            op, left, right = Op.LT if constant else Op.LE, minus, plus
        elif outer[1] < outer[0]:
            op, left, right = Op.LT, minus, plus + constant + 1
        else:
            op, left, right = Op.LE, minus - constant, plus
        return build.binary(op, self.sum(left), self.sum(right))

    def sum(self, poly: Poly) -> Expr:
        """`poly` as it is arranged."""
        if self.lanes > 1 and any(atom.vector for atom in poly.atoms):
            return self._vector_sum(poly)
        return self._joined(self._summands(poly), poly.constant)

    def _vector_sum(self, poly: Poly) -> Expr:
        lane = self.assumed.lane(self.lanes)
        varying = {
            m: c for m, c in poly.terms.items() if [a for a in m if a.vector] not in ([], [lane])
        }
        stride, base = (poly - Poly(varying)).split((lane,))
        summands = self._summands(Poly(varying))
        if stride == ZERO and not base.terms:
            return self._joined(summands, base.constant)
        affine = self.sum(base)
        if stride != ZERO:
            affine = build.ramp(affine, self.sum(stride), self.lanes)
        return self._joined([*summands, _Summand((), affine, 1)], 0)

    def _summands(self, poly: Poly) -> list[_Summand]:
        found = []
        if poly.degree > 1:
            while grouping := self._common_factor(poly):
                factor, scale, group = grouping
                poly -= group * factor * scale
                product = reduce(build.mul, [self.sum(p) for p in (group, factor) if p != ONE])
                first = min([_term_order(m, c) for m, c in (group * factor * scale).terms.items()])
                found.append(_Summand(first, product, scale))
        for monomial, coefficient in poly.terms.items():
            factors = sorted(monomial, key=lambda atom: (-atom.inner, -atom.nesting, atom.text))
            product = reduce(build.mul, [self.atom(atom) for atom in factors])
            found.append(_Summand(_term_order(monomial, coefficient), product, coefficient))
        return found

    def _common_factor(self, poly: Poly) -> tuple[Poly, int, Poly] | None:
        """A factor, a number and a sum, whose product is two or more of the terms of `poly`."""
        terms = Poly(poly.terms)
        uses = Counter(atom for monomial in terms.terms for atom in set(monomial))
        shared = [atom for atom, count in uses.items() if count > 1]
        if shared:
            atom = min(shared, key=lambda atom: (-uses[atom], atom.order))
            factor, group = single(atom), terms.split((atom,))[0]
            scale = gcd(group.content, group.constant)
        else:
            repeats = Counter(map(abs, terms.terms.values()))
            scale = max([c for c, count in repeats.items() if count > 1], default=1)
            if scale == 1:
                return None
            factor, group = ONE, Poly({m: c for m, c in terms if abs(c) == scale})
        if all(coefficient < 0 for _, coefficient in group):
            scale = -scale
        return factor, scale, group.divided(scale)[0]

    def _scaled(self, factor: Expr, coefficient: int) -> Expr:
        return factor if coefficient == 1 else build.mul(factor, self.number(coefficient))

    def _joined(self, summands: list[_Summand], constant: int) -> Expr:
        summands.sort(key=lambda summand: summand.order)
        first = next((summand for summand in summands if summand.coefficient > 0), None)
        if first is None and (constant or not summands):
            result, constant = self.number(constant), 0
        else:
            first = first or summands[0]
            result = self._scaled(first.factor, first.coefficient)
        for summand in summands:
            if summand is not first:
                term = self._scaled(summand.factor, abs(summand.coefficient))
                result = build.binary(Op.ADD if summand.coefficient > 0 else Op.SUB, result, term)
        if constant:
            op = Op.ADD if constant > 0 else Op.SUB
            result = build.binary(op, result, self.number(abs(constant)))
        return result

    def atom(self, atom: Atom) -> Expr:
        if type(atom) is Variable and atom.var.dtype == self.element:
            return atom.var
        if atom not in self.atoms:
            self.atoms[atom] = self._atom(atom)
        return self.atoms[atom]

    def _atom(self, atom: Atom) -> Expr:
        match atom:
            case LaneIndex():
                return build.ramp(self.number(0), 1, atom.lanes)
            case Extremum():
                return build.binary(atom.op, self.best(atom.left), self.best(atom.right))
            case Quotient():
                return self._divided(atom, atom.left)
            case Remainder():
                return self._remainder(atom)
        assert isinstance(atom, Variable | Opaque)
        leaf = atom.var if isinstance(atom, Variable) else self.opaque(atom.expr)
        same = leaf.dtype.element == self.element
        if not same and not self.element.holds(*atom_interval(self.assumed, atom)):
            raise Unwritable
        return build.cast(leaf, self.element.with_lanes(leaf.dtype.lanes))

    def _remainder(self, atom: Remainder) -> Expr:
        dividends = [atom.left]
        if atom.op is Op.FLOORDIV and atom.right.value:
            reduced = atom.left.divided(atom.right)[1]
            natural = natural_dividend(self.assumed, reduced, atom.right)
            dividends = list(dict.fromkeys([natural, atom.left, reduced]))
        if found := written(partial(self._divided, atom, dividend) for dividend in dividends):
            return found[0]
        raise Unwritable

    def _divided(self, atom: BinaryAtom, dividend: Poly) -> Expr:
        kind, shift = atom.op, 0
        if kind is Op.FLOORDIV and self.division is not Division.FLOOR:
            kind = self.division.value[0]
            if not is_nonnegative(self.assumed, atom.right - 1):
                raise Unwritable
            if kind is Op.TRUNCDIV and not is_nonnegative(self.assumed, dividend):
                shift = self._shift_to_nonnegative(dividend, atom.right)
        elif kind is not self.division.value[0] and self.division is not Division.FLOOR:
            raise Unwritable
        divisor = self.best(atom.right)
        for left in self.candidates(dividend + atom.right * shift):
            if _overflows_in_tvm(left, divisor):
                continue
            if isinstance(atom, Quotient):
                result = build.binary(kind, left, divisor)
                return build.sub(result, self.number(shift)) if shift else result
            if not _subtracts(left):  # TVM compiles `(13 - i) % 3` wrongly.
                return build.binary(REMAINDER_OF[kind], left, divisor)
        raise Unwritable

    def _shift_to_nonnegative(self, dividend: Poly, divisor: Poly) -> int:
        """How many times to add the divisor so that truncating division floors."""
        low = bounds(self.assumed, dividend)[0]
        if divisor.terms or low < self.element.limits[0] // 4:
            raise Unwritable
        return -(low // divisor.constant)


def _overflows_in_tvm(dividend: Expr, divisor: Expr) -> bool:
    """TVM refuses `x % a // b` if a common multiple of `a` and `b` overflows their type."""
    by = build.int_value(divisor)
    if by is None or not isinstance(dividend, ir.Binary) or dividend.op not in ir.REMAINDERS:
        return False
    return lcm(by, build.int_value(dividend.right) or 1) > dividend.dtype.limits[1]


def is_printable(expr: Expr, division: Division) -> bool:
    """Whether `expr` divides only as the dialect can, and in no form that TVM gets wrong."""
    native = division.value + (Division.TRUNCATING.value if division is Division.FLOOR else ())
    for node in divisions(expr):
        miscompiled = node.op is Op.FLOORMOD and _subtracts(node.left)
        if node.op not in native or miscompiled or _overflows_in_tvm(node.left, node.right):
            return False
    return True

"""Which operations of an expression may overflow or divide by zero."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tirlint import ir
from tirlint.arith.assumptions import Assumptions, Condition
from tirlint.arith.conditions import comparison, decided
from tirlint.arith.polynomials import Atom, Poly
from tirlint.arith.ranges import atom_interval, is_nonnegative
from tirlint.arith.reading import bounds_of, operands, rough_bounds, value_of
from tirlint.ir import Expr, Op
from tirlint.ir.evaluate import MAY_TRAP

_GROWING = frozenset({Op.ADD, Op.SUB, Op.MUL}) | ir.QUOTIENTS

MAX_COMPARED = 64
"""How many of the old values a new one is tried against."""

WIDEST_SIZED = 1 << 24
UNBOUNDED = 1 << 30
"""A range this wide comes from a type, as that of a loop up to a loaded value does."""


class Risk(NamedTuple):
    """`node` may fault. `side` is 1 above, -1 below, 0 for a divisor."""

    assumed: Assumptions
    node: ir.Binary | ir.Ramp
    side: int

    @property
    def value(self) -> Poly:
        divides = isinstance(self.node, ir.Binary) and not self.side
        return value_of(self.assumed, self.node.right if divides else self.node)  # type: ignore[union-attr]

    @property
    def safety(self) -> Condition:
        if not self.side:
            return comparison(Op.NE, self.value)
        limit = self.node.dtype.limits[self.side > 0]
        return comparison(Op.LE if self.side > 0 else Op.GE, self.value - limit)

    @property
    def reason(self) -> str:
        if not self.side:
            return "a divisor may be zero"
        reach = bounds_of(self.assumed, self.node)[self.side > 0]
        return f"a subexpression may reach {reach}, beyond {self.node.dtype.element}"


def evaluated(assumed: Assumptions, expr: Expr) -> Iterator[tuple[Assumptions, Expr]]:
    """Each distinct operation, with the assumptions under which it is evaluated."""
    stack, seen = [(assumed, expr)], set()
    while stack:
        where, node = item = stack.pop()
        if type(node) is not ir.Var and type(node) is not ir.Const and item not in seen:
            seen.add(item)
            if not where.empty:
                yield item
                stack += operands(where, node)


def risks(assumed: Assumptions, expr: Expr) -> Iterator[Risk]:
    """The faults that bounds do not rule out."""
    for where, node in evaluated(assumed, expr):
        if not isinstance(node, ir.Binary | ir.Ramp) or not node.dtype.is_integer:
            continue
        if isinstance(node, ir.Binary) and node.op in MAY_TRAP:
            risk = Risk(where, node, 0)
            if decided(where, risk.safety) is not True:
                yield risk
        grows = isinstance(node, ir.Ramp) or node.op in _GROWING
        if grows and node.dtype.is_index and not node.dtype.holds(*rough_bounds(where, node)):
            (low, high), (least, most) = bounds_of(where, node), node.dtype.limits
            if low < least:
                yield Risk(where, node, -1)
            if high > most:
                yield Risk(where, node, 1)


def was_taken(risk: Risk, assumed: Assumptions, old: Expr) -> bool:
    """Whether `old` faults wherever this does, because it computes the same value or a greater."""
    here, value = risk.assumed, risk.value
    nodes = [node for where, node in evaluated(assumed, old) if where in here.enclosing()]
    if not risk.side:
        divisors = [n.right for n in nodes if isinstance(n, ir.Binary) and n.op in MAY_TRAP]
        return any(value_of(here, divisor) in (value, -value) for divisor in divisors)
    bits = risk.node.dtype.bits
    values = [value_of(here, n) for n in nodes if n.dtype.is_index and n.dtype.bits <= bits]
    return value in values or any(
        is_nonnegative(here, (other - value) * risk.side)
        for other in list(dict.fromkeys(values))[:MAX_COMPARED]
        if other.terms
    )


def is_concrete(risk: Risk) -> bool:
    """Whether a risk is there at the sizes stated, and not only for a huge value of a symbol."""
    if not risk.side:
        return not risk.value.terms
    return all(_is_sized(risk.assumed, atom) for atom in risk.value.leaves)


def _is_sized(assumed: Assumptions, atom: Atom) -> bool:
    low, high = atom_interval(assumed, atom)
    if high - low <= WIDEST_SIZED:
        return True
    if atom in assumed.ends:
        return all(_is_sized(assumed, leaf) for end in assumed.ends[atom] for leaf in end.leaves)
    return atom.inner > 0 and high - low < UNBOUNDED

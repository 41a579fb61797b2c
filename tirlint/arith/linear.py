"""An index as a sum of scaled atoms."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tirlint import ir
from tirlint.arith import Facts
from tirlint.ir import Expr, Op, build, trees
from tirlint.ir.expressions import Term


def is_product(atom: Expr) -> bool:
    """A split into a fixed number of parts has a symbol for its stride."""
    return isinstance(atom, ir.Binary) and atom.op is Op.MUL


def written_terms(expr: Expr) -> tuple[list[Term], int]:
    """Its linear form. Quotients and remainders, the digits of a fused loop, are kept whole."""
    names: dict[object, ir.Var] = {}
    hidden = {
        node: names.setdefault(trees.key(node), ir.Var("digit", node.dtype))
        for node in trees.find(ir.Binary, expr)
        if node.op in ir.DIVMODS
    }
    digits = {name: node for node, name in hidden.items()}
    linear = Facts().linear(trees.substitute(expr, hidden))
    terms = [(trees.substitute(atom, digits), scale) for atom, scale in linear.terms]
    return terms, linear.constant


def term_range(terms: Sequence[Term], facts: Facts) -> tuple[int, int]:
    """The least and the greatest value of the sum, taking its atoms as independent."""
    ends = [sorted(end * scale for end in facts.bounds(atom)) for atom, scale in terms]
    return sum(low for low, _ in ends), sum(high for _, high in ends)


def sum_of(terms: Iterable[Term]) -> Expr:
    return build.total(build.mul(atom, scale) for atom, scale in terms)


def slope(terms: Iterable[Term], var: ir.Var) -> int | None:
    """How far the sum moves with each step of the variable, or None if that varies."""
    moving = [term for term in terms if var in trees.variables(term[0])]
    return sum(scale for _, scale in moving) if all(atom is var for atom, _ in moving) else None

"""One expression as it is written: its terms, its factors, its literals and its size."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from tirlint import ir
from tirlint.arith import Facts
from tirlint.ir import Expr, Op, build, trees

Term = tuple[Expr, int]
"""An atom and its scale."""


def operands(expr: ir.Node) -> list[Expr]:
    return [child for child in trees.children(expr) if isinstance(child, Expr)]


def label_of(node: ir.Node) -> tuple[object, ...]:
    """All that tells it from another node with the same children."""
    return type(node), *(getattr(node, name) for name in trees.PLAIN_FIELDS[type(node)])


def size_of(expr: ir.Node) -> int:
    return sum(1 for _ in trees.walk(expr))


def divides(*roots: ir.Node) -> bool:
    """Whether they hold a quotient or a remainder."""
    return any(node.op in ir.DIVMODS for node in trees.find(ir.Binary, *roots))


def between(value: Expr, start: Expr | int, stop: Expr | int) -> list[Expr]:
    """The two tests of `start <= value < stop`."""
    return [build.le(start, value), build.lt(value, stop)]


def within(value: Expr, count: Expr | int) -> list[Expr]:
    return between(value, 0, count)


def all_within(values: Iterable[Expr], counts: Iterable[Expr]) -> list[Expr]:
    return [test for pair in zip(values, counts, strict=True) for test in within(*pair)]


def unbroadcast(expr: Expr) -> Expr:
    return expr.value if type(expr) is ir.Broadcast else expr


def literal(expr: Expr) -> ir.Const | None:
    """The number that stands in every lane, if it is written as one."""
    value = unbroadcast(expr)
    return value if type(value) is ir.Const else None


def is_literal_zero(expr: Expr) -> bool:
    """`0.000000f` counts, although it may be a tiny number: a fix must say so."""
    value = literal(expr)
    return value is not None and value.value == 0


def bare(expr: Expr) -> Expr:
    """The value inside any casts and broadcasts, which keep a zero."""
    while type(expr) is ir.Cast or type(expr) is ir.Broadcast:
        expr = expr.value
    return expr


def is_zero(expr: Expr) -> bool:
    return is_literal_zero(bare(expr))


def factors(expr: Expr) -> list[Expr]:
    found, stack = [], [expr]
    while stack:
        node = bare(part := stack.pop())
        if type(node) is ir.Binary and node.op is Op.MUL:
            stack += [node.right, node.left]
        else:
            found.append(part)
    return found


def addends(expr: Expr) -> Iterator[Term]:
    """The terms of a sum as written, each with its sign."""
    stack = [(expr, 1)]
    while stack:
        term, sign = stack.pop()
        if type(term) is ir.Binary and term.op in (Op.ADD, Op.SUB):
            stack += [(term.right, sign if term.op is Op.ADD else -sign), (term.left, sign)]
        else:
            yield term, sign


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

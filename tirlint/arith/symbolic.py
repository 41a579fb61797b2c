"""The algebra that our own terms lack. Only this module imports sympy."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from tirlint import ir, syntax
from tirlint.arith.polynomials import ONE, ZERO, Poly, single
from tirlint.ir import Expr, Op, build


def factors(poly: Poly) -> list[Poly]:
    """The irreducible factors that are not constant: `n*m + n + m + 1` has `n + 1` and `m + 1`."""
    import sympy

    atoms = sorted(poly.atoms, key=lambda atom: atom.order)
    powers = {tuple(map(monomial.count, atoms)): coefficient for monomial, coefficient in poly}
    found = []
    for factor, _ in sympy.Poly(powers, *sympy.symbols(f"x:{len(atoms)}")).factor_list()[1]:
        ours = ZERO
        for exponents, coefficient in factor.terms():
            term = ONE * int(coefficient)
            for atom, exponent in zip(atoms, exponents, strict=True):
                for _ in range(exponent):
                    term *= single(atom)
            ours += term
        found.append(ours)
    return found


def formula(terms: Sequence[tuple[int, tuple[Expr, ...]]]) -> str:
    """A count, given as a sum of numbers times products, collected and in Python's syntax.

    Counts and extents are not negative, so every kind of division is written as Python's.
    """
    import sympy

    def collected(value: Any) -> str:
        expanded = sympy.expand(value)
        return min(str(expanded), str(sympy.factor(expanded)), key=len)

    def converted(expr: Expr) -> Any:
        match expr:
            case ir.Const(value):
                return sympy.Integer(value)
            case ir.Cast(value):
                return converted(value)
            case ir.Binary(Op.ADD | Op.SUB | Op.MUL as op, left, right):
                return build.INTEGER_OPS[op](converted(left), converted(right))
            case ir.Binary(op, left, right) if op in ir.DIVMODS or op in (Op.MIN, Op.MAX):
                # These stay names: sympy's own `Mod` is unsound, and its `floor` is not Python.
                a, b = collected(converted(left)), collected(converted(right))
                if op not in ir.DIVMODS:
                    return sympy.Symbol(f"{op}({a}, {b})")
                a, b = (x if x.isidentifier() or x.isdigit() else f"({x})" for x in (a, b))
                return sympy.Symbol(f"({a} {'//' if op in ir.QUOTIENTS else '%'} {b})")
        return sympy.Symbol(expr.name if isinstance(expr, ir.Var) else f"({syntax.show(expr)})")

    return collected(sum(sympy.Mul(number, *map(converted, product)) for number, product in terms))


_OPERATORS: dict[str, Callable[..., Any]] = {
    Op.ADD: operator.add, Op.SUB: operator.sub, Op.MUL: operator.mul, Op.DIV: operator.truediv,
    "fma": lambda a, b, c: a * b + c,
}  # fmt: skip


class Formula(NamedTuple):
    """`name` is an operator, a function, `number`, or `atom` for the unknown of that number."""

    name: str
    operands: tuple[Formula, ...] = ()
    value: int | float = 0


def identical(
    first: Formula, second: Formula, equal: Iterable[tuple[int, int]], modulus: int | None
) -> bool:
    """Whether they agree for all values of the atoms, of which these pairs are equal.

    Values are integers under the modulus, or else real numbers and no divisor is zero.
    """
    import numpy as np

    classes: dict[int, frozenset[int]] = {}
    for pair in equal:
        merged = frozenset(pair).union(*(classes.get(atom, ()) for atom in pair))
        classes.update(dict.fromkeys(merged, merged))

    def value(formula: Formula, atom: Callable[[int], Any], number: Any, exp: Any) -> Any:
        if formula.name == "atom":
            return atom(min(classes.get(int(formula.value), [int(formula.value)])))
        if formula.name == "number":
            return number(formula.value)
        operands = [value(operand, atom, number, exp) for operand in formula.operands]
        if formula.name in ("exp", "sigmoid"):
            return exp(operands[0]) if formula.name == "exp" else 1 / (1 + exp(-operands[0]))
        return _OPERATORS[formula.name](*operands)

    # One point tells most apart, and sooner than sympy is loaded.
    if modulus:
        a, b = (value(x, lambda n: 7919 * n * n + 31, int, None) for x in (first, second))
        if (a - b) % modulus:
            return False
    else:
        with np.errstate(all="ignore"):
            a, b = (
                value(x, lambda n: np.sin(n + 1.0), np.float64, np.exp) for x in (first, second)
            )
            if abs(a - b) > 1e-6 * (1 + abs(a)):
                return False
    import sympy

    def converted(formula: Formula) -> Any:
        symbol = partial(sympy.Symbol, real=True)
        return value(formula, lambda n: symbol(f"x{n}"), sympy.Rational, sympy.exp)

    difference = converted(first) - converted(second)
    if modulus:
        parts = sympy.expand(difference).as_coefficients_dict()
        return all(coefficient % modulus == 0 for coefficient in map(int, parts.values()))
    if difference.has(sympy.zoo, sympy.nan):
        return False
    numerator, _ = sympy.together(sympy.expand(difference)).as_numer_denom()
    return bool(sympy.expand(numerator) == 0)

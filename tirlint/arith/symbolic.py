"""The algebra on symbolic extents that our own terms lack. Only this module imports sympy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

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

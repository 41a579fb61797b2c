"""The algebra on symbolic extents that our own terms lack. Only this module imports sympy."""

from __future__ import annotations

from tirlint.arith.terms import ONE, ZERO, Poly, single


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

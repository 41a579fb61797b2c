"""Simplify one index or guard that is given as text."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

from tirlint import ir, syntax
from tirlint.arith import Facts, cost, too_large
from tirlint.arith.costs import MAX_NODES
from tirlint.errors import InputError, TirlintError
from tirlint.ir import Expr, Op, build, trees
from tirlint.limits import allow_deep_trees
from tirlint.source import start_of

Ranges = Mapping[str, tuple[int | str, int | str]]
"""Each variable's half-open range. A bound is a number, or an expression of earlier variables."""

MAX_STEPS = 12


@dataclass(frozen=True, slots=True)
class Explanation:
    text: str
    reason: str


def simplify(text: str, ranges: Ranges) -> str:
    """The cheapest known form of an int32 index or guard in TVMScript syntax.

    >>> simplify("(i * m + j) // m", {"m": (1, 129), "i": (0, 8), "j": (0, "m")})
    'i'
    """
    facts, expr = _read(text, ranges)
    return text if too_large(expr) else _shown(facts.normalized(expr))


def explain(text: str, ranges: Ranges) -> Explanation:
    """What `simplify` returns, and why it is equal."""
    facts, old = _read(text, ranges)
    if too_large(old):
        return Explanation(text, f"Not analysed: it has more than {MAX_NODES:,} nodes.")
    new = facts.normalized(old)
    before, after = cost(old), cost(new)
    lines = [
        f"div/mods: {before.divmods} -> {after.divmods}, "
        f"multiplies: {before.multiplies} -> {after.multiplies}, "
        f"other operations: {before.adds} -> {after.adds}"
    ]
    if trees.same(old, new):
        lines.append("No cheaper form is known.")
    elif old.dtype.kind == "bool":
        lines += ["Within the ranges:", *islice(_clause_steps(facts, old), MAX_STEPS)]
        lines.append("A clause that the others imply is dropped.")
    elif steps := list(islice(_term_steps(facts, old), MAX_STEPS)):
        lines += ["Within the ranges, and since x % d = x - x // d * d:", *steps]
        lines.append("The terms add up to the result.")
    else:
        lines.append("Like terms are collected.")
    if unranged := [var.name for var in trees.variables(old) if var.name not in ranges]:
        lines.append(f"With no range, and so taken as any int32: {', '.join(unranged)}.")
    if (fits := facts.fits(old)).refuted:
        where = ", ".join(f"{var.name} = {value}" for var, value in fits.witness.items())
        lines.append(f"The input is not defined everywhere: {fits.reason} ({where or 'always'}).")
    return Explanation(_shown(new), "\n".join(lines))


def _read(text: str, ranges: Ranges) -> tuple[Facts, Expr]:
    if not (isinstance(text, str) and isinstance(ranges, Mapping)):
        raise TirlintError("expected an expression as text, and a mapping from names to ranges")
    allow_deep_trees()
    facts, variables = Facts(), dict[str, ir.Var]()
    for name, ends in ranges.items():
        if not (isinstance(name, str) and name.isidentifier()):
            raise TirlintError(f"{name!r} is not a variable's name")
        if not (isinstance(ends, tuple | list) and len(ends) == 2):
            raise TirlintError(f"the range of {name} must be a pair (low, high), not {ends!r}")
        start, stop = (_bound(name, end, variables) for end in ends)
        if facts.bounds(build.sub(stop, start))[1] <= 0:
            raise TirlintError(f"the range of {name}, from {ends[0]} up to {ends[1]}, is empty")
        if name in variables:
            raise TirlintError(f"the range of {name} must come before any bound that names it")
        variables[name] = ir.Var(name, ir.INT32)
        facts = facts.with_range(variables[name], start, stop)
    expr = syntax.parse_expression(text, variables)
    if not (expr.dtype.is_integer or expr.dtype.kind == "bool"):
        raise InputError(f"expected an index or a condition, but this is a {expr.dtype}")
    for node in trees.find(ir.Binary, expr):
        if node.op in ir.DIVMODS and build.int_value(node.right) == 0:
            raise InputError("division by zero", start_of(node.span))
    return facts, expr


def _bound(name: str, end: int | str, variables: dict[str, ir.Var]) -> Expr:
    if type(end) is int and abs(end) < 2**31:
        return build.const(end)
    try:
        bound = syntax.parse_expression(str(end), variables)
    except InputError as error:
        raise TirlintError(f"in the range of {name}, {end!r}: {error}") from error
    low, high = ir.INT32.limits
    if not bound.dtype.is_index or not low <= (build.int_value(bound) or 0) <= high + 1:
        raise TirlintError(f"in the range of {name}, {end!r} is not an int32")
    variables.update({var.name: var for var in trees.variables(bound)})
    return bound


def _shown(expr: Expr) -> str:
    if isinstance(expr, ir.Const):
        return str(bool(expr.value) if expr.dtype == ir.BOOL else expr.value)
    return syntax.show(expr)


def _term_steps(facts: Facts, expr: Expr) -> Iterator[str]:
    for term in trees.joined_by(expr, Op.ADD, Op.SUB):
        if all(node.op in (Op.ADD, Op.SUB, Op.MUL) for node in trees.find(ir.Binary, term)):
            continue
        if not trees.same(total := facts.linear(term).expr(), term):
            yield f"  {_shown(term)}  =  {_shown(total)}"


def _clause_steps(facts: Facts, expr: Expr) -> Iterator[str]:
    for clause in trees.joined_by(expr, Op.AND, Op.OR):
        yield f"  {_shown(clause)}  is  {_shown(facts.normalized(clause))}"

"""Identities between two values, such as `exp(a - b) == exp(a) / exp(b)`, decided by sympy.

They hold for wrapping integers, and for floats that are taken as real numbers. Each value is
spelled out down to its *atoms*: inputs, reductions and operations that have no algebra. Atoms that
are proved equal become one symbol.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import islice
from math import isfinite
from typing import NamedTuple

from tirlint import ir
from tirlint.arith import sets, symbolic
from tirlint.arith.sets import Map, Set
from tirlint.arith.symbolic import Formula
from tirlint.ir import Op
from tirlint.proof.equivalence.lockstep import Lockstep
from tirlint.proof.equivalence.terms import (
    Apply,
    Choice,
    Number,
    Read,
    Source,
    Term,
    may_be_unwritten,
)

MAX_CASES = 32
MAX_OPERATIONS = 60

_OF_INTEGERS = frozenset({Op.ADD, Op.SUB, Op.MUL})
_OF_REALS = _OF_INTEGERS | {Op.DIV, "exp", "sigmoid", "fma"}


class _Operation(NamedTuple):
    name: str
    operands: tuple[_Tree, ...]


_Tree = _Operation | Source | int | float


class Algebra:
    def __init__(self, lockstep: Lockstep) -> None:
        self._lockstep = lockstep

    def __call__(self, old: Term, new: Term, pairs: Map) -> None:
        roots = [x for x in (old, new) if type(x) is Apply and self._has_algebra(x, x.dtype)]
        if not roots:
            self._lockstep.fail(old, new, pairs)
        dtype = roots[0].dtype
        numbers = [root.value for root in (old, new) if type(root) is Number]
        if numbers and not dtype.is_float and not dtype.holds(*numbers):  # It was widened.
            self._lockstep.fail(old, new, pairs)
        ends = pairs.domain_map().flatten_domain(), pairs.range_map().flatten_domain()
        both = (Source(ends[0], old), Source(ends[1], new))
        cases = list(islice(self._all(both, ends[0].domain(), dtype), MAX_CASES + 1))
        if len(cases) > MAX_CASES or not all(self._agree(*case, dtype) for case in cases):
            self._lockstep.fail(old, new, pairs)

    def _has_algebra(self, term: Apply, dtype: ir.DType) -> bool:
        if term.dtype != dtype or dtype.kind == "bool":
            return False
        if dtype.is_float:
            return self._lockstep.real and term.operator in _OF_REALS
        return term.operator in _OF_INTEGERS

    def _all(
        self, values: tuple[Source, ...], goals: Set, dtype: ir.DType, depth: int = 0
    ) -> Iterator[tuple[Set, tuple[_Tree, ...]]]:
        """Parts of the goals, on each of which every value has one spelling."""
        if not values:
            yield goals, ()
            return
        for part, first in self._spellings(values[0], goals, dtype, depth):
            for rest, others in self._all(values[1:], part, dtype, depth):
                yield rest, (first, *others)

    def _spellings(
        self, value: Source, goals: Set, dtype: ir.DType, depth: int
    ) -> Iterator[tuple[Set, _Tree]]:
        at = value.at.intersect_domain(goals)
        if at.is_empty():
            return
        cases: list[Source] = []
        match term := value.term:
            case Number(number) if isfinite(number):
                yield at.domain(), number
                return
            case Choice(taken, then, otherwise):
                cases = [Source(at.intersect_range(taken), then)]
                cases += [Source(at.subtract_range(taken), otherwise)]
            case Read() if depth < MAX_OPERATIONS and not value.accumulates:
                cases = [x._replace(at=at.apply_range(x.at)) for x in term.sources]
            case Apply() if self._has_algebra(term, dtype) and not value.accumulates:
                operands = tuple(Source(at, operand) for operand in term.operands)
                for part, trees in self._all(operands, at.domain(), dtype, depth + 1):
                    yield part, _Operation(str(term.operator), trees)
                return
        for case in cases:
            yield from self._spellings(case, goals, dtype, depth + 1)
        if not cases:
            yield at.domain(), Source(at, term)

    def _agree(self, goals: Set, trees: tuple[_Tree, ...], dtype: ir.DType) -> bool:
        olds, news = list[Source](), list[Source]()
        old, new = _formula(trees[0], olds, goals), _formula(trees[1], news, goals)
        if len(olds) + len(news) > MAX_OPERATIONS:
            return False
        same = sets.coalesced(goals).identity()
        equal = [
            (a, len(olds) + b)
            for a, first in enumerate(olds)
            for b, second in enumerate(news)
            if not self._lockstep.failure(
                partial(self._lockstep.through, first, second, same, self)
            )
        ]
        matched = {number - len(olds) for _, number in equal}
        if any(may_be_unwritten(x.term) for at, x in enumerate(news) if at not in matched):
            return False  # It might cancel, but NaN does not.
        modulus = None if dtype.is_float else 1 << dtype.bits
        return symbolic.identical(old, _renumbered(new, len(olds)), equal, modulus)


def _formula(tree: _Tree, atoms: list[Source], goals: Set) -> Formula:
    """Its atoms are added to the list."""
    if isinstance(tree, _Operation):
        return Formula(tree.name, tuple(_formula(x, atoms, goals) for x in tree.operands))
    if not isinstance(tree, Source):
        return Formula("number", value=tree)
    at = tree.at.intersect_domain(goals)
    for number, atom in enumerate(atoms):
        if atom.term is tree.term and atom.at.is_equal(at):
            return Formula("atom", value=number)
    atoms.append(Source(at, tree.term))
    return Formula("atom", value=len(atoms) - 1)


def _renumbered(formula: Formula, first: int) -> Formula:
    if formula.name == "atom":
        return formula._replace(value=formula.value + first)
    return formula._replace(operands=tuple(_renumbered(x, first) for x in formula.operands))

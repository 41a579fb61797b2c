"""Tries an expression at a few iterations, which spares most proofs that it never changes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import compress
from random import Random

from tirlint import ir
from tirlint.analysis.cost.counts import DEFAULT_SIZE
from tirlint.analysis.guards.choices import Choice, tests
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Access, Site
from tirlint.analysis.structure import memoized
from tirlint.ir import Expr, build, trees
from tirlint.ir.evaluate import evaluate_all
from tirlint.ir.loops import literal_extent

COUNT = 48

_Column = Sequence[int]
"""A value for each sample."""

_NOWHERE: _Column = [0] * COUNT
_WHOLE = 1 << 20


class Samples:
    """The last iteration, the first, and others that are often at a loop's ends.

    Get it by `kernel.shared(Samples)`.
    """

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel

    def seen_both_ways(self, choice: Choice) -> set[Expr]:
        """The tests in it that are true at one iteration and false at another."""
        reached = self._where(self._reach(choice.site), choice.inside)
        columns = {test: self._values(test) or () for test in tests(choice.condition)}
        return {test for test, column in columns.items() if len({*compress(column, reached)}) > 1}

    def seen_at(self, access: Access, expr: Expr) -> set[int]:
        """Some of the values that it has where the access runs."""
        reached = self._where(self._reach(access.site), (x.condition for x in access.guards))
        return {*compress(self._values(expr) or (), reached)}

    def _where(self, reached: _Column, conditions: Iterable[Expr]) -> _Column:
        for condition in conditions:
            reached = list(map(min, reached, self._values(condition) or _NOWHERE))
        return reached

    @memoized
    def _reach(self, site: Site) -> _Column:
        """Whether each sample is sure to come to the statement."""
        if (parent := site.parent) is None:
            return [1] * COUNT
        conditions = [guard.condition for guard in site.guards[len(parent.guards) :]]
        if isinstance(loop := parent.stmt, ir.For) and (literal_extent(loop) or 0) < 1:
            conditions.append(build.lt(loop.start, loop.stop))
        return self._where(self._reach(parent), conditions)

    def _values(self, expr: Expr) -> _Column | None:
        columns = {var: column for var in trees.variables(expr) if (column := self._column(var))}
        return evaluate_all(expr, columns, COUNT) if expr.dtype.lanes == 1 else None

    @memoized
    def _column(self, var: ir.Var) -> _Column | None:
        survey = self._kernel.survey
        if var not in survey.binders:
            return [DEFAULT_SIZE] * COUNT if var.dtype.is_index else None
        if var in survey.transparent:
            return self._values(survey.transparent[var])
        site, value = survey.binders[var]
        if value is not None or not isinstance(loop := site.stmt, ir.For) or loop.step:
            return None
        if not ((starts := self._values(loop.start)) and (stops := self._values(loop.stop))):
            return None
        ends = zip(starts, stops, _shares(len(site.loops)), strict=True)
        return [start + (stop - 1 - start) * share // _WHOLE for start, stop, share in ends]


@cache
def _shares(seed: int) -> _Column:
    """How far through a loop each sample is, out of `_WHOLE`."""
    random = Random(seed)
    others = [random.choice((0, _WHOLE, random.randrange(_WHOLE))) for _ in range(COUNT - 2)]
    return [_WHOLE, 0, *others]

"""Counts the points at which conditions hold by taking in one variable at a time.

A table has a row for each way in which the variables so far can bear on the conditions, with the
number of points that do so. Tiled and fused indexes come to few rows: `i + j` over a million
points is two thousand.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from itertools import compress

from tirlint import ir
from tirlint.arith.intervals import Box
from tirlint.ir import Expr, Var, build, trees
from tirlint.ir.evaluate import evaluate_all
from tirlint.ir.expressions import Term, addends, divisions, operands

MAX_ROWS = 30_000


def eliminated(box: Box, conditions: Sequence[Expr]) -> int | None:
    """None if the table grows too long, or if a condition has no value at some point."""
    columns: dict[Var, Sequence[int]] = {}
    weights = [1]
    for var in _deepest_first(box, conditions):
        values = range(box[var][0], box[var][1] + 1)
        if len(weights) * len(values) > MAX_ROWS:
            return None
        columns = {name: [*column] * len(values) for name, column in columns.items()}
        columns[var] = [value for value in values for _ in weights]
        weights *= len(values)
        parts = _KnownParts(columns)
        settled = [test for test in conditions if parts.is_known(test)]
        conditions = [parts.named(test) for test in conditions if test not in settled]
        wanted = build.all_of(settled), *parts.values.values()
        evaluated = list(filter(None, (evaluate_all(x, columns, len(weights)) for x in wanted)))
        if len(evaluated) < len(wanted):
            return None
        table: dict[tuple[int, ...], int] = defaultdict(int)
        rows = zip(zip(*evaluated, strict=True), weights, strict=True)
        for row, weight in compress(rows, evaluated[0]):
            table[row] += weight
        if not table:
            return 0
        columns = dict(zip(parts.values, [*zip(*table, strict=True)][1:], strict=True))
        weights = [*table.values()]
    return sum(weights)


def _deepest_first(box: Box, conditions: Sequence[Expr]) -> list[Var]:
    """Rows merge once a division is known, so the variables under the most divisions go first."""
    under = Counter(var for node in divisions(*conditions) for var in trees.variables(node))
    return sorted(box, key=lambda var: -under[var])


class _KnownParts:
    """Gives a name to each largest part of a condition that the columns decide."""

    def __init__(self, known: Collection[Var]) -> None:
        self._known = known
        self._names: dict[object, Var] = {}
        self.values: dict[Var, Expr] = {}

    def is_known(self, expr: Expr) -> bool:
        return all(var in self._known for var in trees.variables(expr))

    def named(self, expr: Expr) -> Expr:
        if not any(var in self._known for var in trees.variables(expr)):
            return expr
        if self.is_known(expr):
            name = self._names.setdefault(trees.key(expr), Var("part", expr.dtype))
            self.values[name] = expr
            return name
        if expr.dtype not in ir.INDEXES or len(terms := list(addends(expr))) == 1:
            return trees.with_children(expr, map(self.named, operands(expr)))
        known = [term for term in terms if self.is_known(term[0])]
        rest = [(self.named(term), sign) for term, sign in terms if not self.is_known(term)]
        return _sum([(self.named(_sum(known, expr.dtype)), 1), *rest], expr.dtype)


def _sum(terms: Sequence[Term], dtype: ir.DType) -> Expr:
    total = build.const(0, dtype)
    for term, sign in terms:
        total = build.add(total, term) if sign > 0 else build.sub(total, term)
    return total

"""The subscripts behind flat indexes with symbolic strides: `i * n + j` is `(j, i)` if `j < n`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from math import gcd

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Access
from tirlint.ir import Expr, Op, build, trees
from tirlint.ir.expressions import lane_of, reads_memory, within

Term = tuple[int, tuple[Expr, ...]]
"""A number times some factors."""


def recovered_subscripts(
    kernel: Kernel, accesses: Sequence[Access], lane: Callable[[int], ir.Var]
) -> list[list[Expr]] | None:
    """For each access, numbers that are all equal where the cells are. `lane` names its lanes."""
    flat = [access.flat_index for access in accesses]
    if None in flat or len({access.buffer.dtype for access in accesses}) > 1:
        return None

    def is_size(expr: Expr) -> bool:
        used = trees.variables(expr)
        return bool(used) and not reads_memory(expr) and used.keys() <= set(kernel.symbols)

    indexes = [
        list(_terms(lane_of(kernel.expand(index), lane(access.lanes)), is_size))
        for access, index in zip(accesses, filter(None, flat), strict=True)
    ]
    found: list[list[Expr]] = [[] for _ in accesses]
    while True:
        products = [term[1] for terms in indexes for term in terms if len(term[1]) > 1]
        sizes = {trees.key(x): x for factors in products for x in factors if is_size(x)}
        uses = Counter(trees.key(x) for factors in products for x in factors if is_size(x))
        for key, _ in uses.most_common():
            parts = [_divided(terms, sizes[key]) for terms in indexes]
            scale = gcd(*(number for rows, _ in parts for number, _ in rows))
            rests = [_total(rest) for _, rest in parts]
            if all(
                access.facts.with_range(lane(access.lanes), 0, access.lanes)
                .prove(build.all_of(within(rest, build.mul(sizes[key], scale))))
                .proved
                for access, rest in zip(accesses, rests, strict=True)
            ):
                break
        else:
            return [[*own, _total(terms)] for own, terms in zip(found, indexes, strict=True)]
        found = [[*own, rest] for own, rest in zip(found, rests, strict=True)]
        indexes = [[(number // scale, factors) for number, factors in rows] for rows, _ in parts]


def _terms(expr: Expr, is_size: Callable[[Expr], bool]) -> Iterator[Term]:
    """Multiplied out, but for sums of symbols such as `n - 2`."""
    match expr:
        case ir.Const(int(value)):
            yield from [(value, ())] if value else []
        case ir.Binary(Op.MUL, left, right, dtype) if dtype.is_index:
            for m, first in _terms(left, is_size):
                yield from ((m * n, first + second) for n, second in _terms(right, is_size))
        case ir.Binary(Op.ADD | Op.SUB as op, left, right) if expr.dtype.is_index and not is_size(
            expr
        ):
            yield from _terms(left, is_size)
            yield from ((n if op is Op.ADD else -n, x) for n, x in _terms(right, is_size))
        case ir.Cast(value, ir.INT64) if value.dtype.is_index:
            yield from _terms(value, is_size)
        case _:
            yield 1, (expr,)


def _divided(terms: list[Term], size: Expr) -> tuple[list[Term], list[Term]]:
    rows, rest = [], []
    for number, factors in terms:
        place = next((at for at, x in enumerate(factors) if trees.same(x, size)), None)
        if place is None:
            rest.append((number, factors))
        else:
            rows.append((number, factors[:place] + factors[place + 1 :]))
    return rows, rest


def _total(terms: list[Term]) -> Expr:
    wide = ((build.const(number, ir.INT64), *factors) for number, factors in terms)
    return build.total(map(build.product, wide))

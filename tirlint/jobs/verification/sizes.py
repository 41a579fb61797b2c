"""The values of symbols that are worth trying, and how much work each gives."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator, Mapping, Sequence

from tirlint import ir
from tirlint.analysis.signature import signature
from tirlint.analysis.survey import size_symbols
from tirlint.backends import control_inputs
from tirlint.backends.execution import Number
from tirlint.ir import build, trees
from tirlint.ir.evaluate import evaluate

_USUAL = 13  # Odd, so that it leaves a tail.
_LARGEST_TILE = 4096
_LARGE = 1031
_LARGEST_LIMIT = 2**16
_MOST_LIMITS = 8
_MIXTURES = 24
_WORK_PER_ELEMENT = 4  # To draw it, pass it in and compare it.
_UNKNOWN_TRIPS = 16


def free_symbols(function: ir.Function) -> list[ir.Var]:
    """Those that the caller chooses. Strides and offsets follow from the arrays being compact."""
    takes = signature(function)
    laid_out = {expr for b in takes.buffers for expr in (*(b.strides or ()), b.offset)}
    shapes = trees.variables(*(extent for b in takes.buffers for extent in b.shape or ()))
    return [var for var in takes.symbols if var not in laid_out or var in shapes]


def tiles(*functions: ir.Function) -> list[int]:
    """The constants at which behaviour may change: first those that divide or meet a symbol."""
    first: list[ir.Expr] = []
    others: list[ir.Expr] = []
    for function in functions:
        symbols = set(signature(function).symbols)
        for node in trees.walk(function):
            match node:
                case ir.For(stop=stop):
                    others.append(stop)
                case ir.Binary(op, left, right) if op in ir.DIVMODS:
                    (others if symbols.isdisjoint(trees.variables(left)) else first).append(right)
                case ir.Binary(op, left, right) if op is not ir.Op.MUL and symbols & {left, right}:
                    (others if op is ir.Op.ADD else first).extend([left, right])
    sizes = dict.fromkeys(map(build.int_value, [*first, *others]))
    return [size for size in sizes if size and 1 < size <= _LARGEST_TILE]


def outliers(
    old: ir.Function, new: ir.Function, symbols: Sequence[ir.Var]
) -> Iterator[dict[str, Number]]:
    """One symbol at a time: past each limit that only one version has, large, and negative."""
    limits = sorted(n for n in _limits(old) ^ _limits(new) if _USUAL <= n <= _LARGEST_LIMIT)
    sizing = counts(old, new)
    for var in symbols:
        for size in (*(limit + 2 for limit in limits[-_MOST_LIMITS:]), _LARGE):
            yield {var.name: _held(var, size)}
        if var in old.params and var.name not in sizing and var.dtype.kind in ("int", "float"):
            yield {var.name: _held(var, -3)}


def counts(*functions: ir.Function) -> set[str]:
    """The names of what a shape or a loop's extent depends on."""
    return {
        source.name
        for function in functions
        for source in (
            *size_symbols(function),
            *control_inputs.sources(function, control_inputs.extents(function), arrays=False),
        )
    }


def _limits(function: ir.Function) -> set[int]:
    """Its whole numbers, the sizes of its allocations, and the tops of its narrow types."""
    found: list[int | None] = []
    for node in trees.walk(function):
        match node:
            case ir.Const():
                found.append(build.int_value(node))
            case ir.Declare(buffer):
                found += map(build.int_value, buffer.shape or ())
            case ir.Cast(dtype=dtype) if dtype.is_integer:
                found.append(dtype.limits[1])
    return set(filter(None, found))


def assignments(
    symbols: Sequence[ir.Var], given: Mapping[str, Number], tile_sizes: Sequence[int]
) -> Iterator[dict[str, Number]]:
    """An ordinary size, then 0, 1 and those around each tile; for several symbols, mixtures too."""
    free = [var for var in symbols if var.name not in given]
    near = [n for t in tile_sizes for n in (t, t + 1, t - 1)]
    far = [n for t in tile_sizes for n in (2 * t, 2 * t + 1, 3 * t - 1)]
    sizes = list(dict.fromkeys([_USUAL, 0, 1, *near, 2, *far]))
    rows = [[size] * len(free) for size in sizes]
    if len(free) > 1:
        draw = random.Random(0)
        distinct = [_USUAL - 2 * (n % 6) for n in range(len(free))]
        # One symbol at a time goes to each size, so that the work stays small.
        single = [[*distinct[:n], s, *distinct[n + 1 :]] for s in sizes for n in range(len(free))]
        rows = [
            distinct,
            *single,
            *rows,
            *(draw.choices(sizes, k=len(free)) for _ in range(_MIXTURES)),
        ]
    for row in dict.fromkeys(map(tuple, rows)):
        yield {**{var.name: _held(var, n) for var, n in zip(free, row, strict=True)}, **given}


def _held(var: ir.Var, size: int) -> Number:
    return size / 3 if var.dtype.is_float else min(size, var.dtype.limits[1])


def work(function: ir.Function, symbols: Mapping[ir.Var, Number]) -> int:
    """Roughly how many nodes a run evaluates, if every guard holds."""
    known = {var: value for var, value in symbols.items() if math.isfinite(value)}
    shapes = [p.shape for p in function.params if isinstance(p, ir.Buffer) and p.shape]
    elements = sum(math.prod(abs(evaluate(e, known) or 0) for e in shape) for shape in shapes)
    total = elements * _WORK_PER_ELEMENT
    stack: list[tuple[ir.Node, int, frozenset[str]]] = [(function, 1, frozenset())]
    while stack:
        node, times, threads = stack.pop()
        total += times * (node.dtype.lanes if isinstance(node, ir.Expr) else 1)
        if type(node) is ir.Let and not node.var.dtype.is_float:
            known[node.var] = evaluate(node.value, known) or 0
        elif type(node) is ir.For:
            start, stop = evaluate(node.start, known), evaluate(node.stop, known)
            trips = _UNKNOWN_TRIPS if start is None or stop is None else max(stop - start, 0)
            known[node.var] = (start or 0) + trips // 2
            if not node.thread or node.thread not in threads:
                times, threads = times * trips, threads | {node.thread}
        below = [c for c in trees.children(node) if type(c) is not ir.Region]
        stack += [(child, times, threads) for child in reversed(below)]
    return total

"""How many times a statement or an access runs, over all threads, without running anything."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from math import prod
from weakref import WeakKeyDictionary

from tirlint import ir, syntax
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Access, Site, same_threads
from tirlint.arith import Facts, counting
from tirlint.arith.intervals import Interval, interval
from tirlint.ir import Expr, Op, build, trees
from tirlint.ir.expressions import reads_memory
from tirlint.ir.loops import loop_conditions
from tirlint.records import record

DEFAULT_SIZE = 250
"""The value of an unsized symbol in estimates. The usual tiles do not divide it."""


@record
class Count:
    """A sum of terms, each a number times some expressions over symbols.

    If it is not `exact`, conditions that could not be counted were taken as true.
    """

    terms: tuple[tuple[int, tuple[Expr, ...]], ...] = ()
    estimate: float = 0  # With unsized symbols at DEFAULT_SIZE.
    exact: bool = True

    @property
    def value(self) -> int | None:
        """The number, unless it depends on a symbol."""
        symbolic = any(factors for _, factors in self.terms)
        return None if symbolic else sum(number for number, _ in self.terms)

    def __add__(self, other: Count) -> Count:
        numbers: dict[object, int] = defaultdict(int)
        factors: dict[object, tuple[Expr, ...]] = {}
        for number, product in self.terms + other.terms:
            key = tuple(map(trees.key, product))
            numbers[key] += number
            factors[key] = product
        terms = tuple((number, factors[key]) for key, number in numbers.items() if number)
        return Count(terms, self.estimate + other.estimate, self.exact and other.exact)

    def __mul__(self, by: int) -> Count:
        terms = tuple((number * by, factors) for number, factors in self.terms if by)
        return Count(terms, self.estimate * by, self.exact or not by)

    def __str__(self) -> str:
        def factor(expr: Expr) -> str:
            expr = trees.transform(expr, _untyped)
            infix = isinstance(expr, ir.Binary) and expr.op not in (Op.MIN, Op.MAX)
            return f"({syntax.show(expr)})" if infix else syntax.show(expr)

        terms = [
            " * ".join([f"{number:,}"] * (number != 1 or not factors) + [*map(factor, factors)])
            for number, factors in self.terms
        ]
        return " + ".join(terms) or "0"


def _untyped(node: ir.Node) -> ir.Node:
    """A formula needs no types."""
    if isinstance(node, ir.Cast):
        return node.value
    if isinstance(node, ir.Binary) and node.op in ir.QUOTIENTS:  # Of sizes, so all kinds agree.
        return replace(node, op=Op.FLOORDIV)
    return ir.Const(node.value, ir.INT32) if isinstance(node, ir.Const) else node


def total(counts: Iterable[Count]) -> Count:
    return sum(counts, Count())


_known: WeakKeyDictionary[Kernel, dict[object, Count]] = WeakKeyDictionary()


def executions(kernel: Kernel, where: Site | Access, also: Sequence[Expr] = ()) -> Count:
    """How often it runs with `also` true. A vector operation counts once, whatever its mask."""
    site = where if isinstance(where, Site) else where.site
    guards = site.guards + (where.guards if isinstance(where, Access) else ())
    tests = (guard.condition for guard in guards if guard.kind != "mask")
    conditions = [test for test in tests if kernel.rough_bounds(test) != (1, 1)] + [*also]
    known, key = _known.setdefault(kernel, {}), (site.loops, *map(trees.key, conditions))
    if key not in known:
        known[key] = _Nest(kernel, site, conditions).count()
    return known[key] if kernel.effects.runs_as_written(site) else replace(known[key], exact=False)


def evaluated(kernel: Kernel, factors: Sequence[Expr]) -> Count:
    """A product of sizes, such as a shape, as a count."""
    sized = [with_sizes(kernel, kernel.expand(factor)) for factor in factors]
    numbers = [build.int_value(factor) for factor in sized]
    symbolic = tuple(f for f, number in zip(sized, numbers, strict=True) if number is None)
    number = prod(number for number in numbers if number is not None)
    return Count(((number, symbolic),), number * prod(map(_at_default, symbolic)))


def with_sizes(kernel: Kernel, expr: Expr) -> Expr:
    """With the values that the user gave for symbols."""
    sizes = kernel.settings.sizes

    def sized(node: ir.Node) -> ir.Node:
        if isinstance(node, ir.Var) and node.name in sizes and node in kernel.symbols:
            return build.const(sizes[node.name], node.dtype)
        if isinstance(node, ir.Binary) and node.dtype.is_index:
            return build.binary(node.op, node.left, node.right)
        return node

    return trees.transform(expr, sized) if sizes else expr


def typical_sizes(kernel: Kernel) -> dict[ir.Var, Interval]:
    """A box that pins each symbol, a layout's too, to the size given for it or to the default."""
    buffers = {access.buffer for access in kernel.accesses}
    layouts = (size for buffer in buffers for size in trees.layout(buffer))
    symbols = [*kernel.symbols, *(trees.variables(*layouts).keys() - kernel.survey.binders.keys())]
    return {var: (kernel.settings.sizes.get(var.name, DEFAULT_SIZE),) * 2 for var in symbols}


def _at_default(expr: Expr) -> int:
    if reads_memory(expr):
        return DEFAULT_SIZE
    box = dict.fromkeys(trees.variables(expr), (DEFAULT_SIZE, DEFAULT_SIZE))
    return max(interval(expr, box)[1], 0)


@cache
def _trips(loop: str) -> ir.Var:
    return ir.Var(f"{loop}_trips", ir.INT32)


class _Nest:
    """The loops and conditions around one statement."""

    def __init__(self, kernel: Kernel, site: Site, conditions: list[Expr]) -> None:
        self.kernel, self.site, self.exact = kernel, site, True
        self.aliases = same_threads(site)
        self.ranges: dict[ir.Var, tuple[Expr, Expr]] = {}
        for loop in site.loops:
            start, stop = self.resolved(loop.start), self.resolved(loop.stop)
            if not (self.is_known(start) and self.is_known(stop)):
                self.exact, start, stop = False, build.const(0), self.unknown_trips(loop)
            elif loop.step or loop.var in self.aliases or self.dims_in(start) or self.dims_in(stop):
                bounds = loop_conditions(loop)
                conditions = [*conditions, *(bounds or ())]
                self.exact &= bounds is not None
            if (build.int_value(loop.step) or 1) < 0:
                start, stop = build.add(stop, 1), build.add(start, 1)
            if loop.var not in self.aliases:
                self.ranges[loop.var] = start, stop
        parts = [self.resolved(part) for whole in conditions for part in build.conjuncts(whole)]
        self.conditions = [part for part in parts if self.is_known(part)]
        self.exact &= len(self.conditions) == len(parts)

    def unknown_trips(self, loop: ir.For) -> Expr:
        """In source, where Python hides many bounds, a count names them rather than guess."""
        traced = self.kernel.unit is not None and self.kernel.unit.is_traced
        return _trips(loop.var.name) if traced else build.const(DEFAULT_SIZE)

    def resolved(self, expr: Expr) -> Expr:
        if type(expr) is ir.Const:
            return expr
        return with_sizes(self.kernel, trees.substitute(self.kernel.expand(expr), self.aliases))

    def is_known(self, expr: Expr) -> bool:
        if type(expr) is ir.Const:
            return True
        floats = any(var.dtype.is_float for var in trees.variables(expr))
        return expr.dtype.lanes == 1 and not floats and self.kernel.is_static(expr)

    def dims_in(self, expr: Expr) -> list[ir.Var]:
        return [var for var in trees.variables(expr) if var in self.ranges]

    def number(self, dims: Iterable[ir.Var], conditions: list[Expr]) -> int:
        """The count over some of the dimensions, with symbols at their default."""
        ends = [end for var in dims for end in self.ranges[var]]
        box = dict.fromkeys(trees.variables(*ends, *conditions), (DEFAULT_SIZE, DEFAULT_SIZE))
        for var in dims:
            start, stop = (interval(end, box) for end in self.ranges[var])
            box[var] = start[0], stop[1] - 1
        number, exact = counting.count(box, conditions)
        self.exact &= exact
        return number

    def groups(self) -> list[tuple[list[ir.Var], list[Expr]]]:
        """The dimensions that conditions link, outermost first, with those conditions."""
        groups: list[tuple[list[ir.Var], list[Expr]]] = [([var], []) for var in self.ranges]
        for condition in self.conditions:
            used = set(self.dims_in(condition))
            linked = [group for group in groups if used.intersection(group[0])]
            dims = [var for var in self.ranges if any(var in group[0] for group in linked)]
            tests = [test for group in linked for test in group[1]]
            groups = [*(g for g in groups if g not in linked), (dims, [*tests, condition])]
        return groups

    def count(self) -> Count:
        number, estimate, factors = 1, 1, []
        for dims, conditions in self.groups():
            if not conditions and (trips := self.literal_trips(dims[0])) is not None:
                number, estimate = number * trips, estimate * trips
                continue
            estimate *= (at_default := self.number(dims, conditions))
            used = trees.variables(*conditions, *(e for var in dims for e in self.ranges[var]))
            if all(var in self.ranges for var in used):
                number *= at_default
            else:
                factors += self.formula(dims, conditions)
        scaled = evaluated(self.kernel, factors) * number
        return Count(scaled.terms, estimate, self.exact)

    def literal_trips(self, var: ir.Var) -> int | None:
        start, stop = map(build.int_value, self.ranges[var])
        return None if start is None or stop is None else max(stop - start, 0)

    def formula(self, dims: list[ir.Var], conditions: list[Expr]) -> list[Expr]:
        """The factors of a group's count. Only a split's tail guard is allowed for."""
        extents = {var: self.extent(var) for var in dims}
        if len(conditions) == 1 and (covered := self.covered(extents, conditions[0])):
            return [covered]
        self.exact &= not conditions
        return list(extents.values())

    def extent(self, var: ir.Var) -> Expr:
        """With outer variables at their last value, which is the most for the usual triangle."""
        start, stop = self.ranges[var]
        extent = Facts().simplify(build.sub(stop, start))
        while outer := self.dims_in(extent):
            extent = trees.substitute(extent, {v: build.sub(self.ranges[v][1], 1) for v in outer})
        return Facts().simplify(extent)

    def covered(self, extents: dict[ir.Var, Expr], condition: Expr) -> Expr | None:
        """`n`, if the condition is `fused < n` and the fused index runs from 0 to `n` or more."""
        if not (isinstance(condition, ir.Binary) and condition.op is Op.LT):
            return None
        bound, stride = condition.right, build.const(1)
        linear = Facts().linear(condition.left)
        scales = dict(linear.terms)
        counted = {var for var, extent in extents.items() if build.int_value(extent) != 1}
        if linear.constant or self.dims_in(bound) or not counted <= scales.keys() <= extents.keys():
            return None
        for var in sorted(counted, key=scales.__getitem__):
            if build.int_value(self.ranges[var][0]) != 0 or build.int_value(stride) != scales[var]:
                return None
            stride = build.mul(stride, extents[var])
        return bound if Facts().prove(build.le(bound, stride)).proved else None

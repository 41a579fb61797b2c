"""The instances of two accesses that meet at a cell, as integer sets. Use in `sets.attempt`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial, reduce

from tirlint import ir
from tirlint.analysis.conflicts.forks import Axis, Fork, axis_of, is_of_launch, variables_at
from tirlint.analysis.conflicts.jumps import tests_to_reach
from tirlint.analysis.gpu.fences import last_barriers
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.polyhedra import IterationDomain, Polyhedra
from tirlint.analysis.sites import Access, Site
from tirlint.analysis.structure import memoized
from tirlint.arith import Facts, sets
from tirlint.arith.facts import linear_as_written
from tirlint.arith.intervals import interval
from tirlint.ir import Expr, build, calls, trees
from tirlint.ir.expressions import between, operands, reads_memory
from tirlint.ir.loops import rising
from tirlint.ir.threads import is_local

MAX_CASES = 12
"""A tree over the threads of a block has fewer levels."""


class Pairs(Polyhedra):
    """One run of a fork. What is the same for all its workers is a symbol here, if not affine."""

    def __init__(self, kernel: Kernel, fork: Fork) -> None:
        super().__init__(kernel, kernel.effects)
        self.kernel, self.fork = kernel, fork
        self.invariants: dict[object, ir.Var] = {}
        self.computed: set[ir.Var] = set()
        """The invariants that the loops or constants decide, so that no input can choose them."""
        self.uses_subscripts = kernel.polyhedra.uses_subscripts

    def affine(self, expr: Expr, site: Site, facts: Facts | None = None) -> Expr | None:
        named = self._named(self.kernel.expand(expr), site)
        return super().affine(self._by_cases(named, site) or named, site, facts)

    def _by_cases(self, expr: Expr, site: Site) -> Expr | None:
        """The steps of a tree, such as `tx + (1 << d)`, are affine for each `d`."""
        if sets.is_affine(expr) or reads_memory(expr):
            return None
        for var in (loop.var for loop in site.loops if not loop.thread):
            low, high = self.kernel.rough_bounds(var)
            if not 0 <= high - low < MAX_CASES or not trees.mentions(expr, {var}):
                continue
            values = [build.const(value, var.dtype) for value in range(low, high + 1)]
            cases = {build.eq(var, x): trees.substitute(expr, {var: x}) for x in values}
            if not all(map(sets.is_affine, cases.values())):
                continue
            if expr.dtype == ir.BOOL:
                return build.any_of(build.all_of(case) for case in cases.items())
            return reduce(
                lambda rest, x: build.select(x, cases[x], rest), cases, cases.popitem()[1]
            )
        return None

    @memoized
    def domain(self, site: Site) -> IterationDomain:
        """It takes jumps into account, where their tests tell which iterations they skip."""
        plain = self.written_domain(site)
        if self.kernel.effects.runs_as_written(site) or not (tests := self._tests(site)):
            return plain
        known = tuple(filter(None, tests.values()))
        return IterationDomain(plain.dims, plain.conditions + known, len(known) == len(tests))

    @memoized
    def _tests(self, site: Site) -> dict[Expr, Expr | None] | None:
        nothing, tests = Facts(self.kernel.function.division), tests_to_reach(self.kernel, site)
        return None if tests is None else {x: self.affine(x, site, nothing) for x in tests}

    def unknown_tests(self, site: Site) -> list[Expr] | None:
        """What its domain leaves out. None if that is more than tests."""
        tests = self._tests(site)
        return None if tests is None else [test for test in tests if tests[test] is None]

    def _named(self, expr: Expr, site: Site) -> Expr:
        if isinstance(expr, ir.Var) and (value := self.kernel.value_of(expr)) is not None:
            if not self.is_invariant(value):
                return self._symbol(expr) if self.is_invariant(expr) else expr
            return self._named(self.kernel.expand(value), site)
        if isinstance(expr, ir.Load) and (held := self.only_store(expr, site)):
            return self._named(self.kernel.expand(held.value), held.site)
        if isinstance(expr, ir.Load) or not sets.is_affine(expr) or self.kernel.uses_data(expr):
            if isinstance(expr, ir.Binary | ir.Cast | ir.Not | ir.Select):
                parts = trees.with_children(expr, (self._named(x, site) for x in operands(expr)))
                if sets.is_affine(parts) or not self._can_be_named(expr):
                    return parts
            return self._symbol(expr) if self._can_be_named(expr) else expr
        return expr

    def only_store(self, load: ir.Load, site: Site) -> Access | None:
        """The store that a register's load sees, if there is no other and it is on the way here."""
        kernel, storage = self.kernel, load.buffer.storage
        if not (site.on_gpu and is_local(storage)) or storage in kernel.survey.escaped:
            return None
        match kernel.stores(storage):
            case [store] if store.site.reaches(site) and not (store.guards or store.is_update):
                cells = [[*map(build.int_value, x.indices)] for x in (store.node, load)]
                alike = store.buffer is load.buffer and store.value.dtype == load.dtype
                return store if alike and cells[0] == cells[1] and None not in cells[0] else None
        return None

    def _can_be_named(self, expr: Expr) -> bool:
        return expr.dtype.is_integer and expr.dtype.lanes == 1 and self.is_invariant(expr)

    def _symbol(self, expr: Expr) -> ir.Var:
        symbol = self.invariants.setdefault(trees.key(expr), ir.Var("invariant", expr.dtype))
        used = trees.variables(expr).keys()
        of_sizes = used and used <= set(self.kernel.symbols)
        if not (of_sizes or reads_memory(expr) or self.kernel.uses_data(expr)):
            self.computed.add(symbol)
        return symbol

    def is_invariant(self, expr: Expr) -> bool:
        """Whether it has one value, for all the workers and throughout the run."""
        return not calls.may_act(expr) and all(
            self._is_invariant_variable(node)
            if isinstance(node, ir.Var)
            else self.is_unchanged(node.buffer.storage)
            for node in trees.walk(expr)
            if isinstance(node, ir.Var | ir.Load)
        )

    @memoized
    def _is_invariant_variable(self, var: ir.Var) -> bool:
        site, value = self.kernel.survey.binders.get(var, (None, None))
        if site and value is None and isinstance(site.stmt, ir.For):
            low, high = self.kernel.rough_bounds(var)
            return axis_of(site.stmt) in self.fork.held or low == high
        if site is None or value is None:
            return True
        return self.fork.follows(site) or self.is_invariant(value)

    @memoized
    def is_unchanged(self, storage: ir.Buffer) -> bool:
        """Whether all the workers see the same contents in it, throughout the run."""
        kernel, region = self.kernel, self.fork.region
        if is_local(storage) and region.on_gpu:
            return False
        for outer in region.ancestors():  # Other threads may be anywhere in their launch.
            if isinstance(outer.stmt, ir.For) and is_of_launch(outer.stmt):
                region = outer
        return storage not in kernel.written_in(region)

    @memoized
    def bound_to(self, axis: Axis) -> list[ir.For]:
        inside = (site.stmt for site in self.kernel.sites_in(self.fork.region))
        return [loop for loop in inside if isinstance(loop, ir.For) and axis_of(loop) == axis]

    # Relations between instances

    def on(self, access: Access, axes: Sequence[Axis]) -> sets.Map:
        """Instance -> its place on the axes: any place, on one that no loop around it binds."""
        return self.at(access, [*variables_at(access.site, tuple(axes))])

    def agreeing(self, first: Access, second: Access, axes: Sequence[Axis]) -> sets.Map:
        return self.on(first, axes).apply_range(self.on(second, axes).reverse())

    @memoized
    def _place(self, access: Access) -> sets.Map:
        cell = self.cells(access, copies=is_local(access.storage))
        return self.on(access, self.fork.held).flat_range_product(cell)

    def meeting(self, first: Access, second: Access) -> sets.Map:
        """Instance -> the instances of the second that touch its cell in the same run."""
        return self._place(first).apply_range(self._place(second).reverse())

    def by_two_workers(
        self, first: Access, second: Access, pairs: sets.Map, axes: Sequence[Axis]
    ) -> sets.Map:
        """Those of the pairs whose workers can differ on the axes."""
        if any(None in variables_at(access.site, tuple(axes)) for access in (first, second)):
            return pairs
        return pairs.subtract(self.agreeing(first, second, axes))

    # Time

    def time(self, site: Site, *, ending: bool = False) -> list[Expr]:
        """Like `timestamp`, for workers that keep in step. It starts with the run."""
        fork = self.fork
        time: list[Expr] = [var or build.const(0) for var in variables_at(site, fork.held)]
        for loop in site.distinct_loops:
            dealt = loop.kind is ir.LoopKind.PARALLEL and self.kernel.is_tilelang
            if not (dealt or is_of_launch(loop) or axis_of(loop) in (*fork.axes, *fork.held)):
                time += [build.const(self.kernel.site(loop).number), rising(loop)]
        time += [build.const(x) for x in ((site.last, 2**31 - 1) if ending else (site.number,))]
        return time + [build.const(0)] * (self._length - len(time))

    def times_to_meet(self, first: Access, second: Access) -> sets.Map:
        """Time -> the times when they might meet. It spares isl the workers' swizzles."""
        return self._slab(first).apply_range(self._slab(second).reverse())

    @memoized
    def _slab(self, access: Access) -> sets.Map:
        """Time -> a box around the cells that all the workers touch then."""
        affine, time = self.affine_access(access), self.time(access.site)
        dims = list(trees.variables(*time))
        others = set(affine.domain.dims).difference(dims)
        conditions = [x for x in affine.domain.conditions if not trees.mentions(x, others)]
        ranges = {}
        for var in others:
            ends = [x for x in affine.domain.conditions if list(trees.variables(x)) == [var]]
            ranges[var] = Facts().assuming(build.all_of(ends)).bounds(var)
        cell = [ir.Var("cell", ir.INT64) for _ in affine.cell]
        for place, index in zip(cell, affine.cell, strict=True):
            if index is not None:
                moving, rest = linear_as_written(index).split(others)
                box = {x: self.kernel.rough_bounds(x) for x in moving.variables} | ranges
                low, high = moving.bounds(partial(interval, box=box))
                conditions += between(build.sub(place, rest.expr(ir.INT64)), low, high + 1)
        both = sets.relation([*dims, *cell], conditions, [*time]).reverse()
        return both.apply_range(sets.relation([*dims, *cell], (), [*cell]))

    @cached_property
    def _length(self) -> int:
        inside = self.kernel.sites_in(self.fork.region)
        depth = max(sum(not is_of_launch(loop) for loop in site.loops) for site in inside)
        return len(self.fork.held) + 2 * depth + 2

    @cached_property
    def later(self) -> sets.Map:
        """Time -> the later times of the same run."""
        later = sets.Map.lex_lt(self.times_of([]).get_space())
        for place in range(len(self.fork.held)):
            later = later.equate(sets.Dim.in_, place, sets.Dim.out, place)
        return later

    @memoized
    def when(self, access: Access) -> sets.Map:
        return self.at(access, [*self.time(access.site)])

    def times_of(self, sites: Sequence[Site], *, ending: bool = False) -> sets.Set:
        """When any worker may run any of the statements."""
        times = [sets.relation([], [build.FALSE], [build.const(0)] * self._length).range()]
        for site in sites:
            domain = self.written_domain(site)
            runs = list(domain.conditions)
            for var in () if domain.exact else domain.dims:  # A loop to a loaded bound ends too.
                least, most = var.dtype.limits
                runs += [build.le(least, var), build.le(var, most)]
            times.append(sets.relation(domain.dims, runs, self.time(site, ending=ending)).range())
        return reduce(sets.library.Set.union, times)


class Epochs:
    """Two moments have no barrier between them just when the last barrier before each is one."""

    def __init__(self, pairs: Pairs, barriers: Sequence[Site]) -> None:
        self._pairs, self._barriers = pairs, barriers

    @cached_property
    def _last(self) -> dict[Site, frozenset[int]]:
        return last_barriers(self._pairs.kernel, set(self._barriers))

    def are_parted(self, first: Site, second: Site) -> bool:
        """Whether the text alone shows a barrier between any two runs of them."""
        return bool(self._barriers) and self._last[first].isdisjoint(self._last[second])

    @memoized
    def _of(self, site: Site) -> sets.Map:
        """Each time at which the statement runs -> the last barrier, or a time before all."""
        times = self._pairs.times_of([x for x in self._barriers if x.number in self._last[site]])
        start = sets.relation([], [], [build.const(-(2**63), ir.INT64)] * times.dim(sets.Dim.set))
        now = self._pairs.times_of([site])
        in_run = self._pairs.later.reverse().intersect_domain(now).intersect_range(times)
        return (in_run | sets.Map.from_domain_and_range(now, start.range())).lexmax()

    def may_meet(self, first: Access, second: Access) -> bool:
        """Whether their times and boxes alone allow a meeting with no barrier between."""
        times = self._pairs.times_to_meet(first, second)
        if not self._barriers or times.is_empty():
            return not times.is_empty()
        return not times.is_disjoint(
            self._of(first.site).apply_range(self._of(second.site).reverse())
        )

    def unparted(self, first: Access, second: Access, pairs: sets.Map) -> sets.Map:
        """Those of the pairs that have no barrier between them."""
        if not self._barriers or pairs.is_empty():
            return pairs
        here, there = (self._pairs.when(x).apply_range(self._of(x.site)) for x in (first, second))
        return pairs.intersect(here.apply_range(there.reverse()))

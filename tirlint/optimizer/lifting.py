"""From a loop nest to its computations, by exact dataflow.

Each store whose value outlives the nest is followed backwards. A load is replaced by the value
of the store that it sees, so caches vanish. A store that sees its own earlier instances is a
reduction, and the loops along which it does so are the reduced axes.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import reduce
from math import prod

from tirlint import ir
from tirlint.analysis.dependence import conflicts, independent
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Access, Site
from tirlint.arith import sets, too_large
from tirlint.ir import Expr, build, calls, trees
from tirlint.ir.expressions import operands
from tirlint.optimizer.computation import Axis, Computation, running_total
from tirlint.optimizer.folding import exposes_comparison, is_folded
from tirlint.optimizer.indexes import is_index, narrowed
from tirlint.transform.declined import Declined

MAX_STORES = 24
MAX_NODES = 1_000
MAX_ELEMENTS = 1 << 29
"""New indexes are int32, and their partial sums need some room."""


@dataclass(frozen=True, slots=True)
class Lifted:
    """A computation over the old loops, which need not fill the box of its axes."""

    computation: Computation
    outputs: tuple[Expr, ...]  # Which spatial points there are.
    terms: tuple[Expr, ...]  # Which reduced points each has.


class _Views(dict[ir.Buffer, ir.Buffer]):
    """One flat name for each storage, made on first use."""

    def __init__(self, kernel: Kernel, nest: Site) -> None:
        self.declarations, self.nest = kernel.declarations, nest
        blocks = ((site, site.stmt) for site in kernel.sites if isinstance(site.stmt, ir.Block))
        aligning = (site for site, block in blocks if "buffer_dim_align" in block.attributes)
        self.aligned = {storage for site in aligning for storage in kernel.written_in(site)}

    def __missing__(self, storage: ir.Buffer) -> ir.Buffer:
        declared = self.declarations.get(storage)
        if declared and not declared.reaches(self.nest):
            raise Declined(f"it needs `{storage.name}`, which an inner scope allocates")
        if storage in self.aligned:
            raise Declined(f"`buffer_dim_align` will change the strides of `{storage.name}`")
        if storage.shape is None:
            raise Declined(f"the text does not give the type and size of `{storage.name}`")
        sizes = [build.int_value(size) for size in storage.shape]
        if not all(sizes) or storage.strides or storage.offset:
            raise Declined(f"the layout of `{storage.name}` is not a known, compact one")
        if (elements := prod(filter(None, sizes))) > MAX_ELEMENTS:
            raise Declined(f"`{storage.name}` has more than {MAX_ELEMENTS:,} elements")
        shape, name = (build.const(elements),), f"{storage.name}_flat"
        view = ir.Buffer(name, storage.dtype, shape, ir.Origin.VIEW, storage.scope, storage)
        self[storage] = storage if len(sizes) == 1 else view
        return self[storage]


@dataclass(frozen=True, slots=True)
class _Reduction:
    update: Access
    spatial: list[ir.Var]
    reduced: list[ir.Var]
    last: sets.Set  # The instances that finish a chain.
    total: Expr
    start: Expr
    step: Expr


def lift(kernel: Kernel, nest: Site, *, across: bool) -> list[Lifted]:
    """What the nest leaves in memory. `across` also sees through copies made by earlier nests."""
    return _Lifter(kernel, nest, across).computations()


class _Lifter:
    def __init__(self, kernel: Kernel, nest: Site, across: bool) -> None:
        self.kernel, self.nest, self.across = kernel, nest, across
        self.views = _Views(kernel, nest)
        self.polyhedra = kernel.polyhedra
        self.stores = kernel.stores_in(nest)
        self.written = {store.storage for store in self.stores}
        self.reductions: dict[Access, _Reduction | None] = {}
        self.following: list[Access] = []
        self.independent: set[ir.For] = set()
        self.totals: dict[ir.Node, Expr] = {}

    def computations(self) -> list[Lifted]:
        if len(self.stores) > MAX_STORES:
            raise Declined(f"it has {len(self.stores)} stores, more than {MAX_STORES}")
        for access in self.kernel.accesses_in(self.nest):
            self._refuse_reinterpretation(access.storage)
        for store in self.stores:
            self._refuse_conflicting_lanes(store)
        if not all(self.polyhedra.affine_access(store).exact for store in self.stores):
            raise Declined("where or whether it stores depends on data")
        lasting = [store for store in self.stores if not self._is_cache(store.storage)]
        final = [(store, self._never_overwritten(store)) for store in lasting]
        return [self._lifted(store, live) for store, live in final if not live.is_empty()]

    def _refuse_reinterpretation(self, storage: ir.Buffer) -> None:
        if any(access.buffer.dtype != storage.dtype for access in self.kernel.storages[storage]):
            raise Declined(f"`{storage.name}` is also accessed as another type")

    def _refuse_conflicting_lanes(self, store: Access) -> None:
        """Dataflow takes each loop as serial, but vector lanes all load before any stores."""
        for loop in store.site.loops:
            if loop.kind is ir.LoopKind.VECTORIZED and loop not in self.independent:
                if not independent(self.kernel, loop).proved:
                    raise Declined(f"the lanes of the loop over `{loop.var.name}` may conflict")
                self.independent.add(loop)

    def _is_cache(self, storage: ir.Buffer) -> bool:
        inside = (self.nest.contains(access.site) for access in self.kernel.storages[storage])
        return self.kernel.effects.is_private(storage) and all(inside)

    def _never_overwritten(self, store: Access) -> sets.Set:
        times = self.polyhedra.schedule
        live = self.polyhedra.instances(store)
        for other in reversed(self.stores):
            if other.storage is store.storage and not live.is_empty():
                same_cell = conflicts(self.kernel, store, other)
                later = same_cell.intersect(times(store).lex_lt_map(times(other)))
                live = live.subtract(later.domain().coalesce())
        return live.coalesce()

    def _lifted(self, store: Access, live: sets.Set) -> Lifted:
        dims, everywhere = list(self.polyhedra.dims(store)), self.polyhedra.instances(store)
        outputs = list(self.polyhedra.domain(store.site).conditions)
        if reduction := self._reduction(store):
            if not live.is_equal(reduction.last):
                raise Declined(f"`{store.buffer.name}` depends on its own other elements")
            dims, points = reduction.spatial, _without(live, dims, reduction.reduced)
            outputs = [sets.condition_for(points, sets.points(dims, ()), dims, ())]
        elif not live.is_equal(everywhere):
            outputs.append(sets.condition_for(live, everywhere, dims, ()))
        cell, value = self._cell(store), self._stored(store)
        computation = Computation.pointwise((), self.views[store.storage], cell, value)
        reduced: list[ir.Var] = []
        terms: list[Expr] = []
        if sums := [call for call in trees.find(ir.Call, value) if call.name == "reduction"]:
            computation, reduction, terms = self._folded(computation, sums, dims, outputs)
            reduced = reduction.reduced
        self._refuse_other_reads(computation, dims, outputs)
        return self._over_axes(Lifted(computation, tuple(outputs), tuple(terms)), dims, reduced)

    def _folded(
        self, outer: Computation, sums: list[ir.Call], dims: list[ir.Var], outputs: list[Expr]
    ) -> tuple[Computation, _Reduction, list[Expr]]:
        """The computation with the one reduction that its value mentions."""
        if not all(trees.same(sums[0], other) for other in sums):
            raise Declined("an output combines several reductions")
        number, *point = sums[0].args
        assert isinstance(number, ir.Const)
        reduction = self.reductions[self.kernel.accesses[int(number.value)]]
        assert reduction is not None
        if not sets.relation(dims, outputs, point).is_injective():
            raise Declined("several outputs share one reduction")
        if any(var in dims for var in reduction.reduced):
            raise Declined("it uses a reduction inside that reduction's loop")
        there = dict(zip(reduction.spatial, point, strict=True))
        inside = self.polyhedra.domain(reduction.update.site).conditions
        start, step, *terms = (
            trees.substitute(expr, there) for expr in (reduction.start, reduction.step, *inside)
        )
        result = trees.substitute(outer.start, dict.fromkeys(sums, reduction.total))
        folded = replace(outer, total=reduction.total, start=start, step=step, result=result)
        return folded, reduction, terms

    def _refuse_other_reads(
        self, computation: Computation, dims: list[ir.Var], outputs: list[Expr]
    ) -> None:
        """Outputs can be made in any order only if each reads no other."""

        def is_own_cell(load: ir.Load) -> bool:
            cells = (sets.relation(dims, outputs, [x]) for x in (load.indices[0], computation.cell))
            return load.buffer is computation.output and next(cells).is_equal(next(cells))

        in_step = set(trees.find(ir.Load, computation.step))
        for load in trees.find(ir.Load, *computation.expressions):
            if load.buffer.storage in self.written and (load in in_step or not is_own_cell(load)):
                raise Declined(f"it updates `{load.buffer.storage.name}` in place")

    def _over_axes(self, lifted: Lifted, spatial: list[ir.Var], reduced: list[ir.Var]) -> Lifted:
        """The same, with each loop variable replaced by an int32 axis that starts at zero."""
        axes, values = {}, {}
        for var in (*spatial, *reduced):
            site = self.kernel.survey.binders[var][0]
            loop = site.stmt
            assert isinstance(loop, ir.For)
            low, high = site.facts.bounds(loop.start)[0], site.facts.bounds(loop.stop)[1]
            if loop.step is not None or not -MAX_ELEMENTS < low < high < MAX_ELEMENTS:
                raise Declined(f"the loop over `{var.name}` is not a plain range")
            axes[var] = Axis.named(var.name, high - low)
            values[var] = build.cast(build.add(axes[var].var, low), var.dtype)
        computation = replace(
            lifted.computation.substituted(values),
            spatial=tuple(axes[var] for var in spatial),
            reduced=tuple(axes[var] for var in reduced),
        )
        used = trees.variables(computation.cell, computation.start)
        if any(axis.var in used for axis in computation.reduced):
            raise Declined("its reduction does not stay in one place")
        outputs, terms = (
            tuple(trees.substitute(test, values) for test in tests)
            for tests in (lifted.outputs, lifted.terms)
        )
        return Lifted(_with_narrow_subscripts(computation), outputs, terms)

    # Values, in terms of the loop variables around them

    def _cell(self, access: Access) -> Expr:
        indices = [self._value(index) for index in access.node.indices]
        cell = build.flat_index(access.buffer, indices)
        if cell is None or access.buffer.dtype != access.storage.dtype or access.node.mask:
            raise Declined(f"the layout of `{access.buffer.name}` is not a known, compact one")
        if not is_index(cell := self.kernel.expand(cell)):
            raise Declined(f"an index of `{access.buffer.name}` is not quasi-affine")
        return cell

    def _value(self, expr: Expr) -> Expr:
        if expr.dtype.lanes > 1:
            raise Declined("it is written in vectors already")
        match expr := build.unhinted(expr):
            case ir.Load():
                return self.totals.get(expr) or self._loaded(self.kernel.access(expr))
            case ir.Var() if expr in self.kernel.symbols:
                if expr in self.kernel.survey.binders or not expr.dtype.is_float:
                    raise Declined(f"it depends on the symbol `{expr.name}`")
            case ir.Var():
                bound = self.kernel.value_of(expr)
                return expr if bound is None else self._value(bound)
            case ir.LetIn(_, _, body):
                return self._value(body)
            case ir.Call(name) if name not in calls.PURE:
                raise Declined(f"it calls `{name}`")
            case ir.Binary() if is_folded(expr):
                raise Declined("TVM folds some of its float arithmetic, such as `x * 0.0`")
        value = _limited(trees.with_children(expr, [self._value(part) for part in operands(expr)]))
        if exposes_comparison(expr, value):
            raise Declined("TVM might fold a stored comparison of floats, were it inlined")
        return value

    def _in_memory(self, load: Access) -> Expr:
        return build.load(self.views[load.storage], [self._cell(load)])

    def _loaded(self, load: Access) -> Expr:
        if load.storage in self.written:
            return self._forwarded(load, self._sources(load), list(self.polyhedra.dims(load)))
        return self._copied_from(load) or self._in_memory(load)

    def _sources(self, load: Access) -> list[tuple[Access | None, sets.Map]]:
        """The stores that the load sees; None for what memory held when the nest began."""
        flow = self.polyhedra.flow(load)
        if flow is None:
            raise Declined(f"the flow of values through `{load.buffer.name}` is not known")
        sources: list[tuple[Access | None, sets.Map]] = []
        before = flow.unwritten
        for store, seen in flow.sources:
            if self.nest.contains(store.site):
                sources.append((store, seen))
            else:
                before = before.union(seen.domain())
        return sources if before.is_empty() else [*sources, (None, before.identity())]

    def _forwarded(
        self, load: Access, sources: list[tuple[Access | None, sets.Map]], dims: list[ir.Var]
    ) -> Expr:
        if not sources:
            raise Declined(f"a load of `{load.buffer.name}` never runs")
        (store, seen), *others = sources
        value = self._in_memory(load) if store is None else self._seen(load, store, seen, dims)
        if not others:
            return value
        anywhere = reduce(sets.library.Set.union, (s.domain() for _, s in sources))
        here = sets.condition_for(seen.domain(), anywhere.coalesce(), dims, ())
        return build.select(here, value, self._forwarded(load, others, dims))

    def _seen(self, load: Access, store: Access, seen: sets.Map, dims: list[ir.Var]) -> Expr:
        self._refuse_reinterpretation(store.storage)
        self._refuse_conflicting_lanes(store)
        if store.lanes > 1:
            raise Declined("it is written in vectors already")
        value, reduction = self._stored(store), self._reduction(store)
        if reduction and not seen.range().is_subset(reduction.last):
            raise Declined(f"it reads `{load.buffer.name}` before the reduction is complete")
        instance = zip(
            self.polyhedra.dims(store), sets.expressions_for(seen, dims, ()), strict=True
        )
        there = {var: build.cast(index, var.dtype) for var, index in instance}
        return _limited(trees.substitute(value, there))

    def _copied_from(self, load: Access) -> Expr | None:
        """What an earlier nest copied, padded or spread out, if its source is still the same."""
        kernel = self.kernel
        if not (self.across and kernel.effects.is_private(load.storage)):
            return None
        flow = self.polyhedra.flow(load)
        if flow is None or not flow.sources or not flow.unwritten.is_empty():
            return None
        if not all(_is_copy(s) and not seen.dim(sets.Dim.param) for s, seen in flow.sources):
            return None
        value = self._forwarded(load, [*flow.sources], list(self.polyhedra.dims(load)))
        copiers = [[store.site, *store.site.ancestors()] for store, _ in flow.sources]
        since = min(s.number for sites in copiers for s in sites if not s.contains(self.nest))
        for source in trees.find(ir.Load, value):
            for store in kernel.accesses:
                meanwhile = store.is_store and since <= store.site.number <= self.nest.last
                if meanwhile and kernel.effects.may_alias(store.storage, source.buffer):
                    return None
        return value

    def _stored(self, store: Access) -> Expr:
        """The value that it stores. That of a reduction's last instance is a placeholder."""
        if store in self.following:
            raise Declined(f"several statements update `{store.buffer.name}` in turn")
        self.following.append(store)
        if reduction := self._reduction(store):
            point = (build.const(store.number), *reduction.spatial)
            value: Expr = ir.Call("reduction", point, store.buffer.dtype)
        else:
            value = self._value(store.value)
        self.following.pop()
        return value

    # Reductions

    def _reduction(self, store: Access) -> _Reduction | None:
        if store not in self.reductions:
            self.reductions[store] = None
            feedback = [
                load
                for load in store.site.accesses
                if load.storage is store.storage and load is not store
                if store.storage in self.written and store in dict(self._sources(load))
            ]
            if feedback:
                self.reductions[store] = self._chains(store, feedback)
        return self.reductions[store]

    def _chains(self, update: Access, feedback: list[Access]) -> _Reduction:
        """Prove that the instances at each spatial point form one chain, in loop order."""
        load, name = feedback[0], update.buffer.name
        if any(other.guards or not trees.same(other.node, load.node) for other in feedback):
            raise Declined(f"`{name}` depends on its own other elements")
        sources = dict(self._sources(load))
        instances, dims = self.polyhedra.instances(update), list(self.polyhedra.dims(update))
        previous = sources.pop(update).set_tuple_name(sets.Dim.in_, instances.get_tuple_name())
        spatial = [
            var
            for at, var in enumerate(dims)
            if previous.is_subset(previous.equate(sets.Dim.in_, at, sets.Dim.out, at))
        ]
        reduced = [var for var in dims if var not in spatial]
        first = self.polyhedra.at(update, [*spatial]).subtract_domain(previous.domain())
        if not (previous.is_injective() and first.is_injective()):
            raise Declined(f"`{name}` is reduced along no whole loops")
        starts = [(store, _without_inputs(seen, dims, reduced)) for store, seen in sources.items()]
        total = running_total(update.buffer.dtype)
        self.totals.update((other.node, total) for other in feedback)
        self.following.append(update)
        start, step = self._forwarded(load, starts, spatial), self._value(update.value)
        self.following.pop()
        if any(call.name == "reduction" for call in trees.find(ir.Call, start, step)):
            raise Declined("one reduction feeds another")
        last = instances.subtract(previous.range()).coalesce()
        return _Reduction(update, spatial, reduced, last, total, start, step)


def _is_copy(store: Access) -> bool:
    """Whether making the value again at each use costs no more than loading it."""
    loads = [access for access in store.site.accesses if access is not store]
    cheap = len(loads) <= 1 and not any(
        isinstance(node, ir.Call | ir.Binary) and node.dtype.is_float
        for node in trees.walk(store.value)
    )
    return cheap and all(load.storage is not store.storage for load in loads)


def _without(points: sets.Set, dims: list[ir.Var], dropped: list[ir.Var]) -> sets.Set:
    return _without_inputs(points.identity(), dims, dropped).domain().coalesce()


def _without_inputs(relation: sets.Map, dims: list[ir.Var], dropped: list[ir.Var]) -> sets.Map:
    for var in reversed(dropped):
        relation = relation.project_out(sets.Dim.in_, dims.index(var), 1)
    return relation


def _limited(expr: Expr) -> Expr:
    if too_large(expr, limit=MAX_NODES):
        raise Declined(f"a value takes more than {MAX_NODES:,} operations to write out")
    return expr


def _with_narrow_subscripts(computation: Computation) -> Computation:
    def narrow(node: ir.Node) -> ir.Node:
        if isinstance(node, ir.Load):
            return replace(node, indices=(narrowed(node.indices[0]),))
        return node

    narrow_loads = computation.mapped(lambda expr: trees.transform(expr, narrow))
    return replace(narrow_loads, cell=narrowed(computation.cell))

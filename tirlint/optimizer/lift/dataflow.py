"""From a loop nest to its stages, by exact dataflow.

Each store whose value outlives the nest is followed backwards. A load is replaced by the value
of the store that it sees, so caches vanish. A store that sees its own earlier instances is a
reduction, and the loops along which it does so are the reduced axes.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from tirlint import ir
from tirlint.analysis.dependence import conflicts, independent
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Access, Site
from tirlint.analysis.survey import size_symbols
from tirlint.arith import sets, too_large
from tirlint.ir import Expr, build, calls, trees
from tirlint.ir.expressions import operands
from tirlint.optimizer.folding import exposes_comparison, is_folded
from tirlint.optimizer.indexes import is_index
from tirlint.optimizer.layouts import FlatBuffers
from tirlint.optimizer.stages import Axis, Stage, elements, running_total
from tirlint.transform.declined import Declined

MAX_STORES = 64
MAX_NODES = 4_000
MAX_ELEMENTS = 1 << 29
"""New indexes are int32, and their partial sums need some room."""


class Names(dict[ir.Buffer, ir.Buffer]):
    """The one buffer through which stages reach each storage: itself, or else its flat view."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.flat = kernel, FlatBuffers()
        blocks = ((site, site.stmt) for site in kernel.sites if isinstance(site.stmt, ir.Block))
        aligning = (site for site, block in blocks if "buffer_dim_align" in block.attributes)
        self.aligned = {storage for site in aligning for storage in kernel.written_in(site)}

    def __missing__(self, storage: ir.Buffer) -> ir.Buffer:
        name, shape = storage.name, storage.shape
        if storage in self.aligned:
            raise Declined(f"`buffer_dim_align` will change the strides of `{name}`")
        if shape is None:
            raise Declined(f"the text does not give the type and size of `{name}`")
        sizes = trees.variables(*shape)
        is_known = all(map(is_index, shape)) and not sizes.keys() & self.kernel.survey.binders
        if not (is_known and storage.is_compact) or 0 in map(build.int_value, shape):
            raise Declined(f"the layout of `{name}` is not a known, compact one")
        if not sizes and elements(storage) > MAX_ELEMENTS:
            raise Declined(f"`{name}` has more than {MAX_ELEMENTS:,} elements")
        accesses = self.kernel.storages[storage]
        own = all(x.buffer is storage and len(x.node.indices) == len(shape) for x in accesses)
        if sizes and not own and len(shape) > 1:
            raise Declined(f"`{name}` has a symbolic shape, and is not reached by its subscripts")
        self[storage] = storage if own else self.flat[storage]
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


def lift(kernel: Kernel, nest: Site, names: Names, earlier: Sequence[Site]) -> list[Stage]:
    """What the nest leaves in memory, over the old loops, if no symbolic size is zero.

    It sees through the copies that the `earlier` nests make.
    """
    return _Lifter(kernel, nest, names, earlier).stages()


class _Lifter:
    def __init__(self, kernel: Kernel, nest: Site, names: Names, earlier: Sequence[Site]) -> None:
        self.kernel, self.nest, self.names, self.earlier = kernel, nest, names, earlier
        self.symbols = [var for var in kernel.symbols if var.dtype.is_integer]
        some = [build.le(1, size) for size in size_symbols(kernel.function)]
        self.sizes = sets.points([], some).params()
        self.polyhedra = kernel.polyhedra
        self.stores = kernel.stores_in(nest)
        self.written = {store.storage for store in self.stores}
        self.reductions: dict[Access, _Reduction | None] = {}
        self.following: list[Access] = []
        self.independent: set[ir.For] = set()
        self.totals: dict[ir.Node, Expr] = {}

    def stages(self) -> list[Stage]:
        if len(self.stores) > MAX_STORES:
            raise Declined(f"it has {len(self.stores)} stores, more than {MAX_STORES}")
        for access in self.kernel.accesses_in(self.nest):
            self._refuse_reinterpretation(access.storage)
        for store in self.stores:
            self._refuse_conflicting_lanes(store)
        if not all(self.polyhedra.affine_access(store).exact for store in self.stores):
            raise Declined("where or whether it stores depends on data")
        lasting = [store for store in self.stores if not self._is_cache(store.storage)]
        final = ((store, self._never_overwritten(store)) for store in lasting)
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

    def _instances(self, store: Access) -> sets.Set:
        return self.polyhedra.instances(store).intersect_params(self.sizes)

    def _condition(self, points: sets.Set, context: sets.Set, dims: list[ir.Var]) -> Expr:
        return sets.condition_for(points, context.intersect_params(self.sizes), dims, self.symbols)

    def _never_overwritten(self, store: Access) -> sets.Set:
        """The next store is the likeliest to overwrite all, which ends the search."""
        times, after = self.polyhedra.schedule, self.stores.index(store) + 1
        live = self._instances(store)
        for other in self.stores[after:] + self.stores[:after]:
            if other.storage is store.storage and not live.is_empty():
                same_cell = conflicts(self.kernel, store, other)
                later = same_cell.intersect(times(store).lex_lt_map(times(other)))
                live = live.subtract(later.domain().coalesce())
        return live.coalesce()

    def _lifted(self, store: Access, live: sets.Set) -> Stage:
        dims, everywhere = list(self.polyhedra.dims(store)), self._instances(store)
        outputs = self._conditions(store)
        if reduction := self._reduction(store):
            if not live.is_equal(reduction.last):
                raise Declined(f"`{store.buffer.name}` depends on its own other elements")
            dims, points = reduction.spatial, _without(live, dims, reduction.reduced)
            outputs = [self._condition(points, sets.points(dims, ()), dims)]
        elif not live.is_equal(everywhere):
            outputs.append(self._condition(live, everywhere, dims))
        stage = Stage.pointwise((), self._in_memory(store), self._stored(store), outputs)
        reduced: list[ir.Var] = []
        if sums := [call for call in trees.find(ir.Call, stage.start) if call.name == "reduction"]:
            stage, reduced = self._folded(stage, sums, dims)
        self._refuse_other_reads(stage, dims)
        return self._over_axes(stage, dims, reduced)

    def _conditions(self, store: Access) -> list[Expr]:
        conditions = self.polyhedra.domain(store.site).conditions
        return [test for test in conditions if test not in self.polyhedra.size_conditions]

    def _folded(
        self, outer: Stage, sums: list[ir.Call], dims: list[ir.Var]
    ) -> tuple[Stage, list[ir.Var]]:
        """The stage with the one reduction that its value mentions, and the reduced loops."""
        if not all(trees.same(sums[0], other) for other in sums):
            raise Declined("an output combines several reductions")
        number, *point = sums[0].args
        assert isinstance(number, ir.Const)
        reduction = self.reductions[self.kernel.accesses[int(number.value)]]
        assert reduction is not None
        if not sets.relation(dims, outer.domain, point).is_injective():
            raise Declined("several outputs share one reduction")
        if any(var in dims for var in reduction.reduced):
            raise Declined("it uses a reduction inside that reduction's loop")
        there = dict(zip(reduction.spatial, point, strict=True))
        start, step, *when = (
            trees.substitute(expr, there)
            for expr in (reduction.start, reduction.step, *self._conditions(reduction.update))
        )
        result = trees.substitute(outer.start, dict.fromkeys(sums, reduction.total))
        folded = replace(outer, total=reduction.total, start=start, step=step, result=result)
        return replace(folded, when=tuple(when)), reduction.reduced

    def _refuse_other_reads(self, stage: Stage, dims: list[ir.Var]) -> None:
        """Outputs can be made in any order only if each reads no other."""

        def is_own_cell(load: ir.Load) -> bool:
            cells = (sets.relation(dims, stage.domain, x.indices) for x in (load, stage.cell))
            return load.buffer is stage.output and next(cells).is_equal(next(cells))

        in_step = set(trees.find(ir.Load, stage.step))
        for load in stage.loads:
            if load.buffer.storage in self.written and (load in in_step or not is_own_cell(load)):
                raise Declined(f"it updates `{load.buffer.storage.name}` in place")

    def _over_axes(self, stage: Stage, spatial: list[ir.Var], reduced: list[ir.Var]) -> Stage:
        """The same, with each loop variable replaced by an axis that starts at zero."""
        ranges = {var: self._axis(var) for var in (*spatial, *reduced)}
        stage = replace(
            stage.substituted({var: build.add(a.var, low) for var, (a, low) in ranges.items()}),
            spatial=tuple(ranges[var][0] for var in spatial),
            reduced=tuple(ranges[var][0] for var in reduced),
        )
        used = trees.variables(stage.cell, stage.start)
        if any(axis.var in used for axis in stage.reduced):
            raise Declined("its reduction does not stay in one place")
        return stage

    def _axis(self, var: ir.Var) -> tuple[Axis, int]:
        """One that covers the loop, and the loop's least value."""
        site = self.kernel.survey.binders[var][0]
        loop = site.stmt
        assert isinstance(loop, ir.For)
        low, high = site.facts.bounds(loop.start)[0], site.facts.bounds(loop.stop)[1]
        stop = self.kernel.expand(loop.stop)
        if loop.step is None and low > -MAX_ELEMENTS:
            if low < high < MAX_ELEMENTS:
                return Axis.named(var.name, high - low), low
            if is_index(stop) and set() < trees.variables(stop).keys() <= set(self.symbols):
                return Axis.named(var.name, build.sub(stop, low)), low
        raise Declined(f"the loop over `{var.name}` is not a plain range")

    # Values, in terms of the loop variables around them

    def _in_memory(self, access: Access) -> ir.Load:
        storage, declared = access.storage, self.kernel.declarations.get(access.storage)
        if declared and not declared.reaches(self.nest):
            raise Declined(f"it needs `{storage.name}`, which an inner scope allocates")
        buffer, subscripts = self.names[storage], [*map(self._value, access.node.indices)]
        flat = build.flat_index(access.buffer, subscripts)
        if flat is None or access.buffer.dtype != storage.dtype or access.node.mask:
            raise Declined(f"the layout of `{access.buffer.name}` is not a known, compact one")
        if len(buffer.shape or ()) == 1:
            subscripts = [flat]
        return build.load(buffer, [self.kernel.expand(index) for index in subscripts])

    def _value(self, expr: Expr) -> Expr:
        if expr.dtype.lanes > 1:
            raise Declined("it is written in vectors already")
        match expr := build.unhinted(expr):
            case ir.Load():
                return self.totals.get(expr) or self._loaded(self.kernel.access(expr))
            case ir.Var() if expr in self.kernel.symbols:
                if expr in self.kernel.survey.binders:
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
        before = flow.unwritten.intersect_params(self.sizes)
        for store, seen in self._at_sizes(flow.sources):
            if self.nest.contains(store.site):
                sources.append((store, seen))
            else:
                before = before.union(seen.domain())
        return sources if before.is_empty() else [*sources, (None, before.identity())]

    def _at_sizes(
        self, sources: Sequence[tuple[Access, sets.Map]]
    ) -> list[tuple[Access, sets.Map]]:
        kept = ((store, seen.intersect_params(self.sizes)) for store, seen in sources)
        return [(store, seen) for store, seen in kept if not seen.is_empty()]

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
        here = self._condition(seen.domain(), anywhere.coalesce(), dims)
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
            self.polyhedra.dims(store), sets.expressions_for(seen, dims, self.symbols), strict=True
        )
        there = {var: build.cast(index, var.dtype) for var, index in instance}
        return _limited(trees.substitute(value, there))

    def _copied_from(self, load: Access) -> Expr | None:
        """What an earlier nest copied, padded or spread out, if its source is still the same."""
        kernel = self.kernel
        if not (self.earlier and kernel.effects.is_private(load.storage)):
            return None
        flow = self.polyhedra.flow(load)
        if flow is None or not flow.sources or not flow.unwritten.is_empty():
            return None
        for store, _ in flow.sources:
            if not (_is_copy(store) and any(nest.contains(store.site) for nest in self.earlier)):
                return None
        sources = self._at_sizes(flow.sources)
        value = self._forwarded(load, [*sources], list(self.polyhedra.dims(load)))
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
                for load in dict.fromkeys(self._loads_in(store.value))
                if load.storage is store.storage
                if store.storage in self.written and store in dict(self._sources(load))
            ]
            if feedback:
                self.reductions[store] = self._chains(store, feedback)
        return self.reductions[store]

    def _loads_in(self, value: Expr) -> Iterator[Access]:
        """With those of its lets, through which TVM writes a reduction of several totals."""
        stack, seen = [value], set[ir.Var]()
        while stack:
            expr = stack.pop()
            yield from map(self.kernel.access, trees.find(ir.Load, expr))
            names = [var for var in trees.variables(expr) if var not in seen]
            seen.update(names)
            stack += filter(None, map(self.kernel.value_of, names))

    def _chains(self, update: Access, feedback: list[Access]) -> _Reduction:
        """Prove that the instances at each spatial point form one chain, in loop order."""
        load, name = feedback[0], update.buffer.name
        if any(other.guards or not trees.same(other.node, load.node) for other in feedback):
            raise Declined(f"`{name}` depends on its own other elements")
        sources = dict(self._sources(load))
        instances, dims = self._instances(update), list(self.polyhedra.dims(update))
        previous = sources.pop(update).set_tuple_name(sets.Dim.in_, instances.get_tuple_name())
        spatial = [
            var
            for at, var in enumerate(dims)
            if previous.is_subset(previous.equate(sets.Dim.in_, at, sets.Dim.out, at))
        ]
        reduced = [var for var in dims if var not in spatial]
        first = self.polyhedra.at(update, [*spatial]).intersect_params(self.sizes)
        first = first.subtract_domain(previous.domain())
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

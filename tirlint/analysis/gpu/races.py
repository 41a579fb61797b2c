"""Pairs of accesses by two threads to one cell of shared memory, with no barrier between them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from itertools import chain, product

from tirlint import ir
from tirlint.analysis.cost.counts import DEFAULT_SIZE
from tirlint.analysis.gpu.fences import START, is_warp_barrier, last_barriers
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.memory.patterns import without_symbols
from tirlint.analysis.sites import Access
from tirlint.analysis.structure import memoized
from tirlint.analysis.witnesses import can_be_chosen, conditions_around, is_surely_reached
from tirlint.arith import sets
from tirlint.ir import Expr, build, calls, trees
from tirlint.ir.expressions import literal, own_expressions, unbroadcast
from tirlint.ir.intrinsics import WARP_SIZE
from tirlint.ir.threads import AXES, is_block_index, is_gpu_thread, is_local, tag_of


@dataclass(frozen=True, slots=True)
class Race:
    store: Access
    other: Access
    cell: tuple[int, ...]
    store_at: dict[ir.Var, int]
    other_at: dict[ir.Var, int]


class Races:
    """Two accesses have no barrier between them just when the last barrier before each is one."""

    def __init__(self, kernel: Kernel, warps_in_step: bool) -> None:
        self.kernel, self.warps_in_step = kernel, warps_in_step
        opaque = {s for s, call in kernel.survey.unknown_calls if call.name != "call_pure_extern"}
        self._orderings = kernel.effects.calling({calls.ORDERING})
        opaque.update(kernel.effects.unread, self._orderings)
        of_warps = set(filter(is_warp_barrier, kernel.sites))
        self.warps_in_step |= bool(of_warps or kernel.effects.calling({calls.EXCHANGE}))
        written = {site for site in kernel.sites if calls.is_barrier(site.stmt)} - of_warps
        self.barriers = [site for site in kernel.sites if site in opaque or site in written]
        self._last_barriers = last_barriers(kernel, set(self.barriers))

    def find(self, storage: ir.Buffer) -> Iterator[Race]:
        kernel, last = self.kernel, self._last_barriers
        stores = kernel.stores(storage)
        clearing = [store for store in stores if literal(store.value)]
        filling = [store for store in stores if isinstance(unbroadcast(store.value), ir.Load)]
        # The statements alone clear most pairs, without isl.
        pairs = chain(product(stores, kernel.loads(storage)), product(clearing, filling))
        for store, other in pairs:
            unfenced = last[store.site] & last[other.site] and self._could_meet(store, other)
            if unfenced and (race := sets.attempt(partial(self._witness, store, other))):
                yield race

    def _could_meet(self, store: Access, other: Access) -> bool:
        launches = [next((x for x in a.site.loops if x.thread), None) for a in (store, other)]
        if launches[0] is None or launches[0] is not launches[1]:
            return False
        if all(access.site.operation.startswith("atomic") for access in (store, other)):
            return False
        arms = {guard.owner: guard.kind for guard in store.site.guards}
        if self._orderings and any(arms.get(g.owner, g.kind) != g.kind for g in other.site.guards):
            return False  # Specialized warps signal each other, whichever arm is written first.
        return all(
            any(map(is_gpu_thread, access.site.loops))
            and access.site not in self.barriers
            and is_surely_reached(self.kernel, access.site)
            and (affine := self.kernel.polyhedra.affine_access(access)).exact
            and can_be_chosen(self.kernel, *affine.domain.conditions, *filter(None, affine.cell))
            and len(conditions_around(access.site, access.node) or ()) == len(access.guards)
            for access in (store, other)
        )

    @cached_property
    def _barrier_timestamps(self) -> sets.Set:
        polyhedra = self.kernel.polyhedra
        length = len(polyhedra.timestamp(self.kernel.sites[0]))
        timestamps = [sets.relation([], [], [build.const(START)] * length).range()]
        for site in self.barriers:
            domain = polyhedra.domain(site)
            runs = list(domain.conditions)
            for var in () if domain.exact else domain.dims:  # A loop to a loaded bound ends too.
                least, most = var.dtype.limits
                runs += [build.le(least, var), build.le(var, most)]
            timestamps.append(sets.relation(domain.dims, runs, polyhedra.timestamp(site)).range())
        return reduce(sets.library.Set.union, timestamps)

    @memoized
    def _event(self, access: Access) -> sets.Map:
        """Instance -> the last barrier, the block, the allocation and the cell."""
        polyhedra, site = self.kernel.polyhedra, access.site
        timestamp = polyhedra.at(access, [*polyhedra.timestamp(site)])
        earlier = sets.library.Map.lex_gt(self._barrier_timestamps.get_space())
        epoch = timestamp.apply_range(earlier.intersect_range(self._barrier_timestamps)).lexmax()
        bound = {tag_of(x).axis: x.var for x in site.distinct_loops if is_block_index(x)}
        block: list[Expr | None] = [bound.get(axis, build.const(0)) for axis in AXES]
        place = polyhedra.at(access, block).flat_range_product(polyhedra.cells(access))
        return epoch.flat_range_product(place)

    def _thread(self, access: Access) -> sets.Map:
        threads = self.kernel.polyhedra.threads(access.site)
        return self.kernel.polyhedra.at(access, [t or build.const(0) for t in threads])

    def _executor(self, access: Access) -> sets.Map:
        """Instance -> its thread, or its warp if a warp's threads keep in step."""
        loops = sorted(filter(is_gpu_thread, access.site.distinct_loops), key=lambda x: x.thread)
        if not self.warps_in_step:
            return self._thread(access)
        flat: ir.Expr = loops[-1].var if loops else build.const(0)
        for loop in reversed(loops[:-1]):
            if (extent := build.int_value(loop.stop)) is None:  # Any two may be in one warp.
                return self.kernel.polyhedra.at(access, [build.const(0)])
            flat = build.add(build.mul(flat, extent), loop.var)
        return self.kernel.polyhedra.at(access, [build.floordiv(flat, WARP_SIZE)])

    def _witness(self, store: Access, other: Access) -> Race | None:
        polyhedra = self.kernel.polyhedra
        meet = self._event(store).apply_range(self._event(other).reverse())
        if meet.is_empty():
            return None
        races = meet.subtract(self._executor(store).apply_range(self._executor(other).reverse()))
        if not other.is_store and self._is_uniform(store):
            races = races.subtract(self._repeated(store, other, meet))
        # With symbols it must happen at a size that tiles divide, and at one that they do not.
        firsts = [sets.sample(self._sized(races, size).lexmin()) for size in (DEFAULT_SIZE, 256)]
        if firsts[0] is None or firsts[1] is None:
            return None
        count = len(polyhedra.dims(store))
        store_at = dict(zip(polyhedra.dims(store), firsts[0][:count], strict=True))
        other_at = dict(zip(polyhedra.dims(other), firsts[0][count:], strict=True))
        pinned = [build.eq(var, value) for var, value in store_at.items()]
        there = sets.points(list(store_at), pinned, f"A{store.number}")
        touched = polyhedra.cells(store, copies=False).intersect_domain(there)
        cell = sets.sample(self._sized(touched, DEFAULT_SIZE))
        return Race(store, other, (cell or ())[count:], store_at, other_at)

    def _is_uniform(self, store: Access) -> bool:
        """Whether nothing in the text makes the value differ from one thread to the next."""
        kernel = self.kernel
        pending, seen = [store.value], set[ir.Var | ir.Buffer]()
        while pending:
            value = pending.pop()
            storages = {buffer.storage for buffer in trees.buffers(value)}
            if store.storage in storages or calls.may_act(value):
                return False
            used: set[ir.Var | ir.Buffer] = {*trees.variables(value), *filter(is_local, storages)}
            new = used - seen
            seen |= new
            for source in new:
                if isinstance(source, ir.Var):
                    pending += filter(None, [kernel.value_of(source)])
                    continue
                for earlier in kernel.stores(source):  # What a register was given, and when.
                    around = (earlier.site, *earlier.site.ancestors())
                    pending += [expr for site in around for expr in own_expressions(site.stmt)]
        return seen.isdisjoint(loop.var for loop in kernel.loops if is_gpu_thread(loop))

    def _repeated(self, store: Access, load: Access, meet: sets.Map) -> sets.Map:
        """The pairs in which the reading thread has already made that store itself."""
        polyhedra = self.kernel.polyhedra
        first, second = (polyhedra.at(x, [*polyhedra.timestamp(x.site)]) for x in (store, load))
        earlier = meet.intersect(first.lex_lt_map(second))
        own = earlier.intersect(self._thread(store).apply_range(self._thread(load).reverse()))
        return earlier.intersect_range(own.range())

    def _sized(self, relation: sets.Map, default: int) -> sets.Set:
        sizes = self.kernel.settings.sizes
        symbols = (symbol for symbol in self.kernel.symbols if symbol.dtype.is_index)
        fixed = [build.eq(symbol, sizes.get(symbol.name, default)) for symbol in symbols]
        points = relation.intersect_params(sets.points([], fixed).params()).wrap().flatten()
        return without_symbols(points)

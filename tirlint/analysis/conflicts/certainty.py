"""When a meeting of two accesses is sure to happen, and the first instances that show it."""

from __future__ import annotations

from math import prod

from tirlint import ir
from tirlint.analysis.conflicts.forks import Fork, Worker, variables_at
from tirlint.analysis.conflicts.pairs import Pairs
from tirlint.analysis.cost.counts import DEFAULT_SIZE
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.memory.patterns import without_symbols
from tirlint.analysis.sites import Access, Site
from tirlint.analysis.witnesses import can_be_chosen, conditions_around
from tirlint.arith import sets
from tirlint.ir import Expr, Op, build, calls, trees
from tirlint.ir.expressions import bare, literal, propositions, unbroadcast, within
from tirlint.ir.intrinsics import capacity, width
from tirlint.ir.threads import is_local, is_shared
from tirlint.records import record

LARGE_SIZE = 1 << 20
"""A fault must show at this value of the symbols too: tiles divide it, and offsets outgrow them."""


@record
class Conflict:
    """A store and another access to its cell, each at one value of the variables around it."""

    fork: Fork
    store: Access
    other: Access
    cell: tuple[int, ...] | None  # None if it rests on what is loaded, or on a symbolic stride.
    store_at: dict[ir.Var, int]
    other_at: dict[ir.Var, int]

    @property
    def is_update(self) -> bool:
        return updates(self.store, self.other)

    def element(self, kernel: Kernel) -> str:
        """Such as "`A[3, 0]`"."""
        buffer, storage, cell = self.store.buffer, self.store.storage, self.cell
        as_written = f"`{kernel.show(build.load(buffer, self.store.node.indices))}`"
        if cell is None:
            return as_written
        name = buffer.name
        if not kernel.polyhedra.uses_subscripts(storage):
            element = cell[0] * kernel.polyhedra.cell_bits(storage) // width(buffer.dtype)
            if (tile := kernel.tile_of(buffer)) is not storage:
                start = capacity(tile.offset or build.const(0), tile.dtype, buffer.dtype)
                if (first := build.int_value(start)) is None:
                    return as_written
                name, element = tile.name, element - first
            cell = (element,)
        return f"`{name}`" if buffer.scalar else f"`{name}{list(cell)}`"


def updates(store: Access, load: Access) -> bool:
    """Whether one statement loads the cell and stores to it."""
    if load.is_store or load.site is not store.site or load.buffer is not store.buffer:
        return False
    here, there = ([trees.key(unbroadcast(i)) for i in x.node.indices] for x in (store, load))
    return here == there


def is_exact(pairs: Pairs, store: Access, other: Access) -> bool:
    """Whether each of their instances runs, for all inputs or for ordinary ones."""
    accesses = [pairs.affine_access(access) for access in (store, other)]
    for access, affine in zip((store, other), accesses, strict=True):
        around = conditions_around(access.site, access.node)
        if not affine.is_placed or around is None or len(around) != len(access.guards):
            return False
        if not can_be_chosen(pairs.kernel, *affine.domain.conditions, *filter(None, affine.cell)):
            return False
    if not all(x.domain.exact for x in accesses) and not _run_for_some_input(pairs, store, other):
        return False
    # What is loaded, such as the ends of two segments, may be so related that they never meet.
    loaded = set(pairs.invariants.values())
    here, there = (loaded.intersection(trees.variables(*filter(None, x.cell))) for x in accesses)
    first, second = (loaded.intersection(trees.variables(*x.domain.conditions)) for x in accesses)
    return here == there and (first <= second or second <= first)


def _run_for_some_input(pairs: Pairs, store: Access, other: Access) -> bool:
    first, second = (pairs.unknown_tests(access.site) for access in (store, other))
    if first is None or second is None:
        return False
    if any(pairs.affine(g.condition, x.site) is None for x in (store, other) for g in x.guards):
        return False
    keys = sorted(({*map(trees.key, tests)} for tests in (first, second)), key=len)
    by_threads = pairs.fork.worker is Worker.THREAD
    # Elsewhere a mask may be a colouring, which keeps the workers apart.
    masks_meet = updates(store, other) or (by_threads and is_shared(store.storage))
    masks_meet |= all(map(pairs.is_invariant, store.node.indices)) and not literal(store.value)

    def can_pass(test: Expr, site: Site) -> bool:
        if pairs.is_invariant(test):
            return True
        if not (loads := inputs_of(pairs, test, site)):
            return False
        given = all(pairs.is_unchanged(load.buffer.storage) for load in loads)
        if not given and any(load.buffer.storage.origin is ir.Origin.ALLOCATED for load in loads):
            return False
        used = trees.variables(*map(pairs.kernel.expand, (test, *loads)))
        if given and by_threads and used.keys().isdisjoint(variables_at(site, pairs.fork.axes)):
            return True
        return masks_meet and not other.is_store and _is_mask_or_threshold(pairs, test)

    return keys[0] <= keys[1] and all(
        can_pass(part, access.site)
        for access, tests in ((store, first), (other, second))
        for test in tests
        for part in propositions(test)
    )


def inputs_of(pairs: Pairs, test: Expr, site: Site) -> list[ir.Load]:
    """What the test loads, also by way of lets and registers. None if it rests on anything else."""
    found, pending, seen = [], [(test, site)], set[ir.Node]()
    while pending:
        expr, site = pending.pop()
        if calls.may_act(expr):
            return []
        for node in trees.walk(expr):
            if isinstance(node, ir.Var) and node not in seen:
                seen.add(node)
                binder, value = pairs.kernel.survey.binders.get(node, (None, None))
                pending += [(value, binder)] if binder and value else []
            elif isinstance(node, ir.Load) and not is_local(node.buffer.storage):
                found.append(node)
            elif isinstance(node, ir.Load) and node not in seen:
                seen.add(node)
                if (held := pairs.only_store(node, site)) is None:
                    return []
                pending.append((held.value, held.site))
    return found


def _is_mask_or_threshold(pairs: Pairs, test: Expr) -> bool:
    """Ordinary inputs pass those for many cells. A test of loaded indexes may pick one worker."""

    def plain(expr: Expr) -> Expr:
        expr = bare(expr)
        named = pairs.kernel.value_of(expr) if isinstance(expr, ir.Var) else None
        return plain(named) if named else expr

    match plain(test):
        case ir.Binary(op, left, right) if op in ir.COMPARISONS:
            sides = plain(left), plain(right)
            masks = {*map(type, sides)} == {ir.Load, ir.Const}
            if op is Op.EQ:
                return masks and sides[0].dtype.bits <= 8
            sorts = {getattr(side, "buffer", side) for side in sides}
            return masks or left.dtype.is_float or len(sorts) == 1
    return type(plain(test)) is ir.Load


def first_conflict(pairs: Pairs, store: Access, other: Access, found: sets.Map) -> Conflict | None:
    """The first of the pairs, if there is one at two unlike values of the symbols."""
    if found.is_empty():
        return None
    touched = pairs.cells(store, copies=False)
    found = found.intersect_domain(touched.intersect_range(_in_bounds(pairs, store)).domain())
    first = first_point(pairs, found.wrap().flatten())
    if first is None:
        return None
    count = len(pairs.dims(store))
    store_at = dict(zip(pairs.dims(store), first[:count], strict=True))
    other_at = dict(zip(pairs.dims(other), first[count:], strict=True))
    pinned = [build.eq(var, value) for var, value in store_at.items()]
    there = sets.points(list(store_at), pinned, f"A{store.number}")
    cell = sets.sample(sized(pairs, touched.intersect_domain(there).range(), DEFAULT_SIZE))
    used = trees.variables(*filter(None, pairs.affine_access(store).cell))
    known = used.keys().isdisjoint(pairs.invariants.values())
    return Conflict(pairs.fork, store, other, cell if known else None, store_at, other_at)


def first_point(pairs: Pairs, points: sets.Set, large: int = LARGE_SIZE) -> tuple[int, ...] | None:
    """None if it takes a value of something that is computed, which that may never have."""
    if sets.parameters(points.drop_unused_params(), pairs.computed):
        return None
    if sized(pairs, points, large).is_empty():
        return None
    return sets.sample(sized(pairs, points, DEFAULT_SIZE).lexmin())


def sized(pairs: Pairs, points: sets.Set, size: int) -> sets.Set:
    """Loaded numbers rise in the order of their use, so that a segment is not empty."""
    given = pairs.kernel.settings.sizes
    symbols = (symbol for symbol in pairs.kernel.symbols if symbol.dtype.is_integer)
    values = {symbol: given.get(symbol.name, size) for symbol in symbols}
    values |= {x: size * place for place, x in enumerate(pairs.invariants.values(), 1)}
    fixed = [ir.Binary(Op.EQ, x, build.const(n, ir.INT64), ir.BOOL) for x, n in values.items()]
    return without_symbols(points.intersect_params(sets.points([], fixed).params()))


def _in_bounds(pairs: Pairs, access: Access) -> sets.Set:
    """The cells of the storage, as far as it has a constant size and the index no symbol."""
    storage, cell = access.storage, pairs.affine_access(access).cell
    sizes = [build.int_value(size) for size in storage.shape or ()]
    dims = [ir.Var("subscript", ir.INT64) for _ in cell]
    known = list(filter(None, sizes))
    if pairs.uses_subscripts(storage):
        sizes = sizes if access.buffer is storage else []
    elif len(known) == len(sizes) > 0 and storage.is_compact and not storage.open_ended:
        sizes = [prod(known) * width(storage.dtype) // pairs.cell_bits(storage)]
    else:
        sizes = []
    if not trees.variables(*filter(None, cell)).keys() <= set(pairs.dims(access)):
        sizes = []
    limits = zip(dims, sizes, strict=False)
    return sets.points(
        dims, [x for dim, n in limits if n and n > 0 for x in within(dim, n)], "cell"
    )

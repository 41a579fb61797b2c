"""When a meeting of two accesses is sure to happen, and the first instances that show it."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod

from tirlint import ir
from tirlint.analysis.conflicts.forks import Fork
from tirlint.analysis.conflicts.pairs import Pairs
from tirlint.analysis.cost.counts import DEFAULT_SIZE
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.memory.patterns import without_symbols
from tirlint.analysis.sites import Access, Site
from tirlint.analysis.witnesses import can_be_chosen, conditions_around
from tirlint.arith import Facts, sets
from tirlint.ir import Expr, Op, build, calls, trees
from tirlint.ir.expressions import bare, literal, propositions, unbroadcast, within
from tirlint.ir.intrinsics import capacity, width
from tirlint.ir.loops import loop_conditions

LARGE_SIZE = 1 << 20
"""A fault must show at this value of the symbols too: tiles divide it, and offsets outgrow them."""


@dataclass(frozen=True, slots=True)
class Conflict:
    """A store and another access to its cell, each at one value of the variables around it."""

    fork: Fork
    store: Access
    other: Access
    cell: tuple[int, ...]
    store_at: dict[ir.Var, int]
    other_at: dict[ir.Var, int]

    @property
    def is_update(self) -> bool:
        return updates(self.store, self.other)

    def element(self, kernel: Kernel) -> str:
        """Such as "`A[3, 0]`"."""
        buffer, storage, cell = self.store.buffer, self.store.storage, self.cell
        name = buffer.name
        if not kernel.polyhedra.uses_subscripts(storage):
            element = cell[0] * kernel.polyhedra.cell_bits(storage) // width(buffer.dtype)
            if (tile := kernel.tile_of(buffer)) is not storage:
                start = capacity(tile.offset or build.const(0), tile.dtype, buffer.dtype)
                name, element = tile.name, element - (build.int_value(start) or 0)
            cell = (element,)
        return f"`{name}`" if buffer.scalar else f"`{name}{list(cell)}`"


def updates(store: Access, load: Access) -> bool:
    """Whether one statement loads the cell and stores to it."""
    if load.is_store or load.site is not store.site or load.buffer is not store.buffer:
        return False
    here, there = ([trees.key(unbroadcast(i)) for i in x.node.indices] for x in (store, load))
    return here == there


def is_exact(pairs: Pairs, store: Access, other: Access) -> bool:
    """Whether each of their instances runs: for all data or, if they update a cell, for some."""
    accesses = [pairs.affine_access(access) for access in (store, other)]
    if any(None in affine.cell for affine in accesses):
        return False
    for access, affine in zip((store, other), accesses, strict=True):
        around = conditions_around(access.site, access.node)
        own = around is not None and len(around) == len(access.guards)
        runs = affine.domain.exact or (updates(store, other) and _runs_for_some_data(pairs, access))
        used = *affine.domain.conditions, *filter(None, affine.cell)
        if not (own and runs and can_be_chosen(pairs.kernel, *used)):
            return False
    # What is loaded, such as the ends of two segments, may be so related that they never meet.
    loaded = set(pairs.invariants.values())
    here, there = (loaded.intersection(trees.variables(*filter(None, x.cell))) for x in accesses)
    first, second = (loaded.intersection(trees.variables(*x.domain.conditions)) for x in accesses)
    return here == there and (first <= second or second <= first)


def _runs_for_some_data(pairs: Pairs, access: Access) -> bool:
    tests = unknown_tests(pairs, access.site, [guard.condition for guard in access.guards])
    return tests is not None and all(
        pairs.is_invariant(test) or all(is_up_to_data(pairs, p) for p in propositions(test))
        for test in tests
    )


def unknown_tests(pairs: Pairs, site: Site, more: list[Expr]) -> list[Expr] | None:
    """The guards that are not affine. None if more than guards is unknown."""
    nothing = Facts(pairs.kernel.function.division)
    bounds = [loop_conditions(loop) for loop in site.loops]
    affine = (pairs.affine(test, site, nothing) for tests in bounds for test in tests or ())
    if None in bounds or None in affine or not pairs.kernel.effects.runs_as_written(site):
        return None
    guards = [*(guard.condition for guard in site.guards), *more]
    parts = (part for guard in guards for part in build.conjuncts(guard))
    return [part for part in parts if pairs.affine(part, site, nothing) is None]


def is_up_to_data(pairs: Pairs, test: Expr) -> bool:
    """Whether it tests a mask or a threshold, which ordinary inputs pass for some cells only.

    A test of loaded indexes is left out: it may be meant to pick one worker.
    """

    def plain(expr: Expr) -> Expr:
        while type(expr := bare(expr)) is ir.Var and (value := pairs.kernel.value_of(expr)):
            expr = value
        return expr

    def is_input(expr: Expr) -> bool:
        loads = [plain(x) for x in trees.walk(expr) if isinstance(x, ir.Load | ir.Var)]
        given = [x for x in loads if isinstance(x, ir.Load)]
        return not calls.may_act(expr) and any(pairs.is_unchanged(x.buffer.storage) for x in given)

    match test := plain(test):
        case ir.Binary(op, left, right) if op in ir.COMPARISONS:
            if left.dtype.is_float and op is not Op.EQ:
                return is_input(test)
            sides = (plain(left), right), (plain(right), left)
            return any(type(x) is ir.Load and is_input(x) and literal(y) for x, y in sides)
    return type(test) is ir.Load and is_input(test)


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
    cell = sets.sample(_sized(pairs, touched.intersect_domain(there).range(), DEFAULT_SIZE))
    return Conflict(pairs.fork, store, other, cell or (), store_at, other_at)


def first_point(pairs: Pairs, points: sets.Set) -> tuple[int, ...] | None:
    if _sized(pairs, points, LARGE_SIZE).is_empty():
        return None
    return sets.sample(_sized(pairs, points, DEFAULT_SIZE).lexmin())


def _sized(pairs: Pairs, points: sets.Set, size: int) -> sets.Set:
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

"""What the accesses to one storage touch in one iteration of the loops around them.

There are four forms of the answer, from the most exact to the cheapest: the set of cells, a box of
constant size, a range with symbolic ends, and a bound on the number of cells.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from functools import reduce
from math import gcd, prod

from tirlint import ir
from tirlint.analysis.cost.counts import DEFAULT_SIZE, evaluated
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.loops import common_loops, constant_extent, loops_around_all
from tirlint.analysis.sites import Access, same_threads
from tirlint.analysis.structure import memoized
from tirlint.arith import Facts, Linear, sets
from tirlint.ir import Expr, build, trees
from tirlint.ir.expressions import LANE, lane_of, reads_memory
from tirlint.ir.threads import Level, is_private_to, tag_of
from tirlint.records import record

MAX_BOX_SIDE = 1 << 24
"""A wider range comes from the limits of a type, and not from the loops."""

MAX_ESTIMATED = 16
"""Beyond this many unrolled loads, a count does not look for overlap within each."""


def touched_cells(kernel: Kernel, accesses: Sequence[Access], loops: Sequence[ir.For]) -> sets.Map:
    """Iteration of the loops, which hold all the accesses -> cells. Call it in `sets.attempt`."""

    def touched(access: Access) -> sets.Map:
        alias = same_threads(access.site)
        iteration = kernel.polyhedra.at(access, [alias.get(loop.var, loop.var) for loop in loops])
        return kernel.polyhedra.cells(access, copies=False).apply_domain(iteration)

    return reduce(sets.library.Map.union, map(touched, accesses)).coalesce()


# A box of constant size


@record
class Side:
    """One dimension of a box: `count` places, `stride` apart, from a start that may move."""

    count: int
    stride: int
    places: tuple[Expr, ...]  # Which of them each access touches.


def bounding_box(
    kernel: Kernel, accesses: Sequence[Access], loops: Collection[ir.For]
) -> list[Side | None]:
    """It holds every iteration of the loops. A side is None where no constant bounds it.

    The accesses are scalar, and subscript one buffer. Loops with one tag are one thread.
    """
    first: dict[object, ir.Var] = {}
    fixed = {loop.var: first.setdefault(loop.thread or loop, loop.var) for loop in loops}
    subscripts = zip(*(access.node.indices for access in accesses), strict=True)
    return [_side(kernel, accesses, indices, fixed) for indices in subscripts]


def _side(
    kernel: Kernel, accesses: Sequence[Access], indices: Sequence[Expr], fixed: dict[ir.Var, ir.Var]
) -> Side | None:
    """Drop the terms that are `fixed` and the same in every access, and bound the rest."""
    if any(map(reads_memory, indices)):
        return None
    forms = [access.facts.linear(index) for access, index in zip(accesses, indices, strict=True)]

    def fixed_term(atom: Expr, scale: int) -> object:
        varies = any(v not in fixed and v in kernel.survey.binders for v in trees.variables(atom))
        return None if varies else (trees.key(trees.substitute(atom, fixed)), scale)

    counts = [Counter(fixed_term(*term) for term in form.terms) for form in forms]
    common = {term for term in counts[0] if term and len({count[term] for count in counts}) == 1}
    rests = [[term for term in form.terms if fixed_term(*term) not in common] for form in forms]
    scales = [scale for rest in rests for _, scale in rest]
    stride = gcd(*scales, *(form.constant - forms[0].constant for form in forms)) or 1
    places = [
        Linear(tuple((atom, scale // stride) for atom, scale in rest), form.constant // stride)
        for rest, form in zip(rests, forms, strict=True)
    ]
    ends = [a.facts.bounds(place.expr()) for a, place in zip(accesses, places, strict=True)]
    low, high = min(end[0] for end in ends), max(end[1] for end in ends)
    if not 0 <= high - low < MAX_BOX_SIDE:
        return None
    return Side(high - low + 1, stride, tuple((place + -low).expr() for place in places))


def has_plain_subscripts(storage: ir.Buffer, accesses: Sequence[Access]) -> bool:
    """Whether a box describes them: each is scalar, and gives every subscript of the storage."""
    return storage.shape is not None and all(
        a.buffer is storage and a.lanes == 1 and len(a.node.indices) == len(storage.shape)
        for a in accesses
    )


def compacted_shape(kernel: Kernel, storage: ir.Buffer) -> tuple[int, ...] | None:
    """The box that TVM shrinks a block-form cache to when it lowers, which keeps any holes.

    It is an estimate, from the first iteration of the loops that all the accesses share.
    """
    accesses = kernel.storages.get(storage)
    if not accesses or not has_plain_subscripts(storage, accesses):
        return None
    common, first = common_loops(accesses), dict[ir.Node, Expr]()
    for loop in dict.fromkeys(loop for access in accesses for loop in access.site.loops):
        in_block = tag_of(loop).level in (Level.THREAD, Level.VIRTUAL)
        if is_private_to(storage, loop) or (loop in common and not in_block):
            first[loop.var] = trees.substitute(kernel.expand(loop.start), first)

    def size(axis: int, declared: Expr) -> int:
        indices = [trees.substitute(kernel.expand(a.node.indices[axis]), first) for a in accesses]
        side = _side(kernel, accesses, indices, {})
        if side is None:
            return round(evaluated(kernel, [declared]).estimate)
        return (side.count - 1) * side.stride + 1

    return tuple(size(*dimension) for dimension in enumerate(storage.shape or ()))


# A range with symbolic ends

Ends = tuple[Expr, Expr]
"""The first and the last index."""


def index_range(
    index: Expr, facts: Facts, loops: Sequence[ir.For], inner: Collection[ir.Var]
) -> Ends | None:
    """The index's ends as the `inner` variables take all their values, in terms of the others.

    `facts` has the lets among them, and `loops` their loops. Any other could have any value.
    """
    if index.dtype.lanes > 1:
        loop = ir.For(LANE, build.const(0), build.const(index.dtype.lanes), ())
        return index_range(lane_of(index, LANE), facts, [*loops, loop], {*inner, LANE})
    if not trees.mentions(index, inner):
        return index, index
    if reads_memory(index) or not index.dtype.is_index:
        return None
    moving, rest = Facts().linear(facts.expanded(index)).split(inner)
    low = high = rest.expr(index.dtype)
    for atom, scale in moving.terms:
        if (own := next((x for x in loops if x.var is atom and not x.step), None)) is None:
            return None
        ends = own.start, build.sub(own.stop, 1)
        start, last = (index_range(end, facts, loops, inner) for end in ends)
        if start is None or last is None:
            return None
        least, most = (start[0], last[1]) if scale > 0 else (last[1], start[0])
        low, high = build.add(low, build.mul(least, scale)), build.add(high, build.mul(most, scale))
    return Facts().canonical(low) or low, Facts().canonical(high) or high


def distance(first: Expr, second: Expr) -> int | None:
    return 0 if trees.same(first, second) else Facts().constant(build.sub(second, first))


def hull(first: Ends | None, second: Ends | None) -> Ends | None:
    """None unless their ends differ by constants."""
    if first is None or second is None:
        return None
    below, above = distance(first[0], second[0]), distance(first[1], second[1])
    if below is None or above is None:
        return None
    return first[0] if below >= 0 else second[0], second[1] if above > 0 else first[1]


# A bound on the number of cells


def declared_size(kernel: Kernel, storage: ir.Buffer) -> float:
    return evaluated(kernel, storage.shape or ()).estimate


class CellCounts:
    """Upper bounds on the cells that one iteration of the loops around all accesses touches."""

    def __init__(self, kernel: Kernel, storage: ir.Buffer) -> None:
        self._kernel, self._storage = kernel, storage
        self._outer = set(loops_around_all(kernel, storage))

    def written(self) -> float:
        """An update in place writes no cell that another store has not."""
        stores = self._kernel.stores(self._storage)
        first = (s for s in stores if not s.is_update)
        cells = sum(self._count(store, closely=False) for store in first)
        return min(cells, declared_size(self._kernel, self._storage))

    def reads_more_than(self, limit: float) -> bool:
        loads, seen, cells = self._kernel.loads(self._storage), set(), 0
        for load in loads:
            if (key := (load.site.loops, *map(trees.key, load.node.indices))) not in seen:
                seen.add(key)
                cells += self._count(load, len(loads) <= MAX_ESTIMATED)
                if cells > limit:
                    return True
        return False

    @memoized
    def _extents(self, loops: tuple[ir.For, ...]) -> dict[ir.Var, int]:
        taken = {loop.thread for loop in self._outer if loop.thread}
        last = {loop.thread or loop: loop for loop in loops if loop.thread not in taken}
        inner = (loop for loop in last.values() if loop not in self._outer)
        return {loop.var: self._typical_extent(loop) for loop in inner}

    def _typical_extent(self, loop: ir.For) -> int:
        known = constant_extent(self._kernel, loop)
        return DEFAULT_SIZE if known is None else abs(known)

    def _count(self, access: Access, closely: bool) -> int:
        extents = self._extents(access.site.loops)
        indices = [self._kernel.expand(index) for index in access.node.indices] if extents else []
        iterations = access.lanes * prod(extents.get(var, 1) for var in trees.variables(*indices))
        if not closely or iterations == access.lanes:
            return iterations
        facts = access.facts.with_range(LANE, 0, access.lanes) if access.lanes > 1 else access.facts
        moving = {LANE, *extents}
        values = prod(_distinct_values(facts, lane_of(index, LANE), moving) for index in indices)
        return min(iterations, values)


def _distinct_values(facts: Facts, index: Expr, moving: set[ir.Var]) -> int:
    """How many a sum of strided terms can have, where a term may overlap the one before."""
    terms = []
    for atom, scale in facts.linear(index).terms:
        if not moving.isdisjoint(trees.variables(atom)):
            low, high = facts.bounds(atom)
            terms.append((abs(scale), high - low + 1))
    settled, stride, run = 1, 1, 1
    for scale, count in sorted(terms):
        if scale % stride == 0 and scale <= stride * run:
            run += scale // stride * (count - 1)
        else:
            settled, stride, run = settled * run, scale, count
    return settled * run

"""Shrink a buffer to the cells that are read, and its producers to the iterations that fill them.

for a in range(9):                      for a in range(3):
    S[a] = A[x + a]              ->         S[a] = A[x + a * 4]
for k in range(3):                      for k in range(3):
    B[x] += S[k * 4] * W[k]                 B[x] += S[k] * W[k]
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.loops import Sharing, sharing
from tirlint.analysis.memory.occupancy import Occupancy, Window, occupancy
from tirlint.analysis.memory.patterns import Digit, Pattern, digits_of
from tirlint.analysis.sites import Access, Site, innermost_threads
from tirlint.arith import sets
from tirlint.ir import Expr, build, calls, trees
from tirlint.ir.expressions import divides
from tirlint.ir.loops import extent_of
from tirlint.ir.threads import is_gpu_thread, is_shared
from tirlint.proof import driver
from tirlint.proof.chains import Steps
from tirlint.proof.driver import Rewrite
from tirlint.proof.refilling import Refills, is_cooperative_fetch
from tirlint.proof.relayout import SameSources
from tirlint.rewrite.restriction.lattices import Restriction, loop_by_loop, redistributed, regrouped
from tirlint.rewrite.restriction.prune import prune
from tirlint.rewrite.restriction.restrict import Nest, best_first, can_shorten, restrict
from tirlint.rewrite.storage.relayout import relayout
from tirlint.transform.declined import Declined


def compact(kernel: Kernel, storage: ir.Buffer) -> Rewrite:
    return compacted(Steps.on(kernel), storage).as_one(f"packed `{storage.name}`")


def compacted(start: Steps, storage: ir.Buffer) -> Steps:
    used = occupancy(start.kernel, storage)
    if used is None:
        raise Declined(f"not every read of `{storage.name}` is known")
    if declined := obstacle(start.kernel, used):
        raise declined
    pitches = {digit.stride for w in used.windows if w for digit in w.pattern.digits}
    if used.read < used.written and is_cooperative_fetch(start.kernel, storage):
        with suppress(Declined):
            return start.then(_refilled(start.kernel, used, pitches))
    stores = [store.site for store in start.kernel.stores(storage)]
    steps = start
    if dead := [site for site in stores if _landing(start.kernel, used, site).is_empty()]:
        steps = start.then(prune(start.kernel, dead), dead)
    kernel, plans = steps.kernel, []
    for nest in _wasteful_nests(kernel, used):
        options = (x for x in _restrictions(kernel, nest, pitches) if x and not _is_piecewise(x))
        if (best := next(best_first(kernel, nest, options), None)) is None:
            raise Declined("the loops that fill it are too intricate to shorten")
        plans.append((nest, best))
    if plans:
        steps = steps.then(restrict(kernel, plans))
    return steps.then(_packed(steps.kernel, used))


def obstacle(kernel: Kernel, used: Occupancy) -> Declined | None:
    """What is plainly in the way."""
    stores, last = kernel.stores(used.storage), used.windows[-1]
    if used.read < used.written:
        for acting in calls.acting(*(store.node for store in stores)):
            return Declined(f"a call to `{acting.name}` would be skipped")
        spaced = last is not None and any(d.stride > 1 for d in last.pattern.digits[-1:])
        if spaced and any(store.lanes > 1 for store in stores):
            return Declined("one vector store fills both cells that are read and holes")
    return None


def _lands(kernel: Kernel, used: Occupancy, store: Access) -> list[Expr]:
    """What holds where the store's cell is within the windows."""
    pairs = zip(kernel.polyhedra.affine_access(store).cell, used.windows, strict=True)
    offsets = [(build.sub(index, w.base), w.pattern) for index, w in pairs if index and w]
    return [test for offset, pattern in offsets for test in pattern.tests(offset)]


def _landing(kernel: Kernel, used: Occupancy, site: Site) -> sets.Set:
    """The iterations of the store on which some lane lands within the windows."""
    store = site.store
    domain = kernel.polyhedra.affine_access(store).domain
    conditions = [*domain.conditions, *_lands(kernel, used, store)]
    return sets.relation(domain.dims, conditions, kernel.polyhedra.domain(site).dims).range()


def _wasteful_nests(kernel: Kernel, used: Occupancy) -> Iterator[Nest]:
    groups: dict[tuple[ir.For, ...], list[Access]] = defaultdict(list)
    for store in kernel.stores(used.storage):
        groups[store.site.loops].append(store)
    for stores in groups.values():
        sites = sets.with_fresh_budget(store.site for store in stores)
        needed = {site: _landing(kernel, used, site) for site in sites}
        unwanted = {s: kernel.polyhedra.iterations(s).subtract(x) for s, x in needed.items()}
        tests = {s.site: build.all_of(_lands(kernel, used, s)) for s in stores if s.lanes == 1}
        if not all(iterations.is_empty() for iterations in unwanted.values()):
            yield Nest(needed, unwanted, tests)


def _restrictions(kernel: Kernel, nest: Nest, pitches: set[int]) -> Iterator[Restriction | None]:
    """The plainest first."""
    site, needed = nest.site, nest.all_needed
    own = [x for x in site.loops if all(store in nest.needed for store in kernel.store_sites(x))]
    loops = [loop for loop in own if can_shorten(kernel, loop)]
    yield loop_by_loop(kernel, site, needed, loops, windows=True, unfuse=False)
    if len(loops) > 1:
        yield regrouped(kernel, site, needed, loops, pitches)
    if not any(map(is_gpu_thread, site.loops)):
        yield loop_by_loop(kernel, site, needed, loops, windows=True, unfuse=True)


def _is_piecewise(restriction: Restriction) -> bool:
    """Such a start gets into each index of the producer, which TVM takes minutes to simplify."""
    return any(trees.find(ir.Select, *restriction.values.values()))


def _refilled(kernel: Kernel, used: Occupancy, pitches: set[int]) -> Rewrite:
    """The loops of the fetch may have been split on either side of its threads."""
    (store,), windows = kernel.stores(used.storage), [w for w in used.windows if w]
    site, needed = store.site, _landing(kernel, used, store.site)
    loops = [x for x in site.loops if x not in used.loops and not is_gpu_thread(x)]
    threads = sorted(filter(is_gpu_thread, site.distinct_loops), key=lambda x: x.thread)[::-1]
    threads = [thread for thread in threads if thread not in used.loops]
    if (
        len(windows) < len(used.windows)
        or parallel_loops(kernel, used)
        or not all(can_shorten(kernel, x) for x in loops)
    ):
        raise Declined("the fetch has no fixed shape")
    fused = store.facts.linear(_fused_index(kernel, store))
    inward = innermost_threads(site)
    order = sorted([*loops, *threads], key=lambda x: -fused.coefficient(inward.get(x.var, x.var)))
    fetch = redistributed(kernel, site, needed, order, pitches)
    if fetch is None:
        raise Declined("the fetch has no fixed shape")
    nest = Nest({site: needed}, {site: needed.subtract(needed)})
    shorter = restrict(kernel, [(nest, fetch)])
    (in_range,) = fetch.tests
    assert isinstance(in_range, ir.Binary)
    filled = digits_of(in_range.left, [window.pattern.size for window in windows])
    between = kernel.rewritten(driver.applied(kernel, [shorter]))
    packed = _packed(between, used, filled)

    def unpack(cell: Sequence[Expr]) -> list[Expr]:
        return [build.add(w.base, w.pattern.member(x)) for w, x in zip(windows, cell, strict=True)]

    function = driver.applied(between, [packed])
    assert isinstance(packed.claims, SameSources)
    claim = Refills(used.storage, packed.claims.after, fetch.values, unpack)
    return Rewrite({kernel.function: function}, claim, "refilled")


def _fused_index(kernel: Kernel, store: Access) -> Expr:
    """The longest plain sum in the store's index. Its scales show the order of the loops."""
    parts = [x for x in trees.walk(*map(kernel.expand, store.node.indices)) if isinstance(x, Expr)]
    sums = (x for x in parts if not divides(x))
    return max(sums, key=lambda x: len(trees.variables(x)))


def parallel_loops(kernel: Kernel, used: Occupancy) -> list[ir.For]:
    """Those of its loops whose iterations run at once. Each needs a dimension of its own."""
    at_once = [
        loop for loop in used.loops if sharing(kernel, used.storage, loop) is Sharing.PARALLEL
    ]
    return at_once if used.moves else []


def _packed(kernel: Kernel, used: Occupancy, filled: Sequence[Expr] = ()) -> Rewrite:
    """`used` is from before the producers were restricted, which left the reads as they were.

    `filled` is the new cell of the store, if that is known already.
    """
    storage, accessed = used.storage, kernel.storages[used.storage][0].buffer
    loops = {loop.var: loop for loop in kernel.loads(storage)[0].site.loops}
    copies = parallel_loops(kernel, replace(used, loops=tuple(loops[x.var] for x in used.loops)))
    extents = [kernel.expand(extent_of(loop)) for loop in copies]
    if not trees.variables(*extents).keys() <= set(kernel.symbols):
        raise Declined("a parallel loop around it has no fixed extent")
    windows = [_with_padding(used, window) for window in used.windows]
    flat = not kernel.polyhedra.uses_subscripts(storage)
    declared = [build.product(storage.shape or ())] if flat else accessed.shape or ()
    sizes = [
        build.const(window.pattern.size, size.dtype) if window else size
        for window, size in zip(windows, declared, strict=True)
    ]

    def place(access: Access, cell: Sequence[Expr]) -> Sequence[Expr]:
        if filled and access.is_store:
            return filled
        indices = [build.sub(loop.var, loop.start) for loop in copies]
        for index, window in zip(cell, windows, strict=True):
            indices.append(_rank(window, index) if window else index)
        if flat:
            return [build.total(map(build.mul, indices, build.row_major([*extents, *sizes])))]
        return indices

    shape = [*extents, *sizes]
    return relayout(kernel, storage, [build.product(shape)] if flat else shape, place)


def _rank(window: Window, index: Expr) -> Expr:
    if not window.pattern.digits and build.int_value(index) == 0:
        return index
    return build.cast(window.pattern.rank(build.sub(index, window.base)), index.dtype)


def _with_padding(used: Occupancy, window: Window | None) -> Window | None:
    """Gaps in shared memory that are not even written keep its rows in different banks."""
    if window is None or not is_shared(used.storage) or used.read < used.written:
        return window
    first, length = window.pattern.first, window.pattern.span + 1
    if 1 < length <= 2 * window.pattern.size:
        return Window(window.base, Pattern(first, (Digit(1, length),)))
    return window

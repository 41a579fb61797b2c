"""Shrink a buffer to the cells that are read, and its producers to the iterations that fill them.

for a in range(9):                      for a in range(3):
    S[a] = A[x + a]              ->         S[a] = A[x + a * 4]
for k in range(3):                      for k in range(3):
    B[x] += S[k * 4] * W[k]                 B[x] += S[k] * W[k]
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.occupancy import Occupancy, Window, occupancy, sharing
from tirlint.analysis.patterns import Digit, Pattern
from tirlint.analysis.sites import Access, Site, is_gpu_thread
from tirlint.analysis.zeros import iteration_of
from tirlint.arith import sets
from tirlint.ir import Expr, build, trees
from tirlint.rewrite.instances import is_fenced
from tirlint.rewrite.lattices import Narrowing, dealt_out, loop_by_loop
from tirlint.rewrite.narrow import Nest, is_plain, narrow, needs_guard, stores_in
from tirlint.rewrite.plan import Declined, Rewrite
from tirlint.rewrite.prune import prune
from tirlint.rewrite.relayout import relayout
from tirlint.rewrite.steps import Steps


def compact(kernel: Kernel, storage: ir.Buffer) -> Rewrite | Declined:
    steps = compacted(Steps.on(kernel), storage)
    return steps if isinstance(steps, Declined) else steps.as_one(f"packed `{storage.name}`")


def compacted(start: Steps, storage: ir.Buffer) -> Steps | Declined:
    used = occupancy(start.kernel, storage)
    if used is None:
        return Declined(f"not every read of `{storage.name}` is known")
    kept = {
        store.site: _landing(start.kernel, used, store) for store in start.kernel.stores(storage)
    }
    steps: Steps | Declined = start
    if dead := [site for site, iterations in kept.items() if iterations.is_empty()]:
        steps = start.then(prune(start.kernel, dead), dead)
    if isinstance(steps, Declined):
        return steps
    live = [iterations for site, iterations in kept.items() if site not in dead]
    sites = [store.site for store in steps.kernel.stores(storage)]
    if plans := list(_plans(steps.kernel, dict(zip(sites, live, strict=True)))):
        steps = steps.then(narrow(steps.kernel, plans))
    if isinstance(steps, Declined):
        return steps
    return steps.then(_packed(steps.kernel, used))


def _landing(kernel: Kernel, used: Occupancy, store: Access) -> sets.Set:
    """The iterations of the store whose cell is within the windows."""
    polyhedra, inside = kernel.polyhedra, kernel.polyhedra.instances(store)
    for index, window in zip(polyhedra.touch(store).cell, used.windows, strict=True):
        if window is not None and index is not None:
            offsets = polyhedra.at(store, [build.sub(index, window.base)])
            inside = inside.intersect(offsets.intersect_range(window.pattern.members()).domain())
    return inside.apply(iteration_of(kernel, store))


def _plans(kernel: Kernel, kept: dict[Site, sets.Set]) -> Iterator[tuple[Nest, Narrowing]]:
    groups: dict[tuple[ir.For, ...], dict[Site, sets.Set]] = defaultdict(dict)
    for site, iterations in kept.items():
        groups[site.loops][site] = iterations
    for needed in groups.values():
        unwanted = {s: kernel.polyhedra.iterations(s).subtract(x) for s, x in needed.items()}
        if not all(iterations.is_empty() for iterations in unwanted.values()):
            nest = Nest(needed, unwanted)
            options = [option for option in _narrowings(kernel, nest) if option is not None]
            exact = [option for option in options if not needs_guard(kernel, nest, option)]
            yield nest, min(exact or options, key=lambda option: option.share(kernel))


def _narrowings(kernel: Kernel, nest: Nest) -> Iterator[Narrowing | None]:
    site, needed = nest.site, nest.all_needed
    own = [x for x in site.loops if all(store in nest.needed for store in stores_in(kernel, x))]
    loops = [loop for loop in own if is_plain(kernel, loop)]
    plain = loop_by_loop(kernel, site, needed, loops, windows=True, unfuse=False)
    yield plain
    if not needs_guard(kernel, nest, plain):
        return
    threads = sorted(filter(is_gpu_thread, site.distinct_loops), key=lambda x: x.thread)[::-1]
    if threads and is_fenced(kernel, site.accesses[-1].storage):
        for outside in range(len(loops), -1, -1):
            yield dealt_out(kernel, site, needed, [*loops[:outside], *threads, *loops[outside:]])
    elif len(loops) > 1:
        yield dealt_out(kernel, site, needed, loops)
    yield loop_by_loop(kernel, site, needed, loops, windows=True, unfuse=True)


def rivals(kernel: Kernel, used: Occupancy) -> list[ir.For]:
    """The loops of the home whose iterations run at once. Each needs a dimension of its own."""
    at_once = [loop for loop in used.home if sharing(kernel, used.storage, loop) == "rivals"]
    return at_once if used.moves else []


def _packed(kernel: Kernel, used: Occupancy) -> Rewrite | Declined:
    """`used` is from before the producers were narrowed, which left the reads as they were."""
    storage, accessed = used.storage, kernel.storages[used.storage][0].buffer
    loops = {loop.var: loop for loop in kernel.loads(storage)[0].site.loops}
    copies = rivals(kernel, replace(used, home=tuple(loops[x.var] for x in used.home)))
    extents = [kernel.expand(build.sub(loop.stop, loop.start)) for loop in copies]
    if not trees.variables(*extents).keys() <= set(kernel.symbols):
        return Declined("a parallel loop around it has no fixed extent")
    windows = [_with_padding(used, window) for window in used.windows]
    flat = not kernel.polyhedra.uses_subscripts(storage)
    declared = [build.product(storage.shape or ())] if flat else accessed.shape or ()
    sizes = [
        build.const(window.pattern.size, size.dtype) if window else size
        for window, size in zip(windows, declared, strict=True)
    ]

    def place(_: Access, cell: Sequence[Expr]) -> Sequence[Expr]:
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
    if window is None or not used.storage.scope.startswith("shared") or used.read < used.written:
        return window
    first, length = window.pattern.first, window.pattern.span + 1
    if 1 < length <= 2 * window.pattern.size:
        return Window(window.base, Pattern(first, (Digit(1, length),)))
    return window

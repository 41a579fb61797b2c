from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from tirlint import ir
from tirlint.analysis.cost.counts import executions, total
from tirlint.analysis.cost.operations import data_operations
from tirlint.analysis.guards.choices import is_product
from tirlint.analysis.guards.samples import Samples
from tirlint.analysis.guards.tails import Tail, tails
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.loops import guards_all, in_innermost_loop
from tirlint.analysis.sites import Site
from tirlint.analysis.strides import exact_stride
from tirlint.ir import build, trees
from tirlint.ir.threads import is_gpu_thread, is_shared
from tirlint.rewrite.peeling.cuts import Aim, Goal, can_cut, holds_cache
from tirlint.rewrite.peeling.peel import obstacle, peel
from tirlint.rules.registry import Finding, Picture, Severity, rule
from tirlint.rules.wording import counted, how_often
from tirlint.transform.conditions import outcome
from tirlint.transform.declined import Declined

ARITHMETIC_BOUND = 8
"""With fewer operations for each element than this, a loop that streams waits for memory."""

IDLE_FACTOR, LEAST_IDLE = 8, 1 << 20
"""Threads for each one that works, and idle threads in a run, from which a block is too large."""


@rule("TIR401", "non-divisible-tile")
def non_divisible_tile(kernel: Kernel) -> Iterator[Finding]:
    """A split's tail guard is tested in the full tiles too.

    When the factor does not divide the axis, TVM guards every iteration, although only the last
    tile can fail. On a CPU it then leaves each vector loop scalar, which makes a matmul three to
    four times slower. The fix runs the full tiles with no guard, then a shorter tail, and marks
    the inner loop vectorized where it proves the iterations independent.

    The tail of a GPU grid, and one in a loop that only streams memory, are notes. A large
    reduction that keeps an eighth of a block's threads busy, or fewer, is a warning.

    ## Example

    ```python
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((8, 100), "float32"), B: T.Buffer((100,), "float32")):
        T.func_attr({"tirx.noalias": True})
        for j_0, k, j_1 in T.grid(7, 8, 16):
            if j_0 * 16 + j_1 < 100:
                B[j_0 * 16 + j_1] = B[j_0 * 16 + j_1] + A[k, j_0 * 16 + j_1]
    ```

    ## In the schedule

    Split by a factor that divides the axis, or cut the tail off first with
    `sch.loop_partition(loop, factors=[96, None])`.

    ## In TileLang

    Choose a block size or a number of threads that divides the axis, or give the tail a loop of
    its own.

    ## Limits

    A thread loop is never split. Where whole blocks are full and no barrier is in the way, one
    branch per block replaces the guard, as it does for a parallel or a fused loop. A nest grows
    at most ten times; past that, its outer axes get a `min` in their bounds instead of a copy.
    """
    found = list(tails(kernel))
    by_tile: dict[object, list[Tail]] = defaultdict(list)
    for tail in found:
        by_tile[trees.key(tail.tile)].append(tail)
    for group in by_tile.values():
        if live := [tail for tail in group if _is_avoidable(kernel, tail)]:
            shown = max(live, key=lambda t: (_costs_vectors(kernel, t), t.has_offset))
            yield _finding(kernel, shown, group, found)


def _is_avoidable(kernel: Kernel, tail: Tail) -> bool:
    """The last tile of a GPU kernel needs its guard, even when it stands alone."""
    if kernel.function.tilelang and _sizes(tail)[1] is None:
        return False  # TileLang guards each axis whose size it does not know, whatever the tile.
    facts = tail.choice.facts
    alone = tail.choice.site.on_gpu and facts.prove(build.negate(tail.is_full())).proved
    varies = tail.test in kernel.shared(Samples).seen_both_ways(tail.choice)
    return not alone and (varies or outcome(tail.test, facts) is None)


def _finding(kernel: Kernel, tail: Tail, group: list[Tail], everywhere: list[Tail]) -> Finding:
    sites = dict.fromkeys(member.choice.site for member in group)
    tests = total(executions(kernel, site) for site in sites)
    costly = _costs_vectors(kernel, tail)
    message = f"{_describe(kernel, tail)}; the guard is tested {how_often(tests)}"
    plan = _plan(kernel, tail, everywhere)
    if idle := _idle_threads(kernel, tail) if tests.estimate >= LEAST_IDLE else 0:
        size, extent = _sizes(tail)
        return Finding(
            tail.test.span,
            f"a reduction of {extent} terms is spread over {size:,} threads, "
            f"so {idle} of them idle: {round(tests.estimate * idle / size):,} in all",
            help="give each thread an output of its own, and keep so short a reduction serial",
            waste=tests.estimate * idle / size,
            fix=Declined("it takes another mapping of threads to elements"),
        )
    return Finding(
        tail.test.span,
        message + (" and keeps the inner loop scalar" if costly else ""),
        help=_advice(tail),
        severity=Severity.WARNING if costly else Severity.NOTE,
        waste=tests.estimate,
        replacement="" if isinstance(plan, Declined) else "full tiles with no guard, then the tail",
        fix=plan if isinstance(plan, Declined) else partial(peel, kernel, *plan),
        picture=partial(_picture, tail),
    )


def _idle_threads(kernel: Kernel, tail: Tail) -> int:
    """In each block, if nearly all of them have no part in its reduction; otherwise 0."""
    size, extent = _sizes(tail)
    if extent is None or extent * IDLE_FACTOR > size or not any(map(is_gpu_thread, tail.loops)):
        return 0
    return size - extent if kernel.updates_in(tail.choice.site) and extent > 1 else 0


def _sizes(tail: Tail) -> tuple[int, int | None]:
    """Of a tile and of the axis. A guard with one term has one tile."""
    (_, step), *offset = tail.limit.index.terms
    size = step if offset else step + tail.limit.index.bounds(tail.choice.facts.bounds)[1]
    return size, build.int_value(tail.limit.bound)


def _describe(kernel: Kernel, tail: Tail) -> str:
    size, extent = _sizes(tail)
    if not (tail.has_offset or guards_all(kernel, tail.choice.site, tail.loops[-1])):
        return f"`{kernel.show(tail.test)}` fails only in the last tile"
    unsized = is_product(tail.tile) or size >= ir.INT32.limits[1]  # Only its type bounds it.
    if extent is None or unsized:
        tiles = "the tiles" if unsized else f"tiles of {size:,}"
        return f"{tiles} need not divide `{kernel.show(tail.limit.bound)}`"
    if extent < size:
        return f"a tile of {size:,} covers only {counted(extent, 'element')}"
    full, rest = divmod(extent, size)
    if not rest:
        return f"the tiles of {size:,} run past the end at {extent:,}"
    return f"{extent:,} is {counted(full, 'full tile')} of {size:,} and a tail of {rest:,}"


def _advice(tail: Tail) -> str:
    size, extent = _sizes(tail)
    if any(loop.kind is ir.LoopKind.THREAD for loop in tail.loops):
        return "threads past the end only idle; a factor that divides the axis needs no guard"
    if extent is None or extent < size:
        return 'split by a divisor, or annotate the outer loop with "pragma_loop_partition_hint"'
    main = extent // size * size
    return f"split by a divisor of {extent}, or first `sch.loop_partition(loop, [{main}, None])`"


def _costs_vectors(kernel: Kernel, tail: Tail) -> bool:
    """Whether the guard sits in the lanes of a loop that arithmetic bounds, not memory."""
    site = tail.choice.site
    inner = site.loops[-1]
    if site.on_gpu or tail.loops[-1] is not inner or not in_innermost_loop(kernel, site):
        return False
    for store in kernel.stores_in(site):
        if exact_stride(kernel, store, inner) == 1:
            moves = trees.variables(*map(kernel.expand, store.node.indices))
            repeated = (loop for loop in site.loops if build.int_value(loop.stop) != 1)
            if any(loop.var not in moves for loop in repeated):
                return True
            _, arithmetic, calls = data_operations(store.value)
            if arithmetic >= ARITHMETIC_BOUND and not calls:  # A call is scalar, guard or no guard.
                return True
    return False


def _plan(kernel: Kernel, tail: Tail, everywhere: list[Tail]) -> tuple[Site, list[Goal]] | Declined:
    """On a CPU, all the tails of a nest go at once, so that its growth can be bounded."""
    if tail.choice.site.on_gpu:
        root = _gpu_root(kernel, tail)
        if isinstance(root, Declined):
            return root
        chosen, aim = [t for t in everywhere if trees.same(t.tile, tail.tile)], Aim.TILE
    else:
        roots = (kernel.site(other.loops[0]) for other in everywhere)
        root = min((r for r in roots if r.contains(tail.choice.site)), key=lambda r: r.number)
        chosen, aim = everywhere, Aim.TAIL
    goals = [Goal(t.choice, t.limit, aim) for t in chosen if root.contains(t.choice.site)]
    return obstacle(kernel, root) or (root, goals)


def _gpu_root(kernel: Kernel, tail: Tail) -> Site | Declined:
    """The serial loop over the tiles, or the largest statement that a full block can branch on."""
    last = tail.tile_loops[-1]
    if last.var is tail.tile and last.kind is not ir.LoopKind.THREAD:
        cuttable = can_cut(kernel, last)
        return kernel.site(last) if cuttable else Declined("TVM would enlarge the loop's caches")
    if any(map(is_gpu_thread, tail.tile_loops)) or is_product(tail.tile):
        return Declined("a thread loop cannot be split")
    root: Site | Declined = Declined("a thread loop cannot be split, and each thread tests once")
    for site in tail.choice.site.ancestors():
        syncs = kernel.effects.may_synchronize(site) or any(map(is_shared, kernel.written_in(site)))
        threads = isinstance(site.stmt, ir.For) and site.stmt.kind is ir.LoopKind.THREAD
        if site.stmt is last or threads or syncs or holds_cache(kernel, site):
            break
        if isinstance(site.stmt, ir.For) and build.int_value(site.stmt.stop) != 1:
            root = site
    return root


def _picture(tail: Tail) -> Picture | None:
    size, extent = _sizes(tail)
    if extent is None or size > 64 or not extent % size or is_product(tail.tile):
        return None
    full, rest = divmod(extent, size)
    shown = min(full, 7)
    return Picture(
        f"The last {shown + 1} of {full + 1} tiles, one to a row",
        (*["+" * size] * shown, "#" * rest + "." * (size - rest)),
        (("+", "tested for nothing"), ("#", "the tail"), (".", "past the end")),
    )

"""Whether all the threads of a block reach a barrier equally often."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from math import prod

from tirlint import ir
from tirlint.analysis.annotations import threads_sharing
from tirlint.analysis.conflicts.certainty import first_point, is_up_to_data
from tirlint.analysis.conflicts.forks import Worker, axis_of, forks, variables_at
from tirlint.analysis.conflicts.ordering import barriers_are_placed
from tirlint.analysis.conflicts.pairs import Pairs
from tirlint.analysis.gpu.fences import is_block_barrier
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.memory.patterns import without_symbols
from tirlint.analysis.sites import Site
from tirlint.analysis.witnesses import can_be_chosen
from tirlint.arith import Facts, sets
from tirlint.ir import Expr, build, calls, trees
from tirlint.ir.expressions import own_expressions, propositions
from tirlint.ir.intrinsics import WARP_SIZE
from tirlint.ir.loops import extent_of, literal_extent, loop_conditions
from tirlint.ir.threads import is_gpu_thread


@dataclass(frozen=True, slots=True)
class Divergence:
    """One thread waits at the barrier, at a time when another never comes."""

    barrier: Site
    waiting: dict[ir.Var, int]
    missing: dict[ir.Var, int]
    needs_data: Expr | None = None  # A test of the input, which must fail for the second only.


def is_reached_by_all(pairs: Pairs, site: Site) -> bool:
    """Whether nothing that decides when the statement runs can differ between threads."""
    tests: list[Expr] = [guard.condition for guard in site.guards]
    for loop in site.loops:
        if not is_gpu_thread(loop):
            tests += own_expressions(loop)
        elif not all(
            trees.same(extent_of(x), extent_of(loop)) for x in pairs.bound_to(loop.thread)
        ):
            return False
    threads = {loop.var for loop in site.loops if axis_of(loop) in pairs.fork.axes}
    affine = (pairs.affine(test, site) for test in tests)
    return pairs.kernel.effects.runs_as_written(site) and not any(
        test is None or trees.mentions(test, threads) for test in affine
    )


def divergent_barriers(kernel: Kernel) -> Iterator[Divergence]:
    """One for each test or loop that parts the threads."""
    barriers = list(filter(is_block_barrier, kernel.effects.calling(calls.BARRIERS)))
    for fork in kernel.shared(forks) if barriers else ():
        inside = list(filter(fork.region.contains, barriers))
        if fork.worker is Worker.ITERATION and inside:
            yield from _in_last_round(fork.region, inside[0])
        if fork.worker is not Worker.THREAD:
            continue
        pairs, found = Pairs(kernel, fork), list[Site]()
        for site in inside:
            if any(other.parent and other.parent.contains(site) for other in found):
                continue
            if is_reached_by_all(pairs, site) or _is_mended(kernel, site, inside):
                continue
            if divergence := sets.attempt(partial(_divergence, pairs, site)):
                found.append(site)
                yield divergence


def _in_last_round(region: Site, barrier: Site) -> Iterator[Divergence]:
    """TileLang deals a `T.Parallel` nest to the threads, and guards what is left over."""
    assert isinstance(region.stmt, ir.For)
    loops = [loop for loop in barrier.loops if loop.kind is ir.LoopKind.PARALLEL]
    extents = [literal_extent(loop) or 0 for loop in loops]
    threads = threads_sharing(region.stmt)
    if (
        threads
        and len(barrier.guards) == len(region.guards)
        and prod(extents) % threads % WARP_SIZE
    ):
        thread = ir.Var("tx", ir.INT32)
        yield Divergence(barrier, {thread: 0}, {thread: prod(extents) % threads})


def _is_mended(kernel: Kernel, site: Site, barriers: list[Site]) -> bool:
    """Whether the threads of another arm have a barrier too, or TileLang picks the threads."""
    arms = {guard.owner: guard.kind for guard in site.guards}
    others = (guard for barrier in barriers for guard in barrier.guards)
    if any(arms.get(guard.owner, guard.kind) != guard.kind for guard in others):
        return True
    return any(loop.kind is ir.LoopKind.PARALLEL for loop in site.loops) or any(
        kernel.is_tilelang and guard.owner.span is None for guard in site.guards
    )


def _divergence(pairs: Pairs, site: Site) -> Divergence | None:
    kernel, axes = pairs.kernel, pairs.fork.axes
    threads = list(filter(None, variables_at(site, axes)))
    tests = _tests_to_reach(kernel, site)
    if tests is None or len(threads) < len(axes):
        return None
    nothing = Facts(kernel.function.division)
    affine = {test: pairs.affine(test, site, nothing) for test in tests}
    known = list(filter(None, affine.values()))
    loose = [test for test in tests if not affine[test] and not pairs.is_invariant(test)]
    if not can_be_chosen(kernel, *known):
        return None
    if not all(is_up_to_data(pairs, part) for test in loose for part in propositions(test)):
        return None
    # Threads go round a loop together, whatever value each starts from.
    loops = [loop for loop in site.distinct_loops if loop.var not in threads]
    rounds = [
        pairs.affine(build.sub(loop.var, loop.start), site) if not loop.thread else loop.var
        for loop in loops
    ]
    dims = [*(loop.var for loop in loops), *threads]
    if None in rounds:
        return None
    arrivals = sets.relation(dims, known, rounds).reverse()
    arrivals = arrivals.apply_range(sets.relation(dims, known, threads))
    widest = [max(pairs.bound_to(axis), key=lambda x: literal_extent(x) or 0) for axis in axes]
    bounds = [
        pairs.affine(x, kernel.site(loop)) for loop in widest for x in loop_conditions(loop) or ()
    ]
    if None in bounds:
        return None
    block = sets.points([loop.var for loop in widest], filter(None, bounds))
    absent = sets.Map.from_domain_and_range(arrivals.domain(), block).subtract(arrivals)
    needs_data = None
    if absent.is_empty() and loose:
        needs_data, absent = loose[0], _with_other_input(pairs, site, loose[0], dims, rounds, known)
    else:
        absent = arrivals.flat_range_product(absent)
    if _will_count_threads(kernel, arrivals):
        return None
    if (point := first_point(pairs, absent.wrap().flatten())) is None:
        return None
    when = dict(zip(dims, point[: len(loops)], strict=False))
    waiting, missing = point[len(loops) : len(dims)], point[len(dims) :]
    return Divergence(
        site,
        {**when, **dict(zip(threads, waiting, strict=True))},
        dict(zip(threads, missing, strict=True)),
        needs_data,
    )


def _with_other_input(
    pairs: Pairs,
    site: Site,
    test: Expr,
    dims: list[ir.Var],
    rounds: list[Expr | None],
    known: list[Expr],
) -> sets.Map:
    """Round -> two threads for which the test loads different cells."""
    kernel, threads = pairs.kernel, dims[len(rounds) :]
    named = [kernel.value_of(var) for var in trees.variables(test) if kernel.is_data(var)]
    loads = trees.find(ir.Load, test, *filter(None, named))
    indices = [i for x in loads if pairs.is_unchanged(x.buffer.storage) for i in x.indices]
    cells = list(filter(None, (pairs.affine(index, site) for index in indices)))
    when = sets.relation(dims, known, rounds)
    who = sets.relation(dims, known, threads)
    what = when.flat_range_product(sets.relation(dims, known, cells))
    two = when.apply_range(when.reverse()).subtract(what.apply_range(what.reverse()))
    both = two.domain_map().apply_range(who).flat_range_product(two.range_map().apply_range(who))
    return two.domain_map().apply_range(when).reverse().apply_range(both)


def _will_count_threads(kernel: Kernel, arrivals: sets.Map) -> bool:
    """Until it has placed the barriers, TileLang gives a count to one that whole warps reach."""
    if not kernel.is_tilelang or barriers_are_placed(kernel):
        return False
    threads = without_symbols(arrivals.range())
    return threads.is_bounded() and threads.count_val().to_python() % WARP_SIZE == 0


def _tests_to_reach(kernel: Kernel, site: Site) -> list[Expr] | None:
    """Its loops and guards, and that no earlier jump was taken. None if there is more to it."""
    if any(isinstance(outer.stmt, ir.While) for outer in site.ancestors()):
        return None
    bounds = [loop_conditions(loop) for loop in site.loops]
    if None in bounds:
        return None
    tests = [test for loop in bounds for test in loop or ()]
    tests += [part for guard in site.guards for part in build.conjuncts(guard.condition)]
    for jump in (other for other in kernel.sites if isinstance(other.stmt, ir.Jump)):
        assert isinstance(jump.stmt, ir.Jump)
        left = next((x for x in jump.ancestors() if isinstance(x.stmt, ir.For | ir.While)), None)
        if jump.stmt.kind != "return" and not (left and left.contains(site)):
            continue
        repeats = any(not loop.thread and loop in site.loops for loop in jump.loops)
        if jump.number > site.number and (jump.stmt.kind == "continue" or not repeats):
            continue
        if (escape := _escape(kernel, jump, site)) is None:
            return None
        tests += build.conjuncts(build.negate(escape))
    return tests


def _escape(kernel: Kernel, jump: Site, site: Site) -> Expr | None:
    """The test that a thread has taken the jump by the time it would reach the statement."""
    assert isinstance(jump.stmt, ir.Jump)
    if jump.loops != site.loops[: len(jump.loops)] or not all(
        x.contains(site) for x in jump.ancestors() if isinstance(x.stmt, ir.While)
    ):
        return None
    test = kernel.expand(build.all_of(g.condition for g in jump.guards if g not in site.guards))
    lasting = [x for x in jump.loops if not x.thread and trees.mentions(test, {x.var})]
    if jump.stmt.kind == "continue" or (not lasting and jump.number < site.number):
        return test
    loop = jump.loops[-1]
    if loop.thread or loop.step or not set(lasting) <= {loop}:
        return None
    if jump.stmt.kind == "return" and sum(not x.thread for x in jump.loops) > 1:
        return None
    # A test that stays true once it is true holds now if it has held in any round.
    before, after = (trees.substitute(test, {loop.var: build.add(loop.var, n)}) for n in (-1, 1))
    if not kernel.site(loop).facts.assuming(test).prove(after).proved:
        return None
    return (
        test
        if jump.number < site.number
        else build.all_of([build.lt(loop.start, loop.var), before])
    )

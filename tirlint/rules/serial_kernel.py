from __future__ import annotations

from collections.abc import Iterator
from functools import cache, partial
from math import prod

from tirlint import ir
from tirlint.analysis import dependence
from tirlint.analysis.annotations import awaits_threads
from tirlint.analysis.cost.counts import evaluated, executions
from tirlint.analysis.gpu.launches import launches
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Site
from tirlint.analysis.sizing import Sizing
from tirlint.arith import sets
from tirlint.ir.loops import extent_of
from tirlint.rules.registry import Finding, rule

MIN_ITERATIONS = 256
"""Fewer would not fill the smallest block that schedules commonly use."""


@rule("TIR603", "serial-kernel")
def serial_kernel(kernel: Kernel) -> Iterator[Finding]:
    """A GPU block of one thread runs many independent iterations.

    A stage that was given a block but no threads uses one lane of one warp. This happens when a
    fallback schedule binds a dummy axis, or when only `blockIdx` is bound.

    ## Example

    ```python
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((4096,), "float32"), B: T.Buffer((4096,), "float32")):
        for b in T.thread_binding(1, thread="blockIdx.x"):
            for i in range(4096):
                B[i] = A[i] * T.float32(2.0)
    ```

    ## In the schedule

    `fuse` the independent loops, `split` them, and `bind` the parts to `blockIdx.x` and
    `threadIdx.x`.

    ## In TileLang

    Give `T.Kernel` more `threads`, and make the loops `T.Parallel`.

    ## Limits

    It takes 256 iterations that provably do not depend on each other, and a symbolic size counts
    as large. A sum, a scan or a scatter on one thread is not reported.
    """
    for launch in kernel.shared(launches):
        if launch.threads > 1 or not launch.all_threads_known:
            continue
        if any(map(awaits_threads, (site.stmt for site in kernel.sites_in(launch.site)))):
            continue
        sized = kernel.shared(Sizing).round
        region = sized.sites[launch.site.number]
        if loops := sets.attempt(partial(_widest_nest, sized, region)):
            written = [kernel.sites[sized.site(loop).number] for loop in loops]
            nest = [site.stmt for site in written if isinstance(site.stmt, ir.For)]
            count = evaluated(kernel, [extent_of(loop) for loop in nest])
            names = ", ".join(f"`{loop.var.name}`" for loop in nest)
            yield Finding(
                nest[0].span,
                f"a block of one thread runs {count} independent iterations of {names}",
                help="`fuse` and `split` these loops, and `bind` them to `blockIdx.x` and "
                "`threadIdx.x`",
                waste=sum(executions(kernel, x).estimate for x in kernel.store_sites(nest[0])),
            )


def _widest_nest(kernel: Kernel, launch: Site) -> list[ir.For]:
    """The independent loops around one store that have the most iterations, if they have enough."""
    independent = cache(partial(_is_independent, kernel))
    best, most = [], MIN_ITERATIONS - 1

    def iterations(loops: list[ir.For]) -> int:
        return prod(evaluated(kernel, [extent_of(loop)]).value or 1 for loop in loops)

    for nest in dict.fromkeys(site.loops for site in kernel.store_sites(launch.stmt)):
        inner = nest[len(launch.loops) :]
        loops = [x for x in inner if x.kind is not ir.LoopKind.THREAD and iterations([x]) > 1]
        loops = [loop for loop in loops if loop.step is None]
        if iterations(loops) > most and iterations(loops := [*filter(independent, loops)]) > most:
            best, most = loops, iterations(loops)
    return best


def _is_independent(kernel: Kernel, loop: ir.For) -> bool:
    """Scratch that each iteration fills for itself does not count: a thread would have its own."""
    site = kernel.site(loop)
    if kernel.effects.is_opaque(site) or kernel.effects.may_jump(site):
        return False
    outer, inside = site.distinct_loops, kernel.accesses_in(site)
    for storage in kernel.written_in(site):
        accesses = [access for access in inside if access.storage is storage]
        iteration = partial(kernel.polyhedra.at, image=[loop.var])
        if dependence.has_one_owner(kernel, accesses, outer, iteration):
            continue
        own = kernel.effects.is_private(storage) and len(accesses) == len(kernel.storages[storage])
        if not (own and dependence.carrying_no_value(kernel, storage, [loop], outer)):
            return False
    return True

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from tirlint.analysis.gpu.launches import Launch, launches
from tirlint.analysis.gpu.shared_demand import Tile, fullest, may_exceed, tiles_of
from tirlint.analysis.kernel import Kernel
from tirlint.ir.threads import AXES, Level, ThreadTag, is_dynamic_shared
from tirlint.rules.any_size import at_any_size
from tirlint.rules.registry import Finding, Severity, rule
from tirlint.targets import EVERY_GPU, NVIDIA, Gpu

MOST_TILES_LISTED = 4


@rule("TIR913", "resource-limit")
def resource_limit(kernel: Kernel) -> Iterator[Finding]:
    """A launch asks for more threads, blocks or shared memory than its GPU has.

    Such a kernel fails to compile, or fails at its launch with an "invalid argument". The limits
    are those of `--target` (`sm_80`, `sm_90a`, `gfx942`), or else of the function's `target`
    attribute. With neither, it is an error to pass the limits of every GPU, and a warning to pass
    only NVIDIA's: 48 kB of static shared memory, 64 threads along z, 65,535 blocks along y or z.

    ## Example

    ```python
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((48, 32), "float32"), B: T.Buffer((48, 32), "float32")):
        for y in T.thread_binding(48, thread="threadIdx.y"):
            for x in T.thread_binding(32, thread="threadIdx.x"):
                B[y, x] = A[y, x]
    ```

    ## In the schedule

    Split the loop that is bound to threads, and bind the outer part to blocks. Bind the longest
    axis of a grid to `blockIdx.x`. For shared memory, `compute_at` the cache further in, or use
    smaller tiles; on NVIDIA GPUs, only the scope `shared.dyn` can pass 48 kB.

    ## In TileLang

    Use smaller tiles, a smaller `num_stages` or fewer `threads`, and give `T.Kernel` the longest
    extent first.

    ## Limits

    Shared memory is the least that a compiler could use, so a kernel that passes may still be too
    large. Until device code is split from its host, tiles count together only where they are live
    together. A block-form cache counts as the box that one step uses, and a tile that a
    `T.Pipelined` loop copies from global memory counts once for each stage. An extent that needs a
    particular value of a symbol is not judged: give one with `--size`. The limits that TVM fills
    in for CUDA, Metal and OpenCL targets are passed over, since real devices exceed them.
    """
    if kernel.function.target and not kernel.gpu:
        return
    for launch in kernel.shared(launches):
        yield from _judged(kernel, partial(_too_wide, launch))
    if any(may_exceed(kernel, launch, _room(kernel)) for launch in kernel.shared(launches)):
        yield from at_any_size(kernel, _shared_memory)


def _judged(kernel: Kernel, find: Callable[[Gpu], Iterator[Finding]]) -> list[Finding]:
    if (errors := list(find(kernel.gpu or EVERY_GPU))) or kernel.gpu:
        return errors
    return [replace(finding, severity=Severity.WARNING) for finding in find(NVIDIA)]


def _too_wide(launch: Launch, gpu: Gpu) -> Iterator[Finding]:
    fewer = "split the loop that is bound to threads, and bind its outer part to blocks"
    if launch.threads > gpu.threads:
        sides = [f"{side:,}" for side in launch.block if side > 1]
        product = f" ({' x '.join(sides)})" * (len(sides) > 1)
        given = (entry for tag, entry in launch.extents.items() if tag.level is Level.THREAD)
        yield Finding(
            max(given, key=lambda entry: entry[0])[1].span,
            f"a block has {launch.threads:,} threads{product}, {_beyond(gpu, gpu.threads)}",
            fewer,
            Severity.ERROR,
        )
    for level, limits, advice in (
        (Level.THREAD, gpu.block if launch.threads <= gpu.threads else (), fewer),
        (Level.BLOCK, gpu.grid, "bind the longest axis to `blockIdx.x`, or fuse it with that one"),
    ):
        for axis, limit in zip(AXES, limits, strict=False):
            extent, where = launch.extents.get(ThreadTag(level, axis), (0, launch.site.stmt))
            if limit and extent > limit:
                message = f"`{level.value}.{axis}` has an extent of {extent:,}"
                yield Finding(
                    where.span, f"{message}, {_beyond(gpu, limit)}", advice, Severity.ERROR
                )


def _beyond(gpu: Gpu, limit: int) -> str:
    return f"more than the {limit:,} that {gpu.name} allows"


def _room(kernel: Kernel) -> int:
    gpu = kernel.gpu or NVIDIA
    return gpu.static_shared_bytes or gpu.shared_bytes


def _shared_memory(kernel: Kernel) -> Iterator[Finding]:
    for launch in kernel.shared(launches):
        yield from _judged(kernel, partial(_too_large, kernel, tiles_of(kernel, launch)))


def _too_large(kernel: Kernel, tiles: list[Tile], gpu: Gpu) -> Iterator[Finding]:
    static = [tile for tile in tiles if not is_dynamic_shared(tile.storage)]
    smaller = "use smaller tiles, or `compute_at` the cache further in"
    for counted, limit, kind, advice in (
        (tiles, gpu.shared_bytes, "", smaller),
        (static, gpu.static_shared_bytes, "static ", f"use the scope `shared.dyn`, or {smaller}"),
    ):
        live = fullest(counted)
        if limit and (size := sum(tile.bytes for tile in live)) > limit:
            listed = [
                *map(_shown, live[:MOST_TILES_LISTED]),
                *["..."] * (len(live) > MOST_TILES_LISTED),
            ]
            least = "" if kernel.is_device_function else "at least "
            yield Finding(
                kernel.declarations.get(live[0].storage, kernel.sites[0]).stmt.span,
                f"a block needs {least}{size:,} bytes of {kind}shared memory "
                f"({', '.join(listed)}), {_beyond(gpu, limit)}",
                advice,
                Severity.ERROR,
            )
            return


def _shown(tile: Tile) -> str:
    stages = f"{tile.stages} stages of " * (tile.stages > 1)
    return f"`{tile.storage.name}`: {stages}{tile.stage_bytes:,}"

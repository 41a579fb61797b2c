from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import chain, product
from math import prod

from tirlint import ir
from tirlint.analysis.cost.counts import executions
from tirlint.analysis.gpu import warps
from tirlint.analysis.gpu.warps import SECTOR_BYTES, WarpAccess, Warps
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Access
from tirlint.ir import build
from tirlint.ir.expressions import lane_of
from tirlint.ir.intrinsics import WARP_SIZE, width
from tirlint.ir.threads import Memory, is_shared
from tirlint.rules.registry import Finding, Picture, Severity, rule
from tirlint.transform.declined import Declined

WARNING_FROM = 8
"""Sectors touched for each one needed."""

HOT_SHARE = 0.1
"""An access is hot if the sectors that it wastes are this share of all the kernel's."""

_LONGEST_RUN = 16
"""The iterations that a compiler is taken to unroll."""


@rule("TIR601", "uncoalesced-access")
def uncoalesced_access(kernel: Kernel) -> Iterator[Finding]:
    """A warp touches many more sectors of global memory than its data fills.

    Memory moves in 32-byte sectors. When neighbouring threads are a row apart, each uses 4 bytes
    of its own sector, and the warp moves eight times what it needs.

    ## Example

    ```python
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((256, 256), "float32"), B: T.Buffer((256, 256), "float32")):
        bx = T.launch_thread("blockIdx.x", 256)
        tx = T.launch_thread("threadIdx.x", 256)
        B[bx, tx] = A[tx, bx]
    ```

    ## In the schedule

    Bind `threadIdx.x` to the buffer's last axis, or stage the tile through shared memory with
    `cache_read` or `cache_write`.

    ## In TileLang

    Let the first thread index, or the last axis of `T.Parallel`, run along the buffer's last axis,
    or `T.copy` the tile through a `T.alloc_shared`.

    ## Limits

    The figure is the best of three sampled warps, with aligned rows. It is a warning from 8 times
    the need if that is a tenth of the kernel's traffic, and otherwise a note; 4 times (2 under
    `--thorough`) is a note only at such a share. Caches are not modelled, except that it is a note
    where each thread goes straight on to use half of its sector or more.
    """
    if not kernel.binds_threads:
        return
    sampler = Warps(kernel, lambda request: request.excess, warps.least_waste(kernel))
    storages = warps.by_storage(kernel, Memory.GLOBAL).values()
    requests = {x: sampler.request(x, warps.global_index(x)) for x in chain(*storages)}
    if not any(request and request.excess >= sampler.least for request in requests.values()):
        return
    worst, traffic = [], 0.0
    for accesses in storages:
        wasteful = []
        for access in accesses:
            request = requests[access]
            times = executions(kernel, access.site).estimate / WARP_SIZE
            traffic += times * (request.sectors if request else 1)
            if request and request.excess >= sampler.least:
                surplus = request.sectors - request.sectors_needed
                wasteful.append((times * surplus, access, request))
        if wasteful:
            _, access, request = max(wasteful, key=lambda entry: entry[0])
            worst.append((sum(entry[0] for entry in wasteful), access, request))
    for waste, access, request in worst:
        share = waste / traffic if traffic else 0
        if share >= HOT_SHARE or request.excess >= WARNING_FROM:
            yield _finding(kernel, access, request, waste, share)


def _sector_use(kernel: Kernel, access: Access) -> float | None:
    """The share of its sectors that one thread uses in code that is, or will be, unrolled."""
    spread: dict[ir.Var, range] = {}
    for loop in reversed(access.site.loops):
        trips = build.int_value(loop.stop) or _LONGEST_RUN + 1
        if trips * prod(map(len, spread.values())) > _LONGEST_RUN:
            break
        spread[loop.var] = range(1 if loop.thread else trips)
    places, count = set[int](), prod(map(len, spread.values()))
    columns = dict(zip(spread, zip(*product(*spread.values()), strict=True), strict=True))
    for other in kernel.storages[access.storage]:
        alike = other.site.loops == access.site.loops and other.is_store == access.is_store
        if alike and (index := warps.global_index(other)):
            index = lane_of(kernel.expand(index), build.const(0))
            if (found := warps.relative_places(index, columns, count)) is None:
                return None
            places.update(found)
    size, first = width(access.buffer.dtype) / 8, min(places)
    sectors = {(place - first) * size // SECTOR_BYTES for place in places}
    return len(places) * size / (len(sectors) * SECTOR_BYTES)


def _help(access: Access) -> str:
    others = [other.storage for other in access.site.accesses if other is not access]
    if len(others) == 1 and is_shared(others[0]):
        return (
            "`reorder` this copy's loops so that `threadIdx.x` runs along the last axis of "
            f"`{access.storage.name}`, or change that buffer's layout with `transform_layout`"
        )
    stage = "cache_write" if access.is_store else "cache_read"
    return f"bind `threadIdx.x` to the last axis, or stage the tile in shared memory with `{stage}`"


def _finding(
    kernel: Kernel, access: Access, request: WarpAccess, waste: float, share: float
) -> Finding:
    message = (
        f"a warp {'writes' if access.is_store else 'reads'} {request.sectors} sectors of "
        f"`{access.storage.name}` where {request.sectors_needed} would hold its data"
    )
    if access.buffer.shape is None and len(access.node.indices) > 1:
        message += f" (assuming {access.buffer.dtype} rows of a sector or more)"
    serious = share >= HOT_SHARE and request.excess >= WARNING_FROM
    if serious and (use := _sector_use(kernel, access)) is not None and use >= 0.5:
        message += " (each thread uses the rest next, so a cache hides most of this)"
        serious, waste = False, waste * (1 - use)
    elif serious:
        message += f": about {share:.0%} of the kernel's global traffic is wasted here"
    return Finding(
        access.node.span,
        message,
        _help(access),
        Severity.WARNING if serious else Severity.NOTE,
        waste=waste * SECTOR_BYTES / 4,
        fix=Declined("it takes another mapping of threads to elements"),
        picture=partial(_picture, request),
    )


def _picture(request: WarpAccess) -> Picture:
    starts = (at for at in request.addresses if at is not None)
    used = {at + byte for at in starts for byte in range(request.width)}
    sectors = sorted({byte // SECTOR_BYTES for byte in used})
    rows = tuple(
        "".join("#" if sector * SECTOR_BYTES + byte in used else "." for sector in sectors)
        for byte in range(0, SECTOR_BYTES, 4)
    )
    legend = ("#", "used"), (".", "moved unused")
    return Picture("One warp's sectors, a column each", rows, legend)

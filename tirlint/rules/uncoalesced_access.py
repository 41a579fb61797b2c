from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from tirlint import ir
from tirlint.analysis import warps
from tirlint.analysis.counts import executions
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Access
from tirlint.analysis.warps import SECTOR_BYTES, Request, Warps
from tirlint.ir import Expr, build
from tirlint.rewrite.plan import Declined
from tirlint.rules.registry import Finding, Picture, Severity, rule

WARNING_FROM = 8
"""Sectors touched for each one needed."""

HOT_SHARE = 0.1
"""An access is hot if the sectors that it wastes are this share of all the kernel's."""

_LONG_ROW = 1024
"""Stands for a row length that the text does not give."""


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

    ## Limits

    The figure is the best of three sampled warps, with aligned rows. It is a warning from 8 times
    the need if that is a tenth of the kernel's traffic, and otherwise a note; 4 times is a note
    only at such a share. Caches are not modelled.
    """
    if not kernel.binds_threads:
        return
    sampler = Warps(kernel, lambda request: request.excess)
    worst, traffic = [], 0.0
    for accesses in warps.by_storage(kernel, "global").values():
        wasteful = []
        for access in accesses:
            index = _flat(access)
            request = sampler.request(access, index) if index else None
            times = executions(kernel, access.site).estimate / warps.WARP_SIZE
            traffic += times * (request.sectors if request else 1)
            if request and request.excess >= warps.LEAST_WASTE:
                wasteful.append(
                    (times * (request.sectors - request.sectors_needed), access, request)
                )
        if wasteful:
            _, access, request = max(wasteful, key=lambda entry: entry[0])
            worst.append((sum(entry[0] for entry in wasteful), access, request))
    for waste, access, request in worst:
        if (hot := waste >= HOT_SHARE * traffic) or request.excess >= WARNING_FROM:
            yield _finding(access, request, waste, hot=hot)


def _flat(access: Access) -> Expr | None:
    buffer, indices = access.buffer, access.node.indices
    if buffer.shape is None and len(indices) > 1:
        strides = build.row_major([build.const(_LONG_ROW, ir.INT64)] * len(indices))
        return build.total(map(build.mul, indices, strides))
    return build.flat_index(buffer, indices)


def _finding(access: Access, request: Request, waste: float, *, hot: bool) -> Finding:
    message = (
        f"a warp {'writes' if access.is_store else 'reads'} {request.sectors} sectors of "
        f"`{access.storage.name}` where {request.sectors_needed} would hold its data"
    )
    if access.buffer.shape is None and len(access.node.indices) > 1:
        message += f" (assuming {access.buffer.dtype} rows of a sector or more)"
    stage = "cache_write" if access.is_store else "cache_read"
    return Finding(
        access.node.span,
        message,
        f"bind `threadIdx.x` to the last axis, or stage the tile in shared memory with `{stage}`",
        Severity.WARNING if hot and request.excess >= WARNING_FROM else Severity.NOTE,
        waste=waste * SECTOR_BYTES / 4,
        fix=Declined("it takes another mapping of threads to elements"),
        picture=partial(_picture, request),
    )


def _picture(request: Request) -> Picture:
    used = {
        at + byte for at in request.addresses if at is not None for byte in range(request.width)
    }
    sectors = sorted({byte // SECTOR_BYTES for byte in used})
    rows = tuple(
        "".join("#" if sector * SECTOR_BYTES + byte in used else "." for sector in sectors)
        for byte in range(0, SECTOR_BYTES, 4)
    )
    return Picture(
        "One warp's sectors, a column each", rows, (("#", "used"), (".", "moved unused"))
    )

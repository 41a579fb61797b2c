from __future__ import annotations

from collections.abc import Iterator

from tirlint import ir
from tirlint.analysis.gpu.races import Race, Races
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Access
from tirlint.analysis.witnesses import caveat, show_point
from tirlint.ir import build, calls
from tirlint.ir.intrinsics import capacity, width
from tirlint.ir.threads import is_block_index, is_shared
from tirlint.rules.registry import Finding, Severity, rule


@rule("TIR903", "missing-barrier")
def missing_barrier(kernel: Kernel) -> Iterator[Finding]:
    """One thread writes a cell of shared memory that another reads, with no barrier between.

    The barrier most often lost is the one on a loop's back edge: the next iteration overwrites
    what a slower thread has yet to read. Views of different widths on one allocation are
    compared by their bytes. The finding gives the two threads and the element.

    ## Example

    ```python
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((4, 64), "float32"), B: T.Buffer((4, 64), "float32")):
        row = T.alloc_shared((64,))
        tx = T.launch_thread("threadIdx.x", 64)
        for y in range(4):
            row[tx] = A[y, tx]
            T.tvm_storage_sync("shared")
            B[y, tx] = row[(tx + 1) % 64]
    ```

    ## In the schedule

    Put `T.tvm_storage_sync("shared")` between the two, outside any condition on the thread.

    ## Limits

    TVM places barriers late. So in a kernel with no barrier at all this is a note, and block form
    gets a note only if it has barriers of its own. Where memory is `volatile` or warps shuffle or
    synchronize, the threads of a warp are taken to keep in step. Threads often write equal values,
    so two writes are compared only where one stores a literal and the other loaded data. A write
    that races with a read is reported even if it happens to store what the cell already held,
    unless the reader has just made the same store, of a value that all threads share.

    TileLang is judged only in its finished device code. An unknown call, an mbarrier, a named
    barrier or an all-reduce across warps counts as a barrier, and two atomics do not race. An
    asynchronous copy counts where it is issued, so a read before its wait is not found.
    """
    if kernel.is_tilelang and "calling_conv" not in dict(kernel.function.attributes):
        return  # TileLang places the barriers just before it sets that.
    shared = [storage for storage in kernel.storages if is_shared(storage)]
    written = kernel.is_tilelang or any(calls.is_barrier(site.stmt) for site in kernel.sites)
    if not shared or (kernel.is_block_form and not written):
        return
    text = kernel.unit.text if kernel.unit else ""
    races = Races(kernel, warps_in_step="volatile" in text or "warp_shuffle" in text)
    for storage in shared:
        if race := next(races.find(storage), None):
            yield _finding(kernel, race, placed=written and not kernel.is_block_form)


def _where(access: Access, point: dict[ir.Var, int]) -> str:
    loops = {loop.var for loop in access.site.loops if not is_block_index(loop)}
    return show_point({var: value for var, value in point.items() if var in loops})


def _finding(kernel: Kernel, race: Race, *, placed: bool) -> Finding:
    buffer, storage, cell = race.store.buffer, race.store.storage, race.cell
    name = buffer.name
    if not kernel.polyhedra.uses_subscripts(storage):
        element = cell[0] * kernel.polyhedra.cell_bits(storage) // width(buffer.dtype)
        if (tile := kernel.tile_of(buffer)) is not storage:
            start = capacity(tile.offset or build.const(0), tile.dtype, buffer.dtype)
            name, element = tile.name, element - (build.int_value(start) or 0)
        cell = (element,)
    message = (
        f"`{name}{list(cell)}` is written{_where(race.store, race.store_at)} and "
        f"{'again' if race.other.is_store else 'read'}{_where(race.other, race.other_at)}, "
        "with no barrier between"
    )
    doubt = caveat(kernel, race.store.site, race.other.site)
    if not placed:
        doubt = " (no fault if TVM has yet to place the barriers)"
    other = build.load(race.other.buffer, race.other.node.indices)
    return Finding(
        race.store.node.span,
        message + doubt,
        help=f'put `tvm_storage_sync("{storage.scope}")` between this store and the '
        f"{'store to' if race.other.is_store else 'read'} `{kernel.show(other)}`",
        severity=Severity.NOTE if doubt else Severity.ERROR,
    )

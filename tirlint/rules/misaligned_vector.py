from __future__ import annotations

from collections.abc import Iterator

from tirlint.analysis import witnesses
from tirlint.analysis.gpu.alignment import (
    WideAccess,
    doubtful_accesses,
    first_misaligned,
    is_split_by_tvm,
    stays_whole,
)
from tirlint.analysis.kernel import Kernel
from tirlint.rules.registry import Finding, Severity, rule
from tirlint.syntax.dialects import Family


@rule("TIR912", "misaligned-vector")
def misaligned_vector(kernel: Kernel) -> Iterator[Finding]:
    """A GPU vector access starts at no multiple of its size.

    CUDA moves 4, 8 or 16 bytes at once only from an address that is a multiple of that size, and
    otherwise stops the kernel with "misaligned address".

    - It is an error where the access is certain: in `cp.async`, `ldmatrix` and the like, and in a
      vector of TileLang's. So it is in TVM for a view of a vector type, and for a vector store,
      also one that `vectorize` will make; but a warning if nothing says that the target is CUDA.
    - It is a warning where the compiler falls back on narrower accesses: in TileLang's
      `T.vectorized`, and in a vector load of TVM's, which only early releases left whole. In
      TVMScript such a load is passed over if some of its rows are aligned.

    ## Example

    ```python
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((128,), "float32"), B: T.Buffer((129,), "float32")):
        T.func_attr({"target": T.target("cuda")})
        for t in T.thread_binding(32, thread="threadIdx.x"):
            for v in T.vectorized(4):
                B[t * 4 + v + 1] = A[t * 4 + v]
    ```

    ## In the schedule

    `vectorize` by a factor that divides the offset and the length of a row, or pad the rows to a
    multiple of the vector. Give `storage_align` an offset that is such a multiple too.

    ## In TileLang

    Make the offset and the length of a row multiples of the vector, or use a narrower one.

    ## Limits

    Each parameter and allocation is taken to start at an aligned address. An offset that depends
    on data, or on a particular value of a symbol, is not judged. Nor are registers, Halide's text,
    or targets other than CUDA. In a block-form cache, only the padding of `storage_align` is.
    """
    halide = kernel.unit is not None and kernel.unit.dialect.family is Family.HALIDE
    known = kernel.gpu.kind == "cuda" if kernel.gpu else not kernel.function.target
    if halide or not known or not kernel.binds_threads:
        return
    seen = set()
    for wide in doubtful_accesses(kernel):
        access, (severity, outcome) = wide.access, _outcome(kernel, wide)
        cause = kernel.tile_of(access.buffer), severity
        if cause in seen or not (fault := first_misaligned(kernel, wide)):
            continue
        if not stays_whole(kernel, wide):
            continue
        seen.add(cause)
        (point, excess), size = fault, wide.bits // 8
        kind = "store to" if access.is_store else "load from"
        caveat = witnesses.caveat(kernel, access.site)
        yield Finding(
            access.node.span,
            f"a {kind} `{access.buffer.name}` of {size} bytes starts {excess / 8:g} bytes past a "
            f"multiple of {size}{witnesses.show_point(point)}{outcome}{caveat}",
            help="`vectorize` by a factor that divides the offset and the length of a row, or pad "
            "the rows",
            severity=Severity.NOTE if caveat else severity,
        )


def _outcome(kernel: Kernel, wide: WideAccess) -> tuple[Severity, str]:
    if wide.access.site.operation.endswith("matrix_sync"):
        return Severity.WARNING, ", but wmma needs each row of a matrix aligned"
    if kernel.is_tilelang and wide.loop and not wide.access.site.operation:
        return Severity.WARNING, ", so TileLang narrows it"
    if kernel.is_tilelang or wide.access.site.operation:
        return Severity.ERROR, ""
    if wide.access.is_store or wide.access.buffer.dtype.lanes > 1:
        return (Severity.ERROR, "") if kernel.gpu else (Severity.WARNING, ", which faults on CUDA")
    if is_split_by_tvm(kernel, wide.access):
        return Severity.WARNING, ", so TVM loads its elements one by one"
    return Severity.WARNING, ", which faults on CUDA unless TVM splits it"

from __future__ import annotations

from collections.abc import Iterator

from tirlint.analysis.dataflow.padding import padded_reductions, suspects
from tirlint.analysis.kernel import Kernel
from tirlint.ir import Op
from tirlint.rules.any_size import at_any_size
from tirlint.rules.registry import Finding, rule

_NAMES = {Op.ADD: "sum", Op.MUL: "product", Op.MAX: "maximum", Op.MIN: "minimum"}


@rule("TIR915", "padding-in-reduction")
def padding_in_reduction(kernel: Kernel) -> Iterator[Finding]:
    """A tile passes the end of its tensor, and the fill changes a reduction's result.

    TileLang fills the rest of such a tile with zeros. They do no harm in a sum or a matrix
    product, but each adds `exp(0)` to a softmax's sum, `(0 - mean)^2` to a variance, and a zero
    to a maximum of negative numbers.

    ## Example

    ```python
    import tilelang.language as T


    @T.prim_func
    def main(A: T.Tensor((8, 100), "float32"), B: T.Tensor((8,), "float32")):
        with T.Kernel(1, threads=128) as bx:
            tile = T.alloc_fragment((8, 128), "float32")
            most = T.alloc_fragment((8,), "float32")
            T.copy(A[0, 0], tile)
            T.reduce_max(tile, most, dim=1)
            T.copy(most, B)
    ```

    ## In the schedule

    Pad with the reduction's identity, or guard the reduction.

    ## In TileLang

    Set the tail to the reduction's identity with `T.if_then_else` before reducing it.

    ## Limits

    Only TileLang's source and its traced dumps are judged: once lowered, a fill looks like
    padding that the author wrote. A value that meets another input, which could be a mask, is
    followed no further. A symbolic size is taken to leave a tail, unless it is asserted.
    """
    if any(suspects(kernel)):
        yield from at_any_size(kernel, _find, tails=True)


def _find(kernel: Kernel) -> Iterator[Finding]:
    for found in padded_reductions(kernel):
        (number, fill), store = found.value, found.reduction.store
        assert fill is not None
        value = "" if number is None else f" as {number:g}"
        yield Finding(
            store.node.span,
            f"the fill past the end of `{fill.buffer.name}` enters the "
            f"{_NAMES[found.reduction.op]} in `{store.buffer.name}`{value}, "
            f"which reaches `{found.result.buffer.name}`",
            help="set the tail to the reduction's identity",
        )

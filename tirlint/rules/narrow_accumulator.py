from __future__ import annotations

from collections.abc import Iterator

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.values.accumulations import stalls
from tirlint.analysis.values.sums import Overflow, overflows
from tirlint.ir import Op
from tirlint.rules.registry import Finding, Severity, rule

FEW_TERMS = 4
"""16 bits hold this many terms of up to 14 bits, which is what most images and sensors give."""


@rule("TIR909", "narrow-accumulator")
def narrow_accumulator(kernel: Kernel) -> Iterator[Finding]:
    """A sum in 8 or 16 bits can pass its type, and is then divided, shifted right or widened.

    The sum wraps, and what follows needs the bits that it lost. It may be a reduction, a row of
    updates or one expression. The finding names an input for which it happens: one that holds its
    type's greatest or least value throughout. Masks, clamps, widening casts and constant weights
    are followed, so a sum that is known to fit is no finding.

    ## Example

    ```python
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((16, 9), "uint8"), B: T.Buffer((16,), "uint8")):
        total = T.alloc_buffer((1,), "uint8")
        for i in range(16):
            total[0] = T.uint8(0)
            for k in range(9):
                total[0] = total[0] + A[i, k]
            B[i] = total[0] // T.uint8(9)
    ```

    ## In the schedule

    No schedule changes this. Widen each term in the definition, as in
    `te.sum(A[i, k].astype("int32"), axis=k)`, or give the operator an `out_dtype`.

    ## In TileLang

    Allocate the accumulator as `int32`, and cast each term to it before adding.

    ## Limits

    A sum that stays modular is no finding: one that is only stored, masked, or subtracted from
    another. Up to four terms of 16-bit inputs are a note, since such data seldom fills its type.
    Symbolic sizes count as 250.

    A float does not wrap, but it stalls: ones add up to no more than 2,048 in `float16`, and 256
    in `bfloat16`. So a mean, a norm or a softmax is reported if one thread adds more terms than
    that in a row. Other sums of 16-bit floats are not. Any of them overflows on extreme inputs, and
    a matrix product's type is chosen on purpose, for speed.
    """
    told: set[object] = set()
    for found in overflows(kernel):
        node = found.sum.node
        place = node.buffer.storage if isinstance(node, ir.Store) else node.span
        if told.isdisjoint([place, found.use.span]):
            yield _finding(found)
        told.update(filter(None, [place, found.use.span]))
    for stall in stalls(kernel):
        dtype = stall.store.buffer.dtype.element
        yield Finding(
            stall.store.node.span,
            f"a sum of {stall.terms:,} terms in {dtype} stops growing at {stall.limit:,} if they "
            "are all 1, so the quotient that is taken with it is wrong",
            "cast each term to float32 before adding",
        )


def _finding(found: Overflow) -> Finding:
    made, use = found.sum, found.use
    if isinstance(use, ir.Cast):
        then = f"widened to {use.dtype.element}"
    else:
        then = "shifted right" if use.op is Op.SHR else "divided"
    values = " and ".join(f"`{x.name}` is all {value:,}" for x, value in found.inputs.items())
    wide = any(x.dtype.bits == 16 for x in found.inputs) and made.dtype.bits == 16
    return Finding(
        made.node.span,
        f"a sum of {made.terms:,} terms in {made.dtype} reaches {found.total:,}"
        f"{f' if {values}' if values else ''}, so it wraps before it is {then}",
        "cast each term to a wider type, such as int32, before adding",
        Severity.NOTE if wide and made.terms <= FEW_TERMS else Severity.WARNING,
    )

"""How far an access moves through memory at each step of a loop."""

from __future__ import annotations

from tirlint import ir
from tirlint.analysis.cost.counts import DEFAULT_SIZE
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Access
from tirlint.arith import Facts
from tirlint.arith.intervals import interval
from tirlint.ir import build, trees
from tirlint.ir.loops import literal_extent
from tirlint.targets import LINE_BYTES

LEAST_TRIPS = 16
"""Shorter loops are unrolled by the compiler, which then vectorizes outer loops."""


def exact_stride(kernel: Kernel, access: Access, loop: ir.For) -> int | None:
    """How many elements the access moves by in one iteration, if that is a constant."""
    index = (written := access.scalar_index) and kernel.expand(written)
    return (
        None if index is None or kernel.uses_data(index) else Facts().linear(index).stride(loop.var)
    )


def follows_row(access: Access, stride: int | None) -> bool:
    """Whether a vector could serve it: the next element each time or, for a load, the same."""
    return stride == 1 or (stride == 0 and not access.is_store)


def typical_stride(kernel: Kernel, access: Access, loop: ir.For) -> int | None:
    """In elements, with symbols at their default; None unless the index is linear in the loop."""
    if (flat := access.flat_index) is None or access.lanes > 1:
        return None
    flat = kernel.expand(flat)
    further = trees.substitute(flat, {loop.var: build.add(loop.var, 1)})
    step = Facts().simplify(build.sub(further, flat))
    if kernel.lacks_sizes(step):
        return None
    low, high = interval(step, dict.fromkeys(kernel.symbols, (DEFAULT_SIZE, DEFAULT_SIZE)))
    return abs(low) if low == high else Facts().constant(step)


def is_long(loop: ir.For) -> bool:
    trips = literal_extent(loop)
    is_short = trips is not None and trips < LEAST_TRIPS
    return loop.kind is ir.LoopKind.SERIAL and not loop.step and not is_short


def line_jump(kernel: Kernel, access: Access) -> int:
    """The bytes at each step of a long loop right around it, if a line or more; otherwise 0."""
    loops = access.site.loops
    if not (loops and is_long(loops[-1])):
        return 0
    jump = (typical_stride(kernel, access, loops[-1]) or 0) * access.buffer.dtype.bytes
    return jump if jump >= LINE_BYTES else 0

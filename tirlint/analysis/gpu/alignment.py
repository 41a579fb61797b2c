"""The wide accesses of GPU code, and the first iteration at which one is misaligned."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import gcd

from tirlint import ir
from tirlint.analysis import witnesses
from tirlint.analysis.footprints import has_plain_subscripts
from tirlint.analysis.gpu.shared_demand import steps_of
from tirlint.analysis.gpu.shared_memory import row_alignments
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.loops import stays_vectorized
from tirlint.analysis.sites import Access
from tirlint.arith import Linear
from tirlint.ir import Expr, build
from tirlint.ir.evaluate import Point
from tirlint.ir.expressions import LANE, divisor_of, lane_of, within
from tirlint.ir.intrinsics import width
from tirlint.ir.loops import literal_extent
from tirlint.ir.threads import has_default_scope, is_shared

WIDEST_BITS, NARROWEST_BITS = 128, 32
"""A wider vector is moved in parts of 16 bytes."""


@dataclass(frozen=True, slots=True)
class WideAccess:
    access: Access
    bits: int  # What its address must be a multiple of.
    loop: ir.For | None  # The vectorized loop that is yet to make it wide.
    excess: Linear  # The terms of its first lane's address, in bits, that are no such multiples.
    tests: tuple[Expr, ...]  # Where it runs, and has that address.


def doubtful_accesses(kernel: Kernel) -> Iterator[WideAccess]:
    """Those to global and shared memory that are not plainly aligned, as their allocations are."""
    for access in kernel.accesses:
        loops, storage = access.site.loops, access.storage
        last = loops[-1] if loops and access.lanes == 1 else None
        loop = last if last and last.kind is ir.LoopKind.VECTORIZED else None
        wide = (loop or access.lanes > 1 or access.buffer.skew) and access.node.mask is None
        in_memory = access.buffer.typed and (has_default_scope(storage) or is_shared(storage))
        if wide and in_memory and access.site.on_gpu and (found := _doubted(kernel, access, loop)):
            yield found


def _required_bits(access: Access, loop: ir.For | None) -> int | None:
    lanes, element = literal_extent(loop) if loop else access.lanes, width(access.buffer.dtype)
    bits = (lanes or 0) * element
    if access.site.operation == "mma_store":  # TVM writes it out as a loop over elements.
        return None
    if bits.bit_count() != 1 and not (access.site.operation and bits % WIDEST_BITS == 0):
        return None
    bits = min(bits, WIDEST_BITS)
    return bits if bits >= NARROWEST_BITS and bits > access.buffer.dtype.bits else None


def _doubted(kernel: Kernel, access: Access, loop: ir.For | None) -> WideAccess | None:
    if (bits := _required_bits(access, loop)) is None or (
        loop and build.int_value(loop.start) != 0
    ):
        return None
    buffer, tests = access.buffer, [guard.condition for guard in access.guards]
    placed = buffer if buffer.skew is None else replace(buffer, opaque_layout=False)
    index, element, skew = (
        build.flat_index(placed, access.node.indices),
        width(buffer.dtype),
        buffer.skew,
    )
    if kernel.will_be_compacted and access.storage.origin is ir.Origin.ALLOCATED:
        index = _in_padded_rows(kernel, access, bits, tests)
    if index is None:
        return None
    lane, start = loop.var if loop else LANE, 8 * skew if skew else 0
    index = lane_of(kernel.expand(index), LANE)
    if gcd(divisor_of(index, lane) * element, start) % bits == 0:
        return None
    form = access.facts.with_range(LANE, 0, access.lanes).linear(index)
    terms = tuple((x, by * element) for x, by in form.split([lane])[1].terms if by * element % bits)
    excess = Linear(terms, (start + form.constant * element) % bits)
    adjacent = form.stride(lane) == 1 or bits <= element
    return (
        WideAccess(access, bits, loop, excess, tuple(tests))
        if adjacent and excess != Linear()
        else None
    )


def _in_padded_rows(kernel: Kernel, access: Access, bits: int, tests: list[Expr]) -> Expr | None:
    """The index in a cache's first plane, but for a multiple of the width. It adds to `tests`.

    TVM has yet to shrink the cache, so only `storage_align` tells how far apart its rows will be.
    """
    storage, rank = access.storage, len(access.node.indices)
    offsets = [
        offset
        for dimension, factor, offset in row_alignments(kernel, storage)
        if dimension == rank - 2 and factor * width(storage.dtype) % bits == 0
    ]
    if len(offsets) != 1 or offsets[0] * width(storage.dtype) % bits == 0:
        return None
    if not has_plain_subscripts(storage, [access]):
        return None
    steps = {loop.var for loop in steps_of([use.site for use in kernel.storages[storage]])}
    moving = [loop.var for loop in access.site.loops if loop.var not in steps]
    places = [access.facts.linear(index).split(moving)[0] for index in access.node.indices]
    if any(
        place.variables.keys() & steps or any(by < 0 for _, by in place.terms) for place in places
    ):
        return None
    *planes, row, column = (place.expr() for place in places)
    tests += [build.eq(plane, 0) for plane in planes]
    return build.add(build.mul(row, offsets[0]), column)


def stays_whole(kernel: Kernel, wide: WideAccess) -> bool:
    """TileLang tests each lane of a vector that may leave its buffer."""
    if wide.loop:
        return stays_vectorized(kernel, wide.loop)
    return not kernel.function.tilelang or _is_inside(wide.access)


def _is_inside(access: Access) -> bool:
    limits = zip(access.node.indices, access.buffer.shape or (), strict=False)
    tests = (test for index, size in limits for test in within(lane_of(index, LANE), size))
    facts = access.site.facts.with_range(LANE, 0, access.lanes)
    return bool(access.site.operation) or facts.prove(build.all_of(tests)).proved


def first_misaligned(kernel: Kernel, wide: WideAccess) -> tuple[Point, int] | None:
    """The iteration, and by how many bits the address then passes a multiple of the width."""
    site, remainder = wide.access.site, build.floormod(wide.excess.expr(ir.INT64), wide.bits)
    point = witnesses.first_fault(kernel, site, wide.tests, build.ne(remainder, 0), 1)
    left = None if point is None else witnesses.value_of(kernel, site, remainder, point)
    if point is None or left is None:
        return None
    shown = {var: at for var, at in point.items() if not wide.loop or var is not wide.loop.var}
    return shown, left

"""The wide accesses of GPU code, and the first iteration at which one is misaligned."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from math import gcd

from tirlint import ir
from tirlint.analysis import witnesses
from tirlint.analysis.footprints import has_plain_subscripts
from tirlint.analysis.gpu.shared_demand import steps_of
from tirlint.analysis.gpu.shared_memory import row_alignments
from tirlint.analysis.guards.samples import Samples
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.loops import stays_vectorized
from tirlint.analysis.sites import Access
from tirlint.arith import Linear
from tirlint.ir import Expr, build, trees
from tirlint.ir.evaluate import Point, evaluate
from tirlint.ir.expressions import LANE, divisor_of, lane_of, within
from tirlint.ir.intrinsics import width
from tirlint.ir.loops import literal_extent
from tirlint.ir.threads import has_default_scope, is_shared
from tirlint.records import record

WIDEST_BITS, NARROWEST_BITS = 128, 32
"""A wider vector is moved in parts of 16 bytes."""


@record
class WideAccess:
    access: Access
    bits: int  # What its address must be a multiple of.
    loop: ir.For | None  # The vectorized loop that is yet to make it wide.
    excess: Linear  # The terms of its first lane's address, in bits, that are no such multiples.
    tests: tuple[Expr, ...]  # Where it runs, and has that address.


def doubtful_accesses(kernel: Kernel) -> Iterator[WideAccess]:
    """Those to global and shared memory that are not plainly aligned, as their allocations are."""
    for access in kernel.accesses:
        last = access.site.loops[-1] if access.site.loops and access.lanes == 1 else None
        loop = last if last and last.kind is ir.LoopKind.VECTORIZED else None
        wide = loop or access.lanes > 1 or access.buffer.skew
        if wide and _may_be_one_move(access) and (found := _doubted(kernel, access, loop)):
            yield found


def _may_be_one_move(access: Access) -> bool:
    ramps = (index for index in access.node.indices if type(index) is ir.Ramp)
    if access.node.mask or any(build.int_value(ramp.stride) != 1 for ramp in ramps):
        return False
    in_memory = has_default_scope(access.storage) or is_shared(access.storage)
    return in_memory and access.buffer.typed and access.site.on_gpu


def _required_bits(access: Access, loop: ir.For | None) -> int | None:
    lanes, element = literal_extent(loop) if loop else access.lanes, width(access.buffer.dtype)
    bits = (lanes or 0) * element
    if loop and build.int_value(loop.start) != 0:
        return None
    if access.site.operation == "mma_store":  # TVM writes it out as a loop over elements.
        return None
    if bits.bit_count() != 1 and not (access.site.operation and bits % WIDEST_BITS == 0):
        return None
    bits = min(bits, WIDEST_BITS)
    return bits if bits >= NARROWEST_BITS and bits > access.buffer.dtype.bits else None


def _doubted(kernel: Kernel, access: Access, loop: ir.For | None) -> WideAccess | None:
    if (bits := _required_bits(access, loop)) is None:
        return None
    buffer, tests = access.buffer, [guard.condition for guard in access.guards]
    if kernel.will_be_compacted and access.storage.origin is ir.Origin.ALLOCATED:
        index = _in_padded_rows(kernel, access, bits, tests)
    else:
        placed = buffer if buffer.skew is None else replace(buffer, opaque_layout=False)
        index = build.flat_index(placed, access.node.indices)
    if index is None:
        return None
    excess = _excess(kernel, access, index, loop.var if loop else LANE, bits)
    return WideAccess(access, bits, loop, excess, tuple(tests)) if excess else None


def _excess(kernel: Kernel, access: Access, index: Expr, lane: ir.Var, bits: int) -> Linear | None:
    """None if it has none, or if the lanes are not adjacent. The cheapest tests come first."""
    element, start = width(access.buffer.dtype), 8 * (access.buffer.skew or 0)
    index, split = lane_of(kernel.expand(index), LANE), is_split_by_tvm(kernel, access)
    if gcd(divisor_of(index, lane) * element, start) % bits == 0:
        return None
    origin = dict.fromkeys(trees.variables(index), 0)
    first, second = (evaluate(index, origin | {lane: at}) for at in (0, 1))
    if first is not None and split and (start + first * element) % bits == 0:
        return None
    if first is not None and bits > element and second != first + 1:
        return None
    if split and first is not None:
        lane_zero = trees.substitute(index, {lane: build.const(0, lane.dtype)})
        places = kernel.shared(Samples).seen_at(access, lane_zero)
        if len({place * element % bits for place in places}) > 1:
            return None
    form = access.facts.with_range(LANE, 0, access.lanes).linear(index)
    terms = tuple((x, by * element) for x, by in form.split([lane])[1].terms if by * element % bits)
    excess = Linear(terms, (start + form.constant * element) % bits)
    apart = bits > element and form.stride(lane) != 1
    return None if apart or excess == Linear() or (split and terms) else excess


def is_split_by_tvm(kernel: Kernel, access: Access) -> bool:
    """Its own schedules count on that for rows of odd length: only a fixed offset is doubted."""
    plain = not (access.is_store or access.site.operation or access.buffer.dtype.lanes > 1)
    return plain and kernel.is_tvmscript and not kernel.is_tilelang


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

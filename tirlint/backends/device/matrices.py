"""`ldmatrix` and `mma.sync`: each lane loads and stores its own share, and the warp trades them."""

from __future__ import annotations

from tirlint import ir
from tirlint.backends.device import primitives
from tirlint.backends.device.sites import (
    CallSite,
    assign,
    assign_bits,
    bits_at,
    elements,
    primitive,
    serial,
    viewed,
)
from tirlint.ir import build, intrinsics
from tirlint.ir.build import add, floordiv, floormod, mul, total
from tirlint.ir.intrinsics import WARP_SIZE, Address
from tirlint.ir.threads import Memory, memory_of

_ROW_BITS, _ROWS = 128, 8
_HALVES = {(16, 8, 8), (16, 8, 16)}
_BYTES = {(8, 8, 16), (16, 8, 16), (16, 8, 32)}
_SM_80_SHAPES = {
    ("float16", "float16"): _HALVES, ("float16", "float32"): _HALVES,
    ("bfloat16", "float32"): _HALVES, ("int8", "int32"): _BYTES, ("uint8", "int32"): _BYTES,
    ("float32", "float32"): {(16, 8, 4), (16, 8, 8)}, ("float64", "float64"): {(8, 8, 4)},
}  # fmt: skip
"""By the types of a factor and of the sum."""


def matrix_load(site: CallSite) -> ir.Expr | None:
    if not (load := intrinsics.matrix_load(site.call)):
        return _transposed_bytes(site)
    row: ir.Expr = bits_at(load.row, _ROW_BITS)
    if load.matrices * _ROWS < WARP_SIZE:  # The other lanes' addresses are ignored.
        is_used = build.lt(site.lane(), load.matrices * _ROWS)
        row = build.select(is_used, row, build.const(0, row.dtype))
    if row.dtype.bits > 32 or (load.transposed and row.dtype.bits != 16):
        row = viewed(row, ir.DType("uint", 16))
    dtype = row.dtype.with_lanes(load.matrices * 32 // row.dtype.bits)
    dealt = primitive(primitives.DEAL_ROWS, int(load.transposed), row, dtype=dtype)
    return site.emit(assign_bits(load.registers, dealt))


def _transposed_bytes(site: CallSite) -> ir.Expr | None:
    """`ldmatrix` transposes 16-bit values only, so TVM gathers bytes, with the given row stride."""
    match intrinsics.name_of(site.call), site.call.args[-7:]:
        case "ptx_ldmatrix", [ir.Const(1), ir.Const(4), _, local, offset, shared, given]:
            registers, tile = intrinsics.address(local, offset), intrinsics.address(shared)
            stride = intrinsics.resolved(given)
        case _:
            return None
    if not (registers and tile and stride) or registers.dtype.bits != 8:
        return None
    lane = site.thread_x()

    def gather(i: ir.Var) -> ir.Body:
        half = mul(floordiv(floormod(i, 8), 4), 16)
        row = total([half, mul(floormod(lane, 4), 4), floormod(i, 4)])
        at = total([mul(row, stride), floordiv(lane, 4), mul(floordiv(i, 8), 8)])
        return (assign_bits(registers.moved(i), elements(tile.moved(at))),)

    return site.emit(serial(build.const(16), gather))


def product(site: CallSite) -> ir.Expr | None:
    if not (mma := intrinsics.mma(site.call)) or mma.layouts != ("row", "col"):
        return None
    (m, n, k), (a_type, b_type, c_type) = mma.shape, mma.types
    if any(mma.shape not in _SM_80_SHAPES.get((str(x), str(c_type)), ()) for x in (a_type, b_type)):
        return None
    if a_type.bits != b_type.bits:
        return None
    shares = [
        viewed(bits_at(at, size // WARP_SIZE * dtype.bits), dtype)
        for at, size, dtype in zip(
            (mma.a, mma.b, mma.c), (m * k, k * n, m * n), mma.types, strict=True
        )
    ]
    saturate = int(mma.saturate)
    sums = primitive(primitives.PRODUCT, m, n, k, saturate, *shares, dtype=shares[-1].dtype)
    return site.emit(assign_bits(mma.c, sums))


def accumulator(site: CallSite) -> ir.Expr | None:
    """TVM's `mma_fill` and `mma_store`, on a tile of 16 by 16."""
    match intrinsics.name_of(site.call), site.operands:
        case "mma_fill", [ir.Const(int(count)), data, offset] if 0 < count <= 64:
            if own := _share(site, data, offset, count):
                cells = elements(own, count)
                return site.emit(assign(cells, build.const(0, cells.dtype)))
        case "mma_store", [ir.Const(16), ir.Const(16), target, data, offset, given]:
            tile, stride = intrinsics.address(target), intrinsics.resolved(given)
            if tile and stride and (own := _share(site, data, offset, 8)):
                return site.emit(_scattered(own, tile, stride, site.thread_x()))
    return None


def _share(site: CallSite, data: ir.Expr, offset: ir.Expr, count: int) -> Address | None:
    """Until warp memory is lowered, the offset is that of the whole warp's tile."""
    at = intrinsics.address(data, offset)
    if at and memory_of(at.buffer.storage) is Memory.WARP:
        return at.moved(mul(site.lane(), count))
    return at


def _scattered(own: Address, tile: Address, stride: ir.Expr, lane: ir.Expr) -> ir.For:
    def put(i: ir.Var) -> ir.Body:
        row = add(floordiv(lane, 4), mul(floordiv(floormod(i, 4), 2), 8))
        column = total([mul(floordiv(i, 4), 8), mul(floormod(lane, 4), 2), floormod(i, 2)])
        cell = elements(tile.moved(add(mul(row, stride), column)))
        return (assign(cell, build.cast(elements(own.moved(i)), cell.dtype)),)

    return serial(build.const(8), put)

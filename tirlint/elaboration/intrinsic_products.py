"""Tensor-core and dot-product intrinsics, as each thread's share of their operands and products.

The hardware chooses which thread takes which element of a wmma or wgmma operand. Here a warp
covers the right cells, but a thread's share of them is only of the right size.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from tirlint import ir
from tirlint.elaboration.intrinsic_copies import or_zeros
from tirlint.elaboration.intrinsic_operands import Operands, Unmodelled, known, pointed
from tirlint.ir import Expr, build, calls, intrinsics, trees
from tirlint.ir.intrinsics import WARP_SIZE, WARPGROUP_SIZE, Address, Fragment, Shape, width

_VOLTA = Shape(8, 8, 4)  # Of halves, a warp does four such products in another layout.


def _share(on: Operands, at: Address, elements: int, dtype: ir.DType, threads: int) -> ir.Load:
    return on.read(at, elements * width(dtype) // threads)


def _accumulate(on: Operands, to: Address, old: Expr, depth: int, *factors: Expr) -> ir.Store:
    operands = old, *factors, build.const(depth)
    return on.write(to, width(old.dtype), *operands, through=calls.PRODUCT)


def _metadata(on: Operands, data: Expr, offset: Expr) -> ir.Load:
    """A sparse `a` holds half of each row, and this says which half."""
    return on.read(pointed(data, offset), 32)


def _mma(on: Operands) -> ir.Body:
    call, sparsity, metadata = on.call, 1, []
    if call.name == "ptx_mma_sp":
        if len(call.args) != 16:
            raise Unmodelled
        *dense, data, index, _, saturate = call.args
        call, sparsity = replace(call, name="ptx_mma", args=(*dense, saturate)), 2
        metadata = [_metadata(on, data, index)]
    mma = known(intrinsics.mma(call))
    (m, n, k), (a_type, b_type, c_type) = mma.shape, mma.types
    if mma.shape == _VOLTA and a_type.bits != 64:
        raise Unmodelled
    a = _share(on, mma.a, m * k // sparsity, a_type, WARP_SIZE)
    b = _share(on, mma.b, k * n, b_type, WARP_SIZE)
    c = known(mma.c.retyped(c_type))
    old = _share(on, c, m * n, c_type, WARP_SIZE)
    return on.together(WARP_SIZE, lambda _: _accumulate(on, c, old, k // sparsity, a, b, *metadata))


def _dimensions(fragment: Fragment, shape: Shape) -> tuple[int, int]:
    m, n, k = shape
    sizes = {"wmma.matrix_a": (m, k), "wmma.matrix_b": (k, n), "wmma.accumulator": (m, n)}
    return known(sizes.get(fragment.buffer.scope))


def _held(fragment: Fragment, shape: Shape, lane: Expr) -> tuple[Address, int]:
    """Where a lane's part of the fragment lies, and its bits."""
    (rows, columns), dtype = _dimensions(fragment, shape), fragment.buffer.dtype
    each = rows * columns // WARP_SIZE
    start = build.mul(build.add(build.mul(fragment.number, WARP_SIZE), lane), each)
    return Address(fragment.buffer, dtype, start), each * width(dtype)


def _in_matrix(start: Address, stride: Expr, rows: int, columns: int, lane: Expr) -> Address:
    """Where a lane's run of a row starts."""
    if WARP_SIZE % rows or rows * columns % WARP_SIZE:
        raise Unmodelled
    column = build.mul(build.floordiv(lane, rows), rows * columns // WARP_SIZE)
    return start.moved(build.add(build.mul(build.floormod(lane, rows), stride), column))


def _wmma(on: Operands) -> ir.Body:
    step = known(intrinsics.wmma(on.call))
    if isinstance(step, intrinsics.FragmentProduct):
        shape = known(on.shapes.get(step.a.buffer))
    else:
        shape = on.shapes[step.fragment.buffer] = step.shape

    def part(lane: Expr) -> ir.Stmt:
        if isinstance(step, intrinsics.FragmentProduct):
            c, a, b = (on.read(*_held(each, shape, lane)) for each in (step.c, step.a, step.b))
            return _accumulate(on, _held(step.d, shape, lane)[0], c, shape.k, a, b)
        held, bits = _held(step.fragment, shape, lane)
        if isinstance(step, intrinsics.FragmentFill):
            return on.write(held, bits, step.value)
        rows, columns = _dimensions(step.fragment, shape)[:: 1 if step.row_major else -1]
        memory = _in_matrix(
            known(step.memory.retyped(held.dtype)), step.stride, rows, columns, lane
        )
        target, source = (memory, held) if step.stores else (held, memory)
        return on.write(target, bits, on.read(source, bits), through=calls.EXCHANGE)

    return on.together(WARP_SIZE, part)


def _mma_fill(on: Operands) -> ir.Body:
    match on.call.args:
        case ir.Const(int(count)), data, offset:
            at = pointed(data, offset)
            return on.together(WARP_SIZE, lambda _: on.write(at, count * width(at.dtype)))
    raise Unmodelled


def _mma_store(on: Operands) -> ir.Body:
    match on.call.args:
        case ir.Const(16), ir.Const(16), to, data, offset, step:
            target, source = pointed(to), pointed(data, offset)
        case _:
            raise Unmodelled

    def part(lane: Expr) -> ir.Stmt:
        row = _in_matrix(target, known(intrinsics.resolved(step)), 16, 16, lane)
        held = on.read(source, 8 * width(source.dtype))
        return on.write(row, 8 * width(row.dtype), held, through=calls.EXCHANGE)

    return on.together(WARP_SIZE, part)


def _describe(on: Operands) -> ir.Body:
    """Set up a wgmma descriptor, or move it within its tile."""
    match on.call.name, on.call.args:
        case "initialize_wgmma_descriptor", (ir.Load() as descriptor, start, *sources):
            on.tiles[descriptor.buffer.storage] = pointed(start)
        case "increase_descriptor_offset", (ir.Load() as descriptor, offset):
            sources = [trees.clone(descriptor), offset]
        case _:
            raise Unmodelled
    at = known(intrinsics.element(descriptor))
    return (on.write(at, width(at.dtype), *sources),)


def _in_tile(on: Operands, descriptor: Expr) -> Address:
    return on.somewhere(known(on.tiles.get(pointed(descriptor).buffer.storage)))


def _wgmma(on: Operands) -> ir.Body:
    """`a` is in shared memory (`ss`) or in registers (`rs`), and may be sparse (`sp`)."""
    match on.call.name.endswith("_ss"), on.call.args:
        case True, (named, _, _, ta, tb, tc, a, _, *sparse, b, _, c, ci, keeps, _, _):
            a_at = _in_tile(on, a)
        case False, (named, _, ta, tb, tc, a, ai, *sparse, b, _, c, ci, keeps, _, _):
            a_at = pointed(a, ai)
        case _:
            raise Unmodelled
    if len(sparse) != 3 * ("_sp_" in on.call.name):
        raise Unmodelled
    m, n, k = known(intrinsics.shape_named(named))
    depth = k // 2 if sparse else k
    a_type, b_type, c_type = (known(intrinsics.ptx_type(text)) for text in (ta, tb, tc))
    c_at = known(pointed(c, ci).retyped(c_type))
    old = or_zeros(trees.clone(keeps), _share(on, c_at, m * n, c_type, WARPGROUP_SIZE))
    factors = [
        _share(on, a_at, m * depth, a_type, WARPGROUP_SIZE),
        _share(on, _in_tile(on, b), k * n, b_type, WARPGROUP_SIZE),
        *([_metadata(on, *sparse[:2])] if sparse else ()),
    ]
    return on.together(WARPGROUP_SIZE, lambda _: _accumulate(on, c_at, old, depth, *factors))


def dot_of_four(a: Expr, b: Expr, old: Expr) -> Expr:
    return ir.Call(calls.PRODUCT, (old, a, b, build.const(4)), old.dtype)


def _dp4a(on: Operands) -> ir.Body:
    """TileLang's, which takes the first of each four bytes, and adds to its third operand."""
    places = [known(intrinsics.element(x) or intrinsics.address(x)) for x in on.call.args]
    if len(places) != 3:
        raise Unmodelled
    a, b, old = (on.read(at, n * width(at.dtype)) for at, n in zip(places, (4, 4, 1), strict=True))
    return (on.write(places[2], width(old.dtype), dot_of_four(a, b, old)),)


PRODUCTS: dict[str, Callable[[Operands], ir.Body]] = {
    "ptx_mma": _mma, "ptx_mma_sp": _mma, "mma_fill": _mma_fill, "mma_store": _mma_store,
    "tvm_fill_fragment": _wmma, "tvm_load_matrix_sync": _wmma, "tvm_store_matrix_sync": _wmma,
    "tvm_mma_sync": _wmma, "ptx_wgmma_ss": _wgmma, "ptx_wgmma_rs": _wgmma,
    "ptx_wgmma_sp_ss": _wgmma, "ptx_wgmma_sp_rs": _wgmma,
    "initialize_wgmma_descriptor": _describe, "increase_descriptor_offset": _describe,
    "dp4a": _dp4a, "DP4A": _dp4a,
}  # fmt: skip

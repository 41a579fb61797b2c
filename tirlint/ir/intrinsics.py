"""The arguments of device intrinsics, whichever way TVM or TileLang spells them.

Each decoder gives None for another call, and for a spelling whose meaning is not known. Results
hold the call's own nodes.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from math import gcd
from typing import NamedTuple

from tirlint import ir
from tirlint.ir import Call, DType, Expr, Op, build, trees
from tirlint.ir.build import ceil_div

WARP_SIZE = 32
WARPGROUP_SIZE = 128

_PTX_TYPES = {
    "fp16": "float16", "fp32": "float32", "fp64": "float64", "bf16": "bfloat16", "tf32": "float32",
    "e4m3": "float8_e4m3", "e5m2": "float8_e5m2", "e2m1": "float4_e2m1fn",
    "tensorfloat32": "float32", "custom[tfloat32]": "float32",
}  # fmt: skip
_SHAPE = re.compile(r"m([1-9]\d{0,2})n([1-9]\d{0,2})k([1-9]\d{0,2})")
_LAYOUT_FIELD = re.compile(r"\w+\.(?:elem_offset|(strides|shape)\[(\d)\])")
_SPELLINGS = {
    "ptx.ldmatrix_legacy": "ptx_ldmatrix", "ptx_legacy.ldmatrix": "ptx_ldmatrix",
    "ptx.mma.legacy": "ptx_mma", "ptx_legacy.mma": "ptx_mma", "ptx_mma_legacy": "ptx_mma",
    "ptx_ldmatrix_legacy": "ptx_ldmatrix", "ptx.cp_async.legacy": "ptx_cp_async",
    "ptx.cp_async_legacy": "ptx_cp_async", "s_tir.cp_async_raw": "ptx_cp_async",
    "s_tir.cp_async_raw.legacy": "ptx_cp_async", "ptx.cp_async.commit_group": "ptx_commit_group",
    "ptx.cp_async.wait_group": "ptx_wait_group", "ptx.cp_async_commit_group": "ptx_commit_group",
    "ptx.cp_async_wait_group": "ptx_wait_group", "mma_store_legacy": "mma_store",
    "mma_fill_legacy": "mma_fill", "cuda.mma_fill_legacy": "mma_fill",
    "cuda.mma_store_legacy": "mma_store", "ptx.cp_async": "ptx_cp_async",
}  # fmt: skip

OPERATORS = {
    "ieee_add": Op.ADD, "ieee_sub": Op.SUB, "ieee_mul": Op.MUL, "ieee_fdiv": Op.DIV, "fmul": Op.MUL,
    "add2": Op.ADD, "sub2": Op.SUB, "mul2": Op.MUL, "max2": Op.MAX, "min2": Op.MIN,
    "max_nan": Op.MAX, "min_nan": Op.MIN, "max2_nan": Op.MAX, "min2_nan": Op.MIN,
}  # fmt: skip
FUNCTIONS = {
    "ieee_fmaf": "fma", "fma2": "fma", "abs2": "fabs", "ieee_fsqrt": "sqrt", "ieee_frsqrt": "rsqrt",
}  # fmt: skip
"""With `OPERATORS`, TileLang's own names for arithmetic on floats."""


def name_of(call: Call) -> str:
    """The name that the call had before TVM 0.25 moved the PTX intrinsics."""
    return _SPELLINGS.get(call.name, call.name)


def width(dtype: DType) -> int:
    """The bits that one element takes in memory. Narrow numbers are packed; a bool is a byte."""
    return (8 if dtype.kind == "bool" else dtype.bits) * dtype.lanes


def capacity(count: Expr, dtype: DType, viewed: DType) -> Expr:
    """How many `viewed` elements fit in `count` of `dtype`."""
    if width(dtype) == width(viewed):
        return count
    unit = gcd(width(dtype), width(viewed), 8)
    return build.floordiv(build.mul(count, width(dtype) // unit), width(viewed) // unit)


def bytes_of(count: int, dtype: DType) -> int:
    return ceil_div(count * width(dtype), 8)


def text_of(expr: Expr) -> str:
    """A string literal's value; empty for anything else."""
    return expr.value if type(expr) is ir.Text and not expr.verbatim else ""


# Pointers


class Address(NamedTuple):
    """`offset` elements of `dtype` past the start of `buffer.storage`."""

    buffer: ir.Buffer  # The name that the text reaches the storage by.
    dtype: DType
    offset: Expr
    extent: Expr | None = None  # What the pointer declares, in elements. Nothing enforces it.

    def moved(self, elements: Expr | int) -> Address:
        return self._replace(offset=build.add(self.offset, elements))

    def retyped(self, dtype: DType) -> Address | None:
        """The same place, if it is plainly a whole number of those elements in."""
        if dtype == self.dtype:
            return self
        offset = _rescaled(self.offset, width(self.dtype), width(dtype))
        return None if offset is None else Address(self.buffer, dtype, offset)


def _rescaled(count: Expr, old: int, new: int) -> Expr | None:
    if not new:
        return None
    if old % new == 0:
        return build.mul(count, old // new)
    match count:
        case ir.Const(int(value)) if value * old % new == 0:
            return build.const(value * old // new, count.dtype)
        case ir.Binary(ir.Op.MUL, left, ir.Const(int(scale))) if scale * old % new == 0:
            return build.mul(left, scale * old // new)
        case ir.Binary(ir.Op.ADD | ir.Op.SUB as op, left, right):
            first, second = _rescaled(left, old, new), _rescaled(right, old, new)
            return first and second and build.binary(op, first, second)
    return None


def element(load: Expr) -> Address | None:
    """The place of `A[i, j]`, or of a vector's first lane."""
    if type(load) is not ir.Load or (index := build.flat_index(load.buffer, load.indices)) is None:
        return None
    if index.dtype.lanes > 1:
        firsts = [part.base if type(part) is ir.Ramp else part for part in load.indices]
        index = build.flat_index(load.buffer, firsts)
    if index is None or index.dtype.lanes > 1:
        return None
    return Address(load.buffer, load.buffer.dtype, index)


def address(
    pointer: Expr, offset: Expr | None = None, dtype: DType | None = None
) -> Address | None:
    """Where `pointer + offset` points. `dtype` is the type that the pointer is cast to first."""
    start = _start(pointer, offset)
    if start is not None and dtype is not None:
        start = start.retyped(dtype)
    if start is None or offset is None:
        return start
    elements = resolved(offset)
    return None if elements is None else start.moved(elements)


def _start(pointer: Expr, offset: Expr | None) -> Address | None:
    match pointer:
        case ir.Pointer(buffer) if not buffer.opaque_layout:
            if buffer.offset is None or (offset and buffer in trees.buffers(offset)):
                return Address(buffer, buffer.dtype, build.const(0))  # `elem_offset` follows.
            # A view's offset may lie in its `data` or come after it. A bare handle's lies in it.
            return Address(buffer, buffer.dtype, buffer.offset) if buffer.shape is None else None
        case Call("address_of", (load,)):
            return element(load)
        case Call("access_ptr", (ir.Load() as load, extent, _), keywords=()):
            found = element(load)
            return found and found._replace(extent=extent)
        case Call("tvm_access_ptr", (annotation, data, index, extent, _), keywords=()):
            named = ir.dtype_named(text_of(annotation)) or annotation.dtype
            found = None if named == ir.HANDLE else address(data, index, named)
            return found and found._replace(extent=resolved(extent))
        case Call("handle_add_byte_offset", (data, count)):
            return address(data, count, DType("uint", 8))
        case Call("reinterpret", (data,)) if data.dtype == ir.HANDLE:
            return _start(data, offset)
    return None


def resolved(expr: Expr) -> Expr | None:
    """An integer argument, with values for `A.elem_offset` and `A.strides[0]`; None if unknown."""
    values: dict[Expr, Expr] = {}
    for call in trees.find(Call, expr):
        if call.name == "attribute":
            if (value := _layout_field(call)) is None:
                return None
            values[call] = value
    result = trees.substitute(expr, values)
    return result if result.dtype.is_integer and result.dtype.lanes == 1 else None


def _layout_field(call: Call) -> Expr | None:
    match call.args:
        case ir.Text(text), ir.Pointer(buffer) if field := _LAYOUT_FIELD.fullmatch(text):
            if buffer.opaque_layout or buffer.shape is None:
                return None
            if not field[1]:
                return buffer.offset or build.const(0)
            strides = buffer.strides or build.row_major(buffer.shape)
            sizes = strides if field[1] == "strides" else buffer.shape
            return sizes[int(field[2])] if int(field[2]) < len(sizes) else None
    return None


def _untyped(call: Call) -> tuple[DType | None, Sequence[Expr]]:
    """The element type that the call states, and its other arguments."""
    args = list(call.args)
    if call.keywords == ("dtype",):
        return ir.dtype_named(text_of(args.pop())), args
    if call.keywords:
        return None, ()
    if args and (dtype := ir.dtype_named(text_of(args[0]))):
        return dtype, args[1:]
    return None, args


# Copies


class AsyncCopy(NamedTuple):
    """`cp.async`, by one thread. Where `predicate` fails, it reads nothing and writes zeros."""

    target: Address
    source: Address
    bits: int  # 32, 64 or 128, once TileLang has merged a vectorized loop's copies.
    predicate: Expr | None


def async_copy(call: Call) -> AsyncCopy | None:
    if name_of(call) != "ptx_cp_async":
        return None
    dtype, args = _untyped(call)
    match args:
        case to, start, ir.Const(int(count)), *rest if start.dtype == ir.HANDLE:  # TileLang's.
            target, source = address(to), address(start)
            bits = count * width(target.dtype) if target else 0
        case to, to_offset, start, start_offset, ir.Const(int(size)), *rest:
            bits = 8 * size
            target, source = address(to, to_offset, dtype), address(start, start_offset, dtype)
        case _:
            return None
    if target is None or source is None or not 0 < bits <= 128 or len(rest) > 1:
        return None
    return AsyncCopy(target, source, bits, rest[0] if rest else None)


class MatrixLoad(NamedTuple):
    """`ldmatrix`, by one warp. Each matrix has 8 rows of 16 bytes.

    Lane `8 * m + r` gives the address of row `r` of matrix `m`. Each lane gets 4 bytes of each
    matrix, one after another from `registers`.
    """

    transposed: bool
    matrices: int
    row: Address
    registers: Address


def matrix_load(call: Call) -> MatrixLoad | None:
    if name_of(call) != "ptx_ldmatrix":
        return None
    match _untyped(call)[1]:
        case ir.Const(transposed), ir.Const(1 | 2 | 4 as count), shared, local:  # TileLang's.
            row, registers = address(shared), address(local)
        case ir.Const(transposed), ir.Const(1 | 2 | 4 as count), _, local, at, shared, row_at:
            row, registers = address(shared, row_at), address(local, at)
            if transposed and registers and registers.dtype.bits == 8:
                return None  # TVM emits a loop of its own, for which `row_at` is a stride.
        case _:
            return None
    return row and registers and MatrixLoad(bool(transposed), int(count), row, registers)


class MatrixStore(NamedTuple):
    """`stmatrix`: the reverse of `ldmatrix`, with each lane's 4 bytes of a matrix as a value."""

    transposed: bool
    row: Address
    values: tuple[Expr, ...]


def matrix_store(call: Call) -> MatrixStore | None:
    match call:
        case Call("ptx_stmatrix", (ir.Const(transposed), ir.Const(1 | 2 | 4 as count), to, *rest)):
            values = rest[:-1] if rest and text_of(rest[-1]) == "m8n8" else rest
            if len(values) == count and (row := address(to)):
                return MatrixStore(bool(transposed), row, tuple(values))
    return None


# Products


class Shape(NamedTuple):
    m: int
    n: int
    k: int


def shape_named(text: Expr) -> Shape | None:
    """Read `"m16n8k16"`."""
    found = _SHAPE.fullmatch(text_of(text))
    return found and Shape(*map(int, found.groups()))


def ptx_type(text: Expr) -> DType | None:
    """Read `"fp16"`, `"e4m3"` or `"int8"`. `tf32` is held in a float32."""
    return ir.dtype_named(_PTX_TYPES.get(text_of(text), text_of(text)))


class Mma(NamedTuple):
    """`mma.sync`, by one warp: `c += a @ b`, on each lane's part of the three matrices."""

    shape: Shape
    layouts: tuple[str, str]  # Of `a` and `b`: "row" or "col".
    types: tuple[DType, DType, DType]  # What the registers hold, whatever their buffers say.
    a: Address
    b: Address
    c: Address
    saturate: bool


def mma(call: Call) -> Mma | None:
    if name_of(call) != "ptx_mma":
        return None
    match _untyped(call)[1]:
        case named, a_layout, b_layout, ta, tb, tc, a, ai, b, bi, c, ci, ir.Const(saturate):
            shape, layouts = shape_named(named), (text_of(a_layout), text_of(b_layout))
            a_type, b_type, c_type = ptx_type(ta), ptx_type(tb), ptx_type(tc)
            a_at, b_at, c_at = address(a, ai), address(b, bi), address(c, ci)
            if shape and a_type and b_type and c_type and a_at and b_at and c_at:
                types = a_type, b_type, c_type
                return Mma(shape, layouts, types, a_at, b_at, c_at, bool(saturate))
    return None


class Fragment(NamedTuple):
    """One of a buffer's wmma matrices. Its scope says which operand it is."""

    buffer: ir.Buffer  # The storage.
    number: Expr


class FragmentFill(NamedTuple):
    fragment: Fragment
    shape: Shape
    value: Expr


class FragmentMove(NamedTuple):
    """A warp loads or stores a matrix whose rows, or else columns, lie `stride` elements apart."""

    fragment: Fragment
    shape: Shape
    memory: Address
    stride: Expr
    row_major: bool
    stores: bool


class FragmentProduct(NamedTuple):
    """`d = a @ b + c`. The shape is the one that the fragments were loaded or filled with."""

    d: Fragment
    a: Fragment
    b: Fragment
    c: Fragment


def _fragment(data: Expr, index: Expr) -> Fragment | None:
    at = resolved(index)
    return Fragment(data.buffer.storage, at) if type(data) is ir.Pointer and at else None


def wmma(call: Call) -> FragmentFill | FragmentMove | FragmentProduct | None:
    args = _untyped(call)[1]
    if call.name == "tvm_mma_sync" and len(args) == 8:
        d, a, b, c = map(_fragment, args[::2], args[1::2])
        return d and a and b and c and FragmentProduct(d, a, b, c)
    match args:
        case data, ir.Const(int(m)), ir.Const(int(n)), ir.Const(int(k)), index, *rest:
            fragment, shape = _fragment(data, index), Shape(m, n, k)
        case _:
            return None
    if fragment is None or min(shape) < 1:
        return None
    match call.name, rest:
        case "tvm_fill_fragment", [value]:
            return FragmentFill(fragment, shape, value)
        case "tvm_load_matrix_sync" | "tvm_store_matrix_sync", [pointer, step, ir.Text(layout)]:
            memory, stride, stores = address(pointer), resolved(step), "store" in call.name
            if memory and stride and layout in ("row_major", "col_major"):
                return FragmentMove(fragment, shape, memory, stride, layout == "row_major", stores)
    return None

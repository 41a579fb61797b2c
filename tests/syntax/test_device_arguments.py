"""Pointers and the arguments of device intrinsics are decoded in every spelling."""

from __future__ import annotations

import pytest

from tirlint import ir, syntax
from tirlint.ir import intrinsics, trees

HALF = 'T.type_annotation("float16")'


def call_of(text: str) -> ir.Call:
    [function] = syntax.parse(f"""
@T.prim_func
def f(A: T.Buffer((8, 64), "float16"), i: T.int32):
    pool = T.alloc_buffer((4096,), "uint8", scope="shared.dyn")
    tile: T.handle("float16", "shared.dyn") = T.handle_add_byte_offset(pool.data, 1024)
    part = T.decl_buffer((8,), "float16", data=A.data, elem_offset=16)
    regs = T.alloc_buffer((8,), "float16", scope="local")
    {text}
""")
    return next(trees.find(ir.Call, function.body[-1]))


def place(at: intrinsics.Address | None) -> str | None:
    return at and f"{at.buffer.storage.name} {at.dtype} {syntax.show(at.offset)}"


@pytest.mark.parametrize(
    ("pointer", "expected"),
    [
        ("A.data", "A float16 0"),
        ("tile", "pool float16 512"),
        ("T.address_of(A[2, i])", "A float16 128 + i"),
        ("T.access_ptr(A[1, 8], 4, 1)", "A float16 72"),
        (f"T.tvm_access_ptr({HALF}, tile, i, 8, 1)", "pool float16 512 + i"),
        ('T.tvm_access_ptr(T.type_annotation("float32"), tile, 1, 8, 1)', "pool float32 257"),
        (f"T.tvm_access_ptr({HALF}, part.data, part.elem_offset, 8, 1)", "A float16 16"),
        ("part.data", None),
        ("T.somewhere(A.data)", None),
    ],
)
def test_pointers(pointer: str, expected: str | None) -> None:
    assert place(intrinsics.address(call_of(f"T.use({pointer})").args[0])) == expected


@pytest.mark.parametrize(
    "text",
    [
        'T.ptx_cp_async("float16", tile, 8, A.data, 64, 16)',
        f"T.ptx_cp_async(T.tvm_access_ptr({HALF}, tile, 8, 1, 2), T.access_ptr(A[1, 0], 1, 1), 8)",
    ],
)
def test_tvm_counts_a_copy_in_bytes_and_tilelang_in_elements(text: str) -> None:
    copy = intrinsics.async_copy(call_of(text))
    assert copy is not None
    assert (place(copy.target), place(copy.source)) == ("pool float16 520", "A float16 64")
    assert copy.bits == 128


@pytest.mark.parametrize(
    "text",
    [
        'T.ptx_ldmatrix("float16", T.bool(True), 2, ".b16", regs.data, 4, tile, 8)',
        f"T.ptx_ldmatrix(True, 2, T.tvm_access_ptr({HALF}, tile, 8, 8, 1), T.address_of(regs[4]))",
    ],
)
def test_ldmatrix(text: str) -> None:
    load = intrinsics.matrix_load(call_of(text))
    assert load is not None
    assert (load.transposed, load.matrices) == (True, 2)
    assert (place(load.row), place(load.registers)) == ("pool float16 520", "regs float16 4")

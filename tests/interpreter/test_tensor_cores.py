"""`ldmatrix`, `mma.sync` and wmma against NumPy. The layouts are the PTX manual's formulas."""

from textwrap import indent

import numpy as np
import pytest
from support.running import bound, fault_of, interpret, verified

from tirlint.backends import runners
from tirlint.errors import TirlintError

RANDOM = np.random.default_rng(80)


def kernel(body, **buffers):
    params = ", ".join(f"{name}: T.Buffer{spec!r}" for name, spec in buffers.items())
    return f"@T.prim_func(s_tir=True)\ndef main({params}):\n" + indent(body.strip(), "    ") + "\n"


def load_matrices(count, transposed, row="tx * 8", guard="True"):
    body = f"""
tx = T.launch_thread("threadIdx.x", 32)
S = T.alloc_buffer((256,), "float16", scope="shared")
R = T.alloc_buffer((8,), "float16", scope="local")
S[tx * 8:tx * 8 + 8] = A[tx * 8:tx * 8 + 8]
T.tvm_storage_sync("shared")
if {guard}:
    T.ptx_ldmatrix("float16", T.bool({transposed}), {count}, ".b16", R.data, 0, S.data, {row})
for i in range({2 * count}):
    B[i // 2, tx // 4, tx % 4 * 2 + i % 2] = R[i]
"""
    return kernel(body, A=((256,), "float16"), B=((count, 8, 8), "float16"))


ROWS = np.arange(256, dtype="float16")


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_ldmatrix_ignores_the_addresses_of_spare_lanes(count, transposed):
    text = load_matrices(count, transposed, f"tx * 8 + tx // {8 * count} * 1001")
    matrices = ROWS.reshape(4, 8, 8)[:count]
    assert (
        interpret(text, A=ROWS)["B"] == (matrices.swapaxes(1, 2) if transposed else matrices)
    ).all()


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (load_matrices(2, False, "tx * 8 + 4"), "misaligned-address"),
        (load_matrices(4, False, "tx * 8 + 8"), "out-of-bounds"),
        (load_matrices(4, False, guard="tx < 16"), "divergent-barrier"),
        (load_matrices(4, False, "248 - tx * 8").replace('T.tvm_storage_sync("shared")', ""), "race"),
    ],
)  # fmt: skip
def test_ldmatrix_faults(text, kind):
    assert fault_of(text, A=ROWS).kind == kind


# Element `i` of lane `4 * g + t`: its row and column in `a`, and its row in `b`.
HALVES = "g + i // 2 % 2 * 8, t * 2 + i % 2 + i // 4 * 8", "t * 2 + i % 2 + i // 2 * 8"
BYTES = "g + i // 4 % 2 * 8, t * 4 + i % 4 + i // 8 * 16", "t * 4 + i % 4 + i // 4 * 16"
WORDS = "g + i % 2 * 8, t + i // 2 * 4", "t + i * 4"
PTX = {"float16": "fp16", "float32": "fp32", "float64": "fp64"}


def mma(shape, factor, total, layout, saturate=False):
    (m, n, k), in_c = shape, "g + i // 2 * 8, t * 2 + i % 2"
    named = "tf32" if factor == "float32" else PTX.get(factor, factor)
    body = f"""
tx = T.launch_thread("threadIdx.x", 32)
g: T.let[T.int32] = tx // 4
t: T.let[T.int32] = tx % 4
a = T.alloc_buffer(({m * k // 32},), "{factor}", scope="local")
b = T.alloc_buffer(({k * n // 32},), "{factor}", scope="local")
c = T.alloc_buffer(({m * n // 32},), "{total}", scope="local")
for i in range({m * k // 32}):
    a[i] = A[{layout[0]}]
for i in range({k * n // 32}):
    b[i] = B[{layout[1]}, g]
for i in range({m * n // 32}):
    c[i] = C[{in_c}]
T.ptx_mma("{total}", "m{m}n{n}k{k}", "row", "col", "{named}", "{named}", "{PTX.get(total, total)}", a.data, 0, b.data, 0, c.data, 0, T.bool({saturate}))
for i in range({m * n // 32}):
    C[{in_c}] = c[i]
"""
    return kernel(body, A=((m, k), factor), B=((k, n), factor), C=((m, n), total))


def matrices(shape, factor, total):
    m, n, k = shape
    sizes = {"A": ((m, k), factor), "B": ((k, n), factor), "C": ((m, n), total)}
    return {
        name: RANDOM.integers(-4, 5, size).astype(dtype) for name, (size, dtype) in sizes.items()
    }


@pytest.mark.parametrize(
    ("shape", "factor", "total", "layout"),
    [
        ((16, 8, 16), "float16", "float32", HALVES),
        ((16, 8, 8), "float16", "float16", HALVES),
        ((16, 8, 32), "int8", "int32", BYTES),
        ((16, 8, 16), "uint8", "int32", BYTES),
        ((8, 8, 16), "int8", "int32", BYTES),
        ((16, 8, 8), "float32", "float32", WORDS),
        ((16, 8, 4), "float32", "float32", WORDS),
        ((8, 8, 4), "float64", "float64", WORDS),
    ],
)
def test_mma(shape, factor, total, layout):
    given = matrices(shape, factor, total)
    expected = given["A"].astype(float) @ given["B"].astype(float) + given["C"]
    assert (interpret(mma(shape, factor, total, layout), **given)["C"] == expected).all()


def test_tf32_drops_the_last_13_bits():
    a, b = np.full((16, 4), 1 + 2**-10 + 2**-11, "float32"), np.ones((4, 8), "float32")
    assert (
        interpret(mma((16, 8, 4), "float32", "float32", WORDS), A=a, B=b)["C"] == 4 + 2**-8
    ).all()


def test_a_conversion_to_tf32_rounds_and_a_copy_does_not():
    tf32, a = ((2,), "custom[tfloat32]"), np.array([1 + 2**-11, 1 + 2**-12], "float32")
    body = 'for i in range(2):\n    C[i] = T.Cast("custom[tfloat32]", A[i])\n    D[i] = B[i]'
    got = interpret(kernel(body, A=((2,), "float32"), B=tf32, C=tf32, D=tf32), A=a, B=a)
    assert (got["C"].tolist(), got["D"].tolist()) == ([1 + 2**-10, 1], a.tolist())


@pytest.mark.parametrize(("saturate", "expected"), [(True, 2**31 - 1), (False, 15 - 2**31)])
def test_integer_sums_wrap_or_saturate(saturate, expected):
    a, b, c = (
        np.ones((8, 16), "int8"),
        np.ones((16, 8), "int8"),
        np.full((8, 8), 2**31 - 1, "int32"),
    )
    text = mma((8, 8, 16), "int8", "int32", BYTES, saturate)
    assert (interpret(text, A=a, B=b, C=c)["C"] == expected).all()


def test_an_unwritten_factor_spoils_only_its_own_row():
    given = matrices((16, 8, 8), "float16", "float32")
    text = mma((16, 8, 8), "float16", "float32", HALVES).replace("range(4):\n        a", "range(2):\n        a")  # fmt: skip
    assert fault_of(text, **given).kind == "uninitialized-read"
    upper = interpret(text.replace("range(4):\n        C", "range(2):\n        C"), **given)["C"][
        :8
    ]
    assert (upper == (given["A"] @ given["B"] + given["C"])[:8]).all()


def wmma(shape, layout="row_major", lanes='tx = T.launch_thread("threadIdx.x", 32)'):
    m, n, k = shape
    b_shape = (k, n) if layout == "row_major" else (n, k)
    body = f"""
w = T.launch_thread("threadIdx.y", 2)
{lanes}
a = T.alloc_buffer(({m * k},), "float16", scope="wmma.matrix_a")
b = T.alloc_buffer(({k * n},), "float16", scope="wmma.matrix_b")
c = T.alloc_buffer(({2 * m * n},), "float32", scope="wmma.accumulator")
T.tvm_fill_fragment(c.data, {m}, {n}, {k}, 1, T.float32(3))
T.tvm_load_matrix_sync(a.data, {m}, {n}, {k}, 0, T.address_of(A[w * {m}, 0]), {k}, "row_major")
T.tvm_load_matrix_sync(b.data, {m}, {n}, {k}, 0, T.address_of(B[0, 0]), {b_shape[1]}, "{layout}")
T.tvm_mma_sync(c.data, 0, a.data, 0, b.data, 0, c.data, 1)
T.tvm_store_matrix_sync(c.data, {m}, {n}, {k}, 0, T.address_of(C[w * {m}, 0]), {n}, "row_major")
"""
    return kernel(
        body, A=((2 * m, k), "float16"), B=(b_shape, "float16"), C=((2 * m, n), "float32")
    )


@pytest.mark.parametrize("layout", ["row_major", "col_major"])
@pytest.mark.parametrize("shape", [(16, 16, 16), (32, 8, 16), (8, 32, 16)])
def test_wmma(shape, layout):
    a, b, _ = matrices((2 * shape[0], *shape[1:]), "float16", "float32").values()
    stored = b if layout == "row_major" else b.T.copy()
    assert (interpret(wmma(shape, layout), A=a, B=stored)["C"] == a @ b + 3).all()


def test_wmma_needs_no_loop_over_lanes_before_it_is_lowered():
    a, b, _ = matrices((32, 16, 16), "float16", "float32").values()
    assert (interpret(wmma((16, 16, 16), lanes=""), A=a, B=b)["C"] == a @ b + 3).all()


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        ("16, 1, T.float32(3)", "16, 0, T.float32(3)", "uninitialized-read"),
        ("16, 1, T.float32(3)", "16, 2, T.float32(3)", "out-of-bounds"),
        ("C[w * 16, 0]", "C[w * 8, 0]", "race"),
        ('"threadIdx.y", 2', '"threadIdx.y", 3', "out-of-bounds"),
        ("T.tvm_mma_sync", "if tx < 9:\n        T.tvm_mma_sync", "divergent-barrier"),
    ],
)
def test_wmma_faults(old, new, kind):
    a, b, _ = matrices((32, 16, 16), "float16", "float32").values()
    assert fault_of(wmma((16, 16, 16)).replace(old, new), A=a, B=b).kind == kind


def test_auto_interprets_and_the_compiled_back_ends_refuse():
    text = wmma((16, 16, 16))
    assert runners.run(bound(text)).runner == "interpreter"
    assert verified(text, text).failure is None
    assert verified(text, wmma((16, 16, 16), "col_major")).failure.kind == "different-result"
    for backend in ("c", "cuda"):
        with pytest.raises(TirlintError, match="`tvm_fill_fragment` as compiled code"):
            runners.run(bound(text), backend)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (mma((8, 8, 4), "float16", "float32", HALVES), "`ptx_mma` in this form"),
        (mma((16, 8, 8), "float16", "float32", HALVES).replace('"col"', '"row"'), "in this form"),
        (kernel("T.mbarrier_wait_parity(A[0], 0)", A=((1,), "uint64")), "sm_90"),
    ],
)
def test_what_is_not_modelled_is_refused(text, words):
    with pytest.raises(TirlintError, match=words):
        runners.runnable(bound(text).function)

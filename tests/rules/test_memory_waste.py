"""uncoalesced-access, bank-conflict, strided-inner-loop, padded-tile and low-register-reuse."""

import pytest
from support.kernels import fixed, found, kernel_of, refusal, script
from support.running import assert_same_results

from tirlint.rewrite.reordering import interchange


def warp(statement, dtype="float32", shared="2048"):
    return script(
        f"""
        S = T.alloc_shared(({shared},), "{dtype}")
        tx = T.launch_thread("threadIdx.x", 32)
        for c in range(4):
            {statement}
        """,
        dtype,
        A=4096,
        B=4096,
    )


@pytest.mark.parametrize(
    ("load", "expected"),
    [
        ("A[tx * 64 + c * 8]", [("warning", 32, 4)]),
        ("A[tx * 4 + c]", [("note", 16, 4)]),
        ("A[c * 32 + tx]", []),
        ("A[c * 32 + 31 - tx]", []),
        ("A[c]", []),
    ],
)
def test_sectors_touched_against_sectors_needed(load, expected):
    findings = found(warp(f"B[c * 32 + tx] = {load}"), "uncoalesced-access")
    assert [(f.severity, f.message.partition(":")[0]) for f in findings] == [
        (level, f"a warp reads {touched} sectors of `A` where {needed} would hold its data")
        for level, touched, needed in expected
    ]


def test_vectors_and_a_single_active_thread_are_coalesced():
    assert not found(warp("B[tx * 4:tx * 4 + 4] = A[tx * 4:tx * 4 + 4]"), "uncoalesced-access")
    assert not found(warp("if tx == 0: B[tx * 64] = A[c]"), "uncoalesced-access")


@pytest.mark.parametrize(
    ("statement", "dtype", "ways"),
    [
        ("B[tx] = S[tx * 32 + c]", "float32", 32),
        ("B[tx] = S[tx * 8 + c]", "float32", 8),
        ("B[tx] = S[tx // 8 * 64 + c]", "float32", 4),
        ("B[tx] = S[tx * 32 + c]", "float16", 16),
        ("B[tx * 4:tx * 4 + 4] = S[tx * 32:tx * 32 + 4]", "float32", 8),
        ("B[tx * 4:tx * 4 + 4] = S[tx * 4:tx * 4 + 4]", "float32", None),
        ("B[tx] = S[tx * 33 + c]", "float32", None),
        ("B[tx] = S[c]", "float32", None),
    ],
)
def test_ways_allow_for_broadcasts_and_widths(statement, dtype, ways):
    findings = found(warp(statement, dtype), "bank-conflict")
    assert [int(f.message.partition("-")[0]) for f in findings] == [ways] * bool(ways)


@pytest.mark.parametrize(
    ("shape", "write", "read", "padded"),
    [
        ("(1024,)", "r * 32 + tx", "tx * 32 + c", "(1056,)"),
        ("(32, 32)", "r, tx", "tx, c", "(32, 33)"),
    ],
)
def test_padding_removes_the_conflict_and_no_other_fix_undoes_it(shape, write, read, padded):
    text = script(
        f"""
        S = T.alloc_shared({shape}, "int32")
        tx = T.launch_thread("threadIdx.x", 32)
        for r in range(32):
            S[{write}] = A[r, tx]
        T.tvm_storage_sync("shared")
        for c in range(32):
            B[c, tx] = S[{read}]
        """,
        A=(32, 32),
        B=(32, 32),
    )
    new = fixed(text, "all")
    assert f"T.alloc_shared({padded}" in new and not found(new, "all")
    assert_same_results(text, new)


COLUMN_SUMS = script(
    """
    for j in range(64):
        at: T.let[T.int32] = j + 1
        S[at] = T.float32(0.0)
        for i in range(128):
            S[at] = S[at] + A[i, j]
    """,
    "float32",
    A=(128, 64),
    S=65,
)


def test_the_contiguous_loop_moves_inwards_and_sums_keep_their_order():
    (finding,) = found(COLUMN_SUMS, "strided-inner-loop")
    assert "`A` 256 bytes at a step" in finding.message
    new = fixed(COLUMN_SUMS)
    assert [x.var.name for x in kernel_of(new).accesses[-1].site.loops] == ["i", "j"]
    assert_same_results(COLUMN_SUMS, new)


def test_an_interchange_that_reverses_a_dependence_is_refused():
    text = script("for j, i in T.grid(63, 63):\n    A[i, j + 1] = A[i + 1, j] + 1", A=(64, 64))
    kernel = kernel_of(text)
    declined = refusal(kernel, interchange.sink(kernel, kernel.sites[0].stmt))
    assert "reverse a dependence" in declined


def test_a_transpose_has_no_better_order():
    text = script("for i, j in T.grid(64, 64):\n    B[i, j] = A[j, i]", A=(64, 64), B=(64, 64))
    assert not found(text, "strided-inner-loop")


def tile(condition):
    return script(
        f"""
        P = T.alloc_local((16, 8), "int32")
        for i, k in T.grid(16, 8):
            P[i, k] = T.if_then_else({condition}, A[i, k], 0)
        for i, k in T.grid(16, 8):
            Y[i] = Y[i] + P[i, k] * A[0, k]
        """,
        A=(16, 8),
        Y=16,
    )


def test_padding_is_counted_in_products():
    (finding,) = found(tile("i < 4"), "padded-tile")
    assert finding.severity == "warning"
    assert finding.message == "75% of `P` is padding, and so are 96 of the 128 products that use it"


@pytest.mark.parametrize("condition", ["i < 15", "4 <= i and i < 8"])
def test_a_little_padding_and_a_border_are_no_finding(condition):
    assert not found(tile(condition), "padded-tile")


def register_tile(rows):
    return script(
        f"""
        R = T.alloc_local(({rows}, 8), "float32")
        for k in range(64):
            for i in T.unroll({rows}):
                for j in T.vectorized(8):
                    R[i, j] = R[i, j] + A[i, k] * B[k, j]
        C[0] = R[0, 0]
        """,
        "float32",
        A=(rows, 64),
        B=(64, 8),
        C=1,
    )


def test_accumulators_are_judged_against_the_target():
    (finding,) = found(register_tile(4), "low-register-reuse", target="cortex-a76")
    assert finding.severity == "warning"
    assert "keeps 8 accumulators (operand loads per multiply-add: 0.75)" in finding.message
    assert not found(register_tile(8), "low-register-reuse", target="cortex-a76")
    assert not found(register_tile(8), "low-register-reuse", target="avx2")
    assert [f.severity for f in found(register_tile(1), "low-register-reuse")] == ["note"]


SYMBOLIC_ROWS = """
@T.prim_func(s_tir=True)
def main(a: T.handle, B: T.Buffer((32,), "float32"), width: T.int32):
    m = T.int32()
    A = T.match_buffer(a, (32, m), "float32")
    tx = T.launch_thread("threadIdx.x", 32)
    for k in {}:
        B[tx] = A[{}]
"""


def test_a_row_length_that_only_the_shape_names_is_a_stride():
    (finding,) = found(SYMBOLIC_ROWS.format("range(8)", "tx, k"), "uncoalesced-access")
    assert "32 sectors of `A`" in finding.message


def test_a_vector_of_unknown_width_is_not_judged():
    text = SYMBOLIC_ROWS.format("T.vectorized(width)", "0, tx * width + k")
    assert found(text, "uncoalesced-access") == []
    assert found(text.replace("T.vectorized", "range"), "uncoalesced-access")

"""Fixes that would keep the results, and break the build or the launch."""

import pytest
from support.kernels import fixed, found, reasons, script

import tirlint


def with_attributes(text, attributes):
    return text.replace('{"tirx.noalias": True}', f'{{"tirx.noalias": True, {attributes}}}')


def tile(rows, scope="shared", loop="range(32)"):
    body = f"""
        S = T.alloc_buffer(({rows * 32},), "int32", scope="{scope}")
        tx = T.launch_thread("threadIdx.x", 32)
        for r in range({rows}):
            S[r * 32 + tx] = A[r * 32 + tx]
        T.tvm_storage_sync("shared")
        for g in range({rows // 32}):
            for c in {loop}:
                B[g * 1024 + c * 32 + tx] = S[g * 1024 + tx * 32 + c]
    """
    return script(body, A=rows * 32, B=rows * 32)


def target(kind, shared):
    return f'"target": T.target({{"kind": "{kind}", "max_shared_memory_per_block": {shared}}})'


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (tile(352), None),
        (tile(384), "than a block can have"),
        (with_attributes(tile(384), target("cuda", 98304)), "than a block can have"),
        (with_attributes(tile(384, "shared.dyn"), target("cuda", 98304)), None),
        (with_attributes(tile(128), target("vulkan", 16384)), "than a block can have"),
        (with_attributes(tile(32, "shared.dyn"), '"dyn_shared_memory_buf": 4096'), "its launch"),
        (tile(32, loop='T.serial(32, annotations={"num_stages": 3})'), "not known"),
    ],
    ids=["fits", "static", "static on a large GPU", "dynamic", "small GPU", "launch", "stages"],
)
def test_padding_stays_within_shared_memory(text, reason):
    assert (fixed(text, "bank-conflict") == text) == bool(reason)
    declined = reasons(text, "bank-conflict")
    assert reason in declined if reason else declined == ""


@pytest.mark.parametrize(("kind", "pads"), [("cuda", True), ("metal", False), ("opencl", False)])
def test_a_kind_of_target_implies_its_limit(kind, pads):
    text = with_attributes(tile(256), f'"target": T.target("{kind}")')
    assert (fixed(text, "bank-conflict") != text) == pads


@pytest.mark.parametrize(
    ("size", "dtype", "use", "pads"),
    [
        (5632, '"int32"', 'T.call_extern("int32", "fill", X.data)', True),
        (11264, '"int32"', 'T.call_extern("int32", "fill", X.data)', False),
        (5632, "dtype", "X[tx] = 1", False),
    ],
)
def test_every_other_tile_counts(size, dtype, use, pads):
    other = f'    X = T.alloc_buffer(({size},), {dtype}, scope="shared")\n    {use}\n'
    text = "from tvm.script import tirx as T\n" + tile(32).replace(
        "    for r in", other + "    for r in", 1
    )
    assert (fixed(text, "bank-conflict") != text) == pads


@pytest.mark.parametrize(("maker", "peels"), [("alloc_shared", True), ("alloc_fragment", False)])
def test_a_fragment_keeps_one_subscript_in_a_parallel_loop(maker, peels):
    body = f"""
        F = T.{maker}((16, 60), "int32")
        for p in T.Parallel(16):
            for o, i in T.grid(8, 8):
                if o * 8 + i < 60:
                    F[p, o * 8 + i] = A[p, o * 8 + i]
        T.copy(F, B)
    """
    text = script(body, A=(16, 60), B=(16, 60))
    assert (fixed(text, "non-divisible-tile") != text) == peels


@pytest.mark.parametrize(("rows", "writes", "pads"), [(32, "S", 1), (384, "S", 0), (32, "B", 0)])
def test_a_block_is_aligned_if_the_tile_fits_and_is_what_it_writes(rows, writes, pads):
    body = f"""
        S = T.sblock_alloc_buffer(({rows}, 32), "int32", scope="shared")
        for tx in T.thread_binding(32, thread="threadIdx.x"):
            for g, c in T.grid({rows // 32}, 32):
                with T.sblock("fill"):
                    T.writes({writes}[g * 32 + tx, c])
                    S[g * 32 + tx, c] = A[g * 32 + tx, c]
            for g, c in T.grid({rows // 32}, 32):
                B[g * 32 + tx, c] = S[g * 32 + tx, 31 - c]
    """
    text = script(body, A=(rows, 32), B=(rows, 32))
    assert fixed(text, "bank-conflict").count("buffer_dim_align") == pads


@pytest.mark.parametrize(("kind", "vectors"), [("llvm", True), ("c", False)])
def test_a_tail_is_vectorized_only_for_a_target_with_vectors(kind, vectors):
    body = """
        for o, k, i in T.grid(4, 50, 8):
            if o * 8 + i < 28:
                B[o * 8 + i] = B[o * 8 + i] + A[k, o * 8 + i]
    """
    text = with_attributes(script(body, A=(50, 28), B=28), f'"target": T.target("{kind}")')
    new = fixed(text, "non-divisible-tile")
    assert "if" not in new and ("vectorized" in new) == vectors


@pytest.mark.parametrize("scope", ["if A[0] > 0", 'with T.sblock("copy")'])
@pytest.mark.parametrize(("spare", "packs"), [(0, False), (1, True)])
def test_a_buffer_is_not_packed_to_a_size_that_tvm_merges_wrongly(spare, packs, scope):
    body = f"""
        Wide = T.alloc_buffer((192,), "int32")
        Row = T.alloc_buffer(({64 + spare},), "int32")
        for r in range(3):
            for i in range({64 + spare}):
                Row[i] = A[r * 64 + i] * 2
            for i in range(64):
                Wide[r * 64 + i] = Row[i + {spare}] + Row[i]
        for i in range(64):
            {scope}:
                B[i] = Wide[i]
    """
    text = script(body, A=193, B=64)
    assert ("(192,)" not in fixed(text, "oversized-buffer")) == packs


PADDED = "T.if_then_else(1 <= x + r, A[y, x + r - 1], T.float32(0))"


@pytest.mark.parametrize(
    ("taps", "update", "peels"),
    [
        ("range(2)", f"B[y, x] = B[y, x] + {PADDED} * W[r]", True),
        ("T.unroll(2)", f"B[y, x] = B[y, x] + {PADDED} * W[r]", False),
        ("range(2)", f"B[y, x] = B[y, x] + {PADDED.replace(' + r', '')} * W[r]", False),
        ("range(2)", f"t = {PADDED.replace(' + r', '')}; B[y, x] = B[y, x] + t * W[r]", False),
        ("range(2)", f"B[y, x] = T.max(B[y, x], {PADDED.replace(' + r', '')})", True),
    ],
    ids=["select stays", "unrolled", "literal", "let", "no product"],
)
def test_a_product_with_padding_is_not_left_for_tvm_to_fold(taps, update, peels):
    statements = update.replace("; ", "\n" + " " * 12)
    body = f"""
for y in range(64):
    for r in {taps}:
        for x in range(64):
            {statements}
"""
    text = script(body, "float32", A=(64, 64), W=2, B=(64, 64))
    assert (fixed(text, "guard-in-hot-loop") != text) == peels
    assert ("lose a NaN" in reasons(text, "guard-in-hot-loop")) != peels


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        ("A[y, x] * ({} * T.float32(2))", "lose a NaN"),
        ("A[y, x] * (T.max({}, T.float32(1)) - T.float32(1))", "lose a NaN"),
        ("A[y, x] * ({} + T.float32(2))", None),
        ("A[y, x] / {}", "would refuse"),
        ("A[y, x] / ({} + T.float32(2))", None),
        ('{} + A[y, x] / T.Cast("float32", x)', "would refuse"),
        ("{} + T.if_then_else(A[y, x] > T.float32(0), A[y, y // x], A[y, 0])", "would refuse"),
        ('{} + T.Cast("float32", T.Cast("uint8", x - 1))', "would refuse"),
        ('{} + T.Cast("float32", T.Cast("int8", x - 1))', None),
    ],
)
def test_a_peeled_border_leaves_no_constant_that_tvm_mishandles(value, reason):
    store = "B[y, x] = " + value.format(PADDED.replace(" + r", ""))
    text = script(f"for y, x in T.grid(64, 64):\n    {store}", "float32", A=(64, 64), B=(64, 64))
    assert (fixed(text, "guard-in-hot-loop") == text) == bool(reason)
    declined = reasons(text, "guard-in-hot-loop")
    assert reason in declined if reason else declined == ""


@pytest.mark.parametrize(
    ("stages", "drops"), [("num_stages=2", True), ("order=[0, 1], stage=[0, 1]", False)]
)
def test_a_pipeline_keeps_a_statement_for_each_of_its_stages(stages, drops):
    body = f"""
        for k in T.Pipelined(4, {stages}):
            if k > 9:
                B[0] = 1
            B[k] = A[k]
    """
    assert ("k > 9" not in fixed(script(body, A=4, B=4), "redundant-guard")) == drops


@pytest.mark.parametrize(("key", "packs"), [("pragma_note", True), ("software_pipeline", False)])
def test_overlapping_stages_do_not_come_to_share_a_cell(key, packs):
    body = f"""
        S = T.alloc_buffer((64,), "int32", scope="local")
        for k in T.serial(64, annotations={{"{key}_stage": [0, 1], "{key}_order": [0, 1]}}):
            S[k] = A[k] * 2
            B[k] = S[k] + 1
    """
    assert ("S[0]" in fixed(script(body, A=64, B=64), "oversized-buffer")) == packs


@pytest.mark.parametrize(
    ("value", "peels"), [("o", False), ("2 - o", False), ('"o"', True), ("n", True)]
)
@pytest.mark.parametrize(
    "header",
    [
        'for k in T.serial(2, annotations={"note": VALUE}):',
        'with T.attr(0, "note", VALUE):',
        'with T.sblock("b"):\n                        T.sblock_attr({"note": VALUE})',
    ],
    ids=["loop", "attr", "block"],
)
def test_an_annotation_keeps_the_variable_that_it_names(header, value, peels):
    body = f"""
        for n in range(2):
            for o, i in T.grid(8, 8):
                if o * 8 + i < 60:
                    {header.replace("VALUE", value)}
                        B[n, o * 8 + i] = B[n, o * 8 + i] + A[o * 8 + i]
    """
    text = script(body, A=60, B=(2, 60))
    assert (fixed(text, "non-divisible-tile") != text) == peels


@pytest.mark.parametrize(("place", "branches"), [("(t * 8 + i) // 6", False), ("i", True)])
def test_no_branch_goes_round_a_cache_that_is_placed_by_division(place, branches):
    body = f"""
        S = T.sblock_alloc_buffer((9,), "int32")
        for t in T.parallel(7):
            for i in range(8):
                with T.sblock("fill"):
                    v = T.axis.spatial(9, {place})
                    T.where(t * 8 + i < 54)
                    S[v] = A[v]
            for i in range(8):
                with T.sblock("use"):
                    v = T.axis.spatial(9, {place})
                    w = T.axis.spatial(54, t * 8 + i)
                    T.where(t * 8 + i < 54)
                    B[w] = S[v]
    """
    assert ("if t < 6" in fixed(script(body, A=9, B=54), "non-divisible-tile")) == branches


def test_a_default_fix_is_no_regression():
    body = """
        S = T.alloc_buffer((44,), "float32")
        for x in range(44):
            S[x] = T.if_then_else(x % 3 == 0, A[x // 3], T.float32(0))
        for f, x in T.grid(4, 40):
            B[f, x] = T.float32(0)
            for k in range(5):
                B[f, x] = B[f, x] + S[x + k] * W[f, k]
    """
    text = script(body, "float32", A=15, W=(4, 5), B=(4, 40))
    assert [finding.severity for finding in found(text, "zero-multiply")] == ["warning"]
    assert tirlint.diff(text, fixed(text, "zero-multiply")).regressed
    assert fixed(text) == text


def test_a_few_nanoseconds_do_not_keep_a_default_fix_from_removing_work():
    body = """
        S = T.alloc_buffer((9,), "int32")
        for x in range(8):
            for a in range(9):
                S[a] = A[x * 2 + a]
            B[x] = 0
            for k in range(3):
                B[x] = B[x] + S[k * 4] * W[k]
    """
    text = script(body, A=24, W=3, B=8)
    assert "T.alloc_buffer((3,)" in fixed(text)
    assert not tirlint.diff(text, fixed(text)).regressed

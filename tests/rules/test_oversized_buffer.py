import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.kernels import fixed, found, kernel_of, refusal, script
from support.running import assert_same_results

from tirlint.analysis.memory.patterns import Digit, Pattern, pattern_of
from tirlint.arith import sets
from tirlint.ir import build
from tirlint.rewrite.storage.relayout import relayout

RULE = "oversized-buffer"


def windowed(index="t * 5", value="A[x + a]", after=""):
    body = f"""
        S = T.alloc_buffer((11,), "int32")
        for x in range(6):
            for a in range(11):
                S[a] = {value}
            for t in range(3):
                B[x] = B[x] + S[{index}]
            {after}
    """
    return script(body, A=16, B=6, X=3)


def tiled(loop="range(4)", read="t * 6 + 5 - i"):
    body = f"""
        S = T.alloc_buffer((24,), "int32")
        for t in {loop}:
            for a in range(6):
                S[t * 6 + a] = A[t * 6 + a]
            for i in range(6):
                B[t * 6 + i] = S[{read}]
    """
    return script(body, A=24, B=24)


def packed(text):
    result = fixed(text, RULE)
    assert found(text, RULE) and not found(result, RULE)
    assert_same_results(text, result)
    return result


def test_holes_are_counted_and_packed():
    (finding,) = found(windowed(), RULE)
    assert "only 3 of the 11 cells written to `S`" in finding.message
    result = packed(windowed())
    assert "S = T.alloc_buffer((3,)" in result and "S[a] = A[x + a * 5]" in result


def test_tiles_share_their_cells():
    assert "S = T.alloc_buffer((6,)" in packed(tiled())


@pytest.mark.parametrize(
    "text",
    [
        windowed(index="X[t]"),
        windowed(after='T.call_extern("int32", "peek", S.data)'),
        tiled(loop="T.parallel(4)"),
        tiled(read="T.max(t * 6 + i - 1, 0)"),
        tiled().replace("S[t * 6 + a]", "S[a * 2]").replace("t * 6 + 5 - i", "i * 2"),
    ],
    ids=["gathered", "escapes", "parallel", "carried", "padded"],
)
def test_cells_that_may_be_needed_are_no_finding(text):
    assert not found(text, RULE)


def test_a_call_with_an_effect_is_not_skipped():
    text = windowed(value='T.call_extern("int32", "next_sample")')
    assert fixed(text, RULE) == text


def blocked(stride, loop="range(4)"):
    body = f"""
        S = T.sblock_alloc_buffer((32,), "int32")
        for x in {loop}:
            for a in range({2 * stride + 1}):
                with T.sblock("S"):
                    v = T.axis.spatial(32, x + a)
                    T.reads(A[v])
                    T.writes(S[v])
                    S[v] = A[v]
            for t in range(3):
                with T.sblock("B"):
                    vx, vt = T.axis.remap("SR", [x, t])
                    T.reads(S[vx + vt * {stride}])
                    T.writes(B[vx])
                    with T.init():
                        B[vx] = 0
                    B[vx] = B[vx] + S[vx + vt * {stride}]
    """
    return script(body, A=32, B=4)


def test_block_form_is_reported_for_holes_alone():
    assert not found(blocked(1), RULE)
    result = packed(blocked(4))
    assert "T.reads(S[vt])" in result and "T.writes(S[v_a])" in result


def test_parallel_iterations_keep_their_own_cells():
    assert "S = T.sblock_alloc_buffer((12,)" in packed(blocked(4, "T.parallel(4)"))


def fetched(threads, side, stride, barrier='T.tvm_storage_sync("shared")'):
    width = (side - 1) * stride + 1
    body = f"""
        bx = T.launch_thread("blockIdx.x", 2)
        S = T.alloc_buffer(({width * width},), "int32", scope="shared")
        tx = T.launch_thread("threadIdx.x", {threads})
        for c in range(2):
            {barrier}
            for f in range({-(-width * width // threads)}):
                at: T.let[T.int32] = f * {threads} + tx
                if at < {width * width}:
                    S[at] = A[c, bx + at // {width}, at % {width}]
            {barrier}
            for y, x in T.grid({side}, {side}):
                B[bx, tx] = B[bx, tx] * 3 + S[y * {stride * width} + x * {stride}]
    """
    return script(body, A=(2, width + 1, width), B=(2, threads))


@settings(max_examples=8, derandomize=True, deadline=None)
@given(threads=st.integers(2, 9), side=st.integers(2, 5), stride=st.integers(2, 4))
def test_a_cooperative_fetch_is_dealt_out_afresh(threads, side, stride):
    result = packed(fetched(threads, side, stride))
    assert f"S = T.alloc_buffer(({side * side},)" in result
    rounds = -(-side * side // threads)
    assert f"for f in range({rounds})" in result if rounds > 1 else "for f" not in result


def test_threads_without_a_barrier_do_not_come_to_share_a_cell():
    body = """
        S = T.alloc_buffer((16,), "int32", scope="shared")
        tx = T.launch_thread("threadIdx.x", 4)
        for c in range(4):
            S[c * 4 + tx] = A[c * 4 + tx]
            T.tvm_storage_sync("shared")
            B[c * 4 + tx] = S[c * 4 + 3 - tx]
    """
    text = script(body, A=16, B=16)
    assert fixed(text, RULE) == text
    assert "((4,)" in packed(text + '        T.tvm_storage_sync("shared")\n')


@settings(max_examples=14, derandomize=True, deadline=None)
@given(
    strides=st.tuples(st.integers(1, 3), st.integers(2, 4)),
    first=st.integers(0, 2),
    flat=st.booleans(),
    fused=st.booleans(),
    unrolled=st.booleans(),
)
def test_windows_of_any_stride_and_spelling(strides, first, flat, fused, unrolled):
    (down, across), width = strides, 2 * strides[1] + 1 + first

    def cell(y, x):
        return f"S[({y}) * {width} + {x}]" if flat else f"S[{y}, {x}]"

    fill = f"for a, b in T.grid(7, {width}):\n        {cell('a', 'b')} = A[i + a, b]"
    if fused:
        y, x = f"f // {width}", f"f % {width}"
        fill = f"for f in range({7 * width}):\n        {cell(y, x)} = A[i + {y}, {x}]"

    def use(y, x):
        return f"B[i] = B[i] * 3 + {cell(f'{y} * {down}', f'{x} * {across} + {first}')}"

    uses = "for y, x in T.grid(3, 3):\n        " + use("y", "x")
    if unrolled:
        uses = "\n    ".join(use(y, x) for y in range(3) for x in range(3))
    shape = (7 * width,) if flat else (7, width)
    body = f'S = T.alloc_buffer({shape}, "int32")\nfor i in range(3):\n    {fill}\n    {uses}'
    assert f"alloc_buffer({(9,) if flat else (3, 3)}" in packed(script(body, A=(9, width), B=3))


@pytest.mark.parametrize(
    ("loop", "size", "complaint"),
    [
        ("range(4)", 6, None),
        ("range(4)", 5, "another store"),
        ("T.parallel(4)", 6, "run at once"),
    ],
)
def test_a_wrong_layout_is_refused(loop, size, complaint):
    kernel = kernel_of(tiled(loop))
    (storage,) = kernel.declarations

    def place(_, cell):
        return [build.floormod(cell[0], size)]

    result = refusal(kernel, relayout(kernel, storage, [build.const(size)], place))
    assert result is None if complaint is None else complaint in result


def test_an_index_past_the_new_end_is_refused():
    kernel = kernel_of(tiled())
    (storage,) = kernel.declarations
    rewrite = relayout(kernel, storage, [build.const(6)], lambda _, cell: cell)
    assert "leave" in refusal(kernel, rewrite)


def test_a_pattern_is_found_with_no_hint():
    members = sets.library.Set("{ [x] : exists a, b : x = 5 + 50a + 4b and 0 <= a, b < 3 }")
    assert pattern_of(members) == Pattern(5, (Digit(50, 3), Digit(4, 3)))


def test_holes_are_found_in_a_cache_of_symbolic_size():
    def cached(stride):
        body = f"""
        n = T.int32()
        row = T.alloc_buffer((n * 4,), "int32")
        for a in range(n * 4):
            row[a] = A[a]
        for x, k in T.grid(n * 4 // {stride}, 2):
            B[k, x] = row[x * {stride}]
        """
        return script(body, A=("n * 4",), B=(2, "n * 4"))

    [finding] = found(cached(4), RULE)
    assert "(with n = " in finding.message
    assert not finding.fixable
    assert not found(cached(1), RULE)

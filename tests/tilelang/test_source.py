"""What TileLang's source means: its names, its tile operations, its guards and its threads."""

from textwrap import dedent

import numpy as np
import pytest
from support.sources import TILELANG, checked, counted, outcome_of, results, tilelang_source

from tirlint import TirlintError, check

ROW = np.arange(8, dtype="int32")
MATRIX = np.random.default_rng(0).integers(-9, 9, (4, 8)).astype("int32")


def run(body, around="", backend="interp", out=(8,), launch="1, threads=32", **arrays):
    shapes = {name: array.shape for name, array in arrays.items()}
    text = tilelang_source(body, around, launch, **shapes, Out=out)
    return results(text, backend, **arrays)["Out"].tolist()


EAGER = TILELANG + dedent("""
    @tilelang.jit(
        out_idx=[-1],
    )
    def scale(A, factor: T.int32, tile=4, dtype=T.int32):
        n = T.const("n")
        A: T.Tensor[[n], dtype]
        B = T.empty((n,), dtype)
        with T.Kernel(T.ceildiv(n, tile), threads=32) as bx:
            t = T.alloc_shared((tile,), dtype)
            T.copy(A[bx * tile], t)
            for i in T.Parallel(tile):
                B[bx * tile + i] = t[i] * factor
        return B
""")


def test_an_eager_kernel():
    assert results(EAGER, A=ROW[:7], factor=3)["B"].tolist() == list(ROW[:7] * 3)
    assert counted(EAGER, n=7).buffers["A"].loads == 7
    assert not checked(EAGER, "all").findings
    (finding,) = checked(EAGER.replace("t[i]", "t[i + 1]"), "TIR9", n=8).findings
    assert (finding.rule, finding.line) == ("out-of-bounds", 15)


@pytest.mark.parametrize(
    ("around", "body", "expected"),
    [
        ("", "x = T.alloc_var('int32')\nfor i in range(4):\n    x += i\nOut[0] = x", 6),
        ("", "x = T.alloc_var('int32', init=2)\nx[0] = x[0] * x\nOut[0] = x", 4),
        ("", "x = 1\nfor i in range(4):\n    x = x + 1\nOut[0] = x", 2),  # It is traced once.
        ("", "x = A[1]\nx = x + 1\nx = x * 3\nOut[0] = x", 6),
        ("", "a, b = T.alloc_var('int32', 1), T.alloc_var('int32', 2)\na, b = b, a\n"
             "Out[0] = a * 10 + b", 21),
        ("", "for k in (1, 2, 4):\n    if k == 4:\n        break\n    Out[0] += k", 3),
        ("", "for i in T.serial(7, 0, -3):\n    Out[0] = Out[0] * 10 + i", 741),
        ("", "for i in T.serial(8):\n    if i == 3:\n        T.loop_break()\n    Out[0] += A[i]", 3),
        ("", "Out[0] = A[-1] + T.clamp(A[5], 0, 2)", 9),
        ("", "Out[0] = A[8] + 1\nOut[1] = 9", 1),
        ("", "T.annotate_safe_value({A: 5})\nOut[0] = A[8]", 5),
        ("@T.macro\ndef bump(x: T.Ref):\n    x = x + 1", "bump(Out[0])\nbump(Out[0])", 2),
        ("@T.macro\ndef late(to, x):\n    to[0] = 9\n    to[0] = x + 1", "late(Out, Out[0])", 1),
        ("", "for i, j in T.Persistent([3, 5], 1, bx, group_size=2):\n    Out[0] += i * 5 + j", 105),
    ],
)  # fmt: skip
def test_names_loops_and_guards(around, body, expected):
    assert run(body, around, out=(1,), launch="1, threads=1", A=ROW) == [expected]


TILE = "t = T.alloc_fragment((4, 8), 'int32')\nT.copy(M, t)\n"
SUMS = TILE + "r = T.alloc_fragment((4,), 'int32')\nT.fill(r, 3)\n{}\nT.copy(r, Out)"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (TILE + "T.copy(t[2, :], Out)", MATRIX[2]),
        (TILE + "T.copy(t[1:3, 5], Out)", MATRIX[1:3, 5]),
        (TILE + "T.copy(M[2, 3], t)\nT.copy(t, Out)", np.pad(MATRIX[2:, 3:], ((0, 2), (0, 3)))),
        (TILE + "T.copy(t[2:6, 0], Out)", np.pad(MATRIX[2:, 0], (0, 2))),
        (TILE + "T.copy(M[bx - 1, 0], t)\nT.copy(t, Out)", np.pad(MATRIX[3:], ((0, 3), (0, 0)))),
        (TILE + "T.clear(t[0:2, :])\nT.copy(t, Out)", MATRIX * [[0], [0], [1], [1]]),
        (TILE + "T.transpose(t, Out)", MATRIX.T),
        (TILE + "T.cumsum(t, dim=1)\nT.copy(t, Out)", MATRIX.cumsum(1)),
        (TILE + "T.cumsum(t, Out, 0, reverse=True)", MATRIX[::-1].cumsum(0)[::-1]),
        (TILE + "T.copy(T.reshape(t, (32,)), Out)", MATRIX.ravel()),
        (TILE + "T.atomic_add(Out, t)\nT.atomic_add(Out[0, 0], t)", MATRIX * 2),
        (TILE + "T.gemm(t, t, Out, transpose_B=True)", MATRIX @ MATRIX.T),
        (TILE + "T.fill(Out, 1)\nT.gemm(t, t, Out, True)", MATRIX.T @ MATRIX + 1),
        (TILE + "T.fill(Out, 1)\nT.gemm(t, t, Out, True, clear_accum=bx == 0)", MATRIX.T @ MATRIX),
        (SUMS.format("T.reduce_sum(t, r)"), MATRIX.sum(1)),
        (SUMS.format("T.reduce_sum(t, r, dim=1, clear=False)"), MATRIX.sum(1) + 3),
        (SUMS.format("T.reduce_min(t, r, clear=False)"), np.minimum(MATRIX.min(1), 3)),
        (SUMS.format("T.reduce_absmax(t, r)"), abs(MATRIX).max(1)),
        (TILE + "T.reduce_max(t, Out, dim=0)", MATRIX.max(0)),
        (TILE + "r = T.alloc_reducer((4,), 'int32', op='max')\nT.reducer_init(r)\n"
                "for i, j in T.Parallel(4, 8):\n    T.reducer_update(r[i], t[i, j])\n"
                "T.finalize_reducer(r, Out)", MATRIX.max(1)),
    ],
)  # fmt: skip
def test_tile_operations(body, expected):
    assert run(body, out=expected.shape, M=MATRIX) == expected.tolist()


def test_im2col_pads_with_zeros():
    image = np.arange(1, 10, dtype="int32").reshape(1, 3, 3, 1)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(image[0, :, :, 0], 1), (3, 3))
    body = "T.im2col(Image, Out, 0, 0, 3, 1, 1, 1)"
    assert run(body, out=(9, 9), Image=image) == windows.reshape(9, 9).tolist()


def test_a_product_counts_its_multiplies_and_a_copy_its_elements():
    body = """
        a, c = T.alloc_shared((16, 8), "float16"), T.alloc_fragment((16, 16), "float32")
        for k in T.Pipelined(3, num_stages=2):
            T.copy(A[bx * 16, k * 8], a)
            T.gemm(a, a, c, transpose_B=True)
    """
    stats = counted(tilelang_source(body, launch="2, threads=128", A=(30, 24)))
    assert stats.exact and stats.multiplies == 2 * 3 * 16 * 16 * 8
    assert (stats.buffers["A"].loads, stats.buffers["a"].stores) == (30 * 24, 32 * 24)


def test_a_tile_that_is_mostly_tilelangs_padding():
    body = """
        a, c = T.alloc_shared((128, 32), "float16"), T.alloc_fragment((128, 128), "float32")
        T.copy(A[0, 0], a)
        T.gemm(a, a, c, transpose_B=True)
    """
    (finding,) = checked(tilelang_source(body, dtype="float16", A=(16, 32)), "padded-tile").findings
    assert finding.message.startswith("88% of `a` is padding") and finding.line == 8


def test_operands_that_do_not_fit_leave_an_unknown_call():
    text = tilelang_source("T.copy(A[0:2, 0:2], B[0:4])", A=(4, 4), B=(4,))
    assert checked(text).unchecked == ("copy",)


def test_an_asynchronous_copy_is_counted_but_not_run():
    text = tilelang_source("t = T.alloc_shared((8,), 'int32')\nT.async_copy(A, t)", A=(8,))
    assert counted(text).buffers["A"].loads == 8
    with pytest.raises(TirlintError, match="async_copy"):
        outcome_of(text)


MIXED = """
    tx = T.get_thread_binding()
    s, f = T.alloc_shared((8,), "int32"), T.alloc_fragment((1,), "int32")
    T.copy(A, s)
    T.reduce_sum(s, f, dim=0)
    f[0] += 1
    T.sync_threads()
    mine = s[7 - tx]
    s[tx] = mine + f[0]
    if tx >= 4:
        for i in T.Parallel(8):
            Out[i] += s[i]
"""


@pytest.mark.parametrize("backend", ["interp", "cuda"])
def test_each_thread_runs_its_statements_and_all_share_the_rest(backend):
    assert run(MIXED, backend=backend, launch="1, threads=8", A=ROW) == list(ROW[::-1] + 29)


def test_shared_work_is_counted_once_and_has_no_missing_barrier():
    text = tilelang_source(MIXED, launch="1, threads=8", A=(8,), Out=(8,))
    stats = counted(text)
    assert stats.exact and (stats.buffers["A"].loads, stats.buffers["Out"].stores) == (8, 8)
    assert not checked(text, "all").findings


def test_an_atomic_outside_a_parallel_loop_is_every_threads():
    assert run("T.atomic_add(Out[0], 1)", out=(1,)) == [32]
    assert run("for i in T.Parallel(5):\n    T.atomic_add(Out[i], 1)", out=(2,)) == [1, 1]


def test_a_warp_group():
    body = "with T.ws(1):\n    T.atomic_add(Out[0], T.get_thread_binding() // 128)"
    assert run(body, out=(1,), launch="1, threads=384") == [128]


def test_an_update_by_every_thread_is_a_race():
    assert outcome_of(tilelang_source("A[0] += 1", A=(1,))).fault.kind == "race"


def test_an_imported_macro_may_launch_a_kernel():
    text = EAGER[: EAGER.index("    with")].replace(
        "@tilelang.jit", "from lib import go\n@tilelang.jit"
    )
    assert checked(text + "    go(A, B)\n    return B\n").unchecked == ("python.go",)


@pytest.mark.parametrize(
    "body",
    [
        "s = T.alloc_shared((32,), 'int32')\nfor i in T.Parallel(32):\n    s[T.get_thread_binding() - i] = 0",
        "total = T.alloc_var('int32')\nfor i in T.Parallel(64):\n    total += i\n    A[0] = total",
        "f = T.alloc_fragment((1,), 'int32')\nf[0] = T.get_thread_binding()",
    ],
)
def test_work_that_depends_on_the_inferred_layout_is_not_judged(body):
    text = tilelang_source(body, A=(1,))
    report = checked(text)
    assert report.unchecked == ("thread_layout",) and not report.findings
    with pytest.raises(TirlintError, match="thread_layout"):
        outcome_of(text)


def test_a_layout_takes_a_bank_conflict_away():
    body = """
        s = T.alloc_shared((32, 32), "int32")
        {}
        T.copy(A, s)
        A[0, T.get_thread_binding()] = s[T.get_thread_binding(), 0]
    """
    (finding,) = checked(tilelang_source(body.format(""), A=(32, 32)), "TIR6").findings
    assert "`s`" in finding.message and "T.annotate_layout" in finding.help
    layout = "T.annotate_layout({s: T.Layout(s.shape, lambda i, j: [i, i ^ j])})"
    report = checked(tilelang_source(body.format(layout), A=(32, 32)), "TIR6")
    assert not (report.findings or report.unread or report.unchecked)


def test_a_kernel_pasted_without_its_imports():
    text = tilelang_source(TILE + "T.copy(t, Out)", M=(4, 8), Out=(4, 8)).removeprefix(TILELANG)
    for pasted in (text, f"It is slow:\n```python\n{text}```\nWhy?"):
        assert counted(pasted).buffers["Out"].stores == 32


def test_an_eager_kernel_is_found_in_python_that_does_not_parse():
    kernel = TILELANG + dedent("""
        @tilelang.jit
        def last(A: T.Tensor((8,), "float32")):
            with T.Kernel(1, threads=1):
                t = T.alloc_shared((8,), "float32")
                t[8] = A[0]
    """)
    report = check(kernel + "\n@numba.jit\ndef other(x):\n    return RBFKernel(\n")
    assert report.functions == 1 and "out-of-bounds" in [f.rule for f in report.findings]
    assert "the Python around it cannot be parsed" in report.assumptions[-1]
    with pytest.raises(TirlintError, match="never closed"):
        check(kernel.replace("A[0]", "(A[0]"))

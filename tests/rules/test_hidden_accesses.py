"""Faults and waste behind a select, a wrapped size, a symbolic stride or a let."""

import pytest
from support.kernels import fixed, found, script
from support.running import assert_same_results, fault_of

from tirlint.backends.execution import FaultKind


@pytest.mark.parametrize(
    ("value", "kind", "faults"),
    [
        ("T.Select(3 <= i, A[i - 3], 0)", "serial", False),
        ("T.Select(3 <= i, A[i - 3], 0)", "vectorized", True),
        ("T.if_then_else(3 <= i, A[i - 3], 0)", "vectorized", False),
        ("T.Select(3 <= i, T.if_then_else(i < 7, A[i - 3], 0), 0)", "serial", True),
        ("T.Select(3 <= i, T.Select(i < 7, A[i - 3], 0) * 2, 0)", "serial", True),
        ("T.Select(i < 3, 0, T.if_then_else(i < 7, A[i - 3], 0))", "serial", True),
        ("T.Select(3 <= i, T.if_then_else(i < 7, A[i - 3], 0), A[0])", "serial", False),
        ("T.Select(3 <= i, T.if_then_else(1 < i, A[i - 3], 0), 0)", "serial", False),
        ("T.if_then_else(3 <= i, T.Select(i < 7, A[i - 3], 0), 0)", "serial", False),
    ],
)
def test_what_a_select_guards(value, kind, faults):
    """Each answer is that of the CUDA which TVM 0.27 generates."""
    findings = found(script(f"for i in T.{kind}(8):\n    B[i] = {value}", A=8, B=8), "TIR901")
    assert ["reads element -3" in finding.message for finding in findings] == [True] * faults


def test_halides_select_guards_nothing():
    text = """allocate f[int32 * 8]
produce g {
 for (g.s0.x, 0, 9) {
  g[g.s0.x] = select(g.s0.x < 8, f[g.s0.x], 0)
 }
}
"""
    [finding] = found(text, "TIR901", dialect="halide")
    assert "reads element 8" in finding.message


@pytest.mark.parametrize(
    ("size", "index", "faults"),
    [
        (-(2**30), "T.Cast('int64', b) * T.int64(2 ** 26)", False),
        (0, "b", False),
        (4096, "T.Cast('int64', b) * T.int64(2 ** 27)", False),
        (4096, "T.Cast('int64', b) * T.int64(2 ** 27) - T.int64(1)", True),
        (4096, "T.Cast('int64', b) * T.int64(133)", True),
    ],
)
def test_a_size_that_may_have_wrapped(size, index, faults):
    text = f"""@T.prim_func
def main(A: T.handle("int8", "global")):
    A_1 = T.decl_buffer(({size},), "int8", data=A)
    b = T.launch_thread("blockIdx.x", 32)
    A_1[{index}] = T.int8(0)
"""
    assert len(found(text, "TIR901")) == faults


def strided(index, size="n * m", columns="m"):
    return f"""@T.prim_func
def main(a: T.handle, b: T.handle):
    n, m = T.int32(), T.int32()
    A = T.match_buffer(a, ({size},), "int32")
    B = T.match_buffer(b, (n, m), "int32")
    for i, j in T.grid(n, {columns}):
        B[i, 0] = A[{index}]
"""


def test_a_fault_at_every_size():
    text = strided("i * m + j + 1")
    [finding] = found(text, "TIR901")
    assert "element 62,500 of `A`" in finding.message and "i = 249, j = 249" in finding.message
    assert fault_of(text, n=5, m=3).kind is FaultKind.OUT_OF_BOUNDS


@pytest.mark.parametrize(
    "text",
    [
        strided("i * m + j"),
        strided("i * n + j"),
        strided("i * m + j", columns="(m + 31) // 32 * 32"),
        strided("i * m + j", size="n * 128"),
        strided("i * n + j", size="n * 128", columns="n"),
    ],
)
def test_a_fault_at_some_sizes(text):
    assert not found(text, "TIR901")


def dequantized(source="uint8", again=1, between=""):
    text = f"""
        D = T.alloc_buffer((64, 128), "float32")
        for i, k in T.grid(64, 128):
            D[i, k] = T.Cast("float32", W[i, k]) * X[i]
        {between}
        for r, i, k in T.grid({again}, 64, 128):
            Y[i] = Y[i] + D[i, k] * X[k]
    """
    text = script(text, "float32", W=(64, 128), X=128, Y=64)
    return text.replace('(64, 128), "float32"), X', f'(64, 128), "{source}"), X')


def test_a_temporary_that_is_read_once():
    [finding] = found(dequantized(), "oversized-buffer")
    assert finding.severity == "warning" and "88% of the memory traffic" in finding.message
    assert [x.severity for x in found(dequantized("float32"), "oversized-buffer")] == ["note"]
    assert not found(dequantized(again=2), "oversized-buffer")
    assert not found(dequantized(between="X[0] = Y[0]"), "oversized-buffer")


def dilated(fill, step):
    body = f"""
        D = T.alloc_buffer((9,), "int32")
        for t in range(9):
            v: T.int32 = {fill[0]}
            D[t] = {fill[1]}
        for x in range(16):
            B[x] = 0
            for t in range(9):
                {step[0]}
                B[x] = B[x] + {step[1]}
    """
    return script(body, A=24, W=3, B=16)


FILLS = [
    ("T.if_then_else(t % 4 == 0, W[t // 4], 0)", "v"),
    ("W[t // 4]", "T.if_then_else(t % 4 == 0, v, 0)"),
]
STEPS = [
    ("", "A[x + t] * D[t]"),
    ("w: T.int32 = D[t]", "A[x + t] * w"),
    ("w: T.int32 = A[x + t] * D[t]", "w"),
]


@pytest.mark.parametrize("fill", FILLS)
@pytest.mark.parametrize("step", STEPS)
def test_zeros_pass_through_lets(fill, step):
    text = dilated(fill, step)
    [finding] = found(text, "zero-multiply")
    assert finding.message.startswith("96 of 144 products")
    assert_same_results(text, fixed(text, "zero-multiply"))


def test_a_transposed_convolution_with_symbolic_strides():
    text = """@T.prim_func
def main(a: T.handle, W: T.Buffer((8,), "int32"), b: T.handle):
    n = T.int32()
    A = T.match_buffer(a, (n * 2,), "int32")
    B = T.match_buffer(b, (n * 2 - 4,), "int32")
    D = T.alloc_buffer((n * 4,), "int32")
    for c, i in T.grid(2, n * 2):
        D[c * n * 2 + i] = T.if_then_else(i % 2 == 0, A[c * n + i // 2], 0)
    for x, c, t in T.grid(n * 2 - 4, 2, 4):
        B[x] = B[x] + D[c * n * 2 + x + t] * W[c * 4 + t]
"""
    [finding] = found(text, "zero-multiply")
    assert "(50%)" in finding.message and not finding.fixable

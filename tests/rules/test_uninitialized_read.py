"""`uninitialized-read`: each fault beside its repair, with the interpreter as the judge."""

import pytest
from support.kernels import found, script, variants
from support.running import fault_of

from tirlint.backends.execution import FaultKind

RULE = "uninitialized-read"
GPU = 'bx = T.launch_thread("blockIdx.x", 2)\n{}\ntx = T.launch_thread("threadIdx.x", 8)\n'


def kernel(body):
    return script(body, "float32", A=(8, 16), B=16, C=(8, 16))


FAULTS = {
    "sum without a start": ("s[0]", """
s = T.alloc_buffer((1,), scope="local")
for i in range(8):
    s[0] = <<s[0] * T.float32(0.5)|T.float32(0)>>
    for k in range(16):
        s[0] = s[0] + A[i, k]
    B[i] = s[0]
"""),
    "start in the wrong iteration": ("S[0]", """
S = T.alloc_buffer((8,))
for k, i in T.grid(16, 8):
    if k == <<16|0>>:
        S[i] = T.float32(0)
    S[i] = S[i] + A[i, k]
for i in range(8):
    B[i] = S[i]
"""),
    "sum through lets": ("S[7]", """
S = T.alloc_buffer((8,))
for i in range(<<7|8>>):
    S[i] = T.float32(0)
for i, k in T.grid(8, 16):
    old: T.float32 = S[i]
    new: T.float32 = old + A[i, k]
    S[i] = new
for i in range(8):
    B[i] = S[i]
"""),
    "maximum by a branch": ("best[0]", """
best = T.alloc_buffer((1,), scope="local")
<<B[1] = A[0, 0]|best[0] = A[0, 0]>>
for k in range(16):
    if A[0, k] > best[0]:
        best[0] = A[0, k]
B[0] = best[0]
"""),
    "halo too small": ("L[4]", """
for i, o in T.grid(8, 3):
    L = T.alloc_buffer((5,), scope="local")
    for j in range(<<4|5>>):
        L[j] = A[i, o * 4 + j]
    for j in range(4):
        C[i, o * 4 + j] = L[j] + L[j + 1]
"""),
    "vector lanes": ("L[6]", """
L = T.alloc_buffer((8,), scope="local")
L[0:4] = A[0, 0:4]
L[<<2:6|4:8>>] = A[0, 4:8]
B[0:4] = L[4:8]
"""),
    "view": ("V[1, 0]", """
L = T.alloc_buffer((8,), scope="local")
V = T.decl_buffer((2, 4), data=L.data, scope="local")
for j in range(<<4|8>>):
    L[j] = A[0, j]
for i, j in T.grid(2, 4):
    C[i, j] = V[i, j]
"""),
    "holes": ("L[1]", """
L = T.alloc_buffer((16,))
for j in range(<<8|16>>):
    L[j * <<2|1>>] = A[0, j]
for j in range(15):
    B[j] = L[j]
"""),
    "pipeline without its first stage": ("L[0]", """
L = T.alloc_buffer((2,), scope="local")
L[<<1|0>>] = A[0, 0]
for k in range(15):
    L[(k + 1) % 2] = A[0, k + 1]
    B[k] = L[k % 2]
"""),
    "window filled a step late": ("L[2]", """
L = T.alloc_buffer((16,))
L[0] = A[0, 0]
L[1] = A[0, 1]
for k in range(14):
    if <<1|0>> <= k:
        L[k + 2] = A[0, k + 2]
    B[k] = L[k] + L[k + 2]
"""),
    "guards that differ before the last step": ("s[0]", """
for i in range(16):
    s = T.alloc_buffer((1,))
    if i < <<9|10>>:
        s[0] = A[0, i]
    if i < 10:
        B[i] = s[0]
"""),
    "scan from the wrong end": ("S[14]", """
S = T.alloc_buffer((16,))
S[15] = A[0, 15]
for k in range(15):
    S[<<k|14 - k>>] = S[<<14 - k|15 - k>>] + A[0, k]
for k in range(16):
    B[k] = S[k]
"""),
    "scatter that cannot reach a row": ("L[1, 0]", """
L = T.alloc_buffer((2, 16))
for j in range(16):
    L[<<0|1>>, j] = T.float32(0)
for j in range(16):
    if A[0, j] > T.float32(0):
        L[0, j] = A[1, j]
for j in range(16):
    B[j] = L[1, j]
"""),
    "another thread's register": ("L[1]", GPU.format('L = T.alloc_buffer((8,), scope="local")') + """
L[tx] = A[bx, tx]
C[bx, tx] = L[<<(tx + 1) % 8|tx>>]
"""),
    "shared tile half filled": ("S[15]", GPU.format('S = T.alloc_buffer((16,), scope="shared")') + """
for o in range(<<1|2>>):
    S[o * 8 + tx] = A[bx, o * 8 + tx]
T.tvm_storage_sync("shared")
C[bx, tx] = S[15 - tx]
"""),
    "another block's tile": ("S[0]", GPU.format('S = T.alloc_buffer((8,), scope="shared")') + """
if bx < <<1|2>>:
    S[tx] = A[bx, tx]
T.tvm_storage_sync("shared")
C[bx, tx] = S[tx]
"""),
    "padding that is not dropped": ("L[12]", """
L = T.alloc_buffer((16,))
M = T.alloc_buffer((16,))
for j in range(12):
    L[j] = A[0, j]
for j in range(16):
    M[j] = L[j] * T.float32(2)
for j in range(16):
    B[j] = T.Select(j < <<13|12>>, M[j], T.float32(0))
"""),
    "garbage overwritten in part": ("L[3]", """
L = T.alloc_buffer((4,))
for j in range(4):
    B[j] = L[j]
for j in range(<<3|4>>):
    B[j] = A[0, j]
"""),
}  # fmt: skip


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_found_where_the_interpreter_finds_it(name):
    element, text = FAULTS[name]
    wrong, right = map(kernel, variants(text))
    (finding,) = found(wrong, RULE)
    assert finding.severity == "error" and f"reads `{element}`" in finding.message
    assert not found(right, RULE)
    if name != "garbage overwritten in part":  # The interpreter stops at a store to an output.
        fault = fault_of(wrong)
        assert fault.kind is FaultKind.UNINITIALIZED and f"`{element}`" in fault.message
        assert fault_of(right) is None


QUIET = {
    "data may fill it": """
L = T.alloc_buffer((16,))
for j in range(16):
    L[T.Cast("int32", A[0, j])] = A[1, j]
for j in range(16):
    B[j] = L[j]
""",
    "a flag guards the first read": """
L = T.alloc_buffer((1,))
seen = T.alloc_buffer((1,), "int32")
seen[0] = 0
for j in range(16):
    if seen[0] == 1:
        B[j] = L[0]
    L[0] = A[0, j]
    seen[0] = 1
""",
    "the first step ignores the old value": """
s = T.alloc_buffer((1,))
for k in range(16):
    s[0] = T.Select(k == 0, A[0, k], s[0] + A[0, k])
B[0] = s[0]
""",
    "a word is packed a part at a time": """
W = T.alloc_buffer((1,), "uint32")
for k in range(8):
    W[0] = T.bitwise_or(T.shift_left(W[0], T.uint32(4)), T.Cast("uint32", A[0, k]))
B[0] = T.Cast("float32", W[0])
""",
    "a scan of the caller's counts": """
B[0] = T.float32(0)
for j in range(1, 16):
    B[j] = B[j] + B[j - 1]
""",
    "an unknown call may fill it": """
L = T.alloc_buffer((16,))
T.call_extern("int32", "fill", L.data)
B[0] = L[0]
""",
    "a later warp fills it first": GPU.format('S = T.alloc_buffer((4,), scope="shared")') + """
if tx < 4:
    T.mbarrier_wait_parity(0, 0)
    C[bx, tx] = S[tx]
else:
    S[tx - 4] = A[bx, tx]
    T.ptx_arrive_barrier(0)
""",
    "block form sums across threads": """
s = T.alloc_buffer((1,), scope="local")
for tx in T.thread_binding(16, thread="threadIdx.x"):
    with T.sblock("sum"):
        k = T.axis.reduce(16, tx)
        with T.init():
            s[0] = T.float32(0)
        s[0] = s[0] + A[0, k]
    B[tx] = s[0]
""",
}  # fmt: skip


@pytest.mark.parametrize("name", QUIET)
def test_what_may_be_right_is_left_alone(name):
    assert not found(kernel(QUIET[name]), RULE)


def test_a_sum_over_a_loaded_range_is_wrong_however_long_that_is():
    (finding,) = found(kernel("""
s = T.alloc_buffer((1,))
for k in range(T.Cast("int32", A[0, 0])):
    s[0] = s[0] + A[1, k]
B[0] = s[0]
"""), RULE)  # fmt: skip
    assert finding.severity == "error"


def test_a_read_that_data_may_skip_is_a_warning():
    body = "L = T.alloc_buffer((1,))\nif A[0, 0] > T.float32(0):\n    B[0] = L[0]"
    assert [finding.severity for finding in found(kernel(body), RULE)] == ["warning"]


def test_an_output_is_doubted_only_if_some_of_its_sums_are_started():
    body = """
for j in range(<<8|16>>):
    B[j] = T.float32(0)
for j, k in T.grid(16, 8):
    B[j] = B[j] + A[k, j]
"""
    wrong, right = map(kernel, variants(body))
    (finding,) = found(wrong, RULE)
    assert finding.severity == "warning" and "`B[8]`" in finding.message
    assert not found(right, RULE)
    assert not found(kernel("for j, k in T.grid(16, 8):\n    B[j] = B[j] + A[k, j]"), RULE)


def test_a_wgmma_may_ignore_its_accumulator():
    body = """
tx = T.launch_thread("threadIdx.x", 128)
S = T.alloc_buffer((1024,), "float16", scope="shared.dyn")
d = T.alloc_buffer((1,), "uint64", scope="local.descriptor.wgmma")
c = T.alloc_buffer((4,), scope="local")
S[tx * 8:tx * 8 + 8] = T.Broadcast(T.float16(1), 8)
T.initialize_wgmma_descriptor(d[0], T.tvm_access_ptr(T.type_annotation("float16"), S.data, 0, 1024, 1), 1, 1, 64)
for k in range(2):
    T.ptx_wgmma_ss("m64n8k16", T.bool(True), T.bool(True), "fp16", "fp16", "fp32", d.data, 0, d.data, 0, c.data, 0, <<1|T.Select(0 < k, 1, 0)>>, 1, 1)
C[tx // 16, tx % 16] = c[0]
"""
    assert [len(found(kernel(text), RULE)) for text in variants(body)] == [1, 0]


def test_symbolic_strides():
    text = """
@T.prim_func(s_tir=True)
def main(a: T.handle, b: T.handle):
    n = T.int32()
    A = T.match_buffer(a, (n * n,))
    B = T.match_buffer(b, (n, n))
    L = T.alloc_buffer((n * n,))
    for i, j in T.grid(n, <<n - 1|n>>):
        L[i * n + j] = A[i * n + j]
    for i, j in T.grid(n, n):
        B[i, j] = L[j * n + i]
"""
    assert [len(found(each, RULE)) for each in variants(text)] == [1, 0]


def test_interleaved_vectors():
    text = """
allocate f[float32 * 16]
allocate t[float32 * 16]
f[ramp(0, 1, 8)] = input[ramp(0, 1, 8)]
t[ramp(0, 1, 16)] = interleave_vectors(f[ramp(0, 1, 8)], f[ramp(8, 1, 8)])
g[ramp(0, 1, 8)] = t[ramp(<<1|0>>, 2, 8)]
"""
    assert [len(found(each, RULE)) for each in variants(text)] == [1, 0]


def test_a_halide_realization():
    text = """
produce g {
 for (g.s0.y, 0, 8) {
  realize f([0, 16], [g.s0.y + -1, 3]) {
   produce f {
    for (f.s0.y, g.s0.y + -1, <<2|3>>) {
     for (f.s0.x, 0, 16) {
      f(f.s0.x, f.s0.y) = input(f.s0.x, f.s0.y)
     }
    }
   }
   consume f {
    for (g.s0.x, 0, 16) {
     g(g.s0.x, g.s0.y) = f(g.s0.x, g.s0.y + -1) + f(g.s0.x, g.s0.y + 1)
    }
   }
  }
 }
}
"""
    wrong, right = variants(text)
    assert "reads `f[0, 1]`" in found(wrong, RULE)[0].message
    assert not found(right, RULE)


@pytest.mark.parametrize(
    "work",
    [
        "<<pass|T.clear(c)>>; T.gemm(a, a, c); T.reduce_sum(c, r, dim=1)",
        "T.gemm(a, a, c, clear_accum=<<False|True>>); T.reduce_sum(c, r, dim=1)",
        "T.copy(a, c); T.reduce_max(c, r, dim=1, clear=<<False|True>>)",
        "T.copy(A[0:<<8|16>>, 0:16], c[0:<<8|16>>, 0:16]); T.reduce_sum(c, r, dim=1)",
    ],
)
def test_tiles(work):
    text = """
import tilelang.language as T

@T.prim_func
def main(A: T.Tensor((16, 16), "float16"), B: T.Tensor((16,), "float32")):
    with T.Kernel(1, threads=32) as bx:
        a = T.alloc_shared((16, 16), "float16")
        c = T.alloc_fragment((16, 16), "float32")
        r = T.alloc_fragment((16,), "float32")
        T.copy(A, a)
        WORK
        T.copy(r, B)
""".replace("WORK", work.replace("; ", "\n        "))
    assert [len(found(each, RULE)) for each in variants(text)] == [1, 0]

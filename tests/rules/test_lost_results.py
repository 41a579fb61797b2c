"""`lost-store`, `unwritten-output` and `padding-in-reduction`: each fault beside its repair."""

import re
from textwrap import indent

import numpy as np
import pytest
from support.kernels import found, script, variants
from support.running import interpret


def kernel(body):
    return script(body, "float32", A=(8, 16), X=16, B=16, C=(8, 16))


def tilelang(body, grid="1", **shapes):
    tensors = ", ".join(f'{name}: T.Tensor({shape}, "float32")' for name, shape in shapes.items())
    return (
        f'import tilelang.language as T\nn = T.dynamic("n")\n\n@T.prim_func\ndef main({tensors}):\n'
        f"    with T.Kernel({grid}, threads=128) as {'(bx, by)' if ',' in grid else 'bx'}:"
        + indent(body, " " * 8)
    )


def cell_in(pattern, finding):
    name, indices = re.search(pattern.format(r"`(\w+)\[([\d, ]+)\]`"), finding.message).groups()
    return name, tuple(map(int, indices.split(",")))


LOST = {
    "assigns where it should add": """
for i in range(8):
    B[i] = T.float32(0)
    for k in range(16):
        B[i] = <<|B[i] + >>A[i, k] * X[k]
""",
    "start inside the loop": """
s = T.alloc_buffer((8,), scope="local")
L = T.alloc_buffer((8, 4), scope="local")
for ko in range(4):
    for i, k in T.grid(8, 4):
        L[i, k] = A[i, ko * 4 + k]
    for i in range(8):
        if <<0 <= ko|ko == 0>>:
            s[i] = T.float32(0)
    for k, i in T.grid(4, 8):
        s[i] = s[i] + L[i, k]
for i in range(8):
    B[i] = s[i]
""",
    "start after the sum": """
B[0] = T.float32(0)
for k in range(16):
    B[0] = B[0] + X[k]
B[<<0|1>>] = T.float32(0)
""",
    "start tied to the inner axis alone": """
for i, ko, ki in T.grid(8, 4, 4):
    with T.sblock("sum"):
        vi = T.axis.spatial(8, i)
        vo = T.axis.<<opaque|reduce>>(4, ko)
        vk = T.axis.reduce(4, ki)
        with T.init():
            B[vi] = T.float32(0)
        B[vi] = B[vi] + A[vi, vo * 4 + vk]
""",
    "unrolled, through lets": """
s = T.alloc_buffer((1,), scope="local")
for i in range(8):
    a: T.float32 = A[i, 0]
    s[0] = a
    b: T.float32 = A[i, 1]
    s[0] = <<|s[0] + >>b
    B[i] = s[0]
""",
    "ring with too few slots": """
L = T.alloc_buffer((3, 16))
for s, j in T.grid(2, 16):
    L[s, j] = A[s, j]
for k in range(6):
    for j in range(16):
        L[(k + 2) % <<2|3>>, j] = A[k + 2, j]
    for j in range(16):
        C[k, j] = L[k % <<2|3>>, j]
""",
    "prefetch over the tile in use": """
L = T.alloc_buffer((2, 16))
for j in range(16):
    L[0, j] = A[0, j]
for k in range(7):
    for j in range(16):
        L[<<0|(k + 1) % 2>>, j] = A[k + 1, j]
    for j in range(16):
        C[k, j] = L[<<0|k % 2>>, j]
""",
    "tiles that overlap": """
S = T.alloc_buffer((32,))
P = T.decl_buffer((16,), data=S.data)
Q = T.decl_buffer((16,), data=S.data, elem_offset=<<12|16>>)
for j in range(16):
    P[j] = A[0, j]
for j in range(16):
    Q[j] = X[j]
for j in range(16):
    B[j] = P[j] + Q[j]
""",
    "an output's index lacks a loop": """
for o, j in T.grid(4, 4):
    B[<<|o * 4 + >>j] = X[o * 4 + j]
""",
}  # fmt: skip


@pytest.mark.parametrize("name", LOST)
def test_the_lost_input_changes_no_result(name):
    wrong, right = map(kernel, variants(LOST[name]))
    (finding,) = found(wrong, "lost-store")
    assert not found(right, "lost-store")
    tensor, cell = cell_in("so {} is loaded", finding)

    def matters(text):
        given = {"A": np.ones((8, 16), "float32"), "X": np.ones(16, "float32")}
        before = {name: array.copy() for name, array in interpret(text, **given).items()}
        given[tensor][cell] = 5
        after = interpret(text, **given)
        return any((before[name] != after[name]).any() for name in "BC" if name in before)

    assert matters(right) and not matters(wrong)


def test_a_sum_is_lost_although_its_input_has_another_use():
    body = """
for o in range(4):
    B[<<0|o>>] = T.float32(0)
    for k in range(4):
        B[<<0|o>>] = B[<<0|o>>] + X[o * 4 + k]
for j in range(16):
    C[0, j] = X[j] / B[0]
"""
    assert [len(found(kernel(text), "lost-store")) for text in variants(body)] == [1, 0]


MEANT = {
    "a border over a copy": "for j in range(16):\n    B[j] = X[j]\nB[0] = T.float32(0)",
    "a patch over a copy": "for j in range(16):\n    B[j] = X[j]\nfor j in range(4):\n    B[j] = A[0, j]",
    "a mask over sums": """
for i in range(8):
    B[i] = T.float32(0)
    for k in range(16):
        B[i] = B[i] + A[i, k]
    if 4 <= i:
        B[i] = T.float32(-1)
""",
    "every other cell of a tile": """
L = T.alloc_buffer((16,))
for i in range(8):
    for j in range(16):
        L[j] = A[i, j]
    for j in range(8):
        C[i, j] = L[j * 2]
""",
    "a triangle of each row": """
L = T.alloc_buffer((16,))
for i in range(8):
    for j in range(16):
        L[j] = A[i, j]
    for j in range(i + 1):
        C[i, j] = L[j]
""",
    "only the place of a maximum is kept": """
most = T.alloc_buffer((1,))
for i, k in T.grid(8, 16):
    if k == 0:
        most[0] = T.float32(-1)
    B[i] = T.Select(most[0] < A[i, k], T.Cast("float32", k), B[i])
    most[0] = T.max(most[0], A[i, k])
""",
    "the last match wins": """
for j in range(16):
    if X[j] > T.float32(0):
        B[0] = A[0, j]
""",
    "the last value is kept of a row that is used": """
for j in range(16):
    C[0, j] = X[j]
    B[0] = X[j]
""",
}  # fmt: skip


@pytest.mark.parametrize("name", MEANT)
def test_an_overwrite_by_design_is_not_lost(name):
    assert not found(kernel(MEANT[name]), "lost-store")


@pytest.mark.parametrize(
    "step",
    [
        "<<T.clear(c)|pass>>\n    T.gemm(a, a, c)",
        "T.gemm(a, a, c, clear_accum=<<True|False>>)",
        "T.gemm(a, a, c, clear_accum=k <<< 4|== 0>>)",
    ],
)
def test_an_accumulator_cleared_in_its_loop(step):
    body = f"""
a = T.alloc_shared((16, 16), "float32")
c = T.alloc_fragment((16, 16), "float32")
T.clear(c)
for k in T.Pipelined(4, num_stages=2):
    T.copy(A[0, k * 16], a)
    {step}
T.copy(c, B)
"""
    texts = variants(tilelang(body, A=(16, 64), B=(16, 16)))
    assert [len(found(text, "lost-store")) for text in texts] == [1, 0]


UNWRITTEN = {
    "tiles rounded down": """
for i, o, j in T.grid(8, <<2|3>>, 6):
    if o * 6 + j < 16:
        C[i, o * 6 + j] = A[i, o * 6 + j]
""",
    "gaps between tiles": """
for i, o, j in T.grid(8, 2, <<4|8>>):
    C[i, o * 8 + j] = A[i, o * 8 + j]
""",
    "a block's predicate is too tight": """
for o, j in T.grid(3, 6):
    with T.sblock("copy"):
        v = T.axis.spatial(16, o * 6 + j)
        T.where(o * 6 + j < <<15|16>>)
        B[v] = X[v]
""",
    "a reduction's rows": """
for i, k in T.grid(<<8|16>>, 8):
    with T.sblock("sum"):
        vi = T.axis.spatial(16, i)
        vk = T.axis.reduce(8, k)
        with T.init():
            B[vi] = T.float32(0)
        B[vi] = B[vi] + A[vk, vi]
""",
    "vectors without their tail": """
for o in range(3):
    B[o * 5:o * 5 + 5] = X[o * 5:o * 5 + 5]
<<|B[15] = X[15]>>
""",
    "a bound cuts the launch short": """
tx = T.launch_thread("threadIdx.x", 16)
v = T.alloc_buffer((1,), scope="local")
v[0] = T.float32(2)
if tx < 10:
    v[0] = X[tx]
if tx < <<10|16>>:
    B[tx] = v[0]
""",
    "too few blocks": """
bx = T.launch_thread("blockIdx.x", <<2|4>>)
tx = T.launch_thread("threadIdx.x", 4)
B[bx * 4 + tx] = X[bx * 4 + tx]
""",
}  # fmt: skip


@pytest.mark.parametrize("name", UNWRITTEN)
def test_the_unwritten_cell_keeps_its_value(name):
    wrong, right = map(kernel, variants(UNWRITTEN[name]))
    (finding,) = found(wrong, "unwritten-output")
    assert not found(right, "unwritten-output")
    tensor, cell = cell_in("stores to {}", finding)
    given = {"A": np.ones((8, 16), "float32"), "X": np.ones(16, "float32")}
    assert [interpret(text, **given)[tensor][cell] != 0 for text in (wrong, right)] == [False, True]


@pytest.mark.parametrize(
    "body",
    [
        "for j in range(8):\n    B[j] = X[j]",
        'tx = T.launch_thread("threadIdx.x", 16)\nif tx < 8:\n    B[tx] = X[tx]',
        """
for i, j in T.grid(8, 16):
    with T.sblock("padded layout"):
        vi, vj = T.axis.remap("SS", [i, j])
        T.where(i * 16 + j < 120)
        C[vi, vj] = A[vi, vj]
""",
        "for j in range(8):\n    B[j * 2] = X[j]",
        "for o, j in T.grid(2, 6):\n    B[o * 6 + j + 2] = X[o * 6 + j + 2]",
        "for o, j in T.grid(2, 4):\n    C[0, o * 4 + j] = A[o * 4 + j, 0]",
        'for j in range(16):\n    B[T.Cast("int32", X[j])] = A[0, j]',
        "for i, j in T.grid(8, 16):\n    if j <= i:\n        C[i, j] = A[i, j]",
        "for o, j in T.grid(2, 6):\n    B[o * 6 + j] = B[o * 6 + j] + X[o * 6 + j]",
    ],
)
def test_a_part_may_be_meant(body):
    assert not found(kernel(body), "unwritten-output")


@pytest.mark.parametrize("grid", ["<<2, 4|4, 2>>", "<<3|4>>, 2", "4, <<1|2>>"])
def test_a_grid_that_falls_short(grid):
    body = """
t = T.alloc_shared((32, 32), "float32")
T.copy(A[by * 32, bx * 32], t)
T.copy(t, B[by * 32, bx * 32])
"""
    texts = variants(tilelang(body, grid, A=(64, 100), B=(64, 100)))
    assert [len(found(text, "unwritten-output")) for text in texts] == [1, 0]


ROW = """
x = T.alloc_fragment((8, 128), "float32")
m = T.alloc_fragment((8,), "float32")
r = T.alloc_fragment((8,), "float32")
T.copy(A[0, 0], x)
{}
T.copy(r, B)
"""
EACH = "for i, j in T.Parallel(8, 128):\n    x[i, j] = "
PADDED = {
    "maximum": f"{EACH}T.if_then_else(j < <<128|100>>, x[i, j], -T.infinity('float32'))\n"
               "T.reduce_max(x, r, dim=1)",
    "minimum": "T.reduce_<<min|sum>>(x, r, dim=1)",
    "magnitude": "T.reduce_<<max|absmax>>(x, r, dim=1)",
    "magnitude taken before": f"{EACH}<<-|T.abs>>(x[i, j])\nT.reduce_max(x, r, dim=1)",
    "variance": f"T.reduce_sum(x, m, dim=1)\n{EACH}<<(x[i, j] - m[i] / 100)|x[i, j]>> * "
                "(x[i, j] - m[i] / 100)\nT.reduce_sum(x, r, dim=1)",
    "softmax": f"T.reduce_max(x, m, dim=1)\n{EACH}T.exp(x[i, j] - m[i])<<| * (j < 100)>>\n"
               "T.reduce_sum(x, r, dim=1)",
    "mask by a branch": f"{EACH}T.exp(x[i, j])\nfor i, j in T.Parallel(8, 128):\n"
                        "    if j >= <<101|100>>:\n        x[i, j] = 0\nT.reduce_sum(x, r, dim=1)",
    "mask from an input": f"{EACH}T.exp(x[i, j]<<| + M[j]>>)\nT.reduce_sum(x, r, dim=1)",
    "serial product": "T.fill(r, 1)\nfor i in T.Parallel(8):\n    for j in T.serial(<<128|100>>):\n"
                      "        r[i] *= x[i, j]",
}  # fmt: skip


@pytest.mark.parametrize("name", PADDED)
def test_a_fill_in_a_row(name):
    texts = variants(tilelang(ROW.format(PADDED[name]), A=(8, 100), M=(128,), B=(8,)))
    assert [len(found(text, "padding-in-reduction")) for text in texts] == [1, 0]


def test_padded_rows_are_dropped_and_symbolic_columns_are_not():
    body = ROW.format("T.reduce_max(x, r, dim=1)")
    assert not found(tilelang(body, A=(5, 128), B=(5,)), "padding-in-reduction")
    body = ROW.replace("T.copy(A[0, 0], x)\n{}", """T.fill(r, -T.infinity("float32"))
for k in T.serial(T.ceildiv(n, 128)):
    T.copy(A[0, k * 128], x)
    T.reduce_max(x, r, dim=1, clear=False)""")  # fmt: skip
    assert found(tilelang(body, A="(8, n)", B=(8,)), "padding-in-reduction")


@pytest.mark.parametrize("mask", ["k * 32 + j < 50", "k * 32 + j <= bx * 32 + i"])
def test_attention_needs_a_mask_for_its_last_keys(mask):
    body = f"""
q = T.alloc_shared((32, 16), "float32")
keys = T.alloc_shared((32, 16), "float32")
s = T.alloc_fragment((32, 32), "float32")
most = T.alloc_fragment((32,), "float32")
old = T.alloc_fragment((32,), "float32")
part = T.alloc_fragment((32,), "float32")
total = T.alloc_fragment((32,), "float32")
T.copy(Q[bx * 32, 0], q)
T.fill(most, -T.infinity("float32"))
T.clear(total)
for k in T.Pipelined(2, num_stages=1):
    T.copy(K[k * 32, 0], keys)
    for i, j in T.Parallel(32, 32):
        s[i, j] = <<0|T.if_then_else({mask}, 0, -T.infinity("float32"))>>
    T.gemm(q, keys, s, transpose_B=True)
    T.copy(most, old)
    T.reduce_max(s, most, dim=1, clear=False)
    for i, j in T.Parallel(32, 32):
        s[i, j] = T.exp2(s[i, j] * 0.36 - most[i] * 0.36)
    T.reduce_sum(s, part, dim=1)
    for i in T.Parallel(32):
        total[i] = total[i] * T.exp2(old[i] * 0.36 - most[i] * 0.36) + part[i]
T.copy(total, B[bx * 32])
"""
    texts = variants(tilelang(body, "2", Q=(50, 16), K=(50, 16), B=(50,)))
    assert [len(found(text, "padding-in-reduction")) for text in texts] == [1, 0]

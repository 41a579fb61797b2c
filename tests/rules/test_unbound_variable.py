import pytest
from support.kernels import found, script

LOOP = "for i in range(8):\n    B[i] = A[i]\n"

SYMBOLIC = """@T.prim_func
def main(a: T.handle, k: T.int32):
    n, s, m = T.int32(), T.int32(), T.int32()
    A = T.match_buffer(a, (n,), "int32", strides=(s,))
    for i in range({}):
        A[i] = k * s
"""

DEVICE = """@T.prim_func
def main(A: T.handle("int32", "global")):
    size = T.int32()
    A_1 = T.decl_buffer((size,), "int32", data=A)
    A_1[0] = {}
"""

PRIMFN = """primfn(A_1: handle) -> ()
  attr = {{"global_symbol": "main"}}
  buffers = {{A: Buffer(A_2: Pointer(int32), int32, [n: int32], [stride: int32], type="auto")}}
  buffer_map = {{A_1: A}} {{
  for (i: int32, 0, n) {{
    A_2[(i*stride)] = {}
  }}
}}
"""

C_LIKE = """PrimFunc([A]) attrs={{"global_symbol": "main"}} {{
  for (x.outer, 0, n) {{
    A[(x.outer*stride)] = 0
  }}
  A[{}] = 1
}}
"""

HALIDE = """module name=f, target=x86-64-linux
external_plus_metadata func f (f) {{
let f.extent.0 = _halide_buffer_get_extent((struct halide_buffer_t *)f.buffer, 0)
for (f.s0.x, 0, f.extent.0) {{
 let t3 = f.s0.x*2
 f[f.s0.x] = t3
}}
f[0] = {}
}}
"""


def printed(body):
    return script(body, A=8, B=8)


@pytest.mark.parametrize(
    ("text", "name", "problem"),
    [
        (printed("i = T.int32()\n" + LOOP + "B[0] = i"), "i", "scope of the loop"),
        (printed("if A[0] > 0:\n    v: T.int32 = A[1]\nB[0] = v"), "v", "scope of the statement"),
        (printed('t = T.env_thread("threadIdx.x")\nB[t] = 0'), "t", "no parameter"),
        (
            printed('n = T.int32()\nC = T.alloc_buffer((n,), "int32")\nC[0] = 0'),
            "n",
            "no parameter",
        ),
        (
            printed(
                'for i in range(8):\n    C = T.alloc_buffer((8,), "int32")\n    C[i] = 0\nB[0] = C[0]'
            ),
            "C",
            "its allocation",
        ),
        (SYMBOLIC.format("m"), "m", "no parameter"),
        (DEVICE.format("size"), "size", "no parameter"),
        (PRIMFN.format("j: int32"), "j", "no parameter"),
        (C_LIKE.format("x.outer"), "x.outer", "scope of the loop"),
        (C_LIKE.format("threadIdx.x"), "threadIdx.x", "no parameter"),
        (HALIDE.format("t3"), "t3", "scope of the statement"),
        (HALIDE.format("g.s0.y"), "g.s0.y", "no parameter"),
    ],
)
def test_a_use_with_no_binding(text, name, problem):
    [finding] = found(text, "unbound-variable")
    assert finding.message.startswith(f"`{name}`") and problem in finding.message
    assert finding.severity == "error"


@pytest.mark.parametrize(
    "text",
    [
        SYMBOLIC.format("n"),
        DEVICE.format("0"),
        PRIMFN.format("n"),
        C_LIKE.format("n"),
        HALIDE.format("f.extent.0 + f.min.0"),
        "for i in range(8):\n    B[i] = A[j]\n",
        printed("...\nB[0] = A[j]"),
        printed('with T.sblock("b"):\n    k = T.int32()\n    T.reads(A[k])\n    B[0] = A[0]'),
        "from tvm.script import tirx as T\nSTEP = 2\n" + printed("B[0] = A[STEP]"),
    ],
)
def test_what_is_bound_or_may_be(text):
    assert not found(text, "unbound-variable")


def test_text_with_no_header_may_start_inside_a_loop():
    loop, use = "for (x.outer, 0, 4) {\n  A[x.outer] = 0\n}\n", "A[x.outer] = 1\n"
    assert [x.severity for x in found(loop + use, "unbound-variable")] == ["warning"]
    assert not found(use + loop, "unbound-variable")

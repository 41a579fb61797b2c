"""Small kernels after faults that users of TVM, TileLang and Halide reported, with their repairs."""

from textwrap import dedent

import pytest
from support.interleaved import inputs
from support.kernels import found, script, variants
from support.running import fault_of

from tirlint.backends.execution import FaultKind


def on_device(body, threads=32):
    body = (
        f"""
        bx = T.launch_thread("blockIdx.x", 1)
        S = T.alloc_buffer((96,), "int32", scope="shared")
        R = T.alloc_buffer((2,), "int32", scope="local")
        tx = T.launch_thread("threadIdx.x", {threads})
    """.replace("        ", "").rstrip()
        + dedent(body)
    )
    text = script(body.replace("SYNC", 'T.tvm_storage_sync("shared")'), A=96, B=96, C=96)
    return text.replace("func_attr({", 'func_attr({"calling_conv": 2, "tl.x": 1, ')


FAULTS = {
    "all-reduce buffer reused": ("missing-barrier", FaultKind.RACE, on_device("""
        for row in range(3):
            <<T.evaluate(0)|SYNC>>
            S[tx] = A[row * 32 + tx]
            SYNC
            for d in range(5):
                if tx < T.shift_right(16, d):
                    S[tx] = S[tx] + S[tx + T.shift_right(16, d)]
                SYNC
            B[row * 32 + tx] = A[row * 32 + tx] - S[0]
    """)),
    "reduction over threads not lowered": ("data-race", FaultKind.RACE, script("""
        bx = T.launch_thread("blockIdx.x", 2)
        total = T.alloc_buffer((2,), "int32", scope="shared")
        tx = T.launch_thread("threadIdx.x", 32)
        for c in range(2):
            <<if tx < 24:|for k in range(T.Select(tx == 0, 24, 0)):>>
                if <<tx|k>> == 0:
                    total[c] = 0
                total[c] = total[c] + A[<<tx|k>> * 4 + bx * 2 + c]
        if tx == 0:
            for c in range(2):
                B[bx * 2 + c] = total[c] // 24
    """, A=96, B=96, C=96)),
    "swap through a global cell": ("data-race", FaultKind.RACE, script("""
        held = T.alloc_buffer((1,), "int32", scope=<<"global"|"local">>)
        bx = T.launch_thread("blockIdx.x", 1)
        tx = T.launch_thread("threadIdx.x", 48)
        for k in range(96):
            at: T.int32 = 2 * tx + k % 2
            if at + 1 < 96 and B[at] < B[T.min(at + 1, 95)]:
                held[0] = B[at]
                B[at] = B[at + 1]
                B[at + 1] = held[0]
            T.tvm_storage_sync("shared")
    """, A=96, B=96, C=96)),
    "tiles merged after the barriers were placed": ("missing-barrier", FaultKind.RACE, on_device("""
        staged = T.decl_buffer((96,), "int32", data=S.data, scope="shared")
        result = T.decl_buffer((96,), "int32", data=S.data, scope="shared")
        staged[tx] = A[tx]
        SYNC
        R[0] = 0
        for k in range(32):
            R[0] = R[0] + staged[k] * C[tx]
        <<T.evaluate(0)|SYNC>>
        result[tx] = R[0]
        SYNC
        B[tx] = result[31 - tx]
    """)),
    "common subexpression bound after its use": ("unbound-variable", None, """\
@main = primfn(A_1: handle, B_1: handle) -> ()
  attr = {"global_symbol": "main", "tir.noalias": True}
  buffers = {A: Buffer(A_2: Pointer(float32), float32, [64], []),
             B: Buffer(B_2: Pointer(float32), float32, [64], [])}
  buffer_map = {A_1: A, B_1: B} {
  for (i: int32, 0, 8) {
    for (j: int32, 0, 8) {
      <<let cse_var_1: int32 = (cse_var_2: int32 + j)|let cse_var_2: int32 = (i*8)>>
      <<let cse_var_2 = (i*8)|let cse_var_1: int32 = (cse_var_2 + j)>>
      B[cse_var_1] = (A[cse_var_1] + A[cse_var_2])
    }
  }
}
"""),
    "register whose producer is bound to a thread": ("uninitialized-read", FaultKind.UNINITIALIZED, script("""
        bx = T.launch_thread("blockIdx.x", 1)
        copy = T.alloc_buffer((6,), "int32", scope="local")
        tx = T.launch_thread("threadIdx.x", 3)
        for k in range(2):
            copy[<<k|tx * 2 + k>>] = A[<<k|tx * 2 + k>>]
        for k in range(2):
            B[tx * 2 + k] = copy[tx * 2 + k]
    """, A=96, B=96, C=96)),
    "barrier hoisted out of a mask": ("missing-barrier", FaultKind.RACE, on_device("""
        R[0] = 0
        SYNC
        <<if A[tx] != 0:|if A[0] != 0:>>
            for k in range(2):
                S[tx] = C[k * 32 + tx]
                <<T.evaluate(0)|SYNC>>
                R[0] = R[0] + S[(tx + 4) % 32]
                <<T.evaluate(0)|SYNC>>
        B[tx] = R[0]
    """)),
    "fill after a copy": ("missing-barrier", FaultKind.RACE, on_device("""
        S[tx] = A[tx]
        <<T.evaluate(0)|SYNC>>
        if tx < 12:
            S[tx + 10] = 7
        SYNC
        B[tx] = S[tx]
    """)),
    "loop cut to a fragment's layout": ("unwritten-output", None, on_device("""
        R[0] = 0
        if tx < 40:
            R[0] = 5
        if tx < <<40|96>>:
            C[tx] = R[0] + 1
    """, threads=96)),
    "fragment stored by a serial loop": ("data-race", FaultKind.RACE, on_device("""
        R[0:2] = A[tx * 2:tx * 2 + 2]
        for i, j in T.grid(8, 8):
            if tx <<<=|==>> i * 4 + j // 2:
                B[i * 8 + j] = R[j % 2]
    """)),
    "prefetch ahead of the last use": ("lost-store", None, on_device("""
        R[0] = 0
        S[tx] = C[tx]
        for k in range(3):
            SYNC
            <<S[tx] = A[k * 32 + tx]|R[0] = R[0] + S[31 - tx]>>
            SYNC
            <<R[0] = R[0] + S[31 - tx]|S[tx] = A[k * 32 + tx]>>
        B[tx] = R[0]
    """)),
    "tail that clobbers a sliding window": ("uninitialized-read", FaultKind.UNINITIALIZED, script("""
        f = T.alloc_buffer((48,), "int32")
        for x in range(-2, 32):
            lanes = T.alloc_buffer((8,), "int32")
            lanes[0] = A[31 - x]
            for v in range(<<8|1>>):
                f[31 - x + v] = lanes[v]
            if 0 <= x:
                B[x] = f[31 - x] + f[32 - x] + f[33 - x]
    """, A=96, B=96, C=96)),
}  # fmt: skip


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_found_and_its_repair_is_quiet(name):
    rule, kind, text = FAULTS[name]
    wrong, right = variants(text)
    assert rule in {x.rule for x in found(wrong, "TIR9") if x.severity != "note"}
    assert not found(right, "TIR9")
    if kind:
        assert fault_of(wrong, **inputs()).kind is kind and not fault_of(right, **inputs())

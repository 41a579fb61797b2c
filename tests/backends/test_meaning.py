"""Where TVM's meaning, or a GPU's, is not the obvious one."""

import numpy as np
import pytest
from support.compiled import function_of, run, sampled, source_of
from support.kernels import script
from support.running import bound

from tirlint.backends.preparation import prepared

RUNNERS = pytest.mark.parametrize("backend", ["interp", "c"])
GPU_RUNNERS = pytest.mark.parametrize("backend", ["interp", "c", "cuda"])


@RUNNERS
@pytest.mark.parametrize(
    ("statement", "fault"),
    [
        ("if A[i] != 0 and 9 // A[i] > 3:\n        B[i] = 1", "division-by-zero"),
        ("if i == 7 or A[i + 1] > 3:\n        B[i] = 1", "out-of-bounds"),
        ("B[i] = T.Select(i < 7, A[i + 1], 0)", "out-of-bounds"),
    ],
)
def test_both_sides_are_evaluated_on_a_cpu(statement, fault, backend):
    text = script(f"for i in range(8):\n    {statement}", A=8, B=8)
    assert run(bound(text), backend).fault.kind == fault


@GPU_RUNNERS
def test_and_stops_early_on_a_gpu(backend):
    body = 'for i in T.thread_binding(8, thread="threadIdx.x"):\n    if i < 7 and A[i + 1] == 0:\n        B[i] = 1'
    assert run(bound(script(body, A=8, B=8)), backend).outputs["B"].tolist() == [1] * 7 + [0]


@GPU_RUNNERS
@pytest.mark.parametrize(("mask", "fault"), [(0xFF, None), (0x7F, "divergent-barrier")])
def test_a_shuffles_mask_names_every_lane_that_calls_it(mask, fault, backend):
    body = f"""
        i = T.launch_thread("threadIdx.x", 8)
        B[i] = T.tvm_warp_shuffle(T.uint32({mask}), A[i], 1, 32, 32)
    """
    found = run(sampled(script(body, A=8, B=8)), backend).fault
    assert (found and found.kind) == fault


@GPU_RUNNERS
def test_a_block_beside_an_allreduce_sums_its_own_share(backend):
    body = """
        part = T.sblock_alloc_buffer((1,), "int32", scope="local")
        whole = T.sblock_alloc_buffer((1,), "int32", scope="local")
        for t in T.thread_binding(8, thread="threadIdx.x"):
            part[0] = 0
            for o in range(2):
                with T.sblock("share"):
                    k = T.axis.reduce(16, o * 8 + t)
                    part[0] = part[0] + A[k]
            with T.attr(T.comm_reducer(lambda x, y: x + y, [0]), "reduce_scope", 0):
                T.tvm_thread_allreduce(T.uint32(1), part[0], T.bool(True), whole[0], t)
            B[t] = whole[0]
    """
    binding = bound(script(body, A=16, B=8), A=np.arange(16, dtype="int32"))
    assert run(binding, backend).outputs["B"].tolist() == [120] * 8


@RUNNERS
@pytest.mark.parametrize(
    ("call", "want"),
    [
        ('"memcpy", B.data, T.address_of(A[1]), T.uint64(8)', [2, 3, 7, 8]),
        ('"memmove", T.address_of(B[1]), B.data, 12', [5, 5, 6, 7]),
        (
            '"memset", T.tvm_access_ptr(T.type_annotation("float32"), B.data, 2, 2, 2), 0, 8',
            [5, 6, 0, 0],
        ),
        ('"memcpy", B.data, A.data, 17', None),
    ],
)
def test_the_c_librarys_copies(call, want, backend):
    a, b = np.arange(1, 9, dtype="float32").reshape(2, 4)
    text = script(f'T.call_extern("handle", {call})', "float32", A=4, B=4)
    outcome = run(bound(text, A=a, B=b), backend)
    assert outcome.outputs["B"].tolist() == want if want else outcome.fault.kind == "out-of-bounds"


@pytest.mark.parametrize("name", ["expm1", "erfinv", "normcdff", "strlen"])
def test_a_kernel_named_as_a_library_function(name):
    text = script("B[0] = A[0]", A=1, B=1).replace("def main", f"def {name}")
    assert f" {name}_kernel(" in source_of(text, "cuda")


def test_preparing_twice_changes_nothing():
    body = 'S = T.alloc_buffer((1,), "bfloat16")\nS[0] = A[0] * A[1]\nA[0] = T.Select(not S[0] < A[1], S[0], A[0] * 0)'
    once = prepared(function_of(script(body, "bfloat16", A=2)))
    assert prepared(once) is once

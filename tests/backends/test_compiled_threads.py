"""Thread-bound kernels, in block form and lowered, as C and as CUDA."""

import re
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from support.compiled import assert_as_interpreted, function_of, run, sampled, source_of

from tirlint.backends import cuda, runners
from tirlint.backends.execution import FaultKind, Inputs, bind
from tirlint.backends.programs import Program
from tirlint.backends.samples import InputStyle
from tirlint.backends.tools import NVCC, gpu
from tirlint.errors import TirlintError
from tirlint.targets import target_named

KERNELS = {
    "block-form product with caches and virtual threads": """
        def main(A: T.Buffer((256, 256), "int32"), B: T.Buffer((16, 8), "int32"), C: T.Buffer((16, 8), "int32")):
            C_local = T.sblock_alloc_buffer((16, 8), "int32", scope="local")
            A_shared = T.sblock_alloc_buffer((256, 256), "int32", scope="shared")
            for b in T.thread_binding(2, thread="blockIdx.x"):
                for v in T.thread_binding(2, thread="vthread.x"):
                    for y in T.thread_binding(4, thread="threadIdx.y"):
                        for x in T.thread_binding(8, thread="threadIdx.x"):
                            for k_0 in range(2):
                                for f_y in T.thread_binding(4, thread="threadIdx.y"):
                                    for f_x in T.thread_binding(4, thread="threadIdx.x"):
                                        for lane in T.vectorized(4):
                                            with T.sblock("A_shared"):
                                                v0 = T.axis.spatial(256, b * 8 + (f_y * 16 + f_x * 4 + lane) // 8)
                                                v1 = T.axis.spatial(256, k_0 * 8 + (f_y * 16 + f_x * 4 + lane) % 8)
                                                A_shared[v0, v1] = A[v0, v1]
                                for k_1 in range(8):
                                    with T.sblock("C"):
                                        i = T.axis.spatial(16, b * 8 + v * 4 + y)
                                        j = T.axis.spatial(8, x)
                                        k = T.axis.reduce(16, k_0 * 8 + k_1)
                                        with T.init():
                                            C_local[i, j] = 0
                                        C_local[i, j] = C_local[i, j] + A_shared[i, k] * B[k, j]
                            with T.sblock("C_local"):
                                i = T.axis.spatial(16, b * 8 + v * 4 + y)
                                j = T.axis.spatial(8, x)
                                C[i, j] = C_local[i, j]
    """,
    "a cache that carries values between steps": """
        def main(A: T.Buffer((10, 4), "int32"), B: T.Buffer((8, 4), "int32")):
            S = T.sblock_alloc_buffer((10, 4), "int32", scope="shared")
            for x in T.thread_binding(4, thread="threadIdx.x"):
                for y in range(8):
                    for r in range(3):
                        with T.sblock("S"):
                            T.where(y < 1 or 2 <= r)
                            S[y + r, x] = A[y + r, x]
                    with T.sblock("B"):
                        B[y, x] = S[y, 3 - x] + S[y + 2, x]
    """,
    "two sums across threads, a tail, and a symbol": """
        def main(a: T.handle, B: T.Buffer((3, 12), "int32")):
            n = T.int32()
            A = T.match_buffer(a, (3, n), "int32")
            total = T.sblock_alloc_buffer((3,), "int32", scope="shared")
            most = T.sblock_alloc_buffer((3,), "int32", scope="shared")
            for b in T.thread_binding(3, thread="blockIdx.x"):
                for t in T.thread_binding(12, thread="threadIdx.x"):
                    for o in range((n + 11) // 12):
                        with T.sblock("sums"):
                            i = T.axis.spatial(3, b)
                            k = T.axis.reduce(n, o * 12 + t)
                            T.where(o * 12 + t < n)
                            with T.init():
                                total[i] = 5
                                most[i] = -2147483648
                            v0: T.let[T.int32] = total[i] + A[i, k]
                            v1: T.let[T.int32] = T.max(most[i], A[i, k])
                            total[i] = v0
                            most[i] = v1
                for t in T.thread_binding(12, thread="threadIdx.x"):
                    with T.sblock("B"):
                        B[b, t] = total[b] * t - most[b]
    """,
    "a sum across only some of the threads": """
        def main(A: T.Buffer((8,), "int32"), B: T.Buffer((8,), "int32")):
            total = T.sblock_alloc_buffer((1,), "int32", scope="shared")
            for b in T.thread_binding(1, thread="blockIdx.x"):
                for t in T.thread_binding(5, thread="threadIdx.x"):
                    with T.sblock("total"):
                        k = T.axis.reduce(5, t)
                        with T.init():
                            total[0] = 0
                        total[0] = total[0] + A[k]
                for t in T.thread_binding(8, thread="threadIdx.x"):
                    B[t] = A[t] - total[0]
    """,
    "an argmax across threads": """
        def main(A: T.Buffer((2, 8), "int32"), best: T.Buffer((2,), "int32"), place: T.Buffer((2,), "int32")):
            for b in T.thread_binding(2, thread="blockIdx.x"):
                for t in T.thread_binding(8, thread="threadIdx.x"):
                    with T.sblock("argmax"):
                        i, k = T.axis.remap("SR", [b, t])
                        with T.init():
                            best[i] = -2147483648
                            place[i] = -1
                        place[i] = T.Select(best[i] >= A[i, k], place[i], k)
                        best[i] = T.max(best[i], A[i, k])
    """,
    "one index that reaches another thread's element a step later": """
        def main(A: T.Buffer((8,), "int32"), B: T.Buffer((12,), "int32")):
            for b in T.thread_binding(1, thread="blockIdx.x"):
                S = T.alloc_buffer((12,), "int32", scope="shared")
                for t in T.thread_binding(12, thread="threadIdx.x"):
                    S[t] = 1
                for k in range(5):
                    for t in T.thread_binding(8, thread="threadIdx.x"):
                        S[t + k] = S[t + k] * 3 + A[t]
                for t in T.thread_binding(12, thread="threadIdx.x"):
                    B[t] = S[t]
    """,
    "a guard around a cooperative copy": """
        def main(A: T.Buffer((6,), "int32"), B: T.Buffer((6,), "int32")):
            for t in T.thread_binding(8, thread="threadIdx.x"):
                S = T.alloc_buffer((6,), "int32", scope="shared")
                if t < 6:
                    for k in range(2):
                        S[t] = A[t] + k
                        B[t] = B[t] + S[5 - t]
    """,
    "shuffles, barriers in a loop, and dynamic shared memory": """
        def main(A: T.Buffer((2, 64), "int32"), B: T.Buffer((2, 64), "int32")):
            b = T.launch_thread("blockIdx.x", 2)
            S = T.alloc_buffer((64,), "int32", scope="shared.dyn")
            r = T.alloc_local((1,), "int32")
            t = T.launch_thread("threadIdx.x", 64)
            first: T.let[T.int32] = A[b, t]
            r[0] = first
            for step in range(3):
                r[0] = r[0] + T.tvm_warp_shuffle_down(T.tvm_warp_activemask(), r[0], step + 1, 32, 32)
                T.tvm_storage_sync("shared")
                S[t] = r[0] - T.tvm_warp_shuffle(T.tvm_warp_activemask(), r[0], 5, 32, 32)
                T.tvm_storage_sync("shared")
                r[0] = S[63 - t] + T.tvm_warp_shuffle_xor(T.tvm_warp_activemask(), first, 1, 32, 32)
            B[b, t] = r[0] + first
    """,
    "a barrier in a loop whose length is loaded": """
        def main(A: T.Buffer((4,), "int32"), B: T.Buffer((4,), "int32")):
            S = T.alloc_shared((4,), "int32")
            t = T.launch_thread("threadIdx.x", 4)
            for step in range(A[0] % 3 + 1):
                S[t] = A[t] + B[t]
                T.tvm_storage_sync("shared")
                B[t] = S[(t + 1) % 4]
                T.tvm_storage_sync("shared")
    """,
    "tvm_thread_allreduce": """
        def main(A: T.Buffer((3, 10), "int32"), B: T.Buffer((3, 10), "int32")):
            y = T.launch_thread("threadIdx.y", 3)
            x = T.launch_thread("threadIdx.x", 10)
            r = T.alloc_local((1,), "int32")
            with T.attr(T.comm_reducer(lambda x0, y0: T.max(x0, y0), [-2147483648]), "reduce_scope", T.reinterpret("handle", T.uint64(0))):
                T.tvm_thread_allreduce(T.uint32(1), A[y, x], T.bool(True), r[0], x)
            B[y, x] = r[0]
    """,
    "every thread stores a shared total to itself": """
        def main(A: T.Buffer((8,), "int32"), B: T.Buffer((8,), "int32")):
            total = T.alloc_shared((1,), "int32")
            t = T.launch_thread("threadIdx.x", 8)
            if t == 0:
                total[0] = A[0] + A[7]
            T.tvm_storage_sync("shared")
            total[0] = total[0]
            B[t] = A[t] - total[0]
    """,
    "several kernels, host statements and half floats": """
        def main(a: T.handle, b: T.handle):
            n = T.int64()
            A = T.match_buffer(a, (n * 8,), "float16")
            B = T.match_buffer(b, (n * 8,), "float16")
            S = T.alloc_buffer((n * 8,), "float16")
            for repeat in range(2):
                with T.launch_thread("blockIdx.x", n) as i:
                    S[i * 8:i * 8 + 8] = A[i * 8:i * 8 + 8] * T.Broadcast(T.float16(0.3), 8) + B[i * 8:i * 8 + 8]
                S[1] = T.max(S[0], S[2])
                with T.launch_thread("threadIdx.x", n * 8) as i:
                    B[i] = S[n * 8 - 1 - i]
    """,
}

EXCHANGE = """
    def main(A: T.Buffer((8,), "int32"), B: T.Buffer((8,), "int32")):
        S = T.alloc_shared((8,), "int32")
        t = T.launch_thread("threadIdx.x", 8)
        S[t] = A[t]
        if t < {arriving}:
            T.tvm_storage_sync("shared")
        B[{target}] = S[{source}]
"""


def need_nvcc():
    return NVCC.find() or pytest.skip("nvcc is missing")


def need_host_runner():
    if gpu():
        pytest.skip("a GPU runs the source with no checks")


@pytest.mark.parametrize("backend", ["c", "cuda"])
@pytest.mark.parametrize("name", KERNELS)
def test_agrees_with_the_interpreter(name, backend):
    assert_as_interpreted(sampled(KERNELS[name], n=29), backend)


def test_the_printed_cuda_runs_unchanged():
    text = KERNELS["shuffles, barriers in a loop, and dynamic shared memory"]
    assert_as_interpreted(sampled(text), "cuda", checked=False)


def test_block_form_caches_are_compacted_and_synchronized():
    source = source_of(KERNELS["block-form product with caches and virtual threads"], "cuda")
    assert "__shared__ __align__(16) int32_t A_shared[64];" in source
    assert "int32_t C_local[1];" in source
    assert "*(i32x4 *)&A_shared[" in source
    assert source.count("__syncthreads();") == 2


@pytest.mark.parametrize("backend", ["c", "cuda"])
def test_a_divergent_barrier_is_reported(backend):
    need_host_runner()
    fault = run(sampled(EXCHANGE.format(arriving=5, target="t", source="t")), backend).fault
    assert fault.kind is FaultKind.DIVERGENT_BARRIER


@pytest.mark.parametrize(("arriving", "target", "buffer"), [(0, "t", "S"), (8, "t // 2", "B")])
def test_a_race_is_reported(arriving, target, buffer):
    need_host_runner()
    fault = run(
        sampled(EXCHANGE.format(arriving=arriving, target=target, source="7 - t")), "cuda"
    ).fault
    assert fault.kind is FaultKind.RACE
    assert f"`{buffer}`" in fault.message


@pytest.mark.parametrize("backend", ["interp", "cuda"])
def test_storing_the_same_value_still_races_with_storing_another(backend):
    need_host_runner()
    text = """
        def main(B: T.Buffer((1,), "int32")):
            t = T.launch_thread("threadIdx.x", 2)
            B[0] = t * 7
    """
    zeros = bind(function_of(text), Inputs())
    assert run(zeros, backend).fault.kind is FaultKind.RACE


def test_blocks_race_on_global_memory():
    need_host_runner()
    text = """
        def main(A: T.Buffer((4,), "int32"), B: T.Buffer((1,), "int32")):
            b = T.launch_thread("blockIdx.x", 4)
            B[0] = B[0] + A[b]
    """
    assert run(sampled(text), "cuda").fault.kind is FaultKind.RACE


def test_tensor_core_intrinsics_cannot_run():
    text = """
        def main(A: T.Buffer((256,), "float16")):
            t = T.launch_thread("threadIdx.x", 32)
            T.tvm_fill_fragment(A.data, 16, 16, 16, 0, T.float32(0.0))
    """
    with pytest.raises(TirlintError, match=r"cannot run the tensor-core .* `tvm_fill_fragment`"):
        source_of(text, "cuda")


def test_auto_chooses_cuda_only_for_threads():
    assert runners.chosen("auto", function_of(KERNELS["tvm_thread_allreduce"])) == "cuda"
    assert (
        runners.chosen("auto", function_of('def f(A: T.Buffer((1,), "int32")):\n    A[0] = 1'))
        == "c"
    )


def test_nvcc_compiles_every_kernel(tmp_path):
    nvcc, path = need_nvcc(), tmp_path / "all.cu"
    sources = [
        source_of(text.replace("def main", f"def k{n}"), "cuda")
        for n, text in enumerate(KERNELS.values())
    ]
    headers = "#include <cuda_fp16.h>\n#include <math.h>\n#include <stdint.h>\n"
    path.write_text(headers + "".join(f"namespace n{n} {{\n{s}}}\n" for n, s in enumerate(sources)))
    subprocess.run([nvcc, "-arch=sm_80", "-c", path, "-o", tmp_path / "all.o"], check=True)


def test_the_program_that_a_gpu_would_run_builds(monkeypatch):
    need_nvcc()
    monkeypatch.setattr("tirlint.backends.tools.gpu", lambda: "a GPU")
    toolchain = cuda.toolchain(target_named("host"), timing=True)
    flags = tuple(flag.replace("native", "sm_80") for flag in toolchain.compiler)
    source = runners.emit(
        function_of(KERNELS["several kernels, host statements and half floats"]), "cuda"
    )
    assert (
        Program(source, replace(toolchain, compiler=flags), ()).toolchain.runner == "CUDA on a GPU"
    )


def test_figures_come_from_nvcc():
    need_nvcc()
    source = runners.emit(
        function_of(EXCHANGE.format(arriving=8, target="t", source="7 - t")), "cuda"
    )
    figures = cuda.figures(source, target_named("host"))
    assert figures["static shared bytes"] == 32
    assert 0 < figures["registers"] < 32


@pytest.mark.skipif(not gpu(), reason="there is no GPU")
def test_a_gpu_runs_and_times_it():
    binding = sampled(KERNELS["tvm_thread_allreduce"], InputStyle.SMALL)
    outcome, seconds = runners.program(binding, "cuda", runners.RunOptions(), timing=True).run(
        binding, 60, 0.01
    )
    assert re.search(re.escape(gpu()), outcome.runner)
    assert 0 < seconds < 1
    np.testing.assert_array_equal(outcome.outputs["B"], runners.run(binding, "interp").outputs["B"])

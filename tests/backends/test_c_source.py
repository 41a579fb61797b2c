"""The C back end: statements, memory and vectors, and what the printed source is like."""

import re
import subprocess

import numpy as np
import pytest
from support import tools
from support.compiled import assert_as_interpreted, function_of, run, sampled, source_of

from tirlint import ir
from tirlint.backends import runners
from tirlint.backends.emitter.names import function_name, identifier
from tirlint.backends.execution import Inputs, bind
from tirlint.backends.samples import InputStyle
from tirlint.targets import target_named

KERNELS = {
    "negative dividends": """
        def main(A: T.Buffer((7,), "int32"), B: T.Buffer((20,), "int32")):
            for i in range(20):
                B[i] = A[(i - 9) % 7] + A[(i - 9) // 3 + 3] + A[i // 3]
    """,
    "control flow": """
        def main(A: T.Buffer((16,), "int32"), B: T.Buffer((16,), "int32")):
            n: T.int32 = 0
            while n < 9:
                if n % 2 == 0:
                    B[n] = A[n]
                elif n == 3:
                    B[n] = 7
                else:
                    B[n] = B[n - 1]
                n = n + 1
            for i in range(10, 16, 2):
                B[i] = i
    """,
    "views of other types": """
        def main(A: T.Buffer((16,), "int32"), B: T.Buffer((4, 4), "int32")):
            S = T.alloc_buffer((16,), "int32", scope="local")
            bytes = T.decl_buffer((8, 8), "uint8", data=S.data)
            V = T.decl_buffer((4,), "int32x4", data=S.data)
            row = T.decl_buffer((4,), "int32", data=B.data, elem_offset=8)
            V[0:4] = A[0:16]
            bytes[1, 2] = T.uint8(77)
            row[0:4] = V[0]
            B[0, 1] = S[2]
    """,
    "vectors that overlap, scatter and shuffle": """
        def main(A: T.Buffer((64,), "int32"), B: T.Buffer((64,), "int32"), C: T.Buffer((64,), "int8")):
            A[1:33] = A[0:32]
            B[0:32:2] = A[T.Ramp(40, -1, 16)] + T.Ramp(0, 3, 16)
            v: T.let[T.int32x16] = A[7:23]
            B[32:40] = T.Shuffle([v], [15, 0, 3, 3, 9, 8, 1, 2])
            B[40:44] = T.Broadcast(T.Shuffle([v], [11]), 4)
            B[44:49] = A[T.Ramp(0, 7, 5) % T.Broadcast(4, 5)]
            C[0:64] = T.reinterpret("int8x64", v)
            B.vstore([T.Ramp(60, 1, 8)], A.vload([T.Ramp(60, 1, 8)], predicate=T.Ramp(60, 1, 8) < T.Broadcast(64, 8)), predicate=T.Ramp(60, 1, 8) < T.Broadcast(64, 8))
    """,
    "vectorized loops that do and do not suit": """
        def main(A: T.Buffer((64,), "int32"), B: T.Buffer((3, 64), "int32")):
            for o in range(4):
                for i in T.vectorized(14):
                    t: T.let[T.int32] = A[o * 14 + i] * i
                    B[0, o * 14 + i] = T.if_then_else(o < 2, t, T.max(t, A[i * 2]))
            for o in range(4):
                for i in T.vectorized(16):
                    if o * 16 + i < 61:
                        B[1, o * 16 + i] = A[o * 16 + i + 3]
            for i in T.vectorized(8):
                B[2, i] = T.if_then_else(1 <= i, A[i - 1], 0)
    """,
    "a parallel loop with a full-size cache": """
        def main(A: T.Buffer((8, 34), "int32"), B: T.Buffer((8, 32), "int32")):
            P = T.sblock_alloc_buffer((8, 34), "int32")
            for y in T.parallel(8):
                for x in range(34):
                    with T.sblock("P"):
                        vy, vx = T.axis.remap("SS", [y, x])
                        P[vy, vx] = A[vy, vx] * 3
                for x, k in T.grid(32, 3):
                    with T.sblock("B"):
                        vy, vx, vk = T.axis.remap("SSR", [y, x, k])
                        with T.init():
                            B[vy, vx] = 0
                        B[vy, vx] = B[vy, vx] + P[vy, vx + vk]
    """,
    "scratch too large for a stack": """
        def main(A: T.Buffer((4,), "int32"), B: T.Buffer((4,), "int32")):
            for i in range(4):
                S = T.alloc_buffer((4000000,), "int32", scope="local")
                S[i * 1000000] = A[i]
                B[i] = S[i * 1000000]
    """,
}

REGISTER_TILE = """
    def tile(A: T.Buffer((4, 64), "float32"), B: T.Buffer((64, 16), "float32"), C: T.Buffer((4, 16), "float32")):
        T.func_attr({"tirx.noalias": True})
        sums = T.alloc_local((4, 16), "float32")
        for i in T.unroll(4):
            for j in T.vectorized(16):
                sums[i, j] = T.float32(0.0)
        for k in range(64):
            for i in T.unroll(4):
                for j in T.vectorized(16):
                    sums[i, j] = sums[i, j] + A[i, k] * B[k, j]
        for i in T.unroll(4):
            for j in T.vectorized(16):
                C[i, j] = sums[i, j]
"""


@pytest.mark.parametrize("checked", [True, False])
@pytest.mark.parametrize("name", KERNELS)
def test_agrees_with_the_interpreter(name, checked):
    assert_as_interpreted(sampled(KERNELS[name]), checked=checked)


@pytest.mark.parametrize("compiler", [("gcc",), ("clang", "clang-19")], ids=["gcc", "clang"])
def test_source_compiles_without_warnings(compiler, tmp_path):
    sources = [tmp_path / f"{number}.c" for number in range(len(KERNELS))]
    for path, text in zip(sources, KERNELS.values(), strict=True):
        path.write_text(source_of(text, target="sse2"))
    flags = ["-fsyntax-only", "-Wall", "-Werror", "-Wno-psabi"]
    subprocess.run([tools.need(*compiler), *flags, *sources], check=True)


@pytest.mark.parametrize("compiler", [("gcc",), ("clang", "clang-19")], ids=["gcc", "clang"])
def test_a_register_tile_is_fused_and_never_spilled(compiler):
    if target_named("host").is_arm:
        pytest.skip("it reads x86 assembly")
    command = [tools.need(*compiler), "-O3", "-march=haswell", "-S", "-xc", "-", "-o", "-"]
    done = subprocess.run(
        command, input=source_of(REGISTER_TILE), capture_output=True, text=True, check=True
    )
    assert len(re.findall(r"vfmadd\w+ps.*ymm", done.stdout)) >= 8
    assert not re.search(r"ymm.*\(%r[sb]p\)|\(%r[sb]p\).*ymm", done.stdout)


def test_a_whole_avx512_register_is_one_instruction():
    if target_named("host").is_arm:
        pytest.skip("it reads x86 assembly")
    text = 'def main(A: T.Buffer((128,), "int8")):\n    A[0:64] = T.max(A[0:64], A[64:128])'
    command = [tools.need("gcc"), "-O3", "-march=icelake-server", "-S", "-xc", "-", "-o", "-"]
    source = source_of(text, target="avx512")
    done = subprocess.run(command, input=source, capture_output=True, text=True, check=True)
    assert re.search("vpmaxsb.*zmm", done.stdout)


def test_a_narrow_tail_leaves_the_other_stores_wide():
    source = source_of("""
        def main(A: T.Buffer((18,), "float32"), B: T.Buffer((18,), "float32")):
            S = T.alloc_local((18,), "float32")
            S[0:16] = A[0:16]
            S[16:18] = A[16:18]
            B[0:18] = S[0:18]
    """)
    assert re.findall(r"store_(\w+)\(&S", source) == ["f32x8", "f32x8", "f32x2"]


def test_restrict_needs_noalias():
    assert "const float *restrict A" in source_of(REGISTER_TILE)
    assert "restrict" not in source_of(KERNELS["negative dividends"])


def test_division_is_plain_only_where_the_dividend_is_not_negative():
    source = source_of(KERNELS["negative dividends"])
    assert "A[i / 3]" in source
    assert "floormod_i32(i - 9, 7)" in source


def test_parallel_iterations_get_their_own_cache():
    text = KERNELS["a parallel loop with a full-size cache"]
    assert re.search(r"omp parallel for\n.*\n.*for .* y.*\n.*int32_t P\[34\];", source_of(text))
    binding, options = sampled(text), runners.RunOptions(threads=3)
    outcome, _ = runners.program(binding, "c", options, timing=True).run(binding, 60)
    np.testing.assert_array_equal(outcome.outputs["B"], runners.run(binding, "interp").outputs["B"])


def test_a_fragment_takes_its_buffers_in_order_of_first_mention():
    source = source_of("""
        allocate out[float32 * 8]
        allocate tmp[float32 * 8]
        for (i, 0, 8) {
          tmp[i] = (data[i]*weights.local[(i + n)])
        }
        for (i, 0, 8) {
          out[i] = tmp[i]
        }
    """)
    head = " ".join(source[source.index("\nvoid ") : source.index(") {")].split())
    assert head.endswith(
        "float *restrict out, const float *data, const float *weights_local, int32_t n"
    )


def test_expressions_as_deep_as_tvm_prints():
    total = " + ".join(f"A[{i % 7}]" for i in range(1500))
    text = (
        f'def main(A: T.Buffer((7,), "float32"), B: T.Buffer((1,), "float32")):\n    B[0] = {total}'
    )
    assert_as_interpreted(sampled(text, InputStyle.SMALL), checked=False)


NAMES = ["int", "for", "a.b", "a$b", "a_b", 'x"; abort(); "', "*/", "9", "NAN", "expf", "i8x16", "add_i32", "\\", "é", "", "status", "threadIdx"]  # fmt: skip


@pytest.mark.parametrize("backend", ["c", "cuda"])
def test_names_never_become_code(backend):
    one, zero = ir.Const(1, ir.INT32), ir.Const(0, ir.INT32)
    buffers = [ir.Buffer(name, ir.INT32, (one,), ir.Origin.PARAMETER) for name in NAMES]
    body = [
        ir.Store(b, (zero,), ir.Binary(ir.Op.ADD, ir.Load(b, (zero,), ir.INT32), one, ir.INT32))
        for b in buffers
    ]
    function = ir.Function("f\n#error */ \\", tuple(buffers), tuple(body))
    outcome = run(bind(function, Inputs()), backend)
    assert [array.tolist() for array in outcome.outputs.values()] == [[1]] * len(NAMES)
    assert "\n#error" not in runners.emit(function, backend).text


def test_ordinary_names_are_kept():
    names = ["A", "i0", "f1_i2", "v_i0", "T_add", "cse_v1", "gamma", "A_1", "ax0_ax1_fused"]
    assert list(map(identifier, names)) == names
    assert list(map(function_name, ["main", "exp", "div", "conv"])) == [
        "main_kernel",
        "exp_kernel",
        "div_kernel",
        "conv",
    ]


def test_symbols_are_solved_and_passed():
    function = function_of("""
        def main(a: T.handle, b: T.handle, scale: T.float32):
            n = T.int64()
            A = T.match_buffer(a, (n, 2), "float32")
            B = T.match_buffer(b, (n * 2,), "float32")
            S = T.alloc_buffer((n, 2), "float32")
            for i, j in T.grid(n, 2):
                S[i, j] = A[i, j] * scale
            for i in range(n * 2):
                B[i] = S[i % n, i // n]
    """)
    for rows in (0, 5):
        data = np.arange(rows * 2, dtype="float32").reshape(rows, 2)
        outcome = run(bind(function, Inputs({"A": data}, {"scale": 0.5})))
        np.testing.assert_array_equal(outcome.outputs["B"], data.T.ravel() / 2)

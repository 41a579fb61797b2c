"""`verify --prove` on each kind of schedule, at sizes that no run could reach."""

import json

import pytest
from click.testing import CliRunner
from support.kernels import script

import tirlint
from tirlint.cli import main

N = 30_000


def kernel(body, dtype="float32", **shapes):
    def declared(name, shape):
        return f'{name}: T.Buffer({shape if isinstance(shape, tuple) else (shape,)}, "{dtype}")'

    parameters = ", ".join(declared(*each) for each in shapes.items())
    lines = script(body).split("\n")
    at = next(n for n, line in enumerate(lines) if line.startswith("def "))
    symbols = sorted({x for shape in shapes.values() for x in "nm" if f"'{x}'" in repr(shape)})
    sizes = [f"    {symbol} = T.int32()" for symbol in symbols]
    return "\n".join([*lines[:at], f"def main({parameters}):", *sizes, *lines[at + 1 :]])


def status(old, new, **options):
    return tirlint.prove(old, new, **options).status


def product(body, dtype="float32"):
    return kernel(body, dtype, A=(N, 1001), B=(1001, N), C=(N, N))


PRODUCT = f"""
    for i, j in T.grid({N}, {N}):
        C[i, j] = 0
        for k in range(1001):
            C[i, j] = C[i, j] + A[i, k] * B[k, j]
    """
TILED = f"""
    for io, jo in T.grid({N // 2}, {N // 4}):
        R = T.alloc_buffer((2,), "float32x4", scope="local")
        R[0] = T.Broadcast(T.float32(0), 4)
        R[1] = T.Broadcast(T.float32(0), 4)
        for ko, ki in T.grid(126, 8):
            k: T.let[T.int32] = ko * 8 + ki
            if k < 1001:
                R[0] = R[0] + B[k, jo * 4:jo * 4 + 4] * T.Broadcast(A[io * 2, k], 4)
                R[1] = R[1] + T.Broadcast(A[io * 2 + 1, k], 4) * B[k, jo * 4:jo * 4 + 4]
        for ii in range(2):
            C[io * 2 + ii, jo * 4:jo * 4 + 4] = R[ii]
    """
PADDED = f"""
    for i, j in T.grid({N}, {N}):
        C[i, j] = 0
        for k in range(1008):
            a: T.let[T.float32] = T.if_then_else(k < 1001, A[i, k], T.float32(0))
            C[i, j] = C[i, j] + a * T.if_then_else(k < 1001, B[k, j], T.float32(0))
    """
BACKWARDS = PRODUCT.replace("A[i, k] * B[k, j]", "A[i, 1000 - k] * B[1000 - k, j]")


@pytest.mark.parametrize("new", [TILED, PADDED])
def test_tiles_tails_registers_vectors_and_padding_are_seen_through(new):
    assert status(product(PRODUCT), product(new)) == "proved"
    assert status(product(new), product(PRODUCT)) == "proved"


def test_a_refutation_names_the_cell_and_what_it_lacks():
    wrong = TILED.replace("if k < 1001", "if k < 1001 and (k != 700 or io != 4321 or jo != 9)")
    [found] = tirlint.prove(product(PRODUCT), product(wrong)).functions
    assert found.failure.message.startswith("`C[8642, 3")
    assert found.failure.cause == "only OLD computes it from `A[8642, 700]` and 1 more"
    assert "too large to run" in found.unchecked[0]


def test_only_a_sum_of_integers_may_be_reordered_unasked():
    assert status(product(PRODUCT, "int8"), product(BACKWARDS, "int8")) == "proved"
    assert status(product(PRODUCT), product(BACKWARDS)) == "refuted"
    assert status(product(PRODUCT), product(BACKWARDS), reassociate=True) == "proved"


def rows(body, dtype="float32"):
    return kernel(body, dtype, A=(N, 256), B=N)


ROW_SUM = f"""
    for i in range({N}):
        B[i] = 0
        for k in range(256):
            B[i] = B[i] + A[i, k]
    """
PARTIAL_SUMS = f"""
    P = T.alloc_buffer((16,), "int32")
    for i in range({N}):
        for ko, ki in T.grid(16, 16):
            if ko == 0:
                P[ki] = 0
            P[ki] = P[ki] + A[i, ko * 16 + ki]
        B[i] = 0
        for ki in range(16):
            B[i] = B[i] + P[ki]
    """


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (("", ""), "proved"),
        (("+ P[ki]\n", "+ P[ki // 2 * 2]\n"), "refuted"),
        (("+ P[ki]\n", "+ P[ki] + P[ki]\n"), "refuted"),
        (("ko * 16 + ki]", "T.min(ko * 16 + ki, 254)]"), "refuted"),
    ],
)
def test_each_term_of_a_regrouped_sum_counts_once(edit, expected):
    assert status(rows(ROW_SUM, "int32"), rows(PARTIAL_SUMS.replace(*edit), "int32")) == expected


def across_threads(steps):
    return f"""
    i = T.launch_thread("blockIdx.x", {N})
    own = T.alloc_buffer((1,), "float32", scope="local")
    other = T.alloc_buffer((1,), "float32", scope="local")
    tx = T.launch_thread("threadIdx.x", 32)
    own[0] = 0
    for k in range(8):
        own[0] = own[0] + A[i, k * 32 + tx]
    {steps}
    if tx == 0:
        B[i] = own[0]
    """


def shuffles(name, *distances):
    call = f"T.tvm_warp_shuffle_{name}(T.uint32(4294967295), own[0], {{}}, 32, 32)"
    step = f"other[0] = {call}\n    own[0] = own[0] + other[0]"
    return across_threads("\n    ".join(map(step.format, distances)))


ALL_REDUCE = across_threads(
    'with T.attr(T.comm_reducer(lambda x, y: x + y, [T.float32(0)]), "reduce_scope", 0):\n'
    "        T.tvm_thread_allreduce(T.uint32(1), own[0], T.bool(True), own[0], tx)"
)
REDUCING_BLOCK = f"""
    for i in T.thread_binding({N}, thread="blockIdx.x"):
        for tx in T.thread_binding(256, thread="threadIdx.x"):
            with T.sblock("B"):
                vi, vk = T.axis.remap("SR", [i, tx])
                with T.init():
                    B[vi] = T.float32(0)
                B[vi] = B[vi] + A[vi, vk]
    """


@pytest.mark.parametrize("new", [shuffles("down", 16, 8, 4, 2, 1), ALL_REDUCE, REDUCING_BLOCK])
def test_a_reduction_across_threads_reorders_its_sum(new):
    assert status(rows(ROW_SUM), rows(new), reassociate=True) == "proved"
    assert status(rows(ROW_SUM), rows(new)) != "proved"


def test_a_missing_step_of_a_butterfly_is_refuted():
    assert status(rows(ROW_SUM), rows(shuffles("xor", 16, 8, 2, 1)), reassociate=True) == "refuted"


SOFTMAX_FIRST = f"""
    S = T.alloc_buffer((1,), "float32")
    for i in range({N}):
        S[0] = 0
        for k in range(256):
            S[0] = S[0] + T.exp(A[i, k] - A[i, 0])
        B[i] = 0
        for k in range(256):
            B[i] = B[i] + T.exp(A[i, k] - A[i, 0]) / S[0] * A[i, k]
    """
SOFTMAX_LATE = SOFTMAX_FIRST.replace(" / S[0]", "").rstrip() + "\n        B[i] = B[i] / S[0]\n"
SCALED_INSIDE = ROW_SUM.replace("+ A[i, k]", "+ A[i, k] * T.float32(0.25)")
SCALED_AFTER = ROW_SUM.rstrip() + "\n        B[i] = B[i] / T.float32(4)\n"


def cellwise(value, dtype="float32"):
    return rows(f"for i in range({N}):\n    B[i] = {value}", dtype)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (rows(SOFTMAX_FIRST), rows(SOFTMAX_LATE)),
        (rows(SCALED_INSIDE), rows(SCALED_AFTER)),
        (cellwise("T.exp(A[i, 0] - A[i, 1])"), cellwise("T.exp(A[i, 0]) / T.exp(A[i, 1])")),
        (cellwise("T.sigmoid(A[i, 0])"), cellwise("T.exp(A[i, 0]) / (T.exp(A[i, 0]) + 1)")),
    ],
    ids=["softmax", "scale", "exp", "sigmoid"],
)
def test_identities_of_real_numbers_need_the_flag(old, new):
    assert status(old, new, reassociate=True) == "proved"
    assert status(old, new) != "proved"


def test_a_wrong_identity_is_refuted_as_real_numbers_too():
    wrong = SCALED_AFTER.replace("float32(4)", "float32(4.0001)")
    assert status(rows(SCALED_INSIDE), rows(wrong), reassociate=True) == "refuted"


@pytest.mark.parametrize(
    ("old", "new", "dtype", "equal"),
    [
        ("(A[i, 0] + A[i, 1]) * A[i, 2]", "A[i, 2] * A[i, 1] + A[i, 0] * A[i, 2]", "int32", True),
        ("A[i, 0] * T.int8(64) * T.int8(4)", "T.int8(0)", "int8", True),
        ("A[i, 0] * 4 // 4", "A[i, 0]", "int32", False),
        ("T.max(A[i, 0], A[i, 1])", "T.max(A[i, 1], A[i, 0])", "int32", True),
        ("T.max(A[i, 0], A[i, 1])", "T.max(A[i, 1], A[i, 0])", "float32", False),
        ('T.Cast("int32", T.Cast("uint8", i) * T.uint8(2))', "i % 256 * 2", "int32", False),
        ("i * 100000 // 100000", "i", "int32", False),
        ("A[i, A[i, 0]]", "A[i, A[i, 0] + 0 * i]", "int32", True),
        ("T.if_then_else(A[i, 1] > 0, A[i, A[i, 0]], 0)", "T.Select(A[i, 1] > 0, A[i, A[i, 0]], 0)", "int32", False),
        ("A[i, 0]", "A[i, 0] + A[i, 1] // A[i, 2] * 0", "int32", False),
    ],
)  # fmt: skip
def test_values_wrap_and_new_risks_no_new_fault(old, new, dtype, equal):
    assert (status(cellwise(old, dtype), cellwise(new, dtype)) == "proved") == equal


def test_packed_weights_are_unpacked_alike_by_lanes():
    unpacked = f"""
    for i, k in T.grid({N}, 8):
        B[i, k] = A[i] >> T.Cast("uint32", k) * T.uint32(4) & T.uint32(15)
    """
    by_lanes = f"""
    for i in range({N}):
        B[i, 0:8] = T.Broadcast(A[i], 8) >> T.Ramp(T.uint32(0), T.uint32(4), 8) & T.Broadcast(T.uint32(15), 8)
    """
    old, new = (kernel(body, "uint32", A=N, B=(N, 8)) for body in (unpacked, by_lanes))
    assert status(old, new) == "proved"
    assert status(old, new.replace("T.uint32(4), 8", "T.uint32(3), 8")) == "refuted"


def test_a_transposed_convolution_equals_its_fix_unless_floats_are_strict():
    body = f"""
    S = T.alloc_buffer(({2 * N + 3},), "float32")
    for x in range({2 * N + 3}):
        S[x] = T.if_then_else(2 <= x and x <= {2 * N} and x % 2 == 0, A[x // 2 - 1], T.float32(0))
    for x in range({2 * N}):
        B[x] = 0
        for k in range(4):
            B[x] = B[x] + S[x + k] * W[k]
    """
    old = kernel(body, A=N, W=4, B=2 * N)
    assert status(old, tirlint.fix(old)) == "proved"
    assert status(old, tirlint.fix(old), strict_float=True) != "proved"


def grid(body):
    return kernel(body, A=("n", "m"), B=("n", "m"), C=("m",))


BIAS = "for i, j in T.grid(n, m):\n    B[i, j] = A[i, j] + C[j]"
FLAT = """
    A_1 = T.decl_buffer((n * m,), data=A.data)
    B_1 = T.decl_buffer((n * m,), data=B.data)
    """
STRIDED = FLAT + "for i, j in T.grid(n, m):\n        B_1[i * m + j] = A_1[i * m + j] + C[j]"
LAUNCHED = (
    FLAT
    + """bx = T.launch_thread("blockIdx.x", (n * m + 255) // 256)
    tx = T.launch_thread("threadIdx.x", 256)
    if bx * 256 + tx < n * m:
        B_1[bx * 256 + tx] = A_1[bx * 256 + tx] + C[(bx * 256 + tx) % m]
    """
)


FUSED = (
    FLAT
    + """count: T.let[T.int32] = n * m
    for f in range(count):
        j: T.let[T.int32] = f % m
        B_1[f] = A_1[f] + C[j]
    """
)
STAGED = (
    FLAT
    + """S = T.alloc_buffer((n * m,), "float32")
    for i, j in T.grid(n, m):
        S[i * m + j] = A_1[i * m + j]
    for j, i in T.grid(m, n):
        B_1[i * m + j] = S[i * m + j] + C[j]
    """
)


@pytest.mark.parametrize("new", [STRIDED, LAUNCHED, STAGED, FUSED])
def test_symbolic_strides_and_fused_extents_are_seen_through(new):
    [found] = tirlint.prove(grid(BIAS), grid(new)).functions
    assert "for all inputs and all values of n, m" in found.proved[0]
    assert status(grid(BIAS), grid(new.replace("% m", "% n").replace("C[j]", "C[0]"))) != "proved"


def test_an_output_of_symbolic_rows_that_new_never_writes_is_refuted():
    assert status(grid(BIAS), grid("T.evaluate(0)")) == "refuted"


def line(body):
    return kernel(body, A=("n",), B=("n",))


COPY = line("for i in range(n):\n    B[i] = A[i]")


def test_a_counterexample_is_small_and_is_confirmed_by_a_run():
    whole_tiles = line("for o, i in T.grid(n // 8, 8):\n    B[o * 8 + i] = A[o * 8 + i]")
    [found] = tirlint.prove(COPY, whole_tiles).functions
    assert found.failure.symbols["n"] % 8
    assert found.runners == ("interpreter",)
    assert status(COPY, whole_tiles, sizes={"n": 64}) == "proved"


def test_new_stays_in_bounds_wherever_old_does():
    unguarded = line("for o, i in T.grid((n + 7) // 8, 8):\n    B[o * 8 + i] = A[o * 8 + i]")
    assert tirlint.prove(COPY, unguarded).functions[0].failure.kind == "out-of-bounds"
    [found] = tirlint.prove(unguarded, COPY).functions
    assert found.status == "proved"
    assert any("% 8" in sentence and "OLD faults" in sentence for sentence in found.assumptions)


def test_an_index_that_overflows_far_sooner_is_not_proved():
    assert status(COPY, line("for i in range(n):\n    B[i] = A[i * 64 // 64]")) == "unknown"


EXCHANGE = """
    bx = T.launch_thread("blockIdx.x", 1000000)
    S = T.alloc_buffer((64,), "float32", scope="shared")
    tx = T.launch_thread("threadIdx.x", 64)
    T.tvm_storage_sync("shared")
    S[tx] = A[bx, tx]
    T.tvm_storage_sync("shared")
    B[bx, tx] = S[63 - tx]
    """


def test_equal_values_do_not_excuse_a_lost_barrier():
    def flipping(body):
        return kernel(body, A=(1000000, 64), B=(1000000, 64))

    old = flipping("for i, j in T.grid(1000000, 64):\n    B[i, j] = A[i, 63 - j]")
    assert status(old, flipping(EXCHANGE)) == "proved"
    lost = EXCHANGE.replace('tx]\n    T.tvm_storage_sync("shared")', "tx]")
    assert tirlint.prove(old, flipping(lost)).functions[0].failure.kind == "race"


def test_a_ring_equals_its_window():
    old = f"for i in range({N - 2}):\n    B[i] = A[i, 0] * A[i + 1, 0] - A[i + 2, 0]"
    ring = f"""
    R = T.alloc_buffer((3,), "float32")
    for i, r in T.grid({N - 2}, 3):
        if i == 0 or r == 2:
            R[(i + r) % 3] = A[i + r, 0]
        if r == 2:
            B[i] = R[i % 3] * R[(i + 1) % 3] - R[(i + 2) % 3]
    """
    assert status(rows(old), rows(ring)) == "proved"
    assert status(rows(old), rows(ring.replace("i == 0 or ", ""))) == "refuted"


def test_a_branch_on_data_equals_its_select():
    branch = f"for i in range({N}):\n    if A[i, 0] > 0:\n        B[i] = A[i, 1]"
    assert status(rows(branch), cellwise("T.if_then_else(A[i, 0] > 0, A[i, 1], B[i])")) == "proved"
    assert status(rows(branch), cellwise("A[i, 1]")) == "refuted"


WHILE = line("j: T.int32 = 0\nwhile j < n:\n    B[j] = A[j]\n    j = j + 1")


@pytest.fixture
def verify(tmp_path):
    def run(old, new, *options):
        (tmp_path / "old.tir").write_text(old)
        (tmp_path / "new.tir").write_text(new)
        paths = [str(tmp_path / name) for name in ("old.tir", "new.tir")]
        return CliRunner().invoke(main, ["verify", *paths, *options])

    return run


def test_the_command_says_which_method_decided(verify):
    def method(new, *options):
        [found] = json.loads(verify(COPY, new, "--output-format", "json", *options).output)[
            "functions"
        ]
        assert found["same"]
        return found["method"]

    assert (method(COPY), method(COPY, "--backend", "interp"), method(WHILE)) == (
        "proof",
        "test",
        "test",
    )
    assert "not proved: in NEW, there is a `while` loop" in verify(COPY, WHILE).output


def test_unknown_exits_with_2_and_its_reason(verify):
    done = verify(COPY, WHILE, "--prove")
    assert done.exit_code == 2
    assert "`while` loop" in done.output
    late = verify(product(PRODUCT), product(TILED), "--prove", "--timeout", "0.001")
    assert late.exit_code == 2
    assert "no proof was found in 0.001 seconds" in late.output


def test_an_argmaxs_running_maximum_is_no_result():
    def argmax(size, place):
        body = f"""
        top = T.alloc_buffer(({size},), "int32")
        for i in range({N}):
            top[{place}] = A[i, 0]
            B[i] = 0
            for k in range(1, 256):
                B[i] = T.Select(A[i, k] > top[{place}], k, B[i])
                top[{place}] = T.max(top[{place}], A[i, k])
        """
        return rows(body, "int32")

    assert status(argmax(N, "i"), argmax(1, "0")) == "proved"

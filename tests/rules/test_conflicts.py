"""data-race, lane-dependence, divergent-barrier, and the barriers and waits that order too little."""

from textwrap import dedent, indent

import numpy as np
import pytest
from support.device_code import device_function, pointer
from support.interleaved import concurrent_kernel, inputs
from support.kernels import found, script
from support.running import bound, fault_of, interpret
from support.soundness import chosen_seeds, noting

from tirlint.backends import interpreter
from tirlint.backends.execution import FaultKind
from tirlint.jobs.checking import CHECK
from tirlint.settings import Settings

RULES = ("data-race", "lane-dependence", "divergent-barrier", "missing-barrier")
SYNC = 'T.tvm_storage_sync("shared")'


def on_cpu(body):
    return script(body, A=96, B=96, C=96)


def on_gpu(body, blocks=1):
    return on_cpu(
        f'bx = T.launch_thread("blockIdx.x", {blocks})\n'
        'S = T.alloc_buffer((96,), "int32", scope="shared")\n'
        'R = T.alloc_buffer((1,), "int32", scope="local")\n'
        'tx = T.launch_thread("threadIdx.x", 32)\n' + dedent(body).replace("SYNC", SYNC)
    )


def in_tilelang(body, blocks=1):
    return (
        "import tilelang.language as T\n\n@T.prim_func\n"
        'def main(A: T.Tensor((256, 64), "float32"), B: T.Tensor((256, 64), "float32")):\n'
        f"    with T.Kernel({blocks}, threads=128) as bx:\n"
        '        S = T.alloc_shared((64, 64), "float32")\n'
        '        F = T.alloc_fragment((64, 64), "float32")\n'
        "        tx = T.get_thread_binding()\n" + indent(dedent(body), " " * 8) + "\n"
    )


def reported(text):
    findings = CHECK.on_text(text, Settings(select=RULES)).findings
    return [(finding.rule, finding.severity) for finding in findings]


REDUCTION = """
for k in T.thread_binding(32, thread="{}"):
    with T.sblock("sum"):
        vk = T.axis.reduce(32, k)
        {}
        B[0] = B[0] + A[vk]
"""
SCRATCH = "for i in T.parallel(8):\n    C[0] = A[{}]\n    B[i] = C[0]"

RACES = [
    on_cpu("for i, k in T.grid(3, 1):\n    for j in T.parallel(8):\n        B[i] += A[j]"),
    on_cpu("for i in T.parallel(8):\n    x: T.int32 = B[0]\n    B[0] = x + A[i]"),
    on_cpu("for i in T.parallel(8):\n    B[i + 1] = B[i] + A[i]"),
    on_cpu("for i in T.parallel(8):\n    for j in range(3):\n        B[i * 2 + j] += A[i]"),
    on_cpu("for i in T.parallel(8):\n    B[i * 2:i * 2 + 4] = B[i * 2:i * 2 + 4] + A[0:4]"),
    on_cpu("for i in T.parallel(8):\n    B[i // 2] = A[i]"),
    on_cpu("for i in T.parallel(8):\n    if A[i] > 0:\n        B[0] += 1"),
    on_cpu("for r in range(2):\n    for i in T.parallel(8):\n        B[A[r] % 8] += C[i]"),
    on_cpu(SCRATCH.format("i")),
    on_cpu("for i in T.parallel(8):\n    for j in range(4):\n        B[A[j] % 8] += C[i]"),
    on_cpu(
        "for i in T.parallel(8):\n    if B[i] < B[i + 8]:\n        C[0] = B[i]\n        B[i + 8] = C[0]"
    ),
    on_cpu("for i in T.parallel(40):\n    if A[i] > 0:\n        C[0] = T.max(C[0], A[i])"),
    on_gpu("B[bx] += A[tx]"),
    on_gpu("if tx == 0:\n    B[0] += A[bx]", blocks=2),
    on_gpu("B[tx] = A[tx]\nC[tx] = B[31 - tx]"),
    on_gpu("B[bx * 32 + tx] = A[tx]\nSYNC\nC[bx * 32 + tx] = B[tx]", blocks=2),
    on_gpu("R[0] = A[bx * 32 + tx]\nB[tx] = R[0]", blocks=2),
    on_gpu("for k in range(A[bx] % 2 + 1):\n    B[0] += A[tx]"),
    on_gpu("if tx >= 20:\n    T.ret(0)\nB[0] += A[tx]"),
]
NO_RACES = [
    on_cpu("for i in T.parallel(8):\n    B[A[i] % 8] += 1"),
    on_cpu("for i in T.parallel(8):\n    if A[i] == C[0]:\n        B[0] += 1"),
    on_cpu("for i in T.parallel(8):\n    if A[i] > 0:\n        B[0] = 1"),
    on_cpu("for i in T.parallel(8):\n    for j in range(3):\n        B[i * 2 + j] = A[i * 2 + j]"),
    on_cpu("for i in T.parallel(8):\n    for j in range(A[i], A[i + 1]):\n        B[j] += 1"),
    on_cpu("for i in T.parallel(8):\n    B[A[0] + i] = B[A[1] + i]"),
    on_cpu("s = T.int32()\nfor i in T.parallel(300):\n    B[i + s] = B[i]"),
    on_cpu(SCRATCH.format("0")),
    on_cpu("for r in range(20):\n    for i in T.parallel(1 >> r):\n        B[0] += A[i]"),
    on_cpu("for r, s in T.grid(20, 20):\n  for i in T.parallel(8):\n    if r * s == 23: B[0] += 1"),
    on_cpu(REDUCTION.format("threadIdx.x", "with T.init(): B[0] = 0")),
    on_cpu(
        'D = T.sblock_alloc_buffer((1,), "int32")\nfor i in T.parallel(8):\n'
        '    with T.sblock("D"):\n        D[0] = A[i]\n    with T.sblock("B"):\n        B[i] = D[0]'
    ),
    on_gpu("B[tx] = A[tx]\nSYNC\nC[tx] = B[31 - tx]"),
    on_gpu("B[bx] = A[bx]", blocks=2),
    on_gpu("if tx > 0:\n    T.ret(0)\nB[0] += A[tx]"),
    on_gpu('B[bx * 32 + tx] = 1\nT.tvm_storage_sync("global")\nC[bx * 32 + tx] = B[tx]', blocks=2),
    on_gpu(
        'if tx == 0:\n    T.call_extern("int32", "lock")\n    B[0] += 1\n'
        '    T.call_extern("int32", "unlock")',
        blocks=2,
    ),
    in_tilelang("for i, j in T.Parallel(64, 64):\n    T.atomic_add(B[i, 0], A[i, j])", blocks=2),
    in_tilelang("for i, j in T.Parallel(64, 64):\n    F[i, 0] += A[i, j]"),
    in_tilelang(
        "for i in T.Parallel(128):\n    x = B[255 - bx * 128 - i, 0]\n    T.sync_grid()\n"
        "    B[bx * 128 + i, 0] = x",
        blocks=2,
    ),
    in_tilelang("T.copy(A[0, 0], S)\nB[tx, 0] = S[tx % 64, 1]"),
]


@pytest.mark.parametrize("text", RACES)
def test_a_race_is_reported_and_happens(text):
    assert reported(text) == [("data-race", "error")]
    assert fault_of(text, **inputs()).kind is FaultKind.RACE


@pytest.mark.parametrize("text", NO_RACES)
def test_what_may_be_right_is_no_race(text):
    assert reported(text) == []


@pytest.mark.parametrize(
    "text",
    [
        on_cpu(REDUCTION.format("blockIdx.x", "with T.init(): B[0] = 0")),
        on_cpu(REDUCTION.format("threadIdx.x", "")),
        in_tilelang("for i, j in T.Parallel(64, 64):\n    B[i, 0] += A[i, j]"),
        in_tilelang("for i, j in T.Parallel(64, 64):\n    S[i, 0] = A[i, j]\nT.copy(S, B[0, 0])"),
        in_tilelang("T.copy(A[bx * 64, 0], F)\nT.copy(F, B[0, 0])", blocks=4),
        in_tilelang("B[0, 0] += A[tx, 0]"),
        in_tilelang("if bx == 0:\n    B[tx, 0] = 0\nT.atomic_add(B[tx, 0], A[tx, bx])", blocks=4),
        "parallel (y, 0, 8) {\n for (x, 0, 4) {\n  f[x] = f[x] + g[(y*4) + x]\n }\n}\n",
        '@T.prim_func\ndef main(a: T.handle, b: T.handle):\n    m, n = T.int32(), T.int32()\n'
        '    A = T.match_buffer(a, (m, n))\n    B = T.match_buffer(b, (m, n))\n'
        "    C = T.decl_buffer((m * n,), data=B.data)\n    for i in T.parallel(1, m):\n"
        "        for j in range(n):\n            C[i * n + j] = C[(i - 1) * n + j] + A[i, j]\n",
    ],
)  # fmt: skip
def test_races_in_other_forms(text):
    assert reported(text) == [("data-race", "error")]


def test_a_race_names_the_cell_and_both_iterations():
    (finding,) = found(RACES[2], "data-race")
    assert finding.message == (
        "`B[1]` is written at i = 0 and read at i = 1, and the loop over `i` is parallel"
    )


@pytest.mark.parametrize(
    "body",
    [
        "B[0] += A[i]",
        "B[i // 2] += A[i]",
        "B[i + 2] = B[i] + 1",
        "C[0] = A[i]\n    B[i] = C[0]",
        "C[i] = B[i]\n    B[i + 1] = A[i]",
        "x: T.int32 = B[i]\n    B[i + 1] = x",
    ],
)
def test_lanes_that_depend_on_each_other_give_other_results(body):
    text = on_cpu(f"for i in T.vectorized(8):\n    {body}")
    assert reported(text) == [("lane-dependence", "error")]
    vector, serial = (
        interpret(x, **inputs()) for x in (text, text.replace("T.vectorized", "range"))
    )
    assert any((vector[name] != serial[name]).any() for name in "BC")


@pytest.mark.parametrize(
    ("statement", "is_wrong"),
    [
        ("B[T.Broadcast(0, 4)] = T.Broadcast(B[0], 4) + A[0:4]", True),
        ("B[T.Ramp(0, 1, 4) // 2] = B[T.Ramp(0, 1, 4) // 2] + A[0:4]", True),
        ("B[1:5] = B[0:4] + A[0:4]", True),
        ("B[0:4] = B[1:5] + A[0:4]", False),
        ("B[4:8] = B[0:4] + T.Broadcast(B[3], 4)", False),
        ("for i in T.vectorized(8):\n    B[i] = B[i + 1]", False),
        ("for i in T.vectorized(8):\n    if i < 7:\n        B[0] += A[i]", False),
    ],
)
def test_vector_statements(statement, is_wrong):
    assert reported(on_cpu(statement)) == [("lane-dependence", "error")] * is_wrong


def test_tilelang_runs_dependent_lanes_in_order_so_they_are_a_warning():
    text = in_tilelang("for k in T.vectorized(4):\n    B[tx, 0] += A[tx, k]")
    assert reported(text) == [("lane-dependence", "warning")]


@pytest.mark.parametrize(
    "body",
    [
        "if tx < 20:\n    SYNC",
        "if bx * 32 + tx < 50:\n    for k in range(2):\n        SYNC\n        SYNC",
        "for k in range(tx):\n    SYNC",
        "for k in range(tx, 40, 32):\n    SYNC",
        "if tx >= 20:\n    T.ret(0)\nSYNC",
        "for k in range(4):\n    if k * 32 + tx >= 100:\n        break\n    SYNC",
        "for k in range(4):\n    SYNC\n    if k * 32 + tx >= 70:\n        break",
        "for k in range(4):\n    if tx == k:\n        continue\n    SYNC",
    ],
)
def test_a_divergent_barrier_is_reported_and_happens(body):
    text = on_gpu(body, blocks=2)
    assert reported(text) == [("divergent-barrier", "error")]
    assert fault_of(text, **inputs()).kind is FaultKind.DIVERGENT_BARRIER


@pytest.mark.parametrize(
    "body",
    [
        "if bx == 0:\n    SYNC",
        "if bx * 32 + tx < 32:\n    SYNC",
        "if A[bx] > 0:\n    SYNC",
        "for k in range(A[bx]):\n    SYNC",
        "for k in range(tx, 64, 32):\n    SYNC",
        "if bx == 1:\n    T.ret(0)\nSYNC",
        "SYNC\nif tx >= 20:\n    T.ret(0)",
        "for k in range(4):\n    if tx == k:\n        break\nSYNC",
        'if tx < 16:\n    T.tvm_storage_sync("warp")',
    ],
)
def test_barriers_that_all_threads_reach_are_quiet(body):
    assert reported(on_gpu(body, blocks=2)) == []


@pytest.mark.parametrize(
    "head",
    [
        "if A[tx] > 0:",
        "for k in range(A[tx]):",
        "R[0] = A[tx]\nif R[0] != -1:",
        "S[tx] = A[tx]\nif S[tx] > 0:",
    ],
)
def test_a_barrier_that_depends_on_each_threads_input_is_a_warning(head):
    assert reported(on_gpu(f"{head}\n    SYNC")) == [("divergent-barrier", "warning")]


@pytest.mark.parametrize(
    ("head", "diverges"),
    [
        ("for i in T.Parallel(200):", True),
        ("for i in T.Parallel(256):", False),
        ("if tx < 50:", True),
        ("if tx < 64:", False),
    ],
)
def test_barriers_in_tilelangs_source(head, diverges):
    text = in_tilelang(
        f"{head}\n    B[{'i' if 'for' in head else 'tx'}, 0] = 1\n    T.sync_threads()"
    )
    assert reported(text) == [("divergent-barrier", "error")] * diverges


@pytest.mark.parametrize(("reader", "races"), [("tx < 16", False), ("tx >= 0", True)])
def test_a_barrier_with_a_count_orders_only_those_who_wait(reader, races):
    text = on_gpu(f"""
        if tx < 16:
            S[tx] = A[tx]
            T.tvm_storage_sync("shared", 3, 16)
        if {reader}:
            B[tx] = S[15 - tx % 16]
    """)
    assert reported(text) == [("missing-barrier", "error")] * races


@pytest.mark.parametrize(
    "head",
    [
        "R[0] = 0\nwhile R[0] < 2:\n    R[0] += 1",
        "for k in range(2):\n  if A[k] > 0:",
        "for k in range(2):\n  for j in range(A[k] % 2 + 1):",
        "R[0] = tx\nfor k in range(2):\n  if R[0] < 32:",
    ],
)
def test_control_that_data_decides_hides_no_missing_barrier(head):
    body = f"{head}\n    S[tx] = B[tx]\n    SYNC\n    B[tx] = S[31 - tx] + 1\n"
    assert reported(on_gpu(body)) == [("missing-barrier", "error")]
    assert fault_of(on_gpu(body), **inputs()).kind is FaultKind.RACE
    assert reported(on_gpu(body + "    SYNC")) == []


TREE = """
S[tx] = A[tx]
SYNC
for d in range(5):
    if tx < T.shift_right(16, d):
        S[tx] = S[tx] + S[tx + T.shift_right(16, d)]
    SYNC
"""


@pytest.mark.parametrize(
    ("ending", "rule"), [("", "missing-barrier"), ("        SYNC", "divergent-barrier")]
)
def test_the_steps_of_a_tree(ending, rule):
    wrong = on_gpu(TREE.removesuffix("    SYNC\n") + ending)
    assert reported(on_gpu(TREE)) == []
    assert reported(wrong) == [(rule, "error")] and fault_of(wrong, **inputs())


def test_a_barrier_under_the_guard_of_a_symbolic_tail():
    text = on_gpu("if bx * 32 + tx < n:\n    SYNC", blocks="(n + 31) // 32")
    text = text.replace("main(", "main(n: T.int32, ")
    assert reported(text) == [("divergent-barrier", "error")]
    assert fault_of(text, n=250).kind is FaultKind.DIVERGENT_BARRIER


@pytest.mark.parametrize("convention", ["2", "T.int64(2)"])
def test_a_finished_device_function_needs_its_barriers(convention):
    text = on_gpu("S[tx] = A[tx]\nB[tx] = S[31 - tx]")
    assert reported(text) == [("missing-barrier", "note")]
    finished = text.replace("func_attr({", f'func_attr({{"calling_conv": {convention}, ')
    assert reported(finished) == [("missing-barrier", "error")]


PIPELINE = """
T.ptx_cp_async(S.data, tx, A.data, tx, 4, dtype="int32")
T.ptx_commit_group()
for k in range(2):
    SYNC
    T.ptx_cp_async(S.data, (k + 1) % 2 * 32 + tx, A.data, k * 32 + 32 + tx, 4, dtype="int32")
    T.ptx_commit_group()
    T.ptx_wait_group(1)
    SYNC
    B[k * 32 + tx] = S[k % 2 * 32 + 31 - tx]
"""


@pytest.mark.parametrize(
    "change",
    [
        ("wait_group(1)", "wait_group(2)"),
        ("    T.ptx_commit_group()\n", ""),
        ("    T.ptx_wait_group(1)\n    SYNC", "    SYNC\n    T.ptx_wait_group(1)"),
        ("(k + 1) % 2 * 32", "k % 2 * 32"),
    ],
)
def test_a_read_needs_the_wait_that_covers_its_copy_and_then_a_barrier(change):
    right, wrong = on_gpu(PIPELINE), on_gpu(PIPELINE.replace(*change))
    assert reported(right) == [] and fault_of(right, **inputs()) is None
    assert reported(wrong) == [("missing-barrier", "error")]
    assert fault_of(wrong, **inputs()).kind is FaultKind.RACE


@pytest.mark.parametrize("count", [0, 1])
def test_waits_in_tvms_scopes_and_tilelangs_source(count):
    scopes = on_gpu(f"""
        with T.attr(0, "async_commit_queue_scope", 0):
            with T.attr(0, "async_scope", 1):
                S[tx] = A[tx]
        with T.attr(0, "async_wait_queue_scope", 0):
            with T.attr(0, "async_wait_inflight_count", {count}):
                B[tx] = S[tx]
    """)
    source = in_tilelang(f"T.async_copy(A[0, 0], S)\nT.ptx_wait_group({count})\nT.copy(S, B[0, 0])")
    assert reported(scopes) == reported(source) == [("missing-barrier", "error")] * count


TMA = """
for k in range(4):
    if tx == 0:
        T.ptx_arrive_barrier_expect_tx(bars[k % 2], 256)
        T.tma_load({}, {}, bars[k % 2], 256, 0)
    T.mbarrier_wait_parity(bars[k % 2], k // 2)
    out[k * 64 + tx] = left_1[k * 128 + tx]
""".format(pointer("left", "k * 128", 128), pointer("A", "k * 128", 128))


@pytest.mark.parametrize(
    ("change", "rule"),
    [(("2], 256)", "2], 512)"), "divergent-barrier"), (("k // 2)", "0)"), "missing-barrier")],
)
def test_an_mbarrier_needs_its_bytes_and_its_parity(change, rule):
    assert reported(device_function(TMA)) == []
    assert reported(device_function(TMA.replace(*change))) == [(rule, "error")]


def test_every_error_in_a_random_kernel_shows_in_the_interpreter():
    confirmed = 0
    for seed in chosen_seeds(range(150)):
        text = concurrent_kernel(seed, changing=True)
        with noting(seed, text):
            if not (rules := {rule for rule, severity in reported(text) if severity == "error"}):
                continue
            if (run := interpreter.run(bound(text, **inputs()))).fault is None:
                assert rules == {"lane-dependence"}
                serial = interpret(text.replace("T.vectorized", "range"), **inputs())
                assert not all(np.array_equal(run.outputs[name], serial[name]) for name in "BC")
            confirmed += 1
    assert confirmed > 15

"""`race_free` proves ordinary schedules, and never one that the interpreter finds a race in."""

import numpy as np
import pytest
from support.interleaved import concurrent_kernel, inputs, irregular_kernel
from support.kernels import kernel_of, script
from support.running import bound, fault_of, interpret
from support.soundness import chosen_seeds, noting

from tirlint.analysis.conflicts.forks import variables_at
from tirlint.analysis.conflicts.freedom import race_free
from tirlint.analysis.conflicts.lanes import lane_dependences
from tirlint.analysis.conflicts.races import data_races, missing_barriers
from tirlint.backends import interpreter
from tirlint.backends.execution import FaultKind
from tirlint.ir.evaluate import evaluate

GRID = """
for bx in T.thread_binding(8, thread="blockIdx.x"):
    for tx in T.thread_binding(32, thread="threadIdx.x"):
"""
STAGED = """
S = T.sblock_alloc_buffer((256,), "int32", scope="shared")
for bx in T.thread_binding(8, thread="blockIdx.x"):
    for tx in T.thread_binding(32, thread="threadIdx.x"):
        with T.sblock("in"):
            S[bx * 32 + tx] = A[bx * 32 + tx]
    for tx in T.thread_binding(32, thread="threadIdx.x"):
        with T.sblock("out"):
            B[bx * 32 + tx] = S[{}]
"""
TOTAL = (
    GRID
    + """
        with T.sblock("sum"):
            i = T.axis.spatial(8, bx)
            k = T.axis.reduce(32, tx)
            {}
            B[i] = B[i] + A[i * 32 + k]
"""
)
CACHED = """
C = T.sblock_alloc_buffer((257,), "int32")
for i in T.parallel(64):
    for j in range({}):
        with T.sblock("C"):
            C[i * 4 + 4 - j] = A[j]
    for j in range(4):
        with T.sblock("B"):
            B[i * 4 + j] = C[i * 4 + j + 1] + C[i * 4 + j]
"""
ROWS = "for i in T.parallel(m):\n    for j in range({}):\n        B[i * n + j] = B[i * n + j] + 1"

FREE = [
    "for i in T.parallel(2000000000):\n    B[i // 7 * 8 + i % 7] = A[0]",
    "for i in T.parallel(3):\n    for j in range(4):\n        B[T.min(i * 4, 6) + j] = A[T.min(i * 4, 6) + j]",
    "for i in T.vectorized(8):\n    B[i] = B[i + 1]",
    "for i in T.parallel(8):\n    B[A[0] + i] = i",
    GRID + "        B[bx] = A[bx]",
    STAGED.format("bx * 32 + 31 - tx"),
    TOTAL.format("with T.init(): B[i] = 0"),
    CACHED.format(5),
    "n = T.int32()\nm = T.int32()\n" + ROWS.format("n"),
    "n = T.int32()\nm = T.int32()\n" + GRID + "        for j, k in T.grid(m, (n + 31) // 32):\n"
    "            if k * 32 + tx < n:\n                B[(bx * m + j) * n + k * 32 + tx] += 1",
]
NOT_FREE = [
    "for i in T.parallel(8):\n    B[0] = A[i]",
    "for i in T.parallel(8):\n    B[A[i]] = i",
    "for i in T.parallel(8):\n    B[i] = T.call_extern('int32', 'f', i)",
    "for i in T.vectorized(8):\n    B[i + 1] = B[i]",
    "B[T.Broadcast(0, 4)] = A[0:4]",
    GRID + "        B[bx] = A[tx]",
    GRID + "        x: T.int32 = A[tx]\n        B[bx * 32 + x + tx] = tx",
    GRID + "        if tx < 5:\n            T.tvm_storage_sync('shared')",
    STAGED.format("tx"),
    TOTAL.format(""),
    CACHED.format(4),
    CACHED.format(5).replace("T.parallel", "T.vectorized"),
    "n = T.int32()\nm = T.int32()\n" + ROWS.format("n + 1"),
    "n = T.int32()\nfor i in T.parallel(n):\n    B[i % 1000000] = i",
]


@pytest.mark.parametrize("body", FREE)
def test_proved(body):
    verdict = race_free(kernel_of(script(body, A=256, B=256)))
    assert verdict.proved, verdict.reason


@pytest.mark.parametrize("body", NOT_FREE)
def test_not_proved(body):
    verdict = race_free(kernel_of(script(body, A=256, B=256)))
    assert not verdict.proved and verdict.reason


@pytest.mark.parametrize(
    "head",
    [
        "if tx * tx < 5:",
        "if T.float32(tx) < 3.0:",
        "for k in range(0, A[0] // 1000000, A[1]):",
        "for k, j in T.grid(20, 20):\n  if k * j == 23:",
    ],
)
def test_a_barrier_orders_nothing_unless_it_is_sure_to_run(head):
    body = 'tx = T.launch_thread("threadIdx.x", 32)\nB[tx] = A[tx]\n{}\nC[tx] = B[31 - tx]'
    sure, unsure = (
        script(body.format(f'{x}\n    T.tvm_storage_sync("shared")'), A=96, B=96, C=96)
        for x in ("for k in range(2):", head)
    )
    assert race_free(kernel_of(sure)).proved
    assert fault_of(unsure, **inputs()) and not race_free(kernel_of(unsure)).proved


def test_a_device_function_is_one_launch():
    stage = 'with T.launch_thread("threadIdx.x", 32) as tx:\n    {}[tx] = {}[31 - tx]\n'
    on_host = script(stage.format("B", "A") + stage.format("C", "B"), A=32, B=32, C=32)
    on_device = on_host.replace("func_attr({", 'func_attr({"calling_conv": 2, ')
    assert race_free(kernel_of(on_host)).proved and not race_free(kernel_of(on_device)).proved


def test_a_certain_race_refutes_with_its_witness():
    verdict = race_free(kernel_of(script("for i in T.parallel(3, 8):\n    B[0] += A[i]", A=8, B=1)))
    assert verdict.refuted and verdict.reason == "two iterations use `B[0]` at once"
    assert {var.name: value for var, value in verdict.witness.items()} == {"i": 3}


@pytest.mark.parametrize("generate", [concurrent_kernel, irregular_kernel])
def test_verdicts_agree_with_the_interpreter(generate):
    proved = faulty = 0
    for seed in chosen_seeds(range(150)):
        text = generate(seed)
        with noting(seed, text):
            verdict, run = race_free(kernel_of(text)), interpreter.run(bound(text, **inputs()))
            if run.fault and run.fault.kind not in (FaultKind.RACE, FaultKind.DIVERGENT_BARRIER):
                continue
            proved, faulty = proved + verdict.proved, faulty + bool(run.fault)
            if verdict.proved:
                assert run.fault is None
                serial = text.replace("T.parallel", "range").replace("T.vectorized", "range")
                np.testing.assert_equal(run.outputs, interpret(serial, **inputs()))
    assert min(proved, faulty) > 20


def test_a_witness_is_two_workers_that_run_and_touch_one_cell():
    conflicts = 0
    for seed in chosen_seeds(range(150)):
        kernel = kernel_of(text := concurrent_kernel(seed))
        searches = data_races, missing_barriers, lane_dependences
        for found in (conflict for search in searches for conflict in search(kernel)):
            workers = []
            with noting(seed, text):
                for access, at in ((found.store, found.store_at), (found.other, found.other_at)):
                    assert all(0 <= at[x.var] < x.stop.value for x in access.site.loops)
                    assert all(evaluate(guard.condition, at) for guard in access.site.guards)
                    assert (evaluate(access.flat_index, at),) == found.cell
                    workers.append([at[x] for x in variables_at(access.site, found.fork.axes)])
                assert workers[0] != workers[1]
            conflicts += 1
    assert conflicts > 20

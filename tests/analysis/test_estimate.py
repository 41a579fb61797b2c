"""The cost model ranks the usual choices of a schedule as hardware does."""

import pytest
from support.kernels import kernel_of, script

from tirlint.analysis.cost.estimate import Limit, charges, estimate
from tirlint.analysis.cost.machines import machine_named

SQUARE = (256, 256)


def seconds(body, dtype="float32", shapes=None, **settings):
    text = script(body, dtype, **(shapes or dict.fromkeys("ABC", SQUARE)))
    return estimate(kernel_of(text, **{"threads": 8, **settings})).seconds


def product(order):
    return f"for {order} in T.grid(256, 256, 256):\n    C[i, j] = C[i, j] + A[i, k] * B[k, j]"


def launch(blocks, threads, body):
    return (
        f'b = T.launch_thread("blockIdx.x", {blocks})\n'
        f't = T.launch_thread("threadIdx.x", {threads})\n{body}'
    )


def test_bytes_and_operations():
    text = script("for i in range(4096):\n    B[i] = A[i] + A[i]", A=4096, B=4096)
    found = estimate(kernel_of(text))
    assert (found.operations, found.bytes_moved) == (4096, 2 * 4 * 4096)
    assert sum(charge.cycles for charge in charges(kernel_of(text))) == pytest.approx(found.cycles)


def test_data_that_outgrows_the_last_cache_is_fetched_again():
    def moved(size):
        body = f"for r, i in T.grid(4, {size}):\n    B[i] = B[i] + A[i] * r"
        return estimate(kernel_of(script(body, A=size, B=size))).bytes_moved / (8 * size)

    assert (moved(1 << 16), moved(1 << 24)) == (1, 4)


def test_a_stream_waits_for_memory_and_a_product_for_arithmetic():
    stream = script("for i in range(50000000):\n    B[i] = A[i]", A=50000000, B=50000000)
    assert estimate(kernel_of(stream)).limit is Limit.MEMORY
    dense = script(product("i, k, j"), "float32", A=SQUARE, B=SQUARE, C=SQUARE)
    assert estimate(kernel_of(dense)).limit is Limit.ARITHMETIC


ADD = "C[i, j] = A[i, j] + B[i, j]"
ROWS = f"for i, j in T.grid(256, 256):\n    {ADD}"
SLOWER = {
    "a sum in the innermost loop": (product("i, k, j"), product("i, j, k")),
    "columns for rows": (ROWS, ROWS.replace("i, j in", "j, i in")),
    "one core for all": (
        product("i, k, j").replace("for i, k, j in T.grid(256, ", "for i in T.parallel(256):\n  for k, j in T.grid("),
        product("i, k, j"),
    ),
    "a fork in the inner loop": (ROWS, f"for i in range(256):\n  for j in T.parallel(256):\n    {ADD}"),
    "a division by a variable": (ROWS, ROWS.replace("A[i, j]", "A[i, j // (i + 1)]")),
    "a function": (ROWS, ROWS.replace("A[i, j]", "T.exp(A[i, j])")),
    "one block for many": (
        launch(256, 256, "for k in range(256):\n    C[b, t] = C[b, t] + A[b, k] * B[k, t]"),
        launch(1, 256, "for i, k in T.grid(256, 256):\n    C[i, t] = C[i, t] + A[i, k] * B[k, t]"),
    ),
    "one thread for a warp": (
        launch(256, 256, "for k in range(256):\n    C[b, t] = C[b, t] + A[b, k] * B[k, t]"),
        launch(256, 1, "for j, k in T.grid(256, 256):\n    C[b, j] = C[b, j] + A[b, k] * B[k, j]"),
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", SLOWER)
def test_what_is_much_slower(name):
    fast, slow = map(seconds, SLOWER[name])
    assert slow > 2 * fast


def test_a_split_that_the_compiler_undoes_costs_the_same():
    split = """
        for i, j, ko, ki in T.grid(256, 256, 64, 4):
            C[i, j] = C[i, j] + A[i, ko * 4 + ki] * B[ko * 4 + ki, j]
    """
    assert seconds(split) == pytest.approx(seconds(product("i, j, k")), rel=0.05)


def test_iterations_that_a_guard_always_skips_are_free():
    padded = f"for i, j, o in T.grid(256, 256, 64):\n    if o < 1:\n        {ADD}"
    assert seconds(padded) == pytest.approx(seconds(ROWS))


def test_unrolled_text_costs_what_its_loop_does():
    rolled = "for i, j, k in T.grid(256, 250, 4):\n    C[i, j] = C[i, j] + A[i, j + k] * B[0, k]"
    lines = "".join(f"\n    C[i, j] = C[i, j] + A[i, j + {k}] * B[0, {k}]" for k in range(4))
    assert seconds(f"for i, j in T.grid(256, 250):{lines}") == pytest.approx(
        seconds(rolled), rel=0.01
    )


def test_the_target_and_the_type_set_the_width_of_a_vector():
    body = "for r, i in T.grid(64, 1024):\n    B[i] = B[i] * A[i] + A[i + r]"
    times = [
        seconds(body, dtype, {"A": 2048, "B": 1024}, target=target)
        for dtype, target in (("int32", "sse2"), ("int32", "avx512"), ("int8", "avx512"))
    ]
    assert times[0] > 2 * times[1] > 4 * times[2]


def test_one_thread_gains_nothing_from_a_parallel_loop():
    parallel, serial = SLOWER["one core for all"]
    assert seconds(parallel, threads=1) == pytest.approx(seconds(serial, threads=1))


def test_a_gpu_streams_at_its_bandwidth():
    size = 1 << 28
    text = script(launch(size // 256, 256, "B[b * 256 + t] = A[b * 256 + t]"), A=size, B=size)
    for name in ("sm_75", "sm_90"):
        found, bandwidth = estimate(kernel_of(text, target=name)), machine_named(name).bandwidth
        assert 0.8 < found.bytes_moved / found.seconds / bandwidth <= 1


def test_assumed_trip_counts_are_said():
    body = "B[0] = 0\nfor i in range(A[0]):\n    B[i] = A[i]\nwhile B[0] < 9:\n    B[0] = B[0] + 1"
    found = estimate(kernel_of(script(body, A=999, B=999)))
    assert ["250 times" in found.assumptions[0], "`while`" in found.assumptions[1]] == [True] * 2
    assert 0 < found.certain_cycles < found.cycles / 10

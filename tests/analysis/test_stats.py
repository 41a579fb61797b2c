import pytest
from support.kernels import kernel_of, script

import tirlint
from tirlint.analysis.cost.counts import executions


def stats(text, **options):
    return tirlint.stats(text, **options)[0]


def test_guards_and_lazy_selects_decide_what_is_counted():
    counted = stats(
        script(
            """
            for o, i in T.grid(3, 8):
                if o * 8 + i < 20:
                    B[o * 8 + i] = T.if_then_else(i % 2 == 0, A[o * 8 + i] * 3, 0)
            """,
            A=20,
            B=20,
        )
    )
    assert (counted.multiplies, counted.divmods, counted.guards, counted.exact) == (
        10,
        20,
        44,
        True,
    )
    assert (counted.buffers["A"].loads, counted.buffers["B"].stores) == (10, 20)


def test_lanes_count_and_views_count_towards_their_owner():
    text = script(
        'V = T.decl_buffer((8,), "int32", data=A.data)\nV[0:4] = A[0, 0:4] * A[1, 0:4]', A=(2, 4)
    )
    counted = stats(text)
    assert (counted.multiplies, counted.buffers["A"].loads, counted.buffers["A"].stores) == (
        4,
        8,
        4,
    )


def test_a_thread_that_is_bound_again_is_the_same_thread():
    text = script(
        """
        for tx in T.thread_binding(8, thread="threadIdx.x"):
            for again in T.thread_binding(8, thread="threadIdx.x"):
                A[again] = 0
        """,
        A=8,
    )
    assert stats(text).buffers["A"].stores == 8


def test_a_triangle_and_a_step():
    text = script("for i in range(0, 1000, 10):\n    for j in range(i):\n        A[j] = 0", A=1000)
    assert stats(text).buffers["A"].stores == sum(range(0, 1000, 10))


@pytest.mark.parametrize(("sizes", "stores"), [({}, "3*n"), ({"n": 33}, 99)])
def test_symbols_give_formulas_unless_sized(sizes, stores):
    text = (
        "@T.prim_func\ndef main(a: T.handle):\n    n = T.int32()\n    A = T.match_buffer(a, (n, 3))\n"
        "    for o, i, j in T.grid((n + 7) // 8, 8, 3):\n        if o * 8 + i < n:\n"
        "            A[o * 8 + i, j] = T.float32(0)\n"
    )
    counted = stats(text, sizes=sizes)
    assert (counted.buffers["A"].stores, counted.exact) == (stores, True)


def test_a_guard_on_data_makes_the_counts_inexact():
    counted = stats(script("for i in range(8):\n    if A[i] < 0:\n        A[i] = 0", A=8))
    assert (counted.buffers["A"].stores, counted.exact) == (8, False)


def test_a_step_that_is_not_known_makes_the_counts_inexact():
    text = script("for i in range(0, 64, k):\n    A[i] = 0", A=64).replace("(A:", "(k: T.int32, A:")
    assert not stats(text).exact


def test_a_formula_keeps_its_brackets():
    body = "for o, i in T.grid((n + T.int64(7)) // T.int64(8), T.int64(8)):\n    A[0] = 0"
    kernel = kernel_of(script(body, A=1).replace("(A:", "(n: T.int64, A:"))
    assert str(executions(kernel, kernel.sites[-1])) == "8 * ((n + 7) // 8)"

"""Pairs that differ in one subtle way, which the prover must not pass, and sound ones like them."""

from itertools import pairwise

import pytest
from support.kernels import script

import tirlint
from tirlint import syntax
from tirlint.jobs.verification.pairing import paired_functions
from tirlint.proof.equivalence import Equivalence


def text(body, dtype="int32"):
    return script(body, dtype, A=4, I=4, B=4)


def is_proved(old, new, **options):
    """No counterexample is sought, since one would hide a wrong step that comes later."""
    pair = paired_functions(*(syntax.parse(version)[0] for version in (old, new)))
    return Equivalence(pair.old, pair.new, pair.buffers, pair.symbols, **options).prove().proved


SUM_WITH_A_LET = """
    B[0] = 0
    for k in range(4):
        x: T.let[T.int32] = A[k]
        B[0] = B[0] + x
        if k < 1:
            B[1] = x * 2
    """
UNLIKE = {
    "a let in a sum and beside it": (SUM_WITH_A_LET, "B[0] = A[0] + A[3]\nB[1] = A[0] * 2"),
    "one lane decides for all": (
        "B[0:4] = T.if_then_else(T.Shuffle([A[0:4]], [0]) > 0, I[0:4], A[0:4])",
        "B[0:4] = T.Select(A[0:4] > T.Broadcast(0, 4), I[0:4], A[0:4])",
    ),
    "a narrow difference, widened": (
        'B[0] = T.Cast("int32", T.Cast("uint8", A[0]) - (T.Cast("uint8", A[0]) + T.uint8(1)))',
        "B[0] = -1",
    ),
    "`and` evaluates both sides": (
        "for i in range(5):\n    if i < 4:\n        if A[i] > 0:\n            B[i] = 1",
        "for i in range(5):\n    if i < 4 and A[i] > 0:\n        B[i] = 1",
    ),
    "a division leaves its guard": (
        "x = T.int32()\nif A[0] > 0:\n    q: T.let[T.int32] = 100 // x\n    B[0] = q",
        "x = T.int32()\nq: T.let[T.int32] = 100 // x\nif A[0] > 0:\n    B[0] = q",
    ),
    "lanes that a shuffle drops are gathered": ("B[0] = A[I[0]]", "B[0] = T.Shuffle([A[I[0:4]]], [0])"),
    "a dead store's index divides": (
        "B[0] = 1",
        'S = T.alloc_buffer((4,), "int32", scope="local")\nS[A[0] // A[1] % 4] = 1\nB[0] = 1',
    ),
    "a remainder by itself": ("n = T.int32()\nB[0] = n * 0", "n = T.int32()\nB[0] = n % n"),
}  # fmt: skip


@pytest.mark.parametrize("name", UNLIKE)
def test_it_is_not_proved(name):
    assert not is_proved(*map(text, UNLIKE[name]))


def test_a_let_in_a_sum_and_beside_it_is_regrouped_whole():
    assert is_proved(
        text(SUM_WITH_A_LET), text("B[0] = A[3] + A[1] + A[2] + A[0]\nB[1] = A[0] * 2")
    )


def test_a_literal_of_a_small_float_type_is_not_its_printed_value():
    stored = (
        'S = T.alloc_buffer((1,), "float8_e4m3fn", scope="local")\nS[0] = T.float8_e4m3fn(0.3)\n'
    )
    old = text(stored + 'B[0] = T.Cast("float32", S[0])', "float32")
    assert not is_proved(old, text("B[0] = T.float32(0.3)", "float32"))


def test_a_row_of_vectors_is_longer_than_a_row_of_elements():
    def reading(value):
        view = 'n = T.int32()\nV = T.decl_buffer((2, n), "float32x4", data=A.data)\n'
        return script(f"{view}if n > 0:\n    B[0] = {value}", "float32", A=(8, "n"), B=1)

    assert not is_proved(reading("A[1, 0]"), reading("T.Shuffle([V[1, 0]], [0])"))


def test_a_pass_that_drops_the_barriers_is_not_excused():
    exchange = """
        S = T.alloc_buffer((4,), "int32", scope="shared")
        tx = T.launch_thread("threadIdx.x", 4)
        S[tx] = A[tx]
        T.tvm_storage_sync("shared")
        B[tx] = S[3 - tx]
        """
    synced, bare = text(exchange), text(exchange.replace('T.tvm_storage_sync("shared")', ""))
    assert is_proved(bare, synced, lowering=True)
    assert not is_proved(synced, bare, lowering=True)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("B[0] = A[I[0]]\nB[1] = I[0]", "B[0] = A[I[0]]\nB[1] = I[0] % 4"),
        ('assert A[0] >= 0, "sign"\nB[0] = A[0] // 2', "B[0] = T.truncdiv(A[0], 2)"),
    ],
)
def test_an_input_on_which_old_faults_is_no_counterexample(old, new):
    assert tirlint.prove(text(old), text(new)).status == "unknown"


def test_the_rounding_of_a_literal_refutes_nothing_about_real_numbers():
    def scaled(factor):
        return script(
            f"for i in range(100000000):\n    B[i] = A[i] * {factor}", "float32", A=10**8, B=10**8
        )

    old, new = scaled("T.sqrt(T.float32(2))"), scaled("T.float32(1.4142135381698608)")
    assert tirlint.prove(old, new, reassociate=True).status == "unknown"


def test_a_cell_that_a_maximum_misses_is_made_to_stand_out():
    def largest(count):
        body = f"I[0] = A[0]\nfor k in range({count}):\n    I[0] = T.max(I[0], A[k])\nB[0] = 1"
        return script(body, A=5000, I=1, B=1).replace(
            'B: T.Buffer((1,), "int32"', 'B: T.Buffer((1,), "int8"'
        )

    [found] = tirlint.prove(largest(5000), largest(4999)).functions
    assert found.failure.cause == "only OLD computes it from `A[4999]`"
    assert found.runners == ("interpreter",)


def stencils(count, term="A[r]"):
    """Each sums three rows of the one before. The first one's last factor is `term`."""
    lines = [f't{n} = T.alloc_buffer((64,), "int32")' for n in range(count)]
    names = ["I", *(f"t{n}" for n in range(count - 1)), "B"]
    for n, (used, made) in enumerate(pairwise(names)):
        lines += [
            "for y in range(64):",
            f"    {made}[y] = 0",
            "    for r in range(3):",
            f"        x: T.let[T.int32] = T.if_then_else(y + r < 64, {used}[y + r], 0)",
            f"        {made}[y] = {made}[y] + x * {'A[r]' if n else term}",
        ]
    return script("\n".join(lines), A=4, I=64, B=64)


def test_a_chain_of_stencils_is_proved():
    assert is_proved(stencils(20), stencils(20))


@pytest.mark.parametrize("tap", range(3))
def test_each_term_of_a_widened_sum_is_compared(tap):
    wrong = stencils(3, f"A[T.Select(r == {tap}, 3, r)]")
    assert tirlint.prove(stencils(3), wrong).status == "refuted"


@pytest.mark.parametrize(
    ("turns", "same"), [("2, 3", True), ("1, 2", False), ("2, 2", False), ("2, 4", False)]
)
def test_a_loop_that_runs_once_is_its_body(turns, same):
    looped = text(f"for i in range({turns}):\n    B[i] = B[i] + A[i]")
    assert is_proved(text("B[2] = B[2] + A[2]"), looped) == same

import pytest
from support.kernels import fixed, found, kernel_of, refusal, script
from support.running import assert_same_results

from tirlint.proof.driver import Rewrite
from tirlint.proof.same_trace import Fate, SameTrace
from tirlint.rules.registry import Severity

REDUNDANT, HOT = "redundant-guard", "guard-in-hot-loop"


def guarded(condition):
    body = f"""
        for i, j in T.grid(4, 8):
            if {condition}:
                B[i * 8 + j] = A[i * 8 + j]
            else:
                B[i * 8 + j] = 7
    """
    return script(body, A=32, B=32)


@pytest.mark.parametrize(
    ("condition", "left", "severity"),
    [
        ("i * 8 + j < 32", "        B[i * 8 + j] = A[i * 8 + j]\n", Severity.NOTE),
        ("(i * 8 + j) // 8 <= i", "        B[i * 8 + j] = A[i * 8 + j]\n", Severity.WARNING),
        ("j > 7", "(4, 8):\n        B[i * 8 + j] = 7\n", Severity.NOTE),
        ("j < 5 and j < 3", "if j < 3:", Severity.NOTE),
        ("j < 3 or j < 5", "if j < 5:", Severity.NOTE),
        ("i < 4 and A[j] > 0", "if A[j] > 0:", Severity.NOTE),
        ("T.likely(j < 3 and 0 <= i)", "if T.likely(j < 3):", Severity.NOTE),
    ],
)
def test_known_tests_go(condition, left, severity):
    text = guarded(condition)
    assert [f.severity for f in found(text, REDUNDANT)] == [severity]
    after = fixed(text, REDUNDANT)
    assert left in after
    assert after.count("if ") == left.count("if ")
    assert_same_results(text, after)


@pytest.mark.parametrize("condition", ["i * 8 + j < 31", "i < 3 and j < 3", "A[j] > 0"])
def test_needed_tests_stay(condition):
    assert not found(guarded(condition), REDUNDANT)


@pytest.mark.parametrize(
    "around",
    [
        "for j in range(i):",
        "for j in range(i - 3, i):",
        "for j in range(8):\n        if j + 1 < i:",
        "for j in range(8):\n        if j >= i:\n            B[0] = 1\n        else:",
    ],
)
def test_samples_keep_to_the_iterations_that_run(around):
    inside = "    " * (3 if "if" in around else 2)
    body = f"for i in range(8):\n    {around}\n{inside}if j < i:\n{inside}    B[i] = A[i]"
    assert "j < i" not in fixed(script(body, A=8, B=8), REDUNDANT)


def test_a_guard_outside_all_loops_is_evaluated_once():
    [finding] = found(script("if A[0] > 0 and 1 < 2:\n    B[0] = 1", A=1, B=1), REDUNDANT)
    assert finding.message.endswith("it is evaluated once")


def test_a_store_ends_what_is_known_of_a_load():
    body = "if B[0] > 0:\n    B[0] = A[0]\n    if B[0] > 0:\n        B[1] = 1"
    assert not found(script(body, A=1, B=2), REDUNDANT)


def test_an_outer_guard_decides_a_select():
    body = """
        for i in range(8):
            if i < 4:
                B[i] = T.if_then_else(i < 6, A[i], 0) + 1
    """
    assert "B[i] = A[i] + 1" in fixed(script(body, A=8, B=8), REDUNDANT)


def test_dropping_a_needed_guard_is_refused():
    kernel = kernel_of(guarded("i * 8 + j < 31"))
    guard = kernel.sites[2].stmt
    claim = SameTrace(guard, [Fate.THEN, Fate.KEPT])
    rewrite = Rewrite({guard: guard.then}, [claim], "")
    assert refusal(kernel, rewrite) == "a dropped guard may fail"
    vanished = Rewrite({guard: ()}, [SameTrace(guard, [Fate.DROPPED])], "")
    assert refusal(kernel, vanished) == "a dropped statement may do something"


PADDED = """
    for y, r, s, x in T.grid(10, 3, 3, 12):
        B[y, x] = B[y, x] * 3 + T.if_then_else({inside}, A[y + r - 1, x + s - 1], 0)
"""
INSIDE = "1 <= y + r and y + r < 11 and 1 <= x + s and x + s < 13"


def test_the_interior_loses_its_padding_test():
    text = script(PADDED.format(inside=INSIDE), A=(10, 12), B=(10, 12))
    (finding,) = found(text, HOT)
    assert finding.severity is Severity.WARNING
    assert "runs 1,080 times in the innermost loop, and passes 952" in finding.message
    after = fixed(text, HOT)
    assert "for y in range(1, 9):" in after
    assert "B[y, x] = B[y, x] * 3 + A[y + r - 1, x + s - 1]\n" in after
    assert_same_results(text, after)


FIRST_STEP = """
    for i, k, m in T.grid(4, 3, 2):
        if k == 0 and m == 0:
            B[i] = 1
        B[i] = B[i] * 3 + A[i, k, m]
"""


def test_the_first_step_is_peeled():
    text = script(FIRST_STEP, A=(4, 3, 2), B=4)
    assert [f.severity for f in found(text, HOT)] == [Severity.NOTE]
    after = fixed(text, HOT)
    assert "if " not in after
    assert_same_results(text, after)


def test_vector_accumulators_make_it_a_warning():
    body = """
        for k in range(8):
            if k == 0:
                B[0:4] = T.Broadcast(0, 4)
            B[0:4] = B[0:4] + A[k * 4:k * 4 + 4]
    """
    assert [f.severity for f in found(script(body, A=32, B=4), HOT)] == [Severity.WARNING]


def test_block_form_and_threads_are_quiet():
    block = """
        for i, k in T.grid(4, 8):
            with T.sblock("sum"):
                vi, vk = T.axis.remap("SR", [i, k])
                with T.init():
                    B[vi] = 0
                B[vi] = B[vi] + A[vi, vk]
    """
    threads = FIRST_STEP.replace(
        "for i, k, m in T.grid(4, 3, 2)",
        'i = T.launch_thread("threadIdx.x", 4)\n    for k, m in T.grid(3, 2)',
    )
    assert not found(script(block, A=(4, 8), B=4), HOT)
    assert not found(script(threads, A=(4, 3, 2), B=4), HOT)

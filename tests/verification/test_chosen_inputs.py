"""Wrong versions that uniformly random inputs at an ordinary size would let through."""

import pytest
from support.kernels import script
from support.running import verified


def loop(statement, dtype="int32"):
    return script(f"for i in range(16):\n    {statement}", dtype, A=(16,), X=(16,), B=(16,))


def symbolic(statement):
    return (
        "@T.prim_func\ndef main(a: T.handle, b: T.handle, s: T.int32):\n    n = T.int32()\n"
        '    A = T.match_buffer(a, (n,), "int32")\n    B = T.match_buffer(b, (n,), "int32")\n'
        '    S = T.alloc_local((100,), "int32")\n'
        f"    for i in range(n):\n        {statement}\n"
    )


def reduction(step, first, count, dtype):
    body = f"B[0] = {first}\nfor i in range({count}):\n    B[0] = {step}"
    return script(body, dtype, A=(200,), B=(1,))


@pytest.mark.parametrize(
    ("old", "new", "dtype"),
    [
        ("T.if_then_else(A[i] == 1000, 1, A[i])", "A[i]", "int32"),
        ("T.Select(A[i] < 255, A[i], 0)", "T.Select(A[i] <= 255, A[i], 0)", "int32"),
        ("T.min(A[i], T.float32(5000.0))", "A[i]", "float32"),
        ("A[X[i] + 8]", "A[T.max(X[i], 0) + 8]", "int32"),
        ("A[X[i] - 100]", "A[T.min(X[i], 114) - 100]", "int32"),
    ],
)
def test_thresholds_and_the_whole_range_of_an_index(old, new, dtype):
    failure = verified(loop(f"B[i] = {old}", dtype), loop(f"B[i] = {new}", dtype)).failure
    assert failure.kind == "different-result"


def test_each_subscript_of_a_gather_gets_its_own_range():
    def gather(column):
        body = f"for i in range(32):\n    B[i] = A[X[i], {column}]"
        return script(body, "int32", A=(3, 40), X=(32,), Y=(32,), B=(32,))

    assert verified(gather("Y[i]"), gather("Y[i] % 40")).same
    assert not verified(gather("Y[i]"), gather("Y[i] % 32")).same


@pytest.mark.parametrize(
    ("step", "first", "new_first", "new_count", "dtype"),
    [
        ("T.max(B[0], A[i])", "T.float32(-1e30)", "T.float32(0.0)", 200, "float32"),
        ("T.max(B[0], A[i])", "T.float32(-1e30)", "T.float32(-1e30)", 199, "float32"),
        ("T.min(B[0], A[i])", "T.float32(1e30)", "T.float32(1e30)", 199, "float32"),
        ("B[0] or A[i]", "T.bool(False)", "T.bool(False)", 199, "bool"),
    ],
)
def test_reductions_that_hide_most_elements(step, first, new_first, new_count, dtype):
    old, new = reduction(step, first, 200, dtype), reduction(step, new_first, new_count, dtype)
    assert not verified(old, new).same


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("B[i] = A[i]", "B[i] = A[i % 8192]"),
        ("B[i] = A[i]", 'B[i] = A[T.Cast("int32", T.Cast("int16", i))]'),
        ("B[i] = A[i]", "S[i] = A[i]\n        B[i] = S[i]"),
        ("B[i] = A[i]", "if i < 2000:\n            B[i] = A[i]"),
        ("B[i] = A[(i + s) % n]", "B[i] = A[T.truncmod(i + s, n)]"),
    ],
)
def test_sizes_past_a_limit_and_negative_scalars(old, new):
    assert not verified(symbolic(old), symbolic(new)).same


def test_a_race_in_a_kernel_too_long_for_the_interpreter(monkeypatch):
    monkeypatch.setattr("tirlint.jobs.verification.campaign._INTERPRETER_TRIAL", 0)
    body = "for i in {}(16):\n    X[0] = A[i]\n    B[i] = X[0]"
    old, new = (
        script(body.format(kind), "int32", A=(16,), X=(1,), B=(16,))
        for kind in ("range", "T.parallel")
    )
    found = verified(old, new)
    assert found.failure.kind == "race"
    assert found.runners[0].startswith("C, ")

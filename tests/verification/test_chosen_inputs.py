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
        ("T.round(A[i])", "T.floor(A[i] + T.float32(0.5))", "float32"),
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
    monkeypatch.setattr("tirlint.jobs.verification.differential._INTERPRETER_TRIAL", 0)
    body = "for i in {}(16):\n    X[0] = A[i]\n    B[i] = X[0]"
    old, new = (
        script(body.format(kind), "int32", A=(16,), X=(1,), B=(16,))
        for kind in ("range", "T.parallel")
    )
    found = verified(old, new)
    assert found.failure.kind == "race"
    assert found.runners[0].startswith("C, ")


@pytest.mark.parametrize(
    ("test", "dtype"),
    [
        ("A[i] * T.float32(0.5) - T.float32(7) == T.float32(5000)", "float32"),
        ("A[i] == T.float32(-1e30)", "float32"),
        ("T.abs(A[i]) == T.float32(777) and A[i] < T.float32(0)", "float32"),
        ("A[i] == T.float16(60000)", "float16"),
        ("A[i] > T.float64(1e200) and A[i] < T.float64(1.5e200)", "float64"),
        ("A[i] // 1000 == 77 and X[i] + 5 == 123456", "int32"),
        ("A[i] == 9007199254740993", "int64"),
        ("A[i] == T.float32(111) * T.float32(5)", "float32"),
        ("T.abs(T.tanh(A[i]) - T.float32(0.9)) < T.float32(1e-5)", "float32"),
        ("T.abs(T.sigmoid(A[i]) - T.float32(0.7)) < T.float32(1e-5)", "float32"),
        ("T.abs(T.pow(A[i], T.float32(2)) - T.float32(900)) < T.float32(0.1)", "float32"),
    ],
)
def test_a_threshold_is_solved_for_the_inputs(test, dtype):
    old, new = loop(f"B[i] = T.Select({test}, X[0], X[1])", dtype), loop("B[i] = X[1]", dtype)
    assert not verified(old, new).same


def test_a_threshold_is_followed_through_a_stage_into_a_single_element():
    body = (
        'S = T.alloc_buffer((1,), "int32")\nS[0] = A[0] - 70\nB[0] = T.Select(S[0] {} 9000, 1, 2)'
    )
    assert not verified(*(script(body.format(op), A=1, B=1) for op in ("<", "<="))).same


@pytest.mark.parametrize("test", ["s == 123456", "i > 70000"])
def test_thresholds_of_scalars_and_sizes(test):
    old, new = (symbolic(f"B[i] = T.Select({test}, {n}, A[i])") for n in ("A[0]", "A[i]"))
    assert not verified(old, new).same


def convolution(tap, guard="True"):
    body = f"""
        D = T.alloc_buffer((9,), "float32")
        for k in range(9):
            D[k] = {tap}
        for x in range(8):
            B[x] = T.float32(0)
            for k in range(9):
                if {guard}:
                    B[x] = B[x] + A[x + k] * D[k]
    """
    return script(body, "float32", A=16, W=9, B=8)


DILATED = "T.if_then_else(k % 4 == 0, W[k // 4], T.float32(0))"


@pytest.mark.parametrize("backend", ["interp", "c"])
def test_only_products_with_holes_may_go(backend):
    def dropping(tap, guard, **options):
        return verified(convolution(tap), convolution(tap, guard), backend=backend, **options)

    holes = dropping(DILATED, "k % 4 == 0")
    assert holes.same
    assert "hole" in holes.assumptions[0]
    assert not dropping(DILATED, "k % 4 == 0", strict_float=True).same
    assert not dropping(DILATED, "k % 8 == 0").same
    assert not dropping("T.if_then_else(k < 8, W[k], T.float32(0))", "k < 8").same
    assert not dropping("T.float32(0)", "k < 0").same


def test_a_mask_over_a_dilated_tensor_keeps_its_products():
    body = """
        for x in range(8):
            B[x] = T.float32(0)
            for k in range(9):
                if {}:
                    B[x] = B[x] + A[x + k] * T.if_then_else(k % 4 == 0 and k <= x, W[k // 4], T.float32(0))
    """
    old, holes, mask = (
        script(body.format(guard), "float32", A=16, W=9, B=8)
        for guard in ("True", "k % 4 == 0", "k <= x")
    )
    assert verified(old, holes).same
    assert not verified(old, mask).same


def test_edge_values_are_compiled_once_the_interpreters_budget_is_spent(monkeypatch):
    monkeypatch.setattr("tirlint.jobs.verification.differential._INTERPRETER_BUDGET", 1)
    old = loop("B[i] = T.Select(T.isnan(A[i]), X[i], A[i])", "float32")
    new = loop("B[i] = A[i]", "float32")
    assert not verified(old, new).same
    assert "Inf and NaN" in verified(old, new, backend="interp").unchecked[0]


def test_data_is_made_equal_to_a_scalar_that_it_is_compared_with():
    old, new = (symbolic(f"B[i] = T.Select(A[i] {op} s + 5000, 1, 2)") for op in ("<", "<="))
    assert not verified(old, new).same


def test_two_buffers_are_at_their_thresholds_at_once():
    old = loop("B[i] = T.Select(i == 5 and A[i] == 77 and X[i] == 99, 1, 2)")
    assert not verified(old, loop("B[i] = 2")).same


def test_a_maximum_that_starts_too_high():
    def largest(start):
        body = f"""
            M = T.alloc_buffer((1,), "float32")
            M[0] = T.float32({start})
            for i in range(200):
                M[0] = T.max(M[0], A[i])
            B[0] = T.exp(A[0] - M[0])
        """
        return script(body, "float32", A=200, B=1)

    assert not verified(largest(-3e38), largest(-1e4)).same


def test_an_assertion_on_one_cell():
    old, new = (loop(f"{line}B[i] = A[i]") for line in ("", 'assert A[0] != 77, "no"\n    '))
    assert verified(old, new).failure.kind == "assertion"

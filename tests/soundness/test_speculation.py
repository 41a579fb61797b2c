"""A bound is evaluated ahead of its loop, so it must not fault where the old test never ran."""

import pytest
from support.kernels import fixed, reasons, script
from support.running import assert_same_results

from tirlint.jobs.fixing import fix_text
from tirlint.jobs.optimizing import optimize_text
from tirlint.settings import Settings


def kernel(*headers, otherwise=""):
    """Each line holds the next, if it can. The innermost is a copy."""
    lines, depth = [], 0
    for line in (*headers, "B[i] = A[i]"):
        lines.append("    " * depth + line)
        depth += line.endswith(":")
    text = script("\n".join([*lines, otherwise]), A=200, X=4, B=200)
    return text.replace("):", ", n: T.int32, m: T.int32):", 1)


LOOP = "for i in range(200):"


@pytest.mark.parametrize(
    "headers",
    [
        (LOOP, "if n != 0:", "if i < 100 // n:"),
        ("for i in range(T.min(n, 200)):", "if i < 100 // n:"),
        (LOOP, "for j in range(T.min(n, 2)):", "if i < 100 % n:"),
        (LOOP, "if n > 0:", "if i < X[m % n % 4]:"),
    ],
)
def test_a_bound_does_not_divide_where_the_kernel_did_not(headers):
    text = kernel(*headers)
    assert_same_results(text, fixed(text, "all"), n=0, m=0)
    assert "the divisor may be zero" in reasons(text, "all")


@pytest.mark.parametrize(
    "headers",
    [
        (LOOP, "if i < 100 // n:"),
        ("if n != 0:", LOOP, "if m > 0:", "if i < 100 // n:"),
        ("k: T.let[T.int32] = 100 // n", LOOP, "if m > 0:", "if i < k:"),
    ],
)
def test_a_bound_divides_if_the_kernel_did_or_the_divisor_is_not_zero(headers):
    text = kernel(*headers)
    new = fixed(text, "all")
    assert LOOP not in new
    assert_same_results(text, new, n=3, m=1)


@pytest.mark.parametrize(
    "headers",
    [
        ("for i in range(T.if_then_else(n < 4, X[n] % 9, 0) + 99):", "if n < 4:", "if i < X[n]:"),
        (LOOP, "a: T.let[T.bool] = n < 4 and X[n] > 0", "if a and i < X[n]:"),
        (LOOP, "if (n > 3 or X[n] > 0) and n < 4 and i < X[n]:"),
    ],
)
def test_a_bound_does_not_load_what_a_test_kept_the_kernel_from_loading(headers):
    assert "load may be out of range" in reasons(kernel(*headers), "guard-as-bound")


def test_an_and_protects_the_division_on_its_right_as_it_does_in_c():
    text = kernel(LOOP, "if n != 0 and i >= 100 // n:", otherwise="    else:\n        B[i] = 0")
    assert "the divisor may be zero" in reasons(text, "guard-in-hot-loop")


@pytest.mark.parametrize("test", ["i <= n", "i * 4 < n", "i + m < n", "i + m < 100"])
@pytest.mark.parametrize(
    "loops", [(LOOP,), ("for o, j in T.grid(25, 8):", "i: T.let[T.int32] = o * 8 + j")]
)
def test_a_cut_does_not_overflow_where_a_scalar_stands_for_no_limit(loops, test):
    text = kernel(*loops, f"if {test}:")
    new = fixed(text, "non-divisible-tile")
    assert loops[0] not in new
    for n, m in (2**31 - 1, -(2**31)), (70, 3):
        assert_same_results(text, new, n=n, m=m)


@pytest.mark.parametrize("bounds", ["T.min(n, 4)", "3 // n", "T.max(n, 0), 4"])
def test_a_scalar_does_not_become_a_size_by_an_earlier_cut(bounds):
    text = kernel(LOOP, "if i <= n:", otherwise=f"for k in range({bounds}):\n    X[k] = 0")
    new = fixed(text, "non-divisible-tile")
    assert LOOP not in new
    assert_same_results(text, new, n=2**31 - 1, m=0)


@pytest.mark.parametrize(
    ("test", "reason"), [("i < 100 // n", "may be zero"), ("i + m < n", "may overflow")]
)
def test_the_extent_of_a_dma_call_neither_divides_by_zero_nor_overflows(test, reason):
    local = 'L = T.alloc_buffer((200,), "int32", scope="local")'
    text = kernel(local, LOOP, "if n != 0:", f"if {test}:").replace("B[i]", "L[i]")
    result = fix_text(text, Settings(select=("out-of-bounds",), dma={"local": "dma"}))
    assert result.text == text
    assert reason in result.declined[0].summary


def rows(value, length=37):
    body = f"for i, j in T.grid(64, {length}):\n    B[i, j] = {value}"
    return script(body, A=(64, length), B=(64, length)).replace("):", ", n: T.int32):", 1)


BORDERS = "T.if_then_else(1 <= j and j < 199, A[i, j - 1] + A[i, j + 1], 0)"
GUARDED = "T.if_then_else(n != 0, 100 // n, 0)"


def test_a_cut_does_not_copy_a_division_that_tvm_would_take_out_of_its_guard():
    text = rows(f"{BORDERS} + {GUARDED}", 200)
    assert fixed(text, "all").count("100 // n") == 1
    assert "the copies of a division" in reasons(text, "all")


@pytest.mark.parametrize("value", ["100 // n", "T.if_then_else(n != 0, A[i, j] // n, 0)"])
def test_a_cut_copies_a_division_that_always_runs_or_reads_memory(value):
    assert fixed(rows(f"{BORDERS} + {value}", 200), "all").count("// n") == 3


@pytest.mark.parametrize(
    ("value", "rescheduled"),
    [
        (f"A[i, j] + j + {GUARDED}", False),
        ("T.if_then_else(A[i, j] == 5, 100 % n, 0)", False),
        ("A[i, j] + 100 // n", True),
        ("T.if_then_else(n != 0, A[i, j] // n, 0)", True),
    ],
)
def test_a_schedule_does_not_copy_a_division_that_tvm_would_take_out_of_its_guard(
    value, rescheduled
):
    (report,) = optimize_text(rows(value), Settings(target="avx2")).reports
    assert report.rescheduled == rescheduled

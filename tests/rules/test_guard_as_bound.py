"""`guard-as-bound`: what it finds, what it leaves, and that its fix changes no result."""

import numpy as np
import pytest
from support.kernels import fixed, found, reasons, script
from support.running import assert_same_results, interpret

RULE = "guard-as-bound"


def kernel(body):
    return script(body, A=(64, 64), B=64, N=4)


FIXED = {
    "T.grid(T.min(n, 64), 64)": """
        n: T.let[T.int32] = N[0]
        for i, j in T.grid(64, 64):
            if i < n:
                B[j] = B[j] + A[i, j]
    """,
    "range(T.min(N[0], 64))": """
        for i in range(64):
            n: T.let[T.int32] = N[0]
            if T.likely(i < n and A[i, 0] > 0):
                B[i] = 1
    """,
    "range(n)": """
        n: T.let[T.int32] = N[0] % 65
        for i in range(64):
            if i < n:
                B[i] = 1
            for j in range(64):
                if n > i:
                    A[i, j] = 2
    """,
    "range(i + 1)": """
        for i, j in T.grid(64, 64):
            if j <= i:
                B[i] = B[i] + A[i, j]
    """,
    "range(i, 64)": """
        for i, j in T.grid(64, 64):
            if i <= j:
                B[i] = B[i] + A[i, j]
    """,
    "range(T.max(N[0], 0), ": """
        for i in range(64):
            if N[0] <= i and i < N[1]:
                B[i] = A[0, i]
    """,
    "range(T.min(N[r], 64))": """
        for r, k in T.grid(4, 64):
            with T.sblock("sum"):
                vr, vk = T.axis.remap("SR", [r, k])
                T.where(k < N[r])
                with T.init():
                    B[vr] = 0
                B[vr] = B[vr] + A[vr, vk]
    """,
    "range(5)": """
        for i in range(64):
            if i < 5:
                B[i] = 1
    """,
}


@pytest.mark.parametrize("header", FIXED)
def test_the_test_becomes_the_bound(header):
    text = kernel(FIXED[header])
    assert [finding.fixable for finding in found(text, RULE)] == [True]
    new = fixed(text, RULE)
    assert header in new and not found(new, RULE)
    assert_same_results(text, new)


@pytest.mark.parametrize("index", ["i", "i + 3", "i * 4 - 2", 'T.Cast("int64", i)'])
@pytest.mark.parametrize("op", ["<", "<=", ">", ">=", "=="])
def test_every_limit_gives_the_same_iterations(index, op):
    """A limit at the end of its type must not make the new bound overflow."""
    text = kernel(f"for i in range(2, 40):\n    if {index} {op} N[0]:\n        B[i] = 1")
    new = fixed(text, RULE)
    assert "if " not in new, reasons(text, RULE)
    for limit in (-(2**31), -1, 2, 3, 6, 7, 39, 40, 42, 154, 155, 2**31 - 1):
        was, now = (interpret(x, N=np.full(4, limit, np.int32))["B"] for x in (text, new))
        assert (was == now).all()


QUIET = {
    "a split's tail": "for o, i in T.grid(2, 48):\n  if o * 48 + i < N[0]:\n    B[o] = i",
    "a short tail": "for i in range(16):\n  if i < 3:\n    B[i] = 1",
    "an else": "for i in range(64):\n  if i < N[0]:\n    B[i] = 1\n  else:\n    B[i] = 0",
    "other work": "for i in range(64):\n  A[0, i] = 0\n  if i < N[0]:\n    B[i] = 1",
    "a limit that moves": "for i in range(64):\n  if i < N[0]:\n    N[0] = N[0] - 1",
    "an inner loop's limit": "for i, j in T.grid(64, 4):\n  if i < N[j]:\n    B[i] = j",
    "a vector loop": "for i in T.vectorized(64):\n  if i < N[0]:\n    B[i] = 1",
    "an unrolled loop": "for i in T.unroll(64):\n  if i < N[0]:\n    B[i] = 1",
    "a window": "for x, r in T.grid(64, 9):\n  if 4 <= x + r and x + r < 68:\n    B[x] = r",
    "either of two": "for i in range(64):\n  if i < N[0] or i > 60:\n    B[i] = 1",
    "a call beside it": (
        'for i in range(64):\n  T.call_extern("int32", "tick")\n  if i < 5:\n    B[i] = 1'
    ),
}


@pytest.mark.parametrize("name", QUIET)
def test_other_tests_are_no_finding(name):
    assert not found(kernel(QUIET[name]), RULE)


DECLINED = {
    "out of range": """
        for r, i in T.grid(8, 64):
            if A[0, i] > r:
                if i < N[r]:
                    B[i] = 1
    """,
    "barrier": """
        tx = T.launch_thread("threadIdx.x", 4)
        S = T.alloc_buffer((64, 4), "int32", scope="shared")
        for i in range(64):
            if i < N[tx]:
                S[i, tx] = 1
    """,
}


@pytest.mark.parametrize("reason", DECLINED)
def test_a_bound_that_is_not_safe_is_not_written(reason):
    text = kernel(DECLINED[reason])
    assert [finding.fixable for finding in found(text, RULE)] == [False]
    assert reason in reasons(text, RULE)


def test_a_count_that_may_overlap_the_output_stays_a_test():
    text = kernel(FIXED["range(T.min(N[0], 64))"]).replace('"tirx.noalias": True', "")
    assert "overlaps" in reasons("from tvm.script import tirx as T\n" + text, RULE)


def test_a_minimum_and_an_extent_are_written_in_the_old_dialect():
    text = "produce B {\n  for (i, 0, 64) {\n    for (j, 0, 64) {\n      if ((i <= j)) {\n"
    text += "        B[i] = (B[i] + A[((i*64) + j)])\n      }\n    }\n  }\n}\n"
    new = fixed(text, RULE)
    assert "for (j, i, (64 - i))" in new
    assert_same_results(text, new)

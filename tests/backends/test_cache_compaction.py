"""A block-form cache shrinks to one step of a serial loop only if no value outlives its step."""

import pytest
from support.compiled import assert_as_interpreted, sampled, source_of

STEPS = """
    def main(A: T.Buffer((16, 4), "int32"), X: T.Buffer((8,), "int32"), B: T.Buffer((8, 4), "int32")):
        S = T.sblock_alloc_buffer((16, 4), "int32", scope="{scope}")
        for x in T.thread_binding(4, thread="threadIdx.x"):
            for y in range(8):
                for r in range({extent}):
                    if {guard}:
                        S[y + {row}, x] = A[y + {row}, x]
                    {between}
                B[y, x] = B[y, x] + T.if_then_else(y > 0, S[y + 1, x], 0) + S[y + 2, x]
"""
REFILLED = {"extent": "3", "guard": "x < 4", "row": "r", "between": "T.evaluate(0)"}
CARRIED = {
    "the stores span the window but leave a hole": {"extent": "2", "row": "r * 2"},
    "a guard that looks like a tile's tail": {"guard": "y * 3 - r * 11 < 1"},
    "a guard on data": {"guard": "r == 2 or X[0] == 12345"},
    "a read before its step's store": {
        "between": "B[y, x] = B[y, x] + T.if_then_else(y > 0, S[y + 1, x], 0)"
    },
    "fewer stores after the first step": {"extent": "T.max(3 - y * 2, 1)", "row": "2 - r"},
}


@pytest.mark.parametrize("scope", ["shared", "local"])
@pytest.mark.parametrize("name", CARRIED)
def test_a_value_from_an_earlier_step_is_kept(name, scope):
    text = STEPS.format(scope=scope, **REFILLED | CARRIED[name])
    assert_as_interpreted(sampled(text), "c")


def test_a_cache_that_every_step_refills_holds_one_step():
    assert "int32_t S[12];" in source_of(STEPS.format(scope="shared", **REFILLED), "cuda")
    assert "int32_t S[3];" in source_of(STEPS.format(scope="local", **REFILLED), "cuda")


def test_a_grid_divided_by_a_symbol_does_not_hide_the_steps():
    text = """
        def main(a: T.handle, B: T.Buffer((4,), "int32")):
            n = T.int32()
            A = T.match_buffer(a, (2, n, 64), "int32")
            S = T.sblock_alloc_buffer((2, n, 64), "int32", scope="shared")
            for b in T.thread_binding(n * 2, thread="blockIdx.x"):
                for x in T.thread_binding(4, thread="threadIdx.x"):
                    for k in range(16):
                        S[b // n, b % n, k * 4 + x] = A[b // n, b % n, k * 4 + x]
                        A[b // n, b % n, k * 4 + x] = S[b // n, b % n, k * 4 + 3 - x]
    """
    assert "int32_t S[4];" in source_of(text, "cuda")
    assert_as_interpreted(sampled(text, n=3), "c")

"""Kernels in which one detail makes the obvious fix, or the obvious error, wrong."""

from dataclasses import replace
from pathlib import Path

import pytest
from support.kernels import fixed, found, kernel_of, script
from support.soundness import assert_sound

from tirlint import syntax

FIXTURES = sorted((Path(__file__).parents[1] / "fixtures" / "soundness").iterdir())


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.stem)
def test_the_fix_computes_the_same_and_no_error_is_false(path):
    assert assert_sound(path.read_text(), (13, 1)).runs


@pytest.mark.parametrize("read", ["L[0] + L[4] * L[8]", "L[9] + L[10]"])
def test_a_call_is_still_made_when_nothing_reads_its_result(read):
    def cache(value):
        body = f"""
            L = T.alloc_buffer((11,), "int32")
            for x in range(8):
                for a in range(9):
                    L[a] = {value}
                for a in range(2):
                    L[a + 9] = A[x * 9 + a]
                B[x] = {read}
            """
        return script(body, A=72, B=8)

    pure, acting = cache("A[x * 9 + a]"), cache('T.call_extern("int32", "next_sample")')
    assert fixed(pure, "oversized-buffer") != pure
    assert fixed(acting, "oversized-buffer") == acting


def test_a_use_that_moves_ahead_of_its_let_is_not_printed():
    kernel = kernel_of(script("k: T.let[T.int32] = A[0]\nA[1] = k", A=2))
    swapped = replace(kernel.function, body=kernel.function.body[::-1])
    with pytest.raises(syntax.Unprintable, match="would read back as something else"):
        syntax.splice(kernel.unit, kernel.function, swapped)


def test_a_certain_fault_in_an_index_that_is_not_affine_has_its_value():
    text = script("for t, i in T.grid(2, 4):\n    B[(t + 1) << (i + 4)] = 0", B=9)
    (finding,) = found(text, "out-of-bounds")
    assert finding.message == "writes element 16 of `B` (size 9) at t = 0, i = 0"


@pytest.mark.parametrize("work", ['T.call_extern("int32", "tick")', "B[8] = a"])
def test_a_window_is_not_folded_if_its_producer_does_other_work(work):
    body = f"""
        L = T.alloc_buffer((3,), "int32")
        for x in range(8):
            for a in range(3):
                L[a] = x + a
                {work}
            B[x] = L[0] + L[1] * L[2]
        """
    (finding,) = found(script(body, B=9), "sliding-reload")
    assert finding.replacement == "the loop that fills the window does other work too"
    assert not finding.fixable

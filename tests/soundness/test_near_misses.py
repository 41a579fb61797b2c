"""Kernels in which one detail makes the obvious fix, or the obvious error, wrong."""

from dataclasses import replace
from pathlib import Path

import pytest
from support.kernels import fixed, found, kernel_of, script
from support.soundness import assert_sound

from tirlint import ir, syntax
from tirlint.jobs.fixing import fix_text
from tirlint.settings import Settings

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


@pytest.mark.parametrize(
    "statement",
    [
        "if {} > 0 or i < 100:\n        B[i] = 1",
        "if {} > 0 and i > 100:\n        B[i] = 1\n    B[0] = 1",
        "B[i] = T.if_then_else({} > 0 or i < 100, 1, 2)",
    ],
)
def test_a_call_in_a_settled_condition_is_still_made(statement):
    pure, acting = (
        script("for i in range(8):\n    " + statement.format(value), B=8)
        for value in ("B[7]", 'T.call_extern("int32", "tick")')
    )
    assert "B[7]" not in fixed(pure, "redundant-guard")
    assert fixed(acting, "redundant-guard") == acting


PIPELINE = '{"software_pipeline_stage": [0, 1], "software_pipeline_order": [0, 1]}'
STAGES = {
    "zero-multiply": "L[t] = T.if_then_else(t % 2 == 0, W[t // 2], 0)",
    "sliding-reload": "L[t] = W[x + t]",
}


@pytest.mark.parametrize("rule", STAGES)
def test_a_pipelined_loop_keeps_its_stages(rule):
    plain = f"""
        L = T.alloc_buffer((5,), "int32")
        for x in T.serial(8):
            for t in range(5):
                {STAGES[rule]}
            for t in range(5):
                B[x] = B[x] + A[x + t] * L[t]
        """
    piped = plain.replace("T.serial(8)", f"T.serial(8, annotations={PIPELINE})")
    shapes = [
        [
            len(loop.body)
            for loop in kernel_of(fixed(text, rule)).function.body
            if type(loop) is ir.For
        ]
        for text in (script(body, A=12, W=12, B=8) for body in (plain, piped))
    ]
    assert shapes[0] == {"zero-multiply": [1], "sliding-reload": [1, 6]}[rule]
    assert shapes[1] == [2]


def test_a_window_is_not_folded_if_tvm_will_double_buffer_it():
    text = """
// attr [L] storage_scope = "local"
allocate L[float32 * 3]
produce B {
  for (x, 0, 8) {
    produce L {
      // attr [L] double_buffer_scope = 1
      for (a, 0, 3) {
        L[a] = A[(x + a)]
      }
    }
    B[x] = ((L[0] + L[1])*L[2])
  }
}
"""
    assert fixed(text, "sliding-reload") == text
    plain = text.replace("double_buffer_scope", "pragma_note")
    assert fixed(plain, "sliding-reload") != plain


def test_a_tile_is_branched_on_only_once():
    body = """
        for d, e in T.grid(5, 4):
            A[0] = e
            if d % 3 * 4 + e < 6 and (d + e) % 3 == 0:
                B[d + e] = A[d]
        """
    applied = fix_text(script(body, A=8, B=8), Settings(select=("non-divisible-tile",))).applied
    assert [change.summary for change in applied] == ["branched on `d % 3 < 1`"]

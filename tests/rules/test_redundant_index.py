import pytest
from support.kernels import fixed, found, kernel_of, script
from support.running import assert_same_results

from tirlint.analysis.indexes import indexes_of
from tirlint.ir import build
from tirlint.proof.equal_indexes import Equal

RULE = "redundant-index"

THROUGH_LETS = script(
    """
    for o, i in T.grid(30, 32):
        row: T.let[T.int32] = o % 15 * 2 + i // 16
        at: T.let[T.int32] = o // 15 * 480 + row // 3 * 48 + (o * 32 + i) % 48
        B[o * 32 + i] = T.if_then_else(3 <= row, A[at - 48], 0) + A[at]  # both taps
    """,
    A=960,
    B=960,
)


def test_accesses_that_share_a_let_are_one_finding():
    (finding,) = found(THROUGH_LETS, RULE)
    assert (finding.severity, finding.line) == ("warning", 6)
    assert finding.replacement == "`o * 32 + i`"


def test_the_let_is_fixed_where_it_is_bound_and_dead_lets_go():
    text = fixed(THROUGH_LETS, RULE)
    assert "at: T.let[T.int32] = o * 32 + i\n" in text
    assert "row" not in text
    assert "A[at - 48], 0) + A[at]  # both taps" in text
    assert_same_results(THROUGH_LETS, text)


def test_each_branch_has_its_own_facts():
    text = script(
        """
        for i in range(20):
            if i < 10:
                B[i] = A[i % 10]
            else:
                B[i] = A[i % 10 * 2]
        """,
        A=20,
        B=20,
    )
    new = fixed(text, RULE)
    assert "A[i]" in new and "A[i * 2 - 20]" in new
    assert_same_results(text, new)


def test_a_gather_of_lanes_becomes_a_dense_vector():
    lanes = "T.Ramp(o * 8, 1, 8)"
    index = f"{lanes} // T.Broadcast(12, 8) * T.Broadcast(12, 8) + {lanes} % T.Broadcast(12, 8)"
    text = script(f"for o in range(6):\n    B[o * 8:o * 8 + 8] = A[{index}]", A=48, B=48)
    new = fixed(text, RULE)
    assert "//" not in new and "%" not in new
    assert_same_results(text, new)


@pytest.mark.parametrize(
    "statement",
    [
        "B[i] = A[i // 3 + i % 5]",
        "B[i] = A[B[i] % 4]",
        "B[i] = T.Select(i < 4, A[i % 4], 0)",
        "B[i] = A[T.truncdiv(i - 5, 2) * 2 + (i - 5) % 2 + 6]",
        "B[i] = i // 4 * 4 + i % 4",
    ],
)
def test_needed_divisions_and_arithmetic_on_data_are_left(statement):
    text = script(f"for i in range(12):\n    {statement}", A=24, B=12)
    assert fixed(text, RULE) == text


def test_sharing_a_quotient_is_a_note_that_a_default_fix_leaves():
    text = script("for i in range(60):\n    B[i] = A[i // 6 * 10 + i % 6]", A=100, B=60)
    assert [finding.severity for finding in found(text, RULE)] == ["note"]
    assert fixed(text) == text
    assert "A[i + i // 6 * 4]" in fixed(text, RULE).replace("i // 6 * 4 + i", "i + i // 6 * 4")


def test_a_block_keeps_to_its_axes_and_its_regions_follow():
    text = script(
        """
        for o, i, j in T.grid(2, 3, 8):
            with T.sblock("B"):
                y = T.axis.spatial(6, o * 3 + i)
                x = T.axis.spatial(8, j)
                T.reads(A[(y * 8 + x) // 8, (y * 8 + x) % 8])
                T.writes(B[y, x])
                B[y, x] = A[(y * 8 + x) // 8, (y * 8 + x) % 8]
        """,
        A=(6, 8),
        B=(6, 8),
    )
    assert [finding.severity for finding in found(text, RULE)] == ["note"]
    assert fixed(text, RULE) == text.replace("(y * 8 + x) // 8, (y * 8 + x) % 8", "y, x")


def test_digits_that_only_flattening_rejoins_are_a_note_with_no_fix():
    text = script(
        """
        for o, i in T.grid(15, 8):
            with T.sblock("B"):
                a = T.axis.spatial(4, (o * 8 + i) // 30)
                b = T.axis.spatial(5, (o * 8 + i) % 30 // 6)
                c = T.axis.spatial(6, (o * 8 + i) % 6)
                B[a, b, c] = 0
        """,
        B=(4, 5, 6),
    )
    (finding,) = found(text, RULE)
    assert (finding.severity, finding.fixable) == ("note", False)
    assert "`o * 8 + i`" in finding.replacement


def test_old_text_is_rewritten_only_from_zero_up():
    template = "produce B {\n  for (i, %d, 8) {\n    B[(i + 8)] = (A[((((i/4)*4) + (i %% 3)) + 9)]*2.000000f)\n  }\n}\n"
    assert fixed(template % -4, RULE) == template % -4
    simple = template.replace("(i %% 3)", "(i %% 4)") % 0
    assert "A[(i + 9)]" in fixed(simple, RULE)


def test_a_wrong_replacement_is_refuted():
    kernel = kernel_of(script("for i in range(9):\n    B[i] = A[i % 8]", A=9, B=9))
    *_, index = indexes_of(kernel.sites[1])
    wrong = build.add(kernel.sites[0].stmt.var, 0)
    assert Equal(index).prove(kernel, kernel, wrong).refuted


def test_the_first_script_printers_flat_stores_are_read_and_fixed():
    index = "tir.floordiv(i, 8)*8 + tir.floormod(i, 8)"
    text = (
        "@tvm.script.tir\ndef func(a: ty.handle, b: ty.handle) -> None:\n"
        '    A = tir.match_buffer(a, [4, 8], dtype="float32")\n'
        '    B = tir.match_buffer(b, [4, 8], dtype="float32")\n'
        f"    for i in tir.serial(0, 32):\n        B.data[{index}] = A.data[31 - i]\n"
    )
    assert fixed(text, RULE) == text.replace(index, "i")
    assert_same_results(
        text, text.replace(f"B.data[{index}]", "B[tir.floordiv(i, 8), tir.floormod(i, 8)]")
    )

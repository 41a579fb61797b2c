from dataclasses import replace

import pytest
from support.kernels import fixed, found, kernel_of, refusal, script
from support.running import assert_same_results

import tirlint
from tirlint.analysis.memory.windows import windows
from tirlint.rewrite.storage.fold import fold

RULE = "sliding-reload"


def scalars(source="x + a", size=3, extra="", loop="range(8)"):
    return script(
        f"""
        L = T.alloc_local(({size},), "int32")
        for x in {loop}:
            for a in range({size}):
                L[a] = A[{source}]
            B[x] = 0
            for r in range({size}):
                B[x] = B[x] * 3 + L[r]
            {extra}
        """,
        A=64,
        B=16,
    )


def rows(source="y + r", size=3):
    return script(
        f"""
        R = T.alloc_buffer(({size * 16},), "int32")
        for y in range(6):
            for r, x in T.grid({size}, 16):
                at: T.let[T.int32] = ({source}) * 17 + x
                R[r * 16 + x] = A[at] - A[at + 1] * 2
            for x, r in T.grid(16, {size}):
                B[y * 16 + x] = B[y * 16 + x] * 3 + R[r * 16 + x]
        """,
        A=17 * 24,
        B=96,
    )


def loads(text, buffer="A"):
    return tirlint.stats(text)[0].buffers[buffer].loads


def test_scalars_are_a_note_and_become_a_shift_register_on_request():
    (finding,) = found(scalars(), RULE)
    assert finding.severity == "note" and "24 stores where 10 would do" in finding.message
    assert fixed(scalars()) == scalars()
    new = fixed(scalars(), RULE)
    assert (loads(new), "%" in new) == (10, False)
    assert_same_results(scalars(), new)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (scalars("x * 2 + a", 5), 19),
        (scalars("20 - x + a"), 10),
        (scalars("30 - x * 2 + a", 4), 18),
        (scalars("x + a", loop="range(3, 9)"), 8),
        (scalars("x + a", 20), 27),
        (
            scalars(extra="").replace("def main(", "def main(C: T.Buffer((1,), 'int32'), ")
            + "    C[0] = L[0]\n",
            10,
        ),
        (rows(), 8 * 32),
        (rows("y * 2 + r", 5), 15 * 32),
        (rows("9 - y + r"), 8 * 32),
    ],
)
def test_each_element_is_loaded_once(text, expected):
    new = fixed(text, RULE)
    assert loads(new) == expected
    assert not found(new, RULE)
    assert_same_results(text, new)


def test_rows_are_a_warning_and_become_a_ring_of_their_own_size():
    assert [finding.severity for finding in found(rows(), RULE)] == ["warning"]
    new = fixed(rows(), RULE)
    assert "% 3" in new and tirlint.stats(new)[0].buffers["R"].elements == 48


def test_a_block_form_reduction_is_folded_and_its_buffer_shrinks():
    text = script(
        """
        R = T.sblock_alloc_buffer((8, 16), "int32")
        for y in range(6):
            for r, x, k in T.grid(3, 16, 2):
                with T.sblock("R"):
                    vy = T.axis.spatial(8, y + r)
                    vx, vk = T.axis.remap("SR", [x, k])
                    with T.init():
                        R[vy, vx] = 0
                    R[vy, vx] = R[vy, vx] + A[vy, vx + vk]
            for x in range(16):
                with T.sblock("B"):
                    vy, vx = T.axis.remap("SS", [y, x])
                    B[vy, vx] = R[vy, vx] - R[vy + 2, vx] * R[vy + 1, vx]
        """,
        A=(8, 17),
        B=(6, 16),
    )
    new = fixed(text, RULE)
    assert "T.sblock_alloc_buffer((3, 16)" in new and loads(new) == 8 * 16 * 2
    assert_same_results(text, new)


@pytest.mark.parametrize("size", [0, 2, 3, 9])
def test_a_symbolic_loop_gets_a_guarded_prologue(size):
    text = (
        scalars(loop="range(n - 2)")
        .replace('A: T.Buffer((64,), "int32")', "a: T.handle")
        .replace(
            "    L = ", '    n = T.int32()\n    A = T.match_buffer(a, (n,), "int32")\n    L = '
        )
    )
    new = fixed(text, RULE)
    assert "if 3 <= n:" in new
    assert_same_results(text, new, n=size)


@pytest.mark.parametrize(
    "text",
    [
        scalars("x * 3 + a"),
        scalars("x * a"),
        scalars(extra="A[x + 1] = 0"),
        scalars(extra="L[1] = 0"),
        scalars("x * 4 + a"),
        scalars().replace("A[x + a]", "A[x + a] + x"),
    ],
)
def test_what_does_not_slide_is_no_finding(text):
    assert not found(text, RULE)


def test_parameters_that_may_overlap_stop_the_fix():
    text = rows().replace('    T.func_attr({"tirx.noalias": True})\n', "")
    (finding,) = found(text, RULE)
    assert not finding.fixable and "noalias" in finding.replacement


@pytest.mark.parametrize("text", [scalars("x * 2 + a", 5), rows("y * 2 + r", 5)])
def test_folding_by_the_wrong_stride_is_refused(text):
    kernel = kernel_of(text)
    (window,) = windows(kernel)
    reason = refusal(kernel, fold(kernel, replace(window, stride=1)))
    assert reason.endswith(("would lose a value", "would get another value"))


def window(producer, size=96, loop="range(6)"):
    return script(
        f"""
        R = T.alloc_buffer(({size},), "int32")
        for y in {loop}:
            {producer}
            for x in range({size}):
                B[y] = B[y] * 3 + R[x]
        """.replace(";", "\n            "),
        A=2000,
        B=6,
    )


@pytest.mark.parametrize(
    ("text", "severity", "numbers"),
    [
        (window("R[0] = A[y];R[1] = A[y + 1];R[2] = A[y + 2]", 3), "note", "2 of the 3"),
        (window("R[0:8] = A[y * 2:y * 2 + 8]", 8), "note", "6 of the 8"),
        (
            window("for f in range(96):;    R[f] = A[(y + f // 32) * 40 + f % 32]"),
            "warning",
            "64 of the 96",
        ),
        (
            window("R[0] = T.if_then_else(1 <= y, A[y - 1], 0);R[1] = A[y]", 2),
            "note",
            "1 of the 2",
        ),
        (
            window("for x in range(96):;    R[x] = A[y * 32 + x]", loop="T.parallel(6)"),
            "note",
            "64 of the 96",
        ),
    ],
)
def test_a_window_that_no_serial_loop_fills_or_slides_is_found_by_its_values(
    text, severity, numbers
):
    (finding,) = found(text, RULE)
    assert (finding.severity, finding.fixable) == (severity, False)
    assert f"{numbers} values of `R`" in finding.message


@pytest.mark.parametrize(
    "producer",
    [
        "R[0] = A[y * 2];R[1] = A[y * 2 + 1]",
        "R[0] = A[y] * 2;R[1] = A[y + 1] * 3",
        "R[0] = A[99];R[1] = A[y]",
        "R[0] = A[y];R[1] = A[y + 1];A[y + 1] = 0",
    ],
)
def test_unrolled_stores_that_repeat_nothing_are_no_finding(producer):
    assert not found(window(producer, 2), RULE)


def test_a_respelled_tail_guard_slides_too_and_is_counted():
    fill = "for r, x in T.grid(6, 16):;    if r // 4 + y < 6:;        R[r * 16 + x] = A[(y * 4 + r) * 16 + x]"
    text = window(fill).replace("range(96)", "range(T.min(96, 384 - y * 64))")
    (finding,) = found(text, RULE)
    assert "544 stores where 384 would do" in finding.message
    new = fixed(text, RULE)
    assert loads(new) == 384
    assert_same_results(text, new)


def test_a_halo_is_a_note_only_on_request():
    text = window("for x in range(96):;    R[x] = A[y * 90 + x]")
    assert not tirlint.check(text).findings
    assert [(f.severity, f.fixable) for f in found(text, RULE)] == [("note", False)]

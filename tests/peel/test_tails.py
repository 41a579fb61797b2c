from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.kernels import fixed, found, kernel_of, refusal, script
from support.running import assert_same_results

from tirlint import ir
from tirlint.ir import build, trees
from tirlint.rules.non_divisible_tile import non_divisible_tile
from tirlint.rules.registry import Severity
from tirlint.transform.declined import Declined

RULE = "non-divisible-tile"

MATVEC = """
    for j_0, k, j_1 in T.grid(3, 5, 8):
        if j_0 * 2 + j_1 // 4 < 5:
            cell: T.let[T.int32] = j_0 * 8 + j_1
            B[cell] = B[cell] + A[k, cell]
"""


def peeled(text):
    after = fixed(text, RULE)
    assert after != text
    assert not found(after, RULE)
    assert_same_results(text, after)
    return after


def test_a_respelled_guard_goes_and_the_vectors_come_back():
    text = script(MATVEC, A=(5, 20), B=20)
    (finding,) = non_divisible_tile(kernel_of(text))
    assert finding.severity is Severity.WARNING
    assert "20 is 2 full tiles of 8 and a tail of 4; the guard is tested 120" in finding.message
    assert finding.picture().rows == ("++++++++", "++++++++", "####....")
    after = peeled(text)
    assert "if " not in after
    assert "T.vectorized(8)" in after
    assert "T.vectorized(4)" in after


def test_a_streaming_tail_is_a_note():
    body = "for o, i in T.grid(3, 8):\n    if o * 8 + i < 20:\n        B[o * 8 + i] = A[o * 8 + i]"
    assert [f.severity for f in found(script(body, A=20, B=20), RULE)] == [Severity.NOTE]


def test_dependent_iterations_stay_serial():
    body = """
        for o, i_s in T.grid(3, 8):
            if o * 8 + i_s < 20:
                B[o * 8 + i_s + 1] = B[o * 8 + i_s] + A[o * 8 + i_s]
    """
    assert "vectorized" not in peeled(script(body, A=20, B=21))


def test_parameters_that_may_alias_stay_serial():
    text = script(MATVEC, A=(5, 20), B=20).replace('"tirx.noalias": True', '"other": True')
    assert "vectorized" not in peeled(text)


@pytest.mark.parametrize(
    "body",
    [
        pytest.param(
            """
            for o, i in T.grid(3, 8):
                if o * 8 + i < 20:
                    B[0] = B[0] * 3 + A[o * 8 + i]
                else:
                    B[1] = B[1] * 5 + B[0] + i
                B[2] = B[2] * 7 + B[0] + o
            """,
            id="else-branch and sibling",
        ),
        pytest.param(
            """
            for i, o in T.grid(8, 3):
                if 20 - i > o * 8:
                    B[0] = B[0] * 3 + A[o * 8 + i]
            """,
            id="offset outside the tile",
        ),
        pytest.param(
            """
            for a, b, c in T.grid(2, 4, 4):
                if (a * 4 + b) * 4 + c <= 22:
                    B[0] = B[0] * 3 + A[a * 16 + b * 4 + c]
            """,
            id="three levels",
        ),
        pytest.param(
            """
            for f in T.parallel(6):
                for i in T.vectorized(4):
                    if f % 3 * 4 + i < 10:
                        B[f // 3 * 10 + f % 3 * 4 + i] = A[f % 3 * 4 + i]
            """,
            id="fused and parallel",
        ),
        pytest.param(
            """
            for o in range(3):
                for i in range(2):
                    B[0] = B[0] * 3 + A[o * 4 + i] + o
                    if o < 2:
                        B[0] = B[0] * 3 + A[o * 4 + i + 2]
            """,
            id="an unrolled offset",
        ),
        pytest.param(
            """
            for o in range(3):
                L = T.alloc_buffer((1,), "int32")
                L[0] = B[0] + o
                for i in range(8):
                    if o * 8 + i < 20:
                        B[o * 8 + i] = L[0] + A[i]
            """,
            id="an allocation in the tile",
        ),
        pytest.param(
            """
            for i in range(32):
                if i < 23:
                    B[i] = A[i]
            """,
            id="one tile",
        ),
    ],
)
def test_order_is_kept(body):
    peeled(script(body, A=23, B=23))


def symbolic(body):
    return (
        script(body)
        .replace("main()", "main(a: T.handle, b: T.handle)", 1)
        .replace(
            "True})\n",
            "True})\n    n = T.int64()\n"
            '    A = T.match_buffer(a, (n,), "int32")\n    B = T.match_buffer(b, (n,), "int32")\n',
        )
    )


@pytest.mark.parametrize(
    ("loops", "index"),
    [
        ("(n + T.int64(7)) // T.int64(8), T.int64(8)", "o * T.int64(8) + i"),
        ("T.int64(4), (n + T.int64(3)) // T.int64(4)", "o * ((n + T.int64(3)) // T.int64(4)) + i"),
    ],
)
def test_symbolic_extents(loops, index):
    body = f"for o, i in T.grid({loops}):\n    if {index} < n:\n        B[{index}] = B[{index}] + A[{index}]"
    assert "if " not in peeled(symbolic(body))


def test_unrolled_offsets_of_a_symbolic_tile_keep_their_tests_in_the_last_tile_only():
    update = "    if o * 4 + {0} < n:\n        B[o * 4 + {0}] = B[0] * 3 + A[o * 4 + {0}]\n"
    body = "for o in range((n + 3) // 4):\n" + "".join(map(update.format, range(4)))
    main, last = peeled(symbolic(body).replace("int64", "int32")).split("for o in range(")[1:]
    assert "if " not in main
    assert last.count("if ") == 2  # There offset 0 always passes, and offset 3 never.


REDUCTION = """
    for i, k_0, k_1 in T.grid(4, 3, 8):
        with T.sblock("sum"):
            v_i = T.axis.spatial(4, i)
            v_k = T.axis.reduce(20, k_0 * 8 + k_1)
            T.where(k_0 * 8 + k_1 < 20)
            with T.init():
                B[v_i] = 1
            B[v_i] = B[v_i] * 3 + A[v_i, v_k]
"""


def test_only_the_first_piece_keeps_the_init():
    after = peeled(script(REDUCTION, A=(4, 20), B=4))
    assert after.count("T.init") == 1
    assert 'T.sblock("sum_1")' in after


def test_a_cache_stays_inside_its_tile_loop():
    body = """
        C = T.sblock_alloc_buffer((20,), "int32", scope="local")
        for o in range(3):
            for i in range(8):
                with T.sblock("C"):
                    v = T.axis.spatial(20, o * 8 + i)
                    T.where(o * 8 + i < 20)
                    C[v] = A[v]
            for i in range(8):
                with T.sblock("B"):
                    v = T.axis.spatial(20, o * 8 + i)
                    T.where(o * 8 + i < 20)
                    B[v] = C[v] * 2
    """
    after = peeled(script(body, A=20, B=20))
    assert "for o in range(3):\n        if o < 2:" in after


def test_growth_is_bounded():
    axes = "abcde"
    loops = ", ".join(f"{x}0" for x in axes) + ", " + ", ".join(f"{x}1" for x in axes)
    guard = " and ".join(f"{x}0 * 3 + {x}1 < 8" for x in axes)
    cell = ", ".join(f"{x}0 * 3 + {x}1" for x in axes)
    body = f"for {loops} in T.grid({'3, ' * 10}):\n    if {guard}:\n        B[{cell}] = A[{cell}]"
    text = script(body, A=(8,) * 5, B=(8,) * 5)
    after = fixed(text, RULE)
    assert "if " not in after
    assert "T.min(" in after
    assert len(kernel_of(after).sites) <= 10 * len(kernel_of(text).sites)


GRID = """
    for bx in T.thread_binding(3, thread="blockIdx.x"):
        for tx in T.thread_binding(4, thread="threadIdx.x"):
            for i in range(2):
                {before}
                if bx * 8 + tx * 2 + i < 20:
                    B[bx * 8 + tx * 2 + i] = A[bx * 8 + tx * 2 + i]
"""


def test_a_full_block_branches_once():
    text = script(GRID.format(before=""), A=20, B=20)
    assert [f.severity for f in found(text, RULE)] == [Severity.NOTE]
    after = fixed(text, RULE)
    assert "if bx < 2:" in after
    assert after.count("T.thread_binding") == 2
    assert_same_results(text, after)


def test_a_barrier_never_moves_under_a_condition():
    text = script(GRID.format(before='T.tvm_storage_sync("shared")'), A=20, B=20)
    (finding,) = non_divisible_tile(kernel_of(text))
    assert isinstance(finding.fix, Declined)


@pytest.mark.parametrize(
    "guard",
    [
        "y < 1 or 2 <= r",
        "y + r < 9",
        "y * 2 + r < 15",
        "1 <= y * 3 + r and y * 3 + r < 23",
        "r < y",
    ],
)
def test_other_guards_are_no_tails(guard):
    body = f"for y, r in T.grid(8, 3):\n    if {guard}:\n        B[y] = B[y] + A[r]"
    assert not found(script(body, A=3, B=8), RULE)


def _longer(node):
    short = isinstance(node, ir.For) and build.int_value(node.stop) == 4
    return replace(node, stop=build.const(5)) if short else node


def _shifted(node):
    return build.const(15) if isinstance(node, ir.Const) and node.value == 16 else node


@pytest.mark.parametrize(
    "spoil",
    [
        lambda body: body[::-1],
        lambda body: body[:1],
        lambda body: tuple(trees.transform(stmt, _longer) for stmt in body),
        lambda body: tuple(trees.transform(stmt, _shifted) for stmt in body),
    ],
)
def test_a_wrong_peel_is_refused(spoil):
    kernel = kernel_of(script(MATVEC, A=(5, 20), B=20))
    (finding,) = non_divisible_tile(kernel)
    rewrite = finding.fix()
    assert refusal(kernel, rewrite) is None
    ((stmt, body),) = rewrite.replacements.items()
    spoiled = replace(rewrite, replacements={stmt: spoil(body)})
    assert refusal(kernel, spoiled).endswith(("would change", "would be lost"))


@st.composite
def tiled_nests(draw):
    loops, guards, cells = [], [], []
    for axis in "xy":
        factors = draw(st.lists(st.integers(2, 4), min_size=2, max_size=3 if axis == "x" else 2))
        index, size = "0", 1
        for level, factor in enumerate(factors):
            loops.append((f"{axis}{level}", factor))
            index, size = f"({index}) * {factor} + {axis}{level}", size * factor
        guards.append(f"{index} < {draw(st.integers(1, size))}")
        cells.append(index)
    names, extents = zip(*draw(st.permutations(loops)), strict=True)
    lines = [
        f"for {', '.join(names)} in T.grid{extents}:",
        f"    if {' and '.join(guards)}:",
        f"        B[0] = B[0] * 3 + A[{', '.join(cells)}]",
        *draw(st.sampled_from([[], ["    B[1] = B[1] * 5 + B[0]"]])),
    ]
    return script("\n".join(lines), A=(64, 16), B=2)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(tiled_nests())
def test_random_tilings_keep_their_order(text):
    assert_same_results(text, fixed(text, RULE))


@pytest.mark.parametrize(
    "guard",
    [
        "o * 16 + r * 4 + i < 37",
        "o * 4 + r < 10",
        "(o * 4 + i) // 3 + (o * 4 + i) % 3 <= o * 4 + i",
    ],
    ids=["of the lane", "of the row", "always true"],
)
def test_dependent_lanes_run_together_or_in_turn_as_they_did(guard):
    body = f"""
        for o, r in T.grid(3, 4):
            for i in T.vectorized(4):
                if {guard}:
                    A[o * 16 + r * 4 + i + 1] = A[o * 16 + r * 4 + i] + 1
    """
    text = script(body, A=49)
    new = fixed(text, "non-divisible-tile", "redundant-guard")
    assert "for i in range" not in new
    assert ("if" in new) == ("i" in guard)

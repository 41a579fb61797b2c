"""out-of-bounds, index-overflow, missing-barrier and ambiguous-name."""

import pytest
from support.kernels import fixed, found, script
from support.running import verified

import tirlint


def messages(text, rule, **settings):
    return [(finding.severity, finding.message) for finding in found(text, rule, **settings)]


def symbolic(body):
    return (
        "@T.prim_func\ndef main(a: T.handle):\n    n = T.int32()\n"
        f'    A = T.match_buffer(a, (n,), "int32")\n    {body}\n'
    )


def test_a_lost_guard_is_reported_with_its_first_iteration():
    text = script("for o, i in T.grid(4, 8):\n    A[o * 8 + i] = 0", A=30)
    assert messages(text, "out-of-bounds") == [
        ("error", "writes element 30 of `A` (size 30) at o = 3, i = 6")
    ]


def test_a_subscript_can_leave_its_row_while_the_flat_index_stays_inside():
    text = script("for y, x in T.grid(3, 5):\n    B[y, x] = A[y, x + 1]", A=(4, 5), B=(3, 5))
    ((_, message),) = messages(text, "out-of-bounds")
    assert message == "reads element 5 of dimension 1 of `A` (size 5) at y = 0, x = 4"


def test_a_vector_may_not_leave_the_storage():
    text = script("for y in range(2):\n    A[y, 2:6] = T.Broadcast(0, 4)", A=(2, 4))
    ((_, message),) = messages(text, "out-of-bounds")
    assert message.endswith("at y = 1, lane = 2")


@pytest.mark.parametrize(
    "body",
    [
        "for i in range(9):\n    B[0] = T.Select(i < 8, A[i], 0)",
        "for i in range(9):\n    if B[i] < 0:\n        A[i] = 0",
        "for i in range(9):\n    A[B[i]] = 0",
        "for i in range(9):\n    if i == 8:\n        break\n    A[i] = 0",
        'V = T.decl_buffer((2,), "int32", data=A.data)\nV[7] = 0',
        'V = T.decl_buffer((32,), "int8", data=A.data)\nV[31] = T.int8(0)',
        'T.call_extern("int32", "end", T.address_of(A[8]))',
    ],
)
def test_what_is_not_certain_is_no_error(body):
    assert not found(script(body, A=8, B=9), "out-of-bounds")


def test_a_symbolic_fault_needs_every_size_or_a_given_one():
    assert found(symbolic("for i in range(n): A[i + 1] = 0"), "out-of-bounds")
    tail = symbolic("for o, i in T.grid((n + 7) // 8, 8): A[o * 8 + i] = 0")
    assert not found(tail, "out-of-bounds")
    assert not found(tail, "out-of-bounds", sizes={"n": 16})
    assert found(tail, "out-of-bounds", sizes={"n": 17})


def test_overflow_is_found_through_a_let_and_in_an_inner_product():
    text = script(
        "for i in range(5000):\n    t: T.let[T.int32] = i * 1000000\n    B[i] = A[t // 1000000]",
        A=5000,
        B=5000,
    )
    assert messages(text, "index-overflow") == [
        ("error", "`i * 1000000` is 2,148,000,000 at i = 2148, which does not fit int32")
    ]


@pytest.mark.parametrize(
    "statement",
    [
        "B[i] = i * 1000000",
        'B[i] = A[T.Cast("int64", i) * T.int64(1000000) // T.int64(1000000)]',
        "B[i] = T.if_then_else(i < 2000, A[i * 1000000 // 1000000], 0)",
    ],
)
def test_wrapping_data_and_safe_indexes_do_not_overflow(statement):
    assert not found(
        script(f"for i in range(5000):\n    {statement}", A=5000, B=5000), "index-overflow"
    )


SYNC = 'T.tvm_storage_sync("shared")'


def exchange(*lines):
    head = 'S = T.alloc_shared((64,), "int32")\nV = T.decl_buffer((256,), "int8", data=S.data, scope="shared")\n'
    head += 'tx = T.launch_thread("threadIdx.x", 64)\nfor y in range(4):\n'
    return script(head + "".join(f"    {line}\n" for line in lines), A=(4, 64))


def test_a_missing_barrier_on_the_back_edge_names_both_threads():
    text = exchange("S[tx] = A[y, tx]", SYNC, "A[y, tx] = S[63 - tx]")
    assert messages(text, "missing-barrier") == [
        (
            "error",
            "`S[0]` is written at tx = 0, y = 1 and read at tx = 63, y = 0, with no barrier between",
        )
    ]


def test_views_of_different_widths_meet_in_their_bytes():
    read = 'A[y, tx] = T.Cast("int32", V[%s])'
    assert found(exchange(SYNC, "S[tx] = A[y, tx]", read % "tx"), "missing-barrier")
    assert not found(exchange(SYNC, "S[tx] = A[y, tx]", read % "tx * 4 + 3"), "missing-barrier")


@pytest.mark.parametrize(
    "lines",
    [
        (SYNC, "S[tx] = A[y, tx]", SYNC, "A[y, tx] = S[63 - tx]"),
        ("if 0 < y:", f"    {SYNC}", "S[tx] = A[y, tx]", SYNC, "A[y, tx] = S[63 - tx]"),
        (
            "if tx < 32:",
            "    S[y % 2 * 32 + tx] = A[y, tx]",
            SYNC,
            "A[y, tx] = S[y % 2 * 32 + tx // 2]",
        ),
    ],
)
def test_fenced_and_double_buffered_exchanges_are_quiet(lines):
    assert not found(exchange(*lines), "missing-barrier")


def test_a_kernel_with_no_barrier_yet_gets_only_a_note():
    text = exchange("S[tx] = A[y, tx]", "A[y, tx] = S[63 - tx]")
    assert [severity for severity, _ in messages(text, "missing-barrier")] == ["note"]


def test_an_ambiguous_name_stops_every_other_rule_and_fix():
    text = "for (i, 0, 4) {\n  for (i, 0, 8) {\n    B[((i*8) + (i % 8))] = 0\n  }\n}\n"
    assert [finding.rule for finding in tirlint.check(text).findings] == ["ambiguous-name"]
    assert fixed(text, "all") == text


def test_a_raw_pointer_is_not_bounded_by_its_first_view():
    text = (
        '@T.prim_func\ndef main(p: T.handle("float32", "global")):\n    head = T.decl_buffer((4,), data=p)\n'
        "    whole = T.decl_buffer((64,), data=p)\n    whole[63] = head[3]\n"
    )
    assert not found(text, "out-of-bounds")
    assert found(text.replace("head[3]", "head[4]"), "out-of-bounds")


def test_a_store_that_races_with_a_read_is_an_error_whatever_it_stores():
    read = "A[y, tx] = S[63 - tx]"
    fenced = exchange(SYNC, "S[tx] = tx + y", SYNC, read)
    changing, repeating = (exchange(f"S[tx] = {value}", SYNC, read) for value in ("tx + y", "tx"))
    assert "race" in str(verified(fenced, changing, backend="interp").failure)
    assert found(changing, "missing-barrier") and found(repeating, "missing-barrier")


def test_a_race_after_a_loop_of_barriers_whose_bound_is_loaded():
    body = """
    S = T.alloc_buffer((64,), "int32", scope="shared")
    tx = T.launch_thread("threadIdx.x", 64)
    for k in range(A[0]):
        T.tvm_storage_sync("shared")
    S[tx] = A[tx]
    B[tx] = S[%s]
    """
    assert found(script(body % "63 - tx", A=64, B=64), "missing-barrier")
    assert not found(script(body % "tx", A=64, B=64), "missing-barrier")

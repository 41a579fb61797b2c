"""Each rule sees its problem however it is spelled, and says how sure and how serious it is."""

import pytest
from support.kernels import fixed, found, script
from support.running import assert_same_results

import tirlint


def severities(text, rule):
    return [finding.severity for finding in found(text, rule)]


def by_default(text, rule):
    return [f.severity for f in tirlint.check(text).findings if f.rule == rule]


def on_threads(body, threads=32, size=8192):
    head = f'S = T.alloc_shared((1024,), "int32")\ntx = T.launch_thread("threadIdx.x", {threads})\n'
    return script(head + body.replace("barrier", 'T.tvm_storage_sync("shared")'), A=size, B=size)


@pytest.mark.parametrize(
    ("rule", "body"),
    [
        ("bank-conflict", "S[tx * 2] = A[tx]\nB[tx] = S[tx * 2]"),
        ("uncoalesced-access", "B[tx] = A[tx * 2]"),
    ],
)
def test_twice_the_need_is_a_note_only_on_request(rule, body):
    assert (severities(on_threads(body), rule), by_default(on_threads(body), rule)) == (
        ["note"],
        [],
    )


def test_a_thread_that_goes_on_to_use_its_sector_is_a_note():
    def rows(length):
        return on_threads(f"for k in range({length}):\n    B[tx] = B[tx] + A[tx * {length} + k]")

    assert severities(rows(8), "uncoalesced-access") == ["note"]
    assert severities(rows(256), "uncoalesced-access") == ["warning"]


def test_a_warp_at_the_edge_does_not_stand_for_the_others():
    text = on_threads("if tx < 70:\n    B[tx] = A[tx * 64]", threads=96)
    (finding,) = found(text, "uncoalesced-access")
    assert "32 sectors of `A` where 4" in finding.message


def test_a_copy_into_shared_memory_is_not_told_to_use_shared_memory():
    (finding,) = found(on_threads("S[tx] = A[tx * 64]\nB[tx] = S[tx]"), "uncoalesced-access")
    assert "`reorder` this copy's loops" in finding.help


@pytest.mark.parametrize(
    ("value", "count"),
    [
        ("A[k] * B[k] + C[0]", 1),
        ("C[0] - A[k] * B[k]", 1),
        ('C[0] + T.Cast("float32", T.Cast("float16", A[k]) * T.Cast("float16", B[k]))', 1),
        ("old + A[k] * B[k]", 1),
        ("C[1] + A[k] * B[k]", 0),
        ("C[0] + A[k]", 0),
    ],
)
def test_multiply_adds(value, count):
    body = f"for k in range(512):\n    old: T.let[T.float32] = C[0]\n    C[0] = {value}"
    assert len(found(script(body, "float32", A=512, B=512, C=2), "low-register-reuse")) == count


@pytest.mark.parametrize(("rows", "expected"), [(70000, ["error"]), (30000, [])])
def test_a_wide_index_that_is_cast_down(rows, expected):
    body = f"""
        for i, j in T.grid(T.int64({rows}), T.int64(70000)):
            A[T.Cast("int32", i * T.int64(70000) + j)] = 0
    """
    assert severities(script(body, A=1), "index-overflow") == expected


@pytest.mark.parametrize(
    ("rule", "body"),
    [
        ("out-of-bounds", "for i in range(9):\n    A[i] = 0"),
        ("index-overflow", "for i in range(70000):\n    A[i * 70000] = 0"),
    ],
)
def test_a_fault_after_an_elision_is_a_note(rule, body):
    assert severities(script(body, A=8), rule) == ["error"]
    assert severities(script(f"...\n{body}", A=8), rule) == ["note"]


@pytest.mark.parametrize(
    ("second", "expected"),
    [("S[63 - tx] = A[tx]", ["error"]), ("S[tx] = A[tx]", []), ("S[63 - tx] = 0", [])],
)
def test_clearing_races_with_filling(second, expected):
    text = on_threads(f"S[tx] = 0\n{second}\nbarrier\nB[tx] = S[tx]", threads=64)
    assert severities(text, "missing-barrier") == expected


def test_respelled_tail_guards_are_one_note():
    copy = "for o, i in T.grid(5, 16):\n    if o * 8 + i // 2 < 35:\n        {}[o * 16 + i] = 0\n"
    text = script(copy.format("A") + copy.format("B"), A=70, B=70)
    assert severities(text, "redundant-index") == ["note"]
    assert "//" not in fixed(text, "redundant-index")


def test_a_scalar_remainder_is_not_traded_for_a_vector_one():
    index = (
        "T.Broadcast((o * 2 + i // 2) // 105 * 1680, 8) + T.Ramp(at, 1, 8) % T.Broadcast(12, 8)"
        " * T.Broadcast(140, 8) + T.Ramp(at % 1680, 1, 8) // T.Broadcast(12, 8)"
    )
    body = (
        "for o, i in T.grid(105, 4):\n    at: T.let[T.int32] = o * 32 + i * 8\n"
        f"    B[at:at + 8] = A[{index}]"
    )
    assert "T.Broadcast(140, 8)]" not in fixed(script(body, A=3360, B=3360), "redundant-index")


def test_threads_that_a_select_switches_off_touch_nothing():
    text = on_threads("B[tx] = T.if_then_else(tx < 16, A[tx * 64], 0)")
    (finding,) = found(text, "uncoalesced-access")
    assert "16 sectors of `A` where 2" in finding.message


def test_guards_on_a_gpu_come_to_share_one_dividend():
    row, column = "bx % 6 * 2 + tx // 16", "(bx * 4 + tx // 8) % 6"
    text = script(
        f"""
        bx = T.launch_thread("blockIdx.x", 12)
        tx = T.launch_thread("threadIdx.x", 32)
        B[bx * 32 + tx] = T.if_then_else(3 <= {row} and 1 <= {column}, A[bx * 32 + tx], 0)
        B[bx * 32 + tx] = T.if_then_else({row} < 10 and {column} < 5, B[bx * 32 + tx], 1)
        """,
        A=384,
        B=384,
    )
    new = fixed(text, "redundant-index")
    assert "48 <= (bx * 32 + tx) % 192 and" in new and "(bx * 32 + tx) % 192 < 160 and" in new
    assert_same_results(text, new)


@pytest.mark.parametrize(("partner", "expected"), [("63 - tx", ["error"]), ("tx // 32 * 32", [])])
def test_a_warp_barrier_orders_one_warp_only(partner, expected):
    body = f'S[tx] = A[tx]\nT.tvm_storage_sync("warp")\nB[tx] = S[{partner}]'
    assert severities(on_threads(body, threads=64), "missing-barrier") == expected


def test_a_pure_call_is_no_barrier():
    body = 'barrier\nS[tx] = T.call_pure_extern("int32", "abs", A[tx])\nB[tx] = S[63 - tx]'
    assert severities(on_threads(body, threads=64), "missing-barrier") == ["error"]


def test_testing_a_pointer_does_not_stop_a_fold():
    text = """
        let src = (void *)_halide_buffer_get_host((struct halide_buffer_t *)src.buffer)
        assert(src != reinterpret<(void *)>((uint64)0), halide_error_host_is_null("src"))
        for (g.s0.y, 0, 16) {
         allocate f[float32 * 3]
         for (f.s0.x, 0, 3) {
          f[f.s0.x] = src[f.s0.x + g.s0.y]
         }
         g[g.s0.y] = f[0] + (f[1]*f[2])
         free f
        }
    """
    assert [finding.fixable for finding in found(text, "sliding-reload")] == [True]


def test_rows_are_padded_at_the_price_of_a_shift():
    text = on_threads(
        "for i in range(16):\n    S[tx * 32 + i] = A[i * 32 + tx]\n    S[tx * 32 + i + 16] = 0\n"
        "barrier\nfor i in range(16):\n    B[i * 32 + tx] = S[i * 48 + tx]"
    )
    new = fixed(text, "bank-conflict")
    assert "tx * 33" in new
    assert_same_results(text, new)


@pytest.mark.parametrize(
    ("terms", "blocks", "expected"), [(9, 8192, "warning"), (200, 8192, "note"), (9, 4, "note")]
)
def test_a_short_reduction_in_a_large_block(terms, blocks, expected):
    body = f"""
        for bx in T.thread_binding({blocks}, thread="blockIdx.x"):
            for tx in T.thread_binding(256, thread="threadIdx.x"):
                for o in range(1):
                    with T.sblock("sum"):
                        i = T.axis.spatial({blocks}, bx)
                        k = T.axis.reduce({terms}, o * 256 + tx)
                        T.where(o * 256 + tx < {terms})
                        with T.init():
                            B[i] = 0
                        B[i] = B[i] + A[i, k]
    """
    text = script(body, A=(blocks, terms), B=blocks)
    assert severities(text, "non-divisible-tile") == [expected]

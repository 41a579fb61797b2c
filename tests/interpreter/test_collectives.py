"""What threads do together: shuffles, votes, named barriers, reductions, scans and atomics."""

import numpy as np
import pytest
from support.kernels import script
from support.running import bound, fault_of, interpret, verified

from tirlint.backends import runners
from tirlint.errors import TirlintError

A = np.random.default_rng(32).integers(-50, 50, 128).astype("int32")
WARPS, LANE = A.reshape(4, 32), np.arange(32)
START = """
tx = T.launch_thread("threadIdx.x", 128)
S = T.alloc_buffer((256,), "int32", scope="shared")
"""


def kernel(*lines, dtype="int32"):
    return script(START.replace("int32", dtype) + "\n".join(lines), dtype, A=128, B=128)


def results(*lines):
    return interpret(kernel(*lines), A=A)["B"].tolist()


def each_warp(values):
    return np.repeat(values, 32)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("T.shfl_xor(A[tx], 3)", WARPS[:, LANE ^ 3]),
        ("T.shfl_down(A[tx], 1, width=2)", WARPS[:, LANE | 1]),
        ("T.shfl_up(A[tx], delta=1)", WARPS[:, np.maximum(LANE - 1, 0)]),
        ("T.shfl_sync(A[tx], 5)", each_warp(WARPS[:, 5])),
        ("T.shfl_sync(T.uint32(4294967295), A[tx], 1, 16)", WARPS[:, LANE & 16 | 1]),
        ("T.cuda.__shfl_down_sync(T.cuda.__activemask(), A[tx], 1, 32)", WARPS[:, np.minimum(LANE + 1, 31)]),
        ('T.call_pure_extern("int32", "__shfl_xor_sync", T.uint32(4294967295), A[tx], 1, 32)', WARPS[:, LANE ^ 1]),
        ("T.any_of(T.address_of(A[tx // 2 * 2]), 2)", np.repeat(A.reshape(64, 2).any(1), 2)),
        ("T.warp_reduce_max(A[tx])", each_warp(WARPS.max(1))),
        ("T.any_sync(A[tx] > 47)", each_warp((WARPS > 47).any(1))),
        ("T.all_sync(T.uint32(4294967295), A[tx] < 48)", each_warp((WARPS < 48).all(1))),
        ("T.popcount(T.ballot(A[tx] > 0))", each_warp((WARPS > 0).sum(1))),
        ("T.syncthreads_count(A[tx] > 0)", [(A > 0).sum()] * 128),
        ("T.get_warp_idx() * 32 + T.get_lane_idx()", range(128)),
        ("T.pow_of_int(T.__ldg(A[tx]), 3)", A**3),
        ("T.dp4a(A[tx], 257, 1)", A.view("int8").reshape(128, 4)[:, :2].sum(1) + 1),
    ],
)  # fmt: skip
def test_values(value, expected):
    assert results(f"B[tx] = {value}") == np.ravel(expected).tolist()


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        ('T.call_pure_extern("float16", "hexp", A[tx])', "float16"),
        ('T.call_pure_extern("float32", "__expf", A[tx])', "float32"),
        ("T.__exp(A[tx])", "float32"),
    ],
)
def test_cuda_s_names_for_a_function(value, dtype):
    values = (A / 16).astype(dtype)
    got = interpret(kernel(f"B[tx] = {value}", dtype=dtype), A=values)["B"]
    assert (got == np.exp(values.astype(float)).astype(dtype)).all()


def test_a_device_assertion_faults():
    assert fault_of(kernel("T.device_assert(A[tx] < 40)"), A=A).kind == "assertion"
    assert fault_of(kernel("T.device_assert(A[tx] < 50)"), A=A) is None


def all_reduce(op, threads, scale, dtype="int32", workspace="S[0]"):
    name = f"tl::AllReduce<tl::{op}Op, {threads}, {scale}, 0, tl::NamedBarrier<128>>::run"
    return f'B[tx] = T.call_extern("{dtype}", "{name}", A[tx], T.address_of({workspace}))'


@pytest.mark.parametrize(("op", "combine"), [("Sum", np.add), ("Min", np.minimum)])
@pytest.mark.parametrize(("threads", "scale"), [(4, 1), (32, 4), (64, 1), (128, 16), (128, 64)])
def test_all_reduce(op, combine, threads, scale):
    groups = A.reshape(-1, threads // scale, scale)
    expected = np.broadcast_to(combine.reduce(groups, 1, keepdims=True), groups.shape)
    assert results(all_reduce(op, threads, scale)) == expected.ravel().tolist()


def test_all_reduce_of_floats_ignores_nan_in_a_maximum():
    values = np.where(A > 40, np.nan, A).astype("float32")
    text = kernel(all_reduce("Max", 128, 1, "float32"), dtype="float32")
    assert (interpret(text, A=values)["B"] == np.nanmax(values)).all()


def test_a_total_outlives_the_attribute_that_allocates_it():
    reducer = "T.comm_reducer(lambda x, y: x + y, [0])"
    lines = (
        f'with T.attr({reducer}, "reduce_scope", T.reinterpret("handle", T.uint64(0))):',
        '    total = T.alloc_buffer((1,), "int32", scope="local")',
        "    total[0] = T.warp_reduce_sum(A[tx])",
        'total = T.Buffer((1,), "int32", scope="local")',
        "B[tx] = total[0]",
    )
    assert results(*lines) == each_warp(WARPS.sum(1)).tolist()


def test_all_reduce_uses_its_workspace():
    assert fault_of(kernel(all_reduce("Sum", 128, 1, workspace="S[200]"))).kind == "out-of-bounds"
    assert fault_of(kernel(all_reduce("Sum", 128, 1), "S[tx] = 7")).kind == "race"


@pytest.mark.parametrize(
    ("name", "sizes", "expected"),
    [
        ("CumSum1D<128, false, 0>", "100", np.r_[A[:100].cumsum(), [0] * 28]),
        ("CumSum1D<128, true, 0>", "128", A[::-1].cumsum()[::-1]),
        ("CumSum2D<128, 0, false, 0>", "16, 8, 8, 8", A.reshape(16, 8).cumsum(0)),
        ("CumMax2D<128, 1, false, 0>", "2, 64, 64, 64", np.maximum.accumulate(A.reshape(2, 64), 1)),
    ],
)
def test_scans(name, sizes, expected):
    call = f'T.call_extern("int32", "tl::{name}::run", A.data, B.data, {sizes})'
    assert results(call) == expected.ravel().tolist()


def handed_over(arrive, wait):
    """The second half of the threads write, and the first read."""
    return "if tx < 64:", f"    {wait}", "    B[tx] = S[tx + 64]", "else:", "    S[tx] = A[tx]", f"    {arrive}"  # fmt: skip


def sync(number, threads):
    return f'T.tvm_storage_sync("shared", {number}, {threads})'


@pytest.mark.parametrize(
    "arrive",
    ["T.named_barrier_arrive(3, 128)", "T.sync_threads(3, arrive_count=128)", sync(3, 128)],
)
def test_threads_meet_at_a_named_barrier_from_different_places(arrive):
    assert results(*handed_over(arrive, sync(3, 128)))[:64] == A[64:].tolist()


def test_order_passes_from_one_named_barrier_to_the_next():
    lines = "S[tx] = A[tx]", "if tx < 64:", f"    {sync(1, 64)}", "if 32 <= tx and tx < 96:", f"    {sync(2, 64)}"  # fmt: skip
    assert results(*lines, "    B[tx] = S[0]")[32:96] == [A[0]] * 64
    assert fault_of(kernel(*lines, "    B[tx] = S[127]"), A=A).kind == "race"


@pytest.mark.parametrize(
    ("lines", "kind"),
    [
        (handed_over(sync(2, 64), sync(3, 64)), "race"),
        (handed_over(sync(3, 128), "T.named_barrier_arrive(3, 128)"), "race"),
        (handed_over("T.named_barrier_arrive(2, 128)", sync(3, 128)), "divergent-barrier"),
        (("S[tx] = A[tx]", "T.sync_warp()", "B[tx] = S[127 - tx]"), "race"),
    ],
)
def test_a_barrier_orders_only_those_that_wait_at_it(lines, kind):
    assert fault_of(kernel(*lines), A=A).kind == kind


def atomic(op, place, value):
    return f"T.atomic_{op}_elem_op(T.address_of({place}), {value})"


def test_atomics_do_not_race_with_each_other():
    lines = [atomic(op, f"B[{n}]", "A[tx]") for n, op in enumerate(("add", "max", "min"))]
    assert results(*lines)[:3] == [A.sum(), A.max(), A.min()]
    in_fours = atomic("addx4", "B[0]", "T.address_of(A[tx % 32 * 4])")
    assert results(in_fours)[:4] == (4 * A.reshape(32, 4).sum(0)).tolist()


def test_an_atomic_gives_the_old_value_and_runs_only_on_its_side_of_a_choice():
    got = results(f"B[tx] = T.if_then_else(tx < 9, {atomic('add_ret', 'A[0]', 1)}, -99)")
    assert (sorted(got[:9]), set(got[9:])) == (list(range(A[0], A[0] + 9)), {-99})


@pytest.mark.parametrize(
    "lines",
    [
        (atomic("add", "B[0]", 1), "if tx == 5:", "    B[1] = B[0]"),
        (atomic("add", "B[0]", 1), "if tx == 127:", "    B[0] = 7"),
        (atomic("add", "B[0]", 1), "T.sync_warp()", "if tx == 0:", "    B[1] = B[0]"),
        ("if tx == 0:", "    B[0] = 7", atomic("add", "B[0]", 1)),
        ("if tx == 0:", "    B[1] = B[0]", atomic("add", "B[0]", 1)),
    ],
)
def test_an_atomic_races_with_a_plain_access(lines):
    fault = fault_of(kernel(*lines), A=A)
    assert (fault.kind, "atomically" in fault.message) == ("race", True)


def test_an_index_from_an_atomic_depends_on_data():
    old = atomic("add_ret", "S[tx]", "A[tx]")
    text = kernel("S[tx] = 0", atomic("add", "S[tx]", "A[tx]"), f"B[tx] = A[{old} % 128]")
    assert verified(text, text).proved == ()


@pytest.mark.parametrize(
    "value",
    [
        atomic("add_ret", "A[0]", "1, 4"),  # It orders other accesses.
        "T.shfl_xor(A[tx], T.float32(1))",
        "T.ieee_fdiv(tx, tx)",
        "T.dp4a(A[tx], 1, T.float32(1))",
    ],
)
def test_other_forms_are_refused(value):
    with pytest.raises(TirlintError, match=value[2 : value.index("(")]):
        runners.runnable(bound(kernel(f"B[tx] = {value}")).function)

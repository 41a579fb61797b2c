"""Rules and counts see what device intrinsics do, and say so where they do not."""

import json
from pathlib import Path
from textwrap import indent

import pytest
from support.commands import tirlint
from support.device_code import device_function, pointer
from support.kernels import found, script

from tirlint.jobs.checking import CHECK
from tirlint.jobs.convert import convert
from tirlint.jobs.stats import STATS
from tirlint.rules.registry import all_rules
from tirlint.settings import Settings


def stats(text):
    (function,) = STATS.on_text(text, Settings())
    return function


def copy(to="tx * 8", tile="right"):
    return f"T.ptx_cp_async({pointer(tile, to)}, {pointer('A', 'tx * 8')}, 8)"


def ldmatrix(row, count=4):
    return f"T.ptx_ldmatrix(False, {count}, {pointer('right', row)}, {pointer('regs.data')})"


MMA = (
    'T.ptx_mma("float32", "m16n8k16", "row", "col", "fp16", "fp16", "fp32", '
    "regs.data, 0, regs.data, 4, sums.data, {at}, T.bool(False))"
)
WGMMA = f"""
desc = T.alloc_buffer((1,), "uint64", scope="local.descriptor.wgmma")
T.initialize_wgmma_descriptor(desc[0], {pointer("left", 0, 2048)}, 1, 0, 64)
T.warpgroup_arrive()
T.ptx_wgmma_ss("m64n64k16", True, False, "fp16", "fp16", "fp32", desc.data, 0, desc.data, 0, sums.data, 0, 1, 1, 1)
T.warpgroup_wait(0)
"""
WMMA = """
a = T.alloc_buffer((256,), "float16", scope="wmma.matrix_a")
b = T.alloc_buffer((256,), "float16", scope="wmma.matrix_b")
c = T.alloc_buffer((256,), "float16", scope="wmma.accumulator")
T.tvm_fill_fragment(c.data, 16, 16, 16, 0, T.float32(0))
T.tvm_load_matrix_sync(a.data, 16, 16, 16, 0, T.address_of(A[0, 0]), 32, "row_major")
T.tvm_load_matrix_sync(b.data, 16, 16, 16, 0, T.address_of(A[0, {column}]), 32, "col_major")
T.tvm_mma_sync(c.data, 0, a.data, 0, b.data, 0, c.data, 0)
T.tvm_store_matrix_sync(c.data, 16, 16, 16, 0, T.address_of(B[0, 0]), 16, "row_major")
"""


def wmma(column=16, launch=""):
    return script(launch + WMMA.format(column=column), "float16", A=(16, 32), B=(16, 16))


@pytest.mark.parametrize(
    ("text", "products"),
    [
        (device_function(MMA.format(at=0)), 2 * 16 * 8 * 16),
        (device_function(WGMMA, threads=128), 64 * 64 * 16),
        (wmma(), 16**3),
        (wmma(launch='tx = T.launch_thread("threadIdx.x", 32)'), 16**3),
        (script("C = T.alloc_local((1,), 'int32')\nT.dp4a(A[0], A[4], C[0])", "int8", A=8), 4),
    ],
    ids=["mma", "wgmma", "wmma with no lanes", "wmma", "dp4a"],
)
def test_products_are_counted(text, products):
    counted = stats(text)
    assert (counted.multiplies, counted.exact, counted.divmods) == (products, True, 0)


def test_tensor_cores_cost_less_than_the_same_products_without_them():
    plain = "for i, k in T.grid(4, 16):\n    sums[i] = sums[i] + T.float32(regs[k % 8] * regs[i])"
    repeated = (f"for _ in range(100000):\n{indent(x, '    ')}" for x in (MMA.format(at=0), plain))
    with_mma, without = (stats(device_function(body)) for body in repeated)
    assert with_mma.multiplies == without.multiplies
    assert with_mma.cost * 8 < without.cost


@pytest.mark.parametrize(
    ("call", "traffic"),
    [
        (copy(), (0, 512)),
        (ldmatrix("tx * 8"), (512, 0)),
        (ldmatrix("tx * 8", count=2), (256, 0)),
        (f"T.ptx_stmatrix(0, 1, {pointer('left', 'tx * 8')}, T.pack_b16(regs[0], regs[1]))", (0, 128)),
        (f"if T.tl_shuffle_elect(0):\n    T.tma_load(A, bars[0], {pointer('left', 0, 1024)}, 0, 0, 0)", (0, 1024)),
        (f"if T.tl_shuffle_elect(32):\n    T.tma_store(B, {pointer('left', 0, 256)}, 0, 0, 0, 0)", (512, 0)),
        (f"T.atomic_add_elem_op({pointer('left')}, regs[0])", (64, 64)),
        (f'T.call_extern("int32", "tl::CumSum2D<64, 1, false, 0>::run", {pointer("left")}, {pointer("right")}, 4, 16, 32, 16)', (64, 64)),
    ],
)  # fmt: skip
def test_traffic_is_counted(call, traffic):
    counted = stats(device_function(call))
    pool = counted.buffers["buf_dyn_shmem"]
    assert (pool.loads, pool.stores, counted.exact) == (*traffic, True)


@pytest.mark.parametrize(
    ("spelled", "last"),
    [
        (lambda at: device_function(copy(f"tx * 8 + {at}")), 1536),
        (lambda at: device_function(ldmatrix(f"tx * 8 + {at}")), 1536),
        (lambda at: device_function(ldmatrix(f"tx * 8 + {at}", count=1)), 1728),
        (lambda at: device_function(MMA.format(at=at)), 28),
        (lambda at: device_function(f"T.tma_load(A, bars[0], {pointer('right', at, 64)}, 0)"), 1984),
        (lambda at: device_function(f"T.mbarrier_wait_parity(bars[{at}], 0)"), 1),
        (lambda at: device_function(f"regs[0] = T.shfl_xor_sync(1, regs[{at}], 1, 32)"), 7),
        (wmma, 16),
        (lambda at: device_function(copy(f"tx * 8 + {at}")).replace("float16", "int4"), 7680),
    ],
)  # fmt: skip
def test_an_overrun_is_found_from_its_first_element(spelled, last):
    assert not found(spelled(last), "out-of-bounds")
    (finding,) = found(spelled(last + 1), "out-of-bounds")
    assert finding.severity == "error"


def test_ldmatrix_goes_eight_rows_at_a_time():
    assert not found(device_function(ldmatrix("tx % 16 * 72 + tx % 32 // 16 * 8")), "TIR602")
    (finding,) = found(device_function(ldmatrix("tx % 16 * 64 + tx % 32 // 16 * 8")), "TIR602")
    assert finding.message.startswith("8-way")


def test_a_conflict_names_the_tile_and_tilelangs_remedy():
    (finding,) = found(device_function("out[tx] = right_1[tx % 32 * 64]"), "bank-conflict")
    assert "`right`" in finding.message and "T.annotate_layout" in finding.help
    assert "buf_dyn_shmem" not in str(finding) and "storage_align" not in str(finding)


@pytest.mark.parametrize(
    ("body", "rule", "words"),
    [
        ("out[tx] = right_1[tx + 1985]", "out-of-bounds", "element 2,048 of `right`"),
        (copy("tx * 8 + 1544"), "out-of-bounds", "element 2,048 of `right`"),
        ("right_1[tx] = regs[0]\nout[tx] = right_1[0]", "missing-barrier", "`right[0]`"),
        (f"{copy()}\nout[tx] = right_1[9]", "missing-barrier", "`right[9]`"),
    ],
)
def test_an_error_counts_elements_from_the_start_of_the_tile(body, rule, words):
    (finding,) = found(device_function(body), rule)
    assert words in finding.message and "buf_dyn_shmem" not in finding.message


@pytest.mark.parametrize(("index", "overruns"), [(32, False), (33, True)])
def test_a_handle_is_bounded_by_its_allocation(index, overruns):
    body = f"""
        pool = T.handle("uint8", "shared.dyn")
        first = T.decl_buffer((8,), data=pool, scope="shared.dyn")
        pool_1 = T.alloc_buffer((256,), "uint8", data=pool, scope="shared.dyn")
        tx = T.launch_thread("threadIdx.x", 32)
        first[tx + {index}] = A[tx]
    """
    text = script(body, A=32)
    assert bool(found(text, "out-of-bounds")) == overruns
    assert stats(text).buffers["pool"].elements == 256
    assert "T.handle" not in convert(text)


def test_a_total_that_is_named_anew_is_the_same_buffer():
    text = device_function("""
        with T.attr(T.comm_reducer(lambda x, y: x + y, [0]), "reduce_scope", 0):
            total = T.alloc_buffer((1,), "float16", scope="shared")
            if tx == 0:
                total[0] = regs[0]
        total = T.Buffer((1,), "float16", scope="shared")
        out[tx] = total[0]
    """)
    total = stats(text).buffers["total"]
    assert (total.stores, total.loads) == (1, 64)
    assert found(text, "missing-barrier")
    assert "total: T.Buffer" not in convert(text)


def test_every_rule_that_advises_a_schedule_advises_tilelang_too():
    without = {rule.name for rule in all_rules() if "## In TileLang" not in rule.page}
    assert without == {"ambiguous-name", "missing-barrier", "overlapping-tile"}


ALL_REDUCE = 'sums[0] = T.call_extern("float32", "tl::AllReduce<tl::SumOp, {}, 1, 0>::run", sums[0]{})'  # fmt: skip


@pytest.mark.parametrize(
    ("between", "races"),
    [
        ("T.ptx_commit_group()\nT.ptx_wait_group(0)", True),
        ("T.fence_proxy_async()", True),
        ("T.sync_warp()", True),
        (ALL_REDUCE.format(32, ""), True),
        (ALL_REDUCE.format(64, ", " + pointer("left", 0, 64, "float32")), False),
        ('T.ptx_wait_group(0)\nT.tvm_storage_sync("shared")', False),
        ("T.ptx_arrive_barrier(bars[0])\nT.mbarrier_wait_parity(bars[0], 0)", False),
        ('T.tvm_storage_sync("shared", 3, 64)', False),
        ("T.anything()", False),
    ],
)
def test_what_parts_a_copy_from_another_warps_read(between, races):
    landed = "T.ptx_commit_group()\nT.ptx_wait_group(0)"
    text = device_function(f"{copy()}\n{landed}\n{between}\nout[tx] = right_1[511 - tx]")
    assert [f.severity for f in found(text, "missing-barrier")] == ["error"] * races


@pytest.mark.parametrize(
    ("body", "races"),
    [
        ("left_1[0] = out[bx]\nregs[0] = left_1[0]", False),
        ("left_1[tx // 32] = sums[0]\nregs[0] = left_1[tx // 32]", False),
        ("left_1[0] = out[tx]\nregs[0] = left_1[0]", True),
        ("x: T.float16 = out[tx]\nleft_1[0] = x\nregs[0] = left_1[0]", True),
        ("regs[1] = out[tx]\nleft_1[0] = regs[1]\nregs[0] = left_1[0]", True),
        ("regs[1] = out[bx]\nleft_1[0] = regs[1]\nout[tx] = left_1[0]", False),
        ("if tx == 0:\n    left_1[0] = out[bx]\nregs[0] = left_1[0]", True),
        ("regs[0] = left_1[0]\nleft_1[0] = out[bx]", True),
        ("for k in range(2):\n    left_1[0] = out[k]\n    regs[k] = left_1[0]", True),
    ],
)
def test_a_thread_may_read_what_every_thread_has_stored_alike(body, races):
    assert bool(found(device_function(body), "missing-barrier")) == races


@pytest.mark.parametrize(("index", "severity"), [("tx * 4096", "note"), ("tx + 4090", "error")])
def test_a_column_major_tensor_is_printed_with_the_size_of_a_column(index, severity):
    (finding,) = found(device_function(f"out[{index}] = regs[0]"), "out-of-bounds")
    assert finding.severity == severity


def test_atomics_race_only_with_plain_accesses():
    add = f"T.atomic_add_elem_op({pointer('left')}, regs[0])"
    assert not found(device_function(add), "missing-barrier")
    assert found(device_function(f"{add}\nout[tx] = left_1[0]"), "missing-barrier")


def test_a_pool_of_bytes_is_not_taken_as_half_empty():
    body = "for i in range(32):\n    left_1[i * 64 + tx] = regs[0]\n    right_1[i * 64 + tx] = regs[1]\n"
    body += "for i in range(32):\n    out[i * 64 + tx] = left_1[i * 64 + tx] + right_1[i * 64 + tx]"
    assert not found(device_function(body), "oversized-buffer")


@pytest.mark.parametrize(
    ("call", "unchecked"),
    [
        ("T.set_max_nreg(24, 0)", ()),
        ("sums[0] = T.__exp(sums[1]) + T.warp_reduce_sum(sums[2])", ()),
        ('sums[0] = T.call_pure_extern("float32", "expf", sums[1])', ()),
        ("T.tvm_thread_allreduce(T.uint32(1), sums[0], True, sums[1], tx)", ()),
        (f'T.call_extern("int32", "decode", {pointer("left")})', ("decode",)),
        (f"T.ptx_cp_async(T.elsewhere(), {pointer('A')}, 8)", ("elsewhere", "ptx_cp_async")),
        ("sums[0] = T.fast_rcp(tx)", ("fast_rcp",)),
        (MMA.format(at=0).replace("m16n8k16", "m0"), ("ptx_mma",)),
        (WGMMA.replace("initialize_wgmma", "other"), ("other_descriptor", "ptx_wgmma_ss")),
    ],
)
def test_only_what_is_not_modelled_is_unchecked(call, unchecked):
    text = device_function(call)
    assert CHECK.on_text(text, Settings()).unchecked == unchecked
    assert stats(text).exact == (not unchecked)


def test_the_outputs_name_unchecked_calls(folder):
    Path("k.tir").write_text(device_function("T.mystery(left)"))
    assert "not checked: what calls of `mystery`" in tirlint("check", "k.tir").stdout
    assert "calls of `mystery`" in tirlint("stats", "k.tir").stdout
    report = json.loads(tirlint("check", "k.tir", "--output-format", "json").stdout)
    assert report["files"][0]["unchecked"] == ["mystery"]


@pytest.mark.parametrize(("count", "overruns"), [(32, False), (33, True)])
def test_four_bit_elements_are_packed(count, overruns):
    body = f"""
        nibbles = T.decl_buffer((64,), "int4", data=A.data)
        for i in range({count}):
            B[i] = T.Cast("uint8", nibbles[i])
    """
    assert bool(found(script(body, "uint8", A=16, B=64), "out-of-bounds")) == overruns


def test_the_first_buffer_over_a_raw_pointer_does_not_bound_it():
    body = f"""
        pool = T.handle("uint8", "shared.dyn")
        first = T.decl_buffer((512,), "float16", data=pool, scope="shared.dyn")
        tx = T.launch_thread("threadIdx.x", 64)
        T.ptx_cp_async({pointer("pool", "512 + tx * 8")}, {pointer("A.data", "tx * 8")}, 8)
    """
    assert not found(script(body, "float16", A=512), "out-of-bounds")


@pytest.mark.parametrize(("stages", "overruns"), [(1, True), (2, False)])
def test_a_pipeline_may_allocate_more_than_the_buffer_that_is_printed_first(stages, overruns):
    body = f"""
        with T.sblock("tilelang_root"):
            full = T.Buffer((1,), "uint64", scope="shared.barrier")
            full_1 = T.sblock_alloc_buffer(({stages},), "uint64", data=full.data, scope="shared.barrier")
            T.ptx_arrive_barrier(full_1[1])
    """
    assert bool(found(script(body, A=1), "out-of-bounds")) == overruns


def test_an_llvm_intrinsic_may_hide_products():
    text = script('B[0] = T.call_llvm_pure_intrin("int32", "llvm.dot", A[0], A[1])', A=2, B=1)
    assert not CHECK.on_text(text, Settings()).unchecked and not stats(text).exact


def test_a_traced_kernel_that_names_no_threads_has_128():
    body = """
        for bx in T.thread_binding(1, thread="blockIdx.x"):
            tx: T.int32 = T.launch_thread_idx(0)
            with T.sblock("tilelang_root"):
                A[tx] = A[tx] * 2
    """
    assert stats(script(body, A=128)).multiplies == 128


def test_a_consumer_that_is_written_before_its_producer_does_not_race():
    body = """
        if tx < 32:
            if bx == 0:
                T.mbarrier_wait_parity(bars[0], 0)
            out[tx] = left_1[tx]
        else:
            left_1[tx - 32] = regs[0]
            T.ptx_arrive_barrier(bars[0])
    """
    assert not found(device_function(body), "missing-barrier")


def test_the_page_names_unchecked_calls_as_text(folder):
    Path("k.tir").write_text(device_function('T.call_extern("int32", "tl::Sort<int>", left)'))
    tirlint("report", "k.tir", "-o", "page.html")
    page = Path("page.html").read_text()
    assert "not checked: `tl::Sort&lt;int&gt;`" in page and "<int>" not in page

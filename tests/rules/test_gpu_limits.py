"""What a GPU refuses to launch or to load, and what leaves it idle."""

import pytest
from support.kernels import found, script
from support.running import fault_of
from support.sources import tilelang_source

from tirlint.backends.execution import FaultKind

CUDA = '{"kind": "cuda", "arch": "sm_80", "max_shared_memory_per_block": 49152}'


def launched(body, target=None, blocks=None, threads=None, dtype="float32", **shapes):
    lines = [f'T.func_attr({{"target": T.target({target})}})'] * bool(target)
    for level, extents in (("block", blocks or {"x": 1}), ("thread", threads or {"x": 32})):
        for axis, extent in extents.items():
            lines.append(f'{level[0]}{axis} = T.launch_thread("{level}Idx.{axis}", {extent})')
    return script("\n".join([*lines, body]), dtype, **(shapes or {"A": 4096, "B": 4096}))


def severities(text, rule, **settings):
    return [str(finding.severity) for finding in found(text, rule, **settings)]


@pytest.mark.parametrize(
    ("launch", "asked", "expected"),
    [
        ({"threads": {"x": 32, "y": 32}}, None, []),
        ({"threads": {"x": 32, "y": 33}}, None, ["error"]),
        ({"threads": {"z": 128}}, None, ["warning"]),
        ({"threads": {"z": 128}}, "sm_80", ["error"]),
        ({"threads": {"z": 128}}, "gfx942", []),
        ({"blocks": {"x": 100_000}, "target": CUDA}, None, []),
        ({"blocks": {"y": 65_535}, "target": CUDA}, None, []),
        ({"blocks": {"y": 65_536}, "target": CUDA}, None, ["error"]),
        (
            {"threads": {"x": 512}, "target": '{"kind": "webgpu", "max_num_threads": 256}'},
            None,
            ["error"],
        ),
        ({"threads": {"x": 512}, "target": '{"kind": "metal", "max_num_threads": 256}'}, None, []),
        ({"threads": {"x": 2048}, "target": '"llvm"'}, None, []),
    ],
)
def test_threads_and_blocks(launch, asked, expected):
    assert severities(launched("B[0] = A[0]", **launch), "resource-limit", target=asked) == expected


def test_a_symbolic_grid_is_judged_at_a_given_size():
    text = launched("B[0] = A[0]", CUDA, blocks={"y": "(n + 1) // 2"})
    assert not found(text, "resource-limit")
    [finding] = found(text, "resource-limit", sizes={"n": 200_000})
    assert "`blockIdx.y` has an extent of 100,000" in finding.message


def two_tiles(order, cells, scope="shared", target=CUDA, before=""):
    steps = {"s": "s[tx] = A[tx]", "t": "t[tx] = A[tx]", "S": "B[tx] = s[0]", "T": "B[tx] = t[0]"}
    tiles = [f'{name} = T.alloc_buffer(({cells},), scope="{scope}")' for name in "st"]
    return launched("\n".join([before, *tiles, *map(steps.get, order)]), target)


def test_tiles_count_together_where_they_are_live_together():
    [finding] = found(two_tiles("stST", 8192), "resource-limit")
    assert "at least 65,536 bytes of static shared memory" in finding.message
    assert not found(two_tiles("stST", 6144), "resource-limit")
    assert not found(two_tiles("sStT", 8192), "resource-limit")
    final = two_tiles("sStT", 8192, before='T.func_attr({"calling_conv": 2})')
    assert severities(final, "resource-limit") == ["error"]


@pytest.mark.parametrize(
    ("scope", "asked", "expected"),
    [
        ("shared.dyn", None, []),
        ("shared.dyn", "sm_80", []),
        ("shared.dyn", "sm_86", ["error"]),
        ("shared", None, ["warning"]),
        ("shared", "sm_90", ["error"]),
        ("shared", "sm_90a", []),
        ("shared.tmem", "sm_86", []),
    ],
)
def test_the_limit_is_that_of_the_scope_and_the_gpu(scope, asked, expected):
    text = two_tiles("stST", 16384, scope, target=None)
    assert severities(text, "resource-limit", target=asked) == expected


def cached(rows, columns=128, padding="", copy="for j in range(4):"):
    body = f"""
        cache = T.sblock_alloc_buffer((4096, {columns}), scope="shared")
        for b in T.thread_binding({4096 // rows}, thread="blockIdx.x"):
            for t in T.thread_binding(32, thread="threadIdx.x"):
                for i in range({rows}):
                    {copy}
                        with T.sblock("fill"):
                            {padding or "T.evaluate(0)"}
                            cache[b * {rows} + i, t * 4 + j] = A[b * {rows} + i, t * 4 + j]
                for i, j in T.grid({rows}, 4):
                    with T.sblock("use"):
                        B[b * {rows} + i, j * 32 + t] = cache[b * {rows} + i, j * 32 + t]
    """
    return script(body, "float32", A=(4096, 128), B=(4096, 128))


def aligned(offset):
    return f'T.sblock_attr({{"buffer_dim_align": [[0, 0, 32, {offset}]]}})'


def test_a_block_form_cache_counts_as_one_tile():
    assert not found(cached(96), "resource-limit", target="sm_80")
    [finding] = found(cached(96, padding=aligned(4)), "resource-limit", target="sm_80")
    assert f"{96 * 132 * 4:,} bytes" in finding.message


def pipelined(stages, fill="T.copy(A[k * 128, 0], s)"):
    body = f"""
        s = T.alloc_shared((128, 128), "int32")
        for k in T.Pipelined(8, num_stages={stages}):
            {fill}
            T.copy(s, B[k * 128, 0])
    """
    return tilelang_source(body, A=(1024, 128), B=(1024, 128))


def test_a_pipelined_tile_has_a_copy_for_each_stage():
    assert not found(pipelined(3), "resource-limit")
    [finding] = found(pipelined(4), "resource-limit")
    assert "`s`: 4 stages of 65,536" in finding.message
    assert severities(pipelined(3), "resource-limit", target="sm_80") == ["error"]
    assert not found(pipelined(4, "T.fill(s, k)"), "resource-limit")


def test_the_threads_of_tilelang_source():
    text = tilelang_source("T.copy(A, B)", launch="1, threads=(64, 32)", A=4096, B=4096)
    [finding] = found(text, "resource-limit")
    assert "2,048 threads (64 x 32)" in finding.message


def moved(to, start, target=CUDA, lanes=4):
    return launched(f"B[T.Ramp({to}, 1, {lanes})] = A[T.Ramp({start}, 1, {lanes})]", target)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (moved("tx * 4", "tx * 8 + 4"), []),
        (moved("tx * 5", "tx * 4"), ["error"]),
        (moved("tx * 5", "tx * 4", None), ["warning"]),
        (moved("tx * 5", "tx * 4", '"opencl"'), []),
        (moved("tx * 4", "tx * 4 + 2"), ["warning"]),
        (moved("tx * 4", "tx * 5"), []),
        (moved("tx * 5", "tx * 5", lanes=3), []),
        (moved("tx * 8 + 4", "tx * 8", lanes=8), []),
        (moved("tx * 4 + n", "tx * 4"), []),
        (moved('T.Cast("int32", A[tx]) * 4 + 1', "tx * 4"), ["error"]),
        (moved('T.Cast("int32", A[tx]) + 1', "tx * 4"), []),
        (launched("if tx % 4 == 0:\n    B[tx * 5:tx * 5 + 4] = A[0:4]", CUDA), []),
    ],
)
def test_ramps(text, expected):
    assert severities(text, "misaligned-vector") == expected


@pytest.mark.parametrize(
    ("pointer", "excess"),
    [
        ("T.address_of(A[1])", 4),
        ("T.address_of(A[tx * 4 + 4])", None),
        ("T.address_of(A[tx * 8 - 1])", 12),
        ("T.handle_add_byte_offset(A.data, 8)", 8),
        ("T.handle_add_byte_offset(A.data, 32)", None),
        ("T.handle_add_byte_offset(T.address_of(A[1]), 12)", None),
        ("T.handle_add_byte_offset(A.data, n)", None),
    ],
)
def test_a_view_of_a_vector_type(pointer, excess):
    body = f"""p: T.handle("float32x4", "global") = {pointer}
V = T.decl_buffer((32,), "float32x4", data=p)
B[tx * 4:tx * 4 + 4] = V[tx]"""
    findings = found(launched(body, CUDA), "misaligned-vector")
    assert [(x.severity, x.message.split()[8]) for x in findings] == [
        ("error", str(excess))
    ] * bool(excess)


def test_the_interpreter_faults_at_the_witness():
    text = moved("tx * 6", "tx * 4")
    [finding] = found(text, "misaligned-vector")
    assert "starts 8 bytes past a multiple of 16 at bx = 0, tx = 1" in finding.message
    fault = fault_of(text)
    assert fault.kind is FaultKind.MISALIGNED and "B[6" in fault.message


def test_a_vectorized_loop_that_a_test_makes_serial():
    loop = "for v in T.vectorized(4):\n    if {} < 20:\n        B[tx * 5 + v] = A[tx * 4 + v]"
    assert severities(launched(loop.format("tx"), CUDA), "misaligned-vector") == ["error"]
    assert not found(launched(loop.format("tx + v"), CUDA), "misaligned-vector")


def test_storage_align_by_less_than_a_vector():
    def text(offset):
        return cached(8, padding=aligned(offset), copy="for j in T.vectorized(4):")

    assert not found(text(4), "misaligned-vector", target="sm_80")
    [finding] = found(text(1), "misaligned-vector", target="sm_80")
    assert finding.severity == "error" and "t = 0, i = 1" in finding.message


def test_tilelang_narrows_a_loop_but_not_a_copy():
    start = 't = T.get_thread_binding(0)\ns = T.alloc_shared((256,), "int32")\n'
    loop = "for v in T.vectorized(4):\n    B[t * 4 + v] = A[t * 6 + v]"
    copy = 'T.ptx_cp_async(T.access_ptr(s[t * 4], "w", 4), T.access_ptr(A[t * 6], "r", 4), 4)'
    for body, expected in ((loop, "warning"), (copy, "error")):
        text = tilelang_source(start + body, A=256, B=256)
        assert severities(text, "misaligned-vector") == [expected]


def alone(body, threads=1):
    return launched(body, threads={"x": threads})


SUMS = """total = T.alloc_buffer((1,), scope="local")
for i in range({rows}):
    total[0] = T.float32(0.0)
    for k in range({terms}):
        total[0] = total[0] + A[i + k]
    B[i] = total[0]"""


@pytest.mark.parametrize(
    ("text", "count"),
    [
        (alone("for i, j in T.grid(16, 16):\n    B[i * 16 + j] = A[j * 16 + i]"), "256"),
        (alone("for i in range(255):\n    B[i] = A[i]"), None),
        (alone("for i in range(512):\n    B[i * 2 + tx] = A[i]", threads=2), None),
        (alone("for i in range(512):\n    B[i + 1] = B[i] + A[i]"), None),
        (alone('for i in range(512):\n    B[T.Cast("int32", A[i])] = A[i]'), None),
        (alone(SUMS.format(rows=512, terms=64)), "512"),
        (alone(SUMS.format(rows=4, terms=2048)), None),
        (tilelang_source("T.copy(A, B)", launch="1, threads=1", A=512, B=512), "512"),
        (tilelang_source("T.copy(A, B)", A=512, B=512), None),
    ],
)
def test_one_thread(text, count):
    counts = [finding.message.split()[6] for finding in found(text, "serial-kernel")]
    assert counts == [count] * bool(count)

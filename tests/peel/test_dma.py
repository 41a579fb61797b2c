import re
import subprocess
from dataclasses import replace

import pytest
from support.kernels import fixed, kernel_of, refusal, script
from support.running import assert_same_results, verified
from support.tools import ROOT, need, run_with_tvm

from tirlint import ir
from tirlint.analysis.memory.transfers import transfer_in
from tirlint.ir import build, trees
from tirlint.jobs.fixing import fix_text
from tirlint.rewrite.copying.dma import dma_rewrites
from tirlint.settings import Settings

DMA = {"local": "dma_copy"}

BLOCKS = """
    S = T.sblock_alloc_buffer((3, 10, 10), "float32", scope="local")
    for y, x in T.grid(2, 2):
        for c, a, b in T.grid(3, 6, 6):
            with T.sblock("S"):
                v0 = T.axis.spatial(3, c)
                v1 = T.axis.spatial(10, y * 4 + a)
                v2 = T.axis.spatial(10, x * 4 + b)
                S[v0, v1, v2] = A[v0, v1, v2]
        for c, a, b in T.grid(3, 4, 4):
            with T.sblock("B"):
                v0 = T.axis.spatial(3, c)
                v1 = T.axis.spatial(8, y * 4 + a)
                v2 = T.axis.spatial(8, x * 4 + b)
                B[v0, v1, v2] = S[v0, v1, v2] - S[v0, v1 + 2, v2 + 2]
"""

PADDED = """
    S = T.alloc_buffer((36,), "float32", scope="local")
    for y, x in T.grid(3, 3):
        for a, b in T.grid(6, 6):
            row: T.let[T.int32] = y * 4 + a
            S[a * 6 + b] = T.if_then_else(1 <= row and row < 13 and 1 <= x * 4 + b and x * 4 + b < 13, A[row * 12 + x * 4 + b - 13], T.float32(-1.5))
        for a, b in T.grid(4, 4):
            B[y * 48 + a * 12 + x * 4 + b] = S[a * 6 + b] - S[a * 6 + b + 14]
"""

EDGE = """
    S = T.alloc_buffer((16,), "float32", scope="local")
    for t in range(3):
        for r, i in T.grid(2, 8):
            if t * 2 + i // 4 < 5:
                S[r * 8 + i] = A[r * 20 + t * 8 + i]
        for i in range(8):
            if t * 8 + i < 20:
                B[t * 8 + i] = S[i] - S[i + 8]
"""

VECTORS = """
    S = T.alloc_buffer((16,), "float32", scope="local")
    for t in range(2):
        for r in range(4):
            S[r * 4:r * 4 + 4] = A[r * 8 + t * 4:r * 8 + t * 4 + 4]
        for i in range(16):
            B[t * 16 + i] = S[15 - i] * T.float32(2.0)
"""

KERNELS = {
    "blocks": script(BLOCKS, "float32", A=(3, 10, 10), B=(3, 8, 8)),
    "padded": script(PADDED, "float32", A=144, B=144),
    "edge": script(EDGE, "float32", A=40, B=20),
    "vectors": script(VECTORS, "float32", A=32, B=32),
}


def offloaded(text):
    return fixed(text, "ambiguous-name", dma=DMA)


def transfers(text):
    calls = trees.find(ir.Evaluate, kernel_of(text).function)
    return [transfer_in(call) for call in calls]


@pytest.mark.parametrize("name", KERNELS)
def test_the_calls_do_what_the_loops_did(name):
    after = offloaded(KERNELS[name])
    assert after.count('"dma_copy"') == 1
    assert ('"dma_copy_fill"' in after) == (name == "padded")
    assert not re.search(r"^ *S\[.*\] = ", after, re.MULTILINE)
    assert_same_results(KERNELS[name], after)


def test_compiled_c_has_the_reference_too():
    need("cc", "gcc", "clang")
    text = KERNELS["padded"]
    assert verified(text, offloaded(text), backend="c").failure is None


def test_the_call_carries_extents_and_strides():
    (transfer,) = transfers(offloaded(KERNELS["blocks"]))
    assert [*map(build.int_value, transfer.extents)] == [1, 3, 6, 6]
    assert [*map(build.int_value, transfer.source.strides)] == [0, 100, 10, 1]


def test_a_fused_copy_stays_with_a_reason():
    body = """
        S = T.alloc_buffer((16,), "int32", scope="local")
        for f in range(16):
            S[f] = A[f // 4 * 8 + f % 4]
        B[0] = S[5]
    """
    text = script(body, A=32, B=1)
    result = fix_text(text, Settings(select=("ambiguous-name",), dma=DMA))
    assert result.text == text
    assert "walks a box" in result.declined[0].summary


def test_a_wrong_stride_is_refused():
    kernel = kernel_of(KERNELS["blocks"], dma=DMA)
    (proposal,) = dma_rewrites(kernel)
    rewrite = proposal()
    ((nest, (call,)),) = rewrite.replacements.items()
    stride = next(node for node in trees.find(ir.Const, call) if node.value == 100)
    wrong = trees.substitute(call, {stride: build.const(99, ir.INT64)})
    spoiled = replace(rewrite, replacements={nest: (wrong,)})
    assert "cover the same cells" in refusal(kernel, spoiled)


@pytest.mark.parametrize(("scope", "is_offloaded"), [("shared_tiles", True), ("shared", False)])
def test_a_blocks_limit_does_not_bind_an_accelerators_scope(scope, is_offloaded):
    body = BLOCKS.replace("local", scope).replace("(3, ", "(200, ")
    text = script(body, "float32", A=(200, 10, 10), B=(200, 8, 8))
    assert ("dma_copy" in fixed(text, dma={scope: "dma_copy"})) == is_offloaded


UNDER_TVM = """
import ctypes, sys
import numpy as np, tvm
from tvm.script import from_source

ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)

def run(text):
    function = from_source(text)
    shapes = [[int(n) for n in function.buffer_map[p].shape] for p in function.params]
    random = np.random.default_rng(0)
    arrays = [tvm.runtime.tensor(random.random(shape, "float32")) for shape in shapes]
    tvm.compile(function, target="llvm")(*arrays)
    return arrays[-1].numpy()

texts = sys.stdin.read().split("----")
print(*[np.array_equal(run(old), run(new)) for old, new in zip(texts[::2], texts[1::2])])
"""


def test_tvm_runs_the_calls_with_the_documented_routines(tmp_path):
    (source,) = re.findall(r"```c\n(.*?)```", (ROOT / "docs/dma.md").read_text(), re.DOTALL)
    (tmp_path / "dma.c").write_text(f"#include <stdint.h>\n#include <string.h>\n{source}")
    compiler = need("cc", "gcc", "clang")
    subprocess.run(
        [compiler, "-shared", "-fPIC", "dma.c", "-o", "dma.so"], cwd=tmp_path, check=True
    )
    texts = "----".join(f"{text}----{offloaded(text)}" for text in KERNELS.values())
    answers = run_with_tvm(25, "-c", UNDER_TVM, tmp_path / "dma.so", stdin=texts)
    assert answers.split() == ["True"] * len(KERNELS)

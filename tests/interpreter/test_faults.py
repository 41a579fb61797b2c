"""Each fault with the text that it points at, and the near misses that are correct code."""

import numpy as np
import pytest
from support.kernels import script
from support.running import bound, interpret

from tirlint import syntax
from tirlint.backends import interpreter
from tirlint.errors import TirlintError

A = np.arange(1, 65, dtype="int32")
TX = 'tx = T.launch_thread("threadIdx.x", 64)\n'
SHARED = 'S = T.alloc_buffer((64,), "int32", scope="shared")\n'
LOCAL = 'L = T.alloc_buffer((4,), "int32", scope="local")\n'
SYNC = 'T.tvm_storage_sync("shared")\n'


def kernel(body):
    return script(body, A=64, B=64, M=(4, 4))


@pytest.mark.parametrize(
    ("body", "kind", "culprit"),
    [
        ("for i in range(64):\n    B[i] = A[i + 1]", "out-of-bounds", "A[i + 1]"),
        ("B[0] = A[A[0] - 2]", "out-of-bounds", "A[A[0] - 2]"),
        ("B[0] = M[0, A[3]]", "out-of-bounds", "M[0, A[3]]"),
        ("B[0:4] = A[61:65]", "out-of-bounds", "A[61:65]"),
        ("for i in range(64):\n    B[i] = T.Select(i < 63, A[i + 1], 0)", "out-of-bounds", "A[i + 1]"),
        (LOCAL + "B[0] = L[1] + 1", "uninitialized-read", "L[1]"),
        (LOCAL + "B[0] = T.max(1, L[1])", "uninitialized-read", "L[1]"),
        (LOCAL + "if L[1] > 0:\n    B[0] = 1", "uninitialized-read", "L[1]"),
        (LOCAL + "B[0] = A[L[1] % 4]", "uninitialized-read", "L[1]"),
        ("for i in range(2):\n    " + LOCAL + "    if i == 0:\n        L[0] = 1\n    B[i] = L[0]", "uninitialized-read", "L[0]"),
        ("for i in range(64):\n    B[i] = A[i * 100000000 % 64]", "index-overflow", "i * 100000000"),
        ("for i in range(64):\n    j: T.let[T.int32] = i * 100000000\n    if j > 0:\n        B[i] = 1", "index-overflow", "i * 100000000"),
        ("B[0] = 7 // (A[0] - 1)", "division-by-zero", "7 // (A[0] - 1)"),
        ('assert A[0] == 2, "{0}"', "assertion", 'assert A[0] == 2, "{0}"'),
        ("for i in T.parallel(64):\n    B[0] = A[i]", "race", "B[0] = A[i]"),
        ("for i in T.parallel(63):\n    B[i] = B[i + 1] + 1", "race", "B[i] = B[i + 1] + 1"),
        ("for i in T.parallel(63):\n    B[i + 1] = B[i] + 1", "race", "B[i]"),
        ('bx = T.launch_thread("blockIdx.x", 2)\n' + TX + "B[tx] = bx\n" + SYNC, "race", "B[tx] = bx"),
        (SHARED + TX + "S[tx] = A[tx]\nB[tx] = S[tx // 2]", "race", "S[tx // 2]"),
        (SHARED + TX + "for k in range(2):\n    S[tx] = A[tx] + k\n    " + SYNC + "    B[tx] = S[0]", "race", "S[0]"),
        (SHARED + TX + 'S[tx] = A[tx]\nT.tvm_storage_sync("warp")\nB[tx] = S[63 - tx]', "race", "S[63 - tx]"),
        (TX + "if tx < 40:\n    " + SYNC, "divergent-barrier", SYNC.strip()),
        (TX + "for k in range(2):\n    if k == tx % 2:\n        " + SYNC, "divergent-barrier", SYNC.strip()),
    ],
)  # fmt: skip
def test_fault(body, kind, culprit):
    text = kernel(body)
    fault = interpreter.run(bound(text, A=A)).fault
    (unit,) = syntax.outline(text).units
    assert (fault.kind, unit.text[fault.span.start : fault.span.end]) == (kind, culprit)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("for i in range(64):\n    B[i] = T.if_then_else(i < 63, A[i + 1], 65)", A + 1),
        ("for i in range(64):\n    B[i] = A[i] * 2000000000", A * np.int32(2000000000)),
        (LOCAL + "L[0] = T.max(L[1] * 2, L[2])\nB[0] = L[0]\nB[0:64] = A[0:64]", A),
        ("for t in T.parallel(15):\n    for i in range(8):\n        B[t * 4 + i] = A[t * 4 + i]", A),
        ("for i in T.parallel(64):\n    " + LOCAL + "    L[0] = A[i]\n    B[i] = L[0]", A),
        (LOCAL + TX + "L[0] = A[tx]\n" + SYNC + "B[tx] = L[0]", A),
        (SHARED + TX + "S[tx] = A[tx]\n" + SYNC + "B[tx] = S[63 - tx]", A[::-1]),
        (SHARED + TX + 'S[tx] = A[tx]\nT.tvm_storage_sync("warp")\nB[tx] = S[tx ^ 1]', A[np.arange(64) ^ 1]),
        (TX + "B[tx] = T.tvm_warp_shuffle(T.tvm_warp_activemask(), A[tx], 3, 32, 32)", np.repeat([4, 36], 32)),
        (TX + "B[tx] = T.tvm_warp_shuffle_down(T.uint32(4294967295), A[tx], 1, 32, 32)", A + (A % 32 > 0)),
    ],
)  # fmt: skip
def test_no_fault(body, expected):
    np.testing.assert_array_equal(interpret(kernel(body), A=A)["B"], expected)


def test_an_endless_loop_is_stopped():
    binding = bound(kernel("while A[0] > 0:\n    B[0] = 1"), A=A)
    assert interpreter.run(binding, seconds=0.01).fault.kind == "timeout"


@pytest.mark.parametrize(
    "body",
    [
        'B[0] = T.call_extern("int32", "system", 1)',
        "B[0] = 1\n...",
        "for i in range(7, 0, -1):\n    B[i] = 1",
    ],
)
def test_unknown_code_is_refused(body):
    with pytest.raises(TirlintError, match="cannot run"):
        interpreter.run(bound(kernel(body)))


def test_an_old_reduction_counts_on_volatile_memory_and_warps_in_step():
    steps = "".join(
        f"  red[threadIdx.x] = (red[threadIdx.x] + red[(threadIdx.x + {n})])\n" for n in (2, 1)
    )
    text = f"""// attr [red] storage_scope = "shared"
allocate red[int32 * 8]
// attr [iter_var(threadIdx.x, , threadIdx.x)] thread_extent = 4
// attr [red] volatile_scope = 1
red[threadIdx.x] = A[threadIdx.x]
tvm_storage_sync("shared")
if ((threadIdx.x < 2)) {{
{steps}}}
tvm_storage_sync("shared")
B[threadIdx.x] = red[0]
"""
    assert interpret(text, A=A)["B"].tolist() == [10] * 4
    assert interpreter.run(bound(text.replace("volatile", "plain"), A=A)).fault.kind == "race"

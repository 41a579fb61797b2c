from textwrap import indent

import pytest
from support.kernels import found, kernel_of, script

from tirlint.analysis.gpu.fences import is_fenced

STORE, LOAD = "S[t] = A[t]", "A[t] = S[31 - t]"
SYNC, WARP_SYNC = 'T.tvm_storage_sync("shared")', 'T.tvm_storage_sync("warp")'


def under(header, *lines):
    return header + ":\n" + indent("\n".join(lines), "    ")


def launch(*lines):
    head = 'S = T.alloc_buffer((32,), "int32", scope="shared")'
    threads = under('for t in T.thread_binding(32, thread="threadIdx.x")', *lines)
    return script(f"{head}\n{threads}", A=32)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([STORE, SYNC, LOAD], True),
        ([STORE, LOAD, SYNC], False),
        ([STORE, WARP_SYNC, LOAD], False),
        ([STORE, under("if A[0] < 1", SYNC), LOAD], False),
        ([STORE, under("for k in range(2)", SYNC), LOAD], True),
        ([STORE, under("for k in range(A[0])", SYNC), LOAD], False),
        ([under("for k in range(2)", STORE, SYNC, LOAD)], False),
        ([under("for k in range(2)", STORE, SYNC, LOAD, SYNC)], True),
        ([under("for j in range(2)", under("for k in range(2)", SYNC, STORE), SYNC, LOAD)], True),
        ([under("for j in range(2)", under("for k in range(2)", STORE, SYNC), SYNC, LOAD)], False),
        ([under("while A[0] < 1", STORE, SYNC, LOAD)], False),
    ],
)
def test_a_barrier_must_part_the_store_from_the_load_on_every_path(lines, expected):
    kernel = kernel_of(launch(*lines))
    assert is_fenced(kernel, next(iter(kernel.declarations))) == expected


def test_a_store_in_an_init_is_checked_for_races():
    axes = 'vt, vk = T.axis.remap("SR", [t, k])'
    block = under('with T.sblock("sum")', axes, under("with T.init()", "S[vt] = 0"), "S[vt] += vk")
    sums = under("for k in range(8)", block)
    assert not found(launch(sums, SYNC, LOAD), "missing-barrier")
    assert found(launch(SYNC, sums, LOAD), "missing-barrier")

"""A copy lands at any time up to its wait, and wide accesses must be aligned."""

import numpy as np
import pytest
from support.kernels import script
from support.running import fault_of, interpret

A = np.arange(1, 257, dtype="int32")
START = """
tx = T.launch_thread("threadIdx.x", 32)
S = T.alloc_buffer((256,), "int32", scope="shared")
"""
COMMIT, SYNC = "T.ptx_commit_group()", 'T.tvm_storage_sync("shared")'
SHUFFLE = "B[tx] = T.shfl_xor(B[tx], 1)"  # It orders no accesses.
OWN, OTHERS = "B[tx] = S[tx * 4]", "B[tx] = S[124 - tx * 4]"


def pointer(name, at):
    return f'T.tvm_access_ptr(T.type_annotation("int32"), {name}.data, {at}, 4, 3)'


def copy(to="tx * 4", start="tx * 4", *test):
    return f"T.ptx_cp_async({', '.join([pointer('S', to), pointer('A', start), '4', *test])})"


def wait(count):
    return f"T.ptx_wait_group({count})"


def kernel(*lines):
    return script(START + "\n".join(lines), A=256, B=32)


SECOND = copy("tx * 4 + 128", "tx * 4 + 128")


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ((copy(), COMMIT, wait(0), OWN), A[:128:4]),
        ((copy(), COMMIT, wait(0), SYNC, OTHERS), A[124::-4]),
        ((copy(), COMMIT, SECOND, COMMIT, wait(1), OWN), A[:128:4]),
        ((copy(), COMMIT, COMMIT, wait(1), OWN), A[:128:4]),
        ((copy("0", "0"), COMMIT, wait(0), SYNC, "B[tx] = S[3]"), [4] * 32),
        ((copy("tx * 4", "tx * 400", "tx < 1"), COMMIT, wait(0), OWN), [1] + [0] * 31),
        (
            (
                'T.ptx_cp_async("int32", S.data, tx * 4, A.data, tx * 8, 16)',
                "T.ptx.cp_async.commit_group()",
                "T.ptx.cp_async.wait_group(0)",
                OWN,
            ),
            A[::8],
        ),
    ],
)
def test_what_was_waited_for_has_landed(lines, expected):
    assert interpret(kernel(*lines), A=A)["B"].tolist() == list(expected)


@pytest.mark.parametrize(
    ("lines", "kind", "words"),
    [
        ((copy(), COMMIT, OWN), "race", "read here and written by a copy"),
        ((copy(), COMMIT, SYNC, OWN), "race", "in flight"),
        ((copy(), wait(0), OWN), "race", "in flight"),
        ((SECOND, COMMIT, copy(), COMMIT, wait(1), OWN), "race", "in flight"),
        ((copy(), COMMIT, SYNC, wait(0), OTHERS), "race", "barrier"),
        ((copy(), COMMIT, SYNC, wait(0), "B[tx] = S[0]"), "race", "another thread"),
        ((copy(), COMMIT, "S[tx * 4] = 0", wait(0)), "race", "written here and by a copy"),
        ((copy(), copy(start="tx * 4 + 4")), "race", "written here and by a copy"),
        (
            (copy(), COMMIT, wait(0), SYNC, "B[tx] = S[0]", SHUFFLE, copy(start="128")),
            "race",
            "used by",
        ),
        ((copy(to="tx * 4 + 2"),), "misaligned-address", "`S[2]`, 8 past a multiple of 16 bytes"),
        ((copy(start="tx * 4 + 1"),), "misaligned-address", "`A[1]`"),
        ((copy(to="tx * 4 + 132"),), "out-of-bounds", "`S[256]`"),
    ],
)
def test_faults(lines, kind, words):
    fault = fault_of(kernel(*lines), A=A)
    assert (fault.kind, words in fault.message) == (kind, True), fault


@pytest.mark.parametrize(
    "waiting",
    [
        'with T.attr({{"async_wait_queue_scope": 0, "async_wait_inflight_count": {}}}):',
        'with T.attr(0, "async_wait_inflight_count", {}):',
    ],
)
def test_attributes_commit_and_wait(waiting):
    def text(count):
        committing = 'with T.attr(0, "async_commit_queue_scope", 0):'
        return kernel(committing, f"    {copy()}", waiting.format(count), f"    {OWN}")

    assert interpret(text(0), A=A)["B"].tolist() == A[:128:4].tolist()
    assert fault_of(text(1), A=A).kind == "race"


@pytest.mark.parametrize(
    ("attributes", "statement", "faults"),
    [
        ('"target": T.target("cuda")', "S[tx * 4 + 1:tx * 4 + 5] = A[tx * 4:tx * 4 + 4]", True),
        ('"target": T.target("cuda")', "S[tx * 4:tx * 4 + 4] = A[tx * 4 + 1:tx * 4 + 5]", False),
        ('"target": T.target("cuda"), "tl.readonly_param_indices": [0]', "S[tx * 4:tx * 4 + 4] = A[tx * 4 + 1:tx * 4 + 5]", True),
        ('"target": T.target("cuda")', "S[tx * 4 + 2:tx * 4 + 4] = A[tx * 4:tx * 4 + 2]", False),
        ('"target": T.target("opencl")', "S[tx * 4 + 1:tx * 4 + 5] = A[tx * 4:tx * 4 + 4]", False),
    ],
)  # fmt: skip
def test_a_vector_is_aligned_where_it_is_one_cuda_instruction(attributes, statement, faults):
    fault = fault_of(kernel(statement).replace('"tirx.noalias": True', attributes), A=A)
    assert (fault and fault.kind) == ("misaligned-address" if faults else None)


def test_a_handle_is_as_large_as_its_allocation():
    def text(index):
        return kernel(
            'merged = T.handle("uint8", "shared.dyn")',
            'words = T.decl_buffer((8,), "int32", data=merged, scope="shared.dyn")',
            'whole = T.alloc_buffer((128,), "uint8", data=merged, scope="shared.dyn")',
            f"words[{index}] = A[tx]",
            f"B[tx] = words[{index}]",
        )

    assert interpret(text("tx"), A=A)["B"].tolist() == A[:32].tolist()
    assert fault_of(text("tx + 1"), A=A).kind == "out-of-bounds"


def test_views_of_merged_shared_memory_share_its_bytes():
    text = kernel(
        'merged = T.alloc_buffer((256,), "uint8", scope="shared.dyn")',
        'p: T.handle("int32", "shared.dyn") = T.handle_add_byte_offset(merged.data, 128)',
        'words = T.decl_buffer((32,), "int32", data=p, scope="shared.dyn")',
        'halves = T.decl_buffer((128,), "int16", data=merged.data, scope="shared.dyn")',
        "words[tx] = A[tx] * 65536",
        'B[tx] = T.Cast("int32", halves[65 + tx * 2])',
    )
    assert interpret(text, A=A)["B"].tolist() == A[:32].tolist()
    assert fault_of(text.replace("words[tx]", "words[tx + 32]"), A=A).kind == "out-of-bounds"

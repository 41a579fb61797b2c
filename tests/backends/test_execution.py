"""Signatures, and binding arrays to them."""

import zlib

import numpy as np
import pytest
from support.compiled import function_of
from support.kernels import script

from tirlint.analysis.signature import results, signature
from tirlint.backends.execution import Inputs, bind, load_inputs
from tirlint.backends.samples import candidates
from tirlint.errors import TirlintError

SYMBOLIC = """
    def main(a: T.handle, b: T.handle, k: T.int8):
        n, m = T.int32(), T.int32()
        A = T.match_buffer(a, (n * 2 + 1, m), "float32")
        B = T.match_buffer(b, (n,), "float32")
        for i in range(n):
            B[i] = A[i, k]
"""


def test_results_are_the_allocations_that_nothing_consumes():
    function = function_of("""
        allocate staged[float32 * 8]
        allocate carried[float32 * 1]
        allocate summed[float32 * 8]
        for (i, 0, 8) {
          staged[i] = data[i]
          shifted[i] = carried[0]
          carried[0] = data[i]
        }
        for (i, 0, 8) {
          summed[i] = 0.000000f
          summed[i] = (summed[i] + staged[i])
        }
    """)
    assert [buffer.name for buffer in results(function)] == ["summed"]
    assert [buffer.name for buffer in signature(function).buffers] == ["summed", "data", "shifted"]


def test_sizes_that_are_not_printed_come_from_guarded_accesses():
    function = function_of("""
        for (i, 0, 16) {
          if ((i < n)) {
            out[i] = data[((i*2) + 1)]
          }
        }
    """)
    binding = bind(function, Inputs(symbols={"n": 10}), partial=True)
    assert {b.name: binding.shape(b) for b in binding.arrays} == {"out": (10,), "data": (20,)}
    assert "`data` is taken to be float32[20]" in binding.assumptions
    never = bind(function, Inputs(symbols={"n": 0}), partial=True)
    assert [array.size for array in never.arrays.values()] == [1, 1]


def test_padding_does_not_count_towards_a_size():
    function = function_of("""
        for (x, 0, 8) {
          for (k, 0, 3) {
            out[x] = tvm_if_then_else(((1 <= (x + k)) && ((x + k) < 9)), data[((x + k) + -1)], 0.000000f)
          }
        }
    """)
    assert [array.size for array in bind(function, Inputs(), partial=True).arrays.values()] == [
        8,
        8,
    ]


def test_symbols_are_solved_from_shapes():
    binding = bind(function_of(SYMBOLIC), Inputs({"A": np.zeros((7, 5), "float32")}, {"k": 1}))
    assert [(var.name, value) for var, value in binding.symbols.items()] == [
        ("k", 1),
        ("n", 3),
        ("m", 5),
    ]


def test_a_device_kernel_takes_arrays_by_its_pointers_names():
    function = function_of("""
        def main_kernel(A: T.handle("float32", "global")):
            A_1 = T.decl_buffer((4,), data=A)
            A_1[0] = A_1[1]
    """)
    assert len(bind(function, Inputs({"A": np.ones(4, "float32")})).given) == 1


@pytest.mark.parametrize(
    ("arrays", "symbols", "message"),
    [
        ({}, {"k": 0}, "no `in:A`"),
        ({"A": np.zeros((7, 5), "float32")}, {}, "no value for `k`"),
        ({"A": np.zeros((7, 5), "float32")}, {"k": 300}, "int8, which cannot hold 300"),
        ({"A": np.zeros((7, 5), "float64")}, {"k": 0}, "is float64, but the kernel takes float32"),
        (
            {"A": np.zeros((7, 5), "float32")},
            {"k": 0, "n": 9},
            r"\[7, 5\], but the kernel takes \[19, 5\]",
        ),
    ],
)
def test_inputs_that_do_not_fit(arrays, symbols, message):
    with pytest.raises(TirlintError, match=message):
        bind(function_of(SYMBOLIC), Inputs(arrays, symbols))


def test_archives_that_cannot_be_used(tmp_path):
    path = tmp_path / "in.npz"
    path.write_text("not an archive")
    with pytest.raises(TirlintError, match=r"cannot read it as an \.npz"):
        load_inputs(path)
    np.savez(path, A=np.zeros(3))
    with pytest.raises(TirlintError, match="`A` is neither"):
        load_inputs(path)
    np.savez(path, **{"in:A": np.array([{}], object)})
    with pytest.raises(TirlintError, match="pickle"):
        load_inputs(path)


def test_an_archive_with_any_byte_damaged_is_read_or_refused(tmp_path):
    np.savez_compressed(path := tmp_path / "inputs.npz", **{"in:A": np.arange(9)})
    whole, causes = path.read_bytes(), set()
    for at, byte in enumerate(whole):
        path.write_bytes(whole[:at] + bytes([byte ^ 0x41]) + whole[at + 1 :])
        try:
            load_inputs(path)
        except TirlintError as error:
            causes.add(type(error.__cause__))
    assert zlib.error in causes


def test_indexes_are_drawn_even_if_an_allocation_has_a_negative_size():
    text = script('S = T.alloc_buffer((-1,), "int32")\nB[0] = S[A[0]]', A=1, B=1)
    blank = bind(function_of(text), Inputs(), partial=True)
    drawn = [inputs.arrays["A"][0] for inputs in candidates(blank)]
    assert drawn[-1] == 0

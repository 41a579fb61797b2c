from support.kernels import kernel_of, script

from tirlint.analysis.cost.estimate import estimate


def test_bytes_and_operations():
    text = script("for i in range(4096):\n    B[i] = A[i] + A[i]", A=4096, B=4096)
    found = estimate(kernel_of(text))
    assert (found.operations, found.bytes_moved) == (4096, 2 * 4 * 4096)

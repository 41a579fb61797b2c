from support.kernels import kernel_of

from tirlint.analysis.sizing import ROUND_SIZE, Sizing
from tirlint.ir import build

TEXT = """
@T.prim_func
def main(a: T.handle, step: T.int32):
    m, n = T.int32(), T.int32()
    A = T.match_buffer(a, (m * n,), "int32")
    for i, j in T.grid(m, n):
        A[i * n + j] = step
"""


def extents(kernel):
    return [build.int_value(loop.stop) for loop in kernel.loops]


def test_sizes_get_numbers_and_other_scalars_do_not():
    sizing = Sizing(kernel_of(TEXT))
    assert extents(sizing.typical) == [250, 250]
    assert extents(sizing.round) == [ROUND_SIZE, 2 * ROUND_SIZE]
    assert [symbol.name for symbol in sizing.typical.symbols] == ["step"]
    (store,) = sizing.typical.accesses
    assert build.int_value(store.buffer.shape[0]) == 62_500
    assert sizing.typical.polyhedra.affine_access(store).exact


def test_a_given_size_is_kept_in_both_samples():
    sizing = Sizing(kernel_of(TEXT, sizes={"n": 7}))
    assert (extents(sizing.typical), extents(sizing.round)) == ([250, 7], [ROUND_SIZE, 7])


def test_a_size_under_an_assertion_stays_a_symbol():
    sizing = Sizing(kernel_of(TEXT.replace("    for i", "    assert n < 9, 'small'\n    for i")))
    assert extents(sizing.typical) == [250, None]

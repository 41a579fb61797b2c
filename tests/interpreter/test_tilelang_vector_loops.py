"""TileLang keeps the order of a vectorized loop's stores to one cell, where TVM does not."""

import numpy as np

from tirlint import syntax
from tirlint.backends import interpreter
from tirlint.backends.execution import Inputs, bind
from tirlint.elaboration import executable
from tirlint.settings import Settings

ROW_SUMS = """
import tilelang.language as T

@T.prim_func
def main(A: T.Tensor((32, 4), "int32"), B: T.Tensor((32,), "int32")):
    with T.Kernel(1, threads=32) as bx:
        row = T.get_thread_binding()
        for k in T.vectorized(4):
            B[row] = B[row] + A[row, k]
"""


def test_a_vectorized_reduction_adds_every_lane():
    a = np.arange(128, dtype="int32").reshape(32, 4)
    (unit,) = syntax.outline(ROW_SUMS, python_file=True).units
    outcome = interpreter.run(bind(executable(unit, Settings()), Inputs({"A": a})))
    assert outcome.outputs["B"].tolist() == a.sum(1).tolist()

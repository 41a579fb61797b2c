"""Fixed text that means the same must also steer clear of TVM's own faults."""

import json

import pytest
from support.kernels import fixed
from support.tools import ROOT, run_with_tvm

# The tail of `o` does not start from zero, nor do the pieces of `t`, whose bounds depend on `o`.
SPLIT_TWICE = """
@T.prim_func(s_tir=True)
def main(B: T.Buffer((40, 8), "int32"), n: T.int32):
    T.func_attr({"tirx.noalias": True})
    for o, t, i, x in T.grid((n + 3) // 4, 2, 3, 8):
        if o * 4 + (t * 3 + i) < n and t * 3 + i < 4:
            B[o * 4 + (t * 3 + i), x] = B[o * 4 + (t * 3 + i), x] + 1
"""


@pytest.mark.parametrize("version", [25, 27])
def test_no_offset_loop_comes_to_bound_another(version, tmp_path):
    path = tmp_path / "fixed.tir"
    path.write_text(fixed(SPLIT_TWICE, "all"))
    assert "if " not in path.read_text()
    arguments = json.dumps([[[[[0] * 8] * 40, "int32"], 13]])
    driver = ROOT / "tests" / "support" / "in_tvm.py"
    ((rows,),) = json.loads(run_with_tvm(version, driver, "run", path, stdin=arguments))
    assert rows == [[1] * 8] * 13 + [[0] * 8] * 27

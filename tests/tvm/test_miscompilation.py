"""`blame --prove` on a build that real TVM gets wrong."""

import json

import pytest
from click.testing import CliRunner
from support.kernels import script
from support.tools import ROOT, run_with_tvm

from tirlint.cli import main


@pytest.mark.parametrize("version", [25, 27])
def test_a_backward_ring_is_miscompiled_when_its_buffer_is_flattened(version, tmp_path):
    path, dumps = tmp_path / "ring.tir", tmp_path / "dumps"
    path.write_text(script("for i in range(12):\n    B[i] = A[(13 - i) % 3]", A=3, B=12))
    arguments = json.dumps([[[5, 6, 7], "int32"], [[0] * 12, "int32"]])
    driver = ROOT / "tests" / "support" / "in_tvm.py"
    built = json.loads(run_with_tvm(version, driver, "dump", path, dumps, stdin=arguments))
    assert built[-1] != [6, 5, 7] * 4

    done = CliRunner().invoke(main, ["blame", str(dumps), "--prove"])
    assert done.exit_code == 1
    assert done.output.splitlines()[0].endswith("FlattenBuffer changes its results")

"""Every type and call that the printer may write is one that TVM's parser has."""

import json

import pytest
from support.tools import run_with_tvm

from tirlint import ir, syntax
from tirlint.ir import build, calls
from tirlint.syntax.vocabulary import CALLS

ELEMENTS = "bool int4 int8 uint16 int64 float16 bfloat16 float64 float8_e4m3fn float4_e2m1fn"
REFUSED = """\
import json, sys
import tvm.script
from tvm.script import tirx as T

texts, names = json.load(sys.stdin)
for text in texts:
    tvm.script.from_source(text)
print(json.dumps([name for name in names if not hasattr(T, name)]))
"""


def copying(dtype):
    """A function with a let, a cast and a literal of this type."""
    buffer = ir.Buffer("A", dtype, (build.const(3),), ir.Origin.PARAMETER)
    var, first = ir.Var("v", dtype), build.load(buffer, [build.const(0)])
    values = (
        var,
        build.const(1, dtype),
        ir.Cast(build.const(1, ir.INT32.with_lanes(dtype.lanes)), dtype),
    )
    stores = (ir.Store(buffer, (build.const(at),), value) for at, value in enumerate(values))
    return ir.Function("f", (buffer,), (ir.Let(var, first), *stores))


@pytest.mark.parametrize("version", [25, 27])
def test_tvm_parses_every_type_and_has_every_call(version, tmp_path):
    elements = [ir.DType("uint", 1), *map(ir.dtype_named, ELEMENTS.split())]
    dtypes = [element.with_lanes(lanes) for element in elements for lanes in (1, 2, 3, 4, 64, 128)]
    texts = [syntax.to_script([copying(dtype)]) for dtype in dtypes]
    names = sorted(CALLS - calls.HINTS - {"round_away"})  # Those are restated before printing.
    (driver := tmp_path / "refused.py").write_text(REFUSED)
    assert json.loads(run_with_tvm(version, driver, stdin=json.dumps([texts, names]))) == []

from dataclasses import replace

import pytest
from support.kernels import fixed, found, kernel_of, refusal, script
from support.running import assert_same_results
from support.tools import run_with_tvm

from tirlint import ir
from tirlint.ir import build, trees
from tirlint.rules.overlapping_tile import overlapping_tile
from tirlint.rules.registry import Severity

RULE = "overlapping-tile"


def tiles(step, extent, size):
    body = f"""
        for y, x, a, b in T.grid(2, 2, {extent}, {extent}):
            with T.sblock("copy"):
                v0 = T.axis.spatial({size}, y * {step} + a)
                v1 = T.axis.spatial({size}, x * {step} + b)
                T.reads(A[v0, v1])
                T.writes(B[v0, v1])
                B[v0, v1] = A[v0, v1]
    """
    return script(body, A=(size, size), B=(size, size))


def test_the_cause_is_the_overlap():
    (finding,) = found(tiles(4, 6, 12), RULE)  # Here the tile does divide the buffer.
    assert finding.severity is Severity.NOTE
    assert "tiles of 6 x 6 start 4 x 4 apart, so 20 of their 36 cells are halo" in finding.message
    assert not found(tiles(4, 4, 10), RULE)


def test_tile_and_offset_get_an_axis_each():
    text = tiles(4, 6, 10)
    after = fixed(text, RULE)
    assert "B[v0_o * 4 + v0_i, v1_o * 4 + v1_i] = A[v0_o * 4 + v0_i, v1_o * 4 + v1_i]" in after
    assert not found(after, RULE)
    assert_same_results(text, after)


def test_a_wrong_step_is_refused():
    kernel = kernel_of(tiles(4, 6, 10))
    (finding,) = overlapping_tile(kernel)
    rewrite = finding.fix()
    ((before, after),) = rewrite.replacements.items()
    fours = [n for n in trees.find(ir.Const, *after.body) if n.value == 4]
    wrong = trees.substitute(after, {fours[0]: build.const(3)})
    spoiled = replace(rewrite, replacements={before: wrong})
    assert "could not be proved equal" in refusal(kernel, spoiled)


SCHEDULE = """
import sys
import tvm
from tvm.script import from_source

tile = from_source('''
@T.prim_func(s_tir=True)
def tile(a: T.handle, b: T.handle):
    A = T.match_buffer(a, (6, 6), "int32", offset_factor=1)
    B = T.match_buffer(b, (6, 6), "int32", offset_factor=1)
    with T.sblock("root"):
        T.reads(A[0:6, 0:6])
        T.writes(B[0:6, 0:6])
        for i, j in T.grid(6, 6):
            with T.sblock("cell"):
                vi, vj = T.axis.remap("SS", [i, j])
                B[vi, vj] = A[vi, vj]
''')
tvm.s_tir.TensorIntrin.register("tile", tile, tile)
text = sys.stdin.read()
for primitive, arguments in (("blockize", ()), ("tensorize", ("tile",))):
    schedule = tvm.s_tir.Schedule(from_source(text))
    loop = schedule.get_loops(schedule.get_sblock("copy"))[2]
    try:
        getattr(schedule, primitive)(loop, *arguments)
        print("accepted")
    except tvm.s_tir.ScheduleError as error:
        print("refused" if "can not be blockized" in str(error) else error)
"""


@pytest.mark.parametrize(("rules", "verdict"), [((), "refused"), ((RULE,), "accepted")])
def test_tvm_tensorizes_only_the_fixed_copy(rules, verdict):
    text = fixed(tiles(4, 6, 10), *rules)
    assert run_with_tvm(25, "-c", SCHEDULE, stdin=text).split() == [verdict, verdict]

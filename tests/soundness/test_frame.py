"""Wrong rewrites, built by hand, that the frame check has to see through."""

from dataclasses import replace

import pytest
from support.kernels import kernel_of, refusal, script

from tirlint import ir
from tirlint.ir import build, trees
from tirlint.proof.driver import Rewrite, SameActions

BLOCK = """
for i in range(8):
    with T.sblock("copy"):
        v = T.axis.spatial(8, i)
        {} = A[v]
"""


def same_actions(kernel, replacements):
    return refusal(kernel, Rewrite(replacements, SameActions(), ""))


def test_an_axis_that_keeps_its_variable_has_its_new_range_checked():
    kernel = kernel_of(script(BLOCK.format("B[v]"), A=8, B=8))
    (axis,) = trees.find(ir.Axis, kernel.function)
    assert same_actions(kernel, {axis: replace(axis, stop=build.const(9))}) is None
    narrow = replace(axis, stop=build.const(4))
    assert same_actions(kernel, {axis: narrow}) == "`v` may leave its range"


def test_a_later_axis_of_the_same_variable_does_not_hide_a_wrong_value():
    kernel = kernel_of(script(BLOCK.format("B[v]"), A=8, B=8))
    (block,) = trees.find(ir.Block, kernel.function)
    (axis,) = block.axes
    wrong = replace(block, axes=(replace(axis, value=build.const(0)),))
    idle = replace(block, body=())
    assert same_actions(kernel, {block: (wrong, idle)}) == "one name would be bound to two values"


@pytest.mark.parametrize(("test", "is_dead"), [("i < 3", True), ("{call} < 3", False)])
def test_a_call_that_is_tested_twice_may_give_two_answers(test, is_dead):
    test = test.format(call='T.call_extern("int32", "next")')
    value = f"T.if_then_else({test}, T.if_then_else({test}, 0, i + 100), A[i])"
    kernel = kernel_of(script(f"for i in range(8):\n    B[i] = {value}", A=8, B=8))
    _, inner = trees.find(ir.Select, kernel.function)
    assert (same_actions(kernel, {inner.otherwise: build.const(7)}) is None) == is_dead

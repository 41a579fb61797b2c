"""An infinity or a NaN reaches the results that it reached, unless it meets a dilation's hole."""

import json

import numpy as np
import pytest
from support import operators
from support.kernels import kernel_of, script
from support.operators import Window
from support.running import interpret
from support.tools import run_with_tvm

from tirlint import syntax
from tirlint.ir import build
from tirlint.optimizer.rescheduling import KnownParameters, reschedule
from tirlint.proof.equivalence.readings import HOLES

SIDE = Window(4, 3, pad=1)


def weighted(factor, before=""):
    """`B` sums `A` down its columns, with this factor."""
    body = f"""
    Z = T.alloc_buffer((16, 11))
    {before or "pass"}
    for k, j in T.grid(16, 11):
        Z[k, j] = {factor}
    for j in range(11):
        B[j] = T.float32(0)
        for k in range(16):
            B[j] = B[j] + A[k, j] * Z[k, j]
    """
    return script(body.replace("    pass\n", ""), "float32", A=(16, 11), W=(16, 11), B=11)


def copied(value):
    body = f"""
    C = T.alloc_buffer((11,))
    for j in range(11):
        C[j] = A[j]
    for j in range(11):
        B[j] = {value}
    """
    return script(body, "float32", A=11, B=11)


KEPT = {
    "zeros": weighted("T.float32(0)"),
    "a mask": weighted("T.if_then_else(k < 9, W[k, j], T.float32(0))"),
    "a periodic mask": weighted("T.if_then_else(k % 2 == 0, W[k, j], T.float32(0))"),
    "one row of a quotient": weighted("T.if_then_else(k // 2 == 3, W[k // 2, j], T.float32(0))"),
    "a test as a number": weighted('T.Cast("float32", j < 5)'),
    "padding": operators.convolution(SIDE, SIDE, 2, 8),
    "depthwise padding": operators.convolution(SIDE, Window(11, 3, pad=1), 2, 2, depthwise=True),
    "a difference with a copy": copied("A[j] - C[j]"),
}


def rescheduled(text, finite=(), **settings):
    result = reschedule(kernel_of(text, target="avx2", **settings), KnownParameters(finite=finite))
    assert result.outcomes[-1].rescheduled, result.outcomes
    return result


def printed(result):
    return syntax.to_script([result.function])


def shapes(text):
    return {p.name: [*map(build.int_value, p.shape)] for p in syntax.parse(text)[0].params}


def assert_same_with_infinities(text, new, cells=slice(None)):
    *inputs, output = sizes = shapes(text)
    for name in inputs:
        arrays = {other: np.ones(shape, "float32") for other, shape in sizes.items()}
        arrays[name].flat[cells] = np.inf
        old, got = (interpret(x, **{k: a.copy() for k, a in arrays.items()}) for x in (text, new))
        np.testing.assert_array_equal(got[output], old[output])


@pytest.mark.parametrize("name", KEPT)
def test_other_zeros_than_holes_keep_their_products(name):
    result = rescheduled(KEPT[name])
    assert HOLES not in result.assumptions
    assert_same_with_infinities(KEPT[name], printed(result))


@pytest.mark.parametrize(
    "factor",
    [
        "T.if_then_else(k % 2 == 0, W[k // 2, j], T.float32(0))",
        "T.if_then_else(k % 2 != 0, T.float32(0), W[k // 2, j])",
        "T.if_then_else(k < 2, T.float32(0), T.if_then_else(k % 2 == 0, W[k // 2 - 1, j], T.float32(0)))",
    ],
)
def test_holes_go_unless_floats_are_strict(factor):
    result = rescheduled(weighted(factor))
    assert HOLES in result.assumptions and result.iterations <= 8 * 11
    strict = rescheduled(weighted(factor), strict_float=True)
    assert HOLES not in strict.assumptions and strict.iterations == 16 * 11


def test_the_gaps_of_a_strided_scatter_are_holes():
    scatter = "for k, j in T.grid(8, 11):\n        Z[k * 2, j] = W[k, j]\n    for j in range(11):"
    result = rescheduled(weighted("T.float32(0)").replace("for j in range(11):", scatter))
    assert HOLES in result.assumptions and result.iterations == 8 * 11


def test_a_zero_goes_if_the_other_factor_is_known_to_be_finite():
    text = KEPT["a mask"]
    result = rescheduled(text, finite=(0,), strict_float=True)
    assert result.iterations == 9 * 11 and HOLES not in result.assumptions
    assert rescheduled(text, finite=(1,)).iterations == 16 * 11


def test_a_parameter_that_is_stored_to_does_not_stay_finite():
    text = weighted("T.if_then_else(k < 9, W[k, j], T.float32(0))", "A[12, 0] = W[0, 0]")
    assert rescheduled(text, finite=(0,)).iterations == 16 * 11 + 1


UNDER_TVM = """
import json, sys
import numpy as np, tvm, tvm.script

def run(text, infinite):
    arrays = [np.ones(shape, "float32") for shape in case["shapes"]]
    arrays[infinite][...] = np.inf
    tensors = [tvm.runtime.tensor(array) for array in arrays]
    tvm.compile(tvm.script.from_source(text), target="llvm")["main"](*tensors)
    return tensors[-1].numpy()

for name, case in json.load(sys.stdin).items():
    for at in range(len(case["shapes"]) - 1):
        if not np.array_equal(run(case["old"], at), run(case["new"], at), equal_nan=True):
            print(name)
"""


def test_tvm_folds_no_nan_away():
    cases = {
        name: {"old": text, "new": printed(rescheduled(text)), "shapes": [*shapes(text).values()]}
        for name, text in KEPT.items()
    }
    assert run_with_tvm(27, "-c", UNDER_TVM, stdin=json.dumps(cases)) == ""


def staged(dtype, stored, term):
    body = f"""
    Z = T.alloc_buffer((16, 32), "{dtype}")
    for k, j in T.grid(16, 32):
        Z[k, j] = {stored}
    for j in range(32):
        B[j] = T.float32(0)
        for k in range(16):
            B[j] = B[j] + {term}
    """
    return script(body, "float32", A=(16, 32), B=32)


def test_tvm_folds_nothing_that_a_stage_kept_apart():
    choice, less = "T.if_then_else({}, T.float32(1), T.float32(2))".format, "A[k, j] < 1"
    texts = {
        "equal": staged("float32", "A[k, j]", choice("A[k, j] == Z[k, j]")),
        "not": staged("bool", less, choice("not Z[k, j]")),
        "or": staged("bool", less, choice("Z[k, j] or 1 <= A[k, j]")),
        "floor": staged("float32", "T.float32(0.5)", "A[k, j] * T.floor(Z[k, j])"),
        "wraps": staged("int8", 'T.Cast("int8", k * 40)', 'A[k, j] * T.Cast("float32", Z[k, j])'),
    }
    cases = {
        name: {"old": text, "new": printed(rescheduled(text)), "shapes": [*shapes(text).values()]}
        for name, text in texts.items()
    }
    with_nan = UNDER_TVM.replace("np.inf", "np.nan")
    assert run_with_tvm(27, "-c", with_nan, stdin=json.dumps(cases)) == ""


def test_a_negation_is_no_epilogue_of_a_comparison_of_floats():
    body = """
    Z = T.alloc_buffer((32,), "bool")
    for j in range(32):
        Z[j] = A[j] < W[j]
    for j in range(32):
        B[j] = T.Select(not Z[j], A[j], W[j])
    """
    result = reschedule(kernel_of(script(body, "float32", A=32, W=32, B=32), target="avx2"))
    assert "not Z[" in printed(result)

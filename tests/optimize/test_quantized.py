"""Quantized weights are unpacked inside their product, whatever their format."""

import re

import numpy as np
import pytest
from support import quantized
from support.compiled import run, sampled
from support.kernels import kernel_of
from support.operators import typed_script

from tirlint import ir, syntax
from tirlint.backends.execution import as_numbers
from tirlint.backends.samples import InputStyle
from tirlint.ir import trees
from tirlint.optimizer.rescheduling import KnownParameters, reschedule
from tirlint.optimizer.stages import elements


def rescheduled(text, *, constant=False, **settings):
    kernel = kernel_of(text, target="avx2", **settings)
    weights = range(len(kernel.function.params) - 2) if constant else ()
    result = reschedule(kernel, KnownParameters(constant=tuple(weights)))
    assert all(outcome.rescheduled for outcome in result.outcomes), result.outcomes
    return result


def assert_agrees(text, result, tolerance, **sizes):
    new = syntax.to_script([result.function])
    wanted, got = (
        as_numbers(run(binding).outputs["Y"], binding.function.params[-1].dtype)
        for binding in (sampled(x, InputStyle.WIDE, **sizes) for x in (text, new))
    )
    assert np.isfinite(wanted).all() and wanted.any()
    np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * np.abs(wanted).max())


@pytest.mark.parametrize("name", quantized.FORMATS)
@pytest.mark.parametrize(
    ("rows", "constant", "fast_math"), [(1, False, True), (3, True, False), (5, True, True)]
)
def test_a_few_rows_unpack_the_words_in_registers(name, rows, constant, fast_math):
    text = quantized.product(name, rows, 88, 160)
    result = rescheduled(text, constant=constant, fast_math=fast_math)
    assert "a quantized product" in result.outcomes[0].summary
    assert bool(result.assumptions) == fast_math
    assert_agrees(text, result, 1e-5)


@pytest.mark.parametrize("name", ["mlc", "gptq", "nibbles"])
def test_many_rows_never_write_the_whole_matrix(name):
    text = quantized.product(name, 40, 1000, 96)
    result = rescheduled(text, constant=name != "mlc")
    assert "matrix product" in result.outcomes[0].summary
    made = [x.buffer for x in trees.find(ir.Declare, result.function) if x.buffer.base is None]
    assert max(elements(x) for x in made if x.dtype.is_float) < 1000 * 96 / 2
    assert_agrees(text, result, 1e-5)


@pytest.mark.parametrize(("dtype", "bits", "zero"), [("uint32", 3, 4), ("int32", 8, 255)])
def test_a_field_at_any_bit_is_converted_exactly(dtype, bits, zero):
    field = f'Q[j] >> T.Cast("{dtype}", k) & T.{dtype}({2**bits - 1})'
    body = (
        f'for k, j in T.grid(32, 64):\n    Y[k, j] = T.Cast("float32", {field}) - T.float32({zero})'
    )
    text = typed_script(body, Q=((64,), dtype), Y=((32, 64), "float32"))
    result = rescheduled(text)
    assert any(call.name == "reinterpret" for call in trees.find(ir.Call, result.function))
    assert_agrees(text, result, 0)


def test_a_panel_gathers_each_word_once_and_is_read_in_one_loop():
    text = quantized.product("mlc", 10, 96, 47 * 96)
    result = rescheduled(text)
    assert re.search(r"`acc`\[\w+:\d+, unrolled", result.outcomes[0].schedule)
    shifts = (x for x in trees.find(ir.Binary, result.function) if x.op is ir.Op.SHR)
    assert {x.buffer.name for x in trees.find(ir.Load, *shifts)} == {"panel"}
    assert_agrees(text, result, 0)


def test_tvm_cannot_merge_an_accumulator_with_a_buffer_that_is_not_on_the_stack():
    result = rescheduled(quantized.product("mlc", "m", 96, 1024))
    made = [x for x in trees.declared(result.function) if x.base is None]
    most = max(elements(x) * 4 for x in made if x.name == "acc")
    near = [x for x in made if 1024 <= elements(x) * 4 <= 16 * most]
    assert {x.scope for x in near} == {"local"}


def test_a_symbolic_number_of_rows_gets_both_recipes():
    text = quantized.product("mlc", "m", 40, 64)
    result = rescheduled(text, fast_math=True)
    assert re.search("matrix product.*up to 8 rows, a quantized", result.outcomes[0].summary)
    for rows in (1, 8, 9):
        assert_agrees(text, result, 1e-5, m=rows)

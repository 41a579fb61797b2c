"""Every operator on every type, in C and in CUDA, gives what the interpreter gives."""

import re

import numpy as np
import pytest
from support.compiled import assert_as_interpreted, function_of, run, sampled

from tirlint.backends.execution import Inputs, bind
from tirlint.backends.samples import InputStyle

INTEGER = [
    "a + b", "a - b", "a * b", "a * b + a", "T.min(a, b)", "T.max(a, b)", "a & b", "a | b", "a ^ b",
    "~a", "a << {c3}", "a >> {c3}", "a << (b & {c3})", "a // {c3}", "a % {c3}", "a // {c4}",
    "a % {c4}", "a // (b | {c3})", "a % (b | {c3})", "T.truncdiv(a, b | {c3})", "T.truncmod(a, {c4})",
    "(a * b) // {c3}", "T.Select(a + b < a, a, b)", "T.if_then_else(a < b and not a == {c3}, a - b, b)",
]  # fmt: skip
FLOAT = [
    "a + b", "a - (b - a)", "a * b + a", "a / b", "T.min(a, b)", "T.max(a, b)", "T.max(b, a)",
    "T.Select(a != b, a, {c3})", "T.Select(a <= b or a > {c4}, a, b)", "T.floor(a)", "T.round(a * {c3})",
    "T.fabs(a)",
]  # fmt: skip


def kernel(cases, lanes):
    """One output row for each (type, expression), computed `lanes` at a time."""
    dtypes = dict.fromkeys(dtype for dtype, _ in cases)
    params = [f'{x}_{t}: T.Buffer((48,), "{t}")' for t in dtypes for x in "AB"]
    params += [f'O_{t}: T.Buffer(({len(cases)}, 48), "{t}")' for t in dtypes]
    lines = [f"def main({', '.join(params)}):", f"    for i in range({48 // lanes}):"]
    for row, (t, text) in enumerate(cases):
        at = "i" if lanes == 1 else f"T.Ramp(i * {lanes}, 1, {lanes})"
        constants = {f"c{n}": f'T.Cast("{t}", {n})' for n in (3, 4)}
        if lanes > 1:
            constants = {name: f"T.Broadcast({c}, {lanes})" for name, c in constants.items()}
        words = text.format(**constants)
        for name in "ab":
            words = re.sub(rf"\b{name}\b", f"{name.upper()}_{t}[{at}]", words)
        lines.append(f"        O_{t}[{row}, {at}] = {words}")
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("backend", "lanes", "dtypes"),
    [
        ("c", 1, "int8 uint8 int16 uint16 int32 uint32 int64 uint64 int5 uint17 int33"),
        ("c", 8, "int8 uint16 int32 uint64"),
        ("cuda", 2, "int8 uint32"),
    ],
)
def test_integers(backend, lanes, dtypes):
    text = kernel([(t, e) for t in dtypes.split() for e in INTEGER], lanes)
    first = sampled(text)
    for style in (InputStyle.WIDE, InputStyle.EXTREME, InputStyle.SMALL):
        arrays = {buffer.name: array for buffer, array in sampled(text, style).arrays.items()}
        assert_as_interpreted(bind(first.function, Inputs(arrays)), backend, checked=False)


@pytest.mark.parametrize(("backend", "lanes"), [("c", 1), ("c", 6), ("cuda", 2)])
def test_floats(backend, lanes):
    dtypes = ("float16", "bfloat16", "float32", "float64")
    text = kernel([(t, e) for t in dtypes for e in FLOAT], lanes)
    first = sampled(text)
    for style in (InputStyle.WIDE, InputStyle.NONFINITE):
        arrays = {buffer.name: array for buffer, array in sampled(text, style).arrays.items()}
        assert_as_interpreted(bind(first.function, Inputs(arrays)), backend, checked=False)


@pytest.mark.parametrize("lanes", [1, 16])
def test_casts(lanes):
    dtypes = ("int8", "uint8", "int16", "int32", "uint32", "int64", "float16", "float32", "float64")
    params = [f'A_{t}: T.Buffer((16,), "{t}"), O_{t}: T.Buffer((9, 16), "{t}")' for t in dtypes]
    at, width = ("i", "") if lanes == 1 else ("T.Ramp(0, 1, 16)", "x16")
    lines = [
        f'        O_{to}[{row}, {at}] = T.Cast("{to}{width}", A_{source}[{at}])'
        for to in dtypes
        for row, source in enumerate(dtypes)
        if not (source.startswith("float") and to.startswith("uint"))  # Undefined below zero.
    ]
    head = [f"def main({', '.join(params)}):", f"    for i in range({16 // lanes}):"]
    assert_as_interpreted(sampled("\n".join(head + lines)), checked=False)


def test_nan_is_compared_as_tvm_compares_it():
    function = function_of("""
        def main(A: T.Buffer((2,), "float32"), O: T.Buffer((3,), "float32")):
            O[0] = T.max(A[0], A[1])
            O[1] = T.max(A[1], A[0])
            O[2] = T.Cast("float32", A[0] != A[1])
    """)
    outcome = run(bind(function, Inputs({"A": np.array([np.nan, 1], "float32")})))
    np.testing.assert_array_equal(outcome.outputs["O"], [1, np.nan, 0])


def test_mathematical_and_bit_functions():
    text = """
        def main(A: T.Buffer((9,), "float32"), N: T.Buffer((9,), "int32"), O: T.Buffer((9,), "float32"), M: T.Buffer((5, 9), "int32")):
            for i in range(9):
                O[i] = T.sigmoid(A[i]) + T.rsqrt(T.fabs(A[i])) + T.tanh(A[i]) * T.erf(A[i]) + T.call_pure_extern("float32", "cosf", A[i])
                M[0, i] = T.popcount(N[i])
                M[1, i] = T.clz(N[i])
                M[2, i] = T.q_multiply_shift(N[i], 1518500250, 31, i - 8)
                M[3, i] = T.reinterpret("int32", A[i])
                M[4, i] = T.Cast("int32", T.isnan(A[i]))
    """
    assert_as_interpreted(sampled(text), tolerance=1e-6)


@pytest.mark.parametrize("backend", ["interp", "c"])
@pytest.mark.parametrize(("shifts_left", "wanted"), [(True, [125, -125]), (False, [31, -31])])
def test_requantizing_per_axis(backend, shifts_left, wanted):
    text = f"""
        def main(A: T.Buffer((2,), "int32")):
            for i in range(2):
                A[i] = T.q_multiply_shift_per_axis(A[i], 1073741824, 2, 4, 31, T.bool({shifts_left}), T.bool(True))
    """
    binding = bind(function_of(text), Inputs({"A": np.array([1000, -1000], "int32")}))
    assert run(binding, backend).outputs["A"].tolist() == wanted

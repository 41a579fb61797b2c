"""The interpreter and the C back end beside real TVM, on each type's edge values."""

import json
import os
import random
import re

import numpy as np
import pytest
from support.compiled import function_of, run
from support.kernels import script
from support.tools import ROOT, run_with_tvm

from tirlint.backends.execution import Inputs, as_numbers, bind

COMMON = """
    a + b; a - b; a * b; (a + b) * b; T.min(a, b); T.max(a, b); T.abs(a); T.floor(a); T.ceil(a)
    T.round(a); T.trunc(a); T.nearbyint(a); T.Select(a < b, a, b); a <= b; a > b; a == b; a != b
    not a < b; not a == b; not a != b; not (a >= b or b < a); a == a; a != a; a - a
    T.Cast("bool", a)
"""
ON_INTEGERS = """
    a & b; a | b; a ^ b; ~a; T.popcount(a); a // d; a % d; T.truncdiv(a, d); T.truncmod(a, d)
    a << (b & T.TYPE(7)); a >> (b & T.TYPE(7)); T.Cast("int4", a); T.Cast("uint4", a)
    T.Cast("uint1", a); (a << 4) >> 4; a & 15
    T.Cast("uint8", a); T.Cast("int16", a); T.Cast("float32", a // T.TYPE(4))
"""
ON_FLOATS = """
    a / b; a * T.TYPE(0.1); a * T.TYPE(0); T.TYPE(0) / a; a + T.TYPE(0); T.sqrt(a)
    -a; T.Cast("float32", a); T.Cast("float32", T.Cast("bfloat16", a))
"""
ON_WIDE_FLOATS = "T.isnan(a); T.isinf(a); T.nextafter(a, b); T.copysign(a, b)"
FLOAT_EDGES = [0.0, -0.0, 1, -1, 0.5, 2.5, -3.5, 1 + 2**-7, 300, 2**-20, np.inf, -np.inf, np.nan]
TYPES = ["int8", "uint8", "uint16", "int32", "uint64", "float16", "bfloat16", "float32", "float64"]


def edges(dtype):
    if "float" in dtype:
        return FLOAT_EDGES
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return sorted(n for n in {low, low + 1, -7, -1, 0, 1, 2, 7, 100, 257, high} if low <= n <= high)


def operator_case(dtype):
    rows = COMMON + (ON_FLOATS if "float" in dtype else ON_INTEGERS)
    rows += ON_WIDE_FLOATS * (dtype in ("float32", "float64"))
    rows = [row.strip() for row in re.split("[;\n]", rows.replace("TYPE", dtype)) if row.strip()]
    a, b = zip(*((x, y) for x in edges(dtype) for y in edges(dtype)), strict=True)
    lines = [
        f'    O[{n}, i] = T.Cast("{dtype}", {re.sub(r"(?<![a-z])([abd])(?![a-z])", load, row)})'
        for n, row in enumerate(rows)
    ]
    body = "\n".join([f"for i in range({len(a)}):", *lines])
    text = script(body, dtype, A=len(a), B=len(a), D=len(a), O=(len(rows), len(a)))
    divisors = [3 if value in (0, -1) else value for value in b]
    return text, dtype, [a, b, divisors, np.zeros((len(rows), len(a))).tolist()]


def load(name):
    return f"{name[0].upper()}[i]"


def vector_case(seed):
    """A `vectorized` loop whose lanes meet in memory."""
    draw = random.Random(seed)

    def cell():
        return (
            f"{draw.choice('AO')}[{draw.choice(['v', 'v + 1', '2 * v', '3', '9 - v', 'v // 2'])}]"
        )

    def statement(depth):
        store = f"{cell()} = {cell()} + {cell()}"
        forms = [
            store,
            store,
            f"{cell()} = T.if_then_else(v < 3, {cell()}, 5) + {cell()}",
            f"{cell()} = T.Select(v < 3, {cell()}, 5) + {cell()}",
            f"x{depth}: T.let[T.int32] = {cell()}\n{store}\n{cell()} = x{depth} + 1",
            f"if v != 1:\n    {store}",
            f"for k in range(2):\n    {store} + k",
        ]
        return draw.choice(forms)

    inner = "\n".join(map(statement, range(2))).replace("\n", "\n    ")
    text = script(f"for v in T.vectorized(4):\n    {inner}", A=16, O=16)
    return text, "int32", [[draw.randrange(1000) for _ in range(16)] for _ in "AO"]


BFLOAT16_STAGES = """
    S = T.alloc_buffer((4,), "bfloat16")
    for i in range(4):
        S[i] = A[i] * A[i]
    for i in range(4):
        O[i] = S[i] - T.bfloat16(1)
"""
SEEDS = range(*map(int, os.environ.get("TIRLINT_SEEDS", "0:12").split(":")))
CASES = {
    **{dtype: operator_case(dtype) for dtype in TYPES},
    **{f"lanes-{seed}": vector_case(seed) for seed in SEEDS},
    "bfloat16-allocation": (
        script(BFLOAT16_STAGES, "bfloat16", A=4, O=4),
        "bfloat16",
        [[1 + 2**-7, 1 + 2**-4 + 2**-7, 1 + 3 * 2**-5, 2], [0] * 4],
    ),
}


@pytest.fixture(scope="module")
def by_tvm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernels")
    for name, (text, _, _) in CASES.items():
        (folder / name).write_text(text)
    arguments = [[[values, dtype] for values in arrays] for _, dtype, arrays in CASES.values()]
    driver, paths = ROOT / "tests" / "support" / "in_tvm.py", [folder / name for name in CASES]
    printed = run_with_tvm(27, driver, "run", *paths, stdin=json.dumps(arguments))
    return dict(zip(CASES, json.loads(printed), strict=True))


def held(values, dtype):
    if dtype == "bfloat16":
        return (np.array(values, "float32").view("uint32") >> 16).astype("uint16")
    return np.array(values, dtype)


@pytest.mark.parametrize("backend", ["interp", "c"])
@pytest.mark.parametrize("name", CASES)
def test_the_results_are_tvms(name, backend, by_tvm):
    text, dtype, arrays = CASES[name]
    function = function_of(text)
    given = {p.name: held(values, dtype) for p, values in zip(function.params, arrays, strict=True)}
    outcome = run(bind(function, Inputs(given)), backend)
    assert outcome.fault is None
    for buffer, values in zip(function.params, by_tvm[name], strict=True):
        got = as_numbers(outcome.outputs[buffer.name], buffer.dtype)
        np.testing.assert_array_equal(got, np.array(values, got.dtype), err_msg=text)

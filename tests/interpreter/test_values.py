"""Each operator and type, against NumPy or a value worked out by hand."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.kernels import script
from support.running import interpret

from tirlint import ir
from tirlint.backends import interpreter
from tirlint.backends.execution import Inputs, as_numbers, bind
from tirlint.ir import Op, build

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
FLOATS = ["float16", "float32", "float64"]


def elementwise(expression, a, b):
    text = script(
        f"for i in range({len(a)}):\n    C[i] = {expression}",
        a.dtype.name,
        A=len(a),
        B=len(a),
        C=len(a),
    )
    return interpret(text, A=a, B=b)["C"]


def integers(dtype, seed):
    info = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(info.min, info.max, 200, dtype, endpoint=True)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_wrap_after_every_operation(dtype):
    a, b = integers(dtype, 0), integers(dtype, 1) | 1
    got = elementwise("T.max(A[i] * B[i] + A[i], A[i] - B[i]) // B[i] ^ A[i] % B[i]", a, b)
    np.testing.assert_array_equal(got, np.maximum(a * b + a, a - b) // b ^ a % b)


@pytest.mark.parametrize("dtype", FLOATS)
def test_floats_round_after_every_operation(dtype):
    a, b = (np.random.default_rng(n).normal(size=200).astype(dtype) for n in (0, 1))
    got = elementwise("(A[i] * B[i] + A[i]) / B[i] - A[i]", a, b)
    np.testing.assert_array_equal(got, (a * b + a) / b - a)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("A[i] // B[i]", [-4, -4, 3]),
        ("A[i] % B[i]", [1, -1, -1]),
        ("T.truncdiv(A[i], B[i])", [-3, -3, 3]),
        ("T.truncmod(A[i], B[i])", [-1, 1, -1]),
        ("T.shift_right(A[i], 1)", [-4, 3, -4]),
        ("T.popcount(A[i])", [30, 3, 30]),
        ("T.clz(A[i])", [0, 29, 0]),
        ("T.q_multiply_shift(A[i], 1073741824, 31, 0)", [-3, 4, -3]),
        ('T.Cast("int32", T.Cast("float32", A[i]) / T.float32(2.0))', [-3, 3, -3]),
        ('T.Cast("int32", T.Cast("uint8", A[i]))', [249, 7, 249]),
    ],
)
def test_signs(expression, expected):
    a, b = np.array([-7, 7, -7], "int32"), np.array([2, -2, -2], "int32")
    assert elementwise(expression, a, b).tolist() == expected


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("T.max(A[i], B[i])", [1, np.nan, 1]),
        ("T.Select(A[i] != B[i], T.float32(1.0), T.float32(0.0))", [0, 0, 1]),
        ("A[i] / B[i]", [np.nan, np.nan, np.inf]),
        ("T.log(B[i])", [0, np.nan, -np.inf]),
        ("A[i] * T.float32(3e38) * T.float32(2.0)", [np.nan, np.inf, np.inf]),
    ],
)
def test_nan_and_infinity_behave_as_in_tvm(expression, expected):
    a, b = np.array([np.nan, 1, 1], "float32"), np.array([1, np.nan, 0], "float32")
    np.testing.assert_array_equal(elementwise(expression, a, b), expected)


def test_bfloat16_rounds_to_even():
    a = np.array([1 + 2**-8, 1 + 3 * 2**-8, -3.4e38], "float32")
    text = script('for i in range(3):\n    B[i] = T.Cast("bfloat16", A[i])', "bfloat16", A=3, B=3)
    got = interpret(text.replace('"bfloat16"', '"float32"', 1), A=a)["B"]
    assert as_numbers(got, ir.DType("bfloat", 16)).tolist() == [1, 1 + 2**-6, -np.inf]


def test_a_vector_store_follows_all_of_its_loads():
    text = script("A[1:5] = A[0:4] + T.Ramp(0, 10, 4)", A=5)
    assert interpret(text, A=np.arange(5, dtype="int32"))["A"].tolist() == [0, 0, 11, 22, 33]


def test_views_of_other_widths_share_their_bytes():
    text = script(
        """
        S = T.alloc_buffer((8,), "uint8")
        words = T.decl_buffer((2,), "int32", data=S.data)
        pairs = T.decl_buffer((2,), "uint16x2", data=S.data)
        words[0] = A[0]
        words[1] = A[1]
        S[0] = T.uint8(255)
        B[0:2] = T.Cast("int32x2", pairs[0])
        B[2] = words[1]
        """,
        A=2,
        B=3,
    )
    got = interpret(text, A=np.array([0x01020304, -5], "int32"))["B"]
    assert got.tolist() == [0x03FF, 0x0102, -5]


@pytest.mark.parametrize(
    ("name", "byte", "word"), [("sdot", "int8", "int32"), ("udot", "uint8", "uint32")]
)
def test_dot_product_by_lane(name, byte, word):
    text = f"""
@T.prim_func
def main(A: T.Buffer((16,), "{byte}"), B: T.Buffer((16,), "{byte}"), C: T.Buffer((4,), "{word}")):
    C[0:4] = T.call_llvm_pure_intrin("{word}x4", "llvm.aarch64.neon.{name}", C[0:4], A[0:16], T.reinterpret("{byte}x16", T.Broadcast(T.Shuffle([T.reinterpret("{word}x4", B[0:16])], [2]), 4)))
"""
    a, b, c = integers(byte, 0)[:16], integers(byte, 1)[:16], integers(word, 2)[:4]
    expected = c + a.reshape(4, 4).astype(word) @ b[8:12].astype(word)
    np.testing.assert_array_equal(interpret(text, A=a, B=b, C=c)["C"], expected)


def test_init_runs_where_the_reduce_axis_is_at_its_start():
    text = script(
        """
        for k in range(4):
            with T.sblock("sum"):
                vk = T.axis.reduce(4, 3 - k)
                with T.init():
                    B[0] = 100
                B[0] = B[0] + A[vk]
        """,
        A=4,
        B=1,
    )
    assert interpret(text, A=np.array([1, 2, 3, 4], "int32"))["B"][0] == 101


def test_while_break_continue_and_return():
    text = script(
        """
        n: T.int32 = 0
        while n < 100:
            n = n + 1
            if n % 2 == 0:
                continue
            if n > 6:
                break
            B[0] = B[0] + n
        if B[0] > 0:
            T.ret(0)
        B[0] = -1
        """,
        B=1,
    )
    assert interpret(text)["B"][0] == 1 + 3 + 5


def test_nesting_beyond_what_python_compiles():
    loops = "".join("    " * n + f"for i{n} in range({1 + (n % 20 == 0)}):\n" for n in range(60))
    choice = "".join(f"T.if_then_else(A[0] == {n}, {2 * n}, " for n in range(300)) + "0" + ")" * 300
    total = " + ".join(["A[0]"] * 2000)
    text = script(f"{loops}{'    ' * 60}B[0] = B[0] + {choice}\nB[1] = {total}", A=1, B=2)
    assert interpret(text, A=np.array([299], "int32"))["B"].tolist() == [8 * 598, 2000 * 299]


OPERATORS = [
    Op.ADD,
    Op.SUB,
    Op.MUL,
    Op.MIN,
    Op.MAX,
    Op.BITAND,
    Op.BITOR,
    Op.BITXOR,
    *sorted(ir.DIVMODS),
]
TERMS = st.recursive(
    st.sampled_from(["i", "j"]) | st.integers(-128, 127),
    lambda terms: st.tuples(st.sampled_from(OPERATORS), terms, terms),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(TERMS, st.integers(-128, 120), st.integers(-9, 9))
def test_the_wraps_that_ranges_leave_out_were_not_needed(term, first_i, first_j):
    byte = ir.DType("int", 8)
    i, j = ir.Var("i", ir.INT32), ir.Var("j", ir.INT32)

    def tree(term):
        if isinstance(term, tuple):
            return ir.Binary(term[0], tree(term[1]), tree(term[2]), byte)
        return ir.Cast({"i": i, "j": j}.get(term) or build.const(term), byte)

    def plain(term, point):
        if isinstance(term, tuple):
            exact = build.INTEGER_OPS[term[0]](plain(term[1], point), plain(term[2], point))
            return (exact + 128) % 256 - 128
        return point.get(term, term)

    out = ir.Buffer("out", ir.INT32, (build.const(6), build.const(6)), ir.Origin.PARAMETER)
    body = ir.Store(
        out, (build.sub(i, first_i), build.sub(j, first_j)), ir.Cast(tree(term), ir.INT32)
    )
    for var, first in ((j, first_j), (i, first_i)):
        body = ir.For(var, build.const(first), build.const(first + 6), (body,))
    outcome = interpreter.run(bind(ir.Function("main", (out,), (body,)), Inputs()))
    try:
        rows = [
            [plain(term, {"i": first_i + a, "j": first_j + b}) for b in range(6)] for a in range(6)
        ]
    except ZeroDivisionError:
        assert outcome.fault.kind == "division-by-zero"
    else:
        assert outcome.outputs["out"].tolist() == rows

import pytest

from tirlint import ir, syntax
from tirlint.ir import build
from tirlint.syntax import Dialect, Unit

INDEX, N = ir.Var("i", ir.INT32), ir.Var("n", ir.INT32)
A = ir.Buffer("A", ir.FLOAT32, (N,), ir.Origin.PARAMETER)


@pytest.mark.parametrize(
    "text",
    [
        "a * (b // c)",
        "a * b // c",
        "a - (b - c)",
        "(a < b) == (b < c)",
        "not (a < b and b < c) or a == -3",
        "T.truncdiv(a, 2) + T.truncmod(b, c)",
        'T.if_then_else(a < 1, T.float32(0.1), T.float32("-inf"))',
        'T.Cast("int8", a) * T.int8(3)',
        "T.Ramp(a, 2, 4) + T.Broadcast(b, 4)",
    ],
)
def test_an_expression_prints_as_it_was_written(text):
    assert syntax.show(syntax.parse_expression(text, {})) == text


@pytest.mark.parametrize(
    ("dialect", "expected"),
    [
        (Dialect.TVMSCRIPT, "for i in range(2, n):\n    A[i * 2 + 1] = T.float32(0.5)"),
        (Dialect.TVMSCRIPT_08, "for i in T.serial(2, n):\n    A[i * 2 + 1] = T.float32(0.5)"),
        (Dialect.PRIMFN, "for (i: int32, 2, n) {\n  A[((i*2) + 1)] = 0.5f32\n}"),
        (Dialect.CLIKE, "for (i, 2, (n - 2)) {\n  A[((i*2) + 1)] = 0.5f\n}"),
        (Dialect.CLIKE_05, "for (i, 2, (n - 2)) {\n  A[((i*2) + 1)] = 0.500000f\n}"),
        (Dialect.HALIDE, "for (i, 2, n - 2) {\n A[(i*2) + 1] = 0.500000f\n}"),
        (Dialect.HALIDE_22, "for (i, 2, n - 1) {\n A[(i*2) + 1] = 0.500000f\n}"),
    ],
)
def test_a_loop_in_each_dialect(dialect, expected):
    store = ir.Store(A, (build.add(build.mul(INDEX, 2), 1),), build.const(0.5, ir.FLOAT32))
    assert (
        syntax.show(ir.For(INDEX, build.const(2), N, (store,)), Unit("", "", dialect)) == expected
    )


def test_an_operator_that_the_dialect_lacks_is_shown_by_name():
    assert syntax.show(build.binary(ir.Op.EUCLIDMOD, INDEX, N)) == "T.euclidmod(i, n)"

"""What Python evaluates is not read as TIR, and a fix leaves alone what the tree does not hold."""

from __future__ import annotations

from dataclasses import replace
from textwrap import dedent, indent

import pytest
from support.sketch import sketch

import tirlint
from tirlint import ir, syntax
from tirlint.ir import build, trees

PARAMS = 'A: T.Buffer((64,)), B: T.Buffer((64,)), Q: T.Buffer((64,), "int8")'
TYPES = {"q": "int8", "u": "uint8", "h": "float16", "g": "bfloat16", "x": "float32", "d": "float64"}


def program(body: str, above: str = "", params: str = PARAMS) -> str:
    kernel = f"@T.prim_func\ndef f({params}):\n{indent(dedent(body).strip(), '    ')}\n"
    return f"from tvm.script import tirx as T\n{above}\n\n{kernel}"


def read(text: str) -> tuple[syntax.Unit, ir.Function]:
    (unit,) = syntax.outline(text).units
    return unit, syntax.read(unit)


def symbols(text: str) -> dict[str, str]:
    return {var.name: str(var.dtype) for var in trees.free_variables(read(text)[1])}


@pytest.mark.parametrize(
    ("text", "as_tvm_prints_it"),
    [
        ("x * (1 / 4)", "x * T.float32(0.25)"),
        ("T.float64(1 / 3)", "T.float64(0.3333333333333333)"),
        ("x / (1 << 32)", "x / T.float32(4294967296.0)"),
        ("65536 * 65536", "T.int64(4294967296)"),
        ("T.uint64((1 << 64) - 1)", "T.uint64(18446744073709551615)"),
        ("(0 or 64) + (3 and 2) + (not 3) + ~5 + 2 ** 3", "68"),
        ("7 // -2 + int(2.5) + min(2, 3.5) + (1 if 2 < 3 else 0.5)", "1"),
        ("q << 4 >> 2 + 2", "T.shift_right(T.shift_left(q, T.int8(4)), T.int8(4))"),
        ("T.bitwise_and(15, u)", "T.bitwise_and(T.uint8(15), u)"),
        ("u >> T.int32(4)", 'T.shift_right(T.Cast("int32", u), 4)'),
        ("q + 100", 'T.Cast("int32", q) + 100'),
        ("h < 0.1", "h < T.float16(0.1)"),
        ("h * 0.1", 'T.Cast("float32", h) * T.float32(0.1)'),
        ("g + h", 'T.Cast("float16", g) + h'),
        ("T.float16(0.1) * x", "T.float32(0.1) * x"),
        ('T.cast(0.1, "float64")', "T.float64(0.1)"),
        ('T.Cast("uint1", q)', 'T.Cast("uint1", q)'),
    ],
)
def test_literals_get_the_value_and_type_that_tvm_sees(text: str, as_tvm_prints_it: str) -> None:
    variables = {name: ir.Var(name, ir.dtype_named(dtype)) for name, dtype in TYPES.items()}
    assert syntax.show(syntax.parse_expression(text, variables)) == as_tvm_prints_it


@pytest.mark.parametrize(
    "text", ["1 // 0", "1 << -1", "9 ** 9 ** 9", "-2 ** 2", "1 << 99999999999"]
)
def test_arithmetic_that_has_no_sure_value_is_not_read(text: str) -> None:
    assert type(read(program(f"A[0] = {text}"))[1].body[0]) is ir.Unread


def test_a_captured_number_beside_a_shift_takes_the_other_type() -> None:
    (store,) = read(program("Q[0] = Q[1] << BITS >> BITS"))[1].body
    assert sketch(store.value) == "shr(shl(Q[1], int8(BITS)), int8(BITS))"


@pytest.mark.parametrize(
    ("statement", "dtype"),
    [
        ("B[i] = A[i * M + K * 2]", "int32"),
        ("if i // K < 2: B[i] = 0", "int32"),
        ("if i < K: B[K] = 0", "int32"),
        ("if K: B[i] = 0", "bool"),
        ("if i < K: B[i] = 0", "float32"),
        ("if K - 2: B[i] = 0", "float32"),
        ("B[i] = A[T.int32(K * 64) % 64]", "float32"),
        ("B[i] = A[T.int32(K * 4 // 4)]", "float32"),
        ("j: T.int32 = K * 64; B[i] = A[j % 64]", "float32"),
        ("Q[K] = K * 2", "int32"),
        ("B[i] = A[i] * (K / 2)", "float32"),
    ],
)
def test_a_captured_name_is_an_integer_only_where_it_must_be(statement: str, dtype: str) -> None:
    assert symbols(program(f"for i in range(8):\n    {statement}"))["K"] == dtype


def test_a_guessed_type_is_stated() -> None:
    _, function = read("for i in range(n):\n    if i < ratio * 8:\n        B[i] = T.float32(0)\n")
    assert function.assumptions == (
        "The text gives no type for some names: read `ratio` as float32.",
    )


@pytest.mark.parametrize(
    "text",
    [
        "for i in range(8):\n    if i < r * 8 and r < 1:\n        B[i] = T.float32(2)\n",
        "for i in range(8):\n    B[i] = C[T.Cast('int32', A[i] * 4 + 0) % 4]\n",
        program("for i in range(N or 4):\n    B[i] = A[i % 8]"),
        program("for i in range(8):\n    j = N and 5\n    B[i] = A[j // 2]"),
        program("for i in range(8):\n    x = helper(i)\n    B[i] = A[T.int32(x * 64) % 64]"),
        program("for i in range(4):\n    B[i] = A[i % 8]", "def range(n): ..."),
    ],
)
def test_no_fix_rests_on_a_guess(text: str) -> None:
    kept = f"{text}    B[0] = A[0]\n"
    assert tirlint.fix(kept) == kept


@pytest.mark.parametrize(
    ("above", "shadowed"),
    [
        ("def min(a, b): return a + b", True),
        ("from mine import (\n    other,\n    min,\n)", True),
        ("from mine import least as min", True),
        ("from mine import *", True),
        ("max, min = pair", True),
        ("def make(min): ...", True),
        ("x = clamp(y, min=0)  # min\nz = sorted(x, key=min)", False),
    ],
)
def test_a_builtin_that_the_file_binds_is_unknown(above: str, shadowed: bool) -> None:
    text = program("for i in range(8):\n    B[i] = A[min(i, 3) % 4]", above)
    assert ("% 4" in tirlint.fix(text)) == shadowed


@pytest.mark.parametrize("test", ["WIDE", "WIDE is None", "not WIDE and i < 4"])
@pytest.mark.parametrize("before", ["pass", "k: T.let[T.int32] = 0"])
def test_a_name_bound_under_an_if_is_not_read_after_it(test: str, before: str) -> None:
    body = f"""
        for i in range(8):
            {before}
            if OTHER:
                pass
            elif {test}:
                k = i * 5
            B[k] = A[i]
            k: T.let[T.int32] = i
            B[k] = A[i]
    """
    *_, unknown, _, known = read(program(body))[1].body[0].body
    assert (type(unknown), type(known)) == (ir.Unread, ir.Store)


@pytest.mark.parametrize(
    "lines",
    [
        "x = T.meta_var(A[0]); B[0] = x",
        "x, y = T.meta_var(pair(A[0])); z = T.meta_var(y + 1); B[0] = z",
        "x = A if FIRST else B; x[0] = 0",
        "x, y = A, B; y[0] = 0",
        "x = pick(A, B); y = same(x); x[0] = 0; y[0] = 0",
        "w = T.meta_var(WIDTH); Q[0] = w or 64",
        "w = WIDTH; v = HEIGHT; Q[0] = w and v",
    ],
)
def test_a_name_that_python_resolves_is_not_read_as_one_value(lines: str) -> None:
    assert type(read(program(lines.replace("; ", "\n")))[1].body[-1]) is ir.Unread


@pytest.mark.parametrize(
    "value",
    [
        "A[{}] + bias[i] if BIASED else A[i]",
        "2 * (T.exp(A[{0}]) if BIASED else T.exp(A[{0}] + 1))",
        "(A[{0}] if i < 2 else A[0]) if MODE == 'a' else A[{0}] if i < 4 else 0",
    ],
)
def test_a_conditional_expression_keeps_its_form(value: str) -> None:
    old, new = (
        program(f"for i in range(8):\n    B[i] = {value.format(x)}") for x in ("i % 8", "i")
    )
    assert tirlint.fix(old) == new


def test_a_conditional_that_python_decides_does_not_become_a_call() -> None:
    unit, old = read(program("B[0] = bias[0] if BIASED else A[0]"))
    (select,) = trees.find(ir.Select, old)
    with pytest.raises(syntax.Unprintable, match="if BIASED else"):
        syntax.splice(unit, old, trees.substitute(old, {select: replace(select, span=None)}))


def test_tilelangs_loop_break_stays_in_its_loop() -> None:
    body = """
        for o in range(8):
            if A[o] > 0:
                T.loop_break()
            for i in range(8):
                if o * 8 + i < 60:
                    B[o * 8 + i] = 1
    """
    assert tirlint.fix(program(body)) == program(body)


def test_a_comment_does_not_choose_the_dialect() -> None:
    text = "for i in T.serial(4):\n    A[i] = (i - 2) % 3  # was tir.floormod(i, 3)\n"
    assert read(text)[0].dialect is syntax.Dialect.TVMSCRIPT_08


HEADERS = [
    "with T.Kernel(8, threads=64) as i:",
    "for i in T.Parallel(8):",
    "for i in T.Pipelined(8, num_stages=2):",
    "for i in T.serial(8, unroll=True):",
    "for i, j in T.grid(8, 2, novel=1):",
    "if WIDE:",
]


@pytest.mark.parametrize("header", HEADERS)
def test_what_the_tree_does_not_hold_is_neither_respelled_nor_copied_nor_dropped(
    header: str,
) -> None:
    unit, old = read(program(f"B[0] = 0\n{header}\n    B[1] = A[1]"))
    first, kept = old.body
    changed = {"stop": build.const(4)} if type(kept) is ir.For else {"condition": build.TRUE}
    for body in [(first,), (first, kept, trees.clone(kept)), (first, replace(kept, **changed))]:
        with pytest.raises(syntax.Unprintable, match="not fully understood"):
            syntax.splice(unit, old, replace(old, body=body))
    (load,) = trees.find(ir.Load, old)
    inside = trees.substitute(old, {load.indices[0]: build.const(2)})
    assert syntax.splice(unit, old, inside).text == unit.text.replace("A[1]", "A[2]")


def test_an_allocation_shrinks_and_keeps_an_unknown_keyword() -> None:
    body = """
        S = T.alloc_buffer((4096,), "float32", scope="local", novel=1)
        for i in range(4):
            S[i] = A[i]
        for i in range(4):
            B[i] = S[3 - i]
    """
    assert 'S = T.alloc_buffer((4,), "float32", scope="local", novel=1)' in tirlint.fix(
        program(body)
    )


def test_a_known_call_with_an_unknown_keyword_is_unknown() -> None:
    (store,) = read(program('Q[0] = T.cast(A[0], "int8", round="rs")'))[1].body
    assert [call.name for call in trees.find(ir.Call, store)] == ["opaque"]


def test_a_guessed_type_is_never_written() -> None:
    params = "A: T.Buffer((8,), dtype), B: T.Buffer((8,), dtype)"
    unit, old = read(program("for i in range(8):\n    B[i] = A[i] * 2 + i", params=params))
    (store,) = trees.find(ir.Store, old)
    swapped = ir.Binary(ir.Op.SUB, store.value.left.right, store.value.right, store.value.dtype)
    new = trees.substitute(old, {store: ir.Store(store.buffer, store.indices, swapped)})
    with pytest.raises(syntax.Unprintable, match="would read back as something else"):
        syntax.splice(unit, old, new)
    moved = ir.Binary(ir.Op.SUB, store.value.left, store.value.right, store.value.dtype)
    new = trees.substitute(old, {store: ir.Store(store.buffer, store.indices, moved)})
    assert "B[i] = A[i] * 2 - i" in syntax.splice(unit, old, new).text


def test_a_new_conversion_between_stated_types_is_written() -> None:
    unit, old = read(program("for i in range(8):\n    B[i] = Q[i] * Q[i]"))
    (product,) = trees.find(ir.Binary, old)
    wide = (ir.Cast(factor, ir.FLOAT32) for factor in (product.left, product.right))
    (store,) = trees.find(ir.Store, old)
    new = trees.substitute(old, {store.value: ir.Binary(ir.Op.MUL, *wide, ir.FLOAT32)})
    assert 'T.Cast("float32", Q[i]) * T.Cast("float32", Q[i])' in syntax.splice(unit, old, new).text


@pytest.mark.parametrize(("call", "dtype"), [("T.lane_id([32])", "int32"), ("T.rand()", "float32")])
def test_only_a_known_call_is_compared_as_an_integer(call: str, dtype: str) -> None:
    let, _ = read(program(f"x = {call}\nif x < 1:\n    B[0] = 0"))[1].body
    assert str(let.var.dtype) == dtype

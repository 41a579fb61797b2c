"""What the simplifier writes, and what it must leave."""

import pytest

from tirlint.errors import InputError, TirlintError
from tirlint.jobs.expressions import explain, simplify

GRID = {"bx": (0, 4800), "tx": (0, 1024)}
X = {"x": (0, 4096)}
SIGNED = {"x": (-50, 50)}
DYNAMIC = {"n": (1, 513), "m": (1, 65), "b": (0, 6), "i": (0, "n"), "j": (0, "m"), "x": (0, 9999)}

# fmt: off
CASES = [
    # Digits that recombine, however they are spelt.
    ("bx // 75 * 76800 + (bx % 75 * 4 + tx // 256) // 15 * 3840 + (bx * 16 + tx // 64) % 60 // 3 * 192 + (bx * 64 + tx) % 192 - 4032", GRID, "bx * 1024 + tx - 4032"),
    ("x // 7 // 5 * 35 + x // 7 % 5 * 7 + x % 7", X, "x"),
    ("x % 60 // 6 * 6 + x % 6", X, "x % 60"),
    ("x % 24 % 8", X, "x % 8"),
    ("(x % 64 * 64 + x // 64) % 64 * 64 + (x % 64 * 64 + x // 64) // 64", X, "x"),
    ("(bx * 1024 + tx) // 3072", GRID, "bx // 3"),
    ("(bx * 1024 + tx) % 64", GRID, "tx % 64"),
    ("(4095 - x) // 8 * 8 + (4095 - x) % 8", X, "4095 - x"),
    ("x // 3 + (2 - x) // 3", X, "0"),
    ("x // 2 + (x + 1) // 2", X, "x"),
    # One quotient serves twice.
    ("x // 16 * 17 + x % 16", X, "x // 16 + x"),
    ("x % 64 * 64 + x // 64", X, "x * 64 - x // 64 * 4095"),
    ("max(x // 8 - 1, 0) * 8 + x % 8", X, "T.max(x % 8, x - 8)"),
    # Order.
    ("3 + tx + 1024 * bx", GRID, "bx * 1024 + tx + 3"),
    ("tx * 4800 + bx", GRID, "bx + tx * 4800"),
    ("0 - bx + tx", GRID, "tx - bx"),
    # Guards.
    ("x // 64 < 10", X, "x < 640"),
    ("2 <= x // 8 % 16", X, "16 <= x % 128"),
    ("bx * 1024 + tx < 2048", GRID, "bx < 2"),
    ("x // 16 % 4 == 0", X, "x % 64 < 16"),
    ("x // 16 == 5", X, "80 <= x and x < 96"),
    ("x < 100 and x // 8 < 20", X, "x < 100"),
    ("not (x < 9 or x % 8 < 8)", X, "False"),
    ("x // 8 * 8 + x % 8 < 4096", X, "True"),
    ("x % 4 == 0 and x // 4 % 2 == 0", X, "x % 8 == 0"),
    ("x // 8 % 5 == 0 and x % 8 == 0", X, "x % 40 == 0"),
    ("1 <= x // 8 % 10 and x // 8 % 10 < 9", X, "(x + 72) % 80 < 64"),
    ("x % 10 == 0 or x % 10 == 9", X, "8 <= (x + 9) % 10"),
    ("x % 8 != 3 or x // 8 != 2", X, "x != 19"),
    ("x // 8 < 5 or x // 8 == 5 and x % 8 < 3", X, "x < 43"),
    ("T.if_then_else(x < 8, x % 8, 9)", X, "T.if_then_else(x < 8, x, 9)"),
    ("T.if_then_else(x % 4 == 0, x // 4 * 4 + x % 2, 1)", X, "T.if_then_else(x % 4 == 0, x, 1)"),
    # Clamps.
    ("min(x % 8, 7) + max(x, 0)", X, "x % 8 + x"),
    ("min(min(x, 9), 5)", X, "T.min(x, 5)"),
    # Symbolic extents.
    ("(i * m + j) // m", DYNAMIC, "i"),
    ("((b * n + i) * m + j) % (n * m) // m", DYNAMIC, "i"),
    ("x // m // n * (n * m) + x // m % n * m + x % m", DYNAMIC, "x"),
    ("((b * n + i) * 8 + 3) // 8 % n * 6 + (b * n + i) // n", DYNAMIC, "b + i * 6"),
    ("(i * (m + 1) + j) // ((n + 1) * (m + 1))", DYNAMIC, "0"),
    ("(x * (m + 1) + j) // ((n + 1) * (m + 1))", DYNAMIC, "x // (n + 1)"),
    ("i * m + j < n * m", DYNAMIC, "True"),
    # Each division by its own rules.
    ("T.truncdiv(x, 4) * 4 + T.truncmod(x, 4)", SIGNED, "x"),
    ("T.truncdiv(x + 50, 4) - (x + 2) // 4", SIGNED, "12"),
    ("x // -4 * -4 + x % -4", SIGNED, "x"),
]

KEPT = [
    ("T.truncdiv(x - 8, 4) + 2", X),
    ("T.truncdiv(x, 4) * 4 + x % 4", SIGNED),
    ("T.Select(x < 8, x % 8, 9)", X),
    ("x // 2 * 35 + y // 2", X | {"y": (0, 70)}),
    ("x % 8", {"x": (0, 9)}),
    # Sharing the quotient would need `x * 70000`, which overflows.
    ("x % 4 * 70000 + x // 4", {"x": (0, 40000)}),
]
# fmt: on


@pytest.mark.parametrize(("text", "ranges", "expected"), CASES)
def test_simplifies(text, ranges, expected):
    assert simplify(text, ranges) == expected
    assert simplify(expected, ranges) == expected


@pytest.mark.parametrize(("text", "ranges"), KEPT)
def test_keeps_every_division_that_is_needed(text, ranges):
    def divisions(text):
        return [text.count(mark) for mark in ("//", "%", "truncdiv")]

    assert divisions(simplify(text, ranges)) == divisions(text)


def test_equal_inputs_give_equal_text():
    spellings = [
        "(bx * 1024 + tx) // 384 % 20",
        "(tx + bx * 1024) % 7680 // 384",
        "(bx * 8 + tx // 128) % 60 // 3",
        "(bx % 15 * 1024 + tx) // 384 % 20",
    ]
    assert {simplify(text, GRID) for text in spellings} == {spellings[0]}


def test_an_expression_past_the_cap_is_left_and_reported():
    text = " + ".join(["x // 2 * 2 + x % 2"] * 500)
    answer = explain(text, X)
    assert answer.text == simplify(text, X) == text
    assert "Not analysed" in answer.reason


def test_the_reason_shows_each_term():
    reason = explain("x // 8 // 4 * 32 + x % 32", X).reason
    assert "div/mods: 3 -> 0" in reason
    assert "x % 32  =  x - x // 32 * 32" in reason


def test_a_variable_with_no_range_may_be_any_int32():
    answer = explain("y // 8 * 8 + y % 8 + y % 16 // 16", {})
    assert answer.text == "y" and "any int32: y" in answer.reason


def test_the_reason_names_an_overflow_in_the_input():
    assert "x = 4095" in explain("x * 1000000 // 1000000", X).reason


@pytest.mark.parametrize(
    ("text", "ranges", "message"),
    [
        ("x + * 2", X, "*"),
        ("x // 0", X, "division by zero"),
        ("T.float32(1.5)", X, "float32"),
        ("x", {"x": (4, 4)}, "empty"),
        ("x", {"x": (0, "m"), "m": (1, 9)}, "range of m must come before"),
        ("x", {"x": 7}, "pair"),
        ("x", {"x": (0, 2.5)}, "int32"),
        ("x", {"x": (0, 2**40)}, "range of x"),
        ("x", {"x y": (0, 2)}, "name"),
    ],
)
def test_bad_input_is_explained(text, ranges, message):
    with pytest.raises(TirlintError) as caught:
        simplify(text, ranges)
    assert message in str(caught.value)


def test_an_error_points_into_the_text():
    with pytest.raises(InputError) as caught:
        simplify("1 + x % 0", X)
    assert caught.value.offset == 4

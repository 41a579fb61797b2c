import itertools
import random

import pytest
from support.indexes import evaluate

from tirlint import ir
from tirlint.arith.counting import count
from tirlint.arith.elimination import eliminated
from tirlint.ir import Op, build

VARIABLES = [ir.Var(name, ir.INT32) for name in "abc"]


def index(rng, depth):
    if depth == 0:
        return build.mul(rng.choice(VARIABLES), rng.choice([1, 1, 2, 5, -3]))
    op = rng.choice([Op.ADD, Op.ADD, Op.SUB, Op.MIN, Op.MUL, *sorted(ir.DIVMODS)])
    right = rng.choice([2, 3, 4, -2]) if op in ir.DIVMODS else index(rng, depth - 1)
    return build.binary(op, index(rng, depth - 1), right)


@pytest.mark.parametrize("seed", range(150))
def test_agrees_with_enumeration(seed):
    rng = random.Random(seed)
    box = {var: (low := rng.randint(-4, 2), low + rng.randint(0, 11)) for var in VARIABLES}
    tests = [
        build.binary(
            rng.choice(sorted(ir.COMPARISONS)), index(rng, rng.randint(0, 3)), rng.randint(0, 4)
        )
        for _ in range(rng.randint(1, 3))
    ]
    points = itertools.product(*(range(low, high + 1) for low, high in box.values()))
    expected = sum(all(evaluate(t, dict(zip(box, p, strict=True))) for t in tests) for p in points)
    assert count(box, tests) == (expected, True)
    assert eliminated(box, tests) == expected


def test_elimination_merges_the_rows_of_a_sum():
    box = dict.fromkeys(VARIABLES, (0, 99))
    assert eliminated(box, [build.lt(build.total(VARIABLES), 100)]) == 100 * 101 * 102 // 6


def test_elimination_gives_up_on_a_long_table_and_on_a_division_by_zero():
    a, b, _ = VARIABLES
    assert eliminated({a: (0, 999), b: (0, 999)}, [build.lt(build.mul(a, b), 7)]) is None
    assert eliminated({a: (0, 9), b: (0, 9)}, [build.lt(build.floordiv(a, b), 2)]) is None


def test_a_huge_box_is_counted_exactly():
    block, thread, _ = VARIABLES
    fused = build.add(build.mul(block, 1024), thread)
    tests = [
        build.le(15360, build.floormod(fused, 153600)),
        build.le(768, build.floormod(fused, 7680)),
    ]
    assert count({block: (0, 1_500_000 - 1), thread: (0, 1023)}, tests) == (
        10_000 * 18 * 18 * 384,
        True,
    )


def test_a_fused_window_with_many_boundaries_is_counted_exactly():
    fused, dy, dx = VARIABLES
    row = build.add(build.floordiv(build.floormod(fused, 30 * 30 * 96), 30 * 96), dy)
    column = build.add(build.floordiv(build.floormod(fused, 30 * 96), 96), dx)
    tests = [test for at in (row, column) for test in (build.le(2, at), build.lt(at, 32))]
    box = {fused: (0, 64 * 30 * 30 * 96 - 1), dy: (0, 4), dx: (0, 4)}
    assert count(box, tests) == (64 * 96 * (30 * 5 - 6) ** 2, True)

"""The evaluator, interval arithmetic and the linear form, each against plain enumeration."""

from itertools import product
from random import Random

import pytest
from support import indexes
from support.indexes import INT8, MEANING, UINT8, Generator, defined, raw

from tirlint import ir
from tirlint.arith import Facts, Linear, linear_as_written
from tirlint.arith.intervals import interval, of_operator
from tirlint.arith.proving import faults_at
from tirlint.ir import Op, build, trees
from tirlint.ir.evaluate import evaluate, evaluate_all, value_at

VARIABLES = i, j, k = [ir.Var(name, ir.INT32) for name in "ijk"]
LOAD = build.load(Generator.TABLE, [i])


def cases(division):
    """Random expressions, each with the points at which it is defined."""
    for seed in range(150):
        case = Generator(Random(seed), division).case(seed % 3 == 0)
        variables = [var for var, _, _ in case.loops]
        kept = [point for point in case.points if defined(case.expr, point)]
        if kept:
            yield case.expr, [{var: point[var] for var in variables} for point in kept]


@pytest.mark.parametrize("division", ir.Division)
def test_the_evaluator_agrees_with_plain_evaluation(division):
    compared = 0
    for expr, points in cases(division):
        if any(trees.find(ir.Load, expr)):
            continue
        expected = [indexes.values(expr, dict(point)) for point in points]
        lanes = range(expr.dtype.lanes)
        assert [[value_at(expr, point, lane) for lane in lanes] for point in points] == expected
        if len(lanes) == 1:
            columns = {var: [point[var] for point in points] for var in points[0]}
            assert list(evaluate_all(expr, columns, len(points))) == [x for (x,) in expected]
            compared += 1
    assert compared > 60


@pytest.mark.parametrize(
    "expr",
    [
        j,
        raw(Op.ADD, LOAD, 1),
        raw(Op.FLOORDIV, i, 0),
        raw(Op.SHL, i, 32),
        raw(Op.SHR, i, -1),
        ir.Call("popcount", (i,), ir.INT32),
        ir.Cast(build.const(2.5, ir.FLOAT32), ir.INT32),
    ],
)
def test_an_unknown_value_is_never_a_number(expr):
    assert evaluate(expr, {i: 3}) is None
    assert evaluate_all(expr, {i: [3, 4]}, 2) is None


@pytest.mark.parametrize(
    ("expr", "expected"),
    [
        (raw(Op.MUL, i, 1 << 30), 6 << 30),
        (raw(Op.SHL, i, 30), -(1 << 31)),
        (raw(Op.MUL, ir.Cast(i, INT8), 30), -76),
        (ir.Cast(raw(Op.SUB, i, 7), UINT8), 255),
        (ir.Cast(raw(Op.MUL, ir.Cast(i, ir.INT64), 1 << 31), ir.INT32), 0),
        (ir.Cast(i, ir.BOOL), 1),
    ],
)
def test_all_but_index_arithmetic_wraps(expr, expected):
    assert evaluate(expr, {i: 6}) == expected
    assert interval(expr, {i: (6, 6)}) == (expected, expected)


@pytest.mark.parametrize("op", sorted(MEANING))
def test_an_operator_is_bounded_on_every_pair_of_small_intervals(op):
    logical, shifts = op in (Op.AND, Op.OR), op in (Op.SHL, Op.SHR)
    numbers = range(2) if logical else range(-4, 6)
    spans = [(low, high) for low, high in product(numbers, numbers) if low <= high]
    for a, b in product(spans, [span for span in spans if span[0] >= 0 or not shifts]):
        pairs = product(range(a[0], a[1] + 1), range(b[0], b[1] + 1))
        taken = [MEANING[op](x, y) for x, y in pairs if y or op not in ir.DIVMODS]
        if (found := of_operator(op, a, b)) is None:
            assert op in (Op.BITAND, Op.BITOR, Op.BITXOR) and min(*a, *b) < 0
        elif a[0] == a[1] and b[0] == b[1] and taken:
            assert found == (taken[0], taken[0])
        else:
            assert all(found[0] <= value <= found[1] for value in taken), (a, b)


@pytest.mark.parametrize("division", ir.Division)
def test_an_interval_holds_every_value_and_is_tight_on_a_point(division):
    tight = 0
    for expr, points in cases(division):
        box = {var: (min(p[var] for p in points), max(p[var] for p in points)) for var in points[0]}
        low, high = interval(expr, box)
        assert all(low <= x <= high for p in points for x in indexes.values(expr, dict(p)))
        if expr.dtype.lanes == 1 and not any(trees.find(ir.Load, expr)):
            value = indexes.evaluate(expr, dict(points[0]))
            assert interval(expr, {var: (x, x) for var, x in points[0].items()}) == (value, value)
            tight += 1
    assert tight > 60


@pytest.mark.parametrize("seed", range(60))
def test_a_linear_form_agrees_with_enumeration(seed):
    random = Random(seed)
    scales = {var: random.choice((-6, -3, -1, 1, 2, 4)) for var in VARIABLES}
    digit = build.floordiv(k, 2)
    terms = [build.mul(var, scale) for var, scale in scales.items()]
    expr = build.total([*terms, build.mul(digit, 5), random.randint(-9, 9)])
    bound = build.add(j, random.randint(-9, 9))
    points = [dict(zip(VARIABLES, at, strict=True)) for at in product(range(-2, 3), repeat=3)]

    def values(expr):
        return [indexes.evaluate(expr, dict(point)) for point in points]

    for form in (Facts().linear(expr), linear_as_written(expr)):
        assert values(form.expr()) == values(expr) == [-x for x in values((-form).expr())]
        assert [form.stride(var) for var in VARIABLES] == [scales[i], scales[j], None]
        assert form.coefficient(k) == scales[k] and not form.is_affine
        moving, rest = form.split([k])
        assert list(moving.variables) == [k] and set(rest.variables) == {i, j} and rest.is_affine
        assert values(build.add(moving.expr(), rest.expr())) == values(expr)
        taken = values(rest.expr())
        assert rest.bounds(lambda _: (-2, 2)) == (min(taken), max(taken))
        assert {(x - rest.constant) % rest.gcd for x in taken} == {0}
        is_lower, point = form.solve_for(i, bound)
        assert i not in trees.variables(point)
        solved = build.le(point, i) if is_lower else build.lt(i, point)
        assert values(solved) == values(build.lt(expr, bound))
        assert form.solve_for(j, bound) is None and form.solve_for(k, bound) is None


def test_a_remainder_is_an_atom_only_as_written():
    remainder = build.floormod(i, 4)
    assert linear_as_written(build.mul(remainder, 3)) == Linear(((remainder, 3),))
    assert Facts().linear(remainder).coefficient(i) == 1


@pytest.mark.parametrize(
    ("narrow", "wide", "scale", "at"),
    [
        (UINT8, ir.INT32, 3, 200),
        (INT8, ir.INT32, -300, -100),
        (ir.BOOL, ir.INT32, 4, 1),
        (ir.INT32, ir.INT64, 100_000, 100_000),
        (ir.INT32, ir.INT64, 1 << 40, 3),
    ],
)
def test_a_narrow_variable_is_scaled_in_the_type_of_its_sum(narrow, wide, scale, at):
    var, other = ir.Var("v", narrow), ir.Var("w", wide)
    form = Facts().linear(build.add(build.mul(build.cast(var, wide), scale), other))
    point = {var: at, other: 0}
    assert evaluate(form.expr(wide), point) == at * scale
    assert not faults_at(form.expr(wide), point)
    _, limit = form.solve_for(other, build.const(0, wide))
    assert evaluate(limit, point) == -at * scale and not faults_at(limit, point)


def test_a_constant_too_large_for_int32_widens_the_sum():
    assert Linear(((i, 2),), 1 << 40).expr().dtype == ir.INT64


def test_an_overflow_shows_through_a_right_shift():
    expr = raw(Op.SHR, build.mul(i, 1 << 30), build.const(1))
    assert evaluate(expr, {i: 5}) == 5 << 29
    assert interval(expr, {i: (4, 5)}) == (4 << 29, 5 << 29)
    digit = build.floordiv(j, 2)
    facts = Facts().with_range(j, 8, 12)
    assert facts.bounds(trees.substitute(expr, {i: digit})) == (4 << 29, 5 << 29)

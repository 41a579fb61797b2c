"""Every answer of `Facts` against plain evaluation, and the simplifier against z3."""

import functools
import operator
from random import Random

import pytest
import z3
from hypothesis import given, settings
from hypothesis import strategies as st
from support.indexes import MEANING, Generator, defined, evaluate, values

from tirlint import ir
from tirlint.arith import cost
from tirlint.ir import Op, build, trees

seeds = st.integers(0, 2**32)
quick = settings(derandomize=True, deadline=None, max_examples=100, database=None)


def check_witness(case, witness):
    for var, start, stop in case.loops:
        assert evaluate(start, witness) <= witness[var] < evaluate(stop, witness)
    assert all(evaluate(guard, witness) for guard in case.guards)


def check_rewriting(case):
    facts, old = case.facts, case.expr
    points = [point for point in case.points if defined(old, point)]
    for new in (facts.simplify(old), facts.simplify(old, share=False), facts.normalized(old)):
        assert new.dtype == old.dtype
        assert cost(new).divmods <= cost(old).divmods and cost(new).total <= cost(old).total
        assert all(values(new, point) == values(old, point) for point in points)
        used = {node.op for node in trees.find(ir.Binary, new)} & ir.DIVMODS
        assert facts.division is ir.Division.FLOOR or used <= set(facts.division.value)
    assert not facts.equal(old, new).refuted
    assert not facts.no_new_overflow(old, new).refuted
    if (fresh := facts.canonical(old)) is not None:
        assert all(values(fresh, p) == values(old, p) for p in points if defined(fresh, p))


def check_questions(case):
    facts, expr = case.facts, case.expr
    points = [point for point in case.points if defined(expr, point)]
    low, high = facts.bounds(expr)
    assert all(low <= value <= high for point in points for value in values(expr, point))
    fits = facts.fits(expr)
    assert not fits.proved or len(points) == len(case.points)
    assert not fits.refuted or not defined(expr, fits.witness)
    if expr.dtype.kind == "bool":
        verdict = facts.prove(expr)
        assert not verdict.proved or all(all(values(expr, point)) for point in points)
        if verdict.refuted and all(defined(x, verdict.witness) for x in [expr, *case.guards]):
            check_witness(case, verdict.witness)
            assert not all(values(expr, verdict.witness))
    elif expr.dtype.lanes == 1:
        linear = facts.linear(expr)
        for point in points:
            if all(defined(atom, point) for atom, _ in linear.terms):
                total = sum(evaluate(atom, point) * weight for atom, weight in linear.terms)
                assert total + linear.constant == evaluate(expr, point)


@pytest.mark.parametrize("boolean", [False, True])
@pytest.mark.parametrize("division", ir.Division)
@quick
@given(seeds)
def test_answers_agree_with_evaluation(division, boolean, seed):
    case = Generator(Random(seed), division).case(boolean)
    check_rewriting(case)
    check_questions(case)


@quick
@given(seeds, st.booleans())
def test_simplifying_twice_changes_nothing(seed, boolean):
    case = Generator(Random(seed)).case(boolean)
    once = case.facts.simplify(case.expr)
    assert case.facts.simplify(once) is once


def to_z3(expr):
    match expr:
        case ir.Var(name):
            return z3.Int(name)
        case ir.Const(value, dtype):
            return z3.BoolVal(bool(value)) if dtype == ir.BOOL else z3.IntVal(value)
        case ir.Not(value):
            return z3.Not(to_z3(value))
        case ir.Select(condition, then, otherwise):
            return z3.If(to_z3(condition), to_z3(then), to_z3(otherwise))
    a, b = to_z3(expr.left), to_z3(expr.right)
    special = {
        Op.MIN: lambda a, b: z3.If(a < b, a, b),
        Op.MAX: lambda a, b: z3.If(a < b, b, a),
        Op.EUCLIDDIV: lambda a, b: z3.If(b == 0, 0, a / b),
        Op.EUCLIDMOD: lambda a, b: z3.If(b == 0, 0, a % b),
    }
    return (special.get(expr.op) or MEANING[expr.op])(a, b)


def test_z3_finds_no_point_where_a_simplified_form_differs():
    """z3 sees every point, where evaluation sees a sample. Its division is Euclidean."""
    confirmed = 0
    for seed in range(120):
        case = Generator(Random(seed), ir.Division.EUCLIDEAN, exotic=False).case(seed % 3 == 0)
        new = case.facts.simplify(case.expr)
        if new is case.expr:
            continue
        inside = [[build.le(start, var), build.lt(var, stop)] for var, start, stop in case.loops]
        solver = z3.Solver()
        solver.set("rlimit", 100_000)
        solver.add(*map(to_z3, functools.reduce(operator.iadd, inside, [*case.guards])))
        solver.add(to_z3(new) != to_z3(case.expr))
        answer = solver.check()
        assert answer != z3.sat, (seed, solver.model())
        confirmed += answer == z3.unsat
    assert confirmed >= 50

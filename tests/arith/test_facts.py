"""The questions that analyses and rewrites ask."""

import subprocess
import sys

import pytest
from support.indexes import evaluate, raw

from tirlint import ir, syntax
from tirlint.arith import Cost, Facts, cost, too_large
from tirlint.arith.budget import Completeness
from tirlint.arith.symbolic import formula
from tirlint.ir import Division, Op, build, trees
from tirlint.limits import allow_deep_trees

VARS = {name: ir.Var(name, ir.INT32) for name in "ijkmntx"}
i, j, k, m, n, t, x = VARS.values()
TABLE = ir.Buffer("X", ir.INT32, None, ir.Origin.PARAMETER)


def read(text):
    return syntax.parse_expression(str(text), VARS)


def within(division=Division.FLOOR, **stops):
    facts = Facts(division)
    for name, stop in stops.items():
        facts = facts.with_range(VARS[name], 0, read(stop))
    return facts


def simplified(facts, text, **options):
    return syntax.show(facts.simplify(read(text), **options))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("i * 64 + j - 3", (-3, 6396)),
        ("(i * 64 + j) % 56 // 8", (0, 6)),
        ("(i * 64 + j) // 7 % 7 * 10 + (i * 64 + j) % 7", (0, 66)),
        ("i - i // 4 * 4", (0, 3)),
        ("i * 8 % 16", (0, 8)),
        ("T.min(i, 5) - i", (-94, 0)),
        ("i * 100000000", (0, 9_900_000_000)),
        ("n", (-(2**31), 2**31 - 1)),
        ("n % 5", (0, 4)),
        ("T.truncmod(n, 5)", (-4, 4)),
        ('T.Cast("int32", T.Cast("int8", i + 100))', (-128, 127)),
        ("T.Ramp(i * 4, 2, 8)", (0, 410)),
        ("T.if_then_else(i < 10, i, i - 10)", (0, 89)),
    ],
)
def test_bounds(text, expected):
    assert within(i=100, j=64).bounds(read(text)) == expected


@pytest.mark.parametrize(
    ("stops", "known", "claim"),
    [
        ({"i": "n"}, "True", "1 <= n"),
        ({"i": "n", "j": "m"}, "True", "i * m + j < n * m"),
        ({"i": "n // 8", "j": 8}, "True", "i * 8 + j < n"),
        ({"i": "(n + 7) // 8"}, "True", "i * 8 < n"),
        ({"i": 9, "j": "T.min(n - i * 8, 8)"}, "True", "i * 8 + j < n and j < 8"),
        ({"i": 5, "j": 8}, "T.likely(i * 8 + j < 34)", "(i * 8 + j) // 34 == 0"),
        ({"i": 32, "j": 4}, "not (i < 16 or j < 2)", "i // 16 + j // 2 == 2"),
        ({"i": 9, "j": 9}, "i == j", "i - j == 0"),
        ({"k": 64}, "k % 4 == 0", "(k + 3) // 4 == k // 4 and k % 2 == 0"),
        ({"i": 9, "j": 9}, "i < 2 or j < 2", "i + j < 10"),
        ({"i": 9, "j": 9, "k": 9}, "i < j and j < k", "i + 2 <= k"),
        ({"i": 99}, "True", "i // 2 + (i + 1) // 2 == i"),
        ({"i": 0}, "True", "False"),
    ],
)
def test_proves(stops, known, claim):
    assert within(**stops).assuming(read(known)).prove(read(claim)).proved


def test_a_refutation_has_a_real_witness():
    facts = within(i=1000, j=1000).assuming(read("j < 900"))
    verdict = facts.prove(read("(i * 1000 + j) % 999983 != 123456"))
    assert verdict.refuted and (verdict.witness[i], verdict.witness[j]) == (123, 456)
    verdict = within(i="n", j="m").prove(read("i * m + j < n"))
    point = verdict.witness
    assert verdict.refuted and point[i] * point[m] + point[j] >= point[n] > point[i]


def test_memory_gives_neither_facts_nor_witnesses():
    cell = build.load(TABLE, [i])
    facts = within(i=16).assuming(build.all_of([build.lt(cell, 8), build.lt(i, 4)]))
    assert facts.bounds(i) == (0, 3)
    assert facts.bounds(cell) == ir.INT32.limits
    for claim in (build.lt(cell, 8), build.lt(i, 2)):
        verdict = facts.prove(claim)
        assert not verdict.proved and not verdict.refuted


def test_equal_loads_cancel_but_a_let_keeps_its_old_value():
    first, second = build.load(TABLE, [i]), build.load(TABLE, [read("i // 2 * 2 + i % 2")])
    facts = within(i=16).with_let(t, build.floormod(first, 8))
    assert facts.equal(first, second).proved
    assert not facts.equal(t, build.floormod(first, 8)).proved
    assert facts.simplify(read("t % 8")) is t


def test_a_clause_that_shields_a_load_stays_before_it():
    reads = build.le(1, build.load(TABLE, [i]))
    guard = build.all_of([read("i < 8"), reads, read("i < 4")])
    assert within(i=16).simplify(guard) is guard
    later = build.all_of([read("i < 4"), reads, read("i < 8")])
    assert trees.same(within(i=16).simplify(later), build.all_of([read("i < 4"), reads]))


def test_running_out_of_budget_is_reported():
    allow_deep_trees()
    analysis = Completeness()
    within(i=4096).simplify(read("i // 8 * 8 + i % 8"))
    assert analysis.complete
    index = read(" + ".join(f"(i * 100 + j) // {by} % {by + 1}" for by in range(2, 300)))
    within(i=4096, j=100).simplify(index)
    assert not analysis.complete and Completeness().complete


def test_lets_are_expanded():
    facts = within(i=64).with_let(j, read("i // 8 * 8")).with_let(k, read("j + i % 8"))
    assert facts.simplify(k) is i
    assert facts.simplify(j) is j


def test_lets_that_double_do_not_blow_up():
    allow_deep_trees()
    facts, last = within(i=8), i
    for _ in range(300):
        var = ir.Var("v", ir.INT32)
        facts, last = facts.with_let(var, build.floordiv(build.add(last, last), 2)), var
    assert facts.bounds(last) == (0, 7)


def test_deep_expressions_are_bounded_but_not_rewritten():
    allow_deep_trees()
    expr = i
    for step in range(2_400):
        expr = build.floormod(build.add(expr, j), 7 + step % 2)
    facts = within(i=100, j=100)
    assert too_large(expr) and facts.simplify(expr) is expr
    assert facts.bounds(expr) == (0, 7)


def test_linear_lists_the_outermost_first():
    linear = within(i=9, j=9).linear(read('T.Cast("int64", j * 2 + (i + 1) * 8)'))
    assert (linear.terms, linear.constant) == (((i, 8), (j, 2)), 8)


def test_a_trade_of_remainder_for_quotient_is_optional():
    facts = within(i=4096)
    assert simplified(facts, "i // 8 * 9 + i % 8", share=False) == "i // 8 * 9 + i % 8"
    assert simplified(facts, "i // 8 * 9 + i % 8") == "i // 8 + i"
    padded = "i // 64 * 80 + i // 8 % 8 * 8 + i % 8"
    assert simplified(facts, padded, share=False) == "i // 64 * 80 + i % 64"


def test_ramps_divide_lane_by_lane():
    whole = read("T.Ramp(i * 16, 1, 16)")
    index = build.add(build.mul(build.floordiv(whole, 24), 24), build.floormod(whole, 24))
    assert trees.same(within(i=99).simplify(index), whole)
    assert simplified(within(i=99), "T.Ramp(i * 4, 1, 4) // T.Broadcast(8, 4)") == "T.Broadcast(i // 2, 4)"  # fmt: skip


def test_casts_go_only_where_the_value_fits():
    wide = '(T.Cast("int64", i) * T.int64(8) + T.Cast("int64", j)) // T.int64(8)'
    assert simplified(within(i=6, j=8), wide) == 'T.Cast("int64", i)'
    narrow = 'T.Cast("int32", T.Cast("uint8", i)) // 16 * 16 + i % 16'
    assert simplified(within(i=256), narrow) == "i"
    assert "uint8" in simplified(within(i=257), narrow)


def test_overflow():
    assert within(i=2048).fits(read("i * 1048576")).proved
    assert within(i=2049).fits(read("i * 1048576 // 4")).witness == {i: 2048}
    assert within(i=8).fits(read("9 // (i - 3)")).witness == {i: 3}
    assert within(i=8).fits(read("T.if_then_else(0 < i, 9 // i, 0)")).proved
    assert not within(i="n", j="m").fits(read("i * m + j")).proved


def test_a_new_value_is_safe_if_the_old_expression_bounded_it():
    facts, old = within(i="n", j="m"), read("(i * m + j) // m * m + j")
    assert facts.no_new_overflow(old, read("i * m + j")).proved
    assert facts.no_new_overflow(read("n * m - 1"), read("i * m")).proved
    assert not facts.no_new_overflow(old, read("i * m * 2")).proved
    lazy = read("T.if_then_else(i < 4, i * 400000000, 0)")
    assert within(i=9).no_new_overflow(lazy, read("i * 400000000")).refuted


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("j + m * i", "i * m + j"),
        ("(n + 7) // 8", "(n + 7) // 8"),
        ("n // 8 * 8", "n // 8 * 8"),
        ("(13 - k) % 3", "(k * 2 + 1) % 3"),
        ("(13 - k) // 3", "(13 - k) // 3"),
        ("(k + k % 2) // 2", "(k + 1) // 2"),
        ("(k + 2 - k % 2) // 2", "k // 2 + 1"),
        ("(k + (k * 2) % 3) // 3", "(k + 2) // 3"),
        ("(k + 1 + (k + 1) % 2) // 2", "k // 2 + 1"),
        ("0 - (0 - k) // 4", "(k + 3) // 4"),
        ("(k - 1) // 2", "(k - 1) // 2"),
        ("k * 200000000", None),
    ],
)
def test_canonical(text, expected):
    result = within(i="n", j="m", k=14).canonical(read(text))
    assert (result and syntax.show(result)) == expected


def test_canonical_never_writes_a_constant_that_overflows_in_tvm():
    result = within(i=2_000_000).canonical(read("i % 1048577 // 1048576"))
    assert syntax.show(result) == "(i - i // 1048577 * 1048577) // 1048576"


def test_truncating_division_is_written_only_from_zero_up():
    facts = within(Division.TRUNCATING, i=16)
    result = facts.canonical(read("(i - 7) // 4 + (i - 6) % 4"))
    divisions = [node for node in trees.find(ir.Binary, result) if node.op in ir.DIVMODS]
    assert {node.op for node in divisions} == set(Division.TRUNCATING.value)
    assert all(facts.bounds(node.left)[0] >= 0 for node in divisions)
    assert all(evaluate(result, {i: at}) == (at - 7) // 4 + (at - 6) % 4 for at in range(16))
    assert facts.canonical(read("n // 4")) is None


def test_halide_divides_by_zero_to_zero():
    halide = raw(Op.ADD, raw(Op.MUL, raw(Op.EUCLIDDIV, i, n), n), raw(Op.EUCLIDMOD, i, n))
    assert Facts(Division.EUCLIDEAN).simplify(halide) is halide
    assert within(Division.EUCLIDEAN, j="n").simplify(halide) is i
    leftover = raw(Op.SUB, i, raw(Op.MUL, raw(Op.EUCLIDDIV, i, n), n))
    facts = within(Division.EUCLIDEAN, i=100, n=4)
    assert facts.simplify(leftover) is leftover
    assert facts.bounds(leftover)[1] >= 99


def test_cost_puts_divisions_first():
    assert cost(read("i // 2 * 3 + j % 4 - 1")) == Cost(divmods=2, multiplies=1, adds=2)
    assert cost(read("i * 2 + j * 3 + k")) < cost(read("i % 2"))


def test_a_formula_is_collected_python():
    text = formula([(3, (n, read("(n + 7) // 8"))), (2, (n,)), (-2, (n,)), (1, (read("T.max(m, 0)"),))])  # fmt: skip
    assert eval(text, {"n": 33, "m": 4}) == 3 * 33 * 5 + 4
    assert formula([(2, (n,)), (1, (read("n - 1"),)), (1, ())]) == "3*n"


def test_dynamic_lengths_need_neither_sympy_nor_isl():
    script = """if True:
        import sys
        from tirlint.jobs.expressions import simplify
        ranges = {"n": (1, 99), "b": (0, 8), "i": (0, "n"), "d": (0, 64)}
        print(simplify("((b * n + i) * 64 + d) // (n * 64)", ranges), {"sympy", "islpy"} & {*sys.modules})
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "b set()\n", done.stderr

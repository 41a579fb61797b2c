"""Div/mods left by tirlint's simplifier, by TVM's Analyzer and by isl, on generated indexes.

Run it from the repository's root with a Python that has TVM 0.27 and tirlint's dependencies:

    PYTHONPATH=. python benchmarks/index.py [--each 30] [--seed 0] [--losses]

Every second case is first put through TVM's simplifier, which is how real dumps arrive. A peer
that fails, or makes a case worse, is scored as having left it alone. The exit status is 1 if one
of our answers is wrong, as it stands or once TVM has simplified it again, or if a time limit is
missed.
"""

from __future__ import annotations

import argparse
import ast
import operator
import statistics
import sys
import time
import timeit
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
import tvm
from index_cases import Case, cases

from tirlint import ir, syntax
from tirlint.arith import cost, sets
from tirlint.ir import build
from tirlint.jobs.expressions import simplify

MEDIAN_MS, WORST_MS = 3, 200
POINTS = 20_000

ARITHMETIC: dict[object, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.USub: operator.neg,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Lt: operator.lt,
    ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
}  # fmt: skip
NUMPY = ARITHMETIC | {
    ast.Eq: np.equal, ast.NotEq: np.not_equal, ast.And: np.logical_and, ast.Or: np.logical_or,
    ast.Not: np.logical_not, "min": np.minimum, "max": np.maximum, int: int,
}  # fmt: skip
TVM = ARITHMETIC | {
    ast.Eq: tvm.tirx.EQ, ast.NotEq: tvm.tirx.NE, ast.And: tvm.tirx.And, ast.Or: tvm.tirx.Or,
    ast.Not: tvm.tirx.Not, "min": tvm.tirx.Min, "max": tvm.tirx.Max,
    int: lambda value: tvm.tirx.const(value, "bool" if isinstance(value, bool) else "int32"),
}  # fmt: skip


def interpret(text: object, table: Mapping[object, Any], values: Mapping[str, Any]) -> Any:
    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant(number):
                return table[int](number)
            case ast.Name(name):
                return values[name]
            case ast.UnaryOp(op, operand):
                return table[type(op)](value(operand))
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return table[type(op)](value(left), value(right))
            case ast.BoolOp(op, operands):
                return reduce(table[type(op)], map(value, operands))
            case ast.Call(ast.Attribute(_, "bool"), [ast.Constant(truth)]):
                return table[int](truth)
            case ast.Call(ast.Name(name) | ast.Attribute(_, name), operands):
                return table[name](*map(value, operands))
        raise ValueError(ast.unparse(node))

    return value(ast.parse(str(text), mode="eval").body)


def divmods(text: str) -> int:
    return text.count("//") + text.count("%")


def by_tvm(case: Case) -> str:
    analyzer, variables = tvm.sym.Analyzer(), dict[str, Any]()
    for name, ends in case.ranges.items():
        low, high = (interpret(end, TVM, variables) for end in ends)
        variables[name] = tvm.tirx.Var(name, "int32")
        analyzer.bind(variables[name], tvm.ir.Range(low, high))
    return str(analyzer.simplify(interpret(case.text, TVM, variables)))


def by_isl(case: Case) -> int | None:
    variables = {name: ir.Var(name, ir.INT32) for name in case.ranges}
    dims, inside = list(variables.values()), []
    for var, ends in zip(dims, case.ranges.values(), strict=True):
        low, high = (syntax.parse_expression(str(end), variables) for end in ends)
        inside += [build.le(low, var), build.lt(var, high)]
    expr = syntax.parse_expression(case.text, variables)
    if not all(map(sets.is_affine, [expr, *inside])):
        return None

    def work() -> ir.Expr:
        box = sets.points(dims, inside)
        if expr.dtype == ir.BOOL:
            return sets.condition_for(sets.points(dims, [*inside, expr]), box, dims, ())
        return sets.expressions_for(sets.relation(dims, inside, [expr]), dims, ())[0]

    found = sets.attempt(work, operations=100_000, optional=True)
    return None if found is None else cost(found).divmods


def is_right(case: Case, answer: str) -> bool:
    random, values = np.random.default_rng(0), dict[str, Any]()
    for name, ends in case.ranges.items():
        low, high = (interpret(end, NUMPY, values) for end in ends)
        edge = random.choice(3, POINTS, p=(0.8, 0.1, 0.1))
        values[name] = np.choose(edge, [random.integers(low, high, POINTS), low, high - 1])
    return bool(np.all(interpret(case.text, NUMPY, values) == interpret(answer, NUMPY, values)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--each", type=int, default=30, help="cases in each family")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--losses", action="store_true", help="print the cases that a peer wins")
    options = parser.parse_args()
    rows: dict[str, Counter[str]] = defaultdict(Counter)
    milliseconds, wrong = [], 0
    for number, case in enumerate(cases(options.each, options.seed)):
        case.text = by_tvm(case) if number % 2 else case.text
        run = partial(simplify, case.text, case.ranges)
        answer = run()
        milliseconds.append(
            min(timeit.repeat(run, timer=time.process_time, repeat=3, number=1)) * 1e3
        )
        given, theirs = divmods(case.text), by_isl(case)
        peers = {
            "TVM": min(given, divmods(by_tvm(case))),
            "isl": given if theirs is None else min(given, theirs),
        }
        left = {
            "given": given,
            **peers,
            "best peer": min(peers.values()),
            "tirlint": divmods(answer),
        }
        rows[case.family].update(left)
        if not (is_right(case, answer) and is_right(case, by_tvm(replace(case, text=answer)))):
            wrong += 1
            print(f"WRONG: {case} -> {answer}")
        elif options.losses and left["tirlint"] > left["best peer"]:
            print(f"{left}\n  {case}\n  {answer}")
    rows["all"] = Counter({name: sum(row[name] for row in rows.values()) for name in left})
    print("| Family | " + " | ".join(left) + " |\n|---|" + "--:|" * len(left))
    for family, row in rows.items():
        print(f"| {family} | " + " | ".join(str(row[name]) for name in left) + " |")
    median, worst = statistics.median(milliseconds), max(milliseconds)
    print(
        f"\n{len(milliseconds)} cases, {wrong} wrong; median {median:.1f} ms, worst {worst:.0f} ms"
    )
    return int(wrong > 0 or median > MEDIAN_MS or worst > WORST_MS)


if __name__ == "__main__":
    sys.exit(main())

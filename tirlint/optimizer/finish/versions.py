"""A version of a tile for each way in which it meets a border, so that none tests for one.

    for i_0 in range(4):                  for i_0 in range(4):
        for i_1 in T.unroll(8):               if i_0 < 3:
            if i_0 * 8 + i_1 < 30:    ->          for i_1 in T.unroll(8): ...
                ...                           else:
                                                  for i_1 in T.unroll(8):
                                                      if i_1 < 6: ...

A comparison is `base + offset < 0`, where only the offset changes within the tile.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import groupby

from tirlint import ir
from tirlint.arith import Facts, Linear
from tirlint.ir import Body, Expr, LoopKind, build, trees
from tirlint.ir.build import round_up
from tirlint.optimizer import indexes
from tirlint.optimizer.lowering import canonical

MAX_VERSIONS = 12
"""Of one statement. Past this, the borders share a version that keeps its tests."""

MAX_BASES = 100_000

_TILE = (LoopKind.UNROLLED, LoopKind.VECTORIZED)


@dataclass(frozen=True, slots=True)
class _Test:
    node: ir.Binary
    base: Linear  # With no constant, and its first scale positive.
    sign: int  # The comparison is `sign * base + offset < 0`.
    offset: Linear
    reach: tuple[int, int]  # The least and the greatest offset.
    is_tail: bool  # Whether it guards the lanes of a vector, and nothing else changes the offset.

    def at(self, base: int) -> int:
        """A value of `sign * base` that gives the same answers, and is the same for all that do."""
        return min(max(self.sign * base, -self.reach[1] - 1), -self.reach[0])


def versioned(body: Body, facts: Facts, room: int = MAX_VERSIONS) -> Body:
    """Versions begin as far out as their base is known, but not between parallel loops.

    Statements that share registers share their versions.
    """
    if len(body) > 1 and not any(type(x) is ir.Declare and x.buffer.scope == "local" for x in body):
        return tuple(x for stmt in body for x in versioned((stmt,), facts, room))
    is_between = any(type(x) is ir.For and x.kind is LoopKind.PARALLEL for x in body)
    tests = [] if is_between else _tests(body)
    for _, alike in groupby(tests, key=lambda test: trees.key(test.base.expr())):
        group = list(alike)
        if versions := _exact(group, facts, room) or _whole_or_not(group, facts, room):
            return _chain(body, versions, facts, room // len(versions))
    return tuple(_inside(stmt, facts, room) for stmt in body)


def _inside(stmt: ir.Stmt, facts: Facts, room: int) -> ir.Stmt:
    match stmt:
        case ir.For(var, start, stop, body):
            return replace(stmt, body=versioned(body, facts.with_range(var, start, stop), room))
        case ir.If(condition, then, ()):
            return replace(stmt, then=versioned(then, facts.assuming(condition), room))
    return stmt


def _tests(body: Body) -> list[_Test]:
    """The comparisons whose base is known here."""
    loops = {loop.var: loop for loop in trees.find(ir.For, *body)}
    ranges = {
        var: (loop.start.value, loop.stop.value - 1)
        for var, loop in loops.items()
        if loop.kind in _TILE and type(loop.start) is ir.Const and type(loop.stop) is ir.Const
    }
    guards = {test for stmt in trees.find(ir.If, *body) for test in build.conjuncts(stmt.condition)}
    found = []
    for node in indexes.comparisons_in(*body):
        if not (difference := indexes.shortfall(node)):
            continue
        moving, rest = difference.split(loops)
        if moving.terms and rest.terms and all(atom in ranges for atom, _ in moving.terms):
            sign, offset = 1 if rest.terms[0][1] > 0 else -1, moving + rest.constant
            base = Linear(tuple((atom, scale * sign) for atom, scale in rest.terms))
            lanewise = node in guards and all(
                loops[x].kind is LoopKind.VECTORIZED for x in moving.variables
            )
            found.append(_Test(node, base, sign, offset, offset.bounds(ranges.get), lanewise))  # type: ignore[arg-type]
    order = list(dict.fromkeys(trees.key(test.base.expr()) for test in found))
    return sorted(found, key=lambda test: order.index(trees.key(test.base.expr())))


_Version = tuple[Expr, dict[ir.Node, Expr] | None]
"""When it is taken, if none before it is, and its comparisons. None keeps them as they are."""


def _decided(tests: list[_Test], base: int) -> dict[ir.Node, Expr]:
    return {test.node: build.lt((test.offset + test.at(base)).expr(), 0) for test in tests}


def _runs(tests: list[_Test], facts: Facts) -> list[list[int]]:
    """The values that the base may take, in runs over which no comparison changes."""
    base = tests[0].base
    (low, high), step = facts.bounds(base.expr()), base.gcd
    if high - low > step * MAX_BASES:
        return []
    values = range(round_up(low, step), high + 1, step)
    distinct = list({(test.sign, test.reach): test for test in tests}.values())
    return [list(run) for _, run in groupby(values, lambda x: [test.at(x) for test in distinct])]


def _exact(tests: list[_Test], facts: Facts, room: int) -> list[_Version]:
    runs, base = _runs(tests, facts), tests[0].base.expr()
    if len(runs) > max(room, 1):
        return []
    return [(build.le(base, run[-1]), _decided(tests, run[0])) for run in runs]


def _whole_or_not(tests: list[_Test], facts: Facts, room: int) -> list[_Version]:
    """A vector that is not whole gets its version when it is made."""
    if room < 2 or all(test.is_tail for test in tests):
        return []
    base = tests[0].base.expr()
    worst = (build.lt(build.add(build.mul(base, x.sign), x.reach[1]), 0) for x in tests)
    whole = build.all_of(indexes.undecided(worst, facts))
    if build.int_value(whole) == 0:
        return []
    return [(whole, dict.fromkeys((test.node for test in tests), build.TRUE)), (build.TRUE, None)]


def _chain(body: Body, versions: list[_Version], facts: Facts, room: int) -> Body:
    (condition, tests), *others = versions
    here = facts.assuming(condition) if others else facts
    if tests is None:
        own = tuple(_inside(stmt, here, 1) for stmt in body)
    else:
        own = versioned(canonical(trees.clone(trees.substitute(body, tests)), here), here, room)
    if not others:
        return own
    return (
        ir.If(condition, own, _chain(body, others, facts.assuming(build.negate(condition)), room)),
    )

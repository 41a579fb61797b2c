"""From a schedule to TIR, in the rolled form that the prover checks.

Each statement is scalar and stands once. Tails are guards, and tiles are loops that are only marked
as unrolled or vectorized.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tirlint import ir
from tirlint.arith import Facts
from tirlint.ir import Body, Expr, LoopKind, build, trees
from tirlint.optimizer import indexes, staging
from tirlint.optimizer.schedule import Barrier, Group, Loops, Nest, Schedule, loops
from tirlint.optimizer.stages import Stage


def lowered(schedule: Schedule) -> Body:
    return canonical(_lowered(schedule), Facts())


def unscheduled_body(stages: Sequence[Stage]) -> Body:
    """Each stage as a plain nest: a stepping stone between the old nests and the new."""

    def plain(stage: Stage) -> Schedule:
        if stage.is_pointwise:
            return Nest(stage, loops(stage.spatial))
        total = staging.scratch("total", stage.total.dtype, (), "local")
        sums, finish = staging.buffered(stage.inside(stage.spatial), total)
        parts = Nest(sums, loops(stage.reduced)), Nest(finish, ())
        return Group(loops(stage.spatial), parts, (total.buffer,))

    return lowered(Group((), tuple(map(plain, stages))))


def _lowered(schedule: Schedule) -> Body:
    if isinstance(schedule, Nest):
        return _nest(schedule)
    if isinstance(schedule, Barrier):
        return (ir.Evaluate(ir.Call("tvm_storage_sync", (ir.Text("shared"),), ir.INT32)),)
    parts = (stmt for part in schedule.parts for stmt in _lowered(part))
    body = (*map(ir.Declare, schedule.scratch), *parts)
    return _nested(schedule.loops, schedule.guards, body)


def _nest(nest: Nest) -> Body:
    stage, cell = nest.stage, nest.stage.cell

    def store(value: Expr) -> Body:
        return (ir.Store(cell.buffer, cell.indices, value),)

    if stage.is_pointwise:
        return _nested(nest.loops, stage.domain, store(stage.value))
    assert stage.result is stage.total
    first = min((at for at, x in enumerate(nest.loops) if x.axis in stage.reduced), default=0)
    outer, inner = nest.loops[:first], nest.loops[first:]
    tile = tuple(loop for loop in inner if loop.axis in stage.spatial)
    start = () if stage.start is cell else _nested(tile, stage.domain, store(stage.start))
    steps = _nested(inner, stage.domain + stage.when, store(stage.given(stage.step, cell)))
    return _nested(outer, (), start + steps)


def _nested(loops: Loops, guards: Sequence[Expr], body: Body) -> Body:
    """Each guard stands as far out as it can."""
    guards = indexes.undecided(guards)
    for loop in reversed(loops):
        var, stop = loop.axis.var, loop.axis.stop
        header = ir.For(var, build.const(0, var.dtype), stop, body, loop.kind, loop.thread)
        inner, guards = with_own_guards(header, guards)
        body = (inner,)
    return build.guarded(build.all_of(guards), body)


def with_own_guards(loop: ir.For, guards: Sequence[Expr]) -> tuple[ir.For, list[Expr]]:
    """The loop with some of the guards round its body, and those that can stand outside it.

    None can stand between parallel loops.
    """
    is_shared_out = loop.kind in (LoopKind.PARALLEL, LoopKind.THREAD)
    own = [test for test in guards if is_shared_out or loop.var in trees.variables(test)]
    body = build.guarded(build.all_of(own), loop.body)
    return replace(loop, body=body), [test for test in guards if test not in own]


def canonical(body: Body, facts: Facts, values: Mapping[ir.Node, Expr] | None = None) -> Body:
    """A tree with nodes and loop variables of its own, and indexes in normal form.

    It has the `values` in place of their keys, no unbound loop that runs once and no decided guard.
    """
    values, result = values or {}, list[ir.Stmt]()

    def plain(expr: Expr) -> Expr:
        return indexes.simplified(indexes.substituted(expr, values), facts)

    for stmt in body:
        match stmt:
            case ir.For(var, start, stop, inside):
                start, stop = (build.cast(plain(end), var.dtype) for end in (start, stop))
                if (trips := Facts().constant(build.sub(stop, start))) == 1 and not stmt.thread:
                    result += canonical(inside, facts, {**values, var: start})
                elif trips is None or trips > 0:
                    own = replace(var)
                    inside = canonical(
                        inside, facts.with_range(own, start, stop), {**values, var: own}
                    )
                    if inside:
                        result.append(replace(stmt, var=own, start=start, stop=stop, body=inside))
            case ir.If(condition, then, otherwise):
                test = plain(condition)
                if (known := build.int_value(test)) is not None:
                    result += canonical(then if known else otherwise, facts, values)
                else:
                    then = canonical(then, facts.assuming(test), values)
                    otherwise = canonical(otherwise, facts.assuming(build.negate(test)), values)
                    result += [ir.If(test, then, otherwise)] * bool(then or otherwise)
            case ir.Store(buffer, subscripts, value):
                cell = plain(build.load(buffer, subscripts))
                assert isinstance(cell, ir.Load)
                result.append(trees.clone(ir.Store(buffer, cell.indices, plain(value))))
            case _:
                result.append(stmt)
    return tuple(result) if any(type(stmt) is not ir.Declare for stmt in result) else ()

"""Tests that only bound a loop's variable, by a value that stays the same in the loop."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Site
from tirlint.analysis.values.regions import Regions
from tirlint.arith import Linear, linear_as_written
from tirlint.ir import Expr, Op, build, calls, trees
from tirlint.ir.expressions import own_expressions
from tirlint.records import record


@record
class Bound:
    """The test is `step * i op limit`, with a positive step."""

    owner: ir.If | ir.Block  # Of the first of the tests.
    tests: tuple[Expr, ...]  # The conjuncts that say so: one stands around each statement.
    step: int
    op: Op
    limit: Linear  # In terms of what is in scope before the loop.
    dtype: ir.DType


def work_in(kernel: Kernel, loop: ir.For) -> list[Site]:
    """The statements whose running can be told."""
    kinds = ir.Store | ir.Unread | ir.Assert | ir.Jump | ir.While
    return [
        site
        for site in kernel.sites_in(kernel.site(loop))[1:]
        if isinstance(site.stmt, kinds) or calls.may_act(*own_expressions(site.stmt))
    ]


def before_loop(kernel: Kernel, loop: ir.For, expr: Expr) -> Expr | None:
    """With the loop's own lets put in, if nothing but the loop's variable can change it there."""
    region, binders = kernel.site(loop), kernel.survey.binders
    inner = (x for x in trees.variables(expr) if x in binders and region.contains(binders[x][0]))
    values = {}
    for var in (var for var in inner if var is not loop.var):
        if (bound := kernel.value_of(var)) is None:
            return None
        if (value := before_loop(kernel, loop, bound)) is None:
            return None
        values[var] = value
    sources = trees.buffers(expr)
    if sources and not kernel.shared(Regions).is_plain(region):
        return None
    declared = (kernel.declarations.get(buffer) for buffer in sources)
    if any(site and region.contains(site) for site in declared) or calls.may_act(expr):
        return None
    written = sources and kernel.written_in(region) & {buffer.storage for buffer in sources}
    return None if written else trees.substitute(expr, values)


def bounds_of(kernel: Kernel, loop: ir.For) -> Iterator[Bound]:
    """Those that all of its work lies under."""
    region = kernel.site(loop)
    stores = kernel.stores_in(region)
    if not stores or len(stores[0].site.guards) > len(region.guards):
        work = work_in(kernel, loop)
        first = _bounds_around(kernel, loop, work[0]) if work else {}
        others = [_bounds_around(kernel, loop, site) for site in work[1:]] if first else []
        for key, bound in first.items():
            if all(key in around for around in others):
                tests = dict.fromkeys(around[key].tests[0] for around in (first, *others))
                yield replace(bound, tests=tuple(tests))


def _bounds_around(kernel: Kernel, loop: ir.For, site: Site) -> dict[object, Bound]:
    """By a key that is equal however the test is spelled."""
    found: dict[object, Bound] = {}
    for guard in site.guards[len(kernel.site(loop).guards) :]:
        match owner := guard.owner:
            case ir.If(otherwise=()) | ir.Block() if guard.kind != "init":
                for test in build.conjuncts(guard.condition):
                    value = before_loop(kernel, loop, test)
                    if value and (solved := _solved(value, loop.var)):
                        step, op, limit, dtype = solved
                        key = step, op, trees.key(limit.expr(dtype))
                        found[key] = Bound(owner, (test,), *solved)
    return found


def _solved(test: Expr, var: ir.Var) -> tuple[int, Op, Linear, ir.DType] | None:
    if isinstance(test, ir.Not):
        test = build.negate(test.value)
    if not (isinstance(test, ir.Binary) and test.op in ir.MIRRORED and test.left.dtype.is_index):
        return None
    if not trees.mentions(test, [var]):
        return None
    whole = (x for x in trees.walk(test) if isinstance(x, ir.Load | ir.Select | ir.Cast | ir.Call))
    kept = {x: ir.Var("value", x.dtype) for x in whole if not trees.mentions(x, [var])}
    form = linear_as_written(trees.substitute(build.sub(test.right, test.left), kept))
    if test.dtype.lanes > 1 or not (stride := form.stride(var)):
        return None
    rest, values = form.split([var])[1], {name: node for node, name in kept.items()}
    limit = Linear(tuple((trees.substitute(x, values), n) for x, n in rest.terms), rest.constant)
    if stride < 0:
        return -stride, test.op, limit, test.left.dtype
    return stride, ir.MIRRORED[test.op], -limit, test.left.dtype

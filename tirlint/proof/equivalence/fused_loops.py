"""A function in which a loop that fuses symbolic extents, as `f // n` shows, is a nest again."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tirlint import ir
from tirlint.analysis.conflicts.forks import reducing_threads
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.survey import function_facts
from tirlint.arith import Facts, sets
from tirlint.ir import Expr, build, calls, trees
from tirlint.ir.expressions import divisions, is_arithmetic
from tirlint.ir.loops import literal_extent
from tirlint.ir.threads import has_default_scope
from tirlint.proof.equivalence.memory import depends_on_data
from tirlint.proof.equivalence.overflow import divisions_by_variables

_MOST_LEVELS = 4


def with_loops_unfused(kernel: Kernel) -> ir.Function:
    """The iterations keep their order. Those that run at once must be free of races."""
    if not kernel.symbols:
        return kernel.function
    changes: dict[ir.Node, ir.For] = {}
    for loop in kernel.loops:
        is_outermost = not any(outer in changes for outer in kernel.site(loop).loops)
        joined = _joined(kernel, loop) if is_outermost and _is_plain(kernel, loop) else None
        if joined and (nest := _unfused(kernel, joined, _MOST_LEVELS)) is not joined:
            changes[loop] = nest
    return trees.substitute(kernel.function, changes)


def _is_plain(kernel: Kernel, top: ir.For) -> bool:
    """Whether only its statements use its variables, and its threads may as well take turns."""
    layouts = (expr for x in trees.find(ir.Declare, top) for expr in trees.layout(x.buffer))
    if (
        top.step
        or build.int_value(top.start) != 0
        or trees.variables(*layouts).keys() - kernel.symbols
    ):
        return False
    tags = [x.thread for x in (*kernel.site(top).loops, *trees.find(ir.For, top)) if x.thread]
    return not tags or (
        len(set(tags)) == len(tags)
        and all(has_default_scope(buffer.storage) for buffer in trees.buffers(top))
        and not calls.may_act(*trees.find(ir.Evaluate, top))
        and not any(reducing_threads(kernel, site) for site in kernel.store_sites(top))
    )


def _joined(kernel: Kernel, top: ir.For) -> ir.For | None:
    """One serial loop for a split one with its guard, or else for this loop alone."""
    loops, body = [top], top.body
    while body and all(_is_index(kernel, stmt) for stmt in body[:-1]):
        match last := body[-1]:
            case ir.For(start=ir.Const(0), step=None) if literal_extent(last):
                loops, body = [*loops, last], last.body
                continue
            case ir.Scope():
                body = last.body
                continue
            case ir.If(test, inside, ()):
                joined = _without_split(kernel, loops, test, inside)
            case ir.Block(where=where) if where:
                joined = _without_split(kernel, loops, where, (replace(last, where=None),))
            case _:
                joined = None
        if joined:
            return joined
        break
    stop = kernel.expand(top.stop)
    return None if top.thread else ir.For(top.var, top.start, stop, _expanded(kernel, top.body))


def _is_index(kernel: Kernel, stmt: ir.Stmt) -> bool:
    return type(stmt) is ir.Let and not depends_on_data(kernel, kernel.expand(stmt.var))


def _expanded(kernel: Kernel, body: ir.Body) -> ir.Body:
    """With the values of lets and axes in place of their names, which stay bound for nothing."""
    values = {var: kernel.expand(var) for var in trees.variables(*body)}
    return trees.clone(trees.substitute(body, values))


def _without_split(kernel: Kernel, loops: list[ir.For], test: Expr, body: ir.Body) -> ir.For | None:
    test = kernel.expand(build.unhinted(test))
    if not (type(test) is ir.Binary and test.op is ir.Op.LT) or depends_on_data(kernel, test):
        return None
    variables, facts = [loop.var for loop in loops], kernel.site(loops[0]).facts
    position, count = build.const(0, test.left.dtype), build.const(1, test.left.dtype)
    for loop in loops:
        position, count = (
            build.add(build.mul(position, loop.stop), loop.var),
            build.mul(count, loop.stop),
        )
    covers = (
        facts.prove(build.le(test.right, count)).proved
        and Facts().equal(position, test.left).proved
    )
    if not covers or trees.mentions(test.right, variables):
        return None
    fused = ir.Var("fused", position.dtype)
    outer = {var: build.const(0, var.dtype) for var in variables[:-1]}
    inside = kernel.site(loops[-1].body[0]).facts
    changes: dict[ir.Node, Expr] = {}
    for index in _indexes(*(body := _expanded(kernel, body))):
        if trees.mentions(index, variables):
            changes[index] = trees.substitute(
                index, {**outer, variables[-1]: build.cast(fused, variables[-1].dtype)}
            )
            if not inside.equal(index, trees.substitute(changes[index], {fused: position})).proved:
                return None
    body = trees.substitute(body, changes)
    if any(trees.mentions(stmt, variables) for stmt in body):
        return None
    return ir.For(fused, build.const(0, fused.dtype), test.right, body)


def _indexes(*roots: ir.Node) -> Iterator[Expr]:
    """The largest parts that variables alone decide."""
    stack = list(roots)
    while stack:
        if isinstance(node := stack.pop(), Expr) and is_arithmetic(node):
            yield node
        else:
            stack += trees.children(node)


def _unfused(kernel: Kernel, loop: ir.For, levels: int) -> ir.For:
    """The split that leaves the least that is not affine, if that is less than before."""
    facts, best, least = function_facts(kernel.function), loop, _obstacles(loop)
    for inner in _inner_extents(kernel, loop) if least and levels else ():
        outer = facts.assuming(build.le(1, inner)).normalized(build.floordiv(loop.stop, inner))
        exact = Facts().equal(build.mul(outer, inner), loop.stop).proved
        if exact and facts.prove(build.all_of([build.le(0, outer), build.le(0, inner)])).proved:
            nest = _split(loop, outer, inner, facts)
            below = _unfused(kernel, next(trees.find(ir.For, *nest.body)), levels - 1)
            nest = _unfused(kernel, replace(nest, body=(below,)), levels - 1)
            if (left := _obstacles(nest)) < least:
                best, least = nest, left
        if not least:
            break
    return best


def _obstacles(loop: ir.For) -> int:
    products = [x for x in trees.find(ir.For, loop) if not sets.is_affine(x.stop)]
    return len(products) + len(divisions_by_variables(loop))


def _inner_extents(kernel: Kernel, loop: ir.For) -> Iterator[Expr]:
    found = [x.right for x in divisions(*loop.body) if trees.mentions(x.left, [loop.var])]
    for buffer in kernel.function.params:
        found += build.row_major(buffer.shape or ()) if type(buffer) is ir.Buffer else ()
    for extent in {trees.key(x): x for x in found}.values():
        is_size = trees.variables(extent).keys() <= set(kernel.symbols) and is_arithmetic(extent)
        if is_size and build.int_value(extent) != 1 and not Facts().equal(extent, loop.stop).proved:
            yield build.cast(extent, loop.var.dtype)


def _split(loop: ir.For, outer: Expr, inner: Expr, facts: Facts) -> ir.For:
    """Only divisions by a size are simplified. `overflow` checks those: other values may wrap."""
    row, column, zero = replace(loop.var), replace(loop.var), build.const(0, loop.var.dtype)
    facts = facts.with_range(row, zero, outer).with_range(column, zero, inner)
    body = trees.substitute(loop.body, {loop.var: build.add(build.mul(row, inner), column)})
    simpler = {node: facts.normalized(node) for node in divisions_by_variables(*body)}
    body = trees.clone(trees.substitute(body, simpler))
    return ir.For(row, zero, outer, (ir.For(column, zero, inner, body),))

"""Small parts that new nests are built from: loops, scratch buffers and vector expressions."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from tirlint import ir
from tirlint.analysis.memory.patterns import digits_of
from tirlint.ir import Body, Expr, build, trees
from tirlint.ir.expressions import operands
from tirlint.optimizer import folding, indexes
from tirlint.optimizer.computation import Axes, Axis
from tirlint.transform.vectorize import widened


@dataclass(frozen=True, slots=True)
class Loop:
    var: ir.Var
    start: Expr
    stop: Expr

    @staticmethod
    def over(axis: Axis) -> Loop:
        return Loop(axis.var, build.const(0), build.const(axis.extent))


def stage(body: Iterable[ir.Stmt] = ()) -> ir.Scope:
    """Statements with one purpose, grouped so that `legality` can tell them from the next."""
    return ir.Scope("", "", tuple(body))


def reduction(loops: Sequence[Loop], body: Sequence[ir.Stmt]) -> Body:
    """The loops around the body, even those that run once."""
    result = tuple(body)
    for loop in reversed(loops):
        result = (ir.For(loop.var, loop.start, loop.stop, result),)
    return result


def nested(
    loops: Iterable[Loop | Axis], body: Sequence[ir.Stmt], *, parallel: bool = False
) -> Body:
    """The loops around the body, outermost first. One that runs once is a let."""
    ranges = [Loop.over(loop) if isinstance(loop, Axis) else loop for loop in loops]
    once = [loop for loop in ranges if build.int_value(build.sub(loop.stop, loop.start)) == 1]
    kept = [loop for loop in ranges if loop not in once]
    result = reduction(kept, body)
    if parallel and kept:
        result = (trees.with_fields(result[0], kind=ir.LoopKind.PARALLEL),)
    return (*(ir.Let(loop.var, loop.start) for loop in once), *result)


def instantiated(body: Body, values: Mapping[ir.Node, Expr]) -> Body:
    """A tree with its own nodes and variables, no constant lets, and plain sums for indexes."""
    values, result = dict(values), list[ir.Stmt]()
    for stmt in body:
        match stmt:
            case ir.Let(var, value):
                values[var] = value = _folded(value, values)
                if not isinstance(value, ir.Const):
                    values[var] = var = replace(var)
                    result.append(ir.Let(var, value))
            case ir.For(var, start, stop, inside, kind):
                inside = instantiated(inside, {**values, var: (own := replace(var))})
                start, stop = _folded(start, values), _folded(stop, values)
                result.append(ir.For(own, start, stop, inside, kind))
            case ir.If(condition, then, otherwise):
                then, otherwise = instantiated(then, values), instantiated(otherwise, values)
                result.append(ir.If(_folded(condition, values), then, otherwise))
            case ir.Scope(body=inside):
                result.append(stage(instantiated(inside, values)))
            case ir.Store(buffer, (index,), value):
                result.append(ir.Store(buffer, (_plain(index, values),), _folded(value, values)))
            case _:
                result.append(stmt)
    return tuple(result)


def _folded(expr: Expr, values: Mapping[ir.Node, Expr]) -> Expr:
    match expr:
        case ir.Var():
            return values.get(expr, expr)
        case ir.Const():
            return expr
        case ir.Load(buffer, (index,), dtype):
            return ir.Load(buffer, (_plain(index, values),), dtype)
    match new := trees.with_children(expr, [_folded(part, values) for part in operands(expr)]):
        case ir.Binary(op, left, right, ir.INT32) if indexes.is_index(new):
            return build.binary(op, left, right)
        case ir.Binary():
            return folding.shielded(new)
    return new


def _plain(index: Expr, values: Mapping[ir.Node, Expr]) -> Expr:
    if isinstance(index, ir.Ramp):
        return ir.Ramp(_plain(index.base, values), index.stride, index.dtype)
    index = _folded(index, values)
    return index if isinstance(index, ir.Const) else indexes.normal(index)


def scoped(body: Sequence[ir.Stmt]) -> Body:
    """The body in a loop that runs once, which ends the life of what it allocates."""
    return (ir.For(ir.Var("once", ir.INT32), build.const(0), build.const(1), tuple(body)),)


def elements(buffer: ir.Buffer) -> int:
    """Of scratch, or of the flat view that lifting gives each buffer."""
    assert buffer.shape is not None
    size = build.int_value(build.product(buffer.shape))
    assert size is not None
    return size


def run(index: Expr, lanes: int, step: int = 1) -> Expr:
    return index if lanes == 1 else build.ramp(index, step, lanes)


def digits(number: Expr, axes: Axes) -> dict[ir.Var, Expr]:
    """The point of the axes with this row-major number."""
    values = digits_of(number, [axis.extent for axis in axes])
    return {axis.var: value for axis, value in zip(axes, values, strict=True)}


def can_vectorize(expr: Expr, var: ir.Var) -> bool:
    """Whether lanes along the variable need only arithmetic and loads at constant strides."""
    match expr:
        case ir.Load(_, (index,)):
            return indexes.stride(index, var) is not None
        case ir.Select(condition, then, otherwise):
            data = any(isinstance(node, ir.Load | ir.Call) for node in trees.walk(condition))
            uniform = not data and var not in trees.variables(condition)
            return uniform and can_vectorize(then, var) and can_vectorize(otherwise, var)
        case ir.Binary(op, left, right):
            plain = op not in ir.DIVMODS and expr.dtype != ir.BOOL
            return plain and can_vectorize(left, var) and can_vectorize(right, var)
        case ir.Cast(value):
            return can_vectorize(value, var)
        case ir.Call(name):
            return name == "total"
    return isinstance(expr, ir.Var | ir.Const)


def vectorized(expr: Expr, var: ir.Var, lanes: int, total: tuple[Expr, Expr]) -> Expr:
    """The expression at `var`, `var + 1` and so on. `total` is the placeholder and its vector."""
    if lanes == 1:
        return trees.substitute(expr, dict([total]))
    return widened(
        expr,
        lanes,
        dict([total, (var, run(var, lanes))]),
        lambda index: run(index, lanes, indexes.known_stride(index, var)),
    )

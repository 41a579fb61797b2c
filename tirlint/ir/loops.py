"""A loop's header as it is written."""

from __future__ import annotations

from tirlint import ir
from tirlint.ir import Expr, build
from tirlint.ir.expressions import between


def extent_of(loop: ir.For) -> Expr:
    """The number of iterations, unless the loop has a step."""
    from_zero = build.int_value(loop.start) == 0 and loop.start.dtype == loop.stop.dtype
    return loop.stop if from_zero else build.sub(loop.stop, loop.start)


def literal_extent(loop: ir.For) -> int | None:
    return build.int_value(extent_of(loop))


def runs_once(loop: ir.For) -> bool:
    """Whether its variable is one number. So it is for most loops of a tuned schedule."""
    return not loop.step and build.int_value(loop.start) is not None and literal_extent(loop) == 1


def is_sequential(loop: ir.For) -> bool:
    """Whether each iteration ends before the next starts."""
    return loop.kind in (ir.LoopKind.SERIAL, ir.LoopKind.UNROLLED)


def runs_down(loop: ir.For) -> bool:
    return (build.int_value(loop.step) or 1) < 0


def rising(loop: ir.For) -> Expr:
    """A value that grows from each iteration to the next."""
    return build.sub(0, loop.var) if runs_down(loop) else loop.var


def loop_conditions(loop: ir.For) -> list[Expr] | None:
    """What holds of the variable in each iteration and nowhere else; None if the step varies."""
    var, step = loop.var, 1 if loop.step is None else build.int_value(loop.step)
    if not step:
        return None
    if step > 0:
        bounds = between(var, loop.start, loop.stop)
    else:
        bounds = [build.le(var, loop.start), build.lt(loop.stop, var)]
    on_step = build.eq(build.floormod(build.sub(var, loop.start), abs(step)), 0)
    return bounds if abs(step) == 1 else [*bounds, on_step]

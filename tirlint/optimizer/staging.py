"""The moves that recipes are made of: split an axis, pack an operand, give a sum its own buffer."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from tirlint import ir
from tirlint.ir import Expr, Op, build, trees
from tirlint.ir.build import ceil_div, round_up
from tirlint.optimizer import indexes
from tirlint.optimizer.stages import Axes, Axis, Stage, position, used_by, volume


def floor_power_of_two(most: int) -> int:
    return 1 << most.bit_length() - 1


def even_factor(axis: Axis, most: int, multiple: int = 1) -> int:
    """A factor of at most about `most` that leaves the last block nearly as large as the others."""
    most = max(most // multiple, 1) * multiple
    if not axis.is_static:
        return most
    return round_up(ceil_div(axis.size, ceil_div(axis.size, most)), multiple)


def split(stage: Stage, axis: Axis, factor: int) -> tuple[Stage, Axis, Axis]:
    """The stage over an outer and an inner axis in place of this one, and those two."""
    outer = axis.resized(build.floordiv(build.add(axis.stop, factor - 1), factor), "_0")
    inner = axis.resized(factor, "_1")
    return split_into(stage, axis, outer, inner), outer, inner


def split_into(stage: Stage, axis: Axis, outer: Axis, inner: Axis) -> Stage:
    if not (axis.is_static and axis.size % inner.size == 0):
        test = build.lt(axis.var, axis.stop)
        if axis in stage.spatial:
            stage = replace(stage, domain=(*stage.domain, test))
        else:
            stage = replace(stage, when=(*stage.when, test))
    return stage.over([axis], (outer, inner), {axis.var: position((outer, inner))})


def joined(stage: Stage, outer: Axis, inner: Axis) -> tuple[Stage, Axis]:
    """The stage over one axis in place of these two, whatever that does to its subscripts."""

    def on_both(test: Expr) -> Expr:
        """So that a tail still bounds the loop."""
        match indexes.bound_on(test, outer.var):
            case False, limit if limit is not None and not used_by(limit, [inner]):
                return build.lt(position((outer, inner)), build.mul(limit, inner.size))
        return test

    stage = replace(stage, when=tuple(map(on_both, stage.when)))
    both = outer.resized(build.mul(outer.stop, inner.stop))
    digits = build.floordiv(both.var, inner.size), build.floormod(both.var, inner.size)
    values = dict(zip((outer.var, inner.var), digits, strict=True))
    return stage.over((inner, outer), (both,), values), both


def at_first(tests: Iterable[Expr], axes: Iterable[Axis]) -> tuple[Expr, ...]:
    """The guards of tails at the first point of these axes: where one fails, so do all points."""
    first = {axis.var: build.const(0) for axis in axes}
    return tuple(indexes.substituted(test, first) for test in tests)


def scratch(name: str, dtype: ir.DType, layout: Sequence[Axis], scope: str = "global") -> ir.Load:
    """The cell at the axes' point, of a new row-major buffer with as few dimensions as can be."""
    rows: list[list[Axis]] = [[]]
    for axis in layout:
        if rows[-1] and not axis.is_static:
            rows.append([])
        rows[-1].append(axis)
    shape = tuple(build.product(axis.stop for axis in row) for row in rows)
    buffer = ir.Buffer(name, dtype, shape, ir.Origin.ALLOCATED, scope)
    return build.load(buffer, [position(row) for row in rows])


def packed(
    stage: Stage, operand: Expr, cell: ir.Load, axes: Axes, padded: Axes = ()
) -> tuple[Stage, Stage]:
    """A stage that copies the operand to `cell` along the axes, and this stage reading it there.

    Where a tail of the `padded` axes has no value, the copy has a zero.
    """
    known = trees.variables(operand, *(axis.stop for axis in axes)).keys() | {a.var for a in axes}
    others = [axis for axis in stage.axes if axis.var not in known]
    tests = [x for x in (*stage.domain, *stage.when) if not used_by(x, others)]
    tests = [x for x in tests if not known.isdisjoint(trees.variables(x))]
    tails = [test for test in tests if used_by(test, padded)]
    value = build.select(build.all_of(tails), operand, build.const(0, operand.dtype))
    copy = Stage.pointwise(axes, cell, value, (test for test in tests if test not in tails))
    return copy, stage.substituted({operand: cell})


def buffered(stage: Stage, cell: ir.Load) -> tuple[Stage, Stage]:
    """The reduction with its totals left at `cell`, and the stage that finishes them."""
    finish = Stage.pointwise(
        stage.spatial, stage.cell, stage.given(stage.result, cell), stage.domain
    )
    return replace(stage, cell=cell, result=stage.total), finish


def carried(stage: Stage, blocks: Axes) -> Stage:
    """One block of a `buffered` reduction, which goes on from where the block before it stopped."""
    several = [axis for axis in blocks if axis.size > 1 or not axis.is_static]
    is_first = build.all_of(build.eq(axis.var, 0) for axis in several)
    if trees.same(stage.start, stage.cell):
        return stage.inside(blocks)
    return replace(stage.inside(blocks), start=build.select(is_first, stage.start, stage.cell))


def factored(stage: Stage, axes: Axes, cell: ir.Load) -> tuple[Stage, Stage]:
    """A partial total at `cell` for each point of these reduced axes, and their combination.

    This is TVM's rfactor. It changes the order of the terms.
    """
    op, term = stage.required_term()
    identity = build.identity(op, term.dtype)
    assert identity is not None, "`may_reorder` lets only reductions through"
    nothing = build.const(identity, term.dtype)
    rest = tuple(axis for axis in stage.reduced if axis not in axes)
    partial = replace(
        stage, spatial=stage.spatial + axes, reduced=rest, cell=cell, start=nothing,
        result=stage.total,
    )  # fmt: skip
    step = ir.Binary(op, stage.total, cell, term.dtype)
    return partial, replace(stage, reduced=axes, step=step, when=())


def may_reorder(stage: Stage, *, fast_math: bool) -> bool:
    """A float maximum keeps its order even then, since a NaN can tell."""
    match stage.term():
        case Op.ADD, term if term.dtype.is_float:
            return fast_math
        case Op.ADD | Op.MAX | Op.MIN, term:
            return term.dtype.is_integer
    return False


def blocked(stage: Stage, axes: Axes, most: int, multiple: int = 1) -> tuple[Stage, Axes, Axes]:
    """The axes cut into runs of at most about `most` points, in row-major order.

    Returns the stage, the axes that number the runs, and those within a run, which are static.
    """
    if not axes:
        return stage, (), ()
    cut = len(axes) - 1
    while cut and axes[cut].is_static and volume(axes[cut:]) <= most:
        cut -= 1
    rest = axes[cut + 1 :]
    factor = even_factor(axes[cut], most // volume(rest), 1 if rest else multiple)
    if axes[cut].is_static and factor >= axes[cut].size:
        return stage, axes[:cut], axes[cut:]
    stage, outer, inner = split(stage, axes[cut], factor)
    return stage, (*axes[:cut], outer), (inner, *rest)

"""What a loop nest computes, with nothing left of how it was scheduled."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any

from tirlint import ir
from tirlint.arith import Facts
from tirlint.ir import Expr, build, trees
from tirlint.ir.evaluate import evaluate
from tirlint.optimizer import indexes
from tirlint.records import entity
from tirlint.transform.declined import Declined

TYPICAL_SIZE = 128
"""A symbolic size is planned at this value. The result is right at any other."""


def typical(extent: Expr) -> int:
    value = evaluate(extent, dict.fromkeys(trees.variables(extent), TYPICAL_SIZE))
    if value is None:
        raise Declined("a size is not made of plain symbols")
    return max(value, 1)


@entity
class Axis:
    """A variable that runs from 0 up to `stop`. It is int32, unless a symbolic size is wider."""

    var: ir.Var
    stop: Expr
    size: int  # The extent, or its typical value.

    @staticmethod
    def named(name: str, extent: int | Expr) -> Axis:
        stop = build.const(extent) if isinstance(extent, int) else indexes.normal(extent)
        return Axis(ir.Var(name, stop.dtype), stop, typical(stop))

    def resized(self, extent: int | Expr, suffix: str = "") -> Axis:
        return Axis.named(self.var.name + suffix, extent)

    @property
    def is_static(self) -> bool:
        return isinstance(self.stop, ir.Const)

    @property
    def least(self) -> int:
        """What the extent can be counted on to be."""
        return self.size if self.is_static else 1


Axes = tuple[Axis, ...]


def volume(axes: Iterable[Axis]) -> int:
    return prod(axis.size for axis in axes)


def position(axes: Sequence[Axis]) -> Expr:
    """The number of a point in row-major order."""
    strides = build.row_major([axis.stop for axis in axes])
    return build.total(map(build.mul, (axis.var for axis in axes), strides))


def facts_of(axes: Iterable[Axis]) -> Facts:
    facts = Facts()
    for axis in axes:
        facts = facts.with_range(axis.var, 0, axis.stop)
    return facts


def used_by(expr: Expr, axes: Iterable[Axis]) -> Axes:
    used = trees.variables(expr)
    return tuple(axis for axis in axes if axis.var in used)


def elements(buffer: ir.Buffer) -> int:
    return prod(map(typical, buffer.shape or ()))


def stride(access: ir.Load, axis: Axis) -> int | None:
    """In elements and at typical sizes, or None if it varies."""
    total = 0
    for index, row in zip(access.indices, build.row_major(access.buffer.shape or ()), strict=True):
        if (step := indexes.stride(index, axis.var)) is None:
            return None
        total += step and step * typical(row)
    return total


def running_total(dtype: ir.DType) -> Expr:
    """Stands for the accumulator. It is no variable, so that it is never taken for an index."""
    return ir.Call("total", (), dtype)


@entity
class Stage:
    """For each point of `spatial` at which `domain` holds, in any order:

        total = start
        for each point of `reduced` at which `when` holds, in row-major order:
            total = step
        cell = result

    Only `start` and `result` may read the output, and only at `cell`. A variable that is no axis
    is a symbol, or belongs to a loop around the stage.
    """

    spatial: Axes
    reduced: Axes
    cell: ir.Load
    total: Expr
    start: Expr
    step: Expr
    result: Expr
    domain: tuple[Expr, ...] = ()
    when: tuple[Expr, ...] = ()

    @staticmethod
    def pointwise(axes: Axes, cell: ir.Load, value: Expr, domain: Iterable[Expr] = ()) -> Stage:
        total = running_total(value.dtype)
        return Stage(axes, (), cell, total, value, total, total, tuple(domain))

    @property
    def output(self) -> ir.Buffer:
        return self.cell.buffer

    @property
    def axes(self) -> Axes:
        return self.spatial + self.reduced

    @property
    def values(self) -> tuple[Expr, ...]:
        return self.start, self.step, self.result

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return self.cell, *self.values, *self.domain, *self.when

    @property
    def loads(self) -> list[ir.Load]:
        return list(trees.find(ir.Load, *self.values))

    @property
    def is_pointwise(self) -> bool:
        return self.step is self.total

    @property
    def value(self) -> Expr:
        """What a stage with no reduced axes stores."""
        return self.given(self.result, self.given(self.step, self.start))

    def mapped(self, change: Callable[[Expr], Expr]) -> Stage:
        cell, (start, step, result) = change(self.cell), map(change, self.values)
        assert isinstance(cell, ir.Load)
        domain, when = tuple(map(change, self.domain)), tuple(map(change, self.when))
        return Stage(
            self.spatial, self.reduced, cell, self.total, start, step, result, domain, when
        )

    def substituted(self, values: Mapping[Any, Expr]) -> Stage:
        return self.mapped(lambda expr: indexes.substituted(expr, values))

    def over(self, old: Sequence[Axis], new: Axes, values: Mapping[ir.Var, Expr]) -> Stage:
        """With `new` axes where the first of `old` stood, and `values` for the old variables."""

        def swapped(axes: Axes) -> Axes:
            groups = (new if a is old[0] else () if a in old else (a,) for a in axes)
            return tuple(axis for group in groups for axis in group)

        moved = replace(self, spatial=swapped(self.spatial), reduced=swapped(self.reduced))
        return moved.substituted(values)

    def inside(self, outer: Sequence[Axis]) -> Stage:
        """What is left to do in one iteration of loops over some of the axes."""
        return self.over(outer, (), {}) if outer else self

    def given(self, expr: Expr, total: Expr) -> Expr:
        """`step` or `result`, with this value for the accumulator."""
        return trees.substitute(expr, {self.total: total})

    def term(self) -> tuple[ir.Op, Expr] | None:
        """The operator and the other operand, if a step is `total op term`."""
        if isinstance(self.step, ir.Binary):
            operands = self.step.left, self.step.right
            for total, term in (operands, operands[::-1]):
                if total is self.total and total not in trees.walk(term):
                    return self.step.op, term
        return None

    def required_term(self) -> tuple[ir.Op, Expr]:
        """For a recipe that was chosen because the step has a `term`."""
        if (found := self.term()) is None:
            raise Declined("its step no longer combines the total with one term")
        return found

    def in_output_order(self) -> Axes:
        """The spatial axes, from the longest stride in the output to the shortest."""
        return tuple(sorted(self.spatial, key=lambda axis: -abs(stride(self.cell, axis) or 0)))

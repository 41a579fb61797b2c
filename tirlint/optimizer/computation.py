"""What a loop nest computes, with nothing left of how it was scheduled."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from math import prod

from tirlint import ir
from tirlint.arith import Facts
from tirlint.ir import Expr, build, trees
from tirlint.ir.expressions import within


@dataclass(frozen=True, slots=True, eq=False)
class Axis:
    """An int32 variable that runs from 0 up to `extent`."""

    var: ir.Var
    extent: int

    @staticmethod
    def named(name: str, extent: int) -> Axis:
        return Axis(ir.Var(name, ir.INT32), extent)

    def resized(self, extent: int, suffix: str = "") -> Axis:
        return Axis.named(self.var.name + suffix, extent)


Axes = tuple[Axis, ...]


def volume(axes: Iterable[Axis]) -> int:
    return prod(axis.extent for axis in axes)


def position(axes: Axes) -> Expr:
    """The number of a point in row-major order."""
    return build.total(build.mul(a.var, volume(axes[at + 1 :])) for at, a in enumerate(axes))


def box(axes: Iterable[Axis]) -> list[Expr]:
    return [test for a in axes for test in within(a.var, a.extent)]


def facts_of(axes: Iterable[Axis]) -> Facts:
    facts = Facts()
    for axis in axes:
        facts = facts.with_range(axis.var, 0, axis.extent)
    return facts


def running_total(dtype: ir.DType) -> Expr:
    """Stands for the accumulator. It is no variable, so that it is never taken for an index."""
    return ir.Call("total", (), dtype)


@dataclass(frozen=True, slots=True)
class Computation:
    """For each point of `spatial`, in any order:

        total = start
        for each point of `reduced`, in row-major order:
            total = step
        output[cell] = result

    Every buffer is flat. Only `start` and `result` may read the output, and only at `cell`.
    """

    spatial: Axes
    reduced: Axes
    output: ir.Buffer
    cell: Expr
    total: Expr
    start: Expr
    step: Expr
    result: Expr

    @staticmethod
    def pointwise(axes: Axes, output: ir.Buffer, cell: Expr, value: Expr) -> Computation:
        total = running_total(value.dtype)
        return Computation(axes, (), output, cell, total, value, total, total)

    @property
    def axes(self) -> Axes:
        return self.spatial + self.reduced

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return self.cell, self.start, self.step, self.result

    @property
    def is_pointwise(self) -> bool:
        return self.step is self.total

    def mapped(self, change: Callable[[Expr], Expr]) -> Computation:
        cell, start, step, result = map(change, self.expressions)
        return replace(self, cell=cell, start=start, step=step, result=result)

    def substituted(self, values: Mapping[ir.Var, Expr]) -> Computation:
        return self.mapped(lambda expr: trees.substitute(expr, values))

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

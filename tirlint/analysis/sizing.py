"""A kernel with numbers for its symbolic sizes, so that a stride such as `i * n + j` is affine."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from tirlint import ir
from tirlint.analysis.cost.counts import DEFAULT_SIZE
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.witnesses import can_be_chosen
from tirlint.arith import Facts
from tirlint.ir import Op, build, trees
from tirlint.ir.expressions import own_expressions

ROUND_SIZE = 15_360
"""Nearly every tile divides it, as nearly none divides the default size."""


class Sizing:
    """Samples of a kernel, whose nodes keep their spans. Get it by `kernel.shared(Sizing)`.

    Only sizes get numbers: what a shape or a launch mentions, and no assertion constrains. A
    stride, an offset or any other scalar stays a symbol.
    """

    def __init__(self, kernel: Kernel) -> None:
        self._kernel, given = kernel, kernel.settings.sizes
        free = [x for x in kernel.symbols if x.dtype.is_index and x not in kernel.survey.binders]
        self._given = {symbol: given[symbol.name] for symbol in free if symbol.name in given}
        sizes = self._sizes() if free else {}
        self.assumed = [
            symbol
            for symbol in free
            if symbol in sizes and symbol not in self._given
            and not kernel.lacks_sizes(symbol) and can_be_chosen(kernel, symbol)
        ]  # fmt: skip

    def _sizes(self) -> dict[ir.Var, None]:
        function = self._kernel.function
        buffers = [*trees.buffers(function), *(x for x in function.params if type(x) is ir.Buffer)]
        launches = (loop.stop for loop in self._kernel.loops if loop.thread)
        return trees.variables(*(size for x in buffers for size in x.shape or ()), *launches)

    def may_overflow(self, expr: ir.Expr, facts: Facts) -> bool:
        """Whether a new step may leave int32 by way of a scalar that is no size.

        Sizes are taken to be far from the type's ends. Any other scalar may be right there, as the
        greatest int32 is where it stands for "no limit".
        """
        steps = trees.find(ir.Binary, self._kernel.expand(expr))
        return any(
            not trees.variables(step).keys() <= self._moderate
            and not ir.INT32.holds(*facts.bounds(step))
            and trees.key(step) not in self._old_steps
            for step in steps
            if step.dtype == ir.INT32 and step.op in (Op.ADD, Op.SUB, Op.MUL)
        )

    @cached_property
    def _moderate(self) -> set[ir.Var]:
        """The sizes, the loops' variables, and what makes a loop as long as it likes."""
        kernel = self._kernel
        counters = {loop.var for loop in kernel.loops}
        lengths = (
            stop
            for stop in (kernel.expand(loop.stop) for loop in kernel.loops)
            if kernel.rough_bounds(stop)[1] > ROUND_SIZE
            and not trees.mentions(stop, counters)
            and not any(x.op is Op.MIN for x in trees.find(ir.Binary, stop))
        )
        return {*self._sizes(), *counters, *trees.variables(*lengths)}

    @cached_property
    def _old_steps(self) -> set[object]:
        kernel = self._kernel
        exprs = (kernel.expand(x) for site in kernel.sites for x in own_expressions(site.stmt))
        return set(map(trees.key, trees.find(ir.Binary, *exprs)))

    @cached_property
    def typical(self) -> Kernel:
        """All at the default size. It is the kernel itself, if that has no symbolic size."""
        return self._with(dict.fromkeys(self.assumed, DEFAULT_SIZE))

    @cached_property
    def round(self) -> Kernel:
        """With no tails, and no two sizes equal."""
        values = {symbol: ROUND_SIZE * place for place, symbol in enumerate(self.assumed, 1)}
        return self._with(values) if values else self.typical

    @cached_property
    def small(self) -> Kernel:
        """With sizes below any tile's, and in the other order."""
        values = {symbol: size for size, symbol in enumerate(reversed(self.assumed), 2)}
        return self._with(values) if values else self.typical

    def _with(self, values: Mapping[ir.Var, int]) -> Kernel:
        if not (values := {**self._given, **values}):
            return self._kernel
        numbers = {x: build.const(size, x.dtype) for x, size in values.items()}
        return self._kernel.rewritten(with_values(self._kernel.function, numbers))


def with_values(function: ir.Function, values: Mapping[ir.Var, Any]) -> ir.Function:
    """It no longer takes these symbols."""
    function = replace(function, params=tuple(x for x in function.params if x not in values))
    function = trees.transform(trees.rebind(function, values), _folded)
    buffers = [*trees.buffers(function), *(x for x in function.params if type(x) is ir.Buffer)]
    buffers += [buffer.storage for buffer in buffers]
    return trees.rebind(function, {x: _with_folded_layout(x) for x in buffers if x.shape})


def _folded(node: ir.Node) -> ir.Node:
    match node:
        case ir.Binary(op, ir.Const() as left, ir.Const() as right) if left.dtype.is_index:
            return build.binary(op, left, right)
        case ir.Cast(ir.Const() as value, dtype) if value.dtype.is_index and dtype.is_index:
            return build.cast(value, dtype)
    return node


def _with_folded_layout(buffer: ir.Buffer) -> ir.Buffer:
    def folded(exprs: tuple[ir.Expr, ...] | None) -> tuple[ir.Expr, ...] | None:
        return exprs and tuple(trees.transform(expr, _folded) for expr in exprs)

    return replace(buffer, shape=folded(buffer.shape), strides=folded(buffer.strides))

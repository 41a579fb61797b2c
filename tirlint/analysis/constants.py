"""Where TVM's constant folder, which takes floats for numbers, would lose a NaN or give up."""

from __future__ import annotations

import operator
from collections.abc import Callable
from math import isfinite

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.ir import Expr, Op, build, trees
from tirlint.ir.expressions import own_expressions
from tirlint.source import Span

_OPERATIONS: dict[Op, Callable[..., float]] = {
    op: build.INTEGER_OPS[op] for op in (Op.ADD, Op.SUB, Op.MUL, Op.MIN, Op.MAX, *ir.COMPARISONS)
}
_DIVISIONS = {Op.DIV: operator.truediv, Op.FLOORDIV: operator.floordiv, Op.FLOORMOD: operator.mod}
_LARGEST_HALF = 65504
_REFUSED = "TVM would refuse a constant that is left, such as the zero in `x / 0.0`"
_LOSSY = "TVM would fold what is left, such as `x * 0.0`, and lose a NaN"


def wrong_folds(kernel: Kernel) -> set[tuple[Span | None, str]]:
    """Each place, with what TVM would do there."""
    constants = _Constants(kernel)
    tests = {_REFUSED: constants.is_refused, _LOSSY: constants.is_lossy}
    return {(x.span, what) for x in constants.nodes for what, test in tests.items() if test(x)}


class _Constants:
    """What TVM takes for a constant, once lets are put in and `unroll` loops are unrolled."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._values: dict[ir.Node | None, float] = {}
        self.nodes: list[ir.Node] = []
        for site in kernel.sites:
            nodes = list(trees.walk(*own_expressions(site.stmt)))
            for node in reversed(nodes):
                if (value := self._value(node)) is not None:
                    self._values[node] = value
            self.nodes += site.stmt, *nodes

    def _value(self, node: ir.Node) -> float | None:
        values = self._values
        match node:
            case ir.Const(value) if abs(value) < 2**1023:
                return float(value)
            case ir.Var():
                return values.get(self._kernel.value_of(node))
            case ir.Cast(value) | ir.Broadcast(value) if value in values:
                whole = node.dtype.is_integer and isfinite(values[value])
                return float(int(values[value])) if whole else values[value]
            case ir.Binary(op, left, right) if left in values and right in values:
                operation = _OPERATIONS.get(op) or (_DIVISIONS.get(op) if values[right] else None)
                return float(operation(values[left], values[right])) if operation else None
            case ir.Select(condition, then, otherwise) if condition in values:
                return values.get(then if values[condition] else otherwise)
            case ir.Select(condition, then, otherwise):
                may_be_zero = 0 in (values.get(then), values.get(otherwise))
                return 0.0 if may_be_zero and self._is_unrolled(condition) else None
        return None

    def _is_unrolled(self, condition: Expr) -> bool:
        kernel, test = self._kernel, self._kernel.expand(condition)
        unrolled = {loop.var for loop in kernel.loops if loop.kind is ir.LoopKind.UNROLLED}
        return kernel.is_static(test) and trees.variables(test).keys() <= unrolled

    def is_lossy(self, node: ir.Node) -> bool:
        """`x * 0.0`, `0.0 / x`, `x - x`, `x == x`, and a float test that TVM would turn round."""
        values = self._values
        match node:
            case ir.Binary(op, left, right) if left.dtype.is_float:
                if op in (Op.SUB, Op.EQ):
                    return left not in values and trees.same(left, right)
                pairs = {Op.MUL: ((left, right), (right, left)), Op.DIV: ((left, right),)}
                return any(values.get(a) == 0 and b not in values for a, b in pairs.get(op, ()))
            case ir.Not(test) | ir.If(test, ()):
                return any(part.left.dtype.is_float for part in trees.find(ir.Binary, test))
        return False

    def is_refused(self, node: ir.Node) -> bool:
        """A division by zero, even of floats, and a cast to a type that is too narrow."""
        values = self._values
        match node:
            case ir.Binary(op, _, right) if op is Op.DIV or op in ir.DIVMODS:
                return values.get(right) == 0
            case ir.Cast(_, dtype) if node in values and isfinite(value := values[node]):
                if dtype.is_integer:
                    return not dtype.limits[0] <= value <= dtype.limits[1]
                return str(dtype.element) == "float16" and abs(value) > _LARGEST_HALF
        return False

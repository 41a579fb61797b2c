"""Where TVM's simplifier, which takes floats for numbers, would lose an infinity or a NaN."""

from __future__ import annotations

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.terms import bare, is_zero, literal
from tirlint.ir import Expr, Op, trees
from tirlint.source import Span


def lossy_folds(kernel: Kernel) -> set[Span | None]:
    """`x * 0.0`, `0.0 / x`, `x - x`, `x == x`, and a float test that TVM would turn round."""
    return {node.span for node in trees.walk(kernel.function) if _is_lossy(kernel, node)}


def _is_lossy(kernel: Kernel, node: ir.Node) -> bool:
    match node:
        case ir.Binary(op, left, right) if left.dtype.is_float:
            if op in (Op.SUB, Op.EQ):
                return literal(left) is None and trees.same(left, right)
            pairs = {Op.MUL: ((left, right), (right, left)), Op.DIV: ((left, right),)}.get(op, ())
            return any(_becomes_zero(kernel, one) and not literal(other) for one, other in pairs)
        case ir.Not(test) | ir.If(test, ()):
            return any(part.left.dtype.is_float for part in trees.find(ir.Binary, test))
    return False


def _becomes_zero(kernel: Kernel, value: Expr) -> bool:
    """Once lets are put in and `unroll` loops are unrolled."""
    match bare(value):
        case ir.Var() as var if (bound := kernel.value_of(var)) is not None:
            return _becomes_zero(kernel, bound)
        case ir.Select(condition, then, otherwise):
            test = kernel.expand(condition)
            unrolled = (loop.var for loop in kernel.loops if loop.kind is ir.LoopKind.UNROLLED)
            settled = kernel.is_static(test) and trees.variables(test).keys() <= set(unrolled)
            return settled and (_becomes_zero(kernel, then) or _becomes_zero(kernel, otherwise))
    return is_zero(value)

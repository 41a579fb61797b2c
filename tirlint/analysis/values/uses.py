"""Which variables and storages an expression reads, and how much of each variable it keeps."""

from __future__ import annotations

from math import gcd
from typing import NamedTuple

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.structure import memoized
from tirlint.ir import Expr, build, trees

Name = ir.Var | ir.Buffer


class Use(NamedTuple):
    """`grain` is the steps of a variable for which the value stays the same.

    That is `c` if it stands only in `i // c`, and else 1. What is not used at all has grain 0.
    """

    grain: int
    high: bool  # It stands somewhere outside all remainders, which drop its high digits.
    low: bool  # It stands somewhere outside all quotients, which drop its low digits.

    def __or__(self, other: Use) -> Use:
        return Use(gcd(self.grain, other.grain), self.high or other.high, self.low or other.low)


UNUSED, WHOLE = Use(0, False, False), Use(1, True, True)


class Uses:
    """Get it by `kernel.shared(Uses)`. It sees through the lets of indexes."""

    def __init__(self, kernel: Kernel) -> None:
        self._values = kernel.survey.transparent

    @memoized
    def of(self, expr: Expr) -> dict[Name, Use]:
        found: dict[Name, Use] = {}
        stack: list[tuple[ir.Node, Use]] = [(expr, WHOLE)]
        while stack:
            node, use = stack.pop()
            if type(node) is ir.Binary:
                if node.op in ir.QUOTIENTS:
                    by = build.int_value(node.right) if type(node.left) is ir.Var else None
                    stack += (node.left, Use(by or 1, use.high, False)), (node.right, WHOLE)
                elif node.op in ir.REMAINDERS:
                    stack += (node.left, Use(1, False, use.low)), (node.right, WHOLE)
                else:
                    stack += (node.left, use), (node.right, use)
            elif type(node) is ir.Var:
                value = self._values.get(node)
                if value is None:
                    found[node] = found[node] | use if node in found else use
                elif type(value) is ir.Var:
                    stack.append((value, use))
                else:
                    for name, (grain, high, low) in self.of(value).items():
                        inner = Use(grain, high and use.high, low and use.low)
                        found[name] = found[name] | inner if name in found else inner
            elif type(node) is not ir.Const:
                below = trees.children(node)
                if type(node) is ir.Load:
                    found[node.buffer.storage] = WHOLE
                    below += trees.layout(node.buffer) if node.buffer.base else ()
                stack += [(child, use) for child in below]
        return found

    def use_of(self, var: ir.Var, exprs: tuple[Expr, ...]) -> Use:
        use = UNUSED
        for expr in exprs:
            if (use := use | self.of(expr).get(var, UNUSED)) == WHOLE:
                break
        return use

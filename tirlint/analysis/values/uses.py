"""Which variables and storages an expression reads, and how much of each variable it keeps."""

from __future__ import annotations

from math import gcd, lcm
from typing import NamedTuple

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.structure import memoized
from tirlint.ir import Expr, build, trees

Name = ir.Var | ir.Buffer

_POLYNOMIAL = (ir.Op.ADD, ir.Op.SUB, ir.Op.MUL)


class Use(NamedTuple):
    """How a value moves with a variable."""

    grain: int  # The steps for which it stays the same: `c` for `i // c`, and 0 if it is unused.
    period: int  # The steps after which it comes back: `c` for `i % c`, and 0 if it never does.
    low: bool  # Whether the variable stands somewhere outside all quotients.

    def __or__(self, other: Use) -> Use:
        return Use(
            gcd(self.grain, other.grain), lcm(self.period, other.period), self.low or other.low
        )


UNUSED, WHOLE = Use(0, 1, False), Use(1, 0, True)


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
                if node.op in ir.DIVMODS:
                    stack += (node.left, _of_dividend(node, use)), (node.right, WHOLE)
                else:
                    if use.period and node.op not in _POLYNOMIAL:
                        use = use._replace(period=0)
                    stack += (node.left, use), (node.right, use)
            elif type(node) is ir.Var:
                value = self._values.get(node)
                if value is None:
                    found[node] = found[node] | use if node in found else use
                elif type(value) is ir.Var:
                    stack.append((value, use))
                else:
                    for name, (grain, period, low) in self.of(value).items():
                        inner = Use(grain, period, low and use.low)
                        found[name] = found[name] | inner if name in found else inner
            elif type(node) is not ir.Const:
                below = trees.children(node)
                if type(node) is ir.Load:
                    found[node.buffer.storage] = WHOLE
                    below += trees.layout(node.buffer) if node.buffer.base else ()
                use = use._replace(period=0) if use.period else use
                stack += [(child, use) for child in below]
        return found

    def use_of(self, var: ir.Var, exprs: tuple[Expr, ...]) -> Use:
        use = UNUSED
        for expr in exprs:
            if (found := self.of(expr).get(var)) == WHOLE:
                return WHOLE
            use = use | found if found else use
        return use


def _of_dividend(division: ir.Binary, use: Use) -> Use:
    by = abs(build.int_value(division.right) or 0)
    if division.op in ir.REMAINDERS:
        return Use(1, by, use.low)
    return Use(by if by and type(division.left) is ir.Var else 1, use.period * by, False)

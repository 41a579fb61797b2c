"""Respell a guard's remainder over the dividend that its neighbours compute anyway.

With `F = x * s + rest` and `0 <= rest < s`:

    c <= x % m                    ->    c * s <= F % (m * s)
    c <= x % m * s + rest         ->    c <= F % (m * s)

No div/mod is saved, but both then share one remainder and need no sum of their own. That pays on
a GPU, where each thread computes everything. In a CPU's loops, `x % m` could be hoisted instead.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from tirlint import ir
from tirlint.analysis.indexes import Index
from tirlint.ir import Expr, Op, build, trees


def _remainders(*roots: Expr) -> list[ir.Binary]:
    found = trees.find(ir.Binary, *roots)
    return [node for node in found if node.op is Op.FLOORMOD and build.int_value(node.right)]


def dividends(exprs: Iterable[Expr]) -> list[Expr]:
    """The distinct sums that these take a remainder of."""
    lefts = (node.left for node in _remainders(*exprs))
    sums = (left for left in lefts if isinstance(left, ir.Binary) and not _remainders(left))
    return list({trees.key(dividend): dividend for dividend in sums}.values())


def over_common_dividend(index: Index, guard: Expr, known: list[Expr]) -> Expr:
    """`guard`, which is to stand at `index`, with each test that can be so respelled."""
    if not (known and index.is_guard and index.site.on_gpu) or index.site.block:
        return guard
    in_scope = {loop.var for loop in index.site.loops}
    usable = [dividend for dividend in known if trees.variables(dividend).keys() <= in_scope]

    def respelled(node: ir.Node) -> ir.Node:
        match node:
            case ir.Binary(Op.LE, ir.Const(bound), side):
                if wider := _widened(index, side, int(bound), usable):
                    return replace(node, left=wider[1], right=wider[0])
            case ir.Binary(Op.LT, side, ir.Const(bound)):
                if wider := _widened(index, side, int(bound), usable):
                    return replace(node, left=wider[0], right=wider[1])
        return node

    return trees.transform(guard, respelled)


def _widened(index: Index, side: Expr, bound: int, known: list[Expr]) -> tuple[Expr, Expr] | None:
    """The two sides of an equal test, the remainder first."""
    match _remainders(side):
        case [ir.Binary(_, ir.Var() as x, ir.Const(modulus)) as remainder] if side.dtype.is_index:
            facts = index.facts
        case _:
            return None
    for dividend in known:
        scale = facts.linear(dividend).coefficient(x) if dividend.dtype == side.dtype else 0
        if scale < 2 or not 0 <= bound <= modulus * scale <= side.dtype.limits[1]:
            continue
        low, high = facts.bounds(build.sub(dividend, build.mul(x, scale)))
        if low < 0 or high >= scale or not facts.fits(dividend).proved:
            continue
        wide = build.floormod(dividend, int(modulus) * scale)
        if side is remainder and bound <= modulus:
            return wide, build.const(bound * scale, side.dtype)
        if facts.equal(side, wide).proved:
            return wide, build.const(bound, side.dtype)
    return None

"""Make a test of a loop's variable the loop's bound.

for i in range(200):        ->    for i in range(T.min(n, 200)):
    if i < n: a(i)                    a(i)
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.values.bounds import Bound
from tirlint.analysis.values.regions import Regions
from tirlint.ir import Expr, Op, build, trees
from tirlint.ir.threads import is_shared
from tirlint.proof.driver import Rewrite
from tirlint.proof.narrowing import Narrows, Numbers, require_safe_bounds, require_steady
from tirlint.transform.conditions import without_tests
from tirlint.transform.declined import Declined, require


def obstacle(kernel: Kernel, loop: ir.For, bounds: Sequence[Bound]) -> Declined | None:
    site, limits = kernel.site(loop), [bound.limit.expr(bound.dtype) for bound in bounds]
    try:
        require(not loop.annotations, "the loop's annotations may need its bounds as they are")
        threads = any(inner.thread for inner in trees.find(ir.For, loop))
        if threads or any(map(is_shared, kernel.written_in(site))):
            alike = all(kernel.shared(Regions).is_uniform(limit, site) for limit in limits)
            require(alike, "TVM may put a barrier in the loop, which threads would leave apart")
        require_safe_bounds(kernel, loop, *limits)
        require_steady(kernel, loop, *limits)
        narrowed(kernel, loop, bounds)
    except Declined as declined:
        return declined
    return None


def narrow(kernel: Kernel, loop: ir.For, bounds: Sequence[Bound]) -> Rewrite:
    tests = {test for bound in bounds for test in bound.tests}
    start, stop = narrowed(kernel, loop, bounds)
    new = replace(without_tests(loop, tests), start=start, stop=stop)
    return Rewrite(
        {loop: new}, [Narrows(loop, tests)], f"made a test the bound of `{loop.var.name}`"
    )


def narrowed(kernel: Kernel, loop: ir.For, bounds: Sequence[Bound]) -> tuple[Expr, Expr]:
    """The new start and stop."""
    clamp = _Clamp(kernel, loop)
    start, stop = loop.start, loop.stop
    for bound in bounds:
        if bound.op in (Op.LT, Op.LE, Op.EQ):
            stop = clamp.end(Op.MIN, stop, bound, closed=bound.op is not Op.LT)
    for bound in bounds:
        if bound.op in (Op.GT, Op.GE, Op.EQ):
            start = clamp.end(Op.MAX, start, bound, closed=bound.op is Op.GT)
    if not clamp.fits(build.sub(stop, start), build.sub(loop.stop, loop.start)):
        stop = build.maximum(stop, loop.start)
    return start, stop


class _Clamp:
    def __init__(self, kernel: Kernel, loop: ir.For) -> None:
        self._kernel, self._loop, self._numbers = kernel, loop, Numbers(kernel, loop)

    def fits(self, new: Expr, old: Expr) -> bool:
        was, now = self._numbers.of(old), self._numbers.of(new)
        return self._numbers.facts.no_new_overflow(was, now).proved

    def _is_at_most(self, first: Expr, second: Expr) -> bool:
        goal = self._numbers.of(build.le(first, second))
        return self._numbers.facts.prove(goal).proved

    def _limited(self, op: Op, value: Expr, old: Expr) -> Expr:
        """The `min` or the `max`, spelled only if either could be the result."""
        for one, other in ((value, old), (old, value)):
            if self._is_at_most(*((one, other) if op is Op.MIN else (other, one))):
                return one
        return build.binary(op, value, old)

    def end(self, op: Op, old: Expr, bound: Bound, *, closed: bool) -> Expr:
        """The least `i` with `limit <= step * i`, or `<` if closed, unless `old` is tighter."""
        loop, step = self._loop, bound.step
        offset = step - 1 + closed
        plain = self._limited(
            op, self._quotient((bound.limit + offset).expr(bound.dtype), step), old
        )
        if plain.dtype == old.dtype and self.fits(plain, old):
            return trees.clone(plain)
        # A limit may be so far out that adding to it overflows, so it is brought in first.
        constant, moving = bound.limit.constant, bound.limit + -bound.limit.constant
        inside = moving.expr(bound.dtype)
        for way, end in ((Op.MIN, loop.stop), (Op.MAX, loop.start)):
            edge = build.sub(build.mul(build.cast(end, inside.dtype), step), constant + closed)
            inside = self._limited(way, inside, edge)
        value = self._quotient(build.add(inside, constant + offset), step)
        result = self._limited(op, build.cast(value, old.dtype), old)
        require(self.fits(result, old), "the new bound may overflow")
        return trees.clone(result)

    def _quotient(self, dividend: Expr, step: int) -> Expr:
        division = self._kernel.function.division
        if step > 1 and division is ir.Division.TRUNCATING:
            require(self._is_at_most(build.const(0), dividend), "the bound may be negative")
        return build.binary(division.value[0], dividend, step)

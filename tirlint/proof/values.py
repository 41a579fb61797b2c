"""Whether two expressions have the same value at a statement, given the same memory."""

from __future__ import annotations

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Site, same_threads
from tirlint.arith import sets
from tirlint.ir import Expr, build, trees
from tirlint.ir.expressions import is_arithmetic, label_of


class ValueMatcher:
    """Indexes are compared by proof, and all else by structure. Expand both sides first."""

    def __init__(self, kernel: Kernel, site: Site) -> None:
        self._facts, self._aliases = site.facts, same_threads(site)
        self._domain = kernel.polyhedra.domain(site).conditions

    def holds(self, goal: Expr, given: tuple[Expr, ...] = ()) -> bool:
        if self._facts.assuming(build.all_of(given)).prove(goal).proved:
            return True
        *assumed, goal = (trees.substitute(test, self._aliases) for test in (*given, goal))
        inward = {first: again for again, first in self._aliases.items()}
        if inward and not given and self._facts.prove(trees.substitute(goal, inward)).proved:
            return True
        return sets.holds([*self._domain, *assumed], goal).proved

    def same(self, old: ir.Node, new: ir.Node, given: tuple[Expr, ...] = ()) -> bool:
        if trees.same(old, new):
            return True
        if isinstance(old, Expr) and isinstance(new, Expr):
            if is_arithmetic(old) and is_arithmetic(new):
                return self.holds(_equal(old, new), given)
            if isinstance(old, ir.Select) and is_arithmetic(old.condition):
                return self._same_choice(old, new, given)
        if type(old) is ir.Var or label_of(old) != label_of(new):
            return False
        olds, news = trees.children(old), trees.children(new)
        pairs = zip(olds, news, strict=True)
        return len(olds) == len(news) > 0 and all(self.same(a, b, given) for a, b in pairs)

    def _same_choice(self, old: ir.Select, new: Expr, given: tuple[Expr, ...]) -> bool:
        if self.holds(old.condition, given):
            return self.same(old.then, new, given)
        if not (isinstance(new, ir.Select) and new.lazy == old.lazy):
            return False
        taken = (old.condition,) if old.lazy else ()
        skipped = tuple(map(build.negate, taken))
        return (
            self.same(old.condition, new.condition, given)
            and self.same(old.then, new.then, given + taken)
            and self.same(old.otherwise, new.otherwise, given + skipped)
        )


def _equal(a: Expr, b: Expr) -> Expr:
    if a.dtype != ir.BOOL:
        return build.eq(a, b)
    return build.all_of(build.any_of([build.negate(x), y]) for x, y in ((a, b), (b, a)))

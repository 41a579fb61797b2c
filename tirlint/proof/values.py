"""What an expression gives at a statement: the value of another, and no new fault."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import field

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Site, same_threads
from tirlint.analysis.sizing import Sizing
from tirlint.analysis.witnesses import is_surely_evaluated
from tirlint.arith import Facts, sets
from tirlint.ir import Expr, Op, build, calls, trees
from tirlint.ir.expressions import (
    doubtful_divisions,
    equality,
    is_arithmetic,
    label_of,
    own_expressions,
    reads_memory,
)
from tirlint.records import record
from tirlint.transform.declined import require


def holds(condition: Expr, facts: Facts) -> bool:
    """A part that reads memory could be anything, and one that acts must still be evaluated."""
    if not reads_memory(condition):
        return facts.prove(condition).proved
    if calls.may_act(condition):
        return False
    match build.unhinted(condition):
        case ir.Binary(Op.OR, left, right):
            return holds(left, facts) or holds(right, facts)
        case ir.Not(ir.Binary(Op.AND, left, right)):
            return holds(build.negate(left), facts) or holds(build.negate(right), facts)
    return False


@record
class ValueMatcher:
    """Indexes are compared by proof, and all else by structure. The new may lack decided tests."""

    facts: Facts
    domain: tuple[Expr, ...] | None = None  # For isl, which is asked where the facts fall short.
    aliases: Mapping[ir.Var, ir.Var] = field(default_factory=dict)  # See `same_threads`.

    @staticmethod
    def at(kernel: Kernel, site: Site) -> ValueMatcher:
        """For expressions that have been expanded."""
        domain = kernel.polyhedra.domain(site).conditions
        return ValueMatcher(site.facts, domain, same_threads(site))

    def assuming(self, test: Expr) -> ValueMatcher:
        """As in the facts, a part that reads memory or calls may not hold when tested again."""
        stable = filter(is_arithmetic, build.conjuncts(test))
        domain = None if self.domain is None else (*self.domain, *stable)
        return ValueMatcher(self.facts.assuming(test), domain, self.aliases)

    def holds(self, goal: Expr) -> bool:
        return holds(goal, self.facts) or self._holds_in_domain(goal)

    def _holds_in_domain(self, goal: Expr) -> bool:
        if self.domain is None or not is_arithmetic(goal):
            return False
        *known, goal = (trees.substitute(test, self.aliases) for test in (*self.domain, goal))
        inward = {first: again for again, first in self.aliases.items()}
        if inward and self.facts.prove(trees.substitute(goal, inward)).proved:
            return True
        return sets.holds(known, goal).proved

    def same(self, old: ir.Node, new: ir.Node) -> bool:
        """Of two expressions, or of two statements with no body."""
        return (
            trees.same(old, new)
            or (isinstance(old, Expr) and isinstance(new, Expr) and self._equal(old, new))
            or self._same_parts(old, new)
            or any(self.same(rest, new) for rest in self._without_decided_test(old))
        )

    def _equal(self, old: Expr, new: Expr) -> bool:
        if not (_is_exact(old) and _is_exact(new)):
            return False
        indexes = old.dtype.is_index and new.dtype.is_index and old.dtype.lanes == new.dtype.lanes
        return (indexes or old.dtype == new.dtype) and (
            self.facts.equal(old, new).proved or self._holds_in_domain(equality(old, new))
        )

    def _same_parts(self, old: ir.Node, new: ir.Node) -> bool:
        if isinstance(old, ir.LetIn) and isinstance(new, ir.LetIn):
            body = trees.substitute(new.body, {new.var: old.var})
            return self.same(old.value, new.value) and self.same(old.body, body)
        olds, news = trees.children(old), trees.children(new)
        if not (len(olds) == len(news) > 0 and label_of(old) == label_of(new)):
            return False
        places = [self] * len(olds)
        if isinstance(old, ir.Select) and old.lazy:
            places[1:] = map(self.assuming, (old.condition, build.negate(old.condition)))
        return all(map(ValueMatcher.same, places, olds, news))

    def _without_decided_test(self, old: ir.Node) -> Iterator[Expr]:
        match old:
            case ir.Select(condition, then, otherwise) if old.lazy or not calls.may_act(old):
                rests = (condition, then), (build.negate(condition), otherwise)
            case ir.Binary(Op.AND, left, right):
                rests = (right, left), (left, right)
            case ir.Binary(Op.OR, left, right):
                rests = (build.negate(right), left), (build.negate(left), right)
            case _:
                return
        yield from (rest for test, rest in rests if self.holds(test))


def _is_exact(expr: Expr) -> bool:
    """Whether variables alone decide it, by integer arithmetic."""
    nodes = trees.walk(expr)
    return not (reads_memory(expr) or any(isinstance(n, Expr) and n.dtype.is_float for n in nodes))


def require_safe(kernel: Kernel, site: Site, facts: Facts, *exprs: Expr) -> None:
    """Of new bounds and tests, which are evaluated ahead of the statement."""
    require_safe_divisors(kernel, site, facts, *exprs)
    overflows = (kernel.shared(Sizing).may_overflow(expr, facts) for expr in exprs)
    require(not any(overflows), "a new bound or test may overflow")


def require_safe_divisors(kernel: Kernel, site: Site, facts: Facts, *exprs: Expr) -> None:
    """That they, evaluated ahead of the statement, divide by zero only where the kernel did."""
    for division in doubtful_divisions(*exprs):
        divisor = kernel.expand(division.right)
        first = site.number if reads_memory(divisor) else 0  # An earlier load may have differed.
        old = (
            (node, other)
            for other in kernel.sites[first : site.last + 1]
            for node in doubtful_divisions(*own_expressions(other.stmt))
            if trees.same(kernel.expand(node.right), divisor)
        )
        require(
            holds(build.ne(divisor, 0), facts)
            or any(is_surely_evaluated(kernel, node, other, site) for node, other in old),
            "it would divide ahead of the loop, where the divisor may be zero",
        )

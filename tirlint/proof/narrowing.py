"""The claim that a loop's new bounds do the work of some tests inside it."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.values.bounds import before_loop, work_in
from tirlint.analysis.witnesses import is_surely_evaluated
from tirlint.arith import Facts
from tirlint.arith.verdict import PROVED, Verdict
from tirlint.ir import Expr, build, trees
from tirlint.ir.expressions import all_within, between, reads_memory
from tirlint.proof.values import require_safe_divisors
from tirlint.records import record
from tirlint.transform.conditions import without_tests
from tirlint.transform.declined import Declined, require


@record
class Narrows:
    """The new loop has the old one's iterations that pass the tests, and the others did nothing."""

    node: ir.For
    tests: Collection[Expr]  # Conjuncts of guards in the old loop.

    def prove(self, old: Kernel, new: Kernel, found: trees.Replacement) -> Verdict:
        loop = self.node
        if not isinstance(found, ir.For):
            raise Declined("the loop would be lost")
        expected = replace(without_tests(loop, self.tests), start=found.start, stop=found.stop)
        require(trees.same(expected, found), "a statement would change")
        require(loop.kind is ir.LoopKind.SERIAL and loop.step is None, "the loop is not plain")
        numbers = Numbers(old, loop)
        tests = [numbers.of(test) for test in self.tests]
        for site in work_in(old, loop):
            parts = (part for guard in site.guards for part in build.conjuncts(guard.condition))
            around = build.all_of(numbers.of(part) for part in parts if part in self.tests)
            passed = all(numbers.facts.assuming(around).prove(test).proved for test in tests)
            require(passed, "some of the loop's work is not under the test")
        start, stop, first, end = map(
            numbers.bound, (loop.start, loop.stop, found.start, found.stop)
        )
        ran, runs = (
            [*between(loop.var, start, stop), *tests],
            between(loop.var, first, end),
        )
        for known, goals in ((ran, runs), (runs, ran)):
            facts = numbers.facts.assuming(build.all_of(known))
            require(all(facts.prove(goal).proved for goal in goals), "other iterations would run")
        for was, now in (
            (start, first),
            (stop, end),
            (build.sub(stop, start), build.sub(end, first)),
        ):
            require(numbers.facts.no_new_overflow(was, now).proved, "the new bound may overflow")
        require_safe_bounds(old, loop, found.start, found.stop)
        require_steady(old, loop, *(before_loop(old, loop, x) or x for x in self.tests))
        return PROVED


class Numbers:
    """Expressions in a loop, with a name for each loaded value, so that proofs can speak of it."""

    def __init__(self, kernel: Kernel, loop: ir.For) -> None:
        self._kernel, self._loop = kernel, loop
        self._names: dict[object, ir.Var] = {}
        self.facts: Facts = kernel.site(loop).facts

    def of(self, expr: Expr) -> Expr:
        if (value := before_loop(self._kernel, self._loop, expr)) is None:
            raise Declined("the bound may change in the loop")
        return self._named(value)

    def bound(self, expr: Expr) -> Expr:
        """Of a bound, which can use only what is in scope before the loop."""
        region, binders = self._kernel.site(self._loop), self._kernel.survey.binders
        inner = (x in binders and region.contains(binders[x][0]) for x in trees.variables(expr))
        require(not any(inner), "a variable would be used where it is not bound")
        return self.of(expr)

    def _named(self, expr: Expr) -> Expr:
        expr, names = self._kernel.expand(expr), {}
        for node in trees.walk(expr):
            if isinstance(node, ir.Var) and (value := self._kernel.value_of(node)) is not None:
                self._name(node, node, value)
            elif isinstance(node, ir.Load | ir.Call) and self._is_loaded(node):
                names[node] = self._name(trees.key(node), ir.Var("loaded", node.dtype), node)
        return trees.substitute(expr, names)

    def _is_loaded(self, expr: Expr) -> bool:
        return reads_memory(expr) and not trees.mentions(expr, [self._loop.var])

    def _name(self, key: object, var: ir.Var, value: Expr) -> ir.Var:
        """The facts keep the range of a value that reads memory."""
        if key not in self._names:
            self._names[key] = var
            self.facts = self.facts.with_let(var, value) if reads_memory(value) else self.facts
        return self._names[key]


def require_steady(kernel: Kernel, loop: ir.For, *limits: Expr) -> None:
    """That the loop writes what they and its own bounds load under no other name either."""
    sources = trees.buffers(loop.start, loop.stop, *limits)
    written = any(kernel.effects.may_write(x.storage, kernel.site(loop)) for x in sources)
    require(not written, "the bound may change in the loop, through a buffer that overlaps")


def require_safe_bounds(kernel: Kernel, loop: ir.For, *bounds: Expr) -> None:
    """A bound is evaluated even where the old test never was."""
    site = kernel.site(loop)
    for load in trees.find(ir.Load, *bounds):
        shape = load.buffer.shape
        inside = shape is not None and len(shape) == len(load.indices) and load.mask is None
        tests = all_within(load.indices, shape or ()) if inside else [build.FALSE]
        same = (x for x in kernel.accesses_in(site) if trees.same(x.node, load))
        require(
            all(site.facts.prove(test).proved for test in tests)
            or any(is_surely_evaluated(kernel, x.node, x.site, site) for x in same),
            "the bound's load may be out of range",
        )
    require_safe_divisors(kernel, site, site.facts, *bounds)

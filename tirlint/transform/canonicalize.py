"""Makes a tree fit to print after plain substitution.

New indexes and conditions get their canonical form in the dialect's own division, tests that are
now settled go, and a block reaches each loop around it through an axis, as TVM wants.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Site
from tirlint.analysis.survey import loop_facts
from tirlint.arith import Facts, cost
from tirlint.ir import Expr, build, trees
from tirlint.ir.expressions import is_arithmetic, operands, reads_memory, size_of
from tirlint.transform.declined import Declined


def canonicalize(kernel: Kernel, replacements: Mapping[Any, trees.Replacement]) -> ir.Function:
    """The function with the replacements put in. Its stores stay, in their order."""
    rough = kernel.rewritten(trees.substitute(kernel.function, replacements))
    canonicalizer = _Canonicalizer(rough, set(trees.walk(kernel.function)))
    return replace(rough.function, body=canonicalizer.body(rough.function.body))


def plain_axis(loop: ir.For, kind: ir.AxisKind) -> ir.Axis:
    var = ir.Var(f"v_{loop.var.name}".replace(".", "_"), loop.var.dtype)
    return ir.Axis(var, kind, trees.clone(loop.start), trees.clone(loop.stop), loop.var)


class _Canonicalizer:
    def __init__(self, kernel: Kernel, old: set[ir.Node]) -> None:
        self.kernel, self.old = kernel, old

    def body(self, body: ir.Body, rebound: bool = False) -> ir.Body:
        return tuple(new for stmt in body for new in self.statement(stmt, rebound))

    def statement(self, stmt: ir.Stmt, rebound: bool) -> ir.Body:
        """`rebound` says that an axis around it has a new value, which may settle its tests."""
        if stmt in self.old and not rebound:
            return (stmt,)
        site = self.kernel.site(stmt)
        match stmt:
            case ir.Store() | ir.Let() | ir.Evaluate():
                parts = [self.value(part, site, site.facts) for part in operands(stmt)]
                return (trees.with_children(stmt, parts),)
            case ir.If(condition, then, otherwise):
                then, otherwise = self.body(then, rebound), self.body(otherwise, rebound)
                if (condition not in self.old or rebound) and is_arithmetic(condition):
                    condition = self.condition(condition, site, site.facts)
                else:
                    condition = self.value(condition, site, site.facts)
                if condition is build.TRUE and not otherwise:
                    return then
                return (replace(stmt, condition=condition, then=then, otherwise=otherwise),)
            case ir.For():
                start, stop = (self.value(end, site, site.facts) for end in (stmt.start, stmt.stop))
                return (replace(stmt, start=start, stop=stop, body=self.body(stmt.body, rebound)),)
            case ir.Scope() | ir.While():
                return (replace(stmt, body=self.body(stmt.body, rebound)),)
            case ir.Block():
                return (self.block(stmt, site, rebound),)
        return (stmt,)

    def block(self, block: ir.Block, site: Site, rebound: bool) -> ir.Block:
        rebound = rebound or any(axis not in self.old for axis in block.axes)
        axes = [replace(a, value=self.value(a.value, site, site.facts)) for a in block.axes]
        where = block.where
        if where is not None and where not in self.old:
            where = self.condition(where, site, site.facts)
        block = replace(
            block,
            axes=tuple(axes),
            where=None if where is build.TRUE else where,
            init=block.init and self.body(block.init, rebound),
            body=self.body(block.body, rebound),
        )
        return _closed(block, site) if axes else block

    def value(self, expr: Expr, site: Site, facts: Facts) -> Expr:
        if is_arithmetic(expr):
            return expr if expr in self.old else self.cheapest(expr, site, facts)
        if not (isinstance(expr, ir.Select) and is_arithmetic(expr.condition)):
            parts = [self.value(part, site, facts) for part in operands(expr)]
            return trees.with_children(expr, parts)
        condition = self.condition(expr.condition, site, facts)
        if condition is build.TRUE:
            return self.value(expr.then, site, facts)
        arms = [
            self.value(arm, site, facts.assuming(test) if expr.lazy else facts)
            for arm, test in ((expr.then, condition), (expr.otherwise, build.negate(condition)))
        ]
        return trees.with_children(expr, [condition, *arms])

    def condition(self, condition: Expr, site: Site, facts: Facts) -> Expr:
        """Without the parts that always hold; `build.TRUE` itself if none is left."""
        parts, kept = list(build.conjuncts(condition)), list[Expr]()
        for part in parts:
            if not facts.assuming(build.all_of(kept)).prove(part).proved:
                kept.append(self.value(part, site, facts))
        return condition if kept == parts else build.all_of(kept)

    def cheapest(self, expr: Expr, site: Site, facts: Facts) -> Expr:
        """Lets and axes keep their names, unless their values give a better form."""
        named = Facts(self.kernel.function.division)
        for var in trees.variables(expr):
            if var.dtype.is_index:
                low, high = facts.bounds(var)
                named = named.with_range(var, *(build.const(x, ir.INT64) for x in (low, high + 1)))
        forms = [form for known in (named, facts) if (form := known.canonical(expr)) is not None]
        if not forms:
            raise Declined("a new index could overflow, or has no safe form in this dialect")
        bound = {axis.value for axis in site.block.axes} if site.block else set()
        loose = {loop.var for loop in site.loops} - bound if bound else set()

        def weight(form: Expr) -> tuple[int, int, int]:
            new_axes = len(loose.intersection(trees.variables(form)))
            return cost(form).divmods, new_axes, size_of(form)

        return min(forms, key=weight)


def _closed(block: ir.Block, site: Site) -> ir.Block:
    """The block with an axis for each outer loop that its statements name."""
    used = trees.variables(*(block.init or ()), *block.body)
    reduced = trees.variables(*(a.value for a in block.axes if a.kind is ir.AxisKind.REDUCE))
    axes, names = list(block.axes), {}
    for loop in (loop for loop in site.loops if loop.var in used):
        axis = next((axis for axis in axes if axis.value is loop.var), None)
        if axis is None:
            kind = ir.AxisKind.REDUCE if loop.var in reduced else ir.AxisKind.SPATIAL
            axes.append(axis := plain_axis(loop, kind))
        names[loop.var] = axis.var
    init, body = (
        block.init and trees.substitute(block.init, names),
        trees.substitute(block.body, names),
    )
    return replace(block, axes=tuple(axes), init=init, body=body)


def canonical_copy(expr: Expr, facts: Facts) -> Expr:
    """A copy in canonical form, or as it is if it has none."""
    return trees.clone(facts.canonical(expr) or expr)


def substitute_and_canonicalize(node: trees.N, var: ir.Var, value: Expr, facts: Facts) -> trees.N:
    """For a statement that is in no kernel yet. An old index that does not change stays."""
    if (
        isinstance(node, ir.Var | ir.Binary | ir.Cast)
        and node.dtype.is_index
        and not reads_memory(node)
    ):
        if var not in trees.variables(node) and node.span is not None:
            return node
        new: Expr = trees.substitute(node, {var: build.cast(value, var.dtype)})
        return canonical_copy(new, facts)  # type: ignore[return-value]
    inside = facts
    parts: list[ir.Node] = []
    for child in trees.children(node):
        if isinstance(node, ir.For) and child in node.body[:1]:
            inside = loop_facts(trees.with_children(node, [*parts, *node.body]), facts)
        parts.append(substitute_and_canonicalize(child, var, value, inside))
    return trees.with_children(node, parts)

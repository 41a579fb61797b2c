"""What certainly runs, and points at which something certainly goes wrong."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence

from tirlint import ir
from tirlint.analysis.cost.counts import DEFAULT_SIZE, with_sizes
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Site, same_threads
from tirlint.arith import sets
from tirlint.ir import Expr, build, calls, trees
from tirlint.ir.evaluate import Point, evaluate
from tirlint.ir.expressions import LANE, lane_of, own_expressions, within


def caveat(kernel: Kernel, *sites: Site) -> str:
    """Unread text before a statement, or in a loop around it, may jump over it."""
    reach = max(kernel.site(s.loops[0]).last if s.loops else s.number for s in sites)
    earlier = any(unread.number <= reach for unread in kernel.effects.unread)
    return " (unless the text that was not read prevents it)" * earlier


def is_surely_reached(kernel: Kernel, site: Site) -> bool:
    """As far as the text was read: see `caveat`."""
    domain = kernel.polyhedra.domain(site)
    return domain.exact and can_be_chosen(kernel, *domain.conditions)


def can_be_chosen(kernel: Kernel, *exprs: Expr) -> bool:
    """Whether a witness may give their symbols any value: none is loaded, or bound by a promise."""
    used = trees.variables(*(with_sizes(kernel, expr) for expr in exprs))
    symbols = used.keys() & kernel.symbols
    if not symbols:
        return True
    promises = [
        kernel.expand(expr)
        for site in kernel.sites
        for expr in own_expressions(site.stmt)
        if isinstance(site.stmt, ir.Assert) or (isinstance(expr, ir.Call) and expr.name == "assume")
    ]
    return symbols.isdisjoint([*kernel.survey.binders, *trees.variables(*promises)])


def conditions_around(
    site: Site, target: ir.Node, unguarding: Container[ir.Node] = ()
) -> list[Expr] | None:
    """The selects, mask and `T.where` that decide if `target` matters; None under an unknown call.

    An eager select counts too: lowering makes it lazy where it guards a load. Those that
    are `unguarding` do not.
    """

    def search(node: ir.Node, conditions: list[Expr]) -> Iterator[list[Expr]]:
        if node is target:
            mask = node.mask if isinstance(node, ir.Load | ir.Store) else None
            yield conditions + ([] if mask is None else [mask])
        elif isinstance(node, ir.Select) and node not in unguarding:
            yield from search(node.condition, conditions)
            yield from search(node.then, [*conditions, node.condition])
            yield from search(node.otherwise, [*conditions, build.negate(node.condition)])
        elif isinstance(node, ir.Binary) and node.op in (ir.Op.AND, ir.Op.OR):
            yield from search(node.left, conditions)
            needed = node.left if node.op is ir.Op.AND else build.negate(node.left)
            yield from search(node.right, [*conditions, needed])
        elif not isinstance(node, ir.Call) or node.name in calls.KNOWN - calls.HINTS:
            for child in trees.children(node):
                yield from search(child, conditions)

    roots: list[ir.Node] = [target] if target is site.stmt else [*own_expressions(site.stmt)]
    where = site.stmt.where if isinstance(site.stmt, ir.Block) else None
    guards = {root: [where] if where and root is not where else [] for root in roots}
    return next((found for root in roots for found in search(root, guards[root])), None)


def is_surely_evaluated(kernel: Kernel, node: ir.Node, site: Site, by: Site) -> bool:
    """Whether the node, which stands in `site`, is evaluated before `by` ends, each time it runs.

    Only then can a fix evaluate it ahead of `by` without risking a new fault.
    """
    if conditions_around(site, node) != []:
        return False
    if site.contains(by) or (isinstance(site.stmt, ir.Let) and site.reaches(by)):
        return True
    if not by.contains(site) or site.guards != by.guards:
        return False
    stops = (*kernel.effects.jumps, *kernel.effects.unread)
    if any(by.number <= stop.number < site.number for stop in stops):
        return False
    return all(map(_is_entered, filter(by.contains, site.ancestors())))


def _is_entered(site: Site) -> bool:
    if isinstance(loop := site.stmt, ir.For):
        return loop.step is None and site.facts.prove(build.lt(loop.start, loop.stop)).proved
    return not isinstance(site.stmt, ir.While)


def first_fault(
    kernel: Kernel, site: Site, conditions: Sequence[Expr], fault: Expr, lanes: int
) -> Point | None:
    """The first iteration at which `fault` holds, if there is one whatever the symbols are."""
    if not is_surely_reached(kernel, site):
        return None
    polyhedra = kernel.polyhedra
    domain = polyhedra.domain(site)
    scalars = [with_sizes(kernel, lane_of(kernel.expand(c), LANE)) for c in (*conditions, fault)]
    *tests, wrong = [polyhedra.affine(scalar, site) for scalar in scalars]
    if wrong is None or None in tests or not can_be_chosen(kernel, *filter(None, tests)):
        return None
    dims = (*domain.dims, LANE)
    runs = [*(with_sizes(kernel, c) for c in domain.conditions), *filter(None, tests)]
    runs += within(LANE, lanes)
    named = trees.variables(*runs, trees.substitute(scalars[-1], same_threads(site)))
    symbols = [var for var in named if var not in dims]

    def search() -> Point | None:
        # One size first: most suspects are cleared there, at far less cost than for all sizes.
        typical = [build.eq(symbol, DEFAULT_SIZE) for symbol in symbols]
        first = sets.sample(sets.points([*symbols, *dims], [*runs, wrong, *typical]).lexmin())
        if first is None:
            return None
        always = (
            sets.points(dims, runs).params().is_subset(sets.points(dims, [*runs, wrong]).params())
        )
        return dict(zip([*symbols, *dims], first, strict=True)) if always else None

    return sets.attempt(search)


def value_of(kernel: Kernel, site: Site, expr: Expr, point: Point) -> int | None:
    """`expr` is part of the fault, and need not be affine for the whole to simplify to that."""
    scalar = trees.substitute(with_sizes(kernel, kernel.expand(expr)), same_threads(site))
    return evaluate(scalar, point)


def show_point(point: Point, lanes: int = 1) -> str:
    """Such as " at i = 3, j = 0"; empty outside any loop."""
    shown = {var: value for var, value in point.items() if var.name != "lane" or lanes > 1}
    return " at " * bool(shown) + ", ".join(f"{var.name} = {value}" for var, value in shown.items())

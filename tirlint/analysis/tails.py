"""The guards that a split leaves when its factor does not divide the axis."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from tirlint import ir
from tirlint.analysis.choices import Choice, Limit, choices, is_product, limits, term_range
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Site
from tirlint.ir import Expr, build, trees


@dataclass(frozen=True, slots=True, eq=False)
class Tail:
    """`test` is `tile * size + offset < extent`, where the tile is the limit's first term."""

    choice: Choice
    test: Expr
    limit: Limit

    @property
    def tile(self) -> Expr:
        return self.limit.terms[0][0]

    @property
    def loops(self) -> list[ir.For]:
        """Those that the test depends on, outermost first."""
        used = self.limit.variables
        return [loop for loop in self.choice.site.loops if loop.var in used]

    @property
    def tile_loops(self) -> list[ir.For]:
        used = trees.variables(self.tile)
        return [loop for loop in self.loops if loop.var in used]

    def is_full(self) -> Expr:
        """A condition on the tile alone, under which the test passes at every offset."""
        (tile, size), *offset = self.limit.terms
        last = term_range(offset, self.choice.facts)[1]
        return build.lt(build.add(build.mul(tile, size), last), self.limit.bound)


def tails(kernel: Kernel) -> Iterator[Tail]:
    """The tests with the shape of a tail guard, those that always pass included."""
    for choice in choices(kernel):
        if isinstance(choice.owner, ir.Select) or not choice.site.loops or _pads(choice.owner):
            continue
        parts = list(build.conjuncts(choice.condition))
        found = [(part, limits(kernel, part, choice.site)) for part in parts]
        inequalities = [(part, both[0]) for part, both in found if len(both) == 1]
        # A padding test also has a lower limit. A split starts at zero and needs none.
        lower = [limit.variables for _, limit in inequalities if limit.terms[0][1] < 0]
        for part, limit in inequalities:
            moving = _without_constants(limit, choice)
            if limit.variables not in lower and _is_split(kernel, moving, choice):
                yield Tail(choice, part, moving)


def _pads(owner: ir.If | ir.Block) -> bool:
    """Whether both branches only fill one buffer, so that no iteration is surplus."""
    match owner:
        case ir.If(_, (*_, ir.Store(first)), (ir.Store(second, _, ir.Const() | ir.Broadcast()),)):
            return first is second
    return False


def _without_constants(limit: Limit, choice: Choice) -> Limit:
    ranges = {term: term_range([term], choice.facts) for term in limit.terms}
    fixed = sum(low for low, high in ranges.values() if low == high)
    terms = tuple(term for term, (low, high) in ranges.items() if low != high)
    return Limit(terms, build.sub(limit.bound, fixed))


def _is_split(kernel: Kernel, limit: Limit, choice: Choice) -> bool:
    """Whether the terms are the digits of one index, where a window's would be added together."""
    if not limit.terms or any(scale < 0 for _, scale in limit.terms):
        return False
    if len(limit.terms) == 1:
        return _cuts_one_loop_short(kernel, limit.terms[0][0], choice.site)
    for at, (atom, step) in enumerate(limit.terms[:-1]):
        low, high = term_range(limit.terms[at + 1 :], choice.facts)
        with_halo = step >= 4 and high - low < 2 * step
        if not (is_product(atom) or high - low < step or with_halo):
            return False
    return True


def _cuts_one_loop_short(kernel: Kernel, atom: Expr, site: Site) -> bool:
    """A tile longer than its axis: the loop does nothing but under this guard."""
    loop = next((loop for loop in site.loops if loop.var is atom), None)
    if loop is None or (isinstance(site.stmt, ir.If) and site.stmt.otherwise):
        return False
    inside = kernel.sites_in(kernel.site(loop))
    work = (s for s in inside if isinstance(s.stmt, ir.Store | ir.Evaluate | ir.Unread))
    return all(map(site.contains, work))

"""Divisions that TVM would take out of the tests that keep their divisors from being zero.

Its `CommonSubexprElim` computes once what is written twice and reads no memory. It does so ahead
of the first use, in the innermost body that holds them all, and heeds no test on the way.
"""

from __future__ import annotations

from collections import defaultdict
from itertools import takewhile

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Site
from tirlint.analysis.witnesses import is_surely_evaluated
from tirlint.ir import build, trees
from tirlint.ir.expressions import doubtful_divisions, own_expressions, reads_memory, unbroadcast

EXPOSED = "TVM would merge the copies of a division, and compute it where the divisor may be zero"

_Uses = list[tuple[ir.Binary, Site]]


def exposes_division(old: Kernel, new: Kernel) -> bool:
    return bool(count := _exposed(new)) and count > _exposed(old)


def _exposed(kernel: Kernel) -> int:
    alike = defaultdict[object, _Uses](list)
    for site in kernel.sites:
        for node in doubtful_divisions(*own_expressions(site.stmt)):
            if not reads_memory(node):
                alike[trees.key(kernel.expand(node))].append((node, site))
    return sum(_is_exposed(kernel, uses) for uses in alike.values())


def _is_exposed(kernel: Kernel, uses: _Uses) -> bool:
    (node, first), (_, last) = uses[0], uses[-1]
    unrolled = [loop for use in uses for loop in _unrolled_around(kernel, *use)]
    if len(uses) == 1 and not unrolled:
        return False
    first = min([first, *unrolled], key=lambda site: site.number)
    place = next(x for x in (first, *first.ancestors()) if last.number <= x.scope_end)
    if place.on_gpu or place.facts.prove(build.ne(unbroadcast(node.right), 0)).proved:
        return False  # A GPU's division does not trap.
    rest = kernel.sites[place.number : place.scope_end + 1]
    return not any(_always_divides(kernel, x, uses) for x in rest if x.parent is place.parent)


def _unrolled_around(kernel: Kernel, node: ir.Binary, site: Site) -> list[Site]:
    """The loops that may make equal copies of it."""
    used = trees.variables(kernel.expand(node))
    unrolled = [loop for loop in site.loops if loop.kind is ir.LoopKind.UNROLLED]
    near = takewhile(lambda loop: loop in unrolled or loop.var not in used, reversed(site.loops))
    return [kernel.site(loop) for loop in near if loop in unrolled]


def _always_divides(kernel: Kernel, site: Site, uses: _Uses) -> bool:
    inside = [(node, at) for node, at in uses if site.contains(at)]
    if any(is_surely_evaluated(kernel, node, at, site) for node, at in inside):
        return True
    forks = {x: x.stmt for _, at in inside for x in at.ancestors() if type(x.stmt) is ir.If}
    return any(
        all(
            any(_always_divides(kernel, kernel.site(stmt), inside) for stmt in arm)
            for arm in (fork.then, fork.otherwise)
        )
        for at, fork in forks.items()
        if site.contains(at) and is_surely_evaluated(kernel, fork.condition, at, site)
    )

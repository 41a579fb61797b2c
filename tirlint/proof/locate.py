"""What stands in the place of some old nodes, in a tree that is otherwise the old one."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import islice

from tirlint import ir
from tirlint.ir import trees
from tirlint.ir.expressions import label_of

Places = Mapping[ir.Node, trees.Replacement]


def located(old: ir.Function, new: ir.Function, expected: Places) -> Places | None:
    """None if anything else differs, or if a node has two places.

    `expected` only tells how many statements to take for each. An unchanged node is left out.
    """
    found: list[tuple[ir.Node, trees.Replacement]] = []
    pairs: list[tuple[ir.Node, ir.Node]] = [(old, new)]
    while pairs:
        was, now = pairs.pop()
        if was is now:
            continue
        if was in expected:
            found.append((was, now))
            continue
        if type(was) is ir.Var or label_of(was) != label_of(now):
            return None
        if type(was) is ir.Const and not trees.same(was, now):
            return None
        for name in trees.CHILD_FIELDS[type(was)]:
            olds, news = _held(was, name), _held(now, name)
            sizes = [len(put) if isinstance(put := expected.get(x), tuple) else None for x in olds]
            if len(news) != sum(1 if size is None else size for size in sizes):
                return None
            rest = iter(news)
            for child, size in zip(olds, sizes, strict=True):
                if size is None:
                    pairs.append((child, next(rest)))
                else:
                    found.append((child, tuple(islice(rest, size))))  # type: ignore[arg-type]
    places = dict(found)
    return places if len(places) == len(found) else None


def _held(node: ir.Node, name: str) -> tuple[ir.Node, ...]:
    child = getattr(node, name)
    return child if type(child) is tuple else () if child is None else (child,)

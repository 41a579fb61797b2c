"""What follows every rewrite: no dead let, unused view or stale `T.reads` is left behind."""

from __future__ import annotations

from tirlint import ir
from tirlint.ir import calls, trees
from tirlint.transform.regions import with_fresh_regions


def cleanup(old: ir.Function, new: ir.Function) -> ir.Function:
    """Only what the change from `old` to `new` made dead or stale is touched."""
    untouched = set(trees.find(ir.Block, old))

    def refreshed(node: ir.Node) -> ir.Node:
        if isinstance(node, ir.Block) and node not in untouched:
            return with_fresh_regions(node)
        return node

    if untouched:
        new = trees.transform(new, refreshed)
    already_dead = {stmt.span for stmt in _unused(old)}
    while dead := [stmt for stmt in _unused(new) if stmt.span not in already_dead]:
        new = trees.substitute(new, dict.fromkeys(dead, ()))
    return trees.transform(new, _without_empty_loops) if _has_new_gaps(old, new) else new


def _unused(function: ir.Function) -> list[ir.Let | ir.Declare]:
    """The lets and views that nothing mentions."""
    used: set[object] = set()
    candidates: list[ir.Let | ir.Declare] = []
    for node in trees.walk(function):
        if type(node) is ir.Var:
            used.add(node)
        elif isinstance(node, ir.Declare):
            used.update(trees.variables(*trees.layout(node.buffer)))
            candidates.append(node)
        elif isinstance(node, ir.Let):
            candidates.append(node)
        elif isinstance(node, trees.BUFFER_USERS):
            used.add(node.buffer)
    # A view can be declared in terms of another view, which the tree does not record.
    last_views = {d.buffer.base: d for d in candidates if isinstance(d, ir.Declare)}

    def is_dead(stmt: ir.Let | ir.Declare) -> bool:
        if isinstance(stmt, ir.Let):
            return stmt.var not in used and not calls.may_act(stmt.value)
        base = stmt.buffer.base
        return base is not None and stmt.buffer not in used and last_views[base] is stmt

    # Whatever follows a fragment, and unread text, may use any name.
    unread = any(trees.find(ir.Unread, function))
    outermost = set(function.body) if function.fragment else set()
    return [] if unread else [s for s in candidates if is_dead(s) and s not in outermost]


def _is_gap(node: ir.Node) -> bool:
    return isinstance(node, ir.For) and not node.body and not calls.may_act(node)


def _has_new_gaps(old: ir.Function, new: ir.Function) -> bool:
    return sum(map(_is_gap, trees.walk(new))) > sum(map(_is_gap, trees.walk(old)))


def _without_empty_loops(node: ir.Node) -> trees.Replacement:
    return () if _is_gap(node) else node

"""Dead code elimination, and the clean-up that follows every rewrite."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

from tirlint import ir
from tirlint.ir import calls, trees
from tirlint.source import Span
from tirlint.transform.regions import with_fresh_regions

Names = set[ir.Var | ir.Buffer]


def without_unused(body: ir.Body, may_go: Callable[[ir.Stmt], bool]) -> ir.Body:
    """Drop each let and declaration that nothing mentions, and each evaluation, if it `may_go`.

    That is asked from the last statement to the first, so what only a dropped one used goes too.
    """

    def pruned(body: ir.Body, *outer: Names) -> ir.Body:
        """`outer` has the names that are used later in each enclosing body, innermost first."""
        used: Names = set()
        kept: list[ir.Stmt] = []
        for stmt in reversed(body):
            if isinstance(stmt, ir.Let | ir.Declare):
                name = stmt.var if isinstance(stmt, ir.Let) else stmt.buffer
                if not any(name in names for names in (used, *outer)) and may_go(stmt):
                    continue
                used.discard(name)
            elif isinstance(stmt, ir.Evaluate) and may_go(stmt):
                continue
            kept.append(trees.with_bodies(stmt, lambda inner: pruned(inner, used, *outer)))
            used.update(_mentioned(stmt))
        if outer:
            outer[0].update(used)
        return tuple(reversed(kept))

    return pruned(body)


def _mentioned(stmt: ir.Stmt) -> Names:
    """By the statement itself, leaving out its body."""
    own = [child for child in trees.children(stmt) if not isinstance(child, ir.Stmt)]
    names: Names = set()
    if isinstance(stmt, ir.Declare):
        own += trees.layout(stmt.buffer)
        names.update(filter(None, [stmt.buffer.base]))
    for node in (stmt, *trees.walk(*own)):
        if type(node) is ir.Var:
            names.add(node)
        elif isinstance(node, ir.Load | ir.Store | ir.Pointer | ir.Region):
            names.update((node.buffer, node.buffer.storage))
    return names


def cleanup(old: ir.Function, new: ir.Function) -> ir.Function:
    """Without the lets, views, empty loops and `T.reads` that the change made dead or stale."""
    untouched = set(trees.find(ir.Block, old))

    def refreshed(node: ir.Node) -> ir.Node:
        if isinstance(node, ir.Block) and node not in untouched:
            return with_fresh_regions(node)
        return node

    if untouched:
        new = trees.transform(new, refreshed)
    if not any(trees.find(ir.Unread, new)):  # It may use any name.
        new = trees.with_fields(new, body=without_unused(new.body, _newly_dead(old, new)))
    if sum(map(_is_empty_loop, trees.walk(new))) > sum(map(_is_empty_loop, trees.walk(old))):
        new = trees.transform(new, lambda node: () if _is_empty_loop(node) else node)
    return new


def _newly_dead(old: ir.Function, new: ir.Function) -> Callable[[ir.Stmt], bool]:
    already_dead: set[Span] = set()

    def note(stmt: ir.Stmt) -> bool:
        already_dead.update(filter(None, [stmt.span]))
        return False

    without_unused(old.body, note)
    outermost = set(new.body if new.fragment else ())  # Whatever follows may use them.
    views = defaultdict(list)
    for declare in trees.find(ir.Declare, new):
        views[declare.buffer.base].append(declare)

    def may_go(stmt: ir.Stmt) -> bool:
        if stmt.span in already_dead or stmt in outermost:
            return False
        # A view can be declared in terms of an earlier one, which the tree does not record.
        if isinstance(stmt, ir.Declare) and (base := stmt.buffer.base) and views[base][-1] is stmt:
            views[base].pop()
            return True
        return isinstance(stmt, ir.Let) and not calls.may_act(stmt)

    return may_go


def _is_empty_loop(node: ir.Node) -> bool:
    return isinstance(node, ir.For) and not node.body and not calls.may_act(node)

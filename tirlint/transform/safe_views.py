"""Declares new views of allocations so that TVM, whose passes overlook views, builds them right.

Only declarations and lifetimes change: each loop, subscript and value stays as it was checked.
"""

from __future__ import annotations

from dataclasses import replace

from tirlint import ir
from tirlint.ir import trees


def with_safe_views(function: ir.Function) -> ir.Function:
    return _with_viewed_kept_alive(_with_viewed_apart(function))


def _newly_viewed(function: ir.Function) -> set[ir.Buffer | None]:
    return {d.buffer.base for d in trees.find(ir.Declare, function) if d.span is None}


def _with_viewed_apart(function: ir.Function) -> ir.Function:
    """An allocation that has gained a view is declared afresh, and reached through views alone.

    TVM shrinks an allocation to what its own accesses reach, whatever its views do.
    """
    viewed = _newly_viewed(function)
    users = (n for n in trees.walk(function) if isinstance(n, ir.Load | ir.Store | ir.Region))
    mixed = viewed & {user.buffer for user in users}
    buffers = [declare.buffer for declare in trees.find(ir.Declare, function)]
    owners = {old: replace(old, name=f"{old.name}_data") for old in buffers if old in mixed}
    views = {
        old: replace(old, base=owners[old.storage], origin=ir.Origin.VIEW)
        for old in buffers
        if old.storage in owners
    }

    def change(node: ir.Node) -> trees.Replacement:
        if type(node) is ir.Declare and node.buffer in owners:
            return ir.Declare(owners[node.buffer]), ir.Declare(views[node.buffer])
        if type(node) is ir.Declare and node.buffer in viewed:
            return replace(node, span=None)
        if isinstance(node, trees.BUFFER_USERS) and node.buffer in views:
            return replace(node, buffer=views[node.buffer])
        return node

    return trees.transform(function, change)


def _with_viewed_kept_alive(function: ir.Function) -> ir.Function:
    """Mention an allocation again after the last loop that uses it through a view.

    TVM 0.27 gives its memory to one of the same size that the loop fills. It checks that each cell
    is read just where it is overwritten, but the check does not see accesses through views.
    """
    viewed = _newly_viewed(function)

    def change(node: ir.Node) -> ir.Node:
        if not isinstance(node, ir.Function | ir.Block | ir.For | ir.Scope):
            return node
        own = [s.buffer for s in node.body if type(s) is ir.Declare and s.buffer in viewed]
        body = list(node.body)
        for storage in own:
            ends = [at + 1 for at, stmt in enumerate(body) if _uses(storage, stmt)]
            if ends and not _works_in_place(storage, body[ends[-1] - 1]):
                body[ends[-1] : ends[-1]] = _mention(storage)
        return node if len(body) == len(node.body) else replace(node, body=tuple(body))

    return trees.transform(function, change)


def _mention(storage: ir.Buffer) -> ir.Body:
    """A load whose value is dropped, as it is by TVM once memory is planned."""
    one, zero = (ir.Const(number, ir.INT32) for number in (1, 0))
    name = f"{storage.name}_in_use"
    view = ir.Buffer(name, storage.dtype, (one,), ir.Origin.VIEW, storage.scope, storage)
    return ir.Declare(view), ir.Evaluate(ir.Load(view, (zero,), view.dtype))


def _uses(storage: ir.Buffer, stmt: ir.Stmt) -> bool:
    return any(access.buffer.storage is storage for access in trees.accesses(stmt))


def _loads(storage: ir.Buffer, root: ir.Node) -> list[ir.Load]:
    return [load for load in trees.find(ir.Load, root) if load.buffer.storage is storage]


def _works_in_place(source: ir.Buffer, nest: ir.Stmt) -> bool:
    """Whether the nest fills one buffer, and reads `source` only at the cell that it stores to."""
    stores = list(trees.find(ir.Store, nest))
    filled = {store.buffer.storage for store in stores}
    if len(filled) != 1 or _loads(filled.pop(), nest):
        return False
    aligned = [
        load
        for store in stores
        for load in _loads(source, store.value)
        if _is_flat(load) and _is_flat(store) and trees.same(load.indices[0], store.indices[0])
    ]
    return set(aligned) == set(_loads(source, nest))


def _is_flat(access: ir.Load | ir.Store) -> bool:
    buffer = access.buffer
    return buffer.is_compact and len(access.indices) == 1 and buffer.dtype == buffer.storage.dtype

"""Insert the barriers that block form leaves for TVM to add.

One goes between two accesses to a storage, one of them a store, unless they have the same index
and the same guards, and each element that they reach stays with one thread from step to step.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from tirlint import ir
from tirlint.analysis.dependence import has_one_owner
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Access
from tirlint.arith import sets
from tirlint.backends.lowering import bodies
from tirlint.backends.lowering.launch import Launch
from tirlint.ir import build, calls, trees
from tirlint.ir.expressions import own_expressions
from tirlint.ir.threads import is_hardware_thread


class _Reference(NamedTuple):
    storage: ir.Buffer
    is_store: bool
    place: object  # Equal for uses that need no barrier between them.


_References = frozenset[_Reference]


def _conflict(earlier: _References, later: _References) -> bool:
    return any(
        a.storage is b.storage and (a.is_store or b.is_store) and a.place != b.place
        for a in earlier
        for b in later
    )


def with_barriers(launch: Launch, independent: Mapping[ir.Node, ir.For]) -> Launch:
    """Accesses that `independent` maps to the same loop need no barrier in global memory."""
    return replace(launch, body=_Planner(launch, independent).place(launch.body, frozenset())[0])


class _Planner:
    def __init__(self, launch: Launch, independent: Mapping[ir.Node, ir.For]) -> None:
        self.private = trees.declared(*launch.body)
        self.varying = {loop.var for loop in launch.threads if build.int_value(loop.stop) != 1}
        for let in trees.find(ir.Let, *launch.body):
            if self._varies(let.value):
                self.varying.add(let.var)
        kernel = launch.kernel()
        shared = {declare.buffer for declare in launch.shared}
        self.uses: dict[ir.Node, _Reference] = {}
        for access in kernel.accesses:
            if access.storage in self.private or not kernel.stores(access.storage):
                continue
            place: object = None if access.storage in shared else independent.get(access.node)
            if place is None:
                guards = [kernel.expand(guard.condition) for guard in access.site.guards]
                parts = [*filter(self._varies, guards), kernel.expand(access.node.indices[0])]
                place = access.buffer, *map(trees.key, parts)
            self.uses[access.node] = _Reference(access.storage, access.is_store, place)
        read = {use.place for use in self.uses.values() if not use.is_store}
        for access in kernel.accesses:
            use = self.uses.get(access.node)
            is_update = use and use.is_store and type(use.place) is tuple and use.place in read
            if is_update and _may_change_thread(kernel, launch, access):
                self.uses[access.node] = _Reference(access.storage, True, access.node)

    def _varies(self, expr: ir.Expr) -> bool:
        """Whether the threads of a block may disagree on it."""
        loaded = {load.buffer.storage for load in trees.find(ir.Load, expr)}
        return trees.mentions(expr, self.varying) or not loaded.isdisjoint(self.private)

    def _uses(self, roots: Iterable[ir.Node]) -> _References:
        return frozenset(self.uses[a] for a in trees.accesses(*roots) if a in self.uses)

    def place(self, body: ir.Body, pending: _References) -> tuple[ir.Body, _References]:
        """The body with barriers, and the uses since the last of them."""
        done: list[ir.Stmt] = []
        for stmt in body:
            uses = self._uses([stmt])
            opens = isinstance(stmt, ir.For | ir.While | ir.If) and (
                bodies.synchronizes(stmt) or _conflict(uses, uses)
            )
            varies = any(map(self._varies, own_expressions(stmt)))
            if opens and varies and (pieces := _distributed(stmt)):
                inner, pending = self.place(pieces, pending)
                done += inner
                continue
            opens = opens and not varies
            uses = self._uses(own_expressions(stmt)) if opens else uses
            if _conflict(pending, uses):
                done.append(bodies.barrier())
                pending = frozenset()
            pending = frozenset() if calls.is_barrier(stmt) else pending | uses
            if opens:
                stmt, pending = self._inside(stmt, pending)
            done.append(stmt)
        return tuple(done), pending

    def _inside(self, stmt: ir.Stmt, pending: _References) -> tuple[ir.Stmt, _References]:
        if isinstance(stmt, ir.If):
            then, after = self.place(stmt.then, pending)
            otherwise, after_otherwise = self.place(stmt.otherwise, pending)
            return replace(stmt, then=then, otherwise=otherwise), after | after_otherwise
        assert isinstance(stmt, ir.For | ir.While)
        body, carried = self.place(stmt.body, pending)
        body, after = self.place(body, pending | carried)
        runs = isinstance(stmt, ir.For) and (build.int_value(bodies.extent(stmt)) or 0) > 0
        return replace(stmt, body=body), after if runs else after | pending


def _may_change_thread(kernel: Kernel, launch: Launch, access: Access) -> bool:
    """Whether two threads of a block may reach one element, as `S[t + k]` does over a loop on k."""
    steps = {loop.var for loop in access.site.loops if not is_hardware_thread(loop)}
    if not trees.mentions(kernel.expand(access.node.indices[0]), steps):
        return False
    thread = partial(kernel.polyhedra.at, image=[loop.var for loop in launch.threads])
    stays = partial(has_one_owner, kernel, [access], launch.blocks, thread)
    return not sets.attempt(stays, optional=True)


def _distributed(stmt: ir.Stmt) -> ir.Body:
    """A guard that differs by thread, moved one level in so that a barrier can stand outside it.

    Returns nothing if it cannot move. A barrier that the text itself guards stays guarded.
    """
    if not isinstance(stmt, ir.If) or trees.accesses(stmt.condition):
        return ()
    if any(calls.is_barrier(node) and node.span for node in trees.walk(stmt)):
        return ()
    if len(stmt.then) == 1 and not stmt.otherwise and isinstance(stmt.then[0], ir.Store):
        return ()
    done: list[ir.Stmt] = []
    conditions = stmt.condition, build.negate(stmt.condition)
    for condition, body in zip(conditions, (stmt.then, stmt.otherwise), strict=True):
        for inner in body:
            match inner:
                case ir.Let(var, value) if trees.accesses(value):
                    chosen = build.select(condition, value, build.const(0, var.dtype))
                    done.append(replace(inner, value=chosen))
                case ir.Let() | ir.Declare():
                    done.append(inner)
                case ir.For() if not trees.accesses(*own_expressions(inner)):
                    done.append(replace(inner, body=build.guarded(condition, inner.body)))
                case ir.If(test, then, otherwise) if not trees.accesses(test):
                    done += build.guarded(build.all_of([condition, test]), then)
                    done += build.guarded(build.all_of([condition, build.negate(test)]), otherwise)
                case _ if calls.is_barrier(inner):
                    done.append(inner)
                case _ if len(body) == 1 and not stmt.otherwise:
                    return ()
                case _:
                    done += build.guarded(condition, (inner,))
    return tuple(done)

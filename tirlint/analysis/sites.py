"""Statements and memory accesses, each with the loops and conditions around it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from tirlint import ir
from tirlint.analysis.terms import between
from tirlint.arith import Facts
from tirlint.ir import Expr, build, trees


def is_gpu_thread(loop: ir.For) -> bool:
    """Whether the iterations are the threads of one block, which meet at barriers."""
    return loop.thread.startswith("threadIdx")


def loop_conditions(loop: ir.For) -> list[Expr] | None:
    """What holds of the variable in each iteration and nowhere else; None if the step varies."""
    var, step = loop.var, 1 if loop.step is None else build.int_value(loop.step)
    if not step:
        return None
    if step > 0:
        bounds = between(var, loop.start, loop.stop)
    else:
        bounds = [build.le(var, loop.start), build.lt(loop.stop, var)]
    on_step = build.eq(build.floormod(build.sub(var, loop.start), abs(step)), 0)
    return bounds if abs(step) == 1 else [*bounds, on_step]


@dataclass(frozen=True, slots=True, eq=False)
class Guard:
    """A condition that must hold for a statement or an access to run.

    `condition` is as written, but negated for an else-branch. For `init` it is built: each
    reduce axis equals its start.
    """

    condition: Expr
    kind: Literal["then", "else", "where", "init", "mask"]
    owner: ir.If | ir.Block | ir.Select | ir.Load | ir.Store


@dataclass(slots=True, eq=False)
class Site:
    """One statement in its place. `loops`, `guards` and `facts` describe what is around it."""

    stmt: ir.Stmt
    parent: Site | None
    number: int  # Its position in source order.
    loops: tuple[ir.For, ...]
    guards: tuple[Guard, ...]
    facts: Facts
    last: int = 0  # The number of the last statement inside it.
    scope_end: int = 0  # The number of the last statement in the body that holds it.
    accesses: list[Access] = field(default_factory=list)  # Its own, in the order they happen.

    def ancestors(self) -> Iterator[Site]:
        """The enclosing statements, innermost first."""
        site = self.parent
        while site is not None:
            yield site
            site = site.parent

    def contains(self, other: Site) -> bool:
        return self.number <= other.number <= self.last

    @property
    def block(self) -> ir.Block | None:
        return next((s.stmt for s in self.ancestors() if isinstance(s.stmt, ir.Block)), None)

    @property
    def distinct_loops(self) -> tuple[ir.For, ...]:
        """The loops, less those that bind a thread which an outer loop has bound already."""
        first: dict[object, ir.For] = {}
        for loop in self.loops:
            first.setdefault(loop.thread or loop, loop)
        return tuple(first.values())

    @property
    def store(self) -> Access:
        """The access of a statement that is a store."""
        assert isinstance(self.stmt, ir.Store)
        return self.accesses[-1]

    @property
    def loads(self) -> list[Access]:
        return [access for access in self.accesses if not access.is_store]

    @property
    def on_gpu(self) -> bool:
        return any(loop.kind is ir.LoopKind.THREAD for loop in self.loops)


@dataclass(frozen=True, slots=True, eq=False)
class Access:
    """A load or a store. `guards` are those inside the statement: lazy selects, and a mask."""

    node: ir.Load | ir.Store
    site: Site
    number: int
    guards: tuple[Guard, ...]
    facts: Facts

    @property
    def buffer(self) -> ir.Buffer:
        return self.node.buffer

    @property
    def storage(self) -> ir.Buffer:
        return self.node.buffer.storage

    @property
    def is_store(self) -> bool:
        return isinstance(self.node, ir.Store)

    @property
    def value(self) -> Expr:
        """What a store stores."""
        assert isinstance(self.node, ir.Store)
        return self.node.value

    @property
    def is_update(self) -> bool:
        """Whether a store's statement also loads from its storage."""
        return any(load.storage is self.storage for load in self.site.loads)

    @property
    def lanes(self) -> int:
        """How many of the buffer's elements one execution touches."""
        return max((index.dtype.lanes for index in self.node.indices), default=1)


def own_expressions(stmt: ir.Stmt) -> list[Expr]:
    """What the statement itself evaluates, leaving out its body and mere declarations."""
    found: tuple[Expr | None, ...] = ()
    match stmt:
        case ir.Store():
            found = (*stmt.indices, stmt.value, stmt.mask)
        case ir.Let() | ir.Evaluate() | ir.Jump():
            found = (stmt.value,)
        case ir.For():
            found = (stmt.start, stmt.stop, stmt.step)
        case ir.If() | ir.While() | ir.Assert():
            found = (stmt.condition,)
        case ir.Block():
            found = (stmt.where, *(axis.value for axis in stmt.axes))
        case ir.Declare():
            found = (stmt.pointer,)
    return [expr for expr in found if expr is not None]


def reads_memory(expr: Expr) -> bool:
    """Whether the value can differ between two evaluations with the same variables."""
    return any(
        type(node) is ir.Load or (type(node) is ir.Call and node.name != "likely")
        for node in trees.walk(expr)
    )


def lane_of(expr: Expr, lane: Expr) -> Expr:
    """One lane of a vector index or mask, as far as it is built from ramps and broadcasts."""
    if expr.dtype.lanes == 1:
        return expr
    element = expr.dtype.element
    match expr:
        case ir.Broadcast(value) if value.dtype.lanes == 1:
            return value
        case ir.Ramp(base, stride) if base.dtype.lanes == 1:
            return build.add(base, build.mul(build.cast(lane, element), stride))
        case ir.Binary(op, left, right):
            return ir.Binary(op, lane_of(left, lane), lane_of(right, lane), element)
        case ir.Cast(value):
            return ir.Cast(lane_of(value, lane), element)
        case ir.Not(value):
            return ir.Not(lane_of(value, lane), element)
        case ir.Select(condition, then, otherwise):
            parts = [lane_of(part, lane) for part in (condition, then, otherwise)]
            return ir.Select(parts[0], parts[1], parts[2], element, expr.lazy)
    return ir.Call("lane", (expr, lane), element)


def same_threads(site: Site) -> dict[ir.Var, ir.Var]:
    """Each variable that binds a thread again -> the one that bound it first."""
    first = {loop.thread: loop.var for loop in reversed(site.loops) if loop.thread}
    rebound = (loop for loop in site.loops if loop.thread)
    return {loop.var: first[loop.thread] for loop in rebound if first[loop.thread] is not loop.var}


def innermost_threads(site: Site) -> dict[ir.Var, ir.Var]:
    """Each variable that first binds a thread -> the last one that binds it again."""
    order = {loop.var: at for at, loop in enumerate(site.loops)}
    aliases = sorted(same_threads(site).items(), key=lambda pair: order[pair[0]])
    return {first: again for again, first in aliases}

"""The one pass over a function that lists its statements, bindings and accesses."""

from __future__ import annotations

from dataclasses import dataclass, field

from tirlint import ir
from tirlint.analysis.sites import Access, Guard, Site
from tirlint.arith import Facts
from tirlint.ir import Expr, build, calls, trees
from tirlint.ir.expressions import own_expressions, reads_memory
from tirlint.ir.loops import loop_conditions


@dataclass(slots=True)
class Survey:
    sites: list[Site] = field(default_factory=list)
    accesses: list[Access] = field(default_factory=list)
    binders: dict[ir.Var, tuple[Site, Expr | None]] = field(default_factory=dict)
    """Where each variable is bound, and to what (None for a loop)."""
    transparent: dict[ir.Var, Expr] = field(default_factory=dict)
    """The lets and axes that are functions of other variables alone."""
    unknown_calls: list[tuple[Site, ir.Call]] = field(default_factory=list)
    known_calls: list[tuple[Site, str]] = field(default_factory=list)
    escaped: set[ir.Buffer] = field(default_factory=set)
    """The storages whose address is used as a value."""
    bounds_loaded_lets: bool = False
    """Whether the facts keep the bounds of a let that reads memory, such as `A[i] % 8`."""

    def visit(
        self,
        body: ir.Body,
        parent: Site | None,
        loops: tuple[ir.For, ...],
        guards: tuple[Guard, ...],
        facts: Facts,
    ) -> None:
        siblings = []
        for stmt in body:
            site = Site(stmt, parent, len(self.sites), loops, guards, facts)
            self.sites.append(site)
            siblings.append(site)
            for expr in own_expressions(stmt):
                self._scan(expr, site)
            if isinstance(stmt, ir.Store):
                self._record(stmt, site, (), facts)
            elif isinstance(stmt, ir.Let):
                facts = self._bind(stmt.var, stmt.value, site, facts)
            else:
                self._enter(site)
            site.last = len(self.sites) - 1
        for site in siblings:
            site.scope_end = len(self.sites) - 1

    def _enter(self, site: Site) -> None:
        def descend(body: ir.Body, facts: Facts, *guards: Guard) -> None:
            self.visit(body, site, site.loops, site.guards + guards, facts)

        match stmt := site.stmt:
            case ir.For():
                self.binders[stmt.var] = site, None
                inside = loop_facts(stmt, site.facts)
                self.visit(stmt.body, site, (*site.loops, stmt), site.guards, inside)
            case ir.If(condition, then, otherwise):
                descend(then, site.facts.assuming(condition), Guard(condition, "then", stmt))
                if otherwise:
                    opposite = build.negate(condition)
                    descend(otherwise, site.facts.assuming(opposite), Guard(opposite, "else", stmt))
            case ir.Block():
                facts = site.facts
                for axis in stmt.axes:
                    facts = self._bind(axis.var, axis.value, site, facts)
                where = () if stmt.where is None else (Guard(stmt.where, "where", stmt),)
                facts = facts if stmt.where is None else facts.assuming(stmt.where)
                if stmt.init is not None:
                    first = init_condition(stmt)
                    descend(stmt.init, facts.assuming(first), *where, Guard(first, "init", stmt))
                descend(stmt.body, facts, *where)
            case ir.While() | ir.Scope():
                descend(stmt.body, site.facts)

    def _bind(self, var: ir.Var, value: Expr, site: Site, facts: Facts) -> Facts:
        self.binders[var] = site, value
        if (after := let_facts(var, value, facts)) is not facts:
            self.transparent[var] = value
        elif self.bounds_loaded_lets:
            return facts.with_let(var, value)
        return after

    def _scan(self, root: Expr, site: Site) -> None:
        loads: list[tuple[ir.Load, tuple[Guard, ...], Facts]] = []
        stack: list[tuple[ir.Node, tuple[Guard, ...], Facts]] = [(root, (), site.facts)]
        while stack:
            node, guards, facts = stack.pop()
            if type(node) is ir.Var or type(node) is ir.Const:
                continue
            if type(node) is ir.Binary and node.dtype in ir.INDEXES:
                stack += (node.left, guards, facts), (node.right, guards, facts)
                continue
            below = trees.children(node)
            match node:
                case ir.Binary(ir.Op.EQ | ir.Op.NE):  # Testing an address hands it to nobody.
                    below = [child for child in below if type(child) is not ir.Pointer]
                case ir.Load():
                    loads.append((node, guards, facts))
                case ir.Select(condition, then, otherwise, lazy=True) if condition.dtype == ir.BOOL:
                    taken = Guard(condition, "then", node)
                    skipped = Guard(build.negate(condition), "else", node)
                    stack.append((condition, guards, facts))
                    for arm, guard in ((then, taken), (otherwise, skipped)):
                        stack.append((arm, (*guards, guard), facts.assuming(guard.condition)))
                    continue
                case ir.LetIn(var, value, body):
                    stack.append((value, guards, facts))
                    stack.append((body, guards, self._bind(var, value, site, facts)))
                    continue
                case ir.Call("free"):
                    continue
                case ir.Pointer(buffer):
                    self.escaped.add(buffer.storage)
                case ir.Call(name) if name not in calls.KNOWN:
                    self.unknown_calls.append((site, node))
                    self.escaped.update(load.buffer.storage for load in trees.find(ir.Load, node))
                case ir.Call(name):
                    self.known_calls.append((site, name))
            stack += [(child, guards, facts) for child in below]
        for load, guards, facts in reversed(loads):
            self._record(load, site, guards, facts)

    def _record(
        self, node: ir.Load | ir.Store, site: Site, guards: tuple[Guard, ...], facts: Facts
    ) -> None:
        if node.mask is not None:
            guards = (*guards, Guard(node.mask, "mask", node))
        access = Access(node, site, len(self.accesses), guards, facts)
        self.accesses.append(access)
        site.accesses.append(access)


def init_condition(block: ir.Block) -> Expr:
    reduced = [axis for axis in block.axes if axis.kind is ir.AxisKind.REDUCE]
    return build.all_of(build.eq(axis.var, axis.start) for axis in reduced)


def loop_facts(loop: ir.For, outside: Facts) -> Facts:
    """What is known inside the loop. A bound that is loaded may have changed since."""
    if loop.step is None and not (reads_memory(loop.start) or reads_memory(loop.stop)):
        return outside.with_range(loop.var, loop.start, loop.stop)
    return outside.assuming(build.all_of(loop_conditions(loop) or ()))


def let_facts(var: ir.Var, value: Expr, before: Facts) -> Facts:
    """What is known after the let: nothing more, unless variables alone decide its value."""
    known = var.dtype.kind in ("int", "uint", "bool") and not reads_memory(value)
    return before.with_let(var, value) if known else before


def block_facts(block: ir.Block, outside: Facts) -> Facts:
    for axis in block.axes:
        outside = let_facts(axis.var, axis.value, outside)
    return outside if block.where is None else outside.assuming(block.where)


def size_symbols(function: ir.Function) -> list[ir.Var]:
    """The symbols that are a dimension of a parameter, and so are not negative."""
    shapes = [param.shape or () for param in function.params if isinstance(param, ir.Buffer)]
    return list({size: None for shape in shapes for size in shape if isinstance(size, ir.Var)})


def function_facts(function: ir.Function) -> Facts:
    facts = Facts(function.division)
    for symbol in size_symbols(function):
        facts = facts.assuming(build.le(0, symbol))
    return facts


def survey(function: ir.Function) -> Survey:
    result = Survey()
    result.visit(function.body, None, (), (), function_facts(function))
    return result

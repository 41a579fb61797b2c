"""Reductions across the threads of a block: block form's, and `tvm_thread_allreduce`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tirlint import ir
from tirlint.analysis.sites import Site
from tirlint.backends.lowering import bodies
from tirlint.backends.lowering.bodies import barrier, load, store
from tirlint.backends.lowering.launch import Launch, position
from tirlint.elaboration.reducers import Combine, is_spelled_out, reducer_in
from tirlint.elaboration.refusals import cannot_run
from tirlint.ir import Op, build, trees
from tirlint.ir.threads import is_hardware_thread


def with_reductions(launch: Launch) -> Launch:
    reducer, lowered = _Reducer(launch), is_spelled_out(*launch.body)
    changes: dict[ir.Node, ir.Body] = {}
    for site in reducer.kernel.sites:
        match site.stmt:
            case ir.Block() if not lowered:
                changes.update(reducer.block(site, site.stmt))
            case ir.Evaluate(ir.Call("tvm_thread_allreduce") as call):
                changes[site.stmt] = reducer.allreduce(site, call)
    body = trees.substitute(launch.body, changes)
    return replace(launch, shared=(*launch.shared, *reducer.shared), body=body)


def _start(op: Op, dtype: ir.DType) -> ir.Expr | None:
    value = build.identity(op, dtype)
    return None if value is None or dtype.lanes > 1 else build.const(value, dtype)


def _varying(loops: Sequence[ir.For]) -> set[ir.Var]:
    return {loop.var for loop in loops if build.int_value(bodies.extent(loop)) != 1}


class _Reducer:
    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.kernel = launch.kernel()
        self.private = trees.declared(*launch.body)
        self.shared: list[ir.Declare] = []

    def _axes_in(self, exprs: Sequence[ir.Expr]) -> tuple[tuple[ir.For, ...], set[ir.Var]]:
        used = set(trees.variables(*map(self.kernel.expand, exprs)))
        return tuple(loop for loop in self.launch.threads if loop.var in used), used

    def tree(
        self, across: tuple[ir.For, ...], values: Sequence[ir.Expr], combine: Combine
    ) -> tuple[ir.Body, list[ir.Expr]]:
        """Statements that reduce `values` over the threads `across`, and each thread's totals."""
        others = tuple(loop for loop in self.launch.threads if loop not in across)
        count = build.int_value(build.product(loop.stop for loop in across))
        if count is None:
            raise cannot_run("a reduction over a symbolic number of threads")
        first, own = build.mul(position(others), count), position(across)
        slot = build.add(first, own)
        cells = [build.scratch("partial", x.dtype, self.launch.size, "shared") for x in values]
        self.shared += map(ir.Declare, cells)
        steps: list[ir.Stmt] = [barrier()]  # The last round's totals may still be being read.
        steps += [store(cell, value, slot) for cell, value in zip(cells, values, strict=True)]
        for level in reversed(range((count - 1).bit_length())):
            gap = 1 << level
            merged = combine(
                [load(cell, slot) for cell in cells],
                [load(cell, build.add(slot, gap)) for cell in cells],
            )
            lets = [ir.Let(ir.Var("merged", v.dtype), v) for v in merged if len(merged) > 1]
            merged = [let.var for let in lets] or merged
            stores = [store(cell, v, slot) for cell, v in zip(cells, merged, strict=True)]
            steps += [barrier(), ir.If(build.lt(own, min(gap, count - gap)), (*lets, *stores))]
        return (*steps, barrier()), [load(cell, first) for cell in cells]

    def block(self, site: Site, block: ir.Block) -> dict[ir.Node, ir.Body]:
        reduced = [axis.value for axis in block.axes if axis.kind is ir.AxisKind.REDUCE]
        across, feeding = self._axes_in(reduced)
        if not across:
            return {}
        region = site  # It grows to the outermost serial loop of the reduction.
        for outer in site.ancestors():
            loop = outer.stmt
            if isinstance(loop, ir.For) and not is_hardware_thread(loop) and loop.var in feeding:
                region = outer
        updates = self._updates(block)
        inner = _varying(site.loops[len(region.loops) :])
        cells = [self.kernel.expand(update.indices[0]) for update, _ in updates]
        targets = {update.buffer.storage for update, _ in updates}
        used = [a for a in self.kernel.accesses_in(region) if a.storage in targets]
        all_take_part = not any(
            trees.mentions(self.kernel.expand(guard.condition), _varying(across))
            for guard in region.guards
        )
        is_unseen = all(site.contains(access.site) for access in used)
        if (
            updates
            and all_take_part
            and is_unseen
            and not any(trees.mentions(c, inner) for c in cells)
        ):
            return {region.stmt: self._by_shares(site, block, region, across, updates)}
        return {block: self._in_turns(block, across)}

    def _by_shares(
        self,
        site: Site,
        block: ir.Block,
        region: Site,
        across: tuple[ir.For, ...],
        updates: list[tuple[ir.Store, ir.Binary]],
    ) -> ir.Body:
        """Each thread reduces its share, the shares are combined, and one thread stores."""
        ops = [value.op for _, value in updates]

        def combine(left: Sequence[ir.Expr], right: Sequence[ir.Expr]) -> list[ir.Expr]:
            return [ir.Binary(op, a, b, a.dtype) for op, a, b in zip(ops, left, right, strict=True)]

        def apply(cells: Sequence[ir.Load], terms: Sequence[ir.Expr]) -> ir.Body:
            merged = zip(cells, combine(cells, terms), strict=True)
            return tuple(store(cell.buffer, value, cell.indices[0]) for cell, value in merged)

        shares = [build.scratch(f"{u.buffer.name}_share", u.buffer.dtype) for u, _ in updates]
        start: list[ir.Stmt] = []
        for share, op in zip(shares, ops, strict=True):
            start += [ir.Declare(share), store(share, _start(op, share.dtype) or build.FALSE)]
        own = [load(share) for share in shares]
        partial = replace(block, init=None, body=apply(own, [value.right for _, value in updates]))
        steps, totals = self.tree(across, own, combine)

        # What bounds the reduction does not bound the store; nor does a loop that has ended.
        ended = site.loops[len(region.loops) :]
        guards = [guard.condition for guard in site.guards[len(region.guards) :]]
        guard = self.kernel.expand(build.all_of([*guards, block.where or build.TRUE]))
        kept = [
            p for p in build.conjuncts(guard) if not trees.mentions(p, _varying(ended + across))
        ]
        targets = [load(update.buffer, update.indices[0]) for update, _ in updates]
        if not all(target.buffer.storage in self.private for target in targets):
            kept += [build.eq(loop.var, 0) for loop in across]
        finish = ir.If(build.all_of(kept), (*(block.init or ()), *apply(targets, totals)))
        values = {var: self.kernel.expand(var) for var in trees.free_variables(finish)}
        finish = trees.substitute(finish, values)
        finish = trees.substitute(finish, {loop.var: loop.start for loop in ended})
        return (*start, trees.substitute(region.stmt, {block: partial}), *steps, finish)

    def _updates(self, block: ir.Block) -> list[tuple[ir.Store, ir.Binary]]:
        """The block's stores, each as `cell op term`; none unless all have that form."""
        lets: dict[ir.Var, ir.Expr] = {}
        found = []
        written = trees.stored(*block.body)
        for stmt in block.body:
            if isinstance(stmt, ir.Let):
                lets[stmt.var] = trees.substitute(stmt.value, lets)
                continue
            if not isinstance(stmt, ir.Store):
                return []
            value, cell = trees.substitute(stmt.value, lets), load(stmt.buffer, stmt.indices[0])
            if not isinstance(value, ir.Binary) or _start(value.op, value.dtype) is None:
                return []
            if trees.same(value.right, cell):
                value = replace(value, left=value.right, right=value.left)
            rereads = any(a.buffer.storage in written for a in trees.accesses(value.right))
            if rereads or not trees.same(value.left, cell):
                return []
            found.append((stmt, value))
        return found

    def _in_turns(self, block: ir.Block, across: tuple[ir.For, ...]) -> ir.Body:
        """Any reducer at all: the threads run the block one after another."""
        if self.private & trees.stored(*block.body).keys():
            raise cannot_run("this reduction across threads into a local buffer", block)
        own = position(across)
        turn, count = ir.Var("turn", own.dtype), build.product(loop.stop for loop in across)
        step = (*build.guarded(build.eq(own, turn), (block,)), barrier())
        return (ir.For(turn, build.const(0, own.dtype), count, step),)

    def allreduce(self, site: Site, call: ir.Call) -> ir.Body:
        """The arguments are a count n, n values, a condition, n destinations, and the threads."""
        count = build.int_value(call.args[0]) or 0
        values, (condition, *rest) = call.args[1 : count + 1], call.args[count + 1 :]
        scopes = [outer.stmt for outer in site.ancestors() if isinstance(outer.stmt, ir.Scope)]
        combine, identities = reducer_in(scopes, [value.dtype for value in values], call)
        shares = [build.select(condition, v, i) for v, i in zip(values, identities, strict=True)]
        steps, totals = self.tree(self._axes_in(rest[count:])[0], shares, combine)
        cells = [next(trees.find(ir.Load, destination)) for destination in rest[:count]]
        pairs = zip(cells, totals, strict=True)
        return (*steps, *(store(cell.buffer, total, cell.indices[0]) for cell, total in pairs))

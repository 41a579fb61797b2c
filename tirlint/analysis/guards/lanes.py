"""Whether the iterations of a loop can run at once, as the lanes of one vector do."""

from __future__ import annotations

from dataclasses import replace

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Access
from tirlint.analysis.strides import address
from tirlint.arith.verdict import Verdict, all_proved, unknown
from tirlint.ir import build, trees


def conflicts(kernel: Kernel, loop: ir.For) -> list[tuple[Access, Access]]:
    """Each store in the loop with each access there, itself included, that may share its memory."""
    site = kernel.site(loop)
    own = {buffer for buffer, declared in kernel.declarations.items() if site.contains(declared)}
    allocated = {buffer for buffer in own if buffer.origin is ir.Origin.ALLOCATED}
    accesses = [access for access in kernel.accesses_in(site) if access.storage not in allocated]
    return [
        (store, other)
        for store in accesses
        if store.is_store
        for other in accesses
        if kernel.effects.may_alias(store.storage, other.storage)
    ]


def independent(kernel: Kernel, loop: ir.For) -> Verdict:
    """Whether no iteration touches a cell that another one writes."""
    site = kernel.site(loop)
    if kernel.effects.may_synchronize(site) or kernel.effects.may_jump(site):
        return unknown("the loop has effects other than stores")

    def apart(store: Access, other: Access) -> Verdict:
        here, there = address(kernel, store), address(kernel, other)
        alike = store.storage is other.storage and store.buffer.dtype == other.buffer.dtype
        if here is not None and there is not None and alike:
            inner = other.site.loops[len(site.loops) :]
            twins = {x.var: replace(x.var) for x in inner}
            facts = store.site.facts.assuming(build.ne(loop.var, twins[loop.var]))
            for x in inner:
                ends = [trees.substitute(kernel.expand(end), twins) for end in (x.start, x.stop)]
                if x.step is None and all(map(kernel.is_static, ends)):
                    facts = facts.with_range(twins[x.var], *ends)
            guards = (kernel.expand(guard.condition) for guard in other.site.guards)
            for guard in filter(kernel.is_static, guards):
                facts = facts.assuming(trees.substitute(guard, twins))
            if (verdict := facts.prove(build.ne(here, trees.substitute(there, twins)))).proved:
                return verdict
        return unknown(f"two iterations may touch one cell of `{store.buffer.name}`")

    return all_proved(apart(store, other) for store, other in conflicts(kernel, loop))


def regrouped_lanes(old: Kernel, new: Kernel) -> ir.For | None:
    """A vector loop whose lanes may depend on each other, and would not run together as they did.

    TVM runs the lanes a statement at a time, but one after another under a test of the lane.
    """

    def grouping(kernel: Kernel, loop: ir.For) -> object:
        tests = [node.condition for node in trees.walk(loop) if isinstance(node, ir.If | ir.Select)]
        tests += [block.where for block in trees.find(ir.Block, loop) if block.where]
        by_lane = sum(loop.var in trees.variables(kernel.expand(test)) for test in tests)
        return loop.kind, trees.key(loop.start), trees.key(loop.stop), by_lane

    untouched = set(new.loops)
    for loop in old.loops:
        if loop.kind is ir.LoopKind.VECTORIZED and loop not in untouched:
            copies = {grouping(new, copy) for copy in new.loops if copy.span == loop.span}
            if copies != {grouping(old, loop)} and not independent(old, loop).proved:
                return loop
    return None

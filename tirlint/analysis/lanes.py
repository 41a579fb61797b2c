"""Whether the iterations of a loop can run as the lanes of one vector."""

from __future__ import annotations

from dataclasses import replace

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Access, reads_memory
from tirlint.analysis.survey import loop_facts
from tirlint.arith import Facts
from tirlint.arith.verdict import Verdict, all_proved, unknown
from tirlint.ir import Expr, build, trees


def address(kernel: Kernel, access: Access) -> Expr | None:
    """A scalar access's place in its storage, if loop variables and symbols decide it."""
    index = build.flat_index(access.buffer, access.node.indices)
    if index is None or access.lanes > 1 or access.buffer.dtype.lanes > 1:
        return None
    index = kernel.expand(index)
    known = not reads_memory(index) and not any(map(kernel.is_data, trees.variables(index)))
    return index if known else None


def stride(kernel: Kernel, access: Access, loop: ir.For) -> int | None:
    """How many elements the access moves by in one iteration, if that is a constant."""
    if (index := address(kernel, access)) is None:
        return None
    terms = [term for term in Facts().linear(index).terms if loop.var in trees.variables(term[0])]
    linear = all(atom is loop.var for atom, _ in terms)
    return sum(scale for _, scale in terms) if linear else None


def conflicts(kernel: Kernel, loop: ir.For) -> list[tuple[Access, Access]]:
    """Each store in the loop with each access there, itself included, that may share its memory."""
    accesses = kernel.accesses_in(kernel.site(loop))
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
    if any(access.site.loops[-1] is not loop for access in kernel.accesses_in(site)):
        return unknown("the loop holds another")
    twin = replace(loop, var=replace(loop.var))
    facts = loop_facts(twin, loop_facts(loop, site.facts)).assuming(build.ne(loop.var, twin.var))

    def apart(store: Access, other: Access) -> Verdict:
        here, there = address(kernel, store), address(kernel, other)
        alike = store.storage is other.storage and store.buffer.dtype == other.buffer.dtype
        if here is not None and there is not None and alike:
            there = trees.substitute(there, {loop.var: twin.var})
            if (verdict := facts.prove(build.ne(here, there))).proved:
                return verdict
        return unknown(f"two iterations may touch one cell of `{store.buffer.name}`")

    return all_proved(apart(store, other) for store, other in conflicts(kernel, loop))

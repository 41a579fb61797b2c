"""Whether the iterations of a loop can run as the lanes of one vector."""

from __future__ import annotations

from dataclasses import replace

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Access
from tirlint.analysis.strides import address
from tirlint.analysis.survey import loop_facts
from tirlint.arith.verdict import Verdict, all_proved, unknown
from tirlint.ir import build, trees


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

"""Remove stores, with the loops, blocks and buffers that were there only for them."""

from __future__ import annotations

from collections.abc import Collection

from tirlint import ir
from tirlint.analysis.annotations import names_in
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Site
from tirlint.ir import calls, trees
from tirlint.ir.expressions import own_expressions, reads_memory
from tirlint.proof.driver import Rewrite
from tirlint.proof.dropped_iterations import DropsIterations


def prune(kernel: Kernel, stores: Collection[Site], *, zeros: bool = False) -> Rewrite:
    """Nothing may read what they store, or, with `zeros`, they may add only zero to a sum."""
    storages = {site.store.storage for site in stores}
    function = without(kernel, stores, set(filter(kernel.effects.is_private, storages)))
    return Rewrite({kernel.function: function}, DropsIterations({}, stores, zeros), "pruned")


def without(kernel: Kernel, stores: Collection[Site], private: set[ir.Buffer]) -> ir.Function:
    """A storage in `private` goes too, if the stores were its last accesses."""
    gone = set(stores)
    unused = {s for s in private if all(access.site in gone for access in kernel.storages[s])}
    unused -= _in_attributes(kernel, unused)
    gone.update(site for site in kernel.sites if _only_names(site.stmt, unused))
    for site in sorted({outer for s in stores for outer in s.ancestors()}, key=lambda s: -s.number):
        if _is_left_empty(kernel, site, gone):
            gone.add(site)
    function = trees.substitute(kernel.function, {site.stmt: () for site in gone})
    return trees.transform(function, lambda node: _without_mentions(node, unused))


def _in_attributes(kernel: Kernel, storages: set[ir.Buffer]) -> set[ir.Buffer]:
    """Those that an attribute may name, as `layout_free_placeholders` does. They stay declared."""
    words = {name for site in kernel.sites for name in names_in(site.stmt)}
    return {buffer.storage for buffer in kernel.declarations if buffer.name in words} & storages


def _points_into(node: ir.Node, storages: set[ir.Buffer]) -> bool:
    return any(pointer.buffer.storage in storages for pointer in trees.find(ir.Pointer, node))


def _only_names(stmt: ir.Stmt, storages: set[ir.Buffer]) -> bool:
    match stmt:
        case ir.Declare(buffer):
            return buffer.storage in storages
        case ir.Evaluate(ir.Call(name)):
            return name in calls.HINTS and _points_into(stmt, storages)
    return False


def _is_left_empty(kernel: Kernel, site: Site, gone: set[Site]) -> bool:
    def idle(inner: Site) -> bool:
        return inner in gone or (isinstance(inner.stmt, ir.Let) and not acts(inner))

    def acts(inner: Site) -> bool:
        return any(map(reads_memory, own_expressions(inner.stmt)))

    held = (inner for inner in kernel.sites_in(site) if inner.parent is site)
    return not isinstance(site.stmt, ir.While) and not acts(site) and all(map(idle, held))


def _without_mentions(node: ir.Node, storages: set[ir.Buffer]) -> trees.Replacement:
    """An attr about a buffer goes with it, and so does the label of its `consume`."""
    if isinstance(node, ir.Scope):
        labelled = node.kind == "consume" and any(node.label == s.name for s in storages)
        if labelled or any(_points_into(operand, storages) for operand in node.operands):
            return node.body
    return node

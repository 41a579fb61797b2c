"""A `T.vectorized` loop whose lanes all store to one cell: TileLang runs it in order."""

from __future__ import annotations

from dataclasses import replace

from tirlint import ir
from tirlint.analysis.annotations import LANES_IN_ORDER
from tirlint.ir import trees


def with_reductions_serial(function: ir.Function) -> ir.Function:
    def change(node: ir.Node) -> ir.Node:
        if type(node) is ir.For and node.kind is ir.LoopKind.VECTORIZED and _reduces(node):
            return replace(node, kind=ir.LoopKind.SERIAL, annotations=LANES_IN_ORDER)
        return node

    return trees.transform(function, change)


def _reduces(loop: ir.For) -> bool:
    varying = {loop.var}
    for let in trees.find(ir.Let, loop):
        if trees.mentions(let.value, varying):
            varying.add(let.var)
    own = trees.declared(loop)
    return any(
        store.buffer.storage not in own and varying.isdisjoint(trees.variables(*store.indices))
        for store in trees.find(ir.Store, loop)
    )

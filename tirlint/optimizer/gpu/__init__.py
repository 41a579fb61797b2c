"""The recipes for an NVIDIA GPU. Each stage is a launch, with global memory between them."""

from __future__ import annotations

from dataclasses import replace

from tirlint import ir
from tirlint.arith import Facts
from tirlint.ir import Body, build, trees
from tirlint.ir.threads import is_shared
from tirlint.optimizer.finish.loops import with_guards_as_bounds
from tirlint.optimizer.folding import with_shields
from tirlint.optimizer.gpu.launches import Context
from tirlint.optimizer.gpu.products import product
from tirlint.optimizer.gpu.reductions import shared_reduction
from tirlint.optimizer.gpu.sweeps import sweep
from tirlint.optimizer.gpu.transposes import transpose
from tirlint.optimizer.lowering import canonical
from tirlint.optimizer.schedule import Plan
from tirlint.optimizer.stages import Stage

__all__ = ["Context", "finished", "planned"]


def planned(stage: Stage, context: Context) -> Plan:
    special = product(stage, context) or shared_reduction(stage, context) or transpose(stage)
    return special or sweep(stage, context)


def finished(rolled: Body) -> Body:
    """Unrolling and vectors are left to the compiler."""
    body = canonical(with_guards_as_bounds(_with_rows_joined(rolled)), Facts())
    return trees.clone(with_shields(body))


def _with_rows_joined(body: Body) -> Body:
    """A tile's last two dimensions become one, or TVM would trim the spare cells off each row."""
    shapes = {tile: tile.shape or () for tile in trees.declared(*body) if is_shared(tile)}
    joined = {x: replace(x, shape=(*s[:-2], build.product(s[-2:]))) for x, s in shapes.items()}

    def changed(node: ir.Node) -> ir.Node:
        if type(node) is ir.Declare and node.buffer in joined:
            return ir.Declare(joined[node.buffer])
        if isinstance(node, ir.Load | ir.Store) and node.buffer in joined:
            *planes, row, column = node.indices
            index = build.add(build.mul(row, shapes[node.buffer][-1]), column)
            return replace(node, buffer=joined[node.buffer], indices=(*planes, index))
        return node

    return trees.transform(body, changed)

"""On-chip memory that a dump allocates in a way that reads as if the caller passed it."""

from __future__ import annotations

import re
from dataclasses import replace

from tirlint import ir
from tirlint.ir import build, trees
from tirlint.ir.threads import has_default_scope


def with_handles_allocated(function: ir.Function) -> ir.Function:
    """TVM 0.25 declares a handle to on-chip memory, then views of it, one as large as it all."""
    declarations = list(trees.find(ir.Declare, function))
    handles = [x for x in declarations if type(x.pointer) is ir.Var]
    bound = {let.var for let in trees.find(ir.Let, function)} if handles else set()
    owners: dict[ir.Node, ir.Declare] = {}
    allocations: dict[ir.Buffer, ir.Buffer] = {}
    for declare in handles:
        storage = declare.buffer
        sizes = [
            count * view.dtype.bytes // storage.dtype.bytes
            for view in (other.buffer for other in declarations)
            if view.storage is storage and view.shape
            if (count := build.int_value(build.product(view.shape)))
        ]
        if sizes and declare.pointer not in bound and not has_default_scope(storage):
            shape = storage.shape if len(sizes) == 1 else (build.const(max(sizes)),)
            allocations[storage] = replace(storage, origin=ir.Origin.ALLOCATED, shape=shape)
            owners[declare] = replace(declare, pointer=None)
    return trees.rebind(trees.substitute(function, owners), allocations)


def with_totals_found(function: ir.Function) -> ir.Function:
    """TileLang allocates an all-reduce's total inside its attribute, and names it anew after it."""
    allocated: list[ir.Buffer] = []
    found: dict[ir.Buffer, ir.Buffer] = {}
    for node in trees.walk(function):
        if type(node) is ir.Scope and node.label == "reduce_scope":
            allocated = list(trees.declared(node))
        elif allocated and type(node) is ir.Load and node.buffer.origin is ir.Origin.EXTERNAL:
            alike = [x for x in allocated if _description(x) == _description(node.buffer)]
            if len(alike) == 1 and not has_default_scope(node.buffer):
                found.setdefault(node.buffer, alike[0])
    return trees.rebind(function, found)


def _description(buffer: ir.Buffer) -> tuple[str, ir.DType, str]:
    return re.sub(r"_\d+$", "", buffer.name), buffer.dtype, buffer.scope

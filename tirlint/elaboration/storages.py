"""On-chip memory that a dump allocates in a way that reads as if the caller passed it.

Its declarations are not where the tree needs them, so no fix may see it as the kernel's own.
"""

from __future__ import annotations

import re
from dataclasses import replace

from tirlint import ir, syntax
from tirlint.ir import trees
from tirlint.ir.threads import has_default_scope

_ALLOCATION = re.compile(r"alloc_\w+\(.*\bdata=\w+[,)]")


def with_storages_found(unit: syntax.Unit, function: ir.Function) -> ir.Function:
    if _ALLOCATION.search(unit.cleaned):
        function = _with_handles_allocated(function, unit.cleaned)
    return _with_totals_found(function) if "reduce_scope" in unit.cleaned else function


def _with_handles_allocated(function: ir.Function, text: str) -> ir.Function:
    """A handle is declared, then maybe views of it, and only then `alloc_buffer(data=handle)`."""
    declarations = list(trees.find(ir.Declare, function))
    allocating = [x.buffer for x in declarations if x.span and _ALLOCATION.search(text, *x.span)]
    bound = {let.var for let in trees.find(ir.Let, function)}
    owners: dict[ir.Node, trees.Replacement] = {}
    moved: dict[ir.Buffer, ir.Buffer] = {}
    for declare in declarations:
        first, handle = declare.buffer, declare.pointer
        found = [buffer for buffer in allocating if buffer.storage is first]
        if type(handle) is not ir.Var or handle in bound or len(found) != 1:
            continue
        whole = replace(found[0], origin=ir.Origin.ALLOCATED, base=None, open_ended=False)
        if found[0] is first:
            moved[first], owners[declare] = whole, replace(declare, pointer=None)
        elif whole.shape and not trees.variables(*whole.shape):
            whole = replace(whole, name=handle.name)
            for view in (x for x in trees.buffers(function) if x.storage is first):
                moved[view] = replace(view, origin=ir.Origin.VIEW, base=whole, open_ended=False)
            owners[declare] = ir.Declare(whole, span=declare.span), replace(declare, pointer=None)
    return trees.rebind(trees.substitute(function, owners), moved)


def _with_totals_found(function: ir.Function) -> ir.Function:
    """TileLang allocates an all-reduce's total inside its attribute, and names it anew after it."""
    scope, found = None, dict[ir.Buffer, ir.Buffer]()
    for node in trees.walk(function):
        if type(node) is ir.Scope and node.label == "reduce_scope":
            scope = node
        elif scope and type(node) is ir.Load and node.buffer.origin is ir.Origin.EXTERNAL:
            alike = [x for x in trees.declared(scope) if _likeness(x) == _likeness(node.buffer)]
            if len(alike) == 1 and not has_default_scope(node.buffer):
                found.setdefault(node.buffer, alike[0])

    def declared_before(node: ir.Node) -> trees.Replacement:
        if type(node) is not ir.Scope or node.label != "reduce_scope":
            return node
        totals = [x for x in node.body if type(x) is ir.Declare and x.buffer in found.values()]
        return *totals, replace(node, body=tuple(x for x in node.body if x not in totals))

    return trees.rebind(trees.transform(function, declared_before), found) if found else function


def _likeness(buffer: ir.Buffer) -> tuple[str, ir.DType, str]:
    return re.sub(r"_\d+$", "", buffer.name), buffer.dtype, buffer.scope

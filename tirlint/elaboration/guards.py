"""What TileLang does to an access as it lowers it.

A negative index counts from the end. Outside a global buffer, a load gives zero and a store does
nothing. Shared memory and fragments get no such guard.
"""

from __future__ import annotations

from dataclasses import replace

from tirlint import ir
from tirlint.analysis.sites import Access
from tirlint.analysis.structure import Structure
from tirlint.arith import Facts, sets
from tirlint.elaboration.tiles import placed
from tirlint.ir import Expr, build, calls, trees
from tirlint.ir.expressions import reads_memory, within
from tirlint.ir.threads import has_default_scope

SAFE_VALUE = "annotate_safe_value"
"""It takes buffers, each with what a load outside it gives."""


def with_negative_indexes(function: ir.Function) -> ir.Function:
    """Before tile operations are spelled out: it is a region's start that counts from the end."""
    kernel = Structure(function)
    new: dict[ir.Node, trees.Replacement] = {}
    for access in kernel.accesses:  # Inner ones come first.
        node, shape = access.node, access.buffer.shape or ()
        if len(shape) == len(node.indices) and access.lanes == 1:
            sizes = [
                size if _is_negative(kernel, access, i) else 0
                for i, size in zip(node.indices, shape, strict=True)
            ]
            if any(sizes):
                moved = trees.substitute(node, new)
                new[node] = replace(moved, indices=tuple(map(build.add, sizes, moved.indices)))
    return trees.substitute(function, new)


def _is_negative(kernel: Structure, access: Access, index: Expr) -> bool:
    """Only a minus sign can make it so, and most indexes have none."""
    if not index.dtype.is_index or kernel.rough_bounds(index)[0] >= 0:
        return False
    parts = trees.walk(kernel.expand(index))
    signed = any(
        getattr(x, "op", None) is ir.Op.SUB or (type(x) is ir.Const and x.value < 0) for x in parts
    )
    return signed and access.facts.bounds(index)[1] < 0


def with_guards(function: ir.Function) -> ir.Function:
    guards = _Guards(Structure(function))
    for access in guards.kernel.accesses:  # Inner ones come first.
        guards.lower(access)
    for atomic, inside in guards.atomics.items():
        guards.new[atomic] = _under(inside, trees.substitute(atomic, guards.new))
    return trees.substitute(function, guards.new)


def _under(inside: Expr, statement: ir.Stmt) -> ir.Stmt:
    plain = build.int_value(inside) == 1
    return statement if plain else ir.If(inside, (statement,), span=statement.span)


class _Guards:
    def __init__(self, kernel: Structure) -> None:
        self.kernel = kernel
        self.new: dict[ir.Node, trees.Replacement] = {}
        self.atomics: dict[ir.Stmt, Expr] = {}  # Each with the guard of its address.
        self.safe: dict[ir.Buffer, Expr] = {}
        self.addressed: dict[ir.Node, ir.Call] = {}  # Loads that a call may take as a place.
        for site, call in kernel.survey.unknown_calls:
            if call.name == SAFE_VALUE:
                pairs = zip(call.args[::2], call.args[1::2], strict=False)
                self.safe |= {at.buffer: value for at, value in pairs if type(at) is ir.Pointer}
                self.new[site.stmt] = ()
            elif call.name in calls.OPERANDS or not call.name.endswith("_elem_op"):
                self.addressed |= dict.fromkeys(call.args, call)
        blocks = trees.find(ir.Block, kernel.function)
        self.unprinted = any("safe_value_map" in block.attributes for block in blocks)

    def lower(self, access: Access) -> None:
        node, shape = access.node, access.buffer.shape
        if not has_default_scope(access.buffer) or access.lanes > 1:
            return
        if shape is None or len(shape) != len(node.indices):
            return
        tests = []
        for index, size in zip(node.indices, shape, strict=True):
            low, high = self.kernel.rough_bounds(index)
            if low < 0 or high >= self.kernel.rough_bounds(size)[0]:
                tests += [test for test in within(index, size) if not _holds(access.facts, test)]
        if not tests:
            return
        moved = trees.substitute(node, self.new)
        inside = placed(trees.substitute(build.all_of(tests), self.new), node.span)
        if isinstance(moved, ir.Store):
            self.new[node] = _under(inside, moved)
        elif node not in self.addressed:
            self.new[node] = replace(build.select(inside, moved, self._safe(moved)), span=node.span)
        else:
            self.new[node] = moved
            self._guard_atomic(access, inside)

    def _safe(self, load: ir.Load) -> Expr:
        if self.unprinted:
            return ir.Call("safe_value", (), load.dtype, span=load.span)
        value = self.safe.get(load.buffer, build.const(0, load.dtype))
        return build.cast(trees.clone(value), load.dtype)

    def _guard_atomic(self, access: Access, inside: Expr) -> None:
        match statement := access.site.stmt:
            case ir.Evaluate(ir.Call(name, (pointer, *_))) if name.startswith("atomic_"):
                if pointer is self.addressed[access.node]:
                    self.atomics[statement] = inside


def _holds(facts: Facts, test: Expr) -> bool:
    if reads_memory(test):
        return False
    return bool(sets.attempt(lambda: facts.prove(test).proved, optional=True))

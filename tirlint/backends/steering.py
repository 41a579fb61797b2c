"""Which values decide where a kernel reads and writes, and which way it branches."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TypeAlias

from tirlint import ir
from tirlint.ir import trees

Source: TypeAlias = ir.Var | ir.Buffer

_CHOICES = ir.COMPARISONS | {ir.Op.MIN, ir.Op.MAX}


def extents(function: ir.Function) -> Iterator[ir.Expr]:
    for node in trees.walk(function):
        match node:
            case ir.For(_, start, stop):
                yield from (start, stop)
            case ir.While(condition):
                yield condition


def indexes_and_guards(function: ir.Function) -> Iterator[ir.Expr]:
    yield from extents(function)
    for node in trees.walk(function):
        match node:
            case ir.Load(_, indices, mask=mask) | ir.Store(_, indices, mask=mask):
                yield from (*indices, mask) if mask else indices
            case ir.If(test) | ir.Select(test, lazy=True) | ir.Assert(test):
                yield test
            case ir.Block(where=where) if where:
                yield where


def thresholds(function: ir.Function) -> Iterator[int | float]:
    """The constants that data is compared with, or clamped to."""
    nodes = list(trees.walk(function))
    data: set[ir.Node] = {node for node in nodes if type(node) is ir.Load}
    for node in nodes:
        if isinstance(node, ir.Let | ir.LetIn) and not data.isdisjoint(trees.walk(node.value)):
            data.add(node.var)
        elif type(node) is ir.Binary and node.op in _CHOICES:
            for bound, other in ((node.left, node.right), (node.right, node.left)):
                bound = bound.value if isinstance(bound, ir.Broadcast) else bound
                if type(bound) is ir.Const and not data.isdisjoint(trees.walk(other)):
                    yield bound.value


def sources(function: ir.Function, roots: Iterable[ir.Expr], *, arrays: bool) -> set[Source]:
    """The variables and storages that `roots` depend on.

    Values are followed through lets and mutable scalars and, with `arrays`, through all stores.
    """
    definitions: dict[Source, list[ir.Expr]] = {}
    for node in trees.walk(function):
        match node:
            case ir.Let(var, value) | ir.LetIn(var, value) | ir.Axis(var, value=value):
                definitions.setdefault(var, []).append(value)
            case ir.Store(buffer, _, value) if arrays or buffer.scalar:
                definitions.setdefault(buffer.storage, []).append(value)
    found: set[Source] = set()
    stack = list[ir.Node](roots)
    while stack:
        node = stack.pop()
        source = node.buffer.storage if type(node) is ir.Load else node
        if not isinstance(source, ir.Var | ir.Buffer):
            stack += trees.children(source)
        elif source not in found:
            found.add(source)
            stack += definitions.get(source, ())
    return found

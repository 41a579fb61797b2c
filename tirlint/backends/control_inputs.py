"""Which values decide where a kernel reads and writes, and which way it branches."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TypeAlias

from tirlint import ir
from tirlint.ir import trees

Source: TypeAlias = ir.Var | ir.Buffer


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


def definitions(function: ir.Function, *, arrays: bool) -> dict[Source, list[ir.Expr]]:
    """The values given to each let and mutable scalar and, with `arrays`, to each storage."""
    found: dict[Source, list[ir.Expr]] = {}
    for node in trees.walk(function):
        match node:
            case ir.Let(var, value) | ir.LetIn(var, value) | ir.Axis(var, value=value):
                found.setdefault(var, []).append(value)
            case ir.Store(buffer, _, value) if arrays or buffer.scalar:
                found.setdefault(buffer.storage, []).append(value)
    return found


def sources(function: ir.Function, roots: Iterable[ir.Expr], *, arrays: bool) -> set[Source]:
    """The variables and storages that `roots` depend on, through their `definitions`."""
    given = definitions(function, arrays=arrays)
    found: set[Source] = set()
    stack = list[ir.Node](roots)
    while stack:
        node = stack.pop()
        source = node.buffer.storage if type(node) is ir.Load else node
        if not isinstance(source, ir.Var | ir.Buffer):
            stack += trees.children(source)
        elif source not in found:
            found.add(source)
            stack += given.get(source, ())
    return found

"""The numbers that a kernel in a Python file takes from the code around it."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache

from tirlint.backends.execution import Number


@lru_cache(maxsize=4)
def _parsed(python: str) -> ast.Module:
    try:
        return ast.parse(python.removeprefix("\ufeff"))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ast.Module([], [])  # Then no value is known, and the caller asks for it.


def assignments(python: str, name: str) -> set[str]:
    """Those outside kernels on which the name's value depends, in a form that can be compared."""
    statements = list(_assignments_in(_parsed(python)))
    found: dict[ast.AST, None] = {}
    names = {name}
    while new := [s for s in statements if s not in found and names & _names(s, ast.Store)]:
        found.update(dict.fromkeys(new))
        names.update(*(_names(statement, ast.Load) for statement in new))
    return set(map(ast.dump, found))


def _assignments_in(node: ast.AST) -> Iterator[ast.AST]:
    if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign):
        yield node
    elif not any("prim_func" in ast.dump(each) for each in getattr(node, "decorator_list", ())):
        for child in ast.iter_child_nodes(node):
            yield from _assignments_in(child)


def _names(node: ast.AST, use: type[ast.expr_context]) -> set[str]:
    return {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and type(n.ctx) is use}


@lru_cache(maxsize=4)
def constants(python: str) -> dict[str, Number]:
    """The names that the file binds just once, at top level, to a literal number."""
    module = _parsed(python)
    bindings = Counter(
        node.id if isinstance(node, ast.Name) else node.arg
        for node in ast.walk(module)
        if isinstance(node, ast.arg) or (isinstance(node, ast.Name) and type(node.ctx) is ast.Store)
    )
    found: dict[str, Number] = {}
    for statement in module.body:
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), value=value):
                if bindings[name] == 1 and (number := _number(value)) is not None:
                    found[name] = number
    return found


def _number(node: ast.expr | None) -> Number | None:
    match node:
        case ast.Constant(int() | float() as value):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as value)):
            return -value
    return None

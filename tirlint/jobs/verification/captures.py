"""The numbers that a kernel in a Python file takes from the code around it."""

from __future__ import annotations

import ast
from collections import Counter
from functools import lru_cache

from tirlint.backends.execution import Number


@lru_cache(maxsize=4)
def constants(python: str) -> dict[str, Number]:
    """The names that the file binds just once, at top level, to a literal number."""
    try:
        module = ast.parse(python)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return {}  # Then no value is known, and the caller asks for it.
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

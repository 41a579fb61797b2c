"""Where a Python file works out a number that its kernel takes, but that it does not show."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from tirlint.syntax.python.program import bound_by, changed_by, decorators_of, defaults_of, parsed


def assignments(python: str, symbol: str) -> set[str]:
    """The statements on which the symbol's value depends, in a form that can be compared."""
    program = parsed(python)
    kernels = set(program.eager_kernels()) if program else set()
    statements = list(_statements(program.module, kernels)) if program else []
    found: dict[ast.AST, None] = {}
    names = set(re.findall(r"\w+", symbol))  # It may be named for an expression.
    while new := [s for s in statements if s not in found and names & _affected(s)]:
        found.update(dict.fromkeys(new))
        names.update(n.id for s in new for n in ast.walk(s) if isinstance(n, ast.Name))
        names.update(*map(bound_by, new))
    return set(map(ast.dump, found))


def _affected(statement: ast.AST) -> set[str]:
    """The names that it binds or may change: a call may change all that it is given."""
    nodes = list(ast.walk(statement))
    names = {
        name for node in nodes if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names
    }
    names |= {name for node in nodes for name in changed_by(node)}
    if isinstance(statement, ast.Expr):
        names |= {node.id for node in nodes if isinstance(node, ast.Name)}
    return names.union(bound_by(statement))


def _statements(node: ast.AST, eager: set[ast.FunctionDef]) -> Iterator[ast.AST]:
    """Those outside kernels. One that holds no kernel counts whole, with its tests and loops."""
    if isinstance(node, ast.FunctionDef):
        defaults = defaults_of(node.args).items()
        yield from (ast.Assign([ast.Name(name, ast.Store())], d) for name, d in defaults if d)
    for child in ast.iter_child_nodes(node):
        functions = [each for each in ast.walk(child) if isinstance(each, ast.FunctionDef)]
        launches = any(isinstance(each, ast.With) for each in ast.walk(child))
        if isinstance(child, ast.FunctionDef) and "prim_func" in decorators_of(child):
            continue
        if any(each in eager or "prim_func" in decorators_of(each) for each in functions):
            yield from _statements(child, eager)
        elif isinstance(child, ast.stmt) and not (node in eager and launches):
            yield child

"""Whether a list or a dictionary may be changed in place, under any name."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import zip_longest

from tirlint.syntax.python import library
from tirlint.syntax.python.program import Program, bound_by, changed_by, defaults_of

_READERS = ("T.", "tilelang.")


def may_change(name: str, scope: ast.AST, program: Program, *, nested: bool) -> bool:
    """`scope` is the function or module that binds the name. If `nested`, its items can change."""
    functions = {node.name: node for node in program.functions}
    pending, seen = [(name, scope)], set()
    while pending:
        if (alias := pending.pop()) in seen:
            continue
        seen.add(alias)
        name, scope = alias
        for node in ast.walk(scope):
            updated = isinstance(node, ast.AugAssign) and _holds(node.target, name, nested)
            if updated or name in changed_by(node):
                return True
            for taker in _takers(node, name, nested, scope, functions):
                if taker is None:
                    return True
                pending.append(taker)
    return False


def _holds(node: ast.AST | None, name: str, nested: bool) -> bool:
    """Whether the value may be the object, one of its items, or a container with it in."""
    match node:
        case ast.Name():
            return node.id == name
        case ast.Subscript(owner) | ast.Starred(owner):
            return nested and _holds(owner, name, nested)
        case ast.Tuple() | ast.List() | ast.Dict() | ast.IfExp() | ast.BoolOp():
            return any(_holds(part, name, nested) for part in ast.iter_child_nodes(node))
    return False


def _takers(
    node: ast.AST, name: str, nested: bool, scope: ast.AST, functions: dict[str, ast.FunctionDef]
) -> Iterator[tuple[str, ast.AST] | None]:
    """The other names that the node gives it, with their scopes. None is code that is not seen."""
    match node:
        case ast.Assign(targets, value) if _holds(value, name, nested):
            for target in targets:
                unpacks = isinstance(target, ast.Tuple) and isinstance(value, ast.Name)
                if nested or not unpacks:
                    yield from ((alias, scope) for alias in bound_by(target))
                if isinstance(target, ast.Attribute | ast.Subscript):
                    yield None
        case ast.For(target, items) if nested and _holds(items, name, nested):
            yield from ((alias, scope) for alias in bound_by(target))
        case ast.Call(func, args, keywords):
            if not any(
                _holds(each, name, nested) for each in (*args, *(k.value for k in keywords))
            ):
                return
            function = functions.get(called := ast.unparse(func))
            if function is None and (called in library.FUNCTIONS or called.startswith(_READERS)):
                return
            names = list(defaults_of(function.args)) if function else []
            given = [*zip_longest(names[: len(args)], args), *((k.arg, k.value) for k in keywords)]
            for parameter, argument in given:
                if _holds(argument, name, nested):
                    yield (parameter, function) if function and parameter in names else None

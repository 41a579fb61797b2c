"""How an entry point passes values from kernel to kernel, whatever things are called."""

from __future__ import annotations

import ast
import re
from collections.abc import Container, Iterator
from typing import NamedTuple

from tirlint import syntax
from tirlint.analysis.relax import shapes
from tirlint.analysis.relax.walk import NAMESPACES, RESULT_TYPES, TYPES, subroutines
from tirlint.syntax.modules import Module, modules


class Wiring(NamedTuple):
    words: list[str]  # Its Relax code, with numbers for variables and a blank for each kernel.
    kernels: list[str]  # What stands in the blanks, each followed by the kernels that it calls.


def wiring(document: syntax.Document, entry: str) -> Wiring:
    """Of that Relax function and of those that it names."""
    found, classes = Wiring([], []), re.findall(r"\bclass (\w+)", document.text)
    for module in (x for x in modules(document) if entry in x.functions):
        reached = [entry]
        for function in (module.functions[name] for name in reached):
            if function.tree is None:
                found.words.append(function.text)
                found.kernels.extend(x for x in module.kernels if x in function.text)
                continue
            for word, is_member in _words(function.tree, module, classes):
                if is_member and word in module.functions:
                    reached += [word] * (word not in reached)
                    word = f"function {reached.index(word)}"
                elif is_member:
                    name, word = module.kernels[word].name, "kernel"
                    found.kernels.extend([name, *subroutines(module, name)])
                found.words.append(word)
    return found


def _words(
    tree: ast.FunctionDef, module: Module, classes: Container[str]
) -> Iterator[tuple[str, bool]]:
    """Each with whether it names a member of the module."""
    members, bound = module.kernels.keys() | module.functions.keys(), _bound(tree)
    numbers: dict[str, int] = {}
    stack: list[object] = [tree.body, tree.args]

    def variable(name: str) -> tuple[str, bool]:
        if name in bound:
            return f"variable {numbers.setdefault(name, len(numbers))}", False
        return "the module" if name in classes else name, False

    while stack:
        match item := stack.pop():
            case ast.Attribute(ast.Name(owner), name) if (
                name in members and owner not in NAMESPACES
            ):
                yield name, True
            case ast.Call(callee, [ast.Constant(str(name)), *rest], options) if (
                name in members and shapes.last_name(callee).startswith(("call_", "Extern"))
            ):
                yield name, True
                stack += options, rest, callee
            case ast.Name(name):
                yield variable(name)
            case ast.arg(name, annotation):
                yield variable(name)
                stack.append(annotation)
            case ast.FunctionDef(name, parameters, body):
                yield variable(name)
                stack += body, parameters
            case ast.AnnAssign(target, _, ast.expr() as value):
                stack.append(ast.Assign([target], value))
            case ast.keyword(name, value) if name in RESULT_TYPES:
                stack.append(("result", value))
            case ast.Call(callee, arguments, options) if sizes := _sizes(item):
                others = [x for x in options if x.arg not in ("shape", "values", "value")]
                rest = arguments[1:] if len(others) == len(options) else arguments
                stack.append(("type", callee, sizes, rest, others))
            case ast.AST():
                yield type(item).__name__, False
                stack += (getattr(item, field, None) for field in reversed(item._fields))
            case list() | tuple():
                yield f"({len(item)}", False
                stack += reversed(item)
            case _:
                yield repr(item), False


def _sizes(node: ast.AST) -> list[ast.expr]:
    """Of a type, with their symbols out of quotes."""
    if isinstance(node, ast.Call) and shapes.last_name(node.func) in TYPES - {"Tuple", "Callable"}:
        return shapes.written_sizes(node) or []
    return []


def _bound(tree: ast.FunctionDef) -> set[str]:
    found = set()
    for node in ast.walk(tree):
        match node:
            case ast.Name(name, ast.Store()) | ast.arg(name) | ast.FunctionDef(name):
                found.add(name)
            case ast.Call():  # A name in quotes is a symbol. Any other may be Python's.
                written = set(ast.walk(node)) if (sizes := _sizes(node)) else set()
                found |= {x.id for x in sizes if isinstance(x, ast.Name) and x not in written}
    return found

"""A Python file's syntax tree, and where its kernels are in it."""

from __future__ import annotations

import ast
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache

from tirlint.source import Span

Located = ast.stmt | ast.expr
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_LAUNCHES = ("Kernel", "ClusterKernel")
MUTATORS = frozenset({
    "append", "clear", "extend", "insert", "pop", "popitem", "remove", "reverse", "setdefault",
    "sort", "update",
})  # fmt: skip


class Program:
    def __init__(self, text: str) -> None:
        self.text = text
        self._starts = [0, *(end.end() for end in re.finditer("\r\n?|\n", text)), len(text)]
        self._starts[0] = text.startswith("\ufeff")
        with warnings.catch_warnings(action="ignore"):  # They are about the user's file.
            self.module = ast.parse(text[self._starts[0] :])
        self._binders: dict[int, dict[str, list[ast.stmt]]] = {}

    def _offset(self, line: int, column: int) -> int:
        """Python counts columns in bytes."""
        text = self.text[self._starts[line - 1] : self._starts[line]]
        before = column if text.isascii() else len(text.encode()[:column].decode())
        return self._starts[line - 1] + before

    def span(self, node: Located) -> Span:
        end = self._offset(node.end_lineno or 0, node.end_col_offset or 0)
        return Span(self._offset(node.lineno, node.col_offset), end)

    def path_to(self, wanted: Span) -> list[ast.stmt]:
        """The statements around the first function that lies in the span, and then that."""
        path: list[ast.stmt] = []
        candidates = self.module.body
        while found := next((s for s in candidates if self.span(s).end > wanted.start), None):
            path.append(found)
            if self.span(found).start >= wanted.start:
                return path if isinstance(found, ast.FunctionDef) else []
            candidates = [statement for body in bodies_of(found) for statement in body]
        return []

    def binders(self, body: Sequence[ast.stmt]) -> dict[str, list[ast.stmt]]:
        """For each name, the statements of the body that bind it or may change what it holds."""
        if id(body) not in self._binders:
            found = self._binders[id(body)] = defaultdict(list)
            for statement in body:
                for name in dict.fromkeys(bound_by(statement, changes=True)):
                    found[name].append(statement)
        return self._binders[id(body)]

    @cached_property
    def rebound_from_afar(self) -> frozenset[str]:
        if not re.search("global |nonlocal |:=", self.text):
            return frozenset()
        nodes = list(ast.walk(self.module))
        declared = (node.names for node in nodes if isinstance(node, ast.Global | ast.Nonlocal))
        inline = (node.target.id for node in nodes if isinstance(node, ast.NamedExpr))
        return frozenset(inline).union(*declared)

    @cached_property
    def functions(self) -> list[ast.FunctionDef]:
        """At any depth. Expressions hold none, so they are not searched."""
        found, pending = [], list(self.module.body)
        while pending:
            statement = pending.pop()
            found += [statement] if isinstance(statement, ast.FunctionDef) else []
            pending += (inner for body in bodies_of(statement) for inner in body)
        return found

    def eager_kernels(self) -> Iterator[ast.FunctionDef]:
        return filter(is_eager, self.functions)


def is_eager(node: ast.FunctionDef) -> bool:
    """Whether it is a `@tilelang.jit` function that is a kernel itself, and not a factory."""
    if "jit" not in decorators_of(node):
        return False
    own = [part for statement in node.body for part in _in_scope(statement)]
    if any(
        isinstance(part, ast.FunctionDef) and "prim_func" in decorators_of(part) for part in own
    ):
        return False
    called = {last_name(part.func) for part in own if isinstance(part, ast.Call)}
    stated = (getattr(part, "annotation", None) for part in (*own, *node.args.args))
    typed = any("T.Tensor" in ast.unparse(each) for each in stated if each)
    return typed or not called.isdisjoint({*_LAUNCHES, "const"})


@lru_cache(maxsize=4)
def parsed(text: str) -> Program | None:
    """None if this Python cannot parse it."""
    try:
        return Program(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def last_name(node: ast.expr) -> str:
    """`jit`, for `jit`, `tilelang.jit` and `tilelang.jit(out_idx=-1)`."""
    node = node.func if isinstance(node, ast.Call) else node
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def decorators_of(node: ast.FunctionDef) -> set[str]:
    return set(map(last_name, node.decorator_list))


def defaults_of(arguments: ast.arguments) -> dict[str, ast.expr | None]:
    """Each named parameter, in order."""
    positional = [*arguments.posonlyargs, *arguments.args]
    missing = [None] * (len(positional) - len(arguments.defaults))
    defaults = [*missing, *arguments.defaults, *arguments.kw_defaults]
    return {p.arg: d for p, d in zip([*positional, *arguments.kwonlyargs], defaults, strict=True)}


def bodies_of(statement: ast.AST) -> Iterator[list[ast.stmt]]:
    for _, field in ast.iter_fields(statement):
        for first in field[:1] if isinstance(field, list) else ():
            if isinstance(first, ast.stmt):
                yield field
            elif isinstance(first, ast.ExceptHandler | ast.match_case):
                yield from (clause.body for clause in field)


def _in_scope(root: ast.AST) -> Iterator[ast.AST]:
    """The nodes, but for those inside a nested scope."""
    stack = [root]
    while stack:
        yield (node := stack.pop())
        if not isinstance(node, _SCOPES + _COMPREHENSIONS):
            stack += ast.iter_child_nodes(node)


def bound_by(statement: ast.AST, *, changes: bool = False) -> Iterator[str]:
    """With `changes`, also the names of the containers that it may change."""
    for node in _in_scope(statement):
        match node:
            case ast.Name(name, ast.Store() | ast.Del()):
                yield name
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                yield name
            case ast.alias(path, alias):
                yield alias or path.partition(".")[0]
            case ast.MatchAs(name=str(name)) | ast.ExceptHandler(name=str(name)):
                yield name
            case _ if changes:
                yield from changed_by(node)


def changed_by(node: ast.AST) -> Iterator[str]:
    """The names whose containers this one node changes in place."""
    match node:
        case ast.Subscript(owner, ctx=ast.Store() | ast.Del()):
            pass
        case ast.Attribute(owner, method) if method in MUTATORS:
            pass
        case _:
            return
    while isinstance(owner, ast.Subscript | ast.Attribute):
        owner = owner.value
    if isinstance(owner, ast.Name):
        yield owner.id

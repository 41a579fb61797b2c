"""What names stand for: in a function being traced, and in the file around the kernel."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from tirlint.syntax.python import library
from tirlint.syntax.python.operators import Operators
from tirlint.syntax.python.program import Program, bodies_of, decorators_of, defaults_of
from tirlint.syntax.python.residual import Residual, operation
from tirlint.syntax.python.values import (
    Closure,
    Code,
    Imported,
    Names,
    Supplied,
    Undecided,
    Unevaluated,
    Value,
    is_known,
    type_named,
)
from tirlint.syntax.units import Unit

UNBOUND = object()

_NAMESPACE = re.compile(
    r"(?:tilelang(?:\.\w+)?\.language|(?:tilelang\.)?tvm\.(?:script\.)?(?:tirx?|ty|te))(?:\.|$)"
)
_TRANSPARENT = frozenset({"macro", "inline", "staticmethod", "cache", "lru_cache"})


@dataclass(eq=False)
class Frame:
    """The local names of one call."""

    outer: Names
    traced: bool  # Its loops, tests and assignments are TIR's.
    values: dict[str, Value] = field(default_factory=dict)

    def lookup(self, name: str) -> Value:
        return self.values[name] if name in self.values else self.outer.lookup(name)


class Evaluator(Protocol):
    out: Residual
    operators: Operators
    program: Program
    unit: Unit

    def evaluate(self, node: ast.expr, frame: Frame) -> Value: ...
    def assign(self, target: ast.expr, value: Value, frame: Frame) -> None: ...


def imported(out: Residual, path: str) -> Value:
    if namespace := _NAMESPACE.match(path):
        name = re.sub(r"^(?:expr|op|tirx?)\.", "", path[namespace.end() :])
        return type_named(name) or operation(name)
    if path.startswith("torch.") and (dtype := type_named(path.removeprefix("torch."))):
        return dtype
    if path in library.CONSTANTS:
        return library.CONSTANTS[path]
    name = path.rpartition(".")[2]
    return out.sizes.get(name, Imported(out.symbol(name, path, anonymous=True).node, path))


def imported_as(
    out: Residual, statement: ast.Import | ast.ImportFrom, name: str, alias: str
) -> Value:
    """What the statement binds `name` to. TVMScript's usual aliases count, from anywhere."""
    entry = next(e for e in statement.names[::-1] if name in (e.asname, e.name.partition(".")[0]))
    if name in (alias, "T", "Tx"):
        return operation("")
    if isinstance(statement, ast.ImportFrom):
        return imported(out, f"{'.' * statement.level}{statement.module}.{entry.name}")
    return imported(out, entry.name if entry.asname else name)


def defined(out: Residual, node: ast.FunctionDef, names: Names) -> Value:
    """A decorator that is not known may make anything of the function."""
    decorators = decorators_of(node)
    if decorators <= _TRANSPARENT:
        return Closure(node, names, not decorators.isdisjoint({"macro", "inline"}))
    return out.symbol(node.name, node)


def parameter(evaluator: Evaluator, function: ast.FunctionDef, name: str, outer: Names) -> Value:
    """A factory's parameter: as the user sizes it, else its default, else a symbol."""
    out, default = evaluator.out, defaults_of(function.args).get(name)
    value = UNBOUND if default is None else _outside(evaluator, default, outer)
    if name in out.sizes:
        return out.overridden(None if value is UNBOUND else value, name)
    placeholder = value is None and not _is_tested(name, function)  # As an autotuner's are.
    if value is UNBOUND or placeholder or isinstance(value, Supplied):
        return out.symbol(name, (function, name))
    if is_known(value):
        out.used[name] = value
    return value


def _is_tested(name: str, function: ast.FunctionDef) -> bool:
    """Whether the function asks if the name is None, or if it is true."""
    for node in ast.walk(function):
        match node:
            case ast.Compare(subject, [ast.Is() | ast.IsNot()]) | ast.UnaryOp(ast.Not(), subject):
                subjects = [subject]
            case ast.If(subject) | ast.IfExp(subject):
                subjects = [subject]
            case _:
                subjects = node.values if isinstance(node, ast.BoolOp) else []
        if any(isinstance(each, ast.Name) and each.id == name for each in subjects):
            return True
    return False


def _outside(evaluator: Evaluator, node: ast.expr, names: Names) -> Value:
    with evaluator.out.into(None):
        try:
            return evaluator.evaluate(node, Frame(names, traced=False))
        except Unevaluated:
            return evaluator.out.symbol(ast.unparse(node)[:60], node, anonymous=True)


class Surroundings:
    """The names as they stand before the last statement of `path`, which starts at the module.

    Each is worked out when it is asked for, from the last statement that binds it. From a function
    that runs `later`, a name must have one binding, since the file does not show when that is.
    """

    def __init__(
        self,
        evaluator: Evaluator,
        path: Sequence[ast.stmt],
        known: dict[tuple[ast.AST, str], Value] | None = None,
        *,
        later: bool = False,
    ) -> None:
        self._evaluator, self._out, self._program = evaluator, evaluator.out, evaluator.program
        self._path, self._later = path, later
        self._known = {} if known is None else known

    def _at(self, *path: ast.stmt, later: bool = False) -> Surroundings:
        return Surroundings(self._evaluator, path, self._known, later=later)

    def lookup(self, name: str) -> Value:
        if (value := self._bound(name)) is not UNBOUND:
            return value
        if name in (self._evaluator.unit.alias, "T"):
            return operation("")
        if name in library.FUNCTIONS:
            return imported(self._out, name)
        return self._out.sizes.get(name, self._out.symbol(name, name))

    def _bound(self, name: str) -> Value:
        path = self._path
        depth = max(
            (n + 1 for n, s in enumerate(path[:-1]) if type(s) is ast.FunctionDef), default=0
        )
        function = path[depth - 1] if depth else None
        body = function.body if isinstance(function, ast.FunctionDef) else self._program.module.body
        binders = self._program.binders(body).get(name, [])
        unknown = binders and name in self._program.rebound_from_afar
        after = [s for s in binders if s.lineno > path[depth].lineno] if self._later else []
        if unknown or (after and len(binders) > 1):
            return self._out.named(self._out.symbol(name, (function, name, None)), name)
        if after:
            return self._after([*path[:depth], after[0]], name)
        if not isinstance(path[-2] if depth < len(path) - 1 else None, ast.ClassDef | None):
            around = path[-2]  # A loop, or the statement itself, may have bound it again.
            if not isinstance(around, ast.If) and around in self._binders_beside(path[:-1], name):
                loops = isinstance(around, ast.For | ast.While)
                if loops or not self._earlier(path, name):
                    return self._out.named(self._out.symbol(name, (around, name)), name)
        if earlier := self._earlier(path, name):
            return self._after([*path[:-1], earlier], name)
        if depth < len(path) - 1:
            return self._at(*path[:-1], later=self._later)._bound(name)
        if not isinstance(function, ast.FunctionDef):
            return UNBOUND
        arguments = (a.arg for a in ast.walk(function.args) if isinstance(a, ast.arg))
        if name not in arguments:
            return UNBOUND if binders else self._at(*path[:-1], later=True)._bound(name)
        if (function, name) not in self._known:
            outer = self._at(*path[:-1])
            self._known[function, name] = parameter(self._evaluator, function, name, outer)
        return self._known[function, name]

    def _binders_beside(self, path: Sequence[ast.stmt], name: str) -> list[ast.stmt]:
        """Those in the body that holds the last statement of `path`."""
        bodies = bodies_of(path[-2]) if len(path) > 1 else [self._program.module.body]
        return self._program.binders(next(b for b in bodies if path[-1] in b)).get(name, [])

    def _earlier(self, path: Sequence[ast.stmt], name: str) -> ast.stmt | None:
        start = path[-1].lineno, path[-1].col_offset
        binders = self._binders_beside(path, name)
        return next((s for s in binders[::-1] if (s.lineno, s.col_offset) < start), None)

    def _after(self, path: Sequence[ast.stmt], name: str) -> Value:
        """What the name stands for after the last statement of `path`, which may bind it."""
        key = path[-1], f"{name}="
        if key not in self._known:
            self._known[key] = Undecided(name)  # For as long as it depends on itself.
            with self._out.into(None):
                value = self._at(*path)._binding(name)
            self._known[key] = self._out.named(value, name)
        return self._known[key]

    def _binding(self, name: str) -> Value:
        evaluator, out, statement = self._evaluator, self._out, self._path[-1]
        unknown = out.symbol(name, (statement, name), anonymous=True)
        match statement:
            case ast.Import() | ast.ImportFrom():
                return imported_as(out, statement, name, evaluator.unit.alias)
            case ast.FunctionDef():
                return defined(out, statement, self._at(*self._path, later=True))
            case ast.AnnAssign(value=None):
                return self._bound(name)
            case ast.If():
                return self._branched(statement, name)
            case ast.Try() if isinstance(last := self._last(statement.body, name), ast.ImportFrom):
                return self._after([*self._path, last], name)
            case ast.AugAssign(ast.Name(), op, operand):
                value, targets = ast.BinOp(ast.Name(name), op, operand), [statement.target]
                return self._assigned(targets, ast.copy_location(value, statement), name, unknown)
            case ast.Assign(targets, source):
                return self._assigned(targets, source, name, unknown)
            case ast.AnnAssign(target, _, ast.expr() as source):
                return self._assigned([target], source, name, unknown)
        return unknown

    def _assigned(
        self, targets: Sequence[ast.expr], source: ast.expr, name: str, unknown: Supplied
    ) -> Value:
        frame, value = Frame(self, traced=False), _outside(self._evaluator, source, self)
        try:
            for target in targets:
                if not isinstance(target, ast.Subscript | ast.Attribute):
                    self._evaluator.assign(target, value, frame)
        except Unevaluated:
            return unknown
        value = frame.values.get(name, unknown)
        if name in self._out.sizes:
            return self._out.overridden(value, name)
        literal = not any(isinstance(node, ast.Name) for node in ast.walk(source))
        if literal and isinstance(value, int | float | tuple | list):
            self._out.used[name] = value
        return value

    def _last(self, body: Sequence[ast.stmt], name: str) -> ast.stmt | None:
        return next(reversed(self._program.binders(body).get(name, [])), None)

    def _branched(self, statement: ast.If, name: str) -> Value:
        def end_of(body: Sequence[ast.stmt]) -> Value:
            if body and isinstance(body[-1], ast.Raise | ast.Return):
                return UNBOUND
            last = self._last(body, name) if body else None
            return self._after([*self._path, last], name) if last else self._bound(name)

        test = _outside(self._evaluator, statement.test, self)
        if not isinstance(test, Code | Undecided):
            return end_of(statement.body if test else statement.orelse)
        then, otherwise = end_of(statement.body), end_of(statement.orelse)
        if then is UNBOUND or otherwise is UNBOUND:  # Using it there would fail.
            return otherwise if then is UNBOUND else then
        if not isinstance(test, Supplied):
            test = self._out.symbol(ast.unparse(statement.test)[:60], statement.test)
        return self._evaluator.operators.merged(ast.Name(name), test, then, otherwise)

"""What names stand for: in a function being traced, and in the file around the kernel."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Protocol

from tirlint.syntax.python import library
from tirlint.syntax.python.escapes import may_change
from tirlint.syntax.python.operators import Operators
from tirlint.syntax.python.program import Program, bodies_of, defaults_of, last_name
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
    parts_of,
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
    function: ast.AST | None = None

    def binds(self, name: str) -> bool:
        arguments = getattr(self.function, "args", None)
        return name in self.values or (arguments is not None and name in defaults_of(arguments))

    def assigns_again(self, name: str) -> bool:
        nodes = ast.walk(self.function) if self.function else ()
        return (
            sum(type(n) is ast.Name and n.id == name and type(n.ctx) is ast.Store for n in nodes)
            > 1
        )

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


def defined(evaluator: Evaluator, node: ast.FunctionDef | ast.Lambda, frame: Frame) -> Value:
    """A function, with its defaults as they are now. A decorator may make anything of it."""
    decorators = node.decorator_list if isinstance(node, ast.FunctionDef) else []
    kinds = set(map(last_name, decorators))
    if not kinds <= _TRANSPARENT or "hygienic" in "".join(map(ast.unparse, decorators)):
        return evaluator.out.symbol(getattr(node, "name", ""), node)
    given = defaults_of(node.args).items()
    defaults = {name: evaluator.evaluate(value, frame) for name, value in given if value}
    outside = frame.outer if not (frame.traced or frame.values) else None
    names = outside.later if isinstance(outside, Surroundings) else frame
    return Closure(node, names, not kinds.isdisjoint({"macro", "inline"}), defaults)


def parameter(evaluator: Evaluator, function: ast.FunctionDef, name: str, outer: Names) -> Value:
    """A factory's parameter: as the user sizes it, else its default, else a symbol."""
    out, default = evaluator.out, defaults_of(function.args).get(name)
    value = UNBOUND if default is None else _outside(evaluator, default, outer)
    if name in out.sizes:
        return out.overridden(None if value is UNBOUND else value, name)
    placeholder = value is None and not _is_tested(name, function)  # As an autotuner's are.
    if value is UNBOUND or placeholder or isinstance(value, Supplied):
        return out.symbol(name, (function, name))
    if _is_changed(value, name, function, evaluator.program):
        return out.symbol(name, (function, name))
    if is_known(value):
        out.used[name] = value
    return value


def _is_changed(value: Value, name: str, scope: ast.AST, program: Program) -> bool:
    containers = [part for part in parts_of(value) if isinstance(part, list | dict)]
    nested = any(part is not value for part in containers)
    return bool(containers) and may_change(name, scope, program, nested=nested)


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
            value = evaluator.evaluate(node, Frame(names, traced=False))
            evaluator.out.spend(sum(1 for _ in parts_of(value)))
            return value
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
        depths = (n + 1 for n, node in enumerate(path[:-1]) if isinstance(node, ast.FunctionDef))
        self._depth = max(depths, default=0)  # Of the statements of the innermost scope.
        scope = path[self._depth - 1] if self._depth else None
        self._scope = scope if isinstance(scope, ast.FunctionDef) else self._program.module

    @property
    def later(self) -> Surroundings:
        return self._at(*self._path, later=True)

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
        scope, outermost = self._scope, self._path[: self._depth]
        binders = self._program.binders(scope.body).get(name, [])
        after = [s for s in binders if self._later and s.lineno > self._path[self._depth].lineno]
        if (binders and name in self._program.rebound_from_afar) or (after and binders[1:]):
            return self._unknown(name, scope)
        value = self._after([*outermost, after[0]], name) if after else self._before(name)
        if value is not UNBOUND or isinstance(scope, ast.Module):
            return value
        if not self._is_parameter(name):
            return UNBOUND if binders else self._at(*outermost, later=True)._bound(name)
        if (scope, name) not in self._known:
            self._known[scope, name] = parameter(self._evaluator, scope, name, self._at(*outermost))
        return self._known[scope, name]

    def _unknown(self, name: str, cause: ast.AST) -> Value:
        return self._out.named(self._out.symbol(name, (cause, name, "unknown")), name)

    def _is_parameter(self, name: str) -> bool:
        nodes = ast.walk(self._scope.args) if isinstance(self._scope, ast.FunctionDef) else ()
        return any(isinstance(node, ast.arg) and node.arg == name for node in nodes)

    def _enclosing(self) -> Iterator[Sequence[ast.stmt]]:
        """The path to this statement, then to each of its scope's that holds it."""
        return (self._path[:end] for end in range(len(self._path), self._depth, -1))

    def _before(self, name: str) -> Value:
        """What the earlier statements of the scope leave in the name."""
        for path in self._enclosing():
            around = path[-2] if len(path) > self._depth + 1 else None
            if isinstance(around, ast.ClassDef) and self._later:
                continue  # A method does not see its class's names.
            earlier = self._earlier(path, name)
            if not isinstance(around, ast.If | ast.ClassDef | None):
                unsettled = isinstance(around, ast.For | ast.While) or not earlier
                if unsettled and around in self._binders_beside(path[:-1], name):
                    return self._unknown(name, around)
            if earlier:
                return self._after([*path[:-1], earlier], name)
        return UNBOUND

    def _binds_again(self, name: str) -> bool:
        return self._is_parameter(name) or any(self._earlier(p, name) for p in self._enclosing())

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
                there = self._at(*path)
                value = there._binding(name)
            if _is_changed(value, name, there._scope, self._program):
                value = self._unknown(name, path[-1])
            self._known[key] = self._out.named(value, name, again=there._is_parameter(name))
        return self._known[key]

    def _binding(self, name: str) -> Value:
        evaluator, out, statement = self._evaluator, self._out, self._path[-1]
        unknown = out.symbol(name, (statement, name), anonymous=True)
        match statement:
            case ast.Import() | ast.ImportFrom():
                return imported_as(out, statement, name, evaluator.unit.alias)
            case ast.FunctionDef():
                with suppress(Unevaluated):  # By a default, and then it is not known.
                    return defined(evaluator, statement, Frame(self, traced=False))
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
        again, value = self._binds_again(name), _outside(self._evaluator, source, self)
        frame = Frame(self, traced=False, function=self._scope)
        try:
            for target in targets:
                if not isinstance(target, ast.Subscript | ast.Attribute):
                    self._evaluator.assign(target, value, frame)
        except Unevaluated:
            return unknown
        value = frame.values.get(name, unknown)
        literal = not any(isinstance(node, ast.Name) for node in ast.walk(source))
        if name in self._out.sizes and (literal or not again):
            return self._out.overridden(value, name)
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

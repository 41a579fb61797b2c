"""The TVMScript that remains of a kernel: its statements, its names, and where each came from."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import count

from tirlint.source import Span
from tirlint.syntax.python.values import (
    Code,
    Operation,
    Supplied,
    TooMuchPython,
    Undecided,
    Unevaluated,
    Value,
    is_name,
    parts_of,
)

MAX_STEPS = 200_000
"""Nodes evaluated or written for one kernel."""

_RESERVED = ("T", "range", "min", "max", "abs", "int", "float", "metadata", "meta", "true", "false")


class Residual:
    """Each binding has its own identifier, so a macro's names cannot capture its caller's."""

    def __init__(self, sizes: Mapping[str, float]) -> None:
        self.sizes = sizes  # The user's, which override the file's.
        self.used: dict[str, Value] = {}  # The file's defaults and constants that were read.
        self.shown: dict[str, str] = {}  # Each identifier -> the name that the user knows it by.
        self.declarations: list[ast.stmt] = []  # Of the symbols whose type is stated.
        self.dynamic: set[str] = set()  # Those of them that are TIR's variables, and not Python's.
        self.origins: dict[ast.AST, Span] = {}
        self.origin = Span(0, 0)  # Of the statement being traced.
        self.body: list[ast.stmt] | None = None  # None outside the kernel.
        self._anonymous: set[str] = set()
        self._symbols: dict[Hashable, Supplied] = {}
        self._serial = count(1)
        self._steps = 0

    def spend(self, steps: int = 1) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise TooMuchPython

    # Names

    def fresh(self, name: str, *, anonymous: bool = False) -> ast.Name:
        """An anonymous one is shown under the first name that it is assigned to."""
        plain = name.isidentifier() and name not in _RESERVED and name not in self.shown
        identifier = name if plain and not anonymous else f"v__{next(self._serial)}__"
        self.shown[identifier] = name
        if anonymous:
            self._anonymous.add(identifier)
        return ast.Name(identifier)

    def symbol(self, name: str, key: Hashable, *, anonymous: bool = False) -> Supplied:
        """The one symbol for what `key` identifies."""
        if key not in self._symbols:
            self._symbols[key] = Supplied(self.fresh(name, anonymous=anonymous))
        return self._symbols[key]

    def result_of(self, at: ast.expr, *operands: Value) -> Supplied:
        """A symbol for what Python makes of these, which is the same wherever it is asked for."""
        text = ast.unparse(at)
        shown = text if re.fullmatch(r"[\w.\[\]]+", text) else f"({text[:60]})"
        return self.symbol(shown, (text, *map(self._identity, parts_of(operands))), anonymous=True)

    def _identity(self, value: Value) -> Hashable:
        if isinstance(value, tuple | list | dict | slice):
            return type(value).__name__, isinstance(value, slice) or len(value)
        return ast.dump(value.node) if isinstance(value, Supplied) else value

    def overridden(self, value: Value, name: str) -> Value:
        """The user's number for the name, if there is one, with the type of the file's."""
        if name not in self.sizes or not isinstance(value, int | float | Supplied | None):
            return value
        size = self.sizes[name]
        return bool(size) if type(value) is bool else float(size) if type(value) is float else size

    def named(self, value: Value, name: str, *, again: bool = False) -> Value:
        """`value`, as it is being assigned to `name`. The user's size is for the first time."""
        if isinstance(value, Supplied) and name in self.sizes:
            if not again:
                return self.overridden(value, name)
            name += "_2"
        if is_name(value) and (identifier := ast.unparse(value.node)) in self._anonymous:
            self._anonymous.remove(identifier)
            self.shown[identifier] = name
        return value

    @property
    def supplied(self) -> set[str]:
        """The identifiers of the symbols that stand for values of Python's."""
        return {ast.unparse(symbol.node) for symbol in self._symbols.values()} - self.dynamic

    def restored(self, text: str) -> str:
        """A message, with the user's names."""
        return re.sub(r"\bv__\d+__\b", lambda found: self.shown.get(found[0], found[0]), text)

    # Expressions

    def node(self, value: Value) -> ast.expr:
        self.spend(1 if isinstance(value, Code) else sum(1 for _ in parts_of(value)))
        match value:
            case Code(node):
                return node
            case float() if not math.isfinite(value):
                return ast.Call(ast.Name("float"), [ast.Constant(str(value))], [])
            case int() | float() if repr(value).startswith("-"):  # As the parser will see it.
                return ast.UnaryOp(ast.USub(), ast.Constant(-value))
            case None | int() | float():
                return ast.Constant(value)
            case str():
                return ast.Constant(str(value))
            case tuple():
                return ast.Tuple(self.nodes(value))
            case list():
                return ast.List(self.nodes(value))
            case dict():
                return ast.Dict([*self.nodes(value)], self.nodes(value.values()))
            case slice():
                ends = (value.start, value.stop, value.step)
                start, stop, step = (None if end is None else self.node(end) for end in ends)
                return ast.Slice(start, stop, step)
            case Undecided(name):
                raise Unevaluated(f"Python decides what `{name}` stands for")
        raise Unevaluated("a function of Python's is used as a value")

    def nodes(self, values: Iterable[Value]) -> list[ast.expr]:
        return [self.node(value) for value in values]

    def call(self, callee: ast.expr, args: Iterable[Value], named: Mapping[str, Value]) -> Code:
        keywords = [ast.keyword(name, self.node(value)) for name, value in named.items()]
        return Code(ast.Call(callee, self.nodes(args), keywords))

    def intrinsic(self, name: str, /, *args: Value, **named: Value) -> Code:
        return self.call(operation(name).node, args, named)

    # Statements

    def emit(self, statement: ast.stmt) -> None:
        if self.body is None:
            raise Unevaluated("TIR is made outside a kernel")
        self.origins[statement] = self.origin
        self.body.append(statement)

    def let(self, name: str, value: Value, *, anonymous: bool = False) -> ast.Name:
        target = self.fresh(name, anonymous=anonymous)
        self.emit(ast.Assign([target], self.node(value)))
        return target

    @contextmanager
    def into(self, body: list[ast.stmt] | None) -> Iterator[None]:
        outer, origin, self.body = self.body, self.origin, body
        try:
            yield
        finally:
            self.body, self.origin = outer, origin

    @contextmanager
    def inside(self, header: ast.For | ast.While | ast.If | ast.With) -> Iterator[None]:
        self.emit(header)
        with self.into(header.body):
            yield
        header.body = header.body or [ast.Pass()]


def operation(name: str) -> Operation:
    node: ast.expr = ast.Name("T")
    for part in filter(None, name.split(".")):
        node = ast.Attribute(node, part)
    return Operation(node, name)

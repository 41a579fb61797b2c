"""What a name can stand for while a kernel is traced.

Numbers, strings, None and containers stand for themselves. The rest are below.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, TypeGuard

from tirlint import ir

Value: TypeAlias = Any
Keywords: TypeAlias = dict[str, Value]

MAX_WEIGHT = 20_000
"""The items and characters of one value of Python's, at any depth."""

_DATA = (int, float, str, tuple, list, dict, slice)
_TYPE_ALIASES = {
    "float": "float32", "double": "float64", "half": "float16", "boolean": "bool",
    "int": "int32", "uint": "uint32", "long": "int64", "short": "int16",
    "tfloat32": ir.TF32.kind, "f16": "float16", "f32": "float32", "f64": "float64",
    "bf16": "bfloat16", "i8": "int8", "i16": "int16", "i32": "int32", "i64": "int64",
    "u8": "uint8", "u16": "uint16", "u32": "uint32", "u64": "uint64",
}  # fmt: skip


class Unevaluated(Exception):
    """The statement being traced becomes `Unread`, with this reason."""


class Raised(Unevaluated):
    """Python would raise here, so no kernel comes of this path."""


class TooMuchPython(Exception):
    """The whole kernel is read as written."""


@dataclass(frozen=True, eq=False)
class Code:
    """TVMScript, for the residual program."""

    node: ast.expr


@dataclass(frozen=True, eq=False)
class Supplied(Code):
    """A value of Python's that the file does not show: a symbol, or arithmetic on symbols."""


@dataclass(frozen=True, eq=False)
class Imported(Supplied):
    path: str


@dataclass(frozen=True, eq=False)
class Operation(Code):
    """One of TVMScript's own names, such as `axis.remap`. The empty one is `T` itself."""

    name: str


@dataclass(frozen=True, eq=False)
class Variable(Code):
    """A let or a mutable scalar of TVM's, to which the same name may be assigned again."""


@dataclass(frozen=True, eq=False)
class Tensor(Code):
    shape: Value = None  # None where its declaration does not say.
    dtype: Value = None
    scope: Value = None
    missing: Supplied | None = None  # The condition on which Python gives None in its place.


@dataclass(frozen=True, eq=False)
class Element(Code):
    """A load, or a region."""

    tensor: Value


@dataclass(frozen=True, eq=False)
class Reference(Element):
    """An element that assigning to its name stores to: a `T.alloc_var`, or a macro's `T.Ref`."""


@dataclass(frozen=True, eq=False)
class Undecided:
    """What a name holds after a statement that was not understood. Using it is not either."""

    name: str


class Names(Protocol):
    def lookup(self, name: str) -> Value: ...


@dataclass(frozen=True, eq=False)
class Closure:
    node: ast.FunctionDef | ast.Lambda
    names: Names
    is_macro: bool = False  # Its loops, tests and assignments are TIR's, as a kernel's are.
    defaults: Keywords | None = None  # Those that were worked out where it was defined.


@dataclass(frozen=True, eq=False)
class Choice:
    """One of two functions, by a condition that Python decides."""

    condition: Supplied
    then: Value
    otherwise: Value


@dataclass(frozen=True, eq=False)
class Method:
    owner: Value
    name: str


class Generated(list[Value]):
    """A generator's items. It runs only when it is used, and only once, so no name may hold it."""


class TypeName(str):
    """`T.float16`, which is equal to its name and can be called."""

    __slots__ = ()


def type_named(name: str) -> TypeName | None:
    name = _TYPE_ALIASES.get(name, name)
    return TypeName(name) if ir.dtype_named(name) not in (None, ir.HANDLE) else None


def parts_of(value: Value) -> Iterator[Value]:
    """It, and all that it holds. A list may hold itself, or another a billion times."""
    pending, weight = [value], 0
    while pending:
        yield (part := pending.pop())
        if isinstance(part, slice):
            pending += part.start, part.stop, part.step
        elif isinstance(part, tuple | list | dict | str):
            if (weight := weight + len(part)) > MAX_WEIGHT:
                raise Unevaluated("a value of Python's is too large")
            if not isinstance(part, str):
                pending += [*part, *part.values()] if isinstance(part, dict) else part


def is_known(value: Value) -> bool:
    """Whether it is plain data, to which Python's own operators can be applied."""
    return all(part is None or isinstance(part, _DATA) for part in parts_of(value))


def is_pythons(value: Value) -> bool:
    """Whether Python has its value before TVM sees it."""
    return all(isinstance(part, Supplied) or not isinstance(part, Code) for part in parts_of(value))


def by_name(args: Sequence[Value], named: Keywords, /, **defaults: Value) -> Keywords:
    """A call's arguments, given its leading parameters in order."""
    return defaults | dict(zip(defaults, args, strict=False)) | named


def is_name(value: Value) -> TypeGuard[Code]:
    return isinstance(value, Code) and isinstance(value.node, ast.Name)


def is_region(value: Value) -> TypeGuard[Element]:
    node = value.node if isinstance(value, Element) else None
    return isinstance(node, ast.Subscript) and any(type(i) is ast.Slice for i in indexes_of(node))


def indexes_of(node: ast.Subscript) -> list[ast.expr]:
    return node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]


def called(value: Value) -> str:
    """The operation, if it is a call of one of TVMScript's."""
    node = value.node if isinstance(value, Code) and not isinstance(value, Tensor) else None
    name = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
    return name.removeprefix("T.") if name.startswith("T.") else ""

"""The pure functions of Python, and of the usual libraries, that sizes are worked out with."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Callable
from functools import partial, reduce

from tirlint.syntax.python.operators import MAX_ITEMS, Operators, computed
from tirlint.syntax.python.program import MUTATORS
from tirlint.syntax.python.values import (
    Code,
    Keywords,
    Method,
    Supplied,
    Unevaluated,
    Value,
    is_known,
    is_pythons,
    type_named,
)


def _range(*bounds: int) -> list[int]:
    return list(range(*bounds)[: MAX_ITEMS + 1])


def _ceildiv(dividend: int, divisor: int) -> int:
    return (dividend + divisor - 1) // divisor


_MATH = ("ceil", "exp", "floor", "gcd", "isqrt", "lcm", "log", "log10", "log2", "pow", "sqrt")
_ON_KNOWN: dict[str, Callable[..., Value]] = {
    **{f.__name__: f for f in (abs, all, any, bool, divmod, float, int, max, min, sorted, str)},
    **{f"math.{name}": getattr(math, name) for name in _MATH},
    "range": _range, "round": lambda value: round(value),
    "tilelang.cdiv": _ceildiv, "tilelang.math.cdiv": _ceildiv, "T.ceildiv": _ceildiv,
    "T.min": min, "T.max": max,
    "T.floordiv": lambda a, b: a // b, "T.floormod": lambda a, b: a % b,
    **dict.fromkeys(
        ("tilelang.next_power_of_2", "tilelang.math.next_power_of_2"),
        lambda size: 1 << int.bit_length(size - 1),
    ),
}  # fmt: skip
_ON_ITEMS: dict[str, Callable[..., Value]] = {
    "len": len, "list": list, "tuple": tuple, "dict": dict,
    "zip": lambda *lists, strict=False: list(zip(*lists, strict=strict)),
    "enumerate": lambda items, start=0: list(enumerate(items, start)),
    "reversed": lambda items: list(reversed(items)),
}  # fmt: skip
_IN_TIR = {
    "abs": "abs", "max": "max", "min": "min",
    "tilelang.cdiv": "ceildiv", "tilelang.math.cdiv": "ceildiv",
    **{f"T.{name}": name for name in ("ceildiv", "floordiv", "floormod", "max", "min")},
}  # fmt: skip
_FOLDS = {"sum": (ast.Add(), 0), "math.prod": (ast.Mult(), 1)}
_METHODS: dict[type, frozenset[str]] = {
    str: frozenset({"endswith", "isdigit", "lower", "split", "startswith", "strip", "upper"}),
    int: frozenset({"bit_length"}),
    list: frozenset({"append", "copy", "extend", "insert", "pop", "reverse"}),
    dict: frozenset({"copy", "get", "items", "keys", "values"}),
}
CONSTANTS = {"math.pi": math.pi, "math.e": math.e, "math.inf": math.inf}
FUNCTIONS = frozenset({*_ON_KNOWN, *_ON_ITEMS, *_IN_TIR, *_FOLDS, "isinstance", "print", "slice"})
MAKES_A_LAYOUT = re.compile(r"(?:T|tilelang)\..*(?:Layout|Fragment|make_\w+_layout)")
TYPE_MAKERS = frozenset({"DataType", "dtype"})


def call_function(
    operators: Operators, at: ast.expr, path: str, args: list[Value], named: Keywords
) -> Value:
    """One of `FUNCTIONS`."""
    out = operators.out
    if path == "print":
        return None
    if path == "slice":
        return computed(slice, *args)
    tir = path.startswith("T.")
    whole = all(type(arg) is int for arg in args)  # TVM makes a float32 of a float.
    if path in _ON_KNOWN and is_known((args, named)) and (whole or not tir):
        return computed(_ON_KNOWN[path], *args, **named)
    if path in _ON_ITEMS and all(isinstance(arg, tuple | list | dict | str | int) for arg in args):
        return computed(_ON_ITEMS[path], *args, **named)
    if len(args) == 1 and isinstance(args[0], tuple | list) and not named:
        if path in _FOLDS:
            op, unit = _FOLDS[path]
            return reduce(partial(operators.binary, at, op), args[0] or [unit])
        args = list(args[0]) if path in ("min", "max") else args
    if path in ("list", "tuple") and len(args) == 1 and isinstance(args[0], Code):
        return args[0]
    arity = len(args) == 1 if path == "abs" else len(args) > 1
    if path in _IN_TIR and arity and not named and not (tir and is_known(args)):
        return operators.function(at, _IN_TIR[path], *args)
    if tir:
        return out.intrinsic(path.removeprefix("T."), *args, **named)
    if is_pythons((args, named)) or path in ("isinstance", "len", "str"):
        return out.result_of(at, args, named)
    raise Unevaluated(f"Python's `{path}` is applied to TIR")


def has_method(owner: Value, name: str) -> bool:
    return any(isinstance(owner, kind) and name in names for kind, names in _METHODS.items())


def call_method(operators: Operators, at: ast.expr, method: Method, args: list[Value]) -> Value:
    if method.name == "extend":
        args = [operators.items(at, arg) for arg in args]
    elif method.name != "append" and not is_known(args[:1]):
        if method.name in MUTATORS:
            raise Unevaluated("Python decides which items a list has")
        return operators.out.result_of(at, method.owner, args)
    result = computed(getattr(method.owner, method.name), *args)
    return list(result) if method.name in ("items", "keys", "values") else result


def made_type(value: Value) -> Value:
    """`DataType(name)`."""
    if isinstance(value, Supplied) or not isinstance(value, str | Code):
        return value
    if isinstance(value, Code) or (name := type_named(value)) is None:
        raise Unevaluated("a type is not known")
    return name

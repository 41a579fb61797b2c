"""Which of Python's built-in functions a file gives another meaning."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator

_BUILTINS = ("abs", "float", "int", "max", "min", "range")
_EXPORTED = ("abs", "max", "min")  # By NumPy, TVM and others, to `import *`.
_NAME = "|".join(_BUILTINS)
_MAY_BE_BOUND = (
    rf"\b(?:def|class) +({_NAME})\b|(?<![\w.])(?<!: )(?<!-> )({_NAME})\b(?!\()|import +(\*)"
)


def shadowed_builtins(source: str) -> tuple[str, ...]:
    """Those that it binds, in any scope. If it does not parse, all that it may bind."""
    suspects = {"".join(groups) for groups in re.findall(_MAY_BE_BOUND, source)}
    try:
        bound = set(_bound_names(source)) if suspects else suspects
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        bound = suspects
    return tuple(n for n in _BUILTINS if n in bound or ("*" in bound and n in _EXPORTED))


def _bound_names(source: str) -> Iterator[str]:
    import ast

    with warnings.catch_warnings(action="ignore"):  # They are about the user's file.
        module = ast.parse(source)
    for node in ast.walk(module):
        match node:
            case (
                ast.Name(name, ast.Store()) | ast.arg(name)
                | ast.FunctionDef(name) | ast.ClassDef(name)
                | ast.alias(name, None) | ast.alias(_, str(name))
            ):  # fmt: skip
                yield name

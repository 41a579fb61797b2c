"""Which of Python's built-in functions a file gives another meaning."""

from __future__ import annotations

import re
import symtable
import warnings
from contextlib import suppress

BUILTINS = ("abs", "float", "int", "max", "min", "range")
"""Those that the reader knows. None of them changes an argument."""

_EXPORTED = ("abs", "max", "min")  # By NumPy, TVM and others, to `import *`.


def shadowed_builtins(source: str) -> tuple[str, ...]:
    """Those that it calls and binds, in any scope. If it does not parse, all that it may bind."""
    called = [name for name in BUILTINS if re.search(rf"{name}(?<![\w.]{name}) *\(", source)]
    bound = {name for name in called if _may_bind(source, name)}
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        bound = bound and _bound_among(bound, source)
    if re.search(r"import +\*", source):
        bound.update(_EXPORTED)
    return tuple(name for name in called if name in bound)


def _may_bind(source: str, name: str) -> bool:
    uncalled = rf"{name}(?<![\w.]{name})\b(?!\()"
    return any(re.search(p, source) for p in (uncalled, rf"def +{name}\b", rf"class +{name}\b"))


def _bound_among(names: set[str], source: str) -> set[str]:
    with warnings.catch_warnings(action="ignore"):  # They are about the user's file.
        scopes = [symtable.symtable(source, "", "exec")]
    bound = set()
    while scopes:
        scope = scopes.pop()
        scopes += scope.get_children()
        for symbol in map(scope.lookup, names.intersection(scope.get_identifiers())):
            if symbol.is_assigned() or symbol.is_imported() or symbol.is_parameter():
                bound.add(symbol.get_name())
    return bound

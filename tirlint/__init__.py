"""Find, count and remove the waste in printed tensor programs.

The functions are loaded on first use, so that importing any part of the package stays quick.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tirlint.errors import InputError, TirlintError

if TYPE_CHECKING:
    from tirlint.api import check, diff, fix, optimize, prove, simplify, stats

__all__ = [
    "InputError",
    "TirlintError",
    "check",
    "diff",
    "fix",
    "optimize",
    "prove",
    "simplify",
    "stats",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'tirlint' has no attribute {name!r}")
    return getattr(import_module("tirlint.api"), name)

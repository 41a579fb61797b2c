"""The stated limits on input, and the stack that working within them needs."""

from __future__ import annotations

import sys

MAX_BYTES = 128 * 1024 * 1024
MAX_EXPRESSION_DEPTH = 5_000
MAX_STATEMENT_DEPTH = 500
MAX_STATEMENT_TOKENS = 500_000
MAX_LINE_CHARACTERS = 4_000_000  # Inside a function. Metadata's lines may be any length.


def deadline_seconds(characters: int) -> float:
    """The processor time that one function may take before it is reported as incomplete."""
    return 60 + characters / 5_000


def allow_deep_trees() -> None:
    """Let Python functions recurse over any tree within the limits.

    Calls from Python to Python use no C stack. Recursion that passes through C does (`map`, a
    generator given to `sum` or `join`, `functools.cache`), so code that recurses per operand
    uses plain calls and list comprehensions.
    """
    frames_per_level = 8
    needed = frames_per_level * (MAX_EXPRESSION_DEPTH + MAX_STATEMENT_DEPTH)
    sys.setrecursionlimit(max(sys.getrecursionlimit(), needed))

"""Text from the input, made harmless and brief to show."""

from __future__ import annotations

import re
from collections.abc import Sequence

from tirlint.rules.wording import counted

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ufeff\ud800-\udfff]")
_NAMES_SHOWN = 8
INCOMPLETE = "incomplete: an analysis ran out of budget, so there may be more to find"


def printable(text: str) -> str:
    """Input may hold escapes and line breaks. Each becomes one space, so columns hold."""
    return _CONTROL.sub(" ", text)


def listed(names: Sequence[str]) -> str:
    rest = len(names) - _NAMES_SHOWN
    return ", ".join(f"`{name}`" for name in names[:_NAMES_SHOWN]) + f" and {rest} more" * (
        rest > 0
    )


def not_checked(names: Sequence[str]) -> str:
    return f"not checked: what calls of {listed(names)} read and write is not known"


def not_judged(rules: Sequence[str]) -> str:
    """`rules` has that of each finding."""
    findings, names = counted(len(rules), "finding"), listed(sorted(set(rules)))
    return (
        f"not judged: {findings} of {names}, which the baseline's release lacked: "
        "--no-baseline shows them"
    )

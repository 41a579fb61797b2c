"""Text from the input, made harmless to show."""

from __future__ import annotations

import re

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ufeff\ud800-\udfff]")


def printable(text: str) -> str:
    """Input may hold escapes and line breaks. Each becomes one space, so columns hold."""
    return _CONTROL.sub(" ", text)

"""Phrases that several formats share."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

from tirlint.rules.wording import counted

if TYPE_CHECKING:  # The command line loads this module before it knows what else it needs.
    from tirlint.jobs.checking import Diagnostic

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ufeff\ud800-\udfff]")


def printable(text: str) -> str:
    """Input may hold escapes and line breaks. Each becomes one space, so columns hold."""
    return _CONTROL.sub(" ", text)


def tally(findings: Iterable[Diagnostic]) -> str:
    """Such as "1 error, 3 warnings"."""
    from tirlint.rules.registry import Severity

    counts = Counter(finding.severity for finding in findings)
    return ", ".join(counted(counts[level], level) for level in Severity if counts[level])

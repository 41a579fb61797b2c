"""Phrases that several formats share."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable

from tirlint.jobs.checking import Diagnostic
from tirlint.rules.registry import Severity
from tirlint.rules.wording import counted

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\ufeff\ud800-\udfff]")


def printable(text: str) -> str:
    """Input may hold terminal escapes. Each such character becomes one space, so columns hold."""
    return _CONTROL.sub(" ", text)


def tally(findings: Iterable[Diagnostic]) -> str:
    """Such as "1 error, 3 warnings"."""
    counts = Counter(finding.severity for finding in findings)
    return ", ".join(counted(counts[level], level) for level in Severity if counts[level])

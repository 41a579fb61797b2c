"""What `fix` did to one file: in lines for a person, and as a patch."""

from __future__ import annotations

import difflib
import io
import os
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from tirlint.jobs.batch import Done
from tirlint.report.wording import printable

if TYPE_CHECKING:
    from tirlint.jobs.fixing import Fixed

_CHANGES_SHOWN = 12


def account(done: Done[Fixed]) -> Iterator[str]:
    path, result = done.source.path, done.result
    for verb, changes in (("fixed", result.applied), ("not fixed", result.declined)):
        distinct = list(Counter(changes).items())
        for change, times in distinct[:_CHANGES_SHOWN]:
            again = f" ({times} times)" if times > 1 else ""
            yield f"{path}: {change.function}: {verb}: {change.rule}: {change.summary}{again}"
        if len(distinct) > _CHANGES_SHOWN:
            yield f"{path}: {verb}: {len(distinct) - _CHANGES_SHOWN:,} more"
    yield from (f"{path}: assumed: {assumption}" for assumption in result.assumptions)
    if not (result.complete or result.unfinished):
        yield f"{path}: incomplete: an analysis ran out of budget, so there may be more to fix"


def as_patch(done: Done[Fixed]) -> bytes:
    """In the file's own encoding."""
    source = done.source
    versions = map(source.encoded, (source.text, done.result.text))
    old, new = (io.BytesIO(version).readlines() for version in versions)
    name = os.fsencode(_quoted(source.path))
    lines = difflib.diff_bytes(difflib.unified_diff, old, new, name, name)
    unended = b"\n\\ No newline at end of file\n"
    return b"".join(line if line.endswith(b"\n") else line + unended for line in lines)


def _quoted(path: str) -> str:
    """As git and patch read a name that holds control characters."""
    if printable(path) == path:
        return path
    plain = set(range(32, 127)) - set(b'"\\')
    return '"' + "".join(chr(b) if b in plain else f"\\{b:03o}" for b in os.fsencode(path)) + '"'

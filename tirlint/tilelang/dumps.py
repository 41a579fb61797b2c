"""A printed function, and the lines of Python that its statements came from."""

from __future__ import annotations

import linecache
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

_MARK = re.compile(r" *# origin (\d+)$")
_SUPPRESSION = re.compile(r"# *tirlint:.*")


class Origin(NamedTuple):
    path: str
    line: int

    def __str__(self) -> str:
        return f"{self.path}:{self.line}"


@dataclass(frozen=True, slots=True)
class Dump:
    kernel: str
    defined: Origin | None  # TileLang can be told to record no origins.
    lowered: bool  # Device code, as opposed to the traced function.
    text: str
    origins: dict[int, Origin]  # By line of `text`, from 1.


def mark(number: int) -> str:
    """The comment to have TVM print with a statement that came from this origin."""
    return f"origin {number}"


def unmarked(text: str, marked: Sequence[Origin]) -> tuple[str, dict[int, Origin]]:
    """The text with the source's own `# tirlint:` comments in place of the marks, and the origins.

    TVM puts the mark after a simple statement, and on a line of its own above a compound one.
    """
    lines: list[str] = []
    origins = {}
    for line in text.split("\n"):
        if found := _MARK.search(line):
            origins[len(lines) + 1] = marked[int(found[1])]
        if code := _MARK.sub("", line):
            lines.append(code)
    for number, origin in origins.items():
        if comment := _SUPPRESSION.search(linecache.getline(*origin)):
            lines[number - 1] += f"  {comment[0]}"
    return "\n".join(lines) + "\n", origins

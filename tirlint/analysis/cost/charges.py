"""The time that a statement is answerable for, and how work and waiting overlap."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import hypot
from typing import NamedTuple

from tirlint import ir
from tirlint.analysis.sites import Site

LAUNCH = "launch"
"""The part that starting threads is charged to. The others are `instructions.PARTS`."""


class Charge(NamedTuple):
    part: str
    site: Site
    cycles: float
    waits_for_memory: bool = False
    node: ir.Node | None = None  # The operation as written, if it is for one.


def overlapped(*activities: Sequence[Charge]) -> Iterator[Charge]:
    """Activities that go on at once take the root of their sum of squares: a rounded roofline.

    So the longest sets the time, and one that is nearly as long still shows.
    """
    lengths = [sum(charge.cycles for charge in activity) for activity in activities]
    total = hypot(*lengths)
    for activity, length in zip(activities, lengths, strict=True):
        if length:
            yield from (x._replace(cycles=x.cycles * length / total) for x in activity)

"""Numbers in messages."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tirlint.analysis.cost.counts import Count


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def how_often(count: Count) -> str:
    return "once" if count.value == 1 else f"{count} times"

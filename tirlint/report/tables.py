"""Columns of plain text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

Row = Sequence[str]


def aligned(rows: Sequence[Row]) -> Iterator[str]:
    """Not rich's table, which cuts its cells to 80 columns on a dumb terminal, as in CI."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first, *rest in rows:
        cells = [first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]
        yield f"  {'   '.join(cells)}".rstrip()

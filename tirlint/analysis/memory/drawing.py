"""Sets of points in a plane as rows of characters. Call this inside `sets.attempt`."""

from __future__ import annotations

from collections.abc import Mapping

from tirlint import ir
from tirlint.analysis.memory.patterns import image
from tirlint.arith import sets
from tirlint.ir import build
from tirlint.ir.expressions import within

MAX_DRAWN = 32
"""A picture shows this many rows and columns at most."""


def drawn(layers: Mapping[str, sets.Set]) -> tuple[str, ...]:
    """Sets of (row, column) as rows of their marks. The first sets the frame; later ones cover."""
    row, column = ir.Var("row", ir.INT64), ir.Var("column", ir.INT64)
    frame = next(iter(layers.values()))
    if frame.is_empty() or not frame.is_bounded():
        return ()
    top, left = (int(frame.dim_min_val(at).to_python()) for at in (0, 1))
    shifted = [build.sub(row, top), build.sub(column, left)]
    window = sets.points([row, column], [*within(row, MAX_DRAWN), *within(column, MAX_DRAWN)])
    marks: dict[tuple[int, int], str] = {}
    for mark, layer in layers.items():
        points: list[sets.Point] = []
        image(layer, [row, column], shifted).intersect(window).foreach_point(points.append)
        for point in points:
            y, x = (point.get_coordinate_val(sets.Dim.set, at).to_python() for at in (0, 1))
            marks[y, x] = mark
    height, width = (1 + max(cell[at] for cell in marks) for at in (0, 1))
    return tuple("".join(marks.get((y, x), " ") for x in range(width)) for y in range(height))

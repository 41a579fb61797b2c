"""The cells of a storage that must end alike, and what each version leaves in them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce

from tirlint import ir
from tirlint.arith import sets
from tirlint.arith.progressions import connected
from tirlint.arith.sets import Dim, Map, Set
from tirlint.ir import build
from tirlint.ir.expressions import all_within
from tirlint.proof.equivalence.programs import Program
from tirlint.proof.equivalence.terms import Read, Source

_FEW_STORES = 4
"""Up to this many, to try each pair is as quick as to sort them."""


@dataclass(frozen=True, slots=True)
class Output:
    """Its instances are subscripts: isl finds those far easier than flat addresses."""

    storage: ir.Buffer  # OLD's.
    old: Read
    new: Read


def outputs(
    old: Program, new: Program, storages: Iterable[tuple[ir.Buffer, ir.Buffer]], sizes: Set
) -> Iterator[Output]:
    for before, after in storages:
        if old.kernel.stores(before) or new.kernel.stores(after):
            rows = max(len(old.memory.rows(before)), len(new.memory.rows(after)))
            cells = _cells(before, rows)
            for olds, news in _regions(old.final(before, cells), new.final(after, cells)):
                # Where OLD allocates its result, a cell that it leaves unwritten may hold anything.
                counted = olds if before.origin is ir.Origin.ALLOCATED else [*olds, *news]
                if not (points := _written(counted, cells).intersect_params(sizes)).is_empty():
                    yield Output(
                        before,
                        _read(points, olds, Source(cells.reverse(), old.first(before))),
                        _read(points, news, Source(cells.reverse(), new.first(after))),
                    )


def _regions(olds: list[Source], news: list[Source]) -> Iterator[tuple[list[Source], list[Source]]]:
    """In groups that share no cell, so that a store is compared with its own counterparts alone."""
    sources = [*olds, *news]
    if min(len(olds), len(news)) <= _FEW_STORES:
        yield olds, news
        return
    for group in _apart([source.at.domain() for source in sources]):
        yield (
            [sources[at] for at in group if at < len(olds)],
            [sources[at] for at in group if at >= len(olds)],
        )


def _apart(cells: list[Set]) -> list[list[int]]:
    """Their positions, in groups that one subscript or another tells apart."""
    groups = [list(range(len(cells)))]
    for axis in range(cells[0].dim(Dim.set)):
        values = [sets.progression(each, axis) for each in sets.with_fresh_budget(cells)]
        groups = [
            [group[at] for at in part]
            for group in groups
            for part in connected([values[at] for at in group])
        ]
    return sorted(groups)


def _written(sources: list[Source], cells: Map) -> Set:
    points = Set.empty(cells.range().get_space())
    for source in sets.with_fresh_budget(sources):
        if not source.at.domain().is_subset(points):
            points = sets.coalesced(points.union(source.at.domain()))
    return points


def _read(points: Set, sources: list[Source], first: Source) -> Read:
    untouched = reduce(Set.subtract, (source.at.domain() for source in sources), points)
    return Read(points, lambda: [*sources, first._replace(at=first.at.intersect_domain(untouched))])


def _cells(storage: ir.Buffer, rows: int) -> Map:
    """Address -> subscripts. The first is not bounded, so every address has them."""
    shape = storage.shape or ()
    if (
        rows
        or len(shape) < 2
        or storage.dtype.lanes > 1
        or not storage.is_compact
        or not all(map(build.int_value, shape[1:]))
    ):
        dims = [ir.Var("address", ir.INT64) for _ in range(rows + 1)]
        return sets.relation(dims, (), dims)
    dims = [ir.Var("subscript", ir.INT64) for _ in shape]
    strides = build.row_major([build.cast(extent, ir.INT64) for extent in shape])
    flat = build.total(map(build.mul, dims, strides))
    return sets.relation(dims, all_within(dims[1:], shape[1:]), [flat]).reverse()

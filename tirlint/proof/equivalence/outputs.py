"""The cells of a storage that must end alike, and what each version leaves in them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce

from tirlint import ir
from tirlint.arith import sets
from tirlint.arith.sets import Map, Set
from tirlint.ir import build
from tirlint.ir.expressions import all_within
from tirlint.proof.equivalence.programs import Program
from tirlint.proof.equivalence.terms import Read, Source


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
            found = _output(old, new, before, after, sizes)
            yield from () if found.old.points.is_empty() else (found,)


def _output(old: Program, new: Program, before: ir.Buffer, after: ir.Buffer, sizes: Set) -> Output:
    """Where OLD allocates its result, a cell that it leaves unwritten may hold anything."""
    cells = _cells(before, max(len(old.memory.rows(before)), len(new.memory.rows(after))))
    written = old.final(before, cells), new.final(after, cells)
    counted = written[0] if before.origin is ir.Origin.ALLOCATED else [*written[0], *written[1]]
    points = Set.empty(cells.range().get_space())
    for source in sets.with_fresh_budget(counted):
        if not source.at.domain().is_subset(points):
            points = sets.coalesced(points.union(source.at.domain()))
    points = points.intersect_params(sizes)

    def read(program: Program, storage: ir.Buffer, sources: list[Source]) -> Read:
        untouched = reduce(Set.subtract, (source.at.domain() for source in sources), points)
        first = Source(cells.reverse().intersect_domain(untouched), program.first(storage))
        return Read(points, lambda: [*sources, first])

    return Output(before, read(old, before, written[0]), read(new, after, written[1]))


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

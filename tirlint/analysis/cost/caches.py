"""The bytes that pass between a cache and what is behind it.

A loop whose iteration fits the cache fetches each line that it touches once. Any other fetches
the lines of each iteration anew.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise
from math import gcd, prod
from typing import NamedTuple

from tirlint import ir
from tirlint.analysis.cost.addresses import Address, Addresses
from tirlint.analysis.cost.instructions import Instruction
from tirlint.analysis.cost.nests import Loop, nest, trip_counts
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.structure import memoized
from tirlint.ir.build import round_up
from tirlint.ir.expressions import LANE
from tirlint.records import record

PAGE_BYTES, CROWDED = 4096, 8
"""Rows a page apart miss the TLB too, and so many to a set evict what is prefetched."""

STREAM_LINES = 4
"""A prefetcher follows a run of this many lines."""

Side = tuple[float, int]
"""One dimension of a box: its stride in bytes, and its count."""


class Cache(NamedTuple):
    bytes: float
    sets: int = 1  # Rows that are a multiple of this many lines apart compete for one set.


@dataclass(slots=True)
class Traffic:
    streamed: float = 0
    scattered: float = 0
    crowded: float = 0  # Scattered too, and over few sets or many pages.

    @property
    def bytes(self) -> float:
        return self.streamed + self.scattered + self.crowded

    def scaled(self, by: float) -> Traffic:
        return Traffic(self.streamed * by, self.scattered * by, self.crowded * by)


@record
class Footprint:
    """The lines that some accesses of one shape touch, in bytes."""

    accesses: list[Instruction]
    bytes: float
    run: float  # The length of each consecutive stretch.
    pitch: int  # The greatest common divisor of the distances between stretches.


def _box(element: float, sides: Iterable[Side], line: int) -> list[Side]:
    """With the sides merged that overlap or share lines. The first is consecutive, in bytes."""
    merged: list[tuple[float, float]] = [(1, element)]
    for stride, count in sorted(sides):
        inner, run = merged[-1]
        if stride <= max(inner * run, line):
            merged[-1] = inner, run + stride / inner * (count - 1)
        else:
            merged.append((stride, count))
    return [(stride, max(round(count), 1)) for stride, count in merged]


def _copies(box: list[Side], offsets: Iterable[float], line: int) -> float:
    """How many boxes' worth is covered by one that starts at each offset."""
    total = 1.0
    for low, high in pairwise(sorted(offsets)):
        stride, count = max(side for side in box if side[0] <= max(high - low, 1))
        total += min((high - low) / (stride * count if stride > 1 else max(count, line)), 1)
    return total


class Caches:
    """`is_cached` picks the accesses that count."""

    def __init__(self, kernel: Kernel, line: int, is_cached: Callable[[Instruction], bool]) -> None:
        self._line, self._is_cached = line, is_cached
        self._addresses, self._root = kernel.shared(Addresses), kernel.shared(nest)
        self._trips = kernel.shared(trip_counts)

    def traffic(
        self, cache: Cache, *, cold: bool, is_apart: Callable[[Loop], bool] = lambda loop: False
    ) -> dict[Instruction, Traffic]:
        """Unless it is `cold`, the last call left its data. Iterations apart share nothing."""
        found: dict[Instruction, Traffic] = defaultdict(Traffic)

        def fetch(footprints: Iterable[Footprint], times: float) -> None:
            for each in footprints:
                runs = sum(access.runs for access in each.accesses)
                moved = each.bytes * times
                streamed = min((each.run / self._line - 1) / (STREAM_LINES - 1), 1)
                for access in each.accesses:
                    part = min(moved * access.runs / runs, self._most(access))
                    found[access].streamed += part * streamed
                    if each.pitch >= PAGE_BYTES or self._crowding(each, cache) >= CROWDED:
                        found[access].crowded += part * (1 - streamed)
                    else:
                        found[access].scattered += part * (1 - streamed)

        stack = [(self._root, 1.0)]
        while stack:
            loop, share = stack.pop()
            apart = any(map(is_apart, loop.walk()))
            kept = 0 if apart else self._kept(self._of_iteration(loop), cache)
            if kept and (cold or loop.parent):
                fetch(self._of_entry(loop), share * kept * loop.entries)
            if kept < 1:
                own = [(x, frozenset[ir.Var]()) for x in self._own(loop)]
                fetch(self._footprints(own), share * (1 - kept) * loop.iterations)
                stack += [(child, share * (1 - kept)) for child in loop.children]
        return found

    def _most(self, access: Instruction) -> float:
        """No lane fetches more than its own lines."""
        return access.scalars * self._line

    def _kept(self, footprints: list[Footprint], cache: Cache) -> float:
        """The share that is still there a round later: all up to half the size, none past 1.5."""
        pressure = sum(each.bytes * self._crowding(each, cache) for each in footprints)
        return min(max(1.5 - pressure / cache.bytes, 0), 1)

    def _crowding(self, footprint: Footprint, cache: Cache) -> float:
        """How many times its share of the sets that it uses it takes up."""
        lines, rest = divmod(footprint.pitch, self._line)
        spread = gcd(lines, cache.sets) * self._line if lines and not rest else 0
        return max(spread / footprint.run, 1)

    def _own(self, loop: Loop) -> list[Instruction]:
        return [x for x in loop.instructions if x.access and x.runs and self._is_cached(x)]

    @memoized
    def _inside(self, loop: Loop) -> list[tuple[Instruction, frozenset[ir.Var]]]:
        """Each access in the loop, with the loops between the two."""
        found = [(access, frozenset[ir.Var]()) for access in self._own(loop)]
        for child in loop.children:
            found += self._with_own_variable(child)
        return found

    def _with_own_variable(self, loop: Loop) -> list[tuple[Instruction, frozenset[ir.Var]]]:
        own = {loop.var} if loop.var else set()
        return [(access, moving | own) for access, moving in self._inside(loop)]

    @memoized
    def _of_iteration(self, loop: Loop) -> list[Footprint]:
        if len(loop.children) == 1 and not self._own(loop):
            return self._of_entry(loop.children[0])
        return self._footprints(self._inside(loop))

    @memoized
    def _of_entry(self, loop: Loop) -> list[Footprint]:
        return self._footprints(self._with_own_variable(loop))

    def _footprints(self, found: list[tuple[Instruction, frozenset[ir.Var]]]) -> list[Footprint]:
        shapes: dict[
            tuple[ir.Buffer, float, tuple[Side, ...]], list[tuple[Instruction, float]]
        ] = {}
        for instruction, moving in found:
            assert instruction.access
            address = self._addresses.of(instruction.access)
            shape = address.storage, address.element_bytes, self._sides(address, moving)
            start = address.constant * address.element_bytes
            shapes.setdefault(shape, []).append((instruction, start))
        by_storage: dict[ir.Buffer, list[Footprint]] = defaultdict(list)
        for (storage, element, sides), members in shapes.items():
            box = _box(element, sides, self._line)
            run = round_up(box[0][1], self._line)
            size: float = run * prod(count for _, count in box[1:])
            size *= _copies(box, {start for _, start in members}, self._line)
            pitch = gcd(*(int(stride) for stride, _ in box[1:]))
            by_storage[storage].append(Footprint([x for x, _ in members], size, run, pitch))
        return [x for storage, own in by_storage.items() for x in self._within(storage, own)]

    def _within(self, storage: ir.Buffer, footprints: list[Footprint]) -> list[Footprint]:
        """Together they are no larger than their storage."""
        size, total = self._addresses.size(storage), sum(each.bytes for each in footprints)
        if size is None or total <= (size := max(size, self._line)):
            return footprints
        return [Footprint(x.accesses, x.bytes * size / total, x.run, x.pitch) for x in footprints]

    def _sides(self, address: Address, moving: frozenset[ir.Var]) -> tuple[Side, ...]:
        found = []
        for term in address.terms:
            trips = {var: self._trips[var] for var in term.variables & moving}
            if (count := self._addresses.values(term, trips | {LANE: address.lanes})) > 1:
                found.append((abs(term.scale) * address.element_bytes, count))
        return tuple(sorted(found))

"""The addresses that the threads of one warp touch together."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod

from tirlint import ir
from tirlint.analysis.counts import DEFAULT_SIZE
from tirlint.analysis.indexes import Divisions
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.polyhedra import same_threads
from tirlint.analysis.sites import Access, Site, is_gpu_thread, lane_of, reads_memory
from tirlint.arith import counting
from tirlint.ir import Expr, Op, build, trees

WARP_SIZE = 32
SECTOR_BYTES = 32
BANKS, BANK_BYTES = 32, 4
WIDEST_ACCESS_BYTES = 16

_SAMPLES = (0.0, 0.4, 1.0)
"""How far through each loop, and through the block's warps, the sampled warps are."""


@dataclass(frozen=True, slots=True)
class Request:
    """One warp's access: each thread's first byte, or None for one that is switched off."""

    addresses: tuple[int | None, ...]
    width: int

    def _units(self, size: int, addresses: Sequence[int | None]) -> set[int]:
        spans = ((at // size, (at + self.width - 1) // size) for at in addresses if at is not None)
        return {unit for first, last in spans for unit in range(first, last + 1)}

    @property
    def sectors(self) -> int:
        return len(self._units(SECTOR_BYTES, self.addresses))

    @property
    def sectors_needed(self) -> int:
        return -(-len(self._units(1, self.addresses)) // SECTOR_BYTES)

    def banks(self) -> list[int]:
        """The distinct words asked of each bank, in the worst phase if the type is wide."""
        threads = WARP_SIZE * BANK_BYTES // max(self.width, BANK_BYTES)
        phases = []
        for first in range(0, len(self.addresses), threads):
            words = self._units(BANK_BYTES, self.addresses[first : first + threads])
            phases.append([sum(word % BANKS == bank for word in words) for bank in range(BANKS)])
        return max(phases, key=max)

    @property
    def ways(self) -> int:
        return max(self.banks())


def addends(expr: Expr) -> Iterator[tuple[Expr, int]]:
    """The terms of a sum as written, each with its sign."""
    stack = [(expr, 1)]
    while stack:
        term, sign = stack.pop()
        if type(term) is ir.Binary and term.op in (Op.ADD, Op.SUB):
            stack += [(term.right, sign if term.op is Op.ADD else -sign), (term.left, sign)]
        else:
            yield term, sign


class Warps:
    """What no thread index affects is left out of an address, as if it were aligned."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self._numbers = Divisions()
        self._requests: dict[object, list[Request]] = {}
        self._threaded: dict[ir.Node, bool] = {}
        loops = [site.stmt for site in kernel.sites if isinstance(site.stmt, ir.For)]
        self._threads = {loop.var for loop in loops if is_gpu_thread(loop)}

    def _varies(self, expr: Expr) -> bool:
        if expr not in self._threaded:
            used = trees.variables(expr)
            self._threaded[expr] = any(v in self._threads or self.kernel.is_data(v) for v in used)
        return self._threaded[expr]

    def requests(self, access: Access, index: Expr) -> list[Request]:
        """A few sample warps, for the access at this flat index. Empty if it cannot be told."""
        site, expand = access.site, self.kernel.expand
        index = expand(index)
        lanes = index.dtype.lanes
        terms = [term for term in addends(lane_of(index, build.const(0))) if self._varies(term[0])]
        tests = [test for guard in site.guards if self._varies(test := expand(guard.condition))]
        if not terms:
            return []
        key = (site.loops, access.buffer.dtype, lanes, *map(self._numbers.number, tests))
        key += tuple((self._numbers.number(term), sign) for term, sign in terms)
        if key not in self._requests:
            self._requests[key] = list(self._sampled(access, terms, tests, index))
        return self._requests[key]

    def _sampled(
        self, access: Access, terms: list[tuple[Expr, int]], tests: list[Expr], index: Expr
    ) -> Iterator[Request]:
        site, size = access.site, access.buffer.dtype.bytes
        parts = [*(term for term, _ in terms), *tests]
        if any(map(reads_memory, parts)) or any(map(self.kernel.is_data, trees.variables(*parts))):
            return
        for share in _SAMPLES:
            points = list(self._warp(site, share))
            lanes = _dense_lanes(site, index, points[0])
            addresses = tuple(
                size * sum(sign * counting.interval(term, point)[0] for term, sign in terms)
                if all(counting.interval(test, point)[0] for test in tests)
                else None
                for point in points
            )
            if any(address is not None for address in addresses):
                yield Request(addresses, min(size * lanes, WIDEST_ACCESS_BYTES))

    def _warp(self, site: Site, share: float) -> Iterator[counting.Box]:
        kernel = self.kernel
        box = {s: (kernel.settings.sizes.get(s.name, DEFAULT_SIZE),) * 2 for s in kernel.symbols}
        extents: dict[ir.For, int] = {}
        for loop in site.distinct_loops:
            start, stop = (
                counting.interval(kernel.expand(e), box)[0] for e in (loop.start, loop.stop)
            )
            moves = loop.kind is not ir.LoopKind.VECTORIZED
            box[loop.var] = (start + int(share * max(stop - start - 1, 0)) * moves,) * 2
            if is_gpu_thread(loop):
                extents[loop] = max(stop - start, 1)
        threads = prod(extents.values())
        first = int(share * ((threads - 1) // WARP_SIZE)) * WARP_SIZE
        for thread in range(first, min(first + WARP_SIZE, threads)):
            point = dict(box)
            for loop in sorted(extents, key=lambda loop: loop.thread):
                thread, digit = divmod(thread, extents[loop])
                point[loop.var] = digit, digit
            yield point | {again: point[var] for again, var in same_threads(site).items()}


def _dense_lanes(site: Site, index: Expr, point: counting.Box) -> int:
    """The consecutive elements that a vector index, or a vectorized loop, takes at once."""
    lane, lanes, loop = ir.Var("lane", ir.INT32), index.dtype.lanes, site.loops[-1]
    if lanes == 1 and loop.kind is ir.LoopKind.VECTORIZED:
        lane, lanes = loop.var, build.int_value(loop.stop) or 1
    scalar = lane_of(index, lane)
    first, last = (counting.interval(scalar, {**point, lane: (k, k)}) for k in (0, lanes - 1))
    return lanes if last[0] - first[0] == lanes - 1 else 1


def by_storage(kernel: Kernel, level: str) -> dict[ir.Buffer, list[Access]]:
    """The accesses that threads make to memory of this scope."""
    found = {}
    for storage, accesses in kernel.storages.items():
        if storage.scope.partition(".")[0] == level:
            found[storage] = [a for a in accesses if any(map(is_gpu_thread, a.site.loops))]
    return found

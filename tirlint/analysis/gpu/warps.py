"""The addresses that the threads of one warp touch together."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from math import prod
from operator import attrgetter

from tirlint import ir
from tirlint.analysis.cost.counts import typical_sizes
from tirlint.analysis.footprints import compacted_shape
from tirlint.analysis.indexes import Numbering
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Access, Site, same_threads
from tirlint.analysis.structure import memoized
from tirlint.arith.intervals import Box, interval
from tirlint.ir import Expr, build, trees
from tirlint.ir.build import ceil_div
from tirlint.ir.evaluate import evaluate_all
from tirlint.ir.expressions import LANE, Term, addends, lane_of, reads_memory
from tirlint.ir.intrinsics import WARP_SIZE, bytes_of, width
from tirlint.ir.threads import Memory, is_gpu_thread, memory_of

SECTOR_BYTES = 32
BANKS, BANK_BYTES = 32, 4
WIDEST_ACCESS_BYTES = 16

LEAST_WASTE = 4
"""Fewer ways, or sectors for each one needed, are common in tuned kernels and mostly hidden."""

LEAST_SELECTED_WASTE = 2
"""What is reported to someone who asks for the rule by name."""

_SPREAD_UNSEEN = frozenset({"tvm_load_matrix_sync", "tvm_store_matrix_sync", "mma_store"})

_LONG_ROW = 1024
"""Stands for a row length that the text does not give."""

_SAMPLES = (0.0, 0.4, 1.0)
"""How far through each loop, and through the block's warps, the sampled warps are."""


@dataclass(frozen=True)
class WarpAccess:
    """One warp's access: each thread's first byte, or None for one that is switched off."""

    addresses: tuple[int | None, ...]
    width: int

    def _units(self, size: int, addresses: Sequence[int | None]) -> set[int]:
        spans = ((at // size, (at + self.width - 1) // size) for at in addresses if at is not None)
        return {unit for first, last in spans for unit in range(first, last + 1)}

    @property
    def threads(self) -> int:
        return len(self.addresses) - self.addresses.count(None)

    @cached_property
    def sectors(self) -> int:
        return len(self._units(SECTOR_BYTES, self.addresses))

    @cached_property
    def sectors_needed(self) -> int:
        return ceil_div(len(self._units(self.width, self.addresses)) * self.width, SECTOR_BYTES)

    @property
    def excess(self) -> float:
        return self.sectors / self.sectors_needed

    @cached_property
    def banks(self) -> Counter[int]:
        """The distinct words asked of each bank, in the worst phase if the type is wide."""
        threads = WARP_SIZE * BANK_BYTES // max(self.width, BANK_BYTES)
        starts = range(0, len(self.addresses), threads)
        groups = (self.addresses[at : at + threads] for at in starts)
        phases = [Counter(word % BANKS for word in self._units(BANK_BYTES, g)) for g in groups]
        return max(phases, key=lambda phase: max(phase.values(), default=0))

    @cached_property
    def ways(self) -> int:
        return max(self.banks.values())


class Warps:
    """Samples a few warps for each access, and keeps the one that `measure` finds best.

    It stops at the first that is below `least`. What no thread index affects is left out of an
    address, as if it were aligned.
    """

    def __init__(
        self, kernel: Kernel, measure: Callable[[WarpAccess], float], least: float = LEAST_WASTE
    ) -> None:
        self.kernel, self.measure, self.least = kernel, measure, least
        self._numbers = Numbering()
        self._requests: dict[object, WarpAccess | None] = {}
        self._threads = {loop.var for loop in kernel.loops if is_gpu_thread(loop)}

    @cached_property
    def _sizes(self) -> Box:
        return typical_sizes(self.kernel)

    def _varies(self, expr: Expr) -> bool:
        used = trees.variables(expr)
        return any(var in self._threads or self.kernel.is_data(var) for var in used)

    def _thread_terms(self, expr: Expr) -> list[Term]:
        """The terms of a sum that differ between threads, with their signs, for lane 0."""
        terms = ((term, sign) for term, sign in addends(expr) if not isinstance(term, ir.Const))
        return [(part, sign * own) for term, sign in terms for part, own in self._parts(term)]

    @memoized
    def _parts(self, term: Expr) -> list[Term]:
        whole = lane_of(self.kernel.expand(term), build.const(0))
        return [part for part in addends(whole) if self._varies(part[0])]

    def request(self, access: Access, index: Expr | None) -> WarpAccess | None:
        """For the access at this flat index; None if all threads agree, or it cannot be told."""
        site = access.site
        terms = index and self._thread_terms(index.base if isinstance(index, ir.Ramp) else index)
        if not (index and terms):
            return None
        key: tuple[object, ...] = (site.loops, site.guards, access.buffer.dtype, index.dtype.lanes)
        key += tuple(self._numbers.number(guard.condition) for guard in access.guards)
        key += tuple((self._numbers.number(term), sign) for term, sign in terms)
        if key not in self._requests:
            best = None
            for request in self._sampled(access, terms, self.kernel.expand(index)):
                # A warp at the edge, with threads switched off, is not typical.
                best = min(best or request, request, key=lambda r: (-r.threads, self.measure(r)))
                if self.measure(best) < self.least:
                    break
            self._requests[key] = best
        return self._requests[key]

    def _sampled(self, access: Access, terms: list[Term], index: Expr) -> Iterator[WarpAccess]:
        site, dtype = access.site, access.buffer.dtype
        conditions = (guard.condition for guard in site.guards + access.guards)
        scalars = (lane_of(self.kernel.expand(test), build.const(0)) for test in conditions)
        tests = [test for test in scalars if self._varies(test)]
        parts = [*(term for term, _ in terms), *tests]
        if any(map(reads_memory, parts)) or self.kernel.uses_data(*parts):
            return
        offset = build.total(build.mul(term, sign) for term, sign in terms)
        extents = (self.kernel.expand(loop.stop) for loop in site.loops if is_gpu_thread(loop))
        guessed = not access.buffer.typed and self.kernel.unit and self.kernel.unit.is_traced
        if guessed or self.kernel.lacks_sizes(offset, *extents):
            return
        for share in _SAMPLES:
            points, count = self._warp(site, share)
            active = evaluate_all(build.all_of(tests), points, count)
            offsets, lanes = evaluate_all(offset, points, count), _dense_lanes(site, index, points)
            if active and any(active) and offsets and lanes:
                places = zip((at * width(dtype) for at in offsets), active, strict=True)
                size = min(bytes_of(lanes, dtype), WIDEST_ACCESS_BYTES)
                yield WarpAccess(tuple(bit // 8 if on else None for bit, on in places), size)

    def _warp(self, site: Site, share: float) -> tuple[dict[ir.Var, Sequence[int]], int]:
        """Each variable's value in each thread of one warp, and how many threads there are."""
        kernel = self.kernel
        box = dict(self._sizes)
        extents: dict[ir.For, int] = {}
        for loop in site.distinct_loops:
            start, stop = (interval(kernel.expand(e), box)[0] for e in (loop.start, loop.stop))
            moves = loop.kind is not ir.LoopKind.VECTORIZED
            box[loop.var] = (start + int(share * max(stop - start - 1, 0)) * moves,) * 2
            if is_gpu_thread(loop):
                extents[loop] = max(stop - start, 1)
        threads = prod(extents.values())
        first = int(share * ((threads - 1) // WARP_SIZE)) * WARP_SIZE
        warp, stride = range(first, min(first + WARP_SIZE, threads)), 1
        points: dict[ir.Var, Sequence[int]] = {
            var: [at] * len(warp) for var, (at, _) in box.items()
        }
        for loop in sorted(extents, key=lambda loop: loop.thread):
            points[loop.var] = [thread // stride % extents[loop] for thread in warp]
            stride *= extents[loop]
        return points | {again: points[var] for again, var in same_threads(site).items()}, len(warp)


def _dense_lanes(site: Site, index: Expr, points: dict[ir.Var, Sequence[int]]) -> int | None:
    """The consecutive elements that a vector index or a vectorized loop takes, if that is known."""
    lane, lanes, loop = LANE, index.dtype.lanes, site.loops[-1]
    if lanes == 1 and loop.kind is ir.LoopKind.VECTORIZED:
        if (stop := build.int_value(loop.stop)) is None:
            return None
        lane, lanes = loop.var, stop
    if lanes <= 1:
        return 1
    ends = {var: [column[0]] * 2 for var, column in points.items()} | {lane: [0, lanes - 1]}
    places = relative_places(lane_of(index, lane), ends, 2)
    return lanes if places and places[1] - places[0] == lanes - 1 else 1


def relative_places(
    index: Expr, points: Mapping[ir.Var, Sequence[int]], count: int
) -> Sequence[int] | None:
    """The index at each point, but for a base: loads, calls and other variables count as 0."""
    if places := evaluate_all(index, points, count):
        return places
    base = {
        node: build.const(0, node.dtype)
        for node in trees.walk(index)
        if isinstance(node, ir.Load | ir.Call | ir.Var) and node not in points
    }
    return evaluate_all(trees.substitute(index, base), points, count)


def least_waste(kernel: Kernel) -> int:
    return LEAST_SELECTED_WASTE if kernel.settings.thorough else LEAST_WASTE


def global_index(access: Access) -> Expr | None:
    """The flat index, taking rows to be long where the text gives no shape."""
    buffer, indices = access.buffer, access.node.indices
    if buffer.shape is None and len(indices) > 1:
        strides = build.row_major([build.const(_LONG_ROW, ir.INT64)] * len(indices))
        return build.total(map(build.mul, indices, strides))
    return access.flat_index


def _laid_out(kernel: Kernel) -> set[ir.Buffer]:
    """The storages to which TileLang will give a layout of its own choice, or of the user's."""
    scopes = (site.stmt for site in kernel.sites if isinstance(site.stmt, ir.Scope))
    operands = (x for s in scopes if s.label in ("annotate_layout", "gemm") for x in s.operands)
    return {buffer.storage for buffer in trees.buffers(*operands)}


def shared_shape(kernel: Kernel, storage: ir.Buffer) -> tuple[Expr, ...] | None:
    """The shape that a tile has once lowered; None if it has yet to be padded or swizzled."""
    if kernel.is_tilelang and storage in _laid_out(kernel):
        return None
    blocks = (access.site.block for access in kernel.storages[storage])
    if any(block and "buffer_dim_align" in block.attributes for block in blocks):
        return None
    compacted = compacted_shape(kernel, storage) if kernel.will_be_compacted else None
    return tuple(map(build.const, compacted)) if compacted else storage.shape or ()


def shared_index(access: Access, shape: tuple[Expr, ...]) -> Expr | None:
    """The flat index, if the storage has this shape."""
    buffer, indices = access.buffer, access.node.indices
    if buffer is access.storage and len(indices) == len(shape) > 1:
        buffer = replace(buffer, shape=shape)
    return build.flat_index(buffer, indices)


def slowdowns(kernel: Kernel) -> dict[Access, float]:
    """For each badly spread access, how many times longer it takes than a dense one."""
    found: dict[Access, float] = {}

    def note(sampler: Warps, access: Access, index: Expr | None) -> None:
        request = sampler.request(access, index)
        if request and (times := sampler.measure(request)) >= LEAST_SELECTED_WASTE:
            found[access] = times

    def spread(request: WarpAccess) -> float:
        return request.sectors * SECTOR_BYTES / WARP_SIZE / max(request.width, BANK_BYTES)

    sectors = Warps(kernel, spread, LEAST_SELECTED_WASTE)
    banks = Warps(kernel, attrgetter("ways"), LEAST_SELECTED_WASTE)
    for access in chain(*by_storage(kernel, Memory.GLOBAL).values()):
        note(sectors, access, global_index(access))
    for storage, accesses in by_storage(kernel, Memory.SHARED).items():
        if (shape := shared_shape(kernel, storage)) is not None:
            for access in accesses:
                note(banks, access, shared_index(access, shape))
    return found


def _is_placed(kernel: Kernel, site: Site) -> bool:
    """Whether the text says which thread takes which element."""
    if not any(map(is_gpu_thread, site.loops)):
        return False
    # An intrinsic's pointer has the strides of a cache that is yet to shrink.
    return not (name := site.operation) or not (kernel.will_be_compacted or name in _SPREAD_UNSEEN)


def by_storage(kernel: Kernel, memory: Memory) -> dict[ir.Buffer, list[Access]]:
    """The accesses that threads make to memory of this scope."""
    return {
        storage: [access for access in accesses if _is_placed(kernel, access.site)]
        for storage, accesses in kernel.storages.items()
        if memory_of(storage) is memory
    }

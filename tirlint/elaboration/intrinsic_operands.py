"""What the spellings of device intrinsics share: accesses at an address, and a thread's place."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from tirlint import ir
from tirlint.analysis.sites import Site
from tirlint.ir import Expr, build, calls, intrinsics, trees
from tirlint.ir.intrinsics import Address, width
from tirlint.ir.loops import extent_of
from tirlint.ir.threads import is_gpu_thread

Decoded = TypeVar("Decoded")

_MOST_LANES = 1 << 20  # More than any shared memory holds.


class Unmodelled(Exception):
    """These arguments are not understood, so the call keeps its unknown effect."""


def known(decoded: Decoded | None) -> Decoded:
    if decoded is None:
        raise Unmodelled
    return decoded


def pointed(pointer: Expr, offset: Expr | None = None) -> Address:
    return known(intrinsics.address(pointer, offset))


class Operands:
    """Builds one function's spellings, a call at a time and in source order."""

    site: Site
    call: ir.Call

    def __init__(self) -> None:
        self.shapes: dict[ir.Buffer, intrinsics.Shape] = {}  # Of each buffer of wmma fragments.
        self.tiles: dict[ir.Buffer, Address] = {}  # What each wgmma descriptor describes.
        self.tensors: dict[ir.Buffer, ir.Buffer] = {}  # What each TMA descriptor does.
        self._views: dict[tuple[ir.Buffer, ir.DType], ir.Buffer] = {}

    # Memory

    def read(self, at: Address, bits: int) -> ir.Load:
        """One access to so many bits, which later analyses take as one vector."""
        at = known(at.retyped(at.dtype.element))
        count, rest = divmod(bits, width(at.dtype))
        if rest or not 0 < count <= _MOST_LANES:
            raise Unmodelled
        start = trees.clone(at.offset)
        index = start if count == 1 else build.ramp(start, 1, count)
        return ir.Load(self._flat(at), (index,), at.dtype.with_lanes(count), span=self.call.span)

    def write(self, at: Address, bits: int, *sources: Expr, through: str = calls.VALUE) -> ir.Store:
        """Store a lone source that fits, or else what `through` makes of the sources."""
        place = self.read(at, bits)
        fits = through == calls.VALUE and [source.dtype for source in sources] == [place.dtype]
        value = sources[0] if fits else ir.Call(through, sources, place.dtype)
        return ir.Store(place.buffer, place.indices, value, span=self.call.span)

    def _flat(self, at: Address) -> ir.Buffer:
        """A name for all of the storage, in the address's type."""
        storage, key = at.buffer.storage, (at.buffer, at.dtype)
        plain = storage.is_compact and len(storage.shape or ()) == 1 and not storage.open_ended
        if at.buffer is storage and plain and storage.dtype == at.dtype:
            return storage
        view = ir.Buffer(at.buffer.name, at.dtype, None, ir.Origin.VIEW, storage.scope, storage)
        return self._views.setdefault(key, view)

    @staticmethod
    def somewhere(at: Address) -> Address:
        """A place in the same storage that only the hardware knows."""
        return at._replace(offset=ir.Call(calls.VALUE, (), ir.INT32))

    # Threads

    def thread(self) -> Expr:
        """The thread's number in its block."""
        loops = sorted(filter(is_gpu_thread, self.site.distinct_loops), key=lambda x: x.thread)
        if not loops:
            raise Unmodelled
        number: Expr = build.const(0)
        for loop in reversed(loops):
            if build.int_value(extent := trees.clone(extent_of(loop))) != 1:
                number = build.add(build.mul(number, extent), loop.var)
        return number

    def together(self, threads: int, part: Callable[[Expr], ir.Stmt]) -> ir.Body:
        """What a warp or a warpgroup does, given each lane's part.

        Until it is lowered, TVM's text may leave out the loop over a warp's lanes.
        """
        if any(loop.thread == "threadIdx.x" for loop in self.site.loops):
            return (part(build.floormod(self.thread(), threads)),)
        lane, ends = ir.Var("lane", ir.INT32), (build.const(0), build.const(threads))
        return (ir.For(lane, *ends, (part(lane),), ir.LoopKind.THREAD, "threadIdx.x"),)

"""Storage, as a sequence of cells, and the checked accesses to it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tirlint import ir
from tirlint.analysis.signature import results
from tirlint.backends.execution import FaultKind
from tirlint.backends.interpreter import scalars
from tirlint.backends.interpreter.code import Lane, listed, literal
from tirlint.backends.interpreter.faults import Faulted, Undefined, element
from tirlint.backends.interpreter.operators import Operators
from tirlint.backends.interpreter.races import AccessHistory, Clock
from tirlint.errors import TirlintError
from tirlint.ir import Op, trees

Access = ir.Load | ir.Store


class Sparse(dict[int, Any]):
    """Block form declares each thread's cache at full size, and uses a few cells of it."""

    def __missing__(self, cell: int) -> None:
        return None


def unwritten(size: int) -> list[None] | Sparse:
    return [None] * size if size <= 1024 else Sparse()


def shared_cells(
    block: dict[Any, tuple[Sparse, AccessHistory]], *key: int
) -> tuple[Sparse, AccessHistory]:
    if key not in block:
        block[key] = Sparse(), AccessHistory()
    return block[key]


def cell_types(function: ir.Function) -> dict[ir.Buffer, ir.DType]:
    """For each storage: the type of its views or, if they differ, one that they are all made of."""
    views: dict[ir.Buffer, set[ir.DType]] = {}
    given = results(function) | {d.buffer for d in trees.find(ir.Declare, function) if d.contents}
    for node in trees.accesses(function):
        storage = node.buffer.storage
        types = views.setdefault(storage, set())
        types.add(node.buffer.dtype.element)
        if storage.origin is not ir.Origin.ALLOCATED or storage in given:
            types.add(storage.dtype.element)
    return {
        storage: ir.DType("uint", 8 * min(x.bytes for x in types)) if len(types) > 1 else min(types)
        for storage, types in views.items()
    }


@dataclass(frozen=True, slots=True)
class Storage:
    """A storage in the generated source."""

    cells: str
    size: Lane
    cell: ir.DType
    history: str | None = None  # Kept where accesses can race.
    defined: bool = False  # Nothing writes it, and all of it was given.
    writers: str | None = None  # If asked for: the store that last wrote each cell.


@dataclass(frozen=True, slots=True)
class Layout:
    """A buffer's declaration, evaluated."""

    shape: tuple[Lane, ...] | None
    strides: tuple[Lane, ...]
    offset: Lane


@dataclass(frozen=True, slots=True)
class Location:
    """Where one lane of an index leads: the cells of one element of the buffer."""

    access: Access
    memory: Storage
    indices: Sequence[Lane]
    cells: list[Lane]


def _outside(access: Access, indices: tuple[int, ...], shape: tuple[int, ...]) -> None:
    storage, viewed = access.buffer.storage, access.buffer.dtype.element
    message = f"{element(access, indices)} is outside `{storage.name}`, of shape {list(shape)}"
    if viewed.bytes != storage.dtype.element.bytes:
        message += f" in {storage.dtype} and viewed as {viewed}"
    raise Faulted(FaultKind.OUT_OF_BOUNDS, message, access)


class AccessCompiler:
    def __init__(self, operators: Operators, clock: Clock) -> None:
        self._operators = operators
        self._code = operators.code
        self._read = self._code.refer(clock.read)
        self._write = self._code.refer(clock.write)

    @contextmanager
    def noting(self, *, write: str, read: str | None = None) -> Iterator[None]:
        """Other functions put accesses in the history, or none puts a write there."""
        usual = self._read, self._write
        self._read, self._write = read or self._read, write
        yield
        self._read, self._write = usual

    def rescaled(self, count: Lane, old: ir.DType, new: ir.DType) -> Lane:
        """How many of `new` fit in `count` of `old`."""
        exact, unit = self._operators.exact, math.gcd(old.bytes, new.bytes)
        units = exact(Op.MUL, count, literal(old.bytes // unit))
        return units if new.bytes == unit else exact(Op.FLOORDIV, units, literal(new.bytes // unit))

    def locate(
        self, access: Access, memory: Storage, layout: Layout, indices: Sequence[Lane]
    ) -> Location:
        exact, buffer = self._operators.exact, access.buffer
        indices = [self._code.named(index) for index in indices]
        if buffer.opaque_layout or (len(indices) > 1 and len(indices) != len(layout.strides)):
            raise TirlintError(f"cannot run this kernel: the layout of `{buffer.name}` is unknown")
        strides = layout.strides if len(indices) == len(layout.strides) else [literal(1)]
        flat = layout.offset
        for index, stride in zip(indices, strides, strict=False):
            flat = exact(Op.ADD, exact(Op.MUL, index, stride), flat)
        count = buffer.dtype.bytes // memory.cell.bytes
        first = self._code.named(exact(Op.MUL, flat, literal(count)))

        # A view is bounded by its storage alone, and vector lanes may run on into the next row.
        if buffer.base is None and layout.shape and len(layout.shape) == len(indices) > 1:
            for expr, index, extent in zip(access.indices, indices, layout.shape, strict=True):
                if expr.dtype.lanes == 1:
                    self._bound(access, indices, index, extent, layout.shape)
        owned = self.rescaled(memory.size, memory.cell, buffer.storage.dtype)
        room = exact(Op.SUB, memory.size, literal(count - 1)) if count > 1 else memory.size
        self._bound(access, indices, first, room, [owned])
        cells = [exact(Op.ADD, first, literal(cell)) for cell in range(count)]
        return Location(access, memory, indices, cells)

    def _bound(
        self, access: Access, indices: Sequence[Lane], index: Lane, end: Lane, shape: Sequence[Lane]
    ) -> None:
        if not index.within(0, end.low - 1):
            shown = f"({listed(indices)})", f"({listed(shape)})"
            failure = self._code.call(_outside, self._code.refer(access), *shown)
            self._code.line(f"if not 0 <= {index.code} < {end.code}: {failure}")

    def read(self, at: Location) -> list[Lane]:
        code, memory = self._code, at.memory
        where = code.refer(at.access), listed(at.indices)
        lanes = []
        for cell in at.cells:
            value = code.assign(f"{memory.cells}[{cell.code}]")
            if not memory.defined:
                code.line(f"if {value} is None: {value} = {code.call(Undefined, *where)}")
            if memory.history:
                code.line(f"{self._read}({', '.join([memory.history, cell.code, *where])})")
            lanes.append(self._operators.any_value(value, memory.cell, not memory.defined))
        return self.reinterpret(lanes, memory.cell, at.access.buffer.dtype.element)

    def write(self, at: Location, lanes: list[Lane]) -> None:
        code, memory = self._code, at.memory
        where = code.refer(at.access), listed(at.indices)
        lanes = self.reinterpret(lanes, at.access.buffer.dtype.element, memory.cell)
        for cell, lane in zip(at.cells, lanes, strict=True):
            target = f"{memory.cells}[{cell.code}]"
            if memory.history and self._write:
                lane = code.named(lane)
                change = memory.history, cell.code, target, lane.code
                code.line(f"{self._write}({', '.join([*change, *where])})")
            code.line(f"{target} = {lane.code}")
            if memory.writers:
                code.line(f"{memory.writers}[{cell.code}] = {code.refer(at.access)}")

    def reinterpret(self, lanes: list[Lane], source: ir.DType, target: ir.DType) -> list[Lane]:
        """The lanes of element type `target` that have the same bytes."""
        if source == target:
            return lanes
        size = math.lcm(source.bytes, target.bytes)
        taken, given = size // source.bytes, size // target.bytes
        convert = scalars.reinterpreting(source.with_lanes(taken), target.with_lanes(given))
        result = []
        for start in range(0, len(lanes), taken):
            group = lanes[start : start + taken]
            doubtful = any(lane.doubtful for lane in group)
            made = [
                self._operators.any_value(self._code.fresh(), target, doubtful)
                for _ in range(given)
            ]
            self._code.line(f"{listed(made)}= {self._code.call(convert, listed(group))}")
            result += made
        return result

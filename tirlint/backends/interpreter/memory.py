"""Storage, as a sequence of cells, and the checked accesses to it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tirlint import ir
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
    """For each storage whose views differ in type, the unsigned type that they are all made of."""
    views: dict[ir.Buffer, set[ir.DType]] = {}
    for node in trees.walk(function):
        if isinstance(node, ir.Load | ir.Store):
            storage = node.buffer.storage
            views.setdefault(storage, {storage.dtype.element}).add(node.buffer.dtype.element)
    return {
        storage: ir.DType("uint", 8 * min(dtype.bytes for dtype in types))
        for storage, types in views.items()
        if len(types) > 1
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
    name = access.buffer.storage.name
    message = f"{element(access, indices)} is outside `{name}`, of shape {list(shape)}"
    raise Faulted(FaultKind.OUT_OF_BOUNDS, message, access)


class AccessCompiler:
    def __init__(self, operators: Operators, clock: Clock) -> None:
        self._operators = operators
        self._code = operators.code
        self._read = clock.read
        self._write = clock.write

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
        owned = literal(buffer.storage.dtype.bytes // memory.cell.bytes)
        room = exact(Op.SUB, memory.size, literal(count - 1)) if count > 1 else memory.size
        self._bound(access, indices, first, room, [exact(Op.FLOORDIV, memory.size, owned)])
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
                code.line(code.call(self._read, memory.history, cell.code, *where))
            lanes.append(self._operators.any_value(value, memory.cell, not memory.defined))
        return self.reinterpret(lanes, memory.cell, at.access.buffer.dtype.element)

    def write(self, at: Location, lanes: list[Lane]) -> None:
        code, memory = self._code, at.memory
        where = code.refer(at.access), listed(at.indices)
        lanes = self.reinterpret(lanes, at.access.buffer.dtype.element, memory.cell)
        for cell, lane in zip(at.cells, lanes, strict=True):
            target = f"{memory.cells}[{cell.code}]"
            if memory.history:
                lane = code.named(lane)
                change = memory.history, cell.code, target, lane.code
                code.line(code.call(self._write, *change, *where))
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

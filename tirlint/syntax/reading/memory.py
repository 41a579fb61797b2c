"""Which buffers share memory, and where each lies in it."""

from __future__ import annotations

import re
from collections.abc import Sequence

from tirlint import ir
from tirlint.ir import build, trees
from tirlint.ir.expressions import addends, divisor_of
from tirlint.ir.intrinsics import address, capacity, width
from tirlint.source import Span
from tirlint.syntax.parsing.nodes import NotUnderstood
from tirlint.syntax.reading.context import Context
from tirlint.syntax.reading.conversions import extent_of, textless

Sizes = tuple[ir.Expr, ...]

_PRODUCE = re.compile(r"\bproduce ")  # Gone before an index could count in vectors.


class MemoryViews:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.handle_types: dict[ir.Var, ir.DType] = {}  # What each typed handle points to.
        self.pointers: set[ir.Buffer] = set()  # Bare memory: each access states its own type.
        self._data_offsets: dict[ir.Buffer, ir.Expr | None] = {}  # In bytes. None is unknown.
        self._retyped: dict[tuple[ir.Buffer, ir.DType], ir.Buffer] = {}

    def at(self, handle: ir.Var, dtype: ir.DType | None = None) -> ir.Buffer:
        """The buffer at a handle, whose shape is unknown unless one was declared over it."""
        context = self._context
        if handle not in context.pointees:
            origin = ir.Origin.PARAMETER if handle in context.unclaimed else ir.Origin.EXTERNAL
            dtype = self.handle_types.get(handle, dtype)
            context.pointees[handle] = context.new_buffer(handle.name, dtype, None, origin)
            self.pointers.add(context.pointees[handle])
        return context.pointees[handle]

    def behind(self, handle: ir.Var) -> ir.Var | ir.Buffer:
        """What a handle stands for when it is used as a value."""
        context = self._context
        holds_data = handle in self.handle_types or handle.name in context.subscripted
        if handle in context.pointees or (handle in context.unclaimed and holds_data):
            return self.at(handle)
        context.unclaimed.discard(handle)
        return handle

    def view(
        self,
        name: str,
        source: ir.Buffer,
        dtype: ir.DType | None,
        shape: Sizes | None,
        strides: Sizes | None = None,
        offset: ir.Expr | None = None,
        *,
        moved_by: ir.Expr | None = None,
        opaque: bool = False,
        skew: int | None = None,
    ) -> ir.Buffer:
        """A buffer `offset` elements past `source.data`, once that is moved by so many bytes."""
        start = self._data_offsets.get(source, build.const(0))
        if start is not None and moved_by is not None:
            start = build.add(start, moved_by)
        elements = _in_elements(start, dtype)
        if elements is None and not opaque and offset is None and strides is None:
            skew = _skew(start or moved_by or build.const(0), 1, 0 if start else source.skew)
        if elements is not None and offset is not None:
            elements = offset if build.int_value(elements) == 0 else build.add(elements, offset)
        opaque |= elements is None or any(trees.find(ir.Call, elements))
        if opaque or build.int_value(elements) == 0:
            elements = None
        elif elements is not None and elements is not offset:
            elements = textless(elements)
        view = self._context.new_buffer(
            name, dtype, shape, ir.Origin.VIEW, source.scope,
            base=source.storage, strides=strides, offset=elements, opaque_layout=opaque,
            alignment=() if skew is None else (("skew", str(skew)),),
        )  # fmt: skip
        self._data_offsets[view] = start
        return view

    def somewhere_in(
        self,
        name: str,
        source: ir.Buffer,
        dtype: ir.DType | None,
        shape: Sizes | None,
        skew: int | None = None,
    ) -> ir.Buffer:
        """A buffer known only to lie in the same storage as `source`."""
        view = self.view(name, source, dtype, shape, opaque=True, skew=skew)
        self._data_offsets[view] = None
        return view

    def over(
        self,
        name: str,
        pointer: ir.Expr,
        dtype: ir.DType | None,
        shape: Sizes | None,
        strides: Sizes | None = None,
        offset: ir.Expr | None = None,
        *,
        opaque: bool = False,
    ) -> ir.Buffer | None:
        """A view of the memory at `pointer`, or None if no known buffer owns it."""
        moved: ir.Expr = build.const(0)
        while type(pointer) is ir.Call and pointer.args:
            if pointer.name == "handle_add_byte_offset" and len(pointer.args) == 2:
                moved = build.add(moved, pointer.args[1])
            elif pointer.name != "reinterpret":
                break
            pointer = pointer.args[0]
        if type(pointer) is ir.Pointer:
            return self.view(
                name, pointer.buffer, dtype, shape, strides, offset, moved_by=moved, opaque=opaque
            )
        owners = [node.buffer for node in trees.find(ir.Pointer, pointer)]
        for call in trees.find(ir.Call, pointer):
            if "address_of" in call.name:
                owners += [arg.buffer for arg in call.args if type(arg) is ir.Load]
        if type(pointer) is ir.Select and len({owner.storage for owner in owners}) > 1:
            raise NotUnderstood(f"`{name}` may lie in one of several buffers")
        skew, at = None, address(pointer)
        if (
            at
            and at.buffer.typed
            and width(at.dtype) % 8 == 0
            and not (offset or strides or opaque)
        ):
            skew = _skew(moved, 1, _skew(at.offset, width(at.dtype) // 8, 0))
        return self.somewhere_in(name, owners[0], dtype, shape, skew) if owners else None

    def window(
        self, name: str, region: ir.Region, dtype: ir.DType | None, shape: Sizes | None
    ) -> ir.Buffer:
        """A view of a region, as `match_buffer` makes. It may leave out leading dimensions."""
        source, intervals = region.buffer, region.intervals
        if shape is None:
            shape = tuple(extent_of(part.start, part.stop) for part in intervals if part.stop)
            if not all(part.stop for part in intervals[len(intervals) - len(shape) :]):
                return self.somewhere_in(name, source, dtype, None)
        known = source.shape is not None and len(source.shape) == len(intervals) >= len(shape)
        start = build.flat_index(source, [part.start for part in intervals]) if known else None
        if start is None or source.shape is None or dtype != source.dtype or not source.typed:
            return self.somewhere_in(name, source, dtype, shape)
        strides = (source.strides or build.row_major(source.shape))[len(intervals) - len(shape) :]
        compact = all(map(trees.same, strides, build.row_major(shape)))
        steps = None if compact else tuple(map(textless, strides))
        return self.within(name, source, dtype, shape, steps, textless(start))

    def within(
        self,
        name: str,
        source: ir.Buffer,
        dtype: ir.DType | None,
        shape: Sizes | None,
        strides: Sizes | None,
        offset: ir.Expr | None,
    ) -> ir.Buffer:
        """A view with the same `data` as `source`, `offset` elements into their storage."""
        view = self.view(name, source.storage, dtype, shape, strides, offset)
        self._data_offsets[view] = self._data_offsets.get(source, build.const(0))
        return view

    def realized(
        self,
        name: str,
        dtype: ir.DType | None,
        ranges: Sequence[tuple[ir.Expr, ir.Expr]],
        scope: str,
        span: Span,
        condition: ir.Expr | None,
    ) -> ir.Declare:
        """Allocate a start and stop for each dimension, and bind `name` to absolute indexes."""
        starts = [start for start, _ in ranges]
        zero_based = all(build.int_value(start) == 0 for start in starts)
        shape = tuple(stop if zero_based else extent_of(start, stop) for start, stop in ranges)
        buffer = named = self._context.new_buffer(name, dtype, shape, ir.Origin.ALLOCATED, scope)
        if not zero_based:
            strides = tuple(map(textless, build.row_major(shape)))
            offset = textless(build.sub(0, build.total(map(build.mul, starts, strides))))
            stops = tuple(stop for _, stop in ranges)
            named = self.view(name, buffer, dtype, stops, strides, offset)
        self._context.bind(name, named, span)
        return ir.Declare(buffer, condition=condition, span=span)

    def flat(self, name: str, buffer: ir.Buffer) -> ir.Buffer:
        """The data pointer of `buffer`."""
        compact = buffer.shape is not None and buffer.is_compact
        shape = (textless(build.product(buffer.shape or ())),) if compact else None
        pointer = self.view(name, buffer, buffer.dtype if buffer.typed else None, shape)
        self.pointers.add(pointer)
        return pointer

    def as_type(self, buffer: ir.Buffer, accessed: ir.DType, indices: Sizes) -> ir.Buffer:
        """The buffer that an access of this type sees through the pointer `buffer`."""
        lanes = max([index.dtype.lanes for index in indices], default=1)
        dtype = accessed.with_lanes(max(accessed.lanes // lanes, 1))
        plain = buffer.is_compact or buffer in self.pointers
        if not buffer.typed or (dtype == buffer.dtype and plain):
            return buffer
        if (buffer, dtype) not in self._retyped:
            shape = None
            if buffer.shape is not None and buffer.is_compact:
                shape = (textless(capacity(build.product(buffer.shape), buffer.dtype, dtype)),)
            self._retyped[buffer, dtype] = self.view(buffer.name, buffer, dtype, shape)
        return self._retyped[buffer, dtype]

    def as_printed(self, buffer: ir.Buffer, indices: Sizes) -> ir.Buffer:
        """C-like text counts in scalars even where the allocation's type is a vector."""
        if buffer.dtype.lanes == 1:
            return buffer
        if self._context.matches(_PRODUCE) or any(index.dtype.lanes > 1 for index in indices):
            return self.as_type(buffer, buffer.dtype.element, ())
        return buffer


def _skew(count: ir.Expr, size: int, start: int | None) -> int | None:
    """Where `count` steps of `size` bytes lead modulo 16, if that is plainly one place."""
    for term, sign in addends(count):
        if start is None or (type(term) is not ir.Const and divisor_of(term) * size % 16):
            return None
        start += sign * divisor_of(term) * size
    return None if start is None else start % 16


def _in_elements(size: ir.Expr | None, dtype: ir.DType | None) -> ir.Expr | None:
    """A number of bytes as a number of elements, if it is plainly a whole one."""
    match size:
        case ir.Const(0):
            return size
        case ir.Const(int(value)) if dtype and dtype.bits > 1 and 8 * value % width(dtype) == 0:
            return ir.Const(8 * value // width(dtype), size.dtype)
        case ir.Binary(ir.Op.MUL, count, ir.Const() as each) if part := _in_elements(each, dtype):
            return build.mul(count, part)
    return None

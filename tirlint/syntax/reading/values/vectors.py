"""Reads the calls that build vectors and choose lanes from them."""

from __future__ import annotations

import re
from collections.abc import Callable

from tirlint import ir
from tirlint.ir import Op, build
from tirlint.syntax.parsing.nodes import NotUnderstood
from tirlint.syntax.reading.conversions import matched
from tirlint.syntax.reading.values.call_sites import CallSite

SHORT_BROADCAST = re.compile(r"x(\d{1,4})")


def _ramp(call: CallSite) -> ir.Expr:
    first, second, count = call.exactly(3)
    operands = call.reader.read(first), call.reader.read(second)
    call.context.inference.meet(*operands)
    base, stride = matched(*operands)
    if base.dtype.lanes > 1:
        return _nested_ramp(call, base, stride, call.reader.count(count))
    dtype = base.dtype.with_lanes(call.reader.count(count))
    return call.inherit(ir.Ramp(base, stride, dtype, span=call.span), *operands)


def _nested_ramp(call: CallSite, base: ir.Expr, stride: ir.Expr, count: int) -> ir.Expr:
    """Halide's ramp of vectors: each step is a whole vector."""
    dtype = base.dtype.with_lanes(base.dtype.lanes * count)
    each = tuple(range(base.dtype.lanes))
    steps = ir.Shuffle(
        (build.ramp(build.const(0, dtype.element), 1, count),),
        tuple(step for step in range(count) for _ in each),
        dtype,
    )
    moves = ir.Binary(Op.MUL, ir.Shuffle((stride,), each * count, dtype), steps, dtype)
    return ir.Binary(Op.ADD, ir.Shuffle((base,), each * count, dtype), moves, dtype, span=call.span)


def _broadcast(call: CallSite) -> ir.Expr:
    if short := SHORT_BROADCAST.fullmatch(call.name):
        value, count = call.reader.read(call.exactly(1)[0]), max(int(short[1]), 1)
    else:
        value, count = call.reader.read(call.exactly(2)[0]), call.reader.count(call.positional[1])
    if value.dtype.lanes > 1:
        return _chosen(call, [value], [*range(value.dtype.lanes)] * count)
    return call.inherit(ir.Broadcast(value, value.dtype.with_lanes(count), span=call.span), value)


def _chosen(call: CallSite, vectors: list[ir.Expr], lanes: list[int]) -> ir.Expr:
    available = sum([vector.dtype.lanes for vector in vectors])
    if not 0 < len(lanes) < 2**16 or not all(0 <= lane < available for lane in lanes):
        raise NotUnderstood(f"`{call.name}` asks for lanes that its {available} do not include")
    for vector in vectors[1:]:
        call.context.inference.meet(vectors[0], vector)
    dtype = vectors[0].dtype.with_lanes(len(lanes))
    return call.inherit(ir.Shuffle(tuple(vectors), tuple(lanes), dtype, span=call.span), *vectors)


def _constants(call: CallSite, values: list[ir.Expr]) -> list[int]:
    numbers = [number for value in values if (number := build.int_value(value)) is not None]
    if len(numbers) != len(values):
        raise NotUnderstood(f"the lanes of `{call.name}` are not constants")
    return numbers


def _shuffle(call: CallSite) -> ir.Expr:
    read = call.reader.read
    if len(call.positional) == 2 and call.positional[0].type == "list":
        vectors, lanes = ([read(item) for item in part.items] for part in call.positional)
        return _chosen(call, vectors, _constants(call, lanes))
    values = call.values()  # Vectors and lanes share one list.
    count = max((i + 1 for i, v in enumerate(values) if build.int_value(v) is None), default=1)
    return _chosen(call, values[:count], _constants(call, values[count:]))


def _rearranged(call: CallSite) -> ir.Expr:
    values = call.values()
    if not values:
        raise NotUnderstood(f"`{call.name}` has no arguments")
    total, width = sum([value.dtype.lanes for value in values]), values[0].dtype.lanes
    if call.name == "concat_vectors":
        return _chosen(call, values, [*range(total)])
    if call.name == "interleave_vectors":
        lanes = [lane + start for lane in range(width) for start in range(0, total, width)]
        return _chosen(call, values, lanes)
    if call.name == "extract_element":
        return _chosen(call, values[:-1], _constants(call, values[-1:]))
    if len(values) < 4:
        raise NotUnderstood("`slice_vectors` needs a start, a stride and a size")
    start, stride, _ = _constants(call, values[-3:])
    count = call.reader.count(call.positional[-1])
    return _chosen(call, values[:-3], [start + lane * stride for lane in range(count)])


READERS: dict[str, Callable[[CallSite], ir.Expr]] = {
    "ramp": _ramp, "broadcast": _broadcast, "shuffle": _shuffle,
    "concat_vectors": _rearranged, "interleave_vectors": _rearranged,
    "extract_element": _rearranged, "slice_vectors": _rearranged,
}  # fmt: skip

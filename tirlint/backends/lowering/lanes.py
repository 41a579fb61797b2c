"""Take vector expressions apart: into runs of lanes, or into single lanes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tirlint import ir
from tirlint.arith import Facts
from tirlint.backends.externs import text_of
from tirlint.backends.support import DOT_PRODUCTS
from tirlint.ir import build, calls, trees
from tirlint.ir.expressions import operands

MAX_SHUFFLED_STRIDE = 3
"""Beyond it, most of each whole load would be thrown away: lanes are loaded one by one."""

_LANEWISE = calls.MATH | {"bitwise_not", "clz", "popcount", "q_multiply_shift"}


def as_ramp(index: ir.Expr) -> ir.Ramp | None:
    """The vector index as one ramp, if it is built from ramps, broadcasts, sums and scalings."""

    def affine(expr: ir.Expr) -> tuple[ir.Expr, ir.Expr] | None:
        match expr:
            case ir.Ramp(base, stride) if base.dtype.lanes == 1:
                return base, stride
            case ir.Broadcast(value) if value.dtype.lanes == 1:
                return value, build.const(0, value.dtype)
            case ir.Cast(value, dtype) if value.dtype.is_index and dtype.bits >= value.dtype.bits:
                pair = affine(value)
                return pair and (
                    build.cast(pair[0], dtype.element),
                    build.cast(pair[1], dtype.element),
                )
            case ir.Binary(op, left, right) if (a := affine(left)) and (b := affine(right)):
                if op in (ir.Op.ADD, ir.Op.SUB):
                    return build.binary(op, a[0], b[0]), build.binary(op, a[1], b[1])
                if op is ir.Op.MUL and 0 in (build.int_value(a[1]), build.int_value(b[1])):
                    stride = build.add(build.mul(a[0], b[1]), build.mul(a[1], b[0]))
                    return build.mul(a[0], b[0]), stride
        return None

    pair = affine(index) if index.dtype.lanes > 1 and index.dtype.is_index else None
    return pair and build.ramp(*pair, index.dtype.lanes)


def contiguous(access: ir.Load | ir.Store) -> ir.Expr | None:
    """The first index of an unmasked vector access to neighbouring elements."""
    match access.indices:
        case (ir.Ramp(base, ir.Const(1)),) if base.dtype.lanes == 1 and access.mask is None:
            return base
    return None


def lane(expr: ir.Expr, at: int) -> ir.Expr:
    return piece(expr, at, 1)


def joined(parts: Sequence[ir.Expr]) -> ir.Expr:
    count = sum(part.dtype.lanes for part in parts)
    whole = parts[0].dtype.with_lanes(count)
    return parts[0] if len(parts) == 1 else ir.Shuffle(tuple(parts), tuple(range(count)), whole)


def piece(expr: ir.Expr, first: int, count: int) -> ir.Expr:
    """`count` lanes of the vector, from `first` on. A scalar stands for all lanes."""
    if expr.dtype.lanes == 1:
        return expr
    dtype = expr.dtype.with_lanes(count)
    match expr:
        case ir.Broadcast(value) if value.dtype.lanes == 1:
            return build.broadcast(value, count)
        case ir.Broadcast(value):
            return chosen_lanes((value,), [(first + i) % value.dtype.lanes for i in range(count)])
        case ir.Ramp(base, stride) if base.dtype.lanes == 1:
            start = build.add(base, build.mul(stride, first))
            return start if count == 1 else ir.Ramp(start, stride, dtype)
        case ir.Ramp(base, stride):
            places = [divmod(first + i, base.dtype.lanes) for i in range(count)]
            return joined(
                [build.add(lane(base, i), build.mul(lane(stride, i), n)) for n, i in places]
            )
        case ir.Shuffle(vectors, chosen):
            return chosen_lanes(vectors, chosen[first : first + count])
        case ir.Load(mask=mask) if mask is not None and count == 1:
            value = lane(replace(expr, mask=None), first)
            return ir.Select(lane(mask, first), value, build.const(0, dtype), dtype)
        case ir.LetIn(body=body):
            return replace(expr, body=piece(body, first, count), dtype=dtype)
        case ir.Call("call_llvm_pure_intrin") if text_of(expr).startswith(DOT_PRODUCTS):
            return _dot_product_piece(expr, first, count)
        case ir.Call("vector_reduce_add", (terms,)):
            group = terms.dtype.lanes // expr.dtype.lanes
            return replace(expr, args=(piece(terms, first * group, count * group),), dtype=dtype)
        case ir.Call("reinterpret", (value,)) if dtype.bytes % value.dtype.element.bytes == 0:
            size = value.dtype.element.bytes
            source = piece(value, first * dtype.element.bytes // size, dtype.bytes // size)
            return replace(expr, args=(source,), dtype=dtype)
        case ir.Call(name) if name not in _LANEWISE:
            pass
        case ir.Binary() | ir.Not() | ir.Cast() | ir.Select() | ir.Load() | ir.Call():
            parts = [piece(operand, first, count) for operand in operands(expr)]
            return replace(trees.with_children(expr, parts), dtype=dtype)
    whole = count == expr.dtype.lanes
    return expr if whole else ir.Shuffle((expr,), tuple(range(first, first + count)), dtype)


def lane_origins(vectors: Sequence[ir.Expr]) -> list[tuple[int, int]]:
    """For each lane that a shuffle may choose: the number of its vector, and its place there."""
    return [(n, at) for n, vector in enumerate(vectors) for at in range(vector.dtype.lanes)]


def chosen_lanes(vectors: Sequence[ir.Expr], chosen: Sequence[int]) -> ir.Expr:
    origins = lane_origins(vectors)
    wanted = [origins[i] for i in chosen]
    source, first = wanted[0]
    if wanted == [(source, first + i) for i in range(len(wanted))]:
        return piece(vectors[source], first, len(wanted))
    if len(set(wanted)) == 1:
        return build.broadcast(lane(vectors[source], first), len(wanted))
    needed = sorted({n for n, _ in wanted})
    origins = [origin for origin in origins if origin[0] in needed]
    dtype = vectors[0].dtype.with_lanes(len(wanted))
    return ir.Shuffle(tuple(vectors[n] for n in needed), tuple(map(origins.index, wanted)), dtype)


def with_whole_sources(shuffle: ir.Shuffle, most: int) -> ir.Shuffle:
    """The same lanes, from pieces that are each a power of two of at most `most` lanes.

    A source's last piece may overlap the one before it, so that none goes past its end.
    """
    origins = lane_origins(shuffle.vectors)
    starts: dict[tuple[int, int], int] = {}  # Where each piece starts among the new lanes.
    parts: list[ir.Expr] = []
    lanes = []
    for n, at in (origins[i] for i in shuffle.lanes):
        source = shuffle.vectors[n]
        _, size = next(pieces(source.dtype.lanes, most))
        first = min(at - at % size, source.dtype.lanes - size)
        if (n, first) not in starts:
            starts[n, first] = sum(part.dtype.lanes for part in parts)
            part = source if size == source.dtype.lanes else piece(source, first, size)
            if isinstance(part, ir.Shuffle) and part.vectors[0] is source:
                return shuffle  # It cannot be cut.
            parts.append(part)
        lanes.append(starts[n, first] + at - first)
    return replace(shuffle, vectors=tuple(parts), lanes=tuple(lanes))


def as_shuffle(load: ir.Load, facts: Facts) -> ir.Shuffle | None:
    """Lanes at known, short distances, as a choice among all from the lowest to the highest."""
    (index,), count = load.indices, load.dtype.lanes
    if load.mask is not None or not index.dtype.is_index or trees.accesses(index):
        return None
    places = [lane(index, at) for at in range(count)]
    if any(node.dtype.lanes > 1 for node in trees.walk(*places) if isinstance(node, ir.Expr)):
        return None
    offsets = []
    for place in places:
        if (offset := facts.constant(build.sub(place, places[0]))) is None:
            return None
        offsets.append(offset)
    low, span = min(offsets), max(offsets) - min(offsets) + 1
    if not 1 < span <= MAX_SHUFFLED_STRIDE * count:
        return None
    whole = build.load(load.buffer, [build.ramp(places[offsets.index(low)], 1, span)])
    return ir.Shuffle((whole,), tuple(offset - low for offset in offsets), load.dtype)


def spelled_ramp(ramp: ir.Ramp) -> ir.Expr | None:
    """`base + (0, 1, 2, ...) * stride`."""
    base, count = ramp.base, ramp.dtype.lanes
    if base.dtype.lanes > 1 or not base.dtype.is_integer:
        return None
    steps = joined([build.const(at, base.dtype) for at in range(count)])
    offsets = build.mul(steps, build.broadcast(ramp.stride, count))
    return build.add(build.broadcast(base, count), offsets)


def _dot_product_piece(call: ir.Call, first: int, count: int) -> ir.Expr:
    """Each lane adds four neighbouring byte products to its accumulator."""
    *_, total, left, right = call.args
    if count == call.dtype.lanes:
        return call
    if count > 1:
        return joined([lane(call, first + i) for i in range(count)])
    byte = ir.DType("int" if "sdot" in text_of(call) else "uint", 8)
    result = lane(total, first)
    for i in range(4 * first, 4 * first + 4):
        a, b = (build.cast(build.cast(lane(x, i), byte), result.dtype) for x in (left, right))
        result = ir.Binary(ir.Op.ADD, result, ir.Binary(ir.Op.MUL, a, b, a.dtype), a.dtype)
    return result


def pieces(lanes: int, most: int) -> Iterator[tuple[int, int]]:
    """The first lane and the size of each piece. Sizes are powers of two."""
    first = 0
    while first < lanes:
        count = 1 << min(most, lanes - first).bit_length() - 1
        yield first, count
        first += count

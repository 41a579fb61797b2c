"""A block's `T.reads` and `T.writes`, worked out again from its body."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tirlint import ir
from tirlint.arith import Facts
from tirlint.ir import Expr, build, calls, trees
from tirlint.ir.expressions import divides, lane_of, own_expressions, reads_memory

Extent = tuple[Expr, Expr] | None
"""The first and last index along one dimension, or None for all of it."""


@dataclass(frozen=True, slots=True)
class _Use:
    buffer: ir.Buffer
    extents: tuple[Extent, ...]
    is_store: bool


def with_fresh_regions(block: ir.Block) -> ir.Block:
    """Regions that still say the same are kept as they are, with their spelling."""
    body = (*(block.init or ()), *block.body)
    if (block.reads is None and block.writes is None) or _hides_accesses(body):
        return block
    own = {declare.buffer for declare in trees.find(ir.Declare, *body)}
    uses = [use for use in _uses(body, {}) if use.buffer not in own]
    # By TVM's convention, a reduction with an init does not list its own output as read.
    reduced = {use.buffer for use in uses if use.is_store and block.init is not None}
    reads = [use for use in uses if not use.is_store and use.buffer not in reduced]
    writes = [use for use in uses if use.is_store]
    return replace(block, reads=_regions(reads, block.reads), writes=_regions(writes, block.writes))


def _hides_accesses(body: ir.Body) -> bool:
    """Whether the declared regions say something that loads and stores do not."""
    return any(
        isinstance(node, ir.Unread | ir.Pointer)
        or (isinstance(node, ir.Call) and node.name not in calls.KNOWN)
        or (isinstance(node, ir.Declare) and node.buffer.base is not None)
        for node in trees.walk(*body)
    )


def _uses(body: ir.Body, inner: dict[ir.Var, Extent]) -> list[_Use]:
    """`inner` holds the variables bound inside the block, which a region cannot mention."""
    found: list[_Use] = []
    for stmt in body:
        nodes: list[ir.Load | ir.Store] = list(trees.find(ir.Load, *own_expressions(stmt)))
        inner = inner | {let.var: None for let in trees.find(ir.LetIn, *own_expressions(stmt))}
        for node in [*nodes, stmt] if isinstance(stmt, ir.Store) else nodes:
            extents = tuple(_extent(index, inner) for index in node.indices)
            found.append(_Use(node.buffer, extents, node is stmt))
        match stmt:
            case ir.Let(var, value):
                inner = inner | {var: _extent(value, inner)}
            case ir.For(var, start, stop, step=step):
                ends = _extent(start, inner), _extent(build.sub(stop, 1), inner)
                extent = (ends[0][0], ends[1][1]) if ends[0] and ends[1] and not step else None
                found += _uses(stmt.body, inner | {var: extent})
            case ir.Block():
                bound = {axis.var: _extent(axis.value, inner) for axis in stmt.axes}
                found += _uses((*(stmt.init or ()), *stmt.body), inner | bound)
            case ir.If():
                found += _uses(stmt.then, inner) + _uses(stmt.otherwise, inner)
            case ir.While() | ir.Scope():
                found += _uses(stmt.body, inner)
    return found


def _extent(index: Expr, inner: dict[ir.Var, Extent]) -> Extent:
    if index.dtype.lanes > 1:
        lane = ir.Var("lane", ir.INT32)
        lanes = (build.const(0), build.const(index.dtype.lanes - 1))
        return _extent(lane_of(index, lane), inner | {lane: lanes})
    if not inner.keys() & trees.variables(index).keys():
        return index, index
    if reads_memory(index) or not index.dtype.is_index:
        return None
    linear = Facts().linear(index)
    low = high = build.const(linear.constant, index.dtype)
    for atom, scale in linear.terms:
        hidden = inner.keys() & trees.variables(atom).keys()
        ends = (inner[atom] if isinstance(atom, ir.Var) else None) if hidden else (atom, atom)
        if ends is None:
            return None
        least, most = ends if scale > 0 else ends[::-1]
        low, high = build.add(low, build.mul(least, scale)), build.add(high, build.mul(most, scale))
    return _tidied(low), _tidied(high)


def _tidied(expr: Expr) -> Expr:
    return Facts().canonical(expr) or expr


def _distance(first: Expr, second: Expr) -> int | None:
    return 0 if trees.same(first, second) else Facts().constant(build.sub(second, first))


def _hull(first: Extent, second: Extent) -> Extent:
    if first is None or second is None:
        return None
    below, above = _distance(first[0], second[0]), _distance(first[1], second[1])
    if below is None or above is None:
        return None
    return first[0] if below >= 0 else second[0], second[1] if above > 0 else first[1]


def _interval(extent: Extent, size: Expr) -> ir.Interval:
    if extent is None:
        return ir.Interval(build.const(0, size.dtype), size)
    first, last = (trees.clone(end) for end in extent)
    return ir.Interval(first, _tidied(build.add(last, 1)) if _distance(first, last) != 0 else None)


def _says_the_same(old: ir.Region, new: ir.Region) -> bool:
    def ends(region: ir.Region) -> list[Expr]:
        return [end for i in region.intervals for end in (i.start, i.stop or build.add(i.start, 1))]

    pairs = zip(ends(old), ends(new), strict=False)
    return len(old.intervals) == len(new.intervals) and all(
        trees.same(a, b) or (not divides(a) and _distance(a, b) == 0) for a, b in pairs
    )


def _regions(uses: list[_Use], old: tuple[ir.Region, ...] | None) -> tuple[ir.Region, ...] | None:
    if old is None or any(len(use.buffer.shape or use.extents) != len(use.extents) for use in uses):
        return old
    hulls: dict[ir.Buffer, tuple[Extent, ...]] = {}
    for use in uses:
        hulls[use.buffer] = tuple(map(_hull, hulls.get(use.buffer, use.extents), use.extents))
    declared = {region.buffer: region for region in old}
    order = [*(buffer for buffer in declared if buffer in hulls), *hulls]
    regions = []
    for buffer in dict.fromkeys(order):
        extents = hulls[buffer]
        if buffer.shape is None and None in extents:
            return None
        sizes = buffer.shape or [build.const(0)] * len(extents)
        region = ir.Region(buffer, tuple(map(_interval, extents, sizes)))
        kept = buffer in declared and _says_the_same(declared[buffer], region)
        regions.append(declared[buffer] if kept else region)
    return tuple(regions)

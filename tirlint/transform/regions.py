"""A block's `T.reads` and `T.writes`, worked out again from its body."""

from __future__ import annotations

from dataclasses import replace

from tirlint import ir
from tirlint.analysis.footprints import Ends, distance, hull, index_range
from tirlint.analysis.sites import Access
from tirlint.analysis.survey import survey
from tirlint.arith import Facts
from tirlint.ir import Expr, build, calls, trees
from tirlint.ir.expressions import divides


def with_fresh_regions(block: ir.Block) -> ir.Block:
    """Regions that still say the same are kept as they are, with their spelling."""
    body = (*(block.init or ()), *block.body)
    if (block.reads is None and block.writes is None) or _hides_accesses(body):
        return block
    own = {declare.buffer for declare in trees.find(ir.Declare, *body)}
    inner = {node.var for node in trees.walk(*body) if isinstance(node, trees.BINDERS)}
    uses = [a for a in survey(ir.Function("", (), body)).accesses if a.buffer not in own]
    # By TVM's convention, a reduction with an init does not list its own output as read.
    reduced = {use.buffer for use in uses if use.is_store and block.init is not None}
    reads = [use for use in uses if not use.is_store and use.buffer not in reduced]
    writes = [use for use in uses if use.is_store]
    return replace(
        block,
        reads=_regions(reads, inner, block.reads),
        writes=_regions(writes, inner, block.writes),
    )


def _hides_accesses(body: ir.Body) -> bool:
    """Whether the declared regions say something that loads and stores do not."""
    return any(
        isinstance(node, ir.Unread | ir.Pointer)
        or (isinstance(node, ir.Call) and node.name not in calls.KNOWN)
        or (isinstance(node, ir.Declare) and node.buffer.base is not None)
        for node in trees.walk(*body)
    )


def _interval(extent: Ends | None, size: Expr) -> ir.Interval:
    if extent is None:
        return ir.Interval(build.const(0, size.dtype), size)
    first, last = (trees.clone(end) for end in extent)
    if distance(first, last) == 0:
        return ir.Interval(first, None)
    stop = build.add(last, 1)
    spans_all = build.all_of([build.le(first, 0), build.le(size, stop)])
    if trees.variables(size) and Facts().prove(spans_all).proved:  # As past a symbolic tail.
        return _interval(None, size)
    return ir.Interval(first, Facts().canonical(stop) or stop)


def _says_the_same(old: ir.Region, new: ir.Region) -> bool:
    def ends(region: ir.Region) -> list[Expr]:
        return [end for i in region.intervals for end in (i.start, i.stop or build.add(i.start, 1))]

    pairs = zip(ends(old), ends(new), strict=False)
    return len(old.intervals) == len(new.intervals) and all(
        trees.same(a, b) or (not divides(a) and distance(a, b) == 0) for a, b in pairs
    )


def _regions(
    uses: list[Access], inner: set[ir.Var], old: tuple[ir.Region, ...] | None
) -> tuple[ir.Region, ...] | None:
    """`inner` holds the variables bound inside the block, which a region cannot mention."""
    if old is None or any(
        a.buffer.shape and len(a.buffer.shape) != len(a.node.indices) for a in uses
    ):
        return old
    hulls: dict[ir.Buffer, list[Ends | None]] = {}
    for use in uses:
        box = [index_range(index, use.facts, use.site.loops, inner) for index in use.node.indices]
        hulls[use.buffer] = list(map(hull, hulls.get(use.buffer, box), box))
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

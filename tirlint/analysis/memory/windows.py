"""Caches that each step of a loop fills with a window that overlaps the last step's."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

from tirlint import ir
from tirlint.analysis.cost.counts import DEFAULT_SIZE
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Access, Site
from tirlint.arith import Facts
from tirlint.ir import Expr, build, calls, trees
from tirlint.ir.evaluate import evaluate_all
from tirlint.ir.expressions import label_of, lane_of
from tirlint.ir.loops import extent_of, is_sequential, literal_extent
from tirlint.records import record


@record
class ValueShape:
    """A value as a function of integers: equal shapes with equal arguments give equal values."""

    shape: tuple[object, ...]
    arguments: tuple[Expr, ...]
    sources: tuple[ir.Buffer, ...]  # The storages that it loads from, but for the cache.
    own_loads: tuple[ir.Load, ...]  # Its loads of the cache itself, as in a reduction.


def is_static_index(kernel: Kernel, expr: Expr) -> bool:
    """Whether it is one integer that the loops and symbols decide."""
    return expr.dtype.is_index and expr.dtype.lanes == 1 and kernel.is_static(kernel.expand(expr))


def value_shape(kernel: Kernel, value: Expr, cache: ir.Buffer) -> ValueShape | None:
    """None if the value calls something that is not pure."""
    shape: list[object] = []
    arguments, sources, own_loads = [], [], []
    stack: list[ir.Node] = [value]
    while stack:
        node: Expr = stack.pop()  # type: ignore[assignment]
        if is_static_index(kernel, node):
            shape.append(node.dtype)
            arguments.append(kernel.expand(node))
        elif isinstance(node, ir.Var) and (bound := kernel.value_of(node)) is not None:
            stack.append(bound)
        elif (
            isinstance(node, ir.Binary)
            and node.op in ir.COMPARISONS
            and all(is_static_index(kernel, side) for side in (node.left, node.right))
        ):
            shape.append(node.op)
            arguments.append(kernel.expand(build.sub(node.left, node.right)))
        elif isinstance(node, ir.Load) and node.buffer.storage is cache:
            shape.append("cache")
            own_loads.append(node)
        elif isinstance(node, ir.Load):
            buffer, layout = node.buffer, trees.layout(node.buffer)
            ranks = len(node.indices), len(layout)
            shape.append((buffer.storage, node.dtype, *ranks, node.mask is None))
            sources.append(buffer.storage)
            stack += [*trees.children(node), *layout]
        elif isinstance(node, ir.Pointer | ir.LetIn) or (
            isinstance(node, ir.Call) and node.name not in calls.PURE
        ):
            return None
        else:
            below = trees.children(node)
            shape.append((len(below), *label_of(node)) if below else trees.key(node))
            stack += below
    return ValueShape(tuple(shape), tuple(arguments), tuple(sources), tuple(own_loads))


@record
class SlidingWindow:
    """Position `p` of one step holds what position `p + stride` of the step before held."""

    cache: ir.Buffer
    loop: ir.For  # The loop that slides it.
    producer: Site  # The statement in that loop which holds all the stores.
    axis: ir.For  # The producer's loop over the window's positions.
    size: int
    stride: int
    dimension: int  # The subscript that the position is in.
    pitch: int  # How far that subscript moves for one position.
    moves: bool  # Whether the window moves through the cache, rather than staying in place.

    @property
    def kept(self) -> int:
        return self.size - abs(self.stride)


def caches(kernel: Kernel) -> Iterator[ir.Buffer]:
    """The kernel's own storages that it both writes and reads."""
    for cache, accesses in kernel.storages.items():
        if cache.origin is ir.Origin.EXTERNAL and cache not in kernel.declarations:
            continue
        stores = kernel.stores(cache)
        if cache.origin is not ir.Origin.PARAMETER and 0 < len(stores) < len(accesses):
            yield cache


def windows(kernel: Kernel) -> Iterator[SlidingWindow]:
    for cache in caches(kernel):
        found = _slides(kernel, cache, kernel.stores(cache))
        if best := max(found, key=lambda window: window.kept / window.size, default=None):
            yield best


def _fixed_extent(kernel: Kernel, loop: ir.For) -> int | None:
    """Whatever the loops and guards around it are."""
    return literal_extent(loop) or Facts().constant(kernel.expand(extent_of(loop)))


def _slides(kernel: Kernel, cache: ir.Buffer, stores: list[Access]) -> Iterator[SlidingWindow]:
    reads = [load.site.number for load in kernel.loads(cache)]
    around = [site for site in stores[0].site.ancestors() if site.contains(stores[-1].site)]
    for producer, outer in pairwise(around):
        if any(producer.last < read <= outer.last for read in reads):
            break
    else:
        return
    loop = next((x for x in reversed(producer.loops) if _fixed_extent(kernel, x) != 1), None)
    if loop is None or loop.step or not is_sequential(loop):
        return
    for axis in (site.stmt for site in around if producer.contains(site)):
        if isinstance(axis, ir.For) and (window := _along(kernel, stores, loop, producer, axis)):
            yield window


def _along(
    kernel: Kernel, stores: list[Access], loop: ir.For, producer: Site, axis: ir.For
) -> SlidingWindow | None:
    size, cache = _fixed_extent(kernel, axis), stores[0].storage
    if size is None or size < 2 or axis.step:
        return None
    position = ir.Var("position", axis.var.dtype)
    normal = {axis.var: build.add(kernel.expand(axis.start), position)}

    def slopes(expr: Expr) -> tuple[int, int] | None:
        """Per step and per position, at one point. What is found from them is proved below."""
        scalar, along = lane_of(kernel.expand(expr), build.const(0)), axis.var
        if build.int_value(axis.start) != 0:
            scalar, along = trees.substitute(scalar, normal), position
        points = {var: [DEFAULT_SIZE] * 3 for var in trees.variables(scalar)}
        at = evaluate_all(scalar, points | {loop.var: [0, 1, 0], along: [0, 0, 1]}, 3)
        return None if at is None else (at[1] - at[0], at[2] - at[0])

    indices = stores[0].node.indices
    subscripts = [found for index in indices if (found := slopes(index))]
    moving = [at for at, slope in enumerate(subscripts) if any(slope)]
    if len(subscripts) < len(indices) or len(moving) != 1 or subscripts[moving[0]][1] <= 0:
        return None
    travel, pitch = subscripts[moving[0]]
    if travel % pitch or abs(travel) >= size * pitch:
        return None
    inputs = _inputs(kernel, stores, loop, axis)
    changes = [found for expr in inputs or () if (found := slopes(expr))]
    stride = next((step // along for step, along in changes if along), 0)
    # TVM respells `y * 4 + a < 16` as `y + a // 4 < 4`, which the first position does not move.
    if any(step != stride * along for step, along in changes if along):
        return None
    if not (inputs and 0 < abs(stride) < size and travel in (0, stride * pitch)):
        return None
    for expr in inputs:
        expr = trees.substitute(expr, normal)
        next_step = trees.substitute(expr, {loop.var: build.add(loop.var, 1)})
        further_on = trees.substitute(expr, {position: build.add(position, stride)})
        if Facts().constant(build.sub(next_step, further_on)) != 0:
            return None
    return SlidingWindow(cache, loop, producer, axis, size, stride, moving[0], pitch, travel != 0)


def _inputs(kernel: Kernel, stores: list[Access], loop: ir.For, axis: ir.For) -> list[Expr] | None:
    """Every integer that decides what the producer stores, if its sources stay as they are."""
    region, found = kernel.site(loop), list[Expr]()
    written = kernel.written_in(region)
    for store in stores:
        inner = store.site.loops[store.site.loops.index(loop) + 1 :]
        guards = store.site.guards[len(region.guards) :]
        exprs = [store.value, *(guard.condition for guard in guards)]
        exprs += [end for x in inner if x is not axis for end in (x.start, x.stop)]
        for expr in exprs:
            made = value_shape(kernel, expr, store.storage)
            if made is None or written.intersection(made.sources):
                return None
            found += made.arguments
    return found

"""Give block form's full-size caches the size and the owner that TVM gives them when it lowers.

A cache first shrinks to the box that one block, one thread or one parallel iteration uses of it,
and then to one step of each serial loop across which it is proved to carry no value.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile

from tirlint import ir
from tirlint.analysis.dependence import carrying_no_value
from tirlint.analysis.footprints import bounding_box, has_plain_subscripts
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.loops import common_loops
from tirlint.analysis.signature import results
from tirlint.analysis.sites import Access
from tirlint.arith import sets
from tirlint.ir import build, trees
from tirlint.ir.threads import has_default_scope, is_block_index, is_hardware_thread, is_shared_by


@dataclass(frozen=True, slots=True)
class _Dimension:
    size: ir.Expr
    indices: list[ir.Expr]  # One for each access.


_Box = list[_Dimension]


def with_private_caches(function: ir.Function) -> ir.Function:
    loops = list(trees.find(ir.For, function))
    on_gpu = any(is_hardware_thread(loop) and not loop.launched for loop in loops)
    if not on_gpu and not any(loop.kind is ir.LoopKind.PARALLEL for loop in loops):
        return function
    kernel, kept = Kernel(function), results(function)
    boxes: dict[ir.Buffer, _Box] = {}
    declared_in: dict[ir.Buffer, ir.Var] = {}
    for buffer, uses in kernel.storages.items():
        if buffer in kept or not _is_cache(kernel, buffer, uses):
            continue
        around = _common_loops(kernel, uses)
        if all(use.site.on_gpu for use in uses):
            if not has_default_scope(buffer) and any(map(is_hardware_thread, around)):
                boxes[buffer] = _box(kernel, uses, ())
        elif around and around[0].kind is ir.LoopKind.PARALLEL:
            declared_in[buffer] = around[0].var
            boxes[buffer] = _box(kernel, uses, around[:1])
    # That took the grid's terms out of the indexes. With symbolic sizes, they are not affine.
    function, caches = _rebuilt(kernel, boxes, declared_in)
    kernel = Kernel(function)
    steps = {cache: _steps(kernel, cache) for cache in caches}
    boxes = {c: _box(kernel, kernel.storages[c], loops) for c, loops in steps.items() if loops}
    return _rebuilt(kernel, boxes, {})[0]


def _is_cache(kernel: Kernel, buffer: ir.Buffer, uses: Sequence[Access]) -> bool:
    site = kernel.declarations.get(buffer)
    return (
        site is not None
        and isinstance(site.stmt, ir.Declare)
        and site.stmt.contents is None
        and buffer.origin is ir.Origin.ALLOCATED
        and buffer.strides is None
        and buffer not in kernel.survey.escaped
        and has_plain_subscripts(buffer, uses)
    )


def _common_loops(kernel: Kernel, uses: Sequence[Access]) -> list[ir.For]:
    """The loops inside the declaration that enclose every use."""
    return common_loops(uses)[len(kernel.declarations[uses[0].storage].distinct_loops) :]


def _steps(kernel: Kernel, cache: ir.Buffer) -> Sequence[ir.For]:
    """The serial loops, from the outermost in, whose steps read only what they wrote themselves."""
    around = _common_loops(kernel, kernel.storages[cache])
    grid = list(filter(is_block_index, takewhile(is_hardware_thread, around)))
    steps = [loop for loop in around if not is_hardware_thread(loop)]
    return sets.attempt(partial(carrying_no_value, kernel, cache, steps, grid), optional=True) or ()


def _box(kernel: Kernel, uses: Sequence[Access], steps: Sequence[ir.For]) -> _Box:
    """What the cache's owner, a block or a thread, uses of it in one iteration of `steps`."""
    cache = uses[0].storage
    threads = (loop for use in uses for loop in use.site.loops if is_hardware_thread(loop))
    owner = [loop for loop in threads if not is_shared_by(cache, loop)]
    box = []
    for axis, side in enumerate(bounding_box(kernel, uses, [*steps, *owner])):
        size = (cache.shape or ())[axis]
        if side is None or side.count > (build.int_value(size) or side.count):
            box.append(_Dimension(size, [use.node.indices[axis] for use in uses]))
        else:
            places = [use.facts.simplify(at) for use, at in zip(uses, side.places, strict=True)]
            box.append(_Dimension(build.const(side.count), places))
    return box


def _rebuilt(
    kernel: Kernel, boxes: Mapping[ir.Buffer, _Box], declared_in: Mapping[ir.Buffer, ir.Var]
) -> tuple[ir.Function, list[ir.Buffer]]:
    """The function, and its new caches. `declared_in` gives the loop that is to declare one."""
    fresh = {b: replace(b, shape=tuple(d.size for d in box)) for b, box in boxes.items()}
    indices = {
        use.node: tuple(dimension.indices[at] for dimension in box)
        for buffer, box in boxes.items()
        for at, use in enumerate(kernel.storages[buffer])
    }

    def rebuild(node: ir.Node) -> trees.Replacement:
        if isinstance(node, ir.Declare) and node.buffer in fresh:
            return () if node.buffer in declared_in else replace(node, buffer=fresh[node.buffer])
        if isinstance(node, ir.Load | ir.Store) and node in indices:
            node = replace(node, buffer=fresh[node.buffer], indices=indices[node])
        node = trees.with_children(node, [rebuild(child) for child in trees.children(node)])
        if isinstance(node, ir.For):
            own = [ir.Declare(fresh[x]) for x, var in declared_in.items() if var is node.var]
            return replace(node, body=(*own, *node.body))
        return node

    rebuilt = rebuild(kernel.function) if fresh else kernel.function
    assert isinstance(rebuilt, ir.Function)
    return rebuilt, list(fresh.values())

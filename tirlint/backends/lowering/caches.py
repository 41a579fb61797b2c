"""Give block form's full-size caches the size and the owner that TVM gives them when it lowers.

A cache keeps the box that one block, one thread or one parallel iteration uses of it, and one
step of a serial loop if every step fills that box before reading it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.signature import results
from tirlint.analysis.sites import Access, is_gpu_thread, reads_memory
from tirlint.backends.lowering.bodies import extent, mentions
from tirlint.backends.lowering.launch import is_hardware_thread
from tirlint.ir import build, trees

_UNBOUNDED = 1 << 24


@dataclass(frozen=True, slots=True)
class _Dimension:
    size: ir.Expr
    indices: list[ir.Expr]  # One for each access.
    filled: bool = True  # Whether the first access spans it.


def with_private_caches(function: ir.Function) -> ir.Function:
    loops = list(trees.find(ir.For, function))
    on_gpu = any(is_hardware_thread(loop) and not loop.launched for loop in loops)
    if not on_gpu and not any(loop.kind is ir.LoopKind.PARALLEL for loop in loops):
        return function
    kernel, kept = Kernel(function), results(function)
    fresh: dict[ir.Buffer, ir.Buffer] = {}
    indices: dict[ir.Node, tuple[ir.Expr, ...]] = {}
    homes: dict[ir.Buffer, ir.Var] = {}
    for buffer, uses in kernel.storages.items():
        if buffer in kept or not _is_cache(kernel, buffer, uses):
            continue
        shared = _common_loops(uses)[len(kernel.declarations[buffer].loops) :]
        if all(use.site.on_gpu for use in uses):
            if buffer.scope == "global" or not any(map(is_hardware_thread, shared)):
                continue
        elif shared and shared[0].kind is ir.LoopKind.PARALLEL:
            homes[buffer] = shared[0].var
        else:
            continue
        box = _least_box(kernel, uses, shared)
        fresh[buffer] = replace(buffer, shape=tuple(dimension.size for dimension in box))
        for at, use in enumerate(uses):
            indices[use.node] = tuple(dimension.indices[at] for dimension in box)
    return _rebuilt(function, fresh, indices, homes)


def _is_cache(kernel: Kernel, buffer: ir.Buffer, uses: Sequence[Access]) -> bool:
    site = kernel.declarations.get(buffer)
    return (
        site is not None
        and isinstance(site.stmt, ir.Declare)
        and site.stmt.contents is None
        and buffer.origin is ir.Origin.ALLOCATED
        and buffer.shape is not None
        and buffer.strides is None
        and buffer not in kernel.survey.escaped
        and all(
            use.buffer is buffer and use.lanes == 1 and len(use.node.indices) == len(buffer.shape)
            for use in uses
        )
    )


def _common_loops(uses: Sequence[Access]) -> list[ir.For]:
    loops = []
    for level in zip(*(use.site.loops for use in uses), strict=False):
        if len(set(level)) > 1:
            break
        loops.append(level[0])
    return loops


def _least_box(kernel: Kernel, uses: Sequence[Access], shared: list[ir.For]) -> list[_Dimension]:
    """The box under as many of the `shared` loops as no value is carried across."""
    per_thread = not uses[0].storage.scope.startswith("shared")
    threads: dict[str, ir.Var] = {}
    fixed: dict[ir.Var, ir.Var] = {}  # Loops with one tag are one thread.
    for loop in (loop for use in uses for loop in use.site.loops):
        if is_hardware_thread(loop) and (per_thread or not is_gpu_thread(loop)):
            fixed[loop.var] = threads.setdefault(loop.thread, loop.var)
    box = _box(kernel, uses, fixed)
    for loop in shared:
        if is_hardware_thread(loop) or build.int_value(extent(loop)) == 1:
            continue
        fixed[loop.var] = loop.var
        smaller = _box(kernel, uses, fixed)
        refilled = all(d.filled for d in smaller) and _stores_every_step(kernel, uses[0], loop)
        if not refilled and loop.kind is not ir.LoopKind.PARALLEL:
            break
        box = smaller
    return box


def _stores_every_step(kernel: Kernel, first: Access, loop: ir.For) -> bool:
    """Whether `first` is a store that no step of the loop skips, but for a tile's tail."""
    for guard in first.site.guards:
        for part in build.conjuncts(kernel.expand(guard.condition)):
            is_tail = (
                isinstance(part, ir.Binary)
                and part.op in (ir.Op.LT, ir.Op.LE)
                and not mentions(part.right, [loop.var])
                and len(trees.variables(part.left)) > 1
            )
            if mentions(part, [loop.var]) and not is_tail:
                return False
    return first.is_store


def _box(kernel: Kernel, uses: Sequence[Access], fixed: dict[ir.Var, ir.Var]) -> list[_Dimension]:
    shape = uses[0].storage.shape or ()
    return [_dimension(kernel, uses, axis, size, fixed) for axis, size in enumerate(shape)]


def _dimension(
    kernel: Kernel, uses: Sequence[Access], axis: int, size: ir.Expr, fixed: dict[ir.Var, ir.Var]
) -> _Dimension:
    """Drop the terms that are `fixed` and the same in every access, and bound the rest."""
    whole = _Dimension(size, [use.node.indices[axis] for use in uses])
    if any(reads_memory(index) for index in whole.indices):
        return whole
    forms = [use.facts.linear(index) for use, index in zip(uses, whole.indices, strict=True)]

    def fixed_term(atom: ir.Expr, scale: int) -> object:
        varies = any(v not in fixed and v in kernel.survey.binders for v in trees.variables(atom))
        return None if varies else (trees.key(trees.substitute(atom, fixed)), scale)

    common = set.intersection(*({fixed_term(*term) for term in form.terms} for form in forms))
    common.discard(None)
    rests = [[term for term in form.terms if fixed_term(*term) not in common] for form in forms]
    scales = [scale for rest in rests for _, scale in rest]
    step = math.gcd(*scales, *(form.constant - forms[0].constant for form in forms)) or 1
    sums = [build.total(build.mul(atom, scale // step) for atom, scale in rest) for rest in rests]
    starts = [form.constant // step for form in forms]
    spans = [
        [bound + start for bound in use.facts.bounds(total)]
        for use, total, start in zip(uses, sums, starts, strict=True)
    ]
    low, high = min(span[0] for span in spans), max(span[1] for span in spans)
    filled = spans[0] == [low, high]
    if not 0 <= high - low < (build.int_value(size) or _UNBOUNDED):
        return replace(whole, filled=filled)
    moved = [build.add(total, start - low) for total, start in zip(sums, starts, strict=True)]
    tidy = [use.facts.simplify(index) for use, index in zip(uses, moved, strict=True)]
    return _Dimension(build.const(high - low + 1), tidy, filled)


def _rebuilt(
    function: ir.Function,
    fresh: dict[ir.Buffer, ir.Buffer],
    indices: dict[ir.Node, tuple[ir.Expr, ...]],
    homes: dict[ir.Buffer, ir.Var],
) -> ir.Function:
    def rebuild(node: ir.Node) -> trees.Replacement:
        if isinstance(node, ir.Declare) and node.buffer in fresh:
            return () if node.buffer in homes else replace(node, buffer=fresh[node.buffer])
        if isinstance(node, ir.Load | ir.Store) and node in indices:
            node = replace(node, buffer=fresh[node.buffer], indices=indices[node])
        node = trees.with_children(node, [rebuild(child) for child in trees.children(node)])
        if isinstance(node, ir.For):
            own = [ir.Declare(fresh[buffer]) for buffer, var in homes.items() if var is node.var]
            return replace(node, body=(*own, *node.body))
        return node

    rebuilt = rebuild(function) if fresh else function
    assert isinstance(rebuilt, ir.Function)
    return rebuilt

"""Wide loads into a thread's registers, and wide stores out of them.

Only copies are vectorized. A GPU computes lane by lane, so arithmetic is in unrolled loops.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tirlint import ir
from tirlint.analysis.gpu.warps import WIDEST_ACCESS_BYTES
from tirlint.arith import Facts
from tirlint.ir import Expr, LoopKind, Op, build, trees
from tirlint.ir.expressions import operands
from tirlint.optimizer import indexes, staging
from tirlint.optimizer.lift.padding import padded
from tirlint.optimizer.schedule import Group, Loop, Nest, Schedule, loops
from tirlint.optimizer.stages import Axes, Axis, Stage, facts_of, position, used_by

NARROWEST_BYTES = 4
MAX_HELD = 128
"""The values that a thread loads at once. Each may take a register."""


def unrolled(stage: Stage) -> Nest:
    return Nest(stage, loops(stage.reduced + stage.spatial, LoopKind.UNROLLED))


def copied(copy: Stage, lane: Axis) -> Nest:
    """In vectors if that can be, and otherwise unrolled."""
    if (wide := in_vectors(copy, lane)) is None:
        return unrolled(copy)
    others = loops((axis for axis in wide.spatial if axis is not lane), LoopKind.UNROLLED)
    return Nest(wide, (*others, Loop(lane, LoopKind.VECTORIZED)))


def in_vectors(copy: Stage, lane: Axis) -> Stage | None:
    """The copy with no test on the lane, if all lanes agree, and are adjacent and aligned."""
    size = lane.size * copy.cell.dtype.bytes
    if (
        lane.size == 1
        or not NARROWEST_BYTES <= size <= WIDEST_ACCESS_BYTES
        or not _is_fetch(copy.value)
    ):
        return None
    dtype = copy.cell.dtype
    if padded(copy.value) and dtype.is_integer and dtype.bits < 32 and size > NARROWEST_BYTES:
        return None  # TVM's CUDA for a longer vector of such constants does not compile.
    facts = _with_naturals(copy)
    copy = copy.mapped(lambda expr: indexes.simplified(expr, facts))
    tests = [x for x in indexes.comparisons_in(*copy.expressions) if used_by(x, [lane])]
    if not all(_is_aligned(x, lane) for x in (copy.cell, *copy.loads)):
        return None
    if not all(_is_uniform(test, lane) for test in tests):
        return None
    return copy.substituted(dict(zip(tests, staging.at_first(tests, [lane]), strict=True)))


def _with_naturals(stage: Stage) -> Facts:
    """Any other variable is a size, or belongs to a loop from zero."""
    facts, own = facts_of(stage.axes), {axis.var for axis in stage.axes}
    for var in trees.variables(*stage.expressions):
        if var not in own and var.dtype.is_index:
            facts = facts.assuming(build.le(0, var))
    return facts


def _is_aligned(access: ir.Load, lane: Axis) -> bool:
    storage, index = access.buffer.storage, build.flat_index(access.buffer, access.indices)
    if index is None or "align" in dict(storage.alignment) or storage.dtype == ir.BOOL:
        return False
    form = indexes.linear(index)
    rest = form.split([lane.var])[1]
    return form.stride(lane.var) == 1 and rest.gcd % lane.size == rest.constant % lane.size == 0


def _is_uniform(test: Expr, lane: Axis) -> bool:
    if (form := indexes.shortfall(test)) is None or (step := form.stride(lane.var)) not in (1, -1):
        return False
    rest = form.split([lane.var])[1]
    return rest.gcd % lane.size == (rest.constant + (step == -1)) % lane.size == 0


def _is_fetch(expr: Expr) -> bool:
    while arms := padded(expr):
        expr = arms[1]
    return type(expr) is ir.Load


def fetches(*roots: Expr) -> list[Expr]:
    """The loads that are made whatever the data, each with its padding, and each once."""

    def found(expr: Expr) -> Iterator[Expr]:
        if _is_fetch(expr):
            yield expr
        else:
            is_lazy = type(expr) is ir.Select or (
                type(expr) is ir.Binary and expr.op in (Op.AND, Op.OR)
            )
            for operand in operands(expr)[: 1 if is_lazy else None]:
                yield from found(operand)

    return list({trees.key(x): x for root in roots for x in found(root)}.values())


def replaced(stage: Stage, fetch: Expr, cell: Expr) -> Stage:
    """With the cell wherever a value has this fetch."""
    alike = (
        x for x in trees.walk(*stage.values) if type(x) is type(fetch) and trees.same(x, fetch)
    )
    return replace(stage.substituted(dict.fromkeys(alike, cell)), cell=stage.cell)


def register_for(fetch: Expr, layout: Axes) -> ir.Load:
    name = next(trees.find(ir.Load, fetch)).buffer.storage.name
    return staging.scratch(f"{name}_local", fetch.dtype, layout, "local")


def lanes_along(axis: Axis, most: int, roots: Sequence[Expr]) -> int:
    """As many as keep each of the roots' fetches along the axis one whole, aligned vector."""
    moving = [fetch for fetch in fetches(*roots) if used_by(fetch, [axis])]
    lanes = WIDEST_ACCESS_BYTES // max(
        (fetch.dtype.bytes for fetch in moving), default=WIDEST_ACCESS_BYTES
    )
    while lanes > 1:
        outer, lane = axis.resized(axis.size // lanes), axis.resized(lanes)
        values = {axis.var: position((outer, lane))}
        copies = (
            Stage.pointwise((lane,), register_for(x, (lane,)), indexes.substituted(x, values))
            for x in moving
        )
        is_whole = axis.least % lanes == 0 and lanes <= min(most, MAX_HELD // max(len(moving), 1))
        if is_whole and all(in_vectors(copy, lane) for copy in copies):
            break
        lanes //= 2
    return lanes


def after(copies: Sequence[Nest], *parts: Schedule) -> Group:
    return Group((), (*copies, *parts), tuple(copy.stage.output for copy in copies))


def loaded(stage: Stage, roots: Sequence[Expr], lane: Axis) -> tuple[Stage, list[Nest]]:
    """The stage reading from registers what it can load in vectors, and the copies that do so."""
    copies = []
    for fetch in fetches(*roots):
        axes = used_by(fetch, (*(x for x in stage.axes if x is not lane), lane))
        others = [axis for axis in stage.axes if axis not in axes]
        cell = register_for(fetch, axes)
        copy = Stage.pointwise(axes, cell, fetch, staging.at_first(stage.domain, others))
        if lane in axes and in_vectors(copy, lane):
            stage = replaced(stage, fetch, cell)
            copies.append(copied(copy, lane))
    return stage, copies


def stored(stage: Stage, lane: Axis) -> Group:
    """A thread's pointwise stage, one vector after another."""
    outer = tuple(axis for axis in stage.spatial if axis is not lane)
    stage = stage.inside(outer)
    if in_vectors(stage, lane):
        return Group(loops(outer, LoopKind.UNROLLED), (copied(stage, lane),))
    stage, copies = loaded(stage, [stage.value], lane)
    cell = staging.scratch("result", stage.cell.dtype, [lane], "local")
    store = Stage.pointwise(stage.spatial, stage.cell, cell, stage.domain)
    if in_vectors(store, lane):
        group = after([*copies, unrolled(replace(stage, cell=cell))], copied(store, lane))
    else:
        group = after(copies, unrolled(stage))
    return replace(group, loops=loops(outer, LoopKind.UNROLLED))

"""The panel schedule, stage by stage, for a full block and for the last along each side.

The panel holds the right factor, the tiles add a block of terms to `sums`, and the blocks of
terms follow each other in order. So at the end `sums` holds each total.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product as combinations

from tirlint import ir
from tirlint.ir import Body, Expr, Op, build, trees
from tirlint.ir.expressions import within
from tirlint.optimizer.blocking import Blocks, Panels
from tirlint.optimizer.computation import Axes, Computation, running_total, volume
from tirlint.optimizer.legality.cells import cells_of
from tirlint.optimizer.legality.factors import prove_factors, term_of
from tirlint.optimizer.legality.stages import Stored, prove_stage
from tirlint.optimizer.legality.values import GuardedBox, Ranges, ranges_of, require, unproved
from tirlint.optimizer.legality.writes import FORM, LoopContext, declared, stages_in, writes_of
from tirlint.optimizer.nests import elements


def prove_panels(computation: Computation, plan: Panels, body: Body) -> None:
    product, (packed, panel, sums) = plan.product, plan.scratch
    spatial = product.batch + plan.rows.axes + plan.columns.axes
    require(sorted(map(id, spatial)) == sorted(map(id, computation.spatial)), FORM)
    prove_factors(computation, product, plan.depth.axes)
    names: dict[ir.Var, ir.Var] = {}
    shared, body = declared(_unscoped(body))
    filled = {}
    if packed and shared == [packed.buffer] and len(body) == 3:
        axes = plan.rows.axes + plan.depth.axes
        filled[packed.buffer] = _packed(
            packed, product.left, axes, stages_in(body[:2], 2), LoopContext()
        )
        body, shared = body[2:], []
    outer = product.batch + plan.columns.outer + plan.rows.outer
    require(not shared or volume(outer) == 1, FORM)
    own, block = declared(_inside(body, outer, names, may_fork=True))
    needed = [load.buffer for load in (panel, sums, packed) if load and load.buffer not in filled]
    require(shared + own == needed, FORM)
    *starting, summing, finishing = stages_in(block, 4)
    *packing, tiles = stages_in(_inside(summing, plan.depth.outer, names, may_fork=False), 5)
    for case in _cases(plan, outer + plan.depth.outer, names):
        case.prove(computation, starting, packing, tiles, finishing, dict(filled))


def _unscoped(body: Body) -> Body:
    match body:
        case (ir.For(_, ir.Const(0), ir.Const(1), inside, ir.LoopKind.SERIAL, step=None),):
            return inside
    return body


def _inside(body: Body, axes: Axes, names: dict[ir.Var, ir.Var], *, may_fork: bool) -> Body:
    """The body of one loop for each axis that has several values."""
    for axis in (axis for axis in axes if axis.extent > 1):
        match body:
            case (ir.For(var, ir.Const(0), ir.Const(axis.extent), body, kind, step=None),):
                forks = kind is ir.LoopKind.PARALLEL
                require(kind is ir.LoopKind.SERIAL or (forks and may_fork), FORM)
                names[var] = axis.var
            case _:
                raise unproved("the new loops run over each block once")
    return body


def _packed(at: ir.Load, value: Expr, axes: Axes, stages: list[Body], context: LoopContext) -> int:
    """The cells that hold anything, after one stage of constants and one that copies."""
    filling, copying = stages
    cells = 0
    for write in writes_of(filling, context):
        require(write.buffer is at.buffer and isinstance(write.value, ir.Const), FORM)
        require(not write.parallel, FORM)
        cells |= cells_of(write.cell, write.ranges, elements(at.buffer))
    copy = Computation.pointwise(axes, at.buffer, at.indices[0], value)
    stored = prove_stage(copy, copying, context, scratch=True)
    require(isinstance(value, ir.Const) or not stored.spare, "only the block is packed")
    return cells | stored.cells


def _cases(plan: Panels, around: Axes, names: dict[ir.Var, ir.Var]) -> Iterator[_Case]:
    sides = plan.rows, plan.columns, plan.depth
    for case in combinations(*map(_sizes, sides)):
        ranges = ranges_of(around)
        ranges |= {side.number.var: numbers for side, (numbers, _) in zip(sides, case, strict=True)}
        fixed = {var: build.const(values[0]) for var, values in ranges.items() if len(values) == 1}
        context = LoopContext(
            {var: values for var, values in ranges.items() if var not in fixed},
            {name: fixed.get(var, var) for name, var in names.items()},
        )
        cut = {v: trees.substitute(x, fixed) for side in sides for v, x in side.values.items()}
        yield _Case(plan, context, fixed | cut, *(inner for _, inner in case))


def _sizes(blocks: Blocks) -> list[tuple[range, Axes]]:
    """The numbers of the full blocks, then of a shorter one, each with the axes inside."""
    full, left_over = divmod(blocks.axes[blocks.cut].extent, blocks.chunk)
    require(blocks.number.extent == full + bool(left_over), FORM)
    first, *rest = blocks.inner
    sizes = (range(full), blocks.chunk), (range(full, blocks.number.extent), left_over)
    return [(numbers, (replace(first, extent=n), *rest)) for numbers, n in sizes if numbers]


@dataclass(frozen=True, slots=True)
class _Case:
    """Blocks of one size."""

    plan: Panels
    context: LoopContext
    values: dict[ir.Var, Expr]
    rows: Axes
    columns: Axes
    depth: Axes

    def prove(
        self,
        whole: Computation,
        starting: list[Body],
        packing: list[Body],
        tiles: Body,
        finishing: Body,
        filled: dict[ir.Buffer, int],
    ) -> None:
        plan, context, computation = self.plan, self.context, whole.substituted(self.values)
        packed, panel, sums = plan.scratch
        left = trees.substitute(plan.product.left, self.values)
        right = trees.substitute(plan.product.right, self.values)
        if packed is None or packed.buffer in filled:
            require(not any(packing[:2]), FORM)
        else:
            axes = self.rows + self.depth
            filled[packed.buffer] = _packed(packed, left, axes, packing[:2], context)
        axes = self.depth + self.columns
        filled[panel.buffer] = _packed(panel, right, axes, packing[2:], context)
        # An integer sum wraps, so it may start from zero and take in its start at the end.
        outputs, is_float = self.rows + self.columns, sums.dtype.is_float
        start = computation.start if is_float else build.const(0, sums.dtype)
        if any(starting):
            filled[sums.buffer], start = _packed(sums, start, outputs, starting, context), sums
        else:
            require(volume(plan.depth.outer) == 1, "each block of terms adds to the one before")
        total = running_total(sums.dtype)
        term = term_of(plan.product, trees.substitute(packed or left, self.values), panel)
        step = ir.Binary(Op.ADD, total, term, sums.dtype)
        block = Computation(
            outputs, self.depth, sums.buffer, sums.indices[0], total, start, step, total
        )
        self._prove_loads(prove_stage(block, tiles, context, scratch=True), filled)
        total = build.cast(sums, computation.total.dtype)
        total = total if is_float else build.add(computation.start, total)
        result = computation.given(computation.result, total)
        finish = Computation.pointwise(outputs, computation.output, computation.cell, result)
        prove_stage(finish, finishing, context)

    def _prove_loads(self, tiles: Stored, filled: dict[ir.Buffer, int]) -> None:
        """Even for spare rows and columns, a tile loads only what is there."""
        seen = set()
        for write in tiles.writes:
            chain, ranges = write.chain, {**self.context.ranges, **write.ranges}
            for loop in chain.loops if chain else ():
                if (stop := build.int_value(loop.stop)) is None:
                    raise unproved(FORM)
                ranges[loop.var] = range(stop)
            roots = (chain.start, chain.step) if chain else (write.value,)
            for load in trees.find(ir.Load, *roots):
                if (key := (load, *ranges.items())) not in seen:
                    seen.add(key)
                    _prove_load(load, ranges, filled)


def _prove_load(load: ir.Load, ranges: Ranges, filled: dict[ir.Buffer, int]) -> None:
    (index,), size = load.indices, elements(load.buffer)
    if load.buffer in filled:
        cells = cells_of(index, ranges, size)
        require(cells & filled[load.buffer] == cells, "scratch is stored before it is read")
    else:
        inside = build.all_of(within(index, size))
        require(GuardedBox(ranges).implies(inside), "each subscript is in bounds")

"""The direct schedule: vectors along one axis, each reduced in a register of its own.

It serves pools, stencils and depthwise convolutions, where no loaded value is shared by many
outputs, and it makes every copy that the panel schedule needs.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tirlint import ir
from tirlint.ir import Body, Expr, build, trees
from tirlint.ir.expressions import operands
from tirlint.optimizer import indexes, nests, padding
from tirlint.optimizer.axes import merged
from tirlint.optimizer.computation import Axes, Axis, Computation, facts_of, volume
from tirlint.optimizer.nests import Loop
from tirlint.targets import Target

MAX_SEGMENTS = 9
LOOP_CYCLES = 1.0


@dataclass(frozen=True, slots=True)
class Stretch:
    """A range of the vector axis. If it is `uniform`, no condition changes along it."""

    values: range
    lanes: int
    uniform: bool
    overlap: bool  # Whether a point may be stored twice.

    @property
    def vectors(self) -> int:
        return len(self.values) // self.lanes + len(self.tail())

    def tail(self) -> list[tuple[int, int]]:
        """The start and the lanes of each vector that covers what whole vectors leave over."""
        stop, rest = self.values.stop, len(self.values) % self.lanes
        vectors: list[tuple[int, int]] = []
        while rest:
            lanes = 1 << (rest - 1).bit_length()
            if self.overlap and lanes <= len(self.values):
                return [*vectors, (stop - lanes, lanes)]
            vectors.append((stop - rest, lanes := 1 << rest.bit_length() - 1))
            rest -= lanes
        return vectors


@dataclass(frozen=True, slots=True)
class Sweep:
    computation: Computation
    around: Axes  # The enclosing loops whose variables it uses.
    axis: Axis
    stretches: tuple[Stretch, ...]
    accumulators: int
    cycles: float

    @property
    def lanes(self) -> int:
        return max(min(s.lanes, 1 << len(s.values).bit_length() - 1) for s in self.stretches)


def plan_sweep(
    computation: Computation, target: Target, around: Axes = (), *, overlap: bool = False
) -> Sweep:
    """`overlap` lets the last vector of a run store some of the one before it again."""
    computation = merged(computation, around)
    axes = computation.spatial or (Axis.named("only", 1),)
    plans = [_along(axis, computation, target, around, overlap) for axis in reversed(axes)]
    return min(plans, key=lambda plan: plan.cycles)


def _along(
    axis: Axis, computation: Computation, target: Target, around: Axes, overlap: bool
) -> Sweep:
    values = computation.expressions[1:]
    others = [other for other in around + computation.axes if other is not axis]
    ranges = padding.segments(axis, values, others)
    if ranges is None:
        parts = [(range(axis.extent), False)]
    elif len(ranges) > MAX_SEGMENTS:
        middle = max(ranges, key=len)
        sides = range(middle.start), range(middle.stop, axis.extent)
        parts = [(sides[0], False), (middle, True), (sides[1], False)]
    else:
        parts = [(part, True) for part in ranges]
    inside = [padding.on_segment(value, axis, range(1)) for value in values]
    loads = [_strides(value, axis) for value in inside]
    stored = indexes.stride(computation.cell, axis.var)
    if computation.is_pointwise:  # A compiler interleaves and gathers better than lanes do.
        suits = stored == 1 and set(loads[0] + loads[2]) <= {0, 1}
    else:
        suits = all(step is not None and abs(step) <= 4 for step in loads[1])
    lanes = 1
    if suits and all(nests.can_vectorize(value, axis.var) for value in inside):
        lanes = max(1, target.vector_bytes // _widest(values))
    stretches = tuple(
        Stretch(part, lanes if same else 1, same, overlap) for part, same in parts if part
    )
    once, repeated = [stored, *loads[0], *loads[2]], loads[1]
    taps = volume(computation.reduced)
    work = _arithmetic(computation.step, target)
    row = sum(
        _cycles(s, once) + taps * (_cycles(s, repeated) + work * s.vectors) + LOOP_CYCLES
        for s in stretches
    )
    cycles = row * volume(computation.spatial) / axis.extent
    accumulators = 1 if computation.is_pointwise else target.latency * min(target.pipes, 2)
    return Sweep(computation, around, axis, stretches, accumulators, cycles)


def _strides(value: Expr, axis: Axis) -> list[int | None]:
    return [indexes.stride(load.indices[0], axis.var) for load in trees.find(ir.Load, value)]


def _widest(values: Sequence[Expr]) -> int:
    """The size of the widest data, leaving indexes aside."""
    stack, widest = list(values), 1
    while stack:
        expr = stack.pop()
        widest = max(widest, expr.dtype.bytes)
        if not isinstance(expr, ir.Load):
            stack += [part for part in operands(expr) if part.dtype != ir.BOOL]
    return widest


def _arithmetic(step: Expr, target: Target) -> float:
    """The cycles of one step beyond its loads. x86 multiplies bytes by unpacking them."""
    multiplies = [b for b in trees.find(ir.Binary, step) if b.op is ir.Op.MUL and b.dtype.bits == 8]
    casts = list(trees.find(ir.Cast, step))
    return 0.3 * len(casts) + (0 if target.is_arm else 2 * len(multiplies))


def _cycles(stretch: Stretch, strides: Sequence[int | None]) -> float:
    """Two accesses a cycle; lane by lane if they are apart, and slower if by a cache line."""
    points, vectors = len(stretch.values), stretch.vectors
    apart = [step for step in strides if step not in (0, 1)]
    slow = sum(1.0 if step is None or abs(step) >= 16 else 0.6 for step in apart)
    tests = 0 if stretch.uniform else points
    return 0.6 * vectors * (len(strides) - len(apart)) + slow * points + tests


def build_sweep(sweep: Sweep, *, parallel: bool = False) -> Body:
    computation = sweep.computation
    body = [stmt for part in sweep.stretches for stmt in _Stretcher(sweep, part).statements()]
    outer = [axis for axis in computation.spatial if axis is not sweep.axis]
    outer.sort(key=lambda axis: -abs(indexes.known_stride(computation.cell, axis.var)))
    return nests.nested(outer, body, parallel=parallel)


class _Stretcher:
    """Builds the statements for one stretch of the vector axis."""

    def __init__(self, sweep: Sweep, stretch: Stretch) -> None:
        self.sweep, self.stretch, self.var = sweep, stretch, sweep.axis.var
        whole = computation = sweep.computation
        self.facts = facts_of(sweep.around + whole.axes)
        if stretch.uniform:
            computation = whole.mapped(
                lambda expr: self._tidy(padding.on_segment(expr, sweep.axis, stretch.values))
            )
        useful = padding.useful(computation)
        if not stretch.uniform:
            useful = padding.Useful((), computation.step)
        self.computation = replace(computation, step=useful.step)
        self.loops, self.guards = _bounded(whole.reduced, useful.conditions)

    def _tidy(self, expr: Expr) -> Expr:
        return indexes.simplified(expr, self.facts)

    def statements(self) -> Body:
        values, lanes, group = self.stretch.values, self.stretch.lanes, self.sweep.accumulators
        if lanes == 1 and not self.stretch.uniform:
            group = 1
        vectors = len(values) // lanes
        # An even share for each group, so that the last is not too short to hide latency.
        group = next((n for n in range(group, group // 2, -1) if vectors % n == 0), group)
        groups = Axis.named(self.var.name, vectors // group)
        whole = [(start, lanes) for start in values[::lanes][:group]]
        rest = [(start, lanes) for start in values[::lanes][groups.extent * group : vectors]]
        body: Body = ()
        if groups.extent:
            body = nests.nested([groups], self._tile(build.mul(groups.var, group * lanes), whole))
        return body + self._tile(build.const(0), rest + self.stretch.tail())

    def _tile(self, base: Expr, vectors: list[tuple[int, int]]) -> Body:
        """The vectors with these offsets and lanes, reduced side by side."""
        widths = [lanes for _, lanes in vectors]
        computation, dtype = self.computation, self.computation.total.dtype
        declared: list[ir.Stmt] = []
        starts: list[ir.Stmt] = []
        steps: list[ir.Stmt] = []
        stores: list[ir.Stmt] = []
        registers: dict[int, ir.Buffer] = {}
        for at, (offset, lanes) in enumerate(vectors):
            here = build.add(base, offset)
            total = self._lanes(computation.start, here, lanes, computation.total)
            if not computation.is_pointwise:
                if lanes not in registers:
                    wide, count = dtype.with_lanes(lanes), widths.count(lanes)
                    registers[lanes] = build.scratch("acc", wide, count)
                    declared.append(ir.Declare(registers[lanes]))
                slot = (build.const(widths[:at].count(lanes)),)
                starts.append(ir.Store(registers[lanes], slot, total))
                total = build.load(registers[lanes], slot)
                step = self._lanes(computation.step, here, lanes, total)
                steps.append(ir.Store(registers[lanes], slot, step))
            stores.append(self._store(here, lanes, total))
        if steps and self.guards:
            steps = [ir.If(build.all_of(self.guards), tuple(steps))]
        return (
            *declared,
            *starts,
            *(nests.reduction(self.loops, steps) if steps else ()),
            *stores,
        )

    def _lanes(self, expr: Expr, here: Expr, lanes: int, total: Expr) -> Expr:
        wide = nests.vectorized(expr, self.var, lanes, (self.computation.total, total))
        return trees.substitute(wide, {self.var: here})

    def _store(self, here: Expr, lanes: int, total: Expr) -> ir.Store:
        computation = self.computation
        step = indexes.known_stride(computation.cell, self.var)
        cell = nests.run(trees.substitute(computation.cell, {self.var: here}), lanes, step)
        value = self._lanes(computation.result, here, lanes, total)
        return ir.Store(computation.output, (cell,), value)


def _bounded(axes: Axes, conditions: Sequence[Expr]) -> tuple[tuple[Loop, ...], tuple[Expr, ...]]:
    """The reduced loops with the conditions as their bounds, and the conditions left over."""
    loops, guards = {axis.var: Loop.over(axis) for axis in axes}, []
    for test in conditions:
        var = next((var for var in reversed(loops) if var in trees.variables(test)), None)
        # TVM miscompiles a loop whose bounds use another that does not start at zero.
        alone = len(loops.keys() & trees.variables(test).keys()) == 1
        if var is None or not alone or not (bound := indexes.bound_on(test, var)):
            guards.append(test)
        elif bound[0]:
            loops[var] = replace(loops[var], start=build.maximum(loops[var].start, bound[1]))
        else:
            loops[var] = replace(loops[var], stop=build.minimum(loops[var].stop, bound[1]))
    return tuple(loops.values()), tuple(guards)

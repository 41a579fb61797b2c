"""A schedule's cycles on paper, to choose between the few that a recipe proposes."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile

from tirlint import ir
from tirlint.arith.counting import count
from tirlint.ir import Expr, LoopKind, Op, trees
from tirlint.ir.expressions import operands
from tirlint.optimizer import indexes
from tirlint.optimizer.lift.padding import useful
from tirlint.optimizer.schedule import Group, Loops, Nest, Plan, Schedule
from tirlint.optimizer.stages import TYPICAL_SIZE, Axis, Stage, stride, used_by, volume
from tirlint.targets import Target

LOAD, STORE = 0.5, 1.0
"""Cores of the last ten years load two vectors a cycle, and store one."""

LANE = 0.8
"""To move one lane between memory and a vector."""

FAR = 5
"""To load a vector from a new page or cache set in each step of a long sum."""

PAGE_BYTES = 4096

DIVISION, POLYNOMIAL, LIBRARY_CALL = 6, 12, 15


@dataclass(frozen=True, slots=True)
class Context:
    """What a recipe knows besides its stages."""

    target: Target
    fast_math: bool = False
    constants: frozenset[ir.Buffer] = frozenset()  # What is made from these alone costs nothing.

    def is_constant(self, *exprs: Expr) -> bool:
        return all(x.buffer.storage in self.constants for x in trees.find(ir.Load, *exprs))

    def cheapest(self, plans: Iterable[Plan]) -> Plan:
        return min(plans, key=lambda plan: self.cycles(plan.schedule))

    def cycles(self, schedule: Schedule, around: Loops = ()) -> float:
        """For all iterations of the loops `around` it."""
        loops = around + schedule.loops
        if isinstance(schedule, Group):
            return sum(self.cycles(part, loops) for part in schedule.parts)
        stage = schedule.stage
        if stage.loads and self.is_constant(*stage.values) and not around:
            return 0
        passes = volume(
            x.axis for x in loops if x.kind not in (LoopKind.UNROLLED, LoopKind.VECTORIZED)
        )
        return passes * _share(stage, loops) * _Tile(schedule, self).cycles()


def _share(stage: Stage, loops: Loops) -> float:
    """Of the iterations, those past the tails and the padding. A vector counts whole."""
    lanes = [loop.axis for loop in loops if loop.kind is LoopKind.VECTORIZED]
    skipped = (test for test in useful(stage) if not used_by(test, lanes))
    tests = indexes.undecided([*stage.domain, *stage.when, *skipped])
    sizes = {x.axis.var: 1 if x.axis in lanes else x.axis.size for x in loops}
    typical = dict.fromkeys(trees.variables(*(loop.axis.stop for loop in loops)), TYPICAL_SIZE)
    box = {var: (0, size - 1) for var, size in sizes.items()}
    box |= {var: (size, size) for var, size in typical.items()}
    own = [test for test in tests if trees.variables(test).keys() <= box.keys()]
    return count(box, own)[0] / count(box, ())[0]


class _Tile:
    """One pass through the unrolled and vectorized loops of a nest."""

    def __init__(self, nest: Nest, context: Context) -> None:
        self.stage, self.context = nest.stage, context

        def marked(*kinds: LoopKind) -> list[Axis]:
            return [loop.axis for loop in nest.loops if loop.kind in kinds]

        self.unrolled, self.vector = marked(LoopKind.UNROLLED), marked(LoopKind.VECTORIZED)
        self.serial = marked(LoopKind.SERIAL)
        self.steps = [x for x in self.serial if x in self.stage.reduced]
        self.is_dot_product = bool(self.vector) and nest.loops[-1].kind is LoopKind.UNROLLED
        self.memory = self.arithmetic = 0.0
        self.seen: set[object] = set()

    def cycles(self) -> float:
        stage, target = self.stage, self.context.target
        if stage.is_pointwise:
            self._count(stage.value)
            self.memory += self._access(stage.cell, STORE) * volume(self.unrolled)
            chain = 0
        else:
            self._count(stage.step)
            chain = target.latency * volume(x for x in self.unrolled if x in stage.reduced)
        if self.is_dot_product:
            self.memory, self.arithmetic, chain = 0, volume(self.unrolled) / 4, target.latency
        times = self.memory, self.arithmetic / target.pipes, chain
        return max(times) + 0.1 * sum(times[:2]) + 0.25

    def _count(self, expr: Expr) -> None:
        if indexes.is_index(expr) or (key := trees.key(expr)) in self.seen:
            return
        self.seen.add(key)
        carries = trees.mentions(expr, [self.stage.total])
        copies: float = volume(self.unrolled if carries else used_by(expr, self.unrolled))
        if not carries:  # A compiler moves it out of the innermost loops that do not change it.
            copies /= volume(takewhile(lambda x: not used_by(expr, [x]), reversed(self.serial)))
        lanes = volume(self.vector if carries else used_by(expr, self.vector))
        parts = operands(expr)
        match expr:
            case ir.Load():
                is_register = expr.buffer.scope == "local"
                self.memory += 0 if is_register else copies * self._access(expr, LOAD)
            case ir.Binary(Op.ADD, _, ir.Binary(Op.MUL) as product) if expr.dtype.is_float:
                self.arithmetic += copies
                parts = [parts[0], *operands(product)]
            case ir.Select(condition) if indexes.is_index(condition):
                self.arithmetic += copies * len(used_by(condition, self.vector))
            case ir.Call(_, args) if args:
                self.arithmetic += copies * (
                    POLYNOMIAL if self.context.fast_math else LIBRARY_CALL * lanes
                )
            case ir.Binary(Op.DIV):
                self.arithmetic += copies * DIVISION
            case ir.Binary(Op.MUL) if expr.dtype.bits == 8 and not self.context.target.is_arm:
                self.arithmetic += copies * DIVISION  # x86 widens the bytes, and packs them again.
            case ir.Binary() | ir.Cast() | ir.Select():
                self.arithmetic += copies
        for part in parts:
            self._count(part)

    def _access(self, cell: ir.Load, plain: float) -> float:
        step = stride(cell, self.vector[0]) if self.vector else 0
        if step in (0, 1):
            return FAR * (1 if step else 0.5) if self._is_far(cell) else plain
        if plain == LOAD and step in (-1, 2):
            return 3 * LOAD
        shares_a_set = plain == STORE and step and step * cell.dtype.bytes % PAGE_BYTES == 0
        return volume(self.vector) * (FAR if shares_a_set else LANE * plain / LOAD)

    def _is_far(self, cell: ir.Load) -> bool:
        axis = max(self.steps, key=lambda axis: axis.size, default=None)
        if axis is None or axis.size <= 16 or cell.buffer.origin is ir.Origin.ALLOCATED:
            return False
        return abs(stride(cell, axis) or 0) * cell.dtype.bytes > 512

"""What rescheduling leaves to the kind of processor."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Site
from tirlint.ir import Body, LoopKind
from tirlint.optimizer import cpu, gpu
from tirlint.optimizer.finish import finished
from tirlint.optimizer.finish.padding import Harmless, without_padding
from tirlint.optimizer.gpu import host
from tirlint.optimizer.indexes import divisions_in
from tirlint.optimizer.layouts import FlatBuffers
from tirlint.optimizer.lift.axes import merged
from tirlint.optimizer.rows import Rows, in_rows
from tirlint.optimizer.runs import Run
from tirlint.optimizer.schedule import Group, Plan, nests_in
from tirlint.optimizer.stages import Stage
from tirlint.targets import cuda_named

Widened: TypeAlias = tuple[list[Stage], set[ir.Buffer]]


@dataclass(frozen=True, slots=True)
class CpuBackend:
    context: cpu.Context

    def in_strict_order(self) -> CpuBackend:
        return CpuBackend(replace(self.context, fast_math=False))

    def needs_schedule(self, stmt: ir.Stmt) -> bool:
        return isinstance(stmt, ir.For)

    def widened(self, stages: list[Stage], private: set[ir.Buffer]) -> Widened | None:
        return cpu.in_float32(stages, private) if self.context.fast_math else None

    def restated(self, stage: Stage) -> Stage:
        return cpu.restated(stage, self.context)

    def grouped(self, stages: Sequence[Stage]) -> Iterable[Rows]:
        return in_rows(stages)

    def planned(self, rows: Rows, local: Collection[ir.Buffer], flat: FlatBuffers) -> Plan:
        return cpu.planned(rows, local, flat, self.context)

    def gains(self, run: Run, schedule: Group) -> bool:
        """Even scalar float sums gain by running side by side. Compilers regroup integer ones."""
        kernel, nests = run.kernel, list(nests_in(schedule))
        vectors = any(loop.kind is LoopKind.VECTORIZED for nest in nests for loop in nest.loops)
        chains = any(nest.stage.reduced and nest.stage.total.dtype.is_float for nest in nests)
        accesses = (access for nest in run.nests for access in kernel.accesses_in(nest))
        old = (kernel.expand(index) for x in accesses for index in x.node.indices)
        new = (x for nest in nests for x in nest.stage.expressions)
        return vectors or chains or bool(divisions_in(*old) and not divisions_in(*new))

    def without_padding(self, rolled: Body, harmless: Harmless) -> Body:
        return without_padding(rolled, harmless)

    def finished(self, rolled: Body) -> Body:
        return finished(rolled, self.context)

    def as_it_was(self, body: Body) -> Body:
        return body

    def retargeted(self, old: Kernel, new: ir.Function, kept: Sequence[Site]) -> ir.Function:
        """`kept` has the outermost statements that `new` leaves as they were."""
        return new

    def assumptions(self, body: Body) -> Iterable[str]:
        return ()


@dataclass(frozen=True, slots=True)
class GpuBackend:
    """The host cannot reach a GPU's memory, so each statement needs a launch, gain or no gain."""

    context: gpu.Context

    def in_strict_order(self) -> GpuBackend:
        return GpuBackend(replace(self.context, fast_math=False))

    def needs_schedule(self, stmt: ir.Stmt) -> bool:
        return True

    def widened(self, stages: list[Stage], private: set[ir.Buffer]) -> Widened | None:
        return None

    def restated(self, stage: Stage) -> Stage:
        return stage

    def grouped(self, stages: Sequence[Stage]) -> Iterable[Rows]:
        return (Rows((), (stage,)) for stage in stages)

    def planned(self, rows: Rows, local: Collection[ir.Buffer], flat: FlatBuffers) -> Plan:
        return gpu.planned(merged(flat.flattened(rows.stages[0])), self.context)

    def gains(self, run: Run, schedule: Group) -> bool:
        return True

    def without_padding(self, rolled: Body, harmless: Harmless) -> Body:
        return rolled

    def finished(self, rolled: Body) -> Body:
        return gpu.finished(rolled)

    def as_it_was(self, body: Body) -> Body:
        return host.in_one_thread(body)

    def retargeted(self, old: Kernel, new: ir.Function, kept: Sequence[Site]) -> ir.Function:
        return host.retargeted(old, new, kept)

    def assumptions(self, body: Body) -> Iterable[str]:
        return host.assumptions(body)


Backend: TypeAlias = CpuBackend | GpuBackend


def backend_for(kernel: Kernel, constant: frozenset[ir.Buffer]) -> Backend:
    settings = kernel.settings
    if chip := cuda_named(settings.target):
        return GpuBackend(gpu.Context(chip.multiprocessors, settings.fast_math))
    target = replace(kernel.target, cores=settings.threads or kernel.target.cores)
    return CpuBackend(cpu.Context(target, settings.fast_math, constant))

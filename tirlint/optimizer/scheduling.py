"""Schedule one run's stages: fuse them, follow the recipes, lower, prove and finish."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial

from tirlint import ir
from tirlint.ir import Body, Expr, build, trees
from tirlint.optimizer.backends import Backend
from tirlint.optimizer.graph import fused
from tirlint.optimizer.layouts import FlatBuffers
from tirlint.optimizer.lift.axes import unscheduled
from tirlint.optimizer.lift.obstacles import refuse_shared_bfloat16
from tirlint.optimizer.lift.zeros import marked, unmarked
from tirlint.optimizer.lowering import lowered, unscheduled_body
from tirlint.optimizer.outcomes import NestOutcome, outcomes_of
from tirlint.optimizer.runs import ProofStep, Run, with_views
from tirlint.optimizer.schedule import Group, Plan
from tirlint.optimizer.stages import Stage, volume
from tirlint.transform.declined import Declined, require


@dataclass(frozen=True, slots=True)
class ScheduledRun:
    body: Body  # It can stand for the run's nests, where the last of them is.
    outcomes: tuple[NestOutcome, ...]
    assumptions: tuple[str, ...]  # Of the proofs.
    iterations: int  # Of the new stages.


@dataclass(frozen=True, slots=True)
class Scheduler:
    backend: Backend
    finite: frozenset[ir.Buffer]  # These start with no infinity and no NaN.
    strict_float: bool

    def normalized(self, stages: Sequence[Stage]) -> list[Stage]:
        """With nothing left of the old schedule, and without the zeros that may be skipped."""
        holes = not self.strict_float
        return [x for stage in stages for x in unscheduled(marked(stage, self.finite, holes=holes))]

    def scheduled(self, run: Run, stages: list[Stage], *, in_order: bool = False) -> ScheduledRun:
        """A schedule that reorders floats and is not proved gives way to one `in_order`."""
        backend = self.backend.in_strict_order() if in_order else self.backend
        graph, private, steps = self._graph(run, stages, backend)
        plans, schedule = _planned(graph, private, backend)
        require(len(graph) < len(stages) or backend.gains(run, schedule), "no axis suits vectors")
        rolled, has_terms = lowered(schedule), _has_terms(graph, private)
        steps.append(ProofStep(rolled, any(plan.reorders for plan in plans.values())))
        try:
            assumptions = run.proof_by(steps, has_terms)
        except Declined:
            if not (backend.context.fast_math and any(step.reassociate for step in steps)):
                raise
            return self.scheduled(run, stages, in_order=True)
        harmless = partial(run.harmless_guards, rolled, finite=self.finite)
        skipping = backend.without_padding(rolled, harmless)
        body = trees.clone(with_views(self.backend.finished(skipping)))  # With views of its own.
        if has_terms is not build.TRUE:
            body = (ir.If(has_terms, body, backend.as_it_was(run.body)),)
        outcomes = outcomes_of(plans, skips_padding=skipping != rolled)
        iterations = sum(volume(stage.axes) for stage in graph)
        return ScheduledRun(body, tuple(outcomes), tuple(assumptions), iterations)

    def _graph(
        self, run: Run, stages: list[Stage], backend: Backend
    ) -> tuple[list[Stage], set[ir.Buffer], list[ProofStep]]:
        """The stages to plan, the buffers that only they see, and the steps that lead to them."""
        private = {stage.output for stage in stages if stage.output.storage in run.private}
        refuse_shared_bfloat16(stages, private)
        stages = self.normalized(fused(stages, private))
        steps = [ProofStep(unscheduled_body(stages), finite=self.finite)]
        if widened := backend.widened(stages, private):
            stages, private = widened
            steps.append(ProofStep(unscheduled_body(stages), reassociate=True))
        restated = [backend.restated(stage) for stage in stages]
        graph = [marked(unmarked(stage), self.finite, holes=False) for stage in restated]
        if restated != stages:
            steps.append(ProofStep(unscheduled_body(graph), backend.context.fast_math))
        return graph, private, steps


def _planned(
    stages: list[Stage], private: set[ir.Buffer], backend: Backend
) -> tuple[dict[tuple[Stage, ...], Plan], Group]:
    """A plan for each group of stages, under those whose outputs last, and the whole."""
    flat, plans, scratch = FlatBuffers(), {}, dict[ir.Buffer, ir.Buffer]()
    groups = list(backend.grouped(stages))
    for rows in groups:
        others = [stage for other in groups if other is not rows for stage in other.stages]
        shared = {x.buffer for stage in others for x in (stage.cell, *stage.loads)}
        written = [stage.output for stage in rows.stages]
        local = {x for x in written if x in private and x not in shared and len(written) > 1}
        lasting = (x for x in written if x in private and x not in local and x not in scratch)
        scratch |= {buffer: flat.allocated(buffer) for buffer in lasting}
        plan = backend.planned(rows, local, flat)
        plans[tuple(stage for stage in rows.stages if stage.output not in local)] = plan
    return plans, Group((), tuple(x.schedule for x in plans.values()), tuple(scratch.values()))


def _has_terms(stages: Sequence[Stage], private: Collection[ir.Buffer]) -> Expr:
    """That no reduction is empty, unless nothing is stored then. TVM starts no empty one."""
    lasting = [stage for stage in stages if stage.output not in private]
    stops = {
        trees.key(x.stop): x.stop for stage in stages for x in stage.reduced if not x.is_static
    }
    return build.all_of(
        build.le(1, stop)
        for stop in stops.values()
        if not all(any(trees.same(x.stop, stop) for x in stage.spatial) for stage in lasting)
    )

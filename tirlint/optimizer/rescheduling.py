"""Reschedule a function: lift its nests, gather them into runs, and put in each run's schedule."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import NamedTuple, TypeVar

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Site
from tirlint.arith import sets
from tirlint.ir import trees
from tirlint.optimizer.backends import backend_for
from tirlint.optimizer.lift.dataflow import Names, lift
from tirlint.optimizer.lift.gain import require_no_loss
from tirlint.optimizer.lift.obstacles import (
    obstacle,
    outermost,
    refuse_obstacles,
    refuse_overflow,
)
from tirlint.optimizer.outcomes import NestOutcome, left_alone
from tirlint.optimizer.runs import Run
from tirlint.optimizer.scheduling import Scheduler
from tirlint.optimizer.stages import Stage
from tirlint.transform.cleanup import without_unused
from tirlint.transform.declined import Declined, require

T = TypeVar("T")

OPERATIONS = 4 * sets.OPERATIONS
"""For lifting one nest."""

MAX_RUN = 32
"""So many nests are fused and proved together at most, which keeps the time linear."""


class KnownParameters(NamedTuple):
    """The positions of the parameters that are so at every call."""

    constant: tuple[int, ...] = ()  # What is made from these alone is made apart, for a build.
    finite: tuple[int, ...] = ()  # These start with no infinity and no NaN.


NOTHING_KNOWN = KnownParameters()


@dataclass(slots=True)
class Rescheduled:
    function: ir.Function
    outcomes: list[NestOutcome] = field(default_factory=list)
    assumptions: list[str] = field(default_factory=list)  # Of the proofs.
    iterations: int = 0  # Of the new stages.


def reschedule(kernel: Kernel, known: KnownParameters = NOTHING_KNOWN) -> Rescheduled:
    if reason := obstacle(kernel):
        return Rescheduled(kernel.function, [NestOutcome((), False, reason)])
    return _Rescheduler(kernel, known).rescheduled()


class _Rescheduler:
    def __init__(self, kernel: Kernel, known: KnownParameters) -> None:
        def unwritten(positions: Collection[int]) -> frozenset[ir.Buffer]:
            given = (kernel.function.params[at] for at in positions)
            return frozenset(
                x for x in given if isinstance(x, ir.Buffer) and not kernel.effects.may_write(x)
            )

        self.kernel, self.names = kernel, Names(kernel)
        self.backend = backend_for(kernel, unwritten(known.constant))
        self.scheduler = Scheduler(
            self.backend, unwritten(known.finite), kernel.settings.strict_float
        )
        self.result = Rescheduled(kernel.function)
        self.changes: dict[ir.Stmt, trees.Replacement] = {}

    def rescheduled(self) -> Rescheduled:
        lifted: dict[Site, list[Stage]] = {}
        for site in outermost(self.kernel):
            if isinstance(site.stmt, ir.Declare):
                continue
            try:
                require(isinstance(site.stmt, ir.For | ir.Block | ir.Store), "it is no loop nest")
                if not self._may_join(site, lifted):
                    self._replace(lifted)
                    lifted = {}
                lifted[site] = self._lifted(site, list(lifted))
            except Declined as reason:
                self._replace(lifted)
                self._leave(site, reason)
                lifted = {}
        self._replace(lifted)
        return self._with_changes() if self.changes else self.result

    def _with_changes(self) -> Rescheduled:
        kernel, result = self.kernel, self.result
        function = trees.substitute(kernel.function, self.changes)
        body = without_unused(function.body, lambda stmt: isinstance(stmt, ir.Declare))
        kept = [site for site in outermost(kernel) if site.stmt not in self.changes]
        try:
            result.function = self.backend.retargeted(kernel, replace(function, body=body), kept)
        except Declined as reason:
            left = [nest for nest in result.outcomes if not nest.rescheduled]
            return Rescheduled(kernel.function, left or [NestOutcome((), False, str(reason))])
        result.assumptions += self.backend.assumptions(body)
        return result

    def _may_join(self, nest: Site, run: Collection[Site]) -> bool:
        """A run goes on while its results have users to come, but no proof follows a gather."""
        kernel = self.kernel
        written = {storage for site in run for storage in kernel.written_in(site)}
        is_open = any(kernel.storages[x][-1].site.number >= nest.number for x in written)
        loads = (access for access in kernel.accesses_in(nest) if access.storage in written)
        gathers = not all(kernel.polyhedra.affine_access(load).is_placed for load in loads)
        return is_open and not gathers and len(run) < MAX_RUN

    def _leave(self, site: Site, reason: Declined) -> None:
        if isinstance(site.stmt, ir.For):
            self.result.outcomes.append(left_alone(self.kernel, site, str(reason)))

    def _lifted(self, nest: Site, earlier: Sequence[Site]) -> list[Stage]:
        refuse_obstacles(self.kernel, nest)
        try:
            lifted = _within_budget(partial(lift, self.kernel, nest, self.names, earlier))
            for stage in lifted:
                refuse_overflow(stage)
            stages = self.scheduler.normalized(lifted)
        except Declined:
            if not earlier:
                raise
            return self._lifted(nest, ())
        require_no_loss(self.kernel, nest, stages)
        return stages

    def _replace(self, lifted: dict[Site, list[Stage]]) -> None:
        """All the nests together or, failing that, each by itself."""
        if not any(self.backend.needs_schedule(site.stmt) for site in lifted):
            return
        run = Run(self.kernel, list(lifted))
        try:
            new = self.scheduler.scheduled(run, [*chain(*lifted.values())])
        except Declined as reason:
            for site in lifted:
                if len(lifted) == 1:
                    self._leave(site, reason)
                else:
                    self._replace_alone(site)
            return
        self.changes |= dict.fromkeys(run.body, ()) | {run.body[-1]: new.body}
        self.result.outcomes += new.outcomes
        self.result.assumptions += new.assumptions
        self.result.iterations += new.iterations

    def _replace_alone(self, nest: Site) -> None:
        try:
            self._replace({nest: self._lifted(nest, ())})
        except Declined as reason:
            self._leave(nest, reason)


def _within_budget(work: Callable[[], T]) -> T:
    if (found := sets.attempt(work, OPERATIONS, optional=True)) is None:
        raise Declined("its analysis ran out of budget")
    return found

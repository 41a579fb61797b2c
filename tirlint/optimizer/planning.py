"""Choose between the schedules, and say what was chosen."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

from tirlint import ir
from tirlint.ir import trees
from tirlint.optimizer.axes import Piece, borders_apart, pieces_of
from tirlint.optimizer.blocking import Panels, heights, plan_panels
from tirlint.optimizer.computation import volume
from tirlint.optimizer.lifting import Lifted
from tirlint.optimizer.nests import elements, instantiated, stage
from tirlint.optimizer.panels import build_panels
from tirlint.optimizer.products import products
from tirlint.optimizer.sweep import Sweep, build_sweep, plan_sweep
from tirlint.optimizer.zeros import Probe, marked
from tirlint.targets import Target

MAX_PARTS = 9
"""Cutting borders off multiplies the code."""

MIN_CUT_CYCLES = 100_000

PROBE_BYTES_A_CYCLE = 8

WORTHWHILE = 0.93
"""The model is rough, so more code must promise a clear gain."""


@dataclass(frozen=True, slots=True)
class Plan:
    piece: Piece
    schedule: Panels | Sweep


@dataclass(frozen=True, slots=True)
class Candidate:
    """One way to compute all that was lifted."""

    lifted: Lifted  # With the zeros marked that this version may skip.
    plans: tuple[Plan, ...]

    @property
    def cycles(self) -> float:
        return sum(plan.schedule.cycles for plan in self.plans)


@dataclass(frozen=True, slots=True)
class Outline:
    general: Candidate
    shortcut: tuple[Probe, Candidate] | None  # What runs instead if a factor proves to be finite.
    skips_holes: bool

    @property
    def usual(self) -> Candidate:
        return self.shortcut[1] if self.shortcut else self.general


def outline(
    lifted: Lifted, finite: Collection[ir.Buffer], target: Target, *, strict_float: bool
) -> Outline:
    exact = marked(lifted.computation, finite, holes=False)
    computation = marked(exact, finite, holes=not strict_float)
    general = _version(replace(lifted, computation=computation), target)
    return Outline(general, _shortcut(general, finite, target), computation is not exact)


def _shortcut(
    general: Candidate, finite: Collection[ir.Buffer], target: Target
) -> tuple[Probe, Candidate] | None:
    """Test one parameter at run time, if skipping the zeros that it meets pays."""
    computation = general.lifted.computation
    loaded = (load.buffer for load in trees.find(ir.Load, computation.step))
    given = [b for b in loaded if b.storage.origin is ir.Origin.PARAMETER and b.dtype.is_float]
    versions = {b: marked(computation, {*finite, b.storage}, holes=False) for b in given}
    helpful = [buffer for buffer in given if versions[buffer] is not computation]
    if not helpful or general.cycles < MIN_CUT_CYCLES:
        return None
    buffer = min(helpful, key=elements)
    version = _version(replace(general.lifted, computation=versions[buffer]), target)
    testing = elements(buffer) * buffer.dtype.bytes / PROBE_BYTES_A_CYCLE
    pays = version.cycles + testing < WORTHWHILE * general.cycles
    return (Probe.of(buffer), version) if pays else None


def _version(lifted: Lifted, target: Target) -> Candidate:
    pieces = pieces_of(lifted)
    room = MAX_PARTS // len(pieces)
    return Candidate(lifted, tuple(p for x in pieces for p in _cut(_plan(x, target), room, target)))


def _plan(piece: Piece, target: Target) -> Plan:
    computation = piece.computation
    options: list[Panels | Sweep] = [plan_sweep(computation, target)]
    options += [plan_panels(product, target) for product in products(computation, target)]
    return Plan(piece, min(options, key=lambda option: option.cycles))


def _cut(whole: Plan, room: int, target: Target) -> list[Plan]:
    """Give the borders plans of their own where skipping the padding's taps pays."""
    if isinstance(whole.schedule, Panels) and whole.schedule.cycles > MIN_CUT_CYCLES:
        for axis in whole.piece.computation.spatial:
            pieces = borders_apart(whole.piece, axis, room)
            terms = sum(volume(piece.computation.axes) for piece in pieces)
            if not 0 < terms < WORTHWHILE * volume(whole.piece.computation.axes):
                continue
            parts = [_plan(piece, target) for piece in pieces]
            if sum(part.schedule.cycles for part in parts) < WORTHWHILE * whole.schedule.cycles:
                room //= len(parts)
                return [p for part in parts for p in _cut(part, room, target)]
    return [whole]


def built(outline: Outline, target: Target) -> ir.Body:
    body = _nests(outline.general, target)
    if outline.shortcut:
        probe, version = outline.shortcut
        body = (
            *(ir.Declare(computation.output) for computation in probe.sums),
            *(stage(build_sweep(plan_sweep(computation, target))) for computation in probe.sums),
            ir.If(probe.test, _nests(version, target), body),
        )
    return instantiated(body, {})


def _nests(version: Candidate, target: Target) -> ir.Body:
    return tuple(
        stage(
            build_panels(plan.schedule, target)
            if isinstance(plan.schedule, Panels)
            else build_sweep(plan.schedule, parallel=True)
        )
        for plan in version.plans
    )


def described(schedule: Panels | Sweep) -> str:
    if isinstance(schedule, Sweep):
        dtype = schedule.computation.total.dtype.with_lanes(schedule.lanes)
        return f"a sweep along `{schedule.axis.var.name}` in {dtype}"
    product = schedule.product
    sizes = " x ".join(
        str(volume(axes)) for axes in (product.rows, product.columns, product.computation.reduced)
    )
    tallest = max(heights(product, schedule.rows.size, schedule.tile_rows))
    method = f", by {product.method}" if product.is_dot else ""
    return (
        f"a {sizes} matrix product: {tallest} x {schedule.tile_vectors} accumulators "
        f"of {product.sums}{method}, on panels of {schedule.depth.size} x {schedule.columns.size}"
    )

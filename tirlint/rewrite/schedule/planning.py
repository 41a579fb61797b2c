"""Choose between the schedules, and say what was chosen."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tirlint.rewrite.schedule.axes import Piece, borders_apart
from tirlint.rewrite.schedule.blocking import Panels, heights, plan_panels
from tirlint.rewrite.schedule.computation import volume
from tirlint.rewrite.schedule.nests import Nest, finished
from tirlint.rewrite.schedule.panels import build_panels
from tirlint.rewrite.schedule.products import products
from tirlint.rewrite.schedule.sweep import Sweep, build_sweep, plan_sweep
from tirlint.targets import Target

MAX_PARTS = 9
"""Cutting borders off multiplies the code."""

MIN_CUT_CYCLES = 100_000

WORTHWHILE = 0.93
"""The model is rough, so more code must promise a clear gain."""


@dataclass(frozen=True, slots=True)
class Plan:
    piece: Piece
    schedule: Panels | Sweep


def plan(piece: Piece, target: Target) -> Plan:
    computation = piece.computation
    options: list[Panels | Sweep] = [plan_sweep(computation, target)]
    options += [plan_panels(product, target) for product in products(computation, target)]
    return Plan(piece, min(options, key=lambda option: option.cycles))


def plan_all(pieces: list[Piece], target: Target, *, strict_float: bool) -> list[Plan]:
    room = MAX_PARTS // len(pieces)
    return [part for p in pieces for part in _cut(plan(p, target), room, target, strict_float)]


def _cut(whole: Plan, room: int, target: Target, strict_float: bool) -> list[Plan]:
    """Give the borders plans of their own where skipping the padding's taps pays."""
    if isinstance(whole.schedule, Panels) and whole.schedule.cycles > MIN_CUT_CYCLES:
        for axis in whole.piece.computation.spatial:
            pieces = borders_apart(whole.piece, axis, room, strict_float=strict_float)
            terms = sum(volume(piece.computation.axes) for piece in pieces)
            if not 0 < terms < WORTHWHILE * volume(whole.piece.computation.axes):
                continue
            parts = [plan(piece, target) for piece in pieces]
            if sum(part.schedule.cycles for part in parts) < WORTHWHILE * whole.schedule.cycles:
                room //= len(parts)
                return [p for part in parts for p in _cut(part, room, target, strict_float)]
    return [whole]


def built(plan: Plan, target: Target, *, strict_float: bool) -> Nest:
    if isinstance(plan.schedule, Panels):
        nest = build_panels(plan.schedule, target)
    else:
        nest = build_sweep(plan.schedule, strict_float=strict_float, parallel=True)
    return replace(nest, body=finished(nest.body, {}))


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

"""The machine instructions of each loop that stays, and the updates that wait for each other."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from enum import StrEnum, auto
from math import inf, prod
from typing import NamedTuple

from tirlint import ir
from tirlint.analysis.cost.addresses import Address, Addresses
from tirlint.analysis.cost.instructions import Instruction
from tirlint.analysis.cost.llvm import vectors
from tirlint.analysis.cost.llvm.bodies import Body, Cells, longest_run
from tirlint.analysis.cost.llvm.unrolling import Step, rolled_loops
from tirlint.analysis.cost.llvm.vectors import SCALAR, Vector
from tirlint.analysis.cost.nests import Loop
from tirlint.analysis.indexes import division_weight
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Site
from tirlint.ir.expressions import LANE
from tirlint.targets import Target

LONGEST_INTERLEAVE = 8
"""Up to this stride, whole vectors are loaded and shuffled. Beyond it, each lane is fetched."""

VECTOR_DIVISION = 4
"""A vector's div/mod takes this many times the instructions of a scalar's."""

GATHER_BYTES = 64
"""LLVM gathers and scatters by one instruction only with AVX-512."""

BELIEVED_GATHER = 0.8
"""Of a scalar load, for each lane. With a mask, or without the instruction, it is two."""

_ONE_INSTRUCTION = frozenset({
    "abs", "fabs", "ceil", "floor", "trunc", "round", "nearbyint", "fma", "copysign", "isnan",
})  # fmt: skip


class Unit(StrEnum):
    """A kind of machine instruction, with a price of its own."""

    ARITHMETIC = auto()
    DIVISION = auto()  # Of floats.
    FUNCTION = auto()  # A call of the math library, for one lane.
    INDEX = auto()  # One scalar add's worth of a div/mod.
    TEST = auto()
    LOAD = auto()
    STORE = auto()
    SHUFFLE = auto()
    LANE = auto()  # One lane is loaded and put into a vector, or taken out and stored.
    GATHER = auto()  # For each lane.
    SCATTER = auto()
    ITERATION = auto()
    ENTRY = auto()


class Issue(NamedTuple):
    unit: Unit
    times: float  # In the whole run.
    site: Site
    part: str
    source: Instruction | None = None


class Chain(NamedTuple):
    """Updates of one cell, each of which waits for the last."""

    site: Site
    links: float  # In the whole run, counting once those that go side by side.
    span: float  # The instructions from the first link to the last. Short chains overlap.
    multiplies: bool
    through_memory: bool


class Compiled(NamedTuple):
    loop: Loop
    accesses: dict[Instruction, float]  # With the machine's loads or stores for each, or lanes.
    issues: list[Issue]
    chains: list[Chain]


def compiled(kernel: Kernel, core: Target) -> list[Compiled]:
    return [_compiled(Body(kernel, core, rolled)) for rolled in rolled_loops(kernel)]


def _compiled(body: Body) -> Compiled:
    """The loop vectorizer goes first, and takes whatever it believes to beat scalar code."""
    loop, issues, share = body.loop, _issues(body, lambda site: SCALAR), 1.0
    scalar, whole = _believed(body, issues), vectors.across_iterations(body)
    if whole and _believed(body, other := _issues(body, lambda site: whole)) < scalar:
        issues, share = other, whole.share
    elif packed := vectors.side_by_side(body):
        other = _issues(body, lambda site: packed.get(site, SCALAR))
        issues = other if _believed(body, other) < scalar else issues
    size = sum(issue.times for issue in issues) / max(loop.iterations, 1) / share
    chains = [chain for cells in body.groups for chain in _chains(body, cells, size, share)]
    if loop.site and loop.trips > 1:
        issues.append(Issue(Unit.ITERATION, loop.iterations * share, loop.site, "guards"))
        issues.append(Issue(Unit.ENTRY, loop.entries, loop.site, "guards"))
    accesses = {step.instruction: 0.0 for step in body.cells}
    for issue in issues:
        if issue.source and issue.source.access and issue.unit is not Unit.SHUFFLE:
            accesses[issue.source] += issue.times
    return Compiled(loop, accesses, issues, chains)


def _believed(body: Body, issues: list[Issue]) -> float:
    """LLVM's own estimate is little more than a count of instructions."""
    gathered = 2 if body.masks else BELIEVED_GATHER
    weights = {Unit.LANE: 2, Unit.GATHER: gathered, Unit.SCATTER: gathered}
    return sum(issue.times * weights.get(issue.unit, 1) for issue in issues)


def _issues(body: Body, vector_at: Callable[[Site], Vector]) -> list[Issue]:
    found = []
    for step in body.steps:
        each, runs = step.instruction, body.runs(step)
        if step.vectorized:
            vector = vectors.vector(
                step.vectorized, step.unrolled[step.vectorized], body.per_register
            )
        elif (lanes := each.dtype.lanes) > 1:
            per_register = max(body.core.vector_bytes // max(each.dtype.element.bytes, 1), 1)
            vector, runs = vectors.vector(LANE, lanes, per_register), runs * lanes
        else:
            vector = vector_at(each.site)
        if step.address:
            units = _of_access(body, step, step.address, vector)
        else:
            units = _of_operation(step, _share(body, step, vector))
        found += [Issue(unit, runs * n, each.site, each.part, each) for unit, n in units]
    return found


def _share(body: Body, step: Step, vector: Vector) -> float:
    """What all the lanes of an unrolled loop have in common was counted once already."""
    is_common = vector.axis in step.unrolled and not step.depends_on(vector.axis)
    is_hoisted = vector.axis is body.loop.var and vector.axis and not step.depends_on(vector.axis)
    return 1 if is_common or (is_hoisted and step.address) else vector.share


def _of_operation(step: Step, share: float) -> list[tuple[Unit, float]]:
    """For each lane that runs."""
    match step.instruction.kind, step.instruction.expr:
        case "divmod", ir.Binary() as division:
            return [(Unit.INDEX, division_weight(division) * min(share * VECTOR_DIVISION, 1))]
        case "guard", _:
            return [(Unit.TEST, share)]
        case "function", ir.Call(name) if name not in _ONE_INSTRUCTION:
            return [(Unit.DIVISION, share) if "sqrt" in name else (Unit.FUNCTION, 1)]
        case _, ir.Binary(ir.Op.DIV):
            return [(Unit.DIVISION, share)]
    return [] if step.instruction.is_fused else [(Unit.ARITHMETIC, share)]


def _of_access(
    body: Body, step: Step, address: Address, vector: Vector
) -> list[tuple[Unit, float]]:
    is_store, cells = step.instruction.kind == "store", body.cells[step]
    whole, by_lane = (Unit.STORE, Unit.SCATTER) if is_store else (Unit.LOAD, Unit.GATHER)
    if vector.lanes == 1:
        return [(whole, 1)]
    if vector.axis is None:
        return [(whole, vector.share if is_store or longest_run(cells.loaded) > 1 else 1)]
    stride, is_the_loop = address.stride(vector.axis), vector.axis is body.loop.var
    if stride in (0, 1, -1):
        return [(whole, _share(body, step, vector))]
    if stride is not None and abs(stride) <= LONGEST_INTERLEAVE:
        is_whole = is_the_loop and longest_run(cells.loaded | cells.stored) >= abs(stride)
        return [
            (whole, vector.share),
            (Unit.SHUFFLE, vector.share * (1 if is_whole else abs(stride))),
        ]
    return [(by_lane if is_the_loop and body.core.vector_bytes >= GATHER_BYTES else Unit.LANE, 1)]


def _chains(body: Body, cells: Cells, size: float, share: float) -> Iterator[Chain]:
    """`size` is the instructions of one iteration, or of one vector of iterations."""
    if not cells.updates or not (var := body.loop.var):
        return
    first, terms = cells.updates[0], cells.address.terms
    links = sum(update.runs for update in cells.updates) / max(len(cells.stored), 1)
    multiplies = any(step.instruction.is_fused for step in body.steps)
    if cells.address.stride(var) is None:  # A fused loop may stay on one cell for a while.
        values = body.kernel.shared(Addresses).values
        if all(values(term, {var: 2}) == 1 for term in terms):
            yield Chain(first.site, links, inf, multiplies, through_memory=True)
    elif first.dtype.is_float:
        span = size * prod(loop.trips for loop in _carriers(body, cells))
        through_memory = not cells.moves and body.is_guarded(cells)
        yield Chain(first.site, links * share, span, multiplies, through_memory)


def _carriers(body: Body, cells: Cells) -> Iterator[Loop]:
    """The loops over which a sum goes on, from this one outwards."""
    resets = [tests for tests in cells.stored_if if tests - body.branches(cells.updates[0].site)]
    reduced = {var for tests in resets for test in tests for var in test.uses}
    loop = body.loop
    while cells.loaded and loop.parent and loop.var and cells.address.stride(loop.var) == 0:
        if resets and loop.var not in reduced and loop.trips > 1:
            return
        yield loop
        if len(loop.parent.children) > 1 or any(x.access for x in loop.parent.instructions):
            return
        loop = loop.parent

"""Reschedule a function, one outermost loop nest at a time."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Site
from tirlint.arith import sets
from tirlint.ir import trees
from tirlint.optimizer import indexes, legality, planning
from tirlint.optimizer.computation import facts_of, volume
from tirlint.optimizer.gain import require_gain
from tirlint.optimizer.lifting import Lifted, lift
from tirlint.optimizer.obstacles import obstacle, only_stores, outermost, refuse_obstacles
from tirlint.optimizer.planning import Plan
from tirlint.transform.cleanup import without_unused
from tirlint.transform.declined import Declined

OPERATIONS = 4 * sets.OPERATIONS


@dataclass(frozen=True, slots=True)
class NestOutcome:
    """What became of one nest. `summary` is the new schedule, or why there is none."""

    outputs: tuple[str, ...]
    rescheduled: bool
    summary: str


@dataclass(frozen=True, slots=True)
class Rescheduled:
    function: ir.Function
    outcomes: tuple[NestOutcome, ...]
    nests: tuple[ir.Scope, ...] = ()  # The new statements of `function`, each with its views.
    skips_float_zeros: bool = False
    iterations: int = 0  # Of the new nests.


@dataclass(frozen=True, slots=True)
class _Replacement:
    body: ir.Body
    summary: str
    skips_float_zeros: bool
    iterations: int


def reschedule(kernel: Kernel, finite: Collection[int] = ()) -> Rescheduled:
    """`finite` holds the positions of the parameters that start with no infinity and no NaN."""
    if reason := obstacle(kernel):
        return Rescheduled(kernel.function, (NestOutcome((), False, reason),))
    original = kernel.function
    given = (original.params[at] for at in finite)
    constants = {p for p in given if isinstance(p, ir.Buffer) and not kernel.effects.may_write(p)}
    kernel = kernel.rewritten(replace(original, params=()))  # No nest here uses their symbols.
    replacements: dict[Site, _Replacement] = {}
    outcomes: dict[Site, NestOutcome] = {}
    dead: list[Site] = []
    read: set[ir.Buffer] = set()
    # Backwards, since a nest that sees through an earlier one may leave that with no reader.
    for site in reversed(list(outermost(kernel))):
        stored = {a.storage: None for a in kernel.accesses_in(site) if a.is_store}
        private = [storage for storage in stored if kernel.effects.is_private(storage)]
        names = tuple(s.name for s in stored if s in read or s not in private)
        if stored and not names and only_stores(kernel, site):
            dead.append(site)
            continue
        if isinstance(site.stmt, ir.For):
            try:
                replacements[site] = _rebuilt(kernel, site, constants)
                outcomes[site] = NestOutcome(names, True, replacements[site].summary)
            except Declined as reason:
                outcomes[site] = NestOutcome(names, False, str(reason))
        body = replacements[site].body if site in replacements else (site.stmt,)
        read.update(load.buffer.storage for load in trees.find(ir.Load, *body))
    nests = {site.stmt: _with_views(new.body) for site, new in replacements.items()}
    function = original
    if nests:
        changes: dict[ir.Stmt, trees.Replacement] = {site.stmt: () for site in dead}
        function = trees.substitute(function, {**changes, **nests})
        function = replace(function, body=without_unused(function.body, _is_declaration))
    skips = any(new.skips_float_zeros for new in replacements.values())
    iterations = sum(new.iterations for new in replacements.values())
    in_order = tuple(reversed(outcomes.values()))
    return Rescheduled(function, in_order, tuple(nests.values()), skips, iterations)


def _is_declaration(stmt: ir.Stmt) -> bool:
    return isinstance(stmt, ir.Declare)


def _rebuilt(kernel: Kernel, nest: Site, finite: set[ir.Buffer]) -> _Replacement:
    refuse_obstacles(kernel, nest)

    def attempt(*, across: bool) -> _Replacement:
        work = partial(_replacement, kernel, nest, finite, across)
        if replacement := sets.attempt(work, OPERATIONS, optional=True):
            return replacement
        raise Declined("its analysis ran out of budget")

    try:
        return attempt(across=True)
    except Declined:
        earlier = (a for load in kernel.accesses_in(nest) for a in kernel.stores(load.storage))
        if all(nest.contains(store.site) for store in earlier):
            raise
        return attempt(across=False)


def _replacement(kernel: Kernel, nest: Site, finite: set[ir.Buffer], across: bool) -> _Replacement:
    target, strict = kernel.target, kernel.settings.strict_float
    outlines = []
    for lifted in lift(kernel, nest, across=across):
        _refuse_overflow(lifted)
        outlines.append(planning.outline(lifted, finite, target, strict_float=strict))
    plans = [plan for outline in outlines for plan in outline.usual.plans]
    require_gain(kernel, nest, plans)
    body: ir.Body = ()
    for outline in outlines:
        new = planning.built(outline, target)
        legality.prove(outline, new)
        body += new
    before = sum(volume(outline.usual.lifted.computation.axes) for outline in outlines)
    after = sum(volume(plan.piece.computation.axes) for plan in plans)
    summary = _summary(plans)
    if after < before:
        summary += f"; {after:,} of {before:,} iterations remain"
    for probe, _ in filter(None, (outline.shortcut for outline in outlines)):
        summary += f" if `{probe.buffer.storage.name}` is finite, which is tested at run time"
    return _Replacement(body, summary, any(outline.skips_holes for outline in outlines), after)


def _refuse_overflow(lifted: Lifted) -> None:
    """Indexes are redone in exact int32 arithmetic, which is wrong where data wraps."""
    computation = lifted.computation
    facts = facts_of(computation.axes)
    for index in indexes.indexes_in(*computation.expressions):
        if not isinstance(index, ir.Const) and not facts.fits(indexes.narrowed(index)).proved:
            raise Declined("its arithmetic on loop variables may not fit 32 bits")
    for cast in trees.find(ir.Cast, *computation.expressions):
        if cast.dtype.is_integer and cast.value.dtype.is_index and indexes.is_index(cast.value):
            (least, most), (low, high) = cast.dtype.limits, facts.bounds(cast.value)
            if low < least or most < high:  # TVM refuses a constant that is out of range.
                raise Declined(f"it converts an index that may not fit {cast.dtype}")


def _summary(plans: list[Plan]) -> str:
    largest = max(plans, key=lambda plan: volume(plan.piece.computation.axes))
    pieces = f"{len(plans)} pieces, the largest " if len(plans) > 1 else ""
    return pieces + planning.described(largest.schedule)


def _with_views(body: ir.Body) -> ir.Scope:
    views = {node.buffer: None for node in trees.accesses(*body) if node.buffer.base is not None}
    return ir.Scope("", "", (*map(ir.Declare, views), *body))

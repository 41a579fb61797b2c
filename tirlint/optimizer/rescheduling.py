"""Reschedule a function, one outermost loop nest at a time."""

from __future__ import annotations

from collections.abc import Collection, Iterator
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
from tirlint.optimizer.planning import Plan
from tirlint.transform.cleanup import without_unused
from tirlint.transform.declined import Declined

OPERATIONS = 4 * sets.OPERATIONS
ELEMENT_TYPES = {f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)}
ELEMENT_TYPES |= {"float32", "float64", "bool"}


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
    if reason := _obstacle(kernel):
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
    for site in reversed(list(_outermost(kernel))):
        stored = {a.storage: None for a in kernel.accesses_in(site) if a.is_store}
        private = [storage for storage in stored if kernel.effects.is_private(storage)]
        names = tuple(s.name for s in stored if s in read or s not in private)
        if stored and not names and _only_stores(kernel, site):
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


def _obstacle(kernel: Kernel) -> str | None:
    if kernel.binds_threads or any(loop.thread for loop in kernel.loops):
        return "it is a GPU kernel"
    if kernel.function.target and kernel.target_attribute.kinds != {"llvm"}:
        return "its `target` is not known to be LLVM, which vectors need"
    if kernel.function.ambiguities:
        return "one printed name stands for two variables"
    if kernel.effects.unread or kernel.survey.unknown_calls:
        return "it holds code or calls whose effects are unknown"
    for storage, site in kernel.declarations.items():
        filled = isinstance(site.stmt, ir.Declare) and site.stmt.contents is not None
        read = kernel.effects.is_private(storage) and kernel.loads(storage)
        if read and not (filled or kernel.stores(storage)):
            return f"nothing writes `{storage.name}`, so the result depends on how memory is reused"
    return None


def _outermost(kernel: Kernel) -> Iterator[Site]:
    """The statements that run once, in order, looking inside plain groups."""

    def is_group(stmt: ir.Stmt) -> bool:
        bare = isinstance(stmt, ir.Block) and not (stmt.axes or stmt.where or stmt.init)
        return bare or isinstance(stmt, ir.Scope)

    for site in kernel.sites:
        if not is_group(site.stmt) and all(is_group(outer.stmt) for outer in site.ancestors()):
            yield site


def _only_stores(kernel: Kernel, nest: Site) -> bool:
    other = ir.While | ir.Jump | ir.Assert | ir.Evaluate
    return not any(isinstance(site.stmt, other) for site in kernel.sites_in(nest))


def _refuse_obstacles(kernel: Kernel, nest: Site) -> None:
    if not _only_stores(kernel, nest):
        raise Declined("it holds more than loops, conditions and stores")
    for var in trees.variables(nest.stmt):
        if var in kernel.symbols and not var.dtype.is_float:
            raise Declined(f"it depends on the symbol `{var.name}`")
    accesses = kernel.accesses_in(nest)
    for access in accesses:
        if access.lanes > 1 or access.buffer.dtype.lanes > 1:
            raise Declined("it is written in vectors already")
        if str(access.buffer.dtype) not in ELEMENT_TYPES:
            raise Declined(f"it computes in {access.buffer.dtype}")
    for stored in dict.fromkeys(access.storage for access in accesses if access.is_store):
        for other in dict.fromkeys(access.storage for access in accesses):
            if other is not stored and kernel.effects.may_alias(stored, other):
                raise Declined(f"`{stored.name}` and `{other.name}` may overlap: no `noalias`")


def _rebuilt(kernel: Kernel, nest: Site, finite: set[ir.Buffer]) -> _Replacement:
    _refuse_obstacles(kernel, nest)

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

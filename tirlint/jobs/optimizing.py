"""`optimize`: fix the nests that cannot be lifted, and schedule the others afresh.

Rescheduling comes last, so the tree that it checked is the one that is written and read back.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from tirlint import ir, syntax
from tirlint.analysis.cost.estimate import estimate
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.values.divisions import EXPOSED, exposes_division
from tirlint.errors import InputError, TirlintError
from tirlint.ir import trees
from tirlint.ir.expressions import doubtful_divisions
from tirlint.jobs.convert import convert
from tirlint.jobs.fixing import Change, fix_unit
from tirlint.jobs.job import Job
from tirlint.jobs.writing_back import OptimizedUnit, Written, gathered, with_root_block, written
from tirlint.optimizer.outcomes import NestOutcome
from tirlint.optimizer.rescheduling import NOTHING_KNOWN, KnownParameters, reschedule
from tirlint.settings import Settings
from tirlint.source import Span
from tirlint.targets import cuda_named

MIN_ITERATIONS_TO_INFER = 100_000
"""A smaller kernel is not worth tying to inferred sizes."""

WORTHWHILE = 0.9
"""A GPU kernel keeps its own schedule unless ours should take less than this share of its time."""


@dataclass(frozen=True, slots=True)
class Optimization:
    """What was done to one function."""

    function: str
    target: str
    nests: tuple[NestOutcome, ...]
    fixes: tuple[Change, ...] = ()

    @property
    def rescheduled(self) -> bool:
        return any(nest.rescheduled for nest in self.nests)

    @property
    def whole(self) -> bool:
        return self.rescheduled and all(nest.rescheduled for nest in self.nests)

    def outputs(self, *, rescheduled: bool) -> set[str]:
        return {name for n in self.nests if n.rescheduled == rescheduled for name in n.outputs}

    def lines(self) -> Iterator[str]:
        for nest in self.nests:
            verb = f"rescheduled for {self.target}" if nest.rescheduled else "not rescheduled"
            outputs = [", ".join(f"`{name}`" for name in nest.outputs)] if nest.outputs else []
            yield ": ".join([self.function, *outputs, verb, nest.summary])
            if nest.schedule:
                yield ": ".join([self.function, *outputs, "schedule", nest.schedule])
        if not self.nests:
            yield f"{self.function}: not rescheduled: it has no loop nest"
        for change in dict.fromkeys(self.fixes):
            yield f"{self.function}: fixed: {change.rule}: {change.summary}"


@dataclass(frozen=True, slots=True)
class Optimized:
    text: str
    reports: tuple[Optimization, ...]
    assumptions: tuple[str, ...] = ()
    converted: bool = False  # The text is TVMScript of the functions alone, not the input edited.
    complete: bool = True  # False if a function ran past its deadline.


def _optimized(
    unit: syntax.Unit, settings: Settings, known: KnownParameters = NOTHING_KNOWN
) -> Optimized:
    """The text as printed is tried first, since peeling makes a nest harder to lift."""
    unit = unit.for_editing()
    kernel = _read(unit, settings)
    first = _rescheduled(kernel, known)
    if not first.reports[0].rescheduled and (sized := _with_sizes_inferred(kernel)):
        return sized
    return _with_the_rest_fixed(unit, settings, known, first)


def _read(unit: syntax.Unit, settings: Settings) -> Kernel:
    return Kernel(syntax.read(unit), unit, settings)


def _rescheduled(kernel: Kernel, known: KnownParameters, least: int = 0) -> Optimized:
    """The new text, if it reads back and its nests have at least so many iterations."""
    unit, old = kernel.unit, kernel.function
    assert unit is not None
    result = reschedule(kernel.rewritten(with_root_block(old)), known)
    target = cuda_named(kernel.settings.target) or kernel.target
    report = Optimization(unit.name, target.name, tuple(result.outcomes))
    if not report.rescheduled:
        return Optimized(unit.text, (report,))
    if result.iterations < least:
        return _declined(unit, "it is too small")
    if kernel.binds_threads and not _is_faster(kernel.rewritten(result.function), kernel):
        return _declined(unit, "by the estimate of `diff`, its own threads do as well as ours")
    if any(doubtful_divisions(old)) and exposes_division(kernel, kernel.rewritten(result.function)):
        return _declined(unit, EXPOSED)
    try:
        text, converted = written(unit, old, result.function)
    except syntax.Unprintable as error:
        return _declined(unit, f"it cannot be written: {error}")
    assumptions = (*old.assumptions, *dict.fromkeys(result.assumptions))
    return Optimized(text, (report,), assumptions, converted)


def _is_faster(new: Kernel, old: Kernel) -> bool:
    return estimate(new).seconds < WORTHWHILE * estimate(old).seconds


def _declined(unit: syntax.Unit, reason: str) -> Optimized:
    return Optimized(unit.text, (Optimization(unit.name, "", (NestOutcome((), False, reason),)),))


def _with_the_rest_fixed(
    unit: syntax.Unit, settings: Settings, known: KnownParameters, first: Optimized
) -> Optimized:
    """Fix what `first` left alone and reschedule again, unless the fixes spoil a schedule."""
    (before,) = first.reports
    if before.whole:
        return first
    left = partial(_concerns, before.outputs(rescheduled=False)) if before.rescheduled else None
    fixed = fix_unit(unit, settings, left)
    if not fixed.applied:
        return first
    second = _rescheduled(_read(unit.with_text(fixed.text), settings), known)
    (after,) = second.reports
    if not before.outputs(rescheduled=True) <= after.outputs(rescheduled=True):
        return first
    report = replace(after if after.rescheduled else before, fixes=fixed.applied)
    return replace(second, reports=(report,), assumptions=fixed.assumptions + second.assumptions)


def _concerns(outputs: set[str], kernel: Kernel, place: Span) -> bool:
    """Whether the place lies in a loop nest that stores to one of these, or declares it."""
    for site in kernel.sites:
        stmt, span = site.stmt, site.stmt.span
        if isinstance(stmt, ir.For | ir.Declare) and span and span.start <= place.start < span.end:
            users = (node for node in trees.walk(stmt) if isinstance(node, ir.Store | ir.Declare))
            return any(user.buffer.storage.name in outputs for user in users)
    return False


def _with_sizes_inferred(kernel: Kernel) -> Optimized | None:
    """Old dumps declare no inputs. `convert` does, where the text shows their types."""
    unit = kernel.unit
    assert unit is not None
    unsized = [storage for storage in kernel.storages if storage.shape is None]
    shown = {storage.dtype for storage in kernel.storages if storage.typed}
    whole = not (unit.python or unit.cut or kernel.effects.unread or kernel.function.ambiguities)
    if not (whole and unsized) or any(storage.dtype not in shown for storage in unsized):
        return None
    settings = replace(kernel.settings, dialect=str(unit.dialect), function=None)
    try:
        (sized,) = syntax.outline(convert(unit.text, settings)).units
    except (syntax.Unprintable, InputError):  # It was read, but has no form in today's TVMScript.
        return None
    first = _rescheduled(_read(sized, kernel.settings), NOTHING_KNOWN, MIN_ITERATIONS_TO_INFER)
    if not first.reports[0].rescheduled:
        return None
    result = _with_the_rest_fixed(sized, kernel.settings, NOTHING_KNOWN, first)
    names = ", ".join(f"`{storage.name}`" for storage in unsized)
    guess = f"the sizes of {names} are as far as the accesses reach; --size NAME=N says otherwise"
    assumptions = (*kernel.function.assumptions, guess, *result.assumptions)
    return replace(result, assumptions=assumptions, converted=True)


def _abandoned(unit: syntax.Unit) -> Optimized:
    return replace(
        _declined(unit, "it ran past its deadline, and is left as it is"), complete=False
    )


def _combined(
    document: syntax.Document, units: Sequence[syntax.Unit], results: Sequence[Optimized]
) -> Optimized:
    pieces = [
        OptimizedUnit(unit, Written(result.text, result.converted), result.reports[0].rescheduled)
        for unit, result in zip(units, results, strict=True)
    ]
    try:
        text, converted = gathered(document, pieces)
    except syntax.Unprintable as error:
        raise TirlintError(f"cannot write every function: {error}; try --function") from error
    assumptions = [*(document.assumptions if text != document.text else ())]
    assumptions += [sentence for result in results for sentence in result.assumptions]
    return Optimized(
        text,
        tuple(report for result in results for report in result.reports),
        tuple(dict.fromkeys(assumptions)),
        converted,
        all(result.complete for result in results),
    )


OPTIMIZE = Job("optimize", _optimized, _abandoned, _combined)


def knowing(known: KnownParameters) -> Job[Optimized]:
    """`OPTIMIZE`, told what a build knows of the parameters."""
    name = f"optimize, constant {known.constant}, finite {known.finite}"
    return replace(OPTIMIZE, name=name, on_unit=partial(_optimized, known=known))


def optimize_text(text: str, settings: Settings | None = None) -> Optimized:
    return OPTIMIZE.on_text(text, settings or Settings())

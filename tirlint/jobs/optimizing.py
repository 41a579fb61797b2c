"""`optimize`: schedule afresh each nest that can be lifted, and fix the others."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tirlint import ir, syntax
from tirlint.analysis.kernel import Kernel
from tirlint.errors import InputError, TirlintError
from tirlint.ir import trees
from tirlint.jobs.convert import convert
from tirlint.jobs.fixing import Change, Fixed, fix_unit
from tirlint.rewrite.schedule.rescheduling import Outcome, Rescheduled, reschedule
from tirlint.settings import Settings
from tirlint.source import Edit, Span, apply_edits
from tirlint.workspace.documents import chosen_units, require_tir

MIN_ITERATIONS_TO_INFER = 100_000
"""A smaller kernel is not worth tying to inferred sizes."""

ZERO_ASSUMPTION = (
    "adding `x * 0.0` changes nothing, so an infinity or NaN that meets only padding or inserted "
    "zeros no longer reaches the result; --strict-float keeps those products"
)


@dataclass(frozen=True, slots=True)
class Report:
    """What was done to one function."""

    function: str
    target: str
    nests: tuple[Outcome, ...]
    fixes: tuple[Change, ...]


@dataclass(frozen=True, slots=True)
class Optimized:
    text: str
    reports: tuple[Report, ...]
    assumptions: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class _Done:
    function: ir.Function
    report: Report
    assumptions: tuple[str, ...]
    text: str | None  # The fixed text in its own dialect, if nothing was rescheduled.


def optimize_text(text: str, settings: Settings | None = None) -> Optimized:
    settings = settings or Settings()
    return optimize_document(syntax.outline(text, settings.dialect), settings)


def optimize_document(document: syntax.Document, settings: Settings) -> Optimized:
    """The chosen functions as current TVMScript or, if none is rescheduled, the fixed text."""
    text, units = document.text, chosen_units(require_tir(document), settings)
    results = []
    for unit in units:
        try:
            results.append(_optimize_unit(unit, settings))
        except InputError as error:
            raise InputError(error.message, unit.start + error.offset) from None
    edits = [
        Edit(Span(0, len(unit.text)).shifted(unit.start), done.text)
        for unit, done in zip(units, results, strict=True)
        if done.text is not None
    ]
    if len(edits) == len(units):
        new = apply_edits(text, edits)
    else:
        try:
            new = syntax.to_script([done.function for done in results])
        except syntax.Unprintable as error:
            raise TirlintError(f"cannot write every function: {error}; try --function") from error
    assumptions = [*(document.assumptions if new != text else ())]
    assumptions += [sentence for done in results for sentence in done.assumptions]
    return Optimized(new, tuple(done.report for done in results), tuple(dict.fromkeys(assumptions)))


def _optimize_unit(unit: syntax.Unit, settings: Settings) -> _Done:
    """The text as printed is tried first, since peeling makes a nest harder to lift."""
    kernel = _read(unit, settings)
    result, fixed = _printable(kernel), None
    assumptions = list(kernel.function.assumptions)
    if not result.nests and (sized := _with_sizes_inferred(kernel, unit)):
        result, guesses = sized
        assumptions += guesses
    function = result.function
    if not result.nests:
        fixed = fix_unit(unit, settings)
        if fixed.applied:
            second = _printable(_read(unit.with_text(fixed.text), settings))
            result, function = second if second.nests else result, second.function
    elif not all(outcome.rescheduled for outcome in result.outcomes):
        function, fixed = _with_the_rest_fixed(result, settings)
    assumptions = [
        *(assumptions if result.nests else ()),
        *(fixed.assumptions if fixed else ()),
        *([ZERO_ASSUMPTION] if result.skips_float_zeros else ()),
    ]
    report = Report(unit.name, kernel.target.name, result.outcomes, fixed.applied if fixed else ())
    text = fixed.text if fixed and not result.nests else None
    return _Done(function, report, tuple(assumptions), text)


def _read(unit: syntax.Unit, settings: Settings) -> Kernel:
    return Kernel(syntax.read(unit), unit, settings)


def _with_sizes_inferred(kernel: Kernel, unit: syntax.Unit) -> tuple[Rescheduled, list[str]] | None:
    """Old dumps declare no inputs. `convert` does, where the text shows their types."""
    unsized = [storage for storage in kernel.storages if storage.shape is None]
    shown = {storage.dtype for storage in kernel.storages if storage.typed}
    whole = not (unit.cut or kernel.effects.unread or kernel.function.ambiguities)
    if not (whole and unsized) or any(storage.dtype not in shown for storage in unsized):
        return None
    settings = replace(kernel.settings, dialect=str(unit.dialect), function=None)
    try:
        (converted,) = syntax.outline(convert(unit.text, settings)).units
    except syntax.Unprintable:
        return None
    result = reschedule(_read(converted, kernel.settings))
    names = ", ".join(f"`{storage.name}`" for storage in unsized)
    guess = f"the sizes of {names} are as far as the accesses reach; --size NAME=N says otherwise"
    return (result, [guess]) if result.iterations >= MIN_ITERATIONS_TO_INFER else None


def _printable(kernel: Kernel) -> Rescheduled:
    result = reschedule(kernel)
    try:
        if result.nests:
            syntax.to_script([kernel.function])
    except syntax.Unprintable as error:
        reason = f"it cannot be written as TVMScript: {error}"
        return Rescheduled(kernel.function, (Outcome((), False, reason),))
    return result


def _with_the_rest_fixed(result: Rescheduled, settings: Settings) -> tuple[ir.Function, Fixed]:
    """Fix the function with a call in place of each new nest, and then put the nests back.

    A call hands over the nest's buffers, so no fix changes those, and its arguments show what
    they are once the text is read back.
    """
    calls, hidden = {}, {}
    for number, nest in enumerate(result.nests):
        own = {declare.buffer for declare in trees.find(ir.Declare, nest)}
        accesses = (n for n in trees.walk(nest) if isinstance(n, ir.Load | ir.Store))
        buffers = list({n.buffer.storage: None for n in accesses if n.buffer.storage not in own})
        name = f"tirlint.nest.{number}"
        arguments: tuple[ir.Expr, ...] = (ir.Text(name), *map(ir.Pointer, buffers))
        calls[nest] = ir.Evaluate(ir.Call("call_extern", arguments, ir.INT32))
        hidden[name] = nest, buffers
    (unit,) = syntax.outline(syntax.to_script([trees.substitute(result.function, calls)])).units
    fixed = fix_unit(unit, replace(settings, dialect=None, function=None))
    if not fixed.applied:
        return result.function, fixed
    function = syntax.read(unit.with_text(fixed.text))
    restored = {}
    for stmt in trees.find(ir.Evaluate, function):
        match stmt.value:
            case ir.Call("call_extern", (ir.Text(name), *pointers)) if name in hidden:
                nest, buffers = hidden[name]
                now = [p.buffer.storage for p in pointers if isinstance(p, ir.Pointer)]
                restored[stmt] = _rebound(nest, dict(zip(buffers, now, strict=True)))
    return trees.substitute(function, restored), fixed


def _rebound(nest: ir.Scope, storages: dict[ir.Buffer, ir.Buffer]) -> ir.Scope:
    buffers = dict(storages)
    for declare in trees.find(ir.Declare, nest):
        if (base := declare.buffer.base) is not None:
            buffers[declare.buffer] = replace(declare.buffer, base=storages[base])

    def rebind(node: ir.Node) -> ir.Node:
        if isinstance(node, ir.Load | ir.Store | ir.Declare) and node.buffer in buffers:
            return replace(node, buffer=buffers[node.buffer])
        return node

    return trees.transform(nest, rebind)

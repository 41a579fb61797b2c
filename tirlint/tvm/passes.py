"""Passes that print each function, run a job on the text, and have TVM read it back."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import tvm

from tirlint import syntax
from tirlint.errors import TirlintError
from tirlint.jobs import batch
from tirlint.jobs.fixing import FIX
from tirlint.jobs.hoisting import Split, hoisting
from tirlint.jobs.job import Job, Result
from tirlint.jobs.optimizing import knowing
from tirlint.optimizer.rescheduling import KnownParameters
from tirlint.settings import Settings
from tirlint.tvm.scripts import kernel_names, printed, read_back, target_of, warn
from tirlint.tvm.weights import Packed, known_parameters, pack, specialize
from tirlint.workspace.cache import Cache
from tirlint.workspace.config import validated
from tirlint.workspace.documents import require_tir

_LOG = logging.getLogger("tirlint")
RESCHEDULED = "tirlint.rescheduled"
"""Marks a function whose every nest has our schedule, which leaves nothing to fix."""

_X86_LEVELS = {"avx512bw": "avx512", "avx2": "avx2", "sse2": "sse2"}


def fix_pass(settings: Settings | None = None) -> tvm.transform.Pass:
    """A pass that fixes each `PrimFunc`. Each fix is logged to `tirlint`, at level INFO."""
    given = validated(settings)

    def run(module: tvm.IRModule, _: tvm.transform.PassContext) -> tvm.IRModule:
        result = module.clone()
        texts = {name: printed(name, module[name]) for name in _chosen(module, given)}
        for name, fixed in _results(module, texts, lambda _: FIX, given, "fixed"):
            lines = [f"{name}: {change.rule}: {change.summary}" for change in fixed.applied]
            if not fixed.complete:
                _LOG.info("%s: incomplete: an analysis ran out of budget or time", name)
            if fixed.applied and (read := read_back(name, module[name], fixed.text, "fixed")):
                result[name] = read
                _log(name, lines, fixed.assumptions)
        return result

    return tvm.transform.module_pass(run, opt_level=0, name="tirlint.Fix")


def optimize_pass(settings: Settings | None = None) -> tvm.transform.Pass:
    """A pass that schedules each `PrimFunc` afresh, and fixes what it cannot schedule.

    The target is the function's own, or else that of the enclosing `with target:`. What was done,
    or why not, is logged to `tirlint`, at level INFO. A kernel's work on constants alone, such as
    packing its weights, is done here, and its calls are given the results.
    """
    given = validated(settings)

    def run(module: tvm.IRModule, _: tvm.transform.PassContext) -> tvm.IRModule:
        result = module.clone()
        if given.function is None:  # A copy would have another name.
            specialize(result)
        _optimize(result, given)
        return result

    return tvm.transform.module_pass(run, opt_level=0, name="tirlint.Optimize")


def _optimize(module: tvm.IRModule, settings: Settings) -> None:
    every = {name: printed(name, module[name]) for name in kernel_names(module)}
    known = defaultdict(KnownParameters, known_parameters(module, every.values()))
    texts = {name: every[name] for name in _chosen(module, settings)}
    for name in texts:
        if target_of(module[name]) is None and settings.target is None:
            raise ValueError(f"`{name}` has no target: run the pass under `with target:`")

    done = dict(_results(module, texts, lambda name: knowing(known[name]), settings, "optimized"))
    weighted = {name: each.text for name, each in done.items() if known[name].constant}
    splits = dict(
        _results(module, weighted, lambda name: hoisting(known[name].constant), settings, "packed")
    )
    packed = {}
    for name, each in done.items():
        (report,) = each.reports
        lines = [*replace(report, function=name).lines()]
        old = module[name].with_attr(RESCHEDULED, True) if report.whole else module[name]
        if splits.get(name) and (parts := _read_parts(name, old, splits[name][0])):
            packed[name] = parts
            lines.insert(0, f"{name}: its work on constants alone is done in the build")
        elif report.rescheduled or report.fixes:
            if not (read := read_back(name, old, each.text, "optimized")):
                continue
            module[name] = read
        _log(name, lines, each.assumptions)
    if packed:
        pack(module, packed)


def _read_parts(name: str, old: tvm.tirx.PrimFunc, split: Split) -> Packed | None:
    packer = read_back(name, None, split.packer, "packed")
    rest = packer and read_back(name, old, split.rest, "packed")
    return Packed(split, packer, rest) if rest else None


def _chosen(module: tvm.IRModule, settings: Settings) -> list[str]:
    named = filter(settings.chooses, kernel_names(module))
    return [name for name in named if RESCHEDULED not in module[name].attrs]


def _processor(target: tvm.target.Target | None) -> str | None:
    """Our name for an LLVM target's vectors. Arm's are read from the function's attribute."""
    if target is None or target.kind.name != "llvm" or "arm_cpu" in target.keys:
        return None
    has = tvm.target.codegen.target_has_features
    return next((name for feature, name in _X86_LEVELS.items() if has(feature, target)), "sse2")


def _results(
    module: tvm.IRModule,
    texts: dict[str, str],
    job_for: Callable[[str], Job[Result]],
    settings: Settings,
    verb: str,
) -> Iterator[tuple[str, Result]]:
    documents, requests = {}, []
    for name, text in texts.items():
        try:
            documents[name] = require_tir(syntax.outline(text))
        except TirlintError as error:
            warn(name, verb, "tirlint cannot read it", error)
            continue
        (unit,) = documents[name].units
        own = replace(settings, target=settings.target or _processor(target_of(module[name])))
        requests.append(batch.Request(job_for(name), unit, own))
    outcomes = batch.outcomes(requests, cache=Cache())
    for (name, document), request, outcome in zip(
        documents.items(), requests, outcomes, strict=True
    ):
        try:
            yield name, request.job.gathered(document, [request.unit], [outcome])
        except TirlintError as error:
            warn(name, verb, "tirlint cannot read it", error)


def _log(name: str, lines: Iterable[str], assumptions: Iterable[str]) -> None:
    for line in (*lines, *(f"{name}: assumed: {assumption}" for assumption in assumptions)):
        _LOG.info("%s", line)

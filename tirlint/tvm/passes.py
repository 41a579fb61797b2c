"""Passes that print each function, fix the text, and have TVM read it back."""

from __future__ import annotations

import logging
import warnings
from itertools import count
from typing import Any

import tvm
import tvm.s_tir
import tvm.script
from tvm import tirx
from tvm.tirx import compilation_pipeline

from tirlint.errors import TirlintError
from tirlint.jobs.fixing import fix_text
from tirlint.settings import Settings

_LOG = logging.getLogger("tirlint")
_NUMBERS = count()
_PACKING = ("SplitHostDevice", "MakePackedAPI", "FP8StorageLegalize", "BF16StorageLegalize")
"""The end of TVM's pipeline. It cannot read what they print, so fixing comes before them."""


class ReadBackWarning(UserWarning):
    """A function was left as it was, since its text could not make the round trip."""


def fix_pass(settings: Settings | None = None) -> tvm.transform.Pass:
    """A pass that fixes each `PrimFunc`. Each fix is logged to `tirlint`, at level INFO."""

    def run(module: tvm.IRModule, _: tvm.transform.PassContext) -> tvm.IRModule:
        result = module.clone()
        for name, function in module.functions.items():
            if isinstance(function, tirx.PrimFunc):
                result[name] = _fixed(name.name_hint, function, settings or Settings())
        return result

    return tvm.transform.module_pass(run, opt_level=0, name="tirlint.Fix")


def _fixed(name: str, function: tirx.PrimFunc, settings: Settings) -> tirx.PrimFunc:
    if settings.function not in (None, name):
        return function
    try:
        fixed = fix_text(function.with_attr("global_symbol", name).script(), settings)
    except TirlintError as error:
        return _kept(name, function, "tirlint cannot read it", error)
    if not fixed.applied:
        return function
    try:
        read = tvm.script.from_source(fixed.text, check_well_formed=False)
    except Exception as error:  # TVM's parser raises many unrelated types.
        return _kept(name, function, "TVM cannot read the fixed text back", error)
    for change in fixed.applied:
        _LOG.info("%s: %s: %s", name, change.rule, change.summary)
    for assumption in fixed.assumptions:
        _LOG.info("%s: assumed: %s", name, assumption)
    read = read.without_attr("global_symbol")
    return read.with_attrs(function.attrs) if function.attrs else read


def _kept(name: str, function: tirx.PrimFunc, reason: str, error: Exception) -> tirx.PrimFunc:
    cause = " ".join(str(error).split())[:200]
    warnings.warn(f"`{name}` is not fixed: {reason}: {cause}", ReadBackWarning, stacklevel=2)
    return function


def pipeline(settings: Settings | None = None) -> str:
    """Register a TIR pipeline and return its name, for `tvm.compile(.., tir_pipeline=NAME)`.

    It is TVM's own, with the functions fixed once in block form and again once lowered.
    """

    def factory() -> tuple[Any, ...]:
        lower, *finalizers = tirx.get_tir_pipeline("s_tir")
        packing = [getattr(tirx.transform, name)() for name in _PACKING]
        fix = fix_pass(settings)

        def run(module: tvm.IRModule, context: tvm.transform.PassContext) -> tvm.IRModule:
            module = fix(module)
            with _without(context, [each.info.name for each in packing]):
                module = lower(module)
            return tvm.transform.Sequential([fix, *packing])(module)

        return tvm.transform.module_pass(run, opt_level=0, name="tirlint.Pipeline"), *finalizers

    name = f"tirlint-{next(_NUMBERS)}"
    compilation_pipeline.PIPELINE_MAP[name] = factory
    return name


def _without(context: tvm.transform.PassContext, passes: list[str]) -> tvm.transform.PassContext:
    return tvm.transform.PassContext(
        opt_level=context.opt_level,
        required_pass=list(context.required_pass),
        disabled_pass=[*context.disabled_pass, *passes],
        instruments=list(context.instruments),
        config=dict(context.config),
    )

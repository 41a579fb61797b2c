"""TVM's own lowering of TIR, with `fix` in it."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count
from threading import Lock
from typing import Any
from unittest import mock

import tvm
import tvm.s_tir
from tvm import tirx
from tvm.tirx import compilation_pipeline

from tirlint.settings import Settings
from tirlint.tvm.passes import fix_pass

_NUMBERS = count()
_WATCHING = Lock()


def pipeline(settings: Settings | None = None) -> str:
    """Register a TIR pipeline and return its name, for `tvm.compile(.., tir_pipeline=NAME)`.

    It is TVM's own, with the functions fixed once in block form and again once lowered.
    """
    fix = fix_pass(settings)
    return registered(first=[fix], lowered=fix)


def registered(first: Sequence[tvm.transform.Pass], lowered: tvm.transform.Pass) -> str:
    """The name of TVM's pipeline with more passes: at its start, and before it packs functions."""

    def factory() -> tuple[Any, ...]:
        lower, *finalizers = tirx.get_tir_pipeline("s_tir")

        def run(module: tvm.IRModule, context: tvm.transform.PassContext) -> tvm.IRModule:
            passes, end = _steps(lower, context)
            steps = [*first, *passes[:end], lowered, *passes[end:]]
            return tvm.transform.Sequential(steps)(module)

        return tvm.transform.module_pass(run, opt_level=0, name="tirlint.Pipeline"), *finalizers

    name = f"tirlint-{next(_NUMBERS)}"
    compilation_pipeline.PIPELINE_MAP[name] = factory
    return name


def _steps(
    lower: tvm.transform.Pass, context: tvm.transform.PassContext
) -> tuple[list[tvm.transform.Pass], int]:
    """The passes that `lower` runs, and the first whose output TVM cannot read back.

    TVM keeps that list in a closure, so it is watched on an empty module. Stopping `lower` early
    would take a second context around the real module, which enters the user's instruments twice.
    """
    transform = tvm.ir.transform
    with (
        _WATCHING,
        mock.patch.object(transform, "Sequential", wraps=transform.Sequential) as watched,
        transform.PassContext(config=dict(context.config)),
    ):
        lower(tvm.IRModule())
    lists = (call.args[0] for call in watched.call_args_list if call.args)
    return next(
        (passes, at)
        for passes in lists
        for at, step in enumerate(passes)
        if step.info.name.endswith("SplitHostDevice")
    )

"""From a model as a front end leaves it, to an executable."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import tvm
from tvm import relax, tirx
from tvm.relax import transform

from tirlint.settings import Settings
from tirlint.tvm.cuda import with_threads
from tirlint.tvm.folding import folding_pass
from tirlint.tvm.graph import graph_pass
from tirlint.tvm.lowering import pipeline, registered
from tirlint.tvm.passes import fix_pass, optimize_pass
from tirlint.tvm.relax import is_call, nodes_of
from tirlint.workspace.config import validated


def compile(
    module: tvm.IRModule | tirx.PrimFunc,
    target: tvm.target.Target | str | dict[str, Any],
    *,
    fast_math: bool = True,
    settings: Settings | None = None,
) -> tvm.runtime.Executable:
    """What `tvm.compile` returns, with operators fused and each kernel optimized for the target.

    A kernel that cannot be rescheduled is fixed, as in `pipeline()`. For CUDA, dlight schedules it.
    `fast_math`, which changes rounding and nothing else, takes the place of that setting.
    """
    settings = replace(validated(settings), fast_math=fast_math)
    target = tvm.target.Target(target)
    if isinstance(module, tirx.PrimFunc):
        module = tvm.IRModule.from_expr(module)
    is_cuda = target.kind.name == "cuda"
    if "cpu" not in target.keys and not is_cuda:
        return tvm.compile(module, target, tir_pipeline=pipeline(settings))
    with target:
        if any(isinstance(function, relax.Function) for function in module.functions.values()):
            module = _as_kernels(module, relayout=settings.function is None and not is_cuda)
        module = with_threads(module, settings) if is_cuda else optimize_pass(settings)(module)
    return tvm.compile(module, target, tir_pipeline=registered([], fix_pass(settings)))


def _as_kernels(module: tvm.IRModule, *, relayout: bool) -> tvm.IRModule:
    norms = (node for node in nodes_of(module) if is_call(node, "relax.nn.batch_norm"))
    if not any(call.attrs.training for call in norms):  # The pass takes no notice of `training`.
        module = transform.DecomposeOpsForInference()(module)
    dispatch = [relax.backend.DispatchSampling(), relax.backend.DispatchSortScan()]
    module = tvm.transform.Sequential([*dispatch, transform.LegalizeOps()])(module)
    fusion = [
        transform.AnnotateTIROpPattern(),
        folding_pass(),
        transform.FuseOps(),
        transform.FuseTIR(),
        transform.RewriteDataflowReshape(),  # It would not know a rescheduled reshape for a view.
        *([graph_pass()] if relayout else []),  # It renames kernels.
        transform.FoldConstant(),  # Any wide weights that no product took in.
        transform.DeadCodeElimination(),
    ]
    fused = tvm.transform.Sequential(fusion)(module.clone())
    return fused if _outside_calls(fused) >= _outside_calls(module) else module


def _outside_calls(module: tvm.IRModule) -> int:
    """Fusion drops those whose result is unused, but models rely on them, as to fill a cache."""
    return sum(isinstance(node, relax.ExternFunc) for node in nodes_of(module))

"""Which parameters of a module's kernels are always given finite constants.

A function's text does not show this, and a product of such a weight with padding is exactly zero.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np
import tvm
from tvm import relax

# TVM 0.27 moved Relax's constants into `ir`, and renamed their tensor.
_CONSTANT, _TENSOR = (
    (relax.Constant, "data") if hasattr(relax, "Constant") else (tvm.ir.GenericConst, "value")
)
_CALL = re.compile(r'(?<!T\.)(?<!def )\b(\w+)\(|T\.call_\w+\((?:"\w+", )?"(\w+)"')


def nodes_of(module: tvm.IRModule) -> list[relax.Expr]:
    """Each occurrence of an expression in the module's Relax functions."""
    found: list[relax.Expr] = []
    for function in module.functions.values():
        if isinstance(function, relax.Function):
            relax.analysis.post_order_visit(function, found.append)
    return found


def calls_of(operator: str, nodes: list[relax.Expr]) -> list[relax.Call]:
    wanted = tvm.ir.Op.get(operator)
    return [node for node in nodes if isinstance(node, relax.Call) and wanted.same_as(node.op)]


def finite_parameters(module: tvm.IRModule, kernels: Iterable[str]) -> dict[str, tuple[int, ...]]:
    """Positions by kernel, for the kernels that nothing but the module's `call_tir`s can call.

    `kernels` holds the text of each, since the two releases of TVM share no visitor of TIR.
    """
    nodes = nodes_of(module)
    mentions = Counter(node.name_hint for node in nodes if isinstance(node, tvm.ir.GlobalVar))
    mentions.update(node.global_symbol for node in nodes if isinstance(node, relax.ExternFunc))
    calls = defaultdict(list)
    for call in calls_of("relax.call_tir", nodes):
        callee, arguments, *_ = call.args
        if isinstance(callee, tvm.ir.GlobalVar) and isinstance(arguments, relax.Tuple):
            finite = {at for at, argument in enumerate(arguments.fields) if _is_finite(argument)}
            calls[str(callee.name_hint)].append(finite)
    called_by_kernels = {name for text in kernels for pair in _CALL.findall(text) for name in pair}
    return {
        name: tuple(sorted(set.intersection(*each)))
        for name, each in calls.items()
        if len(each) == mentions[name]
        and "global_symbol" not in module[name].attrs
        and name not in called_by_kernels
    }


def _is_finite(argument: relax.Expr) -> bool:
    tensor = getattr(argument, _TENSOR) if isinstance(argument, _CONSTANT) else None
    if not isinstance(tensor, tvm.runtime.Tensor):
        return False
    known = str(tensor.dtype) in ("float16", "float32", "float64")
    return known and bool(np.isfinite(tensor.numpy()).all())

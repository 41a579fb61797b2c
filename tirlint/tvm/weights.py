"""A kernel's text does not show which of its parameters are constants, but its calls do.

Work on constants alone is done once, and the product of a finite one with padding is exactly zero.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import tvm
from tvm import relax, tirx

from tirlint.jobs.hoisting import Split
from tirlint.optimizer.rescheduling import KnownParameters
from tirlint.tvm.host import built_for_host
from tirlint.tvm.relax import (
    KernelCall,
    added,
    identity,
    kernel_calls,
    nodes_of,
    rewrite_calls,
    tensor_of,
)

_CALL = re.compile(r'(?<!T\.)(?<!def )\b(\w+)\(|T\.call_\w+\((?:"\w+", )?"(\w+)"')


class Packed(NamedTuple):
    """A split, with its two texts as TVM read them."""

    split: Split
    packer: tirx.PrimFunc
    rest: tirx.PrimFunc


def _mentions(module: tvm.IRModule) -> Counter[str]:
    nodes = nodes_of(module)
    mentions = Counter(str(node.name_hint) for node in nodes if isinstance(node, tvm.ir.GlobalVar))
    mentions.update(str(node.global_symbol) for node in nodes if isinstance(node, relax.ExternFunc))
    return mentions


def specialize(module: tvm.IRModule) -> None:
    """Give a kernel a copy of its own for each set of constants, if its users differ in them."""
    uses = Counter((call.name, call.constant) for call in kernel_calls(module))
    mentions, copies = _mentions(module), {}
    for (name, constant), count in uses.items():
        if constant and count < mentions[name] and isinstance(module[name], tirx.PrimFunc):
            copies[name, constant] = added(module, name, module[name])
            mentions[name] -= count

    def redirected(call: KernelCall) -> KernelCall:
        copy = copies.get((call.name, call.constant))
        return call if copy is None else replace(call, callee=copy)

    if copies:
        rewrite_calls(module, redirected)


def known_parameters(module: tvm.IRModule, kernels: Iterable[str]) -> dict[str, KnownParameters]:
    """For the kernels that nothing but the module's `call_tir`s can call.

    `kernels` holds the text of each, since the two releases of TVM share no visitor of TIR.
    """
    mentions, calls = _mentions(module), defaultdict(list)
    for call in kernel_calls(module):
        calls[call.name].append(call)
    called_by_kernels = {name for text in kernels for pair in _CALL.findall(text) for name in pair}
    return {
        name: _known(each)
        for name, each in calls.items()
        if len(each) == mentions[name]
        and "global_symbol" not in module[name].attrs
        and name not in called_by_kernels
    }


def _known(calls: list[KernelCall]) -> KnownParameters:
    constant = sorted(set.intersection(*(set(call.constant) for call in calls)))
    finite = [at for at in constant if all(_is_finite(call.inputs[at]) for call in calls)]
    return KnownParameters(tuple(constant), tuple(finite))


def _is_finite(constant: relax.Expr) -> bool:
    tensor = tensor_of(constant)
    if tensor is None or str(tensor.dtype) not in ("float16", "float32", "float64"):
        return False
    return bool(np.isfinite(tensor.numpy()).all())


def pack(module: tvm.IRModule, kernels: Mapping[str, Packed]) -> None:
    """Run each packer on the constants of each call, which then passes the results instead."""
    run = built_for_host({name: kernel.packer for name, kernel in kernels.items()})
    callees, results = {}, {}
    for name, kernel in kernels.items():
        del module[name]
        callees[name] = added(module, name, kernel.rest)

    def repacked(call: KernelCall) -> KernelCall:
        if (kernel := kernels.get(call.name)) is None:
            return call
        given = [tensor_of(call.inputs[at]) for at in kernel.split.used]
        if (key := (call.name, *map(identity, given))) not in results:
            filled = [tvm.runtime.tensor(np.zeros(*each)) for each in kernel.split.filled]
            run(call.name, *given, *filled)
            results[key] = [relax.const(tensor) for tensor in filled]
        kept = [each for at, each in enumerate(call.inputs) if at in kernel.split.kept]
        return replace(call, callee=callees[call.name], inputs=(*results[key], *kept))

    rewrite_calls(module, repacked)

"""The values that a buffer of indexes may hold, worked out from the accesses that use them."""

from __future__ import annotations

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Access
from tirlint.backends.execution import Binding
from tirlint.ir.build import ceil_div
from tirlint.ir.evaluate import evaluate


def index_ranges(binding: Binding) -> dict[ir.Buffer, tuple[int, int]]:
    """For each `X` in a subscript `X[...] * scale + rest`, the least and greatest that fit."""
    kernel, ranges = Kernel(binding.function), dict[ir.Buffer, tuple[int, int]]()
    for access in kernel.accesses:
        for index, extent in _subscripts(access, binding):
            if found := _range(access, kernel.expand(index), extent):
                buffer, low, high = found
                least, most = ranges.get(buffer, buffer.dtype.limits)
                ranges[buffer] = max(low, least), min(high, most)
    return {buffer: (low, high) for buffer, (low, high) in ranges.items() if low <= high}


def _subscripts(access: Access, binding: Binding) -> list[tuple[ir.Expr, int]]:
    buffer, indices = access.buffer, access.node.indices
    if buffer in binding.arrays:
        shape = list(binding.shape(buffer))
    else:
        shape = [evaluate(extent, binding.symbols) or 0 for extent in buffer.shape or ()]
    is_plain = len(shape) == len(indices) and access.lanes == 1
    return list(zip(indices, shape, strict=True)) if is_plain else []


def _range(access: Access, index: ir.Expr, extent: int) -> tuple[ir.Buffer, int, int] | None:
    form = access.facts.linear(index)
    low, high, loaded = -form.constant, extent - 1 - form.constant, []
    for atom, scale in form.terms:
        source = atom.value if isinstance(atom, ir.Cast) else atom
        if isinstance(source, ir.Load) and source.dtype.is_integer and scale > 0:
            loaded.append((source.buffer, scale))
        else:
            ends = [scale * bound for bound in access.facts.bounds(atom)]
            low, high = low - min(ends), high - max(ends)
    if len(loaded) != 1:
        return None
    ((buffer, scale),) = loaded
    return buffer, ceil_div(low, scale), high // scale

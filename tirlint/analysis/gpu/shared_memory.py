"""How much shared memory each launch of a function takes."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod

from tirlint import ir
from tirlint.analysis.footprints import compacted_shape
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Site
from tirlint.ir import build, trees
from tirlint.ir.expressions import own_expressions
from tirlint.ir.intrinsics import bytes_of
from tirlint.ir.threads import is_accelerator_scope, is_dynamic_shared, is_shared

_ALIGNMENT = re.compile(r"buffer_dim_align\W+\d+\W+(\d+)\W+(\d+)\W+(\d+)")
_WIDEST_BYTES = 8  # For an element whose type the text does not give.


@dataclass(slots=True)
class Usage:
    """In bytes. No two tiles are taken to share memory."""

    static: int = 0
    dynamic: int = 0
    unsized: Counter[object] = field(default_factory=Counter)  # The shapes that are not constant.

    def is_within(self, other: Usage) -> bool:
        sized = self.static <= other.static and self.dynamic <= other.dynamic
        return sized and self.unsized <= other.unsized


def by_launch(kernel: Kernel) -> dict[ir.Var | None, Usage]:
    """Each launch goes by the variable of its outermost thread loop."""
    usages: dict[ir.Var | None, Usage] = defaultdict(Usage)
    for storage, (site, *_) in uses_of_tiles(kernel).items():
        if storage.origin is not ir.Origin.ALLOCATED:
            continue
        if is_accelerator_scope(storage) and not kernel.binds_threads:  # It is no GPU's memory.
            continue
        threads = (loop.var for loop in site.loops if loop.kind is ir.LoopKind.THREAD)
        usage, size = usages[next(threads, None)], _bytes(kernel, storage)
        if size is None:
            shape = map(trees.key, storage.shape or ())
            usage.unsized[(*shape, *row_alignments(kernel, storage))] += 1
        elif is_dynamic_shared(storage):
            usage.dynamic += size
        else:
            usage.static += size
    return usages


def uses_of_tiles(kernel: Kernel) -> dict[ir.Buffer, list[Site]]:
    """The statements that use each tile. One that only intrinsics touch takes its room too."""
    uses = {x: [a.site for a in found] for x, found in kernel.storages.items() if is_shared(x)}
    for site in kernel.sites if any(map(is_shared, kernel.survey.escaped)) else ():
        for pointer in trees.find(ir.Pointer, *own_expressions(site.stmt)):
            uses.setdefault(pointer.buffer.storage, []).append(site)
    return {storage: sites for storage, sites in uses.items() if is_shared(storage)}


def row_alignments(kernel: Kernel, storage: ir.Buffer) -> set[tuple[int, ...]]:
    """Each dimension whose stride is to be an offset past a multiple of a factor."""
    blocks = filter(None, (store.site.block for store in kernel.stores(storage)))
    found = (match for block in blocks for match in _ALIGNMENT.findall(block.attributes))
    return {tuple(map(int, match)) for match in found}


def _bytes(kernel: Kernel, storage: ir.Buffer) -> int | None:
    """Once lowered, which in block form is an estimate."""
    compacts = kernel.will_be_compacted and storage not in kernel.survey.escaped
    compacted = compacted_shape(kernel, storage) if compacts else None
    declared = [build.int_value(size) for size in storage.shape or ()]
    sizes = list(compacted or filter(None, declared))
    if not compacted and (storage.shape is None or None in declared):
        return None
    return padded_bytes(kernel, storage, sizes) if storage.typed else prod(sizes) * _WIDEST_BYTES


def padded_bytes(kernel: Kernel, storage: ir.Buffer, shape: Sequence[int]) -> int:
    """With the padding that `storage_align` asks for."""
    sizes = list(shape)
    for dimension, factor, offset in row_alignments(kernel, storage):
        stride = prod(sizes[dimension + 1 :])
        sizes[dimension + 1 :] = [stride + (offset - stride) % max(factor, 1)]
    return bytes_of(prod(sizes), storage.dtype)

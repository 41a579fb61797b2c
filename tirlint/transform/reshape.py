"""The mechanics of giving a storage another shape: its views, and each access to it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Access
from tirlint.ir import Expr, trees

Renaming = Mapping[ir.Buffer, ir.Buffer]
"""A storage and each of its views -> the buffer that takes its place."""

Changes = dict[ir.Node, trees.Replacement]


def has_plain_views(kernel: Kernel, storage: ir.Buffer) -> bool:
    """Whether every access counts the storage's own elements, compactly and from the first."""
    views = (access.buffer for access in kernel.storages[storage])
    return not any(view.offset or view.strides or view.dtype != storage.dtype for view in views)


def reshaped(
    kernel: Kernel, storage: ir.Buffer, shape_of: Callable[[ir.Buffer], tuple[Expr, ...]]
) -> Renaming:
    owner = replace(storage, shape=shape_of(storage))
    used = [*kernel.declarations, *(access.buffer for access in kernel.storages[storage])]
    views = (buffer for buffer in used if buffer.base is storage)
    return {storage: owner} | {v: replace(v, shape=shape_of(v), base=owner) for v in views}


def readdressed(
    kernel: Kernel,
    storage: ir.Buffer,
    buffers: Renaming,
    indices_of: Callable[[Access], tuple[Expr, ...] | None],
) -> Changes | None:
    """Each access with its new buffer and indices; None if one of them has no indices."""
    changes: Changes = {}
    for access in kernel.storages[storage]:  # A statement's loads come before its store.
        if (indices := indices_of(access)) is None:
            return None
        node = access.node
        if isinstance(node, ir.Store):
            node = replace(node, value=trees.substitute(node.value, changes))
        buffer = buffers.get(node.buffer, node.buffer)
        changes[access.node] = replace(node, buffer=buffer, indices=indices)
    return changes

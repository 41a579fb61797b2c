"""The mechanics of giving a storage another shape: its views, and each access to it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Access
from tirlint.ir import Expr, trees

Renaming = Mapping[ir.Buffer, ir.Buffer]
"""A storage and each of its views -> the buffer that takes its place."""

Changes = dict[ir.Node, trees.Replacement]


def is_plain_view(buffer: ir.Buffer) -> bool:
    """Whether it counts its storage's own elements, compactly and from the first."""
    return not (buffer.offset or buffer.strides or buffer.dtype != buffer.storage.dtype)


def has_plain_views(kernel: Kernel, storage: ir.Buffer) -> bool:
    return all(is_plain_view(access.buffer) for access in kernel.storages[storage])


def reshaped(
    kernel: Kernel, storage: ir.Buffer, shape_of: Callable[[ir.Buffer], Sequence[Expr]]
) -> Renaming:
    """Each new buffer is compact, and starts at the storage's first element."""

    def resized(buffer: ir.Buffer, base: ir.Buffer | None) -> ir.Buffer:
        shape = tuple(map(trees.clone, shape_of(buffer)))
        return replace(buffer, shape=shape, base=base, strides=None, offset=None)

    named = (x.buffer for x in trees.walk(kernel.function) if isinstance(x, trees.BUFFER_USERS))
    owner = resized(storage, None)
    return {storage: owner} | {view: resized(view, owner) for view in named if view.base is storage}


def readdressed(
    kernel: Kernel,
    storage: ir.Buffer,
    buffers: Renaming,
    indices_of: Callable[[Access], tuple[Expr, ...]],
) -> Changes:
    """Each access with its new buffer and indices, and each declaration and pointer to match."""
    changes: Changes = {
        node: replace(node, buffer=buffers[node.buffer])
        for node in trees.walk(kernel.function)
        if isinstance(node, ir.Declare | ir.Pointer) and node.buffer in buffers
    }
    for access in kernel.storages[storage]:  # A statement's loads come before its store.
        node = access.node
        if isinstance(node, ir.Store):
            node = replace(node, value=trees.substitute(node.value, changes))
        buffer = buffers.get(node.buffer, node.buffer)
        changes[access.node] = replace(node, buffer=buffer, indices=indices_of(access))
    return changes

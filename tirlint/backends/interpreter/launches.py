"""What an outermost thread loop launches: its grid, who shares which memory, and who waits."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

from tirlint import ir
from tirlint.elaboration.reducers import is_spelled_out
from tirlint.errors import TirlintError
from tirlint.ir import calls, trees
from tirlint.ir.tiles import has_root_block

Tags: TypeAlias = tuple[str, ...]


@dataclass(frozen=True, slots=True)
class LaunchGrid:
    loops: Mapping[str, list[ir.For]]  # By tag. All loops with one tag are one thread.
    blocks: Tags
    threads: Tags  # Virtual threads first, and `threadIdx.x` last.
    lets: Mapping[ir.Var, ir.Expr]
    copies: Mapping[ir.Buffer, Tags]
    """The storages of which each block has its own, with the threads that get a copy each."""
    reductions: frozenset[ir.Block]  # Those that reduce across threads.
    block_form: bool
    infers_barriers: bool

    def is_private(self, storage: ir.Buffer) -> bool:
        return self.copies.get(storage) == self.threads


def is_thread_loop(node: ir.Node) -> bool:
    return type(node) is ir.For and node.kind is ir.LoopKind.THREAD and bool(node.thread)


def is_virtual(tag: str) -> bool:
    return not tag.startswith(("blockIdx", "threadIdx"))


def plan_launch(root: ir.For, on_host: set[ir.Buffer], infer_barriers: bool | None) -> LaunchGrid:
    nodes = list(trees.walk(root))
    loops: dict[str, list[ir.For]] = {}
    for loop in nodes:
        if type(loop) is ir.For and is_thread_loop(loop):
            loops.setdefault(loop.thread, []).append(loop)
    blocks = tuple(tag for tag in loops if tag.startswith("blockIdx"))
    inner = sorted(set(loops) - set(blocks), key=lambda tag: (is_virtual(tag), tag), reverse=True)
    threads = tuple(inner)
    lets = {node.var: node.value for node in nodes if isinstance(node, ir.Let | ir.Axis)}

    copies = _copies(root, threads, on_host)
    tags = {loop.var: tag for tag in threads for loop in loops[tag]}
    reductions = set()
    for block in () if is_spelled_out(root) else trees.find(ir.Block, root):
        axes = [axis.value for axis in block.axes if axis.kind is ir.AxisKind.REDUCE]
        used = trees.variables(*(expanded(value, lets) for value in axes))
        if across := {tags[var] for var in used if var in tags}:
            reductions.add(block)
            for storage in trees.stored(block):
                if storage in copies:  # Every thread of the reduction sees its result.
                    copies[storage] = tuple(tag for tag in copies[storage] if tag not in across)

    has_blocks = any(type(node) is ir.Block for node in nodes)
    block_form = has_blocks or not root.launched
    if infer_barriers is None:
        infer_barriers = block_form
    infers = (has_blocks or infer_barriers) and not any(map(calls.is_barrier, nodes))
    infers |= has_root_block(root)
    return LaunchGrid(
        loops, blocks, threads, lets, copies, frozenset(reductions), block_form, infers
    )


def expanded(expr: ir.Expr, lets: Mapping[ir.Var, ir.Expr]) -> ir.Expr:
    while (further := trees.substitute(expr, lets)) is not expr:
        expr = further
    return expr


def _copies(root: ir.For, threads: Tags, on_host: set[ir.Buffer]) -> dict[ir.Buffer, Tags]:
    copies: dict[ir.Buffer, Tags] = {}
    stack: list[tuple[ir.Node, Tags]] = [(root, ())]
    while stack:
        node, around = stack.pop()
        if type(node) is ir.Declare and node.buffer.origin is ir.Origin.ALLOCATED:
            copies[node.buffer] = _owners(node.buffer, threads, around)
        elif isinstance(node, ir.Load | ir.Store):
            storage = node.buffer.storage
            on_chip = storage.scope not in ("global", "") and storage not in on_host
            if on_chip and storage.origin is ir.Origin.ALLOCATED and storage not in copies:
                copies[storage] = _owners(storage, threads, ())
        elif type(node) is ir.For and node.thread in threads:
            around += (node.thread,)
        stack += [(child, around) for child in reversed(trees.children(node))]
    return copies


def _owners(storage: ir.Buffer, threads: Tags, around: Tags) -> Tags:
    """The threads that each have a copy of a storage allocated inside the loops `around`."""
    if storage.scope.startswith("wmma"):
        raise TirlintError(
            f"cannot run an access to `{storage.name}`: only wmma intrinsics can use it"
        )
    if storage.scope in ("global", ""):
        shared = not storage.scalar and all(map(is_virtual, around))
    elif storage.scope.startswith("warp"):
        return tuple(
            t for t in threads if t != "threadIdx.x" and (t in around or not is_virtual(t))
        )
    else:
        shared = storage.scope.startswith("shared")
    return tuple(tag for tag in threads if not shared or (is_virtual(tag) and tag in around))

"""The threads that a loop can be bound to, the scopes of memory, and who shares each scope.

The tree keeps thread tags and storage scopes as they were written. Only this module parses them,
by their prefixes as TVM does, but for the interpreter, which is an independent oracle.
"""

from __future__ import annotations

from enum import Enum
from functools import lru_cache
from typing import NamedTuple, TypeGuard

from tirlint import ir

AXES = ("x", "y", "z")


class Level(Enum):
    BLOCK = "blockIdx"
    THREAD = "threadIdx"
    VIRTUAL = "vthread"


class ThreadTag(NamedTuple):
    level: Level | None  # None for an unbound loop, and where the text lost the tag.
    axis: str


class Memory(Enum):
    """A scope without its suffix: `shared.dyn` is SHARED."""

    GLOBAL = "global"
    SHARED = "shared"
    WARP = "warp"
    LOCAL = "local"
    WMMA = "wmma"
    OTHER = ""  # An accelerator's own.


@lru_cache
def _parsed_tag(tag: str) -> ThreadTag:
    level = next((level for level in Level if tag.startswith(level.value)), None)
    return ThreadTag(level, tag.partition(".")[2])


@lru_cache
def _parsed_scope(scope: str) -> Memory:
    return next(memory for memory in Memory if (scope or "global").startswith(memory.value))


def tag_of(loop: ir.For) -> ThreadTag:
    return _parsed_tag(loop.thread)


def memory_of(buffer: ir.Buffer) -> Memory:
    return _parsed_scope(buffer.scope)


def is_block_index(loop: ir.For) -> bool:
    """Whether the iterations are the blocks of a grid."""
    return tag_of(loop).level is Level.BLOCK


def is_gpu_thread(loop: ir.For) -> bool:
    """Whether the iterations are the threads of one block, which meet at barriers."""
    return tag_of(loop).level is Level.THREAD


def is_hardware_thread(node: ir.Node) -> TypeGuard[ir.For]:
    """Whether it is a loop over one axis of a launch: of its blocks, or of their threads."""
    if not isinstance(node, ir.For):
        return False
    level, axis = tag_of(node)
    return level in (Level.BLOCK, Level.THREAD) and axis in AXES


def has_default_scope(buffer: ir.Buffer) -> bool:
    return buffer.scope in ("global", "")


def is_shared(buffer: ir.Buffer) -> bool:
    """Whether each block has its own instance, which all its threads see."""
    return memory_of(buffer) is Memory.SHARED


def is_accelerator_scope(buffer: ir.Buffer) -> bool:
    """Whether its scope is a name of the user's own, such as `shared_weights`."""
    return buffer.scope.partition(".")[0] not in {memory.value for memory in Memory}


def is_dynamic_shared(buffer: ir.Buffer) -> bool:
    return buffer.scope == "shared.dyn"


def is_data_tile(buffer: ir.Buffer) -> bool:
    """Whether it is plain shared memory: not barriers, tensor memory or an accelerator's."""
    return buffer.scope in ("shared", "shared.dyn")


def is_local(buffer: ir.Buffer) -> bool:
    """Whether each thread has its own instance."""
    return memory_of(buffer) is Memory.LOCAL


def is_shared_by(buffer: ir.Buffer, loop: ir.For) -> bool:
    """Whether the loop's threads see one instance, even if it is declared inside the loop."""
    return is_shared(buffer) and is_gpu_thread(loop)


def is_private_to(buffer: ir.Buffer, loop: ir.For) -> bool:
    """Whether each iteration has its own instance, even if it is declared outside the loop."""
    if is_block_index(loop):
        return is_shared(buffer) or is_local(buffer)
    return is_gpu_thread(loop) and is_local(buffer)

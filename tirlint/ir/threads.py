"""The threads that a loop can be bound to, and the memory that they share."""

from __future__ import annotations

from tirlint import ir


def is_gpu_thread(loop: ir.For) -> bool:
    """Whether the iterations are the threads of one block, which meet at barriers."""
    return loop.thread.startswith("threadIdx")

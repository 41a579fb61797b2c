"""Finds races while parallel iterations and threads run one after another.

Each epoch, a piece of sequential work, gets the next number. Each cell remembers the epoch that
last wrote it and one that read it. Two accesses race if nothing orders their epochs.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeVar

from tirlint import ir
from tirlint.backends.execution import FaultKind
from tirlint.backends.interpreter.faults import Faulted, Undefined, element

Item = TypeVar("Item")


@dataclass(frozen=True, slots=True)
class AccessHistory:
    """By cell, for one storage."""

    writer: dict[int, int] = field(default_factory=dict)
    reader: dict[int, int] = field(default_factory=dict)


@dataclass(slots=True)
class _Fork:
    """A parallel loop in progress: its finished iterations are epochs `first` to `current`."""

    other: str
    first: int
    current: int


OTHER_THREAD = "another thread, with no barrier between"


class Clock:
    def __init__(self) -> None:
        self.now = 0
        self.warp = 0
        self.barrier: float = math.inf  # The first epoch since the running block's last barrier.
        self.warp_synced: dict[int, int] = {}  # Epochs that their own warp has waited for.
        self._next = 1
        self._forks: list[_Fork] = []

    def epochs(self, count: int) -> range:
        self._next += count
        return range(self._next - count, self._next)

    def unordered(self, iterations: Iterable[Item], other: str) -> Iterator[Item]:
        fork = _Fork(other, self._next, self._next)
        self._forks.append(fork)
        try:
            for iteration in iterations:
                self.now = fork.current = self._next
                self._next += 1
                yield iteration
        finally:
            self._forks.pop()

    def _concurrent(self, epoch: int) -> str | None:
        """Who ran `epoch`, if it could also have run after the present one."""
        if epoch == self.now:
            return None
        if epoch >= self.barrier:
            return None if self.warp_synced.get(epoch) == self.warp else OTHER_THREAD
        for fork in self._forks:
            if fork.first <= epoch < fork.current:
                return fork.other
        return None

    def read(self, history: AccessHistory, cell: int, load: ir.Load, *indices: int) -> None:
        writer, reader = history.writer.get(cell), history.reader.get(cell)
        if writer and (other := self._concurrent(writer)):
            _race(load, indices, f"read here and written by {other}")
        if not (reader and self._concurrent(reader)):
            history.reader[cell] = self.now

    def write(
        self, history: AccessHistory, cell: int, old: Any, new: Any, store: ir.Store, *indices: int
    ) -> None:
        """Storing the value that a cell has is harmless, and TVM's overlapping tiles do it."""
        writer, reader = history.writer.get(cell), history.reader.get(cell)
        if writer and (other := self._concurrent(writer)):
            if _differ(old, new):
                _race(store, indices, f"written here and, with another value, by {other}")
            history.reader[cell] = writer  # It counts on this value as a reader would.
        elif not _differ(old, new):  # Others may read it, as after TVM's `total[0] = total[0]`.
            if not (reader and self._concurrent(reader)):
                history.reader[cell] = self.now
            return
        elif reader and (other := self._concurrent(reader)):
            _race(store, indices, f"written here and used by {other}")
        history.writer[cell] = self.now


def _differ(old: Any, new: Any) -> bool:
    if type(old) is Undefined or type(new) is Undefined:
        return type(old) is not type(new)
    return bool(old != new and (old == old or new == new))


def _race(access: ir.Load | ir.Store, indices: tuple[int, ...], how: str) -> NoReturn:
    raise Faulted(FaultKind.RACE, f"{element(access, indices)} is {how}", access)

"""Finds races while parallel iterations and threads run one after another.

Each epoch, a piece of sequential work, gets the next number. Each cell remembers the epoch that
last wrote it and up to two that read it. Two accesses race if nothing orders their epochs.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeVar

from tirlint import ir
from tirlint.backends.execution import FaultKind
from tirlint.backends.interpreter.faults import Faulted, Undefined, element

Item = TypeVar("Item")
Access = ir.Load | ir.Store


@dataclass(frozen=True, slots=True)
class AccessHistory:
    """By cell, for one storage. Of accesses that nothing orders, the latest is kept at `~cell`."""

    writer: dict[int, int] = field(default_factory=dict)
    reader: dict[int, int] = field(default_factory=dict)
    updater: dict[int, int] = field(default_factory=dict)  # By an atomic operation.


@dataclass(slots=True)
class _Fork:
    """A parallel loop in progress: its finished iterations are epochs `first` to `current`."""

    other: str
    first: int
    current: int


OTHER_THREAD = "another thread, with no barrier between"

_IN_FLIGHT = -1  # In place of the writer's epoch, until it has waited for its copy.
_UNAWAITED = "a copy that may still be in flight: it needs a wait and, across threads, a barrier"


class Clock:
    def __init__(self) -> None:
        self.now = 0
        self.thread = 0  # The running one's number in its block.
        self.barrier: float = math.inf  # The first epoch since the running block's last barrier.
        # Since that barrier, where only some threads have met:
        self.owners: dict[int, int] = {}  # The thread of each epoch that ended so.
        self.awaited: dict[int, int] = {}  # By thread: its last epoch that the running one follows.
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
            owner = self.owners.get(epoch, -1)
            return (
                None
                if owner == self.thread or epoch <= self.awaited.get(owner, 0)
                else OTHER_THREAD
            )
        if epoch == _IN_FLIGHT:
            return _UNAWAITED
        for fork in self._forks:
            if fork.first <= epoch < fork.current:
                return fork.other
        return None

    def _rival(self, epochs: dict[int, int], cell: int) -> str | None:
        """Who else made one of these accesses, if nothing orders it with the present one."""
        if (first := epochs.get(cell)) is None:
            return None
        return self._concurrent(first) or self._concurrent(epochs.get(~cell, first))

    def _note(self, epochs: dict[int, int], cell: int) -> None:
        first = epochs.get(cell)
        epochs[~cell if first and self._concurrent(first) else cell] = self.now

    def read(self, history: AccessHistory, cell: int, load: ir.Load, *indices: int) -> None:
        if (writer := history.writer.get(cell)) and (other := self._concurrent(writer)):
            _race(load, indices, f"read here and written by {other}")
        if history.updater and (other := self._rival(history.updater, cell)):
            _race(load, indices, f"read here and updated atomically by {other}")
        first = history.reader.get(cell)  # This is `_note`, without the cost of a call.
        history.reader[~cell if first and self._concurrent(first) else cell] = self.now

    def update(self, history: AccessHistory, cell: int, load: ir.Load, *indices: int) -> None:
        """An atomic operation, which races only with accesses that are not."""
        if other := self._rival(history.writer, cell) or self._rival(history.reader, cell):
            _race(load, indices, f"updated atomically here and used by {other}")
        self._note(history.updater, cell)

    def write(
        self, history: AccessHistory, cell: int, old: Any, new: Any, store: ir.Store, *indices: int
    ) -> None:
        """Storing the value that a cell has is harmless, and TVM's overlapping tiles do it."""
        writer = history.writer.get(cell)
        if history.updater and (other := self._rival(history.updater, cell)):
            _race(store, indices, f"written here and updated atomically by {other}")
        if writer == _IN_FLIGHT:
            _race(store, indices, f"written here and by {_UNAWAITED}")
        if writer and (other := self._concurrent(writer)):
            if _differ(old, new):
                _race(store, indices, f"written here and, with another value, by {other}")
            history.reader[cell] = writer  # It counts on this value as a reader would.
        elif not _differ(old, new):  # Others may read it, as after TVM's `total[0] = total[0]`.
            self._note(history.reader, cell)
            return
        elif other := self._rival(history.reader, cell):
            _race(store, indices, f"written here and used by {other}")
        history.writer[cell] = self.now


class CopyGroups:
    """One thread's asynchronous copies.

    A copy writes its value at once. No access may come before the wait, so none can tell.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._open: list[tuple[AccessHistory, int]] = []
        self._committed: deque[list[tuple[AccessHistory, int]]] = deque()

    def issue(
        self, history: AccessHistory, cell: int, old: Any, new: Any, store: ir.Store, *indices: int
    ) -> None:
        if history.writer.get(cell) != _IN_FLIGHT or _differ(old, new):
            self._clock.write(history, cell, old, new, store, *indices)
        history.writer[cell] = _IN_FLIGHT
        self._open.append((history, cell))

    def commit(self) -> None:
        self._committed.append(self._open)
        self._open = []

    def wait(self, in_flight: int) -> None:
        while len(self._committed) > max(in_flight, 0):
            for history, cell in self._committed.popleft():
                history.writer[cell] = self._clock.now


def _differ(old: Any, new: Any) -> bool:
    if type(old) is Undefined or type(new) is Undefined:
        return type(old) is not type(new)
    return bool(old != new and (old == old or new == new))


def _race(access: Access, indices: tuple[int, ...], how: str) -> NoReturn:
    raise Faulted(FaultKind.RACE, f"{element(access, indices)} is {how}", access)

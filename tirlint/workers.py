"""Runs tasks on forked processes, each task under a deadline that even isl cannot outlast.

A task may run tasks of its own, whose time then counts towards its deadline.
"""

from __future__ import annotations

import gc
import os
import pickle
import signal
import traceback
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from enum import Enum, auto
from functools import partial
from selectors import EVENT_READ, PollSelector
from typing import Any, Generic, TypeVar, cast

from tirlint.errors import TirlintError
from tirlint.processes import ProcessGroup, fork, how_it_ended, wait_for
from tirlint.records import record

T = TypeVar("T")

_LENGTH_BYTES = 8


class WorkerError(TirlintError):
    """A worker died before its task's deadline."""


@record
class Task(Generic[T]):
    work: Callable[[], T]
    seconds: float  # Of processor time, so that a busy machine gives the same answers.
    on_checkpoint: Callable[[Any], None] | None = None  # Called in the parent, with each one.


def run(tasks: Sequence[Task[T]]) -> Generator[tuple[int, T | TirlintError | None], None, None]:
    """Yield each task's position and result as it ends.

    The result is None past the deadline, and a `WorkerError` if the worker died.
    """
    if tasks:
        with ProcessGroup() as group:
            yield from _run(tasks, group)


def within(seconds: float, work: Callable[[], T]) -> T | TirlintError | None:
    """The result of one task."""
    [(_, result)] = run([Task(work, seconds)])
    return result


def checkpoint(so_far: Callable[[], object]) -> None:
    """Hand over what the running task has done, in case its deadline comes. None is nothing."""
    if _running and _running.task.on_checkpoint and (result := so_far()) is not None:
        _send(_running.answers, (_Message.CHECKPOINT, result))


def processors() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Message(Enum):
    RESULT = auto()
    CHECKPOINT = auto()
    FAILURE = auto()


def _send(pipe: int, message: object) -> None:
    data = pickle.dumps(message)
    with open(pipe, "wb", closefd=False) as file:
        file.writelines((len(data).to_bytes(_LENGTH_BYTES), data))


def _receive(pipe: int) -> Any:
    """It reads no further than the message, so that the next one still wakes a selector."""

    def read(count: int) -> bytearray:
        data = bytearray()
        while len(data) < count:
            if not (part := os.read(pipe, count - len(data))):
                raise EOFError
            data += part
        return data

    return pickle.loads(read(int.from_bytes(read(_LENGTH_BYTES))))


# In a worker


@record
class _Running:
    task: Task[Any]
    answers: int


_running: _Running | None = None


def _serve(tasks: Sequence[Task[T]], orders: int, answers: int, group: ProcessGroup) -> None:
    """Until it is killed."""
    global _running
    group.join()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    gc.freeze()
    while True:
        task = tasks[_receive(orders)]
        _running = _Running(task, answers)
        signal.setitimer(signal.ITIMER_PROF, task.seconds)  # Its signal ends the process.
        try:
            _send(answers, (_Message.RESULT, task.work()))
        except (TirlintError, MemoryError, OverflowError) as error:  # The input's doing.
            _send(answers, (_Message.FAILURE, error))
        except Exception:  # A fault of ours, which might not survive pickling.
            failure = RuntimeError(f"a worker failed:\n{traceback.format_exc()}")
            _send(answers, (_Message.FAILURE, failure))
        signal.setitimer(signal.ITIMER_PROF, 0)
        gc.collect(0)  # The next task can then reuse memory that is still in the cache.


def _charge(seconds: float) -> None:
    """Bring the running task's deadline forward, by the time that a worker of its own took."""
    if _running:
        left, _ = signal.getitimer(signal.ITIMER_PROF)
        if left <= seconds:
            signal.raise_signal(signal.SIGPROF)
        signal.setitimer(signal.ITIMER_PROF, left - seconds)


# In the parent


class _Worker:
    def __init__(self, tasks: Sequence[Task[T]], group: ProcessGroup) -> None:
        (self._unread, self._orders), (self.answers, theirs) = os.pipe(), os.pipe()
        self._id = fork(partial(_serve, tasks, self._unread, theirs, group))
        os.close(theirs)  # Its end of the orders stays open, so that no order breaks the pipe.
        self.task, self.is_alive = -1, True

    def give(self, task: int) -> None:
        self.task = task
        _send(self._orders, task)

    def answer(self) -> tuple[_Message, object]:
        try:
            kind, content = _receive(self.answers)
        except EOFError:
            if (status := self._wait()) == -signal.SIGPROF:
                return _Message.RESULT, None
            return _Message.RESULT, WorkerError(f"a worker {how_it_ended(status)}")
        if kind is _Message.FAILURE:
            raise content
        return kind, content

    def stop(self) -> None:
        if self.is_alive:
            with suppress(ProcessLookupError):
                os.kill(self._id, signal.SIGKILL)
            self._wait()
        for pipe in (self._unread, self._orders, self.answers):
            os.close(pipe)

    def _wait(self) -> int | None:
        self.is_alive = False
        if (ending := wait_for(self._id)) is None:
            return None
        _charge(ending.seconds)
        return ending.status


def _run(
    tasks: Sequence[Task[T]], group: ProcessGroup
) -> Iterator[tuple[int, T | TirlintError | None]]:
    waiting = sorted(range(len(tasks)), key=lambda at: tasks[at].seconds)  # The longest go first.
    busy = PollSelector()
    try:
        while waiting or busy.get_map():
            while waiting and len(busy.get_map()) < processors():
                worker = _Worker(tasks, group)
                busy.register(worker.answers, EVENT_READ, worker)
                worker.give(waiting.pop())
            for ready, _ in busy.select():
                worker = ready.data
                at, (kind, result) = worker.task, worker.answer()
                if kind is _Message.CHECKPOINT and (keep := tasks[at].on_checkpoint):
                    keep(result)
                    continue
                if waiting and worker.is_alive:
                    worker.give(waiting.pop())
                else:
                    busy.unregister(worker.answers)
                    worker.stop()
                yield at, cast("T | TirlintError | None", result)
    finally:
        for left in busy.get_map().values():
            left.data.stop()

"""A line on the terminal that shows how far a command is, once it has taken a second.

A process of its own draws it. A thread would stand still while isl runs, and workers are forked
meanwhile.
"""

from __future__ import annotations

import json
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from select import select

from tirlint import processes, progress
from tirlint.cli.messages import say
from tirlint.report.wording import printable

_STARTED = time.monotonic()
_QUIET_SECONDS = 1.0
_FRAME_SECONDS = 0.2
_STEP_CHARACTERS = 40  # At 12 bytes each at most, a message is under 512, and so is written whole.


@contextmanager
def showing_progress(command: str) -> Iterator[None]:
    """Print nothing inside it. The line is gone when it ends. Inside another, it adds nothing."""
    if progress.is_reported() or not _is_watched():
        yield
        return
    (stop, stopper), (news, sender) = os.pipe(), os.pipe()
    for end in (news, sender):
        os.set_blocking(end, False)

    def tell(message: progress.Count | str) -> None:
        sent = printable(message)[-_STEP_CHARACTERS:] if isinstance(message, str) else message
        with suppress(BlockingIOError):  # Newer ones follow.
            os.write(sender, f"{json.dumps(sent)}\n".encode())

    drawer = processes.fork(partial(_draw, command, news, stop, stopper))
    try:
        with progress.reported_to(tell):
            yield
    finally:
        os.write(stopper, b"\n")
        processes.wait_for(drawer)
        for end in (stop, stopper, news, sender):
            os.close(end)


@contextmanager
def telling_results(command: str, *, to_program: bool) -> Iterator[Callable[[list[str]], None]]:
    """For many short steps, each with lines to print, of which none would show progress alone.

    If the lines reach the terminal, they show it. If not, they wait until our line is gone.
    """
    if not _is_watched() or (sys.stdout.isatty() and not to_program):
        yield lambda lines: say(*lines)
        return
    held: list[str] = []
    try:
        with showing_progress(command):
            yield held.extend
    finally:
        if held:
            say(*held)


def _is_watched() -> bool:
    return bool(sys.stderr and sys.stderr.isatty())


def _draw(command: str, news: int, stop: int, stopper: int) -> None:
    def stops_within(seconds: float) -> bool:
        return bool(select([stop], [], [], seconds)[0])

    os.close(stopper)  # So that the command's death stops it too.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if stops_within(max(_FRAME_SECONDS, _STARTED + _QUIET_SECONDS - time.monotonic())):
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    counted, step = (TextColumn(f"{{task.fields[{x}]}}", markup=False) for x in ("count", "step"))
    columns = command, BarColumn(16), counted, TimeElapsedColumn(), step
    line = Progress(*columns, console=Console(stderr=True), transient=True, auto_refresh=False)
    task = line.add_task(command, total=None, count="", step="")
    line.tasks[0].start_time = _STARTED
    with line, open(news, "rb") as messages:
        while True:
            for message in map(json.loads, messages.readlines()):
                if isinstance(message, str):
                    line.update(task, step=message)
                elif message[1] > 1:
                    done, total = message
                    line.update(task, completed=done, total=total, count=f"{done}/{total}")
            line.refresh()
            if stops_within(_FRAME_SECONDS):
                return

"""Child processes that end when their parent does, however it ends."""

from __future__ import annotations

import os
import signal
import subprocess
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, Self


class ProcessGroup:
    """Its members, and their children, are killed when it is left or when this process dies.

    The group's leader waits for the end of a pipe that only we hold, which even SIGKILL closes.
    """

    def __enter__(self) -> Self:
        self._leader = subprocess.Popen(
            ["/bin/sh", "-c", "read _; kill -s KILL 0"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        self.id = self._leader.pid
        return self

    def __exit__(self, *_: object) -> None:
        self._leader.communicate(b"\n")

    def join(self) -> None:
        """For a forked child: become a member, and let go of the parent's end of the pipe."""
        assert self._leader.stdin
        os.setpgid(0, self.id)
        self._leader.stdin.close()


def run(
    command: Sequence[str | Path], folder: Path | None, seconds: float, stderr: int
) -> subprocess.CompletedProcess[str]:
    """Run a program in `folder`, which gets its temporary files too, and take what it prints."""
    with ProcessGroup() as group:
        return subprocess.run(
            command,
            cwd=folder,
            env={**os.environ, "TMPDIR": str(folder)} if folder else None,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
            errors="replace",
            timeout=seconds,
            check=False,
            process_group=group.id,
        )


def fork(work: Callable[[], object]) -> int:
    """The id of a child that does the work and ends.

    `multiprocessing` is slow to import, and refuses to start a child within a pool's worker.
    """
    if child := os.fork():
        return child
    try:
        work()
        os._exit(0)
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(1)


class Ending(NamedTuple):
    status: int  # The exit code, or minus the signal.
    seconds: float  # Of processor time, with that of its own children.


def wait_for(child: int) -> Ending | None:
    """None in a program that ignores SIGCHLD, for which the system keeps no account."""
    try:
        _, status, usage = os.wait4(child, 0)
    except ChildProcessError:
        return None
    return Ending(os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime)


def how_it_ended(status: int | None) -> str:
    """For a child that gave no answer. Only SIGKILL is what a system short of memory sends."""
    if status is None:
        return "ended without an answer"
    if status >= 0:
        return f"exited with status {status}"
    if status == -signal.SIGKILL:
        return "was killed: out of memory?"
    return f"was ended by signal {-status} ({signal.strsignal(-status)})"

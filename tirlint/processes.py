"""Child processes that end when their parent does, however it ends."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Self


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

"""Has a fresh Python check a compilation's dumps, and logs what it says.

TileLang compiles on many threads, so a forked worker could inherit a held lock and never end.
"""

from __future__ import annotations

import json
import logging
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from threading import Lock

from tirlint import processes
from tirlint.settings import Settings
from tirlint.tilelang.dumps import Dump

_LOG = logging.getLogger("tirlint")
_PROGRAM = """
import sys
sys.path[:] = sys.argv[2:]
from tirlint.tilelang.reviewing import main
main(sys.argv[1])
"""
_logged: set[str] = set()
_logging = Lock()


def _log_once(level: int, text: str) -> None:
    identity = text.partition("\n")[0]
    with _logging:
        if identity in _logged:
            return
        _logged.add(identity)
    _LOG.log(level, "%s", text)


def _log_failure(subject: str, cause: str) -> None:
    _log_once(logging.WARNING, f"tirlint did not finish checking {subject}: {cause}")


@contextmanager
def failure_logged(subject: str) -> Iterator[None]:
    """Whatever goes wrong with us, the build goes on."""
    try:
        yield
    except Exception as error:
        _log_failure(subject, f"{type(error).__name__}: {error}")


def check(dumps: Sequence[Dump], settings: Settings | None, seconds: float) -> None:
    subject = ", ".join(dict.fromkeys(f"`{dump.kernel}`" for dump in dumps))
    with failure_logged(subject), tempfile.TemporaryDirectory(prefix="tirlint-") as folder:
        Path(folder, "request").write_bytes(pickle.dumps((dumps, settings)))
        cause = _run(folder, seconds)
        for record in sorted(Path(folder).glob("*.json")):
            _log_once(*json.loads(record.read_bytes()))
        if cause:
            _log_failure(subject, cause)


def _run(folder: str, seconds: float) -> str:
    """Why the checker did not finish, or nothing if it did."""
    command = [sys.executable, "-c", _PROGRAM, folder, *map(os.path.abspath, sys.path)]
    try:
        done = processes.run(command, None, seconds, subprocess.STDOUT)
    except subprocess.TimeoutExpired:
        return f"it took more than {seconds:g} seconds"
    if done.returncode == 0:
        return ""
    return done.stdout.strip() or f"its process ended with status {done.returncode}"

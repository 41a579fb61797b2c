"""The command line, run as a user runs it."""

import os
import subprocess
import sys

from support.kernels import script

COMMAND = [sys.executable, "-m", "tirlint"]

WASTEFUL = script(
    """
    for o, i in T.grid(75, 64):
        B[o * 64 + i] = A[(o * 64 + i) // 24 * 24 + (o * 16 + i) % 24]  # café
    """,
    A=4800,
    B=4800,
)
LEAN = WASTEFUL.replace("(o * 64 + i) // 24 * 24 + (o * 16 + i) % 24", "o * 64 + i")


def tirlint(*arguments, status=0, stdin="", env=None, **options):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        env={**os.environ, **(env or {})},
        timeout=300,
        **options,
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == status, done.stdout + done.stderr
    return done

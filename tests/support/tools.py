"""Outside programs that some tests need. A missing one skips the test, but fails it in CI."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def missing(what):
    if os.environ.get("TIRLINT_REQUIRE_TOOLS"):
        pytest.fail(f"{what} is missing")
    pytest.skip(f"{what} is missing")


def need(*names):
    """The path of the first of these programs that is installed."""
    return next(filter(None, map(shutil.which, names)), None) or missing(names[0])


def run_with_tvm(version, *arguments, stdin=""):
    """Run the Python that has TVM 0.`version`, with this checkout importable; return its output."""
    return _run_python(f"TVM 0.{version}", f"TIRLINT_TVM{version}", arguments, stdin)


def run_with_tilelang(*arguments, stdin=""):
    """Likewise with TileLang, which reads a kernel's source: give it a file, not `-c`.

    `tilelang.lower(kernel, target=...)` needs neither a GPU nor nvcc.
    """
    return _run_python("TileLang", "TIRLINT_TILELANG", arguments, stdin)


def _run_python(library, variable, arguments, stdin):
    python = os.environ.get(variable) or missing(f"a Python with {library} (${variable})")
    done = subprocess.run(
        [python, *map(str, arguments)],
        input=stdin,
        capture_output=True,
        text=True,
        env={**os.environ, "PYTHONPATH": str(ROOT)},
        timeout=600,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout

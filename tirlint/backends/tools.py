"""The outside programs that back ends need, and how to get each."""

from __future__ import annotations

import os
import shutil
import subprocess
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tirlint import processes
from tirlint.errors import TirlintError

COMPILE_SECONDS = 600


@dataclass(frozen=True, slots=True)
class Tool:
    purpose: str
    programs: tuple[str, ...]  # In order of preference.
    install: str
    variable: str = ""  # The environment variable that overrides `programs`.

    def find(self) -> str | None:
        wheels = Path(sysconfig.get_path("purelib")).glob("nvidia/*/bin")  # NVIDIA's, from PyPI.
        folders = os.pathsep.join([*os.get_exec_path(), "/usr/local/cuda/bin", *map(str, wheels)])
        chosen = os.environ.get(self.variable)
        found = (
            shutil.which(name, path=folders) for name in ([chosen] if chosen else self.programs)
        )
        return next(filter(None, found), None)

    def need(self) -> str:
        if path := self.find():
            return path
        name = os.environ.get(self.variable) or self.programs[0]
        raise TirlintError(f"`{name}` is needed for {self.purpose}: {self.install}")


C_COMPILER = Tool("the C back end", ("cc", "gcc", "clang"), "apt install gcc", "CC")
CPP_COMPILER = Tool("CUDA without a GPU", ("c++", "g++", "clang++"), "apt install g++", "CXX")
NVCC = Tool("compiling CUDA", ("nvcc",), "apt install nvidia-cuda-toolkit", "CUDACXX")
NVDISASM = Tool("counting GPU instructions", ("nvdisasm",), "pip install nvidia-cuda-nvdisasm")


@cache
def gpu() -> str | None:
    """The name of the first GPU that the driver lists."""
    program = shutil.which("nvidia-smi")
    if program is None:
        return None
    query = [program, "--query-gpu=name", "--format=csv,noheader"]
    done = processes.run(query, None, COMPILE_SECONDS, stderr=subprocess.DEVNULL)
    return done.stdout.partition("\n")[0].strip() or None if done.returncode == 0 else None


def output_of(command: Sequence[str | Path], folder: Path | None = None) -> str:
    """Run a compiler or the like, and return all that it prints."""
    name = Path(command[0]).name
    try:
        done = processes.run(command, folder, COMPILE_SECONDS, stderr=subprocess.STDOUT)
    except subprocess.TimeoutExpired as error:
        raise TirlintError(f"`{name}` was stopped after {COMPILE_SECONDS} seconds") from error
    except OSError as error:
        raise TirlintError(f"`{name}` cannot be started: {error.strerror}") from error
    if done.returncode:
        lines = done.stdout.splitlines()
        errors = [line for line in lines if "error" in line or "undefined" in line] or lines
        raise TirlintError(f"`{name}` failed: {'; '.join(line[:200] for line in errors[:3])}")
    return done.stdout

"""A kernel built into a program of its own, so that a crash or a hang stays in that process."""

from __future__ import annotations

import math
import re
import signal
import struct
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path
from typing import Protocol

import numpy as np

from tirlint import processes
from tirlint.backends.emitter.code import Source
from tirlint.backends.execution import Array, Binding, Fault, FaultKind, Outcome
from tirlint.backends.tools import output_of
from tirlint.errors import TirlintError
from tirlint.targets import host_features

_FAULTED, _FAILED = 3, 4  # The exit statuses of runtime/driver.h.


@dataclass(frozen=True, slots=True)
class Toolchain:
    """How to build and start a program. `runner` is what the user is told that it ran on."""

    runner: str
    compiler: tuple[str, ...]  # With its flags.
    launcher: tuple[str, ...] = ()  # An emulator.
    suffix: str = ".c"
    preamble: str = ""  # Source that goes before the kernel's.
    checks: bool = True  # Whether it can run source with checks.
    timed: bool = True  # Whether the time it takes means anything.


class ProgramCache(Protocol):
    def get(self, key: str) -> object: ...
    def put(self, key: str, value: object) -> None: ...


def runtime_text(name: str) -> str:
    return files("tirlint.backends").joinpath("runtime", name).read_text()


class Program:
    def __init__(
        self,
        source: Source,
        toolchain: Toolchain,
        externs: Sequence[Path],
        cache: ProgramCache | None = None,
    ) -> None:
        _require_definitions(source, externs)
        self.source, self.toolchain = source, toolchain
        self._folder = tempfile.TemporaryDirectory(prefix="tirlint-")
        self._path = Path(self._folder.name) / "kernel"
        text = toolchain.preamble + source.text + _caller(source) + runtime_text("driver.h")
        linked = [path.resolve() for path in externs] if source.externs else []
        if cache is None or linked:  # The user's files may include others, which no key covers.
            self._compile(text, linked)
            return
        key = repr((text, toolchain, _fingerprint(toolchain.compiler[0]), host_features()))
        if isinstance(executable := cache.get(key), bytes):
            self._path.write_bytes(executable)
            self._path.chmod(0o700)
        else:
            self._compile(text, linked)
            cache.put(key, self._path.read_bytes())

    def _compile(self, text: str, linked: Sequence[Path]) -> None:
        main = self._path.with_suffix(self.toolchain.suffix)
        main.write_text(text)
        output_of(
            [*self.toolchain.compiler, main.name, *linked, "-o", "kernel", "-lm"], main.parent
        )

    def run(self, binding: Binding, deadline: float, seconds: float = 0) -> tuple[Outcome, float]:
        """The outcome of one call, and the best time of the calls made in `seconds`."""
        runner = self.toolchain.runner
        with tempfile.TemporaryDirectory(prefix="tirlint-") as folder:
            inputs, outputs = Path(folder, "inputs"), Path(folder, "outputs")
            _write_inputs(inputs, binding)
            command = [*self.toolchain.launcher, *map(str, (self._path, inputs, outputs, seconds))]
            try:
                done = processes.run(command, Path(folder), deadline, stderr=subprocess.PIPE)
            except subprocess.TimeoutExpired:
                message = f"the kernel was stopped after {deadline:g} seconds"
                return Outcome(runner, fault=Fault(FaultKind.TIMEOUT, message)), math.inf
            report = done.stdout.rstrip().rpartition("\n")[2].split()
            if done.returncode or report[:1] != ["seconds"]:
                return Outcome(runner, fault=self._fault(done, report)), math.inf
            return Outcome(runner, _read_outputs(outputs, binding)), float(report[1])

    def _fault(self, done: subprocess.CompletedProcess[str], report: list[str]) -> Fault:
        if done.returncode == _FAULTED and report[:1] == ["fault"]:
            number, *values = map(int, report[1:])
            if number < 0:  # Fibers notice this even in source with no checks.
                return Fault(FaultKind.DIVERGENT_BARRIER, "only some threads reach a barrier")
            check = self.source.checks[number]
            return replace(check, message=check.message.format(*values))
        if done.returncode == _FAILED:
            reason = done.stderr.strip()
            if not re.search("illegal|misaligned|launch failure", reason):  # CUDA's kernel faults.
                raise TirlintError(f"{self.toolchain.runner}: {reason}")
        elif done.returncode < 0:
            reason = (signal.strsignal(-done.returncode) or "killed").lower()
        else:
            reason = f"it exited with status {done.returncode}"
        return Fault(FaultKind.CRASH, f"the kernel crashed: {reason}")


def _fingerprint(compiler: str) -> tuple[int, str]:
    """It may be a script, which can change apart from the compiler that it starts."""
    version = ""
    with suppress(TirlintError):  # It need not have the option. If it is broken, compiling says so.
        version = output_of([compiler, "--version"])
    return Path(compiler).stat().st_mtime_ns, version


def _require_definitions(source: Source, externs: Sequence[Path]) -> None:
    """Otherwise the linker would find the name in the C library, whatever it does there."""
    try:
        supplied = "\n".join(path.read_text(errors="replace") for path in externs)
    except OSError as error:
        raise TirlintError(f"{error.filename}: cannot be read: {error.strerror}") from error
    for name in sorted(source.externs):
        if not re.search(rf"\b{name}\s*\([^;{{}}()]*\)\s*{{", supplied):
            raise TirlintError(
                f"cannot run the extern function `{name}`: define it in a C file, "
                "and give that with --extern"
            )


def _caller(source: Source) -> str:
    buffers = [kind for kind in source.parameters if kind.endswith("*")]
    symbols = source.parameters[len(buffers) :]
    arguments = [f"({kind})buffers[{at}]" for at, kind in enumerate(buffers)]
    for at, kind in enumerate(symbols):
        arguments.append(
            f"({kind})symbols[{at}].{'whole' if kind.endswith(('_t', 'bool')) else 'real'}"
        )
    return f"""
#define TIRLINT_BUFFERS {len(buffers)}
#define TIRLINT_SYMBOLS {len(symbols)}
typedef union {{ int64_t whole; double real; }} tirlint_symbol;
__attribute__((noinline))
static {source.result} tirlint_call(void **buffers, const tirlint_symbol *symbols) {{
  {"" if source.result == "void" else "return "}{source.entry}({", ".join(arguments)});
}}
"""


def _write_inputs(path: Path, binding: Binding) -> None:
    with path.open("wb") as file:
        for var, value in binding.symbols.items():
            whole = struct.pack("Q", int(value) % 2**64) if not var.dtype.is_float else None
            file.write(whole or struct.pack("d", value))
        for buffer, array in binding.arrays.items():
            file.write(struct.pack("qq", array.nbytes, buffer in binding.signature.written))
            file.write(array.tobytes())


def _read_outputs(path: Path, binding: Binding) -> dict[str, Array]:
    with path.open("rb") as file:
        return {
            buffer.name: np.fromfile(file, array.dtype, array.size).reshape(array.shape)
            if buffer in binding.signature.written
            else array
            for buffer, array in binding.arrays.items()
        }

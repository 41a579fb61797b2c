"""Emitting and running a function on whichever back end is asked for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Protocol, cast

from tirlint import ir
from tirlint.backends.device.primitives import first_intrinsic
from tirlint.backends.emitter.code import Source
from tirlint.backends.execution import Binding, FaultKind, Outcome, bind
from tirlint.backends.lowering import Lowered, lower
from tirlint.backends.lowering.launch import binds_threads
from tirlint.backends.preparation import prepared
from tirlint.backends.programs import Program, ProgramCache, Toolchain
from tirlint.backends.samples import InputStyle, candidates
from tirlint.backends.support import require_support
from tirlint.backends.tools import Tool
from tirlint.targets import Target, target_named

COMPILED = ("c", "neon", "cuda")
INTERPRETER = "interp"
DEADLINE_SECONDS = 300

_UNCLASHING_NAME = "tirlint"


class Backend(Protocol):
    """What the modules named in `COMPILED` have."""

    TOOLS: tuple[Tool, ...]

    def emit(self, kernel: Lowered, target: Target, checked: bool = False) -> Source: ...

    def toolchain(self, target: Target, timing: bool) -> Toolchain:
        """Unless for `timing`, it does not fuse multiplies with adds, so results are exact."""

    def figures(self, source: Source, target: Target) -> Mapping[str, int | float | str]:
        """What can be said of the code's speed without running it."""


@dataclass(frozen=True, slots=True)
class RunOptions:
    target: str | None = None
    externs: tuple[Path, ...] = ()  # C files that define the kernel's extern functions.
    deadline: float = DEADLINE_SECONDS
    checked: bool = True
    threads: int = 1  # For `parallel` loops, when timing.
    cache: ProgramCache | None = None


def backend_named(name: str) -> Backend:
    assert name in COMPILED
    return cast(Backend, import_module(f"tirlint.backends.{name}"))


def chosen(name: str, function: ir.Function) -> str:
    """`auto` is cuda for a function that binds threads, and otherwise c."""
    return name if name != "auto" else "cuda" if binds_threads(function) else "c"


def runnable(function: ir.Function) -> ir.Function:
    """The function itself, or the error that says why no inputs would let it run."""
    require_support(prepared(function))
    return function


def emit(function: ir.Function, backend: str, target: str | None = None) -> Source:
    """Source as a user gets it: with no checks, and with the function's own name."""
    return backend_named(chosen(backend, function)).emit(lower(function), target_named(target))


def run(binding: Binding, backend: str = "auto", options: RunOptions | None = None) -> Outcome:
    options = options or RunOptions()
    if backend == INTERPRETER or (backend == "auto" and first_intrinsic(binding.function)):
        from tirlint.backends import interpreter

        return interpreter.run(binding, seconds=options.deadline)
    return program(binding, backend, options, timing=False).run(binding, options.deadline)[0]


def run_on_samples(
    blank: Binding, backend: str, options: RunOptions, style: InputStyle = InputStyle.WIDE
) -> tuple[Binding, Outcome]:
    """Run on the first random inputs that the kernel accepts, or else on the last tried."""
    for inputs in candidates(blank, style):
        binding = bind(blank.function, inputs)
        outcome = run(binding, backend, options)
        if outcome.fault is None or outcome.fault.kind is FaultKind.TIMEOUT:
            break
    return binding, outcome


def usable_sample(blank: Binding, backend: str, options: RunOptions, style: InputStyle) -> Binding:
    """Random inputs. Only a kernel that makes indexes of its data is run to choose them."""
    first, *more = islice(candidates(blank, style), 2)
    if more:
        return run_on_samples(blank, backend, options, style)[0]
    return bind(blank.function, first)


def figures(binding: Binding, backend: str, options: RunOptions) -> Mapping[str, int | float | str]:
    module, target = backend_named(backend), target_named(options.target)
    kernel = lower(binding.function, {buffer: binding.shape(buffer) for buffer in binding.arrays})
    return module.figures(module.emit(replace(kernel, name=_UNCLASHING_NAME), target), target)


def program(binding: Binding, backend: str, options: RunOptions, timing: bool) -> Program:
    shapes = tuple((b, binding.shape(b)) for b in binding.arrays if b.shape is None)
    return _built(binding.function, shapes, chosen(backend, binding.function), options, timing)


@lru_cache(maxsize=16)
def _built(
    function: ir.Function,
    shapes: tuple[tuple[ir.Buffer, tuple[int, ...]], ...],
    name: str,
    options: RunOptions,
    timing: bool,
) -> Program:
    backend, target = backend_named(name), target_named(options.target)
    kernel = replace(lower(function, dict(shapes)), name=_UNCLASHING_NAME)
    toolchain = backend.toolchain(target, timing)
    if timing and options.threads > 1 and name != "cuda":
        launcher = ("env", f"OMP_NUM_THREADS={options.threads}", *toolchain.launcher)
        runner = f"{toolchain.runner}, {options.threads} threads"
        compiler = (*toolchain.compiler, "-fopenmp")
        toolchain = replace(toolchain, runner=runner, compiler=compiler, launcher=launcher)
    checked = toolchain.checks and options.checked and not (timing and toolchain.timed)
    return Program(backend.emit(kernel, target, checked), toolchain, options.externs, options.cache)

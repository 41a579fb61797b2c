"""`run`, `emit`, `bench` and `doctor`. The back ends load NumPy, so each imports them on use."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click

from tirlint import syntax
from tirlint.cli.messages import print_error, say, say_text
from tirlint.cli.options import (
    FILE,
    PATH,
    TIMEOUT,
    Amount,
    Decorator,
    externs_option,
    no_cache,
    output_format,
    settings_options,
)
from tirlint.cli.progress_line import showing_progress
from tirlint.errors import TirlintError
from tirlint.targets import target_named
from tirlint.workspace import files
from tirlint.workspace.cache import Cache
from tirlint.workspace.config import Choices

if TYPE_CHECKING:
    from tirlint.backends.execution import Fault, Inputs


def _backend(*names: str) -> Decorator:
    text = "`auto` is cuda if the kernel binds threads, and otherwise c."
    return click.option("--backend", type=click.Choice(["auto", *names]), default="auto", help=text)


_inputs = click.option("--inputs", type=PATH, help="An .npz of `in:BUFFER` and `var:SYMBOL`.")
_timeout = click.option(
    "--timeout",
    type=TIMEOUT,
    default=300,
    metavar="SECONDS",
    help="Stop a kernel that runs longer (300).",
)


def _note(message: str) -> None:
    say(f"note: {message}", err=True)


def _given(path: Path | None, sizes: dict[str, int]) -> Inputs:
    from tirlint.backends.execution import Inputs, load_inputs

    inputs = load_inputs(path) if path else Inputs()
    return Inputs(inputs.arrays, {**inputs.symbols, **sizes})


def _stop_at(fault: Fault, runner: str, source: files.SourceFile, unit: syntax.Unit) -> NoReturn:
    place = source.place_in(unit, fault.span)
    print_error(f"{place}: {fault.kind}: {fault.message} [{runner}]")
    sys.exit(1)


@click.command()
@click.argument("file", type=FILE)
@_inputs
@click.option("--outputs", type=PATH, help="The .npz to write, with an `out:BUFFER` for each.")
@_backend("interp", "c", "neon", "cuda")
@externs_option
@_timeout
@click.option("--unchecked", is_flag=True, help="Run the source that `emit` prints.")
@no_cache
@settings_options()
def run(
    file: str,
    inputs: Path | None,
    outputs: Path | None,
    backend: str,
    externs: tuple[Path, ...],
    timeout: float,
    unchecked: bool,
    cache: Cache | None,
    choices: Choices,
) -> None:
    """Execute a kernel, on random inputs if none are given."""
    from tirlint.backends import runners
    from tirlint.backends.execution import bind, outputs_archive
    from tirlint.elaboration import executable

    source, settings = files.read(file), choices.settings(file)
    with showing_progress("run"):
        unit, given = source.only_unit(settings), _given(inputs, dict(settings.sizes))
        with source.errors(unit):
            function = executable(unit, given.symbols, given.types)
            binding = bind(runners.runnable(function), given, partial=not inputs)
    options = runners.RunOptions(
        settings.target, externs, timeout, checked=not unchecked, cache=cache
    )
    with source.errors(unit):
        for assumption in (*binding.function.assumptions, *binding.assumptions):
            _note(assumption)
        if not inputs:
            _note("the inputs are random: give your own with --inputs")
        with showing_progress("run"):
            if inputs:
                outcome = runners.run(binding, backend, options)
            else:
                _, outcome = runners.run_on_samples(binding, backend, options)
    if outcome.fault:
        _stop_at(outcome.fault, outcome.runner, source, unit)
    if outputs:
        named = {binding.aliases.get(k, k): v for k, v in outcome.outputs.items()}
        files.write(str(outputs), outputs_archive(named))
    saved = f"Wrote {outputs}." if outputs else "Give --outputs to keep the results."
    say(f"Ran `{unit.name}`. Runner: {outcome.runner}. {saved}", err=str(outputs) == "-")


@click.command()
@click.argument("file", type=FILE)
@_backend("c", "neon", "cuda")
@no_cache
@settings_options()
def emit(file: str, backend: str, cache: Cache | None, choices: Choices) -> None:
    """Print a kernel as one self-contained C or CUDA file."""
    source, settings = files.read(file), choices.settings(file)
    with showing_progress("emit"):
        unit = source.only_unit(settings)
    key = repr(("emit", unit, backend, settings.sizes, target_named(settings.target)))
    if not isinstance(text := cache and cache.get(key), str):
        from tirlint.backends import runners
        from tirlint.elaboration import executable

        with source.errors(unit), showing_progress("emit"):
            text = runners.emit(executable(unit, settings.sizes), backend, settings.target).text
        if cache:
            cache.put(key, text)
    files.write(files.STANDARD_OUTPUT, text)


@click.command()
@click.argument("old", type=FILE, metavar="FILE")
@click.argument("new", type=FILE, metavar="[FILE]", required=False)
@_inputs
@_backend("interp", "c", "neon", "cuda")
@externs_option
@_timeout
@click.option("--seconds", type=Amount(0), default=1.0, help="Time for about this long.")
@click.option(
    "--threads", type=click.IntRange(1, 4096), default=1, help="For `parallel` loops (1)."
)
@output_format("full", "json")
@no_cache
@settings_options()
def bench(
    old: str,
    new: str | None,
    inputs: Path | None,
    backend: str,
    externs: tuple[Path, ...],
    timeout: float,
    seconds: float,
    threads: int,
    output_format: str,
    cache: Cache | None,
    choices: Choices,
) -> None:
    """Time one version of a kernel, or two side by side. Exits with 1 if their results differ."""
    from tirlint.backends import runners
    from tirlint.jobs import benchmarking
    from tirlint.jobs.verification.pairing import Version
    from tirlint.report import timings

    settings = choices.settings(old)
    sources = [files.read(path) for path in (old, new) if path]
    options = runners.RunOptions(settings.target, externs, timeout, threads=threads, cache=cache)
    given = _given(inputs, dict(settings.sizes))
    with showing_progress("bench"):
        versions = [Version(source, source.only_unit(settings)) for source in sources]
        found = benchmarking.bench(versions, given, backend, options, seconds)
    for assumption in found.assumptions:
        _note(assumption)
    for version, timing in zip(versions, found.timings, strict=False):
        if timing.fault:
            _stop_at(timing.fault, timing.runner, version.file, version.unit)
    say_text((timings.as_json if output_format == "json" else timings.as_text)(found))
    sys.exit(1 if found.difference else 0)


@click.command()
def doctor() -> None:
    """List what can run here, and how to install the rest."""
    from tirlint.backends import runners, tools

    say("interp: built in")
    for name in runners.COMPILED:
        backend = runners.backend_named(name)
        try:
            say(f"{name}: {backend.toolchain(target_named(None), timing=True).runner}")
        except TirlintError:
            say(f"{name}: can emit source, but not run it")
        for tool in backend.TOOLS:
            say(f"  {tool.purpose}: {tool.find() or f'missing ({tool.install})'}")
    say(f"GPU: {tools.gpu() or 'none found'}")

"""`verify`."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import asdict
from math import isfinite
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tirlint.cli.backend_commands import externs_option, timeout_option
from tirlint.cli.messages import say, say_text
from tirlint.cli.options import FILE, no_cache, output_format, settings_options
from tirlint.cli.running import finish
from tirlint.errors import TirlintError
from tirlint.rules.wording import counted
from tirlint.source import Span
from tirlint.workspace import files
from tirlint.workspace.config import Choices

if TYPE_CHECKING:
    from tirlint.jobs.verification import Verification, Version

_EXCERPT = 100


@click.command()
@click.argument("old", type=FILE)
@click.argument("new", type=FILE)
@click.option("--inputs", type=FILE, help="Run on this .npz file, and on nothing else.")
@click.option(
    "--backend",
    type=click.Choice(["auto", "interp", "c", "neon", "cuda"]),
    default="auto",
    help="`auto` is the interpreter or, at real sizes, compiled C.",
)
@click.option(
    "--tolerance",
    type=click.FloatRange(0, 1),
    default=0.0,
    help="Let floats differ by this fraction of their size.",
)
@externs_option
@timeout_option
@output_format("full", "concise", "json")
@no_cache
@settings_options()
def verify(
    old: str, new: str, inputs: str | None, output_format: str, choices: Choices, **how: Any
) -> None:
    """Run two versions of a kernel under checks, and compare their results.

    Exits with 1 if they differ, or if NEW faults where OLD does not.
    """
    from tirlint.backends.execution import load_inputs
    from tirlint.jobs import verification

    settings = choices.settings(old)
    pairs = list(verification.versions(files.read(old), files.read(new), settings))
    if inputs and len(pairs) > 1:
        raise TirlintError("--inputs are for one function: choose it with --function")
    given = load_inputs(Path(inputs)) if inputs else None
    errors, records = [], []
    for before, after in pairs:
        try:
            found = verification.verify(before, after, settings, given, **how)
        except TirlintError as error:
            errors.append(f"{error} (in `{before.unit.name}`)" if len(pairs) > 1 else str(error))
            continue
        records.append(_record(found, before, after))
        if output_format != "json":
            lines = list(_lines(found, before, after))
            for line in lines[:1] if output_format == "concise" else lines:
                say(line)
    if output_format == "json":
        say_text(json.dumps({"version": 1, "functions": records}, indent=2))
    finish(errors, failed=not all(record["same"] for record in records))


def _lines(found: Verification, old: Version, new: Version) -> Iterator[str]:
    runner = " and ".join(found.runners)
    if (failure := found.failure) is None:
        yield f"{found.function}: the same in {counted(found.trials, 'trial')} ({runner})"
    else:
        yield f"{new.place(failure.new_span)}: {failure.kind}: {failure.message}"
        sides = ("NEW", new, failure.new_span), ("OLD", old, failure.old_span)
        for label, version, span in sides:
            if span:
                text = version.unit.text[span.start : span.end].splitlines()[0]
                more = " ..." * (len(text) > _EXCERPT)
                yield f"  {label} line {_line(version, span)}: {text[:_EXCERPT]}{more}"
        if failure.inputs:
            sizes = "".join(f", {name} = {value:g}" for name, value in failure.symbols.items())
            yield f"  on {failure.inputs}{sizes} ({runner})"
    for label, sentences in (
        ("proved", found.proved),
        ("tested", found.tested),
        ("not checked", found.unchecked),
        ("assumed", found.assumptions),
    ):
        yield from (f"  {label}: {sentence}" for sentence in sentences)


def _line(version: Version, span: Span | None) -> int | None:
    return version.file.lines.locate(version.unit.start + span.start)[0] if span else None


def _record(found: Verification, old: Version, new: Version) -> dict[str, Any]:
    record = {"name": found.function, "same": found.same, **asdict(found)}
    del record["function"]
    if failure := found.failure:
        record["failure"] = {
            "kind": failure.kind,
            "message": failure.message,
            "line": _line(new, failure.new_span),
            "old_line": _line(old, failure.old_span),
            "inputs": failure.inputs,
            "symbols": {  # JSON has no Inf or NaN.
                name: value if isfinite(value) else str(value)
                for name, value in failure.symbols.items()
            },
        }
    return record

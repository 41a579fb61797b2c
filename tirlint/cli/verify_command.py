"""`verify`."""

from __future__ import annotations

import gc
import json
from pathlib import Path
from typing import Any

import click

from tirlint import progress
from tirlint.cli.messages import say_text
from tirlint.cli.options import (
    FILE,
    TIMEOUT,
    Amount,
    externs_option,
    no_cache,
    output_format,
    reassociate_option,
    settings_options,
)
from tirlint.cli.progress_line import showing_progress, telling_results
from tirlint.cli.running import finish
from tirlint.errors import TirlintError
from tirlint.report.verification import described, record_of
from tirlint.workspace import files
from tirlint.workspace.config import Choices


@click.command()
@click.argument("old", type=FILE)
@click.argument("new", type=FILE)
@click.option("--prove", is_flag=True, help="Do not fall back on tests: exit with 2 instead.")
@reassociate_option
@click.option("--inputs", type=FILE, help="Run on this .npz file, and on nothing else.")
@click.option(
    "--backend",
    type=click.Choice(["auto", "interp", "c", "neon", "cuda"]),
    help="Run them, with no proof. `auto` is the interpreter or, at real sizes, compiled C.",
)
@click.option(
    "--tolerance",
    type=Amount(0, 1),
    default=0.0,
    help="Let floats differ by this fraction of their size.",
)
@externs_option
@click.option(
    "--timeout",
    type=TIMEOUT,
    metavar="SECONDS",
    help="Stop a run (300), or the proof of --prove (20), that takes longer.",
)
@output_format("full", "concise", "json")
@no_cache
@settings_options()
def verify(
    old: str,
    new: str,
    prove: bool,
    inputs: str | None,
    output_format: str,
    choices: Choices,
    **how: Any,
) -> None:
    """Prove two versions of a kernel equal, or else run both and compare their results.

    Exits with 1 if they differ, or if NEW faults where OLD does not.
    """
    from tirlint.backends.execution import load_inputs
    from tirlint.jobs import verification

    running = [how.pop(name) for name in ("backend", "tolerance", "externs")] if prove else []
    if prove and (inputs or any(running)):
        raise click.UsageError("--prove takes no --inputs, --backend, --tolerance or --extern")
    settings = choices.settings(old)
    sources = files.read(old), files.read(new)
    with showing_progress("verify"):
        pairs = list(verification.versions(*sources, settings))
    if inputs and len(pairs) > 1:
        raise TirlintError("--inputs are for one function: choose it with --function")
    given = load_inputs(Path(inputs)) if inputs else None
    errors, records = [], []
    gc.freeze()
    with telling_results("verify", to_program=output_format == "json") as tell:
        for number, (before, after) in enumerate(pairs):
            gc.collect()  # The last function's arrays are held by cycles, which are seldom sought.
            try:
                with showing_progress("verify"):
                    progress.count(number, len(pairs))
                    if prove:
                        found = verification.prove(before, after, settings, **how)
                    else:
                        found = verification.verify(before, after, settings, given, **how)
            except TirlintError as error:
                errors.append(
                    f"{error} (in `{before.unit.name}`)" if len(pairs) > 1 else str(error)
                )
                continue
            records.append(record_of(found, before, after))
            if found.status == "unknown":
                errors.append(
                    f"{new}: `{found.function}` is neither proved nor refuted: {found.undecided}"
                )
            elif output_format != "json":
                lines = list(described(found, before, after))
                tell(lines[:1] if output_format == "concise" else lines)
    if output_format == "json":
        say_text(json.dumps({"version": 1, "functions": records}, indent=2))
    finish(errors, failed=any(record["failure"] for record in records))

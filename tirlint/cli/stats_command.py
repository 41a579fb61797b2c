"""`stats`."""

from __future__ import annotations

import click

from tirlint.cli.messages import say_text
from tirlint.cli.options import FILE, no_cache, output_format, settings_options
from tirlint.cli.running import finish, run_job
from tirlint.jobs.stats import STATS
from tirlint.report.stats import stats_as_json, stats_as_text
from tirlint.workspace.cache import Cache
from tirlint.workspace.config import Choices


@click.command()
@click.argument("file", type=FILE)
@output_format("full", "json")
@no_cache
@settings_options()
def stats(file: str, output_format: str, cache: Cache | None, choices: Choices) -> None:
    """Count operations and memory traffic, without running anything."""
    counted_files = run_job(STATS, [file], choices, cache)
    functions = [function for done in counted_files.done for function in done.result]
    if functions:
        formatted = stats_as_json if output_format == "json" else stats_as_text
        say_text(formatted(functions))
    finish(counted_files.errors or ([] if functions else [f"{file}: no TIR found"]))

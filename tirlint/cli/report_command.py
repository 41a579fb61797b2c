"""`report`."""

from __future__ import annotations

import click

from tirlint.cli.options import FILE, RULE_OPTIONS, no_cache, settings_options
from tirlint.cli.running import finish, run_job
from tirlint.jobs.report import REPORT
from tirlint.report.page import page
from tirlint.workspace import files
from tirlint.workspace.cache import Cache
from tirlint.workspace.config import Choices


@click.command()
@click.argument("paths", nargs=-1, required=True, type=FILE)
@click.option("-o", "--output", default="report.html", show_default=True, type=FILE)
@no_cache
@settings_options(*RULE_OPTIONS)
def report(paths: tuple[str, ...], output: str, cache: Cache | None, choices: Choices) -> None:
    """Write one HTML page that shows where the work and the waste are."""
    batch = run_job(REPORT, paths, choices, cache)
    functions = [
        (f"{done.source.path}: " * (len(batch.done) > 1) + function.name, function)
        for done in batch.done
        for function in done.result
    ]
    if functions:
        files.write(output, page(", ".join(paths), functions))
    finish(batch.errors or ([] if functions else [f"{', '.join(paths)}: no TIR found"]))

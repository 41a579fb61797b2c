"""`stats`."""

from __future__ import annotations

import click

from tirlint.cli.messages import say_text
from tirlint.cli.options import FILE, no_cache, output_format, settings_options
from tirlint.cli.progress_line import showing_progress
from tirlint.cli.running import finish, run_job
from tirlint.errors import TirlintError
from tirlint.jobs.profiles import profiles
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
    """Count operations and memory traffic, and rank the kernels by time, without running anything.

    For a Relax module, it shows each entry point's kernels. Name a kernel for its own counts.
    """
    batch = run_job(STATS, [file], choices, cache)
    if batch.errors or not batch.done:
        finish(batch.errors or [f"{file}: no TIR found"])
    if len(batch.done) > 1:
        raise TirlintError(
            f"{file}: {len(batch.done)} files hold TIR: name one, or rank them all with `report`"
        )
    (done,) = batch.done
    with showing_progress("stats"):
        ranked = profiles([(done, done.result)], cache)
    if output_format == "json":
        say_text(stats_as_json(done.result, ranked))
        return
    shown, settings = done.result, done.settings
    if any(profile.entry for profile in ranked):
        shown = [f for f in shown if settings.function and settings.chooses(f.name)]
    say_text(stats_as_text(shown, ranked))

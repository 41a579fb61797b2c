"""`convert` and `blame`. Neither needs TVM."""

from __future__ import annotations

import click

from tirlint.cli.messages import say, say_text
from tirlint.cli.options import (
    FILE,
    RULE_OPTIONS,
    no_cache,
    output_format,
    reassociate_option,
    settings_options,
)
from tirlint.cli.progress_line import showing_progress
from tirlint.cli.running import finish
from tirlint.report.blame import blamed_as_json, blamed_lines, lineage_lines, lineages_as_json
from tirlint.report.wording import INCOMPLETE
from tirlint.workspace import files
from tirlint.workspace.cache import Cache
from tirlint.workspace.config import Choices


@click.command()
@click.argument("file", type=FILE)
@click.option("-o", "--output", type=FILE, default="-", help="Write here, not to standard output.")
@settings_options()
def convert(file: str, output: str, choices: Choices) -> None:
    """Print any dialect as TVMScript that today's TVM compiles."""
    from tirlint.jobs.convert import convert as converted

    source = files.read(file)
    with source.errors(), showing_progress("convert"):
        text = converted(source.text, choices.settings(file), python_file=source.is_python)
    files.write(output, text)


@click.command()
@click.argument("folder", type=FILE)
@click.option(
    "--prove", is_flag=True, help="Name the first pass that changes a function's results."
)
@reassociate_option
@click.option("--show-removed", is_flag=True, help="Also list what a later pass removes.")
@output_format("full", "json")
@no_cache
@settings_options(*RULE_OPTIONS)
def blame(
    folder: str,
    prove: bool,
    reassociate: bool,
    show_removed: bool,
    output_format: str,
    cache: Cache | None,
    choices: Choices,
) -> None:
    """Name the TVM pass at which each finding first appears.

    FOLDER holds what TVM's DumpIR instrument wrote during a build. With --prove, it exits with 1 if
    a pass changed a result.
    """
    from tirlint.jobs.blame import blame as blamed
    from tirlint.jobs.blame import dumped_stages

    if prove:
        _blame_by_proof(folder, reassociate, output_format, choices)
        return
    if reassociate:
        raise click.UsageError("--reassociate is for --prove")
    incomplete: set[str] = set()
    with showing_progress("blame"):
        found = blamed(dumped_stages(folder), choices.settings(folder), cache, incomplete.add)
    for name in sorted(incomplete):
        say(f"{name}: {INCOMPLETE}", err=True)
    if output_format == "json":
        say_text(blamed_as_json(found, show_removed=show_removed))
    else:
        say(*blamed_lines(found, show_removed=show_removed))


def _blame_by_proof(folder: str, reassociate: bool, output_format: str, choices: Choices) -> None:
    from tirlint.jobs.blame import dumped_stages
    from tirlint.jobs.miscompilations import lineages

    with showing_progress("blame"):
        found = lineages(dumped_stages(folder), choices.settings(folder), reassociate=reassociate)
    if output_format == "json":
        say_text(lineages_as_json(found))
    else:
        say(*(line for lineage in found for line in lineage_lines(lineage)))
    finish([], failed=any(lineage.culprit for lineage in found))

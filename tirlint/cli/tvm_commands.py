"""`convert` and `blame`. Neither needs TVM."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import click

from tirlint.cli.messages import say, say_text
from tirlint.cli.options import FILE, RULE_OPTIONS, output_format, settings_options
from tirlint.rules.wording import counted
from tirlint.workspace import files
from tirlint.workspace.config import Choices

if TYPE_CHECKING:
    from tirlint.jobs.blame import Blamed


@click.command()
@click.argument("file", type=FILE)
@click.option("-o", "--output", type=FILE, default="-", help="Write here, not to standard output.")
@settings_options()
def convert(file: str, output: str, choices: Choices) -> None:
    """Print any dialect as TVMScript that today's TVM compiles."""
    from tirlint.jobs.convert import convert as converted

    source = files.read(file)
    with source.errors():
        text = converted(source.text, choices.settings(file), python_file=source.is_python)
    files.write(output, text)


@click.command()
@click.argument("folder", type=click.Path(readable=False))
@output_format("full", "json")
@settings_options(*RULE_OPTIONS)
def blame(folder: str, output_format: str, choices: Choices) -> None:
    """Name the TVM pass at which each finding first appears.

    FOLDER holds what TVM's DumpIR instrument wrote during a build.
    """
    from tirlint.jobs.blame import blame as blamed
    from tirlint.jobs.blame import dumped_stages

    found = blamed(dumped_stages(folder), choices.settings(folder))
    if output_format == "json":
        say_text(json.dumps({"version": 1, "findings": list(map(_record, found))}, indent=2))
        return
    for each in found:
        finding = each.finding
        say(f"{finding.function}: {finding.code} {finding.rule}: {each.history}")
        place = f"{each.path}:{finding.line}:{finding.column}"
        say(f"  {place}: {finding.severity}: {finding.message}")
    remaining = sum(each.removed_by is None for each in found)
    say(f"{counted(len(found), 'finding')}, {remaining} of them never removed")


def _record(blamed: Blamed) -> dict[str, Any]:
    shown = ("rule", "code", "severity", "function", "line", "column", "message")
    return {
        **{name: getattr(blamed.finding, name) for name in shown},
        "path": blamed.path,
        "introduced_by": blamed.introduced_by,
        "removed_by": blamed.removed_by,
    }

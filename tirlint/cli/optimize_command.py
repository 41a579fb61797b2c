"""`optimize`."""

from __future__ import annotations

from collections.abc import Iterator

import click

from tirlint.cli.options import FILE, no_cache, settings_options
from tirlint.jobs.optimizing import Optimized, optimize_document
from tirlint.report.wording import printable
from tirlint.workspace import files
from tirlint.workspace.config import Choices


@click.command()
@click.argument("path", type=FILE)
@click.option("-o", "--output", type=FILE, default="-", help="Write here, not to standard output.")
@no_cache
@settings_options("select", "ignore")
def optimize(path: str, output: str, no_cache: bool, choices: Choices) -> None:
    """Schedule each loop nest afresh for a processor, and write the result as TIR.

    Nests that cannot be lifted get what `fix` would give them. --select and --ignore choose
    those fixes. What was done, or why not, goes to standard error.
    """
    source, settings = files.read(path), choices.settings(path)
    document = source.document(settings)
    with source.errors():
        result = optimize_document(document, settings)
    if output == "-":
        click.echo(result.text.encode(), nl=False)
    else:
        files.write(output, result.text)
    for line in _account(result):
        click.echo(printable(f"{source.path}: {line}"), err=True)


def _account(result: Optimized) -> Iterator[str]:
    for report in result.reports:
        for nest in report.nests:
            verb = f"rescheduled for {report.target}" if nest.rescheduled else "not rescheduled"
            outputs = [", ".join(f"`{name}`" for name in nest.outputs)] if nest.outputs else []
            yield ": ".join([report.function, *outputs, verb, nest.summary])
        if not report.nests:
            yield f"{report.function}: not rescheduled: it has no loop nest"
        for change in dict.fromkeys(report.fixes):
            yield f"{report.function}: fixed: {change.rule}: {change.summary}"
    yield from (f"assumed: {assumption}" for assumption in result.assumptions)

"""`check` and `fix`."""

from __future__ import annotations

import shutil
from dataclasses import replace
from typing import TYPE_CHECKING

import click

from tirlint.cli.messages import say, say_styled, say_text
from tirlint.cli.options import FILE, RULE_OPTIONS, no_cache, output_format, settings_options
from tirlint.cli.progress_line import showing_progress
from tirlint.cli.running import finish, run_job
from tirlint.errors import TirlintError
from tirlint.jobs.batch import Done
from tirlint.jobs.checking import CHECK
from tirlint.jobs.new_findings import beyond_baselines
from tirlint.report import fixes, machine, terminal
from tirlint.rules.wording import counted
from tirlint.workspace import files
from tirlint.workspace.cache import Cache
from tirlint.workspace.config import Choices

if TYPE_CHECKING:
    from tirlint.jobs.fixing import Fixed

_FINDINGS_SHOWN = 10
_FOR_PROGRAMS = {"json": machine.as_json, "sarif": machine.as_sarif, "github": machine.as_github}

_stdin_filename = click.option(
    "--stdin-filename",
    metavar="PATH",
    help="Take standard input for this file: its settings, its kind and its name.",
)


def _inputs(paths: tuple[str, ...], stdin_filename: str | None) -> tuple[str, ...]:
    if stdin_filename and paths and files.STANDARD_INPUT not in paths:
        raise click.UsageError("--stdin-filename names standard input: give - as a PATH, or none")
    return paths or (files.STANDARD_INPUT if stdin_filename else ".",)


@click.command()
@click.argument("paths", nargs=-1, type=FILE)
@output_format("full", "concise", *_FOR_PROGRAMS)
@click.option(
    "--limit",
    type=click.IntRange(0),
    help=f"Show this many findings, or 0 for all. The full format shows {_FINDINGS_SHOWN}.",
)
@click.option(
    "--baseline",
    type=FILE,
    help="Report only findings that are new since `tirlint baseline` wrote this.",
)
@click.option("--no-baseline", is_flag=True, help="Report those in the settings' baseline too.")
@click.option("--statistics", is_flag=True, help="Show a count for each rule, not the findings.")
@click.option("--exit-zero", is_flag=True, help="Exit with 0 even if there are findings.")
@_stdin_filename
@no_cache
@settings_options(*RULE_OPTIONS)
def check(
    paths: tuple[str, ...],
    output_format: str,
    limit: int | None,
    baseline: str | None,
    no_baseline: bool,
    statistics: bool,
    exit_zero: bool,
    stdin_filename: str | None,
    cache: Cache | None,
    choices: Choices,
) -> None:
    """Report waste and wrong code, worst first.

    A PATH is a file, a folder, or - for standard input. Exits with 1 on a warning or an error.
    """
    if statistics and output_format in ("sarif", "github"):
        raise click.UsageError(f"--statistics has no {output_format} format: use full or json")
    if baseline and no_baseline:
        raise click.UsageError("--baseline and --no-baseline contradict each other")
    checked = run_job(CHECK, _inputs(paths, stdin_filename), choices, cache, stdin_filename)
    if not no_baseline:
        with showing_progress(CHECK.name):
            checked = beyond_baselines(checked, baseline, choices)
    if statistics and output_format == "json":
        say_text(machine.statistics_as_json(checked))
    elif output_format in _FOR_PROGRAMS:
        say_text(_FOR_PROGRAMS[output_format](checked))
    elif checked.done:
        concise, columns = output_format == "concise", shutil.get_terminal_size().columns
        shown = (0 if concise else _FINDINGS_SHOWN) if limit is None else limit
        if statistics:
            lines = terminal.statistics_lines(checked.done)
        else:
            lines = terminal.finding_lines(
                checked.done, concise=concise, limit=shown, columns=columns
            )
        say_styled(lines)
    elif not checked.errors:
        say("No TIR found: nothing was checked.", err=True)
    clean = all(done.result.clean for done in checked.done)
    finish(checked.errors, failed=not (clean or exit_zero))


@click.command()
@click.argument("paths", nargs=-1, type=FILE)
@click.option("--diff", is_flag=True, help="Print the changes and write nothing; exit 1 if any.")
@click.option(
    "--verify", is_flag=True, help="Run both versions first, and write only if they agree."
)
@_stdin_filename
@no_cache
@settings_options(*RULE_OPTIONS, "dma")
def fix(
    paths: tuple[str, ...],
    diff: bool,
    verify: bool,
    stdin_filename: str | None,
    cache: Cache | None,
    choices: Choices,
) -> None:
    """Apply the proved fixes of warnings, in place.

    With --select, the selected rules' notes are fixed too. For -, the text goes to standard output.
    Exits with 2 if a limit cut the work short.
    """
    from tirlint.jobs.fixing import FIX

    fixed = run_job(FIX, _inputs(paths, stdin_filename), choices, cache, stdin_filename)
    errors: list[str | TirlintError] = [*fixed.errors]
    changed = 0
    for done in fixed.done:
        if done.result.applied and not done.source.lossless:
            reason = f"writing it as {done.source.encoding} would change other bytes too"
            message = f"{done.source.path}: not fixed: {reason}"
            if done.source.piped:  # Whoever reads our output gets no text.
                errors.append(message)
            else:
                say(message, err=True)
            continue
        try:
            if verify and done.result.applied:
                _verify(done, cache)
            _deliver(done, diff)
        except TirlintError as error:
            errors.append(str(error))
            continue
        changed += bool(done.result.applied)
        for line in fixes.account(done):
            say(line, err=True)
        errors += [
            f"{done.source.path}: incomplete: fixing `{name}` was stopped at a limit, "
            "with only the fixes that were proved until then"
            for name in done.result.unfinished
        ]
    if fixed.done or not errors:
        verb = "Would change" if diff else "Changed"
        say(f"{verb} {changed} of {counted(len(fixed.done), 'file')}.", err=True)
    finish(errors, failed=diff and changed > 0)


def _verify(done: Done[Fixed], cache: Cache | None) -> None:
    from tirlint.jobs.verification import require_same

    with done.source.errors(), showing_progress("verify"):
        require_same(done.source, replace(done.source, text=done.result.text), done.settings, cache)


def _deliver(done: Done[Fixed], diff: bool) -> None:
    source, text = done.source, done.result.text
    if diff:
        files.write(files.STANDARD_OUTPUT, fixes.as_patch(done))
    elif source.piped:
        files.write(files.STANDARD_OUTPUT, source.encoded(text))
    elif text != source.text:
        files.write(source.path, source.encoded(text), replacing=source)

"""`baseline` and `diff`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import click

from tirlint.cli.messages import say, say_text
from tirlint.cli.options import (
    FILE,
    RULE_OPTIONS,
    Amount,
    no_cache,
    output_format,
    settings_options,
)
from tirlint.cli.progress_line import showing_progress
from tirlint.cli.running import finish, run_job
from tirlint.errors import TirlintError
from tirlint.jobs.batch import Done, outcomes, run_again
from tirlint.jobs.checking import CHECK
from tirlint.jobs.gate import baseline as stored
from tirlint.jobs.gate.comparison import compare
from tirlint.jobs.gate.measures import MEASURE, Measure
from tirlint.jobs.gate.sides import Side
from tirlint.jobs.gate.version_1 import MEASURE_AS_VERSION_1
from tirlint.jobs.job import Job
from tirlint.jobs.known_findings import recorded
from tirlint.report import comparisons, machine
from tirlint.rules.wording import counted
from tirlint.workspace import files
from tirlint.workspace.cache import Cache
from tirlint.workspace.config import Choices

_DIFF_FORMATS = {
    "full": comparisons.as_text,
    "markdown": comparisons.as_markdown,
    "json": comparisons.as_json,
    "github": comparisons.as_github,
}


class _Measured(NamedTuple):
    side: Side
    errors: list[TirlintError]
    done: Sequence[Done[list[Measure]]] = ()


def _measured(
    job: Job[list[Measure]], paths: Sequence[str], choices: Choices, cache: Cache | None
) -> _Measured:
    """A lone file has no path, so that it pairs with a file of any name."""
    batch, side = run_job(job, paths, choices, cache), Side()
    root = os.path.commonpath([os.path.abspath(path) for path in paths])
    with showing_progress(job.name):
        for done in batch.done:
            path = Path(os.path.relpath(done.source.path, root)).as_posix().removesuffix(".")
            try:
                side.add(done, path, partial(outcomes, cache=cache))
            except TirlintError as error:
                batch.errors.append(error)
    if not side.measures and not batch.errors:
        raise TirlintError(f"{', '.join(paths)}: no TIR found")
    return _Measured(side, batch.errors, batch.done)


def _baseline(path: str) -> Side:
    source = files.read(path)
    with source.errors():
        return stored.loads(source.text).side


def _add_files_without_tir(side: Side, folder: str, old: Side, choices: Choices) -> None:
    """Those that had some, which may only have gone unrecognised."""
    for name in {measure.path for measure in old.measures} - side.documents.keys():
        path = os.path.join(folder, name)
        if os.path.isfile(path) and not choices.excludes(path):
            side.documents[name] = files.read(path).document(choices.settings(path))


@click.command()
@click.argument("paths", nargs=-1, required=True, type=FILE)
@click.option("-o", "--output", required=True, type=FILE, help="The .json file to write.")
@no_cache
@settings_options(*RULE_OPTIONS)
def baseline(paths: tuple[str, ...], output: str, cache: Cache | None, choices: Choices) -> None:
    """Save the counts that `diff` compares with, and the findings for `check --baseline`."""
    if not output.endswith(".json"):
        raise TirlintError(f"{output}: a baseline's name must end in .json")
    side, errors, measured = _measured(MEASURE, paths, choices, cache)
    with showing_progress(CHECK.name):
        checked = run_again(CHECK, measured, cache=cache)
    if errors := errors + checked.errors:
        finish([*errors, f"{output} was not written"])
    files.write(output, stored.dumps(side, recorded(checked.done, output)))
    findings = counted(sum(len(done.result.findings) for done in checked.done), "finding")
    say(f"Saved {counted(len(side.measures), 'function')} and {findings} to {output}.", err=True)


@click.command()
@click.argument("old", type=FILE)
@click.argument("new", type=FILE)
@output_format(*_DIFF_FORMATS)
@click.option("--max-cost-growth", "cost", type=Amount(0), metavar="PERCENT")
@click.option("--max-on-chip-growth", "on_chip", type=Amount(0), metavar="PERCENT")
@click.option(
    "--same-results/--no-same-results",
    default=None,
    help="Also fail if a function computes something else.",
)
@no_cache
@settings_options(*RULE_OPTIONS)
def diff(
    old: str,
    new: str,
    output_format: str,
    cache: Cache | None,
    choices: Choices,
    **limits: Any,
) -> None:
    """Fail if NEW is worse than OLD. Each is a file, a folder or a baseline."""
    saved = {path: _baseline(path) for path in (old, new) if path.endswith(".json")}
    job = MEASURE_AS_VERSION_1 if any(x.is_version_1 for x in saved.values()) else MEASURE
    before, after = (
        _Measured(saved[p], []) if p in saved else _measured(job, [p], choices, cache)
        for p in (old, new)
    )
    unread = {str(error): error for error in before.errors + after.errors}
    errors = list(unread)
    left, right = (
        side.chosen(choices.settings(path), other) if path in saved else side
        for path, side, other in ((old, before.side, after.side), (new, after.side, before.side))
    )
    if not errors:
        if not (left.measures or right.measures):
            raise TirlintError(f"{old}, {new}: no function to compare")
        _add_files_without_tir(right, new, left, choices)
    given = {name: value for name, value in limits.items() if value is not None}
    thresholds = replace(choices.settings(new).thresholds, **given)
    with showing_progress("diff"):
        comparison = replace(compare(left, right, thresholds, cache), errors=tuple(errors))
    if comparison.pairs or not errors:
        if output_format == "github" and unread:
            say(*map(machine.not_read, unread.values()))
        say_text(_DIFF_FORMATS[output_format](comparison))
    errors += [f"{label} was not judged: {reason}" for label, reason in comparison.unjudged]
    finish(errors, failed=comparison.regressed)

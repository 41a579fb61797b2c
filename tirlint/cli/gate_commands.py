"""`baseline` and `diff`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click

from tirlint.cli.messages import say, say_text
from tirlint.cli.options import FILE, RULE_OPTIONS, no_cache, output_format, settings_options
from tirlint.cli.running import finish, run_job
from tirlint.errors import TirlintError
from tirlint.jobs.batch import Done, run_again
from tirlint.jobs.checking import CHECK
from tirlint.jobs.gate import baseline as stored
from tirlint.jobs.gate.comparison import Recount, compare
from tirlint.jobs.gate.measures import MEASURE, MEASURE_AS_VERSION_1, Measure, measure_at
from tirlint.jobs.job import Job
from tirlint.jobs.known_findings import recorded
from tirlint.report import counts
from tirlint.rules.wording import counted
from tirlint.workspace import files
from tirlint.workspace.cache import Cache
from tirlint.workspace.config import Choices

_DIFF_FORMATS = {
    "full": counts.diff_as_text,
    "markdown": counts.diff_as_markdown,
    "json": counts.diff_as_json,
    "github": counts.diff_as_github,
}


class _Side(NamedTuple):
    measures: list[Measure]
    errors: list[str]
    recounts: list[Recount]
    done: Sequence[Done[list[Measure]]] = ()


def _measured(
    job: Job[list[Measure]], paths: Sequence[str], choices: Choices, cache: Cache | None
) -> _Side:
    """A lone file has no path, so that it pairs with a file of any name."""
    batch = run_job(job, paths, choices, cache)
    root = os.path.commonpath([os.path.abspath(path) for path in paths])
    side = _Side([], batch.errors, [], batch.done)
    for done in batch.done:
        path = Path(os.path.relpath(done.source.path, root)).as_posix().removesuffix(".")
        for position, measure in enumerate(done.result):
            side.measures.append(replace(measure, path=path))
            side.recounts.append(partial(_recount, done, position))
    if not side.measures and not side.errors:
        raise TirlintError(f"{', '.join(paths)}: no TIR found")
    return side


def _recount(done: Done[list[Measure]], position: int, sizes: Mapping[str, int]) -> Measure:
    with done.source.errors():
        return measure_at(done.source.units(done.settings)[position], done.settings, sizes)


def _baseline(path: str, choices: Choices) -> stored.Baseline:
    source, settings = files.read(path), choices.settings(path)
    with source.errors():
        saved = stored.loads(source.text)
    return saved._replace(measures=[m for m in saved.measures if settings.chooses(m.name)])


@click.command()
@click.argument("paths", nargs=-1, required=True, type=FILE)
@click.option("-o", "--output", required=True, type=FILE, help="The .json file to write.")
@no_cache
@settings_options(*RULE_OPTIONS)
def baseline(paths: tuple[str, ...], output: str, cache: Cache | None, choices: Choices) -> None:
    """Save the counts that `diff` compares with, and the findings for `check --baseline`."""
    if not output.endswith(".json"):
        raise TirlintError(f"{output}: a baseline's name must end in .json")
    measures, errors, _, measured = _measured(MEASURE, paths, choices, cache)
    checked = run_again(CHECK, measured, cache=cache)
    if errors := errors + checked.errors:
        finish([*errors, f"{output} was not written"])
    files.write(output, stored.dumps(measures, recorded(checked.done, output)))
    findings = counted(sum(len(done.result.findings) for done in checked.done), "finding")
    say(f"Saved {counted(len(measures), 'function')} and {findings} to {output}.", err=True)


@click.command()
@click.argument("old", type=FILE)
@click.argument("new", type=FILE)
@output_format(*_DIFF_FORMATS)
@click.option("--max-cost-growth", "cost", type=click.FloatRange(0), metavar="PERCENT")
@click.option("--max-on-chip-growth", "on_chip", type=click.FloatRange(0), metavar="PERCENT")
@no_cache
@settings_options(*RULE_OPTIONS)
def diff(
    old: str,
    new: str,
    output_format: str,
    cache: Cache | None,
    choices: Choices,
    **limits: float | None,
) -> None:
    """Fail if NEW is worse than OLD. Each is a file, a folder or a baseline."""
    saved = {path: _baseline(path, choices) for path in (old, new) if path.endswith(".json")}
    version_1 = any(each.version == 1 for each in saved.values())
    job = MEASURE_AS_VERSION_1 if version_1 else MEASURE
    before, after = (
        _Side(saved[p].measures, [], []) if p in saved else _measured(job, [p], choices, cache)
        for p in (old, new)
    )
    given = {name: percent for name, percent in limits.items() if percent is not None}
    thresholds = replace(choices.settings(new).thresholds, **given)
    rules = [each.rules for each in saved.values()]
    comparison = compare(
        before.measures,
        after.measures,
        thresholds,
        after.recounts,
        version_1=version_1,
        rules=rules,
    )
    errors = before.errors + after.errors
    if comparison.pairs or not errors:
        say_text(_DIFF_FORMATS[output_format](comparison))
    finish(errors, failed=comparison.regressed)

"""One job over many files: on workers, with the cache, and with answers in the files' order."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Generic, cast

from tirlint import syntax
from tirlint.errors import TirlintError
from tirlint.jobs.job import Job, Result
from tirlint.limits import deadline_seconds
from tirlint.rules.registry import all_rules
from tirlint.settings import Settings
from tirlint.targets import host
from tirlint.workspace import files, workers
from tirlint.workspace.cache import Cache
from tirlint.workspace.config import Choices
from tirlint.workspace.files import SourceFile


@dataclass(frozen=True, slots=True)
class Done(Generic[Result]):
    source: SourceFile
    settings: Settings
    result: Result


@dataclass(frozen=True, slots=True)
class Batch(Generic[Result]):
    done: list[Done[Result]]
    errors: list[str]  # One for each file that could not be done.


@dataclass(frozen=True, slots=True)
class _File:
    source: SourceFile
    settings: Settings
    document: syntax.Document
    units: list[syntax.Unit]


def _opened(paths: Iterable[str], choices: Choices, errors: list[str]) -> Iterator[_File]:
    named = [
        found
        for path in paths
        for found in (files.under(path, choices.excludes) if os.path.isdir(path) else [path])
        if found == files.STANDARD_INPUT or not choices.excludes(found)
    ]
    unmatched = []
    distinct = {os.path.realpath(path): path for path in reversed(named)}
    chosen = False
    for path in dict.fromkeys(distinct[os.path.realpath(path)] for path in named):
        settings = choices.settings(path)
        try:
            source = files.read(path)
            document = source.document(settings)
        except TirlintError as error:
            errors.append(str(error))
            continue
        if units := [unit for unit in document.units if settings.function in (None, unit.name)]:
            chosen = True
            yield _File(source, settings, document, units)
        elif document.units:
            unmatched.append((source, settings))
    for source, settings in () if chosen else unmatched[:1]:
        source.units(settings)  # Raises, naming the functions that there are.


def run(
    job: Job[Result],
    paths: Iterable[str],
    choices: Choices,
    *,
    cached: bool = True,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Batch[Result]:
    errors: list[str] = []
    opened = list(_opened(paths, choices, errors))
    cache = Cache() if cached else None

    def key(unit: syntax.Unit, settings: Settings) -> str:
        return repr((job.name, replace(unit, start=0), settings, host()))

    wanted = {key(u, file.settings): (u, file.settings) for file in opened for u in file.units}
    outcomes = {k: found for k in wanted if cache and (found := cache.get(k)) is not None}
    missing = [k for k in wanted if k not in outcomes]
    if missing:  # Load these once, not once in each worker.
        all_rules()
        syntax.parse_expression("0", {})
    tasks = [
        workers.Task(partial(job.outcome, *wanted[k]), deadline_seconds(len(wanted[k][0].text)))
        for k in missing
    ]
    with closing(workers.run(tasks)) as finished:
        for count, (at, outcome) in enumerate(finished, 1):
            outcomes[missing[at]] = (
                job.abandoned(wanted[missing[at]][0]) if outcome is None else outcome
            )
            if cache and outcome is not None and not isinstance(outcome, TirlintError):
                cache.put(missing[at], outcome)
            progress(count, len(tasks))

    done = []
    for file in opened:
        own = [cast("Result | TirlintError", outcomes[key(u, file.settings)]) for u in file.units]
        try:
            with file.source.errors():
                done.append(
                    Done(file.source, file.settings, job.gathered(file.document, file.units, own))
                )
        except TirlintError as error:
            errors.append(str(error))
    return Batch(done, errors)

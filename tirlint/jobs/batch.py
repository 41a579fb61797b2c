"""One job over many files: on workers, with the cache, and with answers in the files' order."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, Generic, NamedTuple, cast

from tirlint import progress, syntax, workers
from tirlint.errors import InputError, TirlintError
from tirlint.jobs.job import Job, Result
from tirlint.limits import deadline_seconds
from tirlint.records import record
from tirlint.rules.registry import all_rules
from tirlint.settings import Settings
from tirlint.targets import host
from tirlint.workspace import files
from tirlint.workspace.cache import Cache, Results
from tirlint.workspace.config import Choices
from tirlint.workspace.documents import chosen_units, matching_units, require_tir
from tirlint.workspace.files import SourceFile


class Request(NamedTuple, Generic[Result]):
    job: Job[Result]
    unit: syntax.Unit
    settings: Settings


@record
class Done(Generic[Result]):
    source: SourceFile
    settings: Settings
    result: Result
    document: syntax.Document
    units: list[syntax.Unit]  # Those that were chosen.


@record
class Batch(Generic[Result]):
    done: list[Done[Result]]
    errors: list[TirlintError]  # One for each file that could not be done, or its settings file.


@record
class _File:
    source: SourceFile
    settings: Settings
    document: syntax.Document
    units: list[syntax.Unit]


def _named(paths: Iterable[str], errors: list[TirlintError]) -> Iterable[str]:
    """Each file once, under the first of its names."""
    distinct: dict[str, str] = {}
    for path in paths:
        for found in files.under(path, errors.append) if os.path.isdir(path) else [path]:
            distinct.setdefault(os.path.realpath(found), found)
    return distinct.values()


def is_excluded(path: str, choices: Choices) -> bool:
    """Malformed settings exclude nothing. They are reported for the files that need them."""
    try:
        return choices.excludes(path)
    except TirlintError:
        return False


def _opened(
    paths: Iterable[str], choices: Choices, stdin_name: str | None, errors: list[TirlintError]
) -> Iterator[_File]:
    """Piped text is kept even with nothing to do, since `fix` must hand it back."""
    unmatched = []
    chosen = False
    for path in _named(paths, errors):
        piped = path == files.STANDARD_INPUT
        name = stdin_name if piped and stdin_name else path
        try:
            excluded = name != files.STANDARD_INPUT and is_excluded(name, choices)
            if excluded and not piped:
                continue
            source = files.read(path, stdin_name)
            settings = choices.settings_if_needed(source)
            nothing = syntax.Document(source.text, "", ())
            document = nothing if excluded else source.document(settings)
            with source.errors():
                units = matching_units(document, settings)
        except TirlintError as error:
            errors.append(error)
            continue
        if document.units and not units:
            unmatched.append((source, settings))
        elif units or piped:
            chosen = True
            yield _File(source, settings, document, units)
    for source, settings in () if chosen else unmatched[:1]:
        source.units(settings)  # Raises, naming the functions that there are.


def outcomes(
    requests: Sequence[Request[Result]], *, cache: Results | None
) -> list[Result | TirlintError]:
    """One for each request, in order. Equal requests are worked out once."""
    keys = [
        repr((job.name, replace(unit, start=0), replace(settings, function=None), host()))
        for job, unit, settings in requests
    ]
    wanted = dict(zip(keys, requests, strict=True))
    known = {key: found for key in wanted if cache and (found := cache.get(key)) is not None}
    missing = {key: request for key, request in wanted.items() if key not in known}
    if missing:  # Load these once, not once in each worker.
        all_rules()
        syntax.parse_expression("0", {})
    kept: dict[str, Result] = {}
    tasks = [
        workers.Task(
            partial(job.outcome, unit, settings),
            deadline_seconds(len(unit.text)),
            partial(kept.__setitem__, key),
        )
        for key, (job, unit, settings) in missing.items()
    ]
    order = list(missing)
    progress.count(0, len(tasks))
    with closing(workers.run(tasks)) as finished:
        for count, (at, outcome) in enumerate(finished, 1):
            job, unit, _ = missing[key := order[at]]
            so_far = kept.pop(key, None)
            if isinstance(outcome, workers.WorkerError):
                outcome = InputError(f"in `{unit.name}`, {outcome}")
            known[key] = (so_far or job.abandoned(unit)) if outcome is None else outcome
            if cache and outcome is not None and not isinstance(outcome, TirlintError):
                cache.put(key, outcome)
            progress.count(count, len(tasks))
    return [cast("Result | TirlintError", known[key]) for key in keys]


def run_on(
    job: Job[Result], source: SourceFile, settings: Settings, *, cache: Cache | None
) -> Result:
    """For a command that takes one file, which must hold TIR."""
    document = source.document(settings)
    with source.errors():
        units = chosen_units(require_tir(document), settings)
        requests = [Request(job, unit, settings) for unit in units]
        return job.gathered(document, units, outcomes(requests, cache=cache))


def run(
    job: Job[Result],
    paths: Iterable[str],
    choices: Choices,
    *,
    cache: Cache | None,
    stdin_name: str | None = None,
) -> Batch[Result]:
    errors: list[TirlintError] = []
    opened = list(_opened(paths, choices, stdin_name, errors))
    return _run(job, opened, list({str(error): error for error in errors}.values()), cache)


def run_again(
    job: Job[Result], earlier: Iterable[Done[Any]], *, cache: Cache | None
) -> Batch[Result]:
    """Another job on the same functions. It reads nothing, since a pipe can be read only once."""
    opened = [_File(done.source, done.settings, done.document, done.units) for done in earlier]
    return _run(job, opened, [], cache)


def _run(
    job: Job[Result], opened: Sequence[_File], errors: list[TirlintError], cache: Cache | None
) -> Batch[Result]:
    requests = [Request(job, unit, file.settings) for file in opened for unit in file.units]
    answers = iter(outcomes(requests, cache=cache))
    done = []
    for file in opened:
        own = list(islice(answers, len(file.units)))
        try:
            with file.source.errors():
                result = job.gathered(file.document, file.units, own)
            done.append(Done(file.source, file.settings, result, file.document, file.units))
        except TirlintError as error:
            errors.append(error)
    return Batch(done, errors)

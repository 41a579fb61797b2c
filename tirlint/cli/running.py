"""Running a job over the user's paths, with progress on a terminal."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

import click

from tirlint.cli.messages import print_error
from tirlint.jobs import batch
from tirlint.jobs.job import Job, Result
from tirlint.workspace.config import Choices

_QUIET_SECONDS = 0.7
_CLEAR_LINE = "\r\x1b[K"


@contextmanager
def progress_of(job: Job[Result]) -> Iterator[batch.Progress]:
    start, shown = time.monotonic(), False

    def progress(done: int, total: int) -> None:
        nonlocal shown
        if sys.stderr.isatty() and time.monotonic() - start > _QUIET_SECONDS:
            shown = True
            click.echo(f"{_CLEAR_LINE}{job.name}: {done} of {total} functions", nl=False, err=True)

    try:
        yield progress
    finally:
        if shown:
            click.echo(_CLEAR_LINE, nl=False, err=True)


def run_job(
    job: Job[Result], paths: Sequence[str], choices: Choices, no_cache: bool
) -> batch.Batch[Result]:
    with progress_of(job) as progress:
        return batch.run(job, paths, choices, cached=not no_cache, progress=progress)


def finish(errors: Sequence[str], *, failed: bool = False) -> NoReturn:
    for message in errors:
        print_error(message)
    sys.exit(2 if errors else int(failed))

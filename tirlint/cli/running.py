"""Running a job over the user's paths, with progress on a terminal."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NoReturn

from tirlint.cli.messages import print_error
from tirlint.jobs import batch
from tirlint.jobs.job import Job, Result
from tirlint.workspace.cache import Cache
from tirlint.workspace.config import Choices

_QUIET_SECONDS = 0.7


@contextmanager
def progress_bar(name: str) -> Iterator[batch.Progress]:
    start, bar = time.monotonic(), None

    def show(done: int, total: int) -> None:
        nonlocal bar
        if bar is None and sys.stderr.isatty() and time.monotonic() - start > _QUIET_SECONDS:
            from rich.console import Console
            from rich.progress import Progress

            # It refreshes on no thread of its own, since workers are forked meanwhile.
            bar = Progress(console=Console(stderr=True), transient=True, auto_refresh=False)
            stack.enter_context(bar).add_task(name)
        if bar is not None and done * 100 // total > (done - 1) * 100 // total:
            bar.update(bar.task_ids[0], completed=done, total=total, refresh=True)

    with ExitStack() as stack:
        yield show


def run_job(
    job: Job[Result], paths: Sequence[str], choices: Choices, cache: Cache | None
) -> batch.Batch[Result]:
    with progress_bar(job.name) as progress:
        return batch.run(job, paths, choices, cache=cache, progress=progress)


def finish(errors: Sequence[str], *, failed: bool = False) -> NoReturn:
    for message in errors:
        print_error(message)
    sys.exit(2 if errors else int(failed))

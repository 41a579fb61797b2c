"""A job's results for an entry point's kernels, at the sizes that their calls give."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from tirlint.analysis.relax import Calls
from tirlint.errors import TirlintError
from tirlint.jobs.batch import Done, Request
from tirlint.jobs.job import Item, Job

Working: TypeAlias = Callable[[Sequence[Request[list[Item]]]], Sequence[list[Item] | TirlintError]]
"""Works the requests out, here or on workers."""


def at_call_sizes(
    job: Job[list[Item]],
    done: Done[Any],
    calls: Sequence[Calls],
    unsized: Mapping[int, Item],
    work: Working[Item],
) -> list[Item]:
    """One for each of `calls`. `unsized` has, by its start, each kernel's with no sizes given."""
    given, sized = done.settings, [each for each in calls if each.sizes]
    requests = [
        Request(job, x.unit, replace(given, sizes={**given.sizes, **x.sizes})) for x in sized
    ]
    found = iter(job.gathered(done.document, [x.unit for x in sized], work(requests)))
    return [next(found) if each.sizes else unsized[each.unit.start] for each in calls]

"""How a schedule's outer loops are shared among the cores."""

from __future__ import annotations

from dataclasses import replace

from tirlint.ir import LoopKind
from tirlint.ir.build import round_up
from tirlint.optimizer.cpu.cycles import Context
from tirlint.optimizer.schedule import Group, Nest, Schedule

MIN_PARALLEL_CYCLES = 6_000
"""TVM takes about a microsecond to start and join a parallel loop."""

MANY_TASKS = 8
"""With so many for each core, a last round that is not full costs a ninth of the time at most."""


def busy_share(tasks: int, cores: int) -> float:
    """The share of the time that the cores work."""
    return tasks / round_up(tasks, cores)


def is_balanced(tasks: int, cores: int) -> bool:
    """Whether no core waits long for another."""
    return tasks % cores == 0 or tasks >= MANY_TASKS * cores


def in_parallel(schedule: Schedule, context: Context) -> Schedule:
    """With as few of the outermost loops parallel as give each core an even share."""
    if isinstance(schedule, Group) and not schedule.loops:
        return replace(schedule, parts=tuple(in_parallel(x, context) for x in schedule.parts))
    if context.cycles(schedule) < MIN_PARALLEL_CYCLES:
        return schedule
    reduced = schedule.stage.reduced if isinstance(schedule, Nest) else ()
    marked, surely, typically = list(schedule.loops), 1, 1
    for at, loop in enumerate(marked):
        is_last = all(later.kind is not LoopKind.SERIAL for later in marked[at + 1 :])
        tasks = typically if is_last else surely
        if (
            loop.kind is not LoopKind.SERIAL
            or loop.axis in reduced
            or (tasks > 1 and is_balanced(tasks, context.target.cores))
        ):
            break
        marked[at] = replace(loop, kind=LoopKind.PARALLEL)
        surely, typically = surely * loop.axis.least, typically * loop.axis.size
    return replace(schedule, loops=tuple(marked))

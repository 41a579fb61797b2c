"""Work in a process of its own, so that the server keeps answering and an edit can end it.

The server has threads, and so must not fork. Each process is forked from a warm one that has none.
"""

from __future__ import annotations

import asyncio
import multiprocessing
import os
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import TypeVar, cast

from tirlint.errors import TirlintError
from tirlint.limits import allow_deep_trees
from tirlint.processes import ProcessGroup, how_it_ended

T = TypeVar("T")


class Background:
    def __init__(self, group: ProcessGroup) -> None:
        self._group = group
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload(["tirlint.server.warming"])
        os.environ["PYTHONSAFEPATH"] = "1"  # Or it would import from the user's folder.

    async def run(self, work: Callable[[], T]) -> T:
        """Cancelling it kills the process. A fault of ours is raised as a `RuntimeError`."""
        ours, theirs = self._context.Pipe(duplex=False)
        process = self._context.Process(target=_answer, args=(work, theirs, self._group.id))
        loop, ready = asyncio.get_running_loop(), asyncio.Event()
        with ours:
            with theirs:
                process.start()
            loop.add_reader(ours, ready.set)
            try:
                await ready.wait()
                answer = ours.recv()
            except EOFError:
                process.join()
                raise TirlintError(f"the analysis {how_it_ended(process.exitcode)}") from None
            finally:
                loop.remove_reader(ours)
                process.kill()
        if isinstance(answer, Exception):
            raise answer
        return cast(T, answer)


def _answer(work: Callable[[], object], line: Connection, group: int) -> None:
    os.setpgid(0, group)
    allow_deep_trees()
    try:
        line.send(work())
    except TirlintError as error:
        line.send(error)
    except Exception:
        line.send(RuntimeError(traceback.format_exc()))

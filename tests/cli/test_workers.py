"""Tasks on forked processes, and their deadlines."""

import os
import signal
import subprocess
import sys

import pytest

from tirlint import workers
from tirlint.errors import InputError


def forever():
    while True:
        pass


def test_a_task_past_its_deadline_is_dropped_and_the_rest_go_on():
    tasks = [workers.Task(forever, 0.05), *(workers.Task(lambda n=n: n, 30) for n in range(3))]
    assert dict(workers.run(tasks)) == {0: None, 1: 0, 2: 1, 3: 2}


@pytest.mark.parametrize(
    ("dying", "said"),
    [
        (lambda: signal.raise_signal(signal.SIGKILL), "was killed: out of memory?"),
        (lambda: signal.raise_signal(signal.SIGTERM), "was ended by signal 15 (Terminated)"),
        (lambda: os._exit(3), "exited with status 3"),
    ],
)
def test_a_worker_that_dies_costs_only_its_task_and_says_how(dying, said):
    tasks = [workers.Task(dying, 60)]
    results = dict(workers.run(tasks + [workers.Task(lambda: "done", 30)] * 4))
    assert str(results.pop(0)) == f"a worker {said}"
    assert list(results.values()) == ["done"] * 4


@pytest.mark.parametrize(("seconds", "expected"), [(30, [None] * 3), (0.25, None)])
def test_a_task_pays_for_the_time_of_its_own_tasks(seconds, expected):
    result = workers.within(seconds, lambda: [workers.within(0.1, forever) for _ in range(3)])
    assert result == expected


def test_checkpoints_of_any_size_arrive_in_order():
    sent, kept = ["a", "b" * 1_000_000, "c", "d"], []

    def work():
        for each in sent:
            workers.checkpoint(lambda each=each: each)
        workers.within(30, lambda: workers.checkpoint(lambda: "not this task's"))
        return "done"

    assert list(workers.run([workers.Task(work, 30, kept.append)])) == [(0, "done")]
    assert kept == sent


def test_an_error_of_the_input_stays_what_it_is():
    def work():
        raise InputError("bad", 7)

    with pytest.raises(InputError) as raised:
        workers.within(30, work)
    assert raised.value.offset == 7


@pytest.mark.parametrize(
    "code",
    [
        "import multiprocessing as m; print(m.get_context('fork').Pool(1).apply(endless))",
        "import signal; signal.signal(signal.SIGCHLD, signal.SIG_IGN); print(within(9, print))",
    ],
)
def test_tasks_run_in_a_pool_and_where_children_are_ignored(code):
    start = (
        "from tirlint.workers import within\n"
        "def endless(): return within(0.05, lambda: sum(range(10**12)))\n"
    )
    done = subprocess.run([sys.executable, "-c", start + code], capture_output=True, text=True)
    assert (done.stdout.split(), done.stderr) == (["None"], "")

"""`judged_by_tvm.py START STOP`: TVM builds each seed's program before and after tirlint.

It prints, as JSON, each seed's list of what `fix` and `optimize` did, and the failures.
"""

import json
import os
import sys
from functools import partial
from random import Random

os.environ["TVM_NUM_THREADS"] = "1"

import numpy as np
import tvm
import tvm.script
from programs_in_tvm import random_program, scheduled_text

from tirlint import workers
from tirlint.jobs.fixing import fix_text
from tirlint.jobs.optimizing import optimize_text
from tirlint.settings import Settings

TARGETS = "sse2", "avx2", "avx512", "cortex-a53"
SECONDS_A_SEED = 120


def built(text):
    return tvm.compile(tvm.script.from_source(text, check_well_formed=False), "llvm")["main"]


def results(kernel, runs):
    """Every argument after each run, so that a store to an input shows too."""
    tensors = [list(map(tvm.runtime.tensor, arrays)) for arrays in runs]
    for arguments in tensors:
        kernel(*arguments)
    return [tensor.numpy() for arguments in tensors for tensor in arguments]


def same(left, right):
    return all(np.array_equal(a, b, equal_nan=True) for a, b in zip(left, right, strict=True))


def prepared(seed):
    """The text, its arguments and its results; or None, where TVM's own schedule is wrong.

    Small whole numbers keep float arithmetic exact. A second run has an infinity in each input.
    """
    random, draw = Random(seed), np.random.default_rng(seed)
    program = random_program(random)
    shapes = [*program.inputs, program.output]
    runs = [[draw.integers(-3, 4, shape).astype(program.dtype) for shape in shapes]]
    if program.dtype == "float32" and not program.has_holes:
        runs.append([array.copy() for array in runs[0]])
        for array in runs[1]:
            array.flat[random.choice([0, -1])] = np.inf
    expected = results(tvm.compile(program.plain, "llvm")["main"], runs)
    try:
        text = scheduled_text(random, program.plain)
        right = same(results(built(text), runs), expected)
    except Exception:  # TVM cannot lower or read all that it schedules. The test counts these.
        return None
    return (text, runs, expected) if right else None


def judged(seed, text, runs, expected):
    """What was done, and what went wrong."""
    target = TARGETS[seed % len(TARGETS)]
    fixed = fix_text(text, Settings(select=("all",)))
    optimized = optimize_text(text, Settings(target=target))
    done = {change.rule for change in fixed.applied}
    done |= {"rescheduled"} if optimized.reports[0].rescheduled else set()
    failures = []
    for command, new in (("fix", fixed.text), (f"optimize for {target}", optimized.text)):
        try:
            if new != text and not same(results(built(new), runs), expected):
                failures.append(f"{command} changes the result")
        except Exception as error:
            failures.append(f"TVM refuses what {command} writes: {str(error)[-300:]}")
    return sorted(done), failures


def each(work, arguments):
    """On workers, since TVM may crash or hang. That gives an error or None as the result."""
    seeds = list(arguments)
    tasks = [workers.Task(partial(work, seed, *arguments[seed]), SECONDS_A_SEED) for seed in seeds]
    return {seeds[at]: result for at, result in workers.run(tasks)}


def main(start, stop):
    cases = each(prepared, dict.fromkeys(range(start, stop), ()))
    cases = {seed: case for seed, case in cases.items() if isinstance(case, tuple)}
    done, failures = {}, []
    for seed, result in sorted(each(judged, cases).items()):
        crash = [], [f"it crashed or hung: {result}"]
        done[seed], wrong = result if isinstance(result, tuple) else crash
        failures += [f"seed {seed}: {what}\n{cases[seed][0]}" for what in wrong]
    print(json.dumps({"done": done, "failures": failures}))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

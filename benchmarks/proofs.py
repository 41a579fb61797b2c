"""How many of TVM's random schedules are proved equal to their program. It needs TVM 0.27.

python benchmarks/proofs.py [SEEDS]
"""

import statistics
import sys
import time
from collections import Counter
from pathlib import Path
from random import Random

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import tvm
from support.programs_in_tvm import random_program, scheduled_text

import tirlint


def main(seeds: int) -> None:
    answers, seconds = Counter[str](), []
    for seed in range(seeds):
        random = Random(seed)
        plain = random_program(random).plain
        try:
            scheduled, start = scheduled_text(random, plain), time.perf_counter()
        except tvm.error.InternalError:
            answers["TVM cannot lower it"] += 1
            continue
        answer = tirlint.prove(plain.script(), scheduled)
        seconds.append(time.perf_counter() - start)
        answers[answer.status] += 1
        if not answer:
            print(f"seed {seed}: {answer.status}: {answer.reason}")
    print(f"{dict(answers)}; median {statistics.median(seconds):.2f} s, most {max(seconds):.1f} s")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 200)

"""Randomly scheduled kernels compute the same once fixed, and get no false error.

`TIRLINT_SEEDS=1000:3000 pytest tests/soundness -s` runs long. Keep each failure, reduced, in
`fixtures/soundness`.
"""

from collections import Counter

from support.schedules import random_kernel
from support.soundness import assert_sound, chosen_seeds, noting

FIXING_RULES = {
    "bank-conflict", "dma", "guard-in-hot-loop", "non-divisible-tile", "overlapping-tile",
    "oversized-buffer", "redundant-guard", "redundant-index", "sliding-reload",
    "strided-inner-loop", "zero-multiply", "repeated-work",
}  # fmt: skip


def test_fixes_keep_the_results_and_every_rule_takes_part():
    seeds, fired, changed = chosen_seeds(range(60)), Counter(), 0
    for seed in seeds:
        text = random_kernel(seed)
        with noting(seed, text):
            lengths = 13, (0, 1, 2, 4, 8)[seed % 5]
            trial = assert_sound(text, lengths, strict_float=seed % 7 == 0, singly=seed % 5 < 2)
        if trial.runs:
            fired.update(trial.rules)
            changed += bool(trial.rules)
    print(f"{len(seeds)} kernels, {changed} changed and compared: {dict(fired)}")
    assert set(fired) >= FIXING_RULES
    assert changed > len(seeds) / 2

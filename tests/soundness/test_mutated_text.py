"""Damaged kernels are refused with a message, or else read, printed and fixed rightly.

`TIRLINT_SEEDS` makes it run long, and `benchmarks/fuzz.py` adds coverage guidance.
"""

from collections import Counter
from random import Random

from support.mutations import assert_survives, mutated, seeds
from support.soundness import chosen_seeds, noting


def test_no_damage_gives_a_traceback_or_a_wrong_fix():
    originals, reached = seeds(), Counter()
    for seed in chosen_seeds(range(50)):
        text = mutated(originals[seed % len(originals)], Random(seed))
        with noting(seed, text):
            reached[assert_survives(text)] += 1
    print(dict(reached))
    assert set(reached) == {"refused", "read", "compared"}

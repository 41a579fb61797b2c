"""Damaged kernels are refused with a message, or else read, printed and fixed rightly.

`TIRLINT_SEEDS` makes it run long, and `benchmarks/fuzz.py` adds coverage guidance.
"""

from collections import Counter
from random import Random

from support.kernels import script
from support.mutations import assert_reads_back, assert_survives, mutated, seeds
from support.soundness import chosen_seeds, noting


def test_no_damage_gives_a_traceback_or_a_wrong_fix():
    originals, reached = seeds(), Counter()
    for seed in chosen_seeds(range(50)):
        text = mutated(originals[seed % len(originals)], Random(seed))
        with noting(seed, text):
            reached[assert_survives(text)] += 1
    print(dict(reached))
    assert set(reached) == {"refused", "read", "compared"}


def test_a_cast_to_an_unknown_type_is_printed_with_its_operands_in_order():
    assert_reads_back(script('B[0] = T.Cast("custom[posit]16", B[1])', B=2))

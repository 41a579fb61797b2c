"""The interpreter agrees with each proof, and with each counterexample.

The pairs are random kernels beside their fixes, and beside corruptions of both.
`TIRLINT_SEEDS=0:400 pytest tests/soundness/test_prover.py -s` runs long.
"""

import random
from collections import Counter

import numpy as np
from support.corruptions import corruptions
from support.schedules import random_kernel
from support.soundness import chosen_seeds, inputs_to_try, noting

from tirlint import syntax
from tirlint.backends.execution import Inputs, bind
from tirlint.backends.preparation import prepared
from tirlint.ir import trees
from tirlint.jobs.fixing import fix_text
from tirlint.jobs.verification.counterexamples import counterexample
from tirlint.jobs.verification.pairing import paired_functions
from tirlint.jobs.verification.trials import TrialOptions, Trials
from tirlint.proof.equivalence import Equivalence
from tirlint.settings import Settings

CORRUPTIONS = 4


def failure_on(pair, inputs, strict_float):
    """None if they agree, and False if OLD faults."""
    trials, old = Trials(pair, TrialOptions(strict_float=strict_float)), bind(pair.old, inputs)
    if (expected := trials.run_old(old, "interp")).fault:
        return False
    return trials.failure(old, expected, bind(pair.new, pair.for_new(old, inputs)), "interp")


def judged(pair, accepted, strict_float):
    equivalence = Equivalence(
        pair.old, pair.new, pair.buffers, pair.symbols, strict_float=strict_float
    )
    if (proof := equivalence.prove()).proved:
        for inputs in accepted:
            assert not (failure := failure_on(pair, inputs, strict_float)), failure
        return "proved"
    if not (example := counterexample(equivalence, proof)) or example.failure.kind == "race":
        return "unknown"  # The interpreter lets a racing store pass if it changes nothing.
    blank = pair.blank(Inputs(symbols=example.failure.symbols))
    arrays = {
        buffer.name: example.array(buffer, np.arange(array.size)).reshape(array.shape)
        for buffer, array in blank.arrays.items()
        if buffer not in blank.signature.results
    }
    inputs = Inputs(arrays, example.failure.symbols)
    assert failure_on(pair, inputs, strict_float) is not None, example.failure
    return "refuted"


def versions_of(text, draw, strict_float):
    fixed = fix_text(text, Settings(select=("all",), strict_float=strict_float)).text
    for version in dict.fromkeys([text, fixed]):
        (function,) = syntax.parse(version)
        yield "right", "as it is" if version is text else "fixed", function
        wrong = list(corruptions(function))
        for what, corrupted in draw.sample(wrong, min(CORRUPTIONS, len(wrong))):
            yield "corrupted", what, trees.clone(corrupted)


def test_the_interpreter_agrees_with_the_prover():
    verdicts = Counter()
    for seed in chosen_seeds(range(8)):
        text, strict_float = random_kernel(seed), seed % 3 == 0
        accepted = [x for x in inputs_to_try(text, (13, 0, 1, 8), strict_float=True) if x]
        (old,) = syntax.parse(text)
        for kind, what, new in versions_of(text, random.Random(seed), strict_float):
            pair = paired_functions(prepared(old), prepared(new))
            if accepted and not pair.mismatch():
                with noting(seed, f"{what}, of\n{text}"):
                    verdicts[kind, judged(pair, accepted, strict_float)] += 1
    print(dict(verdicts))
    assert verdicts["right", "proved"] > 2 * verdicts["right", "unknown"]
    assert verdicts["corrupted", "refuted"] > verdicts["corrupted", "unknown"]

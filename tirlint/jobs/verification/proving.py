"""A proof that two versions are equal, or a counterexample, within a deadline."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tirlint import ir, workers
from tirlint.backends.execution import Inputs
from tirlint.backends.runners import INTERPRETER
from tirlint.errors import TirlintError
from tirlint.jobs.verification import sizes
from tirlint.jobs.verification.counterexamples import Counterexample, counterexample
from tirlint.jobs.verification.differential import DifferentialTest, OldFaults
from tirlint.jobs.verification.findings import Verification
from tirlint.jobs.verification.pairing import Version, VersionPair
from tirlint.jobs.verification.trials import TrialOptions
from tirlint.proof.equivalence import Equivalence

PROOF_SECONDS = 20.0

# In nodes evaluated: how large a kernel may be for a run to confirm a counterexample.
_INTERPRETED, _COMPILED = 10_000_000, 300_000_000


@dataclass(frozen=True, slots=True)
class _Answer:
    reason: str = ""  # Why there is no proof.
    assumptions: tuple[str, ...] = ()
    counterexample: Counterexample | None = None


def by_proof(
    old: Version,
    new: Version,
    pair: VersionPair,
    given: Inputs,
    options: TrialOptions,
    seconds: float,
    *,
    lowering: bool = False,
) -> Verification:
    """It is `undecided` if there is neither a proof nor a counterexample."""
    answer = workers.within(seconds, partial(_answer, pair, given, options, lowering))
    if answer is None:
        answer = _Answer(f"no proof was found in {seconds:g} seconds")
    elif isinstance(answer, TirlintError):
        answer = _Answer(str(answer))
    assumptions = (*pair.assumptions, *answer.assumptions)
    found = Verification(pair.old.name, None, method="proof", assumptions=assumptions)
    if not answer.reason:
        return _with_claims(found, pair, given)
    undecided = replace(found, undecided=answer.reason)
    if answer.counterexample is None or pair.unknown:
        return undecided
    refuted = replace(found, failure=answer.counterexample.failure)
    return _confirmed(old, new, pair, options, answer.counterexample, refuted) or undecided


def _answer(pair: VersionPair, given: Inputs, options: TrialOptions, lowering: bool) -> _Answer:
    equivalence = Equivalence(
        pair.old,
        pair.new,
        pair.buffers,
        pair.symbols,
        sizes=given.symbols,
        reassociate=options.reassociate,
        strict_float=options.strict_float,
        lowering=lowering,
    )
    for proof in equivalence.attempts():
        if proof.proved:
            return _Answer(assumptions=proof.assumptions)
        if found := counterexample(equivalence, proof):
            symbols = {**found.failure.symbols, **given.symbols}
            found = replace(found, failure=replace(found.failure, symbols=symbols))
            return _Answer(proof.reason, counterexample=found)
    return _Answer(proof.reason)


def _with_claims(found: Verification, pair: VersionPair, given: Inputs) -> Verification:
    names = [var.name for var in sizes.free_symbols(pair.old)]
    free = ", ".join(name for name in names if name not in given.symbols)
    fixed = ", ".join(f"{x} = {given.symbols[x]:g}" for x in names if x in given.symbols)
    where = (f" and all values of {free}" if free else "") + (f", at {fixed}" if fixed else "")
    proved = (
        f"the results are equal for all inputs{where}, unless OLD faults",
        "NEW has no race, and stays in bounds",
    )
    return replace(found, proved=proved, unchecked=pair.unchecked)


def _confirmed(
    old: Version,
    new: Version,
    pair: VersionPair,
    options: TrialOptions,
    example: Counterexample,
    refuted: Verification,
) -> Verification | None:
    """None if a run does not show the difference, or if only a run could vouch for it."""
    failure = example.failure

    def not_run(why: str) -> Verification | None:
        needs_run = example.needs_run or options.tolerance
        return None if needs_run else replace(refuted, unchecked=(why,))

    work = DifferentialTest(old, new, pair, options).work(failure.symbols)
    if work > (_COMPILED if failure.kind == "different-result" else _INTERPRETED):
        return not_run("it is too large to run, so that rests on exact dataflow alone")
    backend = INTERPRETER if work <= _INTERPRETED else "c"
    test = DifferentialTest(old, new, pair, replace(options, backend=backend, reassociate=False))
    try:
        blank = pair.blank(Inputs(symbols=failure.symbols))
        arrays = {
            buffer.name: example.array(buffer, np.arange(array.size)).reshape(array.shape)
            for buffer, array in blank.arrays.items()
            if buffer.origin is not ir.Origin.ALLOCATED
        }
        run = test.given(Inputs(arrays, failure.symbols))
    except OldFaults:
        return None
    except TirlintError as error:
        return not_run(f"it could not be run to confirm that: {error}")
    if run.failure is None or run.failure.kind == "different-signature":
        return None
    if example.contents is None or run.failure.kind != failure.kind:
        failure = replace(run.failure, inputs=failure.inputs)
    tested = ("a run of both versions on those inputs fails too",)
    return replace(refuted, failure=failure, trials=1, runners=run.runners, tested=tested)

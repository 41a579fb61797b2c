"""`verify`: prove two versions of a kernel equal, or run both and compare their results."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from tirlint.analysis.signature import results
from tirlint.backends import runners
from tirlint.backends.execution import Inputs
from tirlint.errors import TirlintError
from tirlint.jobs.verification.differential import DifferentialTest
from tirlint.jobs.verification.findings import Failure, Verification
from tirlint.jobs.verification.pairing import Version, VersionPair, paired
from tirlint.jobs.verification.proving import PROOF_SECONDS, by_proof
from tirlint.jobs.verification.trials import TrialOptions
from tirlint.settings import Settings
from tirlint.workspace.cache import Cache
from tirlint.workspace.files import SourceFile

__all__ = ["Failure", "Verification", "Version", "prove", "require_same", "verify", "versions"]


def versions(
    old: SourceFile, new: SourceFile, settings: Settings
) -> Iterator[tuple[Version, Version]]:
    """Each function of OLD with its namesake in NEW. Two lone functions need not share a name."""
    before, after = old.units(settings), new.units(settings)
    if len(before) == len(after) == 1:
        yield Version(old, before[0]), Version(new, after[0])
        return
    for unit in before:
        namesake = next((other for other in after if other.name == unit.name), None)
        if namesake is None:
            raise TirlintError(f"{new.path}: has no function `{unit.name}`, which {old.path} has")
        after = [other for other in after if other is not namesake]
        yield Version(old, unit), Version(new, namesake)


def verify(
    old: Version,
    new: Version,
    settings: Settings,
    inputs: Inputs | None = None,
    *,
    backend: str | None = None,
    tolerance: float = 0.0,
    reassociate: bool = False,
    externs: Sequence[Path] = (),
    timeout: float | None = None,
    cache: Cache | None = None,
) -> Verification:
    """By proof or, if that gives no answer, by test. A back end or inputs ask for the test alone.

    Raises `TirlintError` if it comes to a test and either cannot be run, or OLD always faults.
    """
    runner = "c" if externs and backend in (None, "auto") else backend or "auto"
    deadline = timeout or runners.DEADLINE_SECONDS
    running = runners.RunOptions(settings.target, tuple(externs), deadline, cache=cache)
    options = TrialOptions(runner, running, settings.strict_float, tolerance, False, reassociate)
    if inputs:
        given = Inputs(inputs.arrays, {**inputs.symbols, **settings.sizes})
        pair = paired(old, new, given)
        return _unlike(pair) or DifferentialTest(old, new, pair, options).given(given)

    def decide(pair: VersionPair, given: Inputs) -> Verification:
        if backend:
            return _by_test(old, new, pair, given, options)
        proof = by_proof(old, new, pair, given, options, min(deadline, PROOF_SECONDS))
        if not proof.undecided:
            return proof
        try:
            return replace(_by_test(old, new, pair, given, options), undecided=proof.undecided)
        except TirlintError as error:
            raise TirlintError(f"{error}; and there is no proof: {proof.undecided}") from error

    return _with_every_flag(old, new, settings, decide)


def prove(
    old: Version,
    new: Version,
    settings: Settings,
    *,
    reassociate: bool = False,
    timeout: float | None = None,
    cache: Cache | None = None,
    lowering: bool = False,
) -> Verification:
    """Its `status` is `proved`, `refuted` or `unknown`.

    With `lowering` they are two stages of a build: barriers may be yet to come, and a function
    with parameters has no other results.
    """
    running = runners.RunOptions(settings.target, cache=cache)
    options = TrialOptions("auto", running, settings.strict_float, reassociate=reassociate)
    decide = partial(
        by_proof, old, new, options=options, seconds=timeout or PROOF_SECONDS, lowering=lowering
    )
    if not lowering:
        return _with_every_flag(old, new, settings, decide)
    pair = paired(old, new, given := Inputs(symbols=settings.sizes))
    pair = pair.without(results(pair.old) if pair.old.params else set())
    return _unlike(pair) or decide(pair, given)


def _unlike(pair: VersionPair) -> Verification | None:
    mismatch = pair.mismatch()
    return (
        Verification(pair.old.name, Failure("different-signature", mismatch)) if mismatch else None
    )


def _by_test(
    old: Version, new: Version, pair: VersionPair, given: Inputs, options: TrialOptions
) -> Verification:
    found = DifferentialTest(old, new, pair, options).generated(given.symbols)
    if found.failure and pair.unknown:  # The values tried may be ones that Python never gives it.
        name = pair.unknown[0]
        raise TirlintError(
            f"{new.file.path}: `{name}` is captured from Python, and may not have the same value "
            f"in {old.file.path}: give `--size {name}=N`"
        )
    return found


def _with_every_flag(
    old: Version,
    new: Version,
    settings: Settings,
    decide: Callable[[VersionPair, Inputs], Verification],
) -> Verification:
    """Also compare the kernels that Python makes with each flag of the source's the other way."""
    pair = paired(old, new, given := Inputs(symbols=settings.sizes))
    found = _unlike(pair) or decide(pair, given)
    flags = {k: v for k, v in (*pair.new.defaults, *pair.old.defaults) if isinstance(v, bool)}
    for name, default in flags.items() if found.same else ():
        setting = f"{name}={not default}"
        try:
            pair = paired(old, new, given := Inputs(symbols={**settings.sizes, name: not default}))
            other = _unlike(pair) or decide(pair, given)
        except TirlintError as error:
            found = replace(found, unchecked=(*found.unchecked, f"with {setting}: {error}"))
            continue
        if other.failure:
            message = f"with {setting}, {other.failure.message}"
            return replace(other, failure=replace(other.failure, message=message))
        likewise, trials = f"likewise with {setting}", found.trials + other.trials
        if other.status == "proved":
            found = replace(found, proved=(*found.proved, likewise))
        elif other.status == "tested":
            found = replace(found, trials=trials, tested=(*found.tested, likewise))
        else:
            return replace(other, undecided=f"with {setting}, {other.undecided}")
    return found


def require_same(
    old: SourceFile, new: SourceFile, settings: Settings, cache: Cache | None = None
) -> None:
    """Raise `TirlintError` unless every function whose text changed is verified."""
    for before, after in versions(old, new, settings):
        if before.unit.text != after.unit.text and (
            failure := verify(before, after, settings, backend="auto", cache=cache).failure
        ):
            raise TirlintError(
                f"{old.path}: `{before.unit.name}` fails verification once changed: "
                f"{failure.kind}: {failure.message}"
            )

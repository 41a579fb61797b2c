"""`verify`: run two versions of a kernel under checks, and compare their results."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tirlint.backends import runners
from tirlint.backends.execution import Inputs
from tirlint.errors import TirlintError
from tirlint.jobs.verification.differential import DifferentialTest
from tirlint.jobs.verification.findings import Failure, Verification
from tirlint.jobs.verification.pairing import Version, VersionPair, paired
from tirlint.jobs.verification.trials import TrialOptions
from tirlint.settings import Settings
from tirlint.workspace.cache import Cache
from tirlint.workspace.files import SourceFile

__all__ = ["Failure", "Verification", "Version", "require_same", "verify", "versions"]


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
    backend: str = "auto",
    tolerance: float = 0.0,
    externs: Sequence[Path] = (),
    timeout: float = runners.DEADLINE_SECONDS,
    cache: Cache | None = None,
) -> Verification:
    """Raises `TirlintError` if either cannot be run, or if OLD faults on every input."""
    if externs and backend == "auto":
        backend = "c"
    running = runners.RunOptions(settings.target, tuple(externs), timeout, cache=cache)
    options = TrialOptions(backend, running, settings.strict_float, tolerance)
    arrays, symbols = (inputs.arrays, inputs.symbols) if inputs else ({}, {})
    given = Inputs(arrays, {**symbols, **settings.sizes})
    pair = paired(old, new, given)
    found = _compared(old, new, pair, given, options, generates=inputs is None)
    flags = {k: v for k, v in (*pair.new.defaults, *pair.old.defaults) if isinstance(v, bool)}
    for name, default in flags.items() if inputs is None else ():
        if found.same:
            found = _with_flag(found, old, new, given, options, name, not default)
    return found


def _compared(
    old: Version,
    new: Version,
    pair: VersionPair,
    given: Inputs,
    options: TrialOptions,
    *,
    generates: bool,
) -> Verification:
    if mismatch := pair.mismatch():
        return Verification(pair.old.name, Failure("different-signature", mismatch))
    test = DifferentialTest(old, new, pair, options)
    if not generates:
        return test.given(given)
    found = test.generated(given.symbols)
    if found.failure and pair.unknown:  # The values tried may be ones that Python never gives it.
        name = pair.unknown[0]
        raise TirlintError(
            f"{new.file.path}: `{name}` is captured from Python, and may not have the same value "
            f"in {old.file.path}: give `--size {name}=N`"
        )
    return found


def _with_flag(
    found: Verification,
    old: Version,
    new: Version,
    given: Inputs,
    options: TrialOptions,
    name: str,
    value: bool,
) -> Verification:
    """Also compare the kernels that Python makes with a flag of the source's the other way."""
    setting, given = f"{name}={value}", Inputs(symbols={**given.symbols, name: value})
    try:
        other = _compared(old, new, paired(old, new, given), given, options, generates=True)
    except TirlintError as error:
        return replace(found, unchecked=(*found.unchecked, f"with {setting}: {error}"))
    if other.failure:
        message = f"with {setting}, {other.failure.message}"
        return replace(other, failure=replace(other.failure, message=message))
    tested = (*found.tested, f"likewise with {setting}")
    return replace(found, trials=found.trials + other.trials, tested=tested)


def require_same(
    old: SourceFile, new: SourceFile, settings: Settings, cache: Cache | None = None
) -> None:
    """Raise `TirlintError` unless every function whose text changed is verified."""
    for before, after in versions(old, new, settings):
        if before.unit.text != after.unit.text and (
            failure := verify(before, after, settings, cache=cache).failure
        ):
            raise TirlintError(
                f"{old.path}: `{before.unit.name}` fails verification once changed: "
                f"{failure.kind}: {failure.message}"
            )

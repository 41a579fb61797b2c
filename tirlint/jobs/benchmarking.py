"""`bench`: time one version of a kernel, or two in turns on the same inputs."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tirlint.analysis.signature import signature
from tirlint.backends import runners
from tirlint.backends.execution import Binding, Fault, Inputs, Outcome, as_numbers, bind
from tirlint.backends.samples import InputStyle
from tirlint.errors import TirlintError
from tirlint.jobs.verification.comparison import differing
from tirlint.jobs.verification.differential import DifferentialTest, is_oblivious
from tirlint.jobs.verification.pairing import Version, VersionPair, paired
from tirlint.jobs.verification.thresholds import spacing
from tirlint.jobs.verification.trials import TrialOptions

ROUND_SECONDS = 0.04
MIN_ROUNDS, MAX_ROUNDS = 3, 200

_ROUNDINGS = 1024
_MOST_TOLERANCE = 1 / 32


@dataclass(frozen=True, slots=True)
class Spread:
    median: float
    low: float
    high: float

    @staticmethod
    def of(values: Sequence[float]) -> Spread | None:
        return Spread(statistics.median(values), min(values), max(values)) if values else None


@dataclass(frozen=True, slots=True)
class Timing:
    """`seconds` is over the best call of each round; None where the runner's time means nothing."""

    path: str
    runner: str
    seconds: Spread | None
    figures: Mapping[str, int | float | str]
    fault: Fault | None


@dataclass(frozen=True, slots=True)
class Benchmark:
    timings: tuple[Timing, ...]
    rounds: int = 0
    speedup: Spread | None = None  # Of the second over the first, round by round.
    difference: str | None = None  # Between their outputs.
    assumptions: tuple[str, ...] = ()
    unchecked: tuple[str, ...] = ()


class _TimedVersion:
    def __init__(
        self, version: Version, binding: Binding, backend: str, options: runners.RunOptions
    ) -> None:
        self.version, self.binding, self.backend, self.options = version, binding, backend, options
        self.times: list[float] = []
        with version.file.errors(version.unit):
            self.program = runners.program(binding, backend, options, timing=True)
            self.outcome, _ = self.program.run(binding, options.deadline)

    @property
    def can_be_timed(self) -> bool:
        return self.program.toolchain.timed and self.outcome.fault is None

    def take_turn(self) -> None:
        self.outcome, seconds = self.program.run(self.binding, self.options.deadline, ROUND_SECONDS)
        self.times.append(max(seconds, 1e-9))

    def timing(self) -> Timing:
        file, outcome = self.version.file, self.outcome
        with file.errors(self.version.unit):
            figures = runners.figures(self.binding, self.backend, self.options)
        return Timing(file.path, outcome.runner, Spread.of(self.times), figures, outcome.fault)


def bench(
    versions: Sequence[Version],
    inputs: Inputs,
    backend: str = "auto",
    options: runners.RunOptions | None = None,
    seconds: float = 1.0,
) -> Benchmark:
    """If `inputs` has no arrays, random ones are timed, and edge values are compared too."""
    if backend == runners.INTERPRETER:
        raise TirlintError("the interpreter's time says nothing of a kernel's: use --backend c")
    options, (old, *others) = options or runners.RunOptions(), versions
    pair = paired(old, versions[-1], inputs)
    if mismatch := pair.mismatch():
        raise TirlintError(f"the two versions cannot be compared: {mismatch}")
    backend = runners.chosen(backend, pair.old)
    with old.file.errors(old.unit):
        first = blank = bind(pair.old, inputs) if inputs.arrays else pair.blank(inputs)
        if not inputs.arrays:
            first = runners.usable_sample(blank, backend, options, InputStyle.SMALL)
    timed = [_TimedVersion(old, first, backend, options)]
    for new in others:
        with new.file.errors(new.unit):
            second = bind(pair.new, pair.for_new(first, inputs))
        timed.append(_TimedVersion(new, second, backend, options))
    _time_in_turns(timed, seconds)
    before, after = timed[0], timed[-1]
    compared = bool(others) and not (before.outcome.fault or after.outcome.fault)
    found = Benchmark(
        tuple(each.timing() for each in timed),
        len(before.times),
        Spread.of([a / b for a, b in zip(before.times, after.times, strict=True) if compared]),
        _difference(pair, before.outcome, after.outcome) if compared else None,
        blank.assumptions,
    )
    if not compared or found.difference or inputs.arrays:
        return found
    # The timed programs have no checks, so they serve only if no value can lead them astray.
    timing = is_oblivious(pair.old) and is_oblivious(pair.new)
    test = DifferentialTest(
        old, others[0], pair, TrialOptions(backend, options, False, _tolerance(pair), timing)
    )
    symbols = {**inputs.symbols, **{var.name: value for var, value in first.symbols.items()}}
    edges = test.edges(symbols, backend, emulated=not before.program.toolchain.timed)
    failure = edges.failure
    return replace(
        found,
        difference=f"on {failure.inputs}, {failure.message}" if failure else None,
        assumptions=tuple(dict.fromkeys((*found.assumptions, *edges.assumptions))),
        unchecked=edges.unchecked,
    )


def _time_in_turns(timed: Sequence[_TimedVersion], seconds: float) -> None:
    """Take turns, in alternating order, so that a change in the machine's load falls on all."""
    for number in range(MAX_ROUNDS):
        spent = sum(max(time, ROUND_SECONDS) for each in timed for time in each.times)
        is_enough = number >= MIN_ROUNDS and spent >= seconds
        if is_enough or not all(each.can_be_timed for each in timed):
            return
        for each in timed[::-1] if number % 2 else timed:
            each.take_turn()


def _difference(pair: VersionPair, old: Outcome, new: Outcome) -> str | None:
    for before, after in pair.buffers.items():
        want = as_numbers(old.outputs[before.name], before.dtype).ravel()
        got = as_numbers(new.outputs[after.name], after.dtype).ravel()
        if want.size != got.size:
            return (
                f"`{before.name}` has {want.size:,} elements in one and {got.size:,} in the other"
            )
        if count := differing(want, got, _tolerance(pair)).size:
            return f"{count:,} of the {want.size:,} elements of `{before.name}` differ"
    return None


def _tolerance(pair: VersionPair) -> float:
    """Timed code may fuse a multiply with an add, so floats need only be close."""
    floats = [buffer.dtype for buffer in signature(pair.old).written if buffer.dtype.is_float]
    return min(_ROUNDINGS * max(map(spacing, floats), default=0), _MOST_TOLERANCE)

"""One trial: both versions on the same inputs."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cache
from itertools import product

import numpy as np

from tirlint import ir
from tirlint.backends import interpreter, runners
from tirlint.backends.execution import Array, Binding, Fault, FaultKind, Outcome, as_numbers
from tirlint.backends.runners import INTERPRETER
from tirlint.ir import calls, trees
from tirlint.jobs.verification.comparison import described, differing
from tirlint.jobs.verification.findings import Failure
from tirlint.jobs.verification.holes import without_hole_products
from tirlint.jobs.verification.pairing import VersionPair
from tirlint.source import Span

_REASSOCIATED = 1e-3
_EARLY_SECONDS = 2
_EARLY_ELEMENTS = 2**24


@dataclass(frozen=True, slots=True)
class TrialOptions:
    backend: str = "auto"
    running: runners.RunOptions = field(default_factory=runners.RunOptions)
    strict_float: bool = False
    tolerance: float = 0.0  # For floats, relative to each value.
    timing: bool = False  # Use the programs that `bench` has built.
    reassociate: bool = False  # Floats are real numbers.

    @property
    def closeness(self) -> float:
        """A run rounds, so it cannot take floats as real numbers."""
        return self.tolerance or (_REASSOCIATED if self.reassociate else 0.0)


class Trials:
    def __init__(self, pair: VersionPair, options: TrialOptions) -> None:
        self._pair = pair
        self._options = options
        # Once OLD has printed its barriers, NEW cannot leave them to TVM.
        self.infer_barriers = False if any(map(calls.is_barrier, trees.walk(pair.old))) else None
        self.sought_early_races = False
        self.dropped_holes = False  # Whether any result agreed only without them.

    def run(self, binding: Binding, backend: str) -> Outcome:
        if backend == INTERPRETER:
            return self._interpret(binding, self.infer_barriers)
        running = self._options.running
        program = runners.program(binding, backend, running, self._options.timing)
        return program.run(binding, running.deadline)[0]

    def _interpret(self, binding: Binding, infer_barriers: bool | None) -> Outcome:
        seconds = self._options.running.deadline
        return interpreter.run(binding, seconds=seconds, infer_barriers=infer_barriers)

    def run_old(self, binding: Binding, backend: str) -> Outcome:
        outcome = self.run(binding, backend)
        raced = outcome.fault is not None and outcome.fault.kind is FaultKind.RACE
        if raced and backend == INTERPRETER and self.infer_barriers is None:
            synced = self._interpret(binding, infer_barriers=True)
            if synced.fault is None:
                self.infer_barriers = True
                return synced
        return outcome

    def failure(
        self, old: Binding, expected: Outcome, new: Binding, backend: str
    ) -> Failure | None:
        # What OLD allocates has no first content, even if NEW takes it as a parameter.
        made = old.signature.results - old.given
        results = {after for before, after in self._pair.buffers.items() if before in made}
        takes = replace(new.signature, results=new.signature.results | results)
        outcome = self.run(new := replace(new, signature=takes), backend)
        if fault := outcome.fault:
            return Failure(fault.kind, fault.message, fault.span)

        @cache
        def readings() -> list[tuple[Outcome, Outcome]]:
            olds = self._readings(old, expected, backend)
            news = self._readings(new, outcome, backend)
            return list(product(olds, news))[1:]

        for before, after in self._pair.buffers.items():
            want, got = _values(expected, before), _values(outcome, after)
            if want.size != got.size:
                sizes = f"{want.size:,} elements in OLD and {got.size:,} in NEW"
                return Failure("different-signature", f"`{before.name}` has {sizes}")
            places = self._differing(want, got)
            if places.size and not self._options.strict_float:
                for a, b in readings():
                    others = self._differing(_values(a, before), _values(b, after))
                    places = np.intersect1d(places, others, assume_unique=True)
                self.dropped_holes |= not places.size
            if places.size:
                first = int(places[0])
                return Failure(
                    "different-result",
                    described(before.name, want, got, places),
                    new_span=self._writer(new, after, first, backend),
                    old_span=self._writer(old, before, first, backend),
                )
            blank = outcome.unwritten.get(after.name, ()), expected.unwritten.get(before.name, ())
            if (missed := np.setdiff1d(*blank)).size:
                index = list(map(int, np.unravel_index(missed[0], want.shape)))
                message = f"`{before.name}{index}` is written in OLD and not in NEW"
                writer = self._writer(old, before, int(missed[0]), backend)
                return Failure("different-result", message, old_span=writer)
        return None

    def _differing(self, want: Array, got: Array) -> Array:
        return differing(want, got, self._options.closeness, strict=self._options.strict_float)

    def _readings(self, binding: Binding, outcome: Outcome, backend: str) -> list[Outcome]:
        """The results as they are and, if it multiplies by holes, without those products."""
        function = without_hole_products(binding.function)
        if function is binding.function:
            return [outcome]
        native = self.run(replace(binding, function=function), backend)
        return [outcome] if native.fault else [outcome, native]

    def early_race(self, old: Binding, new: Binding) -> Failure | None:
        """For a kernel too long to interpret whole. Most races show in the first iterations."""
        if sum(array.size for array in new.arrays.values()) > _EARLY_ELEMENTS:
            return None
        self.sought_early_races = True

        def race(binding: Binding, seconds: float) -> Fault | None:
            infer = self.infer_barriers
            fault = interpreter.run(binding, seconds=seconds, infer_barriers=infer).fault
            return fault if fault and fault.kind is FaultKind.RACE else None

        if (fault := race(new, _EARLY_SECONDS)) and not race(old, 2 * _EARLY_SECONDS):
            return Failure(fault.kind, fault.message, fault.span)
        return None

    def _writer(
        self, binding: Binding, buffer: ir.Buffer, element: int, backend: str
    ) -> Span | None:
        """The store that wrote the element or, failing that, the last store to its buffer."""
        stores = [s for s in trees.find(ir.Store, binding.function) if s.buffer.storage is buffer]
        if len(stores) > 1 and backend == INTERPRETER:
            infer = self.infer_barriers
            if store := interpreter.last_store(binding, buffer, element, infer_barriers=infer):
                return store.span
        return stores[-1].span if stores else None


def _values(outcome: Outcome, buffer: ir.Buffer) -> Array:
    return as_numbers(outcome.outputs[buffer.name], buffer.dtype)

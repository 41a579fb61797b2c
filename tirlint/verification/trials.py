"""One trial: both versions on the same inputs."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from tirlint import ir
from tirlint.backends import interpreter, runners
from tirlint.backends.execution import Array, Binding, FaultKind, Outcome, as_numbers
from tirlint.backends.runners import INTERPRETER
from tirlint.ir import calls, trees
from tirlint.source import Span
from tirlint.verification.findings import Failure
from tirlint.verification.pairing import Pair


@dataclass(frozen=True, slots=True)
class Options:
    backend: str = "auto"
    running: runners.Options = field(default_factory=runners.Options)
    strict_float: bool = False
    tolerance: float = 0.0  # For floats, relative to the largest value in the buffer.


class Trials:
    def __init__(self, pair: Pair, options: Options) -> None:
        self._pair = pair
        self._options = options
        # Once OLD has printed its barriers, NEW cannot leave them to TVM.
        self.infer_barriers = False if any(map(calls.is_barrier, trees.walk(pair.old))) else None

    def run(self, binding: Binding, backend: str) -> Outcome:
        if backend == INTERPRETER:
            return interpreter.run(binding, infer_barriers=self.infer_barriers)
        return runners.run(binding, backend, self._options.running)

    def run_old(self, binding: Binding, backend: str) -> Outcome:
        outcome = self.run(binding, backend)
        raced = outcome.fault is not None and outcome.fault.kind is FaultKind.RACE
        if raced and backend == INTERPRETER and self.infer_barriers is None:
            synced = interpreter.run(binding, infer_barriers=True)
            if synced.fault is None:
                self.infer_barriers = True
                return synced
        return outcome

    def failure(
        self, old: Binding, expected: Outcome, new: Binding, backend: str
    ) -> Failure | None:
        outcome = self.run(new, backend)
        if fault := outcome.fault:
            return Failure(fault.kind, fault.message, fault.span)
        for before, after in self._pair.buffers.items():
            want, got = expected.outputs[before.name], outcome.outputs[after.name]
            if want.size != got.size:
                sizes = f"{want.size:,} elements in OLD and {got.size:,} in NEW"
                return Failure("different-signature", f"`{before.name}` has {sizes}")
            want, got = as_numbers(want, before.dtype), as_numbers(got, after.dtype)
            got = got.reshape(want.shape)
            if (differing := np.flatnonzero(~self._agree(want, got))).size:
                first = int(differing[0])
                return Failure(
                    "different-result",
                    _difference(before.name, want, got, differing),
                    new_span=self._writer(new, after, first, backend),
                    old_span=self._writer(old, before, first, backend),
                )
        return None

    def _agree(self, want: Array, got: Array) -> Array:
        same: Array = want == got
        if want.dtype.kind != "f":
            return same
        if self._options.strict_float:
            same = same & (np.signbit(want) == np.signbit(got))
        if self._options.tolerance:
            margin = self._options.tolerance * float(abs(want[np.isfinite(want)]).max(initial=0))
            same = same | np.isclose(got.astype(float), want.astype(float), 0, margin)
        return np.asarray(same | (np.isnan(want) & np.isnan(got)))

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


def _difference(name: str, want: Array, got: Array, differing: Array) -> str:
    index = np.unravel_index(differing[0], want.shape)
    return (
        f"`{name}{list(map(int, index))}` is {want[index]!s} in OLD and {got[index]!s} in NEW "
        f"({differing.size:,} of {want.size:,} elements differ{_gap(want, got)})"
    )


def _gap(want: Array, got: Array) -> str:
    """How far floats are apart, in the terms of `--tolerance`. It tells rounding from a mistake."""
    if want.dtype.kind != "f" or not (np.isfinite(want) & np.isfinite(got)).all() or not want.any():
        return ""
    gap = abs(want.astype(float) - got.astype(float)).max() / float(abs(want).max())
    return f", by up to {gap:.1e} of the largest"

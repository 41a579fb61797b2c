"""What verifying two versions of a function can come to."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from tirlint.backends.execution import Number
from tirlint.source import Span


@dataclass(frozen=True, slots=True)
class Failure:
    """Why NEW is not the same as OLD. Each span is in that version's unit."""

    kind: str  # `different-result`, `different-signature`, or the kind of NEW's fault.
    message: str
    new_span: Span | None = None
    old_span: Span | None = None
    inputs: str = ""  # What it ran on, in words.
    symbols: Mapping[str, Number] = field(default_factory=dict)
    cause: str = ""  # How the two versions come by that cell, if a proof found it.


@dataclass(frozen=True, slots=True)
class Verification:
    """`proved`, `tested`, `unchecked` and `assumptions` are sentences for the user."""

    function: str
    failure: Failure | None
    trials: int = 0
    runners: tuple[str, ...] = ()
    proved: tuple[str, ...] = ()
    tested: tuple[str, ...] = ()
    unchecked: tuple[str, ...] = ()
    assumptions: tuple[str, ...] = ()
    method: Literal["proof", "test"] = "test"
    undecided: str = ""  # Why the proof gave no answer.

    @property
    def same(self) -> bool:
        return self.failure is None and not (self.method == "proof" and self.undecided)

    @property
    def status(self) -> str:
        """`proved`, `tested`, `refuted` or `unknown`."""
        if self.failure or not self.same:
            return "refuted" if self.failure else "unknown"
        return "proved" if self.method == "proof" else "tested"


@dataclass(frozen=True, slots=True)
class Proofs:
    """For each function of a text. It is true only if all are proved."""

    functions: tuple[Verification, ...]

    def __bool__(self) -> bool:
        return self.status == "proved"

    @property
    def status(self) -> str:
        """`refuted` if any function is, else `unknown` if any is, else `proved`."""
        found = {function.status for function in self.functions}
        return next((worst for worst in ("refuted", "unknown") if worst in found), "proved")

    @property
    def reason(self) -> str:
        """The counterexample, or why there is no answer; empty for a proof."""
        first = next((x for x in self.functions if x.status == self.status), None)
        return "" if first is None else first.failure.message if first.failure else first.undecided

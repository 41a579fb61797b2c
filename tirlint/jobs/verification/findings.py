"""What verifying two versions of a function can come to."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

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


@dataclass(frozen=True, slots=True)
class Verification:
    """The last four are sentences for the user."""

    function: str
    failure: Failure | None
    trials: int = 0
    runners: tuple[str, ...] = ()
    proved: tuple[str, ...] = ()
    tested: tuple[str, ...] = ()
    unchecked: tuple[str, ...] = ()
    assumptions: tuple[str, ...] = ()

    @property
    def same(self) -> bool:
        return self.failure is None

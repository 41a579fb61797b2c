"""Why a change is not made."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Declined:
    """Why there is no fix, as a clause for the user: "the loop is bound to a thread"."""

    reason: str

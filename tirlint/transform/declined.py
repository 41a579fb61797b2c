"""Why a change is not made."""

from __future__ import annotations


class Declined(Exception):
    """With the reason, as a clause for the user: "the loop is bound to a thread".

    Whatever builds or proves a change raises it. An `obstacle`, which is known before any work
    is done, is returned instead, so that a finding can show it.
    """


def require(holds: bool, reason: str) -> None:
    if not holds:
        raise Declined(reason)

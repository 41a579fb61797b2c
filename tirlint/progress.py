"""Work says here how far it is. Nothing comes of that unless somebody listens."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple


class Count(NamedTuple):
    done: int
    total: int


Listener = Callable[[Count | str], None]
"""Forked workers inherit it, and call it in their own processes."""

_listeners: list[Listener] = []


@contextmanager
def reported_to(listener: Listener) -> Iterator[None]:
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.pop()


def is_reported() -> bool:
    return bool(_listeners)


def count(done: int, total: int) -> None:
    """How many functions are done."""
    for listener in _listeners:
        listener(Count(done, total))


def doing(function: str, step: str) -> None:
    for listener in _listeners:
        listener(f"{function}: {step}")

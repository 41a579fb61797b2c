"""Which old function or entry point became which new one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from tirlint.jobs.gate.measures import Measure
from tirlint.jobs.gate.sides import Entry

Item = TypeVar("Item")

_FUNCTION_KEYS: tuple[Callable[[Measure], object], ...] = (
    lambda m: m.digest and (m.path, m.name, m.digest),
    lambda m: m.digest and (m.path, m.digest),
    lambda m: (m.path, m.name, m.signature),
    lambda m: m.signature and (m.path, m.name.rstrip("0123456789"), m.signature),
    lambda m: (m.path, m.name),
    lambda m: m.digest,
    lambda m: (m.name, m.signature),
    lambda m: m.signature and (m.path, m.signature),
    lambda m: m.signature,
)
"""Surest first. TVM numbers kernels of one name in order, so that one more renames the rest."""

_ENTRY_KEYS: tuple[Callable[[Entry], object], ...] = (
    lambda entry: (entry.path, entry.name),
    lambda entry: (entry.name, entry.digest),
    lambda entry: (entry.path, *entry.kernels.items()),
    lambda entry: entry.name,
)


class Pairing(NamedTuple):
    """By their positions."""

    pairs: list[tuple[int, int]]
    removed: list[int]
    added: list[int]


def _paired(
    old: Sequence[Item], new: Sequence[Item], keys: Sequence[Callable[[Item], object]]
) -> Pairing:
    left, right, pairs = dict(enumerate(old)), dict(enumerate(new)), []

    def are_alone(item: Item) -> object:
        return len(old) == len(new) == 1

    for key in (*keys, are_alone):
        waiting: dict[object, list[int]] = defaultdict(list)
        for position, item in left.items():
            waiting[key(item)].append(position)
        for position, item in list(right.items()):
            if key(item) and (partners := waiting[key(item)]):
                pairs.append((partner := partners.pop(0), position))
                del left[partner], right[position]
    return Pairing(pairs, [*left], [*right])


def paired_functions(old: Sequence[Measure], new: Sequence[Measure]) -> Pairing:
    return _paired(old, new, _FUNCTION_KEYS)


def paired_entries(old: Sequence[Entry], new: Sequence[Entry]) -> Pairing:
    return _paired(old, new, _ENTRY_KEYS)

"""Which old function or entry point became which new one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from itertools import product
from typing import NamedTuple, TypeVar

from tirlint.jobs.gate.measures import Measure
from tirlint.jobs.gate.sides import Entry

Item = TypeVar("Item")
Named = tuple[str, str]
"""A kernel's path and name."""

_ENTRY_KEYS: tuple[Callable[[Entry], object], ...] = (
    lambda entry: (entry.path, entry.name, frozenset(entry.kernels.items())),
    lambda entry: (entry.name, entry.digest, frozenset(entry.kernels.items())),
    lambda entry: (entry.path, entry.name),
    lambda entry: (entry.name, entry.digest),
    lambda entry: (entry.path, frozenset(entry.kernels.items())),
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


def paired_functions(
    old: Sequence[Measure], new: Sequence[Measure], called: Container[Named]
) -> Pairing:
    """Surest first. Users call a kernel by its name, unless it is `called` by an entry point."""
    kept = {m.path for m in old} & {m.path for m in new}
    keys: tuple[Callable[[Measure], object], ...] = (
        lambda m: m.digest and (m.path, m.name, m.digest),
        lambda m: m.digest and (m.path, m.stem, m.digest),
        lambda m: (m.path, m.name) not in called and (m.path, m.name, m.signature),
        lambda m: m.digest and (m.path, m.digest),
        lambda m: (m.path, m.name, m.signature),
        lambda m: m.signature and (m.path, m.stem, m.signature),
        lambda m: (m.path, m.name),
        lambda m: m.digest,
        lambda m: (m.name, m.signature),
        lambda m: m.signature and (m.path, m.signature),
        lambda m: m.path not in kept and m.signature,  # Its file may have been renamed.
    )
    return _paired(old, new, keys)


def paired_entries(
    old: Sequence[Entry], new: Sequence[Entry], became: Mapping[Named, Named]
) -> Pairing:
    """Those that no key pairs go by their share of the same kernels, the largest first."""
    found, shares = _paired(old, new, _ENTRY_KEYS), []
    for a, b in product(found.removed, found.added):
        before = {became.get((old[a].path, name), name) for name in old[a].kernels}
        after = {(new[b].path, name) for name in new[b].kernels}
        if shared := len(before & after):
            shares.append((-shared / len(before | after), a, b))
    for _, a, b in sorted(shares):
        if a in found.removed and b in found.added:
            found.pairs.append((a, b))
            found.removed.remove(a)
            found.added.remove(b)
    return found

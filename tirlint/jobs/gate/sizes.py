"""Costs can be compared only for one problem, on one machine."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace

from tirlint.analysis.cost.counts import DEFAULT_SIZE
from tirlint.errors import TirlintError
from tirlint.jobs.gate.measures import Cost, Measure
from tirlint.rules.wording import counted

Recount = Callable[[Mapping[str, int]], Measure]
"""Measures one function again, at these sizes."""


def other_size(name: str, symbol: str, old: int, new: int) -> TirlintError:
    return TirlintError(
        f"`{name}` was counted at {symbol}={old} and now at {new}: "
        f"pass --size {symbol}={old}, or make a new baseline"
    )


def _moved(old: Measure, new: Measure) -> dict[str, int]:
    """The old values of the sizes that differ because a default came, went or changed."""
    before, after = old.defaults | old.sizes, new.defaults | new.sizes
    moved = {name: size for name, size in before.items() if after.get(name, size) != size}
    for name, size in moved.items():
        if name in new.sizes and (name in old.sizes or new.sizes[name] != DEFAULT_SIZE):
            raise other_size(old.name, name, size, new.sizes[name])
    return moved


def _own_symbols(one: Measure, other: Measure) -> list[str]:
    return [name for name in one.sizes if name not in other.sizes | other.defaults]


def _renamed(old: Measure, new: Measure) -> dict[str, int]:
    """The old values of the symbols that have other names and sizes. They match by position."""
    before, after = _own_symbols(old, new), _own_symbols(new, old)
    both = zip(before, after, strict=True) if len(before) == len(after) else ()
    return {now: old.sizes[was] for was, now in both if old.sizes[was] != new.sizes[now]}


def on_the_old_problem(
    old: Measure, new: Measure, recount: Recount | None
) -> tuple[Measure | None, str]:
    """The new one at the old sizes, if it can be had, and a remark.

    A default that shapes a parameter sets the problem, and a larger problem is no regression.
    Any other, such as a tile's size, is part of the kernel and is judged with it.
    """
    moved = _moved(old, new)
    for name in moved.keys() & old.defaults.keys() & new.defaults.keys():
        other = recount({name: moved[name]}) if recount else old
        if other.signature == new.signature:
            del moved[name]
    moved |= _renamed(old, new)
    sizes = ", ".join(f"{name}={size}" for name, size in sorted(moved.items()))
    if moved and recount is None:
        return None, f"its cost is not compared, since only the old one is counted at {sizes}"
    if moved and recount:
        again = recount(moved)
        errors = dict(Counter(new.errors) | Counter(again.errors))
        return replace(again, path=new.path, errors=errors), f"both are counted at the old {sizes}"
    if assumed := _assumed_alone(old, new, None) or _assumed_alone(new, old, recount):
        return None, f"its cost is not compared, since one side needs --size for {assumed}"
    return new, ""


def _assumed_alone(one: Measure, other: Measure, recount: Recount | None) -> str:
    """The symbols that are at their default, if the other has numbers instead."""
    names = [name for name in _own_symbols(one, other) if one.sizes[name] == DEFAULT_SIZE]
    if not names or len(_own_symbols(one, other)) <= len(_own_symbols(other, one)):
        return ""
    if other.signature and "?" not in other.signature and "?" in one.signature:
        return ", ".join(names)
    if recount is None:
        return ""
    return ", ".join(x for x in names if recount({x: 2 * DEFAULT_SIZE}).counts != one.counts)


def other_machine(old: Cost, new: Cost) -> str:
    """Why the two times say nothing of each other, if so. A move to or from a GPU is judged."""
    if not (old.target and new.target) or bool(old.threads) != bool(new.threads):
        return ""
    if old.target != new.target:
        return (
            f"it was counted for {old.target} and now for {new.target}: "
            f"pass --target {old.target}, or make a new baseline"
        )
    if old.is_parallel and old.threads != new.threads:
        return (
            f"it was counted on {counted(old.threads, 'thread')} and now on {new.threads}: "
            f"set `threads = {old.threads}`, or make a new baseline"
        )
    return ""

"""Runs the threads of one block, each a generator that yields where it must meet the others.

A thread names the place where it waits by its enclosing loops and their iterations, so places sort
in program order. The threads at the earliest place go on first, which reunites those that diverged.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Generator, Sequence
from functools import reduce
from itertools import product
from math import inf, prod
from typing import Any, TypeAlias

from tirlint import ir
from tirlint.backends.execution import FaultKind
from tirlint.backends.interpreter.faults import Faulted, Returned, Undefined
from tirlint.backends.interpreter.races import Clock

WARP_SIZE = 32

Place: TypeAlias = tuple[int, ...]
Offers: TypeAlias = dict[int, Any]
"""By thread number: what each brings to a meeting, or takes from it."""
Meeting: TypeAlias = Callable[["ThreadBlock", Any, Offers], Offers]
Thread: TypeAlias = Generator[tuple[Place, Meeting, ir.Node | None, Any], Any, None]


class ThreadBlock:
    """`extents` has the virtual threads first and `threadIdx.x` last. `real` excludes the first."""

    def __init__(self, clock: Clock, extents: Sequence[int], real: int) -> None:
        self._clock = clock
        self._extents = extents
        self._real = real
        self._epochs: list[int] = []

    def run(self, start: Callable[..., Thread]) -> None:
        clock = self._clock
        threads = [start(*ids) for ids in product(*map(range, self._extents))]
        waiting: dict[Place, tuple[Meeting, ir.Node | None, Offers]] = {}
        replies = self.catch_up(None, dict.fromkeys(range(len(threads))))
        while True:
            for number in sorted(replies):
                clock.now, clock.warp = self._epochs[number], self._warp(number)
                try:
                    place, meeting, node, offer = threads[number].send(replies[number])
                except (StopIteration, Returned):
                    continue
                if place not in waiting:
                    waiting[place] = meeting, node, {}
                waiting[place][2][number] = offer
            if not waiting:
                break
            meeting, node, offers = waiting.pop(min(waiting))
            replies = meeting(self, node, offers)
        clock.barrier = inf

    def _warp(self, number: int) -> int:
        """The number of the first thread in the warp."""
        return number - number % self._real % WARP_SIZE

    def catch_up(self, node: None, offers: Offers) -> Offers:
        """A barrier that is not printed, and so cannot diverge."""
        epochs = self._clock.epochs(prod(self._extents))
        self._epochs, self._clock.barrier = list(epochs), epochs.start
        self._clock.warp_synced.clear()
        return offers

    def barrier(self, node: ir.Call, offers: Offers) -> Offers:
        arrived = min(Counter(number // self._real for number in offers).values())
        if arrived < self._real:
            message = f"only {arrived} of the block's {self._real} threads reach this barrier"
            raise Faulted(FaultKind.DIVERGENT_BARRIER, message, node)
        return self.catch_up(None, offers)

    def warp_barrier(self, node: ir.Node, offers: Offers) -> Offers:
        for number, epoch in zip(offers, self._clock.epochs(len(offers)), strict=True):
            self._clock.warp_synced[self._epochs[number]] = self._warp(number)
            self._epochs[number] = epoch
        return offers

    def active_mask(self, node: ir.Call, offers: Offers) -> Offers:
        masks = Counter[int]()
        for number in offers:
            masks[self._warp(number)] += 1 << number - self._warp(number)
        return {number: masks[self._warp(number)] for number in offers}

    def shuffle(self, node: ir.Call, offers: Offers) -> Offers:
        """Each thread offers its value's lanes, and the call's mask, lane or distance and width."""
        replies = {}
        for number, (lanes, mask, operand, width) in offers.items():
            warp = self._warp(number)
            if not mask >> number - warp & 1:
                message = f"lane {number - warp} calls a shuffle whose mask {mask:#x} leaves it out"
                raise Faulted(FaultKind.DIVERGENT_BARRIER, message, node)
            source = _shuffle_source(node.name, number - warp, operand, max(width, 1))
            takes_part = warp + source in offers and self._warp(warp + source) == warp
            if takes_part and mask >> source & 1:
                replies[number] = offers[warp + source][0]
            else:
                replies[number] = (Undefined(node, source),) * len(lanes)
        return replies

    def all_reduce(self, node: ir.Call, offers: Offers) -> Offers:
        """Each thread offers its group, its values and the function that combines two of them."""
        groups: dict[Place, list[Any]] = {}
        for _, (group, values, _) in sorted(offers.items()):
            groups.setdefault(group, []).append(values)
        combine = next(iter(offers.values()))[2]
        totals = {
            group: reduce(lambda left, right: combine(*left, *right), members)
            for group, members in groups.items()
        }
        self.barrier(node, offers)
        return {number: totals[group] for number, (group, _, _) in offers.items()}


def _shuffle_source(name: str, lane: int, operand: int, width: int) -> int:
    """A shuffle stays within its group of `width` lanes, or else gives a lane its own value."""
    first = lane - lane % width
    match name:
        case "tvm_warp_shuffle_down":
            source = lane + operand
        case "tvm_warp_shuffle_up":
            source = lane - operand
        case "tvm_warp_shuffle_xor":
            source = lane ^ operand
        case _:
            source = first + operand % width
    return source if first <= source < first + width else lane

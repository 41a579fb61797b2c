"""Runs the threads of one block, each a generator that yields where it must meet the others.

A thread names the place where it waits by its enclosing loops and their iterations, so places sort
in program order. The threads at the earliest place go on first, which reunites those that diverged.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from functools import reduce
from itertools import groupby, product
from math import inf, prod
from typing import Any, NamedTuple, TypeAlias

from tirlint import ir
from tirlint.backends.execution import FaultKind
from tirlint.backends.interpreter.faults import Faulted, Returned, Undefined
from tirlint.backends.interpreter.races import Clock
from tirlint.ir.intrinsics import WARP_SIZE

Place: TypeAlias = tuple[int, ...]
Offers: TypeAlias = dict[int, Any]
"""By thread number: what each brings to a meeting, or takes from it."""
Meeting: TypeAlias = Callable[["ThreadBlock", Any, Offers], Offers]
Thread: TypeAlias = Generator[tuple[Place, Meeting, ir.Node | None, Any], Any, None]


class _Arrival(NamedTuple):
    thread: int
    awaited: dict[int, int]
    epoch: int
    waits: bool
    node: ir.Node | None


class ThreadBlock:
    """`extents` has the virtual threads first and `threadIdx.x` last. `real` excludes the first."""

    def __init__(self, clock: Clock, extents: Sequence[int], real: int) -> None:
        self._clock = clock
        self._extents = extents
        self._real = real
        self._epochs: list[int] = []
        self._awaited: list[dict[int, int]] = []  # Each thread's `Clock.awaited`.
        self._arrivals: dict[int, list[_Arrival]] = {}  # At each named barrier that is not full.

    def run(self, start: Callable[..., Thread]) -> None:
        clock = self._clock
        threads = [start(*ids) for ids in product(*map(range, self._extents))]
        waiting: dict[Place, tuple[Meeting, ir.Node | None, Offers]] = {}
        replies = self.catch_up(None, dict.fromkeys(range(len(threads))))
        while True:
            for number in sorted(replies):
                clock.now, clock.thread = self._epochs[number], number
                clock.awaited = self._awaited[number]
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
        for name, arrivals in self._arrivals.items():
            if node := next((arrival.node for arrival in arrivals if arrival.waits), None):
                message = f"only {len(arrivals)} threads reach barrier {name}, which waits for more"
                raise Faulted(FaultKind.DIVERGENT_BARRIER, message, node)

    def _warp(self, number: int) -> int:
        """The number of the first thread in the warp."""
        return number - number % self._real % WARP_SIZE

    def catch_up(self, node: None, offers: Offers) -> Offers:
        """A barrier that is not printed, and so cannot diverge."""
        epochs = self._clock.epochs(prod(self._extents))
        self._epochs, self._clock.barrier = list(epochs), epochs.start
        self._awaited = [{}] * len(epochs)
        self._clock.owners.clear()
        return offers

    def barrier(self, node: ir.Call, offers: Offers) -> Offers:
        arrived = min(Counter(number // self._real for number in offers).values())
        if arrived < self._real:
            message = f"only {arrived} of the block's {self._real} threads reach this barrier"
            raise Faulted(FaultKind.DIVERGENT_BARRIER, message, node)
        return self.catch_up(None, offers)

    def count(self, node: ir.Call, offers: Offers) -> Offers:
        """A barrier, to which each thread offers a test."""
        self.barrier(node, offers)
        return dict.fromkeys(offers, sum(bool(holds) for (holds,) in offers.values()))

    def _arrive(self, number: int, waits: bool = True, node: ir.Node | None = None) -> _Arrival:
        """End the thread's epoch."""
        epoch, self._epochs[number] = self._epochs[number], self._clock.epochs(1).start
        self._clock.owners[epoch] = number
        return _Arrival(number, self._awaited[number], epoch, waits, node)

    def _release(self, arrivals: Sequence[_Arrival]) -> None:
        """Those that waited now follow all that any of them had done or followed."""
        awaited: dict[int, int] = {}
        for known in {id(arrival.awaited): arrival.awaited for arrival in arrivals}.values():
            awaited |= {n: epoch for n, epoch in known.items() if epoch > awaited.get(n, 0)}
        awaited |= {x.thread: max(x.epoch, awaited.get(x.thread, 0)) for x in arrivals}
        for arrival in arrivals:
            if arrival.waits:
                self._awaited[arrival.thread] = awaited

    def named_barrier(self, node: ir.Call, offers: Offers) -> Offers:
        """Threads meet by the barrier's number, wherever they are in the text."""
        replies: Offers = {}
        for number, (name, count, waits) in sorted(offers.items()):
            arrivals = self._arrivals.setdefault(name, [])
            arrivals.append(self._arrive(number, waits, node))
            if not waits:
                replies[number] = None
            if len(arrivals) >= (count or self._real):
                self._release(self._arrivals.pop(name))
                replies |= {arrival.thread: None for arrival in arrivals if arrival.waits}
        return replies

    def _by_warp(self, numbers: Iterable[int]) -> Iterator[list[int]]:
        return (list(lanes) for _, lanes in groupby(sorted(numbers), self._warp))

    def warp_barrier(self, node: ir.Node, offers: Offers) -> Offers:
        for lanes in self._by_warp(offers):
            self._release([self._arrive(number) for number in lanes])
        return offers

    def _whole_warps(self, node: ir.Node, offers: Offers) -> list[list[int]]:
        warps = list(self._by_warp(offers))
        if (arrived := min(map(len, warps))) < WARP_SIZE:
            message = (
                f"only {arrived} of a warp's {WARP_SIZE} lanes reach this call, which needs all"
            )
            raise Faulted(FaultKind.DIVERGENT_BARRIER, message, node)
        return warps

    def converge(self, node: ir.Call, offers: Offers) -> Offers:
        self._whole_warps(node, offers)
        return self.warp_barrier(node, offers)

    def trade(
        self, node: ir.Call, offers: Offers, *, deal: Callable[[list[Any]], Any], syncs: bool
    ) -> Offers:
        """`deal` gives what each lane of a warp takes, from what they all bring."""
        replies: Offers = {}
        for lanes in self._whole_warps(node, offers):
            replies.update(zip(lanes, deal([offers[number] for number in lanes]), strict=True))
        return self.warp_barrier(node, replies) if syncs else replies

    def ballot(self, node: ir.Call, offers: Offers) -> Offers:
        """Each thread offers the call's mask and its test."""
        replies: Offers = {}
        for lanes in self._by_warp(offers):
            bits = sum(1 << n - self._warp(n) for n in lanes if offers[n][1])
            replies |= {number: bits & offers[number][0] for number in lanes}
        return replies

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

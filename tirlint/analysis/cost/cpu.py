"""The cycles that a CPU takes: each loop's instructions, dependent updates and cache misses."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from math import ceil
from typing import NamedTuple

from tirlint import ir
from tirlint.analysis.cost.caches import Cache, Caches, Traffic
from tirlint.analysis.cost.charges import LAUNCH, Charge, overlapped
from tirlint.analysis.cost.instructions import Instruction
from tirlint.analysis.cost.llvm.code import Chain, Compiled, compiled
from tirlint.analysis.cost.machines import Machine
from tirlint.analysis.cost.nests import Loop
from tirlint.analysis.kernel import Kernel
from tirlint.targets import LINE_BYTES

SETS = 64
"""A page's lines. Beyond it, where a line goes in a cache is up to the operating system."""

L1 = Cache(48 * 1024, SETS)

FORK_SECONDS = 2e-6
"""To hand a parallel loop to a pool of threads that are awake. It is typical, and not timed."""

PRICES: Mapping[str, float] = {
    "arithmetic": 0.65, "division": 2.0, "function": 6.8, "index": 0.46, "test": 0.26,
    "load": 0.15, "store": 0.34, "shuffle": 1.1, "lane": 0.42, "gather": 0.83, "scatter": 0.82,
    "iteration": 0.031, "entry": 0.64,
    "add latency": 2.0, "multiply-add latency": 3.9, "store latency": 0.49, "window": 490,
    "L2 line": 0.14, "scattered L2 line": 0.97, "crowded L2 line": 3.2,
    "L3 line": 1.5, "scattered L3 line": 6.2, "crowded L3 line": 5.5,
}  # fmt: skip
"""In cycles, but for the instructions in the out-of-order `window`.

`benchmarks/cost.py --fit` gives them.
"""

_PIPES, _LATENCY = 2, 4
"""Of the core that was timed."""


class Forecast(NamedTuple):
    """All that a CPU's time depends on, but for the prices."""

    machine: Machine
    loops: list[Compiled]
    from_l2: Mapping[Instruction, Traffic]
    from_l3: Mapping[Instruction, Traffic]
    from_memory: Mapping[Instruction, Traffic]


def forecast(kernel: Kernel, machine: Machine) -> Forecast:
    """The caches of a core keep what the last call left. The shared one has lost it to others."""
    assert machine.core
    caches, l2_bytes = Caches(kernel, LINE_BYTES, lambda access: True), machine.core.l2_bytes
    outside = Caches(kernel, LINE_BYTES, lambda x: x.part == "global")
    loops = compiled(kernel, machine.core)
    return Forecast(
        machine,
        loops,
        _within_reach(caches.traffic(L1, cold=False), loops),
        _within_reach(caches.traffic(Cache(l2_bytes, SETS), cold=False), loops),
        outside.traffic(Cache(machine.shared_cache_bytes), cold=True),
    )


def _within_reach(
    traffic: Mapping[Instruction, Traffic], loops: list[Compiled]
) -> dict[Instruction, Traffic]:
    """A vector uses its line at once, however soon that is evicted. None touches more than two."""
    found = {}
    for loop in loops:
        reach, moved = defaultdict[ir.Buffer, float](float), defaultdict[ir.Buffer, float](float)
        storages = {each: each.access.storage for each in loop.accesses if each.access}
        for each, storage in storages.items():
            reach[storage] += 2 * LINE_BYTES * loop.accesses[each]
            moved[storage] += traffic[each].bytes if each in traffic else 0
        for each, storage in storages.items():
            if each in traffic and moved[storage]:
                found[each] = traffic[each].scaled(min(reach[storage] / moved[storage], 1))
    return found


def charges(found: Forecast, prices: Mapping[str, float] = PRICES) -> Iterator[Charge]:
    machine = found.machine
    for each in found.loops:
        cores, parallel = _cores(each.loop, machine)
        on_cores = (
            [
                charge._replace(cycles=charge.cycles / cores)
                for charge in activity(found, each, prices)
            ]
            for activity in (_working, _waiting, _missing)
        )
        streaming = [
            Charge(x.part, x.site, moved.bytes / machine.bandwidth * machine.hertz, True)
            for x in each.accesses
            if (moved := found.from_memory.get(x))
        ]
        yield from overlapped(*on_cores, streaming)
        if parallel is each.loop and parallel.site:
            yield Charge(LAUNCH, parallel.site, parallel.entries * FORK_SECONDS * machine.hertz)


def _working(found: Forecast, loop: Compiled, prices: Mapping[str, float]) -> Iterator[Charge]:
    assert found.machine.core
    for unit, times, site, part, source in loop.issues:
        price = prices[unit] * (_PIPES / found.machine.core.pipes if part == "arithmetic" else 1)
        yield Charge(part, site, times * price, node=source.written if source else None)


def _waiting(found: Forecast, loop: Compiled, prices: Mapping[str, float]) -> Iterator[Charge]:
    assert found.machine.core
    if longest := max(loop.chains, key=lambda chain: _waited(chain, prices), default=None):
        cycles = _waited(longest, prices) * found.machine.core.latency / _LATENCY
        yield Charge("arithmetic", longest.site, cycles)


def _missing(found: Forecast, loop: Compiled, prices: Mapping[str, float]) -> Iterator[Charge]:
    for level, line in ((found.from_l2, "L2 line"), (found.from_l3, "L3 line")):
        for access in loop.accesses:
            if moved := level.get(access):
                cycles = moved.streamed * prices[line]
                cycles += moved.scattered * prices[f"scattered {line}"]
                cycles += moved.crowded * prices[f"crowded {line}"]
                yield Charge(access.part, access.site, cycles / LINE_BYTES, waits_for_memory=True)


def _waited(chain: Chain, prices: Mapping[str, float]) -> float:
    """The next chain starts once it is within the window, so a short one is mostly hidden."""
    latency = prices["multiply-add latency" if chain.multiplies else "add latency"]
    latency += prices["store latency"] * chain.through_memory
    return chain.links * latency / (1 + prices["window"] / chain.span) if chain.span else 0


def _cores(loop: Loop, machine: Machine) -> tuple[float, Loop | None]:
    """How many share its work, and the loop that deals it out: the outermost parallel one."""
    parallel, at = None, loop
    while at.parent:
        parallel, at = at if at.kind is ir.LoopKind.PARALLEL else parallel, at.parent
    if parallel is None or parallel.trips == 1 or machine.cores == 1:
        return 1, None
    return parallel.trips / ceil(parallel.trips / machine.cores), parallel

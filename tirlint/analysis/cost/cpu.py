"""The cycles that a CPU takes: each loop's instructions, dependent updates and cache misses."""

from __future__ import annotations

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

LINE_BYTES = 64
SETS = 64
"""A page's lines. Beyond it, where a line goes in a cache is up to the operating system."""

L1 = Cache(48 * 1024, SETS)

FORK_SECONDS = 2e-6
"""To hand a parallel loop to a pool of threads that are awake. It is typical, and not timed."""

PRICES: Mapping[str, float] = {
    "arithmetic": 0.58, "division": 1.8, "function": 6.0, "index": 0.37, "test": 0.23,
    "load": 0.13, "store": 0.3, "shuffle": 1.4, "lane": 0.42, "gather": 0.72, "scatter": 0.81,
    "iteration": 0.035, "entry": 0.53,
    "add latency": 2.0, "multiply-add latency": 4.0, "store latency": 0.69, "window": 530,
    "L2 line": 0.18, "scattered L2 line": 0.94, "crowded L2 line": 2.6,
    "L3 line": 1.1, "scattered L3 line": 6.2, "crowded L3 line": 5.5,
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
    return Forecast(
        machine,
        compiled(kernel, machine.core),
        caches.traffic(L1, cold=False),
        caches.traffic(Cache(l2_bytes, SETS), cold=False),
        outside.traffic(Cache(machine.shared_cache_bytes), cold=True),
    )


def charges(found: Forecast, prices: Mapping[str, float] = PRICES) -> Iterator[Charge]:
    machine = found.machine
    assert machine.core
    for each in found.loops:
        cores, parallel = _cores(each.loop, machine)
        working, waiting, missing, streaming = (list[Charge]() for _ in range(4))
        for unit, count, site, part, node in each.issues:
            price = prices[unit] * (_PIPES / machine.core.pipes if part == "arithmetic" else 1)
            working.append(Charge(part, site, count * price / cores, node=node))
        if each.chains:
            cycles, chain = max(((_waited(x, prices), x) for x in each.chains), key=lambda x: x[0])
            cycles *= machine.core.latency / _LATENCY
            waiting.append(Charge("arithmetic", chain.site, cycles / cores))
        for access in each.accesses:
            for level, name in ((found.from_l2, "L2 line"), (found.from_l3, "L3 line")):
                if moved := level.get(access):
                    cycles = (
                        moved.streamed * prices[name]
                        + moved.scattered * prices[f"scattered {name}"]
                        + moved.crowded * prices[f"crowded {name}"]
                    )
                    missing.append(
                        Charge(access.part, access.site, cycles / LINE_BYTES / cores, True)
                    )
            if moved := found.from_memory.get(access):
                cycles = moved.bytes / machine.bandwidth * machine.hertz
                streaming.append(Charge(access.part, access.site, cycles, True))
        yield from overlapped(working, waiting, missing, streaming)
        if parallel is each.loop and parallel.site:
            yield Charge(LAUNCH, parallel.site, parallel.entries * FORK_SECONDS * machine.hertz)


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

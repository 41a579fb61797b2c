"""The cycles that a GPU takes: each launch's instructions and bytes, on the cores that it fills.

The rates are from NVIDIA's data sheets and its programming guide. None was timed.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from enum import Enum
from math import ceil, prod
from typing import NamedTuple

from tirlint import ir
from tirlint.analysis.cost.addresses import Addresses
from tirlint.analysis.cost.caches import Cache, Caches, Traffic
from tirlint.analysis.cost.charges import LAUNCH, Charge, overlapped
from tirlint.analysis.cost.instructions import Instruction, memory_level
from tirlint.analysis.cost.machines import Machine
from tirlint.analysis.cost.nests import Loop, nest, trip_counts
from tirlint.analysis.gpu import warps
from tirlint.analysis.gpu.launches import launches
from tirlint.analysis.indexes import division_weight
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Access, Site
from tirlint.ir import build
from tirlint.ir.intrinsics import WARP_SIZE, width
from tirlint.ir.threads import Level, ThreadTag, is_block_index, is_hardware_thread, tag_of

LAUNCH_SECONDS = 3e-6

# What one multiprocessor does in a cycle:
INTEGER_LANES, FUNCTION_LANES = 64, 16
REGISTER_BYTES_A_CYCLE, L1_BYTES_A_CYCLE, L2_BYTES_A_CYCLE = 2048, 128, 32

L1 = Cache(64 * 1024)
"""What shared memory and the other blocks typically leave of it."""

BUSY_WARPS = 8
"""With fewer on a multiprocessor, its four schedulers wait for results."""

HELD_VALUES = 32
"""Of one buffer, that a thread keeps in registers to use again."""

TILE_REUSE = 16
"""`T.gemm` is spelled out product by product, where tensor cores load each value once a tile."""


class Pipe(Enum):
    """The parts of a GPU that work at the same time."""

    FLOAT, INTEGER, FUNCTION, TENSOR, REGISTERS, L1, L2, MEMORY = range(8)


class Forecast(NamedTuple):
    kernel: Kernel
    machine: Machine
    from_l2: Mapping[Instruction, Traffic]
    from_memory: Mapping[Instruction, Traffic]


def forecast(kernel: Kernel, machine: Machine) -> Forecast:
    caches = Caches(kernel, warps.SECTOR_BYTES, lambda access: access.part == "global")
    from_l2 = caches.traffic(
        L1, cold=True, is_apart=lambda x: bool(x.stmt and is_block_index(x.stmt))
    )
    return Forecast(
        kernel, machine, from_l2, caches.traffic(Cache(machine.shared_cache_bytes), cold=True)
    )


def on_tensor_cores(kernel: Kernel, instruction: Instruction) -> bool:
    """Of the other products, `dp4a` is the only one of integers that takes four terms."""
    match instruction.expr:
        case ir.Call(args=(*_, ir.Const(depth))) if instruction.kind == "product":
            return depth > 4 or instruction.dtype.is_float
    is_data = instruction.kind in ("multiply", "arithmetic")
    return is_data and kernel.is_tilelang and instruction.site.operation == "gemm"


def charges(found: Forecast) -> Iterator[Charge]:
    stack, slowdowns = [found.kernel.shared(nest)], warps.slowdowns(found.kernel)
    while stack:
        loop = stack.pop()
        if loop.kind is ir.LoopKind.THREAD:
            yield from _of_launch(found, loop, slowdowns)
        else:  # The host runs it, at about one instruction a cycle.
            yield from (Charge(x.part, x.site, x.runs, node=x.written) for x in loop.instructions)
            stack += loop.children


def _of_launch(
    found: Forecast, launch: Loop, slowdowns: Mapping[Access, float]
) -> Iterator[Charge]:
    kernel, machine = found.kernel, found.machine
    assert launch.site
    cores, busy = _occupancy(kernel, launch, machine)
    pipes: dict[Pipe, list[Charge]] = defaultdict(list)
    for each in (x for loop in launch.walk() for x in loop.instructions):
        pipe, cycles = _cycles(kernel, each, machine)
        cycles *= slowdowns.get(each.access, 1) if each.access else 1
        pipes[pipe].append(Charge(each.part, each.site, cycles / cores / busy, node=each.written))
        if moved := found.from_l2.get(each):
            cycles = moved.bytes / L2_BYTES_A_CYCLE / cores
            pipes[Pipe.L2].append(Charge(each.part, each.site, cycles, waits_for_memory=True))
        if moved := found.from_memory.get(each):
            cycles = moved.bytes / machine.bandwidth * machine.hertz
            pipes[Pipe.MEMORY].append(Charge(each.part, each.site, cycles, waits_for_memory=True))
    yield from overlapped(*pipes.values())
    yield Charge(LAUNCH, launch.site, launch.entries * LAUNCH_SECONDS * machine.hertz)


def _occupancy(kernel: Kernel, launch: Loop, machine: Machine) -> tuple[float, float]:
    """The multiprocessors at work, and the share of each one's lanes that is busy."""
    extents: dict[ThreadTag, int] = defaultdict(int)
    for loop in launch.walk():
        if loop.stmt and loop.kind is ir.LoopKind.THREAD:
            extents[tag_of(loop.stmt)] = max(extents[tag_of(loop.stmt)], loop.trips)
    blocks = prod(count for tag, count in extents.items() if tag.level in (Level.BLOCK, None))
    threads = prod(count for tag, count in extents.items() if tag.level is Level.THREAD)
    threads = max([threads, *(x.threads for x in kernel.shared(launches) if x.site is launch.site)])
    waves, block_warps = ceil(blocks / machine.cores), ceil(threads / WARP_SIZE)
    filled = threads / (block_warps * WARP_SIZE)
    return blocks / waves, filled * min(waves * block_warps / BUSY_WARPS, 1)


def _cycles(kernel: Kernel, instruction: Instruction, machine: Machine) -> tuple[Pipe, float]:
    """Of one multiprocessor that is kept busy."""
    expr, scalars, addresses = instruction.expr, instruction.scalars, kernel.shared(Addresses)
    if on_tensor_cores(kernel, instruction):
        return Pipe.TENSOR, scalars / machine.tensor_operations
    if instruction.access:
        return _of_access(kernel, instruction, instruction.access)
    assert expr
    if instruction.kind == "divmod":
        assert isinstance(expr, ir.Binary)
        uses = addresses.of_division(instruction)
        weight, reuse = division_weight(expr) * bool(uses), _reuse(kernel, instruction.site, uses)
        return Pipe.INTEGER, scalars * weight / reuse / INTEGER_LANES
    if instruction.kind == "guard":
        return Pipe.INTEGER, scalars * len(list(build.conjuncts(expr))) / INTEGER_LANES
    if instruction.kind == "function" or (isinstance(expr, ir.Binary) and expr.op is ir.Op.DIV):
        return Pipe.FUNCTION, scalars / FUNCTION_LANES
    if instruction.kind == "product":  # `dp4a` does four multiplies and four adds.
        return Pipe.INTEGER, scalars / 8 / INTEGER_LANES
    if not instruction.dtype.is_float:
        return Pipe.INTEGER, scalars / INTEGER_LANES
    return Pipe.FLOAT, 0 if instruction.is_fused else 2 * scalars / machine.core_operations


def _of_access(kernel: Kernel, instruction: Instruction, access: Access) -> tuple[Pipe, float]:
    site, runs, size = access.site, instruction.runs, width(instruction.dtype) / 8
    if kernel.is_tilelang and site.operation == "gemm":
        runs /= TILE_REUSE
    elif not access.is_store or instruction.part == "global":
        runs /= _reuse(kernel, site, kernel.shared(Addresses).of(access).variables, access.storage)
    if instruction.part == "local":
        return Pipe.REGISTERS, runs * size / REGISTER_BYTES_A_CYCLE
    is_wide = site.operation or site.loops[-1].kind is ir.LoopKind.VECTORIZED
    return Pipe.L1, runs * (size if is_wide else max(size, warps.BANK_BYTES)) / L1_BYTES_A_CYCLE


def _reuse(
    kernel: Kernel, site: Site, uses: Container[ir.Var], source: ir.Buffer | None = None
) -> int:
    """How many of a thread's runs one register serves, once its inner loops are unrolled."""
    trips, reuse, held = kernel.shared(trip_counts), 1, 1
    for loop in reversed(site.loops):
        held *= trips[loop.var] if loop.var in uses else 1
        changes = source and source in kernel.shared(_unsettled)[loop]
        if is_hardware_thread(loop) or changes or held > HELD_VALUES:
            break
        reuse *= 1 if loop.var in uses or loop.thread else trips[loop.var]
    virtual = (x for x in site.loops if tag_of(x).level is Level.VIRTUAL and x.var not in uses)
    return reuse * prod(trips[loop.var] for loop in virtual)


def _unsettled(kernel: Kernel) -> dict[ir.For, set[ir.Buffer]]:
    """What each loop stores to, but for a global cell that it alone updates: that is held."""
    found, addresses = {}, kernel.shared(Addresses)
    for loop in kernel.loops:
        places = defaultdict(set)
        for access in kernel.accesses_in(site := kernel.site(loop)):
            places[access.storage].add(addresses.of(access))
        written = kernel.written_in(site)
        found[loop] = {x for x in written if memory_level(x) != "global" or len(places[x]) > 1}
    return found

"""One static estimate of a kernel's work, in units of a scalar add.

It counts what a compiler would leave, so that spelling does not matter: lets are expanded, equal
div/mods are computed once and outside the loops that they do not depend on, and linear index
arithmetic is free. Bank conflicts, scattered warps and long strides multiply an access's cost.
It depends on no machine.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from math import prod

from tirlint import ir
from tirlint.analysis import strides
from tirlint.analysis.cost.counts import executions
from tirlint.analysis.cost.machines import Machine, machine_of
from tirlint.analysis.cost.operations import Operation, operations
from tirlint.analysis.footprints import compacted_shape, declared_size
from tirlint.analysis.gpu import warps
from tirlint.analysis.indexes import Numbering, division_weight
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Access, Site
from tirlint.ir import Expr, build, trees
from tirlint.ir.expressions import LANE, lane_of
from tirlint.ir.intrinsics import bytes_of
from tirlint.ir.loops import extent_of
from tirlint.ir.threads import Memory, memory_of

PARTS = ("arithmetic", "divmods", "guards", "global", "shared", "local")

VECTOR_BYTES = 32
TRAFFIC_WEIGHTS = {"global": 2.0, "shared": 1.0, "local": 0.5}
FUNCTION_WEIGHT = 10
TENSOR_CORE_SPEEDUP = 16
"""An A100 does 312 TFLOPS of halves in its tensor cores, and 19.5 of floats outside them."""
NEW_LINE_FACTOR = 2
"""For an access that touches a new cache line at each step of a long innermost loop."""


@dataclass(frozen=True, slots=True)
class Charge:
    part: str
    site: Site
    count: float  # Scalar operations or elements.
    cost: float


def memory_level(storage: ir.Buffer) -> str:
    """Any scope of an accelerator's own counts as shared memory."""
    memory = memory_of(storage)
    if memory is Memory.GLOBAL:
        return "global"
    return "shared" if memory in (Memory.SHARED, Memory.OTHER) else "local"


def vector_share(kernel: Kernel, site: Site, dtype: ir.DType) -> float:
    """Instructions per execution: several for a wide vector, a fraction in a vectorized loop."""
    if site.on_gpu:
        return dtype.lanes
    per_register = max(VECTOR_BYTES // max(dtype.element.bytes, 1), 1)
    loop = site.loops[-1] if site.loops else None
    if loop is None or loop.kind is not ir.LoopKind.VECTORIZED:
        return max(dtype.lanes / per_register, 1)
    tested = trees.variables(*(kernel.expand(guard.condition) for guard in site.guards))
    extent = site.facts.constant(extent_of(loop))
    return 1 if loop.var in tested or not extent else 1 / min(per_register, abs(extent))


def _is_gather(kernel: Kernel, access: Access) -> bool:
    loops, lane = access.site.loops, LANE
    if access.lanes == 1:
        if not loops or loops[-1].kind is not ir.LoopKind.VECTORIZED:
            return False
        lane = loops[-1].var
    indices = [lane_of(kernel.expand(index), lane) for index in access.node.indices]
    flat = build.flat_index(access.buffer, indices) or indices[-1]
    return access.facts.linear(flat).stride(lane) not in (0, 1)


def _slowdowns(kernel: Kernel) -> dict[Access, float]:
    """The accesses that cost several times their data, by the order in which they are made."""
    if kernel.binds_threads:
        return warps.slowdowns(kernel)
    return {a: NEW_LINE_FACTOR for a in kernel.accesses if strides.line_jump(kernel, a)}


def _hoisted(kernel: Kernel, site: Site, expr: Expr) -> Site:
    """The first statement of the innermost loop that the value depends on, or of a thread."""
    used = trees.variables(expr)
    if kernel.uses_data(*used) or any(trees.find(ir.Load, expr)):
        return site
    needed = [loop for loop in site.loops if loop.var in used or loop.thread]
    return kernel.sites[kernel.site(needed[-1]).number + 1 if needed else 0]


def _operation_charge(
    kernel: Kernel, operation: Operation, seen: set[object], numbers: Numbering
) -> Charge | None:
    site, expr = operation.site, kernel.expand(operation.expr)
    part, dtype = "arithmetic", expr.dtype
    weight: float = 1
    if operation.kind == "divmod":
        assert isinstance(expr, ir.Binary)
        part, weight = "divmods", division_weight(expr)
        operation = Operation("divmod", expr, _hoisted(kernel, site, expr))
    elif operation.kind == "guard":
        part, weight = "guards", len(list(build.conjuncts(expr)))
        dtype = ir.INT32.with_lanes(dtype.lanes)
    elif operation.kind == "function":
        weight = FUNCTION_WEIGHT
    elif operation.kind == "product":
        weight = 2 / min(operation.repeats, TENSOR_CORE_SPEEDUP)
    identity = operation.site, part, numbers.number(expr)
    if identity in seen:
        return None
    seen.add(identity)
    times = operation.count(kernel).estimate
    share = dtype.lanes if part == "divmods" else vector_share(kernel, site, dtype)
    scalars = dtype.lanes * (2 if operation.kind == "product" else 1)
    return Charge(part, site, times * scalars, times * weight * share)


def charges(kernel: Kernel) -> Iterator[Charge]:
    for charge in _charges_as_spelled(kernel):
        on_tensor_cores = kernel.is_tilelang and charge.site.operation == "gemm"
        yield replace(charge, cost=charge.cost / TENSOR_CORE_SPEEDUP) if on_tensor_cores else charge


def _charges_as_spelled(kernel: Kernel) -> Iterator[Charge]:
    seen: set[object] = set()
    numbers = Numbering()
    for operation in operations(kernel):
        if charge := _operation_charge(kernel, operation, seen, numbers):
            yield charge
    slowdowns = _slowdowns(kernel)
    for access in kernel.accesses:
        if not access.is_store:
            if (identity := (access.site, numbers.number(access.node))) in seen:
                continue
            seen.add(identity)
        dtype = access.buffer.dtype.with_lanes(access.buffer.dtype.lanes * access.lanes)
        gather = _is_gather(kernel, access)
        share = access.lanes if gather else vector_share(kernel, access.site, dtype)
        share *= slowdowns.get(access, 1)
        times, level = executions(kernel, access).estimate, memory_level(access.storage)
        cost = times * share * TRAFFIC_WEIGHTS[level]
        yield Charge(level, access.site, times * dtype.lanes, cost)


def totals(kernel: Kernel) -> tuple[dict[str, int], dict[str, int]]:
    """The count and the cost of each part."""
    counts, costs = defaultdict[str, float](float), defaultdict[str, float](float)
    for charge in charges(kernel):
        counts[charge.part] += charge.count
        costs[charge.part] += charge.cost
    return {p: round(counts[p]) for p in PARTS}, {p: round(costs[p]) for p in PARTS}


def on_chip_bytes(kernel: Kernel) -> int:
    """Shared and local allocations. Block form's count as the box that TVM compacts them to."""
    total = 0
    for storage in kernel.declarations:
        if storage.origin is ir.Origin.ALLOCATED and memory_level(storage) != "global":
            elements = round(declared_size(kernel, storage))
            if kernel.will_be_compacted and (shape := compacted_shape(kernel, storage)):
                elements = min(elements, prod(shape))
            total += bytes_of(elements, storage.dtype)
    return total


class Limit(StrEnum):
    """What most of the time goes to."""

    ARITHMETIC = "arithmetic"  # Instructions of any kind, and waiting for their results.
    MEMORY = "memory"
    LAUNCH = "launch"  # Starting threads.


@dataclass(frozen=True, slots=True)
class Estimate:
    """One call of a function. It holds no tree, so it can be cached and sent between processes."""

    machine: Machine
    seconds: float
    operations: float  # On data, lane by lane. A multiply-add is two.
    bytes_moved: float  # To and from the cache that all cores share, or the memory behind it.
    peak_operations: float  # A second: the machine's, or its tensor cores' if they do the work.
    limit: Limit
    assumptions: tuple[str, ...]  # A sentence for each trip count that the text does not give.

    @property
    def cycles(self) -> float:
        return self.seconds * self.machine.hertz

    @property
    def intensity(self) -> float | None:
        """Operations per byte."""
        return self.operations / self.bytes_moved if self.bytes_moved else None


def estimate(kernel: Kernel, machine: Machine | None = None) -> Estimate:
    machine = machine or machine_of(kernel)
    counts, costs = totals(kernel)
    stored = (x for x in kernel.storages if memory_level(x) == "global")
    moved = sum(declared_size(kernel, storage) * storage.dtype.bytes for storage in stored)
    width = machine.cores * machine.core_operations if machine.is_gpu else 4
    computing, waiting = sum(costs.values()) / width / machine.hertz, moved / machine.bandwidth
    whiles = any(isinstance(site.stmt, ir.While) for site in kernel.sites)
    return Estimate(
        machine,
        max(computing, waiting),
        counts["arithmetic"],
        moved,
        machine.peak_operations,
        Limit.ARITHMETIC if computing > waiting else Limit.MEMORY,
        ("a `while` loop is taken to run once",) * whiles,
    )

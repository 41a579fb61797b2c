"""`stats`: what a function does in one whole run, counted without running it."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from tirlint import ir, syntax
from tirlint.analysis.cost import estimate
from tirlint.analysis.cost.counts import DEFAULT_SIZE, Count, evaluated, executions, total
from tirlint.analysis.cost.operations import operations
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sizing import Sizing
from tirlint.elaboration import analysable
from tirlint.jobs.job import Job, concatenated, too_slow
from tirlint.settings import Settings

Figure = int | str
"""A number, or a formula over the symbols that were given no size."""

_LLVM = "call_llvm_pure_intrin"


@dataclass(frozen=True, slots=True)
class BufferStats:
    scope: str
    elements: Figure | None  # None where the text prints no size.
    loads: Figure
    stores: Figure


@dataclass(frozen=True, slots=True)
class FunctionStats:
    """Each lane of a vector counts. Views count towards the buffer that owns the memory."""

    name: str
    multiplies: Figure  # Of data, not of indexes.
    divmods: Figure
    guards: Figure
    buffers: dict[str, BufferStats]
    cost: int  # The estimate that `diff` compares, in nanoseconds.
    exact: bool  # False if any of the next three may make a count wrong.
    unread: int
    unchecked: tuple[str, ...]  # The calls whose work is not known.
    conditions_counted: bool  # False if some could not be, and were taken as true.
    assumptions: tuple[str, ...]  # Such as the sizes that the source gave.
    estimate: estimate.Estimate
    assumed_sizes: dict[str, int]  # What the estimate took for the symbols that have no size.


def _figure(count: Count) -> Figure:
    if count.value is not None:
        return count.value
    from tirlint.arith.symbolic import formula

    return formula(count.terms)


def function_stats(kernel: Kernel) -> FunctionStats:
    counts: dict[str, Count] = defaultdict(Count)
    for operation in operations(kernel):
        kind = "multiply" if operation.kind == "product" else operation.kind
        if kind in ("multiply", "divmod", "guard"):
            counts[kind] += operation.count(kernel) * operation.expr.dtype.lanes
    exact = all(count.exact for count in counts.values())
    owners = [p for p in kernel.function.params if isinstance(p, ir.Buffer)]
    owners += [buffer.storage for buffer in (*kernel.declarations, *kernel.storages)]
    buffers: dict[str, BufferStats] = {}
    for storage in dict.fromkeys(owners):
        loads, stores = (
            total(executions(kernel, a) * (a.lanes * a.buffer.dtype.lanes) for a in accesses)
            for accesses in (kernel.loads(storage), kernel.stores(storage))
        )
        exact &= loads.exact and stores.exact
        size = None
        if storage.shape is not None:
            size = _figure(evaluated(kernel, storage.shape) * storage.dtype.lanes)
        name = storage.name
        while name in buffers:  # Sibling scopes can reuse a name.
            name += "'"
        buffers[name] = BufferStats(storage.scope, size, _figure(loads), _figure(stores))
    unchecked = kernel.effects.unchecked
    if kernel.effects.calling({_LLVM}):  # It touches no memory, but may be a dot product.
        unchecked += (_LLVM,)
    estimated = estimate.estimate(kernel)
    return FunctionStats(
        kernel.function.name,
        _figure(counts["multiply"]),
        _figure(counts["divmod"]),
        _figure(counts["guard"]),
        buffers,
        cost=round(estimated.seconds * 1e9),
        exact=exact and not (kernel.effects.unread or unchecked),
        unread=len(kernel.effects.unread),
        unchecked=unchecked,
        conditions_counted=exact,
        assumptions=kernel.function.assumptions,
        estimate=estimated,
        assumed_sizes={x.name: DEFAULT_SIZE for x in kernel.shared(Sizing).assumed},
    )


def _stats_unit(unit: syntax.Unit, settings: Settings) -> list[FunctionStats]:
    return [function_stats(analysable(unit, settings))]


STATS = Job("stats", _stats_unit, too_slow, concatenated)

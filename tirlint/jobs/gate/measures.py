"""What the gate knows about one function."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from tirlint import ir, syntax
from tirlint.analysis.cost import estimate
from tirlint.analysis.cost.counts import DEFAULT_SIZE
from tirlint.elaboration import analysable
from tirlint.ir import build
from tirlint.jobs import selection
from tirlint.jobs.job import Job, concatenated, too_slow
from tirlint.rules.registry import Severity
from tirlint.settings import Settings


@dataclass(frozen=True, slots=True)
class Measure:
    path: str  # Relative to the folder that was named, so that two folders can be paired.
    name: str
    signature: str
    sizes: dict[str, int]  # The value that each symbol was counted at.
    counts: dict[str, int]  # By `cost.PARTS`.
    costs: dict[str, int]
    on_chip_bytes: int
    unread: int
    errors: dict[str, int]  # Findings by rule.
    warnings: dict[str, int]

    @property
    def cost(self) -> int:
        return sum(self.costs.values())


def _signature(function: ir.Function) -> str:
    """The parameters' types and shapes, without their names."""

    def spelled(param: ir.Buffer | ir.Var) -> str:
        if isinstance(param, ir.Var):
            return str(param.dtype)
        sizes = [build.int_value(size) for size in param.shape or ()]
        return f"{param.dtype}[{', '.join('?' if size is None else str(size) for size in sizes)}]"

    return ", ".join(map(spelled, function.params))


def _measure_unit(unit: syntax.Unit, settings: Settings) -> list[Measure]:
    kernel = analysable(unit, settings)
    found = {severity: Counter[str]() for severity in Severity}
    for rule, finding in selection.all_findings(kernel):
        found[finding.severity][rule.name] += 1
    symbols = [symbol.name for symbol in kernel.symbols if symbol.dtype.is_integer]
    counts, costs = estimate.totals(kernel)
    measure = Measure(
        path="",
        name=kernel.function.name,
        signature=_signature(kernel.function),
        sizes={name: settings.sizes.get(name, DEFAULT_SIZE) for name in symbols},
        counts=counts,
        costs=costs,
        on_chip_bytes=estimate.on_chip_bytes(kernel),
        unread=len(kernel.effects.unread),
        errors=dict(found[Severity.ERROR]),
        warnings=dict(found[Severity.WARNING]),
    )
    return [measure]


MEASURE = Job("measure", _measure_unit, too_slow, concatenated)

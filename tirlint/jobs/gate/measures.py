"""What the gate knows about one function."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import dataclass, replace

from tirlint import ir, syntax
from tirlint.analysis.cost import estimate
from tirlint.analysis.cost.counts import DEFAULT_SIZE
from tirlint.analysis.kernel import Kernel
from tirlint.elaboration import analysable
from tirlint.ir import build, trees
from tirlint.jobs import selection
from tirlint.jobs.job import Job, concatenated, too_slow
from tirlint.rules.registry import Severity
from tirlint.settings import Settings
from tirlint.syntax.reading.context import UNDECIDED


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
    defaults: dict[str, int]  # The numbers that the Python around it supplied.
    elaborated: bool  # Whether more went into it than a version-1 baseline could see.

    @property
    def cost(self) -> int:
        return sum(self.costs.values())

    def without(self, rules: Container[str]) -> Measure:
        errors, warnings = (
            {rule: count for rule, count in found.items() if rule not in rules}
            for found in (self.errors, self.warnings)
        )
        return replace(self, errors=errors, warnings=warnings)


def _signature(function: ir.Function) -> str:
    """The parameters' types and shapes, without their names."""

    def spelled(param: ir.Buffer | ir.Var) -> str:
        if isinstance(param, ir.Var):
            return str(param.dtype)
        sizes = [build.int_value(size) for size in param.shape or ()]
        return f"{param.dtype}[{', '.join('?' if size is None else str(size) for size in sizes)}]"

    return ", ".join(map(spelled, function.params))


def _is_elaborated(kernel: Kernel) -> bool:
    return kernel is not kernel.as_written or kernel.is_tilelang


def _found(kernel: Kernel) -> dict[Severity, Counter[str]]:
    found = {severity: Counter[str]() for severity in Severity}
    for rule, finding in selection.all_findings(kernel):
        found[finding.severity][rule.name] += 1
    return found


def _measure(kernel: Kernel) -> Measure:
    found, given = _found(kernel), kernel.settings.sizes
    names = [symbol.name for symbol in kernel.symbols if symbol.dtype.is_integer]
    names += given if kernel.unit and kernel.unit.python else ()  # They may have been put in.
    counts, costs = estimate.totals(kernel)
    return Measure(
        path="",
        name=kernel.function.name,
        signature=_signature(kernel.function),
        sizes={name: given.get(name, DEFAULT_SIZE) for name in names},
        counts=counts,
        costs=costs,
        on_chip_bytes=estimate.on_chip_bytes(kernel),
        unread=len(kernel.effects.unread),
        errors=dict(found[Severity.ERROR]),
        warnings=dict(found[Severity.WARNING]),
        defaults={name: int(value) for name, value in kernel.function.defaults},
        elaborated=_is_elaborated(kernel),
    )


def measure_at(unit: syntax.Unit, settings: Settings, sizes: Mapping[str, int]) -> Measure:
    return _measure(analysable(unit, replace(settings, sizes={**settings.sizes, **sizes})))


def _measure_unit(unit: syntax.Unit, settings: Settings) -> list[Measure]:
    return [measure_at(unit, settings, {})]


class _BeforeTileLang(Kernel):
    """Version 1 took TileLang's text as TVM's, whose tiles are compacted."""

    is_tilelang = False


def _as_version_1_read(node: ir.Node) -> ir.Node:
    """It saw only which buffers a `T.reduce` mentions."""
    if isinstance(node, ir.Call) and node.name == "reduce":
        return replace(node, args=tuple(map(ir.Pointer, trees.buffers(node))), keywords=())
    return node


def _python_may_change_a_scalar(written: Kernel) -> bool:
    """Version 1 took such a scalar for a constant, and so counted neither it nor its uses alike."""
    unread = list(trees.find(ir.Unread, written.function))
    if not (unread and written.unit and written.unit.python):
        return False
    undecided = any(statement.reason.startswith(UNDECIDED) for statement in unread)
    return undecided or any(buffer.scalar for buffer in written.declarations)


def _measure_as_version_1(unit: syntax.Unit, settings: Settings) -> list[Measure]:
    """As written, and with only those errors that both that release and this one can see."""
    kernel = analysable(unit, settings)
    is_eager = unit.python and "prim_func" not in unit.text  # It did not find those at all.
    in_doubt = _python_may_change_a_scalar(kernel.as_written)
    if is_eager or not (in_doubt or _is_elaborated(kernel)):
        return [_measure(kernel)]
    written = trees.transform(kernel.as_written.function, _as_version_1_read)
    measure = _measure(_BeforeTileLang(written, unit, settings))
    if in_doubt:
        return [replace(measure, errors={}, elaborated=True)]
    errors = Counter(measure.errors)
    if kernel.is_tilelang and not unit.python and kernel.is_block_form:
        del errors["out-of-bounds"]  # It judged no access of such a dump.
    return [replace(measure, errors=dict(errors and errors & _found(kernel)[Severity.ERROR]))]


MEASURE = Job("measure", _measure_unit, too_slow, concatenated)
MEASURE_AS_VERSION_1 = Job("measure as written", _measure_as_version_1, too_slow, concatenated)

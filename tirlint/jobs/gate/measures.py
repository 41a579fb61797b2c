"""What the gate knows about one function."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Container, Mapping
from dataclasses import dataclass, fields, replace
from math import prod

from tirlint import ir, syntax
from tirlint.analysis.cost import instructions
from tirlint.analysis.cost.charges import LAUNCH
from tirlint.analysis.cost.counts import DEFAULT_SIZE, executions
from tirlint.analysis.cost.estimate import estimate, on_chip_bytes
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Access
from tirlint.arith.budget import Completeness
from tirlint.elaboration import analysable
from tirlint.ir import build, calls
from tirlint.ir.expressions import reads_memory
from tirlint.jobs import selection
from tirlint.jobs.gate import digests
from tirlint.jobs.job import Job, concatenated, too_slow
from tirlint.rules.registry import Severity, rules_named
from tirlint.settings import Settings
from tirlint.source import Span

WRONG_CODE = "TIR9"


@dataclass(frozen=True, slots=True)
class Cost:
    """What one call is estimated to take."""

    target: str  # The machine, as `Machine.label` has it.
    threads: int  # That share a parallel loop. A GPU has 0.
    is_parallel: bool
    counts: dict[str, int]  # By `instructions.PARTS`.
    costs: dict[str, float]  # In nanoseconds, by those parts and `LAUNCH`.
    certain: float  # The nanoseconds if each loop whose trip count is assumed ran once.
    assumptions: tuple[str, ...]  # A sentence for each such loop.

    @property
    def cost(self) -> float:
        return sum(self.costs.values())

    @property
    def work(self) -> float:
        """Without the launches, which would hide all else in a small kernel."""
        return self.cost - self.costs.get(LAUNCH, 0)


@dataclass(frozen=True, slots=True)
class Measure(Cost):
    path: str  # Relative to the folder that was named, so that two folders can be paired.
    name: str
    signature: str
    digest: str  # Equal for functions that differ only in names and layout.
    sizes: dict[str, int]  # The value that each symbol was counted at.
    defaults: dict[str, int]  # The numbers that the Python around it supplied.
    on_chip_bytes: int
    errors: dict[str, int]  # Findings by rule.
    warnings: dict[str, int]
    places: dict[str, tuple[str, ...]]  # Where each rule finds wrong code, as `_place` says it.
    indirect: tuple[str, ...]  # The places where data decides an index.
    unread: int
    unread_runs: dict[str, int]  # By the digest of each statement that was not read.
    unchecked: tuple[str, ...]  # The calls whose work is not known.
    unchecked_runs: dict[str, int]  # How often each is made.
    incomplete: tuple[str, ...]  # The rules for wrong code that ran out of budget.
    ignored: tuple[str, ...]  # Those that were not run.
    elaborated: bool  # Whether more went into it than a version-1 baseline could see.
    doubtful: tuple[str, ...] = ()  # Rules that find more here than that version may have.

    @property
    def stem(self) -> str:
        """TVM numbers kernels of one name in order, so that one more renames the rest."""
        return self.name.rstrip("0123456789")

    @property
    def elements(self) -> list[int | None]:
        """Of each buffer among its parameters. None depends on a symbol."""
        shapes = re.findall(r"\[(.*?)\]", self.signature)
        return [None if "?" in x else prod(map(int, re.findall(r"\d+", x))) for x in shapes]

    @property
    def wrong_code(self) -> Counter[str]:
        """Its errors, and its warnings of what is very likely wrong."""
        rules = {rule.name for rule in rules_named([WRONG_CODE])}
        return Counter(self.errors) + Counter(
            {k: n for k, n in self.warnings.items() if k in rules}
        )

    def without(self, rules: Container[str]) -> Measure:
        errors, warnings = (
            {rule: count for rule, count in found.items() if rule not in rules}
            for found in (self.errors, self.warnings)
        )
        return replace(self, errors=errors, warnings=warnings)


def cost_of(kernel: Kernel) -> Cost:
    found = estimate(kernel)

    def nanoseconds(cycles: float) -> float:
        return float(f"{cycles / found.machine.hertz * 1e9:.6g}")

    return Cost(
        found.machine.label,
        0 if found.machine.is_gpu else found.machine.cores,
        any(loop.kind is ir.LoopKind.PARALLEL for loop in kernel.loops),
        instructions.totals(kernel),
        {part: nanoseconds(cycles) for part, cycles in found.parts.items()},
        nanoseconds(found.certain_cycles),
        found.assumptions,
    )


def _signature(function: ir.Function) -> str:
    """The parameters' types and shapes, without their names."""

    def spelled(param: ir.Buffer | ir.Var) -> str:
        if isinstance(param, ir.Var):
            return str(param.dtype)
        sizes = [build.int_value(size) for size in param.shape or ()]
        return f"{param.dtype}[{', '.join('?' if size is None else str(size) for size in sizes)}]"

    return ", ".join(map(spelled, function.params))


def is_elaborated(kernel: Kernel) -> bool:
    return kernel is not kernel.as_written or kernel.is_tilelang


def _place(kernel: Kernel, access: Access) -> str:
    """What a new name or a new schedule leaves alone: "write 2" is to the third parameter."""
    positions = (at for at, param in enumerate(kernel.function.params) if param is access.storage)
    return f"{'write' if access.is_store else 'read'} {next(positions, 'own')}"


def _places(kernel: Kernel, spans: Container[Span | None]) -> tuple[str, ...]:
    marked = (x for x in kernel.accesses if x.node.span and x.node.span in spans)
    return tuple(sorted({_place(kernel, access) for access in marked}))


def _indirect(kernel: Kernel) -> tuple[str, ...]:
    places = {
        _place(kernel, access)
        for access in kernel.accesses
        if any(reads_memory(kernel.expand(index)) for index in access.node.indices)
    }
    return tuple(sorted(places))


def _found(
    kernel: Kernel,
) -> tuple[dict[Severity, Counter[str]], dict[str, tuple[str, ...]], list[str]]:
    """The findings, the places of wrong code, and the rules for it that gave up.

    Those go first, since an analysis that rules share gives up only for the first that asks.
    """
    found, incomplete = {severity: Counter[str]() for severity in Severity}, []
    spans: dict[str, set[Span | None]] = defaultdict(set)
    rules = selection.chosen_rules(kernel.function, kernel.settings)
    for rule in sorted(rules, key=lambda rule: not rule.code.startswith(WRONG_CODE)):
        analysis = Completeness()
        for finding in selection.findings(rule, kernel.as_written if rule.about_text else kernel):
            found[finding.severity][rule.name] += 1
            if rule.code.startswith(WRONG_CODE) and finding.severity is not Severity.NOTE:
                spans[rule.name].add(finding.span)
        if rule.code.startswith(WRONG_CODE) and not analysis.complete:
            incomplete.append(rule.name)
    return found, {rule: _places(kernel, marked) for rule, marked in spans.items()}, incomplete


def measure(kernel: Kernel) -> Measure:
    (found, places, incomplete), given = _found(kernel), kernel.settings.sizes
    names = [symbol.name for symbol in kernel.symbols if symbol.dtype.is_integer]
    names += given if kernel.unit and kernel.unit.python else ()  # They may have been put in.
    chosen = set(selection.chosen_rules(kernel.function, kernel.settings))
    unread, cost = Counter[str](), cost_of(kernel)
    for site in kernel.effects.unread:
        assert isinstance(site.stmt, ir.Unread)
        unread[digests.of_text(site.stmt.text)] += round(executions(kernel, site).estimate)
    return Measure(
        **{field.name: getattr(cost, field.name) for field in fields(cost)},
        path="",
        name=kernel.function.name,
        signature=_signature(kernel.function),
        digest=digests.of_text(
            *map(digests.of_function, (kernel.function, kernel.as_written.function))
        ),
        sizes={name: given.get(name, DEFAULT_SIZE) for name in names},
        defaults={name: int(value) for name, value in kernel.function.defaults},
        on_chip_bytes=on_chip_bytes(kernel),
        errors=dict(found[Severity.ERROR]),
        warnings=dict(found[Severity.WARNING]),
        places=places,
        indirect=_indirect(kernel),
        unread=len(kernel.effects.unread),
        unread_runs=dict(unread),
        unchecked=kernel.effects.unchecked,
        unchecked_runs=_unchecked_runs(kernel),
        incomplete=tuple(incomplete),
        ignored=tuple(sorted(rule.name for rule in rules_named([WRONG_CODE]) - chosen)),
        elaborated=is_elaborated(kernel),
    )


def _unchecked_runs(kernel: Kernel) -> dict[str, int]:
    runs = dict.fromkeys(kernel.effects.unchecked, 0)
    for site, call in kernel.survey.unknown_calls:
        if (name := calls.callee(call)) in runs:
            runs[name] += round(executions(kernel, site).estimate)
    return runs


def measure_at(unit: syntax.Unit, settings: Settings, sizes: Mapping[str, int]) -> Measure:
    return measure(analysable(unit, replace(settings, sizes={**settings.sizes, **sizes})))


def _measure_unit(unit: syntax.Unit, settings: Settings) -> list[Measure]:
    return [measure_at(unit, settings, {})]


def _cost_of_unit(unit: syntax.Unit, settings: Settings) -> list[Cost]:
    return [cost_of(analysable(unit, settings))]


MEASURE = Job("measure", _measure_unit, too_slow, concatenated)
COST = Job("cost", _cost_of_unit, too_slow, concatenated)

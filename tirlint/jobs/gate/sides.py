"""One side of a comparison: its functions, and what each Relax entry point calls of them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tirlint import syntax
from tirlint.analysis.relax import EntryPoint
from tirlint.jobs.batch import Done
from tirlint.jobs.call_sizes import Working, at_call_sizes
from tirlint.jobs.gate import digests
from tirlint.jobs.gate.measures import COST, Cost, Measure, measure_at
from tirlint.settings import Settings
from tirlint.syntax.modules import Module, modules
from tirlint.workspace.documents import chosen_entries
from tirlint.workspace.files import SourceFile


@dataclass(frozen=True, slots=True)
class Called:
    """One kernel's share of an entry point, at the sizes of its calls."""

    calls: int
    cost: float
    certain: float


@dataclass(frozen=True, slots=True)
class Entry:
    path: str
    name: str
    digest: str  # Of the module's Relax functions that it can reach.
    sizes: dict[str, int]  # Those that were given or assumed.
    kernels: dict[str, Called]
    outside: dict[str, int]  # Calls of what is no kernel of the module.
    doubts: tuple[str, ...]  # A sentence for each reason why its calls are not counted exactly.
    unread: dict[str, str]  # The digest of each Relax function that was not understood.

    @property
    def cost(self) -> float:
        return sum(called.cost for called in self.kernels.values())

    @property
    def calls(self) -> int:
        return sum(called.calls for called in self.kernels.values())


@dataclass(frozen=True, slots=True)
class Text:
    """Where a measure came from."""

    file: SourceFile
    unit: syntax.Unit
    settings: Settings

    def measured_at(self, sizes: Mapping[str, int]) -> Measure:
        with self.file.errors(self.unit):
            return measure_at(self.unit, self.settings, sizes)


@dataclass(slots=True)
class Side:
    """That of a baseline has no `texts` and no `documents`."""

    measures: list[Measure] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)
    texts: list[Text] = field(default_factory=list)  # One for each measure.
    documents: dict[str, syntax.Document] = field(default_factory=dict)  # By path.
    rules: frozenset[str] | None = None  # Those that a baseline's release had.
    is_version_1: bool = False

    def add(self, done: Done[list[Measure]], path: str, costing: Working[Cost]) -> None:
        with done.source.errors():
            entries = chosen_entries(done.document, done.settings)
            owners = {x.start: m for m in modules(done.document) for x in m.functions.values()}
            self.entries += [_entry(done, x, owners[x.start], path, costing) for x in entries]
        self.documents[path] = done.document
        self.measures += [replace(measure, path=path) for measure in done.result]
        self.texts += [Text(done.source, unit, done.settings) for unit in done.units]

    def overlooks(self, path: str, name: str) -> bool:
        """Whether the file defines a function of that name that was taken for plain Python."""
        if (document := self.documents.get(path)) is None:
            return False
        header = re.compile(rf"^[ \t]*def {re.escape(name)}\b(?!\(\))", re.MULTILINE)
        seen = [(x.start, x.start + len(x.text)) for x in document.units]
        seen += [(x.start, x.start + len(x.text)) for x in document.relax]
        places = (found.end() for found in header.finditer(document.text))
        return any(not any(start <= at <= end for start, end in seen) for at in places)

    def chosen(self, settings: Settings, other: Side) -> Side:
        """What `--function` leaves of a baseline. Version 1 has the other side's entry points."""
        entries = [entry for entry in self.entries if settings.chooses(entry.name)]
        called = {(entry.path, name) for entry in entries for name in entry.kernels}
        theirs = [x for x in other.entries if self.is_version_1 and settings.chooses(x.name)]
        borrowed = {name for entry in theirs for name in entry.kernels}
        shapes = {x.signature for x in other.measures if x.name in borrowed}
        called |= {
            (x.path, x.name) for x in self.measures if x.name in borrowed or x.signature in shapes
        }
        measures = [
            x for x in self.measures if settings.chooses(x.name) or (x.path, x.name) in called
        ]
        return replace(self, measures=measures, entries=entries)


def _entry(
    done: Done[list[Measure]], entry: EntryPoint, module: Module, path: str, costing: Working[Cost]
) -> Entry:
    given = done.settings
    plain = {unit.start: measure for unit, measure in zip(done.units, done.result, strict=True)}
    costs = at_call_sizes(COST, done, entry.calls, plain, costing)
    kernels: dict[str, Called] = {}
    for calls, cost in zip(entry.calls, costs, strict=True):
        name, times = plain[calls.unit.start].name, calls.times.counted
        before = kernels.get(name, Called(0, 0, 0))
        kernels[name] = Called(
            before.calls + times,
            round(before.cost + times * cost.cost, 3),
            round(before.certain + times * cost.certain, 3),
        )
    texts = {name: function.text for name, function in module.functions.items()}
    return Entry(
        path,
        entry.name,
        digests.of_text(*_reached(entry.name, texts)),
        {**given.sizes, **entry.assumed},
        kernels,
        {name: times.counted for name, times in entry.outside.items()},
        entry.doubts,
        {name: digests.of_text(texts.get(name, "")) for name in entry.unread},
    )


def _reached(name: str, texts: Mapping[str, str]) -> list[str]:
    """Its text, and that of each Relax function that it may name."""
    names = [name]
    for each in names:
        names += [x for x in texts if x not in names and f".{x}" in texts.get(each, "")]
    return [texts.get(each, "") for each in names]

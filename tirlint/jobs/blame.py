"""`blame`: the pass of a TVM build at which each finding first appears."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import cast

from tirlint import progress, syntax
from tirlint.errors import TirlintError
from tirlint.jobs import batch
from tirlint.jobs.checking import CHECK, Diagnostic, Report
from tirlint.settings import Settings
from tirlint.workspace import files
from tirlint.workspace.cache import Cache
from tirlint.workspace.documents import matching_units
from tirlint.workspace.files import SourceFile

_DUMP = re.compile(r"(\d+)_(.*)\.py")
_KERNEL = re.compile(r"_kernel(_?\d+)?$")


@dataclass(frozen=True, slots=True)
class BuildStage:
    """A module as a pass left it."""

    name: str
    file: SourceFile


@dataclass(frozen=True, slots=True)
class Blamed:
    """One rule's findings in one function, over an unbroken run of stages."""

    finding: Diagnostic  # The worst one, as it first appeared.
    path: str
    introduced_by: str | None  # None if it was there at the first stage.
    removed_by: str | None = None  # None if no pass is known to remove it.
    hidden_by: str | None = None  # The pass after which too little is understood to tell.

    @property
    def history(self) -> str:
        start = (
            f"first after {self.introduced_by}" if self.introduced_by else "there from the start"
        )
        if self.hidden_by:
            return f"{start}, cannot be followed after {self.hidden_by}"
        return f"{start}, {f'gone after {self.removed_by}' if self.removed_by else 'never removed'}"


def dumped_stages(folder: str) -> Iterator[BuildStage]:
    """The `NNN_pass.py` files that TVM's `DumpIR` instrument writes, in order."""
    try:
        names = [_DUMP.fullmatch(path.name) for path in Path(folder).iterdir()]
    except OSError as error:
        raise TirlintError(f"{folder}: cannot be read as a folder: {error.strerror}") from error
    if not any(names):
        raise TirlintError(f"{folder}: holds no dumps: expected files such as 000_BindTarget.py")
    for name in sorted(filter(None, names), key=lambda name: (int(name[1]), name[2])):
        yield BuildStage(name[2], files.read(str(Path(folder, name[0]))))


def blame(
    stages: Iterable[BuildStage],
    settings: Settings | None = None,
    cache: Cache | None = None,
    on_incomplete: Callable[[str], object] | None = None,
) -> list[Blamed]:
    """Those findings that no pass is known to remove come first.

    Each version of a function is checked once, however many passes leave it alone.
    `on_incomplete` gets the function's name wherever an analysis ran out of budget.
    """
    settings = settings or Settings()
    functions: set[str] = set()
    outlined = []
    for stage in stages:
        progress.doing(stage.name, "reading")
        with stage.file.errors():
            document = syntax.outline(stage.file.text, settings.dialect)
            units = followed_units(document, settings, functions)
        functions.update(unit.name for unit in units)
        outlined.append((stage, document, units))
    require_some(functions, settings)
    requests = [batch.Request(CHECK, unit, settings) for *_, units in outlined for unit in units]
    reports, history = iter(batch.outcomes(requests, cache=cache)), _History()
    for stage, document, units in outlined:
        own = list(islice(reports, len(units)))
        with stage.file.errors():
            report = CHECK.gathered(document, units, own)
        gaps = {}
        for unit, each in zip(units, cast("list[Report]", own), strict=True):
            gaps[unit.name] = _gaps(each, stage)
            if on_incomplete and not each.complete:
                on_incomplete(unit.name)
        history.add(stage, gaps, report)
    return [*history.live.values(), *history.ended]


def followed_units(
    document: syntax.Document, settings: Settings, known: Set[str]
) -> list[syntax.Unit]:
    """An entry point's kernels stay chosen in the stages that no longer print it."""
    chosen = known | {unit.name for unit in matching_units(document, settings)}
    return [
        unit
        for unit in document.units
        if unit.name in chosen
        or (host := _KERNEL.sub("", unit.name)) in chosen
        or settings.chooses(host)
    ]


def require_some(functions: Set[str], settings: Settings) -> None:
    if not functions:
        chosen = settings.function
        raise TirlintError(
            f"no function is named {chosen!r}" if chosen else "no stage holds any TIR"
        )


def _gaps(report: Report, stage: BuildStage) -> set[str]:
    """What is not understood in a function, and so may hide a finding.

    A budget may run out elsewhere at each stage, so that gap is always a new one.
    """
    gaps = {*report.unchecked, *(skipped.reason for skipped in report.unread)}
    return (
        gaps if report.complete else gaps | {f"incomplete in {stage.file.path} after {stage.name}"}
    )


class _History:
    def __init__(self) -> None:
        self.functions: set[str] = set()
        self.live: dict[tuple[str, str], Blamed] = {}
        self.ended: list[Blamed] = []
        # The functions in which each was last seen, with the gaps that they had then.
        self._holders: dict[tuple[str, str], dict[str, Set[str]]] = {}
        self._started = False

    def add(self, stage: BuildStage, gaps: Mapping[str, Set[str]], report: Report) -> None:
        """`gaps` has each function that the stage holds."""
        self.functions |= gaps.keys()
        seen: dict[tuple[str, str], dict[str, Set[str]]] = {}
        for finding in report.findings:
            key = self._origin(finding.function), finding.rule
            seen.setdefault(key, {})[finding.function] = gaps[finding.function]
            culprit = stage.name if self._started else None
            self.live.setdefault(key, Blamed(finding, stage.file.path, culprit))
        for key, blamed in list(self.live.items()):
            last = self._holders.pop(key, {})
            # Late passes see the host's functions or the device's, and say nothing of the others.
            absent = {name: then for name, then in last.items() if name not in gaps}
            hiding = {name: then for name, then in last.items() if gaps.get(name, then) - then}
            if key in seen:
                self._holders[key] = absent | seen[key]
                self.live[key] = replace(blamed, hidden_by=None)
            elif absent or hiding:
                self._holders[key] = absent | hiding
                if hiding and not blamed.hidden_by:
                    self.live[key] = replace(blamed, hidden_by=stage.name)
            else:
                self.ended.append(
                    replace(self.live.pop(key), removed_by=stage.name, hidden_by=None)
                )
        self._started = True

    def _origin(self, function: str) -> str:
        """TVM moves the device code of `f` into `f_kernel`, which makes nothing new."""
        host = _KERNEL.sub("", function)
        return host if host in self.functions else function

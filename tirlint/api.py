"""The functions that `import tirlint` offers. They read no settings file and print nothing.

Each takes the fields of `Settings` as keywords, and raises `TirlintError` on bad input.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypedDict, TypeGuard, Unpack

from tirlint.errors import TirlintError
from tirlint.jobs.batch import Done
from tirlint.jobs.checking import CHECK, Report
from tirlint.jobs.expressions import simplify
from tirlint.jobs.fixing import FIX
from tirlint.jobs.gate.comparison import Comparison, compare
from tirlint.jobs.gate.measures import MEASURE
from tirlint.jobs.gate.sides import Side
from tirlint.jobs.job import Job, Result
from tirlint.jobs.stats import STATS, FunctionStats
from tirlint.report.notebook import shown
from tirlint.settings import Settings, Thresholds
from tirlint.syntax import outline
from tirlint.workspace import config, files
from tirlint.workspace.documents import chosen_units
from tirlint.workspace.files import SourceFile

if TYPE_CHECKING:
    from tirlint.jobs.verification.findings import Proofs

__all__ = ["Options", "Source", "check", "diff", "fix", "optimize", "prove", "simplify", "stats"]


class Options(TypedDict, total=False):
    select: str | Sequence[str]
    ignore: str | Sequence[str]
    thorough: bool
    function: str
    dialect: str
    sizes: Mapping[str, int]
    target: str
    threads: int
    strict_float: bool
    fast_math: bool
    dma: Mapping[str, str]
    thresholds: Thresholds


class Printable(Protocol):
    """Such as TVM's `IRModule` and `PrimFunc`."""

    def script(self) -> str: ...


class Schedule(Protocol):
    @property
    def mod(self) -> Printable: ...


Source: TypeAlias = str | os.PathLike[str] | Printable | Schedule
"""A string is TIR, unless it is one line that ends as a file's name does."""


def _settings(options: Options) -> Settings:
    given: dict[str, Any] = dict(options)
    for name in ("select", "ignore"):
        if isinstance(rules := given.get(name), str):
            given[name] = rules.replace(",", " ").split()
    return config.from_keywords(given)


def _is_path(source: object) -> TypeGuard[str | os.PathLike[str]]:
    if isinstance(source, str):
        return "\n" not in source and source.lower().endswith(files.SUFFIXES)
    return isinstance(source, os.PathLike)


def _opened(source: Source, name: str = "") -> SourceFile:
    """`name` is for what has no path."""
    if _is_path(source):
        return files.read(os.fsdecode(source))
    if isinstance(source, type):
        raise TirlintError(f"expected an instance, not the class {source.__name__}")
    printable = source if hasattr(source, "script") else getattr(source, "mod", None)
    printer = getattr(printable, "script", None)
    text = printer() if callable(printer) else source
    if not isinstance(text, str):
        raise TirlintError(
            "expected TIR text, a path, a Schedule, or something with .script(), "
            f"not {type(source).__name__}"
        )
    return SourceFile(name, str(text))


def _done(job: Job[Result], source: Source, settings: Settings) -> Done[Result]:
    """An error names the file and line of a path. For a text it is an `InputError`."""
    file = _opened(source)
    document = file.outline(settings) if file.path else outline(file.text, settings.dialect)
    with file.errors() if file.path else nullcontext():
        result = job.on_document(document, settings)
        return Done(file, settings, result, document, chosen_units(document, settings))


def check(source: Source, **options: Unpack[Options]) -> Report:
    """The findings, worst first, and what could not be read."""
    return shown(_done(CHECK, source, _settings(options)).result)


def fix(source: Source, **options: Unpack[Options]) -> str:
    """The text with the proved fixes applied. No file is written."""
    return _done(FIX, source, _settings(options)).result.text


def optimize(source: Source, **options: Unpack[Options]) -> str:
    """The text with its loop nests scheduled afresh for the target."""
    from tirlint.jobs.optimizing import OPTIMIZE

    return _done(OPTIMIZE, source, _settings(options)).result.text


def prove(
    old: Source, new: Source, *, reassociate: bool = False, **options: Unpack[Options]
) -> Proofs:
    """Whether the two sides' functions are equal for all inputs and sizes: see `Proofs.status`."""
    from tirlint.jobs import verification
    from tirlint.jobs.verification.findings import Proofs

    settings = _settings(options)
    if not isinstance(reassociate, bool):
        raise TirlintError(f"reassociate: expected true or false, not {reassociate!r}")
    pairs = verification.versions(_opened(old, "OLD"), _opened(new, "NEW"), settings)
    return Proofs(tuple(verification.prove(*x, settings, reassociate=reassociate) for x in pairs))


def stats(source: Source, **options: Unpack[Options]) -> list[FunctionStats]:
    """Operation and memory counts for each function."""
    return _done(STATS, source, _settings(options)).result


def diff(old: Source, new: Source, **options: Unpack[Options]) -> Comparison:
    """The two sides' functions, paired and judged: see `Comparison.regressed` and `unjudged`."""
    settings = _settings(options)
    return compare(_side("old", old, settings), _side("new", new, settings), settings.thresholds)


def _side(name: str, source: Source, settings: Settings) -> Side:
    done, side = _done(MEASURE, source, settings), Side()
    done = replace(done, source=replace(done.source, path=done.source.path or name))
    side.add(done, "", lambda requests: [x.job.outcome(x.unit, x.settings) for x in requests])
    return side

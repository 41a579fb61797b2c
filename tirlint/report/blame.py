"""What `blame` found, with or without `--prove`, for people and for programs."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any

from tirlint.report.verification import described, record_of
from tirlint.rules.wording import counted

if TYPE_CHECKING:
    from tirlint.jobs.blame import Blamed
    from tirlint.jobs.miscompilations import Lineage


def _remaining(found: Sequence[Blamed]) -> list[Blamed]:
    return [each for each in found if each.removed_by is None]


def blamed_lines(found: Sequence[Blamed], *, show_removed: bool) -> Iterator[str]:
    remaining = _remaining(found)
    shown = found if show_removed else remaining
    for each in shown:
        finding = each.finding
        yield f"{finding.function}: {finding.code} {finding.rule}: {each.history}"
        place = f"{each.path}:{finding.line}:{finding.column}"
        yield f"  {place}: {finding.severity}: {finding.message}"
    hint = "; `--show-removed` lists the others" if len(shown) < len(found) else ""
    hidden = sum(each.hidden_by is not None for each in remaining)
    fates = f"{len(remaining) - hidden} of them never removed"
    fates += f" and {hidden} not followed to the end" * bool(hidden)
    yield f"{counted(len(found), 'finding')}, {fates}{hint}"


def blamed_as_json(found: Sequence[Blamed], *, show_removed: bool) -> str:
    shown = found if show_removed else _remaining(found)
    return json.dumps({"version": 1, "findings": list(map(_blamed_record, shown))}, indent=2)


def _blamed_record(blamed: Blamed) -> dict[str, Any]:
    shown = ("rule", "code", "severity", "function", "line", "column", "message")
    return {
        **{name: getattr(blamed.finding, name) for name in shown},
        "path": blamed.path,
        "introduced_by": blamed.introduced_by,
        "removed_by": blamed.removed_by,
        "hidden_by": blamed.hidden_by,
    }


def lineage_lines(lineage: Lineage) -> Iterator[str]:
    proved, changes = len(lineage.those("proved")), len(lineage.changes)
    if culprit := lineage.culprit:
        yield f"{lineage.function}: {culprit.by} changes its results"
        yield from (f"  {line}" for line in described(culprit.found, culprit.old, culprit.new))
    else:
        yield f"{lineage.function}: proved over {proved} of the {changes} passes that change it"
    for reason, group in groupby(lineage.those("unknown"), lambda change: change.found.undecided):
        yield f"  unknown at {', '.join(change.by for change in group)}: {reason}"


def lineages_as_json(found: Sequence[Lineage]) -> str:
    return json.dumps({"version": 1, "functions": list(map(_lineage_record, found))}, indent=2)


def _lineage_record(lineage: Lineage) -> dict[str, Any]:
    passes = [
        {"pass": x.by, "path": x.new.file.path, **record_of(x.found, x.old, x.new)}
        for x in lineage.changes
    ]
    changed_by = lineage.culprit and lineage.culprit.by
    return {"name": lineage.function, "changed_by": changed_by, "passes": passes}

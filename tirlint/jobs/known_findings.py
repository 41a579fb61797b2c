"""The findings that a baseline holds, and which of a file's findings are new beside them."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from tirlint.errors import TirlintError
from tirlint.jobs.batch import Done
from tirlint.jobs.checking import Beside, Diagnostic, Report
from tirlint.rules.registry import Severity
from tirlint.workspace.files import STANDARD_INPUT

_WORST_FIRST = list(Severity)


class Known(NamedTuple):
    function: str
    rule: str
    severity: str
    fingerprint: str  # Empty in a baseline that only counted findings.
    signature: str


@dataclass(frozen=True, slots=True)
class KnownFindings:
    files: Mapping[str, Counter[Known]] = field(default_factory=dict)  # From the baseline's folder.
    by_content: bool = True  # False if the baseline only counted each function's findings.


def _key(path: str, baseline: str) -> str:
    folder = os.path.dirname(os.path.abspath(baseline))
    return Path(os.path.relpath(os.path.realpath(path), os.path.realpath(folder))).as_posix()


def _as_known(f: Diagnostic) -> Known:
    return Known(f.function, f.rule, f.severity, f.fingerprint.partition(":")[0], f.signature)


def recorded(checked: Iterable[Done[Report]], baseline: str) -> KnownFindings:
    return KnownFindings(
        {_key(x.source.path, baseline): Counter(map(_as_known, x.result.findings)) for x in checked}
    )


def stored(known: KnownFindings) -> dict[str, list[dict[str, Any]]]:
    """The baseline's `findings`."""
    return {
        path: [{**each._asdict(), "count": count} for each, count in sorted(found.items())]
        for path, found in sorted(known.files.items())
    }


def restored(baseline: Mapping[str, Any], remedy: str) -> KnownFindings:
    """From a whole baseline, whose `functions` are known to be valid."""
    if "findings" not in baseline:
        return _from_counts(baseline["functions"])
    files = baseline["findings"]
    if not isinstance(files, dict) or not all(
        isinstance(entries, list) and all(map(_is_entry, entries)) for entries in files.values()
    ):
        raise TirlintError(f"damaged baseline: no valid `findings`; {remedy}")
    return KnownFindings(
        {
            path: Counter({Known(*map(x.get, Known._fields)): x["count"] for x in entries})
            for path, entries in files.items()
        }
    )


def _is_entry(entry: Any) -> bool:
    return (
        isinstance(entry, dict)
        and all(isinstance(entry.get(name), str) for name in Known._fields)
        and entry["severity"] in _WORST_FIRST
        and type(entry.get("count")) is int
        and entry["count"] > 0
    )


def _from_counts(functions: Iterable[Mapping[str, Any]]) -> KnownFindings:
    files: dict[str, Counter[Known]] = {}
    for function in functions:
        found = files.setdefault(function["path"], Counter())
        for severity in (Severity.ERROR, Severity.WARNING):
            for rule, count in function.get(f"{severity}s", {}).items():
                found[Known(function["name"], rule, severity, "", "")] += count
    return KnownFindings(files, by_content=False)


def only_new(
    checked: Sequence[Done[Report]], known: KnownFindings, rules: frozenset[str], baseline: str
) -> list[Done[Report]]:
    """`rules` are those of the baseline's release. It says nothing of any other."""
    listed = [_listed_as(known, _key(done.source.path, baseline)) for done in checked]
    folder = os.path.realpath(os.path.dirname(os.path.abspath(baseline)))
    is_piped = any(done.source.path == STANDARD_INPUT for done in checked)  # It may be any file.
    vacant = [
        Counter(found)
        for path, found in known.files.items()
        if path not in listed and (is_piped or not os.path.isfile(os.path.join(folder, path)))
    ]
    return [
        _beside(done, known, rules, baseline, None if path is None else known.files[path], vacant)
        for done, path in zip(checked, listed, strict=True)
    ]


def _beside(
    done: Done[Report],
    known: KnownFindings,
    rules: frozenset[str],
    baseline: str,
    own: Counter[Known] | None,
    vacant: list[Counter[Known]],
) -> Done[Report]:
    """A file that is not listed may be a `vacant` one under a new name, and uses it up."""
    findings, present = done.result.findings, {unit.name for unit in done.document.units}
    judged = [finding for finding in findings if finding.rule in rules]
    pools = [Counter(own)] if own is not None else vacant or [Counter()]
    outcomes = [
        (*_unmatched(judged, pool, present, known.by_content, renamed=own is None), pool)
        for pool in pools
    ]
    new, left, pool = min(outcomes, key=lambda outcome: len(outcome[0]))
    pool &= left
    whole = own is not None and done.result.complete
    narrowed = done.settings.function or done.settings.select or done.settings.ignore
    beside = Beside(
        baseline,
        known=len(judged) - len(new),
        gone=left.total() if whole and not narrowed else 0,
        unjudged=tuple(finding.rule for finding in findings if finding.rule not in rules),
        by_content=known.by_content,
    )
    return replace(done, result=replace(done.result, findings=tuple(new), beside=beside))


def _listed_as(known: KnownFindings, key: str) -> str | None:
    if known.by_content:
        return key if key in known.files else None
    # Those paths start at a folder that was not recorded, and a lone file has none.
    fitting = [path for path in known.files if not path or f"/{key}".endswith(f"/{path}")]
    return max(fitting, key=len, default=None)


def _may_be(known: Known, function: str, present: Container[str]) -> bool:
    """Whether its function may have that name now: it is gone, or only its number differs."""
    stems = {name.rstrip("0123456789").removesuffix("_") for name in (known.function, function)}
    return known.function not in present or len(stems) == 1


def _unmatched(
    findings: Sequence[Diagnostic],
    known: Counter[Known],
    present: Container[str],
    by_content: bool,
    *,
    renamed: bool,
) -> tuple[list[Diagnostic], Counter[Known]]:
    """Each known finding answers for one, in a function with its name or its signature."""
    left, new = Counter(known), list(findings)
    ways = [("function", "signature"), ("signature",), *[("function",)] * (not renamed)]
    for fields in ways if by_content else [("function",)]:
        fields = ("rule", *["fingerprint"] * by_content, *fields)
        alike: dict[tuple[str, ...], list[Known]] = {}
        for each in left:
            alike.setdefault(tuple(getattr(each, name) for name in fields), []).append(each)
        waiting, new = new, []
        for finding in waiting:
            found = _as_known(finding)
            candidates = alike.get(tuple(getattr(found, name) for name in fields), ())
            as_bad = [
                x
                for x in candidates
                if left[x] and _rank(x) <= _rank(found) and _may_be(x, found.function, present)
            ]
            if as_bad:
                left[max(as_bad, key=_rank)] -= 1
            else:
                new.append(finding)
    return new, left


def _rank(known: Known) -> int:
    return _WORST_FIRST.index(Severity(known.severity))

"""The stored form of measures: versioned JSON, sorted so that a change reads well in review."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import asdict, is_dataclass
from typing import Any, NamedTuple, TypeVar, get_args, get_origin, get_type_hints

from tirlint.analysis.cost.charges import LAUNCH
from tirlint.analysis.cost.instructions import PARTS
from tirlint.errors import InputError, TirlintError
from tirlint.jobs import known_findings
from tirlint.jobs.gate import version_1
from tirlint.jobs.gate.measures import Measure
from tirlint.jobs.gate.sides import Entry, Side
from tirlint.rules.registry import all_rules

Item = TypeVar("Item", Measure, Entry)

FORMAT = "tirlint-baseline"
VERSION = 2
"""Raise it when a field or the cost model changes, and migrate the older versions."""

_UNKNOWN_TO_1 = {
    "target": "", "threads": 0, "is_parallel": False, "certain": 0, "assumptions": [], "digest": "",
    "defaults": {}, "unread_runs": {}, "unchecked": [], "incomplete": [], "ignored": [],
    "elaborated": False, "doubtful": [], "unchecked_runs": {}, "places": {}, "indirect": [],
}  # fmt: skip

_REMEDY = "make it again with `tirlint baseline`"


class Baseline(NamedTuple):
    side: Side
    findings: known_findings.KnownFindings

    @property
    def rules(self) -> frozenset[str]:
        return self.side.rules or frozenset()


def _stored(items: Iterable[Measure | Entry]) -> list[dict[str, Any]]:
    """Each starts with its path and name. Sizes keep their order, by which symbols are matched."""
    return [
        {"path": item.path, "name": item.name}
        | {
            k: dict(sorted(v.items())) if type(v) is dict and k != "sizes" else v
            for k, v in asdict(item).items()
        }
        for item in sorted(items, key=lambda item: (item.path, item.name))
    ]


def dumps(side: Side, findings: known_findings.KnownFindings) -> str:
    stored = {
        "format": FORMAT,
        "version": VERSION,
        "rules": [rule.name for rule in all_rules()],
        "entry_points": _stored(side.entries),
        "functions": _stored(side.measures),
        "findings": known_findings.stored(findings),
    }
    return json.dumps(stored, indent=2) + "\n"


class _Invalid(Exception):
    """With the innermost field's name, once that is known."""


def _restored(kind: Any, value: Any) -> Any:
    """A value of that type, from JSON. Every number is a size, a count or a time."""
    if is_dataclass(kind) and isinstance(kind, type) and type(value) is dict:
        found = {}
        for name, wanted in get_type_hints(kind).items():
            try:
                found[name] = _restored(wanted, value.get(name))
            except _Invalid as error:
                raise _Invalid(*(error.args or [f"`{name}`"])) from None
        return kind(**found)
    if get_origin(kind) is dict and type(value) is dict:
        return {key: _restored(get_args(kind)[1], item) for key, item in value.items()}
    if get_origin(kind) is tuple and type(value) is list:
        return tuple(_restored(get_args(kind)[0], item) for item in value)
    is_number = type(value) in (int, kind) and kind in (int, float) and abs(value) < 1e300
    if is_number or (type(value) is kind and kind in (str, bool)):
        return value
    raise _Invalid


def _items(kind: type[Item], what: str, stored: list[Any]) -> list[Item]:
    found = []
    for position, value in enumerate(stored, 1):
        try:
            found.append(item := _restored(kind, value))
            if isinstance(item, Measure):
                _require_parts(item)
            else:
                _require_calls(item)
        except _Invalid as invalid:
            field = str(invalid) or "fields"
            raise TirlintError(
                f"damaged baseline: {what} {position} has no valid {field}; {_REMEDY}"
            ) from None
    return found


def _require_parts(measure: Measure) -> None:
    if measure.counts.keys() != {*PARTS} or min(measure.counts.values()) < 0:
        raise _Invalid("`counts`")
    if measure.target and (
        measure.costs.keys() != {*PARTS, LAUNCH} or min(measure.costs.values()) < 0
    ):
        raise _Invalid("`costs`")


def _require_calls(entry: Entry) -> None:
    if any(min(x.calls, x.cost, x.certain) < 0 for x in entry.kernels.values()):
        raise _Invalid("`kernels`")
    if min(entry.outside.values(), default=0) < 0:
        raise _Invalid("`outside`")


def loads(text: str) -> Baseline:
    try:
        stored = json.loads(text.removeprefix("\ufeff"))
    except json.JSONDecodeError as error:
        raise InputError(f"damaged baseline: {error.msg}; {_REMEDY}", error.pos) from error
    except (ValueError, RecursionError) as error:
        raise TirlintError(f"damaged baseline: a value is too large; {_REMEDY}") from error
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        raise TirlintError("not a baseline: make one with `tirlint baseline`")
    version, functions = stored.get("version"), stored.get("functions")
    if type(version) is int and version > VERSION:
        raise TirlintError(
            f"the baseline has version {version}, but tirlint reads up to {VERSION}: upgrade it"
        )
    if type(version) is not int or not 1 <= version <= VERSION or not isinstance(functions, list):
        raise TirlintError(f"damaged baseline: no valid `version` and `functions`; {_REMEDY}")
    rules, entries = stored.get("rules"), stored.get("entry_points")
    if version == 1:
        rules, entries = [*version_1.RULES], []
        functions = [x | _UNKNOWN_TO_1 if type(x) is dict else x for x in functions]
    if not isinstance(rules, list) or not all(isinstance(name, str) for name in rules):
        raise TirlintError(f"damaged baseline: no valid `rules`; {_REMEDY}")
    if not isinstance(entries, list):
        raise TirlintError(f"damaged baseline: no valid `entry_points`; {_REMEDY}")
    side = Side(
        _items(Measure, "function", functions),
        _items(Entry, "entry point", entries),
        rules=frozenset(rules),
        is_version_1=version == 1,
    )
    return Baseline(side, known_findings.restored(stored, _REMEDY))

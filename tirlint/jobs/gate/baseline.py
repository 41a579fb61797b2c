"""The stored form of measures: versioned JSON, sorted so that a change reads well in review."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any, NamedTuple

from tirlint.analysis.cost.estimate import PARTS
from tirlint.errors import InputError, TirlintError
from tirlint.jobs import known_findings
from tirlint.jobs.gate.measures import Measure
from tirlint.rules.registry import all_rules

FORMAT = "tirlint-baseline"
VERSION = 2
"""Raise it when a field or a weight of the estimate changes, and migrate the older versions."""

_TEXTS = ("path", "name", "signature")
_NUMBERS = ("on_chip_bytes", "unread")
_TABLES = ("sizes", "counts", "costs", "errors", "warnings")
_ADDED_IN_2 = {"defaults": {}, "elaborated": False}
_RULES_OF_1 = (
    "redundant-index", "redundant-guard", "zero-multiply", "oversized-buffer", "sliding-reload",
    "non-divisible-tile", "overlapping-tile", "padded-tile", "guard-in-hot-loop",
    "strided-inner-loop", "low-register-reuse", "uncoalesced-access", "bank-conflict",
    "out-of-bounds", "index-overflow", "missing-barrier", "ambiguous-name",
)  # fmt: skip
_REMEDY = "make it again with `tirlint baseline`"


class Baseline(NamedTuple):
    version: int
    measures: list[Measure]
    rules: frozenset[str]  # Those that its release had.
    findings: known_findings.KnownFindings


def dumps(measures: Iterable[Measure], findings: known_findings.KnownFindings) -> str:
    ordered = sorted(measures, key=lambda measure: (measure.path, measure.name))
    functions = [
        {k: dict(sorted(v.items())) if type(v) is dict else v for k, v in asdict(measure).items()}
        for measure in ordered
    ]
    rules = [rule.name for rule in all_rules()]
    stored = {"format": FORMAT, "version": VERSION, "rules": rules, "functions": functions}
    return json.dumps(stored | {"findings": known_findings.stored(findings)}, indent=2) + "\n"


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 10**300


def _measure(entry: Any, position: int, version: int) -> Measure:
    def require(holds: bool, field: str) -> None:
        if not holds:
            raise TirlintError(
                f"damaged baseline: function {position} has no valid {field}; {_REMEDY}"
            )

    require(isinstance(entry, dict), "fields")
    entry = entry | _ADDED_IN_2 if version == 1 else entry
    require(type(entry.get("elaborated")) is bool, "`elaborated`")
    defaults = entry.get("defaults")
    require(isinstance(defaults, dict) and set(map(type, defaults.values())) <= {int}, "`defaults`")
    for field in _TEXTS:
        require(isinstance(entry.get(field), str), f"`{field}`")
    for field in _NUMBERS:
        require(_is_count(entry.get(field)), f"`{field}`")
    for field in _TABLES:
        table = entry.get(field)
        require(isinstance(table, dict) and all(map(_is_count, table.values())), f"`{field}`")
    for field in ("counts", "costs"):
        require(entry[field].keys() == set(PARTS), f"`{field}`")
    return Measure(
        **{field: entry[field] for field in (*_TEXTS, *_NUMBERS, *_TABLES, *_ADDED_IN_2)}
    )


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
    if _is_count(version) and stored["version"] > VERSION:
        raise TirlintError(
            f"the baseline has version {version}, but tirlint reads up to {VERSION}: upgrade it"
        )
    if type(version) is not int or not 1 <= version <= VERSION or not isinstance(functions, list):
        raise TirlintError(f"damaged baseline: no valid `version` and `functions`; {_REMEDY}")
    rules = [*_RULES_OF_1] if version == 1 else stored.get("rules")
    if not isinstance(rules, list) or not all(isinstance(name, str) for name in rules):
        raise TirlintError(f"damaged baseline: no valid `rules`; {_REMEDY}")
    measures = [_measure(entry, position, version) for position, entry in enumerate(functions, 1)]
    return Baseline(version, measures, frozenset(rules), known_findings.restored(stored, _REMEDY))

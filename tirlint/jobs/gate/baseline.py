"""The stored form of measures: versioned JSON, sorted so that a change reads well in review."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from tirlint.analysis.cost.estimate import PARTS
from tirlint.errors import InputError, TirlintError
from tirlint.jobs.gate.measures import Measure

FORMAT = "tirlint-baseline"
VERSION = 1
"""Raise it when a field or a weight of the estimate changes, and migrate the older versions."""

_TEXTS = ("path", "name", "signature")
_NUMBERS = ("on_chip_bytes", "unread")
_TABLES = ("sizes", "counts", "costs", "errors", "warnings")
_REMEDY = "make it again with `tirlint baseline`"


def dumps(measures: Iterable[Measure]) -> str:
    ordered = sorted(measures, key=lambda measure: (measure.path, measure.name))
    functions = [
        {k: dict(sorted(v.items())) if k in _TABLES else v for k, v in asdict(measure).items()}
        for measure in ordered
    ]
    return (
        json.dumps({"format": FORMAT, "version": VERSION, "functions": functions}, indent=2) + "\n"
    )


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 10**300


def _measure(entry: Any, position: int) -> Measure:
    def require(holds: bool, field: str) -> None:
        if not holds:
            raise TirlintError(
                f"damaged baseline: function {position} has no valid {field}; {_REMEDY}"
            )

    require(isinstance(entry, dict), "fields")
    for field in _TEXTS:
        require(isinstance(entry.get(field), str), f"`{field}`")
    for field in _NUMBERS:
        require(_is_count(entry.get(field)), f"`{field}`")
    for field in _TABLES:
        table = entry.get(field)
        require(isinstance(table, dict) and all(map(_is_count, table.values())), f"`{field}`")
    for field in ("counts", "costs"):
        require(entry[field].keys() == set(PARTS), f"`{field}`")
    return Measure(**{field: entry[field] for field in (*_TEXTS, *_NUMBERS, *_TABLES)})


def loads(text: str) -> list[Measure]:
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
    if version != VERSION or not isinstance(functions, list):
        raise TirlintError(f"damaged baseline: no valid `version` and `functions`; {_REMEDY}")
    return [_measure(entry, position) for position, entry in enumerate(functions, 1)]

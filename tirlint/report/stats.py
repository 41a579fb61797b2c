"""`stats` as tables, and as JSON."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict

from tirlint.analysis.cost.counts import DEFAULT_SIZE
from tirlint.jobs.stats import Figure, FunctionStats
from tirlint.report.tables import aligned
from tirlint.report.wording import listed, printable
from tirlint.rules.wording import counted


def _figure(figure: Figure | None) -> str:
    return f"{figure:,}" if isinstance(figure, int) else figure or "?"


def stats_as_text(functions: Sequence[FunctionStats]) -> str:
    lines = []
    for f in functions:
        totals = {
            "multiplies": f.multiplies,
            "div/mods": f.divmods,
            "guards": f.guards,
            "cost": f.cost,
        }
        rows = [("buffer", "scope", "elements", "loads", "stores")] + [
            (name, b.scope, _figure(b.elements), _figure(b.loads), _figure(b.stores))
            for name, b in f.buffers.items()
        ]
        lines += [
            f.name,
            *aligned([(k, _figure(v)) for k, v in totals.items()]),
            "",
            *aligned(rows),
        ]
        if any(isinstance(b.loads, str) or isinstance(b.stores, str) for b in f.buffers.values()):
            lines.append(f"  The cost is with each symbol at {DEFAULT_SIZE}; --size sets them.")
        lines += [f"  Assumed: {assumption}" for assumption in f.assumptions]
        if not f.conditions_counted:
            lines.append("  Not exact: conditions that cannot be counted were taken as true.")
        if f.unread:
            lines.append(f"  Not counted: {counted(f.unread, 'statement')} that could not be read.")
        if f.unchecked:
            lines.append(f"  Not counted: the work inside calls of {listed(f.unchecked)}.")
        lines.append("")
    return "\n".join(map(printable, lines)).rstrip()


def stats_as_json(functions: Sequence[FunctionStats]) -> str:
    return json.dumps({"version": 1, "functions": [asdict(f) for f in functions]}, indent=2)

"""`stats` as tables, and as JSON."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from tirlint.analysis.cost.estimate import Estimate
from tirlint.jobs.profiles import Profile, Share
from tirlint.jobs.stats import Figure, FunctionStats
from tirlint.report import profiles as ranking
from tirlint.report.profiles import scaled
from tirlint.report.tables import aligned
from tirlint.report.wording import listed, printable
from tirlint.rules.wording import counted


def _figure(figure: Figure | None) -> str:
    return f"{figure:,}" if isinstance(figure, int) else figure or "?"


def _function(f: FunctionStats) -> Iterator[str]:
    estimate = f.estimate
    totals = {"multiplies": f.multiplies, "div/mods": f.divmods, "guards": f.guards}
    rows = [("buffer", "scope", "elements", "loads", "stores")] + [
        (name, b.scope, _figure(b.elements), _figure(b.loads), _figure(b.stores))
        for name, b in f.buffers.items()
    ]
    yield from (f.name, *aligned([(k, _figure(v)) for k, v in totals.items()]), "")
    yield from (*aligned(rows), "")
    yield (
        f"  Estimated for {estimate.machine.name}: {scaled(estimate.seconds, 's')}, limited by "
        f"{estimate.limit}; {scaled(estimate.operations)} operations on "
        f"{scaled(estimate.bytes_moved, 'B')}, "
        f"{ranking.intensity(estimate.operations, estimate.bytes_moved)} per byte."
    )
    if f.assumed_sizes:
        yield f"  {ranking.assumed(f.assumed_sizes)}"
    yield from (f"  Assumed: {sentence}" for sentence in (*f.assumptions, *estimate.assumptions))
    if not f.conditions_counted:
        yield "  Not exact: conditions that cannot be counted were taken as true."
    if f.unread:
        yield f"  Not counted: {counted(f.unread, 'statement')} that could not be read."
    if f.unchecked:
        yield f"  Not counted: the work inside calls of {listed(f.unchecked)}."


def _profile(profile: Profile, beside_entries: bool) -> Iterator[str]:
    rows = [ranking.row(share, profile) for share in profile.shares]
    yield ranking.title(profile, beside_entries=beside_entries)
    if rows:
        yield from aligned([ranking.COLUMNS, *rows, ranking.total_row(profile)])
    yield from (f"  {remark}" for remark in ranking.remarks(profile))


def stats_as_text(functions: Sequence[FunctionStats], profiles: Sequence[Profile]) -> str:
    """Each function's own counts, and then the rankings. A ranking of one says nothing more."""
    entries = any(profile.entry for profile in profiles)
    parts = [*map(_function, functions)]
    parts += [_profile(p, entries) for p in profiles if entries or len(p.shares) > 1]
    text = "\n\n".join("\n".join(map(printable, part)) for part in parts)
    return text if functions else f"{text}\n\n`--function KERNEL` shows one kernel's own counts."


def _work(work: Estimate | Share | Profile) -> dict[str, Any]:
    return {
        "seconds": work.seconds,
        "operations": round(work.operations),
        "bytes": round(work.bytes_moved),
        "operations_per_byte": work.operations / work.bytes_moved if work.bytes_moved else None,
    }


def _estimate(estimate: Estimate, work: Estimate | Share) -> dict[str, Any]:
    return {"machine": estimate.machine.name, **_work(work), "limit": estimate.limit}


def _entry_point(profile: Profile) -> Iterator[dict[str, Any]]:
    if (entry := profile.entry) is None:
        return
    kernels = [
        {"name": x.stats.name, "calls": asdict(x.calls), "sizes": x.sizes}
        | _estimate(x.estimate, x)
        for x in profile.shares
    ]
    yield {
        "name": entry.name,
        **{count: profile.total(count) for count in ("multiplies", "divmods", "guards", "cost")},
        **_work(profile),
        "limit": profile.limits[0][0] if profile.limits else None,
        "exact": profile.exact,
        "assumed_sizes": profile.assumed_sizes,
        "doubts": entry.doubts,
        "outside": {name: asdict(times) for name, times in entry.outside.items()},
        "kernels": kernels,
    }


def stats_as_json(functions: Sequence[FunctionStats], profiles: Sequence[Profile]) -> str:
    counts = [
        asdict(f)
        | {"estimate": _estimate(f.estimate, f.estimate) | {"assumptions": f.estimate.assumptions}}
        for f in functions
    ]
    entries = [entry for profile in profiles for entry in _entry_point(profile)]
    return json.dumps({"version": 1, "functions": counts, "entry_points": entries}, indent=2)

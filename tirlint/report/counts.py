"""`stats` and `diff` as tables: for a terminal, for a pull request, and as JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from tirlint.analysis.cost.counts import DEFAULT_SIZE
from tirlint.jobs.gate.comparison import PART_NAMES, Comparison, Pair, growth
from tirlint.jobs.gate.measures import Measure
from tirlint.jobs.stats import Figure, FunctionStats
from tirlint.report.machine import annotation
from tirlint.report.wording import listed, printable
from tirlint.rules.wording import counted

Row = Sequence[str]

_HEADER = ("", "old", "new", "change")
_TABLES_SHOWN = 10


def _aligned(rows: Sequence[Row]) -> Iterator[str]:
    """Not rich's table, which cuts its cells to 80 columns on a dumb terminal, as in CI."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first, *rest in rows:
        cells = [first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]
        yield f"  {'   '.join(cells)}".rstrip()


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
            *_aligned([(k, _figure(v)) for k, v in totals.items()]),
            "",
            *_aligned(rows),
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


def _label(measure: Measure) -> str:
    return f"{measure.path}: {measure.name}" if measure.path else measure.name


def _title(pair: Pair) -> str:
    renamed = f" (was {pair.old.name})" if pair.old.name != pair.new.name else ""
    return _label(pair.new) + renamed


def _rows(pair: Pair) -> list[Row]:
    old, new = pair.old, pair.new
    numbers = [(name, old.counts[part], new.counts[part]) for part, name in PART_NAMES.items()]
    numbers += [
        ("on-chip bytes", old.on_chip_bytes, new.on_chip_bytes),
        ("unread statements", old.unread, new.unread),
        ("errors", sum(old.errors.values()), sum(new.errors.values())),
    ]
    numbers = [row for row in numbers if row[1] or row[2]] + [("cost", old.cost, new.cost)]
    return [(name, f"{a:,}", f"{b:,}", growth(a, b)) for name, a, b in numbers]


def _shown(comparison: Comparison) -> list[Pair]:
    """Every regression, and the first few of the other changes."""
    changed = [pair for pair in comparison.pairs if pair.changed or len(comparison.pairs) == 1]
    return [p for at, p in enumerate(changed) if p.regressions or at < _TABLES_SHOWN]


_SIZES_SHOWN = 20


def _remarks(comparison: Comparison) -> Iterator[str]:
    for measure in comparison.added:
        errors = f", with errors: {', '.join(measure.errors)}" if measure.errors else ""
        yield f"added: {_label(measure)}{errors}"
    yield from (f"removed: {_label(measure)}" for measure in comparison.removed)
    yield from (f"{_title(pair)}: {pair.remark}" for pair in comparison.pairs if pair.remark)
    sizes = sorted({f"{k}={v}" for pair in comparison.pairs for k, v in pair.new.sizes.items()})
    if sizes:
        more = f" and {len(sizes) - _SIZES_SHOWN:,} more" * (len(sizes) > _SIZES_SHOWN)
        yield f"symbols were counted at {', '.join(sizes[:_SIZES_SHOWN])}{more}"
    if comparison.unjudged_rules:
        yield (
            f"findings of {', '.join(comparison.unjudged_rules)} were not judged, since a "
            "baseline's release lacked that rule: make it again with `tirlint baseline`"
        )
    if comparison.version_1:
        yield (
            "the baseline has version 1, which sees no Python, tile operation or device intrinsic: "
            "make it again with `tirlint baseline` to have them judged"
        )


def _verdict(comparison: Comparison) -> str:
    worse = sum(bool(p.regressions) for p in comparison.pairs) + len(comparison.faulty_additions)
    changed = sum(pair.changed for pair in comparison.pairs)
    detail = f"{counted(len(comparison.pairs), 'function')} compared, {changed:,} changed"
    return f"{counted(worse, 'regression') if worse else 'No regression'} ({detail})"


def diff_as_text(comparison: Comparison) -> str:
    lines = []
    for pair in _shown(comparison):
        lines += [_title(pair), *_aligned([_HEADER, *_rows(pair)])]
        lines += [*(f"  regression: {reason}" for reason in pair.regressions), ""]
    return "\n".join(map(printable, [*lines, *_remarks(comparison), f"{_verdict(comparison)}."]))


def diff_as_markdown(comparison: Comparison) -> str:
    def literal(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~@#!]", r"\\\g<0>", printable(text))

    lines = [f"## tirlint: {_verdict(comparison)}", ""]
    for pair in _shown(comparison):
        lines += [f"### {literal(_title(pair))}", ""]
        for reason in pair.regressions:
            lines += [f"**Regression:** {literal(reason)}.", ""]
        table = [_HEADER, ("---", "--:", "--:", "--:"), *_rows(pair)]
        lines += [*(f"| {' | '.join(row)} |" for row in table), ""]
    return "\n".join([*lines, *(f"- {literal(text)}" for text in _remarks(comparison))]).rstrip()


def diff_as_github(comparison: Comparison) -> str:
    problems = [(_title(p), reason) for p in comparison.pairs for reason in p.regressions]
    problems += [
        (_label(m), f"added with {', '.join(m.errors)}") for m in comparison.faulty_additions
    ]
    lines = [annotation("error", reason, title=title) for title, reason in problems]
    return "\n".join([*lines, f"{_verdict(comparison)}."])


def diff_as_json(comparison: Comparison) -> str:
    return json.dumps(
        {"version": 1, "regressed": comparison.regressed, **asdict(comparison)}, indent=2
    )

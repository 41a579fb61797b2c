"""`diff` as tables: for a terminal, for a pull request, and as JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import asdict

from tirlint.jobs.gate.comparison import PART_NAMES, Comparison, Pair, growth
from tirlint.jobs.gate.measures import Measure
from tirlint.report.machine import annotation
from tirlint.report.tables import Row, aligned
from tirlint.report.wording import printable
from tirlint.rules.wording import counted

_HEADER = ("", "old", "new", "change")
_TABLES_SHOWN = 10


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
        lines += [_title(pair), *aligned([_HEADER, *_rows(pair)])]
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

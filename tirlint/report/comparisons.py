"""`diff` as tables: for a terminal, for a pull request, and as JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import NamedTuple

from tirlint.jobs.gate.comparison import Comparison, label
from tirlint.jobs.gate.functions import PART_NAMES, Pair, are_timed, growth
from tirlint.jobs.gate.measures import Cost
from tirlint.jobs.gate.sides import Called
from tirlint.jobs.gate.totals import Total
from tirlint.report.machine import annotation
from tirlint.report.profiles import scaled
from tirlint.report.tables import Row, aligned
from tirlint.report.wording import printable
from tirlint.rules.wording import counted

_HEADER = ("", "old", "new", "change")
_TABLES_SHOWN, _KERNELS_SHOWN, _NAMES_SHOWN = 10, 8, 20


class _Section(NamedTuple):
    title: str
    rows: list[Row]
    regressions: Sequence[str]


def _time(nanoseconds: float) -> str:
    return scaled(nanoseconds / 1e9, "s")


def _title(verdict: Pair | Total) -> str:
    renamed = f" (was {verdict.old.name})" if verdict.old.name != verdict.new.name else ""
    return label(verdict.new) + renamed


def _of_function(pair: Pair) -> _Section:
    old, new = pair.old, pair.new
    numbers = [(name, old.counts[part], new.counts[part]) for part, name in PART_NAMES.items()]
    numbers += [
        ("on-chip bytes", old.on_chip_bytes, new.on_chip_bytes),
        ("unread statements", old.unread, new.unread),
        ("wrong code", old.wrong_code.total(), new.wrong_code.total()),
    ]
    rows: list[Row] = [(name, f"{a:,}", f"{b:,}", growth(a, b)) for name, a, b in numbers if a or b]
    if are_timed(old, new):
        if (old.work, new.work) != (old.cost, new.cost):
            rows.append(
                (
                    "cost without launches",
                    _time(old.work),
                    _time(new.work),
                    growth(old.work, new.work),
                )
            )
        rows.append(("cost", _time(old.cost), _time(new.cost), growth(old.cost, new.cost)))
    return _Section(_title(pair), rows, pair.regressions)


def _of_total(total: Total) -> _Section:
    def cell(called: Called) -> str:
        return f"{called.calls:,} in {_time(called.cost)}" if called.calls else "-"

    old, new = total.old, total.new
    rows: list[Row] = [
        (name, cell(a), cell(b), growth(a.cost, b.cost) if b.calls else "gone")
        for name, a, b in total.changes[:_KERNELS_SHOWN]
    ]
    if (more := len(total.changes) - _KERNELS_SHOWN) > 0:
        rows.append((f"and {more:,} more", "", "", ""))
    both = (cell(Called(entry.calls, entry.cost, 0)) for entry in (old, new))
    rows.append(("all calls", *both, growth(old.cost, new.cost)))
    return _Section("entry point " * bool(new.name) + _title(total), rows, total.regressions)


def _sections(comparison: Comparison) -> list[_Section]:
    """Every regression, and the first few of the other changes. Totals come first."""
    totals = [x for x in comparison.totals if x.changes]
    is_alone = len(comparison.pairs) == 1 and not comparison.totals
    pairs = [x for x in comparison.pairs if x.measures_differ or x.regressions or is_alone]
    sections = [*map(_of_total, totals), *map(_of_function, pairs)]
    room = _TABLES_SHOWN if not totals else len(totals) + _TABLES_SHOWN // 3
    return [x for at, x in enumerate(sections) if x.regressions or at < room]


def _few(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + f" and {more:,} more" * (more > 0)


def _remarks(comparison: Comparison) -> Iterator[str]:
    for measure in comparison.faulty_additions:
        yield f"added: {label(measure)}, with wrong code: {', '.join(measure.wrong_code)}"
    lists = {
        "added": [label(m) for m in comparison.added if m not in comparison.faulty_additions],
        "removed": [*map(label, comparison.removed)],
        "entry points added": [*map(label, comparison.added_entries)],
        "entry points removed": [*map(label, comparison.removed_entries)],
    }
    yield from (f"{what}: {_few(names)}" for what, names in lists.items() if names)
    titles: dict[str, list[str]] = {}
    verdicts: list[Pair | Total] = [*comparison.totals, *comparison.pairs]
    for verdict in verdicts:
        for remark in verdict.remarks:
            titles.setdefault(remark, []).append(_title(verdict))
    yield from (f"{_few(names)}: {remark}" for remark, names in titles.items())
    if sizes := sorted({f"{k}={v}" for x in verdicts for k, v in x.new.sizes.items()}):
        yield f"symbols were counted at {_few(sizes)}"
    if comparison.unjudged_rules:
        yield (
            f"findings of {', '.join(comparison.unjudged_rules)} were not judged, since a "
            "baseline's release lacked that rule: make it again with `tirlint baseline`"
        )
    if comparison.version_1:
        yield (
            "the baseline has version 1, so only counts of operations were compared: make it again "
            "with `tirlint baseline` to have time, entry points, Python and intrinsics judged"
        )
    elif targets := sorted({_machine(x.new) for x in comparison.pairs if x.measures_differ}):
        yield f"costs are estimates for {' and '.join(targets)}"


def _machine(cost: Cost) -> str:
    return cost.target + f" on {counted(cost.threads, 'thread')}" * bool(cost.threads)


def _verdict(comparison: Comparison) -> str:
    verdicts: list[Pair | Total] = [*comparison.totals, *comparison.pairs]
    worse = sum(bool(x.regressions) for x in verdicts) + len(comparison.faulty_additions)
    changed = sum(pair.changed for pair in comparison.pairs)
    entries = sum(bool(total.new.name) for total in comparison.totals)
    detail = f"{counted(len(comparison.pairs), 'function')} compared, {changed:,} changed"
    detail = f"{counted(entries, 'entry point')} and " * bool(entries) + detail
    unjudged, unread = len({name for name, _ in comparison.unjudged}), len(comparison.errors)
    found = [counted(worse, "regression")] * bool(worse)
    found += [f"{counted(unjudged, 'change')} not judged"] * bool(unjudged)
    found += [f"{counted(unread, 'file')} not read"] * bool(unread)
    return f"{', and '.join(found) or 'No regression'} ({detail})"


def as_text(comparison: Comparison) -> str:
    lines = []
    for title, rows, regressions in _sections(comparison):
        lines += [title, *aligned([_HEADER, *rows])]
        lines += [*(f"  regression: {reason}" for reason in regressions), ""]
    return "\n".join(map(printable, [*lines, *_remarks(comparison), f"{_verdict(comparison)}."]))


def as_markdown(comparison: Comparison) -> str:
    def literal(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~@#!]", r"\\\g<0>", printable(text))

    lines = [f"## tirlint: {_verdict(comparison)}", ""]
    for error in comparison.errors:
        lines += [f"**Not read:** {literal(error)}", ""]
    for name, reason in comparison.unjudged:
        lines += [f"**Not judged:** {literal(name)}: {literal(reason)}.", ""]
    for title, rows, regressions in _sections(comparison):
        lines += [f"### {literal(title)}", ""]
        for reason in regressions:
            lines += [f"**Regression:** {literal(reason)}.", ""]
        table = [_HEADER, ("---", "--:", "--:", "--:"), *([*map(literal, row)] for row in rows)]
        lines += [*(f"| {' | '.join(row)} |" for row in table), ""]
    return "\n".join([*lines, *(f"- {literal(text)}" for text in _remarks(comparison))]).rstrip()


def as_github(comparison: Comparison) -> str:
    """Files that were not read are only counted: `machine.not_read` marks each in its place."""
    problems = [*comparison.regressions, *((x, f"not judged: {y}") for x, y in comparison.unjudged)]
    lines = [annotation("error", reason, title=title) for title, reason in problems]
    return "\n".join(
        [
            *lines,
            *map(printable, (f"note: {x}" for x in _remarks(comparison))),
            f"{_verdict(comparison)}.",
        ]
    )


def as_json(comparison: Comparison) -> str:
    record = {"version": 1, "regressed": comparison.regressed, **asdict(comparison)}
    record["unjudged"] = [{"name": name, "reason": why} for name, why in comparison.unjudged]
    record["totals"] = [
        asdict(total)
        | {
            "changes": [
                {"name": x.name, "old": asdict(x.old), "new": asdict(x.new)} for x in total.changes
            ]
        }
        for total in comparison.totals
    ]
    return json.dumps(record, indent=2)

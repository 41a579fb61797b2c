"""One self-contained HTML page that explains a dump. It has no script, and loads nothing."""

from __future__ import annotations

import html
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from importlib.resources import files
from textwrap import dedent
from typing import NamedTuple

from tirlint.jobs.batch import Done
from tirlint.jobs.checking import tally
from tirlint.jobs.profiles import Profile
from tirlint.jobs.report import FunctionReport, Illustrated
from tirlint.report import profiles as ranking
from tirlint.report.roofline import roofline
from tirlint.report.wording import listed, printable
from tirlint.rules.registry import Picture, Severity
from tirlint.rules.wording import counted
from tirlint.source import Lines

_OPEN = 3
_CHANGED_LINES = 24
_CELL = 12
_CELL_CLASSES = {"#": "useful", ".": "waste", "+": "between"}
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def _text(text: str) -> str:
    return html.escape(printable(text.replace("\t", "    ")))


def _prose(text: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", _text(text))


def _picture(picture: Picture) -> str:
    cells = "".join(
        f'<rect class="{_CELL_CLASSES[cell]}" x="{x}" y="{y}" width=".88" height=".88"/>'
        for y, row in enumerate(picture.rows)
        for x, cell in enumerate(row)
        if cell in _CELL_CLASSES
    )
    width, height = max(map(len, picture.rows), default=0), len(picture.rows)
    scale = min(_CELL, 20 * _CELL / max(height, 1))
    legend = "".join(
        f'<span class="key {_CELL_CLASSES[cell]}"></span>{_text(meaning)}'
        for cell, meaning in picture.legend
        if cell in _CELL_CLASSES
    )
    return (
        f'<figure><svg role="img" aria-label="{_text(picture.caption)}" '
        f'width="{width * scale:.0f}" viewBox="0 0 {width} {height}">{cells}</svg>'
        f"<figcaption>{_prose(picture.caption)}{legend}</figcaption></figure>"
    )


def _change(before: str, after: str) -> str:
    old, new = before.splitlines(), after.splitlines()
    edits = [op for op in SequenceMatcher(None, old, new).get_opcodes() if op[0] != "equal"]

    def side(lines: list[str], ranges: list[tuple[int, int]]) -> str:
        changed = dedent("\n".join(line for start, end in ranges for line in lines[start:end]))
        shown = changed.split("\n")
        if len(shown) > _CHANGED_LINES:
            shown[_CHANGED_LINES:] = [f"… {counted(len(shown) - _CHANGED_LINES, 'more line')}"]
        return "\n".join(map(_text, shown))

    return (
        '<div class="change"><span class="faint">Lines before</span>'
        '<span class="faint">Lines after</span>'
        f'<pre class="before">{side(old, [op[1:3] for op in edits])}</pre>'
        f'<pre class="after">{side(new, [op[3:5] for op in edits])}</pre></div>'
    )


def _finding(entry: Illustrated, text: str) -> Iterator[str]:
    finding = entry.finding
    yield f'<div class="finding {finding.severity}">'
    yield f'<p><span class="level">{finding.severity} {finding.rule}</span>'
    yield f"{_prose(finding.message)}</p>"
    if entry.picture:
        yield _picture(entry.picture)
    for label, note in finding.notes:
        yield f'<p><span class="faint">{label.capitalize()}:</span> {_prose(note)}</p>'
    if entry.fixed is not None:
        yield _change(text, entry.fixed)
    yield "</div>"


def _source(function: FunctionReport) -> Iterator[str]:
    lines, total = Lines(function.text), function.cost or 1
    hottest = max(function.costs.values(), default=0) or 1
    placed: dict[int, list[Illustrated]] = defaultdict(list)
    for entry in function.findings:
        placed[lines.locate(entry.finding.span.start)[0]].append(entry)
    for number in range(1, lines.locate(len(function.text.rstrip()))[0] + 1):
        line, cost = lines.text(number), function.costs.get(number, 0)
        shown = _text(line)
        if number in placed:
            span = placed[number][0].finding.span
            start = lines.locate(span.start)[1] - 1
            end = start + span.end - span.start
            shown = f"{_text(line[:start])}<mark>{_text(line[start:end])}</mark>{_text(line[end:])}"
        share = f"{cost / total:.0%}" if cost >= total / 200 else ""
        heat = f' style="--heat:{0.35 * cost / hottest:.2f}"' if cost else ""
        yield (
            f'<div class="line{" whole" * (number in placed)}"{heat}><span>{share}</span>'
            f"<span>{number + function.first_line - 1}</span><span>{shown}</span></div>"
        )
        for entry in placed.get(number, ()):
            yield from _finding(entry, function.text)


def _verdict(function: FunctionReport) -> str:
    findings = [entry.finding for entry in function.findings]
    serious = dict.fromkeys(f.rule for f in findings if f.severity is not Severity.NOTE)
    parts = [f"{tally(findings)}: {', '.join(serious)}".rstrip(": ")] if findings else []
    parts += [f"{counted(function.unread, 'statement')} not read"] if function.unread else []
    parts += [_text(f"not checked: {listed(function.unchecked)}")] if function.unchecked else []
    return "; ".join(parts + ["incomplete"] * (not function.complete))


class _Listed(NamedTuple):
    """A function on the page."""

    anchor: str
    prefix: str  # Its file, where there are several.
    function: FunctionReport


_Listing = Mapping[tuple[str, int], _Listed]
"""By the function's path and start."""


def _numbers(cells: Iterable[str], tag: str = "td") -> str:
    return "".join(f'<{tag} class="number">{_text(cell)}</{tag}>' for cell in cells)


def _ranking(profile: Profile, listing: _Listing) -> Iterator[str]:
    first, *columns = map(str.capitalize, ranking.COLUMNS)
    yield f'<div class="ranking"><table><tr><th></th><th>{first}</th>{_numbers(columns, "th")}'
    yield '<th style="min-width:3rem"></th><th>Findings</th></tr>'
    for rank, share in enumerate(profile.shares, 1):
        anchor, prefix, function = listing[share.path, share.start]
        label, *cells = ranking.row(share, profile)
        name = _text(prefix * (not profile.entry) + label)
        length = share.seconds / profile.shares[0].seconds if share.seconds else 0
        yield (
            f'<tr><td class="number faint">{rank}</td>'
            f'<td><a href="#{anchor}">{name}</a></td>{_numbers(cells)}'
            f'<td><div class="bar {share.estimate.limit}" style="width:{length:.1%}"></div></td>'
            f"<td>{_verdict(function)}</td></tr>"
        )
    total, *cells = ranking.total_row(profile)
    yield f'<tr class="total"><td></td><td>{total.capitalize()}</td>{_numbers(cells)}'
    yield "<td></td><td></td></tr></table></div>"


def _profile(profile: Profile, title: str, listing: _Listing) -> Iterator[str]:
    yield f'<h2>{_text(title)}</h2><div class="overview">{roofline(profile)}<div>'
    if profile.shares:
        moved = ranking.scaled(profile.bytes_moved, "B")
        yield f'<p class="headline">{ranking.scaled(profile.seconds, "s")}</p>'
        kernels = counted(len({(x.path, x.start) for x in profile.shares}), "kernel")
        yield f"<p>{ranking.scaled(profile.operations)} operations on {moved}, in {kernels}.</p>"
    yield from (f'<p class="faint">{_prose(remark)}</p>' for remark in ranking.remarks(profile))
    yield "</div></div>"
    if profile.shares:
        yield from _ranking(profile, listing)


def _listing(
    reported: Sequence[Done[list[FunctionReport]]], profiles: Sequence[Profile]
) -> _Listing:
    """Those that take the most time come first."""
    seconds: dict[tuple[str, int], float] = defaultdict(float)
    for share in (share for profile in profiles for share in profile.shares):
        seconds[share.path, share.start] += share.seconds
    functions = {
        (done.source.path, unit.start): function
        for done in reported
        for unit, function in zip(done.units, done.result, strict=True)
    }
    return {
        key: _Listed(f"f{place}", f"{key[0]}: " * (len(reported) > 1), functions[key])
        for place, key in enumerate(sorted(functions, key=lambda key: -seconds[key]))
    }


def page(
    title: str, reported: Sequence[Done[list[FunctionReport]]], profiles: Sequence[Profile]
) -> str:
    listing = _listing(reported, profiles)
    findings = tally(entry.finding for each in listing.values() for entry in each.function.findings)
    style = files("tirlint.report").joinpath("page.css").read_text(encoding="utf-8")
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width">',
        f"<title>tirlint: {_text(title)}</title><style>{style}</style><h1>{_text(title)}</h1>",
        f'<p class="faint">{counted(len(listing), "function")}; {findings or "no findings"}.</p>',
    ]
    for profile in profiles:
        heading = ranking.title(profile, beside_entries=len(profiles) > 1)
        prefix = f"{profile.path}: " * bool(profile.entry and len(reported) > 1)
        parts += _profile(profile, prefix + heading, listing)
    parts.append("<h2>Source</h2>")
    parts.append('<p class="faint">Lines are shaded by their share of their kernel\'s time.</p>')
    for place, (anchor, prefix, function) in enumerate(listing.values()):
        parts.append(f"<details{' open' * (place < _OPEN)}>")
        parts.append(f"<summary><b>{_text(prefix + function.name)}</b> ")
        parts.append(f'<span class="faint">{_verdict(function)}</span></summary>')
        parts += [f'<div id="{anchor}">', *_source(function), "</div></details>"]
    return "\n".join([*parts, "</html>\n"])

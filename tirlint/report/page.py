"""One self-contained HTML page that explains a dump. It has no script, and loads nothing."""

from __future__ import annotations

import html
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from importlib.resources import files
from textwrap import dedent

from tirlint.jobs.checking import tally
from tirlint.jobs.report import FunctionReport, Illustrated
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


def _ranking(ranked: Sequence[tuple[str, FunctionReport]]) -> Iterator[str]:
    total = sum(function.cost for _, function in ranked) or 1
    yield '<div class="ranking"><table><tr><th>Function</th><th class="number">Cost</th>'
    yield '<th class="number">Share</th><th style="width:9rem"></th><th>Findings</th></tr>'
    for place, (label, function) in enumerate(ranked):
        length = function.cost / (ranked[0][1].cost or 1)
        yield (
            f'<tr><td><a href="#f{place}">{_text(label)}</a></td>'
            f'<td class="number">{function.cost:,.0f}</td>'
            f'<td class="number">{function.cost / total:.1%}</td>'
            f'<td><div class="bar" style="width:{length:.1%}"></div></td>'
            f"<td>{_verdict(function)}</td></tr>"
        )
    yield "</table></div>"


def page(title: str, functions: Sequence[tuple[str, FunctionReport]]) -> str:
    """Each function comes with the label to show for it."""
    ranked = sorted(functions, key=lambda pair: -pair[1].cost)
    findings = tally(entry.finding for _, function in ranked for entry in function.findings)
    style = files("tirlint.report").joinpath("page.css").read_text(encoding="utf-8")
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width">',
        f"<title>tirlint: {_text(title)}</title><style>{style}</style><h1>{_text(title)}</h1>",
        f'<p class="faint">{counted(len(ranked), "function")}; {findings or "no findings"}. '
        "Cost is a static estimate, in scalar adds. Lines are shaded by their share of it.</p>",
        *_ranking(ranked),
    ]
    for place, (label, function) in enumerate(ranked):
        parts.append(f"<details{' open' * (place < _OPEN)}><summary><b>{_text(label)}</b> ")
        parts.append(f'<span class="faint">{_verdict(function)}</span></summary>')
        parts += [f'<div id="f{place}">', *_source(function), "</div></details>"]
    return "\n".join([*parts, "</html>\n"])

"""What `verify` found, for people and for programs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict
from math import isfinite
from typing import TYPE_CHECKING, Any

from tirlint.rules.wording import counted
from tirlint.source import Span

if TYPE_CHECKING:
    from tirlint.jobs.verification import Verification, Version

_EXCERPT = 100


def described(found: Verification, old: Version, new: Version) -> Iterator[str]:
    runner = " and ".join(found.runners)
    if found.status == "proved":
        yield f"{found.function}: the same, by proof"
    elif (failure := found.failure) is None:
        yield f"{found.function}: the same in {counted(found.trials, 'trial')} ({runner})"
    else:
        yield f"{new.place(failure.new_span)}: {failure.kind}: {failure.message}"
        sides = ("NEW", new, failure.new_span), ("OLD", old, failure.old_span)
        for label, version, span in sides:
            if span:
                text = version.unit.text[span.start : span.end].splitlines()[0]
                more = " ..." * (len(text) > _EXCERPT)
                yield f"  {label} line {_line(version, span)}: {text[:_EXCERPT]}{more}"
        if failure.cause:
            yield f"  {failure.cause}"
        if failure.inputs:
            sizes = "".join(f", {name} = {value:g}" for name, value in failure.symbols.items())
            yield f"  on {failure.inputs}{sizes}" + f" ({runner})" * bool(runner)
    for label, sentences in (
        ("proved", found.proved),
        ("tested", found.tested),
        ("not proved", [found.undecided] * (found.status == "tested" and bool(found.undecided))),
        ("not checked", found.unchecked),
        ("assumed", found.assumptions),
    ):
        yield from (f"  {label}: {sentence}" for sentence in sentences)


def _line(version: Version, span: Span | None) -> int | None:
    return version.file.lines.locate(version.unit.start + span.start)[0] if span else None


def record_of(found: Verification, old: Version, new: Version) -> dict[str, Any]:
    record = {"name": found.function, "same": found.same, "status": found.status, **asdict(found)}
    del record["function"]
    if failure := found.failure:
        record["failure"] = {
            "kind": failure.kind,
            "message": failure.message,
            "line": _line(new, failure.new_span),
            "old_line": _line(old, failure.old_span),
            "cause": failure.cause,
            "inputs": failure.inputs,
            "symbols": {  # JSON has no Inf or NaN.
                name: value if isfinite(value) else str(value)
                for name, value in failure.symbols.items()
            },
        }
    return record

"""What `bench` prints."""

from __future__ import annotations

import json
from dataclasses import asdict

from tirlint.jobs.benchmarking import Benchmark, Spread, Timing
from tirlint.report.wording import printable


def as_json(found: Benchmark) -> str:
    versions = [
        {
            "path": timing.path,
            "runner": timing.runner,
            "seconds": timing.seconds and asdict(timing.seconds),
            "figures": dict(timing.figures),
        }
        for timing in found.timings
    ]
    document = {
        "version": 1,
        "rounds": found.rounds,
        "versions": versions,
        "speedup": found.speedup and asdict(found.speedup),
        "same_outputs": found.difference is None if len(versions) > 1 else None,
        "difference": found.difference,
        "unchecked": found.unchecked,
    }
    return json.dumps(document, indent=2)


def as_text(found: Benchmark) -> str:
    width = max(len(timing.path) for timing in found.timings)
    lines = [f"Runner: {found.timings[0].runner}."]
    for timing in found.timings:
        lines.append(f"  {timing.path:<{width}}  {_time(timing)}")
        if timing.figures:
            figures = ", ".join(f"{name}: {value}" for name, value in timing.figures.items())
            lines.append(f"  {'':<{width}}  {figures}")
    if found.speedup:
        lines.append(
            f"{found.timings[1].path} {_ratio(found.speedup)} over {found.rounds} rounds)."
        )
    if len(found.timings) > 1:
        lines.append(
            f"The outputs differ: {found.difference}." if found.difference else "The outputs agree."
        )
    lines += [f"Not checked: {sentence}." for sentence in found.unchecked]
    return "\n".join(map(printable, lines))


def _time(timing: Timing) -> str:
    if timing.seconds is None:
        return "not timed: this runner's speed says nothing of the hardware's"
    median, low, high = timing.seconds.median, timing.seconds.low, timing.seconds.high
    scale, unit = (1, "s") if median >= 1 else (1e3, "ms") if median >= 1e-3 else (1e6, "µs")
    return f"{median * scale:.4g} {unit} ({low * scale:.4g} to {high * scale:.4g})"


def _ratio(speedup: Spread) -> str:
    if speedup.low <= 1 <= speedup.high:
        return f"is no faster or slower beyond noise ({speedup.low:.2f}x to {speedup.high:.2f}x"
    if speedup.median > 1:
        return f"is {speedup.median:.2f}x faster ({speedup.low:.2f}x to {speedup.high:.2f}x"
    return f"is {1 / speedup.median:.2f}x slower ({1 / speedup.high:.2f}x to {1 / speedup.low:.2f}x"

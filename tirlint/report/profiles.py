"""A profile's figures and sentences, which the terminal and the page share."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from math import floor, log10

from tirlint.jobs.profiles import Profile, Share
from tirlint.report.wording import listed

COLUMNS = ("kernel", "calls", "time", "share", "operations", "bytes", "ops/byte", "limit")
_PREFIXES = {-3: "n", -2: "u", -1: "m", 0: "", 1: "k", 2: "M", 3: "G", 4: "T", 5: "P", 6: "E"}


def scaled(value: float, unit: str = "") -> str:
    """Three digits and an SI prefix. Only a time has a prefix below one, and none above."""
    value = float(f"{value:.3g}")
    least, most = (min(_PREFIXES), 0) if unit == "s" else (0, max(_PREFIXES))
    power = min(max(floor(log10(value) / 3), least), most) if value else 0
    return f"{value / 1000.0**power:,.4g} {_PREFIXES[power]}{unit}".rstrip()


def intensity(operations: float, bytes_moved: float) -> str:
    if not bytes_moved:
        return "-"
    ratio = operations / bytes_moved
    return f"{ratio:,.0f}" if ratio >= 10 else f"{ratio:.2f}"


def _work(work: Share | Profile, whole: Profile) -> tuple[str, ...]:
    return (
        str(work.calls),
        scaled(work.seconds, "s"),
        f"{work.seconds / whole.seconds:.1%}" if work.seconds else "-",
        scaled(work.operations),
        scaled(work.bytes_moved, "B"),
        intensity(work.operations, work.bytes_moved),
    )


def row(share: Share, profile: Profile) -> tuple[str, ...]:
    """A cell for each of the `COLUMNS`. The figures are those of all its calls."""
    return profile.label(share), *_work(share, profile), share.estimate.limit


def total_row(profile: Profile) -> tuple[str, ...]:
    return "total", *_work(profile, profile), profile.limits[0][0] if profile.limits else "-"


def title(profile: Profile, *, beside_entries: bool) -> str:
    if profile.entry:
        return f"Entry point {profile.entry.name}"
    if len(profile.shares) == 1 and not beside_entries:
        return "One call"
    return f"{'Other' if beside_entries else 'All'} kernels, each counted once"


def remarks(profile: Profile) -> Iterator[str]:
    """What the figures rest on, and what they leave out."""
    if profile.limits:
        limits = ", ".join(
            f"{part:.0%} by {limit}" for limit, part in profile.limits if part >= 0.005
        )
        machines = " and ".join(profile.machines)
        yield f"Estimated for {machines}, not measured. The time is limited {limits}."
    if sizes := profile.assumed_sizes:
        yield assumed(sizes)
    if entry := profile.entry:
        yield from (f"Calls not known exactly: {doubt}." for doubt in entry.doubts)
        if not profile.calls.exact:
            yield "A kernel counts as often as it can be called or, with no bound, at least once."
        if entry.outside:
            yield f"Not counted: calls of {listed(list(entry.outside))}, which have no TIR here."
    if profile.abandoned:
        yield f"Not counted: {listed(profile.abandoned)}, which ran past the deadline."
    if inexact := [*dict.fromkeys(x.stats.name for x in profile.shares if not x.stats.exact)]:
        yield f"Not counted exactly: {listed(inexact)}."
    if guessed := [*dict.fromkeys(x.stats.name for x in profile.shares if x.estimate.assumptions)]:
        yield f"A trip count was assumed in {listed(guessed)}."


def assumed(sizes: Mapping[str, int]) -> str:
    values = ", ".join(f"{name}={size}" for name, size in sizes.items())
    return f"The estimate is for {values}; --size sets other values."

"""A profile's kernels under their machine's roofline, as SVG. Both axes are logarithmic."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape
from math import atan2, ceil, degrees, floor, log10, sqrt

from tirlint.jobs.profiles import Profile, Share
from tirlint.report.profiles import intensity, scaled
from tirlint.report.wording import printable
from tirlint.rules.wording import counted

_WIDTH, _HEIGHT = 620, 330
_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 14, 14, 40
_SMALLEST_RADIUS, _LARGEST_RADIUS = 3, 20
_NUMBERED = 5
_TICKS = 8


@dataclass(frozen=True, slots=True)
class _Axis:
    low: int  # Powers of ten.
    high: int
    start: float  # Pixels.
    end: float

    @staticmethod
    def around(values: Sequence[float], start: float, end: float) -> _Axis:
        return _Axis(floor(log10(min(values)) - 0.2), ceil(log10(max(values)) + 0.2), start, end)

    def at(self, value: float) -> float:
        part = (log10(value) - self.low) / (self.high - self.low)
        return round(self.start + part * (self.end - self.start), 1)

    @property
    def ticks(self) -> list[float]:
        step = ceil((self.high - self.low) / _TICKS)
        return [10.0**power for power in range(self.low, self.high + 1, step)]


def _place(share: Share) -> tuple[float, float]:
    return share.operations / share.bytes_moved, share.operations / share.seconds


def _grid(x: _Axis, y: _Axis) -> Iterator[str]:
    for tick in x.ticks:
        yield f'<path class="grid" d="M{x.at(tick)} {y.start}V{y.end}"/>'
        label = scaled(tick) if tick >= 1 else f"{tick:g}"
        yield f'<text class="middle" x="{x.at(tick)}" y="{y.start + 15}">{label}</text>'
    for tick in y.ticks:
        yield f'<path class="grid" d="M{x.start} {y.at(tick)}H{x.end}"/>'
        yield f'<text class="end" x="{x.start - 6}" y="{y.at(tick) + 4}">{scaled(tick)}</text>'
    across, down = (x.start + x.end) / 2, (y.start + y.end) / 2
    yield f'<text class="middle" x="{across}" y="{_HEIGHT - 6}">operations per byte</text>'
    turned = f"translate(11 {down}) rotate(-90)"
    yield f'<text class="middle" transform="{turned}">operations a second</text>'


def _roofs(x: _Axis, y: _Axis, peaks: dict[str, float], bandwidth: float) -> Iterator[str]:
    top = max(peaks.values())
    first = max(10.0**x.low, 10.0**y.low / bandwidth)
    x0, y0, x1, y1 = x.at(first), y.at(first * bandwidth), x.at(top / bandwidth), y.at(top)
    yield f'<path class="roof" d="M{x0} {y0}L{x1} {y1}H{x.end}"/>'
    middle = f"{(x0 + x1) / 2:.1f} {(y0 + y1) / 2:.1f}"
    along = f"translate({middle}) rotate({degrees(atan2(y1 - y0, x1 - x0)):.1f})"
    yield f'<text class="middle" y="-9" transform="{along}">{scaled(bandwidth, "B")}/s</text>'
    for name, peak in peaks.items():
        ridge, level = x.at(max(peak / bandwidth, first)), y.at(peak)
        if peak < top:
            yield f'<path class="roof lower" d="M{ridge} {level}H{x.end}"/>'
        yield f'<text class="end" x="{x.end - 4}" y="{level - 5}">{name}, {scaled(peak)}</text>'


def _points(x: _Axis, y: _Axis, profile: Profile, drawn: Sequence[Share]) -> Iterator[str]:
    numbered: list[tuple[float, float]] = []
    numbers = []
    for share in drawn:
        across, up = _place(share)
        cx, cy, part = x.at(across), y.at(up), share.seconds / profile.seconds
        radius = max(_LARGEST_RADIUS * sqrt(part), _SMALLEST_RADIUS)
        tip = (
            f"{profile.label(share)}: {part:.1%} of the time, {scaled(up)} operations a second, "
            f"{intensity(share.operations, share.bytes_moved)} per byte"
        )
        yield (
            f'<circle class="{share.estimate.limit}" cx="{cx}" cy="{cy}" r="{radius:.1f}">'
            f"<title>{escape(printable(tip))}</title></circle>"
        )
        rank = next((n for n, x in enumerate(profile.shares[:_NUMBERED], 1) if x is share), None)
        if rank and not any(abs(cx - u) < 9 and abs(cy - v) < 11 for u, v in numbered):
            numbered.append((cx, cy))
            numbers.append(f'<text class="rank middle" x="{cx}" y="{cy + 4}">{rank}</text>')
    yield from numbers


def roofline(profile: Profile) -> str:
    """For the machine of its slowest kernel. Empty if no kernel both computes and moves data."""
    working = [x for x in profile.shares if x.operations and x.bytes_moved and x.seconds]
    if not working:
        return ""
    machine = working[0].estimate.machine
    drawn = [share for share in working if share.estimate.machine == machine]
    peaks = {"float32": machine.peak_operations}
    if any(share.estimate.peak_operations > machine.peak_operations for share in drawn):
        peaks["tensor cores"] = machine.peak_tensor_operations
    if not machine.is_gpu:
        peaks = {
            f"{machine.cores} cores": peaks["float32"],
            "1 core": peaks["float32"] / machine.cores,
        }
    intensities, rates = zip(*map(_place, drawn), strict=True)
    ridge = max(peaks.values()) / machine.bandwidth
    x = _Axis.around([*intensities, ridge / 10, ridge * 3], _LEFT, _WIDTH - _RIGHT)
    y = _Axis.around(
        [*rates, *peaks.values(), machine.peak_operations / 10], _HEIGHT - _BOTTOM, _TOP
    )
    marks = [*_grid(x, y), *_roofs(x, y, peaks, machine.bandwidth), *_points(x, y, profile, drawn)]
    keys = "".join(
        f'<span class="key {limit}"></span>{limit}'
        for limit in dict.fromkeys(share.estimate.limit for share in drawn)
    )
    left_out = len(profile.shares) - len(drawn)
    reason = (
        "with no arithmetic"
        if len(drawn) == sum(bool(x.operations) for x in profile.shares)
        else "of another kind"
    )
    absent = f" Not drawn: {counted(left_out, 'kernel')} {reason}."
    return (
        f'<figure class="roofline"><svg role="img" aria-label="Roofline of {machine.name}" '
        f'viewBox="0 0 {_WIDTH} {_HEIGHT}">{"".join(marks)}</svg><figcaption>'
        f"Roofline of {machine.name}. Limited by:{keys}<br>Each circle is a kernel, sized by its "
        f"share of the time. Numbers are ranks.{absent * bool(left_out)}</figcaption></figure>"
    )

"""Whether two arrays of results agree, and how to say where they do not."""

from __future__ import annotations

import numpy as np

from tirlint.backends.execution import Array


def differing(want: Array, got: Array, tolerance: float = 0, *, strict: bool = False) -> Array:
    """The flat indexes that differ. NaN equals NaN, and unless `strict`, -0.0 equals 0.0.

    Each float may differ by `tolerance` times its own size.
    """
    want, got = want.ravel(), got.ravel()
    same = want == got
    if want.dtype.kind == "f":
        if strict:
            same &= np.signbit(want) == np.signbit(got)
        if tolerance:
            same |= _errors(want, got) <= tolerance
        same |= np.isnan(want) & np.isnan(got)
    return np.flatnonzero(~same)


def _errors(want: Array, got: Array) -> Array:
    """Relative to each value; NaN or infinite where either is not finite.

    A sum that cancels is far smaller than its rounding errors suggest, so no value counts as less
    than the lower quartile of the distinct magnitudes. A mask's one huge value cannot raise that.
    """
    want, got = want.astype(float), got.astype(float)
    sizes = np.unique(abs(want[np.isfinite(want) & (want != 0)]))
    floor = sizes[(sizes.size - 1) // 4] if sizes.size else 0
    with np.errstate(all="ignore"):
        return np.asarray(abs(want - got) / np.maximum(abs(want), floor))


def described(name: str, want: Array, got: Array, places: Array) -> str:
    got = got.reshape(want.shape)
    index = np.unravel_index(places[0], want.shape)
    return (
        f"`{name}{list(map(int, index))}` is {want[index]!s} in OLD and {got[index]!s} in NEW "
        f"({places.size:,} of {want.size:,} elements differ{_gap(want, got, places)})"
    )


def _gap(want: Array, got: Array, places: Array) -> str:
    """How far floats are apart, in the terms of `--tolerance`. It tells rounding from a mistake."""
    if want.dtype.kind != "f":
        return ""
    gap = _errors(want.ravel(), got.ravel())[places].max()
    return f", by up to {gap:.1e} of their size" if 0 < gap < np.inf else ""

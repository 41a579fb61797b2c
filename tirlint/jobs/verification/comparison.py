"""Whether two arrays of results agree, and how to say where they do not."""

from __future__ import annotations

import numpy as np

from tirlint.backends.execution import Array


def differing(want: Array, got: Array, tolerance: float = 0, *, strict: bool = False) -> Array:
    """The flat indexes that differ. NaN equals NaN, and unless `strict`, -0.0 equals 0.0.

    Floats may differ by `tolerance` times the largest finite value wanted.
    """
    want, got = want.ravel(), got.ravel()
    same = want == got
    if want.dtype.kind == "f":
        if strict:
            same &= np.signbit(want) == np.signbit(got)
        if tolerance:
            margin = tolerance * float(abs(want[np.isfinite(want)]).max(initial=0))
            same |= np.isclose(got.astype(float), want.astype(float), 0, margin)
        same |= np.isnan(want) & np.isnan(got)
    return np.flatnonzero(~same)


def described(name: str, want: Array, got: Array, places: Array) -> str:
    got = got.reshape(want.shape)
    index = np.unravel_index(places[0], want.shape)
    return (
        f"`{name}{list(map(int, index))}` is {want[index]!s} in OLD and {got[index]!s} in NEW "
        f"({places.size:,} of {want.size:,} elements differ{_gap(want, got)})"
    )


def _gap(want: Array, got: Array) -> str:
    """How far floats are apart, in the terms of `--tolerance`. It tells rounding from a mistake."""
    if want.dtype.kind != "f" or not (np.isfinite(want) & np.isfinite(got)).all() or not want.any():
        return ""
    gap = abs(want.astype(float) - got.astype(float)).max() / float(abs(want).max())
    return f", by up to {gap:.1e} of the largest"

"""The names that TVMScript's parser defines, as found in TVM 0.25 and 0.27."""

from __future__ import annotations

from tirlint import ir

_LANES = (1, 4, 8, 16, 32, 64)  # `T.int64x2` and its like are defined, but fail when they are used.


def has_constructor(dtype: ir.DType) -> bool:
    """Whether `T.<dtype>` works, as an annotation and as a call."""
    if dtype.is_integer:
        return dtype.bits in (8, 16, 32, 64) and dtype.lanes in _LANES
    return dtype.lanes in _LANES if dtype.kind.startswith("float") else dtype.lanes == 1

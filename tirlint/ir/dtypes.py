"""Element types."""

from __future__ import annotations

import re
from functools import cache
from typing import NamedTuple

__all__ = [
    "BOOL", "FLOAT32", "HANDLE", "INDEXES", "INT32", "INT64", "TF32", "VOID", "DType",
    "dtype_named",
]  # fmt: skip


class DType(NamedTuple):
    """`kind` is int, uint, float, bfloat, bool, handle or void, or a name such as float8_e4m3."""

    kind: str
    bits: int
    lanes: int = 1

    def __str__(self) -> str:
        sized = self.kind in ("int", "uint", "float", "bfloat")
        name = f"{self.kind}{self.bits}" if sized else self.kind
        return name if self.lanes == 1 else f"{name}x{self.lanes}"

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @property
    def is_float(self) -> bool:
        return "float" in self.kind

    @property
    @cache  # noqa: B019 - There are few types, and this takes half the time of the test.
    def is_index(self) -> bool:
        """Whether algebra is free: narrower and unsigned types wrap."""
        return self.kind == "int" and self.bits in (32, 64)

    @property
    def element(self) -> DType:
        return self.with_lanes(1)

    @property
    def bytes(self) -> int:
        return (self.bits + 7) // 8 * self.lanes

    @property
    @cache  # noqa: B019
    def limits(self) -> tuple[int, int]:
        """The least and greatest value of an integer or boolean type."""
        half = 1 << self.bits >> 1
        return (-half, half - 1) if self.kind == "int" else (0, (1 << self.bits) - 1)

    def holds(self, *values: float) -> bool:
        """Whether they are all within `limits`."""
        low, high = self.limits
        return low <= min(values) and max(values) <= high

    def wrap(self, value: int) -> int:
        """What an integer type keeps of a value."""
        low, high = self.limits
        return (value - low) % (high - low + 1) + low

    def with_lanes(self, lanes: int) -> DType:
        return self if lanes == self.lanes else DType(self.kind, self.bits, lanes)


BOOL = DType("bool", 1)
INT32 = DType("int", 32)
INT64 = DType("int", 64)
INDEXES = frozenset({INT32, INT64})
"""The types of a scalar index."""

FLOAT32 = DType("float", 32)
TF32 = DType("custom[tfloat32]", 32)  # TileLang's: a float32 that conversions round to 11 digits.
HANDLE = DType("handle", 64)
VOID = DType("void", 0)

_NAME = re.compile(
    r"(?:(u?int|b?float)(\d{1,3})(_e\dm\d[a-wyz\d]*)?|(bool|handle|void|custom\[tfloat32\]))"
    r"(?:x(\d{1,4}))?"
)


@cache
def dtype_named(name: str) -> DType | None:
    """Read a name such as `int8x16`. Returns None if it names no type."""
    match = _NAME.fullmatch(name)
    if match is None:
        return None
    kind, bits, layout, unsized, lanes = match.groups()
    if unsized:
        element = {"bool": BOOL, "handle": HANDLE, "void": VOID, TF32.kind: TF32}[unsized]
    elif (kind, bits) == ("uint", "1"):
        element = BOOL
    else:
        element = DType(kind + bits + layout if layout else kind, int(bits))
    empty = int(lanes or 1) == 0 or (kind and element.bits == 0)
    return None if empty else element.with_lanes(int(lanes or 1))

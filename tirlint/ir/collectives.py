"""What the names of TileLang's atomics, all-reduces and scans say. Each gives None for another."""

from __future__ import annotations

import re
from typing import NamedTuple

from tirlint.ir import Op

OPERATORS = {
    "add": Op.ADD, "sum": Op.ADD, "max": Op.MAX, "min": Op.MIN, "maxnan": Op.MAX, "minnan": Op.MIN,
    "or": Op.BITOR, "bitor": Op.BITOR, "bitand": Op.BITAND, "bitxor": Op.BITXOR,
}  # fmt: skip

_ATOMIC = re.compile(r"atomic_(add|max|min|or|load|store)(?:x([24]))?(_ret)?_elem_op")
_ALL_REDUCE = re.compile(
    r"tl::AllReduce<tl::([A-Za-z]+?)Op(Nan)?(?:_\w+x2)?, (\d{1,4}), (\d{1,4})(?:, (\d{1,4}))?"
    r"(?:, tl::(?:SyncThreadsBarrier|NamedBarrier<(\d{1,4})>))?"
    r"(?:, (\d{1,3}), (\d{1,9}))?>::run(_batch)?"
)
_SCAN = re.compile(
    r"tl::Cum(Sum|Max)[12]D<(\d{1,4})(?:, ([01]))?, (true|false)(?:, (\d{1,4}))?>::run"
)


class Atomic(NamedTuple):
    kind: str  # One of `OPERATORS`, "load" or "store".
    lanes: int | None
    gives_old: bool


def atomic(name: str) -> Atomic | None:
    found = _ATOMIC.fullmatch(name)
    return found and Atomic(found[1], int(found[2]) if found[2] else None, bool(found[3]))


class AllReduce(NamedTuple):
    """It combines the threads whose numbers differ in the bits from `scale` up to `threads`."""

    operator: str
    threads: int
    scale: int
    first_thread: int
    waiting: int  # How many threads its barriers wait for, or 0 for all.
    batch: int  # How many values its operand points to, or 0 if that is the value itself.
    stride: int  # Between the workspaces of a batch's values.


def all_reduce(name: str) -> AllReduce | None:
    if not (found := _ALL_REDUCE.fullmatch(name)):
        return None
    operator = (found[1] + (found[2] or "")).lower()
    threads, scale, first, waiting, batch, stride = (int(x or 0) for x in found.groups()[2:8])
    if operator not in OPERATORS:
        return None
    return AllReduce(
        operator, threads, scale, first, waiting, max(batch, 1) * bool(found[9]), stride
    )


class Scan(NamedTuple):
    operator: str
    threads: int
    axis: int | None  # None for a single line.
    reverse: bool
    first_thread: int


def scan(name: str) -> Scan | None:
    if not (found := _SCAN.fullmatch(name)):
        return None
    axis = int(found[3]) if found[3] else None
    return Scan(found[1].lower(), int(found[2]), axis, found[4] == "true", int(found[5] or 0))

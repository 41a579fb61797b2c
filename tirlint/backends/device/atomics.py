"""Atomic updates. Those that order other accesses, as a lock does, are not modelled."""

from __future__ import annotations

import re

from tirlint import ir
from tirlint.backends.device.arithmetic import COMBINERS
from tirlint.backends.device.primitives import ATOMIC
from tirlint.backends.device.sites import NOTHING, CallSite, assign, elements
from tirlint.ir import build, calls, collectives, intrinsics

_CUDA = re.compile(r"(?:cuda\.)?atomic_?(add|max|min|or)", re.IGNORECASE)
_RELAXED = 0


def update(site: CallSite) -> ir.Expr | None:
    call = site.call
    named = collectives.atomic(call.name)
    if cuda := _CUDA.fullmatch(calls.callee(call)):
        named = collectives.Atomic(cuda[1].lower(), None, gives_old=True)
    if (
        not named
        or named.kind not in COMBINERS
        or call.keywords
        or len(site.operands) not in (2, 3)
    ):
        return None
    pointer, value, *order = site.operands
    if named.gives_old and any(build.int_value(x) != _RELAXED for x in order):
        return None
    if not (at := intrinsics.address(pointer)):
        return None
    cells = elements(at, named.lanes or at.dtype.lanes)
    if value.dtype == ir.HANDLE:
        if not (source := intrinsics.address(value)):
            return None
        value = elements(source, cells.dtype.lanes)
    if value.dtype.lanes not in (1, cells.dtype.lanes):
        return None
    converted = build.cast(value, cells.dtype.with_lanes(value.dtype.lanes))
    operand = site.register(build.broadcast(converted, cells.dtype.lanes))
    old = site.register(operand)
    new = COMBINERS[named.kind](old, operand)
    site.emit(assign(old, cells), assign(cells, new), kind=ATOMIC)
    return old if named.gives_old else NOTHING

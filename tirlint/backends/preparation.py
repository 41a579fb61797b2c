"""A function as every back end runs it, with what TVM would make of its text spelled out."""

from __future__ import annotations

from functools import lru_cache

from tirlint import ir
from tirlint.backends.device.primitives import first_intrinsic
from tirlint.backends.device.spelling import with_intrinsics_spelled_out
from tirlint.backends.externs import with_calls_spelled_out
from tirlint.backends.floats import with_bfloat16_widened, with_floats_folded


@lru_cache(maxsize=16)
def prepared(function: ir.Function) -> ir.Function:
    """A function that is prepared already comes back as the same object."""
    function = with_floats_folded(with_intrinsics_spelled_out(with_calls_spelled_out(function)))
    # Code with intrinsics is for a GPU, which has bfloat16 arithmetic of its own.
    return function if first_intrinsic(function) else with_bfloat16_widened(function)

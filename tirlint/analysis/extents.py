"""Sizes for the buffers whose text prints none, taken from how far their accesses reach."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Mapping

from tirlint import ir
from tirlint.analysis.sites import Access
from tirlint.analysis.survey import Survey
from tirlint.analysis.witnesses import conditions_around
from tirlint.arith import Facts
from tirlint.ir import build
from tirlint.ir.build import ceil_div
from tirlint.ir.intrinsics import width


def inferred_shapes(
    function: ir.Function, buffers: Iterable[ir.Buffer], sizes: Mapping[ir.Var, int]
) -> dict[ir.Buffer, tuple[int, ...]]:
    """The least shape of each storage that holds every access, once symbols have these `sizes`.

    It may be too large where a guard is beyond the prover, and is vast where an index is data.
    """
    shapes: dict[ir.Buffer, tuple[int, ...]] = dict.fromkeys(buffers, ())
    facts = Facts(function.division)
    for var, size in sizes.items():
        facts = facts.with_let(var, build.const(size, var.dtype))

    found = Survey(bounds_loaded_lets=True)
    found.visit(function.body, None, (), (), facts)
    for access in found.accesses:
        buffer, storage, flat = access.buffer, access.storage, access.flat_index
        if storage not in shapes or (facts := _facts_at(access)).prove(build.FALSE).proved:
            continue
        ends = [_end(index, facts) for index in ([flat] if flat else access.node.indices)]
        ends[-1] = ceil_div(ends[-1] * width(buffer.dtype), width(storage.dtype))
        old = shapes[storage] if len(shapes[storage]) == len(ends) else [0] * len(ends)
        shapes[storage] = tuple(map(max, old, ends))
    return {buffer: shape or (1,) for buffer, shape in shapes.items()}


def _facts_at(access: Access) -> Facts:
    """With the tests of eager selects, too."""
    tests = conditions_around(access.site, access.node) or ()
    return access.facts.assuming(build.all_of(test for test in tests if test.dtype.lanes == 1))


def _end(index: ir.Expr, facts: Facts) -> int:
    """One past the greatest value. Bounds alone overshoot where a guard ties variables."""
    low, high = facts.bounds(index)

    def holds(end: int) -> bool:
        return facts.prove(build.lt(index, end)).proved

    if index.dtype.lanes > 1 or not -(2**31) < low < high < 2**31 or not holds(high):
        return max(high + 1, 0)
    return max(low + bisect_left(range(low, high), True, key=holds), 0)

"""Text that is valid, but that TVM compiles wrongly, so that tirlint must not write it."""

from __future__ import annotations

from collections.abc import Collection

from tirlint import ir
from tirlint.ir import build, trees


def offset_bounds(*roots: ir.Node) -> Collection[ir.Var]:
    """The variables in the bounds of loops that do not start from zero.

    TVM 0.25 and 0.27 shift each loop to zero, but forget to shift its variable in these bounds.
    """
    loops = (loop for loop in trees.find(ir.For, *roots) if build.int_value(loop.start) != 0)
    return trees.variables(*(end for loop in loops for end in (loop.start, loop.stop)))


def is_miscompiled(loop: ir.For) -> bool:
    return build.int_value(loop.start) != 0 and loop.var in offset_bounds(*loop.body)

"""Whether a rewrite changes which lanes of a vector loop run together."""

from __future__ import annotations

from tirlint import ir
from tirlint.analysis.dependence import independent
from tirlint.analysis.kernel import Kernel
from tirlint.ir import trees


def regrouped_lanes(old: Kernel, new: Kernel) -> ir.For | None:
    """A vector loop whose lanes may depend on each other, and would not run together as they did.

    TVM runs the lanes a statement at a time, but one after another under a test of the lane.
    """

    def grouping(kernel: Kernel, loop: ir.For) -> object:
        tests = [node.condition for node in trees.walk(loop) if isinstance(node, ir.If | ir.Select)]
        tests += [block.where for block in trees.find(ir.Block, loop) if block.where]
        by_lane = sum(loop.var in trees.variables(kernel.expand(test)) for test in tests)
        return loop.kind, trees.key(loop.start), trees.key(loop.stop), by_lane

    untouched = set(new.loops)
    for loop in old.loops:
        if loop.kind is ir.LoopKind.VECTORIZED and loop not in untouched:
            copies = {grouping(new, copy) for copy in new.loops if copy.span == loop.span}
            if copies != {grouping(old, loop)} and not independent(old, loop).proved:
                return loop
    return None

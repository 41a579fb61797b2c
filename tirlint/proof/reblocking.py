"""The claim behind giving a block other axes."""

from __future__ import annotations

from dataclasses import dataclass

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.survey import init_condition
from tirlint.arith.verdict import PROVED, Verdict, unknown
from tirlint.ir import build, trees
from tirlint.ir.expressions import between


@dataclass(frozen=True, slots=True)
class SameWork:
    """With their axes put in, both blocks run the same statements."""

    node: ir.Block

    def prove(self, old: Kernel, new: Kernel, found: trees.Replacement) -> Verdict:
        if not isinstance(found, ir.Block):
            return unknown("the block would be lost")
        facts = old.site(self.node).facts
        for axis in found.axes:
            inside = between(axis.value, axis.start, axis.stop)
            if axis not in self.node.axes and not facts.prove(build.all_of(inside)).proved:
                return unknown(f"`{axis.var.name}` may leave its range")

        def work(block: ir.Block) -> object:
            first = ir.If(init_condition(block), block.init or ())
            whole = ir.If(block.where or build.TRUE, (first, *block.body))
            return trees.key(trees.substitute(whole, {x.var: x.value for x in block.axes}))

        same = work(self.node) == work(found)
        return PROVED if same else unknown("the block would touch other cells")

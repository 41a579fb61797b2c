"""Run a row of outputs one phase at a time, where the taps depend on the phase.

    for x in range(32):                     for phase, x in T.grid(2, 16):
        ... W[k * 2 + x % 2] ...      ->        ... W[k * 2 + phase] ...

A compiler can vectorize across the outputs of one phase. Without this, a transposed convolution
with a quarter of its products can be slower than it was.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from math import lcm

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Site
from tirlint.analysis.strides import exact_stride
from tirlint.arith import Facts
from tirlint.ir import build, trees
from tirlint.ir.expressions import divisions
from tirlint.ir.loops import literal_extent
from tirlint.proof.chains import Steps
from tirlint.proof.driver import Rewrite
from tirlint.proof.reordering import KeepsOrder
from tirlint.rewrite.indexing.indexes import IndexSearch
from tirlint.transform.declined import Declined

LEAST_ROW = 4
"""The outputs of one phase from which vectors can pay."""


def _split(kernel: Kernel, site: Site) -> Rewrite:
    store = site.store
    loop = next((x for x in site.loops if exact_stride(kernel, store, x) == 1), None)
    if kernel.is_block_form or site.on_gpu or loop is None or loop.kind is not ir.LoopKind.SERIAL:
        raise Declined("no serial loop walks along the output")
    own = [x for x in divisions(loop) if loop.var in trees.variables(kernel.expand(x.left))]
    period = lcm(*(build.int_value(node.right) or 0 for node in own))
    extent = literal_extent(loop) or 0
    if period < 2 or extent < period * LEAST_ROW or build.int_value(loop.start) != 0 or loop.step:
        raise Declined("the row has no phases, or is short")
    phase, place = ir.Var("phase", loop.var.dtype), replace(loop.var)
    count = build.const(extent // period, phase.dtype)
    if extent % period:
        count = build.binary(
            kernel.function.division.value[0], build.sub(extent + period - 1, phase), period
        )
    changes: dict[ir.Node, ir.Expr] = {}
    for node in own:
        floors = node.op in ir.Division.FLOOR.value and node.dtype == loop.var.dtype
        if floors and (slope := Facts().linear(node.left).stride(loop.var)):
            # (e + c * k) // c == e // c + k, and (e + c * k) % c == e % c.
            turns = (
                slope * period // (build.int_value(node.right) or 1) * (node.op is ir.Op.FLOORDIV)
            )
            changes[node] = build.add(
                build.mul(place, turns), trees.substitute(node, {loop.var: phase})
            )

    column = build.add(build.mul(place, period), phase)

    def placed(node: ir.Node) -> ir.Node:
        return trees.clone(column) if node is loop.var else node

    row = replace(trees.transform(trees.substitute(loop, changes), placed), var=place, stop=count)
    phases = ir.For(phase, build.const(0, phase.dtype), build.const(period, phase.dtype), (row,))
    return Rewrite({loop: phases}, KeepsOrder(loop, {loop.var: column}), "")


def by_phase(steps: Steps, first: Site) -> Steps:
    """For the row around a store of the first kernel. The steps as they were, if it cannot be."""
    if first not in steps.stores:
        return steps
    try:
        split = steps.then(_split(steps.kernel, steps.stores[first]))
    except Declined:
        return steps
    while (simpler := _simplified(split, first)) is not None:
        split = simpler
    return split


def _simplified(steps: Steps, first: Site) -> Steps | None:
    """One more of the div/mods that the phase has decided is gone."""
    nest = steps.now([first])[0].loops[0]
    for cause in IndexSearch(steps.kernel, share=False).causes():
        if nest in cause.improvements[0].index.site.loops:
            with suppress(Declined):
                return steps.then(cause.rewrite())
    return None

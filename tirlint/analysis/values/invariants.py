"""The stores in a loop that one iteration does just as the last one did."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import gcd

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.loops import constant_extent
from tirlint.analysis.sites import Access, Guard, Site, same_threads
from tirlint.analysis.structure import memoized
from tirlint.analysis.values.regions import Regions
from tirlint.ir import Expr, Op, build, trees
from tirlint.ir.expressions import own_expressions
from tirlint.ir.threads import Level, is_gpu_thread, is_local, is_private_to, tag_of

Uses = dict[ir.Var | ir.Buffer, int]
"""What an expression reads, each with its *grain*: the steps for which the value stays the same.

That is `c` for a variable that only stands in `i // c`, and 1 otherwise. What never changes has
grain 0, so that `gcd` combines them.
"""


@dataclass(frozen=True, slots=True)
class Stage:
    loop: ir.For
    stores: Sequence[Access]
    grain: int  # 0 if no iteration differs. Otherwise that many in a row are alike.
    interleaved: bool  # An inner loop takes turns between it and what reads it.


class Invariants:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel, self._regions = kernel, kernel.shared(Regions)

    def stages(self) -> Iterator[Stage]:
        """The outermost loop comes first."""
        suspects: set[ir.For] = set()
        for accesses in self._kernel.storages.values():
            suspects.update(self._unused_loops([x for x in accesses if x.is_store]))
        for loop in sorted(suspects, key=lambda loop: self._kernel.site(loop).number):
            yield from self._stages_in(loop)

    def _unused_loops(self, stores: list[Access]) -> Iterator[ir.For]:
        """The loops in which, at first sight, none of the stores to one storage changes."""
        unused: dict[ir.For, bool] = {}
        for store in stores:
            site = store.site
            still = [x for x in site.distinct_loops if unused.get(x, True) and self._may_repeat(x)]
            for expr in own_expressions(site.stmt):
                still = still and [x for x in still if self._uses(expr).get(x.var) != 1]
            unused.update({loop: loop in still for loop in site.loops})
        return (loop for loop, is_unused in unused.items() if is_unused)

    @memoized
    def _may_repeat(self, loop: ir.For) -> bool:
        extent = constant_extent(self._kernel, loop)
        return tag_of(loop).level is not Level.VIRTUAL and (extent is None or extent > 1)

    @memoized
    def _uses(self, expr: Expr) -> Uses:
        found: Uses = {}
        stack: list[tuple[ir.Node, int]] = [(expr, 1)]
        while stack:
            node, grain = stack.pop()
            if type(node) is ir.Var:
                value = self._kernel.survey.transparent.get(node)
                for name, inner in ({node: 1} if value is None else self._uses(value)).items():
                    alone = value is None or type(value) is ir.Var
                    found[name] = gcd(found.get(name, 0), inner * (grain if alone else 1))
            elif type(node) is ir.Binary:
                by = build.int_value(node.right) if node.op in ir.QUOTIENTS else None
                stack += (node.left, by if by and type(node.left) is ir.Var else 1), (node.right, 1)
            elif type(node) is not ir.Const:
                below = trees.children(node)
                if type(node) is ir.Load:
                    found[node.buffer.storage] = 1
                    below += trees.layout(node.buffer) if node.buffer.base else ()
                stack += [(child, 1) for child in below]
        return found

    def _inputs(self, store: Access, region: Site, ignored: Sequence[Guard]) -> Uses:
        """All in the loop that decides whether it runs, where it stores and what."""
        site, found = store.site, Uses()
        exprs = [*own_expressions(site.stmt), *trees.layout(store.buffer)]
        exprs += [x for loop in site.loops[len(region.loops) + 1 :] for x in own_expressions(loop)]
        exprs += [x.condition for x in site.guards[len(region.guards) :] if x not in ignored]
        aliases, binders = same_threads(site), self._kernel.survey.binders
        while exprs:
            for name, grain in self._uses(exprs.pop()).items():
                if isinstance(name, ir.Var):
                    binder, value = binders.get(name, (site, None))
                    if value is not None and region.contains(binder) and name not in found:
                        exprs.append(value)
                    name = aliases.get(name, name)
                found[name] = gcd(found.get(name, 0), grain)
        return found

    def _stages_in(self, loop: ir.For) -> Iterator[Stage]:
        kernel, region = self._kernel, self._kernel.site(loop)
        if not self._regions.is_plain(region):
            return
        stores, tails = kernel.stores_in(region), self._tail_guards(region)
        inputs = {store: self._inputs(store, region, tails) for store in stores}
        grains = self._grains(loop, inputs)
        if tails and 1 not in grains.values():
            return
        for grain in sorted(set(grains.values()) - {1}):
            stage = [store for store in stores if grains[store.storage] == grain]
            if loop.thread:  # Each thread needs its own registers, and each block its own tiles.
                stage = [store for store in stage if not _is_own(kernel, store.storage, loop)]
            readers = (
                other
                for other in stores
                if grains[other.storage] != grain
                and any(store.storage in inputs[other] for store in stage)
            )
            inner = {x for store in stage for x in store.site.loops[len(region.loops) + 1 :]}
            shared = (x for other in readers for x in other.site.loops if x in inner)
            if stage:
                yield Stage(loop, stage, grain, any(map(self._may_repeat, shared)))

    def _tail_guards(self, region: Site) -> list[Guard]:
        """Those that only end the whole body early, as after a split."""
        first, *_, last = (access.site for access in self._kernel.stores_in(region) * 2)
        common = (x for x in first.guards[len(region.guards) :] if x in last.guards)
        return [
            guard
            for guard in common
            if isinstance(test := build.unhinted(guard.condition), ir.Binary)
            and test.op is Op.LT
            and self._kernel.is_static(self._kernel.expand(test))
        ]

    def _grains(self, loop: ir.For, inputs: dict[Access, Uses]) -> dict[ir.Buffer, int]:
        """For each storage that the loop writes."""
        kernel, grains = self._kernel, defaultdict[ir.Buffer, int](int)
        aligned = loop.step is None and build.int_value(loop.start) == 0 and not loop.thread
        for store, uses in inputs.items():
            own = uses.get(loop.var, 0)
            grains[store.storage] = gcd(grains[store.storage], own if aligned else min(own, 1))

        def spread() -> None:
            before = None
            while before != grains:
                before = dict(grains)
                for store, uses in inputs.items():
                    read = (grains[x] for x in before if self._passes_on(x, uses, loop))
                    grains[store.storage] = gcd(grains[store.storage], *read)

        spread()
        for storage in list(grains):
            if grains[storage] != 1 and not self._is_self_contained(storage, kernel.site(loop)):
                grains[storage] = 1
                spread()
        return grains

    def _passes_on(self, written: ir.Buffer, uses: Iterable[object], loop: ir.For) -> bool:
        """Whether a change in it shows. Threads that advance in step see one shared value."""
        if is_gpu_thread(loop) and not is_local(written):
            return False
        may_alias = self._kernel.effects.may_alias
        return any(isinstance(name, ir.Buffer) and may_alias(name, written) for name in uses)

    def _is_self_contained(self, storage: ir.Buffer, region: Site) -> bool:
        """The loads after its last store are its consumers, and have no part in that."""
        kernel = self._kernel
        accesses = [x for x in kernel.accesses_in(region) if x.storage is storage]
        end = max(at for at, access in enumerate(accesses) if access.is_store)
        return self._regions.is_self_contained(accesses[: end + 1], kernel.sites[region.number + 1])


def _is_own(kernel: Kernel, storage: ir.Buffer, loop: ir.For) -> bool:
    declared = kernel.declarations.get(storage)
    inside = declared is not None and loop in declared.loops and not is_gpu_thread(loop)
    return inside or is_private_to(storage, loop) or storage.scope.startswith(("w", "m"))

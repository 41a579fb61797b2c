"""Give a private buffer a new shape and every access to it a new index.

The claim does not care how the indexes were chosen: each load must see the very store that it
saw before, within the new bounds, and no two things that run at once may come to share a cell.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tirlint import ir
from tirlint.analysis.dependence import has_one_owner
from tirlint.analysis.gpu.fences import is_fenced
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.loops import Sharing, sharing
from tirlint.analysis.sites import Access
from tirlint.arith import sets
from tirlint.arith.verdict import PROVED, Verdict, unknown
from tirlint.ir import Expr, build, trees
from tirlint.ir.expressions import all_within, lane_of
from tirlint.ir.threads import is_block_index
from tirlint.proof.driver import Rewrite
from tirlint.proof.frame import Cover
from tirlint.transform.canonicalize import canonicalize
from tirlint.transform.declined import Declined
from tirlint.transform.reshape import Renaming, readdressed

Placement = Callable[[Access, Sequence[Expr]], Sequence[Expr]]
"""From the scalar coordinates of an old cell to those of the new."""


def relayout(
    kernel: Kernel, storage: ir.Buffer, shape: Sequence[Expr], place: Placement
) -> Rewrite:
    """Old cells are subscripts if `polyhedra.uses_subscripts`, and otherwise one flat offset."""
    names = _renamed(kernel, storage, tuple(shape))
    if any(old.dtype != storage.dtype or old.opaque_layout for old in names):
        raise Declined(f"`{storage.name}` is also viewed as another type or layout")
    changes = readdressed(kernel, storage, names, lambda access: _placed(kernel, access, place))
    if changes is None:
        raise Declined("the lanes of a vector access would not stay evenly spaced")
    for other in trees.walk(kernel.function):
        if isinstance(other, ir.Declare | ir.Pointer) and other.buffer in names:
            changes[other] = replace(other, buffer=names[other.buffer])
        elif isinstance(other, ir.Region) and other.buffer in names:
            changes[other] = _whole(names[other.buffer])
    function = canonicalize(kernel, changes)
    return Rewrite({kernel.function: function}, SameSources(storage, names[storage]), "relaid")


def _renamed(kernel: Kernel, storage: ir.Buffer, shape: tuple[Expr, ...]) -> Renaming:
    accessed = {access.buffer for access in kernel.storages[storage]}
    mentioned = (n.buffer for n in trees.walk(kernel.function) if isinstance(n, trees.BUFFER_USERS))

    def resized(buffer: ir.Buffer, base: ir.Buffer | None) -> ir.Buffer:
        sizes = shape if buffer in accessed else (build.product(shape),)
        sizes = tuple(map(trees.clone, sizes))
        return replace(buffer, shape=sizes, base=base, strides=None, offset=None)

    new = resized(storage, None)
    return {storage: new} | {view: resized(view, new) for view in mentioned if view.base is storage}


def _whole(buffer: ir.Buffer) -> ir.Region:
    sizes = buffer.shape or ()
    return ir.Region(buffer, tuple(ir.Interval(build.const(0, n.dtype), n) for n in sizes))


def _placed(kernel: Kernel, access: Access, place: Placement) -> tuple[Expr, ...] | None:
    def at(lane: int) -> Sequence[Expr]:
        indices = access.node.indices
        if access.lanes > 1:
            indices = tuple(lane_of(kernel.expand(i), build.const(lane)) for i in indices)
        if kernel.polyhedra.uses_subscripts(access.storage):
            return place(access, indices)
        flat = build.flat_index(access.buffer, indices)
        assert flat is not None
        return place(access, [flat])

    *rows, first = at(0)
    if access.lanes == 1:
        return (*rows, first)
    stride = access.facts.constant(build.sub(at(1)[-1], first))
    return None if stride is None else (*rows, build.ramp(first, stride, access.lanes))


@dataclass(frozen=True, slots=True)
class SameSources:
    """`after` takes the place of `before`. The loops and the accesses correspond one to one."""

    before: ir.Buffer
    after: ir.Buffer

    def cover(self, old: Kernel, new: Kernel) -> Cover:
        return Cover(storages=(self.before, self.after))

    def prove(self, old: Kernel, new: Kernel) -> Verdict:
        olds, news = old.storages[self.before], new.storages[self.after]
        numbered = [a.number for a in olds] == [a.number for a in news]
        if not (numbered and old.effects.is_private(self.before)):
            return unknown(f"not every access to `{self.before.name}` is known")
        for was, now in sets.with_fresh_budget(zip(olds, news, strict=True)):
            if not old.polyhedra.instances(was).is_equal(new.polyhedra.instances(now)):
                return unknown("an access would run on other iterations")
            if not is_inside(new, now):
                return unknown("an access would leave the smaller buffer")
            if not (was.is_store or _same_flow(old, was, new, now)):
                return unknown("a load would see another store")
        for loop in dict.fromkeys(loop for access in olds for loop in access.site.loops):
            if self._would_race(old, new, loop):
                return unknown(
                    f"iterations of `{loop.var.name}` that run at once would share cells"
                )
        return PROVED

    def _would_race(self, old: Kernel, new: Kernel, loop: ir.For) -> bool:
        """Whether, in one run of the loop, iterations at once put two old cells in a new one."""
        kind, was = sharing(old, self.before, loop), old.storages[self.before]
        threads = kind is Sharing.THREAD_BLOCK
        if kind is Sharing.SEQUENTIAL or (threads and is_fenced(new, self.after)):
            return False
        twins = {new.accesses[a.number]: a for a in was if threads or loop in a.site.loops}
        outer = old.site(loop).distinct_loops
        # The threads of a block drift apart across any loop, so only the block is sure to be one.
        within = [
            x
            for x in outer
            if all(x in a.site.loops for a in twins.values()) and (is_block_index(x) or not threads)
        ]
        if has_one_owner(new, twins, within, lambda a: old.polyhedra.cells(twins[a], copies=False)):
            return False
        return threads or not has_one_owner(
            new, twins, within, lambda a: old.polyhedra.at(twins[a], [loop.var])
        )


def is_inside(kernel: Kernel, access: Access) -> bool:
    polyhedra, shape = kernel.polyhedra, access.buffer.shape or ()
    cell = polyhedra.affine_access(access).cell
    sizes = shape if polyhedra.uses_subscripts(access.storage) else (build.product(shape),)
    if None in cell or not all(map(sets.is_affine, sizes)):
        return False
    at = [ir.Var("cell", ir.INT64) for _ in cell]
    bounds = all_within(at, sizes)
    touched = polyhedra.cells(access, copies=False).range()
    return bool(touched.is_subset(sets.points(at, bounds, "cell")))


def _same_flow(old: Kernel, was: Access, new: Kernel, now: Access) -> bool:
    before, after = old.polyhedra.flow(was), new.polyhedra.flow(now)
    if before is None or after is None or not before.unwritten.is_empty():
        return False
    seen = {store.number: found for store, found in after.sources}
    # Each instance sees one store, and all saw one before, so inclusion is equality.
    return all(s.number in seen and found.is_subset(seen[s.number]) for s, found in before.sources)

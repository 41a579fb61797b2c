"""Replace each rectangular copy into a scope with a call to the user's DMA routine."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from tirlint import ir
from tirlint.analysis.guards.choices import limits
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.memory.copies import Copy, copied, copy_at, nests
from tirlint.analysis.memory.transfers import RANK, Strided, Transfer, call_for, transfer_in
from tirlint.analysis.sites import Access
from tirlint.arith import Facts
from tirlint.arith.verdict import Verdict, all_proved, unknown
from tirlint.errors import TirlintError
from tirlint.ir import Expr, build, trees
from tirlint.ir.expressions import all_within, between, reads_memory
from tirlint.ir.loops import extent_of
from tirlint.proof.driver import Rewrite
from tirlint.transform.conditions import reduced
from tirlint.transform.declined import Declined


@dataclass(frozen=True, slots=True)
class Box:
    """A start and a stop along each loop of a copy, and tests that involve none of the loops."""

    starts: tuple[Expr, ...]
    stops: tuple[Expr, ...]
    tests: tuple[Expr, ...]


@dataclass(frozen=True, slots=True)
class DmaCall:
    """A call, perhaps under an `if`, whose first cell is the iteration `starts`."""

    stmt: ir.Stmt
    starts: tuple[Expr, ...]


class _NotABox(Exception):
    pass


def dma_rewrites(kernel: Kernel) -> list[Callable[[], Rewrite | Declined] | Declined]:
    return [
        partial(_offload, kernel, store, function)
        for store in kernel.accesses
        if isinstance(store.node, ir.Store) and copied(store.node.value)
        if (function := kernel.settings.dma.get(store.storage.scope))
    ]


def _offload(kernel: Kernel, store: Access, function: str) -> Rewrite | Declined:
    """Take the largest nest around the store that walks a box."""

    def declined(reason: str) -> Declined:
        return Declined(f"the copy into `{store.buffer.name}` stays: {reason}")

    if kernel.unit and not kernel.is_tvmscript:
        return declined("this dialect cannot spell the call, so run `tirlint convert` first")
    copy = copy_at(kernel, store)
    if copy is None:
        return declined("its addresses do not follow from the loops alone")
    if kernel.effects.may_alias(store.storage, copy.load.storage):
        return declined("its source may be the same memory")
    if copy.padding is not None and _bits(copy.padding) is None:
        return declined("the bits of its padding are not known")
    for nest in reversed([nest for nest in nests(kernel, copy) if 0 < len(nest.loops) <= RANK]):
        try:
            calls = tuple(_calls(kernel, nest, function))
        except _NotABox:
            continue
        sizes = " x ".join(kernel.show(extent_of(loop)) for loop in nest.loops)
        return Rewrite(
            {nest.root.stmt: tuple(call.stmt for call in calls)},
            [SameCells(nest, tuple(call.starts for call in calls))],
            f"replaced the {sizes} copy into `{store.buffer.name}` with `{function}`",
            nest.assumptions,
        )
    return declined("no serial loop around it walks a box with fixed strides")


def _bits(padding: ir.Const) -> int | None:
    """As the signed integer of the same width."""
    dtype = padding.dtype
    if dtype.is_integer:
        raw = (int(padding.value) % (1 << dtype.bits)).to_bytes(dtype.bytes, "little")
    elif dtype.kind == "float" and dtype.bits in (16, 32, 64) and padding.exact:
        try:
            raw = struct.pack({16: "<e", 32: "<f", 64: "<d"}[dtype.bits], padding.value)
        except OverflowError:
            return None
    else:
        return None
    return int.from_bytes(raw, "little", signed=True)


def _calls(kernel: Kernel, copy: Copy, function: str) -> Iterator[DmaCall]:
    """A fill of the whole tile if it reaches the padding, then a copy of the rest."""
    whole = Box(tuple(k.start for k in copy.loops), tuple(k.stop for k in copy.loops), ())
    tile = _narrowed(kernel, copy, whole, copy.guards)
    core = _narrowed(kernel, copy, tile, copy.inside)
    if copy.padding is not None:
        pairs = [
            *zip(tile.starts, core.starts, strict=True),
            *zip(core.stops, tile.stops, strict=True),
        ]
        clipped = [build.lt(first, second) for first, second in pairs if first is not second]
        clipped += map(build.negate, core.tests[len(tile.tests) :])
        edge = Box(tile.starts, tile.stops, (*tile.tests, build.any_of(clipped)))
        yield from _call(copy, edge, function, _bits(copy.padding))
    yield from _call(copy, core, function, None)


def _narrowed(kernel: Kernel, copy: Copy, box: Box, conditions: Sequence[Expr]) -> Box:
    """Each test must limit one loop of the copy, or none."""
    starts, stops, tests = list(box.starts), list(box.stops), list(box.tests)
    for test in conditions:
        used = trees.variables(test)
        moved = [at for at, loop in enumerate(copy.loops) if loop.var in used]
        if not moved and not reads_memory(test):
            tests.append(test)
            continue
        found = limits(kernel, test, copy.store.site)
        if len(moved) != 1 or len(found) != 1:
            raise _NotABox
        at, limit = moved[0], found[0]
        if (solved := limit.index.solve_for(copy.loops[at].var, limit.bound)) is None:
            raise _NotABox
        is_lower, point = solved
        if is_lower:
            starts[at] = build.maximum(starts[at], point)
        else:
            stops[at] = build.minimum(stops[at], point)
    return Box(tuple(starts), tuple(stops), tuple(tests))


def _call(copy: Copy, box: Box, function: str, bits: int | None) -> Iterator[DmaCall]:
    """Nothing, if the box is always empty."""
    facts = copy.root.facts
    filled = [build.lt(start, stop) for start, stop in zip(box.starts, box.stops, strict=True)]
    condition = build.all_of([*box.tests, *filled])
    condition = reduced(condition, facts, set(trees.walk(condition)))
    if build.int_value(condition) == 0:
        return
    inside = facts.assuming(condition)
    extents = [
        _written(build.sub(*ends), inside) for ends in zip(box.stops, box.starts, strict=True)
    ]
    target = _strided(copy, copy.store, copy.to, box, inside)
    if not _distinct(extents, target.strides, inside).proved:
        raise _NotABox
    source = _strided(copy, copy.load, copy.at, box, inside)
    transfer = Transfer(
        (*[build.const(1)] * (RANK - len(extents)), *extents),
        _padded(target),
        _padded(source) if bits is None else build.const(bits, ir.INT64),
    )
    spans = [_span(side, extents, inside) for side in (target, source)]
    stmt: ir.Stmt = call_for(transfer, function, spans)
    if not isinstance(condition, ir.Const):
        stmt = ir.If(trees.clone(_written(condition, facts)), (stmt,))
    yield DmaCall(stmt, box.starts)


def _written(expr: Expr, facts: Facts) -> Expr:
    if (tidy := facts.canonical(expr)) is None:
        raise _NotABox
    return tidy


def _strided(copy: Copy, access: Access, address: Expr, box: Box, facts: Facts) -> Strided:
    counters = [loop.var for loop in copy.loops]
    steps = (trees.substitute(address, {var: build.add(var, 1)}) for var in counters)
    strides = tuple(_written(build.sub(step, address), facts) for step in steps)
    if any(var in trees.variables(*strides) for var in counters):
        raise _NotABox
    first = trees.substitute(address, dict(zip(counters, box.starts, strict=True)))
    return Strided(access.storage, _written(first, facts), strides)


def _padded(side: Strided) -> Strided:
    unused = [build.const(0)] * (RANK - len(side.strides))
    return Strided(side.storage, side.offset, (*unused, *side.strides))


def _span(side: Strided, extents: Sequence[Expr], facts: Facts) -> Expr:
    """How many elements there are from the first cell to the furthest."""
    forwards = (build.maximum(stride, 0) for stride in side.strides)
    reach = (build.mul(build.sub(n, 1), s) for n, s in zip(extents, forwards, strict=True))
    return _written(build.add(build.total(reach), 1), facts)


def _distinct(extents: Sequence[Expr], strides: Sequence[Expr], facts: Facts) -> Verdict:
    """Each stride clears all the smaller ones, so a call may write its cells in any order."""
    pairs = [pair for pair in zip(extents, strides, strict=True) if build.int_value(pair[0]) != 1]
    reach, verdicts = build.const(0), []
    for extent, stride in sorted(pairs, key=lambda pair: facts.bounds(pair[1])[1]):
        verdicts.append(facts.prove(build.lt(reach, stride)))
        reach = build.add(reach, build.mul(build.sub(extent, 1), stride))
    return all_proved(verdicts)


@dataclass(frozen=True, slots=True)
class SameCells:
    """Read back from their arguments, the calls leave in each cell what the loops did."""

    copy: Copy
    starts: tuple[tuple[Expr, ...], ...]  # The iteration that is each call's first cell.

    @property
    def node(self) -> ir.Stmt:
        return self.copy.root.stmt

    def prove(self, old: Kernel, new: Kernel, found: trees.Replacement) -> Verdict:
        assert isinstance(found, tuple)
        if old.effects.may_alias(self.copy.store.storage, self.copy.load.storage):
            return unknown("the source may be the same memory")
        if not all_proved(self._obligations(found)).proved:
            return unknown("the calls could not be proved to cover the same cells")
        return all_proved([])

    def _read(self, stmt: ir.Stmt) -> tuple[Expr, Transfer] | None:
        """The guard and the call, if it moves the copy's own data."""
        copy, guard = self.copy, build.TRUE
        if isinstance(stmt, ir.If) and len(stmt.then) == 1 and not stmt.otherwise:
            guard, stmt = stmt.condition, stmt.then[0]
        try:
            transfer = transfer_in(stmt)
        except TirlintError:  # Its pointers do not fit its element size.
            return None
        if transfer is None or transfer.target.storage is not copy.store.storage:
            return None
        if isinstance(transfer.source, Strided):
            right = transfer.source.storage is copy.load.storage
        else:
            bits = build.int_value(transfer.source)
            right = copy.padding is not None and bits is not None and bits == _bits(copy.padding)
        return (guard, transfer) if right else None

    def _obligations(self, calls: ir.Body) -> Iterator[Verdict]:
        copy, facts = self.copy, self.copy.root.facts
        ranges = [test for k in copy.loops for test in between(k.var, k.start, k.stop)]
        stored = build.all_of([*ranges, *copy.guards])
        loaded = build.all_of([stored, *copy.inside])
        by_fill = by_copy = build.FALSE
        for stmt, starts in zip(calls, self.starts, strict=True):
            if (call := self._read(stmt)) is None or by_copy is not build.FALSE:
                yield unknown("the calls are not a fill and then a copy")
                return
            guard, transfer = call
            cell = [build.sub(k.var, start) for k, start in zip(copy.loops, starts, strict=True)]
            cell = [*[build.const(0)] * (RANK - len(cell)), *cell]
            reached = build.all_of([guard, *all_within(cell, transfer.extents)])
            here = facts.assuming(reached)
            yield from (facts.assuming(guard).prove(build.lt(0, n)) for n in transfer.extents)
            yield _distinct(transfer.extents, transfer.target.strides, facts.assuming(guard))
            yield here.equal(transfer.target.at(cell), copy.to)
            if isinstance(transfer.source, Strided):
                yield here.equal(transfer.source.at(cell), copy.at)
                yield here.prove(loaded)
                by_copy = reached
            else:
                yield here.prove(stored)
                by_fill = reached
        yield facts.assuming(loaded).prove(by_copy)
        for test in copy.inside:
            yield facts.assuming(stored).assuming(build.negate(test)).prove(by_fill)

"""The claim behind DMA: the calls leave in each cell what the loops did."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.memory.copies import Copy
from tirlint.analysis.memory.transfers import RANK, Strided, Transfer, transfer_in
from tirlint.arith import Facts
from tirlint.arith.verdict import PROVED, Verdict, all_proved, unknown
from tirlint.errors import TirlintError
from tirlint.ir import Expr, build, trees
from tirlint.ir.expressions import all_within, between
from tirlint.proof.values import require_safe
from tirlint.records import record


@record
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
        if not all_proved(self._obligations(old, found)).proved:
            return unknown("the calls could not be proved to cover the same cells")
        return PROVED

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
            right = (
                copy.padding is not None and bits is not None and bits == padding_bits(copy.padding)
            )
        return (guard, transfer) if right else None

    def _obligations(self, old: Kernel, calls: ir.Body) -> Iterator[Verdict]:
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
            require_safe(old, copy.root, facts, guard)
            require_safe(old, copy.root, facts.assuming(guard), *transfer.extents)
            cell = [build.sub(k.var, start) for k, start in zip(copy.loops, starts, strict=True)]
            cell = [*[build.const(0)] * (RANK - len(cell)), *cell]
            reached = build.all_of([guard, *all_within(cell, transfer.extents)])
            here = facts.assuming(reached)
            yield from (facts.assuming(guard).prove(build.lt(0, n)) for n in transfer.extents)
            yield has_distinct_cells(
                transfer.extents, transfer.target.strides, facts.assuming(guard)
            )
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


def padding_bits(padding: ir.Const) -> int | None:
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


def has_distinct_cells(extents: Sequence[Expr], strides: Sequence[Expr], facts: Facts) -> Verdict:
    """Each stride clears all the smaller ones, so a call may write its cells in any order."""
    pairs = [pair for pair in zip(extents, strides, strict=True) if build.int_value(pair[0]) != 1]
    reach, verdicts = build.const(0), []
    for extent, stride in sorted(pairs, key=lambda pair: facts.bounds(pair[1])[1]):
        verdicts.append(facts.prove(build.lt(reach, stride)))
        reach = build.add(reach, build.mul(build.sub(extent, 1), stride))
    return all_proved(verdicts)

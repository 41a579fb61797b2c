"""From where a proof fails to an output cell and inputs at which the two versions differ."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import partial

import numpy as np

from tirlint import ir
from tirlint.arith import sets
from tirlint.backends.execution import Array, Number, numpy_type
from tirlint.errors import TirlintError
from tirlint.ir import build
from tirlint.ir.evaluate import evaluate
from tirlint.jobs.verification.findings import Failure
from tirlint.jobs.verification.slices import Cell, Entry, Evaluation, Point, Slicer, is_nan
from tirlint.proof.equivalence import OPERATIONS, Equivalence, Proof
from tirlint.proof.equivalence.lockstep import Mismatch, traced_back
from tirlint.proof.equivalence.outputs import Output
from tirlint.proof.equivalence.terms import Unwritten
from tirlint.rules.wording import counted
from tirlint.transform.declined import Declined, require

QUICK_SLICE, LARGEST_SLICE = 30_000, 1_000_000
"""How many values a cell may depend on: while a proof may yet be found, and after that."""

_MOST_LEADS = 4
_EXACT_DIGITS = 8
_SCALAR = 1.375


class Style(StrEnum):
    WIDE = "full-range integers and floats of both signs"
    SMALL = "small positive values"


@dataclass(frozen=True, slots=True)
class Contents:
    """Inputs of any size: each value follows from its buffer's name in OLD, and its address."""

    style: Style
    planted: Mapping[tuple[str, int], Number] = field(default_factory=dict)

    def array(self, name: str, dtype: ir.DType, addresses: Array) -> Array:
        bits = addresses.astype("uint64") + np.uint64(zlib.crc32(name.encode()) << 32)
        for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # SplitMix64's.
            bits = (bits ^ bits >> np.uint64(30)) * np.uint64(multiplier)
        bits >>= np.uint64(11)
        is_wide = self.style is Style.WIDE
        if dtype.is_float:
            values = bits / 2.0**52 - 1 if is_wide else bits / 2.0**53 + 0.5
        elif is_wide or not dtype.holds(3):
            low, high = dtype.limits
            values = (bits % np.uint64(min(high - low + 1, 2**53))).astype("int64") + max(
                low, -(2**52)
            )
        else:
            values = (bits % np.uint64(3)).astype("int64") + 1
        if dtype.kind == "bfloat":
            raise TirlintError("no bfloat16 inputs are made for a counterexample")
        found: Array = values.astype(numpy_type(dtype))
        for (owner, address), value in self.planted.items():
            if owner == name:
                found[addresses == address] = value
        return found


@dataclass(frozen=True, slots=True)
class Counterexample:
    failure: Failure
    contents: Contents | None = None  # None if any inputs show it.
    needs_run: bool = False  # Whether OLD may fault on them.

    def array(self, buffer: ir.Buffer, addresses: Array) -> Array:
        """What one of OLD's buffers holds."""
        return (self.contents or Contents(Style.SMALL)).array(buffer.name, buffer.dtype, addresses)


def counterexample(equivalence: Equivalence, proof: Proof) -> Counterexample | None:
    if not (proof.fault or proof.mismatches) or equivalence.safety.old_assumes:
        return None
    found = _sought(equivalence, proof)
    return found and replace(found, needs_run=equivalence.safety.old_may_fault)


def _sought(equivalence: Equivalence, proof: Proof) -> Counterexample | None:
    if fault := proof.fault:
        sizes = {var.name: value for var, value in fault.sizes.items()}
        span = fault.node.span if fault.node else None
        return Counterexample(Failure(fault.kind, str(fault), span, None, "any inputs", sizes))
    limit = LARGEST_SLICE if proof.is_final else QUICK_SLICE
    tried: set[object] = set()
    for output, mismatch in proof.mismatches:
        search = partial(_search, equivalence, output, mismatch, limit, tried)
        if found := sets.attempt(search, OPERATIONS, optional=True):
            return found
    return None


def _search(
    equivalence: Equivalence, output: Output, mismatch: Mismatch, limit: int, tried: set[object]
) -> Counterexample | None:
    for sizes, cell in _leads(equivalence, output, mismatch):
        if (key := (output.storage, *sizes.values(), cell)) not in tried:
            tried.add(key)
            try:
                found = _Witness(equivalence, output, sizes, cell, limit).counterexample()
            except (Declined, TirlintError):  # This cell cannot be computed by itself.
                return None
            if found:
                return found
    return None


def _leads(
    equivalence: Equivalence, output: Output, mismatch: Mismatch
) -> Iterator[tuple[dict[ir.Var, int], Point]]:
    """The cells that the mismatch goes back to, and then the last and the first."""
    safety, cells = equivalence.safety, output.old.points
    ends = []
    for pairs, path in mismatch.leads[:_MOST_LEADS]:
        if (sizes := safety.small_sizes(pairs.params() & cells.params())) is not None:
            fixed = sets.points([], [build.eq(var, n) for var, n in sizes.items()]).params()
            start = traced_back(pairs.intersect_params(fixed), path).domain()
            if (cell := sets.sample(start)) is not None:
                yield sizes, cell
            ends.append((sizes, cells.intersect_params(fixed)))
    for sizes, points in ends[:1]:
        yield from ((sizes, sets.sample(x) or ()) for x in (points.lexmax(), points.lexmin()))


class _Witness:
    def __init__(
        self,
        equivalence: Equivalence,
        output: Output,
        sizes: Mapping[ir.Var, int],
        cell: Point,
        limit: int,
    ) -> None:
        self._equivalence, self._output, self._sizes, self._cell = equivalence, output, sizes, cell
        sides = equivalence.sides
        self._names = {x: same for side in sides for x, same in side.shared.items()}
        self._real = equivalence.real or any(side.reorders_floats() for side in sides)
        rows = {  # A version that leaves a storage alone addresses it as the other does.
            same: found
            for side in sides
            for storage, same in side.shared.items()
            if (found := side.program.memory.rows(storage))
        }
        layouts = {storage: rows.get(same, ()) for storage, same in self._names.items()}
        slicer, ends = Slicer(sizes, layouts), (output.old, output.new)
        self._slices = [slicer.slice(read, cell, limit) for read in ends]
        stores = (found and found[0].store for found in (slicer.source(x, cell) for x in ends))
        self._spans = [store.span if store else None for store in stores]
        self._reads = [
            {(self._name(x.storage), x.address): x.storage for x in entries if type(x) is Cell}
            for entries in self._slices
        ]
        scalars = (x for side in sides for x in side.modelled.symbols if x not in sizes)
        self._symbols: dict[ir.Var, Number] = {
            var: _SCALAR + n if var.dtype.is_float else 1
            for n, var in enumerate(dict.fromkeys(scalars))
        } | dict(sizes)

    def _name(self, storage: ir.Buffer) -> str:
        same = self._names.get(storage)
        require(isinstance(same, ir.Buffer), f"`{storage.name}` is a constant")
        assert isinstance(same, ir.Buffer)
        return same.name

    def counterexample(self) -> Counterexample | None:
        for contents in self._contents():
            try:
                old, new = (self._value(entries, contents) for entries in self._slices)
            except Declined:  # These inputs make one of them fault.
                continue
            if not isinstance(old, Unwritten) and self._differ(old, new, contents):
                return Counterexample(self._failure(old, new, contents), contents)
        return None

    def _contents(self) -> Iterator[Contents]:
        """A maximum misses a cell only if that cell stands out."""
        cautious = self._equivalence.safety.old_may_fault
        yield from map(Contents, [Style.SMALL, Style.WIDE] if cautious else Style)
        old, new = self._reads
        if unshared := sorted(old.keys() ^ new.keys()):
            dtype = (old | new)[unshared[0]].dtype
            for extreme in (-1000.0, 1000.0) if dtype.is_float else dtype.limits:
                yield Contents(Style.SMALL, {unshared[0]: extreme})

    def _value(
        self, entries: list[Entry], contents: Contents, *, noise: bool = False
    ) -> Number | Unwritten:
        known: dict[Cell, Number] = {}
        cells = [entry for entry in entries if type(entry) is Cell]
        for storage in {cell.storage for cell in cells}:
            own = [cell for cell in cells if cell.storage is storage]
            addresses = np.array([cell.address for cell in own])
            values = contents.array(self._name(storage), storage.dtype, addresses)
            known.update(zip(own, values.tolist(), strict=True))

        def load(storage: ir.Buffer, address: int) -> Number:
            if (storage, address) in known:
                return known[Cell(storage, address)]
            require(0 <= address < math.prod(self._shape(storage) or [0]), "it is out of bounds")
            return contents.array(self._name(storage), storage.dtype, np.array([address])).item()  # type: ignore[no-any-return]

        return Evaluation(load, self._symbols, real=self._real, noise=noise).value(entries)

    def _shape(self, storage: ir.Buffer) -> list[int]:
        return [evaluate(extent, self._sizes) or 0 for extent in storage.shape or ()]

    def _differ(self, old: Number, new: Number | Unwritten, contents: Contents) -> bool:
        if isinstance(new, Unwritten):
            return True
        if not (self._real and isinstance(old, float)):
            signed = self._equivalence.strict_float and repr(old) != repr(new)
            return (old != new or signed) and not (is_nan(old) and is_nan(new))
        if not math.isfinite(old - new) or abs(old - new) <= 1e-12 * abs(old):
            return False
        # Doubles round too, and so did the literals. Varying their last digits shows by how much.
        for value, entries in zip((old, new), self._slices, strict=True):
            shaken = [(self._value(entries, contents, noise=True), 1000)]
            if (nudged := list(map(_nudged, entries))) != entries:
                shaken.append((self._value(nudged, contents), 8))
            for other, margin in shaken:
                if not (isinstance(other, float) and margin * abs(value - other) < abs(old - new)):
                    return False
        return True

    def _failure(self, old: Number, new: Number | Unwritten, contents: Contents) -> Failure:
        storage = self._output.storage
        is_flat = len(self._cell) == 1
        cell = (
            self._shown(storage, *self._cell) if is_flat else f"`{storage.name}{list(self._cell)}`"
        )
        if isinstance(new, Unwritten):
            is_result = new.storage in self._names
            kind = "different-result" if is_result else "uninitialized-read"
            cause = (
                "not in NEW"
                if is_result
                else f"NEW takes it from an unwritten `{new.storage.name}`"
            )
            message = f"{cell} is written in OLD, and {cause}"
        else:
            shown = (
                float if self._real and storage.dtype.is_float else numpy_type(storage.dtype).type
            )
            kind = "different-result"
            message = f"{cell} is {shown(old)!s} in OLD and {shown(new)!s} in NEW"
        sizes = {var.name: value for var, value in self._symbols.items()}
        failure = Failure(
            kind, message, self._spans[1], self._spans[0], contents.style.value, sizes
        )
        return replace(failure, cause=self._cause())

    def _cause(self) -> str:
        old, new = self._reads
        parts = []
        for version, own, other in (("OLD", old, new), ("NEW", new, old)):
            if only := sorted(own.keys() - other.keys()):
                more = f" and {len(only) - 1:,} more" * (len(only) > 1)
                parts.append(
                    f"only {version} computes it from {self._shown(own[only[0]], only[0][1])}{more}"
                )
        return (
            "; ".join(parts) or f"both compute it from the same {counted(len(old), 'input cell')}"
        )

    def _shown(self, storage: ir.Buffer, address: int) -> str:
        shape = self._shape(storage)
        if storage.shape is None:
            return f"`{storage.name}[{address}]`"
        if storage.dtype.lanes > 1 or not storage.is_compact or not 0 <= address < math.prod(shape):
            return f"element {address:,} of `{storage.name}`"
        return f"`{storage.name}{list(map(int, np.unravel_index(address, shape)))}`"


def _nudged(entry: Entry) -> Entry:
    """A literal with many digits, moved by its last: it stands for a number that was rounded."""
    if type(entry) is not float or not math.isfinite(entry) or entry.is_integer():
        return entry
    digits = abs(entry.as_integer_ratio()[0]).bit_length()
    return entry * (1 + 2.0**-digits) if digits > _EXACT_DIGITS else entry

"""A quick look at what accesses touch, by intervals and counts, to pick those worth exact sets.

It proves nothing: a store with as many instances as its box has cells is taken to fill it. So a
fault may slip through, but every finding rests on `flows`.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from math import prod

from tirlint import ir
from tirlint.analysis.cost.counts import DEFAULT_SIZE
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Access
from tirlint.analysis.structure import memoized
from tirlint.arith.intervals import Interval, hull, interval, satisfying
from tirlint.ir import Expr, Op, build, trees
from tirlint.ir.expressions import divisions
from tirlint.ir.intrinsics import width
from tirlint.ir.loops import runs_down
from tirlint.records import record

Ranges = dict[ir.Var, Interval]

MAX_UNROLLED = 32
"""Of more accesses than this in a row, only those at the ends are screened."""


@record
class Box:
    """The range of each subscript, or of the bits where views differ, and how many are touched."""

    sides: tuple[Interval, ...]
    count: float

    @property
    def volume(self) -> int:
        return prod(high - low + 1 for low, high in self.sides)

    @property
    def is_full(self) -> bool:
        return self.count + 0.5 > self.volume

    def holds(self, other: Box) -> bool:
        pairs = zip(self.sides, other.sides, strict=True)
        return all(a[0] <= b[0] and b[1] <= a[1] for a, b in pairs)

    def meets(self, other: Box) -> bool:
        pairs = zip(self.sides, other.sides, strict=True)
        return all(a[0] <= b[1] and b[0] <= a[1] for a, b in pairs)

    def covers(self, other: Box) -> bool:
        """A padded tile is not full, and neither are the reads of it."""
        dense = (self.count + 0.5) * other.volume > other.count * self.volume
        return dense and self.holds(other)


def joined(boxes: Iterable[Box]) -> Box:
    """Of one or more. Those with the same sides count once."""
    counts = {box.sides: box.count for box in boxes}
    return Box(tuple(map(hull, zip(*counts, strict=True))), sum(counts.values()))


@record
class _Subscripts:
    """An access over loop variables alone."""

    indices: Sequence[Expr]
    variables: dict[ir.Var, None]
    tests: Sequence[Expr]
    divides: bool
    is_static: bool  # If not, data may send it anywhere in its box.
    unit: int  # What one element counts for.


class Boxes:
    """Symbols take the default size. Get it by `kernel.shared(Boxes)`."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._ranges: dict[object, Ranges] = {}

    def of(self, access: Access, held: tuple[ir.For, ...] = (), last: bool = False) -> Box | None:
        """With the `held` loops at their first iteration or their last. None if it never runs."""
        ranges = self.ranges(access.site.loops, held, last)
        written, whole = self._subscripts(access), self.whole(access.storage)
        for test in written.tests:
            ranges = ranges | _narrowed(test, ranges)
        counts = {x: high - low + 1 for x in written.variables for low, high in [_range(x, ranges)]}
        if any(count <= 0 for count in counts.values()):
            return None
        shares: dict[frozenset[ir.Var], float] = {}  # Tests of the same variables overlap.
        for test in written.tests:
            sure, possible = interval(test, ranges)
            if not possible:
                return None
            tested = frozenset(() if sure else trees.variables(test))
            if any(counts.get(x, 1) > 1 for x in tested):
                shares[tested] = min(shares.get(tested, 1), _share(test, ranges))
        count = prod(counts.values()) * access.lanes * prod(shares.values())
        if written.divides:
            count = min(count, prod(_values(index, ranges) for index in written.indices))
        sides = [interval(index, ranges) for index in written.indices]
        sides = [(low * written.unit, (high + 1) * written.unit - 1) for low, high in sides]
        if whole is not None:
            pairs = zip(sides, whole.sides, strict=True)
            sides = [(max(a[0], b[0]), min(a[1], b[1])) for a, b in pairs]
        if any(low > high for low, high in sides):
            return None
        volume = prod(high - low + 1 for low, high in sides)
        return Box(tuple(sides), min(count * written.unit, volume) if written.is_static else volume)

    def variables(self, access: Access) -> dict[ir.Var, None]:
        """Those that choose its cell."""
        return self._subscripts(access).variables

    def is_static(self, access: Access) -> bool:
        return self._subscripts(access).is_static

    @memoized
    def wraps(self, access: Access) -> bool:
        written = self._subscripts(access)
        return written.divides and any(x.op in ir.REMAINDERS for x in divisions(*written.indices))

    def is_rough(self, access: Access) -> bool:
        """Whether it wraps round or has a tail, so that some iteration may differ from the ends."""
        tails = (getattr(test, "op", None) is not Op.EQ for test in self.tests(access))
        return self.wraps(access) or any(tails)

    def tests(self, access: Access) -> Sequence[Expr]:
        return self._subscripts(access).tests

    def runs_once(self, access: Access, loop: ir.For) -> bool:
        """Whether a guard, such as that of `T.init`, seems to pick one iteration of the loop."""
        tests = self._subscripts(access).tests
        equations = (test for test in tests if type(test) is ir.Binary and test.op is Op.EQ)
        return loop.var in trees.variables(*equations)

    def ranges(
        self, loops: tuple[ir.For, ...], held: tuple[ir.For, ...] = (), last: bool = False
    ) -> Ranges:
        if not loops:
            return self._symbols
        if (key := (loops[-1], held, last)) not in self._ranges:
            loop, expand = loops[-1], self._kernel.expand
            outer = self.ranges(loops[:-1], held[:-1] if held[-1:] == (loop,) else held, last)
            start, stop = (interval(expand(end), outer) for end in (loop.start, loop.stop))
            low, high = start[0], stop[1] - 1
            if runs_down(loop):
                low, high = stop[0] + 1, start[1]
            if loop in held and low <= high:
                low = high = high if last else low
            self._ranges[key] = outer | {loop.var: (low, high)}
        return self._ranges[key]

    @cached_property
    def _symbols(self) -> Ranges:
        kernel, sizes = self._kernel, self._kernel.settings.sizes
        shapes = (size for storage in kernel.storages for size in storage.shape or ())
        used = (*kernel.symbols, *trees.variables(*shapes))
        free = (x for x in used if x not in kernel.survey.binders)
        return {x: (sizes.get(x.name, DEFAULT_SIZE),) * 2 for x in free}

    @memoized
    def _has_subscripts(self, storage: ir.Buffer) -> bool:
        first, *rest = self._kernel.storages[storage]
        rank = len(first.node.indices)
        return all(a.buffer is first.buffer and len(a.node.indices) == rank for a in rest)

    @memoized
    def whole(self, storage: ir.Buffer) -> Box | None:
        """All of the storage, if its size is known."""
        first = self._kernel.storages[storage][0]
        subscripted = self._has_subscripts(storage)
        shape = first.buffer.shape if subscripted else storage.shape
        if shape is None or (storage.open_ended and not subscripted):
            return None
        sizes = [interval(self._kernel.expand(size), self._symbols)[1] for size in shape]
        if not subscripted or len(sizes) != len(first.node.indices):
            sizes = [prod(sizes) * (1 if subscripted else width(storage.dtype))]
        if len(sizes) != len(self._subscripts(first).indices):
            return None
        return Box(tuple((0, size - 1) for size in sizes), prod(sizes))

    @memoized
    def _subscripts(self, access: Access) -> _Subscripts:
        indices, unit, expand = access.node.indices, 1, self._kernel.expand
        if not self._has_subscripts(access.storage):
            indices = (access.flat_index or ir.Var("anywhere", ir.INT64),)
            unit = width(access.buffer.dtype)
        indices = tuple(map(expand, indices))
        guards = (*access.site.guards, *access.guards)
        tests = [test for guard in guards for test in self._parts(guard.condition)]
        nodes = list(trees.walk(*indices))
        variables = {node: None for node in nodes if type(node) is ir.Var}
        is_static = not any(type(node) in (ir.Load, ir.Call) for node in nodes)
        is_static = is_static and not any(map(self._kernel.is_data, variables))
        divides = any(type(node) is ir.Binary and node.op in ir.DIVMODS for node in nodes)
        return _Subscripts(indices, variables, tests, divides, is_static, unit)

    @memoized
    def _parts(self, condition: Expr) -> list[Expr]:
        """Those that loop variables decide."""
        parts = build.conjuncts(self._kernel.expand(condition))
        return list(filter(self._kernel.is_static, parts))


def _range(var: ir.Var, ranges: Ranges) -> Interval:
    return ranges.get(var) or var.dtype.limits


def _passing(test: Expr, ranges: Ranges) -> tuple[Expr, Interval] | None:
    """What a comparison with a number tests, and the part of its range that passes."""
    if type(test) is not ir.Binary or test.op not in ir.MIRRORED:
        return None
    ways = (test.op, test.left, test.right), (ir.MIRRORED[test.op], test.right, test.left)
    for op, value, bound in ways:
        (low, high), (number, same) = interval(value, ranges), interval(bound, ranges)
        if number == same and low < high:
            return value, satisfying((low, high), op, number)
    return None


def _narrowed(test: Expr, ranges: Ranges) -> Ranges:
    if type(test) is ir.Binary and ir.Var in (type(test.left), type(test.right)):
        match _passing(test, ranges):
            case ir.Var() as var, (low, high) if low <= high:
                return {var: (low, high)}
    return {}


def _values(index: Expr, ranges: Ranges) -> int:
    """At most how many it takes, term by term."""
    match index:
        case ir.Binary(Op.ADD | Op.SUB | Op.MUL, left, right):
            return _values(left, ranges) * _values(right, ranges)
        case ir.Ramp(base):
            return _values(base, ranges) * index.dtype.lanes
    low, high = interval(index, ranges)
    return high - low + 1


def _share(test: Expr, ranges: Ranges) -> float:
    """Of the points at which an undecided test holds, if it is a comparison. Else none."""
    if (found := _passing(test, ranges)) is None:
        return 0
    (low, high), (least, most) = interval(found[0], ranges), found[1]
    return (most - least + 1) / (high - low + 1)

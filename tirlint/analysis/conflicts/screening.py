"""Clears, without isl, the pairs of accesses in which the cell tells whose it is.

If two workers touch one cell, their indexes are equal. An index is a sum of digits, so each digit
that no others can make up for is equal too; and a number is equal if all its digits are. Where
that reaches every axis of the fork, the two workers are one.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import product
from math import gcd
from typing import TypeAlias

from tirlint import ir
from tirlint.analysis.conflicts.forks import Axis, Fork, axis_of
from tirlint.analysis.conflicts.rows import recovered_subscripts
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Access, Site
from tirlint.analysis.structure import memoized
from tirlint.arith.intervals import Interval, hull, of_operator
from tirlint.arith.progressions import Progression, meeting
from tirlint.ir import Expr, Op, build
from tirlint.ir.expressions import LANE, lane_of
from tirlint.ir.intrinsics import width
from tirlint.records import entity


@entity
class _Atom:
    """A variable; or a function of `operands`; or, with neither, a value that is not followed."""

    bounds: Interval
    operands: tuple[_Sum, ...] = ()
    op: Op | None = None
    digit: tuple[int, int] | None = None  # `(low, high)` is `operand % high // low`; 0 is no `%`.
    let: Site | None = None  # Where data is given this name.
    is_symbol: bool = False


_Terms: TypeAlias = frozenset[tuple[_Atom, int]]
_Sum: TypeAlias = tuple[_Terms, int]
_Equation: TypeAlias = tuple[_Terms, _Terms, int, int]
"""The first worker's terms plus a constant are the second's, up to multiples of a modulus or 0."""

_Limits: TypeAlias = frozenset[tuple[_Atom, int]]
"""The greatest value that the guards allow each of these atoms."""
_Cell: TypeAlias = tuple[tuple[_Sum, ...], _Limits]

_NO_TERMS: _Terms = frozenset()
_NO_LIMITS: _Limits = frozenset()
_ANY = 1 << 200  # More than any product of indexes.


def _bounds(value: _Sum) -> Interval:
    ends = [sorted(end * scale for end in atom.bounds) for atom, scale in value[0]]
    return value[1] + sum(low for low, _ in ends), value[1] + sum(high for _, high in ends)


def _plus(first: _Sum, second: _Sum, factor: int) -> _Sum:
    terms = dict(first[0])
    for atom, scale in second[0]:
        terms[atom] = terms.get(atom, 0) + scale * factor
    return frozenset(term for term in terms.items() if term[1]), first[1] + second[1] * factor


def _alone(atom: _Atom) -> _Sum:
    low, high = atom.bounds
    return (_NO_TERMS, low) if low == high else (frozenset({(atom, 1)}), 0)


def _undivided(value: _Sum) -> _Sum:
    """It is negative where the sum is: `a + x // d < 0` is `a * d + x < 0`."""
    for atom, scale in value[0]:
        if scale == 1 and atom.digit and not atom.digit[1]:
            rest = value[0] - {(atom, 1)}, value[1]
            return _undivided(_plus(atom.operands[0], rest, atom.digit[0]))
    return value


def _gathered(index: _Sum, part: _Terms, whole: _Atom) -> _Sum:
    """With a multiple of `whole` in place of that multiple of its terms, if it has them."""
    atom, scale = next(iter(part))
    factor = dict(index[0]).get(atom, 0) // scale
    if not factor or not index[0] >= {(atom, scale * factor) for atom, scale in part}:
        return index
    return _plus(_plus(index, (part, 0), -factor), (frozenset({(whole, 1)}), 0), factor)


def _meeting(cells: Sequence[_Cell]) -> list[list[int]]:
    """For each cell, those that may be the same, by the coordinate that differs most."""
    columns = zip(*(indexes for indexes, _ in cells), strict=True)
    column = max(columns, key=lambda sums: len({constant for _, constant in sums}))
    return meeting([Progression(*_bounds(x), gcd(*(by for _, by in x[0])), x[1]) for x in column])


class Screen:
    """Get it by `kernel.shared(Screen)`."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._atoms: dict[object, _Atom] = {}

    def suspects(
        self, fork: Fork, accesses: Sequence[Access], *, in_range: bool = False
    ) -> list[tuple[Access, Access]]:
        """Each store with each access that another worker may make to its cell, in one storage.

        With `in_range`, different subscripts are taken for different cells without a proof, and
        symbolic strides are left to a kernel with numbers for them.
        """
        first = accesses[0]
        rank = len(first.node.indices)
        by_subscripts = rank > 1 and (
            all(a.buffer is first.buffer and len(a.node.indices) == rank for a in accesses)
            and (in_range or self._kernel.polyhedra.uses_subscripts(first.storage))
        )
        cells = [*map(self._subscripts if by_subscripts else self._flat, accesses)]
        atoms = (atom for cell in cells for terms, _ in cell for atom, _ in terms)
        if not in_range and any(atom.op is Op.MUL for atom in atoms):
            rows = recovered_subscripts(self._kernel, accesses, self._lane)
            cells = [tuple(map(self._sum, cell)) for cell in rows] if rows else cells
        plain = {access: (cell, _NO_LIMITS) for access, cell in zip(accesses, cells, strict=True)}
        doubts = list(self._doubts(fork, plain))
        if doubts and any(access.site.guards for access in accesses):
            guarded = {access: self._with_tails(access, plain[access][0]) for access in accesses}
            left = set(self._doubts(fork, guarded))
            doubts = [pair for pair in doubts if pair in left]
        return doubts

    def may_overlap(self, first: Access, second: Access) -> bool:
        """Whether the ranges of their flat indexes do, whoever makes them."""
        (low, high), (least, most) = (_bounds(self._flat(x)[0]) for x in (first, second))
        return low <= most and least <= high

    def _doubts(self, fork: Fork, cells: Mapping[Access, _Cell]) -> Iterator[tuple[Access, Access]]:
        alike: dict[_Cell, list[Access]] = defaultdict(list)
        for access, cell in cells.items():
            alike[cell].append(access)
        held, axes = ({*map(self._axis, axes)} for axes in (fork.held, fork.axes))

        @cache
        def is_clear(same: tuple[_Equation, ...], *limits: _Limits) -> bool:
            return _Deduction(held, fork, *map(dict, limits)).reaches(axes, same)

        groups = list(alike.items())
        for ((here, mine), group), near in zip(groups, _meeting([*alike]), strict=True):
            stores = [access for access in group if access.is_store]
            for (there, theirs), others in map(groups.__getitem__, near if stores else ()):
                same = tuple((a, b, m - n, 0) for (a, m), (b, n) in zip(here, there, strict=True))
                if not is_clear(same, mine, theirs):
                    yield from product(stores, others)

    def _with_tails(self, access: Access, cell: tuple[_Sum, ...]) -> _Cell:
        """Where a guard such as `i * 8 + j < 49` bounds some terms, they become one digit."""
        limits: dict[_Atom, int] = {}
        for test in (x for guard in access.site.guards for x in build.conjuncts(guard.condition)):
            if not (isinstance(test, ir.Binary) and test.op in (Op.LT, Op.LE)):
                continue
            if not test.left.dtype.is_index or test.left.dtype.lanes > 1:
                continue
            excess = _plus(self._sum(test.left), self._sum(test.right), -1)
            terms, constant = _undivided((excess[0], excess[1] - (test.op is Op.LE)))
            if unit := gcd(*(scale for _, scale in terms)):
                part = frozenset((atom, scale // unit) for atom, scale in terms), 0
                whole = self._atom(part, _Atom(_bounds(part), (part,), digit=(1, 0)))
                limits[whole] = min((-constant - 1) // unit, limits.get(whole, _ANY))
                cell = tuple(_gathered(index, part[0], whole) for index in cell)
        return cell, frozenset(limits.items())

    # Indexes as sums

    @memoized
    def _subscripts(self, access: Access) -> tuple[_Sum, ...]:
        return tuple(self._index(index, access.lanes) for index in access.node.indices)

    @memoized
    def _flat(self, access: Access) -> tuple[_Sum, ...]:
        if (index := access.flat_index) is None:
            return (_alone(_Atom(ir.INT64.limits)),)
        parts = width(access.buffer.dtype) // self._cell_bits(access.storage)
        part = _alone(self._atom(("part", parts), _Atom((0, parts - 1))))
        return (_plus(part, self._index(index, access.lanes), parts),)

    @memoized
    def _cell_bits(self, storage: ir.Buffer) -> int:
        return self._kernel.polyhedra.cell_bits(storage)

    def _index(self, index: Expr, lanes: int) -> _Sum:
        if index.dtype.lanes > 1:
            index = lane_of(self._kernel.expand(index), self._lane(lanes))
        return self._sum(index)

    @memoized
    def _lane(self, lanes: int) -> ir.Var:
        lane = ir.Var(LANE.name, LANE.dtype)
        self._atoms[lane] = _Atom((0, lanes - 1))
        return lane

    def _atom(self, key: object, new: _Atom) -> _Atom:
        return self._atoms.setdefault(key, new)

    def _sum(self, expr: Expr) -> _Sum:
        if type(expr) is ir.Var:
            return self._variable(expr)
        if type(expr) is ir.Binary and expr.dtype.is_index:
            return self._binary(expr.op, self._sum(expr.left), self._sum(expr.right), expr)
        match expr:
            case ir.Const(int(value)):
                return _NO_TERMS, value
            case ir.Cast(value, dtype) if dtype.is_index and value.dtype.is_index:
                inner = self._sum(value)
                if dtype.bits >= value.dtype.bits or dtype.holds(*_bounds(inner)):
                    return inner
        return _alone(_Atom(expr.dtype.limits if expr.dtype.is_integer else ir.INT64.limits))

    @memoized
    def _variable(self, var: ir.Var) -> _Sum:
        survey = self._kernel.survey
        if var in self._atoms:
            return _alone(self._atoms[var])
        if var in survey.transparent:
            return self._sum(survey.transparent[var])
        site, value = survey.binders.get(var, (None, None))
        if site and value is None and isinstance(site.stmt, ir.For):
            return _alone(self._axis(axis_of(site.stmt)))
        return _alone(_Atom(var.dtype.limits, let=site, is_symbol=site is None))

    @memoized
    def _axis(self, axis: Axis) -> _Atom:
        """Loops that never hold each other can share an atom, so that like nests look alike."""
        bounds = self._kernel.rough_bounds
        if isinstance(axis, str):
            return _Atom(hull([bounds(x.var) for x in self._kernel.loops if x.thread == axis]))
        own = bounds(axis.var)
        rank = sum(bounds(outer.var) == own for outer in self._kernel.site(axis).loops)
        return self._atom((own, rank), _Atom(own))

    def _binary(self, op: Op, left: _Sum, right: _Sum, expr: Expr) -> _Sum:
        by = None if right[0] else right[1]
        if op in (Op.ADD, Op.SUB):
            return _plus(left, right, 1 if op is Op.ADD else -1)
        if op is Op.MUL and not left[0]:
            left, by = right, left[1]
        if by is not None:
            if op is Op.MUL:
                return _plus((_NO_TERMS, 0), left, by)
            if op is Op.SHR and 0 <= by < expr.dtype.bits:
                op, by = Op.FLOORDIV, 1 << by
            elif op is Op.BITAND and by >= 0 and by & (by + 1) == 0:
                op, by = Op.FLOORMOD, by + 1
            floors = op not in ir.Division.TRUNCATING.value or _bounds(left)[0] >= 0
            if op in ir.DIVMODS and by > 0 and floors:
                return self._digit(left, *((by, 0) if op in ir.QUOTIENTS else (1, by)))
        bounds = None if op in (Op.SHL, Op.SHR) else of_operator(op, _bounds(left), _bounds(right))
        new = _Atom(bounds or expr.dtype.limits, (left, right), op)
        return _alone(self._atom((op, left, right, expr.dtype), new))

    def _digit(self, value: _Sum, low: int, high: int) -> _Sum:
        match list(value[0]), value[1]:
            case [(_Atom(operands=(whole,), digit=(below, above)), 1)], 0:
                if above % (below * (high or low)) == 0:  # A digit of a digit is one of the whole.
                    value, low, high = whole, below * low, below * high or above
        least, most = _bounds(value)
        if high and not 0 <= least <= most < high:
            least, most = 0, high - 1
        elif low == 1:
            return value
        new = _Atom((least // low, most // low), (value,), digit=(low, high))
        return _alone(self._atom((value, low, high), new))


class _Deduction:
    """The atoms that have one value for two workers."""

    def __init__(self, held: Iterable[_Atom], fork: Fork, *limits: dict[_Atom, int]) -> None:
        self._equal, self._fork, self._limits = set(held), fork, limits
        self._sums: set[_Sum] = set()
        self._digits: dict[_Sum, list[tuple[int, int]]] = defaultdict(list)

    def reaches(self, axes: set[_Atom], given: Sequence[_Equation]) -> bool:
        """Whether the equations have no solution in which the two differ on one of the axes."""
        equations, known = dict.fromkeys(given), -1
        while known < (known := len(self._equal) + len(equations)):
            if not all(map(self._learn, equations)) or axes <= self._equal:
                return True
            for value, modulus in list(self._congruences()):
                equations[value[0], value[0], 0, modulus] = None
                self._sums.update([] if modulus else [value])
        return False

    def _is_equal(self, atom: _Atom) -> bool:
        if atom in self._equal or atom.is_symbol or (atom.let and self._fork.follows(atom.let)):
            return True
        if atom.digit and self._is_covered(atom.operands[0], *atom.digit):
            return True
        return bool(atom.operands) and all(map(self._is_equal_sum, atom.operands))

    def _is_covered(self, value: _Sum, low: int, high: int) -> bool:
        reach = self._reach(value, low)
        return reach == 0 or (high > 0 and reach % high == 0)

    def _reach(self, value: _Sum, start: int) -> int:
        """The greatest `m` for which `value % m // start` is equal; 0 if that needs no `%`."""
        reach = start
        for low, high in sorted(self._digits[value]):
            if reach and reach % low == 0 and high % reach == 0:
                reach = high
        return reach

    def _is_equal_sum(self, value: _Sum) -> bool:
        return value in self._sums or all(self._is_equal(atom) for atom, _ in value[0])

    def _ends(self, atom: _Atom, worker: int) -> Interval:
        low, high = atom.bounds
        return low, max(low, min(high, self._limits[worker].get(atom, high)))

    def _learn(self, equation: _Equation) -> bool:
        """False if it cannot hold."""
        here, there, constant, modulus = equation
        parts: list[tuple[int, int, int, _Atom | None]] = []  # Scale, least and most difference.
        for atom, scale in here & there:
            if not self._is_equal(atom):
                (least, mine), (_, theirs) = self._ends(atom, 0), self._ends(atom, 1)
                low, high = sorted(((least - theirs) * scale, (mine - least) * scale))
                parts.append((abs(scale), low, high, atom))
        for worker, (terms, sign) in enumerate(((here - there, 1), (there - here, -1))):
            for atom, scale in terms:
                low, high = sorted(end * scale * sign for end in self._ends(atom, worker))
                parts.append((abs(scale), low, high, None))
        if modulus:
            parts.append((modulus, -_ANY, _ANY, None))
        parts.sort(key=lambda part: part[:3])
        low = high = constant
        for place, (scale, least, most, shared) in enumerate(parts):
            step = gcd(*(part[0] for part in parts[place + 1 :]))
            if not _has_multiple(low, high, gcd(step, scale)):
                return False
            up = most > 0 and _has_multiple(low + scale, high + most, step)
            down = least < 0 and _has_multiple(low + least, high - scale, step)
            if shared and not (up or down):
                self._equal.add(shared)
                if shared.digit:
                    self._digits[shared.operands[0]].append(shared.digit)
            else:
                low, high = low + least, high + most
        return low <= 0 <= high

    def _congruences(self) -> Iterator[tuple[_Sum, int]]:
        """The sums inside equal atoms, each with the modulus by which it must be equal too."""
        halves = defaultdict(set)
        for atom in self._equal:
            if atom.op in ir.DIVMODS and self._is_equal_sum(atom.operands[1]):
                halves[atom.operands].add(atom.op)
            elif atom.op is Op.BITXOR and any(map(self._is_equal_sum, atom.operands)):
                yield from ((operand, 0) for operand in atom.operands)
        for (value, _), ops in halves.items():
            if any(ops.issuperset(division.value) for division in ir.Division):
                yield value, 0
        for value in list(self._digits):
            modulus, (least, most) = self._reach(value, 1), _bounds(value)
            if modulus != 1:
                yield value, modulus if modulus <= most - least else 0


def _has_multiple(low: int, high: int, step: int) -> bool:
    return high // step * step >= low if step else low <= 0 <= high

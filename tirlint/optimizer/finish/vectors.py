"""Vectorized loops become vector statements, which touch no cell that the loop did not."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

from tirlint import ir
from tirlint.arith import Facts
from tirlint.ir import Body, Expr, LoopKind, Op, build, trees
from tirlint.ir.evaluate import MAY_TRAP
from tirlint.ir.expressions import operands
from tirlint.optimizer import indexes
from tirlint.optimizer.finish.bit_fields import converted
from tirlint.optimizer.finish.loops import unrolled
from tirlint.optimizer.finish.vector_math import approximated
from tirlint.optimizer.staging import floor_power_of_two

TAIL_LANES = 4

_INSTRUCTIONS = frozenset({
    "abs", "bitwise_not", "ceil", "fabs", "floor", "fma", "reinterpret", "rsqrt", "sqrt", "trunc",
})  # fmt: skip
"""Any other function is called lane by lane, unless fast math has a formula for it."""


def vectorized(body: Body, facts: Facts, *, fast_math: bool) -> Body:
    def changed(stmt: ir.Stmt) -> Body:
        if type(stmt) is not ir.For:
            return (trees.with_bodies(stmt, partial(vectorized, facts=facts, fast_math=fast_math)),)
        if stmt.kind is LoopKind.VECTORIZED:
            return _vector_loop(stmt, facts, fast_math)
        if stmt.kind is LoopKind.UNROLLED and _decides_lanes(stmt):
            return vectorized(unrolled(stmt, facts), facts, fast_math=fast_math)
        inside = facts.with_range(stmt.var, stmt.start, stmt.stop)
        return (replace(stmt, body=vectorized(stmt.body, inside, fast_math=fast_math)),)

    return tuple(new for stmt in body for new in changed(stmt))


def _decides_lanes(loop: ir.For) -> bool:
    """Whether unrolling it shows which lanes of a vector inside it are in use."""
    inner = list(trees.find(ir.For, loop))
    lanes = {x.var for x in inner if x.kind is LoopKind.VECTORIZED}
    unrolled = {x.var for x in inner if x.kind is LoopKind.UNROLLED}
    tests = (trees.variables(test).keys() for test in indexes.comparisons_in(loop))
    stops = (trees.variables(x.stop).keys() for x in inner if x.var in lanes)
    return any(
        loop.var in x and x <= lanes | unrolled for x in (*(x for x in tests if x & lanes), *stops)
    )


def _vector_loop(loop: ir.For, facts: Facts, fast_math: bool) -> Body:
    start, stop = build.int_value(loop.start), build.int_value(loop.stop)
    serial = (replace(loop, kind=LoopKind.SERIAL),)
    match loop.body:
        case (ir.If(condition, then, ()),) if loop.var not in trees.variables(condition):
            return build.guarded(
                condition, _vector_loop(replace(loop, body=then), facts, fast_math)
            )
        case (ir.Store() as store,) if start is not None and stop is not None:
            return tuple(
                x
                for at, n in _pieces(start, stop)
                for x in _Lanes(loop.var, at, n, fast_math).stored(store)
            )
        case (ir.Store(),) if start is not None:
            most = facts.bounds(loop.stop)[1]
            whole = _vector_loop(replace(loop, stop=build.const(most)), facts, fast_math)
            tail = _tail(loop, fast_math) if most > 2 * TAIL_LANES and start == 0 else serial
            return (ir.If(indexes.normal(build.le(most, loop.stop)), whole, tail),)
    return serial


def _tail(loop: ir.For, fast_math: bool) -> Body:
    """For a length that is known only at run time: short vectors, and then single lanes."""
    (store,), part = loop.body, ir.Var("part", loop.var.dtype)
    assert isinstance(store, ir.Store)
    parts = build.floordiv(loop.stop, TAIL_LANES)
    moved = trees.substitute(store, {loop.var: build.add(build.mul(part, TAIL_LANES), loop.var)})
    short = _Lanes(loop.var, 0, TAIL_LANES, fast_math).stored(moved)
    done = build.mul(build.maximum(parts, 0), TAIL_LANES)
    return ir.For(part, loop.start, parts, short), replace(loop, start=done, kind=LoopKind.SERIAL)


def _pieces(start: int, stop: int) -> Iterator[tuple[int, int]]:
    """The first lane and the length of each, in powers of two."""
    while start < stop:
        yield start, (lanes := floor_power_of_two(stop - start))
        start += lanes


@dataclass(frozen=True, slots=True)
class _Lanes:
    """Expressions at `var = first`, `first + 1` and so on."""

    var: ir.Var
    first: int
    count: int
    fast_math: bool

    def stored(self, store: ir.Store) -> Body:
        cell, value = build.load(store.buffer, store.indices), self.vector(store.value)
        if (step := self._stride(cell)) or self.count == 1:
            return (ir.Store(store.buffer, self._run(cell, step or 1).indices, value),)
        held = ir.Var("lanes", value.dtype)
        stores = (
            ir.Store(store.buffer, self._at(cell, at).indices, _shuffle([held], [at]))  # type: ignore[union-attr]
            for at in range(self.count)
        )
        return ir.Let(held, value), *stores

    def vector(self, expr: Expr) -> Expr:
        if self.count == 1 or self.var not in trees.variables(expr):
            return build.broadcast(self._at(expr, 0), self.count)
        if (
            indexes.is_index(expr)
            and expr.dtype != ir.BOOL
            and (step := indexes.stride(expr, self.var))
        ):
            return build.ramp(self._at(expr, 0), step, self.count)
        match expr := converted(expr) or expr:
            case ir.Load():
                return self._loaded(expr)
            case ir.Select(condition, then, otherwise) if self.var not in trees.variables(
                condition
            ):
                arms = self.vector(then), self.vector(otherwise)
                return ir.Select(self._at(condition, 0), *arms, arms[0].dtype, expr.lazy)
            case ir.Select(condition) if indexes.is_index(condition) and _may_fault(expr):
                return self._in_segments(expr)
            case ir.Select(_, then, otherwise, lazy=True) if _may_fault(then, otherwise):
                return self._one_by_one(expr)
            case ir.Binary(Op.AND | Op.OR, _, right) if _may_fault(right):
                return self._one_by_one(expr)
            case ir.Call(name) if name not in _INSTRUCTIONS and not (
                self.fast_math and approximated(expr)
            ):
                return self._one_by_one(expr)
        wide = trees.with_children(expr, map(self.vector, operands(expr)))
        wide = replace(wide, dtype=expr.dtype.with_lanes(self.count))
        return replace(wide, lazy=False) if type(wide) is ir.Select else wide

    def _at(self, expr: Expr, lane: int) -> Expr:
        return indexes.simplified(
            indexes.substituted(expr, {self.var: build.const(self.first + lane)})
        )

    def _one_by_one(self, expr: Expr) -> Expr:
        return _shuffle([self._at(expr, lane) for lane in range(self.count)], range(self.count))

    def _stride(self, cell: ir.Load) -> int | None:
        *rows, last = cell.indices
        is_plain = last.dtype.is_index and self.var not in trees.variables(*rows)
        return indexes.stride(last, self.var) if is_plain else None

    def _run(self, cell: ir.Load, step: int, offset: int = 0) -> ir.Load:
        first = self._at(cell, 0)
        assert isinstance(first, ir.Load)
        *rows, last = first.indices
        last = indexes.simplified(build.add(last, offset))
        return build.load(
            cell.buffer, [*rows, build.ramp(last, step, self.count) if self.count > 1 else last]
        )

    def _loaded(self, load: ir.Load) -> Expr:
        """Where the lanes lie close together, dense loads and a shuffle are quicker."""
        count, step = self.count, self._stride(load)
        if step == 2:  # The second load ends at the last lane's cell, not past it.
            halves = self._run(load, 1), self._run(load, 1, count - 1)
            return _shuffle(halves, [2 * at + (2 * at >= count) for at in range(count)])
        if step == -1:
            return _shuffle([self._run(load, 1, 1 - count)], range(count)[::-1])
        # TVM's analysis of regions fails on a vector of subscripts that is no ramp.
        return self._run(load, step) if step else self._shared(load) or self._one_by_one(load)

    def _shared(self, load: ir.Load) -> Expr | None:
        """Lanes that share the cells of one run, as those of `lane // 4` do."""
        *rows, last = load.indices
        if self.var in trees.variables(*rows) or not indexes.is_index(last):
            return None
        places = [self._at(last, lane) for lane in range(self.count)]
        offsets = [Facts().constant(build.sub(place, places[0])) for place in places]
        known = [offset for offset in offsets if offset is not None]
        cells = len(set(offsets))
        if set(offsets) != set(range(cells)) or cells.bit_count() > 1:
            return None
        run = replace(self, count=cells)._run(load, 1)
        if cells == 1:
            return build.broadcast(run, self.count)
        return _shuffle([run] * (self.count // cells), known)  # TVM's shuffle cannot add lanes.

    def _in_segments(self, select: ir.Select) -> Expr:
        """Each run of lanes with one condition is at most two vectors, which may overlap."""
        vectors, chosen = list[Expr](), list[int]()
        conditions = {self.first + at: self._at(select.condition, at) for at in range(self.count)}
        for _, run in groupby(conditions, lambda lane: trees.key(conditions[lane])):
            first, *rest = run
            length = len(rest) + 1
            arm = build.select(conditions[first], select.then, select.otherwise)
            count, taken = floor_power_of_two(length), sum(x.dtype.lanes for x in vectors)
            starts = dict.fromkeys((first, first + length - count))
            vectors += (replace(self, first=start, count=count).vector(arm) for start in starts)
            chosen += (taken + at + (at >= count) * (2 * count - length) for at in range(length))
        return _shuffle(vectors, chosen)


def _shuffle(vectors: Sequence[Expr], lanes: Iterable[int]) -> Expr:
    chosen = tuple(lanes)
    if len(vectors) == 1 and chosen == tuple(range(vectors[0].dtype.lanes)):
        return vectors[0]
    return ir.Shuffle(tuple(vectors), chosen, vectors[0].dtype.with_lanes(len(chosen)))


def _may_fault(*exprs: Expr) -> bool:
    traps = (x.op in MAY_TRAP and x.dtype.is_integer for x in trees.find(ir.Binary, *exprs))
    return bool(trees.accesses(*exprs)) or any(traps)

"""The terms of one function, made from its statements and its exact dataflow."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

from tirlint import ir
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sites import Access, Site
from tirlint.analysis.structure import memoized
from tirlint.arith import sets
from tirlint.ir import Expr, Op, build, calls, expressions, trees
from tirlint.ir.evaluate import MAY_TRAP
from tirlint.ir.expressions import doubtful_divisions, lane_of, reads_memory
from tirlint.proof.equivalence import terms
from tirlint.proof.equivalence.constants import Folding, literal
from tirlint.proof.equivalence.memory import (
    ELEMENT,
    Memory,
    Place,
    depends_on_data,
)
from tirlint.proof.equivalence.precision import Precision
from tirlint.proof.equivalence.terms import Apply, Choice, Index, Number, Read, Source, Term
from tirlint.transform.declined import Declined, require

_MIRRORED = {Op.GT: Op.LT, Op.GE: Op.LE}


@dataclass(frozen=True, eq=False)
class _Context:
    """A place in a statement, with the conditions on data that must hold for it to be reached."""

    place: Place
    guards: tuple[tuple[Term, bool], ...] = ()

    def where(self, condition: Expr) -> _Context:
        return _Context(self.place.where(condition), self.guards)

    def under(self, condition: Term, holds: bool) -> _Context:
        return _Context(self.place, (*self.guards, (condition, holds)))


class Program:
    """Use it inside `sets.attempt`. What has no term raises `Declined`."""

    def __init__(
        self,
        kernel: Kernel,
        identities: Mapping[ir.Buffer, Hashable],
        folding: Folding | None = None,
        precision: Precision | None = None,
    ) -> None:
        """`identities` has each storage that the caller fills."""
        self.kernel, self._identities, self._folding = kernel, identities, folding
        self._precision = precision
        self.memory = Memory(kernel)
        self._hazards: list[Apply] = []

    def final(self, storage: ir.Buffer, cells: sets.Map) -> list[Source]:
        """Cell -> what the function leaves there, if it writes it. `cells` is from addresses."""
        stores = self.memory.last_stores(storage, cells)
        found = self._sources(stores, sets.Map.empty(cells.get_space()), storage)
        if precision := self._precision:
            dtype = storage.dtype.element
            return [x._replace(term=precision.unrounded(x.term, dtype)) for x in found]
        return found

    @cached_property
    def hazards(self) -> list[Apply]:
        """Every operation that may fault, for all that isl can tell: a gather, or a division."""
        for site in self.kernel.sites:
            match site.stmt:
                case ir.Store():
                    self.memory.require_exact(site.store)
                    self.stored(site.store)
                case ir.Let(var) if self._affine(var, site) is None:
                    self._bound(var)
                case ir.Block(axes=axes, where=where):
                    known = len(self._hazards)
                    for var in (x.var for x in axes if self._affine(x.var, site) is None):
                        self._bound(var)
                    require(where is None or len(self._hazards) == known, "an axis may fault")
                case _:
                    self.memory.place(site, 1)
        return self._hazards

    @memoized
    def stored(self, store: Access) -> Term:
        return self._value(store.value, store.site)

    @memoized
    def _bound(self, var: ir.Var) -> Term:
        site, value = self.kernel.survey.binders[var]
        assert value is not None
        return self._value(value, site)

    def _value(self, value: Expr, site: Site) -> Term:
        lanes = value.dtype.lanes
        lane = ELEMENT if lanes > 1 else build.const(0)
        return self._term(value, _Context(self.memory.place(site, lanes)), lane)

    # Expressions

    def _affine(self, expr: Expr, site: Site, lane: Expr = ELEMENT) -> Expr | None:
        if not (expr.dtype.is_integer or expr.dtype.kind == "bool") or reads_memory(expr):
            return None
        expanded = self.kernel.expand(expr)
        if depends_on_data(self.kernel, expanded):
            return None
        return self.kernel.polyhedra.affine(lane_of(self._as_index(expanded), lane), site)

    def _as_index(self, expr: Expr) -> Expr:
        """With narrow and unsigned arithmetic done in int64, where it is sure not to wrap."""
        operands = [self._as_index(operand) for operand in expressions.operands(expr)]
        dtype, same = expr.dtype, trees.with_children(expr, operands)
        if not dtype.is_integer or dtype.is_index or not isinstance(expr, ir.Binary | ir.Ramp):
            return same
        wide = [_widened(operand) for operand in operands]
        exact = replace(trees.with_children(expr, wide), dtype=ir.INT64.with_lanes(dtype.lanes))
        fits = dtype.bits < 64 and dtype.holds(*self.kernel.rough_bounds(exact))
        is_shift = type(expr) is ir.Binary and expr.op in (Op.SHL, Op.SHR)
        return ir.Cast(exact, dtype) if fits and not is_shift else same

    def _index(self, expr: Expr, context: _Context, lane: Expr) -> Index | Number | None:
        """Arithmetic on values wraps, so isl's is the same only where nothing overflows."""
        site = context.place.site
        if (affine := self._affine(expr, site, lane)) is None:
            return None
        nodes = trees.walk(self.kernel.expand(expr))
        sums = (node for node in nodes if isinstance(node, ir.Binary | ir.Ramp))
        fits = all(node.dtype.holds(*self.kernel.rough_bounds(node)) for node in sums)
        fits = fits and not any(doubtful_divisions(self.kernel.expand(expr)))
        return _integer(affine, context) if fits or site.facts.fits(expr).proved else None

    def _term(self, expr: Expr, context: _Context, lane: Expr) -> Term:
        if type(expr) is ir.Const:
            return literal(expr, context.place.points)
        lane = lane if expr.dtype.lanes > 1 else build.const(0)
        if index := self._index(expr, context, lane):
            return index
        dtype = expr.dtype.element
        match expr:
            case ir.Var():
                return self._variable(expr, context, lane)
            case ir.Load():
                return self._load(expr, context, lane)
            case ir.Broadcast(value):
                return self._term(value, context, build.floormod(lane, value.dtype.lanes))
            case ir.Ramp(base, stride) if base.dtype.lanes == 1:
                start, step = (self._term(x, context, build.const(0)) for x in (base, stride))
                offset = self._apply(Op.MUL, dtype, [step, _integer(lane, context)], context)
                return self._apply(Op.ADD, dtype, [start, offset], context, expr)
            case ir.Shuffle():
                return self._shuffle(expr, context, lane)
            case ir.LetIn(_, value, body):
                if value.dtype.lanes == 1:
                    self._term(value, context, lane)  # It may fault, even if it is not used.
                else:
                    self._require_harmless(value, context)
                return self._term(body, context, lane)
            case ir.Select():
                return self._select(expr, context, lane)
            case ir.Binary():
                return self._binary(expr, context, lane)
            case ir.Not(value):
                return self._apply(terms.NOT, dtype, [self._term(value, context, lane)], context)
            case ir.Cast(value):
                return self._cast(self._term(value, context, lane), expr, context)
            case ir.Call():
                return self._call(expr, context, lane)
        raise Declined(f"the value of `{self.kernel.show(expr)}` is not modelled")

    def _apply(
        self,
        operator: terms.Operator,
        dtype: ir.DType,
        operands: list[Term],
        context: _Context,
        node: Expr | None = None,
    ) -> Term:
        points = context.place.points
        term = Apply(operator, self._type_of(operator, dtype), tuple(operands), points, node)
        return self._folding.folded(term) if self._folding else term

    def _type_of(self, operator: terms.Operator, dtype: ir.DType) -> ir.DType:
        return self._precision.type_of(operator, dtype) if self._precision else dtype

    def _hazard(
        self, operator: terms.Operator, operands: list[Term], context: _Context, node: Expr
    ) -> Term:
        points, dtype = context.place.points, node.dtype.element
        self._hazards.append(Apply(operator, dtype, tuple(operands), points, node, context.guards))
        return self._hazards[-1]

    def _variable(self, var: ir.Var, context: _Context, lane: Expr) -> Term:
        site, value = self.kernel.survey.binders.get(var, (None, None))
        if site is None or value is None:
            require(site is None and var.dtype.lanes == 1, f"`{var.name}` is not modelled")
            return Apply(var, var.dtype, (), context.place.points, var)
        if not isinstance(site.stmt, ir.Let | ir.Block) or (
            type(site.stmt) is ir.Let and site.stmt.var is not var
        ):
            return self._term(value, context, lane)
        image = [*self.kernel.polyhedra.domain(site).dims, *[lane] * (var.dtype.lanes > 1)]
        place = context.place
        return Read(place.points, lambda: [Source(place.to(image), self._bound(var))], var)

    def _require_harmless(self, value: Expr, context: _Context) -> None:
        """For a value that is computed at more instances than its terms cover."""
        known = len(self._hazards)
        self._term(value, context, build.const(0))
        require(len(self._hazards) == known, f"`{self.kernel.show(value)}` may fault")

    def _shuffle(self, expr: ir.Shuffle, context: _Context, lane: Expr) -> Term:
        for vector in expr.vectors:
            self._require_harmless(vector, context)
        elements = [(vector, at) for vector in expr.vectors for at in range(vector.dtype.lanes)]
        term: Term | None = None
        for position, chosen in enumerate(expr.lanes):
            here = context.where(build.eq(lane, position))
            vector, at = elements[chosen]
            value = self._term(vector, here, build.const(at))
            term = Choice(here.place.points, value, term) if term else value
        assert term is not None
        return term

    def _select(self, expr: ir.Select, context: _Context, lane: Expr) -> Term:
        condition = build.unhinted(expr.condition)
        is_lazy = expr.lazy and condition.dtype == ir.BOOL
        if (test := self._affine(condition, context.place.site, lane)) is not None:
            taken, skipped = context.where(test), context.where(build.negate(test))
            then = self._term(expr.then, taken if is_lazy else context, lane)
            otherwise = self._term(expr.otherwise, skipped if is_lazy else context, lane)
            return Choice(taken.place.points, then, otherwise)
        decision = self._term(condition, context, lane)
        arms = [
            self._term(arm, context.under(decision, holds) if is_lazy else context, lane)
            for arm, holds in ((expr.then, True), (expr.otherwise, False))
        ]
        return self._apply(terms.SELECT, expr.dtype.element, [decision, *arms], context, expr)

    def _binary(self, expr: ir.Binary, context: _Context, lane: Expr) -> Term:
        op, site = expr.op, context.place.site
        left = self._term(expr.left, context, lane)
        may_be_skipped = op in (Op.AND, Op.OR) and site.on_gpu
        after = context.under(left, op is Op.AND) if may_be_skipped else context
        operands = [left, self._term(expr.right, after, lane)]
        if op in MAY_TRAP and expr.dtype.is_integer and _may_be_zero(operands[1], expr.right, site):
            return self._hazard(op, operands, context, expr)
        if op in _MIRRORED:
            op, operands = _MIRRORED[op], operands[::-1]
        return self._apply(op, expr.dtype.element, operands, context, expr)

    def _cast(self, value: Term, expr: ir.Cast, context: _Context) -> Term:
        source, target = expr.value.dtype.element, expr.dtype.element
        widens = not source.is_float and target.is_integer and target.holds(*source.limits)
        if (
            widens
            or source == target
            or (self._precision and self._precision.is_identity(source, target))
        ):
            return value
        return self._apply(terms.CAST, target, [value], context, expr)

    def _call(self, call: ir.Call, context: _Context, lane: Expr) -> Term:
        if build.unhinted(call) is not call:
            return self._term(call.args[0], context, lane)
        lanewise = all(arg.dtype.lanes == call.dtype.lanes for arg in call.args)
        known = call.name in calls.PURE and "llvm" not in call.name and not call.keywords
        require(known and lanewise, f"`{calls.callee(call)}` is not modelled")
        operands = [self._term(arg, context, lane) for arg in call.args]
        name = "abs" if call.name == "fabs" else call.name
        return self._apply(name, call.dtype.element, operands, context, call)

    # Memory

    def _load(self, node: ir.Load, context: _Context, lane: Expr) -> Term:
        load, place = self.kernel.access(node), context.place
        indexes = map(self.kernel.expand, node.indices)
        if not self.memory.is_affine(load) or depends_on_data(self.kernel, *indexes):
            return self._gather(load, context, lane)
        own = type(load.site.stmt) is ir.Store and self.memory.accumulation(load.site.store)
        read = Read(
            place.points,
            partial(self._seen_by, load, place, lane),
            node,
            own.op if own and own.accumulator is load else None,
            partial(self._parts, load, place, lane),
            dtype=self._type_of(Op.ADD, node.dtype.element),
        )
        if node.mask is None:
            return read
        test = self._affine(node.mask, place.site, lane)
        require(test is not None, f"a load of `{node.buffer.name}` has a mask that is not affine")
        assert test is not None
        return Choice(place.where(test).points, read, terms.Unwritten(load.storage))

    def _seen_by(self, load: Access, place: Place, lane: Expr) -> list[Source]:
        return self._sources(*self.memory.seen_by(load, place, lane), load.storage)

    def _parts(self, load: Access, place: Place, lane: Expr) -> list[Source]:
        own = self.memory.accumulation(load.site.store)
        assert own is not None
        updates, starts, untouched = self.memory.reduced_in(load, place, lane, own.op)
        added = [Source(at, term) for store, at in updates for term in self.contributions(store)]
        return added + self._sources(starts, untouched, load.storage)

    def contributions(self, store: Access) -> list[Term]:
        """What a store that accumulates puts into its accumulator."""
        if not (accumulation := self.memory.accumulation(store)):
            return []
        found, own = [], accumulation.accumulator.node
        expr, term = store.value, self.stored(store)
        while expr is not own:
            step = term.unfolded if type(term) is Read else term
            assert isinstance(expr, ir.Binary)
            assert isinstance(step, Apply)
            side = int(trees.mentions(expr.right, [own]))
            found.append(step.operands[1 - side])
            expr, term = (expr.left, expr.right)[side], step.operands[side]
        return found

    def _sources(
        self, stores: list[tuple[Access, sets.Map]], untouched: sets.Map, storage: ir.Buffer
    ) -> list[Source]:
        found = [
            Source(at, self.stored(store), self.memory.accumulation(store) is not None, store.node)
            for store, at in stores
        ]
        return found if untouched.is_empty() else [*found, Source(untouched, self.first(storage))]

    @memoized
    def first(self, storage: ir.Buffer) -> terms.Input | terms.Unwritten:
        declared = self.kernel.declarations.get(storage)
        if declared and isinstance(declared.stmt, ir.Declare) and declared.stmt.contents:
            return terms.Input(tuple(map(trees.key, declared.stmt.contents)), storage)
        if storage in self._identities:
            return terms.Input(self._identities[storage], storage)
        return terms.Unwritten(storage)

    def _gather(self, load: Access, context: _Context, lane: Expr) -> Term:
        node, first, index = load.node, self.first(load.storage), load.flat_index
        name = node.buffer.name
        require(not self.kernel.stores(load.storage), f"an index of `{name}` is not affine")
        plain = node.buffer.dtype == load.storage.dtype.element and node.mask is None
        if not (plain and isinstance(first, terms.Input) and index and isinstance(node, ir.Load)):
            raise Declined(f"an index of `{name}` is not affine")
        static, operands = build.const(0, ir.INT64), list[Term]()
        for part, scale in self._addends(index, 1, load.site):
            if (affine := self._affine(part, load.site, lane)) is not None:
                static = build.add(static, build.mul(build.cast(affine, ir.INT64), scale))
            else:
                operands += [self._term(part, context, lane), Number(scale)]
        gather = terms.Gather(first.identity, load.storage)
        return self._hazard(gather, [_integer(static, context), *operands], context, node)

    def _addends(self, index: Expr, scale: int, site: Site) -> Iterator[tuple[Expr, int]]:
        """An address is taken not to overflow, so its sums may be spelled in any way."""
        match index:
            case _ if not index.dtype.is_index or self._affine(index, site) is not None:
                yield index, scale
            case ir.Binary(Op.ADD | Op.SUB as op, left, right):
                yield from self._addends(left, scale, site)
                yield from self._addends(right, scale if op is Op.ADD else -scale, site)
            case ir.Binary(Op.MUL, part, ir.Const(by)) | ir.Binary(Op.MUL, ir.Const(by), part):
                yield from self._addends(part, scale * int(by), site)
            case ir.Cast(value, dtype) if value.dtype.is_integer and value.dtype.bits < dtype.bits:
                yield from self._addends(value, scale, site)
            case _:
                yield index, scale


def _widened(value: Expr) -> Expr:
    return build.cast(value, ir.INT64.with_lanes(value.dtype.lanes))


def _may_be_zero(term: Term, divisor: Expr, site: Site) -> bool:
    if type(term) is Index:
        return not term.value.fix_val(sets.Dim.out, 0, sets.literal(0)).is_empty()
    return reads_memory(divisor) or not site.facts.prove(build.ne(divisor, 0)).proved


def _integer(affine: Expr, context: _Context) -> Index | Number:
    if type(affine) is ir.Const:
        return Number(int(affine.value))
    if affine.dtype == ir.BOOL:
        affine = ir.Select(affine, build.const(1), build.const(0), ir.INT32)
    return Index(context.place.to([affine]))

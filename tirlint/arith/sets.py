"""Integer sets and relations for the constant-stride questions. Only this module imports isl.

Other layers get `Set` and `Map` objects from here and call isl's methods on them, always inside
`attempt`, which bounds the work. A variable that is not a dimension becomes a parameter.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, reduce
from typing import Any, TypeAlias, TypeVar

import islpy as isl

from tirlint import ir
from tirlint.arith.budget import note_exhaustion
from tirlint.arith.costs import too_large
from tirlint.arith.progressions import Progression
from tirlint.arith.verdict import PROVED, Verdict, refuted, unknown
from tirlint.ir import Expr, Op, Var, build, trees
from tirlint.ir.evaluate import evaluate, value_at

T = TypeVar("T")
Pieces = TypeVar("Pieces", isl.Set, isl.Map)

Set: TypeAlias = isl.Set
Map: TypeAlias = isl.Map
UnionSet: TypeAlias = isl.UnionSet
UnionMap: TypeAlias = isl.UnionMap
Point: TypeAlias = isl.Point
Dim: Any = isl.dim_type
library: Any = isl
"""For the rare constructor that this module does not wrap."""

OPERATIONS = 1_500_000
"""The default budget: about a second of isl's work, and the same on every machine."""

MAX_NODES = 1_500
"""isl's time is not bounded by its operation count, so larger expressions are not given to it."""

_attempts: list[int] = []
"""The budget of each running `attempt`, the innermost last. To isl, 0 means no limit."""


def attempt(
    work: Callable[[], T], operations: int = OPERATIONS, *, optional: bool = False
) -> T | None:
    """Run `work` within a budget, or return None.

    Running out makes the report incomplete, unless the work was `optional`. An attempt around
    this one goes on with what it had left.
    """
    context = library.DEFAULT_CONTEXT
    left = _operations_left(context) if _attempts else 0
    _attempts.append(operations)
    _allow(context, operations)
    try:
        result = work()
        library.Val.zero(context)  # Counting returns a partial answer; only the next call raises.
        return result
    except (isl.Error, TypeError):  # Out of budget, isl prints a value as None.
        if not _spent(context):
            raise
        if not optional:
            note_exhaustion()
        return None
    finally:
        _attempts.pop()
        _allow(context, left)


def with_fresh_budget(items: Iterable[T]) -> Iterator[T]:
    """Inside `attempt`, give each item the whole budget: the work may then grow with the text."""
    for item in items:
        renew_budget()
        yield item


def renew_budget() -> None:
    library.Val.zero(library.DEFAULT_CONTEXT)  # Raises if it was all used.
    _allow(library.DEFAULT_CONTEXT, _attempts[-1] if _attempts else 0)


def _allow(context: Any, operations: int) -> None:
    context.set_max_operations(operations)
    context.reset_operations()


def _operations_left(context: Any) -> int:
    """Raises if there are none. isl does not tell its count, so the limit is lowered to find it."""
    library.Val.zero(context)
    limit: int = context.get_max_operations()

    def suffices(operations: int) -> bool:
        context.set_max_operations(operations)
        return not _spent(context)

    return limit - bisect_left(range(1, limit), True, key=suffices)


def _spent(context: Any) -> bool:
    try:
        library.Val.zero(context)
    except isl.Error:
        return True
    return False


# From expressions to isl

_COMPARE: dict[Op, Callable[[isl.PwAff, isl.PwAff], Set]] = {
    Op.LT: isl.PwAff.lt_set, Op.LE: isl.PwAff.le_set, Op.GT: isl.PwAff.gt_set,
    Op.GE: isl.PwAff.ge_set, Op.EQ: isl.PwAff.eq_set, Op.NE: isl.PwAff.ne_set,
}  # fmt: skip
_COMBINE = {Op.ADD: "add", Op.SUB: "sub", Op.MIN: "min", Op.MAX: "max"}


def parameter_name(var: Var) -> str:
    return f"p{id(var):x}"


def _is_number(expr: Expr) -> bool:
    return expr.dtype.is_integer and expr.dtype.lanes == 1


def _supported(node: ir.Node) -> bool:
    """Whether isl has this operation, whatever lies below its operands."""
    match node:
        case ir.Const(_, dtype):
            return _is_number(node) or dtype == ir.BOOL
        case Var():
            return _is_number(node)
        case ir.Binary(op, left, right, dtype):
            if op in ir.COMPARISONS:
                return _is_number(left)
            if not dtype.is_index or dtype.lanes > 1:
                return op in (Op.AND, Op.OR) and dtype == ir.BOOL
            if op in _COMBINE:
                return True
            if (by := evaluate(right, {})) is None:
                return op is Op.MUL and evaluate(left, {}) is not None
            if op is Op.BITAND:
                return by >= 0 and by & (by + 1) == 0
            if op in (Op.SHL, Op.SHR):
                return 0 <= by < dtype.bits - 1
            return op is Op.MUL or (op in ir.DIVMODS and by != 0)
        case ir.Cast(value):
            return _is_number(node) and _is_number(value)
        case ir.Select(condition):
            return _is_number(node) and condition.dtype == ir.BOOL
        case ir.Not(value):
            return value.dtype == ir.BOOL
    return isinstance(node, ir.Call) and build.unhinted(node) is not node


def is_affine(expr: Expr) -> bool:
    """Whether isl can represent this scalar index or condition exactly."""
    for count, node in enumerate(trees.walk(expr)):
        if count == MAX_NODES:
            note_exhaustion()
        if count == MAX_NODES or not _supported(node):
            return False
    return True


def literal(value: int) -> Any:
    return library.Val(value) if abs(value) < 2**31 else library.Val(str(value))


class _Translator:
    """Turns expressions into isl's. What is not quasi-affine becomes an unknown of its own."""

    def __init__(self, dims: Sequence[Var], name: str = "") -> None:
        space = library.Space.set_alloc(library.DEFAULT_CONTEXT, 0, len(dims))
        self.space = space.set_tuple_name(Dim.set, name) if name else space
        self.universe = Set.universe(self.space)
        self.positions = {var: position for position, var in enumerate(dims)}
        self.unknowns: dict[object, str] = {}

    def constant(self, value: int) -> Any:
        return library.PwAff.val_on_domain(self.universe, literal(value))

    def parameter(self, name: str) -> Any:
        space = self.space.add_dims(Dim.param, 1).set_dim_name(Dim.param, 0, name)
        return library.PwAff.var_on_domain(library.LocalSpace.from_space(space), Dim.param, 0)

    def unknown(self, expr: Expr) -> Any:
        return self.parameter(self.unknowns.setdefault(trees.key(expr), f"u{len(self.unknowns)}"))

    def all_of(self, conditions: Iterable[Expr]) -> Set:
        return reduce(lambda met, c: met.intersect(self.condition(c)), conditions, self.universe)

    def condition(self, expr: Expr) -> Set:
        expr = build.unhinted(expr)
        if expr.dtype != ir.BOOL or not _supported(expr):
            return isl.PwAff.non_zero_set(self.number(expr))
        match expr:
            case ir.Const(value):
                return self.universe if value else Set.empty(self.space)
            case ir.Not(value):
                return self.condition(value).complement()
            case ir.Binary(Op.AND, left, right):
                return self.condition(left).intersect(self.condition(right))
            case ir.Binary(Op.OR, left, right):
                return self.condition(left).union(self.condition(right))
        assert isinstance(expr, ir.Binary)
        return _COMPARE[expr.op](self.number(expr.left), self.number(expr.right))

    def number(self, expr: Expr) -> Any:
        expr = build.unhinted(expr)
        if not (_is_number(expr) and _supported(expr)):
            return self.unknown(expr)
        match expr:
            case ir.Const(value):
                return self.constant(int(value))
            case Var() if expr in self.positions:
                local = library.LocalSpace.from_space(self.space)
                return library.PwAff.var_on_domain(local, Dim.set, self.positions[expr])
            case Var():
                return self.parameter(parameter_name(expr))
            case ir.Cast(value, dtype):
                inner, (low, high) = self.number(value), dtype.limits
                if dtype.holds(*value.dtype.limits):
                    return inner
                least = self.constant(low)
                return inner.sub(least).mod_val(literal(high - low + 1)).add(least)
            case ir.Select(condition, then, otherwise):
                taken = self.condition(condition)
                other = self.number(otherwise).subtract_domain(taken)
                return self.number(then).intersect_domain(taken).union_add(other)
        assert isinstance(expr, ir.Binary)
        if expr.op in _COMBINE:
            return getattr(self.number(expr.left), _COMBINE[expr.op])(self.number(expr.right))
        left, right = expr.left, expr.right
        if evaluate(right, {}) is None:  # A product, with its constant first.
            left, right = right, left
        return self.by_constant(expr.op, self.number(left), value_at(right, {}))

    def by_constant(self, op: Op, value: Any, by: int) -> Any:
        if op in (Op.MUL, Op.SHL):
            return value.scale_val(literal(by if op is Op.MUL else 1 << by))
        if op in (Op.SHR, Op.BITAND):
            op, by = (Op.FLOORDIV, 1 << by) if op is Op.SHR else (Op.FLOORMOD, by + 1)
        sign = literal(1 if by > 0 else -1)
        if op in (Op.FLOORDIV, Op.FLOORMOD):
            quotient = value.scale_val(sign).scale_down_val(literal(abs(by))).floor()
        elif op in (Op.TRUNCDIV, Op.TRUNCMOD):
            quotient = value.tdiv_q(self.constant(abs(by))).scale_val(sign)
        else:
            quotient = value.scale_down_val(literal(abs(by))).floor().scale_val(sign)
        return quotient if op in ir.QUOTIENTS else value.sub(quotient.scale_val(literal(by)))


def relation(
    dims: Sequence[Var],
    conditions: Iterable[Expr],
    image: Sequence[Expr | None],
    name: str = "",
    image_name: str = "",
) -> Map:
    """`{ name[dims] -> image_name[image] : conditions }`, of affine expressions.

    An entry of `image` that is None is unconstrained.
    """
    translator = _Translator(dims, name)
    result = Map.from_domain(translator.universe)
    for at, value in enumerate(image):
        if value is None:
            result = result.add_dims(Dim.out, 1)
        elif type(value) is ir.Const and _is_number(value):
            result = result.add_dims(Dim.out, 1).fix_val(Dim.out, at, literal(int(value.value)))
        else:
            result = result.flat_range_product(library.Map.from_pw_aff(translator.number(value)))
    assert not translator.unknowns, "not affine"
    domain = _where(tuple(dims), tuple(conditions))
    result = result.intersect_domain(domain.set_tuple_name(name) if name else domain)
    return result.set_tuple_name(Dim.out, image_name) if image_name else result


@lru_cache(maxsize=256)
def _where(dims: tuple[Var, ...], conditions: tuple[Expr, ...]) -> Set:
    """A statement's domain is asked for many times over."""
    found = _Translator(dims).universe
    needed = {var: at + 1 for at, var in enumerate(dims)}
    for condition in conditions:
        count = max((needed.get(var, 0) for var in trees.variables(condition)), default=0)
        found &= _where_one(dims[:count], condition).add_dims(Dim.set, len(dims) - count)
    return found


@lru_cache(maxsize=1024)
def _where_one(dims: tuple[Var, ...], condition: Expr) -> Set:
    """The statements of one nest share most of their conditions, at whatever depth they stand."""
    translator = _Translator(dims)
    found = translator.condition(condition)
    assert not translator.unknowns, "not affine"
    return found


def points(dims: Sequence[Var], conditions: Iterable[Expr], name: str = "") -> Set:
    """`{ name[dims] : conditions }`, of affine conditions."""
    return relation(dims, conditions, (), name).domain()


def holds(assumptions: Sequence[Expr], goal: Expr) -> Verdict:
    """Whether `goal` is true wherever the assumptions are. Any expressions will do."""
    if too_large(*assumptions, goal, limit=MAX_NODES):
        note_exhaustion()
        return unknown("the expression is too large")
    variables = list(trees.variables(*assumptions, goal))
    translator = _Translator(variables)

    def decide() -> Verdict:
        failures = translator.all_of([*assumptions, build.negate(goal)])
        if failures.is_empty():
            return PROVED
        if translator.unknowns:
            return unknown("it is not affine")
        witness = dict(zip(variables, sample(failures) or (), strict=True))
        in_range = all(var.dtype.holds(value) for var, value in witness.items())
        return refuted(witness=witness) if in_range else unknown("no witness fits its type")

    verdict = attempt(decide, OPERATIONS // 10, optional=True)
    return unknown("the proof ran out of budget") if verdict is None else verdict


# From isl back


def sample(points: Set) -> tuple[int, ...] | None:
    """Some point of the set, or None if it is empty."""
    point = points.sample_point()
    if point.is_void():
        return None
    dims = range(points.dim(Dim.set))
    return tuple(point.get_coordinate_val(Dim.set, at).to_python() for at in dims)


def progression(points: Set, at: int) -> Progression:
    """One that holds every value of this coordinate, whatever the parameters are."""
    ends = points.dim_min_val(at), points.dim_max_val(at)
    if not all(end.is_int() for end in ends):
        return Progression(*ir.INT64.limits, 1, 0)
    low, high = (end.to_python() for end in ends)
    stride = points.get_stride_info(at)
    step = stride.get_stride().to_python() if stride.get_offset().is_cst() else 1
    return Progression(low, high, step, low)


def parameters(points: Set, symbols: Iterable[Var]) -> list[Var]:
    """The symbols that the set is expressed in."""
    names = points.get_var_names(Dim.param)
    return [symbol for symbol in symbols if parameter_name(symbol) in names]


def first(points: Set, symbols: Sequence[Var]) -> tuple[int, ...] | None:
    """Some values of the symbols, and the least point at them, if it has one. None if empty."""
    if (point := points.sample_point()).is_void():
        return None
    names = points.get_var_names(Dim.param)
    values = {name: point.get_coordinate_val(Dim.param, at) for at, name in enumerate(names)}
    for at, value in enumerate(values.values()):
        points = points.fix_val(Dim.param, at, value)
    least = sample(points.lexmin() if points.is_bounded() else points) or ()
    return *(values[parameter_name(symbol)].to_python() for symbol in symbols), *least


def coalesced(pieces: Pieces) -> Pieces:
    """The same points in fewer pieces. On some, isl stops at a fault of its own: those stay."""
    try:
        return pieces.coalesce()
    except isl.Error:
        if _spent(library.DEFAULT_CONTEXT):
            raise
        return pieces


SAME = Map("{ [x] -> [x] }")


def one_pair(pairs: Map) -> Map:
    """Some pair of the relation, at one value of each parameter. Empty if there is none."""
    return Set.from_point(pairs.wrap().sample_point()).unwrap()


def coordinates(pair: Map) -> tuple[int, ...]:
    return sample(pair.wrap()) or ()


def translated(pairs: Map, steps: Sequence[Sequence[int]]) -> Map:
    """The pairs, moved by any whole multiples of these vectors."""
    before = [f"x{at}" for at in range(len(steps[0]))]
    after = [
        " + ".join([name, *(f"{step[at]}t{n}" for n, step in enumerate(steps) if step[at])])
        for at, name in enumerate(before)
    ]
    times = [f"t{n}" for n in range(len(steps))]
    moves = Map(f"{{ [{', '.join(before + times)}] -> [{', '.join(after)}] }}")
    points = pairs.wrap().flatten().add_dims(Dim.set, len(steps)).apply(moves)
    return Map.from_range(points).move_dims(Dim.in_, 0, Dim.out, 0, pairs.dim(Dim.in_))


def union(maps: Iterable[Map | UnionMap]) -> UnionMap:
    """One relation from several, whose spaces may differ."""
    return reduce(lambda all_, one: all_.union(one), maps, UnionMap("{ }"))


Writes = tuple[list[Map], Set]


def last_writes(read: Map, writes: Sequence[Map], order: Sequence[Map]) -> Writes | None:
    """Exact dataflow, from relations of instances to cells and to times, the read's time first.

    Returns, for each write, the relation from the instances of `read` to the instances of the
    write that they see; and the instances of `read` that see no write. isl's own algorithm is the
    quicker, but can lose reads, so an answer counts only if it accounts for every one.
    """
    for solve in (_by_levels, _by_latest_time):
        seen, unwritten = solve(read, writes, order)
        covered = reduce(lambda all_, one: all_.union(one.domain()), seen, unwritten)
        if read.domain().is_subset(covered):
            return seen, unwritten
    return None


def _by_levels(read: Map, writes: Sequence[Map], order: Sequence[Map]) -> Writes:
    question = library.UnionAccessInfo.from_sink(union([read])).set_must_source(union(writes))
    flow = question.set_schedule_map(union(order)).compute_flow()
    seen, reader = flow.get_must_dependence().reverse(), read.domain()
    spaces = [library.Map.from_domain_and_range(reader, w.domain()).get_space() for w in writes]
    unwritten = flow.get_must_no_source().domain().extract_set(reader.get_space())
    return [seen.extract_map(space) for space in spaces], unwritten


def _by_latest_time(read: Map, writes: Sequence[Map], order: Sequence[Map]) -> Writes:
    now, *times = order
    earlier = library.Map.empty(now.get_space())
    for write, time in zip(writes, times, strict=True):
        before = read.apply_range(write.reverse()).intersect(now.lex_gt_map(time))
        earlier = earlier.union(before.apply_range(time))
    latest = earlier.lexmax()
    seen = [latest.apply_range(time.reverse()) for time in times]
    return seen, read.domain().subtract(earlier.domain())


_AST = library.ast_expr_op_type
_AST_OPS = {
    _AST.add: Op.ADD, _AST.sub: Op.SUB, _AST.mul: Op.MUL, _AST.min: Op.MIN, _AST.max: Op.MAX,
    _AST.div: Op.FLOORDIV, _AST.fdiv_q: Op.FLOORDIV, _AST.pdiv_q: Op.FLOORDIV,
    _AST.pdiv_r: Op.FLOORMOD, _AST.zdiv_r: Op.FLOORMOD,
    _AST.eq: Op.EQ, _AST.le: Op.LE, _AST.lt: Op.LT, _AST.ge: Op.GE, _AST.gt: Op.GT,
    _AST.and_: Op.AND, _AST.and_then: Op.AND, _AST.or_: Op.OR, _AST.or_else: Op.OR,
}  # fmt: skip


def _from_ast(node: Any, names: Mapping[str, Var]) -> Expr:
    if node.get_type() == library.ast_expr_type.int:
        value = node.int_get_val().to_python()
        return build.const(value, ir.INT32 if abs(value) < 2**31 else ir.INT64)
    if node.get_type() == library.ast_expr_type.id:
        return names[node.id_get_id().get_name()]
    op = node.op_get_type()
    operands = [_from_ast(node.op_get_arg(at), names) for at in range(node.op_get_n_arg())]
    if op == _AST.minus:
        return build.sub(0, operands[0])
    if op in (_AST.cond, _AST.select):
        wide = max((arm.dtype for arm in operands[1:]), key=lambda dtype: dtype.bits)
        return build.select(
            _as_condition(operands[0]), *(build.cast(x, wide) for x in operands[1:])
        )
    if _AST_OPS[op] in (Op.AND, Op.OR):
        operands = [_as_condition(operand) for operand in operands]
    return reduce(lambda left, right: build.binary(_AST_OPS[op], left, right), operands)


def _as_condition(expr: Expr) -> Expr:
    return expr if expr.dtype == ir.BOOL else build.ne(expr, 0)


def _over_parameters(points: Any, kind: Any, dims: Sequence[Var]) -> Any:
    for position, var in enumerate(dims):
        points = points.set_dim_name(kind, position, parameter_name(var))
    return points.move_dims(Dim.param, points.dim(Dim.param), kind, 0, len(dims))


def _names(variables: Iterable[Var]) -> dict[str, Var]:
    return {parameter_name(var): var for var in variables}


def condition_for(points: Set, context: Set, dims: Sequence[Var], symbols: Iterable[Var]) -> Expr:
    """A condition on `dims` that picks `points` out of `context`. It uses floor division."""
    wanted, known = (_over_parameters(s, Dim.set, dims).params() for s in (points, context))
    known = known.align_params(wanted.get_space())
    wanted = wanted.gist(known).coalesce().align_params(known.get_space())
    node = library.AstBuild.from_context(known).expr_from_set(wanted)
    return _as_condition(_from_ast(node, _names([*dims, *symbols])))


def at_sizes(relation: Map, values: Mapping[Var, int]) -> Map:
    """With these values for its parameters, which it then no longer has."""
    for var, value in values.items():
        if (at := relation.find_dim_by_name(Dim.param, parameter_name(var))) >= 0:
            relation = relation.fix_val(Dim.param, at, literal(value)).project_out(Dim.param, at, 1)
    return relation


def expressions_for(function: Map, dims: Sequence[Var], symbols: Iterable[Var]) -> list[Expr]:
    """The outputs of a single-valued, non-empty relation, in terms of its inputs `dims`."""
    values = _over_parameters(function, Dim.in_, dims).range()
    builder, names = library.AstBuild.from_context(values.params()), _names([*dims, *symbols])
    pieces = values.lexmin_pw_multi_aff()
    return [
        _from_ast(builder.expr_from_pw_aff(pieces.get_pw_aff(at).coalesce()), names)
        for at in range(values.dim(Dim.set))
    ]

"""Constructors that work out the type, and fold integer constants and identities."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, reduce

from tirlint.ir.dtypes import BOOL, INDEXES, INT32, DType
from tirlint.ir.nodes import (
    COMPARISONS,
    DIVMODS,
    QUOTIENTS,
    REMAINDERS,
    Binary,
    Body,
    Broadcast,
    Buffer,
    Call,
    Cast,
    Const,
    Expr,
    If,
    Load,
    Not,
    Op,
    Origin,
    Ramp,
    Select,
)  # fmt: skip
from tirlint.ir.trees import joined_by

TRUE: Expr = Const(True, BOOL)
FALSE: Expr = Const(False, BOOL)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, multiple: int) -> int:
    return ceil_div(a, multiple) * multiple


def _truncdiv(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


INTEGER_OPS: dict[Op, Callable[[int, int], int]] = {
    Op.ADD: operator.add, Op.SUB: operator.sub, Op.MUL: operator.mul,
    Op.FLOORDIV: operator.floordiv, Op.FLOORMOD: operator.mod,
    Op.TRUNCDIV: _truncdiv,
    Op.TRUNCMOD: lambda a, b: a - _truncdiv(a, b) * b,
    Op.EUCLIDDIV: lambda a, b: (a - a % abs(b)) // b if b else 0,
    Op.EUCLIDMOD: lambda a, b: a % abs(b) if b else 0,
    Op.MIN: min, Op.MAX: max,
    Op.LT: operator.lt, Op.LE: operator.le, Op.GT: operator.gt, Op.GE: operator.ge,
    Op.EQ: operator.eq, Op.NE: operator.ne,
    Op.AND: operator.and_, Op.OR: operator.or_,
    Op.BITAND: operator.and_, Op.BITOR: operator.or_, Op.BITXOR: operator.xor,
    Op.SHL: operator.lshift, Op.SHR: operator.rshift,
}  # fmt: skip
"""What each operator means on unbounded integers."""

_NEGATED = {Op.LT: Op.GE, Op.LE: Op.GT, Op.GT: Op.LE, Op.GE: Op.LT, Op.EQ: Op.NE, Op.NE: Op.EQ}


def const(value: int | float, dtype: DType = INT32) -> Expr:
    if dtype in INDEXES:
        return Const(value, dtype)
    return broadcast(Const(float(value) if dtype.is_float else value, dtype.element), dtype.lanes)


def identity(op: Op, dtype: DType) -> int | float | None:
    """The value that a reduction with this operator starts from. None if it cannot reduce."""
    if op in (Op.ADD, Op.OR, Op.BITOR, Op.BITXOR):
        return 0
    if op in (Op.MUL, Op.AND):
        return 1
    low, high = (-math.inf, math.inf) if dtype.is_float else dtype.limits
    return {Op.MAX: low, Op.MIN: high, Op.BITAND: -1 if dtype.kind == "int" else high}.get(op)


def int_value(expr: Expr | None) -> int | None:
    """The value of an integer or boolean literal."""
    return int(expr.value) if type(expr) is Const and "float" not in expr.dtype.kind else None


def broadcast(value: Expr, lanes: int) -> Expr:
    return value if lanes == value.dtype.lanes else Broadcast(value, value.dtype.with_lanes(lanes))


def ramp(base: Expr, stride: Expr | int, lanes: int) -> Ramp:
    return Ramp(*_matched(base, stride), base.dtype.with_lanes(lanes))


def cast(value: Expr, dtype: DType) -> Expr:
    if value.dtype == dtype:
        return value
    number = int_value(value)
    if number is not None and dtype.is_integer and dtype.holds(number):
        return const(number, dtype)
    return Cast(value, dtype)


def reinterpret(value: Expr, dtype: DType) -> Expr:
    return Call("reinterpret", (value,), dtype)


def _matched(left: Expr | int, right: Expr | int) -> tuple[Expr, Expr]:
    """Give a bare number the other operand's type, and widen the narrower of two indexes."""
    if isinstance(left, int):
        left = const(left, INT32 if isinstance(right, int) else right.dtype)
    if isinstance(right, int):
        right = const(right, left.dtype)
    if left.dtype == right.dtype:
        return left, right
    wide = left.dtype if left.dtype.bits >= right.dtype.bits else right.dtype
    if (lanes := max(left.dtype.lanes, right.dtype.lanes)) == 1:
        return cast(left, wide), cast(right, wide)
    left, right = (broadcast(cast(x, wide.with_lanes(x.dtype.lanes)), lanes) for x in (left, right))
    return left, right


def _folded(op: Op, left: Expr, right: Expr, dtype: DType) -> Expr | None:
    a = int_value(left.value if type(left) is Broadcast else left)
    b = int_value(right.value if type(right) is Broadcast else right)
    if a is None and b is None:
        return None
    if a is not None and b is not None and op not in (Op.SHL, Op.SHR) and (b or op not in DIVMODS):
        value = INTEGER_OPS[op](a, b)
        if dtype.holds(value):
            return const(bool(value) if dtype.kind == "bool" else value, dtype)
    if (b == 0 and op in (Op.ADD, Op.SUB)) or (b == 1 and (op is Op.MUL or op in QUOTIENTS)):
        return left
    if (a == 0 and op is Op.ADD) or (a == 1 and op is Op.MUL):
        return right
    if (op is Op.MUL and 0 in (a, b)) or (op in REMAINDERS and b == 1):
        return const(0, dtype)
    if op in (Op.AND, Op.OR) and (a is not None or b is not None):
        literal, other = (left, right) if a is not None else (right, left)
        return other if bool(b if a is None else a) == (op is Op.AND) else literal
    if op in (Op.ADD, Op.SUB) and b is not None and dtype.limits[0] < b < 0:
        return Binary(Op.SUB if op is Op.ADD else Op.ADD, left, const(-b, dtype), dtype)
    return None


def binary(op: Op, left: Expr | int, right: Expr | int) -> Expr:
    left, right = _matched(left, right)
    dtype = BOOL.with_lanes(left.dtype.lanes) if op in COMPARISONS else left.dtype
    return _folded(op, left, right, dtype) or Binary(op, left, right, dtype)


def _operator(op: Op) -> Callable[[Expr | int, Expr | int], Expr]:
    return lambda left, right: binary(op, left, right)


add, sub, mul = _operator(Op.ADD), _operator(Op.SUB), _operator(Op.MUL)
floordiv, floormod = _operator(Op.FLOORDIV), _operator(Op.FLOORMOD)
minimum, maximum = _operator(Op.MIN), _operator(Op.MAX)
lt, le, eq, ne = _operator(Op.LT), _operator(Op.LE), _operator(Op.EQ), _operator(Op.NE)


def total(terms: Iterable[Expr | int]) -> Expr:
    return reduce(add, terms, const(0))


def product(factors: Iterable[Expr | int]) -> Expr:
    return reduce(mul, factors, const(1))


def all_of(conditions: Iterable[Expr]) -> Expr:
    return reduce(_operator(Op.AND), conditions, TRUE)


def any_of(conditions: Iterable[Expr]) -> Expr:
    return reduce(_operator(Op.OR), conditions, FALSE)


def unhinted(condition: Expr) -> Expr:
    """`likely(c)` has the value of `c`."""
    while type(condition) is Call and condition.name == "likely" and len(condition.args) == 1:
        condition = condition.args[0]
    return condition


def negate(condition: Expr) -> Expr:
    match unhinted(condition):
        case Not(value):
            return value
        case Const(value):
            return FALSE if value else TRUE
        case Binary(op, left, right, dtype) if op in _NEGATED and not left.dtype.is_float:
            return Binary(_NEGATED[op], left, right, dtype)
    return Not(condition, condition.dtype)


def conjuncts(condition: Expr) -> Iterator[Expr]:
    """The parts of `a and b and c`, left to right and without their hints."""
    return joined_by(condition, Op.AND, strip=unhinted)


def select(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    if (known := int_value(condition)) is not None:
        return then if known else otherwise
    return Select(condition, then, otherwise, then.dtype)


def load(buffer: Buffer, indices: Sequence[Expr]) -> Load:
    lanes = max((index.dtype.lanes for index in indices), default=1) * buffer.dtype.lanes
    return Load(buffer, tuple(indices), buffer.dtype.with_lanes(lanes))


def row_major(shape: Sequence[Expr]) -> tuple[Expr, ...]:
    """The strides of a compact buffer."""
    return _row_major(tuple(shape))


@lru_cache(maxsize=256)
def _row_major(shape: tuple[Expr, ...]) -> tuple[Expr, ...]:
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))


def flat_index(buffer: Buffer, indices: Sequence[Expr]) -> Expr | None:
    """The element of the storage that `indices` reach, or None if the strides are unknown."""
    if buffer.opaque_layout:
        return None
    if len(indices) == 1 and buffer.strides is None:
        index = indices[0]
    elif buffer.shape is not None and len(buffer.shape) == len(indices):
        index = total(map(mul, indices, buffer.strides or row_major(buffer.shape)))
    elif len(indices) <= 1:
        index = total(indices)
    else:
        return None
    return index if buffer.offset is None else add(index, buffer.offset)


def scratch(name: str, dtype: DType, size: Expr | int = 1, scope: str = "local") -> Buffer:
    """A new, flat allocation."""
    shape = (const(size) if isinstance(size, int) else size,)
    return Buffer(name, dtype, shape, Origin.ALLOCATED, scope)


def guarded(condition: Expr, body: Body) -> Body:
    if not body or int_value(condition) == 0:
        return ()
    return body if int_value(condition) else (If(condition, body),)

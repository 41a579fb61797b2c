"""The inputs at which a comparison or a clamp changes sides."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import permutations

import numpy as np

from tirlint import ir
from tirlint.backends import control_inputs
from tirlint.backends.control_inputs import Source
from tirlint.backends.execution import Number
from tirlint.ir import Op, trees
from tirlint.ir.expressions import bare, operands

_CHOICES = ir.COMPARISONS | {Op.MIN, Op.MAX}
_ROUNDINGS = ("round", "nearbyint")  # They compare the fraction with a half.
_ARITHMETIC: dict[Op, Callable[[Number, Number], Number]] = {
    Op.ADD: operator.add, Op.SUB: operator.sub, Op.MUL: operator.mul, Op.DIV: operator.truediv,
}  # fmt: skip
_MOST_PASSES = 64  # Through one variable or buffer. A sum that feeds itself would never end.

_Definitions = Mapping[Source, Sequence[ir.Expr]]
_Goal = tuple[ir.Expr, Number]

_INVERSES: dict[str, Callable[[float], Sequence[Number]]] = {
    **dict.fromkeys(("abs", "fabs"), lambda y: (y, -y)),
    "exp": lambda y: [math.log(y)] if y > 0 else [],
    "exp2": lambda y: [math.log2(y)] if y > 0 else [],
    "exp10": lambda y: [math.log10(y)] if y > 0 else [],
    "tanh": lambda y: [math.atanh(y)] if abs(y) < 1 else [],
    "sigmoid": lambda y: [math.log(y / (1 - y))] if 0 < y < 1 else [],
    "log1p": lambda y: [math.expm1(min(y, 700))],
    "log10": lambda y: [10 ** min(y, 300)],
    "log": lambda y: [math.exp(min(y, 700))],
    "log2": lambda y: [2 ** min(y, 1000)],
    "sqrt": lambda y: [y * y],
    "rsqrt": lambda y: [1 / y / y] if y else [],
}


def thresholds(function: ir.Function, *, exact: bool) -> dict[Source, set[Number]]:
    """Each comparison is solved for the buffers and variables that it depends on.

    Where a maximum starts counts only for `exact` results: out there, rounding decides a softmax.
    """
    definitions = control_inputs.definitions(function, arrays=True)
    for loop in trees.find(ir.For, function):
        definitions.setdefault(loop.var, []).extend((loop.start, loop.stop))
    goals: list[_Goal] = []
    for node in trees.find(ir.Binary, function):
        if node.op in _CHOICES:
            goals += _solved(Op.SUB, node.left, node.right, 0, definitions)
            for one, other in permutations((node.left, node.right)) if exact else ():
                goals += [(other, value) for value in _stored_constants(one, definitions)]
    goals += [(c.args[0], 0.5) for c in trees.find(ir.Call, function) if c.name in _ROUNDINGS]
    found: dict[Source, set[Number]] = {}
    while goals:
        expr, value = goals.pop()
        source = expr.buffer.storage if type(expr) is ir.Load else expr
        if not abs(value) < 2**1000:
            continue
        if not isinstance(source, ir.Var | ir.Buffer):
            goals += _passed_on(source, value, definitions)
        elif value not in (known := found.setdefault(source, set())):
            known.add(value)
            if len(known) <= _MOST_PASSES:
                goals += [(given, value) for given in definitions.get(source, ())]
    return found


def _stored_constants(expr: ir.Expr, definitions: _Definitions) -> Iterator[Number]:
    """Such as the start of a running maximum, unless it stands for infinity."""
    if type(expr) is ir.Load:
        for stored in definitions.get(expr.buffer.storage, ()):
            value = _constant(stored, definitions)
            if value and abs(value) < 1e30:
                yield value


def _passed_on(expr: ir.Expr, value: Number, definitions: _Definitions) -> Iterator[_Goal]:
    """What the operands must be, roughly, for `expr` to have this value."""
    match expr:
        case ir.Binary(op, left, right) if op not in ir.COMPARISONS:
            yield from _solved(op, left, right, value, definitions)
        case ir.Call(name, (operand,)) if name in _INVERSES:
            yield from ((operand, root) for root in _INVERSES[name](value))
        case ir.Call("pow", (base, power)) if value > 0 and (n := _constant(power, definitions)):
            yield base, 2 ** min(math.log2(value) / n, 1000)
        case ir.Select(_, then, otherwise):
            yield from ((then, value), (otherwise, value))
        case ir.Cast() | ir.Broadcast() | ir.Ramp() | ir.Shuffle() | ir.Call() | ir.LetIn():
            yield from ((operand, value) for operand in operands(expr))


def _solved(
    op: Op, left: ir.Expr, right: ir.Expr, value: Number, definitions: _Definitions
) -> list[_Goal]:
    a, b = _constant(left, definitions), _constant(right, definitions)
    if op in (Op.ADD, Op.MUL) and a is not None:
        left, a, b = right, b, a
    if a is not None and op in (Op.SUB, Op.DIV):
        return [(right, a - value if op is Op.SUB else a / value if value else 0)]
    if b is None:
        is_square = op is Op.MUL and trees.same(left, right)
        return [(left, math.sqrt(abs(value)))] if is_square else [(left, value), (right, value)]
    if op in (Op.ADD, Op.SUB):
        return [(left, value - b if op is Op.ADD else value + b)]
    scale = 2 ** min(abs(b), 64) if op in (Op.SHL, Op.SHR) else b
    if op in (Op.MUL, Op.SHL):
        return [(left, value / scale)] if scale else []
    return [(left, value * scale if op in (Op.DIV, Op.SHR, *ir.QUOTIENTS) else value)]


def _constant(expr: ir.Expr, definitions: _Definitions) -> Number | None:
    match bare(expr):
        case ir.Const(value):
            return value
        case ir.Var() as var if len(values := definitions.get(var, ())) == 1:
            return _constant(values[0], definitions)
        case ir.Binary(op, left, right, dtype) if op in _ARITHMETIC:
            if (a := _constant(left, definitions)) is not None and (
                b := _constant(right, definitions)
            ):
                whole = op is Op.DIV and not dtype.is_float
                return (
                    None if whole or abs(a) > 2**200 or abs(b) > 2**200 else _ARITHMETIC[op](a, b)
                )
    return None


def around(threshold: Number, dtype: ir.DType) -> list[Number]:
    """The threshold, its neighbours, and values well to each side: those that the type holds."""
    if not dtype.is_float:
        whole, (low, high) = math.floor(threshold), dtype.limits
        near = dict.fromkeys([whole, whole + 1, whole - 1, whole * 2, whole // 2])
        return [value for value in near if low <= value <= high]
    held = np.finfo(str(dtype.element) if dtype.kind == "float" else "float32")
    step = max(abs(threshold) * spacing(dtype), float(held.smallest_normal))
    values = [threshold + d for d in (0, step, -step, 1, -1, threshold, -threshold / 2)]
    return [value for value in dict.fromkeys(values) if abs(value) <= float(held.max)]


def spacing(dtype: ir.DType) -> float:
    """From 1 to the next number of a float type."""
    return 2.0 ** -(7 if dtype.kind == "bfloat" else {16: 10, 64: 52}.get(dtype.bits, 23))

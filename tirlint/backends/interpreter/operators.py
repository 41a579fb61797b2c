"""Operators and casts on one lane.

Plain interval arithmetic leaves out the wraps and checks that cannot matter. It shares nothing
with `tirlint.arith`, whose proofs the interpreter is there to test.
"""

from __future__ import annotations

from tirlint import ir
from tirlint.backends.execution import FaultKind, Number
from tirlint.backends.interpreter import scalars
from tirlint.backends.interpreter.code import Lane, PythonSource, literal
from tirlint.backends.interpreter.faults import Undefined, stop
from tirlint.errors import TirlintError
from tirlint.ir import Op
from tirlint.ir.build import INTEGER_OPS

_INFIX = ir.SIGNS | {Op.FLOORDIV: "//", Op.FLOORMOD: "%", Op.AND: "&", Op.OR: "|"}
_MONOTONIC = {Op.ADD, Op.SUB, Op.MUL, Op.MIN, Op.MAX, Op.SHL, Op.SHR}
_CAN_OVERFLOW = {Op.ADD, Op.SUB, Op.MUL, *ir.QUOTIENTS}


def _bounds(op: Op, a: Lane, b: Lane) -> tuple[int, int]:
    meaning = INTEGER_OPS[op]
    single = a.low == a.high and b.low == b.high and (b.low != 0 or op not in ir.DIVMODS)
    if single or op in _MONOTONIC or (op in ir.QUOTIENTS and b.low > 0):
        corners = [int(meaning(x, y)) for x in (a.low, a.high) for y in (b.low, b.high)]
        return min(corners), max(corners)
    if op in ir.COMPARISONS:
        return 0, 1
    if op in ir.QUOTIENTS:
        size = max(-a.low, a.high)
        return -size, size
    if op in ir.REMAINDERS:
        size = max(-b.low, b.high, 1) - 1
        return (0 if b.low > 0 and (op is not Op.TRUNCMOD or a.low >= 0) else -size), size
    size = 1 << max(x.bit_length() for x in (a.low, a.high, b.low, b.high))
    return (0 if min(a.low, b.low) >= 0 else -size), size - 1


class Operators:
    def __init__(self, code: PythonSource) -> None:
        self.code = code
        self._roundings: dict[ir.DType, scalars.Operation] = {}

    def any_value(self, text: str, dtype: ir.DType, doubtful: bool) -> Lane:
        if dtype.is_float:
            return Lane(text, doubtful=doubtful)
        return Lane(text, *dtype.limits, doubtful)

    def number(self, value: Number, dtype: ir.DType) -> Lane:
        if dtype.is_float:
            return Lane(self.code.refer(self._rounding(dtype)(float(value))))
        return self.wrapped(literal(int(value)), dtype)

    def apply(self, function: scalars.Operation, *operands: Lane) -> Lane:
        """A call, whose result has yet to be `fitted`."""
        doubtful = any(operand.doubtful for operand in operands)
        function = scalars.propagating(function) if doubtful else function
        text = self.code.call(function, *(operand.code for operand in operands))
        return Lane(text, -(1 << 128), 1 << 128, doubtful)

    def fitted(self, lane: Lane, dtype: ir.DType) -> Lane:
        if not dtype.is_float:
            return self.wrapped(lane, dtype)
        text = self.code.call(self._rounding(dtype), lane.code)
        return self.code.shortened(Lane(text, doubtful=lane.doubtful))

    def wrapped(self, lane: Lane, dtype: ir.DType) -> Lane:
        low, high = dtype.limits
        if lane.within(low, high):
            return self.code.shortened(lane)
        if lane.constant is not None:
            return literal((lane.constant - low & high - low) + low)
        text = f"(({lane.code} + {-low} & {high - low}) - {-low})"
        text = text if low else f"({lane.code} & {high})"
        return self.code.shortened(Lane(text, low, high, lane.doubtful))

    def indexable(self, lane: Lane, node: ir.Expr) -> Lane:
        """`lane`, after a fault if it does not fit the type of `node`."""
        low, high = node.dtype.limits
        if lane.within(low, high):
            return self.code.shortened(lane)
        lane = self.code.named(lane)
        message = f"an index or a guard reaches {{}}, which overflows {node.dtype.element}"
        fits = f"{low} <= {lane.code} <= {high}"
        self.require(self.unless_undefined(lane, fits), FaultKind.OVERFLOW, message, node, lane)
        return lane._replace(low=min(max(lane.low, low), high), high=max(min(lane.high, high), low))

    def unless_undefined(self, lane: Lane, test: str) -> str:
        return f"{self.is_undefined(lane)} or {test}" if lane.doubtful else test

    def is_undefined(self, lane: Lane) -> str:
        return f"type({lane.code}) is {self.code.refer(Undefined)}"

    def require(self, test: str, kind: FaultKind, message: str, at: ir.Node, *shown: Lane) -> None:
        """Fault unless `test` holds. `message` has a `{}` for each of `shown`."""
        fixed = [self.code.refer(part) for part in (kind, message, at)]
        failure = self.code.call(stop, *fixed, *(lane.code for lane in shown))
        self.code.line(f"if not ({test}): {failure}")

    def cast(self, lane: Lane, source: ir.DType, target: ir.DType) -> Lane:
        if target.kind == "bool":
            return Lane(f"({lane.code} != 0)", 0, 1, lane.doubtful)
        if source.is_float and not target.is_float:
            lane = self.apply(scalars.truncate, lane)
        elif source.is_integer and source.bits > 53 and target.is_float and target.bits < 64:
            lane = self.apply(scalars.sticky, lane)
        return self.fitted(lane, target)

    def exact(self, op: Op, a: Lane, b: Lane) -> Lane:
        """An operator on unbounded integers."""
        if b.constant == (1 if op is Op.MUL else 0) and op in (Op.ADD, Op.MUL):
            return a
        if op in ir.DIVMODS and b.low > 0 and a.low >= 0:
            op = Op.FLOORDIV if op in ir.QUOTIENTS else Op.FLOORMOD
        if op in _INFIX:
            text = f"({a.code} {_INFIX[op]} {b.code})"
        elif op in (Op.MIN, Op.MAX):
            text = self._extreme(op, a, b)
        else:
            text = self.apply(INTEGER_OPS[op], a, b).code
        return self.code.shortened(Lane(text, *_bounds(op, a, b), a.doubtful or b.doubtful))

    def binary(self, node: ir.Binary, a: Lane, b: Lane, indexing: bool) -> Lane:
        """Arithmetic on data wraps. When `indexing`, overflow is a fault."""
        op, dtype = node.op, node.dtype
        if node.left.dtype.is_float:
            return self._float_binary(op, a, b, dtype)
        if op in (Op.SHL, Op.SHR):  # A count beyond the width is undefined; processors mask it.
            b = self.exact(Op.FLOORMOD, b, literal(max(dtype.bits, 32)))
        elif op in ir.DIVMODS and op not in ir.Division.EUCLIDEAN.value and b.low <= 0 <= b.high:
            b = self.code.named(b)
            nonzero = self.unless_undefined(b, b.code)
            self.require(nonzero, FaultKind.DIVISION_BY_ZERO, "the divisor is 0", node)
        lane = self.exact(op, a, b)
        if indexing and dtype.is_index and op in _CAN_OVERFLOW:
            return self.indexable(lane, node)
        return self.wrapped(lane, dtype)

    def _float_binary(self, op: Op, a: Lane, b: Lane, dtype: ir.DType) -> Lane:
        doubtful = a.doubtful or b.doubtful
        match op:
            case Op.NE:  # TVM's comparisons are ordered: NaN is not unequal to anything.
                x, y = self.code.named(a).code, self.code.named(b).code
                return Lane(f"(({x} < {y}) | ({x} > {y}))", 0, 1, doubtful)
            case _ if op in ir.COMPARISONS:
                return Lane(f"({a.code} {_INFIX[op]} {b.code})", 0, 1, doubtful)
            case Op.MIN | Op.MAX:
                return self.code.shortened(Lane(self._extreme(op, a, b), doubtful=doubtful))
            case Op.ADD | Op.SUB | Op.MUL:
                lane = Lane(f"{a.code} {_INFIX[op]} {b.code}", doubtful=doubtful)
            case Op.DIV | Op.TRUNCDIV | Op.EUCLIDDIV:
                lane = self.apply(scalars.divide, a, b)
            case Op.TRUNCMOD:
                lane = self.apply(scalars.FUNCTIONS["fmod"], a, b)
            case Op.FLOORDIV:
                lane = self.apply(
                    scalars.FUNCTIONS["floor"], self._float_binary(Op.DIV, a, b, dtype)
                )
            case Op.FLOORMOD | Op.EUCLIDMOD:
                quotient = self._float_binary(Op.FLOORDIV, a, b, dtype)
                whole = self._float_binary(Op.MUL, quotient, b, dtype)
                return self._float_binary(Op.SUB, a, whole, dtype)
            case _:
                raise TirlintError(f"cannot run `{op}` on {dtype.element} values")
        return self.fitted(lane, dtype)

    def _extreme(self, op: Op, a: Lane, b: Lane) -> str:
        """TVM's `max(a, b)` is `a > b ? a : b`, which decides what NaN and -0.0 do."""
        a, b = self.code.named(a), self.code.named(b)
        first = f"{a.code} {'<' if op is Op.MIN else '>'} {b.code}"
        if b.doubtful:
            first = f"not {self.is_undefined(b)} and {first}"
        return f"({a.code} if {self.unless_undefined(a, first)} else {b.code})"

    def _rounding(self, dtype: ir.DType) -> scalars.Operation:
        if dtype.element not in self._roundings:
            self._roundings[dtype.element] = scalars.rounding(dtype)
        return self._roundings[dtype.element]

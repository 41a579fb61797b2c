"""Random index expressions over small domains, and their meaning by plain evaluation."""

import itertools
import operator
from dataclasses import dataclass

from tirlint import ir
from tirlint.arith import Facts
from tirlint.ir import Op, build

INT8, UINT8 = ir.DType("int", 8), ir.DType("uint", 8)


def _truncated(a, b):
    return a // b + (a % b != 0 and (a < 0) != (b < 0))


MEANING = {
    Op.ADD: operator.add, Op.SUB: operator.sub, Op.MUL: operator.mul, Op.MIN: min, Op.MAX: max,
    Op.FLOORDIV: operator.floordiv, Op.FLOORMOD: operator.mod,
    Op.TRUNCDIV: _truncated, Op.TRUNCMOD: lambda a, b: a - b * _truncated(a, b),
    Op.EUCLIDDIV: lambda a, b: b and a // abs(b) * (1 if b > 0 else -1),
    Op.EUCLIDMOD: lambda a, b: b and a % abs(b),
    Op.LT: operator.lt, Op.LE: operator.le, Op.GT: operator.gt, Op.GE: operator.ge,
    Op.EQ: operator.eq, Op.NE: operator.ne, Op.AND: operator.and_, Op.OR: operator.or_,
    Op.BITAND: operator.and_, Op.BITXOR: operator.xor, Op.BITOR: operator.or_,
    Op.SHL: operator.lshift, Op.SHR: operator.rshift,
}  # fmt: skip


def evaluate(expr, point, lane=0):
    """Raises ArithmeticError where the expression overflows an index type or divides by zero."""
    if type(expr) is ir.Var:
        return point[expr]
    if (expr, lane) not in point:  # Subexpressions are shared, so the point remembers them.
        point[expr, lane] = _evaluate(expr, point, lane)
    return point[expr, lane]


def _evaluate(expr, point, lane):
    low, high = expr.dtype.limits
    match expr:
        case ir.Const(value):
            return int(value)
        case ir.Not(value):
            return 1 - evaluate(value, point, lane)
        case ir.Broadcast(value):
            return evaluate(value, point)
        case ir.Load(_, (index,)):
            return evaluate(index, point, lane) * 37 % 101 - 40
        case ir.Select(condition, then, otherwise):
            taken = evaluate(condition, point, lane)
            if not expr.lazy:
                evaluate(otherwise if taken else then, point, lane)
            return evaluate(then if taken else otherwise, point, lane)
        case ir.Cast(value):
            return (evaluate(value, point, lane) - low) % (high - low + 1) + low
        case ir.Ramp(base, stride):
            result = evaluate(base, point) + lane * evaluate(stride, point)
        case ir.Binary(op, left, right):
            assert left.dtype == right.dtype
            result = int(MEANING[op](evaluate(left, point, lane), evaluate(right, point, lane)))
            if op is Op.SHL:
                return (result - low) % (high - low + 1) + low
    if expr.dtype.is_index and not low <= result <= high:
        raise OverflowError
    return (result - low) % (high - low + 1) + low


def raw(op, left, right):
    """An operation with nothing folded."""
    right = build.const(right, left.dtype) if isinstance(right, int) else right
    dtype = ir.BOOL.with_lanes(left.dtype.lanes) if op in ir.COMPARISONS else left.dtype
    return ir.Binary(op, left, right, dtype)


@dataclass
class Case:
    facts: Facts
    loops: list
    guards: list
    points: list
    expr: ir.Expr


class Generator:
    """`exotic` adds what isl and z3's integers lack: loads, narrow types, bits and vectors."""

    TABLE = ir.Buffer("X", ir.INT32, None, ir.Origin.PARAMETER)
    SIZES = (2, 2, 3, 4, 4, 5, 6, 7, 8, 12, 16, 24)

    def __init__(self, random, division=ir.Division.FLOOR, exotic=True):
        self.random, self.division, self.exotic = random, division, exotic
        self.loops, self.extents, self.made, self.lanes = [], [], [], 1

    def case(self, boolean=False):
        random = self.random
        for name in "nm"[: random.choice((0, 0, 0, 1, 2))]:
            self.extents.append(self.loop(name, random.choice((1, 1, 0, -2)), build.const(4)))
        for name in "ijk"[: random.randint(1, 3)]:
            stop = self.size() if random.random() < 0.85 else self.index(1)
            self.loop(name, random.choice((0, 0, 0, 0, 1, -3)), stop)
        guards = [self.condition(1) for _ in range(random.choice((0, 0, 1, 2)))]
        facts = Facts(self.division)
        for loop in self.loops:
            facts = facts.with_range(*loop)
        for guard in guards:
            facts = facts.assuming(guard)
        if self.exotic and random.random() < 0.15:
            self.lanes, self.made = 4, []
        expr = (self.condition if boolean else self.index)(random.randint(1, 3))
        return Case(facts, self.loops, guards, self.points(guards), expr)

    def loop(self, name, start, stop):
        self.loops.append((ir.Var(name, ir.INT32), build.const(start), stop))
        return self.loops[-1][0]

    def points(self, guards):
        points = [{}]
        for var, start, stop in self.loops:
            points = [
                {**point, var: value}
                for point in points
                if defined(stop, point)
                for value in itertools.islice(range(start.value, evaluate(stop, point)), 40)
            ]
            points = self.random.sample(points, min(len(points), 60))
        return [p for p in points if all(defined(g, p) and evaluate(g, p) for g in guards)]

    def size(self):
        size = build.const(self.random.choice(self.SIZES))
        while self.extents and self.random.random() < 0.5:
            extent = build.add(self.random.choice(self.extents), self.random.choice((0, 0, 0, 1)))
            size = extent if self.random.random() < 0.6 else build.mul(size, extent)
        return build.broadcast(size, self.lanes)

    def fused(self):
        index = build.const(self.random.choice((0, 0, 0, 1, -1)))
        for var, _, stop in self.loops[len(self.extents) :] or self.loops:
            if self.random.random() < 0.8:
                index = build.add(build.mul(index, stop), var)
        if self.lanes > 1:
            return build.ramp(build.mul(index, 4), self.random.choice((1, 1, 2, -1)), self.lanes)
        return index

    def index(self, depth):
        if not self.loops:
            return self.size()
        if self.made and self.random.random() < 0.25:
            return self.random.choice(self.made)
        self.made.append(self._index(depth - 1) if depth else self.fused())
        return self.made[-1]

    def _index(self, depth):
        random, x = self.random, self.index(depth)
        kind = self.division if random.random() < 0.85 else random.choice(list(ir.Division))
        div, mod = (kind if self.division is ir.Division.FLOOR else self.division).value
        match random.randrange(14 if self.exotic else 10):
            case 0 | 1:
                by = (
                    self.size() if random.random() < 0.9 else random.choice((-4, -1, self.index(0)))
                )
                return raw(random.choice((div, mod)), x, by)
            case 2 | 3 | 4:
                return self.permuted(x, div, mod)
            case 5:
                return raw(random.choice((Op.ADD, Op.SUB)), x, self.index(depth))
            case 6:
                by = random.choice((self.size(), self.size(), -1, -3, 1 << 26))
                return raw(Op.ADD, raw(Op.MUL, x, by), random.randint(-9, 9))
            case 7:
                other = random.choice((self.size(), self.index(depth), 0))
                return raw(random.choice((Op.MIN, Op.MAX)), x, other)
            case 8:
                lazy = random.random() < 0.7
                return ir.Select(self.condition(depth), x, self.index(depth), x.dtype, lazy)
            case 9:
                return raw(mod, raw(div, x, self.size()), self.size())
            case 10:
                return build.load(self.TABLE, [x])
            case 11:
                return raw(
                    random.choice((Op.BITAND, Op.BITXOR, Op.SHR, Op.SHL)), x, random.randint(1, 3)
                )
        other = ir.Cast(x, random.choice((INT8, UINT8, ir.INT64)).with_lanes(self.lanes))
        other = raw(random.choice((Op.ADD, Op.SUB, Op.MUL)), other, random.choice((1, 5, 100)))
        return ir.Cast(raw(random.choice((div, mod)), other, random.choice(self.SIZES)), x.dtype)

    def permuted(self, x, div, mod):
        """Split into three digits, and fuse them again: as they were, reordered or padded."""
        a, b = self.size(), self.size()
        middle = self.random.choice(
            (raw(mod, raw(div, x, a), b), raw(div, raw(mod, x, build.mul(a, b)), a))
        )
        digits = [(raw(div, raw(div, x, a), b), self.size()), (middle, b), (raw(mod, x, a), a)]
        if self.random.random() < 0.5:
            self.random.shuffle(digits)
        index = digits[0][0]
        for digit, extent in digits[1:]:
            extent = build.add(extent, self.random.choice((0, 0, 0, 0, 1)))
            index = raw(Op.ADD, raw(Op.MUL, index, extent), digit)
        return index

    def condition(self, depth):
        random = self.random
        if depth and random.random() < 0.4:
            parts = self.condition(depth - 1), self.condition(depth - 1)
            joined = raw(random.choice((Op.AND, Op.OR)), *parts)
            return ir.Not(joined, joined.dtype) if random.random() < 0.2 else joined
        if random.random() < 0.15:
            digit = raw(self.division.value[1], self.index(max(depth - 1, 0)), self.size())
            ends = [
                raw(random.choice(sorted(ir.COMPARISONS)), digit, random.randint(0, 6))
                for _ in "ab"
            ]
            return raw(random.choice((Op.AND, Op.OR)), *ends)
        if random.random() < 0.2:
            digit = raw(self.division.value[1], self.index(max(depth - 1, 0)), self.size())
            return raw(random.choice((Op.EQ, Op.EQ, Op.NE)), digit, random.choice((0, 0, 1)))
        bound = random.choice((random.randint(-1, 9), self.size(), self.index(0)))
        return raw(random.choice(sorted(ir.COMPARISONS)), self.index(depth), bound)


def values(expr, point):
    return [evaluate(expr, point, lane) for lane in range(expr.dtype.lanes)]


def defined(expr, point):
    try:
        values(expr, point)
    except ArithmeticError:
        return False
    return True

"""One cell of a result, computed by itself from the inputs that it depends on.

The prover's exact dataflow says which those are, so this works on kernels far too large to run.
"""

from __future__ import annotations

import math
import operator
import random
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tirlint import ir
from tirlint.arith import sets
from tirlint.backends.execution import Number
from tirlint.backends.interpreter import scalars
from tirlint.ir import Expr, Op, build
from tirlint.ir.evaluate import value_at
from tirlint.proof.equivalence import terms
from tirlint.proof.equivalence.terms import Apply, Choice, Index, Input, Read, Term
from tirlint.transform.declined import Declined, require

Point: TypeAlias = tuple[int, ...]
Loader: TypeAlias = Callable[[ir.Buffer, int], Number]
"""What an input holds at an address."""

_Value: TypeAlias = tuple[Term, Point]
_Function: TypeAlias = Callable[..., Point | None]
"""It gives None outside its domain."""

_NOISE = 2.0**-50


class Cell(NamedTuple):
    storage: ir.Buffer
    address: int


class _Step(NamedTuple):
    term: Apply
    operands: tuple[int, ...]  # Earlier entries of the slice.


Entry: TypeAlias = _Step | Cell | terms.Unwritten | int | float


class Slicer:
    """At one value of each symbol. Use it inside `sets.attempt`."""

    def __init__(
        self, sizes: Mapping[ir.Var, int], rows: Mapping[ir.Buffer, Sequence[Expr | None]]
    ) -> None:
        self._sizes, self._rows = sizes, rows
        self._functions: dict[object, _Function] = {}

    def slice(self, root: Term, point: Point, limit: int) -> list[Entry]:
        """Each value comes after its operands, and the last is the root's."""
        entries: list[Entry] = []
        places: dict[_Value, int] = {}
        stack: list[tuple[_Value, list[_Value] | None]] = [(self.resolved(root, point), None)]
        while stack:
            value, operands = stack.pop()
            term, at = value
            if value in places:
                continue
            if operands is None and type(term) is Apply:
                operands = [self.resolved(operand, at) for operand in term.operands]
                stack.append((value, operands))
                stack += [(operand, None) for operand in operands]
                require(len(stack) + len(entries) < limit, "a cell depends on too many values")
            else:
                places[value] = len(entries)
                entries.append(self._entry(term, at, tuple([places[x] for x in operands or ()])))
        return entries

    def source(self, read: Read, point: Point) -> tuple[terms.Source, Point] | None:
        for number, source in enumerate(read.sources):
            function = self._functions.get((read, number)) or self._made((read, number), source.at)
            if (there := function(*point)) is not None:
                return source, there
        return None

    def resolved(self, term: Term, point: Point) -> _Value:
        while True:
            if type(term) is Choice:
                test = self._functions.get(term) or self._made(
                    term, sets.Map.from_domain(term.taken)
                )
                term = term.otherwise if test(*point) is None else term.then
            elif type(term) is not Read:
                return term, () if type(term) is terms.Number else point
            elif found := self.source(term, point):
                term, point = found[0].term, found[1]
            else:  # A select on data passes it over.
                return terms.Number(0), ()

    def _entry(self, term: Term, point: Point, operands: tuple[int, ...]) -> Entry:
        match term:
            case Apply():
                return _Step(term, operands)
            case Input(_, storage):
                address = point[0]
                for extent, index in zip(self._rows.get(storage, ()), point[1:], strict=True):
                    if extent is None:
                        raise Declined(f"the shape of `{storage.name}` is not known")
                    address = address * value_at(extent, self._sizes) + index
                return Cell(storage, address)
            case Index(value):
                return (self._made(term, value)(*point) or (0,))[0]
            case terms.Number(value):
                return value
        assert isinstance(term, terms.Unwritten)
        return term

    def _made(self, owner: object, relation: sets.Map) -> _Function:
        if owner not in self._functions:
            sets.renew_budget()
            self._functions[owner] = _compiled(sets.at_sizes(relation, self._sizes))
        return self._functions[owner]


def _compiled(function: sets.Map) -> _Function:
    """The text is made of isl's numbers and our own names: nothing in it comes from a kernel's."""
    if function.is_empty():
        return lambda *_: None
    function = function.drop_unused_params()
    require(not function.dim(sets.Dim.param), "an index depends on data")
    dims = [ir.Var(f"x{at}", ir.INT64) for at in range(function.dim(sets.Dim.in_))]
    domain = function.domain()
    test = sets.condition_for(domain, sets.Set.universe(domain.get_space()), dims, ())
    image = "".join(f"{_python(x)}, " for x in sets.expressions_for(function, dims, ()))
    text = f"lambda {', '.join(var.name for var in dims)}: ({image}) if {_python(test)} else None"
    return eval(text, {"__builtins__": {"min": min, "max": max}})  # type: ignore[no-any-return]


_SIGNS = ir.SIGNS | {Op.FLOORDIV: "//", Op.FLOORMOD: "%", Op.AND: "and", Op.OR: "or"}


def _python(expr: Expr) -> str:
    match expr:
        case ir.Binary(Op.MIN | Op.MAX as op, left, right):
            return f"{op}({_python(left)}, {_python(right)})"
        case ir.Binary(op, left, right):
            return f"({_python(left)} {_SIGNS[op]} {_python(right)})"
        case ir.Select(condition, then, otherwise):
            return f"({_python(then)} if {_python(condition)} else {_python(otherwise)})"
        case ir.Cast(value):
            return _python(value)
        case ir.Var(name):
            return name
    return f"({build.int_value(expr)})"


class Evaluation:
    """With `real`, floats are doubles whatever their type; with `noise`, their last digits vary."""

    def __init__(
        self, load: Loader, symbols: Mapping[ir.Var, Number], *, real: bool, noise: bool = False
    ) -> None:
        self._load, self._symbols, self._real = load, symbols, real
        self._noise = random.Random(0) if noise else None
        self._operations: dict[Apply, Callable[..., Any]] = {}

    def value(self, entries: Sequence[Entry]) -> Number | terms.Unwritten:
        """Raises `Declined` if these inputs make it fault."""
        values: list[Any] = []
        with np.errstate(all="ignore"):
            for entry in entries:
                if type(entry) is _Step:
                    values.append(self._applied(entry.term, [values[at] for at in entry.operands]))
                else:
                    values.append(self._load(*entry) if type(entry) is Cell else entry)
        return values[-1]  # type: ignore[no-any-return]

    def _applied(self, term: Apply, operands: list[Any]) -> Any:
        if term.operator == terms.SELECT and type(operands[0]) is not terms.Unwritten:
            return operands[1 if operands[0] else 2]
        for operand in operands:
            if type(operand) is terms.Unwritten:
                return operand
        if term not in self._operations:
            self._operations[term] = self._operation(term)
        return self._operations[term](*operands)

    def _operation(self, term: Apply) -> Callable[..., Any]:
        exact, fitted = self._exact(term), self._fitting(term.dtype)
        return lambda *operands: fitted(exact(*operands))

    def _fitting(self, dtype: ir.DType) -> Callable[[Any], Number]:
        if dtype.kind == "bool":
            return lambda value: int(value != 0)
        if not dtype.is_float:
            return lambda x: dtype.wrap(scalars.truncate(x) if isinstance(x, float) else int(x))
        if noise := self._noise:
            return lambda value: value * (1 + noise.uniform(-_NOISE, _NOISE))
        return float if self._real else scalars.rounding(dtype)

    def _exact(self, term: Apply) -> Callable[..., Any]:
        match term.operator:
            case ir.Var() as var:
                return lambda: self._symbols[var]
            case terms.Gather(_, ir.Buffer() as storage):
                return partial(self._gathered, storage)
            case Op() as op:
                return _binary(op, term.dtype)
            case terms.CAST:
                return lambda value: value
            case terms.NOT:
                return operator.not_
            case str(name) if name in scalars.FUNCTIONS:
                return scalars.function_for(name, term.dtype)
        raise Declined(f"`{term.operator}` cannot be evaluated by itself")

    def _gathered(self, storage: ir.Buffer, address: int, *scaled: int) -> Number:
        return self._load(storage, address + sum(map(operator.mul, scaled[::2], scaled[1::2])))


def _binary(op: Op, dtype: ir.DType) -> Callable[[Any, Any], Any]:
    def divided(a: int, b: int) -> int:
        require(b != 0 or op in ir.Division.EUCLIDEAN.value, "a divisor is zero")
        return build.INTEGER_OPS[op](a, b)

    def shifted(a: int, b: int) -> int:
        require(0 <= b < dtype.bits, "a shift is out of range")
        return build.INTEGER_OPS[op](a, b)

    if op in ir.DIVMODS:
        require(not dtype.is_float, "a float's floor division cannot be evaluated by itself")
        return divided
    ordered: dict[Op, Callable[[Any, Any], Any]] = {
        Op.DIV: scalars.divide,
        Op.MIN: lambda a, b: a if a < b else b,
        Op.MAX: lambda a, b: a if a > b else b,
        Op.NE: lambda a, b: a < b or a > b,
        Op.SHL: shifted,
        Op.SHR: shifted,
    }
    return ordered.get(op) or build.INTEGER_OPS[op]


def is_nan(value: object) -> bool:
    return isinstance(value, float) and math.isnan(value)

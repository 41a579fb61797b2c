"""Gives terms their meaning as typed expressions, in every dialect."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from tirlint import ir
from tirlint.ir import Op, build
from tirlint.source import Span
from tirlint.syntax.dialects import Dialect, Family
from tirlint.syntax.parsing.nodes import NotUnderstood, Term, without_suffix
from tirlint.syntax.reading import conversions
from tirlint.syntax.reading.context import Context
from tirlint.syntax.reading.conversions import converted, matched
from tirlint.syntax.reading.memory import MemoryViews
from tirlint.syntax.reading.values import literals
from tirlint.syntax.reading.values.accesses import AccessReader, is_metadata
from tirlint.syntax.reading.values.python import COMPARISONS, Python

_OPERATORS = {
    **{sign: op for op, sign in ir.SIGNS.items()},
    "//": Op.FLOORDIV, "and": Op.AND, "&&": Op.AND, "or": Op.OR, "||": Op.OR,
}  # fmt: skip
_ON_BITS = frozenset({Op.BITAND, Op.BITOR, Op.BITXOR, Op.SHL, Op.SHR})
_ON_INTEGERS = _ON_BITS | ir.REMAINDERS | {Op.FLOORDIV}
_ORDERINGS = ("<", "<=", ">", ">=")
_UINT1 = ir.DType("uint", 1)

CallReader = Callable[["ExpressionReader", Term, ir.DType | None], ir.Expr]
"""Reads a call, given the type that the text states for its result."""


class ExpressionReader:
    """Calls have operands of their own, so their reader builds on this one, and is passed in."""

    def __init__(self, context: Context, read_call: CallReader) -> None:
        self.context = context
        self.memory = MemoryViews(context)
        self.access = AccessReader(context, self.memory, self)
        self.python = Python(context)
        self._read_call = read_call
        self._inference = context.inference
        self._loose = context.inference.loose
        self._script = context.family is Family.SCRIPT
        self._operators = _OPERATORS | {"/": context.dialect.slash, "%": context.dialect.percent}
        self._readers: dict[str, Callable[[Term], ir.Expr]] = {
            "NAME": self._name, "NUMBER": self._number, "binary": self._binary,
            "unary": self._unary, "index": self.access.index, "stated": self._stated,
            "declaration": self._declaration, "let": self._let, "conditional": self._conditional,
            "call": lambda term: read_call(self, term, None),
            "STRING": lambda term: ir.Text(term.text, span=term.span),
        }  # fmt: skip

    def read(self, term: Term) -> ir.Expr:
        while term.type == "group":
            term = term.parts[0]
        if (reader := self._readers.get(term.type)) is None:
            raise NotUnderstood(f"`{self.context.source(term)[:40]}` is no value")
        return reader(term)

    def integer(self, term: Term) -> ir.Expr:
        value = self.read(term)
        if value in self._loose:
            self._inference.expect_integer(value)
        elif value.dtype.is_float or type(value) in (ir.Text, ir.Pointer):
            raise NotUnderstood(f"`{self.context.source(term)[:40]}` is no integer")
        return value

    def integers(self, terms: Sequence[Term]) -> tuple[ir.Expr, ...]:
        return tuple([self.integer(term) for term in terms])

    def condition(self, term: Term) -> ir.Expr:
        term = term.bare
        if term.type == "binary" and (op := self._operators.get(term.text)) in (Op.AND, Op.OR):
            first, second = term.parts
            return self.combine(op, self.condition(first), self.condition(second), term.span)
        return self._as_condition(self.read(term))

    def _as_condition(self, value: ir.Expr) -> ir.Expr:
        if self._script and type(value) is ir.Binary and value.op not in (*_ON_BITS, Op.AND, Op.OR):
            self._inference.depends_on(value)
        else:
            self._inference.expect(value, ir.BOOL)
        return converted(value, ir.BOOL.with_lanes(value.dtype.lanes))

    def count(self, term: Term) -> int:
        """A number of lanes."""
        lanes = build.int_value(self.read(term))
        if lanes is None or not 0 < lanes < 2**16:
            raise NotUnderstood("a number of lanes must be a constant from 1 to 65,535")
        return lanes

    def stored(self, value: ir.Expr, dtype: ir.DType) -> ir.Expr:
        """`value` converted to the type of what receives it."""
        self._inference.expect(value, dtype)
        if self.context.unit.python:
            self._inference.depends_on(value)
        return converted(value, dtype)

    def dtype(self, term: Term) -> ir.DType | None:
        """The type that `term` names; None if that is not known, as when it is captured."""
        match term.type:
            case "STRING" | "TYPE" if "Pointer(" not in term.text:
                return self._dtype_named(term.text.lstrip(": \n"))
            case "TYPE":
                return ir.HANDLE
            case "NAME":
                name = self.context.operation(term) if self._script else term.text
                return ir.BOOL if name == "boolean" else ir.dtype_named(name)
            case "call" if len(term.parts) == 1 and self.context.operation(term) != "handle":
                return self.dtype(term.parts[0])  # `T.int32()`
            case "attribute" if term.text == "ty":
                return self.dtype(term.parts[0])
            case "index" if self.context.operation(term) == "let" and len(term.parts) == 2:
                return self.dtype(term.parts[1])
            case "call" | "index" if self.context.operation(term) in ("handle", "Ptr"):
                return ir.HANDLE
        return None

    def _dtype_named(self, name: str) -> ir.DType | None:
        dtype = ir.dtype_named(name)
        if dtype and self.context.dialect is Dialect.TVMSCRIPT and name.split("x")[0] == "uint1":
            return _UINT1.with_lanes(dtype.lanes)  # No longer `bool`: a cast to it truncates.
        return dtype

    def opaque(self, term: Term, name: str = "opaque", dtype: ir.DType = ir.HANDLE) -> ir.Expr:
        """Source that has no meaning here, with the buffers and variables that it mentions."""
        text, uses = self.context.source(term), self.mentions(term)
        if not uses:
            return ir.Text(text, True, dtype, span=term.span)
        return ir.Call(name, (ir.Text(text, True), *uses), dtype, span=term.span)

    def mentions(self, term: Term) -> list[ir.Expr]:
        context = self.context
        mentioned: dict[ir.Var | ir.Buffer, None] = {}
        for part in term.walk():
            if part.type == "index" and part.text and not is_metadata(part):
                if not context.operation(part):
                    mentioned[self.access.buffer(part.parts[0])] = None
            elif part.type == "NAME" and (
                known := self.context.owner(part) or context.lookup(part)
            ):
                mentioned[known] = None
        return [ir.Pointer(use) if isinstance(use, ir.Buffer) else use for use in mentioned]

    # Names

    def _name(self, term: Term) -> ir.Expr:
        context = self.context
        meaning = context.lookup(term) or self._undeclared(term)
        if type(meaning) is ir.Var:
            if meaning.dtype != ir.HANDLE:
                return meaning
            meaning = self.memory.behind(meaning)
        if not isinstance(meaning, ir.Buffer):
            return meaning
        if meaning.scalar:
            return self.access.load(meaning, (), term.span)
        return ir.Pointer(meaning, span=term.span)

    def _undeclared(self, term: Term) -> ir.Expr | ir.Buffer:
        context, name = self.context, term.text
        if name in ("True", "False", "true", "false"):
            return ir.Const(name[0] in "Tt", ir.BOOL, span=term.span)
        if name in ("None", "nullptr") or context.operation(term) or name.startswith(("@", "::")):
            return ir.Text(name, True, span=term.span)
        if name == "?":
            return ir.Var(name, ir.INT32)
        if not self._script and literals.NON_FINITE.fullmatch(name):
            return self._number(term)
        if name in context.subscripted:
            return context.external(name)
        if self._script and name.endswith(".data"):
            return self.access.buffer(without_suffix(term, ".data"))
        if self.context.owner(term):
            return self.opaque(term, "attribute", ir.INT32)  # Such as `A.elem_offset`.
        return context.symbol(name, ir.HANDLE if name.endswith(".buffer") else None)

    def _declaration(self, term: Term) -> ir.Expr:
        """primfn gives a name's type where it is first used."""
        kind = term.parts[0]
        if kind.type == "call" or (term.text in self.context.subscripted and "(" in kind.text):
            return ir.Pointer(self.access.buffer(term), span=term.span)
        if self.context.lookup(term) is None:
            self.context.symbol(term.text, self.dtype(kind))
        return self._name(term)

    # Literals and operators

    def _number(self, term: Term) -> ir.Expr:
        text, span = term.text, term.span
        if len(text) < 10 and text.isdecimal():
            return ir.Const(int(text), ir.INT32, span=span)
        return literals.number(text, self.context.dialect, span)

    def _unary(self, term: Term) -> ir.Expr:
        operand = term.parts[0]
        if self.python.runs and (number := self.python.value(term)) is not None:
            return literals.bare(number, term.span)
        if term.text in ("not", "!"):
            condition = self.condition(operand)
            return ir.Not(condition, condition.dtype, span=term.span)
        if term.text == "-" and operand.type == "NUMBER":
            return literals.number(operand.text, self.context.dialect, term.span, -1)
        if term.text == "~":
            value = self.integer(operand)
            inverse = ir.Call("bitwise_not", (value,), value.dtype, span=term.span)
            return self._inference.inherit(inverse, value)
        value = self.read(operand)
        if type(value) is ir.Const:
            return literals.typed(-value.value, value.dtype, term.span)
        minus_one = converted(ir.Const(-1, ir.INT32), value.dtype)
        negated = ir.Binary(Op.MUL, value, minus_one, value.dtype, span=term.span)
        return self._inference.inherit(negated, value)

    def _binary(self, term: Term) -> ir.Expr:
        first, second = term.parts
        if self.python.runs and (number := self.python.value(term)) is not None:
            return literals.bare(number, term.span)
        op = self._operators.get(term.text)
        if op is None:
            return self.access.masked(term)
        # The printer drops the brackets of `(a < b) == c`. A person means `a < b and b < c`.
        chained = first.text in COMPARISONS and term.text in COMPARISONS
        if chained and (term.text in _ORDERINGS or self.context.unit.python):
            raise NotUnderstood("comparisons are chained")
        return self.apply(
            term.text, (first, second), self.read(first), self.read(second), term.span
        )

    def apply(
        self, symbol: str, terms: Sequence[Term], left: ir.Expr, right: ir.Expr, span: Span
    ) -> ir.Expr:
        """An infix operator, on what two terms were read as."""
        if (op := self._operators.get(symbol)) is None:
            raise NotUnderstood(f"`{symbol}` is not an operator of tensor IR")
        if not self._script:
            return self.combine(op, left, right, span)
        if left.dtype != right.dtype:
            left, right = self.adopted(op, terms, left, right)
        if self.context.unit.python and all(map(self.python.supplies, terms[::-1])):
            return self._in_python(symbol, left, right, span)
        if self.context.unit.python and op in (Op.AND, Op.OR):
            stated = [value.dtype.element for value in (left, right) if value not in self._loose]
            if set(stated) != {ir.BOOL}:
                raise NotUnderstood(f"`{symbol}` may be Python's, which gives one of its operands")
        result = self.combine(op, left, right, span)
        if symbol == "/" and self.context.dialect is Dialect.TVMSCRIPT:
            self._inference.depends_on(result)
            if self.context.unit.python and not result.dtype.is_float:
                raise NotUnderstood("`/` between integers is no operator of TVM's")
        return result

    def _in_python(self, symbol: str, left: ir.Expr, right: ir.Expr, span: Span) -> ir.Expr:
        """An operator between captured values."""
        op = self._operators[symbol]
        if op in (Op.AND, Op.OR) and any(
            value in self._loose or value.dtype != ir.BOOL for value in (left, right)
        ):
            # It gives one of its operands, which is one more captured value.
            return self.context.symbol(f"({' '.join(self.context.text[slice(*span)].split())})")
        if op not in ir.DIVMODS:
            return self.combine(op, left, right, span)
        result = self._inference.inherit(_operation(op, left, right, span), left, right)
        if symbol == "/" and not result.dtype.is_float:
            self._inference.depends_on(result)
            raise NotUnderstood("Python's `/` between integers gives a float")
        return result  # Python's `//` and `%` take floats too.

    def adopted(
        self, op: Op, terms: Sequence[Term], left: ir.Expr, right: ir.Expr
    ) -> tuple[ir.Expr, ir.Expr]:
        """In bit operations and comparisons, a Python number takes the other operand's type."""
        if self._script and (op in _ON_BITS or op in ir.COMPARISONS):
            match [self.python.supplies(term) for term in terms]:
                case [True, False]:
                    return self._adopting(op, left, right.dtype.element), right
                case [False, True]:
                    return left, self._adopting(op, right, left.dtype.element)
        return left, right

    def _adopting(self, op: Op, value: ir.Expr, dtype: ir.DType) -> ir.Expr:
        if op in ir.COMPARISONS:  # Between integers, the wider type gives the same answer.
            return converted(value, dtype) if dtype.is_float and type(value) is ir.Const else value
        self._inference.expect_integer(value)
        fits = type(value) is not ir.Const or dtype.limits[0] <= value.value <= dtype.limits[1]
        return converted(value, dtype) if fits and not dtype.is_float else value

    def combine(self, op: Op, left: ir.Expr, right: ir.Expr, span: Span | None) -> ir.Expr:
        if op is Op.AND or op is Op.OR:
            left, right = matched(self._as_condition(left), self._as_condition(right))
            return ir.Binary(op, left, right, left.dtype, span=span)
        if self._loose and (left in self._loose or right in self._loose):
            self._inference.meet(left, right)
            result = _operation(op, left, right, span)
            if op in ir.COMPARISONS:
                self._inference.depends_on(left, right)
                return result
            self._inference.inherit(result, left, right)
            if op in _ON_INTEGERS:
                self._inference.expect_integer(result)
            return result
        return _operation(op, left, right, span)

    def select(self, terms: Sequence[Term], span: Span, *, lazy: bool) -> ir.Expr:
        condition = self.condition(terms[0])
        arms = self.read(terms[1]), self.read(terms[2])
        self._inference.meet(*arms)
        dtype = conversions.promoted(arms[0].dtype, arms[1].dtype)
        dtype = dtype.with_lanes(max(dtype.lanes, condition.dtype.lanes))
        then, otherwise = converted(arms[0], dtype), converted(arms[1], dtype)
        select = ir.Select(condition, then, otherwise, dtype, lazy, span=span)
        return self._inference.inherit(select, *arms)

    def _conditional(self, term: Term) -> ir.Expr:
        if (number := self.python.value(term)) is not None:
            return literals.bare(number, term.span)
        then, condition, otherwise = term.parts
        if self.python.decides(condition):  # The arm that is not taken need not be valid.
            self.context.keep(replace(condition, start=then.end, end=otherwise.start))
        return self.select((condition, then, otherwise), term.span, lazy=True)

    def _let(self, term: Term) -> ir.Expr:
        target, value, body = term.parts
        return self.let_in(target, value, body, term.span)

    def let_in(self, target: Term, bound: Term, body: Term, span: Span) -> ir.Expr:
        value = self.read(bound)
        if target.type not in ("NAME", "declaration"):
            raise NotUnderstood("a name was expected")
        var = ir.Var(target.text, value.dtype)
        self._inference.inherit(var, value)
        with self.context.scope(span.start, counted=False):
            self.context.bind(var.name, var, target.span)
            result = self.read(body)
        let = ir.LetIn(var, value, result, result.dtype, span=span)
        return self._inference.inherit(let, result)

    def _stated(self, term: Term) -> ir.Expr:
        """`(int8)3`, primfn's `(float32*)P[e]`, or Halide's `(float32)x`: none converts."""
        name, operand = term.text[1:-1], term.parts[0]
        loaded = ir.dtype_named(name.rstrip("*")) if operand.type == "index" else None
        if loaded and self.context.family is Family.PRIMFN:
            return self.access.raw_load(operand.parts[0], operand.parts[1:], loaded, term.span)
        dtype = ir.dtype_named(name) or ir.HANDLE
        negative = (operand.type, operand.text) == ("unary", "-")
        digits = operand.parts[0] if negative else operand
        if digits.type == "NUMBER" and dtype != ir.HANDLE:
            number = literals.value_of(digits.text.rstrip("fh"))
            constant = literals.typed(-number if negative else number, dtype.element, term.span)
            return build.broadcast(constant, dtype.lanes)
        unbound = operand.type == "NAME" and self.context.lookup(operand) is None
        if unbound and operand.text not in self.context.subscripted:
            self.context.symbol(operand.text, dtype)
        call = operand.type == "call"
        value = self._read_call(self, operand, dtype) if call else self.read(operand)
        if dtype == ir.HANDLE:
            return value
        self._inference.expect(value, dtype)
        return converted(value if type(value) is ir.Var else replace(value, span=term.span), dtype)


def _operation(op: Op, left: ir.Expr, right: ir.Expr, span: Span | None) -> ir.Expr:
    dtype = left.dtype
    if dtype != right.dtype:
        left, right = matched(left, right)
        dtype = left.dtype
    if op in ir.COMPARISONS:
        dtype = ir.BOOL.with_lanes(dtype.lanes)
    elif op in ir.DIVMODS and dtype.is_float:
        if op is Op.FLOORDIV:
            return ir.Call("floor", (ir.Binary(Op.DIV, left, right, dtype),), dtype, span=span)
        if op in ir.REMAINDERS:
            name = "fmod" if op is Op.TRUNCMOD else "floormod"
            return ir.Call(name, (left, right), dtype, span=span)
        op = Op.DIV
    return ir.Binary(op, left, right, dtype, span=span)

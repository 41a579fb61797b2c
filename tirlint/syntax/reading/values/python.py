"""The parts of TVMScript that Python evaluates, so that TVM sees only their results."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from tirlint.syntax.dialects import Dialect
from tirlint.syntax.parsing.nodes import NotUnderstood, Term
from tirlint.syntax.reading.context import Context
from tirlint.syntax.reading.values import literals

Number = int | float

COMPARISONS: dict[str, Callable[..., Any]] = {
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
    "==": operator.eq, "!=": operator.ne,
}  # fmt: skip
_BINARY: dict[str, Callable[..., Any]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv,
    "//": operator.floordiv, "%": operator.mod, "**": operator.pow,
    "<<": operator.lshift, ">>": operator.rshift,
    "&": operator.and_, "|": operator.or_, "^": operator.xor,
    "and": lambda a, b: a and b, "or": lambda a, b: a or b, **COMPARISONS,
}  # fmt: skip
_UNARY: dict[str, Callable[..., Any]] = {
    "-": operator.neg, "~": operator.invert, "not": operator.not_,
}  # fmt: skip
_BUILTINS: dict[str, Callable[..., Any]] = {
    "min": min, "max": max, "abs": abs, "int": int, "float": float,
}  # fmt: skip
_TRUTHS = {"True": True, "False": False}
_MOST_BITS = 1024  # No type of TVM's holds more.


class Python:
    def __init__(self, context: Context) -> None:
        self._context = context
        # The first printer wrote an operator between literals for a node, and meant that node.
        self.runs = context.dialect is Dialect.TVMSCRIPT or context.unit.python
        self._values: dict[Term, Number | None] = {}

    def value(self, term: Term) -> Number | None:
        """Of an expression that holds nothing but literals."""
        match term.type:
            case "NAME":
                return _TRUTHS.get(term.text)
            case "NUMBER":
                return literals.value_of(term.text)
            case "group":
                return self.value(term.parts[0])
            case "binary" | "unary" | "conditional" | "call" if self.runs:
                if term not in self._values:
                    self._values[term] = self._evaluated(term)
                return self._values[term]
        return None

    def _evaluated(self, term: Term) -> Number | None:
        function = self._function(term)
        if function is None:
            return None
        operands = []
        for part in term.parts[term.type == "call" :]:
            if (operand := self.value(part)) is None:
                return None
            operands.append(operand)
        source = self._context.source(term)[:40]
        if term.text in ("<<", "**") and operands[1] > _MOST_BITS:
            raise NotUnderstood(f"`{source}` is too large")
        try:
            result: Number | complex = function(*operands)
        except (ArithmeticError, TypeError, ValueError) as error:
            raise NotUnderstood(f"Python cannot evaluate `{source}`: {error}") from None
        if not isinstance(result, Number) or (type(result) is int and abs(result) >> _MOST_BITS):
            raise NotUnderstood(f"`{source}` fits no type")
        return result

    def _function(self, term: Term) -> Callable[..., Any] | None:
        if term.type == "call":
            return None if term.text in self._context.unit.shadowed else _BUILTINS.get(term.text)
        if term.type == "unary":
            return _UNARY.get(term.text)
        if term.type == "conditional":
            return lambda then, condition, otherwise: then if condition else otherwise
        # Python groups `-a ** b`, `a ** b ** c` and `a < b < c` otherwise than the grammar does.
        first = term.parts[0]
        if term.text == "**" and first.type in ("unary", "binary"):
            return None
        chained = term.text in COMPARISONS and first.text in COMPARISONS
        return None if chained else _BINARY.get(term.text)

    def supplies(self, term: Term) -> bool:
        """Whether its value is Python's: it holds only literals and captured names."""
        if not self._context.unit.python:
            return self.value(term) is not None
        return not any(map(self._is_tir, term.walk()))

    def decides(self, condition: Term) -> bool:
        """Whether a captured name may settle it, so that TVM sees one branch alone."""
        condition = condition.bare
        if condition.text in ("and", "or", "not") and condition.type in ("binary", "unary"):
            return any(map(self.decides, condition.parts))
        return self.supplies(condition) and self.value(condition) is None

    def _is_tir(self, term: Term) -> bool:
        context = self._context
        if term.type == "call":
            return bool(context.operation(term))
        if term.type != "NAME":
            return False
        symbol = context.symbols.get(term.text)
        declared = symbol is not None and symbol not in context.inference.loose
        return declared or context.binding(term.text) is not None
